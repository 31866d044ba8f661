"""Cutting the part that the user wants out of a model, and lifting it into the IR."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from irgraph.errors import IRGraphError, ModelError, UnsupportedError, UsageError, warn
from irgraph.frontends.common.selection import checked_constant, require_distinct
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.model.nodes import TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import Signature, Stored, TFModel
from irgraph.frontends.tensorflow.scopes.scope import DEAD, Failed, Item, Scope, Walk
from irgraph.frontends.tensorflow.walk.assignments import without_assignments
from irgraph.frontends.tensorflow.walk.candidates import Outputs, data_entries, likely_outputs
from irgraph.frontends.tensorflow.walk.dropout import note_lost_dropout
from irgraph.frontends.tensorflow.walk.fixed_constants import fixed_constants
from irgraph.frontends.tensorflow.walk.lookup import Place, find_tensor
from irgraph.frontends.tensorflow.walk.placeholders import (
    Declared,
    declared_type,
    is_entry,
    is_training_switch,
    off_value,
)
from irgraph.frontends.tensorflow.walk.state import States
from irgraph.frontends.tensorflow.walk.walker import resolve
from irgraph.ir import dims
from irgraph.ir.graph import Graph, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType
from irgraph.options import LoadOptions, ShapeSpec, input_type
from irgraph.transform.builder import Builder
from irgraph.transform.dead_code import remove_dead_code

_CANDIDATES_SHOWN = 20


def lift(model: TFModel, options: LoadOptions) -> Graph:
    """The IR of the model between the chosen inputs and outputs."""
    return _lift(model, lambda each: Lifting(each, options))


def lift_with_types(model: TFModel, types: Sequence[TensorType], within: Graph) -> Graph:
    """The IR of a whole signature for inputs of these types, to be made part of `within`."""

    def start(each: TFModel) -> Lifting:
        lifting = Lifting(each, LoadOptions(), within.region("model"))
        for (name, tensor), type in zip(lifting.signature.inputs.items(), types, strict=True):
            lifting.root.items[tensor] = lifting.graph.add_input(name, type)
        return lifting

    return _lift(model, start)


def _lift(model: TFModel, start: Callable[[TFModel], Lifting]) -> Graph:
    lifting = start(model)
    revised = lifting.without_assignments(lifting.outputs())
    while revised:
        lifting = start(revised)
        lifting.failures([lifting.result(place) for place in lifting.outputs()])
        revised = lifting.states.revised(lifting.root)
        # To find that out, it has worked out more than the outputs may need.
        lifting = lifting if revised else start(lifting.model)
    graph = lifting.finish()
    # The scopes and the walk refer to each other. Free what they hold before the passes run.
    lifting.root.walk.entered.clear()
    vars(lifting).clear()
    return graph


class Lifting:
    """One walk over a model. The inputs that the user does not list are added as they are met."""

    def __init__(self, model: TFModel, options: LoadOptions, graph: Graph | None = None) -> None:
        self.model = model
        self.options = options
        self.signature = model.signature or Signature("", {}, {})
        self.graph = graph or Graph()
        self.states = States(model, self.graph)
        uses_defaults = bool(options.inputs) or options.lists_inputs
        walk = Walk(model, self.graph, self._feed, self.states.read, uses_defaults=uses_defaults)
        self.root = Scope(walk, model.graph, Builder(self.graph, relabel=True))
        self.met: dict[TensorName, Place] = {}
        """The inputs that the outputs need, and that the user did not name."""
        self.problems: list[IRGraphError] = []
        """What is wrong with those. It waits, so that one error can tell everything."""
        self._likely: Outputs | None = None
        self._keys = {tensor: key for key, tensor in self.signature.inputs.items()}
        self.inputs = list(map(self._find_input, options.inputs))
        consts = list(map(self._find_input, options.consts))
        self._given = [*consts, *self.inputs]
        require_distinct((place.name, (place.scope, place.tensor)) for place in self._given)
        for place, value in zip(consts, options.consts.values(), strict=True):
            self.bind(place, value)
        for place, shape in zip(self.inputs, options.inputs.values(), strict=True):
            try:
                place.scope.items[place.tensor] = self._input(place, shape)
            except UnsupportedError as error:
                raise UnsupportedError(f"{place.name}: {error}; choose a later tensor") from None
        # A signature can take in any tensor, and cuts the graph there.
        for tensor in () if options.inputs else self._keys:
            node = model.graph.nodes.get(tensor.node)
            if node and not is_entry(node) and tensor not in self.root.items:
                self.root.items[tensor] = self._feed(node, tensor.port)

    def outputs(self) -> list[Place]:
        keys = self.signature.outputs
        places = [find_tensor(self.root, name, keys) for name in self.options.outputs]
        if len({place.name for place in places}) < len(places):
            raise UsageError("an output is selected twice")
        if places or keys:
            return places or [Place(key, self.root, tensor) for key, tensor in keys.items()]
        if self.model.signatures and not self.model.signature:
            raise ModelError(
                f"there are several signatures: {', '.join(self.model.signatures)}\n"
                + self._command(["--signature", next(iter(self.model.signatures))])
            )
        is_unsigned = self.model.format == "SavedModel" and not self.model.signatures
        if is_unsigned and not self.inputs and "saver_filename" in self.model.graph.nodes:
            raise ModelError(
                "the SavedModel has no signature; save it again with signatures=..., "
                "or compile the loaded object from Python"
            )
        cuts = [place.tensor.node for place in self.inputs if place.scope is self.root]
        likely = self._likely = self._likely or likely_outputs(self.model.graph, cuts)
        if not likely.are_certain:
            raise ModelError(self._ask_for_outputs(likely.tensors))
        return [Place(str(tensor), self.root, tensor) for tensor in likely.tensors]

    def without_assignments(self, outputs: Sequence[Place]) -> TFModel | None:
        """The model to lift instead, if working out these outputs assigns a variable."""
        calls = [place.scope.prefix for place in outputs if place.scope is not self.root]
        roots = [place.tensor.node for place in outputs if place.scope is self.root]
        roots += (n for n in self.model.graph.nodes for call in calls if call.startswith(f"{n}/"))
        cuts = {tensor.node for tensor in self.root.items}
        model = without_assignments(self.root.walk, roots, cuts)
        if model is None or self.signature.outputs or self.options.outputs:
            return model
        chosen = {place.name: place.tensor for place in outputs}
        return replace(model, signature=replace(self.signature, outputs=chosen))

    def result(self, place: Place) -> Value | Failed:
        if not place.tensor.node:
            raise UnsupportedError(
                f"the output {place.name} is a sparse or ragged tensor; "
                "choose dense ones with --output"
            )
        item = resolve(place.scope, place.tensor)
        if item is DEAD:
            raise ModelError(
                f"the output {place.name} lies in a branch that is not taken; "
                "choose another with --output, or take that branch with --const"
            )
        if isinstance(item, Value | Stored):
            return place.scope.value(item)
        if isinstance(item, Failed):
            return item
        return place.scope.failure(place.node, "an output must be a tensor of real numbers")

    def failures(self, results: Sequence[Item]) -> list[Failed]:
        failed = [item for item in results if isinstance(item, Failed)]
        failed += self.states.follow(self.root, results)
        causes = reachable(failed, lambda each: each.causes)
        return [failure for failure in causes if failure.refusal]

    def finish(self) -> Graph:
        results = {place.name: self.result(place) for place in self.outputs()}
        self._require_cuts_outside_loops()
        failures = self.failures(list(results.values()))
        if failures:
            raise self._unsupported(failures)
        if self.options.inputs and self.met:
            raise ModelError(self._ask_for_inputs())
        if self.problems:
            raise self.problems[0]
        if not self.options.inputs and not self.options.outputs:
            # A whole signature keeps the inputs that it does not use.
            for tensor in self._keys:
                if self.model.graph.op_of(tensor.node) == "Placeholder":
                    resolve(self.root, tensor)
        self._warn_of_unused_defaults()
        self.graph.set_outputs({k: v for k, v in results.items() if isinstance(v, Value)})
        order = {place.name: index for index, place in enumerate(self.met_in_order())}
        self.graph.training.fixed = fixed_constants(self.model, self.graph)
        note_lost_dropout(self.root.walk)
        self.graph.inputs.sort(key=lambda value: order.get(value.name, 0))
        self.states.declare()
        remove_dead_code(self.graph)
        return self.graph

    def _warn_of_unused_defaults(self) -> None:
        """A constant default may be a setting. One that is computed is a pipeline of data."""
        for tensor, place in self.met.items():
            has_default = place.node.op == "PlaceholderWithDefault" and tensor not in self._keys
            if has_default and self.model.graph.op_of(place.node.inputs[0].node) == "Const":
                warn(
                    f"{place.name} has a default, but becomes an input that must be fed; to keep "
                    "the default, list the other inputs with --input, or give inputs=[] for none"
                )

    def declared(self, place: Place) -> Declared:
        """An entry's own type. Any other tensor has the type that lifting it would give."""
        node, port = place.node, place.tensor.port
        declared = declared_type(place.scope.function, node, port, self.model.producer)
        if declared.shape is None and place.name in self.signature.shapes:
            declared = declared._replace(shape=self.signature.shapes[place.name])
        if is_entry(node) or node.op == "PlaceholderWithDefault":
            return declared
        try:
            model = replace(self.model, signature=Signature("", {}, self.signature.outputs))
            trial = Lifting(model, LoadOptions())
            name = f"{place.scope.prefix}{place.tensor}"
            value = trial.result(find_tensor(trial.root, name, {}))
        except IRGraphError:
            return declared
        if isinstance(value, Failed):
            return declared
        return Declared(value.dtype, tuple(n if isinstance(n, int) else None for n in value.shape))

    def _find_input(self, name: str) -> Place:
        place = find_tensor(self.root, name, self.signature.inputs)
        if place.tensor.port and place.node.op.startswith("Placeholder"):
            raise UsageError(f"there is no tensor {name}; a placeholder has only the output 0")
        return place

    def _require_cuts_outside_loops(self) -> None:
        """A loop's nodes lie among the graph's own, but are worked out in a scope of their own."""
        for place in self._given:
            for scope in self.root.walk.entered:
                is_frame = scope is not place.scope and scope.prefix == place.scope.prefix
                given = place.scope.items[place.tensor]
                if is_frame and scope.items.get(place.tensor, given) is not given:
                    raise UsageError(
                        f"{place.name} lies inside a loop, where it cannot be replaced"
                    )

    def _feed(self, node: TFNode, port: int) -> Item:
        tensor = TensorName(node.name, port)
        place = Place(self._keys.get(tensor, str(tensor)), self.root, tensor)
        self.met[tensor] = place
        try:
            return self._input(place, None)
        except UnsupportedError as error:
            return self.root.failure(node, str(error))
        except ModelError as error:
            self.problems.append(error)
            return Failed()

    def _input(self, place: Place, given: ShapeSpec | None) -> Value:
        dtype, shape = self.declared(place)
        if str(dtype) == "resource":
            raise UnsupportedError("it stands for a mutable table, or another resource")
        if not isinstance(dtype, DType):
            raise UnsupportedError(f"an input of type {dtype} is not supported")
        # A cut can be fed any shape, and old graphs write an unknown shape as that of a scalar.
        if given is not None and (not shape or not place.node.op.startswith("Placeholder")):
            shape = None
        # Unlike Keras, a graph does not say that the first axes of its inputs are one batch.
        symbols = {name for v in self.graph.inputs for n in v.shape for name in dims.symbols(n)}
        type = input_type(place.name, dtype, shape, given, batch_first="batch" not in symbols)
        return self.graph.add_input(place.name, type)

    def bind(self, place: Place, value: Any) -> None:
        dtype, shape = self.declared(place)
        if not isinstance(dtype, DType):
            raise UnsupportedError(
                f"{place.name} has the type {dtype}, which is not supported; choose a later tensor"
            )
        array = checked_constant(place.name, value, dtype, shape or None, repeats=False)
        place.scope.items[place.tensor] = Stored("", Tensor.of(array))

    def met_in_order(self) -> list[Place]:
        """In the order of the signature, or else of the graph."""
        ranks = {key: index for index, key in enumerate(self.signature.inputs)}
        nodes = {name: index for index, name in enumerate(self.model.graph.nodes)}
        return sorted(
            self.met.values(),
            key=lambda p: (ranks.get(p.name, len(ranks)), nodes[p.tensor.node], p.tensor.port),
        )

    def _unsupported(self, failures: Sequence[Failed]) -> UnsupportedError:
        refusals = [failure.refusal for failure in reversed(failures) if failure.refusal]
        hints = [str(problem) for problem in self.problems[:1]]
        if lacking := [failure for failure in failures if failure.place]:
            hints.append(
                f"Leave out what is not part of the model with --output, or with --input, as in "
                f"--input {lacking[0].place}=SHAPE; or add an op with @irgraph.tf_op and --plugin."
            )
        else:
            hints.append("Leave out what is not part of the model with --input and --output.")
        heading = f"{self.model.label} has nodes that cannot be compiled"
        return UnsupportedError.listing(heading, refusals, "\n".join(hints))

    def _ask_for_inputs(self) -> str:
        missing = list(self.met.values())
        named = [_flag("--input", name, shape) for name, shape in self.options.inputs.items()]
        flags = [word for pair in (*named, *map(self._flag_for, missing)) for word in pair]
        flags += (word for name in self.options.outputs for word in ("--output", name))
        names = ", ".join(f"{place.name} ({self.declared(place)})" for place in missing)
        return f"the outputs also need {names}; give each with --input or --const\n" + (
            self._command(flags)
        )

    def _ask_for_outputs(self, candidates: Sequence[TensorName]) -> str:
        if not candidates:
            return "no output is computed from an input; name the tensors with --input and --output"
        trial = Lifting(self.model, LoadOptions())
        resolve(trial.root, candidates[0])
        flags = [word for place in trial.met.values() for word in trial._flag_for(place)]
        entries = ", ".join(
            node.name for node in data_entries(self.model.graph)[:_CANDIDATES_SHOWN]
        )
        return (
            "this is a training graph, and its output is not obvious\n"
            f"  likely inputs: {entries}\n"
            f"  likely outputs: {', '.join(map(str, candidates[:_CANDIDATES_SHOWN]))}\n"
        ) + self._command([*flags, "--output", str(candidates[0])])

    def _flag_for(self, place: Place) -> tuple[str, str]:
        if is_training_switch(place.node):
            return "--const", f"{place.name}={json.dumps(off_value(place.node))}"
        has_shape = self.declared(place).shape is not None
        return _flag("--input", place.name, None if has_shape else ["SHAPE"])

    def _command(self, flags: Sequence[str]) -> str:
        words = ["irgraph", "compile", str(self.model.path or "MODEL"), *flags]
        return f"Try: {shlex.join(words)} --target onnx -o model.onnx"


def _flag(flag: str, name: str, shape: ShapeSpec | None) -> tuple[str, str]:
    sizes = ",".join("?" if size is None else str(size) for size in shape or ())
    return flag, name if shape is None else f"{name}={sizes}"
