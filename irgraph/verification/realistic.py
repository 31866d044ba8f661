"""Inputs more like the real ones, as far as the model shows what those are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irgraph import ops
from irgraph.ir.graph import Graph, Value
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array, DType
from irgraph.verification.samples import index_limit, integer_keys, readers, sizes_of


def scaled_inputs(graph: Graph, sample: Sequence[Array], seed: int) -> list[Array] | None:
    """Inputs that are standard normal once the model has scaled them; None if it scales none."""
    sizes = sizes_of(graph, sample)
    ends = np.cumsum([0, *(array.size for array in sample)])
    mean, deviation = np.zeros(ends[-1]), np.ones(ends[-1])
    # Each element of these values is `scale * inputs[index] + offset`.
    known: dict[Value, tuple[Array, ...]] = {}
    for value, array, start in zip(graph.inputs, sample, ends, strict=False):
        is_measure = value.dtype.is_number and value.dtype is not DType.U8
        if is_measure and not integer_keys(value).size and index_limit(value, sizes) is None:
            index = start + np.arange(array.size).reshape(array.shape)
            known[value] = index, np.ones(array.shape), np.zeros(array.shape)
    with np.errstate(all="ignore"):
        for node in graph:
            if not any(map(known.get, node.op.operands)):
                continue
            if followed := _follow(node.op, known, sizes):
                known[node.result] = followed
            if parts := followed or _among_thresholds(node.op, known):
                index, scale, offset = parts
                usable = np.isfinite(offset / scale) & np.isfinite(scale)
                mean[index[usable]] = -offset[usable] / scale[usable]
                deviation[index[usable]] = 1 / np.abs(scale[usable])
    changed = np.split((mean != 0) | (deviation != 1), ends[1:-1])
    if not any(map(np.any, changed)):
        return None
    drawn = np.split(np.random.default_rng([seed, 2]).normal(mean, deviation), ends[1:-1])
    return [
        _fitted(new, old) if flags.any() else old
        for old, new, flags in zip(sample, drawn, changed, strict=True)
    ]


def _fitted(numbers: Array, like: Array) -> Array:
    is_float = like.dtype.kind == "f"
    limits = np.finfo(like.dtype) if is_float else np.iinfo(like.dtype)
    clipped = np.clip(numbers, float(limits.min) / 2, float(limits.max) / 2)
    return np.asarray(clipped if is_float else clipped.round(), like.dtype).reshape(like.shape)


def _follow(
    op: Op, known: dict[Value, tuple[Array, ...]], sizes: dict[str, int]
) -> tuple[Array, ...] | None:
    """The index, scale and offset of the result, if the op only moves or scales its data."""
    data = [x for x in op.operands if x in known]
    if isinstance(op, ops.Movement) and len(data) == len(op.operands):
        envs = (Env({x: known[x][part] for x in data}, sizes) for part in range(3))
        return None if isinstance(op, ops.Pad) else tuple(np.asarray(op.evaluate(e)) for e in envs)
    if isinstance(op, ops.Cast):
        return known[op.x] if op.dtype.is_float else None
    if isinstance(op, ops.Where) and len(data) == 1 and data[0].shape == op.infer().shape:
        return known[data[0]]  # A mask blanks some elements.
    is_affine = isinstance(op, ops.Add | ops.Sub | ops.Mul) or (
        isinstance(op, ops.Div | ops.ScaleBias | ops.BatchNorm) and op.x in known
    )
    if not is_affine or len(data) > 1 or not data[0].dtype.is_float:
        return None
    constants = {x: ops.constant_array(x) for x in op.operands if x not in known}
    arrays = {x: array.astype(np.float64) for x, array in constants.items() if array is not None}
    if len(arrays) < len(constants):
        return None
    index, scale, offset = known[data[0]]
    zero, one, shifted = (
        np.asarray(op.evaluate(Env(arrays | {data[0]: x}, sizes)))
        for x in (np.zeros_like(offset), np.ones_like(offset), offset)
    )
    return tuple(np.broadcast_arrays(index, scale * (one - zero), shifted))


def _among_thresholds(op: Op, known: dict[Value, tuple[Array, ...]]) -> tuple[Array, ...] | None:
    """The same for the standard score of a value that is sorted into buckets."""
    if not isinstance(op, ops.Less) or op.x not in known or op.x.shape[-1:] != (1,):
        return None
    if (bounds := ops.constant_array(op.y)) is None or bounds.ndim != 1 or bounds.size < 2:
        return None
    index, scale, offset = known[op.x]
    return index, scale / bounds.std(), (offset - bounds.mean()) / bounds.std()


def padded_inputs(graph: Graph, sample: Sequence[Array]) -> list[Array] | None:
    """Sequences padded at the end, at the start and not at all; None if nothing is masked."""
    blanks = [_padding_value(value) if value.rank > 1 else None for value in graph.inputs]
    padded = [array.copy() for array in sample]
    for array, blank in zip(padded, blanks, strict=True):
        if blank is not None:
            length = array.shape[1]
            array[0::3, (length + 1) // 2 :] = array[1::3, : length // 3] = blank
    return None if all(map(np.array_equal, padded, sample)) else padded


def _padding_value(value: Value) -> float | None:
    """The number that the model compares an input with, or 0 if the input itself is a mask."""
    compared = (
        ops.constant_scalar(op.y if op.x is x else op.x)
        for op, x in readers(value)
        if isinstance(op, ops.Equal)
    )
    for blank in compared:
        if blank is not None and np.array(blank).astype(value.dtype.numpy) == blank:
            return blank
    is_mask = value.dtype is DType.BOOL or any(_tests_for_zero(*pair) for pair in readers(value))
    return 0 if value.dtype is not DType.STRING and (is_mask or 0 in integer_keys(value)) else None


def _tests_for_zero(op: Op, x: Value) -> bool:
    if isinstance(op, ops.Less):
        return x.dtype.is_integer and ops.constant_scalar(op.x) == 0
    return isinstance(op, ops.Cast) and op.dtype is DType.BOOL
