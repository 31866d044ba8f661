"""From a graph to text."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from irgraph.ir.dims import FreeSize
from irgraph.ir.graph import Graph, Node, Origin, Value
from irgraph.ir.op import Op, result_types
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, TensorType
from irgraph.text import syntax
from irgraph.text.syntax import quote

_INDENT = "  "


def print_graph(graph: Graph) -> str:
    """The text form. Large tensors appear as references, and are not loaded."""
    return Printer(graph).text()


@dataclasses.dataclass
class Numbering:
    """The numbers of unnamed values and of tensors. Printers that share one can be diffed."""

    values: dict[Value, int] = dataclasses.field(default_factory=dict)
    tensors: dict[Tensor, int] = dataclasses.field(default_factory=dict)


class Printer:
    """Writes one graph, which need not be well formed."""

    def __init__(
        self, graph: Graph, numbering: Numbering | None = None, *, types: bool = True
    ) -> None:
        """Without `types`, a result has none where its operands tell it."""
        self._types = types
        self.stored: dict[str, Tensor] = {}
        """The tensors that the text refers to but does not hold, by key."""
        self._numbering = numbering or Numbering()
        self._labels: dict[Value, str] = {}
        self._namesakes: Counter[tuple[Graph, str]] = Counter()
        self._tensor_uses = Counter(
            tensor for node in graph.walk() for tensor in _tensors(node.op.attributes.values())
        )
        self._tensor_uses.update(state.initial for state in graph.states.values())
        self._defined: set[Tensor] = set()
        self.opening = self._opening(graph)
        self.statements = {node: self._statement(node) for node in graph}
        self.closing = self._return(graph)

    def text(self, weights_file: str = "", checksum: str = "") -> str:
        header = f"{syntax.MAGIC} {syntax.VERSION}\n"
        if weights_file:
            header += (
                f"weights {syntax.to_json(weights_file)} checksum {syntax.to_json(checksum)}\n"
            )
        return header + block(self.opening, [*self.statements.values(), self.closing])

    def label(self, value: Value) -> str:
        """How the text refers to a value: %3 if it has no name, and %name~1 for a namesake."""
        if value not in self._labels:
            if value.name:
                earlier = self._namesakes[value.graph, value.name]
                self._namesakes[value.graph, value.name] += 1
                self._labels[value] = f"%{quote(value.name)}" + (f"~{earlier}" if earlier else "")
            else:
                numbers = self._numbering.values
                self._labels[value] = f"%{numbers.setdefault(value, len(numbers))}"
        return self._labels[value]

    def _declare(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.label(value)}: {value.type}" for value in values)

    def _opening(self, graph: Graph) -> str:
        facts = (f"meta {quote(key)} = {syntax.to_json(v)}" for key, v in graph.metadata.items())
        signature = f"graph {quote(graph.name)}({self._declare(graph.inputs)}) {{"
        return f"\n{_INDENT}".join([signature, *facts, *self._states(graph)])

    def _states(self, graph: Graph) -> Iterator[str]:
        for value in graph.inputs:
            if state := graph.states.get(value.name):
                initial = self._item(state.initial, value.type)
                yield f"state {self.label(value)} = {initial} then {quote(state.output)}"

    def _return(self, graph: Graph) -> str:
        outputs = (
            self.label(value)
            if name and name == value.name
            else f"{quote(name)}={self.label(value)}"
            for name, value in zip(graph.output_names, graph.outputs, strict=True)
        )
        return f"return {', '.join(outputs)}".rstrip()

    def _statement(self, node: Node) -> str:
        is_typed = self._types or not _follows_from_operands(node)
        results = (
            self._declare(node.results) if is_typed else ", ".join(map(self.label, node.results))
        )
        arguments = ", ".join([*self._operands(node.op), *self._attributes(node)])
        return f"{results} = {node.op.mnemonic}({arguments}){_origin(node.origin)}"

    def _operands(self, op: Op) -> Iterator[str]:
        if syntax.is_variadic(type(op)):
            yield from map(self.label, op.operands)
            return
        by_position = True
        for name in op.operand_fields():
            operand = getattr(op, name)
            by_position = by_position and isinstance(operand, Value)
            if by_position:
                yield self.label(operand)
            elif isinstance(operand, Value):
                yield f"{name}={self.label(operand)}"
            elif operand:
                yield f"{name}=[{', '.join(map(self.label, operand))}]"

    def _attributes(self, node: Node) -> Iterator[str]:
        kind = type(node.op)
        fields = [f for f in dataclasses.fields(kind) if f.name in kind.attribute_fields()]
        # A body is many lines long, so it goes last.
        for field in sorted(fields, key=lambda f: isinstance(getattr(node.op, f.name), Graph)):
            item, declared = getattr(node.op, field.name), syntax.field_types(kind)[field.name]
            if declared is bool:
                item = bool(item)
            elif declared in (int, float) and isinstance(item, bool | np.bool_):
                item = int(item)
            text = self._item(item, node.result.type)
            if field.default is dataclasses.MISSING or text != plain_attribute(field.default):
                bare = field.name in syntax.positional_fields(kind)
                yield text if bare else f"{field.name}={text}"

    def _item(self, item: object, result: TensorType) -> str:
        if isinstance(item, Tensor):
            implied = (item.dtype, item.shape) == (result.dtype, result.shape)
            return ("" if implied else f"{TensorType(item.dtype, item.shape)} ") + self._data(item)
        if isinstance(item, Graph):
            return block(self._opening(item), [*map(self._statement, item), self._return(item)])
        if isinstance(item, tuple | list):
            return f"[{','.join(self._item(element, result) for element in item)}]"
        return plain_attribute(item)

    def _data(self, tensor: Tensor) -> str:
        inline = syntax.is_inline(tensor)
        if inline and self._tensor_uses[tensor] == 1:
            return _elements(tensor.load())
        numbers = self._numbering.tensors
        key = str(numbers.setdefault(tensor, len(numbers)))
        if not inline:
            self.stored[key] = tensor
        elif tensor not in self._defined:
            self._defined.add(tensor)
            return f"@{key}={_elements(tensor.load())}"
        return f"@{key}"


def block(opening: str, statements: Iterable[str]) -> str:
    """A graph's text from its parts."""
    lines = (_INDENT + line for statement in statements for line in statement.split("\n"))
    return "\n".join([opening, *lines, "}"])


