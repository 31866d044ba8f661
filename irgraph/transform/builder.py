"""The way that frontends, passes and decompositions add nodes to a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from irgraph import ops
from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.axes import is_identity, normalize_axis, permutation_between
from irgraph.ir.dims import Dim, FreeSize
from irgraph.ir.graph import Graph, Node, Origin, Value
from irgraph.ir.op import Op, misordered_operands, result_types
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType
from irgraph.transform.control_flow import Loop, join_branches
from irgraph.transform.folding import fold

Operand: TypeAlias = Value | float | FreeSize
"""A value, or a number or size that takes the type of the value beside it."""

Step: TypeAlias = Callable[
    ["Builder", Sequence[Value], Sequence[Value]], tuple[Sequence[Value], Sequence[Value]]
]
"""One turn of a loop: (builder, states, current elements) to (new states, outputs)."""

Branch: TypeAlias = Callable[["Builder"], Sequence[Value]]


class Builder:
    """Appends nodes to a graph, or inserts them before `anchor`.

    Ops on constants and sizes fold as they are emitted, lazily where the data is large. The
    helpers take negative axes, and emit nothing where an op would change nothing.

    An operand whose labels contradict the order that its op reads is an error. A frontend sets
    `relabel` instead, since a source model is free to convolve over any axes that it likes.
    """

    def __init__(
        self,
        graph: Graph,
        anchor: Node | None = None,
        origin: Origin | None = None,
        *,
        relabel: bool = False,
    ) -> None:
        self.graph = graph
        self.anchor = anchor
        self.origin = origin or (anchor.origin if anchor else None)
        """The source layer of the nodes that are emitted from now on; at first, the anchor's."""
        self.relabel = relabel

    def emit(self, op: Op) -> Value:
        """Add an op, and give its first result."""
        return self.emit_all(op)[0]

    def emit_all(self, op: Op) -> tuple[Value, ...]:
        """Add an op, and give all its results."""
        if self.relabel:
            for name, order in misordered_operands(op).items():
                changes: dict[str, Any] = {name: self.emit(ops.Relabel(getattr(op, name), order))}
                op = replace(op, **changes)
        types = result_types(op)
        folded = fold(op, types, self.graph.allowance)
        if folded is None:
            return self._insert(op, types).results
        pairs = zip(folded, types, strict=True)
        return tuple([self._insert(each, (type,)).results[0] for each, type in pairs])

    def _insert(self, op: Op, types: Sequence[TensorType]) -> Node:
        return self.graph.insert(op, self.anchor, self.origin, types)

    def constant(
        self, data: Tensor | ArrayLike, dtype: DType | None = None, weight: str = ""
    ) -> Value:
        """A constant. Python floats are float32 by default; `weight` is the source's name."""
        if isinstance(data, Tensor):
            value = self.emit(ops.Constant(data, weight))
            return value if dtype is None else self.cast(value, dtype)
        if dtype is not None:
            return self.emit(ops.Constant(Tensor.holding(dtype, dtype.convert(data)), weight))
        array = np.asarray(data)
        if array.dtype.kind == "f" and not hasattr(data, "dtype"):
            array = array.astype(np.float32)
        return self.emit(ops.Constant(Tensor.of(array), weight))

    def sizes(self, sizes: Dim | Sequence[Dim], dtype: DType = DType.I64) -> Value:
        """A size as a scalar, or several as a vector."""
        stored = dtype if dtype.is_integer else DType.I64
        return self.cast(self.emit(ops.Sizes.holding(np.array(sizes, object), stored)), dtype)

    def like(self, operand: Operand, dtype: DType) -> Value:
        """A number or size as a scalar of type `dtype`; a value as it is."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, FreeSize):
            return self.sizes(operand, dtype)
        if not dtype.is_float and not float(operand).is_integer():
            raise IRError(f"{operand} is not a number of type {dtype}")
        return self.constant(operand, dtype)

    def full(self, shape: Sequence[Dim], fill: float, dtype: DType = DType.F32) -> Value:
        return self.broadcast_to(self.constant(fill, dtype), shape)

    def binary(self, kind: type[ops.Binary], x: Operand, y: Operand) -> Value:
        """Any element-wise op of two operands, one of which may be a plain number."""
        dtype = _first_dtype(x, y)
        return self.emit(kind(self.like(x, dtype), self.like(y, dtype)))

    def add(self, x: Operand, y: Operand) -> Value:
        return self.binary(ops.Add, x, y)

    def sub(self, x: Operand, y: Operand) -> Value:
        return self.binary(ops.Sub, x, y)

    def mul(self, x: Operand, y: Operand) -> Value:
        return self.binary(ops.Mul, x, y)

    def div(self, x: Operand, y: Operand) -> Value:
        return self.binary(ops.Div, x, y)

    def maximum(self, x: Operand, y: Operand) -> Value:
        return self.binary(ops.Maximum, x, y)

    def minimum(self, x: Operand, y: Operand) -> Value:
        return self.binary(ops.Minimum, x, y)

    def less(self, x: Operand, y: Operand) -> Value:
        return self.binary(ops.Less, x, y)

    def equal(self, x: Operand, y: Operand) -> Value:
        return self.binary(ops.Equal, x, y)

    def where(self, condition: Value, x: Operand, y: Operand) -> Value:
        dtype = _first_dtype(x, y)
        return self.emit(ops.Where(condition, self.like(x, dtype), self.like(y, dtype)))

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self.emit(ops.Cast(x, dtype))

    def reduce(
        self, kind: type[ops.Reduce], x: Value, axes: Iterable[int], keepdims: bool = False
    ) -> Value:
        positions = tuple(sorted({normalize_axis(axis, x.rank) for axis in axes}))
        reduced = self.emit(kind(x, positions)) if positions else x
        return reduced if keepdims else self.squeeze(reduced, positions)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """One size may be -1, for whatever the others leave."""
        sizes = [size if isinstance(size, FreeSize) else int(size) for size in shape]
        if sizes.count(-1) == 1:
            others = dims.product(size for size in sizes if size != -1)
            if others == 0:
                raise IRError(f"the size -1 is ambiguous in the empty shape {sizes}")
            sizes[sizes.index(-1)] = x.type.size // others
        return x if tuple(sizes) == x.shape else self.emit(ops.Reshape(x, tuple(sizes)))

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        dropped = {normalize_axis(axis, x.rank) for axis in axes}
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])

    def expand_dims(self, x: Value, *axes: int) -> Value:
        """Add unit axes, at these positions of the result."""
        shape = list(x.shape)
        for axis in sorted(normalize_axis(axis, x.rank + len(axes)) for axis in axes):
            shape.insert(axis, 1)
        return self.reshape(x, shape)

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along one axis of a tensor of the given rank."""
        return self.reshape(vector, (-1,) + (1,) * (rank - 1 - normalize_axis(axis, rank)))

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        rank = x.rank
        positions = tuple([normalize_axis(axis, rank) for axis in perm])
        unchanged = len(positions) == rank and is_identity(positions)
        return x if unchanged else self.emit(ops.Transpose(x, positions))

    def reorder(self, x: Value, source: str, target: str) -> Value:
        """Transpose from one order to another, as from "NHWC" to "NCHW"."""
        return self.transpose(x, permutation_between(source, target))

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        perm = list(range(x.rank))
        perm.insert(normalize_axis(target, x.rank), perm.pop(normalize_axis(source, x.rank)))
        return self.transpose(x, perm)

    def broadcast_to(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if tuple(shape) == x.shape else self.emit(ops.BroadcastTo(x, tuple(shape)))

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        position = normalize_axis(axis, values[0].rank)
        return values[0] if len(values) == 1 else self.emit(ops.Concat(tuple(values), position))

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        return self.concat([self.expand_dims(value, axis) for value in values], axis)

    def slice(
        self, x: Value, axis: int, start: Dim | None = None, stop: Dim | None = None, step: int = 1
    ) -> Value:
        """`x[start:stop:step]` on one axis. Only an int bound can count from the end."""
        position = normalize_axis(axis, x.rank)
        if step > 0:
            start = None if start == 0 else start
            to_end = stop is not None and dims.always_at_most(x.shape[position], stop)
            stop = None if to_end else stop
        if (start, stop, step) == (None, None, 1):
            return x
        return self.emit(ops.Slice(x, (position,), (start,), (stop,), (step,)))

    def narrow(self, x: Value, axis: int, start: Dim, size: Dim) -> Value:
        """`size` cells from `start` on, which are known to lie within the axis."""
        position = normalize_axis(axis, x.rank)
        stop = None if start + size == x.shape[position] else start + size
        if start == 0 and stop is None:
            return x
        return self.emit(ops.Slice(x, (position,), (start or None,), (stop,), (1,), within=True))

    def index(self, x: Value, axis: int, index: Dim) -> Value:
        """`x[index]` on one axis, which is dropped."""
        if isinstance(index, int) and index < 0:
            return self.squeeze(self.slice(x, axis, index, index + 1 or None), [axis])
        return self.squeeze(self.narrow(x, axis, index, 1), [axis])

    def split(self, x: Value, axis: int, parts: int | Sequence[Dim]) -> list[Value]:
        """Cut into a number of equal parts, or into parts of the given sizes."""
        total = x.shape[normalize_axis(axis, x.rank)]
        sizes = [total // parts] * parts if isinstance(parts, int) else parts
        pieces = []
        start: Dim = 0
        for size in sizes:
            pieces.append(self.narrow(x, axis, start, size))
            start += size
        dims.unify(start, total)
        return pieces

    def pad(
        self,
        x: Value,
        pads: Mapping[int, tuple[Dim, Dim]],
        mode: ops.PadMode = "constant",
        value: float = 0.0,
    ) -> Value:
        """Add (before, after) cells on the given axes."""
        by_axis = {normalize_axis(axis, x.rank): pair for axis, pair in pads.items()}
        widths = tuple(by_axis.get(axis, (0, 0)) for axis in range(x.rank))
        if all(pair == (0, 0) for pair in widths):
            return x
        return self.emit(ops.Pad(x, widths, mode, value))

    def scan(
        self,
        step: Step,
        states: Sequence[Value],
        sequences: Sequence[Value],
        reverse: bool = False,
    ) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        """Loop over axis 0 of the sequences; give the last states and the stacked outputs.

        `step` may use values from outside the loop, which are passed in for it.
        """
        body = self.region("step")
        previous = [body.input(f"state{i}", value.type) for i, value in enumerate(states)]
        elements = [
            body.input(f"element{i}", ops.Scan.element_type(value.type))
            for i, value in enumerate(sequences)
        ]
        updated, outputs = step(body, previous, elements)
        body.close(next=updated, output=outputs)
        loop = ops.Scan(tuple(states), tuple(sequences), tuple(body.captures), body.graph, reverse)
        results = self.emit_all(loop)
        return results[: len(states)], results[len(states) :]

    def cond(self, condition: Value, then: Branch, otherwise: Branch) -> tuple[Value, ...]:
        """The values of one of two functions of a builder, of which only the chosen one runs.

        They may use values from outside, and give other sizes, but not other ranks or dtypes.
        """
        condition = self.reshape(condition, ())
        if (known := ops.constant_scalar(condition)) is not None:
            return tuple((then if known else otherwise)(self))
        bodies = self.region("then"), self.region("else")
        first, second = then(bodies[0]), otherwise(bodies[1])
        if len(first) != len(second):
            raise IRError(f"one branch gives {len(first)} values, and the other {len(second)}")
        return join_branches(self, condition, bodies, list(zip(first, second, strict=True)))

    def while_loop(
        self,
        test: Callable[[Builder, Sequence[Value]], Value],
        step: Callable[[Builder, Sequence[Value]], Sequence[Value]],
        states: Sequence[Value],
    ) -> tuple[Value, ...]:
        """Replace the states by `step(b, states)` while `test(b, states)` holds; give the last.

        Both may use values from outside, and may be called several times. A state may change its
        sizes, but not its rank or dtype.
        """
        running = self.reshape(test(self, states), ())
        if ops.constant_scalar(running) == 0:
            return tuple(states)
        loop = Loop(self, states)
        while True:
            body = self.region("turn")
            updated = step(body, loop.begin(body))
            if loop.settle(updated):
                return loop.close(running, body, body.reshape(test(body, updated), ()), updated)

    def bind_size(self, length: Value, hint: str = "size") -> Dim:
        """An integer scalar that is not negative, as a size."""
        if (known := ops.known_sizes(length)) is not None:
            size: Dim = known.item()
            return size
        scalar = self.cast(self.reshape(length, ()), DType.I64)
        return self.emit(ops.BindSize(scalar, self.graph.fresh_symbol(hint))).shape[0]

    def region(self, name: str) -> RegionBuilder:
        """A builder for the body of an op that this one is about to emit."""
        return RegionBuilder(name, self)


class RegionBuilder(Builder):
    """Keeps a body closed: outer constants are copied in, and other outer values passed in.

    The body's inputs are its own, and then one for each of `captures`.
    """

    def __init__(self, name: str, outer: Builder) -> None:
        super().__init__(outer.graph.region(name), None, outer.origin, relabel=True)
        self.captures: list[Value] = []
        self._twins: dict[Value, Value] = {}

    def input(self, name: str, type: TensorType) -> Value:
        value, inputs = self.graph.add_input(name, type), self.graph.inputs
        inputs.insert(len(inputs) - 1 - len(self.captures), inputs.pop())
        return value

    def close(self, **outputs: Iterable[Value]) -> None:
        """Set the body's outputs, each named by its keyword and a number."""
        named = ((f"{key}{i}", v) for key, group in outputs.items() for i, v in enumerate(group))
        self.graph.set_outputs({name: self.inside(value) for name, value in named})

    def emit_all(self, op: Op) -> tuple[Value, ...]:
        return super().emit_all(op.map_operands(self.inside))

    def inside(self, value: Value) -> Value:
        """The body's counterpart of a value from any graph around it."""
        if value.graph is self.graph:
            return value
        if value not in self._twins:
            if value.node and isinstance(value.node.op, ops.Constant | ops.Sizes):
                self._twins[value] = self._insert(value.node.op, [value.type]).result
            else:
                self._twins[value] = self.graph.add_input(f"outer{len(self.captures)}", value.type)
                self.captures.append(value)
        return self._twins[value]


def expand(op: Op) -> Graph:
    """A composite op's decomposition, as a graph with an input for each operand."""
    graph = Graph(op.mnemonic)
    detached = op.map_operands(lambda value: graph.add_input("", value.type))
    results = detached.decompose(Builder(graph, relabel=True))
    if results is None:
        raise IRError(f"{type(op).__name__} must define decompose, or both infer and evaluate")
    values = [results] if isinstance(results, Value) else results
    graph.set_outputs({str(index): value for index, value in enumerate(values)})
    return graph


def _first_dtype(*operands: Operand) -> DType:
    return next((item.dtype for item in operands if isinstance(item, Value)), DType.F32)
