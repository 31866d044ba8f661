"""What every op has in common."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from irgraph.errors import IRError, RunError
from irgraph.ir import dims
from irgraph.ir.axes import Permutation, conflict
from irgraph.ir.dims import Dim, FreeSize
from irgraph.ir.types import Array, DType, TensorType
from irgraph.records import cached

if TYPE_CHECKING:
    from irgraph.ir.graph import Graph, Value
    from irgraph.transform.builder import Builder

Move: TypeAlias = "Callable[[Value], Value]"

STEP_WORK = 1 << 10
"""What one call of NumPy costs, in elements, however small its arrays are."""

_TYPE = attrgetter("type")
_Typing: TypeAlias = tuple[list[TensorType], tuple[TensorType, ...]]
_TYPINGS: dict[tuple[object, ...], _Typing] = {}

OPS: dict[str, type[Op]] = {}
"""Every op class by its name in the text form, those of plugins included."""


@dataclass(frozen=True)
class Env:
    """What an op sees when it is evaluated: its operands' arrays and the free sizes."""

    arrays: Mapping[Value, Array]
    symbols: Mapping[str, int]

    def __getitem__(self, value: Value) -> Array:
        return self.arrays[value]

    def size(self, dim: Dim) -> int:
        size = dims.substitute(dim, self.symbols)
        if isinstance(size, FreeSize):
            raise RunError(f"the size {dim} does not follow from the inputs")
        return size

    def shape(self, shape: Sequence[Dim]) -> tuple[int, ...]:
        return tuple(map(self.size, shape))


@dataclass(frozen=True)
class Op:
    """An operation with its operands and attributes: one frozen dataclass says all about it.

    Fields annotated `Value`, `Value | None` or `tuple[Value, ...]` are the operands. The other
    fields are attributes: numbers, sizes, strings, dtypes, None, or tuples of those.

    A primitive op defines `infer` and `evaluate`. A composite op needs only `decompose`.
    """

    mnemonic: ClassVar[str]
    """The name in the text form: by default the class's, in snake case."""
    foldable: ClassVar[bool] = True
    """Whether the op may be replaced by its value when all its operands are constants."""
    bounded: ClassVar[bool] = False
    """Whether moderate operands always give moderate results, unlike Exp, Div or a long sum."""
    _is_built_in: ClassVar[bool] = True
    """A built-in op holds only its fields, and its type rule reads only its operands' types."""

    def __init_subclass__(cls, *, abstract: bool = False, mnemonic: str = "") -> None:
        cls.mnemonic = mnemonic or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        cls._is_built_in = is_built_in(cls)
        if abstract:
            return
        if not cls._is_built_in:
            import_module("irgraph.ops")  # So that their names are taken.
        taken = OPS.get(cls.mnemonic)
        if taken is not None and is_built_in(taken):
            raise IRError(f"the op name {cls.mnemonic!r} is built in; pass another as mnemonic=")
        OPS[cls.mnemonic] = cls

    def infer(self) -> TensorType | tuple[TensorType, ...]:
        """The type of each result. Raises `IRError` if the operands do not fit."""
        return tuple(value.type for value in _expand(self).outputs)

    def evaluate(self, env: Env) -> Array | tuple[Array, ...]:
        """The results, computed with NumPy."""
        from irgraph.ir.evaluation import run

        return tuple(run(_expand(self), [env[value] for value in self.operands], env.symbols))

    def evaluate_sizes(self, env: Env) -> Array | None:
        """The result for object arrays of free sizes, if it can be had at compile time."""
        return None

    def decompose(self, b: Builder) -> Value | Sequence[Value] | None:
        """The same results from simpler ops. None for a primitive."""
        return None

    def permuted(self, perm: Permutation, move: Move) -> Op | None:
        """The op that gives this one's result transposed by `perm`; None if it is tied to an order.

        `move` gives an operand transposed by `perm`, after aligning it to the result's rank.
        """
        return None

    def required_axes(self) -> Mapping[str, str]:
        """The order in which the op reads an operand, by the operand's field."""
        return {}

    def multiply_adds(self) -> Dim:
        """How many products the op sums, if it is a layer of the kind that holds weights."""
        return 0

    def flops(self) -> Dim:
        """A multiply-add counts as two, moving data as none, and anything else as one a result."""
        return 2 * self.multiply_adds() or (result_types(self)[0].size if self.operands else 0)

    def work(self) -> Dim:
        """Roughly how many elements `evaluate` handles, besides those of its results."""
        is_composite = type(self).decompose is not Op.decompose
        read = sum(value.type.size for value in self.operands)
        return read + (graph_work(_expand(self)) if is_composite else 0)

    @property
    def computing_dtype(self) -> DType:
        """The type of the elements that the op works on, as opposed to conditions and indices."""
        return (self.operands or result_types(self))[0].dtype

    if TYPE_CHECKING:

        @property
        def defined_symbols(self) -> tuple[str, ...]:
            """The data-dependent sizes that this op brings into being, as axes of its results."""

        @property
        def regions(self) -> tuple[Graph, ...]:
            """The graphs nested in this op."""

    else:
        # Every pass asks every node, and a property costs a call.
        defined_symbols = regions = ()

    def map_regions(self, function: Callable[[Graph], Graph]) -> Self:
        return self

    def trimmed(self, used: Sequence[bool]) -> tuple[Op, list[int]] | None:
        """A cheaper op for just the `used` results, and which of the results it has.

        It may take over this op's regions. None if nothing can be left out.
        """
        return None

    @classmethod
    @cache
    def operand_fields(cls) -> tuple[str, ...]:
        return tuple(field.name for field in dataclasses.fields(cls) if _is_operand(field))

    @classmethod
    @cache
    def attribute_fields(cls) -> tuple[str, ...]:
        return tuple(field.name for field in dataclasses.fields(cls) if not _is_operand(field))

    @cached
    def operands(self) -> tuple[Value, ...]:
        listed: list[Value] = []
        for name in self.operand_fields():
            operand = getattr(self, name)
            if isinstance(operand, tuple):
                listed.extend(operand)
            elif operand is not None:
                listed.append(operand)
        return tuple(listed)

    @cached
    def _free_sizes(self) -> tuple[FreeSize, ...]:
        found, pending = [], [getattr(self, name) for name in self.attribute_fields()]
        for item in pending:
            if type(item) is FreeSize:
                found.append(item)
            elif isinstance(item, tuple):
                pending += item
        return tuple(found)

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.attribute_fields()}

    def map_operands(self, function: Move) -> Self:
        """A copy with `function` applied to each operand, in the order of `operands`."""
        changes: dict[str, Any] = {}
        for name in self.operand_fields():
            operand = getattr(self, name)
            if isinstance(operand, tuple):
                changes[name] = tuple(map(function, operand))
            elif operand is not None:
                changes[name] = function(operand)
        if not changes:
            return self
        if not self._is_built_in:
            return dataclasses.replace(self, **changes)
        twin = object.__new__(type(self))
        state = twin.__dict__
        state.update(self.__dict__, **changes)
        state.pop("operands", None)
        return twin

    def require(self, condition: object, expectation: str) -> None:
        """State one part of the type rule."""
        if not condition:
            raise IRError(expectation)


