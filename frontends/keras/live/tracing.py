"""The user's own Keras code, traced by TensorFlow and lifted by the TensorFlow frontend."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from typing import Any

from irgraph.dependencies import require
from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.common.errors import errors_at
from irgraph.frontends.common.frameworks import running_foreign_code
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.convert.training import depends_on_training, lose
from irgraph.frontends.keras.live.user_code import keras_of, load_weights, revive
from irgraph.frontends.keras.model.trees import leaves, map_shapes, rebuilt, substitute
from irgraph.frontends.tensorflow.live.reading import open_function
from irgraph.frontends.tensorflow.model.records import Stored
from irgraph.frontends.tensorflow.walk.lifting import lift, lift_with_types
from irgraph.frontends.tensorflow.walk.versions import WRITE
from irgraph.ir.graph import Graph, Value
from irgraph.ir.types import TensorType
from irgraph.options import LoadOptions, ShapeSpec

_MASK = "_keras_mask"
_TRACED = "what its own code does when training=True"
running_user_code = partial(running_foreign_code, "its code cannot be traced", UnsupportedError)


def trace_layer(layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any | None:
    """Emit one call of a layer, and give its results. None if nobody supplied its code."""
    spec = layer.spec
    with running_user_code():
        code = revive(layer) if spec.live is None else spec.live
    if code is None:
        return None
    call = _Call(layer, code, args, kwargs)
    if spec.live is None and keras_of(type(code)):
        call.trace()  # It builds the layer.
        with running_user_code():
            load_weights(code, spec, layer.dialect)
    spec.live = code
    if depends_on_training(code):
        lose(layer, _TRACED)
    function = call.trace()
    held = [*(tensor for _, tensor in spec.weights), *(id(v.handle) for v in function.variables)]
    layer.session.note_variables(layer, held, _assigns(function))
    try:
        model = open_function(function, _known_weights(layer))
        graph = lift_with_types(model, [value.type for value in call.inputs], layer.b.graph)
    except UnsupportedError as error:
        causes = "; ".join(f"{node}: {reason}" for node, reason in error.refusals) or error
        raise UnsupportedError(f"it was traced, but in its code {causes}") from error
    return call.results(_splice(graph, call.inputs, layer))


def _assigns(function: Any) -> bool:
    graph = function.graph.as_graph_def()
    nodes = chain(graph.node, *(each.node_def for each in graph.library.function))
    return any(WRITE.fullmatch(node.op) for node in nodes)


class _Call:
    """One call with its values, and their masks, as the arguments of a TensorFlow function."""

    def __init__(self, layer: Layer, code: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self._tf = _tensorflow(code)
        self._layer = layer
        self._code = code
        kwargs = {key: item for key, item in kwargs.items() if key != "mask" or item is not None}
        training = {"training": layer.training} if keras_of(type(code)) else {}
        self._arguments = args, kwargs | training
        values = [leaf for leaf in leaves(self._arguments) if isinstance(leaf, Value)]
        self._masks = {value: mask for value in values if (mask := layer.mask_of(value))}
        self.inputs = list(dict.fromkeys([*values, *self._masks.values()]))
        self._structure: Any = None
        self._is_masked: list[bool] = []
        self._unmasked: list[Value] = []

    def trace(self) -> Any:
        specs = [_spec(self._tf, value.type) for value in self.inputs]
        return _trace(self._tf, self._run, specs)

    def _run(self, tensors: Sequence[Any]) -> list[Any]:
        tensor_of = dict(zip(self.inputs, tensors, strict=True))
        for value, mask in self._masks.items():
            setattr(tensor_of[value], _MASK, tensor_of[mask])
        args, kwargs = substitute(self._arguments, Value, tensor_of.__getitem__)
        self._structure = self._code(*args, **kwargs)
        # An attention layer inside may have removed them.
        self._unmasked = [x for x in self._masks if getattr(tensor_of[x], _MASK, None) is None]
        outputs = [each for each in self._tf.nest.flatten(self._structure) if each is not None]
        masks = [getattr(output, _MASK, None) for output in outputs]
        self._is_masked = [mask is not None for mask in masks]
        return [*outputs, *(mask for mask in masks if mask is not None)]

    def results(self, values: Sequence[Value]) -> Any:
        """The function's outputs in the layer's own structure, each with its mask."""
        self._layer.session.masks.update(dict.fromkeys(self._unmasked))
        masks = iter(values[len(self._is_masked) :])
        outputs = (
            self._layer.with_mask(value, next(masks) if is_masked else None)
            for value, is_masked in zip(values, self._is_masked, strict=False)
        )
        fill = self._tf.nest.map_structure
        return rebuilt(fill(lambda y: None if y is None else next(outputs), self._structure))


def _known_weights(layer: Layer) -> dict[int, Stored]:
    """By the identity of their handles, so that all calls of a layer share one tensor each."""
    variables = getattr(layer.spec.live, "weights", ())
    if len(variables) != len(layer.spec.weights):
        return {}
    known = {}
    for variable, (name, tensor) in zip(variables, layer.spec.weights, strict=True):
        path = getattr(variable, "path", variable.name).removesuffix(":0")
        own = path.partition(f"{layer.name}/")[2] or path
        first_name = layer.session.weight_names.setdefault(tensor, name or f"{layer.path}/{own}")
        known[id(variable.handle)] = Stored(first_name, tensor)
    return known


def _splice(graph: Graph, inputs: Sequence[Value], layer: Layer) -> list[Value]:
    """Emit a traced layer. Its states, after its own inputs and outputs, become the model's."""
    count = len(graph.outputs) - len(graph.states)
    states = dict(zip(graph.inputs[len(inputs) :], graph.outputs[count:], strict=True))
    roles = {
        value: value.name.removeprefix(f"{layer.spec.name}/").replace("/", "_") for value in states
    }
    twins = dict(zip(graph.inputs, inputs, strict=False))
    for value, role in roles.items():
        twins[value] = layer.state_input(role, value.type, graph.states[value.name].initial)
    for node in graph:
        results = layer.b.emit_all(node.op.map_operands(twins.__getitem__))
        twins.update(zip(node.results, results, strict=True))
    for value, role in roles.items():
        layer.state_output(role, twins[states[value]])
    return [twins[value] for value in graph.outputs[:count]]


