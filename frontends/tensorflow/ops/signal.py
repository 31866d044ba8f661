"""Fourier transforms, and the audio features that are built on them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.tensorflow.convert.converters import tf_op
from irgraph.frontends.tensorflow.convert.operation import Complex, TFOp
from irgraph.frontends.tensorflow.ops.complex_numbers import squared_magnitude
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder

_RANKS = {"": 1, "2D": 2, "3D": 3}
_MAX_WINDOW = 1 << 20
_MAX_TABLE = 1 << 24


def _named(stem: str) -> list[str]:
    return [stem + suffix for suffix in _RANKS]


def _transform(b: Builder, z: Complex, axes: range, inverse: bool) -> Complex:
    for axis in axes:
        real, imaginary = (b.move_axis(part, axis, -1) for part in z)
        spectrum = b.emit_all(ops.Fourier(real, imaginary, inverse))
        z = Complex(*(b.move_axis(part, -1, axis) for part in spectrum))
    return z


def _fitted(b: Builder, x: Value, lengths: Sequence[Dim]) -> Value:
    """x with its last axes cut, or padded with zeros, to these lengths."""
    for axis, length in enumerate(lengths, start=x.rank - len(lengths)):
        x = b.slice(x, axis, stop=length)
        x = b.pad(x, {axis: (0, length - x.shape[axis])})
    return x


def _half_spectrum(b: Builder, x: Value) -> Complex:
    bins = x.shape[-1] // 2 + 1
    return Complex(*(b.narrow(part, -1, 0, bins) for part in b.emit_all(ops.Fourier(x))))


@tf_op(*_named("FFT"), *_named("IFFT"), complex=True)
def fft(op: TFOp, b: Builder, z: Complex) -> Complex:
    prefix, _, suffix = op.type.partition("FFT")
    return _transform(b, z, range(-_RANKS[suffix], 0), inverse=prefix == "I")


@tf_op(*_named("RFFT"))
def real_fft(op: TFOp, b: Builder, x: Value, fft_length: Value) -> Complex:
    lengths = op.sizes(fft_length)
    spectrum = _half_spectrum(b, _fitted(b, x, lengths))
    return _transform(b, spectrum, range(-len(lengths), -1), inverse=False)


@tf_op(*_named("IRFFT"), complex=True)
def inverse_real_fft(op: TFOp, b: Builder, z: Complex, fft_length: Value) -> Value:
    *outer, length = op.sizes(fft_length)
    z = Complex(*(_fitted(b, part, [*outer, length // 2 + 1]) for part in z))
    z = _transform(b, z, range(-len(outer) - 1, -1), inverse=True)
    # The bins that were left out mirror the others, as conjugates.
    real, imaginary = (b.slice(b.narrow(v, -1, 1, (length - 1) // 2), -1, step=-1) for v in z)
    whole = b.concat([z.real, real], -1), b.concat([z.imaginary, b.emit(ops.Neg(imaginary))], -1)
    return b.emit(ops.Fourier(*whole, inverse=True))


@tf_op("AudioSpectrogram")
def audio_spectrogram(op: TFOp, b: Builder, samples: Value) -> Value:
    window, stride = op.attribute("window_size"), op.attribute("stride")
    if not 1 < window <= _MAX_WINDOW or stride < 1:
        raise ModelError(f"window_size must be between 2 and {_MAX_WINDOW}, and stride positive")
    count = dims.maximum((samples.shape[0] - window) // stride + 1, 0)
    starts = b.expand_dims(b.mul(b.emit(ops.Range(count)), stride), 1)
    cells = b.add(starts, b.emit(ops.Range(window)))
    frames = b.emit(ops.Gather(b.transpose(samples, (1, 0)), cells, 1))
    tapered = b.mul(frames, b.constant(np.hanning(window + 1)[:-1], DType.F32))
    spectrum = _half_spectrum(b, _fitted(b, tapered, [1 << (window - 1).bit_length()]))
    power = squared_magnitude(b, spectrum)
    return power if op.attribute("magnitude_squared", False) else b.emit(ops.Sqrt(power))


@tf_op("Mfcc")
def mfcc(op: TFOp, b: Builder, spectrogram: Value, sample_rate: Value) -> Value:
    bins, bands = spectrogram.shape[-1], op.attribute("filterbank_channel_count", 40)
    count = op.attribute("dct_coefficient_count", 13)
    if not isinstance(bins, int) or not 0 < count <= bands or max(bins, bands) * bands > _MAX_TABLE:
        raise UnsupportedError(f"{bins} bins, {bands} bands and {count} coefficients do not fit")
    low = op.attribute("lower_frequency_limit", 20.0)
    high = op.attribute("upper_frequency_limit", 4000.0)
    filters = _mel_filters(bins, op.integer(sample_rate), bands, low, high)
    energies = b.emit(ops.MatMul(b.emit(ops.Sqrt(spectrogram)), b.constant(filters, DType.F32)))
    angles = np.outer(np.arange(bands) + 0.5, np.arange(count)) * math.pi / bands
    cosines = b.constant(np.cos(angles) * math.sqrt(2 / bands), DType.F32)
    return b.emit(ops.MatMul(b.emit(ops.Log(b.maximum(energies, 1e-12))), cosines))


def _mel_filters(bins: int, sample_rate: int, bands: int, low: float, high: float) -> Array:
    """A (bins, bands) matrix of triangles that are evenly spaced on the mel scale."""
    spacing, numbers = sample_rate / 2 / (bins - 1), np.arange(bins)
    first, last = math.log1p(low / 700), math.log1p(high / 700)
    places = (np.log1p(numbers * spacing / 700) - first) / (last - first) * (bands + 1)
    triangles: Array = np.maximum(1 - np.abs(places[:, None] - np.arange(1, bands + 1)), 0)
    triangles[(numbers < int(1.5 + low / spacing)) | (numbers > int(high / spacing))] = 0
    return triangles
