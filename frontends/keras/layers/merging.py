"""Layers that join a list of tensors."""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.statistics import all_true, any_true, unit_vectors
from irgraph.frontends.keras.convert.addition import add
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.convert.floats import quotient_dtype
from irgraph.frontends.keras.layers.common import EPSILON
from irgraph.frontends.keras.model import releases
from irgraph.ir.axes import normalize_axis
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_OPS: dict[str, type[ops.Binary]] = {
    "Add": ops.Add,
    "Average": ops.Add,
    "Maximum": ops.Maximum,
    "Minimum": ops.Minimum,
    "Multiply": ops.Mul,
    "Subtract": ops.Sub,
}
_KERAS1_MODES = {"sum": "Add", "ave": "Average", "max": "Maximum", "mul": "Multiply"}


def _operands(layer: Layer, inputs: Any) -> tuple[list[Value], list[Value | None]]:
    """The inputs in one dtype, and their masks."""
    b = layer.b
    items = inputs if isinstance(inputs, list | tuple) else [inputs]
    dtypes = [item.dtype for item in items if isinstance(item, Value)]
    floats = [dtype for dtype in dtypes if dtype.is_float]
    dtype = DType.of(np.result_type(*(each.numpy for each in floats or dtypes)))
    values = [b.cast(x, dtype) if isinstance(x, Value) else b.constant(x, dtype) for x in items]
    masks = [layer.mask_of(x) if isinstance(x, Value) else None for x in items]
    is_blind = (
        any(masks) and layer.version >= 3 and not layer.dialect.has(releases.LIST_MASKS, layer.path)
    )
    return values, [None] * len(masks) if is_blind else masks


def _joint_mask(b: Builder, masks: Sequence[Value], any_suffices: bool) -> Value | None:
    return reduce(partial(b.binary, ops.Or if any_suffices else ops.And), masks) if masks else None


@keras_layer(*_OPS)
def elementwise_merge(layer: Layer, inputs: Any) -> Value:
    return _merge(layer, layer.kind, inputs)


def _merge(layer: Layer, kind: str, inputs: Any) -> Value:
    b, (values, masks) = layer.b, _operands(layer, inputs)
    rank = max(x.rank for x in values)
    # Keras aligns the batch axes, and so adds the missing axes after them.
    values = [b.expand_dims(x, *range(1, 1 + rank - x.rank)) if x.rank else x for x in values]
    present = [mask for mask in masks if mask is not None]
    modern = layer.dialect.has(releases.ANY_MASK)
    mask = None if modern and None in masks else _joint_mask(b, present, modern)
    if modern and present and kind in ("Multiply", "Maximum", "Minimum"):
        return layer.with_mask(_skipping_masked(b, kind, values, masks, mask), mask)
    join = partial(add, layer) if _OPS[kind] is ops.Add else partial(b.binary, _OPS[kind])
    y = reduce(join, values)
    if kind == "Average":
        y = b.div(b.cast(y, quotient_dtype(y.dtype)), len(values))
    return layer.with_mask(y, mask)


def _skipping_masked(
    b: Builder, kind: str, values: list[Value], masks: list[Value | None], joint: Value | None
) -> Value:
    """Where an input is masked, the others decide the result."""
    columns = [mask and b.expand_dims(mask, -1) for mask in masks]
    if kind == "Multiply":
        factors = (b.where(m, x, 1) if m else x for x, m in zip(values, columns, strict=True))
        product = reduce(b.mul, factors)
        return b.where(b.expand_dims(joint, -1), product, 0) if joint else product
    y, seen = values[0], columns[0]
    for x, column in zip(values[1:], columns[1:], strict=True):
        x = b.where(column, x, y) if column else x
        y = b.binary(_OPS[kind], b.where(seen, y, x) if seen else y, x)
        seen = b.binary(ops.Or, seen, column) if seen and column else None
    return y


@keras_layer("Concatenate")
def concatenate(layer: Layer, inputs: Any) -> Value:
    return _concatenate(layer, inputs, layer.config.get("axis", -1))


