"""Keras 1 configs and weights, rewritten as Keras 2 would have saved them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from irgraph.frontends.keras.model.records import LayerSpec, Weight
from irgraph.ir.tensors import Tensor

MARKS = frozenset({"input_dtype", "nb_filter", "inner_init"})
"""Config keys that only Keras 1 wrote."""

_CLASSES = {
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
}
_KEYS = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "dropout_U": "recurrent_dropout",
    "dropout_W": "dropout",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "nb_filter": "filters",
    "output_dim": "units",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
_KERNEL_KEYS = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
_DATA_FORMATS = {"tf": "channels_last", "th": "channels_first"}
_UPGRADED = re.compile(
    r"(Separable)?Conv\dD(Transpose)?|(Maxout)?Dense|Highway|LocallyConnected\dD|Embedding"
    r"|(Global)?(Max|Average)Pooling\dD|(UpSampling|ZeroPadding|Cropping)\dD"
    r"|(Spatial|Gaussian)?Dropout(\dD)?|GaussianNoise|PReLU|SReLU|ParametricSoftplus"
    r"|LSTM|GRU|SimpleRNN|ConvLSTM2D"
)
# These did not save their order, which was a global setting.
_ORDER_UNSAID = re.compile(r"(UpSampling|ZeroPadding|Cropping|SpatialDropout)[23]D")
# Each gate had its own three weights. Keras 2 joins the gates, in this order of the old ones.
_GATE_ORDERS = {"LSTM": (0, 2, 1, 3), "ConvLSTM2D": (0, 2, 1, 3), "GRU": (0, 1, 2)}


def upgrade_config(spec: LayerSpec) -> None:
    spec.kind = _CLASSES.get(spec.kind, spec.kind)
    if not _UPGRADED.fullmatch(spec.kind):
        return
    if spec.kind == "Embedding":
        dropped, renamed = {"dropout"}, {}
    else:
        dropped, renamed = {"input_dim", "input_length"}, _KEYS
    config = {
        renamed.get(key, key): value
        for key, value in spec.config.items()
        if key not in dropped and not key.endswith("init")
    }
    if kernel_size := [config.pop(key) for key in _KERNEL_KEYS if key in config]:
        config["kernel_size"] = kernel_size
    if "dim_ordering" in config:
        order = config.pop("dim_ordering")
        config["data_format"] = _DATA_FORMATS.get(order, order)
    if spec.kind.startswith("ZeroPadding"):
        config["padding"] = _pad_pairs(spec.kind, config["padding"])
    spec.config = config


def _pad_pairs(kind: str, padding: Any) -> Any:
    if isinstance(padding, dict):
        sides = ("left", "right") if kind.endswith("1D") else ("top", "bottom", "left", "right")
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    return (
        [padding[:2], padding[2:]] if isinstance(padding, list) and len(padding) == 4 else padding
    )


def fill_data_formats(root: LayerSpec) -> None:
    """A layer that does not say its order has that of the layers that do."""
    stated = (spec.config["data_format"] for spec in root.walk() if "data_format" in spec.config)
    order = next(stated, "channels_last")
    for spec in root.walk():
        if _ORDER_UNSAID.fullmatch(spec.kind):
            spec.config.setdefault("data_format", order)


def guess_backend(root: LayerSpec) -> str:
    """The file does not say, but only TensorFlow ends the name of a variable with ":0"."""
    names = [weight.name for spec in root.walk() for weight in spec.weights]
    return "theano" if names and not any(name.endswith(":0") for name in names) else "tensorflow"


def upgrade_weights(root: LayerSpec) -> None:
    for spec in root.walk():
        if re.fullmatch(r"(Separable)?Conv(LSTM)?\dD(Transpose)?", spec.kind):
            spec.weights = [
                _kernel(spec, w) if len(w.tensor.shape) > 1 else w for w in spec.weights
            ]
        if spec.kind in (*_GATE_ORDERS, "SimpleRNN"):
            spec.config.pop("consume_less", None)
        order = _GATE_ORDERS.get(spec.kind, ())
        if order and len(spec.weights) == 3 * len(order):
            spec.weights = [
                _joined([spec.weights[3 * gate + i] for gate in order]) for i in range(3)
            ]


def _kernel(spec: LayerSpec, weight: Weight) -> Weight:
    """With the spatial axes first, then the input and the output channels."""
    shape, config = weight.tensor.shape, spec.config
    outputs_first = config.get("data_format") == "channels_first"
    if spec.kind == "Conv1D":
        # It was a 2-D kernel of width 1, whose order changed in Keras 1.1.1.
        outputs_first = (*shape[:2], shape[-1]) != (config["kernel_size"], 1, config["filters"])
    perm = [*range(2, len(shape)), 1, 0] if outputs_first else list(range(len(shape)))
    if spec.kind == "Conv2DTranspose":
        perm[-2:] = perm[-1], perm[-2]
    if spec.kind == "Conv1D":
        return weight.rearranged(lambda array: array.transpose(perm)[:, 0])
    return weight.rearranged(lambda array: array.transpose(perm))


def _joined(gates: Sequence[Weight]) -> Weight:
    return Weight("", Tensor.of(np.concatenate([gate.tensor.load() for gate in gates], -1)))