def _follows_from_operands(node: Node) -> bool:
    """Labels need not: loading a graph finds them again."""
    if any(_tensors(node.op.attributes.values())):
        return False
    pairs = zip(result_types(node.op), node.results, strict=True)
    return all((kind.dtype, kind.shape) == (value.dtype, value.shape) for kind, value in pairs)


def _tensors(items: Iterable[object]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, tuple):
            yield from _tensors(item)


def _origin(origin: Origin | None) -> str:
    if origin is None:
        return ""
    path = " > ".join(map(quote, (*origin.scope, origin.name)))
    return f" from {path} ({quote(origin.kind)})" if origin.kind else f" from {path}"


def plain_attribute(item: Any) -> str:
    """An attribute that holds no tensor and no graph."""
    match item:
        case None:
            return syntax.NONE
        case bool() | np.bool_():
            return "true" if item else "false"
        case str():
            return quote(item)
        case float() | np.floating():
            number = float(item)
            whole = number.is_integer() and abs(number) < syntax.LARGEST_WHOLE_FLOAT
            return repr(number).removesuffix(".0") if whole else repr(number)
        case FreeSize() if item.name == syntax.NONE:
            return f"({item})"
        case tuple() | list():
            return f"[{','.join(map(plain_attribute, item))}]"
    return str(item)


def _elements(array: Array) -> str:
    if array.size == 0:
        return "[]"
    if array.ndim:
        return f"[{','.join(_elements(np.asarray(row, array.dtype)) for row in array)}]"
    if isinstance(array.item(), str):
        return syntax.to_json(array.item())
    if array.dtype.kind != "f":
        return plain_attribute(array.item())
    if not math.isfinite(array.item()):
        return repr(array.item())
    # The shortest digits for this precision, unless reading them through a double rounds twice.
    shortest = float(np.format_float_scientific(array.flat[0], unique=True))
    return repr(shortest if array.dtype.type(shortest) == array else array.item())
