"""The user's calibration data: checked, cut into samples, and kept on disk."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import BufferedRandom
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from irgraph.activity import announce
from irgraph.errors import RunError, listed, shown
from irgraph.formats.npz import StoredArray, open_inputs
from irgraph.ir.evaluation import bind_inputs
from irgraph.ir.graph import Graph, Value
from irgraph.ir.types import Array
from irgraph.transform.specialising import is_batch


def temporary_file(owner: object) -> BufferedRandom:
    """A file that lasts as long as its owner."""
    file = tempfile.TemporaryFile(prefix="irgraph-")  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


class Spool:
    """Lists of arrays in a temporary file, so that memory does not grow with their number."""

    def __init__(self, records: Iterable[Sequence[Array]]) -> None:
        self._file = temporary_file(self)
        self._starts: list[int] = []
        for record in records:
            self._starts.append(self._file.tell())
            self._width = len(record)
            for array in record:
                np.save(self._file, array)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> list[Array]:
        self._file.seek(self._starts[index])
        return [np.load(self._file) for _ in range(self._width)]

    def spread(self, most: int | None) -> list[int]:
        """The positions of at most so many records, evenly spaced."""
        count = min(len(self), most or len(self))
        return [index * len(self) // count for index in range(count)]


def read_samples(calibration: object, graph: Graph) -> Spool:
    """The inputs for one run of the graph after another, each as small as the graph takes."""
    try:
        samples = Spool(_checked(_samples(calibration, graph), graph))
    except RunError as error:
        # Initial states would give ranges that suit only the first call.
        hint = "; give typical states too, as recorded from the float model" * bool(graph.states)
        raise RunError(f"calibration: {error}{hint}") from None
    if not samples:
        raise RunError("calibration: there are no samples")
    return samples


def as_one_batch(samples: Spool, graph: Graph, most: int) -> list[Array]:
    """A few of the samples joined, if the graph takes batches, or else the first."""
    chosen = [samples[index] for index in samples.spread(most)]
    if not all(value.rank and _has_free_batch(value, graph) for value in graph.inputs):
        return chosen[0]
    alike = [each for each in chosen if [*map(np.shape, each)] == [*map(np.shape, chosen[0])]]
    return [np.concatenate(arrays) for arrays in zip(*alike, strict=True)]


def _checked(samples: Iterable[list[Array]], graph: Graph) -> Iterator[list[Array]]:
    for index, sample in enumerate(samples):
        announce(f"Reading samples: {index + 1}")
        yield _bound(sample, graph, index)


def _bound(sample: list[Array], graph: Graph, index: int) -> list[Array]:
    for value, array in zip(graph.inputs, sample, strict=True):
        if array.dtype.kind == "f" and not (np.abs(array) <= np.finfo(np.float32).max).all():
            raise RunError(f"input {value.name} of sample {index} holds NaN or infinity")
    return bind_inputs(graph, [dict(zip(graph.input_names, sample, strict=True))])


def _samples(calibration: object, graph: Graph) -> Iterator[list[Array]]:
    if isinstance(calibration, str | os.PathLike):
        with open_inputs(Path(calibration), graph.input_names) as stored:
            yield from _split(stored, graph)
    elif _is_one_batch(calibration, graph):
        yield from _split(_arrays(calibration, graph), graph)
    elif isinstance(calibration, Iterable):
        for batch in calibration:
            yield from _split(_arrays(batch, graph), graph)
    else:
        raise RunError("give an .npz file, arrays, or an iterable of batches")


def _is_one_batch(data: object, graph: Graph) -> bool:
    if isinstance(data, list | tuple):
        return len(data) == len(graph.inputs) > 1 and all(map(_is_array, data))
    return isinstance(data, Mapping) or _is_array(data)


def _is_array(data: object) -> bool:
    return hasattr(data, "__array__")


def _arrays(batch: Any, graph: Graph) -> list[Array]:
    names = list(graph.input_names)
    if isinstance(batch, Mapping):
        if set(batch) != set(names):
            raise RunError(f"the model's inputs are {listed(names)}, not {listed(batch)}")
        batch = [batch[name] for name in names]
    elif not isinstance(batch, list | tuple):
        batch = [batch]
    if len(batch) != len(names):
        raise RunError(f"the model takes {listed(names)}, but a batch has {len(batch)} parts")
    arrays = [np.asarray(part) for part in batch]
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise RunError(f"input {name} is not given numbers")
    return arrays


def _split(batch: Sequence[Array | StoredArray], graph: Graph) -> Iterator[list[Array]]:
    """An input that holds a single sample serves for all."""
    counts = [_count(*pair, graph) for pair in zip(graph.inputs, batch, strict=True)]
    if len(set(counts) - {1}) > 1 and len({v.shape[:1] for v in graph.inputs}) == len(counts):
        counts = [1] * len(counts)  # The first axes are unrelated, so they are no batch.
    if len(set(counts) - {1}) > 1:
        sizes = dict(zip(graph.input_names, counts, strict=True))
        raise RunError(f"the inputs have different numbers of samples: {shown(sizes)}")
    total = max(set(counts) - {1}, default=1)
    columns = (_pieces(*each) for each in zip(graph.inputs, batch, counts, strict=True))
    return map(list, islice(zip(*columns, strict=False), total))


def _count(value: Value, array: Array | StoredArray, graph: Graph) -> int:
    """Samples lie along the batch axis, or along one more axis in front."""
    shape = array.shape
    wanted = shape[len(shape) - value.rank :]
    fits = len(shape) - value.rank in (0, 1) and all(
        size == have or not isinstance(size, int) or (at == 0 and len(shape) == value.rank)
        for at, (size, have) in enumerate(zip(value.shape, wanted, strict=True))
    )
    if fits and len(shape) > value.rank:
        return shape[0]
    if fits and not shape:
        return 1
    if fits and isinstance(size := value.shape[0], int):
        if size and shape[0] % size == 0:
            return shape[0] // size
    elif fits:
        return shape[0] if _has_free_batch(value, graph) else 1
    raise RunError(f"input {value.name} must be {value.type}, but has shape {list(shape)}")


def _has_free_batch(value: Value, graph: Graph) -> bool:
    """A lone free axis, as of a waveform, is a length; so is one that is used elsewhere too."""
    size = value.shape[0]
    elsewhere = any(size in other.shape[1:] for other in graph.inputs)
    has_company = any(other.rank > 1 and other.shape[0] == size for other in graph.inputs)
    return not isinstance(size, int) and is_batch(value, 0) and has_company and not elsewhere


def _pieces(value: Value, array: Array | StoredArray, count: int) -> Iterator[Array]:
    is_stacked = len(array.shape) > value.rank
    if count == 1:
        whole = array.whole() if isinstance(array, StoredArray) else array
        return repeat(whole[0] if is_stacked else whole)
    rows = map(np.asarray, array)
    if is_stacked:
        return rows
    return (np.stack(list(islice(rows, array.shape[0] // count))) for _ in range(count))
