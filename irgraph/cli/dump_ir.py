"""`irgraph dump-ir`."""

import itertools
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from irgraph.cli.flags import Model, with_source_flags, with_target_flags
from irgraph.driver import Plan
from irgraph.dump.colour import coloured, wants_colour
from irgraph.dump.diffs import diff_lines
from irgraph.dump.dot_format import to_dot
from irgraph.dump.excerpts import Neighbourhood
from irgraph.dump.html_format import to_html
from irgraph.dump.json_format import to_json
from irgraph.dump.stages import Stage, stages
from irgraph.dump.statistics import statistics_lines
from irgraph.errors import UsageError
from irgraph.loading import Source
from irgraph.options import LoadKeywords
from irgraph.output import protecting, staged_files
from irgraph.pipelines import Pipeline
from irgraph.plugins import load_plugins
from irgraph.text.files import save_printed

_DEFAULT_TARGET = "caffe2"
_NO_LOWERING = {"io_layout": "source", "optimize": True, "passes": None}


class Format(StrEnum):
    TEXT = "text"
    DOT = "dot"
    JSON = "json"
    HTML = "html"


_RENDERERS = {Format.DOT: to_dot, Format.JSON: to_json}


def _option(text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=text, show_default=False, **settings)


@with_target_flags
@with_source_flags
def command(
    model: Model,
    source: dict[str, Any],
    lowering: dict[str, Any],
    out: Annotated[
        Path | None, _option("Write a file; IR text gets its weights beside it.", "--out", "-o")
    ] = None,
    format: Annotated[Format | None, _option("By default text, or the suffix of --out.")] = None,
    target: Annotated[
        str | None, _option("Show the IR after this target's pipeline.", "--target", "-t")
    ] = None,
    before: Annotated[str | None, _option("Stop before this pass.", metavar="PASS")] = None,
    after: Annotated[str | None, _option("Stop after this pass.", metavar="PASS")] = None,
    after_all: Annotated[
        Path | None, _option("Write the IR after each pass into a folder.", metavar="DIR")
    ] = None,
    diff: Annotated[bool, _option("Show what each pass changed.", "--diff")] = False,
    stats: Annotated[
        bool, _option("Show nodes, transposes, FLOPs, weights and time for each pass.", "--stats")
    ] = False,
    around: Annotated[
        str | None, _option("Show only the part around this layer.", metavar="LAYER")
    ] = None,
    radius: Annotated[int, typer.Option(min=0, help="How many layers --around reaches.")] = 2,
    no_types: Annotated[
        bool, _option("Leave out the types that follow from the inputs, for editing.", "--no-types")
    ] = False,
) -> None:
    """Print the IR: as lifted, after a target's pipeline, or pass by pass."""
    suffix = out.suffix.lstrip(".").lower() if out else ""
    format = format or (Format(suffix) if suffix in list(Format) else Format.TEXT)
    _check_flags(format, out, before, after, after_all, diff, stats)
    if no_types and format is not Format.TEXT:
        raise UsageError(f"--no-types and --format {format} cannot be used together")
    load_plugins(source["plugins"])
    pipeline = _pipeline(target, lowering, bool(before or after or after_all or diff or stats))
    if before or after:
        pipeline = Pipeline(pipeline.passes[: pipeline.index(before or after or "") + bool(after)])
    opened = Source.open(model, source.pop("plugins"), cast(LoadKeywords, source))
    graph = opened.lift()
    part = None if around is None else Neighbourhood(graph, around, radius)
    steps = stages(graph, pipeline, part, types=not no_types)
    with protecting(opened.files):
        if after_all:
            _write_each(after_all, steps, format)
        elif diff:
            shown = itertools.islice(steps, len(pipeline) - 1 if after else 0, None)
            _deliver("\n".join(diff_lines(shown)), out, highlight=True)
        elif stats:
            _deliver("\n".join(statistics_lines(steps)), out)
        elif format is Format.HTML:
            _deliver(to_html(steps, open_at_last=bool(before or after)), out)
        elif format is not Format.TEXT:
            _deliver(_RENDERERS[format](_last(steps)), out)
        elif out:
            save_printed(out.parent, {out.name: _last(steps).printer()}, out.name)
        else:
            _deliver(_last(steps).printer().text(), None, highlight=True)


def _check_flags(
    format: Format,
    out: Path | None,
    before: str | None,
    after: str | None,
    after_all: Path | None,
    diff: bool,
    stats: bool,
) -> None:
    html = {"--format html": format is Format.HTML}
    exclusive: list[dict[str, object]] = [
        {"--before": before, "--after": after},
        {"--after-all": after_all, "--out": out},
        {"--after-all": after_all, "--diff": diff, "--stats": stats, **html},
        {"--diff": diff, "--stats": stats, f"--format {format}": format is not Format.TEXT},
    ]
    for group in exclusive:
        if len(given := [flag for flag, value in group.items() if value]) > 1:
            raise UsageError(f"{given[0]} and {given[1]} cannot be used together")


def _pipeline(target: str | None, lowering: dict[str, Any], wants_passes: bool) -> Pipeline:
    """Without a target: the passes that are listed, or if flags ask for any, the default's."""
    listed = (lowering["passes"] or "").strip()
    if target is None and lowering | {"passes": None} == _NO_LOWERING:
        if listed and not listed.startswith(("+", "-")):
            return Pipeline().edited(listed)
        if not listed and not wants_passes:
            return Pipeline()
    return Plan.make(target or _DEFAULT_TARGET, **lowering).pipeline


def _last(steps: Iterator[Stage]) -> Stage:
    return deque(steps, maxlen=1)[0]


def _write_each(folder: Path, steps: Iterable[Stage], format: Format) -> None:
    named = (
        (f"{index:02}-" + re.sub(r"[^\w-]", "_", stage.name), stage)
        for index, stage in enumerate(steps)
    )
    if format is Format.TEXT:
        save_printed(folder, {f"{stem}.ir": stage.printer() for stem, stage in named}, "weights")
    else:
        _write(folder, {f"{stem}.{format}": _RENDERERS[format](stage) for stem, stage in named})


def _deliver(text: str, out: Path | None, *, highlight: bool = False) -> None:
    if out is not None:
        _write(out.parent, {out.name: text})
    elif sys.stdout.isatty():
        shown = coloured(text) if highlight and wants_colour(sys.stdout) else text
        print(shown.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
    else:
        # The same bytes in every locale.
        rest = memoryview(f"{text}\n".encode())
        while rest:  # An unbuffered stream may take only a part, as on a full disk.
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.flush()


def _write(folder: Path, texts: dict[str, str]) -> None:
    with staged_files(folder) as staging:
        for name, text in texts.items():
            (staging / name).write_bytes(f"{text}\n".encode())
