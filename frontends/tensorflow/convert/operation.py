"""What a converter sees of the node that it converts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, overload

from irgraph.errors import ModelError, UnsupportedError, shown
from irgraph.frontends.common.operands import OperandReader
from irgraph.frontends.tensorflow.model.nodes import ForeignType, TFNode
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

T = TypeVar("T")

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


class TFOp(OperandReader):
    """A node's attributes, and those of its inputs that must be known at compile time."""

    def __init__(self, node: TFNode, b: Builder, input_names: Mapping[object, str]) -> None:
        super().__init__(node.name, b, input_names)
        self.type = node.op
        """The op's name, such as "Conv2D"."""
        self._attributes = node.attributes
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
            raise ModelError(
                f"the attribute {name} must be like {shown(default)}, not {shown(found)}"
            )
        return found

    def choice(self, name: str, meanings: Mapping[str, T], default: str | None = None) -> T:
        """What a string attribute means. One that is not among `meanings` is refused."""
        found: str = self.attribute(name) if default is None else self.attribute(name, default)
        if found not in meanings:
            known = ", ".join(map(shown, meanings))
            raise UnsupportedError(f"{name}={shown(found)} is not supported, only {known}")
        return meanings[found]

    def unread_attributes(self) -> list[str]:
        """The attributes that could change the result, and that nobody has asked for."""
        return sorted(
            name
            for name, found in self._attributes.items()
            if not (name in self._read or name in _WITHOUT_EFFECT or name.startswith("_"))
            and not (name.startswith("T") and isinstance(found, DType | ForeignType | tuple))
        )
