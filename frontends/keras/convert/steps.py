"""A model as one flat list of calls, with nested models opened, so that it can be cut anywhere."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from irgraph.errors import ModelError
from irgraph.frontends.common.traversal import post_order
from irgraph.frontends.keras.convert.converters import supplied_converter
from irgraph.frontends.keras.model.records import WHOLE, Call, LayerSpec, Network, Slot
from irgraph.frontends.keras.model.schedule import CallKey, keras_order
from irgraph.frontends.keras.model.trees import flatten, leaves, map_leaves, substitute

MAX_STEPS = 200_000
_LAST = MAX_STEPS + 1


@dataclass(eq=False)
class Step:
    """One call of a layer. That of a nested model only passes one of its outputs on."""

    spec: LayerSpec
    scope: tuple[str, ...]
    label: str
    """Unique: "outer/inner", with "@1" after a layer for its second call."""
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    training: bool = False
    forwards: bool = False
    turn: tuple[int, ...] = ()
    """Sorts the steps as Keras runs them. Empty in a model where that cannot matter."""

    def __str__(self) -> str:
        return self.label

    @property
    def sources(self) -> list[Port]:
        return [leaf for leaf in leaves([self.args, self.kwargs]) if isinstance(leaf, Port)]


class Port(NamedTuple):
    """One result of a step, or with `WHOLE` all of them."""

    step: Step
    result: int

    @property
    def single(self) -> Port:
        """The first result in place of all."""
        return Port(self.step, max(self.result, 0))

    @property
    def label(self) -> str:
        return f"{self.step.label}:{self.result}" if self.result > 0 else self.step.label


class Steps:
    """All the steps of a network. `inputs` and `outputs` are `Port`s in the model's structure."""

    def __init__(
        self, network: Network, scope: tuple[str, ...] = (), training: bool = False
    ) -> None:
        if _call_count(network, {}) > MAX_STEPS:
            raise ModelError(f"the model calls more layers than the limit of {MAX_STEPS}")
        self.all: list[Step] = []
        prefix = "".join(f"{name}/" for name in scope)
        layers = (spec for layer in network.layers.values() for spec in layer.walk())
        self._is_ordered = any(s.is_custom or s.kind == "MultiHeadAttention" for s in layers)
        self.inputs, self.outputs = self._open(network, scope, prefix, training, ())

    def _add(self, step: Step) -> Step:
        self.all.append(step)
        return step

    def _open(
        self,
        network: Network,
        scope: tuple[str, ...],
        prefix: str,
        training: bool,
        turn: tuple[int, ...],
    ) -> tuple[Any, Any]:
        entries = [slot for slot in flatten(network.inputs) if isinstance(slot, Slot)]
        if not entries or len(entries) != len(flatten(network.inputs)):
            raise ModelError("the model's list of inputs is damaged")
        calls = {(slot.layer, slot.call): Call((), {}) for slot in entries} | network.calls
        steps: dict[tuple[str, int], list[Step]] = {}
        numbers: dict[str, int] = {}
        for name, call in sorted(calls, key=lambda key: key[1]):
            spec = network.layers[name]
            numbers[name] = number = numbers.get(name, -1) + 1
            label = f"{prefix}{name}@{number}" if number else f"{prefix}{name}"
            if spec.network is None or supplied_converter(name, "/".join((*scope, name))):
                steps[name, call] = [self._add(Step(spec, scope, label))]
            else:
                count = len(flatten(spec.network.outputs))
                labels = [f"{label}:{index}" if index else label for index in range(count)]
                steps[name, call] = [
                    self._add(Step(spec, scope, each, forwards=True)) for each in labels
                ]

        def port_of(slot: Slot) -> Any:
            if (slot.layer, slot.call) not in steps:
                raise ModelError(f"the architecture refers to a call of {slot.layer} that it lacks")
            first, *others = found = steps[slot.layer, slot.call]
            if not others:
                return Port(first, slot.result)
            if slot.result != WHOLE:
                return Port(found[slot.result], 0)
            ports = (Port(step, 0) for step in found)
            assert first.spec.network is not None
            return map_leaves(lambda _: next(ports), first.spec.network.outputs)

        for position, key in enumerate(_as_keras_runs(calls, network) if self._is_ordered else ()):
            for step in steps.get(key, ()):
                # The exits of a nested model follow its layers, whose turns start alike.
                step.turn = (*turn, position, _LAST)
        for key, arguments in calls.items():
            args, kwargs = substitute((arguments.args, arguments.kwargs), Slot, port_of)
            first = steps[key][0]
            if first.forwards:
                self._open_nested(steps[key], args, kwargs, training)
            else:
                first.args, first.kwargs, first.training = args, kwargs, training
        outputs = substitute(network.outputs, Slot, port_of)
        if not flatten(outputs) or not all(isinstance(port, Port) for port in flatten(outputs)):
            raise ModelError("the model's list of outputs is damaged")
        return substitute(network.inputs, Slot, port_of), outputs

    def _open_nested(
        self, exits: list[Step], args: tuple[Any, ...], kwargs: dict[str, Any], training: bool
    ) -> None:
        model = exits[0]
        assert model.spec.network is not None
        training = training if kwargs.get("training") is None else bool(kwargs["training"])
        scope = (*model.scope, model.spec.name)
        inputs, outputs = self._open(
            model.spec.network, scope, f"{model.label}/", training, model.turn[:-1]
        )
        connect(model.label, inputs, args[0] if args else kwargs["inputs"], kwargs.get("mask"))
        for step, port in zip(exits, flatten(outputs), strict=True):
            step.args = (port,)


