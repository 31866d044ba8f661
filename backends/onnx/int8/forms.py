"""Activations and arithmetic in the forms for which ONNX Runtime has integer kernels."""

from __future__ import annotations

import math

import numpy as np

from irgraph import ops
from irgraph.backends.onnx.int8.convolutions import Convolving
from irgraph.ir.graph import Node, Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType
from irgraph.passes.quantization.grids import Grid
from irgraph.transform.builder import Builder

_UNIT = Grid.covering(0, 1)
# Beyond it a sigmoid is within a quarter of a step of 0 or 1.
_SIGMOID_REACH = 7.0


def bounds_of(op: Op) -> tuple[float, float] | None:
    """The ends of a ReLU or clip that the ends of a grid can stand in for."""
    if isinstance(op, ops.Clip):
        return (op.low, op.high) if op.low <= 0 < op.high else None
    return (0, math.inf) if isinstance(op, ops.Relu) else None


def fused_activation(node: Node) -> Node | None:
    """The clip after this node, if rounding the node's result does its work."""
    op, users = node.op, node.result.users
    rounds = isinstance(op, Convolving | ops.Add | ops.Mul)
    return users[0] if rounds and len(users) == 1 and bounds_of(users[0].op) else None


def final_result(node: Node) -> Value:
    return (fused_activation(node) or node).result


def is_elementwise(node: Node) -> bool:
    """Whether `elementwise` applies."""
    op = node.op
    if isinstance(op, ops.ReduceMean):
        return op.x.rank == 4 and op.axes == (2, 3)
    if isinstance(op, ops.HardSigmoid):
        return op.alpha > 0
    plain = ops.Add | ops.Mul | ops.Concat | ops.Sigmoid | ops.LeakyRelu
    return isinstance(op, plain | ops.Swish | ops.HardSwish) or bounds_of(op) is not None


def elementwise(b: Builder, op: Op) -> Value:
    """The op's result from operands that are rounded. It is yet to be rounded itself."""
    match op:
        case ops.HardSigmoid():
            return _hard_gate(b, op)
        case ops.HardSwish():
            return b.mul(op.x, _hard_gate(b, ops.HardSigmoid(op.x)))
        case ops.Swish():
            return b.mul(op.x, _UNIT.round(b, b.emit(ops.Sigmoid(op.x))))
        case ops.Relu() | ops.Clip():
            return _shifted(b, op.x, 0)
    return b.emit(op)


def _hard_gate(b: Builder, op: ops.HardSigmoid) -> Value:
    """The ends of one grid do the clipping, and its levels are read on another."""
    ramp = Grid.covering(0, 1 / op.alpha)
    return _UNIT.dequantize(b, ramp.quantize(b, _shifted(b, op.x, op.beta / op.alpha)))


def _shifted(b: Builder, x: Value, amount: float) -> Value:
    """An integer addition, which is also the fastest way from one grid to another."""
    level = b.constant(1 + np.sign(amount), DType.U8)
    return b.add(x, Grid(abs(amount) or 1, 1).dequantize(b, level))


def fixed_grid(op: Op) -> Grid | None:
    return _UNIT if isinstance(op, ops.Sigmoid | ops.HardSigmoid) else None


def reach(op: Op) -> tuple[float, float]:
    """The range beyond which the op no longer tells its operand's numbers apart."""
    match op:
        case ops.HardSigmoid(alpha=alpha, beta=beta) if alpha > 0:
            return min(-beta / alpha, 0), max((1 - beta) / alpha, 0)
        case ops.HardSwish():
            return -3, math.inf
        case ops.Sigmoid():
            return -_SIGMOID_REACH, _SIGMOID_REACH
        case ops.Swish():
            return -_SIGMOID_REACH, math.inf
    return bounds_of(op) or (-math.inf, math.inf)
