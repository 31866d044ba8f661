"""From a model's records to a graph: cut where the user says, then convert what is left."""

from __future__ import annotations

from dataclasses import replace

from irgraph.errors import ModelError, UnsupportedError, UsageError
from irgraph.frontends.common.errors import blaming_the_model, errors_at
from irgraph.frontends.common.selection import require_distinct
from irgraph.frontends.keras.convert.boundary import Boundary, bound_constant, declared_type
from irgraph.frontends.keras.convert.session import Session, Tracer
from irgraph.frontends.keras.convert.steps import Port, Steps, in_running_order
from irgraph.frontends.keras.model.records import WHOLE, Call, LayerSpec, Model, Network, Slot
from irgraph.frontends.keras.model.trees import flatten, map_shapes
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Graph, Origin, Value
from irgraph.ir.types import DType, TensorType
from irgraph.options import LoadOptions, input_type
from irgraph.transform.builder import Builder
from irgraph.transform.dead_code import remove_dead_code

_HINT = """\
Cut these layers off with --input and --output. Or, in a file that you load with --plugin, supply
a layer's class to have it traced, or give it a converter, by its class or by its name:

    @irgraph.keras_layer("{name}")
    def convert(layer, x):
        return layer.b.mul(x, 2.0)  # what the layer computes"""


def lift(model: Model, options: LoadOptions, trace: Tracer) -> Graph:
    with errors_at(model.location):
        lifting = Lifting(model, options, trace)
        graph = lifting.run()
    if refusals := lifting.session.refusals:
        first, _ = lifting.session.refused[0]
        name = first.name if first.kind == "Lambda" else first.kind
        heading = f"{model.location} has layers that irgraph cannot compile"
        raise UnsupportedError.listing(heading, refusals, _HINT.format(name=name))
    for name in sorted(lifting.session.globals.keys() - lifting.session.globals_read):
        raise UsageError(f"the model has no layer {name}, and no Lambda reads such a global")
    return graph


class Lifting:
    """The graph is sound only if the session ends without guessing."""

    def __init__(self, model: Model, options: LoadOptions, trace: Tracer) -> None:
        self._trace = trace
        self._model = model
        self._options = options
        with blaming_the_model("the architecture is malformed"):
            self.boundary = Boundary(Steps(model.root.network or _around(model.root, options)))
        self.graph = Graph(model.root.name)
        self.session = Session(self.graph, model.dialect, options, trace)
        self._b = Builder(self.graph, relabel=True)

    def run(self) -> Graph:
        chosen = {name: self.boundary.find(name) for name in self._options.outputs}
        outputs = chosen or self.boundary.outputs
        values = self.session.run(self._b, list(outputs.values()), self._bind_inputs(outputs))
        named: dict[str, Value] = {}
        for name, results in zip(outputs, values, strict=True):
            for index, value in enumerate(flatten(results)):
                if isinstance(value, Value):
                    named[f"{name}:{index}" if index else name] = value
                elif not self.session.guessing:
                    raise ModelError(f"the output {name} is not a tensor")
        self.graph.set_outputs(named | self.session.state_outputs)
        states = self.graph.states.items()
        self.graph.states = {k: s for k, s in states if s.output in self.session.state_outputs}
        remove_dead_code(self.graph)
        return self.graph

    def _bind_inputs(self, outputs: dict[str, Port]) -> dict[Port, Value]:
        """The user's inputs first, then those of the model's that are still needed."""
        options = self._options
        fed = {name: self.boundary.find(name) for name in options.inputs}
        self.session.globals = {k: v for k, v in options.consts.items() if self._may_be_global(k)}
        bound = (name for name in options.consts if name not in self.session.globals)
        fixed = {name: self.boundary.find(name) for name in bound}
        require_distinct([*fed.items(), *fixed.items()])
        cut = {*fed.values(), *fixed.values()}
        needed = set(in_running_order(outputs.values(), cut))
        whole = not options.outputs and cut <= set(self.boundary.inputs.values())
        for name, port in self.boundary.inputs.items():
            if port not in cut and (whole or port.step in needed):
                fed[name] = port
        given = {port: self._add_input(name, port) for name, port in fed.items()}
        for name, port in fixed.items():
            given[port] = bound_constant(self._b, name, options.consts[name], *self._type_at(port))
        return given

    def _may_be_global(self, name: str) -> bool:
        layers = self._model.root.walk()
        is_taken = name in self.boundary.inputs or any(spec.name == name for spec in layers)
        return (
            name.isidentifier() and not is_taken and any(spec.kind == "Lambda" for spec in layers)
        )

    def _add_input(self, name: str, port: Port) -> Value:
        try:
            dtype, declared = self._type_at(port)
        except UnsupportedError as error:
            self.session.refuse(Origin(name, "InputLayer"), error)
            return self.graph.add_input(name, TensorType(DType.F32, (1, 1)))
        shape = self._options.inputs.get(name)
        is_guess = declared is None or self._model.root.network is None
        dtype = self._options.input_dtypes.get(name, dtype) if is_guess else dtype
        return self.graph.add_input(
            name, input_type(name, dtype, declared, shape, batch_first=True)
        )

    def _type_at(self, port: Port) -> tuple[DType, list[Dim | None] | None]:
        """Inside the model, that is what the layers before it give, if they can be converted."""
        if port in self.boundary.inputs.values():
            with blaming_the_model(f"the input {port.label} is malformed"):
                return declared_type(port)
        options = replace(
            self._options, inputs={}, consts=self.session.globals, outputs=(port.label,)
        )
        trial = Lifting(self._model, options, self._trace)
        try:
            outputs = trial.run().outputs
        except ModelError:
            outputs = ()
        if trial.session.guessing or not outputs:
            is_lookup = port.step.spec.kind.endswith(
                ("Lookup", "Vectorization", "Hashing", "Crossing")
            )
            gives_indices = is_lookup and port.step.spec.config.get("output_mode", "int") == "int"
            return DType.I64 if gives_indices else DType.F32, None
        return outputs[0].dtype, [
            size if isinstance(size, int) else None for size in outputs[0].shape
        ]


def _around(layer: LayerSpec, options: LoadOptions) -> Network:
    """A network for a subclassed model, which is one custom layer."""
    inputs: list[LayerSpec] = []

    def entry(shape: list[int | None] | None) -> Slot:
        names = list(options.inputs)
        name = names[len(inputs)] if len(inputs) < len(names) else f"input_{len(inputs) + 1}"
        sizes = [None, *shape[1:]] if shape else None
        inputs.append(LayerSpec(name, "InputLayer", {"batch_shape": sizes}))
        return Slot(name, 0, 0)

    slots = map_shapes(entry, layer.input_shape)
    layers = {spec.name: spec for spec in (*inputs, layer)}
    return Network(layers, {(layer.name, 0): Call((slots,), {})}, slots, Slot(layer.name, 0, WHOLE))
