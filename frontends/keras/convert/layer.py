"""What a converter sees of its layer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from irgraph.errors import ModelError, UnsupportedError, shown
from irgraph.frontends.keras.convert.activations import Activation, find_activation
from irgraph.frontends.keras.model.config import Config
from irgraph.frontends.keras.model.records import Dialect, LayerSpec
from irgraph.ir import dims
from irgraph.ir.dims import Dim
from irgraph.ir.graph import Origin, State, Value
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType
from irgraph.transform.builder import Builder

if TYPE_CHECKING:
    from irgraph.frontends.keras.convert.session import Session


class Layer:
    """One call of a Keras layer: its config, weights and masks, and the builder to emit with.

    A converter must read every config key that matters and take every weight. The same holds for
    each `inner` layer that it reads by itself rather than through `call`.
    """

    def __init__(
        self,
        spec: LayerSpec,
        session: Session,
        b: Builder,
        scope: tuple[str, ...] = (),
        training: bool = False,
    ) -> None:
        self.spec = spec
        self.session = session
        self.b = b
        self.scope = scope
        """The names of the models and wrappers around the layer, outermost first."""
        self.training = training
        """Whether the model pins this call to training behaviour."""
        self.config = Config(spec.config)
        self.mask: Any = None
        """The first argument's boolean mask or None; for a list of inputs, a list of those."""
        self.masked: set[Value] = set()
        """The values whose mask the converter has set."""
        self._taken = 0
        self._inner: dict[str, list[Layer]] = {}
        self._delegated = False

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def kind(self) -> str:
        """The name of the layer's class."""
        return self.spec.kind

    @property
    def path(self) -> str:
        return "/".join((*self.scope, self.name))

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.kind, self.scope)

    @property
    def dialect(self) -> Dialect:
        return self.session.dialect

    @property
    def version(self) -> int:
        """The major version of Keras whose rules apply. Keras 1 configs have Keras 2's keys."""
        return self.dialect.major

    @property
    def policy(self) -> str | None:
        """The name of the dtype policy, such as "float32" or "mixed_float16"."""
        match self.spec.config.get("dtype"):
            case None:
                return None
            case {"config": {"mode": str(mode), "source_name": source}}:
                return f"{mode}_from_{source or 'float32'}"
            case str(name) | {"config": {"name": str(name)}}:
                return None if name == "_infer" else name
            case other:
                raise UnsupportedError(f"the dtype policy {shown(other)} is not supported")

    @property
    def dtype(self) -> DType:
        """The type that the layer computes in. For bfloat16, that is float32."""
        name = (self.policy or "float32").rpartition("_from_")[2].removeprefix("mixed_")
        if name == "bfloat16":
            return DType.F32
        if not name.isalnum():
            raise ModelError(f"{shown(name)} is not the name of a type")
        return DType.of(name)

    @property
    def channels_first(self) -> bool:
        order = self.config.choice("data_format", "channels_last", "channels_first")
        return bool(order == "channels_first")

    @property
    def weight_names(self) -> list[str]:
        """The stored names of the weights not yet taken. A name is empty if none is stored."""
        return [weight.name for weight in self.spec.weights[self._taken :]]

    def weight(
        self, role: str, shape: Sequence[Dim | None] | None = None, *, cast: bool = True
    ) -> Value:
        """The next weight, in the order in which the layer creates them.

        `role` names it, as in "kernel". `shape` is checked, but for its sizes that are None.
        With `cast`, floats are converted to the layer's compute type.
        """
        if self._taken == len(self.spec.weights):
            raise ModelError(f"the weights do not fit the architecture: its {role} is missing")
        stored_name, tensor = self.spec.weights[self._taken]
        self._taken += 1
        if shape is not None and not _fits(tensor.shape, shape):
            wanted = ", ".join("?" if size is None else str(size) for size in shape)
            raise ModelError(
                f"the weights do not fit the architecture: its {role} has the shape "
                f"{list(tensor.shape)}, not [{wanted}]"
            )
        name = self.session.weight_names.setdefault(tensor, stored_name or f"{self.path}/{role}")
        value = self.b.constant(tensor, weight=name)
        converts = cast and self.policy and value.dtype.is_float and self.dtype.is_float
        return self.b.cast(value, self.dtype) if converts else value

    def weights(self, *roles: str) -> list[Value]:
        """The next weights, one for each role."""
        return [self.weight(role) for role in roles]

    def activation(self, key: str = "activation", default: str = "linear") -> Activation:
        """The activation that a config key names. Apply it as `activation(b, x)`."""
        if key in self.spec.inner:
            inner = self.inner(key)
            return Activation("", lambda b, x: inner.call(x, builder=b))
        return find_activation(self, key, default)

    def mask_of(self, value: Value) -> Value | None:
        return self.session.masks.get(value)

    def with_mask(self, value: Value, mask: Value | None) -> Value:
        """The value, carrying this mask or none. Use what is returned: it may be an alias."""
        result = self.session.with_mask(self.b, value, mask)
        self.masked.add(result)
        return result

    def inner(self, key: str) -> Layer:
        """The layer that the config holds under a key, such as "layer" or "cell"."""
        return self.inner_list(key)[0]

    def inner_list(self, key: str) -> list[Layer]:
        """The layers that the config lists under a key, such as "cells"."""
        if not self.spec.inner.get(key):
            raise ModelError(f"its config has no layer under {key}")
        if key not in self._inner:
            self.config.ignore(key)
            scope = (*self.scope, self.name)
            self._inner[key] = [
                Layer(spec, self.session, self.b, scope, self.training)
                for spec in self.spec.inner[key]
            ]
        return self._inner[key]

    def call(self, *args: Any, builder: Builder | None = None, **kwargs: Any) -> Any:
        """Convert this inner layer on new arguments. Inside a loop, give the body's builder."""
        self._delegated = True
        fresh = Layer(self.spec, self.session, builder or self.b, self.scope, self.training)
        return self.session.convert(fresh, args, kwargs)

    def state_input(self, role: str, type: TensorType, initial: Tensor | None = None) -> Value:
        """A new input of the model, "<layer>/<role>", for state that Keras keeps between calls.

        On the first call it holds `initial`, which is by default zeros.
        """
        value = self.session.add_state_input(self.b, f"{self.path}/{role}", type)
        if initial is None and (shape := type.static_shape) is not None:
            initial = Tensor(type.dtype, shape, partial(np.zeros, shape, type.dtype.numpy))
        if initial is not None:
            self.b.graph.states[value.name] = State(initial, f"{self.path}/next_{role}")
        return value

    def state_output(self, role: str, value: Value) -> None:
        """A new output of the model, "<layer>/next_<role>", to be fed to the next call."""
        self.session.state_outputs[f"{self.path}/next_{role}"] = value

    def check_consumed(self) -> None:
        """Raise unless the converter has accounted for all of the config and the weights."""
        if self._delegated:
            return
        if unread := self.config.unread():
            raise UnsupportedError(
                f"the config {'keys' if unread[1:] else 'key'} {', '.join(unread)} of {self.kind} "
                "may change the result, and the converter does not know how"
            )
        if self.weight_names:
            raise ModelError(
                f"the weights do not fit the architecture: {len(self.spec.weights)} are stored "
                f"for {self.kind}, which takes {self._taken}"
            )
        for layers in self._inner.values():
            for layer in layers:
                layer.check_consumed()


def _fits(shape: Sequence[int], wanted: Sequence[Dim | None]) -> bool:
    return len(shape) == len(wanted) and all(
        want is None or dims.may_equal(size, want) for size, want in zip(shape, wanted, strict=True)
    )
