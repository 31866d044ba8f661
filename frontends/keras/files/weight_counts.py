"""How many weights a layer has, which a flat list of a nested model's weights does not say."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from irgraph.frontends.keras.convert.converters import find_converter
from irgraph.frontends.keras.model.records import Dialect, LayerSpec

# Kernels, and the biases that `use_bias` adds, by a pattern of the class's name.
_KERNELS_AND_BIASES = {
    r"(Depthwise)?Conv\dD(Transpose)?|(Ternary|Maxout)?Dense": (1, 1),
    r"LocallyConnected\dD": (1, 1),
    r"SeparableConv\dD": (2, 1),
    r"(CuDNN|Conv)?(LSTM|GRU|SimpleRNN)(\dD)?(Cell)?": (2, 1),
    r"MultiHeadAttention|Group(ed)?QueryAttention": (4, 4),
    r"Highway": (2, 2),
    r"Embedding|LayerScale|PReLU|RMSNormalization": (1, 0),
    r"ParametricSoftplus": (2, 0),
    r"SReLU": (4, 0),
}
# Their configs do not tell.
_UNCOUNTED = (
    "Discretization",
    "IntegerLookup",
    "STFTSpectrogram",
    "StringLookup",
    "TextVectorization",
)
_KERAS1_GATES = {"LSTM": 4, "GRU": 3, "ConvLSTM2D": 4}


def own_weight_counts(spec: LayerSpec, dialect: Dialect) -> tuple[int, int] | None:
    """The weights that training changes, and the statistics; None if the class is unknown."""
    kind, config = spec.kind, spec.config
    if spec.network is not None or kind.startswith("ops."):
        return 0, 0
    converter = find_converter(spec)
    if kind in _UNCOUNTED or converter is None or not converter.is_built_in:
        return None
    if dialect.major == 1 and kind in _KERAS1_GATES and config.get("consume_less") != "gpu":
        return 3 * _KERAS1_GATES[kind], 0
    for pattern, (kernels, biases) in _KERNELS_AND_BIASES.items():
        if re.fullmatch(pattern, kind):
            kernels, biases = (count + bool(config.get("use_gate")) for count in (kernels, biases))
            return kernels + biases * bool(config.get("use_bias", True)), 0
    return _other_counts(kind, config, dialect)


def _other_counts(kind: str, config: Mapping[str, Any], dialect: Dialect) -> tuple[int, int]:
    affine = bool(config.get("scale", True)) + bool(config.get("center", True))
    if "BatchNormalization" in kind:
        return affine, 5 if config.get("renorm") else 2
    match kind:
        case "LayerNormalization" | "GroupNormalization":
            return 1 if config.get("rms_scaling") else affine, 0
        case "Normalization":
            return 0, 3 if config.get("mean") is None else 0
        case "SpectralNormalization":
            return 0, int(dialect.major >= 3)
        case "EinsumDense":
            return 1 + bool(config.get("bias_axes")), 0
        case "ReversibleEmbedding":
            return 1 if config.get("tie_weights", True) else 2, 0
        case "Attention":
            return bool(config.get("use_scale")) + (config.get("score_mode") == "concat"), 0
        case "AdditiveAttention":
            return int(bool(config.get("use_scale", True))), 0
    return 0, 0
