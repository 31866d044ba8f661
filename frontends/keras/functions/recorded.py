"""The layers in which a functional model records a call of a function."""

from __future__ import annotations

import base64
from typing import Any

from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.functions.arguments import as_tensor
from irgraph.frontends.keras.functions.table import FUNCTIONS, Function, function
from irgraph.frontends.keras.model.trees import flatten
from irgraph.frontends.tensorflow.convert.converters import convert_node
from irgraph.frontends.tensorflow.files.decoding import decode_dtype
from irgraph.frontends.tensorflow.files.schema import DATA_TYPES
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

# The class that records a function is otherwise the function's name in camel case.
_IRREGULAR_CLASSES = {
    "activations.mish": "Mish",
    "activations.relu": "ReLU",
    "ops.batch_normalization": "BatchNorm",
    "ops.cdist": "CDist",
    "ops.fft": "FFT",
    "ops.fft2": "FFT2",
    "ops.ifft2": "IFFT2",
    "ops.image.hsv_to_rgb": "HSVToRGB",
    "ops.image.rgb_to_grayscale": "RGBToGrayscale",
    "ops.image.rgb_to_hsv": "RGBToHSV",
    "ops.irfft": "IRFFT",
    "ops.layer_normalization": "LayerNorm",
    "ops.rfft": "RFFT",
    "ops.rms_normalization": "RMSNorm",
    "ops.stft": "STFT",
}


def _register_operation(class_name: str, recorded: Function) -> None:
    @keras_layer(f"ops.{class_name}", autocast=False)
    def operation(layer: Layer, *args: Any, **kwargs: Any) -> Any:
        """The options are in the config, and the tensors in the call."""
        options = layer.config.take_all() | {"dtype": layer.config.get("dtype")}
        return recorded(layer, args, options | kwargs)


for _name, _function in FUNCTIONS.items():
    if _name in _IRREGULAR_CLASSES:
        _register_operation(_IRREGULAR_CLASSES[_name], _function)
    elif _name.startswith("ops."):
        _words = _name.rpartition(".")[2].split("_")
        _register_operation("".join(map(str.capitalize, _words)), _function)


@keras_layer("TFOpLambda", "SlicingOpLambda", autocast=False)
def tensorflow_function(layer: Layer, *args: Any, **kwargs: Any) -> Any:
    symbol = layer.config["function"]
    is_backend = symbol.startswith("keras.backend.")
    name = "K." + symbol.removeprefix("keras.backend.") if is_backend else f"tf.{symbol}"
    return function(name)(layer, args, kwargs)


@keras_layer("TensorFlowOpLayer", autocast=False)
def tensorflow_node(layer: Layer, inputs: Any) -> Any:
    """Up to TensorFlow 2.3, each graph node was a layer, with its constant inputs in the config."""
    b, stored = layer.b, layer.config["node_def"]
    attributes = {
        key: _attribute(*kind_and_value)
        for key, entry in stored.get("attr", {}).items()
        for kind_and_value in entry.items()
        if not key.startswith("_")
    }
    operands, dtype = flatten(inputs), attributes.get("T")
    constants = {int(place): item for place, item in layer.config.get("constants", {}).items()}
    for place in sorted(constants):
        # The file does not keep a constant's type. Data has the node's; an index may have any.
        constant = as_tensor(b, constants[place])
        if isinstance(dtype, DType) and dtype.numpy.kind == constant.dtype.numpy.kind:
            constant = as_tensor(b, constants[place], dtype)
        operands.insert(place, constant)
    results = convert_node(TFNode(layer.name, stored["op"], (), attributes), operands, b)
    if not all(isinstance(result, Value) for result in results):
        raise UnsupportedError("complex numbers cannot pass between layers")
    return list(results) if results[1:] else results[0]


def _attribute(kind: str, value: Any) -> Any:
    """From protobuf's JSON to the form that `TFNode` has."""
    match kind:
        case "list":
            return tuple(_attribute(inner, item) for inner in value for item in value[inner])
        case "i":
            return int(value)
        case "f":
            return float(value)
        case "b":
            return bool(value)
        case "s":
            return base64.b64decode(value).decode()
        case "type":
            return decode_dtype(DATA_TYPES.index(value.removeprefix("DT_").lower()))
    raise UnsupportedError(f"its node has an attribute of the kind {kind}")
