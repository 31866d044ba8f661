"""Ops on complex tensors, which are pairs of real ones."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas.signals import squared_magnitude
from irgraph.frontends.tensorflow.convert.converters import find_converter, tf_op
from irgraph.frontends.tensorflow.convert.operation import Complex, TFOp
from irgraph.frontends.tensorflow.model.nodes import ForeignType
from irgraph.frontends.tensorflow.ops.arithmetic import part_type
from irgraph.ir.graph import Value
from irgraph.ir.types import broadcast_shapes
from irgraph.transform.builder import Builder

_LINEAR = (
    *("Add", "AddN", "AddV2", "Mean", "Neg", "Sub", "Sum", "ZerosLike"),
    *("BroadcastTo", "ConcatV2", "ExpandDims", "GatherV2", "Pack", "Pad", "Reshape", "ReverseV2"),
    *("Roll", "Select", "SelectV2", "Slice", "Split", "SplitV", "Squeeze", "StridedSlice"),
    *("Tile", "Transpose", "Unpack"),
)


def _on_part(op: TFOp, b: Builder, inputs: Sequence[Value | Complex], part: int) -> list[Value]:
    given = (item[part] if isinstance(item, Complex) else item for item in inputs)
    results = find_converter(op.type)(op, b, *given)
    listed = [results] if isinstance(results, Value) else results
    return [result for result in listed if isinstance(result, Value)]


@tf_op(*_LINEAR, complex=True)
def part_by_part(op: TFOp, b: Builder, *inputs: Value | Complex) -> list[Complex]:
    return list(map(Complex, _on_part(op, b, inputs, 0), _on_part(op, b, inputs, 1)))


@tf_op("Rank", "Shape", "ShapeN", "Size", complex=True)
def measure(op: TFOp, b: Builder, *inputs: Value | Complex) -> list[Value]:
    return _on_part(op, b, inputs, 0)


@tf_op("Complex")
def pair(op: TFOp, b: Builder, real: Value, imaginary: Value) -> Complex:
    shape = broadcast_shapes(real.shape, imaginary.shape)
    return Complex(b.broadcast_to(real, shape), b.broadcast_to(imaginary, shape))


@tf_op("Real", "Imag", complex=True)
def part(op: TFOp, b: Builder, z: Complex) -> Value:
    return z.real if op.type == "Real" else z.imaginary


@tf_op("Cast", complex=True)
def cast(op: TFOp, b: Builder, z: Complex) -> Value | Complex:
    target = op.attribute("DstT")
    if op.attribute("Truncate", False):
        raise UnsupportedError("Truncate=True is not supported on complex data")
    if isinstance(target, ForeignType):
        return Complex(*(b.cast(value, part_type(target)) for value in z))
    return b.cast(z.real, target)


@tf_op("Conj", complex=True)
def conjugate(op: TFOp, b: Builder, z: Complex) -> Complex:
    return Complex(z.real, b.emit(ops.Neg(z.imaginary)))


@tf_op("ComplexAbs", complex=True)
def magnitude(op: TFOp, b: Builder, z: Complex) -> Value:
    return b.emit(ops.Sqrt(squared_magnitude(b, z)))


@tf_op("Angle", complex=True)
def angle(op: TFOp, b: Builder, z: Complex) -> Value:
    return b.emit(ops.Atan2(z.imaginary, z.real))


@tf_op("Mul", complex=True)
def multiply(op: TFOp, b: Builder, x: Complex, y: Complex) -> Complex:
    real = b.sub(b.mul(x.real, y.real), b.mul(x.imaginary, y.imaginary))
    return Complex(real, b.add(b.mul(x.real, y.imaginary), b.mul(x.imaginary, y.real)))


@tf_op("Square", complex=True)
def square(op: TFOp, b: Builder, z: Complex) -> Complex:
    return multiply(op, b, z, z)


@tf_op("Div", "RealDiv", complex=True)
def divide(op: TFOp, b: Builder, x: Complex, y: Complex) -> Complex:
    norm = squared_magnitude(b, y)
    return Complex(*(b.div(value, norm) for value in multiply(op, b, x, conjugate(op, b, y))))


@tf_op("Exp", complex=True)
def exponential(op: TFOp, b: Builder, z: Complex) -> Complex:
    length = b.emit(ops.Exp(z.real))
    return Complex(*(b.mul(length, b.emit(kind(z.imaginary))) for kind in (ops.Cos, ops.Sin)))
