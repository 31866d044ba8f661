"""The layers that tensorflow-model-optimization adds for quantisation-aware training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.quantization import fake_quant
from irgraph.frontends.keras.convert.activations import Activation
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.model.records import LayerSpec
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Value
from irgraph.transform.builder import Builder

_RANGED_QUANTIZERS = ("AllValuesQuantizer", "LastValueQuantizer", "MovingAverageQuantizer")
_DEFAULT_SCHEME = (
    *(f"Default8Bit{kind}QuantizeConfig" for kind in ("", "Activation", "Output")),
    *(f"Default8Bit{kind}QuantizeConfig" for kind in ("Conv", "ConvTranspose")),
    "NoOpQuantizeConfig",
)
# A wrapper lists the weights that it quantises first or last, and frozen ones elsewhere.
_CREATION_ORDER = ("depthwise_kernel", "pointwise_kernel", "kernel", "bias", "gamma", "beta")


def _role(stored_name: str) -> str:
    return stored_name.rpartition("/")[2].partition(":")[0]


class _Ranges:
    """The least and the greatest number that training has seen at each place of a layer."""

    def __init__(self, layer: Layer) -> None:
        roles = list(map(_role, layer.weight_names))
        if "optimizer_step" not in roles:
            raise UnsupportedError("its weights need their names; save the model as an .h5 file")
        self._ends = dict(zip(roles, layer.weights(*roles), strict=True))
        self.unused = {role.removesuffix("_min") for role in roles if role.endswith("_min")}

    def round(self, b: Builder, x: Value, place: str, bits: int = 8, narrow: bool = False) -> Value:
        """x as it is, if the place has no range."""
        if f"{place}_min" not in self._ends:
            return x
        self.unused.discard(place)
        return fake_quant(
            b, x, self._ends[f"{place}_min"], self._ends[f"{place}_max"], bits, narrow
        )


@keras_layer("QuantizeLayer")
def quantize_layer(layer: Layer, x: Value) -> Value:
    ranges = _Ranges(layer)
    match layer.config.get("quantizer"):
        case None:
            return x
        case {"class_name": kind, "config": settings} if kind in _RANGED_QUANTIZERS:
            (place,) = ranges.unused
            return ranges.round(layer.b, x, place, settings["num_bits"], settings["narrow_range"])
    raise UnsupportedError(f"its quantizer must be one of {', '.join(_RANGED_QUANTIZERS)}")


@keras_layer("QuantizeWrapper", "QuantizeWrapperV2", ignore=["name_prefix"])
def quantize_wrapper(layer: Layer, inputs: Any, **kwargs: Any) -> Any:
    """The default scheme has a range for each place that it rounds, so the weights show them."""
    scheme = layer.config["quantize_config"]["class_name"]
    if scheme not in _DEFAULT_SCHEME:
        raise UnsupportedError(f"only the default 8-bit scheme is supported, not {scheme}")
    ranges = _Ranges(layer)
    inner = _Rounding(layer, _wrapped(layer.config["layer"], layer.spec), ranges)
    y = layer.session.convert(inner, (inputs,), kwargs)
    y = ranges.round(layer.b, y, "output")
    if ranges.unused:
        raise ModelError(f"nothing takes its range for {min(ranges.unused)}")
    return y


def _wrapped(entry: Mapping[str, Any], wrapper: LayerSpec) -> LayerSpec:
    config = dict(entry["config"])
    match config.get("activation"):
        case {"class_name": "QuantizeAwareActivation", "config": {"activation": name}}:
            is_none = isinstance(name, dict) and name["class_name"] == "NoOpActivation"
            config["activation"] = "linear" if is_none else name
    spec = LayerSpec(wrapper.name, entry["class_name"], config, entry.get("module") or "")
    order = {role: position for position, role in enumerate(_CREATION_ORDER)}
    own = (w for w in wrapper.weights if not _role(w.name).endswith(("_min", "_max", "_step")))
    spec.weights = sorted(own, key=lambda weight: order.get(_role(weight.name), len(order)))
    return spec


class _Rounding(Layer):
    """A layer whose converter is handed rounded weights, and an activation that rounds."""

    def __init__(self, wrapper: Layer, spec: LayerSpec, ranges: _Ranges) -> None:
        super().__init__(spec, wrapper.session, wrapper.b, wrapper.scope, wrapper.training)
        self._ranges = ranges

    def weight(
        self, role: str, shape: Sequence[Dim | None] | None = None, *, cast: bool = True
    ) -> Value:
        place = _role(next(iter(self.weight_names), ""))
        return self._ranges.round(
            self.b, super().weight(role, shape, cast=cast), place, narrow=True
        )

    def activation(self, key: str = "activation", default: str = "linear") -> Activation:
        plain, rounded = super().activation(key, default), self._ranges.round
        return Activation(
            "",
            lambda b, x: rounded(b, plain(b, rounded(b, x, "pre_activation")), "post_activation"),
        )
