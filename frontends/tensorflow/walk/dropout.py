"""Dropout whose rate is bound to 0: its mask is the same whatever the random numbers are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from irgraph import ops
from irgraph.errors import Refusal
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.frontends.tensorflow.scopes.scope import Failed, Item, Scope, failures_among
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

_REASON = (
    "random numbers cannot be compiled; if this is dropout, turn it off with --const, "
    "as in --const keep_prob=1 or --const is_training=false"
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Noise(Failed):
    """Random numbers in [low, high). They are refused unless their range decides a result."""

    shape: Shape
    dtype: DType
    low: float = 0.0
    high: float = 1.0


def random_uniform(scope: Scope, node: TFNode, inputs: Sequence[Item]) -> Failed:
    shape = scope.operand(inputs[0])
    sizes = ops.known_sizes(shape) if isinstance(shape, Value) else None
    dtype = node.attributes.get("dtype", DType.F32)
    if sizes is None or not isinstance(dtype, DType):
        return scope.failure(node, _REASON, inputs)
    return Noise((), Refusal(str(node), _REASON), shape=tuple(sizes.flat), dtype=dtype)


def through_noise(scope: Scope, node: TFNode, inputs: Sequence[Item]) -> Item | None:
    """The result of a node on noise and at most one number, if its range is enough to tell."""
    noise, *others = failures_among(inputs)
    rest = [scope.operand(item) for item in inputs if item is not noise]
    scalars = [ops.constant_scalar(v) for v in rest if isinstance(v, Value) and v.rank == 0]
    if not isinstance(noise, Noise) or others or len(scalars) != len(rest):
        return None
    match node.op, scalars:
        case "Add" | "AddV2", [float(shift)]:
            return replace(noise, low=noise.low + shift, high=noise.high + shift)
        case "Mul", [float(scale)] if scale > 0:
            return replace(noise, low=noise.low * scale, high=noise.high * scale)
        case "Floor", [] if noise.high <= noise.low // 1 + 1:
            return scope.b.full(noise.shape, noise.low // 1, noise.dtype)
        case "GreaterEqual", [float(rate)] if inputs[0] is noise and rate <= noise.low:
            return scope.b.full(noise.shape, True, DType.BOOL)
    return None