def trace_model(model: Any, options: LoadOptions) -> Graph:
    """The IR of a live subclassed model, whose inputs are by default input_1, input_2..."""
    tf = _tensorflow(model)
    with errors_at(f"the model {model.name}"):
        if not model.built:
            raise ModelError("it has no weights yet; call it once, or build it")
        arguments, shapes = _model_inputs(tf, model, options)
        function = _trace(tf, lambda given: model(*given, training=False), arguments)
        graph = lift(open_function(function), replace(options, inputs=shapes))
    graph.name = model.name
    if depends_on_training(model):
        graph.training.lose(_TRACED, model.name)
    return graph


def lift_traced(
    model: Any, function: Callable[[Sequence[Any]], Any], inputs: Mapping[str, TensorType]
) -> Graph:
    """The IR of a function that takes a list of tensors, and gives one by running the model."""
    tf = _tensorflow(model)
    specs = [_spec(tf, type) for type in inputs.values()]
    graph = lift_with_types(open_function(_trace(tf, function, specs)), [*inputs.values()], Graph())
    for name, value in zip(inputs, graph.inputs, strict=False):
        value.name = name
    if depends_on_training(model):
        graph.training.lose(_TRACED, model.name)
    return graph


def _spec(tf: Any, type: TensorType) -> Any:
    return tf.TensorSpec([n if isinstance(n, int) else None for n in type.shape], type.dtype.value)


def _built_for(tf: Any, model: Any) -> list[Any] | None:
    """The specs of the arguments of `call`, as far as Keras has noted them."""
    as_specs = partial(map_shapes, lambda shape: tf.TensorSpec(shape and [None, *shape[1:]]))
    if saved := hasattr(model, "save_spec") and model.save_spec():
        return list(saved[0])
    config = model.get_build_config() or {}
    if config.get("input_shape"):
        return [as_specs(config["input_shape"])]
    shapes = config.get("shapes_dict", {})
    keys = (f"{name}_shape" for name in inspect.signature(model.call).parameters)
    if leading := [as_specs(shapes[key]) for key in takewhile(shapes.get, keys)]:
        return leading
    # A functional model with a `call` of its own.
    declared = getattr(model, "_inputs_struct", None)
    if declared is None:
        return None
    return [tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), declared)]


def _model_inputs(
    tf: Any, model: Any, options: LoadOptions
) -> tuple[list[Any], dict[str, ShapeSpec | None]]:
    """The specs that the model was built for, with the user's names and shapes in their place."""
    required = sum(
        each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
        for each in inspect.signature(model.call).parameters.values()
        if each.name not in ("training", "mask")
    )
    structure = _built_for(tf, model) or []
    if not structure and required <= 1 < len(options.inputs):
        structure = [[tf.TensorSpec(None) for _ in options.inputs]]
    # Keras 3 notes only the first argument of a model that has no `build`.
    structure += [tf.TensorSpec(None) for _ in range(len(structure), max(required, 1))]
    known = tf.nest.flatten(structure)
    names = [f"input_{index + 1}" for index in range(len(known))]
    if isinstance(structure[0], Mapping) and len(structure[0]) == len(known):
        names = sorted(map(str, structure[0]))
    if len(options.inputs) == len(names) and not set(options.inputs) & set(names):
        names = list(options.inputs)
    specs, shapes = [], dict(options.inputs)
    for name, spec in zip(names, known, strict=True):
        shape = options.inputs.get(name)
        if shape is None and spec.shape.rank is None:
            raise ModelError(f'its input shape is unknown; give inputs={{"{name}": [None, ...]}}')
        given = list(spec.shape if shape is None else shape)
        sizes = [int(str(size)) if str(size).isdecimal() else None for size in given]
        dtype = options.input_dtypes.get(name)
        specs.append(tf.TensorSpec(sizes, dtype.value if dtype else spec.dtype, name))
        if name not in options.consts:
            # The inputs of a Keras model are one batch.
            shapes[name] = ["batch", *given[1:]] if given[:1] in ([None], ["?"]) else given
    return tf.nest.pack_sequence_as(structure, specs), shapes


def _tensorflow(code: Any) -> Any:
    keras = keras_of(type(code))
    if keras is not None and (backend := keras.backend.backend()) != "tensorflow":
        raise UnsupportedError(
            f"{type(code).__name__} must be traced, which needs KERAS_BACKEND=tensorflow, "
            f"not {backend}"
        )
    return require("tensorflow", "Tracing a layer's own code")


def _trace(tf: Any, function: Callable[[Any], Any], specs: Any) -> Any:
    with running_user_code():
        try:
            return tf.function(function, autograph=False).get_concrete_function(specs)
        except tf.errors.OperatorNotAllowedInGraphError:
            # Python's `if` and `for` on tensors must be rewritten, which is slow and noisy.
            return tf.function(function).get_concrete_function(specs)
