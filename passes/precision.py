"""Computing in float32 what the source computes in a type of 16 bits."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

from irgraph import Builder, DType, Graph, Op, Pass, Tensor, Value, ops, remove_dead_code

_LONGEST_FORMULA = 32


@dataclass(frozen=True)
class WidenPrecision(Pass):
    """Turn bfloat16, which no target computes in, into float32; and float16 too if asked.

    Inputs and outputs change with the rest. Weights keep their numbers, and one that was stored in
    float32, as under a mixed policy, gets all its digits back.
    """

    float16: bool = True

    def run(self, graph: Graph) -> None:
        narrow = {DType.BF16, DType.F16} if self.float16 else {DType.BF16}
        values = [*graph.inputs, *(value for node in graph.walk() for value in node.results)]
        if not any(value.dtype in narrow for value in values):
            return
        is_computed = (v.dtype in narrow and not ops.all_constant(v) for v in values)
        if not self.float16 and any(is_computed):
            warnings.warn(
                "the model computes in bfloat16 and the artifact in float32, which gives more "
                "digits; --precision float32 asks for that",
                stacklevel=1,
            )
        _Widener(narrow).run(graph)


class _Widener:
    def __init__(self, narrow: set[DType]) -> None:
        self._narrow = narrow
        self._tensors: dict[Tensor, Tensor] = {}

    def run(self, graph: Graph) -> None:
        for value in graph.inputs:
            self._retype(value)
        for node in list(graph):
            op = node.op
            for region in op.regions:
                self.run(region)
            if isinstance(op, ops.Constant) and self._was_narrow(op, _LONGEST_FORMULA):
                wide = self._constant(Builder(graph, node, node.origin), op, _LONGEST_FORMULA)
                self._retype(node.result)
                graph.replace(node.result, wide)
                continue
            graph.set_op(node, self._op(op))
            for value in node.results:
                self._retype(value)
        remove_dead_code(graph)

    def _retype(self, value: Value) -> None:
        if value.dtype in self._narrow:
            value.type = value.type.with_dtype(DType.F32)

    def _op(self, op: Op) -> Op:
        attributes = op.attributes.items()
        changes: dict[str, Any] = {
            name: DType.F32
            for name, item in attributes
            if isinstance(item, DType) and item in self._narrow
        }
        return replace(op, **changes) if changes else op

    def _was_narrow(self, constant: ops.Constant, depth: int) -> bool:
        """Whether it is of a narrow type, or a float32 weight that passed through one."""
        if constant.data.dtype in self._narrow:
            return True
        cast = constant.data.formula
        source = cast.x.producer(ops.Constant) if isinstance(cast, ops.Cast) and depth else None
        return source is not None and self._was_narrow(source, depth - 1)

    def _constant(self, b: Builder, constant: ops.Constant, depth: int) -> Value:
        """The constant in float32. One that was folded from weights is folded again."""
        data, formula = constant.data, constant.data.formula
        if formula and depth and self._was_narrow(constant, depth):
            sources = {x: source for x in formula.operands if (source := x.producer(ops.Constant))}
            op = self._op(formula).map_operands(lambda x: self._constant(b, sources[x], depth - 1))
            return op.x if isinstance(op, ops.Cast) and op.x.dtype is op.dtype else b.emit(op)
        if data.dtype in self._narrow:
            wide = Tensor(DType.F32, data.shape, data.load, data.depth, data.work)
            data = self._tensors.setdefault(data, wide)
        return b.constant(data, weight=constant.weight)
