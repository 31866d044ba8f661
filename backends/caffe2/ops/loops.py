"""Scan, as a While. Unlike RecurrentNetwork, that carries states of any type and shape."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.caffe2.emitter import Emitter
from irgraph.backends.caffe2.net import Blob, Subnet
from irgraph.backends.caffe2.table import ANY, emits
from irgraph.ir.types import DType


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
    # A state that is handed on to another is set aside before any state is overwritten.
    updated = [body.op("Copy", new) if new in states else new for new in results[: len(states)]]
    for state, new in zip(states, updated, strict=True):
        body.op_into([state], "Copy", new)
    body.op_into([step], "Add", step, e.constant(1, DType.I64))
    body.op_into([running], "LT", step, length)

    # The loop lists all that it reads, so that those blobs are filled and kept for it.
    written = {blob for operator in body.operators for blob in operator.outputs}
    read = (blob for operator in body.operators for blob in operator.inputs)
    outer = dict.fromkeys(blob for blob in read if blob not in written)
    e.op_into(carried, "While", *carried, *outer, loop_net=Subnet(body.operators))
    for blob in carried:
        blob.pinned = True
    return [*states, *stacks]
