"""The inputs and outputs of a model: their names, their types, and the user's choice of them."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from irgraph.errors import ModelError, UnsupportedError, UsageError
from irgraph.frontends.keras.convert.steps import Port, Steps
from irgraph.frontends.keras.model.trees import flatten
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


class Boundary:
    """A port is named by its layer, or by its key if the model takes or gives a dict."""

    def __init__(self, steps: Steps) -> None:
        self.inputs = _named(steps.inputs)
        self.outputs = _named(steps.outputs)
        self._steps = {step.label: step for step in steps.all}

    def find(self, name: str) -> Port:
        """By a name: dense, outer/dense, lstm:1 (second result) or dense@1 (second call)."""
        if port := self.inputs.get(name) or self.outputs.get(name):
            return Port(port.step, max(port.result, 0))
        match = re.fullmatch(r"(.*?)(?:@0)?(?::(\d{1,6}))?", name, re.DOTALL)
        assert match is not None
        for label, result in ((name, 0), (match[1], int(match[2] or 0))):
            if label in self._steps:
                return Port(self._steps[label], result)
            nested = [each for each in self._steps if each.endswith(f"/{label}")]
            if len(nested) > 1:
                raise UsageError(f"{name} is ambiguous; choose from {', '.join(nested)}")
            if nested:
                return Port(self._steps[nested[0]], result)
        close = difflib.get_close_matches(name, [*self.inputs, *self.outputs, *self._steps], 3)
        hint = f"did you mean {' or '.join(close)}?" if close else "`irgraph dump-ir` shows them"
        raise UsageError(f"the model has no layer {name}; {hint}")


def _named(structure: Any) -> dict[str, Port]:
    ports = flatten(structure)
    uses = Counter(port.step.spec.name for port in ports)
    named: dict[str, Port] = {}
    for key, port in zip(_keys(structure), ports, strict=True):
        layer = port.step.spec.name
        name = key or (layer if uses[layer] == 1 else port.label)
        while name in named:
            name = f"{name}_{len(named)}"
        named[name] = port
    return named


def _keys(structure: Any) -> Iterator[str]:
    """For each leaf, its key if a dict holds it directly."""
    if isinstance(structure, Port):
        yield ""
    elif isinstance(structure, dict):
        for key in sorted(structure):
            yield from [str(key)] if isinstance(structure[key], Port) else _keys(structure[key])
    else:
        for item in structure:
            yield from _keys(item)


def declared_type(port: Port) -> tuple[DType, list[Dim | None] | None]:
    """What an InputLayer says. The shape is None if it says none."""
    config = port.step.spec.config
    if config.get("sparse") or config.get("ragged"):
        raise UnsupportedError("sparse and ragged inputs are not supported; use a dense one")
    dtype = config.get("dtype") or config.get("input_dtype") or "float32"
    if dtype == "string":
        raise UnsupportedError("no target takes strings; cut the text steps off with --input")
    if not isinstance(dtype, str) or not dtype.isalnum():
        raise ModelError(f"input {port.label} has the type {dtype!r}")
    shape = config.get("batch_shape", config.get("batch_input_shape"))
    if shape is None:
        return DType.of(dtype), None
    if not all(size is None or (type(size) is int and 0 < size < 1 << 40) for size in shape):
        raise ModelError(f"input {port.label} has the shape {shape!r}")
    return DType.of(dtype), list(shape)


def bound_constant(
    b: Builder, name: str, given: Any, dtype: DType, declared: list[Dim | None] | None
) -> Value:
    """The value of --const. A number fills the input, and one sample serves the whole batch."""
    try:
        array = np.array(given)
        converted = array.astype(dtype.numpy)
        exact = array.dtype.kind in "biuf" and (dtype.is_float or (converted == array).all())
    except (TypeError, ValueError, OverflowError):
        exact = False
    if not exact:
        raise UsageError(f"the constant {given!r} for {name} is not of type {dtype}")
    value = b.constant(converted)
    if not declared:
        return value
    sizes = (1,) * (len(declared) - array.ndim) + array.shape
    shape: list[Dim] = [
        have if size is None else size for size, have in zip(declared, sizes, strict=False)
    ]
    if len(sizes) != len(shape) or any(
        have not in (1, n) for have, n in zip(sizes, shape, strict=True)
    ):
        raise UsageError(
            f"the constant for {name} has the shape {list(array.shape)}, not {declared}"
        )
    batched = [x for x in b.graph.inputs if x.rank]
    if declared[0] is None and sizes[0] == 1 and batched:
        shape[0] = batched[0].shape[0]
    return b.broadcast_to(value, shape)
