"""Seeded inputs that fit a model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from irgraph import ops
from irgraph.errors import IRError, RunError
from irgraph.ir import dims
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.op import Env, Op
from irgraph.ir.types import Array, DType
from irgraph.ops.regions import Nesting
from irgraph.transform.specialising import is_batch, specialise

# What to try for a free size other than the batch: small and odd first, then the round numbers
# that networks with skip connections or large windows need.
_CANDIDATE_SIZES = (13, 18, 37, 46, 32, 64, 96, 128, 192, 256, 384, 512, 1024, 4096, 16000)
_SMALL_SIZES = (8, 6, 4, 3, 2, 1)
_BATCHES = (2, 3)
_INTEGER_RANGE = 10
_KNOWN_SHARE = 0.75
_ODD_WORDS = ("The", "it's", "Émile,", "x-ray!")


def seeded_samples(graph: Graph, seed: int) -> list[list[Array]]:
    """Two sets of inputs, of different sizes where sizes are free."""
    rng = np.random.default_rng(seed)
    return [_random_inputs(graph, sizes, rng) for sizes in _two_sizes(graph)]


def inputs_like(graph: Graph, inputs: Sequence[Array], seed: int) -> list[Array]:
    """Other inputs of the same shapes."""
    return _random_inputs(graph, sizes_of(graph, inputs), np.random.default_rng([seed, 1]))


def sizes_of(graph: Graph, inputs: Sequence[Array]) -> dict[str, int]:
    """The values that these inputs give to the free sizes."""
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    sources = graph.symbol_sources().items()
    return {name: arrays[value].shape[axis] for name, (value, axis) in sources if value in arrays}


def in_unit_interval(array: Array) -> Array:
    """Floats moved between 0 and 1, where logarithms and roots are defined. Indices stay."""
    if array.dtype.kind != "f" or np.array_equal(array, np.round(array)):
        return array
    return np.asarray(np.abs(array) / (1 + np.abs(array)))


def _random_inputs(graph: Graph, sizes: Mapping[str, int], rng: np.random.Generator) -> list[Array]:
    shape = Env({}, sizes).shape
    # A state of integers counts or points, and few numbers suit it.
    fixed = {n: s.initial for n, s in graph.states.items() if not s.initial.dtype.is_float}
    return [
        fixed[value.name].load()
        if value.name in fixed and value.type.static_shape is not None
        else _random_array(value, shape(value.shape), sizes, rng)
        for value in graph.inputs
    ]


def _random_array(
    value: Value, shape: tuple[int, ...], sizes: Mapping[str, int], rng: np.random.Generator
) -> Array:
    dtype = value.dtype
    data: Array
    if dtype.is_number and (keys := integer_keys(value)).size:
        unknown = rng.integers(0, _INTEGER_RANGE, shape)
        data = np.where(rng.random(shape) < _KNOWN_SHARE, rng.choice(keys, shape), unknown)
    elif (limit := index_limit(value, sizes)) is not None:
        largest = np.iinfo(dtype.numpy).max if dtype.is_integer else limit
        data = rng.integers(0, min(limit, largest + 1), shape)
    elif dtype is DType.STRING:
        data = _random_texts(value.graph, shape, rng)
    elif dtype.is_float:
        data = rng.standard_normal(shape)
    elif any(isinstance(node.op, ops.Dequantize) for node in value.users):
        data = rng.integers(np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max, shape)
    elif dtype.is_integer:
        divisions = (
            n.op for n in value.users if isinstance(n.op, ops.Div | ops.FloorDiv | ops.Mod)
        )
        least = int(any(division.y is value for division in divisions))
        data = rng.integers(least, 256 if dtype is DType.U8 else _INTEGER_RANGE, shape)
    else:
        data = rng.random(shape) < 0.75
    return np.asarray(data).astype(dtype.numpy)


def _random_texts(graph: Graph, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Words that the model knows and some that it does not; sentences, if it splits them."""
    found = [node.op for node in graph.walk()]
    if any(isinstance(op, ops.ParseNumbers) for op in found):
        return rng.integers(0, _INTEGER_RANGE, shape).astype(str)
    tables = (ops.constant_array(op.keys) for op in found if isinstance(op, ops.Lookup))
    known = [keys for keys in tables if keys is not None and keys.dtype == object]
    words = np.concatenate([_ODD_WORDS, *(rng.choice(keys, 12) for keys in known)])
    splits = any(isinstance(op, ops.SplitStrings) for op in found)
    lengths = rng.integers(1, 8 if splits else 2, shape)
    return np.reshape([" ".join(rng.choice(words, n)) for n in lengths.flat], shape)


