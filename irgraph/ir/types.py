"""The types of tensors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from irgraph.errors import IRError, UnsupportedError
from irgraph.ir import dims
from irgraph.ir.axes import LABELS, UNLABELLED, Permutation, conflict, permute
from irgraph.ir.dims import Dim, FreeSize, Shape
from irgraph.records import cached

Array: TypeAlias = NDArray[Any]

MAX_RANK = 64
_MAX_ELEMENTS = (1 << 63) - 1


class DType(Enum):
    """The type of a tensor's elements. Each value is the name that Keras and TensorFlow use.

    `numpy` is the type that holds the elements in memory: float32 for bfloat16, and objects of
    class `str` for strings. `bits` is what one takes in a file, or 0 where that varies.
    """

    BF16 = "bfloat16"
    F16 = "float16"
    F32 = "float32"
    F64 = "float64"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    BOOL = "bool"
    STRING = "string"

    def __init__(self, name: str) -> None:
        held_as = {"bfloat16": "float32", "string": "object"}.get(name, name)
        self.numpy: np.dtype[Any] = np.dtype(held_as)
        self.is_float = "float" in name
        self.is_integer = "int" in name
        self.is_number = self.is_float or self.is_integer

    __hash__ = object.__hash__  # That of `Enum` is written in Python.

    @cached
    def bits(self) -> int:
        return {"bfloat16": 16, "string": 0}.get(self.value, 8 * self.numpy.itemsize)

    @property
    def stored(self) -> np.dtype[Any]:
        """The NumPy type that reads the bytes of a file: for bfloat16, as integers."""
        return np.dtype("<u2") if self is DType.BF16 else self.numpy.newbyteorder("<")

    @classmethod
    def of(cls, dtype: DTypeLike) -> DType:
        """The member for a NumPy type or its name."""
        if str(dtype) == cls.BF16.value:  # NumPy knows it only once ml_dtypes is imported.
            return cls.BF16
        try:
            if str(dtype) == cls.STRING.value or np.dtype(dtype).kind in "OSU":
                return cls.STRING
            return _BY_NUMPY[np.dtype(dtype).newbyteorder("=")]
        except (KeyError, TypeError, ValueError):
            raise UnsupportedError(f"tensors of type {dtype} are not supported") from None

    def convert(self, data: ArrayLike) -> Array:
        """An array of the nearest elements of this type. One that fits is not copied."""
        array = np.asarray(data, self.numpy)
        if self is not DType.BF16:
            return array
        bits = np.atleast_1d(array).view(np.uint32)
        ties_to_even = (bits + (0x7FFF + (bits >> 16 & 1))) & np.uint32(0xFFFF0000)
        return np.where(np.isnan(array), np.nan, ties_to_even.view(np.float32).reshape(array.shape))

    def encode(self, array: Array) -> Array:
        """The bytes that store these elements: little-endian, in row-major order."""
        flat = np.ascontiguousarray(array, self.numpy.newbyteorder("<")).reshape(-1)
        return (flat.view("<u2")[1::2].copy() if self is DType.BF16 else flat).view(np.uint8)

    def decode(self, stored: bytes | memoryview) -> Array:
        """The inverse of `encode`."""
        if self is DType.BF16:
            return (np.frombuffer(stored, "<u2").astype(np.uint32) << 16).view(np.float32)
        return np.frombuffer(stored, self.numpy.newbyteorder("<"))

    def __str__(self) -> str:
        return self.name.lower()


_BY_NUMPY = {member.numpy: member for member in DType if member.numpy.name == member.value}


@dataclass(frozen=True, init=False, repr=False)
class TensorType:
    """An element type, a size for each axis, and a label (or "_") for each axis."""

    dtype: DType
    shape: Shape
    axes: str

    def __init__(self, dtype: DType, shape: Iterable[Dim], axes: str = "") -> None:
        sizes = tuple([size if isinstance(size, FreeSize) else int(size) for size in shape])
        if len(sizes) > MAX_RANK:
            raise IRError(f"a tensor has at most {MAX_RANK} axes, not {len(sizes)}")
        extent = 1
        for size in sizes:
            if isinstance(size, int):
                if size < 0:
                    raise IRError(f"the shape {list(sizes)} has a negative size")
                extent *= size or 1
        if extent > _MAX_ELEMENTS:
            raise IRError(f"the shape {list(sizes)} has more elements than 64 bits can count")
        if axes and (len(axes) != len(sizes) or not LABELS.issuperset(axes)):
            raise IRError(f"{axes!r} is no axis order for the shape {list(sizes)}")
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "axes", axes or UNLABELLED * len(sizes))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorType, (self.dtype, self.shape, self.axes)

    @cached
    def _hash(self) -> int:
        return hash((self.dtype, self.shape, self.axes))

    @cached
    def rank(self) -> int:
        return len(self.shape)

    @cached
    def size(self) -> Dim:
        """The number of elements."""
        return dims.product(self.shape)

    @cached
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, unless a size is free."""
        sizes = tuple(size for size in self.shape if isinstance(size, int))
        return sizes if len(sizes) == self.rank else None

    def with_dtype(self, dtype: DType) -> TensorType:
        return shared_type(dtype, self.shape, self.axes)

    def with_axes(self, axes: str) -> TensorType:
        return shared_type(self.dtype, self.shape, axes)

    def with_sizes(self, sizes: dict[int, Dim]) -> TensorType:
        """The type with new sizes for the given axes."""
        shape = (sizes.get(axis, size) for axis, size in enumerate(self.shape))
        return TensorType(self.dtype, shape, self.axes)

    def permuted(self, perm: Permutation) -> TensorType:
        return shared_type(self.dtype, permute(self.shape, perm), "".join(permute(self.axes, perm)))

    def agrees_with(self, other: TensorType) -> bool:
        """Whether both can describe one tensor: a label may be absent, and a size free."""
        return (
            self is other
            or self == other
            or (
                self.dtype is other.dtype
                and self.rank == other.rank
                and all(map(dims.may_equal, self.shape, other.shape))
                and not conflict(self.axes, other.axes)
            )
        )

    def __repr__(self) -> str:
        entries = (
            str(size) if label == UNLABELLED else f"{label}:{size}"
            for label, size in zip(self.axes, self.shape, strict=True)
        )
        return f"{self.dtype}[{','.join(entries)}]"


shared_type = lru_cache(1 << 12)(TensorType)
"""A model has many values and few types, so those that are equal are mostly one object."""


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    result: Shape = (1,) * rank
    for shape in shapes:
        result = tuple(map(dims.broadcast, result, (1,) * (rank - len(shape)) + shape))
    return result
