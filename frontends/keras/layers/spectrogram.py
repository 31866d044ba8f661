"""Spectrograms. Their transforms are convolutions, which every target has."""

from __future__ import annotations

from typing import Any

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError, shown
from irgraph.formulas.signals import mel_filters, squared_magnitude
from irgraph.formulas.windows import Sweep, convolve
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import EPSILON, as_float
from irgraph.ir import dims
from irgraph.ir.graph import Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType
from irgraph.ops.windows import Padding
from irgraph.transform.builder import Builder

MAX_FFT_LENGTH = 1 << 13
MAX_MEL_BINS = 1 << 12

_COSINE_WINDOWS = {"hann": 0.5, "hamming": 0.54}


def _slide(b: Builder, x: Value, kernel: Value, stride: int, pads: Padding = "valid") -> Value:
    """The last axis as (frames, bins), through a (length, 1, bins) kernel."""
    signals = b.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1], 1))
    y = convolve(b, signals, kernel, Sweep("NTC", [stride], pads=pads))
    return b.reshape(y, (*x.shape[:-1], *y.shape[1:]))


def short_time_transform(
    b: Builder, x: Value, length: int, stride: int, fft_length: int, window: Any, center: bool
) -> tuple[Value, Value]:
    """The real and imaginary parts of `keras.ops.stft`."""
    if not 0 < length <= fft_length <= MAX_FFT_LENGTH:
        raise UnsupportedError(
            f"the frame must fit the transform, whose length is limited to {MAX_FFT_LENGTH}"
        )
    weights, bins = _window(window, length, fft_length), fft_length // 2 + 1

    def basis() -> Array:
        turns = np.outer(np.arange(fft_length), np.arange(bins)) % fft_length
        angles = turns * (-2 * np.pi / fft_length)
        waves: Array = np.hstack([np.cos(angles), np.sin(angles)]) * weights[:, None]
        return waves[:, None]

    if center:
        x = b.pad(x, {-1: (fft_length // 2, fft_length // 2)}, "reflect")
    kernel = b.constant(Tensor(x.dtype, (fft_length, 1, 2 * bins), basis))
    real, imaginary = b.split(_slide(b, x, kernel, stride), -1, 2)
    return real, imaginary


def _window(window: Any, length: int, fft_length: int) -> Array:
    """In the middle of a frame of `fft_length` cells. No window at all keeps the whole frame."""
    if window is None:
        return np.ones(fft_length)
    if isinstance(window, str):
        if window not in _COSINE_WINDOWS:
            raise UnsupportedError(f"the window {shown(window)} is not supported")
        # TensorFlow's periodic window is symmetric when its length is odd.
        period, level = max(length - length % 2, 1), _COSINE_WINDOWS[window]
        wave = np.cos(2 * np.pi * np.arange(length) / period)
        window = level - (1 - level) * wave if length > 1 else [1]
    before = (fft_length - length) // 2
    return np.pad(np.reshape(window, length).astype(float), (before, fft_length - length - before))


@keras_layer("MelSpectrogram")
def mel_spectrogram(layer: Layer, x: Value) -> Value:
    b, config = layer.b, layer.config
    x = as_float(layer, x)
    fft_length = config["fft_length"]
    sizes = config.get("sequence_length", fft_length), config["sequence_stride"], fft_length
    wide = b.cast(x, DType.F32) if x.dtype is DType.F16 else x
    power = squared_magnitude(b, short_time_transform(b, wide, *sizes, config["window"], True))
    if config["mag_exp"] != 2:
        power = b.binary(ops.Pow, power, config["mag_exp"] / 2)
    y = b.emit(ops.Dense(power, b.constant(_mel_filters(layer, fft_length // 2 + 1), wide.dtype)))
    config.ignore("min_power", "ref_power", "top_db")
    if config["power_to_db"]:
        floor = config["min_power"]
        y = b.mul(b.emit(ops.Log(b.maximum(y, floor))), 10 / np.log(10))
        y = b.sub(y, 10 * np.log10(max(abs(config["ref_power"]), floor)))
        # Keras takes the peak of the whole batch.
        y = b.maximum(y, b.sub(b.reduce(ops.ReduceMax, y, range(y.rank)), config["top_db"]))
    return b.cast(b.move_axis(y, -1, -2), x.dtype)


def _mel_filters(layer: Layer, bins: int) -> Array:
    config = layer.config
    bands, rate = config["num_mel_bins"], config["sampling_rate"]
    if not 0 < bands <= MAX_MEL_BINS:
        raise UnsupportedError(f"the number of mel bins is limited to {MAX_MEL_BINS}")
    filters = mel_filters(bins, rate, bands, config["min_freq"], config.get("max_freq", rate / 2))
    filters[0] = 0
    return filters


# The window and its scaling are in the weights.
@keras_layer("STFTSpectrogram", ignore=["window", "periodic", "scaling", "fft_length"])
def stft_spectrogram(layer: Layer, x: Value) -> Value:
    b, config = layer.b, layer.config
    if x.rank != 3:
        raise ModelError(f"it takes a tensor with 3 axes, not {x.type}")
    mode = config.choice("mode", "log", "magnitude", "psd", "real", "imag", "angle", "stft")
    length, channels = config["frame_length"], 1 if layer.channels_first else 2
    roles = [mode] if mode in ("real", "imag") else ["real", "imag"]
    kernel = b.concat([layer.weight(f"{role}_kernel", (length, 1, None)) for role in roles], -1)
    stride, pads = config.get("frame_step", length // 2), config.choice("padding", "valid", "same")
    y = _spectrum(b, _slide(b, b.move_axis(x, channels, 1), kernel, stride, pads), mode)
    if config.get("expand_dims"):
        return y if channels == 1 else b.move_axis(y, 1, 3)
    batch, count, frames, bins = y.shape
    if channels == 1:
        return b.reshape(b.move_axis(y, 3, 2), (batch, count * bins, frames))
    return b.reshape(b.move_axis(y, 1, 2), (batch, frames, count * bins))


def _spectrum(b: Builder, parts: Value, mode: str) -> Value:
    if mode in ("real", "imag", "stft"):
        return parts
    real, imaginary = b.split(parts, -1, 2)
    if mode == "angle":
        return b.emit(ops.Atan2(imaginary, real))
    power = squared_magnitude(b, (real, imaginary))
    if mode == "psd":
        # Every bin but the first and the last also stands for its mirror image.
        return b.mul(
            power, b.pad(b.full([power.shape[-1] - 2], 2, power.dtype), {0: (1, 1)}, value=1)
        )
    magnitude = b.emit(ops.Sqrt(b.maximum(power, EPSILON)))
    return magnitude if mode == "magnitude" else b.emit(ops.Log(magnitude))
