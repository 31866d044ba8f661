"""The layers of the source that one of PyTorch's modules stands for."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch.nn.functional as F
from torch import Tensor, nn

from irgraph.porting.modules.sites import Flow, Site

_SIMPLE = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LayerNorm, nn.GroupNorm),
    *(nn.Linear, nn.Embedding, nn.PReLU),
)
_SETTINGS = {
    "stride": "stride",
    "dilation": "dilation",
    "groups": "groups",
    "num_groups": "groups",
    "eps": "epsilon",
}
_ROLES = ("weight", "bias", "running_mean", "running_var")
_RECURRENT_ROLES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")

# For each function, the class that it stands for, and its arguments by that class's names.
_FUNCTIONS = {
    **{
        getattr(F, f"conv{rank}d"): (f"Conv{rank}d", "weight bias stride padding dilation groups")
        for rank in (1, 2, 3)
    },
    **{
        getattr(F, f"conv_transpose{rank}d"): (
            f"ConvTranspose{rank}d",
            "weight bias stride padding output_padding groups dilation",
        )
        for rank in (1, 2, 3)
    },
    F.linear: ("Linear", "weight bias"),
    F.embedding: ("Embedding", "weight"),
    F.prelu: ("PReLU", "weight"),
    F.batch_norm: ("BatchNorm", "running_mean running_var weight bias training momentum eps"),
    F.layer_norm: ("LayerNorm", "normalized_shape weight bias eps"),
    F.group_norm: ("GroupNorm", "num_groups weight bias eps"),
}

_CallKey: TypeAlias = tuple[int, str]


@dataclass(eq=False)
class ModuleSite(Site):
    module: Any
    slots: dict[str, Tensor]
    """Where the tensors go, by their names in a module that is this layer alone."""
    call: _CallKey
    """The number and name of the call that it belongs to."""
    observe: Callable[[Any], Any] | None = None
    """Picks this layer's result from the module's. None if it stays inside."""
    whole: ModuleSite | None = None
    """The fused layer that this is a part of."""
    turns: int = 1
    """In how many pieces this part lies there, as one for each head. `observe` keeps them apart."""

    @property
    def output_axis(self) -> int:
        return -1 if self.kind == "Linear" else 1 - len(self.shape)

    def parts(self, sizes: Sequence[int], turns: int) -> list[ModuleSite]:
        """This layer as several, each with so many of its outputs. They take `turns`."""

        def cut(tensor: Tensor, axis: int, start: int, size: int) -> Tensor:
            if turns == 1:
                return tensor.narrow(axis, start, size)
            pieces = tensor.unflatten(axis, (turns, -1))
            return pieces.narrow(axis % tensor.ndim + 1, start // turns, size // turns)

        def seen(start: int, size: int, y: Tensor) -> Tensor:
            return cut(y, self.output_axis, start, size)

        def part(start: int, size: int) -> ModuleSite:
            rows = f"{start // turns}:{(start + size) // turns}"
            period = f" of every {self.shape[0] // turns}" if turns > 1 else ""
            return replace(
                self,
                name=f"{self.name}[{rows}{period}]",
                shape=(size, *self.shape[1:]),
                slots={role: cut(slot, 0, start, size) for role, slot in self.slots.items()},
                observe=unobserved if self.observe is unobserved else partial(seen, start, size),
                whole=self,
                turns=turns,
            )

        return list(map(part, itertools.accumulate(sizes, initial=0), sizes))


class _Function(SimpleNamespace):
    """A call such as `F.conv2d(x, self.weight)`, with the attributes of the equivalent module."""


def functional_layer(
    function: object,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    name_of: Callable[[object], str | None],
) -> Any:
    """None unless the function is a layer, and its weights are tensors that `name_of` knows."""
    if function not in _FUNCTIONS:
        return None
    kind, signature = _FUNCTIONS[function]
    given = dict(zip(["input", *signature.split()], arguments, strict=False), **keywords)
    slots = {role: given[role] for role in _ROLES if name_of(given.get(role))}
    if not slots or (given.get("weight") is not None and "weight" not in slots):
        return None
    if kind.startswith("Conv"):
        rank = slots["weight"].ndim - 2
        given = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1} | given
        for key in ("stride", "dilation"):
            given[key] = (given[key],) * rank if isinstance(given[key], int) else tuple(given[key])
    name = str(name_of(next(iter(slots.values())))).removesuffix(".weight")
    return _Function(**given, name=name, kind=kind, slots=slots)


def is_cell(module: Any) -> bool:
    return isinstance(module, nn.LSTMCell | nn.GRUCell | nn.RNNCell)


def is_layer(module: Any) -> bool:
    if isinstance(module, nn.RNNBase):
        return not module.proj_size
    if isinstance(module, nn.MultiheadAttention) or is_cell(module):
        return True
    return isinstance(module, _SIMPLE) and bool(_slots(module))


def sites_of(name: str, module: Any, call: _CallKey, arguments: Sequence[Flow]) -> list[ModuleSite]:
    """Those that are observed give the module's result."""
    if isinstance(module, nn.RNNBase):
        return list(_recurrent(name, module, call, Flow.merged(arguments)))
    if isinstance(module, nn.MultiheadAttention):
        return _attention(name, module, call, arguments)
    feed = Flow.merged(arguments)
    if is_cell(module):
        return [_cell(name, module, call, feed)]
    if isinstance(module, _Function):
        kind, slots = module.kind, module.slots
    else:
        kind = next(base for base in _SIMPLE if isinstance(module, base)).__name__
        slots = _slots(module)
    settings = {new: getattr(module, old) for old, new in _SETTINGS.items() if hasattr(module, old)}
    shape = tuple(next(iter(slots.values())).shape)
    return [ModuleSite(name, kind, shape, feed, settings, module, slots, call, lambda y: y)]


