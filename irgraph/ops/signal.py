"""The Fourier transform."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array, TensorType
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value


@record
class Fourier(Op):
    """`numpy.fft.fft` or `ifft` of the last axis, from and to a real and an imaginary part."""

    real: Value
    imaginary: Value | None = None
    inverse: bool = False

    def infer(self) -> tuple[TensorType, TensorType]:
        type = self.real.type
        self.require(type.rank and type.dtype.is_float, "the signal must be lines of floats")
        alike = self.imaginary is None or self.imaginary.type.agrees_with(type)
        self.require(alike, "both parts must have one type")
        return type, type

    def evaluate(self, env: Env) -> tuple[Array, Array]:
        signal = env[self.real] + 1j * (0 if self.imaginary is None else env[self.imaginary])
        spectrum = np.fft.ifft(signal) if self.inverse else np.fft.fft(signal)
        return spectrum.real, spectrum.imag
