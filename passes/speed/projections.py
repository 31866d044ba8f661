"""Giving a Dense the constants that follow it behind reshapes, as they do in attention."""

from collections.abc import Iterable
from dataclasses import replace

from irgraph import DType, Op, RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.ir import dims
from irgraph.passes.affine import is_moderate, sole_linear_producer
from irgraph.passes.dense import FormLayers
from irgraph.passes.movement import merge_reshapes

# From the scores of attention back to its query: a product, and a few rearrangements.
_LONGEST_WAY = 6


class FoldIntoProjections(RewritePass):
    """Move the attention scale, and biases added to split heads, into the Dense before them."""

    def rules(self) -> Iterable[RuleFunction]:
        own = _einsum_to_dense, _keep_rows_apart, _attach_split_bias, _absorb_factor
        return *own, merge_reshapes, *FormLayers().rules()


def _einsum_to_dense(op: ops.Einsum, b: Rewriter) -> Value | None:
    """A product of the last axes with a constant, as the heads of attention are made and joined."""
    if len(op.values) != 2 or not ops.all_constant(op.values[1]) or not b.result.dtype.is_float:
        return None
    (x, weight), (inputs, _, output) = op.values, op.equation.partition("->")
    left, right = inputs.split(",")
    rows = "".join(letter for letter in left if letter not in right)
    summed, columns = left[len(rows) :], output[len(rows) :]
    is_plain = left.startswith(rows) and output.startswith(rows) and not set(summed) & set(output)
    if not (rows and summed and is_plain and sorted(right) == sorted(summed + columns)):
        return None
    ordered = b.transpose(weight, map(right.index, summed + columns))
    shape = [dims.product(ordered.shape[: len(summed)]), dims.product(ordered.shape[len(summed) :])]
    b.relabel = True
    merged = b.reshape(x, (*x.shape[: len(rows)], shape[0]))
    return b.reshape(b.emit(ops.Dense(merged, b.reshape(ordered, shape))), b.result.shape)


def _keep_rows_apart(op: ops.Dense, b: Rewriter) -> Value | None:
    """Dense takes any number of leading axes, which TensorFlow and Einsum first merge into one."""
    merge = op.x.producer(ops.Reshape)
    if merge is None or merge.x.rank <= op.x.rank or merge.x.shape[-1] != op.x.shape[-1]:
        return None
    if not all(isinstance(user.op, ops.Reshape) for user in b.result.users):
        return None
    return b.reshape(b.emit(replace(op, x=merge.x)), b.result.shape)


def _attach_split_bias(op: ops.Add, b: Rewriter) -> Value | None:
    split = op.x.sole_producer(ops.Reshape)
    dense = split and sole_linear_producer(split.x)
    if not (split and isinstance(dense, ops.Dense) and ops.all_constant(op.y)):
        return None
    heads = split.shape[split.x.rank - 1 :]
    if not heads or dims.product(heads) != split.x.shape[-1] or b.result.shape != split.shape:
        return None
    if not _is_single(op.x) or any(size != 1 for size in op.y.shape[: -len(heads)]):
        return None
    bias = b.reshape(b.broadcast_to(b.reshape(op.y, op.y.shape[-len(heads) :]), heads), [-1])
    b.origin = split.x.node.origin if split.x.node else None
    biased = b.emit(replace(dense, bias=b.add(dense.bias, bias) if dense.bias else bias))
    return b.reshape(biased, split.shape)


def _absorb_factor(op: ops.Mul | ops.Div, b: Rewriter) -> Value | None:
    swapped = isinstance(op, ops.Mul) and ops.all_constant(op.x)
    x, constant = (op.y, op.x) if swapped else (op.x, op.y)
    number = ops.constant_scalar(constant)
    if not (number and is_moderate(number) and _is_single(x) and x.shape == b.result.shape):
        return None
    return _scaled(b, x, number if isinstance(op, ops.Mul) else 1 / number, _LONGEST_WAY)


def _scaled(b: Rewriter, value: Value, factor: float, steps: int) -> Value | None:
    """The value times the factor, if some Dense on the way to it can do that for nothing."""
    op = value.sole_producer(Op) if steps else None
    changed: Op | None = None
    if isinstance(op, ops.Dense) and ops.all_constant(op.weight, op.bias):
        bias = op.bias and b.mul(op.bias, factor)
        changed = replace(op, weight=b.mul(op.weight, factor), bias=bias)
    elif isinstance(op, ops.Rearrangement | ops.MatMul):
        if x := _scaled(b, op.x, factor, steps - 1):
            changed = replace(op, x=x)
    elif isinstance(op, ops.Einsum):
        for index, operand in enumerate(op.values):
            if x := _scaled(b, operand, factor, steps - 1):
                changed = replace(op, values=(*op.values[:index], x, *op.values[index + 1 :]))
                break
    if changed is None or value.node is None:
        return None
    b.origin = value.node.origin
    return b.emit(changed)


def _is_single(value: Value) -> bool:
    """Folding would change the rounding that a half-precision model was made with."""
    return value.dtype in (DType.F32, DType.F64)
