"""From text to a graph. An op's dataclass fields say what may stand between its brackets."""

from __future__ import annotations

import dataclasses
import re
import typing
from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple

import irgraph.ops  # noqa: F401  (it fills OPS)
from irgraph.errors import IRGraphError, ParseError, did_you_mean, exception_text
from irgraph.ir import dims
from irgraph.ir.dims import FreeSize
from irgraph.ir.graph import Graph, Origin, State, Value
from irgraph.ir.op import OPS, Op, free_sizes, result_types
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType
from irgraph.ir.verifier import check_states
from irgraph.text import syntax
from irgraph.text.data import TensorReader
from irgraph.text.scanner import WORD, Scanner
from irgraph.text.sizes import read_dtype, read_size, read_type

_INDEX = re.compile(r"[0-9]{1,18}")
_KEYWORD = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)\s*=")
_MNEMONIC = re.compile(r"[^\W\d][\w.-]*")


def parse(text: str) -> Graph:
    """The graph that `text` describes. Raises `ParseError`, with a line and a column.

    Constants that the text only refers to have types but no numbers; `load` reads an `.ir` file
    together with its weights.
    """
    return Parser(text).read(None)


class _Declaration(NamedTuple):
    label: tuple[str, str]
    """The value's name, and what tells it from its namesakes."""
    type: TensorType | None
    position: int


@dataclasses.dataclass
class _Scope:
    graph: Graph
    symbols: set[str]
    values: dict[tuple[str, str], Value] = dataclasses.field(default_factory=dict)
    result_type: TensorType | None = None
    """The declared type of the statement that is being read."""


