"""The state of one lifting, and the conversion of one layer after another."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from typing import Any

from irgraph import ops
from irgraph.errors import InternalError, ModelError, Refusal, UnsupportedError, shown
from irgraph.frontends.common.errors import blaming_the_model, errors_at
from irgraph.frontends.keras.convert.activations import FUNCTION_MODULE
from irgraph.frontends.keras.convert.converters import Converter, find_converter, supplied_converter
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.convert.refusals import REFUSED_LAYERS
from irgraph.frontends.keras.convert.steps import (
    Port,
    Results,
    Step,
    Steps,
    connect,
    in_running_order,
)
from irgraph.frontends.keras.convert.training import note_settings
from irgraph.frontends.keras.model import releases
from irgraph.frontends.keras.model.records import Dialect, LayerSpec
from irgraph.frontends.keras.model.trees import flatten, leaves, map_leaves, substitute
from irgraph.ir.graph import Graph, Origin, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType
from irgraph.options import LoadOptions
from irgraph.transform.builder import Builder

Tracer = Callable[[Layer, tuple[Any, ...], dict[str, Any]], Any]
"""Converts a layer by running the user's code for it, or gives None if there is no such code."""

_QUANTISABLE = ("Dense", "EinsumDense", "Embedding", "ReversibleEmbedding")
_TRACED_IF_REFUSED = ("Lambda", "QuantizeLayer", "QuantizeWrapper", "QuantizeWrapperV2")


