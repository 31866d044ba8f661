"""What Python's operators, attributes and calls mean for tensors, sizes and constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.functions.arguments import as_size, plain
from irgraph.frontends.keras.functions.table import call, function
from irgraph.frontends.keras.lambdas.names import SETTINGS, Symbol, resolve
from irgraph.frontends.keras.model import releases
from irgraph.ir import dims
from irgraph.ir.dims import FreeSize
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

MAX_ELEMENTS = 1 << 16
"""The most elements in a list or an array that a body makes."""

_OPERATORS: Mapping[str, tuple[Callable[[Any, Any], Any], str]] = {
    "+": (operator.add, "tf.add"),
    "-": (operator.sub, "tf.subtract"),
    "*": (operator.mul, "tf.multiply"),
    "/": (operator.truediv, "tf.truediv"),
    "//": (operator.floordiv, "tf.floordiv"),
    "%": (operator.mod, "tf.floormod"),
    "**": (operator.pow, "tf.pow"),
    "@": (operator.matmul, "tf.matmul"),
    "&": (operator.and_, "tf.logical_and"),
    "|": (operator.or_, "tf.logical_or"),
    "^": (operator.xor, "tf.logical_xor"),
    "<": (operator.lt, "tf.less"),
    "<=": (operator.le, "tf.less_equal"),
    "==": (operator.eq, "tf.equal"),
    "!=": (operator.ne, "tf.not_equal"),
    ">": (operator.gt, "tf.greater"),
    ">=": (operator.ge, "tf.greater_equal"),
}
_MAX_FACTORS = 8
_EXACT_ON_SIZES = ("+", "-", "*", "//", "%")

_NUMPY_FUNCTIONS = (
    "abs",
    "ceil",
    "cos",
    "exp",
    "floor",
    "log",
    "log2",
    "log10",
    "sin",
    "sqrt",
    "square",
)
_MATH_FUNCTIONS = ("ceil", "cos", "exp", "floor", "log", "log2", "log10", "pow", "sin", "sqrt")
_OF_CONSTANTS: Mapping[str, Callable[..., Any]] = {
    **{f"np.{name}": getattr(np, name) for name in _NUMPY_FUNCTIONS},
    **{f"math.{name}": getattr(math, name) for name in _MATH_FUNCTIONS},
    "builtins.float": float,
    "builtins.int": int,
}
# A file of an older Keras does not say which TensorFlow it ran on.
_CHANGED_IN_TENSORFLOW_2 = ("tf.image.resize",)


@dataclass(frozen=True)
class _Known:
    """A method, such as `x.get_shape`, whose result is already known."""

    result: Any


def binary(layer: Layer, symbol: str, left: Any, right: Any) -> Any:
    if symbol not in _OPERATORS:
        raise UnsupportedError(f"it uses the operator {symbol}")
    on_constants, on_tensors = _OPERATORS[symbol]
    pair = left, right
    if all(isinstance(item, int | FreeSize) for item in pair) and symbol in _EXACT_ON_SIZES:
        return on_constants(left, right)
    if any(isinstance(item, Value | FreeSize) for item in pair):
        _check_tensor_operator(layer, symbol, pair)
        if symbol == "/" and not any(isinstance(item, Value) for item in pair):
            on_tensors = "ops.divide"  # TensorFlow's quotient would turn what it meets to float64.
        return call(layer, on_tensors, left, right)
    if symbol == "+" and all(isinstance(item, list | tuple) for item in pair):
        return type(left)((*left, *right))
    if symbol == "*" and {type(left), type(right)} in ({list, int}, {tuple, int}):
        _check_count(math.prod(item if isinstance(item, int) else len(item) for item in pair))
        return left * right
    if symbol == "@" or not all(
        isinstance(item, int | float | np.ndarray | np.generic) for item in pair
    ):
        raise TypeError(f"{symbol} is applied to something that is not a number")
    _check_count(math.prod(np.broadcast_shapes(np.shape(left), np.shape(right))))
    if symbol == "**" and isinstance(left, int) and isinstance(right, int):
        math.pow(left, right)  # It overflows at once where the exact power would take for ever.
    return on_constants(left, right)


def _check_tensor_operator(layer: Layer, symbol: str, pair: Sequence[Any]) -> None:
    if symbol in ("&", "|", "^") and any(
        x.dtype is not DType.BOOL for x in pair if isinstance(x, Value)
    ):
        raise UnsupportedError(f"it applies {symbol} to the bits of integers")
    has_booleans = any(isinstance(x, Value) and x.dtype is DType.BOOL for x in pair)
    if symbol in ("*", "+") and has_booleans and any(isinstance(x, int) for x in pair):
        raise UnsupportedError(
            f"{symbol} of booleans and an integer means different things to each backend; "
            "cast the booleans"
        )
    if symbol in ("==", "!=") and not layer.dialect.has(releases.TENSORFLOW_2):
        raise UnsupportedError(f"in TensorFlow 1, {symbol} did not compare the elements of tensors")


def _check_count(count: int) -> None:
    if count > MAX_ELEMENTS:
        raise UnsupportedError(f"it makes more than the limit of {MAX_ELEMENTS} constants")


def negative(layer: Layer, item: Any) -> Any:
    return call(layer, "tf.negative", item) if isinstance(item, Value) else -item


def inverse(layer: Layer, item: Any) -> Any:
    if not (isinstance(item, Value) and item.dtype is DType.BOOL):
        raise UnsupportedError("it applies ~ to something other than a boolean tensor")
    return call(layer, "tf.logical_not", item)


def subscript(layer: Layer, item: Any, key: Any) -> Any:
    if isinstance(item, Value):
        if isinstance(key, list) and not any(isinstance(entry, slice) for entry in key):
            raise UnsupportedError("a list as a subscript means different things to each backend")
        return call(layer, "ops.get_item", item, key)
    parts = key if isinstance(key, tuple) else (key,)
    is_basic = all(
        part is None or part is ... or isinstance(part, int | str | slice) for part in parts
    )
    if not (is_basic and isinstance(item, list | tuple | dict | np.ndarray)):
        raise TypeError("only a tensor, an array, a list or a dictionary can be indexed")
    return item[key]


def elements(layer: Layer, item: Any) -> list[Any]:
    """What iterating over the item gives."""
    if isinstance(item, Value):
        return list(call(layer, "tf.unstack", item))
    if not isinstance(item, list | tuple | np.ndarray):
        raise TypeError("only a tensor, an array or a list can be unpacked")
    return list(item)


def attribute(item: Any, name: str) -> Any:
    match item, name:
        case Symbol(path), _:
            return resolve(f"{path}.{name}")
        case Value() | np.ndarray(), "shape" | "_keras_shape":
            return item.shape
        case Value(), "dtype":
            return item.dtype
        case Value(), "ndim":
            return item.rank
        case Value(), "get_shape":
            return _Known(item.shape)
        case tuple(), "as_list":
            return _Known(list(item))
        case tuple(), "rank" | "ndims":
            return len(item)
        case (int(), "value") | (DType(), "base_dtype" | "name"):
            return item
    raise UnsupportedError(f"it uses the attribute {name}")


def invoke(layer: Layer, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    match callee:
        case _Known(result) if not (args or kwargs):
            return result
        case DType() if len(args) == 1 and not kwargs:
            return _array(args[0], callee)
        case Symbol(path) if path in SETTINGS:
            return SETTINGS[path]
        case Symbol("np.array" | "np.asarray"):
            return _array(*args, **kwargs)
        case Symbol(path) if path.partition(".")[0] in ("builtins", "math", "np") and not kwargs:
            return _call_python(layer, path, args)
        case Symbol(path):
            if path in _CHANGED_IN_TENSORFLOW_2 and not layer.dialect.has(releases.TENSORFLOW_2):
                raise UnsupportedError(f"{path} differs between TensorFlow 1 and 2")
            return function(path)(layer, args, kwargs)
    raise UnsupportedError("it calls something that is not a library's function")


def _array(data: Any, dtype: DType | str | None = None) -> Any:
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise UnsupportedError("it hands NumPy something other than constant numbers")
    if isinstance(dtype, str):
        dtype = DType(dtype)
    if not isinstance(dtype, DType | None):
        raise TypeError("a dtype was expected")
    return array.astype(dtype.numpy) if dtype else array


def _call_python(layer: Layer, path: str, args: Sequence[Any]) -> Any:
    match path.removeprefix("builtins."), args:
        case "int", [FreeSize() as size]:
            return size
        case "abs", [Value() as x]:
            return call(layer, "tf.abs", x)
        case "abs", [int() | float() as number]:
            return abs(number)
        case "len", [item]:
            return item.shape[0] if isinstance(item, Value) else len(item)
        case "list", [item]:
            return elements(layer, item)
        case "tuple", [item]:
            return tuple(elements(layer, item))
        case "slice", _:
            return slice(*args)
        case "sum", [list() | tuple() as terms]:
            return reduce(lambda x, y: binary(layer, "+", x, y), terms)
        case "np.prod" | "math.prod", [list() | tuple() as sizes] if len(sizes) <= _MAX_FACTORS:
            return dims.product(as_size(layer.b, size) for size in sizes)
        case "max" | "min" as name, _:
            choices = elements(layer, args[0]) if len(args) == 1 else args
            if all(isinstance(choice, int | float) for choice in choices):
                return (max if name == "max" else min)(choices)
            if len(choices) == 2 and all(isinstance(choice, int | FreeSize) for choice in choices):
                return (dims.maximum if name == "max" else dims.minimum)(*choices)
    if path not in _OF_CONSTANTS:
        raise UnsupportedError(f"this use of {path.removeprefix('builtins.')} is not supported")
    # A second argument of NumPy's would be an array to write into.
    constants = [_array(plain(item)) for item in args]
    if path.startswith("np.") and len(constants) != 1:
        raise TypeError(f"{path} takes one argument")
    return _OF_CONSTANTS[path](*constants)
