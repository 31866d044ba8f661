"""Preprocessing layers that turn numbers or text into categories."""

from __future__ import annotations

import string
from typing import NamedTuple

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas import segments, text
from irgraph.formulas.indexing import digitize, look_up, matches, scatter_update
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.model import releases
from irgraph.ir.graph import Value
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder

_ENCODINGS = ("one_hot", "multi_hot", "count")
_LOOKUP_MODES = ("int", *_ENCODINGS, "tf_idf")
_VOCABULARY_NOTES = ("vocabulary_size", "vocabulary_dtype", "has_input_vocabulary", "idf_weights")
_STANDARDIZATIONS = {
    None: (False, False),
    "lower": (True, False),
    "strip_punctuation": (False, True),
    "lower_and_strip_punctuation": (True, True),
}
_MOST_NGRAM_TOKENS = 64


def _output_mode(layer: Layer, *modes: str) -> str:
    if layer.config.get("sparse"):
        raise UnsupportedError("no target has sparse tensors; use sparse=False")
    mode = layer.config.choice("output_mode", *modes, "binary")
    return "multi_hot" if mode == "binary" else str(mode)


def _encode(layer: Layer, ids: Value, mode: str, depth: int, weights: Value | None = None) -> Value:
    """As float32. An id outside [0, depth) counts for nothing."""
    b, is_column = layer.b, mode == "one_hot" and ids.rank > 1 and ids.shape[-1] == 1
    always = layer.version < 3 or layer.kind.endswith(("Lookup", "Vectorization"))
    if is_column and (always or layer.dialect.has(releases.SQUEEZED_IDS, layer.path)):
        ids = b.squeeze(ids, [-1])
    votes = b.constant(1.0) if weights is None else b.cast(weights, DType.F32)
    if mode != "one_hot" and (weights is None or mode == "count"):
        lines = (
            b.move_axis(b.broadcast_to(x, ids.shape), int(ids.rank > 1), -1) for x in (ids, votes)
        )
        counts = segments.bincount(b, next(lines), depth, next(lines))
        return b.minimum(counts, 1) if mode == "multi_hot" else counts
    hot = b.cast(matches(b, ids, depth), DType.F32)
    hot = hot if weights is None else b.mul(hot, b.expand_dims(votes, -1))
    return hot if mode == "one_hot" else b.reduce(ops.ReduceMax, hot, [int(ids.rank > 1)])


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


class _Vocabulary(NamedTuple):
    """The ids are, in order: that of the mask in the mode "int", the buckets, and the tokens."""

    tokens: Array
    dtype: DType
    mask: int | str | None
    unknown: int | str
    buckets: int
    mode: str

    @property
    def first_bucket(self) -> int:
        return int(self.mask is not None and self.mode == "int")

    @property
    def token_ids(self) -> Array:
        return np.arange(len(self.tokens)) + self.first_bucket + self.buckets

    def ids_of(self, b: Builder, x: Value) -> Value:
        """Without buckets, Keras fails on an unknown token; here it gives -1."""
        missing = b.constant(self.first_bucket if self.buckets else -1, DType.I64)
        if self.buckets > 1:
            missing = b.add(b.binary(ops.Mod, x, self.buckets), missing)
        keys, ids = self.tokens, self.token_ids
        if self.mask is not None:
            keys, ids = (
                np.append(keys, np.array(self.mask, keys.dtype)),
                np.append(ids, self.first_bucket - 1),
            )
        return look_up(b, x, keys, b.constant(ids, DType.I64), missing)

    def tokens_of(self, b: Builder, ids: Value) -> Value:
        keys, tokens = self.token_ids, self.tokens
        if self.mask is not None:
            keys, tokens = np.append(keys, 0), np.append(tokens, np.array(self.mask, tokens.dtype))
        values, unknown = (b.constant(each, self.dtype) for each in (tokens, self.unknown))
        return look_up(b, ids, keys, values, unknown)


def _vocabulary(
    layer: Layer, stored: list[Value], mask: int | str | None, unknown: int | str, buckets: int
) -> _Vocabulary:
    dtype, read = (DType.STRING, str) if isinstance(unknown, str) else (DType.I64, int)
    words = layer.config.get("vocabulary")
    if words is None:
        words = next((_array(v) for v in stored if v.rank == 1 and not v.dtype.is_float), None)
    if words is None or isinstance(words, str):
        raise UnsupportedError("its vocabulary is not in this file; save the model as .keras")
    special = {mask, unknown} if buckets else {mask}
    tokens = np.array([word for word in map(read, words) if word not in special], dtype.numpy)
    return _Vocabulary(tokens, dtype, mask, unknown, buckets, _output_mode(layer, *_LOOKUP_MODES))


