"""Storing as integers the weights that were integers in the source.

Dequantize folds like any op, and the constant remembers it as its `formula`. So do the transposes,
paddings and scales that are folded after it. Following them gives each element's scale and zero
point, from which the levels come back exactly.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from irgraph import (
    Backend,
    Builder,
    DType,
    Env,
    Graph,
    Node,
    Op,
    Pass,
    Tensor,
    Value,
    ops,
    remove_dead_code,
)
from irgraph.passes.quantization.grids import Grid, copied_operands

_LONGEST_FORMULA = 32
_LARGEST_BIAS = 2.0**30


@dataclass(frozen=True)
class RestoreIntegerWeights(Pass):
    """Store quantised weights as their levels again, with a Dequantize after them.

    It runs after every pass that folds constants, which would undo it.
    """

    backend: Backend

    def run(self, graph: Graph) -> None:
        changed = False
        for node in graph:
            for region in node.op.regions:
                self.run(region)
            if isinstance(node.op, ops.Constant) and _is_quantized(node.op, _LONGEST_FORMULA):
                self._restore(graph, node, node.op)
                changed = True
            elif isinstance(node.op, ops.Constant) and (steps := _unpacking(node.op)):
                changed |= self._spell_out(graph, node, steps)
            elif changed and isinstance(node.op, ops.Conv | ops.Dense):
                _round_bias(graph, node, node.op)
        if changed:
            remove_dead_code(graph)

    def _restore(self, graph: Graph, node: Node, constant: ops.Constant) -> None:
        restored = self._stored(Builder(graph, node, node.origin), constant)
        if restored.type.agrees_with(node.result.type):
            restored.type = node.result.type
        for user in node.result.users:
            op = user.op.map_operands(lambda value: restored if value is node.result else value)
            if user.results and self.backend.objection(op) is None:
                graph.set_op(user, op)

    def _spell_out(self, graph: Graph, node: Node, steps: dict[Tensor, Op]) -> bool:
        """Leave the unpacking to the runtime, which does it once as it loads the file."""
        if any(map(self.backend.objection, steps.values())):
            return False
        b = Builder(graph, node, node.origin)

        @cache
        def computed(constant: ops.Constant) -> Value:
            if (formula := steps.get(constant.data)) is None:
                return b.emit(constant)
            operands = map(computed, _operands(formula))
            return _unfolded(b, formula.map_operands(lambda _: next(operands)))

        assert isinstance(node.op, ops.Constant)
        graph.replace(node.result, computed(node.op))
        return True

    def _stored(self, b: Builder, constant: ops.Constant) -> Value:
        """The constant from levels: directly, or else by the last step of its formula."""
        formula = constant.data.formula
        if formula is None or not _is_quantized(constant, _LONGEST_FORMULA):
            return b.emit(constant)
        grids = None if isinstance(formula, ops.Dequantize) else _element_grids(constant)
        op: Op | None = _as_levels(b, constant, grids) if grids else None
        if op is None:
            operands = iter(_operands(formula))
            op = formula.map_operands(lambda _: self._stored(b, next(operands)))
        return b.emit(constant) if self.backend.objection(op) else _unfolded(b, op)


def _unfolded(b: Builder, op: Op) -> Value:
    return b.graph.insert(op, b.anchor, b.origin).result


def _operands(formula: Op) -> list[ops.Constant]:
    return [constant for value in formula.operands if (constant := value.producer(ops.Constant))]


def _is_quantized(constant: ops.Constant, depth: int) -> bool:
    """Whether moving and scaling lead from levels of at most 16 bits to this constant."""
    formula = constant.data.formula
    if isinstance(formula, ops.Dequantize):
        return formula.x.dtype.bits <= 16
    if isinstance(formula, ops.Cast):
        return (formula.x.dtype, formula.dtype) == (DType.I8, DType.F32)
    if depth == 0 or not isinstance(formula, ops.Copying | ops.Mul | ops.Div):
        return False
    weight = max(_operands(formula), key=lambda each: each.data.size)
    return _is_quantized(weight, depth - 1)


def _unpacking(constant: ops.Constant) -> dict[Tensor, Op]:
    """The formulas by which arithmetic makes a weight from int8 levels, if those are much smaller.

    This is how traced code has int4 weights, with a grid for each block.
    """
    steps: dict[Tensor, Op] = {}
    stored: set[Tensor] = set()
    pending = [constant.data]
    for data in islice(pending, _LONGEST_FORMULA):
        if not (data.formula and (data.dtype.is_float or isinstance(data.formula, ops.Gather))):
            stored.add(data)
        elif isinstance(data.formula, ops.Elementwise | ops.Copying | ops.Gather | ops.Cast):
            steps[data] = data.formula
            pending += (each.data for each in _operands(data.formula))
        else:
            return {}
    has_levels = len(pending) <= _LONGEST_FORMULA and any(x.dtype is DType.I8 for x in stored)
    size = sum(each.size * each.dtype.bits for each in stored)
    return steps if has_levels and 2 * size < constant.data.size * constant.data.dtype.bits else {}


class _Grids(NamedTuple):
    """A scale and a zero point for each element, broadcast. A scale of 0 marks an exact zero."""

    scales: NDArray[Any]
    zeros: NDArray[Any]
    dtype: DType


def _element_grids(constant: ops.Constant) -> _Grids | None:
    formula = constant.data.formula
    if formula is None or not _is_quantized(constant, _LONGEST_FORMULA):
        return None
    operands = _operands(formula)
    if isinstance(formula, ops.Dequantize):
        shape = [-1 if axis == formula.axis else 1 for axis in range(formula.x.rank)]
        scales, zeros = (each.data.load().reshape(shape) for each in operands[1:])
        return _Grids(scales, zeros, formula.x.dtype)
    if isinstance(formula, ops.Cast):
        return _Grids(np.ones((), np.float32), np.zeros((), np.int8), DType.I8)
    if isinstance(formula, ops.Mul | ops.Div):
        weight, factor = operands
        if (grids := _element_grids(weight)) is None:
            return None
        scaling = np.multiply if isinstance(formula, ops.Mul) else np.divide
        with np.errstate(all="ignore"):
            return grids._replace(scales=scaling(grids.scales, factor.data.load()))
    sources = copied_operands(formula)
    found = [grids for each in operands[: len(sources)] if (grids := _element_grids(each))]
    if len(found) < len(sources) or len({grids.dtype for grids in found}) != 1:
        return None

    def moved(arrays: list[NDArray[Any]]) -> NDArray[Any]:
        given = {}
        for at, (value, each) in enumerate(zip(formula.operands, operands, strict=True)):
            is_source = at < len(sources)
            given[value] = (
                np.broadcast_to(arrays[at], each.data.shape) if is_source else each.data.load()
            )
        result = np.asarray(formula.evaluate(Env(given, {})))
        return result[tuple(slice(None if stride else 1) for stride in result.strides)]

    scales, zeros = moved([g.scales for g in found]), moved([g.zeros for g in found])
    return _Grids(scales, zeros, found[0].dtype)


def _as_levels(b: Builder, constant: ops.Constant, grids: _Grids) -> ops.Dequantize | None:
    """The constant as levels on one grid, or on one for each position of some axis."""
    data = constant.data
    scales, zeros = np.broadcast_arrays(grids.scales, grids.zeros)
    if not data.size or not np.isfinite(scales).all():
        return None
    shape = (1,) * (len(data.shape) - scales.ndim) + scales.shape
    scales, zeros = scales.reshape(shape), zeros.reshape(shape)
    for axis in (None, *(axis for axis, size in enumerate(shape) if size > 1)):
        scale, zero = _shared(scales, scales != 0, axis), _shared(zeros, scales != 0, axis)
        if scale is not None and zero is not None:
            scale = np.where(scale == 0, np.float32(1), scale)
            levels = _levels(data, scale, zero, grids.dtype)
            vector = () if axis is None else -1
            grid = b.constant(scale.reshape(vector)), b.constant(zero.reshape(vector))
            return ops.Dequantize(b.constant(levels, weight=_name(constant)), *grid, axis)
    return None


def _shared(array: NDArray[Any], counts: NDArray[Any], axis: int | None) -> NDArray[Any] | None:
    """The one number of each position of `axis`, among the elements that count."""
    others = tuple(at for at in range(array.ndim) if at != axis)
    high = np.max(array, others, keepdims=True, where=counts, initial=array.min())
    low = np.min(array, others, keepdims=True, where=counts, initial=array.max())
    return None if (high > low).any() else np.where(high == low, high, array.dtype.type(0))


def _levels(data: Tensor, scale: NDArray[Any], zero: NDArray[Any], dtype: DType) -> Tensor:
    def load() -> NDArray[Any]:
        return np.asarray(np.rint(data.load() / scale) + zero).astype(dtype.numpy)

    levels = Tensor(dtype, data.shape, load)
    levels.identity = "levels", data.identity
    return levels


def _name(constant: ops.Constant) -> str:
    """The source's name for the levels, if they were only rearranged."""
    while isinstance(constant.data.formula, ops.Rearrangement | ops.Dequantize | ops.Cast):
        constant = _operands(constant.data.formula)[0]
    return constant.weight


