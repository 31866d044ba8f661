"""A KerasHub file where the package is missing. `tests/hub` has the tests that need it."""

import json
import sys

import h5py
import numpy as np
import pytest

import irgraph


@pytest.fixture
def preset(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    config = {"module": "keras_hub.src.models.bert", "class_name": "BertBackbone", "config": {}}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-16")
    with h5py.File(tmp_path / "model.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = np.ones((2, 3), np.float32)
    return tmp_path


def test_the_refusal_names_the_extra(preset, tmp_path_factory, cli):
    status, _, errors = cli("compile", preset, "-o", tmp_path_factory.mktemp("out") / "nets")
    assert (status, 'pip install "irgraph[keras-hub]"' in errors) == (1, True)


def test_its_weights_are_still_exported(preset, tmp_path_factory):
    irgraph.export_weights(preset, path := tmp_path_factory.mktemp("out") / "w.npz")
    assert [array.size for array in np.load(path).values()] == [6]
