"""A task's preprocessor: image conversion is compiled in, and the user is told of all the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from irgraph.errors import UnsupportedError, warn
from irgraph.frontends.common.frameworks import import_framework
from irgraph.frontends.keras.files import is_hub_module
from irgraph.frontends.keras.live.hub_classes import import_keras_hub
from irgraph.ir.graph import Graph

_IMAGE_CONVERTER = "image_converter"
_OTHER_PARTS = ("tokenizer", "audio_converter", "video_converter")
_IMAGE_INPUTS = ("images", "pixel_values")
_TOKEN_INPUTS = ("token_ids", "input_ids", "padding_mask", "attention_mask", "segment_ids")


@dataclass(frozen=True)
class Preprocessing:
    """`for_images` is a live layer. `left_out` names the other parts, as KerasHub does."""

    for_images: Any
    left_out: tuple[str, ...]

    @classmethod
    def of_layer(cls, preprocessor: Any) -> Preprocessing:
        if preprocessor is None or not isinstance(
            preprocessor, import_keras_hub().models.Preprocessor
        ):
            return cls(preprocessor, ())
        parts = [part for part in _OTHER_PARTS if getattr(preprocessor, part, None)]
        if not type(preprocessor).call.__module__.startswith("keras_hub."):
            return cls(None, (*parts, type(preprocessor).__name__))
        return cls(preprocessor.image_converter, tuple(parts))

    @classmethod
    def of_config(cls, config: Any, build: Callable[[Any], Any]) -> Preprocessing:
        """Only what works on images is built: a tokenizer would want its files."""
        arguments = config.get("config") if isinstance(config, dict) else None
        if not isinstance(arguments, dict) or not _is_preprocessor(config):
            return cls(config and build(config), ())
        parts = [part for part in _OTHER_PARTS if arguments.get(part)]
        if not is_hub_module(config.get("module")):
            return cls(None, (*parts, str(config.get("class_name"))))
        converter = arguments.get(_IMAGE_CONVERTER)
        return cls(converter and build(converter), tuple(parts))

    def applied_to(self, model: Any) -> tuple[Any, Preprocessing]:
        """The model with the image conversion in front where it can be, and what remains."""
        if self.for_images is None:
            return model, self
        keras, inputs = import_framework("keras"), model.input
        keys = [key for key in _IMAGE_INPUTS if isinstance(inputs, Mapping) and key in inputs]
        images = inputs[keys[0]] if keys else inputs
        layers = _image_layers(keras, self.for_images)
        if layers is None or len(getattr(images, "shape", ())) != 4:
            return model, Preprocessing(None, (*self.left_out, _IMAGE_CONVERTER))
        shape = list(images.shape[1:])
        # Its first layer says whether it resizes, and for a layer of the user's nobody knows.
        if isinstance(layers[0], keras.layers.Resizing):
            first = int(layers[0].data_format == "channels_first")
            shape[first : first + 2] = None, None
        names = _output_names(model)
        converted = raw = keras.Input(
            shape, name=keys[0] if keys else images._keras_history[0].name
        )
        try:
            for layer in (*layers, keras.layers.Identity(name="preprocessed")):
                converted = layer(converted)
            outputs = model(dict(inputs) | {keys[0]: converted} if keys else converted)
        except (ValueError, TypeError) as error:
            raise UnsupportedError(
                f"{model.name}: its preprocessor does not fit the model: {error}; "
                "compile the model without it"
            ) from error
        whole = keras.Model(
            dict(inputs) | {keys[0]: raw} if keys else raw,
            dict(zip(names, keras.tree.flatten(outputs), strict=True)),
            name=model.name,
        )
        return whole, Preprocessing(None, self.left_out)

    def announce(self, graph: Graph) -> None:
        if notice := self.notice(graph.input_names):
            graph.metadata["preprocessing"] = notice
            warn(notice)

    def notice(self, input_names: Sequence[str]) -> str:
        """What the user has to do before the artifact, or ""."""
        sentences = []
        for part in self.left_out:
            tokens = [name for name in input_names if name.endswith(_TOKEN_INPUTS)]
            if part == "tokenizer" and tokens:
                sentences.append(
                    "the tokenizer is not compiled in: the artifact takes token ids, not text; "
                    f"make {', '.join(tokens)} with the model's tokenizer"
                )
            else:
                words = part.replace("_", " ")
                sentences.append(f"the {words} is not compiled in: apply it to the inputs first")
        return "; ".join(sentences)


def _is_preprocessor(config: Mapping[str, Any]) -> bool:
    """Whether the class is a `Preprocessor`, which holds the parts, rather than a single layer."""
    by_name = str(config.get("class_name")).endswith("Preprocessor")
    return by_name or "config_file" in config["config"]


def _image_layers(keras: Any, converter: Any) -> list[Any] | None:
    """Keras's own layers for a plain converter, which have exact converters for any size."""
    plain = import_keras_hub().layers.ImageConverter
    if not isinstance(converter, plain):
        return [converter] if isinstance(converter, keras.Layer) else None
    methods = ("call", "_call_python", "_call_tf")
    if any(getattr(type(converter), name, 0) is not getattr(plain, name, 0) for name in methods):
        return None
    rescaling = keras.layers.Rescaling(
        _per_channel(1.0 if converter.scale is None else converter.scale, converter),
        _per_channel(0.0 if converter.offset is None else converter.offset, converter),
        dtype=converter.dtype_policy,
        name="rescaling",
    )
    return [rescaling] if converter.image_size is None else [converter.resizing, rescaling]


def _per_channel(numbers: Any, converter: Any) -> Any:
    if isinstance(numbers, int | float):
        return numbers
    is_first = converter.data_format == "channels_first"
    return [[[float(number)]] if is_first else float(number) for number in numbers]


def _output_names(model: Any) -> list[str]:
    """The keys of a dict, or else the names of the last layers."""
    outputs = model.output
    if isinstance(outputs, Mapping) and len(outputs) == len(model.outputs):
        return sorted(outputs)
    names = [output._keras_history[0].name for output in model.outputs]
    return [name if names.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(names)]