def is_built_in(definition: object) -> bool:
    """Whether a class or function is irgraph's own, and not a plugin's."""
    return definition.__module__.partition(".")[0] == "irgraph"


def _expand(op: Op) -> Graph:
    # The one import from a higher layer: a composite op is made of the ops that a builder emits.
    from irgraph.transform.builder import expand

    return expand(op)


def graph_work(graph: Graph) -> Dim:
    return sum(
        STEP_WORK + node.op.work() + sum(value.type.size for value in node.results)
        for node in graph
    )


def _is_operand(field: dataclasses.Field[Any]) -> bool:
    return re.search(r"\bValue\b", str(field.type)) is not None


def misordered_operands(op: Op) -> dict[str, str]:
    """The part of `required_axes` that the operands' labels contradict."""
    misordered = {}
    for name, order in op.required_axes().items():
        axes = getattr(op, name).type.axes
        if len(axes) == len(order) and conflict(axes, order):
            misordered[name] = order
    return misordered


def result_types(op: Op) -> tuple[TensorType, ...]:
    """Apply the op's type rule, and check its operands' labels against it."""
    # The verifier asks again about ops that have not changed. A body can change in place.
    given = list(map(_TYPE, op.operands))
    known: _Typing | None = op.__dict__.get("_typed")
    if known is not None and known[0] == given:
        return known[1]
    if op.regions:
        return _apply_type_rule(op)
    known = op.__dict__["_typed"] = _typing(op, given)
    return known[1]


def _typing(op: Op, given: list[TensorType]) -> _Typing:
    """Layers repeat, and passes rebuild them, so most questions have been answered before."""
    if not (op._is_built_in and 0 < len(given) < 16):
        return given, _apply_type_rule(op)
    state = op.__dict__
    absent = [state[name] is None for name in op.operand_fields()]
    key = type(op), *given, *absent, *map(state.__getitem__, op.attribute_fields())
    try:
        return _TYPINGS[key]
    except KeyError:
        if len(_TYPINGS) > 1 << 12:
            _TYPINGS.clear()
        found = _TYPINGS[key] = given, _apply_type_rule(op)
        return found
    except TypeError:  # An attribute was given as a list.
        return given, _apply_type_rule(op)


def _apply_type_rule(op: Op) -> tuple[TensorType, ...]:
    try:
        for name, order in misordered_operands(op).items():
            raise IRError(f"{name} must be in the order {order}")
        inferred = op.infer()
    except IRError as error:
        found = ", ".join(str(value.type) for value in op.operands)
        raise IRError(f"{op.mnemonic}({found}): {error}") from None
    return inferred if isinstance(inferred, tuple) else (inferred,)


def free_sizes(op: Op) -> Iterator[FreeSize]:
    """The free sizes among the op's attributes."""
    return iter(op._free_sizes)
