PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test lint

demo: $(VENV)/.demo
	-$(BIN)/irgraph runtime install caffe2
	$(BIN)/python examples/demo/demo.py

test: $(VENV)/.dev
	$(BIN)/irgraph runtime install caffe2
	$(BIN)/irgraph runtime install caffe2 --engine ideep
	@command -v chromium >/dev/null || test -n "$$IRGRAPH_CHROMIUM" || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq chromium; }
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup $(PYTEST_FLAGS)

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
