"""Flex operators, which are TensorFlow's own. Their options hold the node."""

from __future__ import annotations

from irgraph.errors import UnsupportedError
from irgraph.frontends.tflite.convert.converters import Levels, converts
from irgraph.frontends.tflite.convert.operation import Complex, LiteOp
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder

PREFIX = "Flex"


@converts(PREFIX, levels=Levels.STORED, complex=True)
def flex(op: LiteOp, b: Builder, *inputs: Value | Complex) -> list[Value | Complex]:
    from irgraph.frontends.tensorflow.convert import operation
    from irgraph.frontends.tensorflow.convert.converters import convert_node
    from irgraph.frontends.tensorflow.files.embedded import read_node

    node = read_node(op.flexbuffer().AsVector[1].AsStringBytes, op.name)
    given = [operation.Complex(*x) if isinstance(x, Complex) else x for x in inputs]
    results: list[Value | Complex] = []
    for result in convert_node(node, given, b):
        if not isinstance(result, Value | operation.Complex):
            raise UnsupportedError("its result is not a tensor of numbers")
        results.append(result if isinstance(result, Value) else Complex(*result))
    return results
