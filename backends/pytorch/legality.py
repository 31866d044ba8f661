"""Which ops PyTorch can spell as they are, and how the rest are rewritten."""

from __future__ import annotations

from dataclasses import replace

from irgraph import ops
from irgraph.backends.common.lowerings import plain_cumsum
from irgraph.backends.pytorch.layers import torch_layer
from irgraph.backends.pytorch.ops import SPELLINGS
from irgraph.backends.pytorch.ops.networks import interpolation_mode
from irgraph.backends.pytorch.ops.sequences import ACTIVATIONS
from irgraph.ir import dims
from irgraph.ir.axes import channels_first
from irgraph.ir.graph import Value
from irgraph.ir.op import Op
from irgraph.ir.types import DType
from irgraph.ops.movement import slice_extent
from irgraph.transform.rewriting import Replacement, Rewriter, RuleFunction

# PyTorch stores and converts these, but has next to no kernels for them.
_STORAGE_ONLY = frozenset({DType.U16, DType.U32, DType.U64})
_NEEDS_NO_KERNEL = (ops.Cast, ops.Relabel, ops.Reshape, ops.Transpose, ops.Concat, ops.Scan)
_LACKS_HALF = (ops.Fourier, ops.LRN, ops.AveragePool)


def objection(op: Op) -> str | None:
    if isinstance(op, ops.Constant):
        return None
    if type(op) not in SPELLINGS:
        return f"PyTorch has no {op.mnemonic}"
    if dtype := _lacking_dtype(op):
        return f"PyTorch has no {op.mnemonic} for {dtype}"
    if isinstance(op, ops.Spatial) and op.layout != channels_first(op.x.rank):
        return "PyTorch needs the channels first"
    return None if _fits(op) else f"PyTorch has no {op.mnemonic} with these options"


def _lacking_dtype(op: Op) -> DType | None:
    lacking = _STORAGE_ONLY | ({DType.F16} if isinstance(op, _LACKS_HALF) else set())
    dtypes = () if isinstance(op, _NEEDS_NO_KERNEL) else (value.dtype for value in op.operands)
    return next((dtype for dtype in dtypes if dtype in lacking), None)


def _fits(op: Op) -> bool:
    match op:
        case ops.BatchNorm():
            return torch_layer(op) is not None
        case ops.LRN():
            return op.size % 2 == 1  # PyTorch puts the odd channel on the other side.
        case ops.ReduceMean():
            return op.x.dtype.is_float
        case ops.CumSum():
            return not (op.exclusive or op.reverse)
        case ops.Slice():
            return all(
                step > 0 or (*ends, step) == (None, None, -1) for _, *ends, step in op.ranges
            )
        case ops.Pad() if op.mode != "constant":
            is_spatial = 3 <= op.x.rank <= 5 and op.pads[:2] == ((0, 0), (0, 0))
            return is_spatial and op.mode != "symmetric" and op.x.dtype.is_float
        case ops.Resize():
            return interpolation_mode(op) is not None
        case ops.RNN() | ops.GRU() | ops.LSTM():
            return torch_layer(op) is not None and set(op.activations) <= set(ACTIVATIONS)
    return True


def widen_operands(op: Op, b: Rewriter) -> Replacement:
    """Compute in a wider type, which holds every value of the one that PyTorch lacks."""
    narrow = _lacking_dtype(op)
    if narrow is None or narrow is DType.U64:
        return None
    wide = DType.F32 if narrow.is_float else DType.I64
    results = b.emit_all(op.map_operands(lambda v: b.cast(v, wide) if v.dtype is narrow else v))
    return [b.cast(new, old.dtype) for new, old in zip(results, b.node.results, strict=True)]


def reverse_before_slicing(op: ops.Slice, b: Rewriter) -> Value:
    """PyTorch has no negative steps."""
    x = op.x
    for axis, start, stop, step in op.ranges:
        if step < 0:
            first, count = slice_extent(x.shape[axis], start, stop, step)
            skipped = x.shape[axis] - 1 - first
            start, stop = skipped, None if stop is None else skipped - count * step
            x = b.slice(x, axis, step=-1)
        x = b.slice(x, axis, start, stop, abs(step))
    return x


def normalize_as_sequence(op: ops.BatchNorm, b: Rewriter) -> Replacement:
    """PyTorch's layers take two to five axes."""
    if 2 <= op.x.rank <= 5:
        return None
    shape = op.x.shape
    before, after = dims.product(shape[: op.axis]), dims.product(shape[op.axis + 1 :])
    x = b.reshape(op.x, (before, shape[op.axis], after))
    return b.reshape(b.emit(replace(op, x=x, axis=1)), shape)


LOWERINGS: tuple[RuleFunction, ...] = (
    widen_operands,
    reverse_before_slicing,
    plain_cumsum,
    normalize_as_sequence,
)
