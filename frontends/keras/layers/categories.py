"""Preprocessing layers that turn numbers into categories."""

from __future__ import annotations

from typing import Any

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.indexing import digitize, matches
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.model import releases
from irgraph.ir.graph import Value
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder

_ENCODINGS = ("one_hot", "multi_hot", "count")


def _output_mode(layer: Layer, *modes: str) -> str:
    if layer.config.get("sparse"):
        raise UnsupportedError("no target has sparse tensors; use sparse=False")
    mode = layer.config.choice("output_mode", *modes, "binary")
    return "multi_hot" if mode == "binary" else str(mode)


def _encode(layer: Layer, ids: Value, mode: str, depth: int, weights: Value | None = None) -> Value:
    """As float32. An id outside [0, depth) counts for nothing."""
    b, is_column = layer.b, mode == "one_hot" and ids.rank > 1 and ids.shape[-1] == 1
    always = layer.version < 3 or layer.kind == "IntegerLookup"
    if is_column and (always or layer.dialect.has(releases.SQUEEZED_IDS, layer.path)):
        ids = b.squeeze(ids, [-1])
    hot = b.cast(matches(b, ids, depth), DType.F32)
    if weights is not None:
        hot = b.mul(hot, b.expand_dims(b.cast(weights, DType.F32), -1))
    if mode == "one_hot":
        return hot
    return b.reduce(
        ops.ReduceMax if mode == "multi_hot" else ops.ReduceSum, hot, [int(ids.rank > 1)]
    )


@keras_layer("CategoryEncoding", autocast=False)
def category_encoding(layer: Layer, ids: Value, count_weights: Value | None = None) -> Value:
    mode, depth = _output_mode(layer, *_ENCODINGS), layer.config["num_tokens"]
    return layer.b.cast(_encode(layer, ids, mode, depth, count_weights), layer.dtype)


@keras_layer("Discretization", autocast=False, ignore=["epsilon", "num_bins"])
def discretization(layer: Layer, x: Value) -> Value:
    b, mode = layer.b, _output_mode(layer, "int", *_ENCODINGS)
    boundaries = layer.config.get("bin_boundaries")
    if layer.weight_names:
        summary = _array(layer.weight("summary", (2, None), cast=False))
        boundaries = (
            _quantiles(summary, layer.config["num_bins"]) if boundaries is None else boundaries
        )
    if boundaries is None:
        raise ModelError("it has no bin boundaries; call adapt() before saving the model")
    bins = digitize(b, b.cast(x, DType.F32), b.constant(boundaries, DType.F32))
    if mode == "int":
        dtype = DType.I32 if layer.dialect.has(releases.INT32_BINS) else DType.I64
        return b.cast(bins, dtype if layer.version >= 3 else layer.dtype)
    return b.cast(_encode(layer, bins, mode, len(boundaries) + 1), layer.dtype)


def _quantiles(summary: Array, count: int) -> Array:
    """The boundaries that Keras 2 derives from its summary of the data: values and their counts."""
    values, counts = summary
    if len(values) < count:
        return np.asarray(values[:-1])
    shares = 1 / count + np.arange(0, 1, 1 / count)
    return np.asarray(np.interp(shares, counts.cumsum() / counts.sum(), values)[:-1], np.float32)


def _array(constant: Value) -> Array:
    array = ops.constant_array(constant)
    assert array is not None
    return array


@keras_layer(
    "IntegerLookup",
    autocast=False,
    ignore=["vocabulary_size", "vocabulary_dtype", "idf_weights", "has_input_vocabulary", "salt"],
)
def integer_lookup(layer: Layer, x: Value) -> Value:
    b, config, x = layer.b, layer.config, layer.b.cast(x, DType.I64)
    mode = _output_mode(layer, "int", *_ENCODINGS, "tf_idf")
    stored = [layer.weight("table", cast=False) for _ in layer.weight_names]
    buckets, mask_token = config.get("num_oov_indices", 1), config.get("mask_token")
    unknown = config.get("oov_token", -1)
    if config.get("oov_method", "floormod") != "floormod" and buckets > 1:
        raise UnsupportedError('no target has its hash function; use oov_method="floormod"')
    first_bucket = int(mask_token is not None and mode == "int")
    tokens = _vocabulary(layer, stored, {mask_token, unknown} if buckets else {mask_token})
    ids = np.arange(len(tokens)) + first_bucket + buckets
    padded_depth = config.get("max_tokens")
    depth = padded_depth if config.get("pad_to_max_tokens") else len(tokens) + buckets
    if config.get("invert"):
        y = _search(b, x, ids, tokens, unknown)
        return y if mask_token is None else b.where(b.equal(x, 0), mask_token, y)
    # Without buckets, Keras fails on an unknown token; here it gives -1.
    bucket = (
        b.add(b.binary(ops.Mod, x, buckets), first_bucket)
        if buckets > 1
        else first_bucket + buckets - 1
    )
    y = _search(b, x, tokens, ids, bucket if buckets else -1)
    if mask_token is not None:
        y = b.where(b.equal(x, mask_token), 0 if mode == "int" else -1, y)
    if mode == "int":
        return y
    encoded = _encode(layer, y, mode, depth)
    if mode != "tf_idf":
        return b.cast(encoded, DType.I64 if layer.version >= 3 else layer.dtype)
    rarities = [table for table in stored if table.dtype.is_float]
    if not rarities:
        raise UnsupportedError("this file lacks its idf weights; save the model as .keras")
    return b.mul(encoded, b.cast(rarities[0], DType.F32))


def _vocabulary(layer: Layer, stored: list[Value], special: set[Any]) -> Array:
    words = layer.config.get("vocabulary")
    if words is None:
        words = next((_array(v) for v in stored if v.rank == 1 and v.dtype.is_integer), None)
    if words is None or isinstance(words, str):
        raise UnsupportedError("its vocabulary is not in this file; save the model as .keras")
    return np.array([token for token in map(int, words) if token not in special], np.int64)


def _search(b: Builder, x: Value, keys: Array, values: Array, missing: Value | int) -> Value:
    """The value of each key in x, by bisection, so that a large vocabulary stays cheap."""
    if not len(keys):
        return b.add(b.mul(x, 0), missing)
    order, steps = np.argsort(keys), (len(keys) - 1).bit_length()
    order = np.pad(order, (0, 2**steps - len(keys)), "edge")
    sorted_keys, sorted_values = b.constant(keys[order]), b.constant(values[order], DType.I64)
    position = b.constant(0, DType.I64)
    for step in reversed(range(steps)):
        further = b.add(position, 2**step)
        position = b.where(b.less(x, b.emit(ops.Gather(sorted_keys, further))), position, further)
    found = b.equal(b.emit(ops.Gather(sorted_keys, position)), x)
    return b.where(found, b.emit(ops.Gather(sorted_values, position)), missing)