def readers(value: Value) -> Iterator[tuple[Op, Value]]:
    """The ops that read the value or a moved or cast copy of it, each with what it reads."""
    pending = [value]
    for current in pending:
        for node in current.users:
            if isinstance(node.op, ops.Movement | ops.Cast) and node.result not in pending:
                pending.append(node.result)
            yield node.op, current


def integer_keys(value: Value) -> Array:
    """The numbers that the model's tables know, of those that look the input up."""
    tables = (ops.constant_array(op.keys) for op, _ in readers(value) if isinstance(op, ops.Lookup))
    known = [keys for keys in tables if keys is not None and keys.dtype.kind in "iu"]
    return np.concatenate([np.zeros(0, np.int64), *known], dtype=np.int64, casting="unsafe")


def index_limit(value: Value, sizes: Mapping[str, int]) -> int | None:
    """The length of the shortest table that the input selects from, if it is an index."""
    limits: list[int] = []
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        for node in current.users:
            lengths = (dims.substitute(n, sizes) for n in _indexed_lengths(node, current))
            limits += [length for length in lengths if isinstance(length, int) and length > 0]
            fresh = [result for result in _carriers(node, current) if result not in seen]
            seen.update(fresh)
            pending += fresh
    return min(limits) if limits and value.dtype is not DType.BOOL else None


def _indexed_lengths(node: Node, value: Value) -> dims.Shape:
    op = node.op
    if isinstance(op, ops.Gather | ops.GatherElements) and op.indices is value:
        return (op.x.shape[op.axis],)
    if isinstance(op, ops.GatherND) and op.indices is value and isinstance(value.shape[-1], int):
        return op.x.shape[op.batch_rank : op.batch_rank + value.shape[-1]]
    return ()


def _carriers(node: Node, value: Value) -> tuple[Value, ...]:
    """The values through which `node` may pass an index on."""
    op = node.op
    if isinstance(op, Nesting):
        return tuple(inner for operand, inner in op.passed_in if operand is value)
    if _indexed_lengths(node, value):
        return ()
    arithmetic = isinstance(op, ops.Elementwise) and node.result.dtype.is_integer
    return node.results if arithmetic or isinstance(op, ops.Movement | ops.Cast) else ()


def _two_sizes(graph: Graph) -> list[dict[str, int]]:
    sources = {name: at for name, at in graph.symbol_sources().items() if at[0].node is None}
    others = [name for name, at in sources.items() if not is_batch(*at)]
    fitting = (sizes for sizes in _assignments(others) if _fits(graph, sizes))
    found = list(itertools.islice(fitting, 2))
    samples: list[dict[str, int]] = []
    for sizes, batch in zip(found * 2, _BATCHES, strict=False):
        batched = (dict.fromkeys(sources, size) | sizes for size in (batch, 1))
        samples += itertools.islice((each for each in batched if _fits(graph, each)), 1)
    if not samples:
        raise RunError("no input sizes were found that fit the model; give inputs, or fix a shape")
    return samples


def _assignments(names: Sequence[str]) -> Iterator[dict[str, int]]:
    """Values to try. Unequal ones come first, since they expose a swap of axes."""
    if not names:
        yield {}
        return
    for size in _CANDIDATE_SIZES:
        step = 32 if size % 32 == 0 else 3
        yield {name: size + step * (index % 3) for index, name in enumerate(names)}
    yield from (dict.fromkeys(names, size) for size in (*_CANDIDATE_SIZES, *_SMALL_SIZES))


def _fits(graph: Graph, sizes: Mapping[str, int]) -> bool:
    """Whether the type rules hold with these sizes, and no tensor is left empty by them."""
    if not sizes:
        return True
    try:
        specialised = specialise(graph, sizes)
    except IRError:
        return False
    pairs = zip(graph, specialised, strict=True)
    return all(0 in old.result.shape or 0 not in new.result.shape for old, new in pairs)
