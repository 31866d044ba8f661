"""Reading the inputs that a source op takes as tensors, but the IR as attributes."""

from __future__ import annotations

from collections.abc import Mapping

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.ir.axes import normalize_axis
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder
from irgraph.transform.sizes import partial_sizes

MAX_LISTED = 1 << 16
"""The most entries in a shape or a list of axes, and the most outputs of a node."""


class OperandReader:
    """Gives those inputs of the node `name` that must be known at compile time."""

    def __init__(self, name: str, b: Builder, input_names: Mapping[object, str]) -> None:
        self.name = name
        self._b = b
        self._input_names = input_names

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
        return self._b.graph.fresh_symbol()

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


def read_pairs(op: OperandReader, table: Value, count: int) -> tuple[tuple[Dim, Dim], ...]:
    """An input with a (before, after) row for each of `count` axes."""
    if table.shape != (count, 2):
        raise ModelError(f"the borders must have the shape [{count}, 2], not {list(table.shape)}")
    sizes = op.sizes(table)
    return tuple(zip(sizes[::2], sizes[1::2], strict=True))
