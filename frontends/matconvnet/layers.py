"""MatConvNet's layers as IR ops. Data is N, H, W, C here, where MATLAB has H, W, C, N."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, Refusal
from irgraph.frontends.matconvnet.context import MAX_SETTING, LayerContext
from irgraph.frontends.matconvnet.network import Layer
from irgraph.frontends.matconvnet.values import as_float32, as_list, is_empty
from irgraph.ir import dims
from irgraph.ir.axes import NHWC
from irgraph.ir.graph import Value

MATLAB_ORDER = "HWCN"
CHANNELS = NHWC.index("C")

_MOMENTUM = 0.9  # MatConvNet's training moves the moments by a tenth at each step.
_POOLS: dict[str, type[ops.MaxPool | ops.AveragePool]] = {
    "max": ops.MaxPool,
    "avg": ops.AveragePool,
}
# These options choose an implementation, not a result.
_HARMLESS_OPTIONS = {"cudnn", "nocudnn", "cudnnworkspacelimit", "verbose"}


def _bias(c: LayerContext) -> Value | None:
    return c.vector(1) if c.number("hasBias", 1) else None


def _conv(c: LayerContext) -> Value:
    filters, channels = c.array(0, "filters"), c.x.shape[CHANNELS]
    if not isinstance(channels, int):
        raise ModelError("its channels are unknown; give them, as in --input NAME=1,?,?,3")
    groups = channels // filters.shape[2]
    assert isinstance(groups, int)
    return c.b.emit(
        ops.Conv(
            c.x,
            filters,
            _bias(c),
            layout=NHWC,
            weight_layout="HWIO",
            strides=c.pair("stride"),
            dilations=c.pair("dilate"),
            pads=c.borders("pad"),
            groups=max(groups, 1),
        )
    )


def _conv_transpose(c: LayerContext) -> Value:
    return c.b.emit(
        ops.ConvTranspose(
            c.x,
            c.array(0, "filters"),
            _bias(c),
            layout=NHWC,
            weight_layout="HWOI",
            strides=c.pair("upsample"),
            dilations=(1, 1),
            pads=c.borders("crop"),
            groups=c.integers("numGroups", 1, 1)[0],
        )
    )


def _pool(c: LayerContext) -> Value:
    kernel = c.pair("poolSize") if c.layer.type == "dagnn.Pooling" else c.pair("pool", default=0)
    pool = _POOLS[_pooling_method(c.layer)]
    return c.b.emit(
        pool(c.x, layout=NHWC, kernel=kernel, strides=c.pair("stride"), pads=c.borders("pad"))
    )


def _pooling_method(layer: Layer) -> str:
    method = layer.settings.get("method", "max")
    return method.lower() if isinstance(method, str) else ""


def _relu(c: LayerContext) -> Value:
    leak = c.number("leak", 0)
    is_leaky = leak > 0 if c.layer.type == "relu" else leak != 0  # SimpleNN ignores a negative one.
    return c.b.emit(ops.LeakyRelu(c.x, leak) if is_leaky else ops.Relu(c.x))


def _batch_norm(c: LayerContext) -> Value:
    """The file has sigma with epsilon inside. Training needs the two apart."""
    moments = c.stored(2)
    if moments is None or moments.size % 2:
        raise ModelError("it has no moments, so its result depends on the whole batch")
    mean, sigma = as_float32(moments, (moments.size // 2, 2)).load().T
    if not (sigma > 0).all():
        raise ModelError("its moments were never estimated: a sigma is not positive")
    with np.errstate(over="ignore"):
        epsilon = min(max(c.number("epsilon", 1e-5), 0), float(np.min(sigma**2)))
        variance = sigma**2 - epsilon
    name = c.layer.parameters[2][0]
    statistics = (
        c.b.constant(mean, weight=f"{name}/mean"),
        c.b.constant(variance, weight=f"{name}/variance"),
    )
    gain, bias = c.vector(0), c.vector(1)
    if gain is None or bias is None:
        raise ModelError("its gains or biases are missing")
    return c.b.emit(
        ops.BatchNorm(
            c.x, gain, bias, *statistics, axis=CHANNELS, epsilon=epsilon, momentum=_MOMENTUM
        )
    )


def _lrn(c: LayerContext) -> Value:
    size, kappa, alpha, beta = c.numbers("param", [5.0, 1.0, 2e-5, 0.75], 4)
    if not (size.is_integer() and 1 <= size <= MAX_SETTING):
        raise ModelError(f"the window of param must be a whole number from 1 to {MAX_SETTING}")
    channels = c.x.shape[CHANNELS]
    window = min(int(size), 2 * channels - 1) if isinstance(channels, int) else int(size)
    return c.b.emit(ops.LRN(c.x, layout=NHWC, size=window, alpha=alpha, beta=beta, bias=kappa))


def _dropout(c: LayerContext) -> Value:
    rate = c.number("rate", 0.5)
    if not 0 <= rate <= 1:
        raise ModelError("rate must lie between 0 and 1")
    return c.b.emit(ops.Dropout(c.x, rate))


def _concat(c: LayerContext) -> Value:
    (dim,) = c.integers("dim", 3, 1)
    if dim > len(MATLAB_ORDER):
        raise ModelError(f"there is no dimension {dim}")
    return c.b.concat(c.inputs, NHWC.index(MATLAB_ORDER[dim - 1]))


def _crop(c: LayerContext) -> Value:
    """Cut borders off, or cut to a second input's size, from `crop` on if there is room."""
    x, *others = c.inputs
    if len(others) > 1:
        raise ModelError(f"it must have one or two inputs, not {len(c.inputs)}")
    for axis, (before, after) in enumerate(c.borders("crop"), start=1):
        size = others[0].shape[axis] if others else x.shape[axis] - before - after
        spare = x.shape[axis] - size
        if dims.always_at_most(size, 0) or dims.always_at_most(spare, -1):
            raise ModelError(f"an axis of {x.shape[axis]} cells cannot be cut to {size}")
        x = c.b.narrow(x, axis, dims.minimum(before, spare), size)
    return x


