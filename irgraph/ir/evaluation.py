"""The reference evaluation of a graph, with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import ArrayLike

from irgraph.errors import RunError, listed
from irgraph.ir.dims import FreeSize
from irgraph.ir.graph import Graph, Value
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array, DType

Feed = ArrayLike | Mapping[str, ArrayLike]
Evaluator = Callable[[Op, Env], tuple[Array, ...]]

_NESTED_EVALUATOR: ContextVar[Evaluator | None] = ContextVar("nested_evaluator", default=None)
_TURNS_LEFT: ContextVar[Iterator[int] | None] = ContextVar("turns_left", default=None)


def evaluate(graph: Graph, *inputs: Feed) -> list[Array]:
    """The graph's outputs. Give an array for each input, or one mapping by name."""
    return run(graph, bind_inputs(graph, inputs), {})


def bind_inputs(graph: Graph, inputs: Sequence[Feed]) -> list[Array]:
    """A user's inputs as arrays of the graph's types, in the graph's order."""
    names = graph.input_names
    given = _by_position(graph, inputs)
    if len(given) != len(names):
        raise RunError(f"the model takes {len(names)} inputs ({listed(names)}), not {len(given)}")
    arrays = [np.asarray(data) for data in given]
    symbols: dict[str, int] = {}
    for value, array in zip(graph.inputs, arrays, strict=True):
        _bind_symbols(value, array, symbols)
    for value, array in zip(graph.inputs, arrays, strict=True):
        if array.shape != Env({}, symbols).shape(value.shape):
            raise _misfit(value, array)
    return [_converted(value, array) for value, array in zip(graph.inputs, arrays, strict=True)]


def _by_position(graph: Graph, inputs: Sequence[Feed]) -> Sequence[object]:
    """A state that is left out has its initial value."""
    names = graph.input_names
    own = [name for name in names if name not in graph.states]

    def completed(named: Mapping[str, object]) -> list[object]:
        return [named[n] if n in named else graph.states[n].initial.load() for n in names]

    given: Sequence[object] = inputs
    match inputs:
        case [Mapping() as named]:
            if not set(own) <= set(named) <= set(names):
                raise RunError(f"the model's inputs are {listed(names)}, not {listed(named)}")
            return completed(named)
        case [list() | tuple() as items] if len(items) in (len(names), len(own)) and all(
            isinstance(item, np.ndarray | np.generic) for item in items
        ):
            given = items
    return completed(dict(zip(own, given, strict=True))) if len(given) == len(own) else given


def _converted(value: Value, array: Array) -> Array:
    if value.dtype is DType.STRING:
        return _texts(value, array)
    if array.dtype.kind in "SU":
        raise RunError(f"input {value.name} holds text, not numbers of type {value.dtype}")
    with np.errstate(invalid="ignore"):
        converted = value.dtype.convert(array)
    if not value.dtype.is_float and not np.array_equal(converted, array):
        raise RunError(f"input {value.name} holds numbers that do not fit {value.dtype}")
    return converted


def _texts(value: Value, array: Array) -> Array:
    try:
        texts = [x.decode() if isinstance(x, bytes) else x for x in array.ravel().tolist()]
    except UnicodeDecodeError:
        raise RunError(f"input {value.name} holds bytes that are not UTF-8") from None
    if not all(isinstance(text, str) for text in texts):
        raise RunError(f"input {value.name} must hold strings")
    return np.array(texts, object).reshape(array.shape)


def _misfit(value: Value, array: Array) -> RunError:
    return RunError(f"input {value.name} must be {value.type}, but has shape {list(array.shape)}")


def _bind_symbols(value: Value, array: Array, symbols: dict[str, int]) -> None:
    if array.ndim != value.rank:
        raise _misfit(value, array)
    for size, actual in zip(value.shape, array.shape, strict=True):
        if isinstance(size, FreeSize) and size.name:
            symbols.setdefault(size.name, actual)


def evaluate_op(op: Op, env: Env) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):
        results = op.evaluate(env)
    return results if isinstance(results, tuple) else (results,)


def trace(
    graph: Graph,
    inputs: Sequence[Array],
    outer_symbols: Mapping[str, int],
    evaluate_op: Evaluator = evaluate_op,
) -> Iterator[tuple[Value, Array]]:
    """Every value with its numbers, in order. Each is kept only while it has readers to come."""
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    symbols = dict(outer_symbols)
    for value, array in arrays.items():
        _bind_symbols(value, array, symbols)
    yield from list(arrays.items())
    env = Env(arrays, symbols)
    readers_left: dict[Value, int] = {}
    for node in graph:
        try:
            results = evaluate_op(node.op, env)
        except (ValueError, IndexError) as error:
            raise RunError(f"{node} fails on these inputs: {error}") from error
        for value, result in zip(node.results, results, strict=True):
            arrays[value] = array = value.dtype.convert(result)
            if node.op.defined_symbols:
                _bind_symbols(value, array, symbols)
            if array.shape != (expected := env.shape(value.shape)):
                raise RunError(f"{node} gives the shape {list(array.shape)}, not {list(expected)}")
            yield value, array
        for operand in set(node.op.operands):
            readers_left[operand] = readers_left.get(operand, operand.user_count) - 1
            if readers_left[operand] == 0:
                del arrays[operand]


def run(graph: Graph, inputs: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]:
    """The outputs for inputs that are known to fit."""
    values = trace(graph, inputs, symbols, _NESTED_EVALUATOR.get() or evaluate_op)
    kept = {value: array for value, array in values if value.is_output}
    return [kept[value] for value in graph.outputs]


@contextmanager
def nested_evaluator(evaluator: Evaluator | None) -> Iterator[None]:
    """Use it for the ops in the bodies of the loops and branches that are evaluated."""
    token = _NESTED_EVALUATOR.set(evaluator)
    try:
        yield
    finally:
        _NESTED_EVALUATOR.reset(token)


@contextmanager
def limited_turns(limit: int) -> Iterator[None]:
    """Raise `RunError` once the While loops that are evaluated pass this many turns."""
    token = _TURNS_LEFT.set(iter(range(limit)))
    try:
        yield
    finally:
        _TURNS_LEFT.reset(token)


def count_turn() -> None:
    turns = _TURNS_LEFT.get()
    if turns is not None and next(turns, None) is None:
        raise RunError("a loop does not end on these inputs")
