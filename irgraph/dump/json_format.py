"""The graph as JSON, for other tools to read."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any

import numpy as np

from irgraph.dump.stages import Stage
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.tensors import Tensor
from irgraph.text.printer import Printer
from irgraph.text.syntax import is_inline

_VERSION = 1


def to_json(stage: Stage) -> str:
    document = {"version": _VERSION, **_Encoder(stage.printer()).graph(stage.graph)}
    return json.dumps(document, indent=1, allow_nan=False)


class _Encoder:
    """Values are known by their labels in the text form. What JSON lacks is written as a string."""

    def __init__(self, printer: Printer) -> None:
        self._label = printer.label

    def graph(self, graph: Graph) -> dict[str, Any]:
        outputs = zip(graph.output_names, graph.outputs, strict=True)
        return {
            "name": graph.name,
            "metadata": self._item(graph.metadata),
            "inputs": list(map(self._value, graph.inputs)),
            "nodes": list(map(self._node, graph)),
            "outputs": [{"name": name, "id": self._label(value)} for name, value in outputs],
        }

    def _node(self, node: Node) -> dict[str, Any]:
        op = node.op
        return {
            "op": op.mnemonic,
            "operands": {name: self._item(getattr(op, name)) for name in op.operand_fields()},
            "attributes": self._item(op.attributes),
            "results": list(map(self._value, node.results)),
            "origin": node.origin and self._item(dataclasses.asdict(node.origin)),
        }

    def _value(self, value: Value) -> dict[str, Any]:
        return {
            "id": self._label(value),
            "name": value.name,
            "dtype": str(value.dtype),
            "shape": self._item(value.shape),
            "axes": value.type.axes,
        }

    def _item(self, item: object) -> Any:
        match item:
            case Value():
                return self._label(item)
            case Graph():
                return self.graph(item)
            case Tensor():
                data = item.load().tolist() if is_inline(item) else None
                return self._item({"dtype": item.dtype, "shape": item.shape, "data": data})
            case dict():
                return {key: self._item(element) for key, element in item.items()}
            case tuple() | list():
                return list(map(self._item, item))
            case np.generic():
                return self._item(item.item())
            case float():
                return item if math.isfinite(item) else str(item)
            case None | int() | str():
                return item
        return str(item)
