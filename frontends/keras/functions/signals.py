"""Fourier transforms and framing, as functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irgraph.formulas import signals
from irgraph.frontends.keras.functions.arguments import Floats, Size, Tensors, plain
from irgraph.frontends.keras.functions.table import define
from irgraph.frontends.keras.layers.spectrogram import short_time_transform
from irgraph.ir import dims
from irgraph.ir.axes import normalize_axis
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


def _define_complex(name: str, rank: int, inverse: bool = False) -> None:
    @define(name)
    def transform(b: Builder, x: Tensors) -> Sequence[Value]:
        return signals.fft(b, x, range(-rank, 0), inverse)


_define_complex("ops.fft", 1)
_define_complex("ops.fft2", 2)
_define_complex("ops.ifft2", 2, inverse=True)
define("ops.extract_sequences(x, sequence_length, sequence_stride)")(signals.frames)


@define("ops.rfft")
def _real_transform(b: Builder, x: Floats, fft_length: Size | None = None) -> Sequence[Value]:
    return signals.real_fft(b, x, [fft_length or x.shape[-1]])


@define("ops.irfft")
def _inverse_real_transform(b: Builder, x: Tensors, fft_length: Size | None = None) -> Value:
    return signals.inverse_real_fft(b, x, [fft_length or 2 * (x[0].shape[-1] - 1)])


@define("tf.signal.frame(signal, frame_length, frame_step)")
def _frame(
    b: Builder,
    x: Value,
    length: int,
    step: int,
    pad_end: bool = False,
    pad_value: float = 0,
    axis: int = -1,
) -> Value:
    position = normalize_axis(axis, x.rank)
    if pad_end:
        covered = (dims.ceil_div(x.shape[position], step) - 1) * step + length
        x = b.pad(x, {position: (0, dims.maximum(covered - x.shape[position], 0))}, value=pad_value)
    return signals.frames(b, x, length, step, position)


@define("ops.stft")
def _stft(
    b: Builder,
    x: Floats,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any | None = "hann",
    center: bool = True,
) -> tuple[Value, Value]:
    sizes = sequence_length, sequence_stride, fft_length
    return short_time_transform(b, x, *sizes, plain(window), center)
