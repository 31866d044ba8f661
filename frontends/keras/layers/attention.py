"""Attention layers, as projections, matrix products and a softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.attention import Masking, attend, causal_mask, joint_mask
from irgraph.formulas.linear import matmul, offsets
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.convert.training import dropped_out
from irgraph.frontends.keras.layers.recurrent_cells import require_no_dropout
from irgraph.frontends.keras.model import releases
from irgraph.frontends.keras.model.trees import flatten
from irgraph.ir import dims
from irgraph.ir.axes import normalize_axis
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import DType


def _project(
    layer: Layer, role: str, x: Value, inner: Sequence[Dim], outer: Sequence[Any]
) -> Value:
    """An affine map from the last axes of x, of the sizes `inner`, to axes of the sizes `outer`."""
    b = layer.b
    kernel = layer.weight(f"{role}/kernel", (*inner, *outer))
    bias = layer.weight(f"{role}/bias", outer) if layer.config.get("use_bias", True) else None
    leading, width = x.shape[: x.rank - len(inner)], dims.product(inner)
    flat = b.reshape(b.cast(x, kernel.dtype), (*leading, width))
    y = b.emit(ops.Dense(flat, b.reshape(kernel, (width, -1)), bias and b.reshape(bias, [-1])))
    return b.reshape(y, (*leading, *outer))


@dataclass(frozen=True)
class _Heads:
    """The sizes of a multi-head layer."""

    queries: int
    keys: int
    key_size: int
    value_size: int
    output_shape: Sequence[Dim]
    axes: tuple[int, ...]
    """The axes of the query that attend."""

    @classmethod
    def of(cls, layer: Layer, query: Value) -> _Heads:
        config, features = layer.config, query.shape[-1:]
        if "head_dim" in config:
            counts, size = (
                (config["num_query_heads"], config["num_key_value_heads"]),
                config["head_dim"],
            )
            return cls(*counts, size, size, features, (1,))
        count, size = config["num_heads"], config["key_dim"]
        listed = flatten(config.get("attention_axes", list(range(1, query.rank - 1))))
        # The projected query has one more axis, for the heads.
        rank = query.rank + (not layer.dialect.has(releases.INPUT_AXES))
        axes = tuple(normalize_axis(axis, rank) for axis in listed)
        if not axes or rank - 1 in axes or len(set(axes)) < len(axes):
            raise UnsupportedError(f"it attends over the axes {listed} of {query.type}")
        outputs = flatten(config.get("output_shape") or features)
        return cls(count, count, size, config.get("value_dim") or size, outputs, axes)


@keras_layer(
    "MultiHeadAttention",
    "GroupQueryAttention",
    "GroupedQueryAttention",
    ignore=["flash_attention", "query_shape", "key_shape", "value_shape"],
)
def multi_head_attention(
    layer: Layer,
    query: Value,
    value: Value,
    key: Value | None = None,
    query_mask: Value | None = None,
    value_mask: Value | None = None,
    key_mask: Value | None = None,
    attention_mask: Any = None,
    return_attention_scores: bool = False,
    training: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    b, config, heads = layer.b, layer.config, _Heads.of(layer, query)
    require_no_dropout(layer, "dropout")
    own_mask = layer.mask_of(query)
    is_padded = any(layer.mask_of(x) for x in (query, value, key) if x)
    heeds = is_padded and layer.dialect.has(releases.ATTENTION_MASKS, layer.path)
    padding = [
        explicit or (layer.mask_of(x) if x and heeds else None)
        for explicit, x in ((query_mask, query), (value_mask, value), (key_mask, key))
    ]
    mask = _combined_mask(layer, query, value, padding, attention_mask, use_causal_mask)
    may_remove = layer.kind == "MultiHeadAttention" and is_padded
    if may_remove and layer.dialect.has(releases.MASKS_REMOVED, layer.path):
        layer.session.masks.update(dict.fromkeys(filter(None, (query, value, key))))

    def project(role: str, x: Value, count: int, size: int) -> Value:
        return _project(layer, role, x, x.shape[-1:], (count, size))

    q = project("query", query, heads.queries, heads.key_size)
    k = project("key", key or value, heads.keys, heads.key_size)
    gate = config.get("use_gate") and project("gate", query, heads.queries, heads.value_size)
    v = project("value", value, heads.keys, heads.value_size)
    if mask is not None and mask.rank > (attending := 2 * len(heads.axes)):
        # The axes that the mask lacks, such as the heads, lie just before those that attend.
        mask = b.expand_dims(mask, *range(mask.rank - attending, q.rank - 1 - len(heads.axes)))
    rate = float(config.get("dropout", 0))
    fused = not (rate or return_attention_scores or query.rank != 3)
    y, weights = attend(b, (q, k, v), heads.axes, mask, _masking(layer, fused), dropout=rate)
    if gate:
        y = b.mul(y, b.emit(ops.Sigmoid(gate)))
    y = _project(layer, "attention_output", y, y.shape[-2:], heads.output_shape)
    y = layer.with_mask(y, own_mask if heeds else None)
    return (y, weights) if return_attention_scores else y


def _masking(layer: Layer, fused: bool) -> Masking:
    if layer.version < 3:
        return Masking(replaces=bool(layer.config.get("softmax_robust_masking")))
    if fused and layer.dialect.has(releases.FUSED_ATTENTION):
        return Masking(replaces=True, absolute=True)
    zeroes = layer.dialect.has(releases.SOFTMAX_ZEROES)
    return Masking(replaces=zeroes, zeroes=zeroes)


def _combined_mask(
    layer: Layer,
    query: Value,
    value: Value,
    padding: Sequence[Value | None],
    explicit: Any,
    causal: bool,
) -> Value | None:
    """Which keys each query may see: (batch, queries, keys), or what broadcasts to that."""
    b, lengths = layer.b, (query.shape[1], value.shape[1])
    of_queries, *of_keys = padding
    masks = [
        of_queries and b.expand_dims(of_queries, -1),
        *(mask and b.expand_dims(mask, -2) for mask in dict.fromkeys(of_keys)),
    ]
    if causal:
        masks.append(b.expand_dims(causal_mask(b, *lengths), 0))
    if (window := layer.config.get("sliding_window")) is not None:
        masks.append(b.expand_dims(b.less(b.emit(ops.Abs(offsets(b, *lengths))), window), 0))
    if explicit is not None:
        masks.append(explicit if isinstance(explicit, Value) else b.constant(explicit, DType.BOOL))
    return joint_mask(b, masks)


@keras_layer("Attention", "AdditiveAttention")
def single_head_attention(
    layer: Layer,
    inputs: Any,
    mask: Any = None,
    training: bool = False,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    b = layer.b
    require_no_dropout(layer, "dropout")
    if not isinstance(inputs, list | tuple) or len(inputs) not in (2, 3):
        raise ModelError("it takes [query, value] or [query, value, key]")
    query, value, key = (*inputs, inputs[1])[:3]
    query_mask, value_mask = (*flatten(layer.mask), None)[:2]
    if not all(x.dtype.is_float for x in inputs):
        raise UnsupportedError("Keras would compute integer scores; cast its inputs to floats")
    scores = _scores(layer, query, key)
    masks = [value_mask and b.expand_dims(value_mask, -2)]
    dialect, is_keras2 = layer.dialect, layer.version < 3
    if layer.config.get("causal") or use_causal_mask:
        masks.append(causal_mask(b, *scores.shape[-2:]))
    elif value_mask and not (is_keras2 or dialect.has(releases.QUERY_AXIS, layer.path)):
        masks = [b.expand_dims(value_mask, 0)]
    zeroes = dialect.has(releases.ATTENTION_ZEROES)
    weights = Masking(replaces=zeroes, zeroes=zeroes).softmax(b, scores, joint_mask(b, masks), [-1])
    weights = dropped_out(b, weights, layer.config.get("dropout"))
    y = b.emit(ops.MatMul(weights, value))
    if query_mask is not None:
        y = b.where(b.expand_dims(b.cast(query_mask, DType.BOOL), -1), y, 0)
    y = layer.with_mask(y, query_mask if is_keras2 or dialect.has(releases.LIST_MASKS) else None)
    return (y, weights) if return_attention_scores else y


def _scores(layer: Layer, query: Value, key: Value) -> Value:
    b, additive = layer.b, layer.kind == "AdditiveAttention"
    scale = None
    if layer.config.get("use_scale", additive):
        scale = layer.weight("scale", query.shape[-1:] if additive else ())
    if not additive and layer.config.choice("score_mode", "dot", "concat") == "dot":
        products = matmul(b, query, key, swap_y=True)
        return b.mul(products, scale) if scale else products
    sums = b.add(b.expand_dims(query, -2), b.expand_dims(key, -3))
    if additive:
        terms = b.emit(ops.Tanh(sums))
        return b.reduce(ops.ReduceSum, b.mul(terms, scale) if scale else terms, [-1])
    terms = b.emit(ops.Tanh(b.mul(sums, scale) if scale else sums))
    return b.mul(b.reduce(ops.ReduceSum, terms, [-1]), layer.weight("concat_score_weight", ()))
