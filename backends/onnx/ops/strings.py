"""Ops on strings."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.onnx.emitter import Emitter
from irgraph.backends.onnx.schema import ELEMENT_TYPES, Wire
from irgraph.backends.onnx.table import ANY, emits, since
from irgraph.ir.types import DType

_TEXT = {DType.STRING}


@emits(ops.Equal, dtypes=_TEXT, versions=since(19))
def _equal(op: ops.Equal, e: Emitter) -> Wire:
    return e.op("Equal", op.x, op.y)


@emits(ops.Where, dtypes=_TEXT)
def _where(op: ops.Where, e: Emitter) -> Wire:
    return e.op("Where", *op.operands)


@emits(ops.ConcatStrings, dtypes=_TEXT, versions=since(20))
def _concat(op: ops.ConcatStrings, e: Emitter) -> Wire:
    joined = e.op("StringConcat", op.x, op.y)
    if not e.node.result.is_output:
        return joined
    # ONNX Runtime appends to what the result's memory holds, and a loop uses that memory again.
    return e.op("Reshape", joined, e.op("Shape", joined), allowzero=1)


@emits(ops.SplitStrings, dtypes=_TEXT, versions=since(20))
def _split(op: ops.SplitStrings, e: Emitter) -> list[Wire]:
    limit = {} if op.limit is None else {"maxsplit": op.limit}
    return e.op_with_outputs(2, "StringSplit", op.x, delimiter=op.separator, **limit)


@emits(ops.MatchStrings, dtypes=_TEXT, versions=since(20))
def _match(op: ops.MatchStrings, e: Emitter) -> Wire:
    return e.op("RegexFullMatch", op.x, pattern=op.pattern)


@emits(ops.ParseNumbers, ops.FormatIntegers, dtypes=ANY)
def _convert(op: ops.Unary, e: Emitter) -> Wire:
    return e.op("Cast", op.x, to=ELEMENT_TYPES[e.node.result.dtype])


@emits(ops.Lookup, dtypes=_TEXT, when=lambda op: ops.all_constant(op.keys), needs="constant keys")
def _lookup(op: ops.Lookup, e: Emitter) -> Wire:
    keys = ops.constant_array(op.keys)
    assert keys is not None
    table = {"keys_strings": keys.tolist(), "values_int64s": range(len(keys))}
    return e.op("ai.onnx.ml.LabelEncoder", op.x, default_int64=len(keys), **table)
