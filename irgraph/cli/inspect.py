"""`irgraph inspect`."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

import irgraph
from irgraph.cli.flags import Model, with_source_flags
from irgraph.cli.terminal import show


@with_source_flags
def command(model: Model, source: dict[str, Any]) -> None:
    """Show what wrote a model, its likely inputs and outputs, and what in it is unsupported."""
    info = irgraph.inspect(model, **source)
    count = info.parameter_count
    metadata = {
        key: textwrap.shorten(json.dumps(value), 80) for key, value in info.metadata.items()
    }
    rows = {
        "format": [info.format],
        "written by": [info.written_by] if info.written_by else [],
        "signatures": list(info.signatures),
        "inputs": _lines(info.inputs),
        "outputs": _lines(info.outputs),
        "training switches": list(info.training_switches),
        "parameters": [] if count is None else [f"{count:,}"],
        "metadata": _lines(metadata),
        "unsupported": [f"{layer}: {reason}" for layer, reason in info.unsupported] or ["nothing"],
    }
    width = max(len(heading) for heading, lines in rows.items() if lines)
    for heading, lines in rows.items():
        for index, line in enumerate(lines):
            show(f"{'' if index else heading:{width}}  {line}")


def _lines(entries: Mapping[str, str]) -> list[str]:
    return [f"{name}: {text}" if text else name for name, text in entries.items()]
