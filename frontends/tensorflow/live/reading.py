"""Objects of a running TensorFlow: graphs, functions and modules. They are only read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from irgraph.errors import ModelError
from irgraph.frontends.common.frameworks import has_noise, running_foreign_code
from irgraph.frontends.tensorflow.files.decoding import Library, decode_graph
from irgraph.frontends.tensorflow.files.finding import Files
from irgraph.frontends.tensorflow.files.parsing import parse_graph_def
from irgraph.frontends.tensorflow.files.sources import (
    CUTTING_OPTIONS,
    open_message,
    random_functions,
)
from irgraph.frontends.tensorflow.live.tables import embed_tables
from irgraph.frontends.tensorflow.model.nodes import RANDOM_OP, TensorName
from irgraph.frontends.tensorflow.model.records import (
    Signature,
    Stored,
    TFModel,
    by_key,
    choose_signature,
)
from irgraph.frontends.tensorflow.walk.training_functions import KERAS_FUNCTION
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType
from irgraph.options import LoadOptions, ShapeSpec, input_type

_NUMERIC_TYPES = {dtype.value for dtype in DType if dtype is not DType.STRING}


def open_live(model: Any, options: LoadOptions) -> TFModel:
    if (graph_def := as_graph_def(model)) is not None:
        return open_message(parse_graph_def(graph_def), Files(None, None), options)
    options.allow_only(CUTTING_OPTIONS, "a live TensorFlow function")
    function = concrete_function(model, options)
    return replace(
        open_function(function),
        noisy_parts=(*_noisy_layers(model), *_saved_noise(model)),
        training_argument=_training_argument(function),
    )


def _noisy_layers(model: Any) -> tuple[str, ...]:
    """Those of Keras 2 leave a node, which is noticed when the graph is read."""
    import tensorflow as tf

    parts = tf.train.TrackableView(model).descendants() if isinstance(model, tf.Module) else ()
    layers = (each for each in parts if type(each).__module__.startswith("keras."))
    return tuple(layer.name for layer in layers if has_noise(layer))


def _saved_noise(model: Any) -> Iterator[str]:
    """A loaded SavedModel has Keras 2's function for training, or Keras 3's seeds."""
    if not hasattr(model, "tensorflow_version"):
        return
    function = getattr(model, "call_and_return_all_conditional_losses", None)
    for trace in getattr(function, "concrete_functions", ()):
        graph_def = trace.graph.as_graph_def()
        yield from (node.name for node in graph_def.node if RANDOM_OP.fullmatch(node.op))
        yield from (KERAS_FUNCTION.sub(r"\1", name) for name in random_functions(graph_def))
    for variable in getattr(model, "variables", ()):
        if "seed_generator_state" in variable.name:
            yield variable.name.rpartition("/")[0]


def _training_argument(function: Any) -> str:
    """Only the Python code for the value that it had was traced."""
    parameters = getattr(function.function_type, "parameters", {})
    for name in ("training", "is_training"):
        constraint = parameters[name].type_constraint if name in parameters else None
        if getattr(constraint, "value", True) in (False, None):
            return name
    return ""


def as_graph_def(model: Any) -> Any | None:
    """The message of a GraphDef or a tf.Graph."""
    if hasattr(model, "SerializeToString"):
        return model
    return model.as_graph_def() if hasattr(model, "as_graph_def") else None


def concrete_function(model: Any, options: LoadOptions) -> Any:
    """The one trace that a module or a tf.function stands for."""
    import tensorflow as tf

    functions = _functions_of(model)
    function = choose_signature(functions, options.signature) or functions.get("__call__")
    if function is None and not functions:
        raise ModelError(f"the {type(model).__name__} has no tf.function, and cannot be called")
    if function is None:
        raise ModelError(
            f"the module has several functions: {', '.join(functions)}; "
            f"choose one, as in signature={next(iter(functions))!r}"
        )
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        return function
    # TensorFlow has no public way to ask a function for its traces.
    traces = getattr(function, "_list_all_concrete_functions", list)
    shapes = {name: shape for name, shape in options.inputs.items() if shape is not None}
    with running_foreign_code("TensorFlow cannot trace the function", ModelError):
        if getattr(function, "input_signature", None) is not None:
            return function.get_concrete_function()
        if len(known := getattr(function, "concrete_functions", None) or traces()) == 1:
            return known[0]
        if shapes:
            specs = (_spec(name, shape, options) for name, shape in shapes.items())
            return function.get_concrete_function(*specs)
    raise ModelError(
        "the function has no input_signature; give it one, or pass get_concrete_function(...), "
        'or list its arguments in order, as in inputs=["x=?,32,32,3", "ids=int32[?,8]"]'
    )


def _functions_of(model: Any) -> Mapping[str, Any]:
    import tensorflow as tf

    kinds = tf.types.experimental.PolymorphicFunction, tf.types.experimental.ConcreteFunction
    if isinstance(model, kinds):
        return {"__call__": model}
    if signatures := getattr(model, "signatures", None):
        return dict(signatures)
    members = {name: item for base in type(model).__mro__ for name, item in vars(base).items()}
    names = [name for name, item in (members | vars(model)).items() if isinstance(item, kinds)]
    plain = {"__call__": tf.function(model.__call__)} if callable(model) else {}
    return plain | {name: getattr(model, name) for name in sorted(names)}


def _spec(name: str, shape: ShapeSpec, options: LoadOptions) -> Any:
    import tensorflow as tf

    dtype = options.input_dtypes.get(name, DType.F32)
    sizes = input_type(name, dtype, None, shape, batch_first=False).shape
    return tf.TensorSpec([n if isinstance(n, int) else None for n in sizes], dtype.value, name)


def open_function(function: Any, known: Mapping[int, Stored] | None = None) -> TFModel:
    """A snapshot of a concrete function, with the values that its variables have now.

    `known` has the variables that were read before, by the `id` of their handles.
    """
    import tensorflow as tf

    graph_def = function.graph.as_graph_def()
    captured = function.captured_inputs
    count = len(function.inputs) - len(captured)
    inputs = {tensor.op.name: TensorName.parse(tensor.name) for tensor in function.inputs[:count]}
    variable_of = {id(variable.handle): variable for variable in function.variables}
    variables: dict[str, Stored] = {}
    handles: dict[str, Any] = {}
    names: set[str] = set()
    for placeholder, outer in zip(function.inputs[count:], captured, strict=True):
        source = variable_of.get(id(outer), outer)
        if known and id(outer) in known:
            variables[placeholder.op.name] = known[id(outer)]
        elif source.dtype.name in _NUMERIC_TYPES and not tf.is_symbolic_tensor(source):
            name = placeholder.op.name if source is outer else source.name.removesuffix(":0")
            name = placeholder.op.name if name in names else name
            names.add(name)
            variables[placeholder.op.name] = Stored(name, Tensor.of(np.asarray(source.numpy())))
        elif source.dtype == tf.resource and not tf.is_symbolic_tensor(source):
            handles[placeholder.op.name] = source
    if handles:
        embed_tables(graph_def, handles)
    parsed = parse_graph_def(graph_def)
    signature = Signature(function.name, inputs, _outputs(function))
    return TFModel(
        "tf.function",
        decode_graph(parsed.message, parsed.storage),
        Library(parsed.message, parsed.storage),
        variables,
        signature=signature,
        written_by=f"TensorFlow {tf.__version__}",
        producer=parsed.message.versions.producer,
    )


def _outputs(function: Any) -> dict[str, TensorName]:
    import tensorflow as tf

    tensors = [TensorName.parse(tensor.name) for tensor in function.outputs]
    structure = function.structured_outputs
    if isinstance(structure, Mapping) and len(structure) == len(tensors):
        keys = tf.nest.flatten({key: str(key) for key in structure})
        return by_key(dict(zip(keys, tensors, strict=True)))
    # A function that has been differentiated gives its inner values too, after its results.
    results = tf.nest.flatten(structure, expand_composites=True)
    count = len([result for result in results if result is not None]) or len(tensors)
    return {f"output_{index}": tensor for index, tensor in enumerate(tensors[:count])}