def _slots(module: Any) -> dict[str, Tensor]:
    """Empty if the weight is computed, as by a parametrisation, so that it cannot be set."""
    own = dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])
    if "weight" not in own and getattr(module, "weight", None) is not None:
        return {}
    return {role: own[role] for role in _ROLES if role in own}


def _recurrent_settings(kind: str, nonlinearity: str) -> dict[str, object]:
    return {
        "activation": (nonlinearity.lower(),) if nonlinearity else ("sigmoid", "tanh"),
        **({"reset_after": True} if kind == "GRU" else {}),
    }


def unobserved(step: Any) -> None:
    """All the steps of a loop are one layer, whose result is checked where it is read."""


def _cell(name: str, module: Any, call: _CallKey, feed: Flow) -> ModuleSite:
    kind = next(
        each for each in ("LSTM", "GRU", "RNN") if isinstance(module, getattr(nn, f"{each}Cell"))
    )
    settings = _recurrent_settings(kind, getattr(module, "nonlinearity", ""))
    roles = _RECURRENT_ROLES[: 4 if module.bias else 2]
    slots = {f"{role}_l0": getattr(module, role) for role in roles}
    shape = tuple(module.weight_ih.shape)
    return ModuleSite(name, kind, shape, feed, settings, module, slots, call, unobserved)


def _recurrent(name: str, module: Any, call: _CallKey, feed: Flow) -> Iterator[ModuleSite]:
    kind, _, nonlinearity = module.mode.partition("_")
    settings = _recurrent_settings(kind, nonlinearity)
    states = feed
    for depth in range(module.num_layers):
        level = []
        for direction in range(1 + module.bidirectional):
            suffix = f"_l{depth}" + "_reverse" * direction
            roles = _RECURRENT_ROLES[: 4 if module.bias else 2]
            slots = {f"{role}_l0": getattr(module, role + suffix) for role in roles}
            is_alone = module.num_layers == 1 and not module.bidirectional
            site = ModuleSite(
                name if is_alone else f"{name}.{suffix[1:]}",
                kind,
                tuple(slots["weight_ih_l0"].shape),
                states,
                settings | {"reverse": bool(direction)},
                module,
                slots,
                call,
            )
            if depth == module.num_layers - 1:
                site.observe = _direction(direction, module.hidden_size)
            level.append(site)
        yield from level
        states = Flow(frozenset(level))


def _direction(index: int, units: int) -> Callable[[Any], Any]:
    def observe(result: Any) -> Any:
        steps = result[0]
        is_plain = isinstance(steps, Tensor)  # It may be a packed sequence.
        return steps[..., index * units : (index + 1) * units] if is_plain else None

    return observe


def _attention(
    name: str, module: Any, call: _CallKey, arguments: Sequence[Flow]
) -> list[ModuleSite]:
    def linear(part: str, feed: Flow, weight: Tensor, bias: Tensor | None) -> ModuleSite:
        slots = {"weight": weight} | ({} if bias is None else {"bias": bias})
        shape = tuple(weight.shape)
        return ModuleSite(f"{name}.{part}", "Linear", shape, feed, {}, module, slots, call)

    if module.in_proj_weight is None:
        weights = module.q_proj_weight, module.k_proj_weight, module.v_proj_weight
    else:
        weights = module.in_proj_weight.chunk(3)
    biases = [None] * 3 if module.in_proj_bias is None else module.in_proj_bias.chunk(3)
    projections = list(map(linear, ("query", "key", "value"), arguments, weights, biases))
    mixed = Flow(frozenset(projections), frozenset({"softmax"}))
    last = linear("out_proj", mixed, module.out_proj.weight, module.out_proj.bias)
    last.observe = lambda result: result[0]
    return [*projections, last]
