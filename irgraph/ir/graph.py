"""Values, nodes and the graph that orders them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from irgraph.errors import IRError, printable
from irgraph.ir import dims
from irgraph.ir.allowance import Allowance
from irgraph.ir.axes import merge_labels
from irgraph.ir.dims import FreeSize, Shape
from irgraph.ir.op import Op, result_types
from irgraph.ir.tensors import Tensor
from irgraph.ir.training import Training
from irgraph.ir.types import DType, TensorType

if TYPE_CHECKING:
    import networkx

OpT = TypeVar("OpT", bound=Op)
_WIDE = 16


@dataclass(frozen=True, slots=True)
class Origin:
    """The source layer that a node comes from."""

    name: str
    kind: str = ""
    """The layer's class or the node's op type, such as "Conv2D"."""
    scope: tuple[str, ...] = ()
    """The nested models around the layer, outermost first."""

    @property
    def path(self) -> str:
        """The name after those of the nested models, as in "encoder/dense"."""
        return "/".join((*self.scope, self.name))

    def __str__(self) -> str:
        return f"{self.path} ({self.kind})" if self.kind else self.path


@dataclass(frozen=True)
class State:
    """What an input holds on the first call, and the output that it holds on each later one."""

    initial: Tensor
    output: str


class Value:
    """A tensor in a graph: an input, or a result of a node."""

    __slots__ = ("_users", "graph", "name", "node", "type")

    def __init__(self, graph: Graph, type: TensorType, node: Node | None, name: str = "") -> None:
        self.graph = graph
        self.type = type
        self.node = node
        self.name = name
        """The source's name for these very numbers (in some axis order), or ""."""
        self._users: dict[Node, None] = {}

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def users(self) -> tuple[Node, ...]:
        """The nodes that read this value. Being an output of the graph counts as one."""
        return tuple(self._users)

    @property
    def user_count(self) -> int:
        return len(self._users)

    @property
    def is_output(self) -> bool:
        return self.graph._end in self._users

    def producer(self, kind: type[OpT]) -> OpT | None:
        """The op that computes this value, if it is a `kind`."""
        return self.node.op if self.node is not None and isinstance(self.node.op, kind) else None

    def sole_producer(self, kind: type[OpT]) -> OpT | None:
        """Like `producer`, but only if one node reads the value, so that the two can be fused."""
        return self.producer(kind) if len(self._users) == 1 else None

    def __str__(self) -> str:
        label = self.name or (self.node.op.mnemonic if self.node else "input")
        return printable(f"%{label}: {self.type}")

    def __repr__(self) -> str:
        return f"<{self}>"


class Node:
    """An op's place in a graph, with its results."""

    __slots__ = ("_draft", "_next", "_previous", "erased", "op", "origin", "results")
    _draft: tuple[Op, dict[Value, list[int]]]

    def __init__(self, op: Op, origin: Origin | None) -> None:
        self.op = op
        self.origin = origin
        self.results: tuple[Value, ...] = ()
        self.erased = False
        self._previous = self._next = self

    @property
    def result(self) -> Value:
        """The first result, which for most ops is the only one."""
        return self.results[0]

    @property
    def is_dead(self) -> bool:
        # Other nodes use a data-dependent size by name, which no use count shows.
        for value in self.results:
            if value._users:
                return False
        return not self.op.defined_symbols

    def _set_op(self, op: Op) -> None:
        self._release_operands()
        self.op = op
        for value in op.operands:
            value._users[self] = None

    @property
    def _is_wide(self) -> bool:
        return len(self.op.operands) > _WIDE

    def _substitute(self, old: Value, new: Value) -> None:
        if not self._is_wide:
            self._set_op(self.op.map_operands(lambda value: new if value is old else value))
            return
        if type(self) is Node:
            self._draft = self.op, {}
            for place, value in enumerate(self.op.operands):
                self._draft[1].setdefault(value, []).append(place)
            self.__class__ = _DraftNode
        places = self._draft[1].pop(old)
        self._draft[1].setdefault(new, []).extend(places)
        del old._users[self]
        new._users[self] = None

    def _release_operands(self) -> None:
        for value in self.op.operands:
            value._users.pop(self, None)

    def __repr__(self) -> str:
        types = ", ".join(str(value.type) for value in self.results)
        origin = f" from {self.origin}" if self.origin else ""
        return printable(f"{self.op.mnemonic} -> {types}{origin}")


