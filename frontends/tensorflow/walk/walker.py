"""Working out a tensor: each node that it needs is converted once, on a stack of our own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from irgraph.errors import IRError, ModelError, UnsupportedError
from irgraph.frontends.common.errors import blaming_the_model, errors_at
from irgraph.frontends.tensorflow.control_flow import branches, loops
from irgraph.frontends.tensorflow.control_flow.choices import BranchBuilder
from irgraph.frontends.tensorflow.convert.converters import convert_node, is_supported
from irgraph.frontends.tensorflow.convert.operation import Complex
from irgraph.frontends.tensorflow.model.nodes import (
    CALL_OPS,
    VARIABLE_OPS,
    ComplexNumbers,
    TensorName,
    TFNode,
)
from irgraph.frontends.tensorflow.model.records import Stored
from irgraph.frontends.tensorflow.scopes import calls
from irgraph.frontends.tensorflow.scopes.list_ops import LIST_OPS, convert_list_op
from irgraph.frontends.tensorflow.scopes.scope import (
    DEAD,
    Failed,
    Item,
    Route,
    Scope,
    Steps,
    failures_among,
)
from irgraph.frontends.tensorflow.walk import dropout, seeds, tables
from irgraph.frontends.tensorflow.walk.assignments import REFUSED_OP
from irgraph.frontends.tensorflow.walk.dropout_formula import settled_mask
from irgraph.frontends.tensorflow.walk.placeholders import is_entry
from irgraph.ir.graph import Origin, Value
from irgraph.ir.tensors import Tensor

_PASS_THROUGH_OPS = (
    "CheckNumerics",
    "CheckNumericsV2",
    "DebugIdentityV2",
    "LoopCond",
    "EnsureShape",
    "GuaranteeConst",
    "Identity",
    "IdentityN",
    "PlaceholderWithDefault",
    "PreventGradient",
    "Print",
    "ReadVariableOp",
    "RefIdentity",
    "Snapshot",
    "StopGradient",
)
_CYCLE_NODES_SHOWN = 8


class _Frame(NamedTuple):
    scope: Scope
    tensor: TensorName
    node: TFNode
    origin: Origin
    steps: Steps[Item]


def resolve(scope: Scope, tensor: TensorName) -> Item:
    """What a tensor is. The ops that compute it are emitted on the way."""
    stack: dict[tuple[Scope, TensorName], _Frame] = {}
    request: tuple[Scope, TensorName] | None = scope, tensor
    while True:
        answer: Item = None
        if request is not None:
            inner, wanted = request
            if wanted in inner.items:
                answer = inner.items[wanted]
            else:
                stack[request] = _start(inner, wanted, stack)
        if not stack:
            return scope.items[tensor]
        key, frame = stack.popitem()
        if (request := _advance(frame, answer)) is None:
            request = key
        else:
            stack[key] = frame


def _start(
    scope: Scope, tensor: TensorName, stack: dict[tuple[Scope, TensorName], _Frame]
) -> _Frame:
    node = scope.function.nodes.get(tensor.node)
    if node is None:
        reader = f"node {next(reversed(stack.values())).node}" if stack else "the signature"
        raise ModelError(f"{reader} reads {tensor.node}, but there is no such node")
    if (scope, tensor) in stack:
        start = list(stack).index((scope, tensor))
        names = [frame.node.name for frame in stack.values()][start:]
        shown = names if len(names) <= _CYCLE_NODES_SHOWN else [*names[:_CYCLE_NODES_SHOWN], "..."]
        raise ModelError(f"the graph has a cycle: {' reads '.join([*shown, node.name])}")
    scope.walk.entered[scope] = None
    return _Frame(scope, tensor, node, Origin(node.name, node.op), _evaluate(scope, node, tensor))


def _advance(frame: _Frame, answer: Item) -> tuple[Scope, TensorName] | None:
    """Resume a node. It asks for another tensor, or finishes and records its own."""
    scope, tensor, node, origin, steps = frame
    scope.b.origin = origin
    if mender := scope.walk.mender:
        mender.note_read(scope, tensor, answer)
    try:
        return steps.send(answer)
    except StopIteration as stop:
        item = stop.value
    except UnsupportedError as error:
        item = scope.failure(node, str(error))
    except Exception:
        with errors_at(f"node {node}"), blaming_the_model("its inputs or attributes are malformed"):
            raise
    if mender:
        item = mender.mended_result(scope, node, tensor, item)
    if isinstance(item, Value) and item.node and item.graph is scope.b.graph and not item.name:
        item.name = f"{scope.prefix}{tensor.node}:{tensor.port}" if scope.names_values else ""
    scope.items[tensor] = item
    return None


def _evaluate(scope: Scope, node: TFNode, tensor: TensorName) -> Steps[Item]:
    model = scope.walk.model
    if outer := scope.owner(tensor):
        return (yield outer, tensor)
    if node.controls and (state := (yield from branches.liveness(scope, node))) is not None:
        return state
    if scope.function is model.graph and node.name in model.variables:
        return scope.walk.state(node) if node.name in model.updates else model.variables[node.name]
    if scope.function is model.graph and node.name in model.assets:
        return Stored("", Tensor.of(model.assets[node.name]))
    is_defaulted = node.op == "PlaceholderWithDefault" and scope.walk.uses_defaults
    if scope.depth == 0 and is_entry(node) and not is_defaulted:
        if tensor.port and node.op.startswith("Placeholder"):
            raise ModelError(f"it has no output {tensor.port}")
        return scope.walk.feed(node, tensor.port)
    if node.op == "NoOp":
        return None
    if node.op == REFUSED_OP:
        return scope.failure(node.attributes["node"], node.attributes["reason"])
    route = calls.call if calls.callee_name(node, model.library) else _ROUTES.get(node.op, _compute)
    item = yield from route(scope, node, tensor.port)
    return dropout.with_dropout(scope, node, tensor.port, item, resolve)


def _pass_through(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    if port and node.op != "IdentityN":
        raise ModelError(f"it has no output {port}")
    return (yield scope, node.inputs[port])


def _compute(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    """A result of a node that needs all its inputs."""
    if node.name not in scope.by_node:
        inputs = []
        for tensor in node.inputs:
            if (item := (yield scope, tensor)) is DEAD:
                return DEAD
            inputs.append(item)
        try:
            scope.by_node[node.name] = _results(scope, node, inputs)
        except UnsupportedError as error:
            scope.by_node[node.name] = scope.failure(node, str(error), inputs)
        except (IRError, ModelError) as error:
            # A branch need not suit the sizes of a loop's first turn, on which it is not taken.
            if not isinstance(scope.b, BranchBuilder) and not scope.walk.mender:
                raise
            scope.by_node[node.name] = scope.failure(node, str(error), inputs)
    results: Sequence[Item] | Failed = scope.by_node[node.name]
    if isinstance(results, Failed):
        return results
    if port >= len(results):
        raise UnsupportedError(f"its output {port} does not exist, or is not supported")
    return results[port]


def _draw(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    return (yield from _compute(scope, seeds.without_seed(scope, node), port))


def _results(scope: Scope, node: TFNode, inputs: Sequence[Item]) -> Sequence[Item] | Failed:
    if node.op == "Const":
        return [_constant(scope, node)]
    if node.op in VARIABLE_OPS:
        raise UnsupportedError(_missing_variable(scope))
    if scope.walk.mender:
        inputs = scope.walk.mender.mended_inputs(scope, node, inputs)
    if node.op.startswith("ResourceGather"):
        node, inputs = _as_gather(scope, node, inputs)
    # With batch statistics, the moving ones are passed in only to be updated.
    is_training = node.op.startswith("FusedBatchNorm") and node.attributes.get("is_training", True)
    used = inputs[:3] if is_training else inputs
    scope.walk.reached.update(item for item in used if isinstance(item, Stored))
    if node.op not in LIST_OPS and not is_supported(node.op):
        failure = scope.failure(node, f"the op {node.op} has no converter", inputs)
        return replace(failure, place=scope.prefix + node.name)
    if failures := failures_among(inputs):
        return Failed(failures)
    operands = [scope.operand(item) for item in inputs]
    if node.op in ("Floor", "GreaterEqual") and (mask := settled_mask(scope, node, operands)):
        name = node.name.rpartition("/")[0] or node.name
        scope.walk.draws.without_rate.append(scope.prefix + name)
        return [mask]
    if node.op in LIST_OPS:
        return convert_list_op(node, operands, scope.b)
    inlined = replace(node, name=scope.prefix + node.name) if scope.prefix else node
    return convert_node(inlined, operands, scope.b)


def _constant(scope: Scope, node: TFNode) -> Item:
    tensor = node.attributes["value"]
    if isinstance(tensor, ComplexNumbers):
        pairs = scope.b.constant(scope.walk.admit(tensor.pairs))
        return Complex(scope.b.index(pairs, -1, 0), scope.b.index(pairs, -1, 1))
    if not isinstance(tensor, Tensor):
        raise UnsupportedError(f"tensors of type {tensor} are not supported")
    was_variable = f"{node.name}/read" in scope.function.nodes
    is_weight = was_variable or (tensor.dtype.is_float and tensor.shape)
    return Stored(node.name if is_weight else "", scope.walk.admit(tensor))


def _missing_variable(scope: Scope) -> str:
    model = scope.walk.model
    if model.checkpoint is not None:
        return f"it has no value in the checkpoint {model.checkpoint}"
    if model.format == "SavedModel":
        return "it has no value: the folder variables is missing or empty"
    return "it has no value: the graph is not frozen, so give its checkpoint with --weights"


def _as_gather(scope: Scope, node: TFNode, inputs: Sequence[Item]) -> tuple[TFNode, Sequence[Item]]:
    if node.op == "ResourceGatherNd":
        return TFNode(node.name, "GatherNd"), inputs
    axis = node.attributes.get("batch_dims", 0)
    gather = TFNode(node.name, "GatherV2", attributes={"batch_dims": axis})
    return gather, [*inputs, scope.b.constant(axis)]


_ROUTES: dict[str, Route] = {
    **dict.fromkeys(_PASS_THROUGH_OPS, _pass_through),
    **branches.ROUTES,
    **loops.ROUTES,
    **tables.ROUTES,
    **dict.fromkeys(seeds.STATELESS_OPS, _draw),
}

STRUCTURAL_OPS = frozenset(
    {*_ROUTES, *CALL_OPS, *LIST_OPS, *VARIABLE_OPS, "Const", "NoOp", "Placeholder"}
    | {"NextIteration", "ResourceGather", "ResourceGatherNd"}
)
"""The ops that need no converter."""