class Parser:
    """Reads the header at once, so that the caller can open the weights that it names."""

    def __init__(self, text: str, file: str = "<text>") -> None:
        self.scanner = Scanner(text, file)
        self.has_version = self._version()
        self.weights_position = self.scanner.position
        self.weights_file = self.scanner.name() if self.scanner.keyword("weights") else None
        checked = self.weights_file is not None and self.scanner.keyword("checksum")
        self.checksum = self.scanner.name() if checked else None
        self.tensors = TensorReader(self.scanner, None)

    def read(self, stored: Mapping[str, Tensor] | None) -> Graph:
        self.tensors = TensorReader(self.scanner, stored)
        graph = self._graph(None)
        if not self.scanner.at_end:
            raise self.scanner.expected("the end of the text")
        return graph

    def _version(self) -> bool:
        if not self.scanner.keyword(syntax.MAGIC):
            return False
        start = self.scanner.position
        version = int(self.scanner.token(_INDEX, "the version of the format"))
        if version > syntax.VERSION:
            raise self.scanner.error(
                f"this is version {version} of the IR format, and this irgraph reads up to "
                f"version {syntax.VERSION}; upgrade irgraph",
                start,
            )
        if version == 0:
            raise self.scanner.error("there is no version 0 of the IR format", start)
        return True

    def _graph(self, outer: _Scope | None) -> Graph:
        scanner = self.scanner
        if not scanner.keyword("graph"):
            raise scanner.expected("'graph'")
        graph = Graph(syntax.DEFAULT_GRAPH_NAME if scanner.peek("(") else scanner.name())
        scope = _Scope(graph, set(outer.symbols) if outer else set())
        self._inputs(scope, is_body=outer is not None)
        scanner.expect("{")
        while scanner.keyword("meta"):
            key = scanner.name()
            scanner.expect("=")
            graph.metadata[key] = scanner.json()
        start = scanner.position
        while outer is None and scanner.keyword("state"):
            self._state(scope)
        while scanner.peek("%"):
            self._statement(scope)
        if not scanner.keyword("return"):
            raise scanner.expected("a statement that starts with %, or 'return'")
        self._outputs(scope, may_be_empty=outer is not None)
        try:
            check_states(graph)
        except IRGraphError as error:
            raise scanner.error(str(error), start) from None
        scanner.expect("}")
        return graph

    def _state(self, scope: _Scope) -> None:
        value = self._operand(scope)
        self.scanner.expect("=")
        initial = self.tensors.read(value.type)
        if not self.scanner.keyword("then"):
            raise self.scanner.expected("'then', and the output that is fed back")
        scope.graph.states[value.name] = State(initial, self.scanner.name("an output"))

    def _inputs(self, scope: _Scope, is_body: bool) -> None:
        declarations = self.scanner.items("(", ")", self._declaration)
        names: set[str] = set()
        for declared in declarations:
            name = declared.label[0]
            if declared.type is None:
                raise self.scanner.error("an input needs a type", declared.position)
            if not is_body and (not name or name in names):
                raise self.scanner.error("an input needs a name of its own", declared.position)
            names.add(name)
            self._define(scope, declared, scope.graph.add_input(name, declared.type))
        scope.symbols.update(scope.graph.symbol_sources())
        for declared, value in zip(declarations, scope.graph.inputs, strict=True):
            self._require_bound(scope, value.shape, declared.position)

    def _outputs(self, scope: _Scope, may_be_empty: bool) -> None:
        scanner = self.scanner
        outputs: dict[str, Value] = {}
        more = not (may_be_empty and scanner.peek("}"))
        while more:
            start = scanner.position
            name = None if scanner.peek("%") else scanner.name("an output")
            if name is not None:
                scanner.expect("=")
            value = self._operand(scope)
            if name is None:
                name = value.name or f"output{len(outputs)}"
            if name in outputs:
                raise scanner.error(f"two outputs are named {syntax.quote(name)}", start)
            outputs[name] = value
            more = scanner.accept(",")
        scope.graph.set_outputs(outputs)

    def _statement(self, scope: _Scope) -> None:
        scanner = self.scanner
        declarations = [self._declaration()]
        while scanner.accept(","):
            declarations.append(self._declaration())
        scanner.expect("=")
        start, scope.result_type = scanner.position, declarations[0].type
        kind = self._op_class()
        arguments = self._arguments(scope, kind)
        try:
            op = kind(**arguments)
            inferred = result_types(op)
        except IRGraphError as error:
            raise scanner.error(str(error), start) from None
        except Exception as error:
            raise scanner.error(
                f"{kind.mnemonic} rejects its arguments: {exception_text(error)}", start
            ) from None
        scope.symbols.update(op.defined_symbols)
        self._require_bound(scope, tuple(free_sizes(op)), start)
        if len(inferred) != len(declarations):
            counts = f"{len(inferred)} results, not {len(declarations)}"
            raise scanner.error(f"{kind.mnemonic} gives {counts}", declarations[0].position)
        types = [self._checked(scope, *pair) for pair in zip(declarations, inferred, strict=True)]
        node = scope.graph.insert(op, None, self._origin(), types)
        for declared, value in zip(declarations, node.results, strict=True):
            value.name = declared.label[0]
            self._define(scope, declared, value)

    def _checked(self, scope: _Scope, declared: _Declaration, inferred: TensorType) -> TensorType:
        if declared.type is None or declared.type == inferred:
            return inferred
        if not declared.type.agrees_with(inferred):
            message = (
                f"the result is declared {declared.type}, but its operands give {inferred}; "
                "a result's type may be left out, as `dump-ir --no-types` does"
            )
            raise self.scanner.error(message, declared.position)
        self._require_bound(scope, declared.type.shape, declared.position)
        return declared.type

    def _require_bound(self, scope: _Scope, sizes: dims.Shape, position: int) -> None:
        for size in sizes:
            if unbound := dims.symbols(size) - scope.symbols:
                raise self.scanner.error(f"no input has the free size {min(unbound)}", position)

    def _op_class(self) -> type[Op]:
        start = self.scanner.position
        mnemonic = self.scanner.token(_MNEMONIC, "an op")
        if mnemonic not in OPS:
            hint = did_you_mean(mnemonic, OPS, "is its plugin loaded?")
            raise self.scanner.error(f"there is no op {mnemonic}; {hint}", start)
        return OPS[mnemonic]

    def _arguments(self, scope: _Scope, kind: type[Op]) -> dict[str, Any]:
        scanner, start = self.scanner, self.scanner.position
        fields = {field.name: field for field in dataclasses.fields(kind)}
        types = syntax.field_types(kind)
        positional = iter(syntax.positional_fields(kind))
        spread: list[Value] = []
        given: dict[str, Any] = {}

        def argument() -> None:
            at = scanner.position
            if syntax.is_variadic(kind) and scanner.peek("%"):
                spread.append(self._operand(scope))
                return
            keyword = scanner.match(_KEYWORD)
            name = keyword[1] if keyword else next(positional, None)
            if name is None:
                raise scanner.expected(f"name=value, as {kind.mnemonic} takes no more operands")
            if name not in fields:
                message = f"{kind.mnemonic} has no argument {name}; it has {', '.join(fields)}"
                raise scanner.error(message, at)
            if name in given:
                raise scanner.error(f"{name} is given twice", at)
            given[name] = self._item(scope, types[name])

        scanner.items("(", ")", argument)
        if spread:
            if kind.operand_fields()[0] in given:
                raise scanner.error("the operands are given twice", start)
            given[kind.operand_fields()[0]] = tuple(spread)
        for name in (name for name in fields if name not in given):
            if name in kind.operand_fields() and types[name] is not Value:
                given[name] = () if syntax.is_tuple(types[name]) else None
            elif fields[name].default is fields[name].default_factory is dataclasses.MISSING:
                raise scanner.error(f"{kind.mnemonic} needs the argument {name}", start)
        return given

    def _item(self, scope: _Scope, declared: Any) -> Any:
        """An operand or attribute of the type that its field declares."""
        family, members = typing.get_origin(declared), typing.get_args(declared)
        if family in (typing.Union, UnionType):
            return self._alternative(scope, members)
        if family is Literal:
            return self._choice(members)
        if syntax.is_tuple(declared):
            return self._tuple(scope, members)
        if declared is Value:
            return self._operand(scope)
        if declared is Graph:
            return self._graph(scope)
        if declared is Tensor:
            return self.tensors.read(scope.result_type)
        if declared not in _SCALARS:
            raise self.scanner.error(f"an attribute of type {declared} has no text form")
        return _SCALARS[declared](self.scanner)

    def _alternative(self, scope: _Scope, members: tuple[Any, ...]) -> Any:
        scanner = self.scanner
        if NoneType in members and scanner.keyword(syntax.NONE):
            return None
        # A size may be an int; a float may be written as one.
        covered = (NoneType, int) if FreeSize in members or float in members else (NoneType,)
        candidates = [member for member in members if member not in covered]
        listed = scanner.peek("[")
        candidates.sort(key=lambda member: syntax.is_tuple(member) != listed)
        start, failures = scanner.position, []
        for candidate in candidates:
            try:
                return self._item(scope, candidate)
            except ParseError as error:
                failures.append(error)
                scanner.position = start
        raise failures[0]

    def _choice(self, choices: tuple[Any, ...]) -> Any:
        start = self.scanner.position
        listing = " or ".join(map(str, choices))
        word = self.scanner.name(listing) if isinstance(choices[0], str) else self.scanner.number()
        if word not in choices:
            raise self.scanner.error(f"expected {listing}, found {word!r}", start)
        return word

    def _tuple(self, scope: _Scope, members: tuple[Any, ...]) -> tuple[Any, ...]:
        if members[-1] is Ellipsis:
            return tuple(self.scanner.items("[", "]", lambda: self._item(scope, members[0])))
        start, remaining = self.scanner.position, iter(members)
        items = self.scanner.items("[", "]", lambda: self._item(scope, next(remaining, members[0])))
        if len(items) != len(members):
            raise self.scanner.error(f"expected {len(members)} items, found {len(items)}", start)
        return tuple(items)

    def _label(self) -> tuple[str, str]:
        scanner = self.scanner
        if not scanner.accept("%"):
            raise scanner.expected("a value, such as %x")
        if number := scanner.match(_INDEX):
            return "", number[0]
        return scanner.name(), scanner.token(_INDEX, "a number") if scanner.accept("~") else ""

    def _declaration(self) -> _Declaration:
        start, label = self.scanner.position, self._label()
        type = read_type(self.scanner) if self.scanner.accept(":") else None
        return _Declaration(label, type, start)

    def _define(self, scope: _Scope, declared: _Declaration, value: Value) -> None:
        if scope.values.setdefault(declared.label, value) is not value:
            message = f"{_label_text(declared.label)} is defined twice"
            raise self.scanner.error(message, declared.position)

    def _operand(self, scope: _Scope) -> Value:
        start, label = self.scanner.position, self._label()
        if label not in scope.values:
            raise self.scanner.error(f"{_label_text(label)} is not defined before this use", start)
        return scope.values[label]

    def _origin(self) -> Origin | None:
        scanner = self.scanner
        if not scanner.keyword("from"):
            return None
        path, kind = [scanner.name()], ""
        while scanner.accept(">"):
            path.append(scanner.name())
        if scanner.accept("("):
            kind = scanner.name()
            scanner.expect(")")
        return Origin(path[-1], kind, tuple(path[:-1]))


def _label_text(label: tuple[str, str]) -> str:
    name, index = label
    return "%" + "~".join(filter(None, [name and syntax.quote(name), index]))


def _read_bool(scanner: Scanner) -> bool:
    start, word = scanner.position, scanner.token(WORD, "true or false")
    if word not in ("true", "false"):
        raise scanner.error(f"expected true or false, found {word!r}", start)
    return word == "true"


def _read_int(scanner: Scanner) -> int:
    start, number = scanner.position, scanner.number()
    if not isinstance(number, int) or abs(number) > 1 << 64:
        raise scanner.error("expected an integer of at most 64 bits", start)
    return number


def _read_float(scanner: Scanner) -> float:
    number = scanner.number()
    # A large integer, such as the padding of an int64 tensor, would lose digits as a float.
    exact = isinstance(number, int) and syntax.LARGEST_WHOLE_FLOAT <= abs(number) <= 1 << 64
    return number if exact else float(str(number))


_SCALARS: Mapping[type, Callable[[Scanner], object]] = {
    bool: _read_bool,
    int: _read_int,
    float: _read_float,
    str: Scanner.name,
    FreeSize: read_size,
    DType: read_dtype,
}