def _as_keras_runs(calls: Mapping[CallKey, Call], network: Network) -> list[CallKey]:
    def keys(tree: Any) -> list[CallKey]:
        return [(slot.layer, slot.call) for slot in leaves(tree) if isinstance(slot, Slot)]

    parents = {key: keys([call.args, call.kwargs]) for key, call in calls.items()}
    return keras_order(parents, keys(network.outputs))


def _call_count(network: Network, known: dict[Network, int]) -> int:
    """Each level of nesting can multiply it."""
    if network not in known:
        nested = (network.layers[name].network for name, _ in network.calls)
        own = len(network.calls) + len(flatten([network.inputs, network.outputs]))
        known[network] = own + sum(_call_count(inner, known) for inner in nested if inner)
    return known[network]


def connect(model: str, inputs: Any, given: Any, masks: Any) -> None:
    """Make the input layers of a nested model read the arguments of its call."""
    entries = [port.step for port in flatten(inputs)]
    if entries[0].spec.config.get("implied") and len(entries) == 1:
        entries[0].args, entries[0].kwargs = (given,), {"mask": masks}
        return
    if isinstance(given, dict):
        keys = sorted(inputs) if isinstance(inputs, dict) else [step.spec.name for step in entries]
        if given.keys() >= set(keys):
            masks = [masks.get(key) for key in keys] if isinstance(masks, dict) else masks
            given = [given[key] for key in keys]
    arguments = flatten(given)
    if len(arguments) != len(entries):
        raise ModelError(f"{model} takes {len(entries)} inputs, but is given {len(arguments)}")
    flat_masks = [None] * len(entries) if masks is None else flatten(masks)
    for step, argument, mask in zip(entries, arguments, flat_masks, strict=True):
        step.args, step.kwargs = (argument,), {"mask": mask}


def in_running_order(wanted: Iterable[Port], given: Container[Port]) -> list[Step]:
    """The steps that these results need, each after those that it reads."""

    def steps(ports: Iterable[Port]) -> list[Step]:
        return [port.step for port in ports if port.single not in given]

    order = post_order(steps(wanted), lambda step: steps(step.sources))
    return sorted(order, key=lambda step: step.turn)


class Results(dict[Step, Any]):
    """What the steps that have run gave. The ports in `given` need no step."""

    def __init__(self, given: Mapping[Port, Any]) -> None:
        self._given = given

    def at(self, port: Port) -> Any:
        if port.single in self._given:
            return self._given[port.single]
        if port.result == WHOLE:
            return self[port.step]
        if not 0 <= port.result < len(values := flatten(self[port.step])):
            raise ModelError(f"the layer {port.step.label} has no output {port.result}")
        return values[port.result]
