"""A Caffe2 net before it is written: operators that read and write blobs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeAlias

from irgraph.ir import dims
from irgraph.ir.dims import Shape
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType

DATA_TYPES = {
    DType.F32: 1,
    DType.I32: 2,
    DType.BOOL: 5,
    DType.U8: 6,
    DType.I8: 7,
    DType.U16: 8,
    DType.I16: 9,
    DType.I64: 10,
    DType.F64: 13,
}
"""The code of each type that Caffe2 can compute with on a CPU."""


class Device(IntEnum):
    CPU = 0
    IDEEP = 5


@dataclass(eq=False)
class Blob:
    """A tensor in Caffe2's workspace."""

    name: str
    """A wish, which is made unique when the net is written; exact for inputs and outputs."""
    type: TensorType | None = None
    """Absent for the steps within one op."""
    data: Tensor | None = None
    """What the init net fills it with."""
    pinned: bool = False
    """Whether its memory must stay its own."""
    device: Device = Device.CPU
    recipe: Operator | None = None
    """How the init net computes it from other constants, in place of `data`."""

    @property
    def shape(self) -> Shape:
        assert self.type is not None
        return self.type.shape

    @property
    def typical_shape(self) -> tuple[int, ...]:
        """Sizes to plan with. Plans that use them affect speed and memory, never results."""
        return tuple(map(dims.typical, self.shape))


@dataclass(frozen=True)
class Subnet:
    """A branch, or the body of a loop."""

    operators: Sequence[Operator]


Argument: TypeAlias = int | float | str | Sequence[int] | Tensor | Subnet
"""Caffe2 is strict about kinds: a float argument must not be given as an int."""


@dataclass(eq=False)
class Operator:
    type: str
    inputs: list[Blob]
    outputs: list[Blob]
    arguments: dict[str, Argument] = field(default_factory=dict)
    name: str = ""
    engine: str = ""
    device: Device = Device.CPU

    def integer(self, argument: str) -> int:
        number = self.arguments[argument]
        assert isinstance(number, int)
        return number

    def integers(self, argument: str) -> tuple[int, ...]:
        """A list argument, which is empty if absent."""
        numbers = self.arguments.get(argument, ())
        assert isinstance(numbers, tuple | list)
        return tuple(numbers)


@dataclass
class Net:
    name: str
    inputs: list[Blob]
    operators: list[Operator]
    outputs: list[Blob]
    defaults: dict[Blob, Tensor] = field(default_factory=dict)
    """What some inputs hold until they are fed."""

    def constants(self) -> list[Blob]:
        """The blobs that the init net must fill."""
        read = (blob for operator in self.operators for blob in operator.inputs)
        return list(dict.fromkeys(blob for blob in read if blob.data is not None or blob.recipe))

    def remove_unused_operators(self) -> None:
        needed, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            if needed.intersection(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]


def walk(operators: Iterable[Operator]) -> Iterator[Operator]:
    """Every operator, those inside loops included."""
    for operator in operators:
        yield operator
        for argument in operator.arguments.values():
            if isinstance(argument, Subnet):
                yield from walk(argument.operators)
