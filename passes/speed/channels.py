"""Rounding odd numbers of channels up, so that runtimes can use their vector kernels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from irgraph import NCHW, OIHW, Builder, DType, Graph, Node, Op, Pass, Value, ops, rewrite

_Placement: TypeAlias = tuple[int | None, ...]
"""For each channel of a widened value, the original channel that it holds, or None for filler."""

_GREATEST_GROWTH = 1.5


@dataclass(frozen=True)
class AlignChannels(Pass):
    """Add filler channels around depthwise convolutions, up to a multiple of `block`.

    The convolutions before write zeros there, and those after give them no weight. The graph must
    have its channels first.
    """

    block: int = 8

    def run(self, graph: Graph) -> None:
        if not any(_is_depthwise(node.op) and self._is_odd(node.result) for node in graph):
            return
        placements: dict[Value, _Placement] = {}
        alike, linked = _partition(graph)
        for values in linked.classes():
            if _is_enclosed(values) and any(_is_depthwise(value.producer(Op)) for value in values):
                placements |= self._place(alike.classes(values))
        _widen(graph, placements)

    def _is_odd(self, value: Value) -> bool:
        return value.shape[1] % self.block != 0

    def _place(self, classes: Sequence[Sequence[Value]]) -> dict[Value, _Placement]:
        """One placement for each class of values; nothing if they cannot agree or grow too much."""
        found: dict[Value, _Placement] = {}
        for values in sorted(classes, key=lambda values: _channels(values[0])):
            count = _channels(values[0])
            concats = filter(None, (value.producer(ops.Concat) for value in values))
            joined = {_joined([found[part] for part in concat.values]) for concat in concats}
            placement = joined.pop() if joined else (*range(count), *[None] * (-count % self.block))
            if joined or len(placement) > _GREATEST_GROWTH * count:
                return {}
            found |= dict.fromkeys(values, placement)
        return {value: placement for value, placement in found.items() if None in placement}


class _Partition:
    """Disjoint sets of values."""

    def __init__(self) -> None:
        self._parents: dict[Value, Value] = {}

    def join(self, first: Value, others: Iterable[Value]) -> None:
        root = self._root(first)
        for other in others:
            self._parents[self._root(other)] = root

    def classes(self, values: Iterable[Value] | None = None) -> list[list[Value]]:
        members = defaultdict(list)
        for value in list(self._parents) if values is None else values:
            members[self._root(value)].append(value)
        return list(members.values())

    def _root(self, value: Value) -> Value:
        while (parent := self._parents.setdefault(value, value)) is not value:
            self._parents[value] = value = self._parents[parent]
        return value


def _partition(graph: Graph) -> tuple[_Partition, _Partition]:
    """Values with the very same channels, and those that are also tied by a Concat."""
    alike, linked = _Partition(), _Partition()
    for node in graph:
        if carried := _carried(node):
            linked.join(node.result, carried)
            if not isinstance(node.op, ops.Concat):
                alike.join(node.result, carried)
    return alike, linked


def _carried(node: Node) -> Sequence[Value]:
    """The operands whose channels reach the result one by one, if the op can carry filler."""
    op = node.op
    if not node.results or not _is_image(node.result):
        return ()
    match op:
        case ops.Conv():
            return [op.x] if _is_depthwise(op) else ()
        case ops.Concat(axis=1) if len(op.values) > 1 and all(map(_is_image, op.values)):
            return op.values
        case ops.Pool(layout="NCHW") | ops.Resize(layout="NCHW"):
            return [op.x]
        case ops.ScaleBias(axis=1) if ops.all_constant(op.scale, op.bias):
            return [op.x]
        case ops.Pad(value=0) if op.pads[1] == (0, 0):
            return [op.x]
        case ops.Slice() | ops.ReduceMean() if 1 not in op.axes:
            return [op.x]
    data = [value for value in op.operands if ops.constant_scalar(value) is None]
    same = all(_is_image(value) and value.shape[1] == node.result.shape[1] for value in data)
    # These treat each channel alone and keep filler finite, so that a zero weight cancels it.
    return data if same and op.bounded and isinstance(op, ops.Elementwise | ops.Relabel) else ()


def _is_enclosed(values: Sequence[Value]) -> bool:
    """Whether only full convolutions write and read these values from outside."""

    def adapts(node: Node | None) -> bool:
        return node is not None and (_is_full(node.op) or bool(_carried(node)))

    return all(adapts(value.node) and all(map(adapts, value.users)) for value in values)


def _is_image(value: Value) -> bool:
    channels = value.shape[1] if value.rank == 4 else None
    return value.dtype is DType.F32 and isinstance(channels, int) and channels > 0


def _channels(value: Value) -> int:
    assert isinstance(value.shape[1], int)
    return value.shape[1]


def _is_plain(op: ops.Conv) -> bool:
    return (op.layout, op.weight_layout) == (NCHW, OIHW) and ops.all_constant(op.weight, op.bias)


def _is_full(op: Op) -> bool:
    return isinstance(op, ops.Conv) and op.groups == 1 and _is_plain(op)


def _is_depthwise(op: Op | None) -> bool:
    return isinstance(op, ops.Conv) and _is_plain(op) and op.is_depthwise


def _joined(parts: Sequence[_Placement]) -> _Placement:
    placement: list[int | None] = []
    start = 0
    for part in parts:
        placement += (None if channel is None else start + channel for channel in part)
        start += len(part) - part.count(None)
    return tuple(placement)


def _widen(graph: Graph, placements: dict[Value, _Placement]) -> None:
    wide: dict[Value, Value] = {}
    for node in list(graph):
        op, outputs = node.op, placements.get(node.result)
        if outputs is None and not any(value in wide for value in op.operands):
            continue
        b = Builder(graph, node, node.origin)
        if isinstance(op, ops.Conv):
            op = _widened_conv(b, op, placements.get(op.x), outputs)
        elif isinstance(op, ops.ScaleBias):
            scale, bias = (_spread(b, vector, 0, outputs) for vector in (op.scale, op.bias))
            op = replace(op, scale=scale, bias=bias)
        result = b.emit(op.map_operands(lambda value: wide.get(value, value)))
        if outputs is None:
            graph.replace(node.result, result)
        else:
            wide[node.result] = result
    rewrite(graph, [])


def _widened_conv(
    b: Builder, op: ops.Conv, inputs: _Placement | None, outputs: _Placement | None
) -> ops.Conv:
    weight, bias = _spread(b, op.weight, 0, outputs), op.bias and _spread(b, op.bias, 0, outputs)
    if op.groups == 1:
        return replace(op, weight=_spread(b, weight, 1, inputs), bias=bias)
    return replace(op, weight=weight, bias=bias, groups=len(outputs or ()))


def _spread(b: Builder, weight: Value, axis: int, placement: _Placement | None) -> Value:
    """The weight, with zeros for the filler channels on one axis."""
    if placement is None:
        return weight
    zeros = weight.shape[axis]
    indices = b.sizes([zeros if channel is None else channel for channel in placement])
    return b.emit(ops.Gather(b.pad(weight, {axis: (0, 1)}), indices, axis))
