"""The weights and inputs of layers after Keras 3's `quantize`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.quantization import dequantize_blocks, round_by_rows, round_to_float8, unpack
from irgraph.frontends.keras.convert.converters import Layer
from irgraph.ir import dims
from irgraph.ir.axes import invert
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType

_EPSILON = 1e-7


def mode_of(layer: Layer) -> str:
    """Either "int8", "float8" or "int4", or nothing for a layer of floats."""
    layer.config.ignore("lora_rank", "lora_alpha", "quantization_config")
    mode = (layer.policy or "").rpartition("_from_")[0].partition("/")[0]
    if mode not in ("", "int8", "int4", "float8"):
        raise UnsupportedError(f"it is quantised to {mode}; int8, int4 and float8 are supported")
    if mode and layer.spec.live and layer.config.get("lora_rank"):
        raise UnsupportedError("it is quantised and has LoRA factors; save it to a file first")
    return mode


def operands(
    layer: Layer,
    x: Value,
    summed: Sequence[int],
    shape: Sequence[Dim],
    columns: Sequence[int],
    has_bias: bool,
) -> tuple[Value, Value, Value | None]:
    """The input, the kernel and the bias of a product over the axes `summed` of x.

    `shape` is the kernel's, and `columns` are its axes that remain, in their new order.
    """
    if mode_of(layer) != "float8":
        return rounded_input(layer, x, summed), *_projection(layer, shape, columns, has_bias)
    if layer.policy != "float8_from_float32":
        raise UnsupportedError("float8 is supported in a layer that otherwise computes in float32")
    b, kernel = layer.b, layer.weight("kernel", shape)
    bias = b.cast(b.cast(layer.weight("bias"), DType.BF16), DType.F32) if has_bias else None
    roles = ("inputs", "kernel", "outputs_grad")
    scales = [layer.weights(f"{role}_scale", f"{role}_amax_history")[0] for role in roles]
    x, kernel = (
        b.mul(round_to_float8(b, b.div(b.cast(each, DType.F32), scale)), scale)
        for each, scale in zip((x, kernel), scales, strict=False)
    )
    return x, kernel, bias


def rounded_input(layer: Layer, x: Value, summed: Sequence[int]) -> Value:
    """Unless only the weights are quantised, each vector that meets them is rounded to 8 bits."""
    match layer.config.get("quantization_config"):
        case None if mode_of(layer) == "int8":
            epsilon = _EPSILON
        case None | {"config": {"activation_quantizer": None}}:
            return x
        case {
            "config": {
                "activation_quantizer": {
                    "class_name": "AbsMaxQuantizer",
                    "config": {"value_range": [-127, 127], "epsilon": float(epsilon)} as quantizer,
                }
            }
        } if layer.kind != "ReversibleEmbedding" or quantizer.get("axis") in (None, [-1], (-1,)):
            pass
        case _:
            raise UnsupportedError("only AbsMaxQuantizer from -127 to 127 can round its input")
    b, kept = layer.b, [axis for axis in range(x.rank) if axis not in summed]
    rows = b.transpose(b.cast(x, DType.F32), perm := (*kept, *summed))
    rounded = round_by_rows(b, rows, len(kept), symmetric=True, slack=epsilon)
    return b.cast(b.transpose(rounded, invert(perm)), layer.dtype)


def _projection(
    layer: Layer, shape: Sequence[Dim], columns: Sequence[int], has_bias: bool
) -> tuple[Value, Value | None]:
    b, stored = layer.b, layer.weight("kernel")
    bias = layer.weight("bias") if has_bias else None
    width = dims.product(shape[axis] for axis in columns)
    rows = dims.product(shape) // width
    grid = _Grid.read(layer, "kernel", rows)
    if mode_of(layer) == "int4":
        return b.reshape(grid.real(layer, _unpacked(layer, stored, rows, width)), shape), bias
    perm = (*(axis for axis in range(len(shape)) if axis not in columns), *columns)
    levels = b.transpose(stored, perm)
    kernel = grid.real(layer, b.reshape(levels, (-1, width)))
    return b.transpose(b.reshape(kernel, levels.shape), invert(perm)), bias


def tables(layer: Layer, is_tied: bool = True) -> tuple[Value, Value]:
    """The table of an embedding, and the kernel that leads back from its rows."""
    b, count, size = layer.b, layer.config["input_dim"], layer.config["output_dim"]

    def kernel(stored: Value, grid: _Grid) -> Value:
        levels = _unpacked(layer, stored, count, size) if mode_of(layer) == "int4" else stored
        return grid.real(layer, b.transpose(levels, (1, 0)))

    stored = layer.weight("embeddings", (count, None))
    grid = _Grid.read(layer, "embeddings", size)
    forward = back = kernel(stored, grid)
    if not is_tied:
        stored = b.transpose(layer.weight("reverse_embeddings", (None, count)), (1, 0))
        back = kernel(stored, _Grid.read(layer, "reverse_embeddings", size, grid.block))
    return b.transpose(forward, (1, 0)), back


def _unpacked(layer: Layer, stored: Value, rows: Dim, columns: Dim) -> Value:
    constant = stored.producer(ops.Constant)
    if not (constant and isinstance(columns, int) and stored.shape == (rows, (columns + 1) // 2)):
        raise UnsupportedError("its int4 weights are packed in the way of an earlier Keras")
    pairs = constant.data
    levels = Tensor(
        DType.I8, (pairs.shape[0], columns), lambda: unpack(pairs.load(), 4)[:, :columns]
    )
    return layer.b.constant(levels, weight=constant.weight)


class _Grid(NamedTuple):
    """Each column is divided by a scale, or else each block of a column has a factor and a zero."""

    scale: Value
    zeros: Value | None = None
    block: int = 0

    @classmethod
    def read(cls, layer: Layer, role: str, rows: Dim, block: int = 0) -> _Grid:
        b = layer.b
        scale = b.cast(layer.weight(f"{role}_scale", cast=False), DType.F32)
        if mode_of(layer) == "int8" or scale.rank == 1:
            return cls(scale)
        zeros = b.cast(layer.weight(f"{role}_zero", cast=False), DType.I8)
        if role == "embeddings":
            scale, zeros = (b.transpose(each, (1, 0)) for each in (scale, zeros))
        if not block:
            numbers = np.asarray(ops.constant_array(layer.weight("g_idx", [rows], cast=False)))
            block = max(int(np.count_nonzero(numbers == 0)), 1)
            if not np.array_equal(numbers, np.arange(numbers.size) // block):
                raise ModelError("the blocks of its int4 weights are not in order")
        return cls(scale, zeros, block)

    def real(self, layer: Layer, levels: Value) -> Value:
        b, columns, (scale, zeros, block) = layer.b, levels.shape[1], self
        if zeros is None:
            steps, zeros = b.div(1, b.reshape(scale, [columns])), b.full([columns], 0, DType.I8)
            return b.cast(b.emit(ops.Dequantize(levels, steps, zeros, 1)), layer.dtype)
        return b.cast(dequantize_blocks(b, levels, scale, zeros, block), layer.dtype)


def einsum_operands(layer: Layer, x: Value) -> tuple[Value, Value, Value | None]:
    """The input, the kernel and the bias of an EinsumDense."""
    factors, _, output = layer.config["equation"].replace(" ", "").partition("->")
    data, kernel = factors.split(",")
    data = data.replace("...", "." * (x.rank - len(data.replace("...", ""))))
    given = layer.config["output_shape"]
    given = list(given) if isinstance(given, list | tuple) else [given]
    sizes = dict(zip(output.replace("...", "")[::-1], given[::-1], strict=False))
    sizes |= dict(zip(data, x.shape, strict=True))
    columns = [kernel.index(label) for label in output if label in kernel]
    summed = [axis for axis, label in enumerate(data) if label != "." and label not in output]
    shape = [sizes[label] for label in kernel]
    return operands(layer, x, summed, shape, columns, bool(layer.config.get("bias_axes")))
