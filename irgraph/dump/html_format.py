"""One offline page that draws the graph after each pass."""

from __future__ import annotations

import json
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from typing import Any

from irgraph.dump.drawing import boxes
from irgraph.dump.stages import Stage


def to_html(stages: Iterable[Stage], *, open_at_last: bool) -> str:
    # Stages repeat most of their text, so the page holds each string once.
    strings: dict[str, int] = {}

    def intern(text: object) -> int:
        return strings.setdefault(str(text), len(strings))

    pages, title = [], ""
    for stage in stages:
        printer, title = stage.printer(), stage.graph.name
        drawn: list[Any] = []
        for box in boxes(stage.graph, printer):
            nodes = [*(value.node for value in box.constants), box.node]
            statements = [intern(printer.statements[node]) for node in nodes if node]
            layer = box.node.origin if box.node and box.node.origin else ""
            edges = [[source, intern(value.type)] for source, value in box.edges]
            drawn.append([intern(box.kind), intern(box.title), intern(layer), statements, edges])
        pages.append({"name": stage.name, "boxes": drawn})
    start = len(pages) - 1 if open_at_last else 0
    data = {"title": title, "strings": list(strings), "stages": pages, "start": start}
    # With no "<" in it, no name can end the script element that holds the data.
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = _asset("layout.js") + _asset("viewer.js")
    page = Template(_asset("viewer.html"))
    return page.substitute(style=_asset("viewer.css"), data=payload, script=script)


def _asset(name: str) -> str:
    return files("irgraph.dump").joinpath(name).read_text(encoding="utf-8")
