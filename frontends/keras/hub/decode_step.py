"""One step of a causal language model, with its key-value cache as inputs and outputs.

The names and shapes are those of Optimum's ONNX exports, where the cache grows with each step.
KerasHub writes into a cache of the final length, so the past is given room for the new tokens.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from irgraph.errors import UnsupportedError, UsageError
from irgraph.frontends.common.frameworks import import_framework, running_foreign_code
from irgraph.frontends.keras.hub.files import HubModel
from irgraph.frontends.keras.live.hub_classes import import_keras_hub
from irgraph.frontends.keras.live.tracing import lift_traced, running_user_code
from irgraph.ir import dims
from irgraph.ir.graph import Graph
from irgraph.ir.types import Array, DType, TensorType
from irgraph.options import LoadOptions, input_type
from irgraph.stages import Reference

_BATCH, _NEW, _PAST = map(dims.symbol, ("batch_size", "sequence_length", "past_sequence_length"))
_HALVES = ("key", "value")


class DecodeStep:
    """Also its own reference: the same function, run by Keras."""

    def __init__(self, source: HubModel, options: LoadOptions) -> None:
        self._keras = import_framework("keras")
        self._source = source
        self._options = options
        with self._refusing():
            self._model = _causal_lm(source.model)
            with running_user_code():
                self._cache = _CacheLayout(self._keras, self._model)
        self._takes_positions = False
        self._outputs: Sequence[str] = ()

    @property
    def description(self) -> str:
        return f"KerasHub {import_keras_hub().__version__}"

    def lift(self) -> Graph:
        with self._refusing():
            with running_user_code():
                self._require_same_logits()
            graph = lift_traced(self._model, self._step, self._input_types())
        results = dict(zip(self._output_names(), graph.outputs, strict=True))
        if unknown := set(self._options.outputs) - set(results):
            raise UsageError(f"a decode step has no output {min(unknown)}")
        graph.set_outputs({name: results[name] for name in self._options.outputs or results})
        graph.name = self._model.name
        if not self._takes_positions:
            graph.inputs = [value for value in graph.inputs if value.name != "position_ids"]
        self._source.preprocessing.announce(graph)
        return graph

    def reference(self, graph: Graph) -> Reference:
        self._outputs = graph.output_names
        return self

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        given = list(inputs)
        if len(given) % 2 == 0:
            given.insert(2, np.zeros_like(given[0]))  # Positions, which no layer reads.
        with running_foreign_code(f"{self.description} cannot run the step"):
            results = dict(zip(self._output_names(), self._eager_step(given), strict=True))
        return [results[name] for name in self._outputs]

    def intermediates(self, inputs: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        return {}

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            raise UnsupportedError(
                f"{self._source.location} has no decode step: {error}; leave out --kv-cache"
            ) from error

    def _input_types(self) -> dict[str, TensorType]:
        if self._options.inputs.keys() - {"input_ids"}:
            raise UsageError("with --kv-cache, only input_ids takes a shape; the others follow it")
        given = self._options.inputs.get("input_ids")
        ids = input_type("input_ids", DType.I64, (_BATCH, _NEW), given, batch_first=True)
        batch, new = ids.shape
        types = {
            "input_ids": ids,
            "attention_mask": TensorType(DType.I64, (batch, _PAST + new)),
            "position_ids": ids,
        }
        for name, (heads, size) in zip(self._cache.names(), self._cache.sizes, strict=True):
            shape = batch, heads, _PAST, size
            types[f"past_key_values.{name}"] = TensorType(self._cache.dtype, shape)
        return types

    def _output_names(self) -> list[str]:
        return ["logits", *(f"present.{name}" for name in self._cache.names())]

    def _step(self, inputs: Sequence[Any]) -> list[Any]:
        ops = self._keras.ops
        ids, mask, positions, *past = inputs
        start, new = ops.convert_to_tensor(ops.shape(past[0])[2]), ops.shape(ids)[1]
        with_room = []
        for each in (ops.transpose(each, (0, 2, 1, 3)) for each in past):
            batch, _, heads, size = ops.shape(each)
            room = ops.zeros((batch, new, heads, size), each.dtype)
            with_room.append(ops.concatenate([each, room], axis=1))
        with self._giving(ops.cast(ops.not_equal(mask, 0), "int32"), positions):
            logits, _, cache = self._model.call_with_cache(
                token_ids=ids, cache=self._cache.packed(with_room), cache_update_index=start
            )
        return [logits, *(ops.transpose(each, (0, 2, 1, 3)) for each in self._cache.parts(cache))]

    @contextmanager
    def _giving(self, mask: Any, positions: Any) -> Iterator[None]:
        """Hand the layers what they can take, but KerasHub's own step does not pass on."""
        hub = import_keras_hub()

        def placed(call: Callable[..., Any]) -> Callable[..., Any]:
            def with_positions(inputs: Any, *_: Any, **__: Any) -> Any:
                self._takes_positions = True
                return call(inputs, positions=positions)

            return with_positions

        def masked(call: Callable[..., Any], name: str) -> Callable[..., Any]:
            return lambda *args, **kwargs: call(*args, **kwargs | {name: mask})

        with ExitStack() as stack:
            for layer in self._model.backbone._flatten_layers(include_self=False):
                names = inspect.signature(layer.call).parameters
                masks = [name for name in names if name.endswith("padding_mask")]
                if isinstance(layer, hub.layers.PositionEmbedding | hub.layers.RotaryEmbedding):
                    if "positions" in names:
                        stack.enter_context(_replacing(layer, "call", placed(layer.call)))
                elif masks and any(name.endswith(("cache", "kwargs")) for name in names):
                    stack.enter_context(_replacing(layer, "call", masked(layer.call, masks[0])))
            yield

    def _eager_step(self, arrays: Sequence[Array]) -> list[Array]:
        ops = self._keras.ops
        results = self._step([ops.convert_to_tensor(array) for array in arrays])
        return [ops.convert_to_numpy(result) for result in results]

    def _require_same_logits(self) -> None:
        """Two steps on a padded prompt must give what the model gives for the prompt itself."""
        tokens = np.array([[0, 3, 1, 4, 2]])
        mask, positions = np.array([[0, 1, 1, 1, 1]]), np.array([[0, 0, 1, 2, 3]])
        past = [np.zeros((1, n, 0, size), self._cache.dtype.value) for n, size in self._cache.sizes]
        for new in (slice(0, 4), slice(4, 5)):
            step = tokens[:, new], mask[:, : new.stop], positions[:, new]
            logits, *past = self._eager_step([*step, *past])
        whole = self._model({"token_ids": tokens[:, 1:], "padding_mask": mask[:, 1:]})
        expected = self._keras.ops.convert_to_numpy(whole)[:, -1:].astype(np.float32)
        tolerance = 1e-3 if self._cache.dtype is DType.F32 else 0.1
        if not np.abs(logits - expected).max() <= tolerance * np.abs(expected).max():
            raise UnsupportedError("with a cache and a padding mask, KerasHub gives other logits")


