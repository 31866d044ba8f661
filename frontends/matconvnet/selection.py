"""Which layers of a network are compiled: those between its inputs and outputs, with no loss."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from irgraph.errors import ModelError
from irgraph.frontends.common.selection import only_match, require_distinct
from irgraph.frontends.common.traversal import post_order
from irgraph.frontends.matconvnet.layers import kind_of
from irgraph.frontends.matconvnet.network import Layer, Network
from irgraph.options import LoadOptions

_LOSS = re.compile(r"([Ll]oss|LOSS|[Aa]ccuracy|pdist|PDist)(?![a-z])")
_LABEL = re.compile(r"labels?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Part:
    """Layers in an order that can be run. The mappings go from the user's names to variables."""

    layers: list[Layer]
    inputs: dict[str, str]
    outputs: dict[str, str]


def select(network: Network, options: LoadOptions) -> Part:
    layers = in_running_order(network.layers)
    producers = {variable: layer for layer in layers for variable in layer.outputs}
    variables = {layer.name: layer.outputs[0] for layer in layers if layer.outputs}
    variables |= {name: name for layer in layers for name in (*layer.inputs, *layer.outputs)}

    def find(name: str) -> str:
        matches = [(name, variables[name])] if name in variables else []
        return only_match(name, matches, variables, "variable or layer")

    inputs = {name: find(name) for name in options.inputs}
    outputs = {name: find(name) for name in options.outputs or _predictions(layers)}
    require_distinct(inputs.items())
    if not outputs:
        raise ModelError("it has no layer but its losses")

    needed, kept = set(outputs.values()), []
    for layer in reversed(layers):
        if needed.intersection(layer.outputs).difference(inputs.values()):
            needed.update(layer.inputs)
            kept.append(layer)
    kept.reverse()
    read = (*(variable for layer in kept for variable in layer.inputs), *outputs.values())
    sources = {v: v for v in read if v not in producers and v not in inputs.values()}
    return Part(kept, inputs | sources, outputs)


def in_running_order(layers: Sequence[Layer]) -> list[Layer]:
    """A DagNN may list its layers in any order. As far as it can, the file's is kept."""
    writers: dict[str, Layer] = {}
    for layer in layers:
        for variable in layer.outputs:
            if writers.setdefault(variable, layer) is not layer:
                raise ModelError(f"two layers write the variable {variable}")
    return post_order(layers, lambda layer: [writers[v] for v in layer.inputs if v in writers])


def _predictions(layers: Sequence[Layer]) -> list[str]:
    """The variables that nothing reads once the layers that only serve training are gone."""
    written = {variable for layer in layers for variable in layer.outputs}
    read = {variable for layer in layers for variable in layer.inputs}
    labels = {variable for variable in read - written if _LABEL.search(variable)}
    scores: set[str] = set()
    kept = []
    for layer in layers:
        is_last = read.isdisjoint(layer.outputs)
        judges = is_last and len(layer.inputs) > 1 and labels.intersection(layer.inputs[1:])
        is_loss = kind_of(layer) is None and (_LOSS.search(layer.type) or judges)
        # Losses are summed and weighted. Any other reader shows that this was no loss after all.
        if is_loss or (kind_of(layer) in ("sum", "scale") and scores.issuperset(layer.inputs)):
            scores.update(layer.outputs)
        else:
            kept.append(layer)
            if labels.issuperset(layer.inputs):
                labels.update(layer.outputs)
    still_read = {variable for layer in kept for variable in layer.inputs}
    ends = [variable for layer in kept for variable in layer.outputs if variable not in still_read]
    return [variable for variable in ends if variable not in labels or variable not in read]
