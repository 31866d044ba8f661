"""The graph in Graphviz's language."""

from __future__ import annotations

from collections.abc import Iterator

from irgraph.dump.drawing import boxes
from irgraph.dump.stages import Stage
from irgraph.ir.graph import Graph
from irgraph.text.printer import Printer

# Graphviz reads backslash escapes and HTML entities even in a quoted label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_MAX_LINE = 200


def to_dot(stage: Stage) -> str:
    lines = [
        f"label={_label(stage.graph.name)}; labelloc=t; fontname=Helvetica;",
        "node [shape=box, style=rounded, fontname=Helvetica, fontsize=11];",
        "edge [fontname=Helvetica, fontsize=9];",
        *_statements(stage.graph, stage.printer(), "n"),
    ]
    return "\n".join(["digraph {", *(f"  {line}" for line in lines), "}"])


def _statements(graph: Graph, printer: Printer, prefix: str) -> Iterator[str]:
    for index, box in enumerate(boxes(graph, printer)):
        name = f"{prefix}{index}"
        label = _label(box.kind, box.title, *(str(value.type) for value in box.constants))
        yield f"{name} [label={label}{'' if box.node else ', shape=ellipse'}];"
        for source, value in box.edges:
            yield f"{prefix}{source} -> {name} [label={_label(f' {value.type}')}];"
        for number, body in enumerate(box.node.op.regions if box.node else ()):
            inner = f"{name}_{number}_"
            yield f"subgraph cluster_{inner} {{"
            yield f"  label={_label(f'body of {box.title}')};"
            yield from (f"  {line}" for line in _statements(body, printer, inner))
            yield "}"
            yield f"{name} -> {inner}0 [style=dashed];"


def _label(*lines: str) -> str:
    shown = ("".join(c if c.isprintable() else "?" for c in line[:_MAX_LINE]) for line in lines)
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in shown) + '"'
