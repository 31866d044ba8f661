"""Giving free sizes a value, or another name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from irgraph import ops
from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.axes import UNLABELLED, Axis
from irgraph.ir.dims import Dim, FreeSize
from irgraph.ir.graph import Graph, Value
from irgraph.ir.op import Op, result_types
from irgraph.ir.types import TensorType


def specialise(graph: Graph, sizes: Mapping[str, Dim]) -> Graph:
    """A copy with these sizes put in. Raises `IRError` if they break a type rule."""
    twin = graph.copy()
    _specialise_in_place(twin, sizes)
    return twin


def is_batch(value: Value, axis: int) -> bool:
    """Whether this is an input's batch axis: one labelled N, or an unlabelled first one."""
    label = value.type.axes[axis]
    return value.node is None and (label == Axis.N or (axis == 0 and label == UNLABELLED))


def _specialise_in_place(graph: Graph, sizes: Mapping[str, Dim]) -> None:
    def settle(value: Value) -> None:
        value.type = TensorType(value.dtype, _substituted(value.shape, sizes), value.type.axes)

    for value in graph.inputs:
        settle(value)
    for node in graph:
        try:
            for region in node.op.regions:
                _specialise_in_place(region, sizes)
            graph.set_op(node, _with_sizes(node.op, sizes))
            for value, inferred in zip(node.results, result_types(node.op), strict=True):
                settle(value)
                if not value.type.agrees_with(inferred):
                    raise IRError(f"the result would be {inferred}, not {value.type}")
        except IRError as error:
            raise IRError(f"at {node.origin or node}: {error}") from None


def _with_sizes(op: Op, sizes: Mapping[str, Dim]) -> Op:
    changes = {name: _substituted(item, sizes) for name, item in op.attributes.items()}
    op = replace(op, **changes)
    if isinstance(op, ops.Sizes) and not any(isinstance(n, FreeSize) for n in op.elements):
        return ops.Sizes.holding(np.array(op.elements, object).reshape(op.shape), op.dtype)
    return op


def _substituted(item: Any, sizes: Mapping[str, Dim]) -> Any:
    if isinstance(item, tuple):
        return tuple(_substituted(element, sizes) for element in item)
    return dims.substitute(item, sizes) if isinstance(item, FreeSize) else item
