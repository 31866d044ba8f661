"""From a net to the two protobuf messages that Caffe2 loads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from irgraph.backends.caffe2 import schema
from irgraph.backends.caffe2.net import DATA_TYPES, Argument, Blob, Device, Net, Operator, Subnet
from irgraph.backends.common.names import Namespace
from irgraph.errors import UnsupportedError
from irgraph.formats.protobuf_writer import SIZE_LIMIT, Message, varint, varints
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType

_FILLS = {
    DType.F32: "GivenTensorFill",
    DType.I32: "GivenTensorIntFill",
    DType.I64: "GivenTensorInt64Fill",
    DType.BOOL: "GivenTensorBoolFill",
}
_SINGLES_IN_A_DOUBLE = 3
_FACTORS_IN_A_DOUBLE = 9
_LARGEST_EXPONENT = 72
"""Up to here, the last of a double's terms is still a normal float32."""


def write_nets(net: Net, checks: Iterable[Operator] = ()) -> tuple[Message, Message]:
    """The init net, which starts with `checks`, and the predict net.

    Float weights are not loaded until these are streamed.
    """
    writer = _Writer([*net.inputs, *net.outputs])
    constants = net.constants()
    # `CreateNet`, unlike `Predictor`, wants the inputs to exist before they are fed.
    unfilled = (blob for blob in net.inputs if blob not in net.defaults)
    placeholders = [Operator("ConstantFill", [], [blob], {"shape": [1]}) for blob in unfilled]
    fills = [operator for blob in constants for operator in _fill(blob)]
    fills += (operator for pair in net.defaults.items() for operator in _fill_with(*pair))
    init_net = writer.net(f"{net.name}_init", [*checks, *fills, *placeholders])
    if init_net.size > SIZE_LIMIT:
        raise UnsupportedError(
            f"the weights take {init_net.size / 2**30:.2f} GiB, but Caffe2 cannot load an init net "
            "of 2 GiB or more; the targets onnx and pytorch have no such limit"
        )
    predict_net = writer.net(net.name or "model", net.operators)
    # `Predictor` feeds by position, so the real inputs come first.
    predict_net.text(schema.NetDef.EXTERNAL_INPUT, *map(writer.name, [*net.inputs, *constants]))
    predict_net.text(schema.NetDef.EXTERNAL_OUTPUT, *map(writer.name, net.outputs))
    return init_net, predict_net


def _fill(blob: Blob) -> Iterator[Operator]:
    """The operators that give a constant its numbers."""
    if blob.recipe:
        yield from (operator for operand in blob.recipe.inputs for operator in _fill(operand))
        yield blob.recipe
        return
    assert blob.data is not None
    yield from _fill_with(blob, blob.data)


def _fill_with(blob: Blob, data: Tensor) -> Iterator[Operator]:

    def given(kind: str, target: Blob, values: Tensor) -> Operator:
        arguments: dict[str, Argument] = {"shape": data.shape, "values": values}
        return Operator(kind, [], [target], arguments, device=blob.device)

    if data.dtype in _FILLS:
        yield given(_FILLS[data.dtype], blob, data)
    elif data.dtype is DType.F64 and _exceeds_singles(data.load()):
        # Each number is a fraction times powers of two that float32 can hold.
        product = Blob(f"{blob.name}_fraction", blob.type, Tensor.of(np.frexp(data.load())[0]))
        yield from _fill(product)
        for index in range(_FACTORS_IN_A_DOUBLE):
            share = (np.frexp(data.load())[1] + index) // _FACTORS_IN_A_DOUBLE
            factor, powers = Blob(f"{blob.name}_factor"), np.ldexp(np.float32(1), share)
            yield given("GivenTensorDoubleFill", factor, Tensor.of(np.asarray(powers, np.float32)))
            scaled = blob if index == _FACTORS_IN_A_DOUBLE - 1 else Blob(f"{blob.name}_scaled")
            yield Operator("Mul", [product, factor], [product := scaled])
    elif data.dtype is DType.F64:
        # Even the fill of doubles reads float32 arguments.
        terms = [Blob(f"{blob.name}_term") for _ in range(_SINGLES_IN_A_DOUBLE)]
        for index, term in enumerate(terms):
            values = Tensor(DType.F32, data.shape, partial(_single_term, data, index))
            yield given("GivenTensorDoubleFill", term, values)
        yield Operator("Sum", terms, [blob])
    else:
        wide = Blob(f"{blob.name}_int32")
        yield given(_FILLS[DType.I32], wide, data)
        yield Operator("Cast", [wide], [blob], {"to": DATA_TYPES[data.dtype]})


def _exceeds_singles(numbers: Array) -> bool:
    return bool((np.abs(np.frexp(numbers)[1]) > _LARGEST_EXPONENT).any())


def _single_term(data: Tensor, index: int) -> Array:
    """One of the float32 numbers whose sum is a double, largest first."""
    rest = data.load()
    for _ in range(index):
        rest = np.where(np.isfinite(rest), rest, 0)
        rest = rest - rest.astype(np.float32)
    return rest


class _Writer:
    def __init__(self, boundary: list[Blob]) -> None:
        self._names = {blob: blob.name for blob in boundary}
        self._namespace = Namespace(self._names.values())

    def name(self, blob: Blob) -> str:
        if blob not in self._names:
            self._names[blob] = self._namespace.claim(blob.name)
        return self._names[blob]

    def net(self, name: str, operators: Iterable[Operator]) -> Message:
        message = Message().text(schema.NetDef.NAME, name)
        for operator in operators:
            message.nested(schema.NetDef.OP, self._operator(operator))
        return message

    def _operator(self, operator: Operator) -> Message:
        fields = schema.OperatorDef
        message = Message().text(fields.INPUT, *map(self.name, operator.inputs))
        message.text(fields.OUTPUT, *map(self.name, operator.outputs))
        if operator.name:
            message.text(fields.NAME, operator.name)
        message.text(fields.TYPE, operator.type)
        for name, value in operator.arguments.items():
            message.nested(fields.ARG, self._argument(name, value))
        if operator.device is not Device.CPU:
            device = Message().integer(schema.DeviceOption.DEVICE_TYPE, operator.device)
            message.nested(fields.DEVICE_OPTION, device)
        return message.text(fields.ENGINE, operator.engine) if operator.engine else message

    def _argument(self, name: str, value: Argument) -> Message:
        fields = schema.Argument
        message = Message().text(fields.NAME, name)
        if isinstance(value, int | np.integer):
            return message.integer(fields.I, value)
        if isinstance(value, float):
            with np.errstate(over="ignore"):
                return message.real(fields.F, float(np.float32(value)))
        if isinstance(value, str):
            return message.text(fields.S, value)
        if isinstance(value, Subnet):
            return message.nested(fields.N, self.net(name, value.operators))
        if isinstance(value, Tensor) and value.dtype is DType.F32:
            return message.raw(fields.FLOATS, value)
        if isinstance(value, Tensor):
            return message.text(fields.INTS, varints(value.load()))
        return message.text(fields.INTS, b"".join(map(varint, value)))
