"""Branches and loops. A nested graph reads its captures by name, from the graph around it."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.common.conditions import SHALLOW, is_shallow
from irgraph.backends.common.sizes import may_be_empty
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import Body, Operator, Wire
from irgraph.backends.onnx.table import ANY, emits
from irgraph.ir.types import DType, TensorType


@emits(ops.If, dtypes=ANY, when=is_shallow, needs=SHALLOW)
def _if(op: ops.If, e: Emitter) -> list[Wire]:
    then, otherwise = (e.loop_body(*branch) for branch in op.branches)
    count = len(op.shapes)
    return e.op_with_outputs(count, "If", op.condition, then_branch=then, else_branch=otherwise)


@emits(ops.While, dtypes=ANY, when=is_shallow, needs=SHALLOW)
def _while(op: ops.While, e: Emitter) -> list[Wire]:
    body = e.loop_body(op.body, op.captures)
    body.inputs[:0] = (Wire("turn"), TensorType(DType.I64, ())), (Wire("running"), op.running.type)
    return e.op_with_outputs(len(op.states), "Loop", None, op.running, *op.states, body=body)


@emits(ops.Scan, dtypes=ANY)
def _scan(op: ops.Scan, e: Emitter) -> list[Wire]:
    results, length = _plain_scan(op, e), op.sequences[0].shape[0]
    if not may_be_empty(length):
        return results
    # ONNX Runtime fails on a sequence without elements, so the operator moves into a branch.
    types = [value.type for value in e.node.results]
    some = Body("steps", [], list(zip(results, types, strict=True)), [e.body.operators.pop()])
    stacks = (
        e.op("Expand", e.literal(0, type.dtype), e.sizes.vector((0, *type.shape[1:])))
        for type in types[len(op.states) :]
    )
    untouched = [*map(e.__getitem__, op.states), *stacks]
    copies = [Operator("Identity", [wire], [Wire("untouched")], {}) for wire in untouched]
    outputs = [(copy.outputs[0], type) for copy, type in zip(copies, types, strict=True)]
    none = Body("no_steps", [], outputs, copies)
    has_steps = e.op("Less", e.integers(0), e.sizes.scalar(length))
    return e.op_with_outputs(len(types), "If", has_steps, then_branch=some, else_branch=none)


def _plain_scan(op: ops.Scan, e: Emitter) -> list[Wire]:
    stacked = len(op.body.outputs) - len(op.states)
    counts = {"scan_input_directions": len(op.sequences), "scan_output_directions": stacked}
    return e.op_with_outputs(
        len(op.body.outputs),
        "Scan",
        *op.states,
        *op.sequences,
        body=e.loop_body(op.body, op.captures),
        num_scan_inputs=len(op.sequences),
        **{name: [1] * count for name, count in counts.items() if count and op.reverse},
    )
