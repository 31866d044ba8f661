"""What an op is written with: variables, sizes, layers and the statements so far."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from irgraph import ops
from irgraph.backends.pytorch import names
from irgraph.backends.pytorch.layers import TorchLayer
from irgraph.backends.pytorch.modules import ModuleTree, is_trainable
from irgraph.backends.pytorch.program import Block, Header, Program, Statement
from irgraph.backends.pytorch.syntax import call, dtype_option, grouped, number
from irgraph.backends.pytorch.table import TABLE
from irgraph.errors import UnsupportedError
from irgraph.ir import dims
from irgraph.ir.dims import Dim, FreeSize
from irgraph.ir.graph import Graph, Node, Value

# Models nested more deeply than this are written inline.
_DEEPEST_SCOPE = 24


class Emitter:
    """Translates one graph. `e[value]` is an expression that can be used as an operand.

    A function in the table gives the expression for its op's result, or binds the results itself.
    """

    node: Node

    def __init__(self, graph: Graph) -> None:
        self.program = Program(ModuleTree(graph))
        self._expressions: dict[Value, str] = {}
        self._symbols: dict[str, str] = {}
        self._depth = 0
        self._block = self._start_block(None, ())
        self.program.inputs = [
            self.variable(value, value.name or "input") for value in graph.inputs
        ]
        self.device = self.program.variable("device", "torch.device")
        first = next(iter(self.program.inputs), None)
        self.statement([self.device], f"{first}.device" if first else "torch.get_default_device()")
        self._bind_symbols(graph.inputs)
        for node, scope in _scopes(graph):
            self._block = self._start_block(node, scope)
            self.translate(node)
        self._block = self._start_block(None, ())
        self.program.outputs = [self[value] for value in graph.outputs]

    def _start_block(self, node: Node | None, scope: tuple[str, ...]) -> Block:
        self._origin = node.origin if node else None
        self.program.blocks.append(Block(self._origin, scope))
        return self.program.blocks[-1]

    def translate(self, node: Node) -> None:
        if node.result in self._expressions:
            return
        self.node, self._origin = node, node.origin
        if (expression := TABLE.entry(node.op).write(node.op, self)) is not None:
            self.bind(node.result, expression)
        if node.op.defined_symbols:
            self._bind_symbols(node.results)

    def __getitem__(self, value: Value) -> str:
        if constant := value.producer(ops.Constant):
            tree = self.program.tree
            return tree.constant(tree.child(self._block.scope), self._origin, constant)
        return self._expressions[value]

    def literal(self, value: Value, *beside: Value) -> str | None:
        """A constant as a Python number, if that broadcasts with `beside` to the same rank."""
        constant = value.producer(ops.Constant)
        if constant is None or constant.data.size != 1 or is_trainable(constant):
            return None
        if value.rank > max((other.rank for other in beside), default=0):
            return None
        return number(constant.data.load().item(), value.dtype)

    def variable(self, value: Value, hint: str = "") -> str:
        """A new variable that holds `value`."""
        self._expressions[value] = self.temporary(hint)
        return self._expressions[value]

    def temporary(self, hint: str = "") -> str:
        """A new variable, named by default after the layer."""
        layer = names.layer_name(self._origin) if self._origin else ""
        return self.program.variable(hint or layer or self.node.op.mnemonic)

    def part(self, role: str) -> str:
        """The hint for one of the several variables of a layer."""
        return f"{names.layer_name(self._origin)}_{role}" if self._origin else role

    def bind(self, value: Value, expression: str) -> None:
        self.statement([self.variable(value)], expression)

    def alias(self, value: Value, expression: str) -> None:
        self._expressions[value] = expression

    def step(self, expression: str, hint: str = "") -> str:
        """A variable for an intermediate result."""
        variable = self.temporary(hint)
        self.statement([variable], expression)
        return variable

    def statement(
        self, targets: Iterable[str], expression: str, kind: Literal["plain"] | Header = "plain"
    ) -> None:
        statement = Statement(tuple(targets), expression, self._origin, self._depth, kind)
        self._block.statements.append(statement)

    @contextmanager
    def indented(
        self, kind: Header, expression: str = "", targets: Iterable[str] = ()
    ) -> Iterator[None]:
        """Write a header, and the statements under it. Sizes that are bound there stay there."""
        node, symbols = self.node, dict(self._symbols)
        self.statement(targets, expression, kind)
        written = len(self._block.statements)
        self._depth += 1
        yield
        if len(self._block.statements) == written:
            self.statement([], "pass")
        self._depth -= 1
        self.node, self._origin, self._symbols = node, node.origin, symbols

    def inline(self, body: Graph, captures: Sequence[Value]) -> list[str]:
        """Write a body whose own inputs are bound already, and give its outputs."""
        for inner, outer in zip(reversed(body.inputs), reversed(captures), strict=False):
            self.alias(inner, self[outer])
        self._bind_symbols(body.inputs)
        for node in body:
            self.translate(node)
        return [self[value] for value in body.outputs]

    def module(
        self, layer: TorchLayer, *arguments: object, custom: bool = False, **options: object
    ) -> str:
        """The attribute that holds the layer's class, or its `custom` subclass in helpers.py."""
        if layer.tensors:
            options["dtype"] = dtype_option(self.node.result.dtype)
        if custom:
            constructor = self.helper(f"Custom{layer.kind}", *arguments, **options)
        else:
            constructor = call(f"nn.{layer.kind}", *arguments, **options)
        tree = self.program.tree
        return tree.module(tree.child(self._block.scope), self._origin, constructor, layer)

    def helper(self, name: str, *arguments: object, **options: object) -> str:
        """A call of something in helpers.py, which is copied into the generated file."""
        self.program.helpers.add(name)
        return call(name, *arguments, **options)

    def sizes(self, shape: Sequence[Dim]) -> list[str]:
        return [self.size(size) for size in shape]

    def size(self, size: Dim) -> str:
        """An int expression: from an operand's shape if that is simple, or else from the inputs."""
        if isinstance(size, int):
            return str(size)
        axes = [(v, axis, own) for v in self.node.op.operands for axis, own in enumerate(v.shape)]
        for value, axis, own in sorted(axes, key=lambda entry: entry[2] != size):
            for factor in (1, size // own) if isinstance(own, FreeSize) else ():
                if isinstance(factor, int) and isinstance(offset := size - own * factor, int):
                    code = _SizeCode({"own": f"{self[value]}.shape[{axis}]"})
                    return dims.interpret(dims.symbol("own") * factor + offset, code)
        return dims.interpret(size, _SizeCode(self._symbols))

    def _bind_symbols(self, values: Iterable[Value]) -> None:
        for value in values:
            for axis, size in enumerate(value.shape):
                if isinstance(size, FreeSize) and size.name and size.name not in self._symbols:
                    self._symbols[size.name] = self.program.variable(size.name, "int")
                    self.statement([self._symbols[size.name]], f"{self[value]}.shape[{axis}]")


def _scopes(graph: Graph) -> Iterator[tuple[Node, tuple[str, ...]]]:
    """The nested model of each node. One that has no origin stays with the node before it."""
    scope: tuple[str, ...] = ()
    for node in graph:
        if not isinstance(node.op, ops.Constant):
            scope = node.origin.scope[:_DEEPEST_SCOPE] if node.origin else scope
            yield node, scope


class _SizeCode:
    """Writes sizes as Python expressions that `torch.export` can follow."""

    def __init__(self, symbols: dict[str, str]) -> None:
        self._symbols = symbols

    def constant(self, value: int) -> str:
        return str(value)

    def symbol(self, name: str) -> str:
        if name not in self._symbols:
            raise UnsupportedError(
                f"the size {name} does not follow from the inputs; fix it with --input"
            )
        return self._symbols[name]

    def add(self, left: str, right: str) -> str:
        return f"{left} - {right[1:]}" if right.startswith("-") else f"{left} + {right}"

    def multiply(self, left: str, right: str) -> str:
        if right.lstrip("-").isdecimal():
            return f"-{grouped(left)}" if right == "-1" else f"{right} * {grouped(left)}"
        return f"{grouped(left)} * {grouped(right)}"

    def floor_divide(self, left: str, right: str) -> str:
        return f"{grouped(left)} // {grouped(right)}"

    def maximum(self, left: str, right: str) -> str:
        return f"torch.sym_max({left}, {right})"
