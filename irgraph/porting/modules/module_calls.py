"""Running the module, and seeing each call of a layer, be it a module or a function."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from irgraph.errors import RunError
from irgraph.porting.modules.module_layers import functional_layer, is_layer


class Call(NamedTuple):
    number: int
    """Counted over the whole run."""
    name: str
    layer: Any
    arguments: list[Any]
    result: Any


def tensors_in(item: object) -> Iterator[torch.Tensor]:
    if isinstance(item, torch.Tensor):
        yield item
    elif isinstance(item, Mapping | list | tuple):
        for part in item.values() if isinstance(item, Mapping) else item:
            yield from tensors_in(part)
    elif dataclasses.is_dataclass(item):
        yield from tensors_in([getattr(item, field.name) for field in dataclasses.fields(item)])


def run_module(
    module: Any, inputs: list[torch.Tensor], on_call: Callable[[Call], None]
) -> list[torch.Tensor]:
    watcher = _Watcher(module, on_call)
    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            if is_layer(layer):
                leave = partial(watcher.leave, name or type(layer).__name__)
                hooks.enter_context(layer.register_forward_pre_hook(watcher.enter))
                hooks.enter_context(layer.register_forward_hook(leave, with_kwargs=True))
        try:
            with watcher:
                return list(tensors_in(module(*inputs)))
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            raise RunError(f"the module fails on the example inputs: {error}") from error


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, module: Any, on_call: Callable[[Call], None]) -> None:
        super().__init__()
        self._on_call = on_call
        self._calls = self._depth = 0
        stored = [*module.named_parameters(), *module.named_buffers()]
        self._names = {tensor.untyped_storage(): name for name, tensor in stored}

    def enter(self, layer: Any, arguments: Any) -> None:
        self._depth += 1

    def leave(self, name: str, layer: Any, arguments: Any, keywords: Any, result: Any) -> None:
        first = [keywords[key] for key in ("input", "query", "key", "value") if key in keywords]
        self._report(name, layer, [*arguments, *first, *keywords.values()], result)
        self._depth -= 1

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        if not self._depth and (
            layer := functional_layer(function, arguments, keywords or {}, self._name_of)
        ):
            self._report(layer.name, layer, [layer.input], result)
        return result

    def _name_of(self, tensor: object) -> str | None:
        """That of the parameter or buffer which this is, or is a view of."""
        is_tensor = isinstance(tensor, torch.Tensor)
        return self._names.get(tensor.untyped_storage()) if is_tensor else None  # type: ignore[attr-defined]

    def _report(self, name: str, layer: Any, arguments: list[Any], result: Any) -> None:
        self._on_call(Call(self._calls, name, layer, arguments, result))
        self._calls += 1
