"""Layers that are one matrix product or table lookup."""

from __future__ import annotations

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.formulas.arithmetic import not_equal
from irgraph.formulas.linear import einsum
from irgraph.frontends.keras.convert.addition import add
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.convert.taking import as_taken
from irgraph.frontends.keras.layers import quantized
from irgraph.frontends.keras.layers.common import as_float, optional_bias
from irgraph.frontends.keras.model.releases import MOVED_EINSUM_BIAS
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


def _affine(b: Builder, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    if x.rank == 1:
        return b.squeeze(_affine(b, b.expand_dims(x, 0), kernel, bias), [0])
    return b.emit(ops.Dense(b.cast(x, kernel.dtype), kernel, bias))


@keras_layer("Dense", supports_masking=True)
def dense(layer: Layer, x: Value) -> Value:
    units = layer.config["units"]
    if quantized.mode_of(layer):
        shape, has_bias = (x.shape[-1], units), layer.config["use_bias"]
        operands = quantized.operands(layer, x, [x.rank - 1], shape, [1], has_bias)
        return layer.activation()(layer.b, _affine(layer.b, *operands))
    kernel = layer.weight("kernel", (x.shape[-1], units))
    return layer.activation()(layer.b, _affine(layer.b, x, kernel, optional_bias(layer, units)))


@keras_layer("TernaryDense", supports_masking=True)
def ternary_dense(layer: Layer, x: Value) -> Value:
    b, units, threshold = layer.b, layer.config["units"], layer.config.get("threshold")
    stored = layer.weight("kernel", (x.shape[-1], units), cast=False)
    magnitudes = b.emit(ops.Abs(stored))
    mean = b.reduce(ops.ReduceMean, magnitudes, [0, 1])
    kept = b.less(b.mul(mean, 0.5) if threshold is None else threshold, magnitudes)
    kernel = b.where(kept, b.emit(ops.Sign(stored)), 0)
    kernel = b.cast(b.mul(kernel, mean) if threshold is None else kernel, layer.dtype)
    return layer.activation()(b, _affine(b, x, kernel, optional_bias(layer, units)))


@keras_layer("MaxoutDense")
def maxout_dense(layer: Layer, x: Value) -> Value:
    b, pieces, units = layer.b, layer.config["nb_feature"], layer.config["units"]
    kernel = layer.weight("kernel", (pieces, x.shape[-1], units))
    bias = optional_bias(layer, pieces, units)
    joined = b.reshape(b.transpose(kernel, (1, 0, 2)), (x.shape[-1], -1))
    y = _affine(b, x, joined, bias and b.reshape(bias, [-1]))
    return b.reduce(ops.ReduceMax, b.reshape(y, (x.shape[0], pieces, units)), [1])


@keras_layer("Highway", ignore=["transform_bias"])
def highway(layer: Layer, x: Value) -> Value:
    b, square = layer.b, (x.shape[-1], x.shape[-1])
    kernel, gate_kernel = layer.weight("kernel", square), layer.weight("carry_kernel", square)
    bias = optional_bias(layer, None)
    gate = b.emit(ops.Sigmoid(_affine(b, x, gate_kernel, bias and layer.weight("carry_bias"))))
    transformed = layer.activation()(b, _affine(b, x, kernel, bias))
    return b.add(b.mul(transformed, gate), b.mul(b.sub(1, gate), x))


@keras_layer("EinsumDense", ignore=["output_shape"])
def einsum_dense(layer: Layer, x: Value) -> Value:
    b, x = layer.b, as_float(layer, x)
    if quantized.mode_of(layer):
        x, kernel, bias = quantized.einsum_operands(layer, x)
    else:
        kernel = layer.weight("kernel")
        bias = layer.weight("bias") if layer.config.get("bias_axes") else None
    y = einsum(b, layer.config["equation"], x, kernel)
    if bias:
        y = add(layer, y, bias) if layer.dialect.has(MOVED_EINSUM_BIAS) else b.add(y, bias)
    return layer.activation()(b, y)


def _tables(layer: Layer, is_tied: bool = True) -> tuple[Value, Value | None]:
    """The table, and the kernel that leads back from its rows unless that is its transpose."""
    if quantized.mode_of(layer):
        return quantized.tables(layer, is_tied)
    table = layer.weight("embeddings", (layer.config["input_dim"], layer.config["output_dim"]))
    return table, None if is_tied else layer.weight("reverse_embeddings")


def _look_up(layer: Layer, table: Value, ids: Value) -> Value:
    b = layer.b
    indices = ids if ids.dtype is DType.I64 else b.cast(ids, DType.I32)
    rows = b.emit(ops.Gather(table, as_taken(layer, indices, table.shape[0])))
    return layer.with_mask(rows, not_equal(b, ids, 0) if layer.config.get("mask_zero") else None)


@keras_layer("Embedding", autocast=False, ignore=["input_length", "sparse"])
def embedding(layer: Layer, ids: Value) -> Value:
    return _look_up(layer, _tables(layer)[0], ids)


@keras_layer("ReversibleEmbedding", autocast=False)
def reversible_embedding(layer: Layer, x: Value, reverse: bool = False) -> Value:
    b, config, mode = layer.b, layer.config, quantized.mode_of(layer)
    table, kernel = _tables(layer, config.get("tie_weights", True))
    kernel = kernel or b.transpose(table, (1, 0))
    dtype, cap = config.get("reverse_dtype"), config.get("logit_soft_cap")
    if not reverse:
        return _look_up(layer, table, x)
    config.ignore("mask_zero")
    x = quantized.rounded_input(layer, x, [x.rank - 1]) if mode else x
    logits = _affine(b, x, kernel if dtype is None else b.cast(kernel, DType.of(dtype)))
    return logits if cap is None else b.mul(b.emit(ops.Tanh(b.div(logits, cap))), cap)


@keras_layer("SpectralNormalization", ignore=["power_iterations"])
def spectral_normalization(layer: Layer, x: Value) -> Value:
    """Training leaves the inner kernel normalised, so the wrapper has nothing left to do."""
    if layer.training:
        raise UnsupportedError("it is called with training=True, so each call changes its kernel")
    inner = layer.inner("layer")
    layer.weights(*("estimate" for _ in layer.weight_names))
    y: Value = inner.call(x)
    return layer.b.cast(y, x.dtype) if layer.version >= 3 else y
