"""The classes of KerasHub that a file may name. They come from the installed package."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from irgraph.errors import MissingDependencyError, UnsupportedError
from irgraph.frontends.common.frameworks import import_framework
from irgraph.frontends.keras.files import HUB_PACKAGES, is_hub_module
from irgraph.frontends.keras.live.safe_loading import is_harmless

HUB_PREFIXES = tuple(f"{package}>" for package in HUB_PACKAGES)
"""How the names start under which Keras knows what KerasHub registers."""

# BERT's and GPT-2's, which a model names that is put together from the layers of a backbone.
_ACTIVATIONS = tuple(f"{prefix}gelu_approximate" for prefix in HUB_PREFIXES)


class _MissingExtraError(MissingDependencyError, UnsupportedError):
    """Also a refusal, so that the rest of a model is still listed, and its weights exported."""


def import_keras_hub() -> Any:
    # Whatever keras.json prefers, the classes are only built to be traced by TensorFlow.
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        return import_framework("keras_hub")
    except ImportError as error:
        cause = "" if error.name == "keras_hub" else f", which fails to import ({error})"
        raise _MissingExtraError(
            f'a KerasHub model needs keras-hub{cause}: pip install "irgraph[keras-hub]"'
        ) from error


@cache
def _exported() -> dict[str, Any]:
    hub, keras = import_keras_hub(), import_framework("keras")
    # These read the files that their configs name, and compute nothing that a target can.
    for_text = hub.tokenizers.Tokenizer, hub.models.Preprocessor
    return {
        name: item
        for name, item in (vars(hub.layers) | vars(hub.models)).items()
        if inspect.isclass(item) and issubclass(item, keras.Layer)
        if not issubclass(item, for_text)
    }


def hub_class(name: str) -> Any:
    """A layer or model by its plain or its registered name."""
    plain = name.rpartition(">")[2]
    if plain not in _exported():
        release = import_keras_hub().__version__
        raise UnsupportedError(f"KerasHub {release} exports no layer or model named {plain}")
    return _exported()[plain]


def vetted(config: Any, supplied: Mapping[str, Any]) -> Any:
    """A copy of a config from which Keras builds only its own, KerasHub's and supplied classes."""
    if isinstance(config, str) and config.startswith(HUB_PREFIXES) and config not in _ACTIVATIONS:
        hub_class(config)  # Keras looks a bare name up among all that is registered.
    if isinstance(config, list | tuple):
        return type(config)(vetted(item, supplied) for item in config)
    if not isinstance(config, dict):
        return config
    if isinstance(config.get("vocabulary"), str):
        raise UnsupportedError("its config names a vocabulary in another file")
    identity = _identity(config, supplied) if "class_name" in config else {}
    # Losses and optimisers may be anyone's classes, and inference needs none.
    kept = {key: item for key, item in (config | identity).items() if key != "compile_config"}
    return {key: vetted(item, supplied) for key, item in kept.items()}


def _identity(entry: dict[str, Any], supplied: Mapping[str, Any]) -> dict[str, str]:
    """Where KerasHub keeps the class today. Nothing for another's class that is safe to build."""
    kind = str(entry["class_name"])
    if kind == "function" and entry.get("config") in _ACTIVATIONS:
        return {"module": "builtins", "config": _ACTIVATIONS[0], "registered_name": "function"}
    if is_hub_module(entry.get("module")) and kind not in supplied:
        cls = hub_class(str(entry.get("config")) if kind == "function" else kind)
        name = cls.__name__
        return {
            "module": cls.__module__,
            "class_name": name,
            "registered_name": f"keras_hub>{name}",
        }
    if kind in supplied:
        return {"registered_name": kind}
    if not is_harmless(import_framework("keras"), entry, supplied):
        raise UnsupportedError(
            f"its config names {kind}, which is not Keras's or KerasHub's, or holds code; "
            "a file's code is never run, so supply a class of your own with --plugin"
        )
    return {}
