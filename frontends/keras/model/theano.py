"""Where Keras on Theano computed something else than on TensorFlow."""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from irgraph.frontends.keras.model.records import LayerSpec
from irgraph.ops.windows import Pads, Window


def flip_kernels(root: LayerSpec) -> None:
    """Theano convolves, where the others correlate. Only its depthwise kernels made up for it."""
    for spec in root.walk():
        if re.fullmatch(r"Conv(LSTM)?\dD(Transpose|Cell)?", spec.kind):
            for index, weight in enumerate(spec.weights):
                spatial = tuple(range(len(weight.tensor.shape) - 2))
                spec.weights[index] = weight.rearranged(partial(np.flip, axis=spatial))


def convolution_pads(windows: list[Window]) -> Pads:
    """Its "same" puts the odd cell first, whatever the stride."""
    return tuple((window.span // 2, (window.span - 1) // 2) for window in windows)


def pooling_pads(kernel: tuple[int, ...]) -> Pads:
    """Its "same" pads nearly a whole window in front."""
    after = [int(size > 2 and size % 2 == 1) for size in kernel]
    return tuple((size - 1 - last, last) for size, last in zip(kernel, after, strict=True))
