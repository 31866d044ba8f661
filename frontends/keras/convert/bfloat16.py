"""Layers with a bfloat16 policy are lifted in float32, and the model's results rounded once."""

from __future__ import annotations

from irgraph.frontends.keras.model.records import LayerSpec, Model
from irgraph.ir.graph import Graph
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder

_POLICIES = ("bfloat16", "mixed_bfloat16")


def round_results(graph: Graph, model: Model) -> Graph:
    """So that the graph says how many digits the source has, which `verify` goes by."""
    if any(map(_is_rounded, model.root.walk())):
        b = Builder(graph)
        rounded = (b.cast(y, DType.BF16) if y.dtype is DType.F32 else y for y in graph.outputs)
        graph.set_outputs(dict(zip(graph.output_names, list(rounded), strict=True)))
    return graph


def _is_rounded(spec: LayerSpec) -> bool:
    match spec.config.get("dtype"):
        case str(name) | {"config": {"name": str(name)}}:
            return name in _POLICIES
    return False
