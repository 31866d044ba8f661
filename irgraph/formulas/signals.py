"""Fourier transforms, frames and mel filters. A complex tensor is a pair of real ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irgraph import ops
from irgraph.formulas.movement import flip
from irgraph.ir import dims
from irgraph.ir.axes import normalize_axis
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import Array
from irgraph.transform.builder import Builder


def squared_magnitude(b: Builder, z: Sequence[Value]) -> Value:
    return b.add(*(b.mul(part, part) for part in z))


def fft(b: Builder, z: Sequence[Value], axes: range, inverse: bool = False) -> Sequence[Value]:
    for axis in axes:
        real, imaginary = (b.move_axis(part, axis, -1) for part in z)
        spectrum = b.emit_all(ops.Fourier(real, imaginary, inverse))
        z = tuple(b.move_axis(part, -1, axis) for part in spectrum)
    return z


def _fitted(b: Builder, x: Value, lengths: Sequence[Dim]) -> Value:
    """x with its last axes cut, or padded with zeros, to these lengths."""
    for axis, length in enumerate(lengths, start=x.rank - len(lengths)):
        x = b.slice(x, axis, stop=length)
        x = b.pad(x, {axis: (0, length - x.shape[axis])})
    return x


def real_fft(b: Builder, x: Value, lengths: Sequence[Dim]) -> Sequence[Value]:
    """Over the last axes, one for each length. The last keeps only half its bins."""
    whole = b.emit_all(ops.Fourier(_fitted(b, x, lengths)))
    half = tuple(b.narrow(part, -1, 0, lengths[-1] // 2 + 1) for part in whole)
    return fft(b, half, range(-len(lengths), -1))


def inverse_real_fft(b: Builder, z: Sequence[Value], lengths: Sequence[Dim]) -> Value:
    *outer, length = lengths
    z = [_fitted(b, part, [*outer, length // 2 + 1]) for part in z]
    z = fft(b, z, range(-len(lengths), -1), inverse=True)
    # The bins that were left out mirror the others, as conjugates.
    real, imaginary = (flip(b, b.narrow(part, -1, 1, (length - 1) // 2), [-1]) for part in z)
    whole = b.concat([z[0], real], -1), b.concat([z[1], b.emit(ops.Neg(imaginary))], -1)
    return b.emit(ops.Fourier(*whole, inverse=True))


def frames(b: Builder, x: Value, length: int, step: int, axis: int = -1) -> Value:
    """The axis becomes two: the frames that fit it, and the cells of each."""
    position = normalize_axis(axis, x.rank)
    count = dims.maximum((x.shape[position] - length) // step + 1, 0)
    starts = b.expand_dims(b.mul(b.emit(ops.Range(count)), step), 1)
    return b.emit(ops.Gather(x, b.add(starts, b.emit(ops.Range(length))), position))


def mel_filters(bins: int, sample_rate: float, bands: int, low: float, high: float) -> Array:
    """A (bins, bands) matrix of triangles that are evenly spaced in mels, from `low` to `high`."""
    first, last = np.log1p(np.array([low, high]) / 700)
    mels = np.log1p(np.linspace(0, sample_rate / 2, bins) / 700)
    places = (mels - first) / (last - first) * (bands + 1)
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(1, bands + 1)), 0))
