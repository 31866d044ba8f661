"""The table of op converters, and the conversion of one node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import TypeAlias, TypeVar

from irgraph.errors import ModelError, UnsupportedError, UsageError, shown
from irgraph.frontends.common.errors import blaming_the_model
from irgraph.frontends.tensorflow.convert.operation import Complex, FloatBits, TFOp
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.ir.graph import Value
from irgraph.ir.op import is_built_in
from irgraph.transform.builder import Builder

Result: TypeAlias = Value | Complex | FloatBits
Converter: TypeAlias = Callable[..., Result | Sequence[Result]]
_ConverterT = TypeVar("_ConverterT", bound=Converter)

_Table: TypeAlias = dict[tuple[str, bool], Converter]
"""By the op's name, and whether some input is complex."""
_BUILT_IN: _Table = {}
_CONVERTERS: _Table = {}
"""The user's, which come first."""

# They are imported in this order until the op is found, so the commonest come first.
_MODULES = (
    *("arithmetic", "windows", "normalization", "linear", "shapes", "movement", "reductions"),
    *("indexing", "images", "cells", "quantization", "sampling", "segments", "detection", "bits"),
    *("signal", "complex_numbers", "diagonals", "sparse", "ragged", "strings"),
)


def tf_op(*names: str, complex: bool = False) -> Callable[[_ConverterT], _ConverterT]:
    """Decorates `function(op, b, *inputs)`, which converts the TensorFlow ops of these names.

        @irgraph.tf_op("ScaledTanh")
        def scaled_tanh(op, b, x):
            return b.mul(b.emit(irgraph.ops.Tanh(x)), op.attribute("scale", 1.0))

    It gives a value, or one for each output, and takes the place of any earlier converter. A node
    is refused if it has an attribute that the function did not read. With `complex`, the function
    serves the nodes that have a complex input, which arrives as a pair (real, imaginary).
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError('tf_op takes the names of ops, as in @tf_op("Relu")')

    def register(converter: _ConverterT) -> _ConverterT:
        table = _BUILT_IN if is_built_in(getattr(converter, "func", converter)) else _CONVERTERS
        table.update({(name, complex): converter for name in names})
        return converter

    return register


def supported_ops(complex: bool | None = None) -> list[str]:
    """The ops that have a converter, in order: all, or those for complex or for real inputs."""
    _find("", False)
    return sorted({name for name, kind in _BUILT_IN | _CONVERTERS if complex in (None, kind)})


def is_supported(op: str) -> bool:
    return _find(op, False) is not None or _find(op, True) is not None


def find_converter(op: str, complex: bool = False) -> Converter:
    converter = _find(op, complex)
    if converter is not None:
        return converter
    if is_supported(op):
        raise UnsupportedError(f"{op} is not supported on {'complex' if complex else 'real'} data")
    raise UnsupportedError(f"the op {op} has no converter")


def convert_node(node: TFNode, inputs: Sequence[object], b: Builder) -> tuple[Result, ...]:
    """Emit one node, and give its results by port. Errors leave naming the node to the caller."""
    converter = find_converter(node.op, any(isinstance(item, Complex) for item in inputs))
    for position, item in enumerate(inputs):
        if isinstance(item, FloatBits) and node.op != "BitwiseAnd":
            raise UnsupportedError("of a float that is bitcast, only the sign bit can be used")
        if not isinstance(item, Result):
            raise UnsupportedError(f"input {position} is not a tensor of numbers")
    op = TFOp(node, b, _name_inputs(converter, node, inputs))
    with blaming_the_model("its converter fails on these inputs and attributes"):
        converted = converter(op, b, *inputs)
    results = (converted,) if isinstance(converted, Result) else converted
    if not (isinstance(results, Sequence) and all(isinstance(item, Result) for item in results)):
        raise UsageError(f"the converter of {node.op} must give values, not {shown(converted)}")
    if unread := op.unread_attributes():
        raise UnsupportedError(f"the attribute {', '.join(unread)} is not supported")
    return tuple(results)


def _name_inputs(converter: Converter, node: TFNode, inputs: Sequence[object]) -> dict[object, str]:
    """Each input by the name of the converter's parameter, for messages."""
    names = _parameter_names(converter, len(inputs))
    if names is None:
        raise ModelError(f"{node.op} does not take {len(inputs)} inputs")
    return {inputs[place]: name for place, name in names if isinstance(inputs[place], Value)}


@lru_cache(1 << 10)
def _parameter_names(converter: Converter, count: int) -> list[tuple[int, str]] | None:
    try:
        arguments = inspect.signature(converter).bind(None, None, *range(count)).arguments
    except TypeError:
        return None
    return [(place, name) for name, place in arguments.items() if isinstance(place, int)]


def _find(op: str, complex: bool) -> Converter | None:
    key, modules = (op, complex), iter(_MODULES)
    while key not in _BUILT_IN and key not in _CONVERTERS and (module := next(modules, None)):
        import_module(f"irgraph.frontends.tensorflow.ops.{module}")
    return _CONVERTERS.get(key) or _BUILT_IN.get(key)
