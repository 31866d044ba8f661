"""What a converter sees of the operator that it converts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.quantization import round_by_rows
from irgraph.frontends.common.operands import OperandReader
from irgraph.frontends.tflite.model.records import Operator
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

T = TypeVar("T")

_BOUNDS = (None, (0, None), (-1, 1), (0, 6))


class Complex(NamedTuple):
    """A complex tensor, which the IR holds as two real ones."""

    real: Value
    imaginary: Value


class LiteOp(OperandReader):
    """An operator's options, and those of its inputs that must be known at compile time."""

    def __init__(self, operator: Operator, b: Builder, input_names: Mapping[object, str]) -> None:
        super().__init__(operator.name, b, input_names)
        self.operator = operator
        self.type = operator.type
        self.options = operator.options

    def result_dtype(self, index: int = 0) -> DType:
        return self.operator.outputs[index].dtype

    def choice(self, option: str, meanings: Sequence[T]) -> T:
        """What an enumeration means. A member beyond `meanings` is refused."""
        number: int = getattr(self.options, option)
        if not 0 <= number < len(meanings):
            raise UnsupportedError(f"{option} number {number} is not supported")
        return meanings[number]

    def flexbuffer(self) -> Any:
        """The root of a custom operator's options, where they are a flexbuffer."""
        from flatbuffers import flexbuffers

        return flexbuffers.GetRoot(self.operator.custom_options)

    def setting(self, name: str, default: float | None = None) -> Any:
        """A number among a custom operator's options."""
        try:
            return self.flexbuffer().AsMap[name].AsFloat
        except KeyError:
            if default is None:
                raise ModelError(f"the option {name} is missing") from None
            return default

    @property
    def is_hybrid(self) -> bool:
        """Whether it has integer weights, but takes and gives floats."""
        has_levels = any(each and each.grid for each in self.operator.inputs)
        return has_levels and self.result_dtype().is_float

    @property
    def is_integer(self) -> bool:
        """Whether its first input is quantised."""
        first = self.operator.inputs[0]
        return bool(first and first.grid)

    def factor(self, b: Builder, x: Value, row_axes: int = -1, symmetric: bool = True) -> Value:
        """x as it meets the weights. A hybrid kernel first rounds each row to 8 bits."""
        if not self.is_hybrid or x.producer(ops.Dequantize):
            return x
        symmetric = symmetric and not getattr(self.options, "asymmetric", False)
        return round_by_rows(b, x, row_axes % x.rank, symmetric)

    def activated(self, x: Value) -> Value:
        """x after the fused activation. Only recurrent kernels apply one that is not a clip."""
        bounds = self.choice("activation", _BOUNDS)
        return x if bounds is None else clipped(self._b, x, *bounds)


def clipped(b: Builder, x: Value, low: float, high: float | None) -> Value:
    if x.dtype.is_float:
        return b.emit(ops.Relu(x) if high is None else ops.Clip(x, float(low), float(high)))
    return b.maximum(x if high is None else b.minimum(x, high), low)
