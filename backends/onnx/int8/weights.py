"""Rounding a weight to int8, with a scale for each output channel."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from irgraph import ops
from irgraph.ir.graph import Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array
from irgraph.transform.builder import Builder

_TOP = 127


@dataclass(frozen=True)
class Rounded:
    """A weight whose first axis is that of the outputs, and whose second is that of the inputs."""

    levels: Array
    scales: Array

    @classmethod
    def of(cls, weight: Array, *, in_pairs: bool, least_scales: Array | float = 0) -> Rounded:
        """`in_pairs` is for the kernels that add two neighbouring products in 16 bits.

        Processors without VNNI have those. With the sum of each two levels within 128, the sum of
        their products with 255 fits. That costs far less than giving up one bit of every weight.
        """
        rows = np.moveaxis(weight, 1, -1).reshape(len(weight), -1)
        extents = _largest(rows)
        if in_pairs:
            extents = np.maximum(extents, _largest(rows[:, :-1:2] + rows[:, 1::2]))
        scales = np.maximum(extents / _TOP, least_scales).astype(np.float32)
        scales[scales < 1e-30] = 1e-30 if scales.max() < 1e-30 else scales.max()
        levels = np.rint(weight / scales.reshape(-1, *(1,) * (weight.ndim - 1)))
        return cls(levels.astype(np.int8), scales)

    @property
    def numbers(self) -> Array:
        return np.asarray(self.levels * self.scales.reshape(-1, *(1,) * (self.levels.ndim - 1)))

    def stored(self, b: Builder, axis: int) -> tuple[Value, Value]:
        """The levels, with the outputs on `axis`, and the scales."""
        levels = np.ascontiguousarray(np.moveaxis(self.levels, 0, axis))
        tensor = Tensor.of(levels)
        # A weight that two layers share is stored once.
        tensor.identity = levels.shape, hashlib.sha256(levels.data).digest()
        return b.constant(tensor), b.constant(self.scales)

    def dequantized(self, b: Builder, axis: int = 0) -> Value:
        zeros = b.constant(np.zeros(len(self.scales), np.int8))
        return b.emit(ops.Dequantize(*self.stored(b, axis), zeros, axis))


def _largest(rows: Array) -> Array:
    return np.asarray(np.maximum(rows.max(1, initial=0), -rows.min(1, initial=0)))


def is_finite(*values: Value | None) -> bool:
    """Whether each operand that is present is a constant without NaN or infinity."""
    arrays = (ops.constant_array(value) for value in values if value)
    return all(array is not None and np.isfinite(array).all() for array in arrays)
