"""What a tensor can turn out to be, and the place in which it is worked out.

The walk starts at the outputs and asks only for what they need. A handler asks by yielding a scope
and a tensor's name, and is resumed with the answer, so no call stack grows with the graph.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final, Protocol, TypeAlias, TypeVar

from irgraph.errors import ModelError, Refusal, UnsupportedError
from irgraph.frontends.tensorflow.convert.converters import Result
from irgraph.frontends.tensorflow.files.decoding import MAX_REPEATED_ELEMENTS
from irgraph.frontends.tensorflow.model.gates import Gates
from irgraph.frontends.tensorflow.model.nodes import Draw, Function, TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import Stored, TFModel
from irgraph.frontends.tensorflow.scopes.lists import AnyList, Collector
from irgraph.ir.graph import Graph, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder

T = TypeVar("T")

MAX_NESTING = 64
"""How deep calls, branches and loops may lie in one another."""

# A body is built a few times over, until its types settle. In nested loops that multiplies.
_MAX_BUILDS_OF_A_LOOP = 256


class Dead(Enum):
    """A tensor in a branch that is not taken."""

    DEAD = 0


DEAD: Final = Dead.DEAD


@dataclass(frozen=True, eq=False)
class Failed:
    """A tensor that cannot be compiled. That matters only if an output turns out to need it."""

    causes: tuple[Failed, ...] = ()
    refusal: Refusal | None = None
    place: str = ""
    """For an op with no converter, the name by which the user could cut the graph there."""


@dataclass(eq=False)
class HashTable:
    """The handle of a table. Its keys and values are looked for when it is first read."""

    key_dtype: DType
    value_dtype: DType
    entries: tuple[Array, Array] | None = None


Item: TypeAlias = Result | Stored | HashTable | AnyList | Collector | Failed | Dead | None
"""What a tensor turns out to be. None is the result of a node that gives no data."""

Steps: TypeAlias = Generator[tuple["Scope", TensorName], Item, T]
Route: TypeAlias = Callable[["Scope", TFNode, int], Steps[Item]]
"""Gives one result of a node, asking only for the inputs that this result needs."""


def failures_among(items: Iterable[Item]) -> tuple[Failed, ...]:
    return tuple(item for item in items if isinstance(item, Failed))


class Mender(Protocol):
    """Lets a walk go on past what failed, by putting values in its place."""

    def note_read(self, scope: Scope, tensor: TensorName, item: Item) -> None: ...

    def mended_inputs(
        self, scope: Scope, node: TFNode, inputs: Sequence[Item]
    ) -> Sequence[Item]: ...

    def mended_result(self, scope: Scope, node: TFNode, tensor: TensorName, item: Item) -> Item: ...


@dataclass
class Draws:
    """What a walk learns of the random nodes that only training runs."""

    functions: dict[str, list[str]] = field(default_factory=dict)
    """By the name of a Keras layer or model, the functions that a SavedModel holds for it."""
    by_model: dict[str, list[Draw]] = field(default_factory=dict)
    kept: dict[str, bool] = field(default_factory=dict)
    """For each such node that was met, whether a `Dropout` stands for it."""
    without_rate: list[str] = field(default_factory=list)
    """The dropouts that are switched off in a way that hides their rate."""
    is_trial: bool = False
    """Whether this walk is itself one through the code for training."""


@dataclass
class Walk:
    """What all the scopes of one lifting share."""

    model: TFModel
    graph: Graph
    feed: Callable[[TFNode, int], Item]
    """Gives an output of a node through which data enters the graph."""
    state: Callable[[TFNode], Item]
    """Gives what a variable that the model assigns holds as the call begins."""
    uses_defaults: bool = False
    """Whether a placeholder that has a default is never an input."""
    mender: Mender | None = None
    reached: set[Stored] = field(default_factory=set)
    """The stored tensors that the outputs depend on."""
    entered: dict[Scope, None] = field(default_factory=dict)
    """The scopes that run, in the order in which they were met."""
    inlined_sizes: dict[str, int] = field(default_factory=dict)
    draws: Draws = field(default_factory=Draws)
    _gates: dict[Function, Gates] = field(default_factory=dict)
    _repeated: int = 0
    _builds: Counter[tuple[str, TFNode]] = field(default_factory=Counter)

    def gates(self, function: Function) -> Gates:
        return self._gates.setdefault(function, Gates(function))

    def count_build(self, scope: Scope, loop: TFNode) -> None:
        self._builds[scope.prefix, loop] += 1
        if self._builds[scope.prefix, loop] > _MAX_BUILDS_OF_A_LOOP:
            raise ModelError("the loops lie too deep inside one another")

    def admit(self, constant: Tensor) -> Tensor:
        """Count the elements that a constant has by repeating a value."""
        self._repeated += constant.work
        if self._repeated > MAX_REPEATED_ELEMENTS:
            raise ModelError(
                "the constants are made by repeating values; "
                f"the limit for that is {MAX_REPEATED_ELEMENTS} elements in all"
            )
        return constant


def _no_argument(node: TFNode) -> Steps[Item]:
    yield from ()
    raise UnsupportedError("it lies inside a loop; choose a tensor before or after the loop")


@dataclass(eq=False)
class Scope:
    """The graph itself, one call of a function, one branch, or the body of one loop."""

    walk: Walk
    function: Function
    b: Builder
    argument: Callable[[TFNode], Steps[Item]] = _no_argument
    """Gives what a node at the scope's boundary receives from outside."""
    prefix: str = ""
    depth: int = 0
    assumed: Mapping[TensorName, int] = field(default_factory=dict)
    """In a branch between Switch and Merge, the port that each condition around it has chosen."""
    owner: Callable[[TensorName], Scope | None] = lambda _: None
    """There too: the scope outside, for a tensor that does not lie in the branch."""
    names_values: bool = True
    """Not in a loop's first test, whose values lie outside the loop but whose nodes do not."""
    items: dict[TensorName, Item] = field(default_factory=dict)
    by_node: dict[str, Any] = field(default_factory=dict)
    """What the results of one node share: a call's scope, or everything that a node gave."""
    _constants: dict[Stored, Value] = field(default_factory=dict)

    def inner(
        self,
        node: TFNode,
        function: Function,
        argument: Callable[[TFNode], Steps[Item]],
        b: Builder | None = None,
    ) -> Scope:
        if self.depth >= MAX_NESTING:
            raise ModelError(f"calls and loops are nested more than {MAX_NESTING} deep")
        prefix = self.prefix if function is self.function else f"{self.prefix}{node.name}/"
        assumed = self.assumed if function is self.function else {}
        return Scope(self.walk, function, b or self.b, argument, prefix, self.depth + 1, assumed)

    def operand(self, item: Item) -> Item:
        """The item, with stored data as a constant of this scope."""
        if not isinstance(item, Stored):
            return item
        if item not in self._constants:
            self._constants[item] = self.b.constant(item.tensor, weight=item.name)
        return self._constants[item]

    def value(self, item: Item) -> Value:
        if isinstance(item, Stored):
            self.walk.reached.add(item)
        value = self.operand(item)
        if not isinstance(value, Value):
            raise UnsupportedError("a tensor of real numbers is needed here")
        return value

    def failure(self, node: TFNode, reason: str, causes: Iterable[Item] = ()) -> Failed:
        return Failed(failures_among(causes), Refusal(str(node), reason))
