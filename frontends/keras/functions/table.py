"""The one table of tensor functions, behind recorded operations and Lambda bodies alike.

A name starts with its library: "ops." (`keras.ops`), "tf." or "K." (the Keras 2 backend).
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from irgraph.errors import UnsupportedError
from irgraph.frontends.common.errors import blaming_the_model
from irgraph.frontends.keras.convert.floats import widened
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.functions.arguments import READERS, as_tensor, narrowed
from irgraph.frontends.keras.model import releases
from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_ImplementationT = TypeVar("_ImplementationT", bound=Callable[..., Any])

_SPELLING = re.compile(r"([\w.]+)(?:\(([^)]*)\))?")
_SUBMODULE = re.compile(r"^(ops|tf)\.(?:math|nn|numpy|linalg)\.")
# What these take by keyword, or before a `name`, means the same in TensorFlow 1 and 2.
_AS_IN_VERSION_2 = re.compile(
    r"^tf\.compat\.(?:v2|v1(?=\.(?:nn\.|math\.)?(?:boolean_mask|shape|transpose|squeeze|gather"
    r"|gather_nd|pad"
    r"|expand_dims|softmax|reduce_\w+|norm|size|scalar_mul|depth_to_space|space_to_depth"
    r"|ones_like|zeros_like|to_float|to_int32)$))"
)
# In these a plain number is an int32 or a float32, so `x < 300` holds for every uint8.
# In sums, products and the like it takes the type of the tensor beside it.
_TYPES_ITS_NUMBERS = re.compile(
    r"ops\.((less|greater)(_equal)?|(not_)?equal|isclose|f?mod|arctan2|hypot|logaddexp2?|heaviside)"
)
# tf.keras records some defaults along with the arguments that were given.
_NEUTRAL_ARGUMENTS = {
    **dict.fromkeys(("a_is_sparse", "b_is_sparse", "grad_a", "grad_b"), False),
    "bad_indices_policy": "",
    "beta": 1,
    "optimize": True,
}


@dataclass(frozen=True)
class _Parameter:
    public_name: str
    default: Any
    annotation: Any

    def read(self, b: Builder, item: Any, narrows: bool, widens: bool) -> Any:
        annotation = self.annotation
        optional = get_origin(annotation) is not Annotated and type(None) in get_args(annotation)
        if item is None and optional:
            return None
        if item is None:
            if self.default is inspect.Parameter.empty:
                raise TypeError(f"{self.public_name} is missing")
            item = self.default
        kind = get_args(annotation)[0] if optional else annotation
        readers = get_args(kind)[1:] if get_origin(kind) is Annotated else (READERS[kind],)
        for reader in readers:
            if {narrowed: narrows, widened: widens}.get(reader, True):
                item = reader(b, item)
        return item


@dataclass(frozen=True)
class Function:
    """An implementation under one library's name, parameter names and defaults.

    The implementation takes `b` or `layer` first. Its annotations say how each argument is read.
    """

    name: str
    implementation: Callable[..., Any]
    signature: str

    def __call__(self, layer: Layer, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Positional arguments fill, in order, the parameters that no keyword names."""
        positional = _typed_arrays(layer.b, args) if self.name.startswith("ops.") else list(args)
        if _TYPES_ITS_NUMBERS.fullmatch(self.name):
            positional[:2] = (as_tensor(layer.b, item) for item in positional[:2])
        named = {key: item for key, item in kwargs.items() if key != "name"}
        narrows = self.name.startswith("ops.") and not layer.dialect.has(releases.WIDE_TYPES)
        given = (item for item in (*args, *kwargs.values()) if isinstance(item, Value))
        widens = layer.dialect.has(releases.WIDE_FLOATS) and not any(
            item.dtype.is_float for item in given
        )
        refusing = blaming_the_model(f"{self.name} cannot take these arguments", UnsupportedError)
        with refusing, np.errstate(all="ignore"):
            values = []
            for parameter in self.parameters:
                if parameter.public_name.startswith("*"):
                    items, positional = positional, []
                elif parameter.public_name in named:
                    items = [named.pop(parameter.public_name)]
                elif positional:
                    items = [positional.pop(0)]
                else:
                    has_default = parameter.default is not inspect.Parameter.empty
                    items = [parameter.default if has_default else None]
                values += [parameter.read(layer.b, item, narrows, widens) for item in items]
            unknown = [key for key, item in named.items() if not _is_neutral(key, item)]
            if unknown or positional:
                what = f"the argument {unknown[0]}" if unknown else "so many arguments"
                raise UnsupportedError(f"{self.name} is not supported with {what}")
            takes_layer = self.implementation.__code__.co_varnames[0] == "layer"
            return self.implementation(layer if takes_layer else layer.b, *values)

    @cached_property
    def parameters(self) -> list[_Parameter]:
        hints = get_type_hints(self.implementation, include_extras=True)
        spelled = [entry.strip() for entry in self.signature.split(",") if entry]
        parameters = []
        for own in list(inspect.signature(self.implementation).parameters.values())[1:]:
            name, _, default = (spelled.pop(0) if spelled else own.name).partition("=")
            parameters.append(
                _Parameter(
                    f"*{name}" if own.kind is own.VAR_POSITIONAL else name,
                    ast.literal_eval(default) if default else own.default,
                    hints[own.name],
                )
            )
        return parameters


def _typed_arrays(b: Builder, args: Sequence[Any]) -> list[Any]:
    """Beside float16, a float32 array keeps its type in Keras 3, and so widens the result."""
    halves = any(isinstance(item, Value) and item.dtype is DType.F16 for item in args)
    return [
        b.constant(item) if halves and isinstance(item, np.ndarray) and item.dtype == "f4" else item
        for item in args
    ]


def _is_neutral(key: str, item: Any) -> bool:
    """Whether an argument that an implementation lacks asks for nothing."""
    default = _NEUTRAL_ARGUMENTS.get(key)
    return item is None or (isinstance(item, int | float | str) and item == default)


FUNCTIONS: dict[str, Function] = {}


def define(spellings: str) -> Callable[[_ImplementationT], _ImplementationT]:
    """Enter a function under each name. "K.f(x, k=2)" renames or redefaults leading parameters."""

    def enter(implementation: _ImplementationT) -> _ImplementationT:
        for name, signature in _SPELLING.findall(spellings):
            FUNCTIONS[name] = Function(name, implementation, signature)
        return implementation

    return enter


def everywhere(*names: str) -> str:
    """The spellings of functions that have one name in all three libraries."""
    return " ".join(f"{library}.{name}" for name in names for library in ("ops", "tf", "K"))


def function(name: str) -> Function:
    """The table's entry, under any of the paths by which its library exports it."""
    short = _SUBMODULE.sub(r"\1.", _AS_IN_VERSION_2.sub("tf", name))
    short = name if name in FUNCTIONS else short  # tf.linalg.transpose is not tf.transpose.
    if short not in FUNCTIONS:
        raise UnsupportedError(f"the function {name} is not supported")
    return FUNCTIONS[short]


def call(layer: Layer, name: str, *args: Any) -> Any:
    return function(name)(layer, args, {})
