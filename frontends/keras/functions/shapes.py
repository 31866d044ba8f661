"""Functions that read shapes, make tensors of a shape, and rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, get_args

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError, shown
from irgraph.formulas import movement
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.functions.arguments import (
    Ints,
    Size,
    Sizes,
    Tensors,
    as_ints,
    as_shape,
    as_size,
    as_tensor,
    axes_of,
    line_of,
    piece_count,
    plain,
    promote,
)
from irgraph.frontends.keras.functions.table import define, everywhere
from irgraph.frontends.keras.model import releases
from irgraph.ir import dims
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


@define("ops.shape K.int_shape")
def _shape(b: Builder, x: Value) -> Shape:
    return x.shape


@define("tf.shape(input) K.shape")
def _shape_tensor(b: Builder, x: Value, out_type: DType = DType.I32) -> Value:
    return b.sizes(x.shape, out_type)


@define("ops.size tf.size(input)")
def _size(b: Builder, x: Value, out_type: DType = DType.I32) -> Value:
    return b.sizes(x.type.size, out_type)


@define("ops.ndim K.ndim")
def _rank(b: Builder, x: Value) -> int:
    return x.rank


@define("ops.dtype K.dtype")
def _dtype(b: Builder, x: Value) -> DType:
    return x.dtype


@define("ops.full tf.fill(dims, value)")
def _full(b: Builder, shape: Sizes, fill_value: Any, dtype: DType | None = None) -> Value:
    fill = as_tensor(b, fill_value, dtype)
    return b.broadcast_to(b.cast(fill, dtype or fill.dtype), shape)


@define("ops.full_like")
def _full_like(b: Builder, x: Value, fill_value: Any, dtype: DType | None = None) -> Value:
    return _full(b, x.shape, fill_value, dtype or x.dtype)


def _define_filled(name: str, fill: int) -> None:
    @define(everywhere(name))
    def filled(b: Builder, shape: Sizes, dtype: DType = DType.F32) -> Value:
        return b.full(shape, fill, dtype)

    @define(everywhere(f"{name}_like"))
    def filled_like(b: Builder, x: Value, dtype: DType | None = None) -> Value:
        return b.full(x.shape, fill, dtype or x.dtype)


_define_filled("zeros", 0)
_define_filled("ones", 1)


@define("ops.arange K.arange(start, stop, step, dtype='int32') tf.range(start, limit, delta)")
def _arange(
    b: Builder, start: Any, stop: Any | None = None, step: Any = 1, dtype: DType | None = None
) -> Value:
    first, last, stride = promote(b, *((0, start) if stop is None else (start, stop)), step)
    return b.cast(
        movement.arange(b, first, last, stride, partial(as_size, b)), dtype or first.dtype
    )


@define("ops.reshape(x, newshape) tf.reshape(tensor) K.reshape")
@define("ops.ravel(x, shape=-1) K.flatten(x, shape=-1)")
def _reshape(b: Builder, x: Value, shape: Sizes) -> Value:
    return b.reshape(x, shape)


@define("K.batch_flatten")
def _batch_flatten(b: Builder, x: Value) -> Value:
    return b.reshape(x, [x.shape[0], -1])


@define("ops.expand_dims tf.expand_dims(input) K.expand_dims(x, axis=-1)")
def _expand_dims(b: Builder, x: Value, axis: Ints) -> Value:
    return b.expand_dims(x, *axis)


@define("ops.squeeze tf.squeeze(input) K.squeeze")
def _squeeze(b: Builder, x: Value, axis: Ints | None = None) -> Value:
    return movement.squeeze(b, x, axis)


@define("ops.transpose(x, axes) tf.transpose(a) K.transpose K.permute_dimensions(x, pattern)")
def _transpose(b: Builder, x: Value, perm: Ints | None = None, conjugate: bool = False) -> Value:
    return b.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@define("tf.matrix_transpose(a) tf.linalg.transpose(a)")
def _transpose_matrices(b: Builder, x: Value, conjugate: bool = False) -> Value:
    return swap_axes(b, x, -1, -2)


@define("ops.swapaxes")
def swap_axes(b: Builder, x: Value, axis1: int, axis2: int) -> Value:
    perm = list(range(x.rank))
    perm[axis1], perm[axis2] = perm[axis2], perm[axis1]
    return b.transpose(x, perm)


@define("ops.moveaxis")
def _move_axes(b: Builder, x: Value, source: Ints, destination: Ints) -> Value:
    moved = axes_of(x, source)
    perm = [axis for axis in range(x.rank) if axis not in moved]
    for target, axis in sorted(zip(axes_of(x, destination), moved, strict=True)):
        perm.insert(target, axis)
    return b.transpose(x, perm)


@define("ops.broadcast_to tf.broadcast_to(input)")
def _broadcast_to(b: Builder, x: Value, shape: Sizes) -> Value:
    return b.broadcast_to(x, shape)


@define("ops.concatenate tf.concat(values) K.concatenate(tensors, axis=-1)")
@define("ops.vstack")
def _concatenate(b: Builder, xs: Tensors, axis: int = 0) -> Value:
    return b.concat(xs, axis)


@define("ops.hstack")
def _join_columns(b: Builder, xs: Tensors) -> Value:
    return b.concat(xs, min(xs[0].rank - 1, 1))


@define("ops.dstack")
def _join_depths(b: Builder, xs: Tensors) -> Value:
    added = {0: (0, 1, 2), 1: (0, 2), 2: (2,)}
    return b.concat([b.expand_dims(x, *added.get(x.rank, ())) for x in xs], 2)


@define("ops.append")
def _append(b: Builder, x1: Any, x2: Any, axis: int | None = None) -> Value:
    return b.concat([line_of(b, x, axis)[0] for x in promote(b, x1, x2)], axis or 0)


@define("ops.stack K.stack tf.stack(values)")
def _stack(b: Builder, x: Tensors, axis: int = 0) -> Value:
    return b.stack(x, axis)


@define("ops.unstack tf.unstack(value)")
def unstack(b: Builder, x: Value, num: int | None = None, axis: int = 0) -> list[Value]:
    count = piece_count(x.shape[axis] if num is None else dims.unify(num, x.shape[axis]))
    return [b.index(x, axis, position) for position in range(count)]


@define("ops.split ops.vsplit ops.hsplit(x, indices_or_sections, axis=1)")
@define("ops.dsplit(x, indices_or_sections, axis=2)")
def _split_at(b: Builder, x: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    if isinstance(plain(indices_or_sections), int):
        return _split_by_sizes(b, x, indices_or_sections, axis)
    bounds = [None, *as_ints(b, indices_or_sections), None]
    return [b.slice(x, axis, start, stop) for start, stop in pairwise(bounds)]


@define("ops.array_split")
def _split_unevenly(b: Builder, x: Value, indices_or_sections: int, axis: int = 0) -> list[Value]:
    count = piece_count(indices_or_sections)
    return b.split(x, axis, [(x.shape[axis] + count - 1 - part) // count for part in range(count)])


@define("tf.split(value)")
def _split_by_sizes(b: Builder, x: Value, num_or_size_splits: Any, axis: int = 0) -> list[Value]:
    if isinstance(count := plain(num_or_size_splits), int):
        return b.split(x, axis, piece_count(count))
    return movement.split(b, x, axis, as_shape(b, num_or_size_splits))


@define("ops.tile tf.tile(input, multiples) K.tile(x, n)")
def _tile(b: Builder, x: Value, repeats: Sizes) -> Value:
    x = b.expand_dims(x, *range(len(repeats) - x.rank))
    return movement.tile(b, x, (1,) * (x.rank - len(repeats)) + repeats)


@define("ops.repeat tf.repeat(input) K.repeat_elements(x, rep)")
def repeat(b: Builder, x: Value, repeats: Sizes, axis: int | None = None) -> Value:
    """Each element several times in a row."""
    x, along = line_of(b, x, axis)
    if len(repeats) != 1:
        counts = [piece_count(count) for count in repeats]
        positions = np.repeat(np.arange(piece_count(x.shape[along])), counts)
        return b.emit(ops.Gather(x, b.constant(positions), along))
    return movement.repeat(b, x, along, repeats[0])


@define("K.repeat")
def _repeat_vector(b: Builder, x: Value, n: Size) -> Value:
    batch, features = x.shape
    return b.broadcast_to(b.expand_dims(x, 1), (batch, n, features))


@define("ops.flip ops.flipud(x, axis=0) ops.fliplr(x, axis=1) tf.reverse(tensor)")
@define("K.reverse(x, axes) tf.image.flip_left_right(image, axis=-2)")
@define("tf.image.flip_up_down(image, axis=-3)")
def _flip(b: Builder, x: Value, axis: Ints | None = None) -> Value:
    return movement.flip(b, x, axes_of(x, axis))


@define("ops.rot90")
def _rotate(layer: Layer, array: Value, k: int = 1, axes: Ints = (0, 1)) -> Value:
    b, (first, second) = layer.b, axes
    is_oblong = k % 4 == 2 and array.shape[first] != array.shape[second]
    if is_oblong and not layer.dialect.has(releases.HALF_TURN, layer.path):
        raise UnsupportedError("this release of Keras scrambles all but squares; use ops.flip")
    flipped = _flip(b, array, ((), (second,), axes, (first,))[k % 4])
    return swap_axes(b, flipped, first, second) if k % 2 else flipped


@define("ops.roll tf.roll(input)")
def _roll(b: Builder, x: Value, shift: Ints, axis: Ints | None = None) -> Value:
    if axis is None:
        return b.reshape(_roll(b, b.reshape(x, [-1]), shift, (0,)), x.shape)
    shifts = shift * len(axis) if len(shift) == 1 else shift
    for distance, position in zip(shifts, axes_of(x, axis), strict=True):
        x = movement.roll(b, x, b.sizes(distance), position)
    return x


@define("ops.pad tf.pad(tensor, paddings)")
def _pad(
    b: Builder, x: Value, pad_width: Any, mode: str = "constant", constant_values: float = 0
) -> Value:
    widths = plain(pad_width)
    if not isinstance(widths, Sequence) or not isinstance(plain(widths[0]), Sequence):
        widths = [widths]
    pairs = [as_shape(b, pair) for pair in widths] * (x.rank if len(widths) == 1 else 1)
    modes: dict[str, ops.PadMode] = {known: known for known in get_args(ops.PadMode)}
    if mode.lower() not in modes:
        raise UnsupportedError(f"padding in the mode {shown(mode)} is not supported")
    pads = {axis: (pair[0], pair[-1]) for axis, pair in zip(range(x.rank), pairs, strict=True)}
    return b.pad(x, pads, modes[mode.lower()], constant_values)
