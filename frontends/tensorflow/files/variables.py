"""Which tensor of a checkpoint each variable holds.

The keys are not the variables' names in TensorFlow 2, nor under a saver that renames. So this reads
what TensorFlow would run to load the model: each assignment from a RestoreV2.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from irgraph.errors import ModelError
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.model.nodes import (
    CALL_OPS,
    VARIABLE_OPS,
    Function,
    TensorName,
    TFNode,
)
from irgraph.frontends.tensorflow.model.records import Stored
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType


def bind_variables(
    graph: Function, library: Mapping[str, Function], restore_op: str, stored: Mapping[str, Tensor]
) -> dict[str, Stored]:
    """The values by variable node. A variable that nothing restores is looked up by its name."""
    restored = dict(_restored(graph, library, restore_op))
    variables = {}
    for node in graph.nodes.values():
        key, part = restored.get(node.name, (node.name, ""))
        if node.op in VARIABLE_OPS and key in stored:
            tensor = _part_of(stored[key], part) if part else stored[key]
            _check_fit(node, key, tensor)
            variables[node.name] = Stored(node.name, tensor)
    return variables


def _restored(
    graph: Function, library: Mapping[str, Function], restore_op: str
) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each variable with its key, and the part of the stored tensor that it holds."""
    pending: list[tuple[Function, Iterable[TFNode], Mapping[str, str]]]
    pending = [(graph, _ancestors(graph, restore_op), {name: name for name in graph.nodes})]
    entered = set()
    while pending:
        function, nodes, variable_of = pending.pop()
        for node in nodes:
            targets = [variable_of.get(function.source_of(t).node, "") for t in node.inputs]
            if node.op in ("Assign", "AssignVariableOp") and len(targets) == 2:
                if entry := _restore_entry(function, function.source_of(node.inputs[1])):
                    yield targets[0], entry
            elif node.op in CALL_OPS and (name := node.attributes.get("f")) not in entered:
                entered.add(name)
                if callee := library.get(str(name)):
                    # A function's arguments are its first nodes.
                    arguments = dict(zip(callee.nodes, targets, strict=False))
                    pending.append((callee, callee.nodes.values(), arguments))


def _ancestors(graph: Function, name: str) -> Iterable[TFNode]:
    names = reachable([name], lambda each: graph.nodes[each].sources if each in graph.nodes else ())
    return [graph.nodes[each] for each in names if each in graph.nodes]


def _restore_entry(function: Function, tensor: TensorName) -> tuple[str, str] | None:
    if function.op_of(tensor.node) != "RestoreV2":
        return None
    entry: list[str] = []
    for operand in function.nodes[tensor.node].inputs[1:]:
        node = function.nodes.get(function.source_of(operand).node)
        strings = node.attributes.get("value") if node else None
        if isinstance(strings, Tensor) and strings.dtype is DType.STRING:
            entry += strings.load().flat[tensor.port : tensor.port + 1].tolist()
    return (entry[0], entry[1]) if len(entry) == 2 else None


def _part_of(whole: Tensor, part: str) -> Tensor:
    """`part` is the whole shape, then "start,length" or "-" for each axis: "6 4 0,3:-"."""
    try:
        extents = [text.split(",") for text in part.rpartition(" ")[2].split(":")]
        index = tuple(
            slice(None) if pair == ["-"] else slice(int(pair[0]), int(pair[0]) + int(pair[1]))
            for pair in extents
        )
        shape = [len(range(size)[cut]) for size, cut in zip(whole.shape, index, strict=True)]
    except (ValueError, IndexError):
        raise ModelError(f"the saver restores the part {part!r} of {whole}") from None
    return Tensor(whole.dtype, shape, lambda: whole.load()[index])


def _check_fit(node: TFNode, key: str, tensor: Tensor) -> None:
    dtype, shape = node.attributes.get("dtype", tensor.dtype), node.attributes.get("shape")
    # Old graphs give the empty shape for an unknown one.
    sizes = shape if shape and isinstance(shape, tuple) else tensor.shape
    fits = len(sizes) == len(tensor.shape) and all(
        size in (None, stored) for size, stored in zip(sizes, tensor.shape, strict=True)
    )
    if dtype != tensor.dtype or not fits:
        raise ModelError(
            f"the checkpoint does not fit the graph: the variable {node.name} is "
            f"{dtype}{list(sizes)}, but {key} is {tensor.dtype}{list(tensor.shape)}"
        )
