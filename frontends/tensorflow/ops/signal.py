"""Fourier transforms, and the audio features that are built on them."""

from __future__ import annotations

import math

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas import signals
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import Complex, TFOp
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_RANKS = {"": 1, "2D": 2, "3D": 3}
_MAX_WINDOW = 1 << 20
_MAX_TABLE = 1 << 24


def _named(stem: str) -> list[str]:
    return [stem + suffix for suffix in _RANKS]


@tf_op(*_named("FFT"), *_named("IFFT"), complex=True)
def fft(op: TFOp, b: Builder, z: Complex) -> Complex:
    prefix, _, suffix = op.type.partition("FFT")
    return Complex(*signals.fft(b, z, range(-_RANKS[suffix], 0), inverse=prefix == "I"))


@tf_op(*_named("RFFT"))
def real_fft(op: TFOp, b: Builder, x: Value, fft_length: Value) -> Complex:
    return Complex(*signals.real_fft(b, x, op.sizes(fft_length)))


@tf_op(*_named("IRFFT"), complex=True)
def inverse_real_fft(op: TFOp, b: Builder, z: Complex, fft_length: Value) -> Value:
    return signals.inverse_real_fft(b, z, op.sizes(fft_length))


@tf_op("AudioSpectrogram")
def audio_spectrogram(op: TFOp, b: Builder, samples: Value) -> Value:
    window, stride = op.attribute("window_size"), op.attribute("stride")
    if not 1 < window <= _MAX_WINDOW or stride < 1:
        raise ModelError(f"window_size must be between 2 and {_MAX_WINDOW}, and stride positive")
    frames = signals.frames(b, b.transpose(samples, (1, 0)), window, stride)
    tapered = b.mul(frames, b.constant(np.hanning(window + 1)[:-1], DType.F32))
    spectrum = signals.real_fft(b, tapered, [1 << (window - 1).bit_length()])
    power = signals.squared_magnitude(b, spectrum)
    return power if op.attribute("magnitude_squared", False) else b.emit(ops.Sqrt(power))


@tf_op("Mfcc")
def mfcc(op: TFOp, b: Builder, spectrogram: Value, sample_rate: Value) -> Value:
    bins, bands = spectrogram.shape[-1], op.attribute("filterbank_channel_count", 40)
    count = op.attribute("dct_coefficient_count", 13)
    if not isinstance(bins, int) or not 0 < count <= bands or max(bins, bands) * bands > _MAX_TABLE:
        raise UnsupportedError(f"{bins} bins, {bands} bands and {count} coefficients do not fit")
    low = op.attribute("lower_frequency_limit", 20.0)
    high = op.attribute("upper_frequency_limit", 4000.0)
    rate, numbers = op.integer(sample_rate), np.arange(bins)
    filters, spacing = signals.mel_filters(bins, rate, bands, low, high), rate / 2 / (bins - 1)
    filters[(numbers < int(1.5 + low / spacing)) | (numbers > int(high / spacing))] = 0
    energies = b.emit(ops.MatMul(b.emit(ops.Sqrt(spectrogram)), b.constant(filters, DType.F32)))
    angles = np.outer(np.arange(bands) + 0.5, np.arange(count)) * math.pi / bands
    cosines = b.constant(np.cos(angles) * math.sqrt(2 / bands), DType.F32)
    return b.emit(ops.MatMul(b.emit(ops.Log(b.maximum(energies, 1e-12))), cosines))
