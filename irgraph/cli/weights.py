"""`irgraph weights`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

import irgraph
from irgraph.cli.flags import Model, with_source_flags
from irgraph.cli.progress import progress
from irgraph.cli.terminal import show
from irgraph.errors import UsageError


@with_source_flags
def command(
    model: Model,
    source: dict[str, Any],
    to: Annotated[str, typer.Option(metavar="torch|chainer", help="The framework.")] = "torch",
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A .safetensors, .pth or .npz file.")
    ] = None,
    rules: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="What to rename, skip, reorder and select."),
    ] = None,
    like: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A weight file whose names and shapes must result."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print where each tensor goes, and write nothing.")
    ] = False,
) -> None:
    """Write a model's weights in the names and orders of PyTorch or Chainer."""
    if out is None and not dry_run:
        raise UsageError("name the output with -o FILE, or give --dry-run")
    with progress(1) as step:
        step(f"Converting {model.name}")
        table = irgraph.export_weights(
            model, None if dry_run else out, to=cast(Any, to), rules=rules, like=like, **source
        )
    if dry_run:
        show(table)
    else:
        show(f"wrote {out} ({to}): {len(table.rows)} tensors, {len(table.skipped)} skipped")
        if table.note:
            show(table.note)
