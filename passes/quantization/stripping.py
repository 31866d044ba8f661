"""A plain float model from a quantised one."""

from collections.abc import Iterable

from irgraph import Op, RewritePass, Rewriter, RuleFunction, Value, ops
from irgraph.passes.quantization.grids import Grid


class StripQuantization(RewritePass):
    """Stop rounding activations. Inputs and outputs that are levels stay levels."""

    def rules(self) -> Iterable[RuleFunction]:
        return _strip_pair, _strip_fake, _spell_out


def _strip_pair(op: ops.Dequantize, b: Rewriter) -> Value | None:
    quantize = op.x.producer(ops.Quantize)
    if quantize is None:
        return None
    grid = Grid.of(op)
    if grid is not None and grid == Grid.of(quantize):
        return _activated(b, quantize.x, grid.low, grid.high)
    same = (op.scale, op.zero_point, op.axis) == (
        quantize.scale,
        quantize.zero_point,
        quantize.axis,
    )
    return quantize.x if same else None


def _strip_fake(op: ops.FakeQuant, b: Rewriter) -> Value:
    if ops.all_constant(op.x):
        return op.decompose(b)
    low, high = ((end - op.zero_point) * op.scale for end in (op.low, op.high))
    return _activated(b, op.x, low, high)


def _activated(b: Rewriter, x: Value, low: float, high: float) -> Value:
    """Converters drop a ReLU or ReLU6 before a grid that starts at zero, which clips for it."""
    stays_positive = isinstance(x.producer(Op), ops.Sigmoid | ops.Softmax | ops.HardSigmoid)
    return b.emit(ops.Clip(x, low, high)) if low == 0 and not stays_positive else x


def _spell_out(op: ops.Quantize | ops.Dequantize, b: Rewriter) -> Value | None:
    """What is left at the boundary is plain arithmetic."""
    is_paired = any(isinstance(user.op, ops.Dequantize) for user in b.result.users)
    return None if is_paired else op.decompose(b)
