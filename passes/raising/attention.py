"""Attention, from two products with a softmax between them, whichever way the axes lie."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from string import ascii_uppercase
from typing import NamedTuple

from irgraph import DType, Op, Rewriter, Value, ops, rule
from irgraph.ir import dims
from irgraph.ir.axes import invert, permute
from irgraph.passes.raising.masks import mask_as_bias, narrowed, rows_with_a_key
from irgraph.passes.raising.polynomials import literal

# A score that is replaced by this, or by less, has no weight beside any that a model gives.
_MASKED = -1e9
# The letters of the two axes that are summed over. All others have capitals.
_KEYS, _FEATURES = "s", "d"


class _View(NamedTuple):
    """A value with a letter for each axis."""

    value: Value
    letters: str

    def untransposed(self) -> _View:
        view = self
        while transpose := view.value.producer(ops.Transpose):
            view = _View(transpose.x, "".join(permute(view.letters, invert(transpose.perm))))
        return view

    def size(self, letter: str) -> dims.Dim:
        return dict(zip(self.letters, self.value.shape, strict=True)).get(letter, 1)


class _Scores(NamedTuple):
    """scale * (query . key) + bias_scale * bias."""

    query: _View
    key: _View
    scale: float = 1.0
    bias: Value | None = None
    bias_scale: float = 1.0


@rule
def raise_attention(op: ops.MatMul | ops.Einsum, b: Rewriter) -> Value | None:
    """Recognise softmax(query . key) . value, with its scale, bias and mask."""
    if b.result.dtype is not DType.F32 or b.result.rank < 3:
        return None
    result = _View(b.result, ascii_uppercase[: b.result.rank])
    for weights, value in _factors(op, result.letters, _KEYS):
        if not _is_private(weights) or (weights := weights.untransposed()).letters[-1] != _KEYS:
            continue
        zeroing = weights.value.producer(ops.Where)
        if zeroing and literal(zeroing.y) != 0:
            continue
        softmax = (zeroing.x if zeroing else weights.value).sole_producer(ops.Softmax)
        if (
            not softmax
            or softmax.axis != softmax.x.rank - 1
            or softmax.x.shape != weights.value.shape
        ):
            continue
        x, mask = softmax.x, None
        if (masking := x.sole_producer(ops.Where)) and _is_very_low(masking.y):
            x, mask = masking.x, masking.condition
        if (zeroing and zeroing.condition is not mask) or x.shape != softmax.x.shape:
            continue
        if scores := _scores(_View(x, weights.letters)):
            b.relabel = True
            return _Layout(b, weights).attend(scores, value, mask, bool(zeroing), result)
    return None


def _is_very_low(value: Value) -> bool:
    return (number := literal(value)) is not None and number <= _MASKED


def _is_private(view: _View) -> bool:
    """Whether nothing else reads the value, in this or in another order."""
    transpose = view.value.producer(ops.Transpose)
    return view.value.user_count == 1 and (not transpose or _is_private(_View(transpose.x, "")))


def _factors(op: Op | None, letters: str, summed: str) -> Iterator[tuple[_View, ...]]:
    """The operands of a product that sums over one axis, in both orders."""
    if isinstance(op, ops.MatMul) and op.x.rank == op.y.rank:
        terms = [letters[:-1] + summed, letters[:-2] + summed + letters[-1]]
    elif isinstance(op, ops.Einsum) and len(op.values) == 2:
        inputs, _, output = op.equation.partition("->")
        left, right = inputs.split(",")
        inner = set(left + right) - set(output)
        if len(inner) != 1 or not inner <= set(left) & set(right):
            return
        names = str.maketrans(output + inner.pop(), letters + summed)
        terms = [left.translate(names), right.translate(names)]
    else:
        return
    yield from permutations(map(_View, op.operands, terms))


def _scores(view: _View, depth: int = 4) -> _Scores | None:
    if not (depth and _is_private(view)):
        return None
    op = view.value.producer(Op)
    if scaled := _scaling(view.value):
        x, factor = scaled
        inner = _scores(_View(x, view.letters), depth - 1)
        return inner and inner._replace(
            scale=inner.scale * factor, bias_scale=inner.bias_scale * factor
        )
    if isinstance(op, ops.Add):
        for x, bias in permutations(op.operands):
            inner = (
                _scores(_View(x, view.letters), depth - 1) if x.shape == view.value.shape else None
            )
            if inner and inner.bias is None:
                return inner._replace(bias=bias, bias_scale=1.0)
        return None
    product = view.untransposed()
    for query, key in _factors(product.value.producer(Op), product.letters, _FEATURES):
        if _KEYS in key.letters and _KEYS not in query.letters:
            (query, first), (key, second) = _unscaled(query), _unscaled(key)
            return _Scores(query, key, first * second)
    return None


def _scaling(value: Value) -> tuple[Value, float] | None:
    """The operand and the positive number that it is multiplied by."""
    op = value.sole_producer(ops.Mul) or value.sole_producer(ops.Div)
    for x, other in list(permutations(op.operands))[: 1 + isinstance(op, ops.Mul)] if op else ():
        if (number := literal(other)) and number > 0 and x.shape == value.shape:
            return x, number if isinstance(op, ops.Mul) else 1 / number
    return None


def _unscaled(view: _View) -> tuple[_View, float]:
    view = view.untransposed()
    x, factor = _scaling(view.value) or (view.value, 1.0)
    return _View(x, view.letters).untransposed(), factor


class _Layout:
    """Takes values from the axes of the weights to (batch, heads, length, size), and back."""

    def __init__(self, b: Rewriter, weights: _View) -> None:
        self._b = b
        self._weights = weights
        self._batch, self._heads = weights.letters[0], weights.letters[1:-2]
        self._rows = weights.letters[-2]

    def attend(
        self, scores: _Scores, value: _View, mask: Value | None, zeroes: bool, result: _View
    ) -> Value | None:
        b, columns = self._b, "".join(set(result.letters) - set(self._weights.letters))
        key, value = scores.key, value.untransposed()
        fewer = self._unrepeated(key), self._unrepeated(value)
        if fewer[0].size(self._heads) == fewer[1].size(self._heads):
            key, value = fewer
        if len(columns) != 1 or not self._fits(scores.query, key, value):
            return None
        bias = scores.bias and self._like_scores(scores.bias)
        if bias and scores.bias_scale != 1:
            bias = b.mul(bias, scores.bias_scale)
        if mask:
            mask = self._like_scores(narrowed(b, mask))
            bias = b.add(bias, mask_as_bias(b, mask)) if bias else mask_as_bias(b, mask)
        attention = ops.Attention(
            self._arranged(scores.query, self._rows + _FEATURES),
            self._arranged(key, _KEYS + _FEATURES),
            self._arranged(value, _KEYS + columns),
            bias,
            scale=scores.scale,
        )
        y = b.emit(attention)
        y = b.mul(y, rows_with_a_key(b, mask)) if mask and zeroes else y
        letters = self._weights.letters[:-1] + columns
        y = b.reshape(y, list(map(result.size, letters)))
        return b.transpose(y, map(letters.index, result.letters))

    def _fits(self, query: _View, key: _View, value: _View) -> bool:
        """The query has every head, and the other two have the same leading run of them."""
        whole, leading = self._weights, self._batch + self._heads
        if whole.value.rank < 3 or self._rows in key.letters + value.letters:
            return False
        if any(query.size(c) != whole.size(c) for c in leading + self._rows):
            return False
        if any(key.size(c) != value.size(c) for c in leading + _KEYS):
            return False
        shared = [key.size(c) != whole.size(c) for c in self._heads]
        later = self._heads[shared.index(True) + 1 :] if any(shared) else ""
        is_fixed = all(isinstance(whole.size(c), int) for c in self._heads)
        has_batch = all(key.size(c) == whole.size(c) for c in self._batch + _KEYS)
        return is_fixed and has_batch and all(key.size(c) == 1 for c in later)

    def _unrepeated(self, view: _View) -> _View:
        """A key or a value as it was before each head was copied for its group."""
        if len(self._heads) != 1 or self._heads not in view.letters:
            return view
        axis, shape = view.letters.index(self._heads), view.value.shape
        merge = view.value.producer(ops.Reshape)
        copies = merge and (merge.x.producer(ops.Tile) or merge.x.producer(ops.BroadcastTo))
        if not (merge and copies) or merge.x.rank != len(shape) + 1:
            return view
        before, groups, after = shape[:axis], merge.x.shape[axis], shape[axis + 1 :]
        spaced = (*before, groups, 1, *after)
        if copies.x.shape != spaced or merge.x.shape != (
            *before,
            groups,
            shape[axis] // groups,
            *after,
        ):
            return view
        return _View(self._b.reshape(copies.x, (*before, groups, *after)), view.letters)

    def _arranged(self, view: _View, last: str) -> Value:
        order = [c for c in self._batch + self._heads + last if c in view.letters]
        x = self._b.transpose(view.value, map(view.letters.index, order))
        heads = dims.product(map(view.size, self._heads))
        return self._b.reshape(x, (view.size(self._batch), heads, *map(view.size, last)))

    def _like_scores(self, x: Value) -> Value:
        b, whole = self._b, self._weights.value.shape
        batch, *heads, rows, keys = (1,) * (len(whole) - x.rank) + x.shape
        if any(size != 1 for size in heads):
            heads = list(whole[1:-2])
            x = b.broadcast_to(x, (batch, *heads, rows, keys))
        return b.reshape(x, (batch, dims.product(heads), rows, keys))
