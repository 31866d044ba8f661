"""A backbone or a task as Keras calls it: all positions at once."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from irgraph.frontends.keras import KerasFrontend, lift_records
from irgraph.frontends.keras.hub.files import HubModel
from irgraph.frontends.keras.live.reading import read_live_model
from irgraph.ir import dims
from irgraph.ir.graph import Graph
from irgraph.ir.op import free_sizes
from irgraph.options import LoadOptions, ShapeSpec
from irgraph.stages import ModelInfo, Reference

_PER_TOKEN = re.compile(r"(\w*?)(token_ids|segment_ids|padding_mask)")
# The prompts of a segmenter, by what their second axis counts. Any of them may be left empty.
_PROMPTS = {
    "points": "points",
    "labels": "points",
    "boxes": "boxes",
    "box_labels": "boxes",
    "masks": "masks",
}


class Forward:
    def __init__(self, source: HubModel, options: LoadOptions) -> None:
        self._location = source.location
        self._class_name = type(source.model).__name__
        self._model, self._remaining = source.preprocessing.applied_to(source.model)
        self._options = replace(options, inputs=_with_named_sizes(self._model, options))
        # Named only for their sizes. The part that the user selects may not need them.
        self._optional = self._options.inputs.keys() - options.inputs.keys()

    def lift(self) -> Graph:
        records = read_live_model(self._model)
        if records is None:
            graph = KerasFrontend().load(self._model, self._options)
        else:
            graph = lift_records(replace(records, location=self._location), self._options)
        if self._options.outputs or self._options.inputs.keys() - _input_keys(self._model):
            self._drop_unread_inputs(graph)
        self._remaining.announce(graph)
        return graph

    def describe(self) -> ModelInfo:
        info = KerasFrontend().describe(self._model, self._options)
        notice = self._remaining.notice(list(info.inputs))
        metadata = {**info.metadata, **({"preprocessing": notice} if notice else {})}
        return replace(
            info, format=f"KerasHub {self._class_name}", written_by="", metadata=metadata
        )

    def reference(self, graph: Graph) -> Reference | None:
        inputs = {k: v for k, v in self._options.inputs.items() if k in graph.input_names}
        return KerasFrontend().reference(self._model, replace(self._options, inputs=inputs), graph)

    def _drop_unread_inputs(self, graph: Graph) -> None:
        for value in [each for each in graph.inputs if each.name in self._optional]:
            others = (each.shape for each in graph.inputs if each is not value)
            bound = {size for shape in others for size in shape}
            sizes = {size for node in graph.walk() for size in free_sizes(node.op)}
            read = {name for size in sizes for name in dims.symbols(size)}
            gives_size = any(size not in bound and str(size) in read for size in value.shape)
            if not (value.users or gives_size):
                graph.inputs.remove(value)


def _input_keys(model: Any) -> set[str]:
    inputs = getattr(model, "_inputs_struct", None)
    return set(inputs) if isinstance(inputs, Mapping) else set()


def _length_name(name: str, inputs: Mapping[str, Any]) -> str | None:
    """What the second axis of an input counts, if it is free and KerasHub's names tell."""
    if name not in inputs:
        return None
    shape, found = tuple(inputs[name].shape), _PER_TOKEN.fullmatch(name)
    if found and shape == (None, None) and f"{found[1]}token_ids" in inputs:
        return f"{found[1]}sequence"
    return f"optional_{_PROMPTS[name]}" if name in _PROMPTS and shape[1:2] == (None,) else None


def _with_named_sizes(model: Any, options: LoadOptions) -> Mapping[str, ShapeSpec | None]:
    """The user's inputs, then the others. Ids and their mask have one length, and say so."""
    inputs = getattr(model, "_inputs_struct", None)
    if not isinstance(inputs, Mapping) or not all(hasattr(x, "shape") for x in inputs.values()):
        return options.inputs
    shapes = dict(options.inputs)
    for name in sorted(inputs.keys() - options.consts.keys()):
        # Beside a cut, an input may be there under the name of its layer.
        if options.inputs.keys() <= inputs.keys() or _length_name(name, inputs):
            shapes.setdefault(name, None)
    lengths = {name: length for name in shapes if (length := _length_name(name, inputs))}
    given = {lengths[name]: shape[:2] for name in lengths if (shape := shapes[name])}
    for name, length in lengths.items():
        shape = list(shapes[name] or [*given.get(length, (None, None)), *inputs[name].shape[2:]])
        shape[1:2] = [length if size in (None, "?") else size for size in shape[1:2]]
        shapes[name] = shape
    return shapes
