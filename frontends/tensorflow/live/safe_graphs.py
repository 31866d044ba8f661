"""The part of a GraphDef that TensorFlow may run: what the outputs need, if it only computes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any

from irgraph.errors import RunError
from irgraph.frontends.tensorflow.convert.converters import is_supported
from irgraph.frontends.tensorflow.model.nodes import CALL_OPS, TensorName

_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")

# Besides the ops with a converter: structure, and what branches for training hold. These change
# nothing but the session's own memory.
_CONTAINED = re.compile(
    r"Const|Placeholder(V2|WithDefault)?|IdentityN?|NoOp|Snapshot|(Stop|Prevent)Gradient|Assert"
    r"|CheckNumerics|EnsureShape|(Ref)?(Switch|Merge|Enter|Exit|NextIteration|Identity)|LoopCond"
    r"|(Stateful)?PartitionedCall|(Stateless)?(If|While|Case)|FakeParam|Optional\w+"
    r"|Tensor(Array|List)\w*|EmptyTensorList|Variable(V2|Shape)?|VarHandleOp|VarIsInitializedOp"
    r"|ReadVariableOp|ResourceGather(Nd)?|Assign(Add|Sub)?(VariableOp)?|DisableCopyOnRead"
    r"|(Resource)?(Scatter(Nd)?(Update|Add|Sub|Min|Max)|StridedSliceAssign)"
    r"|(Stateless)?(Random\w+|TruncatedNormal\w*)|Bitcast|Bitwise\w+|(Left|Right)Shift"
)
# A plugin may give a converter to any op, and these reach outside without being marked stateful.
_REACHES_OUT = re.compile(r"Py|File|Immutable|Dataset|Debug|Print|Rpc|Vocab|Xla|Mlir")


def safe_part(
    graph_def: Any, wanted: Iterable[TensorName], cuts: Mapping[TensorName, int], saver: Any | None
) -> tuple[Any, dict[TensorName, str]]:
    """A GraphDef, and the placeholders that stand in it for `cuts`, which gives their dtypes.

    With a `saver`, its restore op is included. Raises `RunError` for an op that is not harmless.
    """
    nodes = {node.name: node for node in graph_def.node}
    part = type(graph_def)(versions=graph_def.versions)
    stand_ins = {tensor: f"irgraph_input_{index}:0" for index, tensor in enumerate(cuts)}
    for tensor, name in stand_ins.items():
        part.node.add(name=name.removesuffix(":0"), op="Placeholder").attr["dtype"].type = cuts[
            tensor
        ]
    renamed = {f"^{tensor.node}": f"^{name[:-2]}" for tensor, name in stand_ins.items()}
    pending = [tensor.node for tensor in wanted if tensor not in cuts]
    pending += [TensorName.parse(saver.restore_op_name).node] if saver else []
    seen = set()
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            node = _cleaned(part.node.add(), nodes[name])
            for index, source in enumerate(node.input):
                if stand_in := renamed.get(source) or stand_ins.get(TensorName.parse(source)):
                    node.input[index] = stand_in
                else:
                    pending.append(TensorName.parse(source.removeprefix("^")).node)
    functions = {function.signature.name: function for function in graph_def.library.function}
    filename = TensorName.parse(saver.filename_tensor_name) if saver else None
    for name in _checked_functions(part.node, functions, filename):
        part.library.function.append(functions[name])
    return part, stand_ins


def _cleaned(copy: Any, node: Any) -> Any:
    """Without placement, and without the recorded shapes that today's TensorFlow may reject."""
    copy.CopyFrom(node)
    copy.ClearField("device")
    for key in ("_class", "_output_shapes"):
        copy.attr.pop(key, None)
    return copy


def _checked_functions(
    nodes: Iterable[Any], functions: Mapping[str, Any], filename: TensorName | None
) -> list[str]:
    """Check the nodes and all that they call. Only the tensor `filename` may name a checkpoint."""
    pending = [(nodes, filename)]
    seen: set[tuple[str, bool]] = set()
    for body, checkpoint in pending:
        for node in body:
            given = bool(node.input) and TensorName.parse(node.input[0]) == checkpoint
            if not (given if node.op in _RESTORES else node.op in functions or _is_pure(node.op)):
                raise RunError(
                    f"{node.name} is a {node.op}, which TensorFlow must not run from a file"
                )
            passes_on = given and node.op in CALL_OPS
            for name in _callees(node, functions):
                if (name, passes_on) not in seen:
                    seen.add((name, passes_on))
                    arguments = functions[name].signature.input_arg
                    inner = TensorName(arguments[0].name) if passes_on else None
                    pending.append((functions[name].node_def, inner))
    return sorted({name for name, _ in seen})


def _callees(node: Any, functions: Mapping[str, Any]) -> Iterator[str]:
    if node.op in functions:
        if _op_def(node.op) is not None:
            raise RunError(f"a function has the name of TensorFlow's op {node.op}")
        yield node.op
    for attribute in node.attr.values():
        if attribute.placeholder:
            raise RunError(f"{node.name} leaves it to its caller to say what it runs")
        yield from (each.name for each in (attribute.func, *attribute.list.func) if each.name)


def _is_pure(op: str) -> bool:
    if _CONTAINED.fullmatch(op):
        return True
    definition = _op_def(op) if is_supported(op) and not _REACHES_OUT.search(op) else None
    return definition is not None and not definition.is_stateful


def _op_def(op: str) -> Any | None:
    return import_module("tensorflow.python.framework.op_def_registry").get(op)