def _concatenate(layer: Layer, inputs: Any, axis: int) -> Value:
    b, (values, masks) = layer.b, _operands(layer, inputs)
    y = b.concat(values, axis)
    if not any(masks):
        return y
    modern = layer.dialect.has(releases.ANY_MASK)
    steps, over_features = [], any_true if modern else all_true
    for x, mask in zip(values, masks, strict=True):
        mask = mask or b.full(x.shape[:-1], True, DType.BOOL)
        steps.append(over_features(b, mask, [-1]) if mask.rank == x.rank else mask)
    position = normalize_axis(axis, y.rank)
    joint = _joint_mask(b, steps, modern) if position == y.rank - 1 else b.concat(steps, position)
    return layer.with_mask(y, joint)


@keras_layer("Dot")
def dot(layer: Layer, inputs: Any) -> Value:
    b, ((x, y), _) = layer.b, _operands(layer, inputs)
    stated = layer.config.ints("axes", 2)
    axes = [normalize_axis(axis, v.rank) for axis, v in zip(stated, (x, y), strict=True)]
    if layer.config.get("normalize"):
        least_square = EPSILON**2 if layer.version >= 3 else 1e-12
        x, y = (unit_vectors(b, v, [a], least_square) for v, a in zip((x, y), axes, strict=True))
    return stated_dot(layer, x, y, axes)


def stated_dot(layer: Layer, x: Value, y: Value, axes: Sequence[int]) -> Value:
    """`batch_dot` by the rules of the model's release. It once was a product of the last axes."""
    b = layer.b
    if max(x.rank, y.rank) < 4 or layer.dialect.has(releases.TENSOR_DOT, layer.path):
        return batch_dot(b, x, y, axes)
    if x.rank != y.rank:
        raise UnsupportedError("before Keras 2.2.5, operands of unequal ranks had no clear product")
    x = x if axes[0] == x.rank - 1 else b.move_axis(x, -1, -2)
    return b.emit(ops.MatMul(x, b.move_axis(y, -1, -2) if axes[1] == y.rank - 1 else y))


def batch_dot(b: Builder, x: Value, y: Value, axes: Sequence[int]) -> Value:
    """For each sample, the tensor product that sums over one axis of each."""
    fresh = iter(string.ascii_uppercase)
    terms = []
    for value, axis in zip((x, y), axes, strict=True):
        summed = normalize_axis(axis, value.rank)
        if summed == 0 or value.rank > len(string.ascii_uppercase) // 2:
            raise ModelError(f"it cannot multiply {value.type} along axis {axis}")
        terms.append(
            "n" + "".join("k" if i == summed else next(fresh) for i in range(1, value.rank))
        )
    kept = "".join(filter(str.isupper, "".join(terms)))
    if not kept:
        return b.reduce(ops.ReduceSum, b.mul(x, y), [1], keepdims=True)
    return b.emit(ops.Einsum((x, y), f"{terms[0]},{terms[1]}->n{kept}"))


@keras_layer(
    "Merge",
    ignore=["output_shape", "output_shape_type", "output_mask", "output_mask_type", "arguments"],
)
def keras1_merge(layer: Layer, inputs: Any) -> Value:
    b, config = layer.b, layer.config
    if config.get("mode_type", "raw") != "raw":
        raise UnsupportedError("its mode is a Python function")
    mode = config.choice("mode", *_KERAS1_MODES, "concat", "dot", "cos")
    config.ignore("concat_axis", "dot_axes")
    if mode == "concat":
        return _concatenate(layer, inputs, config.get("concat_axis", -1))
    if mode in _KERAS1_MODES:
        return _merge(layer, _KERAS1_MODES[mode], inputs)
    (x, y), axes = inputs, config.ints("dot_axes", 2, -1)
    product = batch_dot(b, x, y, axes)
    if mode == "dot":
        return product
    lengths = b.emit(ops.Sqrt(b.mul(batch_dot(b, x, x, axes), batch_dot(b, y, y, axes))))
    return b.expand_dims(b.div(product, b.maximum(lengths, EPSILON)), 1)
