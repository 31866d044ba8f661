"""`irgraph passes`."""

import dataclasses
import inspect
import json
from typing import Annotated, Any

import typer

from irgraph.cli.flags import with_target_flags
from irgraph.driver import Plan
from irgraph.plugins import load_plugins
from irgraph.registry import PASSES
from irgraph.transform.rewriting import Pass


@with_target_flags
def command(
    lowering: dict[str, Any],
    target: Annotated[
        str | None, typer.Option("--target", "-t", help="List this target's pipeline, in order.")
    ] = None,
    plugins: Annotated[
        list[str] | None,
        typer.Option("--plugin", metavar="FILE_OR_MODULE", help="Import your own passes."),
    ] = None,
) -> None:
    """List the passes with their options and descriptions."""
    load_plugins(plugins or ())
    if target is None:
        rows = [(name, PASSES[name]) for name in sorted(PASSES.names())]
    else:
        rows = [(each.name, each) for each in Plan.make(target, **lowering).pipeline.passes]
    width = max((len(name) for name, _ in rows), default=0)
    for name, stage in rows:
        print(f"{name:{width}}  {_description(stage)}".rstrip())
        if options := _options(stage):
            print(f"{'':{width}}  options: {', '.join(options)}")


def _description(stage: object) -> str:
    if isinstance(stage, Pass):
        return stage.description
    return inspect.cleandoc(stage.__doc__ or "").partition("\n")[0]


def _options(stage: object) -> list[str]:
    """The fields that a flag can set, with their values."""
    fields = dataclasses.fields(stage) if dataclasses.is_dataclass(stage) else ()
    values = {field.name: getattr(stage, field.name, None) for field in fields}
    plain = bool | int | float | str
    return [f"{name}={json.dumps(v)}" for name, v in values.items() if isinstance(v, plain)]
