"""Reading the data of constants: written out, stored elsewhere, random or left open."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from irgraph.errors import ModelError
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType, TensorType
from irgraph.text.scanner import Scanner
from irgraph.text.sizes import TYPE_START, read_type
from irgraph.text.syntax import AbsentTensor

_MAX_GENERATED_ELEMENTS = 1 << 24
"""The most that `random` and repeated numbers may stand for, in one text."""

_KEY = re.compile(r"@([A-Za-z0-9_]+)")
_SEED = re.compile(r"\(([0-9]{1,9})\)")


class TensorReader:
    """Reads the tensors of one text, in which a key stands for one `Tensor` throughout."""

    def __init__(self, scanner: Scanner, stored: Mapping[str, Tensor] | None) -> None:
        self.arbitrary: set[Tensor] = set()
        """The tensors whose numbers the text leaves open: those written `any` or `random`."""
        self._scanner = scanner
        self._has_weights = stored is not None
        self._by_key = dict(stored or {})
        self._generated_elements = 0

    def read(self, implied: TensorType | None) -> Tensor:
        """`implied` is the type of the statement's result, which serves if none is given here."""
        scanner, start = self._scanner, self._scanner.position
        type = read_type(scanner) if TYPE_START.match(scanner.text, start) else implied
        if type is not None and type.static_shape is None:
            raise scanner.error(f"a constant cannot have the free sizes of {type}", start)
        key = scanner.match(_KEY)
        if key is None:
            return self._data(type)
        if scanner.accept("="):
            if key[1] in self._by_key:
                raise scanner.error(f"{key[0]} is defined twice", start)
            self._by_key[key[1]] = self._data(type)
        elif key[1] not in self._by_key:
            if self._has_weights:
                raise scanner.error(f"the weights have no tensor {key[0]}", start)
            self._by_key[key[1]] = self._absent(self._required(type, start), key[0], start)
        tensor = self._by_key[key[1]]
        if type is not None and (tensor.dtype, tensor.shape) != (type.dtype, type.shape):
            found = TensorType(tensor.dtype, tensor.shape)
            raise scanner.error(f"{key[0]} has the type {found}, not {type}", start)
        return tensor

    def _data(self, type: TensorType | None) -> Tensor:
        scanner, start = self._scanner, self._scanner.position
        if scanner.keyword("any"):
            tensor = self._absent(self._required(type, start), "a constant written any", start)
        elif (positive := scanner.keyword("positive")) or scanner.keyword("random"):
            given = scanner.match(_SEED)
            seed = int(given[1]) if given else len(self.arbitrary)
            type = self._required(type, start)
            shape = self._generated(type, start)
            load = partial(_random, type.dtype, shape, seed, positive)
            tensor = Tensor(type.dtype, shape, load, work=math.prod(shape))
        else:
            return self._written(type)
        self.arbitrary.add(tensor)
        return tensor

    def _written(self, type: TensorType | None) -> Tensor:
        start = self._scanner.position
        numbers: list[Any] = []
        nesting = self._elements(numbers)
        type = type or TensorType(_plainest_dtype(numbers), nesting)
        array = _exact_array(numbers, type.dtype)
        if array is None:
            raise self._scanner.error(f"a number here does not fit {type.dtype}", start)
        if nesting not in ((), type.shape, (type.size,)):
            message = f"numbers in the shape {list(nesting)} do not fill {type}"
            raise self._scanner.error(message, start)
        if nesting and array.size:
            return Tensor.holding(type.dtype, array.reshape(type.static_shape or ()))
        shape = self._generated(type, start)
        repeated = (
            np.broadcast_to(array[:1].reshape(()), shape) if array.size else array.reshape(shape)
        )
        return Tensor.holding(type.dtype, repeated, work=repeated.size)

    def _elements(self, numbers: list[Any]) -> tuple[int, ...]:
        """Append a number, or those of a nested list; give its shape."""
        scanner, start = self._scanner, self._scanner.position
        if scanner.peek("["):
            rows = scanner.items("[", "]", lambda: self._elements(numbers))
            if len(set(rows)) > 1:
                raise scanner.error("the rows differ in length", start)
            return (len(rows), *(rows[0] if rows else ()))
        if scanner.peek('"'):
            numbers.append(scanner.json())
            return ()
        truth = scanner.keyword("true")
        numbers.append(truth if truth or scanner.keyword("false") else scanner.number())
        return ()

    def _required(self, type: TensorType | None, start: int) -> TensorType:
        if type is None:
            raise self._scanner.error("give the constant a type, as in %w: f32[3,4] = ...", start)
        return type

    def _generated(self, type: TensorType, start: int) -> tuple[int, ...]:
        shape = type.static_shape or ()
        self._generated_elements += math.prod(max(size, 1) for size in shape)
        if self._generated_elements > _MAX_GENERATED_ELEMENTS:
            limit = f"a text may generate {_MAX_GENERATED_ELEMENTS:,} elements in all"
            raise self._scanner.error(f"{type} is too large to be written so: {limit}", start)
        return shape

    def _absent(self, type: TensorType, what: str, start: int) -> Tensor:
        scanner = self._scanner

        def refuse() -> Array:
            advice = "write the IR with dump-ir -o FILE or save_ir, which keep the weights"
            raise ModelError(str(scanner.error(f"{what} has no numbers; {advice}", start)))

        return AbsentTensor(type.dtype, type.static_shape or (), refuse)


def _plainest_dtype(numbers: list[Any]) -> DType:
    kinds = set(map(type, numbers))
    if kinds == {str}:
        return DType.STRING
    return DType.BOOL if kinds == {bool} else DType.I64 if kinds == {int} else DType.F32


def _exact_array(numbers: list[Any], dtype: DType) -> Array | None:
    """None if a number is of the wrong kind or out of range."""
    others = {str} if dtype is DType.STRING else {bool}
    kinds = {int, float} if dtype.is_float else {int} if dtype.is_integer else others
    if not kinds.issuperset(map(type, numbers)):
        return None
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        if not all(limits.min <= number <= limits.max for number in numbers):
            return None
    try:
        with np.errstate(over="raise"):
            return np.array(numbers, np.float64 if dtype.is_float else object).astype(dtype.numpy)
    except (OverflowError, FloatingPointError):
        return None


def _random(dtype: DType, shape: tuple[int, ...], seed: int, positive: bool) -> Array:
    # RandomState, unlike Generator, gives the same numbers in every version of NumPy.
    uniform = np.asarray(np.random.RandomState(seed).random_sample(shape))
    if dtype.is_float:
        return uniform + 0.5 if positive else 2 * uniform - 1
    if dtype.is_integer:
        return np.floor(4 * uniform) + positive
    return (
        np.where(uniform < 0.5, "a", "b c") if dtype is DType.STRING else (uniform < 0.5) | positive
    )
