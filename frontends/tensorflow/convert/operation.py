"""What a converter sees of the node that it converts."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, overload

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.tensorflow.convert.sizes import partial_sizes
from irgraph.frontends.tensorflow.model.nodes import ForeignType, TFNode
from irgraph.ir import dims
from irgraph.ir.axes import normalize_axis
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder

T = TypeVar("T")

MAX_LISTED = 1 << 16
"""The most entries in a shape or a list of axes, and the most outputs of a node."""

# These repeat what the inputs say, or only choose a kernel or how bad data is reported.
_WITHOUT_EFFECT = frozenset(
    {
        *("N", "U", "Index", "SrcT"),
        *("use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y"),
        *("validate_indices", "incompatible_shape_error"),
    }
)


class Complex(NamedTuple):
    """A complex tensor, which the IR holds as two real ones of one type."""

    real: Value
    imaginary: Value


class FloatBits(NamedTuple):
    """Floats that were bitcast to integers. No target can do that, but their sign can be read."""

    of: Value


class TFOp:
    """A node's attributes, and those of its inputs that must be known at compile time."""

    def __init__(self, node: TFNode, b: Builder, input_names: Mapping[object, str]) -> None:
        self.name = node.name
        self.type = node.op
        """The op's name, such as "Conv2D"."""
        self._attributes = node.attributes
        self._b = b
        self._input_names = input_names
        self._read: set[str] = set()

    @overload
    def attribute(self, name: str) -> Any: ...
    @overload
    def attribute(self, name: str, default: T) -> T: ...
    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute. Pass TensorFlow's default if it has one: files leave out what equals it."""
        self._read.add(name)
        found = self._attributes.get(name, default)
        if found is None and name not in self._attributes:
            raise ModelError(f"the attribute {name} is missing")
        if isinstance(found, ForeignType) and isinstance(default, DType):
            raise UnsupportedError(f"tensors of type {found} are not supported")
        if default is not None and not isinstance(found, type(default)):
            raise ModelError(f"the attribute {name} must be like {default!r}, not {found!r}")
        return found

    def choice(self, name: str, meanings: Mapping[str, T], default: str | None = None) -> T:
        """What a string attribute means. One that is not among `meanings` is refused."""
        found: str = self.attribute(name) if default is None else self.attribute(name, default)
        if found not in meanings:
            known = ", ".join(map(repr, meanings))
            raise UnsupportedError(f"{name}={found!r} is not supported, only {known}")
        return meanings[found]

    def unread_attributes(self) -> list[str]:
        """The attributes that could change the result, and that nobody has asked for."""
        return sorted(
            name
            for name, found in self._attributes.items()
            if not (name in self._read or name in _WITHOUT_EFFECT or name.startswith("_"))
            and not (name.startswith("T") and isinstance(found, DType | ForeignType | tuple))
        )

    def constant(self, value: Value) -> Array:
        """The numbers of an input that must be constant."""
        array = ops.constant_array(value)
        if array is None:
            name = self._input_names.get(value)
            subject = f"the input {name}" if name else "an input"
            raise UnsupportedError(
                f"{subject} must be a constant; fix the sizes or bind the inputs that it comes from"
            )
        return array

    def number(self, value: Value) -> float:
        """The one number in a constant input."""
        return float(self.constant(value).item())

    def integer(self, value: Value) -> int:
        """The one integer in a constant input."""
        return int(self.constant(value).item())

    def integers(self, value: Value) -> tuple[int, ...]:
        """The integers in a constant input, in row-major order."""
        self._check_listable(value)
        return tuple(map(int, self.constant(value).flat))

    def axis(self, value: Value, rank: int) -> int:
        """A constant input that names one of `rank` axes, perhaps from the end."""
        return normalize_axis(self.integer(value), rank)

    def sizes(self, value: Value) -> tuple[Dim, ...]:
        """An integer input as sizes. One that is computed from data must not be negative."""
        self._check_listable(value)
        return tuple(
            self._bind(value, index) if size is None else size
            for index, size in enumerate(partial_sizes(value))
        )

    def size(self, value: Value) -> Dim:
        """The one size in an input."""
        (size,) = self.sizes(value)
        return size

    def new_symbol(self) -> str:
        """An unused name for a size that depends on data."""
        # One function may be inlined many times, so the node's name alone would not do.
        place = f"{self._b.origin}/{self.name}/{len(self._b.graph)}"
        return f"{dims.DATA_DEPENDENT}size_{zlib.crc32(place.encode(errors='replace')):08x}"

    def _bind(self, value: Value, index: int) -> Dim:
        b = self._b
        length = b.cast(b.index(b.reshape(value, [-1]), 0, index), DType.I64)
        return b.emit(ops.BindSize(length, self.new_symbol())).shape[0]

    def _check_listable(self, value: Value) -> None:
        name, count = self._input_names.get(value, "of sizes"), value.type.size
        if not value.dtype.is_integer:
            raise ModelError(f"the input {name} must hold integers, not {value.dtype}")
        if not isinstance(count, int) or count > MAX_LISTED:
            raise UnsupportedError(f"the input {name} must be a short list, not {value.type}")
