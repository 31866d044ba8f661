"""Steps through a straight-line function with IR values in the place of tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.common.errors import blaming_the_model
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.lambdas import semantics
from irgraph.frontends.keras.lambdas.code import MAX_DEPTH, Code, damaged
from irgraph.frontends.keras.lambdas.control_flow import CONTROL_FLOW
from irgraph.frontends.keras.lambdas.names import Symbol, resolve
from irgraph.frontends.keras.lambdas.opcodes import BINARY_OPERATORS, decode
from irgraph.frontends.keras.model.trees import flatten
from irgraph.ir.dims import FreeSize
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder

MAX_WORK = 1 << 20
"""How many objects, counting the elements of lists, one call may handle."""
MAX_NODES = 1 << 14
MAX_SIZE_FORMULA = 200
"""The longest expression for a free size, in characters."""

_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=")
_COMMON_CONSTANTS = {7: None, 8: "", 9: True, 10: False, 11: -1}
_UNARY_POSITIVE, _LIST_TO_TUPLE = 5, 6
_DEFAULTS, _CLOSURE = 1, 8
_DEEPEST_CALL = 16
# PUSH_NULL only tells a function from a method, which makes no difference here.
_WITHOUT_EFFECT = (
    "MAKE_CELL",
    "NOP",
    "RESUME",
    "COPY_FREE_VARS",
    "PRECALL",
    "PUSH_NULL",
    "UNARY_POSITIVE",
)


@dataclass(frozen=True)
class Body:
    """A Python function, with what it takes from outside."""

    code: Code
    defaults: Sequence[Any]
    closure: Sequence[Any]
    find_global: Callable[[str], Any]

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.code.variables[: self.code.parameter_count]


@dataclass(eq=False)
class _Cell:
    """A variable that nested functions share. It is empty until it is assigned."""

    contents: list[Any]


class Interpreter:
    """One call of one function. That of a nested function counts towards its `caller`'s limits."""

    _work: int

    def __init__(self, layer: Layer, body: Body, caller: Interpreter | None = None) -> None:
        self._root: Interpreter = caller._root if caller else self
        self._root._work = caller._root._work + len(body.code.bytecode) if caller else 0
        self._depth: int = caller._depth + 1 if caller else 0
        if self._depth > _DEEPEST_CALL:
            raise UnsupportedError(f"its functions call one another over {_DEEPEST_CALL} deep")
        self._layer = layer
        self._body = body
        self._code = body.code
        self._version, self._instructions = decode(body.code)
        self._stack: list[Any] = []
        self._locals: dict[str, Any] = {}
        self._cells: dict[str, _Cell] = {}
        self._keywords: Sequence[Any] = ()
        self._node_limit = len(layer.b.graph) + MAX_NODES
        self.computed: set[Value] = set()
        """The tensors that the framework makes anew, even where no op was needed for them here."""

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        parameters, defaults = self._body.parameters, self._body.defaults
        self._locals = dict(zip(reversed(parameters), reversed(defaults), strict=False))
        self._locals |= {**dict(zip(parameters, args, strict=False)), **kwargs}
        if self._locals.keys() != set(parameters) or len(args) > len(parameters):
            raise UnsupportedError(f"its parameters ({', '.join(parameters)}) do not fit the call")
        for name in self._code.cell_variables:
            self._cells[name] = _Cell([self._locals.pop(name)] if name in self._locals else [])
        for name, item in zip(self._code.free_variables, self._body.closure, strict=False):
            self._cells[name] = item if isinstance(item, _Cell) else _Cell([item])
        refusing = blaming_the_model("its body cannot take these arguments", UnsupportedError)
        with refusing, np.errstate(all="ignore"):
            for name, argument in self._instructions:
                if name == "RETURN_CONST":
                    self._push(self._code.constants[argument])
                if name.startswith("RETURN"):
                    break
                if name not in _WITHOUT_EFFECT:
                    self._step(name, argument)
            return self._pop(1)[0]

    def _step(self, name: str, argument: int) -> None:
        if name.startswith(("LOAD", "STORE", "IMPORT")):
            self._access(name, argument)
        elif name.startswith(("BUILD", "LIST", "UNPACK")):
            self._collect(name, argument)
        elif name.startswith(("BINARY", "UNARY", "COMPARE")):
            self._operate(name, argument)
        elif name.startswith(("CALL", "KW")):
            self._call(name, argument)
        elif name.startswith(("MAKE", "SET")):
            self._define(name, argument)
        else:
            self._shuffle(name, argument)

    def _access(self, name: str, argument: int) -> None:
        code = self._code
        match name:
            case "LOAD_CONST":
                self._push(code.constants[argument])
            case "LOAD_SMALL_INT":
                self._push(argument)
            case "LOAD_COMMON_CONSTANT":
                self._push(_COMMON_CONSTANTS[argument])
            case "LOAD_FAST":
                # From Python 3.13 on, this also loads the cells for a closure.
                variable = (*code.variables, *code.free_variables)[argument]
                self._push(self._cells.get(variable) or self._locals[variable])
            case "STORE_FAST":
                (self._locals[code.variables[argument]],) = self._pop(1)
            case "LOAD_DEREF":
                self._push(self._cells[code.shared_variable(argument)].contents[0])
            case "LOAD_CLOSURE":
                self._push(self._cells[code.shared_variable(argument)])
            case "STORE_DEREF":
                if (variable := code.shared_variable(argument)) in code.free_variables:
                    raise UnsupportedError("it assigns a nonlocal variable")
                self._cells[variable].contents = self._pop(1)
            case "LOAD_GLOBAL":
                self._push(self._body.find_global(self._name(argument, {11: 1})))
            case "LOAD_ATTR":
                self._push(semantics.attribute(self._pop(1)[0], self._name(argument, {12: 1})))
            case "IMPORT_NAME":
                (level, members), path = self._pop(2), self._name(argument, {15: 2})
                if level != 0:
                    raise UnsupportedError("it imports from its own package")
                self._push(resolve(path if members else path.partition(".")[0]))
            case "IMPORT_FROM":
                self._push(semantics.attribute(self._stack[-1], code.names[argument]))
            case _:
                # Two instructions in one, such as STORE_FAST_LOAD_FAST.
                first, second, _ = name.split("_FAST")
                self._access(f"{first}_FAST", argument >> 4)
                self._access(f"{second[1:]}_FAST", argument & 15)

    def _define(self, name: str, argument: int) -> None:
        """Make a nested function. Its defaults and its closure lie on the stack below its code."""
        if name == "SET_FUNCTION_ATTRIBUTE":
            (body,), flags = self._pop(1), argument
        else:
            code = self._pop(1 if self._version >= 11 else 2)[0]
            if not isinstance(code, Code):
                raise damaged("a function has no code")
            body = Body(code, (), (), self._body.find_global)
            flags = argument if 5 < self._version < 13 else _CLOSURE * (name == "MAKE_CLOSURE")
        if flags & ~(_DEFAULTS | _CLOSURE):
            raise UnsupportedError("a function in it has annotations")
        if flags & _CLOSURE:
            body = replace(body, closure=tuple(*self._pop(1)))
        if flags & _DEFAULTS or self._version == 5:
            defaults = self._pop(argument) if self._version == 5 else tuple(*self._pop(1))
            body = replace(body, defaults=defaults)
        self._push(body)

    def _invoke(
        self, layer: Layer, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if isinstance(callee, Body):
            return Interpreter(layer, callee, self).run(args, kwargs)
        if not (isinstance(callee, Symbol) and callee.path in CONTROL_FLOW):
            return semantics.invoke(layer, callee, args, kwargs)

        def call(b: Builder, function: Any, *arguments: Any) -> Any:
            inner = copy(layer)
            inner.b = b
            return self._invoke(inner, function, arguments, {})

        named = {key: item for key, item in kwargs.items() if key != "name"}
        result = CONTROL_FLOW[callee.path](layer.b, call, *args, **named)
        self._root.computed.update(flatten(result))
        return result

    def _name(self, argument: int, flag_bits: Mapping[int, int]) -> str:
        return self._code.names[self._without_flags(argument, flag_bits)]

    def _without_flags(self, argument: int, flag_bits: Mapping[int, int]) -> int:
        """From the given versions on, that many low bits of an argument are flags."""
        counts = (bits for since, bits in flag_bits.items() if self._version >= since)
        return argument >> max(counts, default=0)

    def _collect(self, name: str, argument: int) -> None:
        match name:
            case "BUILD_SLICE":
                self._push(slice(*self._pop(argument)))
            case "BUILD_LIST" | "BUILD_TUPLE":
                self._push((list if "LIST" in name else tuple)(self._pop(argument)))
            case "BUILD_LIST_UNPACK" | "BUILD_TUPLE_UNPACK":
                items = [item for part in self._pop(argument) for item in self._elements(part)]
                self._push(items if "LIST" in name else tuple(items))
            case "LIST_TO_TUPLE":
                self._push(tuple(self._elements(*self._pop(1))))
            case "LIST_APPEND" | "LIST_EXTEND" if argument == 1:
                start, more = self._pop(2)
                added = [more] if name == "LIST_APPEND" else self._elements(more)
                self._push([*self._elements(start), *added])
            case "UNPACK_SEQUENCE":
                if len(items := self._elements(*self._pop(1))) != argument:
                    raise UnsupportedError(f"it unpacks {len(items)} items into {argument} names")
                for item in reversed(items):
                    self._push(item)
            case _:
                raise damaged(f"{name} is misused")

    def _elements(self, item: Any) -> list[Any]:
        return semantics.elements(self._layer, item)

    def _operate(self, name: str, argument: int) -> None:
        layer, count = self._layer, len(BINARY_OPERATORS)
        if name.startswith("UNARY"):
            apply = semantics.negative if name == "UNARY_NEGATIVE" else semantics.inverse
            self._push(apply(layer, *self._pop(1)), computed=True)
            return
        if name == "BINARY_SLICE":
            self._collect("BUILD_SLICE", 2)
        left, right = self._pop(2)
        if name == "COMPARE_OP":
            comparison = self._without_flags(argument, {12: 4, 13: 5})
            if comparison >= len(_COMPARISONS):
                raise UnsupportedError("it uses the operator is or in")
            symbol = _COMPARISONS[comparison]
        elif name == "BINARY_OP" and argument < 2 * count:
            if argument >= count and isinstance(left, list | np.ndarray):
                raise UnsupportedError("it changes a list or an array in place")
            symbol = BINARY_OPERATORS[argument % count]
        else:
            self._push(semantics.subscript(layer, left, right), computed=isinstance(left, Value))
            return
        self._push(semantics.binary(layer, symbol, left, right), computed=True)

    def _call(self, name: str, argument: int) -> None:
        match name:
            case "KW_NAMES":
                self._keywords = self._code.constants[argument]
                return
            case "CALL_INTRINSIC_1":
                if argument != _UNARY_POSITIVE:
                    self._collect({_LIST_TO_TUPLE: "LIST_TO_TUPLE"}[argument], 0)
                return
            case "CALL_KW":
                (self._keywords,) = self._pop(1)
            case "CALL_WITH_PAIRS":
                pairs = self._pop(2 * (argument >> 8))
                self._keywords = pairs[::2]
                self._stack += pairs[1::2]
                argument = (argument & 255) + (argument >> 8)
        keywords, self._keywords = self._keywords, ()
        if not (isinstance(keywords, list | tuple) and all(isinstance(k, str) for k in keywords)):
            raise damaged("a keyword is not a name")
        kwargs = dict(zip(keywords, self._pop(len(keywords)), strict=True))
        callee, *args = self._pop(argument - len(keywords) + 1)
        result = self._invoke(self._layer, callee, args, kwargs)
        # A cast to the type that a tensor has gives that very tensor.
        is_cast = isinstance(callee, Symbol) and callee.path.endswith((".cast", "_to_tensor"))
        self._push(result, computed=not (is_cast or isinstance(callee, Body)))

    def _shuffle(self, name: str, argument: int) -> None:
        depth = {"POP_TOP": 1, "DUP_TOP": 1, "ROT_TWO": 2, "ROT_THREE": 3}.get(name, argument)
        items = self._pop(depth)
        if name in ("COPY", "DUP_TOP"):
            items.append(items[0])
        elif name == "SWAP":
            items[0], items[-1] = items[-1], items[0]
        elif name == "POP_TOP":
            items.pop()
        else:
            items.insert(0, items.pop())
        for item in items:
            self._push(item)

    def _pop(self, count: int) -> list[Any]:
        if not 0 <= count <= len(self._stack):
            raise damaged("it takes more from its stack than it put there")
        first = len(self._stack) - count
        items, self._stack[first:] = self._stack[first:], []
        return items

    def _push(self, item: Any, computed: bool = False) -> None:
        """Every object passes here, so that none can grow without bound."""
        item = item.item() if isinstance(item, np.generic) else item
        self._weigh(item, 0)
        if len(self._layer.b.graph) > self._node_limit:
            raise UnsupportedError(f"it needs more than the limit of {MAX_NODES} ops")
        if computed and isinstance(item, Value):
            self._root.computed.add(item)
        self._stack.append(item)

    def _weigh(self, item: Any, depth: int) -> None:
        # A function can be called again and again, each time with a new graph for its ops.
        cost = MAX_WORK // MAX_NODES if self._depth and isinstance(item, Value) else 1
        self._root._work += item.size if isinstance(item, np.ndarray) else cost
        if self._root._work > MAX_WORK or depth > MAX_DEPTH:
            raise UnsupportedError("its constants are too many, or nest too deeply")
        parts: Sequence[Any] = ()
        match item:
            case complex():
                raise UnsupportedError("it computes a complex number")
            case int() if item.bit_length() > 64:
                raise UnsupportedError("it computes an integer that fits no tensor")
            case FreeSize() if len(str(item)) > MAX_SIZE_FORMULA:
                raise UnsupportedError("it computes a size by too long a formula")
            case Value():
                parts = (*item.shape, *getattr(item.producer(ops.Sizes), "elements", ()))
            case slice():
                parts = item.start, item.stop, item.step
            case dict():
                parts = list(item.values())
            case list() | tuple():
                parts = item
        for part in parts:
            self._weigh(part, depth + 1)
