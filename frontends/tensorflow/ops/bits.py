"""The bits of integers, and the sign bit of a float, which keras.ops.argmax and argmin test."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas.arithmetic import shifted
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import FloatBits, TFOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_SIGN_MASK = -(2**31)


@tf_op("Bitcast")
def bitcast(op: TFOp, b: Builder, x: Value) -> FloatBits:
    if (x.dtype, op.attribute("type")) != (DType.F32, DType.I32):
        raise UnsupportedError(
            "only a bitcast from float32 to int32, to test the sign, is supported"
        )
    return FloatBits(x)


@tf_op("BitwiseAnd")
def bitwise_and(op: TFOp, b: Builder, bits: Value | FloatBits, mask: Value | FloatBits) -> Value:
    if isinstance(bits, Value) and isinstance(mask, Value):
        return b.binary(ops.BitwiseAnd, bits, mask)
    is_sign_mask = (
        isinstance(mask, Value) and not mask.rank and ops.constant_scalar(mask) == _SIGN_MASK
    )
    if not (isinstance(bits, FloatBits) and is_sign_mask):
        raise UnsupportedError("only the sign bit of a float can be masked")
    # The reciprocal tells -0 from 0, and x itself tells the infinities apart.
    negative = b.emit(ops.Or(b.less(bits.of, 0), b.less(b.div(1, bits.of), 0)))
    return b.mul(b.cast(negative, DType.I32), _SIGN_MASK)


@tf_op("BitwiseOr", "BitwiseXor")
def bitwise(op: TFOp, b: Builder, x: Value, y: Value) -> Value:
    return b.binary(ops.BitwiseOr if op.type == "BitwiseOr" else ops.BitwiseXor, x, y)


@tf_op("Invert")
def invert(op: TFOp, b: Builder, x: Value) -> Value:
    return b.cast(b.sub(-1, b.cast(x, DType.I64)), x.dtype)


@tf_op("LeftShift", "RightShift")
def shift(op: TFOp, b: Builder, x: Value, places: Value) -> Value:
    return shifted(b, x, places, op.type == "LeftShift")
