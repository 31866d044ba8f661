"""How long ONNX Runtime's kernels take, in nanoseconds on one core with AVX-512 VNNI.

Only the ratios matter. Where a figure is uncertain, it favours floats.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from irgraph import ops
from irgraph.backends.onnx.int8.convolutions import LANE, Convolving, packed_pads
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value

BLOCK = 16
"""The channels in a vector: of any float convolution, and of an integer depthwise one."""


class Time(NamedTuple):
    floats: float
    integers: float


_PRODUCT = Time(0.015, 0.0035)
_DEPTHWISE_PRODUCT = Time(0.045, 0.055)
# Fetching a weight is all that a layer with few positions does.
_WEIGHT = Time(0.1, 0.025)
_RESULT = Time(0.2, 0.2)
# Floats outgrow the cache sooner.
_CACHED_RESULTS, _UNCACHED_RESULT = 1 << 16, 0.3
_SCATTERED_CELL = 0.8
_AVERAGED_CELL = Time(0.15, 0.9)
# The same on both sides, so that such ops follow their neighbours.
_ELEMENT = 0.3
_KERNEL = 300
# With the change of layout, which takes further kernels.
_CONVERTED_ELEMENT, _CONVERSION = 0.7, 6 * _KERNEL
_DYNAMIC_ELEMENT = 0.5

# The integer kernels find each cell of a window by a pointer, and need many channels to pay.
_TAP, _DEPTHWISE_TAP, _UNALIGNED_DEPTHWISE_TAP = 1.3, 1.0, 12.0
_FEWEST_OUTPUTS, _SLOW_PATH = 32, 2.5


@dataclass(frozen=True)
class Timer:
    """`sizes` are the free sizes, as far as they are known."""

    sizes: Mapping[str, int]

    def count(self, size: Dim) -> int:
        return dims.typical(dims.substitute(size, self.sizes))

    def conversion(self, value: Value) -> float:
        return _CONVERSION + _CONVERTED_ELEMENT * self.count(value.type.size)

    def elementwise(self, result: Value) -> Time:
        time = _ELEMENT * self.count(result.type.size)
        return Time(time, time)

    def pool(self, op: ops.Pool, result: Value) -> Time:
        cells = self.count(result.type.size) * math.prod(op.kernel)
        if isinstance(op, ops.AveragePool):
            return Time(*(rate * cells for rate in _AVERAGED_CELL))
        return Time(0, _DEPTHWISE_TAP * cells / self.count(op.channels))

    def product(self, op: ops.Dense | ops.LSTM, result: Value) -> Time:
        """With the rounding of its operands."""
        weights, rounded, calls = op.weight.type.size, op.x.type.size, 1
        if isinstance(op, ops.LSTM):
            weights += op.recurrent_weight.type.size
            rounded, calls = rounded + result.type.size, self.count(op.x.shape[1])
        products, fetched = self.count(op.multiply_adds()), calls * self.count(weights)
        floats, integers = (
            products * a + fetched * b for a, b in zip(_PRODUCT, _WEIGHT, strict=True)
        )
        return Time(floats, integers + _DYNAMIC_ELEMENT * self.count(rounded) + _KERNEL * calls)

    def convolution(self, op: Convolving, result: Value) -> Time:
        inputs, outputs = self.count(op.x.shape[1]), self.count(result.shape[1])
        results = self.count(result.type.size)
        taps = 1 if isinstance(op, ops.ScaleBias) else math.prod(op.kernel)
        if isinstance(op, ops.Convolution) and not 1 < op.groups == inputs == outputs:
            weights, own = self.count(op.weight.type.size), self._full(op, inputs, outputs)
        else:
            weights, cells = outputs * taps, results // outputs * taps
            per_tap = _UNALIGNED_DEPTHWISE_TAP if outputs % BLOCK else _DEPTHWISE_TAP
            floats, integers = (rate * results * taps for rate in _DEPTHWISE_PRODUCT)
            own = Time(floats, integers + per_tap * cells)
        rates = zip(own, _WEIGHT, _RESULT, strict=True)
        floats, integers = (time + weights * a + results * b for time, a, b in rates)
        floats += _UNCACHED_RESULT * max(results - _CACHED_RESULTS, 0)
        return Time(floats, integers + 3 * _KERNEL)

    def _full(self, op: ops.Convolution, inputs: int, outputs: int) -> Time:
        inputs, outputs = inputs // op.groups, outputs // op.groups
        cells = self.count(op.multiply_adds()) / (inputs * outputs)
        floats = cells * inputs * -(-outputs // BLOCK) * BLOCK * _PRODUCT.floats
        extra = 2 * _KERNEL * (op.groups - 1)
        if isinstance(op, ops.ConvTranspose):
            floats += _SCATTERED_CELL * cells * outputs
            phases = math.prod(op.strides)
            cells, outputs, extra = cells / phases, outputs * phases, 3 * _KERNEL
        elif isinstance(op, ops.Conv) and (packing := packed_pads(op)):
            phases = LANE // op.strides[-1]
            cells *= packing[2] / op.kernel[-1] / phases
            inputs, outputs, extra = inputs * LANE, outputs * phases, 2 * _KERNEL
        per_tap = _TAP * (_SLOW_PATH if inputs % LANE or outputs < BLOCK or op.groups > 1 else 1)
        products = inputs * max(outputs, _FEWEST_OUTPUTS)
        return Time(floats, cells * (per_tap + products * _PRODUCT.integers) + extra)
