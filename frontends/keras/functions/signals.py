"""Fourier transforms and framing, as functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irgraph import ops
from irgraph.frontends.keras.functions.arguments import Floats, Size, Tensors, plain
from irgraph.frontends.keras.functions.table import define
from irgraph.frontends.keras.layers.spectrogram import short_time_transform
from irgraph.frontends.tensorflow.convert.converters import convert_node
from irgraph.frontends.tensorflow.convert.operation import Complex
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.ir import dims
from irgraph.ir.axes import normalize_axis
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder


def _transform(b: Builder, op: str, *inputs: Value | Complex) -> Sequence[Value]:
    """One of TensorFlow's transforms. A complex result comes as its two parts."""
    (result,) = convert_node(TFNode(op, op), inputs, b)
    return [result] if isinstance(result, Value) else tuple(result)


def _define_complex(name: str, op: str) -> None:
    @define(name)
    def transform(b: Builder, x: Tensors) -> Sequence[Value]:
        return _transform(b, op, Complex(*x))


_define_complex("ops.fft", "FFT")
_define_complex("ops.fft2", "FFT2D")
_define_complex("ops.ifft2", "IFFT2D")


@define("ops.rfft")
def _real_transform(b: Builder, x: Floats, fft_length: Size | None = None) -> Sequence[Value]:
    return _transform(b, "RFFT", x, b.sizes([fft_length or x.shape[-1]]))


@define("ops.irfft")
def _inverse_real_transform(b: Builder, x: Tensors, fft_length: Size | None = None) -> Value:
    length = fft_length or 2 * (x[0].shape[-1] - 1)
    return _transform(b, "IRFFT", Complex(*x), b.sizes([length]))[0]


@define("ops.extract_sequences")
def _extract_sequences(b: Builder, x: Value, sequence_length: int, sequence_stride: int) -> Value:
    return _frame(b, x, sequence_length, sequence_stride)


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
    count = dims.maximum((x.shape[position] - length) // step + 1, 0)
    starts = b.expand_dims(b.mul(b.emit(ops.Range(count)), step), 1)
    return b.emit(ops.Gather(x, b.add(starts, b.emit(ops.Range(length))), position))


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