class _DraftNode(Node):
    """A wide node whose operands are being replaced, one by one. Its op is rebuilt when it is read.

    Rebuilding it for each operand would take quadratic time. This is a class of its own so that
    `op` stays a plain attribute of every other node.
    """

    __slots__ = ()
    _is_wide = True

    @property
    def op(self) -> Op:  # type: ignore[override]
        stale, places = self._draft
        by_place = {place: value for value, each in places.items() for place in each}
        operands = (by_place[place] for place in range(len(by_place)))
        node: Node = self
        node.__class__ = Node
        node.op = stale.map_operands(lambda _: next(operands))
        return node.op


@dataclass(frozen=True)
class _Return(Op, abstract=True, mnemonic="return"):
    """Reads the graph's outputs, so that they are counted and replaced like any other use."""

    values: tuple[Value, ...] = ()


class Graph:
    """Named inputs, nodes in an order that can be run, and named outputs.

    Iterating gives the nodes. They may be inserted and erased meanwhile, each in constant time.
    """

    def __init__(self, name: str = "model") -> None:
        self.name = name
        self.inputs: list[Value] = []
        self.output_names: tuple[str, ...] = ()
        self.metadata: dict[str, Any] = {}
        """Facts about the model that are reported, not computed with. Values are JSON."""
        self.training = Training()
        self.states: dict[str, State] = {}
        """By name, the inputs through which the model is handed what it keeps between calls."""
        self.allowance = Allowance()
        self._symbols: set[str] = set()
        self._end = Node(_Return(), None)
        self._length = 0

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self._end.op.operands

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(value.name for value in self.inputs)

    def add_input(self, name: str, type: TensorType) -> Value:
        self.inputs.append(Value(self, type, None, name))
        self._symbols.update(str(size) for size in type.shape if isinstance(size, FreeSize))
        return self.inputs[-1]

    def region(self, name: str) -> Graph:
        """An empty graph for the body of one of this graph's ops."""
        body = Graph(name)
        body.allowance, body._symbols = self.allowance, self._symbols
        return body

    def fresh_symbol(self, hint: str = "size") -> str:
        """A name for a data-dependent size that no graph around or within this one has used."""
        word = re.sub(r"\W+", "_", hint, flags=re.ASCII).lstrip("_0123456789") or "size"
        name = stem = dims.DATA_DEPENDENT + word
        number = len(self._symbols)
        while name in self._symbols:
            name, number = f"{stem}{number}", number + 1
        self._symbols.add(name)
        return name

    def _share_symbols(self, op: Op) -> None:
        self._symbols.update(op.defined_symbols)
        for region in op.regions:
            if region._symbols is not self._symbols:
                self._symbols |= region._symbols
                region._symbols = self._symbols
                for node in region:
                    self._share_symbols(node.op)

    def set_outputs(self, outputs: Mapping[str, Value]) -> None:
        self.output_names = tuple(outputs)
        self._end._set_op(_Return(tuple(outputs.values())))

    def insert(
        self,
        op: Op,
        before: Node | None = None,
        origin: Origin | None = None,
        types: Sequence[TensorType] | None = None,
    ) -> Node:
        """Add a node, by default at the end. Its `types` are inferred unless given."""
        node = Node(op, origin)
        node.results = tuple([Value(self, type, node) for type in types or result_types(op)])
        for value in op.operands:
            value._users[node] = None
        if op.regions or op.defined_symbols:
            self._share_symbols(op)
        node._next = before or self._end
        node._previous = node._next._previous
        node._previous._next = node._next._previous = node
        self._length += 1
        return node

    def erase(self, node: Node) -> None:
        """Remove a node whose results nobody reads."""
        for value in node.results:
            if value._users:
                raise IRError(f"cannot erase {node}: its result is still used")
        node._release_operands()
        node._previous._next, node._next._previous = node._next, node._previous
        node.erased = True
        self._length -= 1

    def set_op(self, node: Node, op: Op) -> None:
        """Give a node other operands or attributes. Its results keep their types."""
        node._set_op(op)

    def replace(self, old: Value, new: Value, except_in: Node | None = None) -> None:
        """Make the readers of `old` read `new`, which holds the same numbers."""
        if not new.type.agrees_with(old.type):
            raise IRError(f"a value of type {old.type} is replaced by one of type {new.type}")
        if new.node is not None:
            new.name = new.name or old.name
            if not new._users and new.type is not old.type and new.type != old.type:
                shape = map(dims.unify, old.shape, new.shape)
                new.type = TensorType(old.dtype, shape, merge_labels(old.type.axes, new.type.axes))
        for user in old.users:
            if user is not except_in:
                user._substitute(old, new)

    def walk(self) -> Iterator[Node]:
        """Every node, those inside branches and loops included."""
        for node in self:
            yield node
            for region in node.op.regions:
                yield from region.walk()

    def count_ops(self) -> Counter[str]:
        """How often each op occurs, by its name in the text form."""
        return Counter(node.op.mnemonic for node in self.walk())

    def symbol_sources(self) -> dict[str, tuple[Value, int]]:
        """For each free size that this graph binds, the value and axis to read it from."""
        defining = (value for node in self if node.op.defined_symbols for value in node.results)
        sources: dict[str, tuple[Value, int]] = {}
        for value in (*self.inputs, *defining):
            for axis, size in enumerate(value.shape):
                if isinstance(size, FreeSize) and size.name:
                    sources.setdefault(size.name, (value, axis))
        return sources

    def copy(self) -> Graph:
        """An independent graph that shares the weights."""
        twin = Graph(self.name)
        twin.training = self.training
        twin.metadata, twin.states = dict(self.metadata), dict(self.states)
        twin.allowance = self.allowance.copy()
        copies = {value: twin.add_input(value.name, value.type) for value in self.inputs}
        for node in self:
            op = node.op.map_operands(copies.__getitem__).map_regions(Graph.copy)
            copied = twin.insert(op, None, node.origin, [value.type for value in node.results])
            for value, value_copy in zip(node.results, copied.results, strict=True):
                value_copy.name = value.name
                copies[value] = value_copy
        outputs = (copies[value] for value in self.outputs)
        twin.set_outputs(dict(zip(self.output_names, outputs, strict=True)))
        return twin

    def to_networkx(self) -> networkx.DiGraph[Value]:
        """The values, with an edge from each operand to each result that it feeds."""
        import networkx

        result: networkx.DiGraph[Value] = networkx.DiGraph(name=self.name)
        result.add_nodes_from(self.inputs, op="input")
        for node in self:
            result.add_nodes_from(node.results, op=node.op.mnemonic)
            result.add_edges_from((a, b) for a in node.op.operands for b in node.results)
        return result

    def __iter__(self) -> Iterator[Node]:
        node = self._end._next
        while node is not self._end:
            if not node.erased:
                yield node
            node = node._next

    def __reversed__(self) -> Iterator[Node]:
        return reversed(list(self))

    def __len__(self) -> int:
        return self._length

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        from irgraph.text.printer import print_graph

        return print_graph(self)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{value.name}: {value.type}" for value in self.inputs)
        named = zip(self.output_names, self.outputs, strict=True)
        outputs = ", ".join(f"{name}: {value.type}" for name, value in named)
        return printable(f"<Graph {self.name}({inputs}) -> ({outputs}), {len(self)} nodes>")
