"""The part of a model that the user wants: its subgraph, its two ends and what lies between."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from irgraph.errors import ModelError, UsageError
from irgraph.frontends.common.selection import only_match, require_distinct
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tflite.model.records import Model, Operator, Signature, Subgraph, TensorInfo
from irgraph.options import LoadOptions


class Part(NamedTuple):
    """The mappings go from the names in the result to the tensors of the subgraph."""

    subgraph: int
    inputs: Mapping[str, TensorInfo]
    consts: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    operators: list[Operator]

    def metadata(self, model: Model) -> dict[str, Any]:
        """The model's, and what the integers of each quantised input and output stand for."""
        grids = {
            name: {"scale": grid.scale.tolist(), "zero_point": grid.zero_point.tolist()}
            for name, tensor in (*self.inputs.items(), *self.outputs.items())
            if (grid := tensor.grid)
        }
        return {**model.metadata, **({"quantization": grids} if grids else {})}


def default_signature(model: Model) -> str:
    if len(model.signatures) == 1:
        return next(iter(model.signatures))
    return "serving_default" if "serving_default" in model.signatures else ""


def select(model: Model, options: LoadOptions, fallback: str = "") -> Part:
    """Inputs and outputs have the names of their tensors, unless the user names a signature."""
    options.allow_only(["inputs", "outputs", "consts", "signature"], "a TFLite model")
    signature = _signature(model, options.signature or fallback or default_signature(model))
    subgraph = model.subgraphs[signature.subgraph]
    by_name = {tensor.name: tensor for tensor in subgraph.tensors}

    def found(names: Iterable[str], aliases: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        known = {**by_name, **aliases} if options.signature else {**aliases, **by_name}
        return {
            name: only_match(name, [(name, known[name])] if name in known else [], known, "tensor")
            for name in names
        }

    own_inputs = signature.inputs if options.signature else _named(subgraph.inputs)
    own_outputs = signature.outputs if options.signature else _named(subgraph.outputs)
    inputs, consts = (found(names, signature.inputs) for names in (options.inputs, options.consts))
    require_distinct([*inputs.items(), *consts.items()])
    outputs = found(options.outputs, signature.outputs) or own_outputs
    if not outputs:
        raise ModelError("it has no outputs")
    given = {*inputs.values(), *consts.values()}
    needed = _needed(model, subgraph, outputs.values(), given, not options.outputs)
    is_cut = options.outputs or not given.issubset(subgraph.inputs)
    for name, tensor in own_inputs.items():
        if tensor not in given and (tensor in needed or not is_cut):
            inputs[name] = tensor
    operators = [operator for operator in subgraph.operators if operator in needed]
    return Part(signature.subgraph, inputs, consts, outputs, operators)


def _signature(model: Model, key: str) -> Signature:
    if key in model.signatures:
        return model.signatures[key]
    if not key and not model.signatures:
        return Signature(0, {}, {})
    known = ", ".join(model.signatures) or "none"
    problem = f"the model has no signature {key}" if key else "choose one with --signature"
    raise UsageError(f"{problem}; the signatures are: {known}")


def _named(tensors: Iterable[TensorInfo]) -> dict[str, TensorInfo]:
    """A model may give one tensor as several outputs."""
    named: dict[str, TensorInfo] = {}
    for position, tensor in enumerate(tensors):
        named[f"{tensor.name}_{position}" if tensor.name in named else tensor.name] = tensor
    return named


def _needed(
    model: Model,
    subgraph: Subgraph,
    outputs: Iterable[TensorInfo],
    given: set[TensorInfo],
    with_all_effects: bool,
) -> set[object]:
    """The tensors and operators that the outputs depend on, in this call or in a later one."""
    sources: dict[object, list[object]] = {}
    for operator in subgraph.operators:
        sources[operator] = [tensor for tensor in operator.inputs if tensor]
        for tensor in operator.written:
            if tensor in sources and not tensor.is_variable:
                raise ModelError(f"two operators write the tensor {tensor.name}")
            sources.setdefault(tensor, []).append(operator)
    # A variable's name leads to its assignments. Subgraphs may read or assign any variable.
    uses, nested, effects = subgraph.variable_uses(), object(), object()
    sources[nested], sources[effects] = [], [nested]
    for operator, name in uses.items():
        sources[operator] += [name, nested]
        if operator.type in ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT"):
            sources.setdefault(name, []).append(operator)
            sources[effects].append(operator)
    has_variables = any(each.variable_uses() for each in model.subgraphs)
    for operator in subgraph.operators:
        if has_variables and operator.subgraphs:
            sources[nested].append(operator)
            sources[operator] += [] if operator.type == "CALL_ONCE" else [effects]
    roots = [*outputs, effects] if with_all_effects else outputs
    return set(reachable(roots, lambda item: () if item in given else sources.get(item, ())))
