"""Merging the sum and the Relu after an IDEEP convolution into it."""

from __future__ import annotations

from collections import Counter

from irgraph.backends.caffe2.net import Blob, Device, Net, Operator

# The bits of ConvFusion's `fusion_type`. With both, the sum comes first.
RELU, SUM = 1, 2


def fuse(net: Net) -> None:
    fusion = _Fusion(net)
    for operator in net.operators:
        fusion.visit(operator)
    net.operators = fusion.finish()


class _Fusion:
    def __init__(self, net: Net) -> None:
        self._reads = Counter(blob for operator in net.operators for blob in operator.inputs)
        self._reads_left = self._reads.copy()
        self._convolutions: dict[Blob, Operator] = {}
        self._steps: Counter[Operator] = Counter()
        self._overwritten: set[Blob] = set()
        self._order: dict[Operator, None] = {}

    def visit(self, operator: Operator) -> None:
        self._reads_left.subtract(operator.inputs)
        if operator.device is Device.IDEEP:
            if conv := self._absorb_relu(operator) or self._absorb_sum(operator):
                conv.outputs, operator = operator.outputs, conv
            if operator.type == "Conv":
                self._convolutions[operator.outputs[0]] = operator
        self._order[operator] = None

    def finish(self) -> list[Operator]:
        addends: dict[Blob, Blob] = {}
        for operator in self._order:
            operator.inputs = [addends.get(blob, blob) for blob in operator.inputs]
            if steps := self._steps[operator]:
                operator.type, operator.arguments["fusion_type"] = "ConvFusion", steps
            if steps & SUM:
                addends[operator.outputs[0]] = operator.inputs[-1]
                operator.outputs = operator.inputs[-1:]
        return list(self._order)

    def _absorb_relu(self, operator: Operator) -> Operator | None:
        conv = self._sole_source(operator.inputs[0]) if operator.type == "Relu" else None
        if conv is not None:
            self._steps[conv] |= RELU
        return conv

    def _absorb_sum(self, operator: Operator) -> Operator | None:
        """The convolution moves down to the sum, and writes over the other term."""
        if operator.type != "Add":
            return None
        for term, addend in (operator.inputs, operator.inputs[::-1]):
            conv = self._sole_source(term)
            if conv is None or self._steps[conv] or self._overwritten.intersection(conv.inputs):
                continue
            if self._reads_left[addend] or addend in conv.inputs or addend.data is not None:
                continue
            conv.inputs.append(addend)
            self._overwritten.add(addend)
            self._steps[conv] = SUM
            del self._order[conv]
            return conv
        return None

    def _sole_source(self, blob: Blob) -> Operator | None:
        """The convolution that writes a blob which is read only once."""
        return self._convolutions.get(blob) if self._reads[blob] == 1 else None
