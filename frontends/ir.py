"""A `Graph`, or an `.ir` file, as a model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from irgraph.errors import IRError, ModelError, UsageError
from irgraph.frontends.common.selection import checked_constant, only_match, require_distinct
from irgraph.ir import dims
from irgraph.ir.dims import Dim, FreeSize, Shape
from irgraph.ir.graph import Graph, Value
from irgraph.ir.op import free_sizes
from irgraph.options import LoadOptions, input_type
from irgraph.stages import Frontend, ModelInfo
from irgraph.text.signature import is_ir_file
from irgraph.transform.builder import Builder
from irgraph.transform.dead_code import remove_dead_code
from irgraph.transform.specialising import specialise

_SELECTIONS = ("inputs", "outputs", "consts")


class IRFrontend(Frontend):
    def recognises(self, model: object) -> bool:
        return isinstance(model, Graph) or (isinstance(model, Path) and is_ir_file(model))

    def load(self, model: Graph | Path, options: LoadOptions) -> Graph:
        if isinstance(model, Graph):
            options.allow_only(_SELECTIONS, "a Graph")
            graph = model.copy()
        else:
            from irgraph.text.files import load_ir

            options.allow_only((*_SELECTIONS, "weights"), "an .ir file")
            graph = load_ir(model, options.weights)
        if options.inputs or options.outputs or options.consts:
            return _Selection(graph).apply(options)
        return graph

    def files(self, path: Path) -> Iterable[Path]:
        from irgraph.text.files import named_sidecar

        name = named_sidecar(path)
        return [path.parent / name] if name else []

    def describe(self, model: Any, options: LoadOptions) -> ModelInfo:
        return replace(super().describe(model, options), format="irgraph IR", written_by="irgraph")


class _Selection:
    """Cuts a graph at named values, and gives its free sizes the values that the user chose."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sizes: dict[str, Dim] = {}
        self._named: dict[str, list[Value]] = {}
        for value in (value for node in graph for value in node.results if value.name):
            self._named.setdefault(value.name, []).append(value)
        self._named |= {value.name: [value] for value in graph.inputs}

    def apply(self, options: LoadOptions) -> Graph:
        graph, original = self._graph, list(self._graph.inputs)
        if options.outputs:
            self._select_outputs(options.outputs)
        found = [(name, self._find(name)) for name in (*options.inputs, *options.consts)]
        require_distinct(found)
        selected = []
        for name, shape in options.inputs.items():
            selected.append(value := self._as_input(self._find(name)))
            type = input_type(name, value.dtype, value.shape, shape, batch_first=False)
            self._fix(value, type.shape)
        bound = [self._bind(self._find(name), data) for name, data in options.consts.items()]
        remove_dead_code(graph)
        others = [value for value in original if value not in selected and value not in bound]
        graph.inputs[:] = [*selected, *(value for value in others if value.user_count)]
        if missing := _missing_sizes(graph, self._sizes):
            raise UsageError(
                f"the selected part needs the free size {min(missing)} of an input that it does "
                "not read; select that input too, or first fix its shape with dump-ir -o"
            )
        try:
            return specialise(graph, self._sizes) if self._sizes else graph
        except IRError as error:
            raise ModelError(f"the given shapes do not fit the model: {error}") from error

    def _find(self, name: str) -> Value:
        found = self._named.get(name) or self._named.get(f"{name}:0", [])
        found = found or self._named.get(name.removesuffix(":0"), [])
        return only_match(name, [(name, value) for value in found], self._named, "value")

    def _select_outputs(self, names: tuple[str, ...]) -> None:
        known = dict(zip(self._graph.output_names, self._graph.outputs, strict=True))
        self._graph.set_outputs({name: known.get(name) or self._find(name) for name in names})

    def _as_input(self, value: Value) -> Value:
        if value.node is None:
            return value
        fresh = self._graph.add_input(value.name, value.type)
        self._graph.replace(value, fresh)
        return fresh

    def _bind(self, value: Value, data: object) -> Value:
        fixed = value.type.static_shape
        array = checked_constant(value.name, data, value.dtype, value.shape, fixed is not None)
        array = np.broadcast_to(array, fixed or array.shape)
        self._fix(value, array.shape)
        b = Builder(self._graph, anchor=next(iter(self._graph), None))
        self._graph.replace(value, b.constant(array))
        return value

    def _fix(self, value: Value, shape: Shape) -> None:
        for old, new in zip(value.shape, shape, strict=True):
            if isinstance(old, FreeSize) and old != new:
                if old.name is None:
                    raise UsageError(f"the size {old} of {value.name} follows from other sizes")
                if (earlier := self._sizes.setdefault(old.name, new)) != new:
                    raise ModelError(f"the size {old} is given as both {earlier} and {new}")


def _missing_sizes(graph: Graph, fixed: dict[str, Dim]) -> set[str]:
    sizes = {size for value in graph.inputs for size in value.shape}
    sizes.update(size for node in graph for size in free_sizes(node.op))
    used = {name for size in sizes for name in dims.symbols(size)}
    return used - set(graph.symbol_sources()) - set(fixed)
