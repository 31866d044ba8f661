"""Locally connected layers: convolutions with other weights at each position."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.windows import Sweep, taps
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.layers.common import layout_of, optional_bias
from irgraph.frontends.keras.layers.convolution import sweep_of
from irgraph.ir.axes import channels_last, permutation_between, spatial_axes
from irgraph.ir.graph import Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array
from irgraph.ops.windows import Window

MAX_DENSE_ELEMENTS = 1 << 26


@keras_layer("LocallyConnected1D", "LocallyConnected2D")
def locally_connected(layer: Layer, x: Value) -> Value:
    b, layout, filters = layer.b, layout_of(layer, x), layer.config["filters"]
    implementation = layer.config.choice("implementation", 1, 2, 3)
    sweep = sweep_of(layer, x) if implementation == 1 else sweep_of(layer, x, "same")
    windows, same = (
        sweep.windows(layer.config.ints("kernel_size", x.rank - 2)),
        sweep.pads == "same",
    )
    sizes = [size for axis in spatial_axes(layout) if isinstance(size := x.shape[axis], int)]
    if len(sizes) != len(windows):
        raise ModelError("its weights fit one input size, so give that size with --input")
    cells = [
        (n - (1 if same else w.span)) // w.stride + 1 for n, w in zip(sizes, windows, strict=True)
    ]
    shape = (filters, *cells) if layer.channels_first else (*cells, filters)
    if implementation == 1:
        y = b.reorder(_by_patches(layer, x, windows, cells), channels_last(x.rank), layout)
    else:
        reach = [_reach(*axis, same) for axis in zip(sizes, cells, windows, strict=True)]
        matrix = _dense_matrix(layer, x, reach, shape, implementation)
        y = b.reshape(b.emit(ops.Dense(b.reshape(x, (x.shape[0], -1)), matrix)), (-1, *shape))
    if bias := optional_bias(layer, *cells, filters):
        # With channels first, Keras reshapes the bias instead of transposing it.
        y = b.add(y, b.reshape(bias, shape))
    return layer.activation()(b, y)


def _by_patches(layer: Layer, x: Value, windows: list[Window], cells: list[int]) -> Value:
    b, layout, filters = layer.b, layout_of(layer, x), layer.config["filters"]
    features = x.shape[layout.index("C")] * math.prod(window.kernel for window in windows)
    kernel = layer.weight("kernel", (math.prod(cells), features, filters))
    x = b.reorder(x, layout, channels_last(x.rank))
    sweep = Sweep(channels_last(x.rank), [window.stride for window in windows])
    seen = taps(b, x, [window.kernel for window in windows], sweep, 0)
    patches = b.stack(list(seen), -1 if layer.channels_first else -2)
    rows = b.reshape(patches, (x.shape[0], math.prod(cells), features))
    return b.reshape(b.emit(ops.Einsum((rows, kernel), "npf,pfo->npo")), (-1, *cells, filters))


def _reach(size: int, count: int, window: Window, same: bool) -> Array:
    """Whether each input cell of one axis is in the window of each output cell."""
    if size * count > MAX_DENSE_ELEMENTS:
        raise _too_large()
    offsets = (
        np.arange(size)[:, None] - np.arange(count) * window.stride + same * (window.kernel // 2)
    )
    return np.asarray((offsets >= 0) & (offsets < window.kernel))


def _dense_matrix(
    layer: Layer, x: Value, reach: list[Array], shape: tuple[int, ...], implementation: int
) -> Value:
    """The map from the flat input to the flat output, with zeros outside the windows."""
    sample = tuple(size for size in x.shape[1:] if isinstance(size, int))
    rows, columns = math.prod(sample), math.prod(shape)
    if rows * columns > MAX_DENSE_ELEMENTS:
        raise _too_large()
    inputs = layout_of(layer, x)[1:]
    letters = "".join(label + label.lower() for label in inputs.replace("C", "")) + "Cc"
    linked = reduce(np.multiply.outer, [*reach, np.ones((1, 1), bool)])
    linked = linked.transpose(permutation_between(letters, inputs + inputs.lower()))
    mask = np.broadcast_to(linked, sample + shape).reshape(rows, columns)
    b = layer.b
    if implementation == 2:
        kernel = b.reshape(layer.weight("kernel", sample + shape), (rows, columns))
        return b.mul(kernel, b.constant(mask, kernel.dtype))
    # Only the linked entries are stored, one output after another.
    entries = ops.constant_array(layer.weight("kernel", [int(mask.sum())]))
    assert entries is not None
    matrix = np.zeros((columns, rows), entries.dtype)
    matrix[mask.T] = entries
    return b.constant(Tensor.of(matrix.T))


def _too_large() -> UnsupportedError:
    return UnsupportedError("its kernel is too large to write out; use implementation=1")