def _round_bias(graph: Graph, node: Node, layer: ops.Conv | ops.Dense) -> None:
    """An integer kernel adds its bias to the sum of products, so on the grid of that sum."""
    source = layer.x
    while copied := copied_operands(source.producer(Op)):
        source = copied[0]
    grid, weight = Grid.behind(source), layer.weight.producer(ops.Dequantize)
    bias = layer.bias and layer.bias.producer(ops.Constant)
    if not (grid and weight and bias and grid.dtype.bits == weight.x.dtype.bits == 8):
        return
    scales = ops.constant_array(weight.scale)
    if scales is None or weight.axis not in (None, layer.weight_layout.index("O")):
        return
    steps = np.asarray(np.float32(grid.scale) * scales)
    with np.errstate(all="ignore"):
        levels = bias.data.load().astype(np.float64) / steps
    # A bias of floats would change, which only a kernel with an integer result hides.
    if np.abs(levels).max() < _LARGEST_BIAS and np.allclose(levels, np.rint(levels), 1e-5, 1e-2):
        b = Builder(graph, node, node.origin)
        arrays = np.rint(levels).astype(np.int32), steps, np.zeros(steps.shape, np.int32)
        stored, scale, zero = map(b.constant, arrays)
        rounded = _unfolded(b, ops.Dequantize(stored, scale, zero, 0 if steps.ndim else None))
        graph.set_op(node, layer.map_operands(lambda v: rounded if v is layer.bias else v))
