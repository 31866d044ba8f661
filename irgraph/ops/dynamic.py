"""Layers with int8 weights that round their input to a grid which they find at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING

import numpy as np

from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.op import Op
from irgraph.ir.types import DType, TensorType
from irgraph.ops.elementwise import Round
from irgraph.ops.linear import Dense
from irgraph.ops.quantization import Dequantize, Quantize
from irgraph.ops.recurrent import LSTM, lstm_step, recur
from irgraph.ops.reductions import ReduceMax, ReduceMin
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


@record
class DynamicDense(Op):
    """A Dense on x rounded to 256 levels from its least to its greatest element, zero included.

    The weight is int8 in the order IO, with a `scale` for each output.
    """

    x: Value
    weight: Value
    scale: Value
    bias: Value | None = None

    def multiply_adds(self) -> Dim:
        return dims.product(self.x.shape[:-1]) * self.weight.type.size

    def decompose(self, b: Builder) -> Value:
        self.require(self.weight.dtype is DType.I8, "the weight must be int8")
        low = b.minimum(b.reduce(ReduceMin, self.x, range(self.x.rank)), 0)
        high = b.maximum(b.reduce(ReduceMax, self.x, range(self.x.rank)), 0)
        step = b.maximum(b.div(b.sub(high, low), 255), float(np.finfo(np.float32).tiny))
        zero = b.cast(b.emit(Round(b.div(b.mul(low, -1), step))), DType.U8)
        x = b.emit(Dequantize(b.emit(Quantize(self.x, step, zero)), step, zero))
        weight = b.mul(b.cast(self.weight, DType.F32), self.scale)
        return b.emit(Dense(x, weight, self.bias))


@record
class DynamicLSTM(LSTM):
    """An LSTM whose two products are those of a `DynamicDense`."""

    scale: Value = field(kw_only=True)
    recurrent_scale: Value = field(kw_only=True)

    def infer(self) -> tuple[TensorType, ...]:
        history, *states = Op.infer(self)  # type: ignore[misc]
        return history.with_axes("NTC"), *(state.with_axes("NC") for state in states)

    def decompose(self, b: Builder) -> Sequence[Value]:
        shape = (self.x.shape[0], self.units)
        states = [initial or b.full(shape, 0) for initial in self.initial_states]
        projected = b.emit(DynamicDense(self.x, self.weight, self.scale, self.bias))
        return recur(b, self.cell, projected, states, self.mask, self.reverse)

    def cell(self, b: Builder, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        recurrent = b.emit(DynamicDense(states[0], self.recurrent_weight, self.recurrent_scale))
        gate, activation = self._functions()
        return lstm_step(b, b.add(projected, recurrent), states[1], gate, activation)
