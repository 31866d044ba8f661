"""Published models with recorded outputs. They live beside the project, and may be absent."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared" / "corpus"
TFLITE = ROOT.with_name("corpus-tflite")


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    options: dict
    inputs: list
    expected: list


def cases(*format_prefixes):
    """Parameters that name the cases of these formats, such as "keras"; by default all."""
    if not ROOT.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason="no corpus"))]
    return [e["name"] for e in _manifest() if e["format"].startswith(format_prefixes or "")]


def load_case(name):
    """The case with the options that a user would give. Training switches are bound to false."""
    if not ROOT.is_dir():
        pytest.skip("no corpus")
    entry = next(entry for entry in _manifest() if entry["name"] == name)
    arrays = np.load(ROOT / name / "io.npz")
    feeds = {key: arrays[f"in_{index}"] for index, key in enumerate(entry["inputs"])}
    switches = {key: False for key, x in feeds.items() if x.dtype == bool and x.ndim == 0}
    feeds = {key: x for key, x in feeds.items() if key not in switches}
    options = {"weights": ROOT / entry["weights"]} if "weights" in entry else {}
    if entry["format"].startswith("tf_"):
        shapes = entry.get("input_shapes", {})
        inputs = {key: shapes.get(key) for key in feeds}
        options |= {"inputs": inputs, "outputs": entry["outputs"], "consts": switches}
    expected = [arrays[f"out_{index}"] for index in range(len(entry["outputs"]))]
    return Case(name, ROOT / entry["model"], options, list(feeds.values()), expected)


def tflite_entries(folder=TFLITE):
    manifest = folder / "manifest.json"
    return json.loads(manifest.read_text()) if manifest.exists() else []


def _manifest():
    return json.loads((ROOT / "manifest.json").read_text())
