"""Building the graph for the selected layers."""

from __future__ import annotations

from collections.abc import Sequence

from irgraph.frontends.common.errors import errors_at
from irgraph.frontends.matconvnet.context import LayerContext
from irgraph.frontends.matconvnet.layers import CHANNELS, convert, kind_of
from irgraph.frontends.matconvnet.network import Layer, Network
from irgraph.frontends.matconvnet.selection import Part, in_running_order
from irgraph.ir.axes import NHWC
from irgraph.ir.graph import Graph, Origin, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType
from irgraph.options import LoadOptions, input_type
from irgraph.transform.builder import Builder

_KEEPS_CHANNELS = {"pool", "relu", "sigmoid", "bnorm", "lrn", "dropout", "softmax", "crop", "scale"}


def lift(network: Network, part: Part, options: LoadOptions, name: str) -> Graph:
    graph = Graph(name)
    graph.metadata.update(network.metadata)
    types = input_types(network, part, options)
    values = {part.inputs[name]: graph.add_input(name, type) for name, type in types.items()}
    b = Builder(graph, relabel=True)
    constants: dict[tuple[str, tuple[int, ...]], Value] = {}
    for layer in part.layers:
        b.origin = Origin(layer.name, layer.type)
        with errors_at(f"layer {layer}"):
            result = convert(LayerContext(layer, b, [values[v] for v in layer.inputs], constants))
        result.name = result.name or layer.outputs[0]
        values[layer.outputs[0]] = result
    graph.set_outputs({name: values[variable] for name, variable in part.outputs.items()})
    return graph


def input_types(network: Network, part: Part, options: LoadOptions) -> dict[str, TensorType]:
    """Height and width are free unless the user fixes them: `imageSize` binds no layer."""
    layers = in_running_order(network.layers)
    written, read = _written_channels(layers), _read_channels(layers, network)
    types = {}
    for name, variable in part.inputs.items():
        given = options.inputs.get(name)
        type = input_type(name, DType.F32, [None] * len(NHWC), given, batch_first=True)
        channels = written.get(variable) or read.get(variable)
        if channels and not isinstance(type.shape[CHANNELS], int):
            type = type.with_sizes({CHANNELS: channels})
        types[name] = type.with_axes(NHWC)
    return types


def _first_parameter_size(layer: Layer, axis: int | None) -> int:
    """A size of the filters, or with None the number of gains. 0 if there are none."""
    tensor = layer.parameters[0][1] if layer.parameters else None
    if not isinstance(tensor, Tensor) or not tensor.size:
        return 0
    return tensor.size if axis is None else (*tensor.shape, 1, 1, 1)[axis]


def _setting(layer: Layer, field: str, default: int) -> int:
    """Leniently: a layer that is compiled has its settings checked by its converter."""
    value = layer.settings.get(field)
    number = value.load().item() if isinstance(value, Tensor) and value.size == 1 else default
    return int(number) if 0 < number < 2**31 else default


def _written_channels(layers: Sequence[Layer]) -> dict[str, int]:
    """The channels of inner variables, from the layers before them. 0 is unknown."""
    channels: dict[str, int] = {}
    for layer in layers:
        kind, counts = kind_of(layer), [channels.get(variable, 0) for variable in layer.inputs]
        if kind == "conv":
            count = _first_parameter_size(layer, 3)
        elif kind == "convt":
            count = _first_parameter_size(layer, 2) * _setting(layer, "numGroups", 1)
        elif kind == "concat" and _setting(layer, "dim", 3) == 3:
            count = sum(counts) if all(counts) else 0
        else:
            count = counts[0] if kind and counts else 0
        channels |= dict.fromkeys(layer.outputs, count)
    return channels


def _read_channels(layers: Sequence[Layer], network: Network) -> dict[str, int]:
    """The channels that the layers after a variable need. 0 is unknown."""
    image_channels = [*network.metadata.get("image_size", []), 0, 0, 0][2]
    channels: dict[str, int] = {}
    for layer in reversed(layers):
        kind, inputs = kind_of(layer), layer.inputs[:1]
        count = max((channels.get(variable, 0) for variable in layer.outputs), default=0)
        if kind == "conv":
            # Filters do not show their groups. Only the size of the images can.
            count = _first_parameter_size(layer, 2)
            groups, rest = divmod(image_channels, count or 1)
            if groups > 1 and not rest and _first_parameter_size(layer, 3) % groups == 0:
                count = image_channels
        elif kind in ("convt", "bnorm"):
            count = _first_parameter_size(layer, 3 if kind == "convt" else None)
        elif kind == "sum":
            inputs = layer.inputs
        elif kind not in _KEEPS_CHANNELS:
            continue
        for variable in inputs:
            channels[variable] = max(channels.get(variable, 0), count)
    return channels
