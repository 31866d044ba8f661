"""The library functions that take functions: branches and loops.

Each takes a builder, a way to call a function with another builder, and then its own arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.functions.arguments import as_tensor
from irgraph.frontends.keras.model.trees import flatten, map_leaves
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder

Call: TypeAlias = Callable[..., Any]
"""From a builder, a function and its arguments to the function's result."""


def _tensors(b: Builder, tree: Any) -> list[Value]:
    return [as_tensor(b, leaf) for leaf in flatten(tree)]


def _arranged(tree: Any, values: Sequence[Value]) -> Any:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)


def _choose(b: Builder, condition: Value, *branches: Callable[[Builder], Any]) -> Any:
    trees = []

    def run(branch: Callable[[Builder], Any], body: Builder) -> list[Value]:
        trees.append(branch(body))
        return _tensors(body, trees[-1])

    results = b.cond(condition, *(partial(run, branch) for branch in branches))
    return _arranged(trees[0], results)


def _cond(b: Builder, call: Call, pred: Any, true_fn: Any, false_fn: Any) -> Any:
    return _choose(b, as_tensor(b, pred), lambda t: call(t, true_fn), lambda e: call(e, false_fn))


def _switch(b: Builder, call: Call, index: Any, branches: Sequence[Any], *operands: Any) -> Any:
    """An index beyond either end takes the branch at that end."""
    chosen = as_tensor(b, index)

    def among(numbers: range, body: Builder) -> Any:
        if len(numbers) <= 1:
            return call(body, branches[numbers[0]], *operands)
        middle = len(numbers) // 2
        halves = (partial(among, half) for half in (numbers[:middle], numbers[middle:]))
        return _choose(body, body.less(chosen, numbers[middle]), *halves)

    return among(range(len(branches)), b)


def _repeat(b: Builder, test: Call, step: Call, start: Any, limit: Any) -> Any:
    """`test` and `step` take a builder and a tree like `start`. A turn is counted beside it."""

    def goes_on(body: Builder, states: Sequence[Value]) -> Value:
        running = as_tensor(body, test(body, _arranged(start, states[1:])))
        if limit is None:
            return running
        most = body.cast(as_tensor(body, limit), states[0].dtype)
        return body.binary(ops.And, running, body.less(states[0], most))

    def turn(body: Builder, states: Sequence[Value]) -> list[Value]:
        updated = step(body, _arranged(start, states[1:]))
        return [body.add(states[0], 1), *_tensors(body, updated)]

    return _arranged(start, b.while_loop(goes_on, turn, _tensors(b, [0, start]))[1:])


def _while_loop(
    b: Builder, call: Call, cond: Any, body: Any, loop_vars: Any, maximum_iterations: Any = None
) -> Any:
    is_several = isinstance(loop_vars, list | tuple)
    start = tuple(loop_vars) if is_several else (loop_vars,)
    test, step = (lambda b, now: call(b, cond, *now)), (lambda b, now: call(b, body, *now))
    last = _repeat(b, test, step, start, maximum_iterations)
    return last if is_several else last[0]


def _tf_while_loop(
    b: Builder, call: Call, cond: Any, body: Any, loop_vars: Any, *, maximum_iterations: Any = None
) -> Any:
    if len(loop_vars) == 1:
        raise UnsupportedError(
            "what a loop of one variable gives differs between TensorFlow's modes"
        )
    return type(loop_vars)(_while_loop(b, call, cond, body, loop_vars, maximum_iterations))


def _fori_loop(b: Builder, call: Call, lower: Any, upper: Any, body_fun: Any, init_val: Any) -> Any:
    def test(body: Builder, now: Sequence[Any]) -> Value:
        return body.less(now[0], as_tensor(body, upper, now[0].dtype))

    def step(body: Builder, now: Sequence[Any]) -> Any:
        return body.add(now[0], 1), call(body, body_fun, *now)

    return _repeat(b, test, step, (lower, init_val), None)[1]


CONTROL_FLOW: Mapping[str, Callable[..., Any]] = {
    "ops.cond": _cond,
    "tf.cond": _cond,
    "ops.switch": _switch,
    "ops.while_loop": _while_loop,
    "tf.while_loop": _tf_while_loop,
    "ops.fori_loop": _fori_loop,
}