class Session:
    """Goes on after a refusal, so that one error can name every unsupported layer.

    A refused layer then stands for its first input, and what follows it is only a guess.
    """

    def __init__(self, graph: Graph, dialect: Dialect, options: LoadOptions, trace: Tracer) -> None:
        self._trace = trace
        self.graph = graph
        self.dialect = dialect
        self.options = options
        self.masks: dict[Value, Value | None] = {}
        self.weight_names: dict[Tensor, str] = {}
        """A weight that several layers hold keeps its first name, and so stays one weight."""
        self.state_outputs: dict[str, Value] = {}
        self.refused: list[tuple[Origin, str]] = []
        self.guessing = False
        self.globals: dict[str, Any] = {}
        """The values that the user gives to names in the bodies of Lambdas."""
        self.globals_read: set[str] = set()
        self._holders: dict[Hashable, Layer] = {}
        self._assigning: set[int] = set()

    def note_variables(self, layer: Layer, variables: Iterable[Hashable], assigns: bool) -> None:
        """Each layer is converted alone, so it would miss what another one assigns."""
        if assigns:
            self._assigning.add(id(layer.spec))
        for variable in variables:
            first = self._holders.setdefault(variable, layer)
            if first.spec is not layer.spec and self._assigning & {id(first.spec), id(layer.spec)}:
                raise UnsupportedError(
                    f"it shares a variable with {first.path}, and one of them assigns variables; "
                    "compile a tf.function that calls the whole model"
                )

    @property
    def refusals(self) -> list[Refusal]:
        return [Refusal(str(origin), reason) for origin, reason in dict.fromkeys(self.refused)]

    def refuse(self, origin: Origin, error: UnsupportedError) -> None:
        self.refused.append((origin, str(error)))
        self.guessing = True

    def run(self, b: Builder, wanted: Any, given: Mapping[Port, Value]) -> Any:
        """The values of the `Port`s in a structure."""
        results = Results(given)

        def value_of(port: Port) -> Any:
            try:
                return results.at(port)
            except ModelError:
                if not self.guessing:
                    raise
                return results.at(Port(port.step, 0))

        for step in in_running_order(flatten(wanted), given):
            args, kwargs = substitute((step.args, step.kwargs), Port, value_of)
            results[step] = args[0] if step.forwards else self._run_step(b, step, args, kwargs)
            for index, value in enumerate(flatten(results[step])):
                if isinstance(value, Value) and not value.name:
                    value.name = Port(step, index).label
        return substitute(wanted, Port, value_of)

    def _run_step(
        self, b: Builder, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        layer = Layer(step.spec, self, b, step.scope, step.training)
        try:
            with errors_at(f"layer {layer.origin}"):
                return self.convert(layer, args, kwargs)
        except UnsupportedError as error:
            self.refuse(layer.origin, error)
        except (InternalError, ModelError):
            if not self.guessing:
                raise
        return next((leaf for leaf in leaves([args, kwargs]) if isinstance(leaf, Value)), None)

    def convert(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The results of one call of a layer, in the layer's own structure."""
        outer_origin, layer.b.origin = layer.b.origin, layer.origin
        try:
            if not args and "inputs" in kwargs:
                kwargs = dict(kwargs)
                args = (kwargs.pop("inputs"),)
            pinned = kwargs.get("training")
            is_training = layer.training if pinned is None else pinned is not False
            layer.training = is_training and (
                layer.version < 3 or self.dialect.has(releases.OBEYED_TRAINING, layer.path)
            )
            layer.mask = kwargs.get("mask")
            if all(mask is None for mask in flatten(layer.mask)):
                first = args[0] if args else next(iter(kwargs.values()), None)
                layer.mask = map_leaves(self._mask_of, first)
            return self._dispatch(layer, args, kwargs)
        finally:
            layer.b.origin = outer_origin

    def _dispatch(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        spec = layer.spec
        if converter := supplied_converter(layer.path, layer.name):
            # Whoever names one layer knows its config.
            layer.config.take_all()
            return self._apply(converter, layer, args, kwargs)
        if spec.network is not None:
            with blaming_the_model("the architecture is malformed"):
                steps = Steps(spec.network, (*layer.scope, layer.name), layer.training)
                connect(layer.path, steps.inputs, args[0], layer.mask)
            return self.run(layer.b, steps.outputs, {})
        note_settings(layer)
        self.note_variables(layer, (tensor for _, tensor in spec.weights), assigns=False)
        try:
            if converter := find_converter(spec):
                return self._apply(converter, layer, args, kwargs)
            raise UnsupportedError(_why_unknown(layer))
        except UnsupportedError:
            is_users_code = converter is None and (
                spec.is_custom or spec.kind not in REFUSED_LAYERS
            )
            holds_quantised = spec.live and spec.kind not in _QUANTISABLE and _is_quantised(layer)
            if spec.kind not in _TRACED_IF_REFUSED and not (
                is_users_code or holds_quantised or _holds_users_cell(spec)
            ):
                raise
            traced = self._trace(layer, args, kwargs)
            if traced is None:
                raise
            return traced

    def _apply(
        self, converter: Converter, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if converter.is_built_in and _is_quantised(layer) and layer.kind not in _QUANTISABLE:
            raise UnsupportedError(
                "the layers inside it are quantised, and Keras's files do not record how; "
                "give irgraph.compile the model itself after quantize(), or its export()"
            )
        if converter.autocast and layer.policy is not None and layer.dtype.is_float:
            args, kwargs = substitute((args, kwargs), Value, lambda x: self._autocast(layer, x))
        layer.config.ignore(*converter.ignore)
        bound = _bind(converter.function, layer, args, kwargs)
        suspect = "its config" if converter.is_built_in else "its converter or config"
        with blaming_the_model(f"{suspect} is malformed"):
            outputs = converter.function(*bound.args, **bound.kwargs)
        if not converter.is_built_in and not all(isinstance(y, Value) for y in flatten(outputs)):
            raise ModelError(f"its converter must return values, not {shown(outputs)}")
        layer.check_consumed()
        inputs = {leaf for leaf in leaves([args, kwargs]) if isinstance(leaf, Value)}
        masks = iter(flatten(layer.mask) if converter.supports_masking else ())

        def settle(y: Any) -> Any:
            mask = next(masks, None)
            if (
                not isinstance(y, Value)
                or y in layer.masked
                or (y in self.masks and y not in inputs)
            ):
                return y
            return self.with_mask(layer.b, y, mask if isinstance(mask, Value) else None)

        return map_leaves(settle, outputs)

    def _autocast(self, layer: Layer, x: Value) -> Value:
        if not x.dtype.is_float or x.dtype is layer.dtype:
            return x
        return self.with_mask(layer.b, layer.b.cast(x, layer.dtype), self.masks.get(x))

    def _mask_of(self, leaf: Any) -> Value | None:
        return self.masks.get(leaf) if isinstance(leaf, Value) else None

    def with_mask(self, b: Builder, value: Value, mask: Value | None) -> Value:
        """A value that other layers already know with another mask gets an alias."""
        known = self.masks.get(value, None if value.node is None else mask)
        if known is not mask:
            value = b.emit(ops.Relabel(value, value.type.axes))
        self.masks[value] = mask
        return value

    def add_state_input(self, b: Builder, name: str, type: TensorType) -> Value:
        if b.graph is not self.graph or name in self.graph.input_names:
            raise UnsupportedError("a stateful layer must be called once, and not inside a loop")
        return self.graph.add_input(name, type)


def _is_quantised(layer: Layer) -> bool:
    """The policy of an attention layer does not show that its projections are."""
    has_levels = any(weight.tensor.dtype is DType.I8 for weight in layer.spec.weights)
    return has_levels or "_from_" in (layer.policy or "")


def _holds_users_cell(spec: LayerSpec) -> bool:
    """Such a layer is traced whole, unless it keeps a state between calls."""
    parts = spec.walk() if spec.kind in ("RNN", "Bidirectional") else []
    is_stateful = any(part.config.get("stateful") for part in parts)
    return not is_stateful and any(find_converter(part) is None for part in parts)


def _why_unknown(layer: Layer) -> str:
    if layer.spec.module == FUNCTION_MODULE:
        return f"the activation {layer.kind} is the user's own function"
    if layer.spec.is_custom or layer.kind not in REFUSED_LAYERS:
        return f"there is no converter for {layer.kind}"
    return REFUSED_LAYERS[layer.kind]


_signature = cache(inspect.signature)


def _bind(
    function: Callable[..., Any], layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments:
    signature = _signature(function)
    parameters = signature.parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    # Keras adds these two by itself, also for layers that have no use for them.
    unwanted = () if takes_any else {"mask", "training"} - parameters.keys()
    try:
        bound = signature.bind(
            layer, *args, **{k: v for k, v in kwargs.items() if k not in unwanted}
        )
    except TypeError as error:
        raise UnsupportedError(f"its converter does not take this call: {error}") from None
    if (
        "mask" in parameters
        and bound.arguments.get("mask") is None
        and not layer.kind.startswith("ops.")
    ):
        bound.arguments["mask"] = layer.mask
    if "training" in parameters:
        bound.arguments["training"] = layer.training
    return bound
