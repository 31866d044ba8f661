"""The Lambda layer, in each form in which Keras stores its function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from irgraph.errors import IRError, UnsupportedError, shown
from irgraph.frontends.keras.convert.converters import Layer, keras_layer
from irgraph.frontends.keras.lambdas import names
from irgraph.frontends.keras.lambdas.code import Code, damaged
from irgraph.frontends.keras.lambdas.interpreter import Body, Interpreter
from irgraph.frontends.keras.lambdas.semantics import invoke
from irgraph.frontends.keras.model.records import LayerSpec
from irgraph.frontends.keras.model.trees import flatten, map_leaves, rebuilt
from irgraph.ir.graph import Value
from irgraph.ir.types import DType

_DESCRIPTIVE_KEYS = (
    *("output_shape", "output_shape_type", "output_shape_module"),
    *("function", "function_type", "module", "mask", "mask_type", "mask_module", "arguments"),
)


@keras_layer("Lambda", ignore=_DESCRIPTIVE_KEYS)
def lambda_layer(layer: Layer, inputs: Any) -> Any:
    live = layer.spec.live
    try:
        stored = layer.config.get("arguments", {})
        arguments = stored if live is None else names.of_live(rebuilt(live.arguments))
        outputs, computed = _apply(layer, _function(layer, "function"), [inputs], arguments)
        if not all(isinstance(y, Value) for y in flatten(outputs)):
            raise UnsupportedError("it returns something other than tensors")
        masks = iter(_output_masks(layer, inputs, flatten(outputs), computed))
    except (IRError, UnsupportedError) as error:
        raise UnsupportedError(f"its function cannot be translated: {error}") from error
    return map_leaves(lambda y: layer.with_mask(y, next(masks, None)), outputs)


def _output_masks(
    layer: Layer, inputs: Any, outputs: Sequence[Value], computed: set[Value]
) -> list[Value | None]:
    stated = layer.config.get("mask") if layer.spec.live is None else layer.spec.live.mask
    if stated is not None:
        masks, _ = _apply(layer, _function(layer, "mask"), [inputs, layer.mask], {})
        if not all(isinstance(mask, Value | None) for mask in flatten(masks)):
            raise UnsupportedError("its mask is not a tensor")
        return [mask and layer.b.cast(mask, DType.BOOL) for mask in flatten(masks)]
    if layer.dialect.is_standalone:
        return []
    # The mask is an attribute of the tensor, so an input that is handed back still has it.
    return [None if y in computed else layer.mask_of(y) for y in outputs]


def _apply(
    layer: Layer, function: Body | names.Symbol, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, set[Value]]:
    """The function's result, and the tensors that it made."""
    if isinstance(function, names.Symbol):
        result = invoke(layer, function, args, kwargs)
        return result, set(flatten(result))
    implied = {"mask": layer.mask, "training": layer.training}
    wanted = {key: implied[key] for key in function.parameters[len(args) :] if key in implied}
    interpreter = Interpreter(layer, function)
    return interpreter.run(args, {**kwargs, **wanted}), interpreter.computed


def _function(layer: Layer, key: str) -> Body | names.Symbol:
    if layer.spec.live is not None:
        return _live_function(getattr(layer.spec.live, key))
    stored = layer.config[key]
    match stored:
        case {"class_name": "__lambda__", "config": {"code": code, **rest}}:
            return _stored_body(layer, code, rest.get("defaults"), rest.get("closure"))
        case {"class_name": "__lambda__", "config": {"value": [code, defaults, closure]}}:
            return _stored_body(layer, code, defaults, closure)
        case [code, defaults, closure]:
            return _stored_body(layer, code, defaults, closure)
        case str() if layer.config.get(f"{key}_type") == "lambda":
            return _stored_body(layer, stored, None, None)
        case {"class_name": "function", "config": str(name), "module": str(module)}:
            if not LayerSpec(name, name, {}, module).is_custom:
                return names.Symbol(names.resolve(f"{module}.{name}").path)
            stored = name
    raise UnsupportedError(f"the file holds only its name, {shown(stored)}")


def _global(layer: Layer, name: str) -> Any:
    if name not in layer.session.globals:
        return names.customary_global(name)
    layer.session.globals_read.add(name)
    return names.of_live(layer.session.globals[name])


def _stored_body(layer: Layer, code: Any, defaults: Any, closure: Any) -> Body:
    if not (
        isinstance(code, str)
        and all(isinstance(x, list | tuple | None) for x in (defaults, closure))
    ):
        raise damaged("it is not [code, defaults, closure]")
    return Body(Code.of_text(code), defaults or (), closure or (), partial(_global, layer))


def _live_function(function: object) -> Body | names.Symbol:
    if symbol := names.exported_symbol(function):
        return symbol
    if not isinstance(function, FunctionType):
        raise UnsupportedError(f"it is a {type(function).__name__}, not a plain function")
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults, closure = names.of_live([function.__defaults__ or (), closure])
    return Body(
        Code.of_live(function.__code__), defaults, closure, partial(names.live_global, function)
    )
