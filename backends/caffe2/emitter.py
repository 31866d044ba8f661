"""What an op is written with: operators, constants, and sizes that are computed at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from irgraph.backends.caffe2.net import DATA_TYPES, Argument, Blob, Operator
from irgraph.backends.caffe2.table import TABLE
from irgraph.backends.common.sizes import Arithmetic, RunTimeSizes, fixed_sizes
from irgraph.ir.dims import Shape
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType

Input: TypeAlias = Value | Blob

# These insist on writing statistics or sizes besides their result.
_SPARE_OUTPUTS = {"Reshape": 1, "Concat": 1, "LayerNorm": 2}


class Emitter:
    """Collects the operators of one graph. That of a loop's body has the emitter `outer`."""

    node: Node
    """The node that is being written."""

    def __init__(self, graph: Graph, inputs: Sequence[Blob], outer: Emitter | None = None) -> None:
        self.graph = graph
        self.operators: list[Operator] = []
        self.blobs = dict(zip(graph.inputs, inputs, strict=True))
        self.label = ""
        """The source layer that new operators and blobs are named after."""
        self._constants: dict[object, Blob] = outer._constants if outer else {}
        self.sizes: _Sizes = _Sizes(self, graph, outer.sizes if outer else None)

    def emit_graph(self) -> list[Blob]:
        """Write every node, and give the blobs of the graph's outputs."""
        for node in self.graph:
            self.node, self.label = node, node.origin.name if node.origin else ""
            written = TABLE.entry(node.op).write(node.op, self)
            blobs = [written] if isinstance(written, Blob) else written
            for value, blob in zip(node.results, blobs, strict=True):
                if blob.type is None:
                    blob.type, blob.name = value.type, value.name or blob.name
                self.blobs[value] = blob
        self.label = ""
        return [self.blobs[value] for value in self.graph.outputs]

    @property
    def result(self) -> Value:
        return self.node.result

    def blob(self, operand: Input) -> Blob:
        return operand if isinstance(operand, Blob) else self.blobs[operand]

    def op(self, kind: str, *inputs: Input, **arguments: Argument) -> Blob:
        """Add an operator, and give its result."""
        return self.op_with_outputs(1 + _SPARE_OUTPUTS.get(kind, 0), kind, *inputs, **arguments)[0]

    def op_with_outputs(
        self, count: int, kind: str, *inputs: Input, **arguments: Argument
    ) -> list[Blob]:
        outputs = [Blob(f"{self.label}/{kind}".lstrip("/")) for _ in range(count)]
        self.op_into(outputs, kind, *inputs, **arguments)
        return outputs

    def op_into(
        self, outputs: list[Blob], kind: str, *inputs: Input, **arguments: Argument
    ) -> None:
        blobs = list(map(self.blob, inputs))
        self.operators.append(Operator(kind, blobs, outputs, arguments, self.label))

    def aten(self, function: str, *inputs: Input, **arguments: Argument) -> Blob:
        """Call one of PyTorch's kernels: the last resort, where Caffe2 has none of its own."""
        result = self.op("ATen", *inputs, operator=function, **arguments)
        result.pinned = True  # The memory is PyTorch's.
        return result

    def weight(self, data: Tensor, name: str) -> Blob:
        blob = Blob(name, TensorType(data.dtype, data.shape), data)
        return self._constants.setdefault(data.identity, blob)

    def constant(self, numbers: ArrayLike, dtype: DType) -> Blob:
        """A small constant, which is shared with its equals."""
        array = np.asarray(numbers, dtype.numpy)
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self.weight(Tensor.of(array), "constant")
        return self._constants[key]

    def full(self, shape: Shape, fill: float, dtype: DType) -> Blob:
        """A tensor that is filled on every run. A float is rounded to float32."""
        value = float(fill) if dtype.is_float else int(fill)
        arguments: dict[str, Argument] = {"value": value, "dtype": DATA_TYPES[dtype]}
        if (fixed := fixed_sizes(shape)) is not None:
            return self.op("ConstantFill", shape=fixed, **arguments)
        return self.op("ConstantFill", self.sizes.vector(shape), input_as_shape=1, **arguments)


class _Sizes(RunTimeSizes[Blob]):
    def __init__(self, e: Emitter, graph: Graph, outer: _Sizes | None) -> None:
        super().__init__(graph, outer)
        self._e = e

    def _literal(self, numbers: Sequence[int]) -> Blob:
        return self._e.constant(numbers, DType.I64)

    def _extent(self, value: Value, axis: int) -> Blob:
        return self._e.op("Shape", value, axes=[axis])

    def _joined(self, parts: Sequence[Blob]) -> Blob:
        return self._e.op("Concat", *parts, axis=0)

    def _apply(self, operator: Arithmetic, left: Blob, right: Blob) -> Blob:
        op = self._e.op
        if operator == "Max":
            return op("Where", op("LT", left, right), right, left)
        if operator != "Mod":
            return op(operator, left, right)
        rest = op("Sub", left, op("Mul", op("Div", left, right), right))
        wrong_sign = op("LT", op("Mul", rest, right), self._literal([0]))
        return op("Where", wrong_sign, op("Add", rest, right), rest)
