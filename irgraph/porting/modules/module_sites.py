"""The module's side of a port: running it, and following its tensors from layer to layer."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from irgraph.errors import RunError
from irgraph.ir.types import Array
from irgraph.porting.modules.module_layers import ModuleSite, is_layer, sites_of
from irgraph.porting.modules.sites import Flow

# The IR's names for PyTorch's ops, where they differ and a diagnosis or a mark needs them.
_STEPS = {
    "cat": "concat",
    "stack": "concat",
    "silu": "swish",
    "hardtanh": "clip",
    "clamp": "clip",
    "relu6": "clip",
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
    "safe_softmax": "softmax",
    "scaled_dot_product_flash_attention_for_cpu": "softmax",
}


@dataclass(frozen=True)
class ModuleModel:
    module: Any
    inputs: Sequence[torch.Tensor]
    sites: list[ModuleSite]
    output_flows: list[Flow]
    loose: dict[str, torch.Tensor]
    """The parameters that belong to no layer that ran, in the order of their first use."""

    @classmethod
    def of(cls, module: Any, inputs: Sequence[torch.Tensor]) -> ModuleModel:
        tracer = _Tracer(module)
        copies = [x.clone() for x in inputs]
        for place, x in enumerate(copies):
            tracer.set_flow(x, Flow(frozenset([place])))
        with tracer:
            outputs = _run(module, copies, tracer.on_layer)
        owned = {
            id(slot.untyped_storage()) for site in tracer.sites for slot in site.slots.values()
        }
        named = {**tracer.used, **dict(module.named_parameters())}
        loose = {n: p for n, p in named.items() if id(p.untyped_storage()) not in owned}
        return cls(module, inputs, tracer.sites, list(map(tracer.flow_of, outputs)), loose)

    def run(self, watch: Callable[[ModuleSite, Array | None, Array], None]) -> list[Array]:
        """The outputs. `watch` sees each layer's input and result, before anything changes them."""
        observers: dict[int, list[ModuleSite]] = {}
        for site in self.sites:
            observers.setdefault(site.call, []).append(site)

        def on_layer(call: int, name: str, layer: Any, arguments: list[Any], result: Any) -> None:
            sites = observers.get(call, [])
            for site in sites:
                seen = site.observe(result) if site.observe and site.module is layer else None
                if isinstance(seen, torch.Tensor):
                    x = next(tensors_in(arguments), None) if len(sites) == 1 else None
                    watch(site, None if x is None else as_array(x), as_array(seen))

        return list(map(as_array, _run(self.module, [x.clone() for x in self.inputs], on_layer)))


def as_array(tensor: torch.Tensor) -> Array:
    plain = tensor.detach().cpu()
    array: Array = (plain.float() if plain.dtype is torch.bfloat16 else plain).numpy()
    return array


def tensors_in(item: object) -> Iterator[torch.Tensor]:
    if isinstance(item, torch.Tensor):
        yield item
    elif isinstance(item, Mapping | list | tuple):
        for part in item.values() if isinstance(item, Mapping) else item:
            yield from tensors_in(part)
    elif dataclasses.is_dataclass(item):
        yield from tensors_in([getattr(item, field.name) for field in dataclasses.fields(item)])


def _run(
    module: Any,
    inputs: list[torch.Tensor],
    on_layer: Callable[[int, str, Any, list[Any], Any], None],
) -> list[torch.Tensor]:
    calls = 0

    def hook(name: str, layer: Any, arguments: Any, keywords: Any, result: Any) -> None:
        nonlocal calls
        first = [keywords[key] for key in ("query", "key", "value") if key in keywords]
        on_layer(calls, name, layer, [*arguments, *first, *keywords.values()], result)
        calls += 1

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            if is_layer(layer):
                named = partial(hook, name or type(layer).__name__)
                hooks.enter_context(layer.register_forward_hook(named, with_kwargs=True))
        try:
            return list(tensors_in(module(*inputs)))
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            raise RunError(f"the module fails on the example inputs: {error}") from error


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Sees every op, however the module spells it.

    A flow belongs to a tensor's memory, so views and changes in place need no care of their own.
    """

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.sites: list[ModuleSite] = []
        self.used: dict[str, torch.Tensor] = {}
        self._flows = WeakIdKeyDictionary()
        self._parameters = {id(parameter): name for name, parameter in module.named_parameters()}

    def flow_of(self, tensor: torch.Tensor) -> Flow:
        flow: Flow = self._flows.get(tensor.untyped_storage(), Flow())
        return flow

    def set_flow(self, tensor: torch.Tensor, flow: Flow) -> None:
        self._flows[tensor.untyped_storage()] = flow

    def on_layer(self, call: int, name: str, layer: Any, arguments: list[Any], result: Any) -> None:
        feeds = [Flow.merged(map(self.flow_of, tensors_in(each))) for each in arguments]
        sites = sites_of(name, layer, call, feeds)
        self.sites += sites
        flow = Flow(frozenset(site for site in sites if site.observe))
        for tensor in tensors_in(result):
            self.set_flow(tensor, flow)

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        name = function.overloadpacket.__name__.strip("_")
        operands = list(tensors_in([arguments, keywords]))
        self.used.update(
            (self._parameters[id(x)], x) for x in operands if id(x) in self._parameters
        )
        if not (function.is_view or name.startswith("new_") or name.endswith("_like")):
            flow = Flow.through(_STEPS.get(name, name), list(map(self.flow_of, operands)))
            for tensor in tensors_in(result):
                self.set_flow(tensor, flow)
        return result
