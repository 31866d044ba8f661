"""Converters, which turn one call of a Keras layer into IR, and the table that finds them."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

from irgraph.errors import UsageError
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.model.records import LayerSpec
from irgraph.ir.op import is_built_in

__all__ = ["KerasLayer", "Layer", "keras_layer"]

KerasLayer: TypeAlias = Layer
"""The public name, for annotating converters."""

_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])

_PACKAGE = "irgraph.frontends.keras"
# Searched in this order, so that an ordinary model imports only the first.
_BUILT_IN_PACKAGES = ("layers", "functions", "lambdas")


@dataclass(frozen=True)
class Converter:
    """A function, with the arguments that `keras_layer` was given for it."""

    function: Callable[..., Any]
    supports_masking: bool = False
    autocast: bool = True
    ignore: tuple[str, ...] = ()

    @property
    def is_built_in(self) -> bool:
        return is_built_in(self.function)


_built_in: dict[str, Converter] = {}
_supplied: dict[str, Converter] = {}


def keras_layer(
    *names: str, supports_masking: bool = False, autocast: bool = True, ignore: Iterable[str] = ()
) -> Callable[[_FunctionT], _FunctionT]:
    """Register the converter of a layer class, of one layer by its name, or of an activation.

    The function is written like the layer's `call`, with a `Layer` in the place of `self`::

        @irgraph.keras_layer("LayerScale", ignore=["init_values"])
        def layer_scale(layer, x):
            return layer.b.mul(x, layer.weight("gamma"))

    It gets `mask` and `training` only if it has parameters of those names. With
    `supports_masking`, the input's mask passes to the outputs. With `autocast`, float inputs
    arrive in the layer's compute type. `ignore` lists config keys that do not affect the result.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError('name the class or the layer, as in @keras_layer("MyLayer")')

    def register(function: _FunctionT) -> _FunctionT:
        converter = Converter(function, supports_masking, autocast, tuple(ignore))
        table = _built_in if converter.is_built_in else _supplied
        table.update(dict.fromkeys(names, converter))
        return function

    return register


def supplied_converter(*names: str) -> Converter | None:
    """The user's converter for the first of these names that has one."""
    return next((_supplied[name] for name in names if name in _supplied), None)


def find_converter(spec: LayerSpec) -> Converter | None:
    """The converter for a layer's class: the user's, or else the built-in one."""
    # A class that is registered with Keras is saved as "Package>Name".
    if supplied := supplied_converter(spec.kind, spec.kind.rpartition(">")[2]):
        return supplied
    for package in () if spec.is_custom else _BUILT_IN_PACKAGES:
        _import_converters(package)
        if spec.kind in _built_in:
            return _built_in[spec.kind]
    return None


def mark_operations(root: LayerSpec) -> None:
    """Keras 3's .h5 files name no modules, but of their entries only layers can be trained."""
    for spec in root.walk():
        may_be = not (spec.module or spec.kind == "InputLayer" or "trainable" in spec.config)
        if may_be and spec.network is None and f"ops.{spec.kind}" in built_in_converters():
            spec.kind = f"ops.{spec.kind}"


def built_in_converters() -> Mapping[str, Converter]:
    for package in _BUILT_IN_PACKAGES:
        _import_converters(package)
    return _built_in


@cache
def _import_converters(name: str) -> None:
    package = import_module(f"{_PACKAGE}.{name}")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
