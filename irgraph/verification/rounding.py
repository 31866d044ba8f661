"""How far rounding alone can move each element of an output.

The graph is evaluated with a little noise wherever a runtime may round in its own way. Each pattern
of noise is used with both signs, so an element that lies near a step is seen on both sides of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from irgraph import ops
from irgraph.errors import RunError
from irgraph.ir.evaluation import evaluate_op, nested_evaluator, trace
from irgraph.ir.graph import Graph, Value
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array

_PATTERNS = 4
_SPARE_BITS = 8
_DITHER = 1 / 8
"""How near to the middle between two levels, in steps, an integer kernel may round either way."""
# Runtimes approximate these to within a distance, not a share, of the result.
_APPROXIMATED = (
    *(ops.Sigmoid, ops.Tanh, ops.Erf, ops.Softplus, ops.Elu, ops.Selu, ops.Gelu, ops.Swish),
    *(ops.Sin, ops.Cos, ops.Log, ops.Mish, ops.Recurrent, ops.Scan),
)


class RoundingNoise:
    """For one set of inputs. Nothing is evaluated until it is asked for."""

    def __init__(self, graph: Graph, inputs: Sequence[Array]) -> None:
        self._graph = graph
        self._inputs = inputs
        self._outputs = cache(self._evaluate)

    def spreads(self, output: int, level: float) -> Iterator[Array]:
        """Ever better estimates of how far each element moves, if each op errs by this share."""
        spread: Array = np.zeros(())
        with suppress(RunError):
            for pattern in range(_PATTERNS):
                high, low = (self._outputs(pattern, sign * level)[output] for sign in (1, -1))
                if high.shape == low.shape == (spread.shape or high.shape):
                    with np.errstate(invalid="ignore"):
                        spread = np.fmax(spread, np.abs(high.astype(np.float64) - low))
                    yield spread

    def _evaluate(self, pattern: int, level: float) -> list[Array]:
        rng = np.random.default_rng(pattern)

        def disturbed(array: Array, floor: float = 0, always: bool = False) -> Array:
            if array.dtype.kind != "f":
                return array
            noise = level * (2 * rng.random(array.shape, np.float32) - 1) * (np.abs(array) + floor)
            kept = ~np.isfinite(array) | (False if floor or always else _looks_exact(array))
            return np.where(kept, array, array + noise).astype(array.dtype)

        def dithered(op: ops.Quantize | ops.FakeQuant, env: Env) -> Env:
            x, step = env[op.x], env[op.scale] if isinstance(op, ops.Quantize) else op.scale
            if isinstance(op, ops.Quantize) and op.axis is not None:
                step = np.reshape(step, (-1,) + (1,) * (x.ndim - 1 - op.axis))
            noise = np.sign(level) * rng.uniform(-_DITHER, _DITHER, x.shape) * step
            arrays = {value: env[value] for value in op.operands}
            return Env(arrays | {op.x: (x + noise).astype(x.dtype)}, env.symbols)

        last = list(map(last_rounding, self._graph.outputs))

        def evaluate_nested(op: Op, env: Env) -> tuple[Array, ...]:
            if isinstance(op, ops.Quantize | ops.FakeQuant):
                env = dithered(op, env)
            return evaluate_op(op, env)

        def evaluate(op: Op, env: Env) -> tuple[Array, ...]:
            if isinstance(op, ops.Movement | ops.Cast) or not op.operands:
                return evaluate_op(op, env)
            if isinstance(op, ops.Quantize | ops.FakeQuant):
                return evaluate_op(op, env if op in last else dithered(op, env))
            if not isinstance(op, ops.Elementwise):
                # A sum errs by a share of its terms, which may be far larger than the result.
                env = Env({x: disturbed(env[x]) for x in op.operands}, env.symbols)
            floor = isinstance(op, _APPROXIMATED)
            # An average of exact numbers may look exact by luck alone.
            averages = isinstance(op, ops.Resize | ops.AveragePool | ops.ReduceMean)
            with nested_evaluator(evaluate_nested if op.regions else None):
                results = evaluate_op(op, env)
            return tuple(disturbed(np.asarray(y), floor, averages) for y in results)

        with np.errstate(all="ignore"):
            values = trace(self._graph, self._inputs, {}, evaluate)
            outputs = {value: array for value, array in values if value.is_output}
        return [outputs[value] for value in self._graph.outputs]


def last_rounding(output: Value) -> ops.Quantize | ops.FakeQuant | None:
    """The op on whose grid an output lies, if it does lie on one."""
    op = output.producer(Op)
    while isinstance(op, ops.Dequantize | ops.Rearrangement):
        op = op.x.producer(Op)
    return op if isinstance(op, ops.Quantize | ops.FakeQuant) else None


def _looks_exact(array: Array) -> Array:
    """Numbers with few digits, such as pixels and their halves, were not rounded by anyone."""
    single = np.asarray(array, np.float32)
    if array.dtype == np.float16:
        return np.asarray(single * 2 == np.round(single * 2))
    return np.asarray(single.view(np.uint32) % (1 << _SPARE_BITS) == 0)
