"""Functions that combine or order the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas import statistics
from irgraph.formulas.arithmetic import absolute, exp, is_nan, log, sqrt
from irgraph.frontends.keras.functions.arguments import (
    Bools,
    Floats,
    Ints,
    Numbers,
    OnlyFloats,
    Size,
    as_floats,
    axes_of,
    line_of,
    piece_count,
    promote,
)
from irgraph.frontends.keras.functions.table import define
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


def _reducer(kind: type[ops.Reduce]) -> Callable[..., Value]:
    def reduce(b: Builder, x: Value, axis: Ints | None = None, keepdims: bool = False) -> Value:
        return b.reduce(kind, x, axes_of(x, axis), keepdims)

    return reduce


total = define("tf.reduce_sum(input_tensor) K.sum")(_reducer(ops.ReduceSum))
mean = define("tf.reduce_mean(input_tensor)")(_reducer(ops.ReduceMean))
_product = define("tf.reduce_prod(input_tensor) K.prod")(_reducer(ops.ReduceProd))
greatest = define("tf.reduce_max(input_tensor) K.max")(_reducer(ops.ReduceMax))
least = define("tf.reduce_min(input_tensor) K.min")(_reducer(ops.ReduceMin))


def accumulator(b: Builder, x: Value) -> Value:
    """Keras 3 adds and multiplies small integers in 32 bits."""
    if x.dtype.is_float or x.dtype.numpy.itemsize >= 4:
        return x
    return b.cast(x, DType.U32 if x.dtype.numpy.kind == "u" else DType.I32)


@define("ops.sum")
def _sum(b: Builder, x: Value, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return total(b, accumulator(b, x), axis, keepdims)


@define("ops.prod")
def _prod(
    b: Builder,
    x: Numbers,
    axis: Ints | None = None,
    keepdims: bool = False,
    dtype: DType | None = None,
) -> Value:
    return _product(b, b.cast(x, dtype) if dtype else accumulator(b, x), axis, keepdims)


@define("ops.mean")
def _mean_as_float(
    b: Builder, x: Floats, axis: Ints | None = None, keepdims: bool = False
) -> Value:
    return mean(b, x, axis, keepdims)


@define("K.mean")
def _mean_of_flags(b: Builder, x: Value, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return mean(b, as_floats(b, x) if x.dtype is DType.BOOL else x, axis, keepdims)


def _define_extreme(spellings: str, reduce: Callable[..., Value], kind: type[ops.Binary]) -> None:
    @define(spellings)
    def extreme(
        b: Builder,
        x: Value,
        axis: Ints | None = None,
        keepdims: bool = False,
        initial: float | None = None,
    ) -> Value:
        result = reduce(b, x, axis, keepdims)
        return result if initial is None else b.binary(kind, result, initial)


_define_extreme("ops.max ops.amax", greatest, ops.Maximum)
_define_extreme("ops.min ops.amin", least, ops.Minimum)


@define("ops.ptp")
def _spread(b: Builder, x: Value, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return b.sub(greatest(b, x, axis, keepdims), least(b, x, axis, keepdims))


@define("ops.any tf.reduce_any(input_tensor) K.any")
def any_of(b: Builder, x: Bools, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return statistics.any_true(b, x, axes_of(x, axis), keepdims)


@define("ops.all tf.reduce_all(input_tensor) K.all")
def _all_of(b: Builder, x: Bools, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return statistics.all_true(b, x, axes_of(x, axis), keepdims)


@define("ops.count_nonzero tf.count_nonzero(input, axis, keepdims, dtype='int64')")
def _count_nonzero(
    b: Builder, x: Bools, axis: Ints | None = None, keepdims: bool = False, dtype: DType = DType.I32
) -> Value:
    return total(b, b.cast(x, dtype), axis, keepdims)


@define("ops.var tf.reduce_variance(input_tensor) K.var")
def variance(b: Builder, x: Floats, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return statistics.variance(b, x, axes_of(x, axis), keepdims)


@define("ops.std tf.reduce_std(input_tensor) K.std")
def _deviation(b: Builder, x: Floats, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return sqrt(b, variance(b, x, axis, keepdims))


@define("ops.moments")
def _moments(
    b: Builder, x: OnlyFloats, axes: Ints, keepdims: bool = False, synchronized: bool = False
) -> tuple[Value, Value]:
    return mean(b, x, axes, keepdims), variance(b, x, axes, keepdims)


@define("ops.logsumexp tf.reduce_logsumexp(input_tensor) K.logsumexp")
def log_sum_exp(b: Builder, x: Floats, axis: Ints | None = None, keepdims: bool = False) -> Value:
    peak = greatest(b, x, axis, True)
    peak = b.where(b.less(absolute(b, peak), math.inf), peak, 0)
    result = b.add(log(b, total(b, exp(b, b.sub(x, peak)), axis, True)), peak)
    return result if keepdims else b.squeeze(result, axes_of(x, axis))


@define("ops.average")
def _average(b: Builder, x: Floats, axis: Ints | None = None, weights: Any | None = None) -> Value:
    if weights is None:
        return mean(b, x, axis)
    x, shares = promote(b, x, weights)
    if shares.rank != x.rank:
        (position,) = axes_of(x, axis)
        shares = b.along(shares, position, x.rank)
    shares = b.broadcast_to(shares, x.shape)
    return b.div(total(b, b.mul(x, shares), axis), total(b, shares, axis))


@define("ops.norm tf.norm(tensor, ord='euclidean')")
def norm(
    b: Builder, x: Floats, ord: Any | None = None, axis: Ints | None = None, keepdims: bool = False
) -> Value:
    if ord in (None, "euclidean", "fro"):
        return statistics.euclidean_norm(b, x, axes_of(x, axis), keepdims)
    if len(axes_of(x, axis)) != 1 or not isinstance(ord, int | float):
        raise UnsupportedError(f"the norm of order {ord} is supported over one axis only")
    if ord == 2:
        return norm(b, x, None, axis, keepdims)
    sizes = absolute(b, x)
    if math.isinf(ord):
        return (greatest if ord > 0 else least)(b, sizes, axis, keepdims)
    if ord in (0, 1):
        return total(b, sizes if ord else b.emit(ops.Sign(sizes)), axis, keepdims)
    return b.binary(ops.Pow, total(b, b.binary(ops.Pow, sizes, ord), axis, keepdims), 1 / ord)


def _define_position(name: str, kind: type[ops.ArgReduce]) -> None:
    @define(f"ops.{name}")
    def position(b: Builder, x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
        found = statistics.position_of(b, kind, *line_of(b, x, axis), DType.I32)
        reduced = range(x.rank) if axis is None else [axis]
        return b.expand_dims(found, *reduced) if keepdims else found

    @define(f"tf.{name}(input) K.{name}(x, axis=-1)")
    def long_position(b: Builder, x: Value, axis: int = 0, output_type: DType = DType.I64) -> Value:
        return statistics.position_of(b, kind, x, axis, output_type)


_define_position("argmax", ops.ArgMax)
_define_position("argmin", ops.ArgMin)


@define("tf.cumsum K.cumsum")
def _running_sum(
    b: Builder, x: Value, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Value:
    return b.emit(ops.CumSum(*line_of(b, x, axis), exclusive, reverse))


@define("ops.cumsum")
def _cumsum(b: Builder, x: Value, axis: int | None = None, dtype: DType | None = None) -> Value:
    x = b.cast(x, dtype or (DType.I32 if x.dtype is DType.BOOL else x.dtype))
    return b.emit(ops.CumSum(*line_of(b, x, axis)))


@define("ops.cumprod")
def _cumprod(b: Builder, x: Value, axis: int | None = None, dtype: DType | None = None) -> Value:
    return statistics.cumulative_product(b, *line_of(b, b.cast(x, dtype or x.dtype), axis))


@define("ops.diff")
def _difference(b: Builder, a: Value, n: int = 1, axis: int = -1) -> Value:
    for _ in range(piece_count(n)):
        a = b.sub(b.slice(a, axis, 1), b.slice(a, axis, None, -1))
    return a


@define("tf.top_k(input)")
def _top_k(
    b: Builder, x: Value, k: Size = 1, sorted: bool = True, index_type: DType = DType.I32
) -> tuple[Value, Value]:
    values, positions = b.emit_all(ops.TopK(x, k))
    return values, b.cast(positions, index_type)


@define("ops.top_k")
def _stable_top_k(
    b: Builder, x: Value, k: Size, sorted: bool = True, is_stable: bool = True
) -> tuple[Value, Value]:
    return _top_k(b, x, k)


def _mirrored(b: Builder, x: Value) -> Value:
    """Numbers in the opposite order. Not every integer has a negative."""
    if x.dtype.is_float:
        return b.emit(ops.Neg(x))
    limits = np.iinfo(x.dtype.numpy)
    return b.sub(limits.min + limits.max, x)


def _ordered(b: Builder, x: Value, axis: int | None, direction: str) -> tuple[Value, Value]:
    """The sorted elements, and where each came from."""
    x, along = line_of(b, x, axis)
    rising = {"ASCENDING": True, "DESCENDING": False}[direction]
    values, positions = _top_k(
        b, b.move_axis(_mirrored(b, x) if rising else x, along, -1), x.shape[along]
    )
    values = _mirrored(b, values) if rising else values
    return b.move_axis(values, -1, along), b.move_axis(positions, -1, along)


@define("ops.sort tf.sort(values)")
def sort(b: Builder, x: Value, axis: int | None = -1, direction: str = "ASCENDING") -> Value:
    return _ordered(b, x, axis, direction)[0]


@define("ops.argsort tf.argsort(values)")
def _argsort(
    b: Builder, x: Value, axis: int | None = -1, direction: str = "ASCENDING", stable: bool = True
) -> Value:
    return _ordered(b, x, axis, direction)[1]


@define("ops.quantile")
def _quantile(
    b: Builder,
    x: Floats,
    q: float,
    axis: Ints | None = None,
    method: str = "linear",
    keepdims: bool = False,
) -> Value:
    if method != "linear" or not 0 <= q <= 1:
        raise UnsupportedError("only a linear quantile between 0 and 1 is supported")
    reduced = axes_of(x, axis)
    kept = [other for other in range(x.rank) if other not in reduced]
    count = dims.product(x.shape[position] for position in reduced)
    lines = b.reshape(b.transpose(x, kept + reduced), [*(x.shape[a] for a in kept), count])
    # Each sorted element counts by how near its rank is to the wanted one.
    ranks = b.cast(b.emit(ops.Range(count)), x.dtype)
    distances = absolute(b, b.sub(ranks, b.mul(b.sizes(count - 1, x.dtype), q)))
    near = b.less(distances, 1)
    result = total(b, b.where(near, b.mul(sort(b, lines), b.sub(1, distances)), 0), (-1,))
    return b.expand_dims(result, *reduced) if keepdims else result


@define("ops.percentile")
def _percentile(
    b: Builder,
    x: Floats,
    q: float,
    axis: Ints | None = None,
    method: str = "linear",
    keepdims: bool = False,
) -> Value:
    return _quantile(b, x, q / 100, axis, method, keepdims)


@define("ops.median")
def _median(b: Builder, x: Floats, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return _quantile(b, x, 0.5, axis, keepdims=keepdims)


@define("ops.nansum")
def _sum_of_numbers(
    b: Builder, x: Value, axis: Ints | None = None, keepdims: bool = False
) -> Value:
    return _sum(b, b.where(is_nan(b, x), 0, x) if x.dtype.is_float else x, axis, keepdims)


@define("ops.nanmean")
def _mean_of_numbers(
    b: Builder, x: Floats, axis: Ints | None = None, keepdims: bool = False
) -> Value:
    counts = total(b, b.cast(b.equal(x, x), x.dtype), axis, keepdims)
    return b.div(_sum_of_numbers(b, x, axis, keepdims), counts)
