"""Branches and loops. Their nets run in the workspace of the net around them.

A Scan is a While too. Unlike RecurrentNetwork, that carries states of any type and shape.
"""

from __future__ import annotations

from collections.abc import Sequence

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter
from irgraph.backends.caffe2.net import Blob, Subnet
from irgraph.backends.caffe2.table import ANY, emits
from irgraph.backends.common.conditions import SHALLOW, is_shallow
from irgraph.ir.types import DType


@emits(ops.If, dtypes=ANY, when=is_shallow, needs=SHALLOW)
def _if(op: ops.If, e: Emitter) -> list[Blob]:
    results = [Blob(f"{e.label}/If".lstrip("/")) for _ in op.shapes]
    then, otherwise = (Emitter(g, [*map(e.blob, given)], outer=e) for g, given in op.branches)
    for branch in (then, otherwise):
        _assign(branch, results, branch.emit_graph())
    _run(e, "If", [e.blob(op.condition)], results, then_net=then, else_net=otherwise)
    return results


@emits(ops.While, dtypes=ANY, when=is_shallow, needs=SHALLOW)
def _while(op: ops.While, e: Emitter) -> list[Blob]:
    carried = [e.op("Copy", value) for value in (op.running, *op.states)]
    body = Emitter(op.body, [*carried[1:], *map(e.blob, op.captures)], outer=e)
    _assign(body, carried, body.emit_graph())
    _run(e, "While", carried, carried, loop_net=body)
    return carried[1:]


@emits(ops.Scan, dtypes=ANY, when=lambda op: not op.reverse)
def _scan(op: ops.Scan, e: Emitter) -> list[Blob]:
    states = [e.op("Copy", value) for value in op.states]
    stacks = [e.full((0, *v.shape[1:]), 0, v.dtype) for v in e.node.results[len(states) :]]
    step, length = e.full((), 0, DType.I64), e.sizes.vector([op.sequences[0].shape[0]])
    running = e.op("LT", step, length)
    carried = [running, step, *states, *stacks]

    elements = [Blob(f"{e.label}/element") for _ in op.sequences]
    body = Emitter(op.body, [*states, *elements, *map(e.blob, op.captures)], outer=e)
    for element, sequence in zip(elements, op.sequences, strict=True):
        body.op_into([element], "Gather", e.blob(sequence), step)
    results = body.emit_graph()
    for stack, output in zip(stacks, results[len(states) :], strict=True):
        body.op_into([stack], "Append", stack, body.op("ExpandDims", output, dims=[0]))
    _assign(body, states, results[: len(states)])
    body.op_into([step], "Add", step, e.constant(1, DType.I64))
    body.op_into([running], "LT", step, length)
    _run(e, "While", carried, carried, loop_net=body)
    return [*states, *stacks]


def _assign(e: Emitter, targets: Sequence[Blob], sources: Sequence[Blob]) -> None:
    """All at once: a target that is handed on to another is set aside before any is overwritten."""
    changed = {old: new for old, new in zip(targets, sources, strict=True) if new is not old}
    updated = [e.op("Copy", new) if new in changed else new for new in changed.values()]
    for target, new in zip(changed, updated, strict=True):
        e.op_into([target], "Copy", new)


def _run(e: Emitter, kind: str, inputs: list[Blob], outputs: list[Blob], **nets: Emitter) -> None:
    """The operator lists all that its nets read, so that those blobs are filled and kept for it."""
    operators = [operator for net in nets.values() for operator in net.operators]
    written = {blob for operator in operators for blob in operator.outputs}
    read = (blob for operator in operators for blob in operator.inputs)
    outer = dict.fromkeys(blob for blob in read if blob not in written and blob not in inputs)
    subnets = {name: Subnet(net.operators) for name, net in nets.items()}
    e.op_into(outputs, kind, *inputs, *outer, **subnets)
    for blob in outputs:
        blob.pinned = True