def _scale(c: LayerContext) -> Value:
    """The factor and the offset are further inputs or parameters, and broadcast."""
    count, x = 3 if c.number("hasBias", 1) else 2, c.inputs[0]
    indices = range(max(count - len(c.inputs), 0))
    stored = [c.required(index, "factors or biases") for index in indices]
    if len(stored) == 2 and all(tensor.shape == (1, 1, x.shape[CHANNELS]) for tensor in stored):
        scale, bias = (c.weight(i, tensor, (tensor.size,)) for i, tensor in enumerate(stored))
        return c.b.emit(ops.ScaleBias(x, scale, bias, axis=CHANNELS))
    arrays = (c.b.reorder(c.array(index, "factors"), MATLAB_ORDER, NHWC) for index in indices)
    factor, *offsets = [*c.inputs[1:count], *arrays]
    return reduce(c.b.add, offsets, c.b.mul(x, factor))


class _Kind(NamedTuple):
    convert: Callable[[LayerContext], Value]
    simple_types: tuple[str, ...]
    dag_class: str
    properties: str = ""
    """Those of the DagNN class. Any other comes from a modified class, whose rule is unknown."""


_FILTER = "size hasBias pad stride dilate exBackprop"
_KINDS = {
    "conv": _Kind(_conv, ("conv",), "Conv", _FILTER),
    "convt": _Kind(
        _conv_transpose, ("convt",), "ConvTranspose", f"{_FILTER} upsample crop numGroups"
    ),
    "pool": _Kind(_pool, ("pool",), "Pooling", f"{_FILTER} method poolSize"),
    "relu": _Kind(_relu, ("relu",), "ReLU", "leak useShortCircuit"),
    "sigmoid": _Kind(lambda c: c.b.emit(ops.Sigmoid(c.x)), ("sigmoid",), "Sigmoid"),
    "bnorm": _Kind(_batch_norm, ("bnorm",), "BatchNorm", "numChannels epsilon moments"),
    "lrn": _Kind(_lrn, ("lrn", "normalize"), "LRN", "param"),
    "dropout": _Kind(_dropout, ("dropout",), "DropOut", "rate frozen mask"),
    "softmax": _Kind(lambda c: c.b.emit(ops.Softmax(c.x, CHANNELS)), ("softmax",), "SoftMax"),
    "sum": _Kind(lambda c: reduce(c.b.add, c.inputs), (), "Sum", "numInputs"),
    "concat": _Kind(_concat, (), "Concat", "dim inputSizes"),
    "crop": _Kind(_crop, (), "Crop", "crop inputSizes"),
    "scale": _Kind(_scale, (), "Scale", "size hasBias"),
}
_KIND_OF_TYPE = {
    type: name
    for name, kind in _KINDS.items()
    for type in (*kind.simple_types, f"dagnn.{kind.dag_class}")
}


def kind_of(layer: Layer) -> str | None:
    """The same word for a layer of either wrapper, such as "conv"; None if it is unknown."""
    return _KIND_OF_TYPE.get(layer.type)


def convert(c: LayerContext) -> Value:
    if not c.inputs or len(c.layer.outputs) != 1:
        raise ModelError("it must have an input, and one output")
    return _KINDS[_KIND_OF_TYPE[c.layer.type]].convert(c)


def refusals(layers: Iterable[Layer]) -> list[Refusal]:
    return [Refusal(str(layer), reason) for layer in layers if (reason := _objection(layer))]


def _objection(layer: Layer) -> str | None:
    kind = kind_of(layer)
    if kind is None:
        return f"there is no converter for {layer.type}"
    if kind == "pool" and _pooling_method(layer) not in _POOLS:
        return "the pooling method is neither max nor avg"
    for option in as_list(layer.settings.get("opts")):
        if isinstance(option, str) and option.lower() not in _HARMLESS_OPTIONS:
            return f"the option {option} in opts is not implemented"
    if layer.type.startswith("dagnn."):
        known = {"opts", *_KINDS[kind].properties.split()}
        for field, value in layer.settings.items():
            if field not in known and not is_empty(value):
                return f"MatConvNet's own class has no property {field}"
    return None