def _causal_lm(model: Any) -> Any:
    """The model itself, or the language model around a backbone that has all its weights."""
    models = import_keras_hub().models
    kinds: list[Any] = [
        kind
        for kind in vars(models).values()
        if inspect.isclass(kind) and issubclass(kind, models.CausalLM)
        if not issubclass(kind, models.Seq2SeqLM)
    ]
    if isinstance(model, models.Backbone):
        for kind in (kind for kind in kinds if kind.backbone_cls is type(model)):
            if not (task := kind(backbone=model, preprocessor=None)).has_task_weights():
                model = task
                break
    if not isinstance(model, models.CausalLM) or isinstance(model, models.Seq2SeqLM):
        raise UnsupportedError(f"{type(model).__name__} is not a decoder-only language model")
    if set(model.input) != {"token_ids", "padding_mask"}:
        raise UnsupportedError(f"it takes more than text: {', '.join(sorted(model.input))}")
    return model


class _CacheLayout:
    """How a model arranges its keys and values, each of the shape (batch, length, heads, size).

    They are stacked or listed: by layer, and within that the key before the value.
    """

    def __init__(self, keras: Any, model: Any) -> None:
        self._ops = keras.ops
        self._example = _empty_cache(keras, model)
        parts = self.parts(self._example)
        if not parts or any(len(part.shape) != 4 or part.shape[1] != 1 for part in parts):
            raise UnsupportedError("its cache holds more than keys and values")
        self.sizes = [(int(part.shape[2]), int(part.shape[3])) for part in parts]
        self.dtype = DType(keras.backend.standardize_dtype(parts[0].dtype))

    def names(self) -> list[str]:
        return [f"{layer}.{half}" for layer in range(len(self.sizes) // 2) for half in _HALVES]

    def parts(self, cache: Any) -> list[Any]:
        pairs = [self._items(layer) for layer in self._items(cache)]
        if any(len(pair) != len(_HALVES) for pair in pairs):
            raise UnsupportedError("its cache holds more than keys and values")
        return [part for pair in pairs for part in pair]

    def packed(self, parts: Sequence[Any]) -> Any:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        layers = map(self._like, self._items(self._example), pairs)
        return self._like(self._example, list(layers))

    def _items(self, group: Any) -> list[Any]:
        if isinstance(group, list | tuple):
            return list(group)
        if isinstance(group, Mapping) or len(group.shape) < 5:
            raise UnsupportedError("its cache holds more than keys and values")
        return [group[:, index] for index in range(group.shape[1])]

    def _like(self, example: Any, items: Sequence[Any]) -> Any:
        is_listed = isinstance(example, list | tuple)
        return tuple(items) if is_listed else self._ops.stack(list(items), axis=1)


def _empty_cache(keras: Any, model: Any) -> Any:
    """The cache that the model makes for one token, caught before it is filled."""
    caught: list[Any] = []
    signature = inspect.signature(model.call_with_cache)

    def catch(*args: Any, **kwargs: Any) -> Any:
        caught.append(signature.bind(*args, **kwargs).arguments["cache"])
        return None, None, None

    others = dict.fromkeys(list(inspect.signature(model._build_cache).parameters)[1:])
    with _replacing(model, "call_with_cache", catch):
        model._build_cache(keras.ops.zeros((1, 1), "int32"), **others)
    return caught[0]


@contextmanager
def _replacing(layer: Any, method: str, function: Callable[..., Any]) -> Iterator[None]:
    vars(layer)[method] = function
    try:
        yield
    finally:
        del vars(layer)[method]
