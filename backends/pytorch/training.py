"""The warning about what the source does in training, and the generated code does not."""

from __future__ import annotations

from irgraph.errors import warn
from irgraph.ir.graph import Graph

_LAYERS_NAMED = 8


def warn_of_losses(graph: Graph) -> None:
    lines = []
    for what, layers in graph.training.lost.items():
        named = ", ".join(
            each if each.isprintable() else ascii(each) for each in list(layers)[:_LAYERS_NAMED]
        )
        more = len(layers) - _LAYERS_NAMED
        lines.append(f"  {what}: {named}" + (f" and {more} more" if more > 0 else ""))
    if lines:
        heading = "the module predicts as the source does, but in training it lacks:"
        warn("\n".join([heading, *lines]), stacklevel=4)
