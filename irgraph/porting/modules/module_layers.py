"""The layers of the source that one of PyTorch's modules stands for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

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


@dataclass(eq=False)
class ModuleSite(Site):
    module: Any
    slots: dict[str, Tensor]
    """Where the tensors go, by their names in a module that is this layer alone."""
    call: int
    """Which call of a layer module it belongs to, counted over the whole run."""
    observe: Callable[[Any], Any] | None = None
    """Picks this layer's result from the module's. None if it stays inside."""


def is_layer(module: Any) -> bool:
    if isinstance(module, nn.RNNBase):
        return not module.proj_size
    if isinstance(module, nn.MultiheadAttention):
        return True
    return isinstance(module, _SIMPLE) and bool(_slots(module))


def sites_of(name: str, module: Any, call: int, arguments: Sequence[Flow]) -> list[ModuleSite]:
    """Those that are observed give the module's result."""
    if isinstance(module, nn.RNNBase):
        return list(_recurrent(name, module, call, Flow.merged(arguments)))
    if isinstance(module, nn.MultiheadAttention):
        return _attention(name, module, call, arguments)
    kind = next(base for base in _SIMPLE if isinstance(module, base)).__name__
    settings = {new: getattr(module, old) for old, new in _SETTINGS.items() if hasattr(module, old)}
    slots, feed = _slots(module), Flow.merged(arguments)
    shape = tuple(next(iter(slots.values())).shape)
    return [ModuleSite(name, kind, shape, feed, settings, module, slots, call, lambda y: y)]


def _slots(module: Any) -> dict[str, Tensor]:
    """Empty if the weight is computed, as by a parametrisation, so that it cannot be set."""
    own = dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])
    if "weight" not in own and getattr(module, "weight", None) is not None:
        return {}
    return {role: own[role] for role in _ROLES if role in own}


def _recurrent(name: str, module: Any, call: int, feed: Flow) -> Iterator[ModuleSite]:
    kind, _, nonlinearity = module.mode.partition("_")
    settings: dict[str, object] = {
        "activation": (nonlinearity.lower(),) if nonlinearity else ("sigmoid", "tanh"),
        **({"reset_after": True} if kind == "GRU" else {}),
    }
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


def _attention(name: str, module: Any, call: int, arguments: Sequence[Flow]) -> list[ModuleSite]:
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
