"""The module's side of a port: running it, and following its tensors from layer to layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from irgraph.ir.types import Array
from irgraph.porting.modules.module_calls import Call, run_module, tensors_in
from irgraph.porting.modules.module_layers import ModuleSite, is_cell, sites_of, unobserved
from irgraph.porting.modules.sites import Flow

# The IR's names for PyTorch's ops, where they differ and a diagnosis or a mark needs them.
_STEPS = {
    "cat": "concat",
    "stack": "concat",
    "silu": "swish",
    "hardtanh": "clip",
    "clamp": "clip",
    "clamp_max": "clip",
    "clamp_min": "clip",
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
            outputs = run_module(module, copies, tracer.on_call)
        owned = {
            id(slot.untyped_storage()) for site in tracer.sites for slot in site.slots.values()
        }
        named = {**tracer.used, **dict(module.named_parameters())}
        loose = {n: p for n, p in named.items() if id(p.untyped_storage()) not in owned}
        return cls(module, inputs, tracer.sites, list(map(tracer.flow_of, outputs)), loose)

    def run(
        self,
        sites: Sequence[ModuleSite],
        watch: Callable[[ModuleSite, Array | None, Array], Array | None],
    ) -> list[Array]:
        """The outputs. `watch` sees each layer's input and result, and may give another result."""
        observers: dict[tuple[int, str], list[ModuleSite]] = {}
        for site in sites:
            observers.setdefault(site.call, []).append(site)

        def on_call(call: Call) -> None:
            called = observers.get((call.number, call.name), [])
            for site in called:
                seen = site.observe(call.result) if site.observe else None
                if isinstance(seen, torch.Tensor):
                    is_first = site.feed == called[0].feed
                    x = next(tensors_in(call.arguments), None) if is_first else None
                    axis = site.output_axis
                    y = seen.flatten(axis - 1, axis) if site.turns > 1 else seen
                    other = watch(site, None if x is None else as_array(x), as_array(y))
                    if other is not None:
                        seen.copy_(torch.from_numpy(other).reshape(seen.shape))

        inputs = [x.clone() for x in self.inputs]
        return list(map(as_array, run_module(self.module, inputs, on_call)))


def as_array(tensor: torch.Tensor) -> Array:
    plain = tensor.detach().cpu()
    array: Array = (plain.float() if plain.dtype is torch.bfloat16 else plain).numpy()
    return array


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Sees every op, however the module spells it.

    A flow belongs to a tensor's memory, so views and changes in place need no care of their own.
    """

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.sites: list[ModuleSite] = []
        self.used: dict[str, torch.Tensor] = {}
        self._last_cell_call = -1
        self._flows = WeakIdKeyDictionary()
        self._parameters = {id(parameter): name for name, parameter in module.named_parameters()}
        for name, parameter in module.named_parameters():
            self.set_flow(parameter, Flow(parameters=frozenset([name])))

    def flow_of(self, tensor: torch.Tensor) -> Flow:
        flow: Flow = self._flows.get(tensor.untyped_storage(), Flow())
        return flow

    def set_flow(self, tensor: torch.Tensor, flow: Flow) -> None:
        self._flows[tensor.untyped_storage()] = flow

    def on_call(self, call: Call) -> None:
        feeds = [Flow.merged(map(self.flow_of, tensors_in(each))) for each in call.arguments]
        if sites := self._earlier_step(call, feeds):
            for site in sites:
                site.observe = unobserved
        else:
            sites = sites_of(call.name, call.layer, (call.number, call.name), feeds)
            self.sites += sites
        if is_cell(call.layer):
            self._last_cell_call = call.number
        flow = Flow(frozenset(site for site in sites if site.observe))
        for tensor in tensors_in(call.result):
            self.set_flow(tensor, flow)

    def _earlier_step(self, call: Call, feeds: Sequence[Flow]) -> list[ModuleSite]:
        """In a loop over a cell, the layer of which this call is just another step.

        A cell then reads its own state. Any other layer reads from where it did a step ago.
        """
        if is_cell(call.layer):
            states = Flow.merged(feeds[1:]).sites
            return [s for s in states if isinstance(s, ModuleSite) and s.module is call.layer]
        producers = Flow.merged(feeds).producers
        before = (site for site in self.sites if site.call[0] < self._last_cell_call)
        return [s for s in before if s.name == call.name and s.feed.producers == producers]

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
