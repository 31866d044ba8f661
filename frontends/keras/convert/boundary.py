"""The inputs and outputs of a model: their names, their types, and the user's choice of them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from irgraph.errors import ModelError, UnsupportedError, shown
from irgraph.frontends.common.selection import checked_constant, only_match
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
            return port.single
        match = re.fullmatch(r"(.*?)(?:@0)?(?::(\d{1,6}))?", name, re.DOTALL)
        assert match is not None
        matches: list[tuple[str, Port]] = []
        for label, result in ((name, 0), (match[1], int(match[2] or 0))):
            nested = (each for each in self._steps if each.endswith(f"/{label}"))
            labels = [label] if label in self._steps else nested
            matches = matches or [(each, Port(self._steps[each], result)) for each in labels]
        return only_match(name, matches, chain(self.inputs, self.outputs, self._steps), "layer")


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
    if not isinstance(dtype, str) or not dtype.isalnum():
        raise ModelError(f"input {port.label} has the type {shown(dtype)}")
    shape = config.get("batch_shape", config.get("batch_input_shape"))
    if shape is None:
        return DType.of(dtype), None
    if not all(size is None or (type(size) is int and 0 < size < 1 << 40) for size in shape):
        raise ModelError(f"input {port.label} has the shape {shown(shape)}")
    return DType.of(dtype), list(shape)


def bound_constant(
    b: Builder, name: str, given: Any, dtype: DType, declared: list[Dim | None] | None
) -> Value:
    """The value of --const. A number fills the input, and one sample serves the whole batch."""
    array = checked_constant(name, given, dtype, declared or None, repeats=True)
    if not declared:
        return b.constant(array)
    shape = [size or have for size, have in zip(declared, array.shape, strict=True)]
    batched = [x for x in b.graph.inputs if x.rank]
    if declared[0] is None and len(array) == 1 and batched:
        shape[0] = batched[0].shape[0]
    return b.broadcast_to(b.constant(array), shape)
