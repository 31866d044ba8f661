PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)

# KerasHub needs an older Keras than the other tests, so the two lie in a folder of their own.
HUB = $(VENV)/keras-hub
HUB_PYTHON = PYTHONPATH=$(abspath $(HUB)) $(BIN)/python

.PHONY: demo test lint sweep random-models releases other-runtimes oldest
.PHONY: test-keras-hub test-keras-hub-backbones benchmark-keras-hub

demo: $(VENV)/.demo
	-$(BIN)/irgraph runtime install caffe2
	$(BIN)/python examples/demo/demo.py

test: $(VENV)/.dev
	$(BIN)/irgraph runtime install caffe2
	$(BIN)/irgraph runtime install caffe2 --engine ideep
	@command -v chromium >/dev/null || test -n "$$IRGRAPH_CHROMIUM" || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq chromium; }
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup $(PYTEST_FLAGS)
	$(MAKE) test-keras-hub

test-keras-hub: $(HUB)/.installed
	$(BIN)/irgraph runtime install caffe2
	$(HUB_PYTHON) -m pytest tests/hub $(PYTEST_FLAGS)

test-keras-hub-backbones: $(HUB)/.installed
	$(BIN)/irgraph runtime install caffe2
	$(HUB_PYTHON) -m pytest tests/hub/backbones.py -n auto --maxprocesses 4 $(PYTEST_FLAGS)

benchmark-keras-hub: $(HUB)/.installed
	$(BIN)/pip install --quiet huggingface_hub
	$(HUB_PYTHON) -m benchmarks.minilm
	$(HUB_PYTHON) examples/generate.py

sweep: $(VENV)/.dev
	$(BIN)/irgraph runtime install caffe2
	IRGRAPH_SWEEP=all $(BIN)/python -m pytest -n auto --maxprocesses 4 tests/sweep $(PYTEST_FLAGS)

random-models: $(VENV)/.dev
	$(BIN)/irgraph runtime install caffe2
	IRGRAPH_RANDOM_MODELS=2500 $(BIN)/python -m pytest -n auto --maxprocesses 4 tests/random_models $(PYTEST_FLAGS)

releases: $(VENV)/.dev
	$(BIN)/python -m tests.releases.matrix $(RELEASES)

other-runtimes: $(VENV)/.dev
	$(BIN)/pip install --quiet --no-deps openvino  # without its telemetry package
	$(BIN)/python -m tests.backends.other_runtimes

# Each required package at the lower bound that setup.cfg states.
OLDEST = build/oldest
oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet --editable ".[onnx]" hypothesis pytest \
		$$(sed -nE '/^install_requires/,/^$$/s/^ +([^ >]+)>=([0-9.]+).*/\1==\2/p' setup.cfg)
	IRGRAPH_TEST_TARGETS=numpy,onnx $(OLDEST)/bin/python -m pytest $(PYTEST_FLAGS) tests/test_oldest.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[caffe2,onnx]"
	touch $@

$(VENV)/.dev: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(HUB)/.installed: $(VENV)/.dev
	$(BIN)/pip install --quiet --upgrade --no-deps --target $(HUB) \
		"keras==3.15.*" "keras-hub==0.32.*" regex "tokenizers<1"
	touch $@
