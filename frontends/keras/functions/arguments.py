"""The kinds of argument that tensor functions take, and how each is read from a Python object.

An object is a `Value`, a number, a size, an array, a string, None, or a list or tuple of those.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.convert.floats import widened
from irgraph.ir.axes import normalize_axis
from irgraph.ir.dims import Dim, FreeSize
from irgraph.ir.graph import Value
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder

MAX_PIECES = 4096
"""How many tensors one call may cut a tensor into."""

_NARROWED = {DType.F64: DType.F32, DType.I64: DType.I32, DType.U64: DType.U32}


def as_tensor(b: Builder, item: Any, dtype: DType | None = None) -> Value:
    """Anything but a `Value` takes the given type, or else the 32-bit type of its kind."""
    if isinstance(item, Value):
        return item
    if isinstance(item, FreeSize):
        return b.sizes(item, dtype or DType.I32)
    if _is_symbolic(item):
        return b.stack(promote(b, *item), 0)
    array = _numbers(item)
    return b.constant(array.astype((dtype or _default_dtype(item)).numpy))


def promote(b: Builder, *items: Any) -> list[Value]:
    """The items as tensors of one type. Plain numbers adapt to the tensors, as in Keras."""
    items = tuple(as_tensor(b, item) if _is_symbolic_list(item) else item for item in items)
    strong = [item.dtype for item in items if isinstance(item, Value)]
    weak = [_default_dtype(item) for item in items if not isinstance(item, Value)]
    dtype = _common_dtype(strong or weak)
    if weak and _kind(_common_dtype(weak)) > _kind(dtype):
        dtype = _common_dtype(weak)
    return [b.cast(as_tensor(b, item, dtype), dtype) for item in items]


def narrowed(b: Builder, item: Any) -> Any:
    """Before 3.12, Keras 3 computed in 32 bits what it was given in 64."""
    is_wide = isinstance(item, Value) and item.dtype in _NARROWED
    return b.cast(item, _NARROWED[item.dtype]) if is_wide else item


def _only_floats(b: Builder, item: Any) -> Value:
    if isinstance(item, Value) and not item.dtype.is_float:
        raise UnsupportedError("it is supported on floats only; cast its input")
    return as_floats(b, item)


def _is_symbolic(item: object) -> bool:
    return isinstance(item, Value | FreeSize) or _is_symbolic_list(item)


def _is_symbolic_list(item: object) -> bool:
    return isinstance(item, list | tuple) and any(map(_is_symbolic, item))


def _numbers(item: Any) -> Array:
    array = np.asarray(item)
    if array.dtype.kind not in "biuf":
        raise TypeError("numbers were expected")
    return array


def _default_dtype(item: Any) -> DType:
    if isinstance(item, FreeSize):
        return DType.I32
    return {"b": DType.BOOL, "f": DType.F32}.get(_numbers(item).dtype.kind, DType.I32)


def _kind(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype.is_integer)


def _common_dtype(dtypes: Sequence[DType]) -> DType:
    highest = max(map(_kind, dtypes))
    rivals = [dtype for dtype in dtypes if _kind(dtype) == highest]
    common = DType.of(np.result_type(*(dtype.numpy for dtype in rivals)))
    # Keras makes nothing of 64 bits out of narrower types, so uint32 beside int32 is int32.
    return common if any(dtype in _NARROWED for dtype in dtypes) else _NARROWED.get(common, common)


def as_floats(b: Builder, item: Any) -> Value:
    x = as_tensor(b, item)
    return x if x.dtype.is_float else b.cast(x, DType.F32)


def as_indices(b: Builder, item: Any) -> Value:
    x = as_tensor(b, item)
    return x if x.dtype in (DType.I32, DType.I64) else b.cast(x, DType.I32)


def plain(item: Any) -> Any:
    """A constant or a tensor of sizes as a Python number, size or list."""
    if isinstance(item, Value):
        known = ops.constant_array(item) if item.dtype.is_float else ops.known_sizes(item)
        if known is None:
            raise UnsupportedError("a size, an axis or an option is computed from the data")
        item = known
    return item.tolist() if isinstance(item, np.ndarray | np.generic) else item


def _reader(*kinds: type, description: str) -> Callable[[Builder, Any], Any]:
    def read(b: Builder, item: Any) -> Any:
        item = plain(item)
        if not isinstance(item, kinds):
            raise TypeError(f"{description} was expected")
        return item

    return read


def _several(read: Callable[[Builder, Any], Any]) -> Callable[[Builder, Any], tuple[Any, ...]]:
    def read_all(b: Builder, item: Any) -> tuple[Any, ...]:
        item = plain(item)
        return tuple(read(b, one) for one in (item if isinstance(item, list | tuple) else [item]))

    return read_all


as_int = _reader(int, description="a fixed integer")
as_size = _reader(int, FreeSize, description="a size")
as_ints = _several(as_int)
as_shape = _several(as_size)
_as_float = _reader(int, float, description="a fixed number")


def _as_dtype(b: Builder, item: Any) -> DType:
    if isinstance(item, DType):
        return item
    if not (isinstance(item, str) and item.isalnum()):
        raise TypeError("a dtype was expected")
    return DType.of({"float": "float32", "int": "int32"}.get(item, item))


def _as_tensors(b: Builder, items: Any) -> list[Value]:
    if not isinstance(items, list | tuple):
        raise TypeError("a list of tensors was expected")
    return promote(b, *items)


Floats: TypeAlias = Annotated[Value, widened, as_floats, narrowed]
OnlyFloats: TypeAlias = Annotated[Value, _only_floats, narrowed]
"""For a function that would round its result back to integers."""
Bools: TypeAlias = Annotated[Value, lambda b, item: b.cast(as_tensor(b, item), DType.BOOL)]
Indices: TypeAlias = Annotated[Value, as_indices]
Numbers: TypeAlias = Annotated[Value, as_tensor, narrowed]
Operand: TypeAlias = Annotated[Any, narrowed]
"""Left as it is for `promote`."""
Tensors: TypeAlias = Annotated[Sequence[Value], _as_tensors]
Size: TypeAlias = Annotated[Dim, as_size]
Sizes: TypeAlias = Annotated[tuple[Dim, ...], as_shape]
Ints: TypeAlias = Annotated[tuple[int, ...], as_ints]
Reals: TypeAlias = Annotated[tuple[float, ...], _several(_as_float)]

READERS: Mapping[object, Callable[[Builder, Any], Any]] = {
    Any: lambda b, item: item,
    Value: as_tensor,
    DType: _as_dtype,
    int: as_int,
    bool: lambda b, item: bool(as_int(b, item)),
    float: lambda b, item: float(_as_float(b, item)),
    str: _reader(str, description="a string"),
}
"""How a parameter with a plain annotation is read."""


def axes_of(x: Value, axis: Sequence[int] | None) -> list[int]:
    """The positions of the given axes; None stands for all of them."""
    return [normalize_axis(one, x.rank) for one in (range(x.rank) if axis is None else axis)]


def line_of(b: Builder, x: Value, axis: int | None) -> tuple[Value, int]:
    """x and the position of an axis; None stands for the one axis of x flattened."""
    return (b.reshape(x, [-1]), 0) if axis is None else (x, normalize_axis(axis, x.rank))


def piece_count(count: Dim) -> int:
    if not isinstance(count, int):
        raise UnsupportedError(f"it needs a fixed size, not the free size {count}")
    if count > MAX_PIECES:
        raise UnsupportedError(f"it makes {count} pieces; the limit is {MAX_PIECES}")
    return count
