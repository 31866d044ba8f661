"""One offline page that draws the graph after each pass."""

from __future__ import annotations

import json
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from typing import Any

from irgraph.dump.drawing import Box, boxes
from irgraph.dump.lineage import Identity, counterparts
from irgraph.dump.stages import Stage


def to_html(stages: Iterable[Stage], *, open_at_last: bool) -> str:
    # Stages repeat most of their text, so the page holds each string once.
    strings: dict[str, int] = {}

    def intern(text: object) -> int:
        return strings.setdefault(str(text), len(strings))

    pages: list[dict[str, Any]] = []
    earlier: list[Identity] = []
    title = ""
    for stage in stages:
        printer, title = stage.printer(), stage.graph.name
        drawn, identities = [], []
        for box in boxes(stage.graph, printer):
            nodes = [*(value.node for value in box.constants), box.node]
            statements = [intern(printer.statements[node]) for node in nodes if node]
            layers = list(map(intern, _layers(box)))
            edges = [[source, intern(value.type)] for source, value in box.edges]
            drawn.append([intern(box.kind), intern(box.title), layers, statements, edges])
            identities.append(Identity.of(box, printer))
        if pages:
            pages[-1]["next"] = counterparts(earlier, identities)
        previous = counterparts(identities, earlier)
        pages.append({"name": stage.name, "boxes": drawn, "previous": previous})
        earlier = identities
    start = len(pages) - 1 if open_at_last else 0
    data = {"title": title, "strings": list(strings), "stages": pages, "start": start}
    # With no "<" in it, no name can end the script element that holds the data.
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "".join(map(_asset, ("layout.js", "stages.js", "viewer.js")))
    page = Template(_asset("viewer.html"))
    return page.substitute(style=_asset("viewer.css"), data=payload, script=script)


def _layers(box: Box) -> list[str]:
    """The box's own layer or "", then those of its constants and of the ops in its regions."""
    if box.node is None:
        return [""]
    inside = [node for region in box.node.op.regions for node in region.walk()]
    held = [value.node for value in box.constants]
    others = (str(node.origin) for node in (*held, *inside) if node and node.origin)
    return list(dict.fromkeys([str(box.node.origin or ""), *others]))


def _asset(name: str) -> str:
    return files("irgraph.dump").joinpath(name).read_text(encoding="utf-8")
