"""The weights of layers after Keras 3's `quantize("int8")` or `quantize("int4")`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.quantization import round_by_rows, unpack
from irgraph.frontends.keras.convert.converters import Layer
from irgraph.ir import dims
from irgraph.ir.axes import invert
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType

_EPSILON = 1e-7


def mode_of(layer: Layer) -> str:
    """Either "int8" or "int4", or nothing for a layer of floats."""
    layer.config.ignore("lora_rank", "lora_alpha", "quantization_config")
    mode = (layer.policy or "").rpartition("_from_")[0].partition("/")[0]
    if mode not in ("", "int8", "int4"):
        raise UnsupportedError(f"it is quantised to {mode}; only int8 and int4 are supported")
    if mode and layer.spec.live and layer.config.get("lora_rank"):
        raise UnsupportedError("it is quantised and has LoRA factors; save it to a file first")
    return mode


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


def projection(
    layer: Layer, shape: Sequence[Dim], columns: Sequence[int], has_bias: bool
) -> tuple[Value, Value | None]:
    """The kernel and the bias. `columns` are the kernel's axes that remain, in their new order."""
    b = layer.b
    # A live layer lists its bias first, since `quantize` has made the kernel anew.
    bias = layer.weight("bias") if has_bias and layer.spec.live else None
    stored = layer.weight("kernel")
    bias = layer.weight("bias") if has_bias and not bias else bias
    width = dims.product(shape[axis] for axis in columns)
    if mode_of(layer) == "int4":
        levels = _unpacked(layer, stored, dims.product(shape) // width, width)
        return b.reshape(_real(layer, levels, "kernel"), shape), bias
    perm = (*(axis for axis in range(len(shape)) if axis not in columns), *columns)
    levels = b.transpose(stored, perm)
    kernel = _real(layer, b.reshape(levels, (-1, width)), "kernel")
    return b.transpose(b.reshape(kernel, levels.shape), invert(perm)), bias


def table(layer: Layer) -> Value:
    b, count, size = layer.b, layer.config["input_dim"], layer.config["output_dim"]
    levels = layer.weight("embeddings", (count, None))
    levels = _unpacked(layer, levels, count, size) if mode_of(layer) == "int4" else levels
    return b.transpose(_real(layer, b.transpose(levels, (1, 0)), "embeddings"), (1, 0))


def _unpacked(layer: Layer, stored: Value, rows: Dim, columns: Dim) -> Value:
    pairs = ops.constant_tensor(stored)
    if not (pairs and isinstance(columns, int) and pairs.shape == (rows, (columns + 1) // 2)):
        raise UnsupportedError("its int4 weights are packed in the way of an earlier Keras")
    levels = Tensor(
        DType.I8, (pairs.shape[0], columns), lambda: unpack(pairs.load(), 4)[:, :columns]
    )
    return layer.b.constant(levels, weight=layer.session.weight_names[pairs])


def _real(layer: Layer, levels: Value, role: str) -> Value:
    """Each column is divided by a scale, or else each block of a column has a factor and a zero."""
    b, (rows, columns) = layer.b, levels.shape
    scale = b.cast(layer.weight(f"{role}_scale", cast=False), DType.F32)
    if mode_of(layer) == "int8" or scale.rank == 1:
        steps, zeros = b.div(1, b.reshape(scale, [columns])), b.full([columns], 0, DType.I8)
        return b.cast(b.emit(ops.Dequantize(levels, steps, zeros, 1)), layer.dtype)
    zeros, blocks = layer.weight(f"{role}_zero"), layer.weight("g_idx", [rows], cast=False)
    if role == "embeddings":
        scale, zeros = (b.transpose(each, (1, 0)) for each in (scale, zeros))
    numbers = np.asarray(ops.constant_array(blocks))
    count, size = scale.shape[0], max(int(np.count_nonzero(numbers == 0)), 1)
    if not np.array_equal(numbers, np.arange(numbers.size) // size):
        raise ModelError("the blocks of its int4 weights are not in order")
    cells = b.reshape(b.pad(levels, {0: (0, count * size - rows)}), (count, size, columns))
    side_by_side = b.reshape(b.move_axis(cells, 1, 0), (size, -1))
    real = b.emit(ops.Dequantize(side_by_side, b.reshape(scale, [-1]), b.reshape(zeros, [-1]), 1))
    real = b.reshape(b.move_axis(b.reshape(real, (size, count, columns)), 0, 1), (-1, columns))
    return b.cast(b.narrow(real, 0, 0, rows), layer.dtype)


def einsum_operands(layer: Layer, x: Value) -> tuple[Value, Value, Value | None]:
    """The input, the kernel and the bias of an EinsumDense."""
    operands, _, output = layer.config["equation"].replace(" ", "").partition("->")
    data, kernel = operands.split(",")
    data = data.replace("...", "." * (x.rank - len(data.replace("...", ""))))
    given = layer.config["output_shape"]
    given = list(given) if isinstance(given, list | tuple) else [given]
    sizes = dict(zip(output.replace("...", "")[::-1], given[::-1], strict=False))
    sizes |= dict(zip(data, x.shape, strict=True))
    columns = [kernel.index(label) for label in output if label in kernel]
    summed = [axis for axis, label in enumerate(data) if label != "." and label not in output]
    shape = [sizes[label] for label in kernel]
    weights = projection(layer, shape, columns, bool(layer.config.get("bias_axes")))
    return rounded_input(layer, x, summed), *weights
