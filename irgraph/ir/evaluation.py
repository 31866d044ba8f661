"""The reference evaluation of a graph, with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from irgraph.errors import RunError
from irgraph.ir.dims import FreeSize
from irgraph.ir.graph import Graph, Value
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array

Feed = ArrayLike | Mapping[str, ArrayLike]


def evaluate(graph: Graph, *inputs: Feed) -> list[Array]:
    """The graph's outputs. Give an array for each input, or one mapping by name."""
    return run(graph, bind_inputs(graph, inputs), {})


def bind_inputs(graph: Graph, inputs: Sequence[Feed]) -> list[Array]:
    """A user's inputs as arrays of the graph's types, in the graph's order."""
    names = graph.input_names
    given = _by_position(names, inputs)
    if len(given) != len(names):
        raise RunError(f"the model takes {len(names)} inputs {list(names)}, not {len(given)}")
    arrays = [np.asarray(data) for data in given]
    symbols: dict[str, int] = {}
    for value, array in zip(graph.inputs, arrays, strict=True):
        _bind_symbols(value, array, symbols)
    for value, array in zip(graph.inputs, arrays, strict=True):
        if array.shape != Env({}, symbols).shape(value.shape):
            raise _misfit(value, array)
    return [_converted(value, array) for value, array in zip(graph.inputs, arrays, strict=True)]


def _by_position(names: Sequence[str], inputs: Sequence[Feed]) -> Sequence[object]:
    match inputs:
        case [Mapping() as named]:
            if set(named) != set(names):
                raise RunError(f"the model's inputs are {list(names)}, not {list(named)}")
            return [named[name] for name in names]
        case [list() | tuple() as items] if len(items) == len(names) and all(
            isinstance(item, np.ndarray | np.generic) for item in items
        ):
            return items
    return inputs


def _converted(value: Value, array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        converted = value.dtype.convert(array)
    if not value.dtype.is_float and not np.array_equal(converted, array):
        raise RunError(f"input {value.name} holds numbers that do not fit {value.dtype}")
    return converted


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
    evaluate_op: Callable[[Op, Env], tuple[Array, ...]] = evaluate_op,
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
    kept = {value: array for value, array in trace(graph, inputs, symbols) if value.is_output}
    return [kept[value] for value in graph.outputs]
