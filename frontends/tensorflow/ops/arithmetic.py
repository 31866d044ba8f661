"""Element-wise arithmetic, comparisons and casts."""

from __future__ import annotations

from functools import reduce

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas.arithmetic import BINARY, UNARY
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import Complex, TFOp
from irgraph.frontends.tensorflow.model.nodes import ForeignType
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import all_sizes

_ALIASES = {
    "AddV2": "add",
    "Inv": "reciprocal",
    "Mod": "truncate_mod",
    "RealDiv": "div",
    "Rint": "round",
}
_NAMES = {"".join(map(str.capitalize, name.split("_"))): name for name in UNARY | BINARY} | _ALIASES


@tf_op(*(op for op, name in _NAMES.items() if name in UNARY))
def unary(op: TFOp, b: Builder, x: Value) -> Value:
    return UNARY[_NAMES[op.type]](b, x)


@tf_op(*(op for op, name in _NAMES.items() if name in BINARY))
def binary(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return BINARY[_NAMES[op.type]](b, x, y)


@tf_op("LeakyRelu")
def leaky_relu(op: TFOp, b: Builder, x: Value) -> Value:
    return b.emit(ops.LeakyRelu(x, op.attribute("alpha", 0.2)))


@tf_op("ApproximateEqual")
def approximate_equal(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return b.binary(ops.LessEqual, b.emit(ops.Abs(b.sub(x, y))), op.attribute("tolerance", 1e-5))


@tf_op("AddN")
def add_all(op: TFOp, b: Builder, first: Value, *others: Value) -> Value:
    return reduce(b.add, others, first)


@tf_op("BiasAdd", "BiasAddV1")
def bias_add(op: TFOp, b: Builder, x: Value, bias: Value) -> Value:
    axis = op.choice("data_format", {"NHWC": -1, "NCHW": 1}, "NHWC")
    return b.add(x, b.along(bias, axis, x.rank))


@tf_op("ClipByValue")
def clip(op: TFOp, b: Builder, x: Value, low: Value, high: Value) -> Value:
    return b.maximum(b.minimum(x, high), low)


@tf_op("Select", "SelectV2")
def select(op: TFOp, b: Builder, condition: Value, x: Value, y: Value) -> Value:
    if op.type == "Select" and condition.rank == 1:
        condition = b.along(condition, 0, x.rank)
    return b.where(condition, x, y)


@tf_op("Cast")
def cast(op: TFOp, b: Builder, x: Value) -> Value | Complex:
    target = op.attribute("DstT")
    truncates = op.attribute("Truncate", False)
    if isinstance(target, ForeignType):
        real = b.cast(x, part_type(target))
        return Complex(real, b.full(real.shape, 0, real.dtype))
    narrows = x.dtype.is_float and target.is_float and target.bits < x.dtype.bits
    if truncates and narrows:
        raise UnsupportedError("Truncate=True is not supported between types of floats")
    result = b.cast(x, target)
    sizes = all_sizes(result) if x.dtype.is_float and target.is_integer else None
    return result if sizes is None else b.reshape(b.sizes(sizes, target), result.shape)


def part_type(complex_type: ForeignType) -> DType:
    """The type of both parts of a complex number."""
    parts = {"complex64": DType.F32, "complex128": DType.F64}
    if complex_type.name not in parts:
        raise UnsupportedError(f"tensors of type {complex_type} are not supported")
    return parts[complex_type.name]
