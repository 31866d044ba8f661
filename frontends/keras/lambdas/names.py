"""What the names in a function's body stand for."""

from __future__ import annotations

import math
import re
import sys
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.layers.common import EPSILON
from irgraph.frontends.keras.model.trees import map_leaves
from irgraph.ir.types import DType

# A file does not say what its global names mean, so these are taken as everyone imports them.
_CUSTOMARY = {
    **dict.fromkeys(("K", "KB", "backend"), "K"),
    **dict.fromkeys(("tf", "tensorflow"), "tf"),
    **dict.fromkeys(("np", "numpy"), "np"),
    **{name: name for name in ("activations", "keras", "math", "ops")},
}
_BUILT_INS = ("abs", "float", "int", "len", "list", "max", "min", "slice", "sum", "tuple")

# Applied in turn, these shorten every public path of a library to its prefix in the table.
_PATHS = [
    (re.compile(pattern + r"(?=\.|$)"), replacement)
    for pattern, replacement in (
        (r"^tensorflow(\._api\.v2)?", "tf"),
        (r"^numpy", "np"),
        (r"^(tf_keras|tf(\.python)?\.keras)", "keras"),
        (r"^keras(\.(api|_v2|_tf_keras|keras))+", "keras"),
        (r"^(keras|K)\.backend", "K"),
        (r"^(keras|K)\.(ops|activations)", r"\2"),
    )
]

_CONSTANTS: dict[str, Any] = {
    **{
        f"{module}.{name}": getattr(math, name)
        for module in ("math", "np")
        for name in ("e", "inf", "pi")
    },
    **{f"{module}.newaxis": None for module in ("np", "ops", "tf")},
    **{f"{module}.{dtype.value}": dtype for module in ("np", "tf") for dtype in DType},
    **{
        f"tf.image.ResizeMethod.{name.upper()}": name.removesuffix("_neighbor")
        for name in (
            "area",
            "bicubic",
            "bilinear",
            "gaussian",
            "lanczos3",
            "lanczos5",
            "nearest_neighbor",
        )
    },
}
SETTINGS = {
    f"{module}.{name}": setting
    for module in ("K", "keras.config")
    for name, setting in (("epsilon", EPSILON), ("floatx", "float32"))
}
"""The defaults of the functions that report Keras's settings."""


@dataclass(frozen=True)
class Symbol:
    """A module or a function, by its dotted name. Nothing is imported for it."""

    path: str


def resolve(path: str) -> Any:
    """The constant or the `Symbol` that a library exports under a full name."""
    for pattern, replacement in _PATHS:
        path = pattern.sub(replacement, path)
    return _CONSTANTS.get(path, Symbol(path))


def customary_global(name: str) -> Any:
    """For a function from a file."""
    if name in _CUSTOMARY or name in _BUILT_INS:
        return Symbol(_CUSTOMARY.get(name) or f"builtins.{name}")
    raise UnsupportedError(
        f"it uses the global name {name}, whose value the file does not hold; "
        f"give it with --const {name}=VALUE"
    )


def live_global(function: FunctionType, name: str) -> Any:
    if name in function.__globals__:
        return of_live(function.__globals__[name])
    return Symbol(f"builtins.{name}")


def of_live(item: Any) -> Any:
    """A Python object as plain data or a `Symbol`."""
    return map_leaves(_of_live_leaf, item)


def _of_live_leaf(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, int | float | str | slice | np.ndarray):
        return item
    if isinstance(item, np.generic):
        return item.item()
    if isinstance(item, ModuleType):
        return resolve(item.__name__)
    if type(item).__name__ == "DType":
        return DType.of(item.name)
    if symbol := exported_symbol(item):
        return symbol
    raise UnsupportedError(f"it uses a {type(item).__name__} from outside its body")


def exported_symbol(item: object) -> Symbol | None:
    """The public name of one of Keras's or TensorFlow's own functions."""
    if not isinstance(item, FunctionType):
        return None
    own_name = item.__name__
    for module in ("keras.ops", "keras.ops.image", "keras.activations", "tf_keras.activations"):
        if getattr(sys.modules.get(module), own_name, None) is item:
            return Symbol(f"{resolve(module).path}.{own_name}")
    for name in vars(item).get("_tf_api_names", ()):
        found: Any = sys.modules.get("tensorflow")
        for part in name.split("."):
            found = getattr(found, part, None)
        # A user's wrapper may have copied the attribute.
        if found is item:
            return Symbol(f"tf.{name}")
    return None