def _stored(layer: Layer) -> list[Value]:
    if str(layer.config.get("encoding") or "utf-8").lower() not in ("utf-8", "utf8"):
        raise UnsupportedError("only the encoding utf-8 is supported")
    return [layer.weight("table", cast=False) for _ in layer.weight_names]


def _encoded(layer: Layer, vocabulary: _Vocabulary, ids: Value, stored: list[Value]) -> Value:
    b, mode, padded_depth = layer.b, vocabulary.mode, layer.config.get("max_tokens")
    is_padded = layer.config.get("pad_to_max_tokens")
    if mode == "int":
        return ids
    depth = padded_depth if is_padded else len(vocabulary.tokens) + vocabulary.buckets
    encoded = _encode(layer, ids, mode, depth)
    if mode != "tf_idf":
        return b.cast(encoded, DType.I64 if layer.version >= 3 else DType.F32)
    rarities = [table for table in stored if table.dtype.is_float]
    if not rarities:
        raise UnsupportedError("this file lacks its idf weights; save the model as .keras")
    return b.mul(encoded, b.cast(rarities[0], DType.F32))


@keras_layer("IntegerLookup", "StringLookup", autocast=False, ignore=[*_VOCABULARY_NOTES, "salt"])
def lookup(layer: Layer, x: Value) -> Value:
    b, config, stored = layer.b, layer.config, _stored(layer)
    is_text, is_inverse = layer.kind == "StringLookup", config.get("invert")
    buckets, unknown = (
        config.get("num_oov_indices", 1),
        config.get("oov_token", "[UNK]" if is_text else -1),
    )
    is_hashed = config.get("oov_method", "floormod") != "floormod" or is_text
    if is_hashed and buckets > 1 and not is_inverse:
        advice = "num_oov_indices=1" if is_text else 'oov_method="floormod"'
        raise UnsupportedError(f"no target has its hash function; use {advice}")
    vocabulary = _vocabulary(layer, stored, config.get("mask_token"), unknown, buckets)
    x = x if is_text and not is_inverse else b.cast(x, DType.I64)
    y = vocabulary.tokens_of(b, x) if is_inverse else vocabulary.ids_of(b, x)
    return _encoded(layer, vocabulary, y, stored)


@keras_layer("TextVectorization", autocast=False, ignore=_VOCABULARY_NOTES)
def text_vectorization(layer: Layer, x: Value) -> Value:
    b, config, stored = layer.b, layer.config, _stored(layer)
    vocabulary = _vocabulary(layer, stored, "", "[UNK]", 1)
    standardize, split = config.get("standardize"), config.get("split")
    if not isinstance(standardize, str | None) or split not in ("whitespace", None):
        raise UnsupportedError("it runs a function of its own, or splits into characters")
    if config.get("ragged") or (split and vocabulary.mode == "one_hot"):
        raise UnsupportedError("no target has ragged tensors; use ragged=False")
    lowers, strips = _STANDARDIZATIONS[standardize]
    x = text.change_case(b, x) if lowers else x
    x = text.replace(b, x, ((mark, "") for mark in string.punctuation if strips))
    widths, length = _ngram_widths(config.get("ngrams")), config.get("output_sequence_length")
    if split is None:
        if widths or length:
            raise UnsupportedError("ngrams and output_sequence_length need a split")
        return _encoded(layer, vocabulary, vocabulary.ids_of(b, x), stored)
    if x.shape[1:] not in ((), (1,)):
        raise UnsupportedError(f"it takes one text for each sample, not {x.type}")
    tokens = text.words(b, b.reshape(x, x.shape[:1]))
    rows, words = text.ngrams(b, tokens, widths, " ") if widths else tokens
    splits = segments.row_splits(b, segments.segment_sizes(b, rows, x.shape[0]))
    places = segments.places_in_rows(b, splits, rows)
    longest = b.bind_size(b.maximum(segments.extent(b, places), length or 0), "tokens")
    blank = b.full((x.shape[0], longest), vocabulary.first_bucket - 1, DType.I64)
    ids = scatter_update(b, blank, b.stack([rows, places], 1), vocabulary.ids_of(b, words))
    return _encoded(layer, vocabulary, b.narrow(ids, 1, 0, length or longest), stored)


def _ngram_widths(ngrams: int | list[int] | None) -> list[int]:
    widths = range(1, min(ngrams, _MOST_NGRAM_TOKENS) + 1) if isinstance(ngrams, int) else ngrams
    if sum(widths or ()) > _MOST_NGRAM_TOKENS or min(widths or [1]) < 1:
        raise UnsupportedError(f"the widths of its ngrams must add up to 1 to {_MOST_NGRAM_TOKENS}")
    return list(widths or ())
