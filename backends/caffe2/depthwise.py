"""Depthwise convolutions of small images as two matrix products, which Caffe2 runs much faster.

The first product convolves each row of a channel with each row of its kernel. The second adds up
the rows that belong to each row of the result.
"""

from __future__ import annotations

import numpy as np

from irgraph.backends.caffe2 import nnpack
from irgraph.backends.caffe2.net import Blob, Device, Net, Operator
from irgraph.ir.dims import Dim
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType, TensorType

# Caffe2's own convolution spends as long on one tap as a matrix product on this many.
_PRODUCTS_PER_TAP = 35
# On larger images NNPACK's transform is faster, where it applies.
_SIDE_BELOW_NNPACK = 20
_LEAST_CHANNELS = 32


def as_products(net: Net) -> None:
    net.operators = [
        each for op in net.operators for each in (_products(op) if _gains(op) else [op])
    ]


def _gains(conv: Operator) -> bool:
    if conv.type != "Conv" or conv.device is not Device.CPU or len(conv.integers("pads")) != 4:
        return False
    x, weight = conv.inputs[:2]
    if x.type is None or not all(isinstance(size, int) for size in x.shape[1:]):
        return False
    fixed = all(blob.data is not None for blob in conv.inputs[1:])
    if not fixed or not _LEAST_CHANNELS <= conv.integer("group") == x.shape[1] == weight.shape[0]:
        return False
    (height, width), rows = x.typical_shape[2:], conv.outputs[0].typical_shape[2]
    if nnpack.algorithm(conv) and max(height, width) > _SIDE_BELOW_NNPACK:
        return False
    return height * (width + rows) < _PRODUCTS_PER_TAP * conv.integers("kernels")[1] * rows


def _products(conv: Operator) -> list[Operator]:
    (x, weight, *bias), (result,) = conv.inputs, conv.outputs
    batch, (channels, height, _), columns = x.shape[0], x.typical_shape[1:], result.shape[3]
    tall = conv.integers("kernels")[0]

    def blob(*shape: Dim) -> Blob:
        return Blob(f"{conv.name}/rows", TensorType(DType.F32, (batch, channels, *shape)))

    def step(
        kind: str, inputs: list[Blob], *outputs: Blob, **arguments: int | list[int]
    ) -> Operator:
        return Operator(kind, inputs, list(outputs), dict(arguments), conv.name)

    wide, stacked = blob(height, tall * columns), blob(height * tall, columns)
    sums = blob(*result.shape[2:]) if bias else result
    choice = _taps(conv, 0).transpose(2, 0, 1) == np.arange(tall)
    adder = _constant(f"{conv.name}/adder", choice.reshape(len(choice), -1).astype(np.float32))
    shape = [-1, *stacked.typical_shape[1:]]
    steps = [
        step("BatchMatMul", [x, _bands(conv, weight)], wide, broadcast=1),
        step("Reshape", [wide], stacked, Blob(f"{conv.name}/shape"), shape=shape),
        step("BatchMatMul", [adder, stacked], sums, broadcast=1),
    ]
    if bias:
        return [*steps, step("Add", [sums, *bias], result, broadcast=1, axis=1)]
    return steps


def _taps(conv: Operator, axis: int) -> Array:
    """For (cell, 1, output cell) on a spatial axis, the kernel's tap that joins them, or -1."""
    cells, outputs = (blob.typical_shape[2 + axis] for blob in (conv.inputs[0], conv.outputs[0]))
    kernel, stride, pad = (conv.integers(name)[axis] for name in ("kernels", "strides", "pads"))
    offsets = np.arange(cells)[:, None, None] + pad - stride * np.arange(outputs)
    taps, rest = np.divmod(offsets, (conv.integers("dilations") or (1, 1))[axis])
    return np.where((rest == 0) & (taps >= 0) & (taps < kernel), taps, -1)


def _bands(conv: Operator, weight: Blob) -> Blob:
    """A band matrix for each channel. The init net spreads the kernel out, so files stay small."""
    kernel, (channels, _, tall, wide) = weight.data, weight.typical_shape
    assert kernel is not None
    taps = _taps(conv, 1)
    places = np.where(taps < 0, 0, 1 + taps + wide * np.arange(tall)[:, None])
    zero_first = Tensor(
        DType.F32,
        (channels, 1 + tall * wide),
        lambda: np.pad(kernel.load().reshape(channels, -1), [(0, 0), (1, 0)]),
    )
    operands = [
        Blob(weight.name, data=zero_first),
        _constant(f"{conv.name}/taps", places.reshape(len(places), -1).astype(np.int32)),
    ]
    bands = Blob(f"{weight.name}/bands")
    bands.recipe = Operator("Gather", operands, [bands], {"axis": 1})
    return bands


def _constant(name: str, array: Array) -> Blob:
    return Blob(name, data=Tensor.of(array))
