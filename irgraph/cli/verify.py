"""`irgraph verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import irgraph
from irgraph.cli.flags import Model, Target, Tolerance, with_source_flags, with_target_flags
from irgraph.cli.progress import progress
from irgraph.cli.terminal import show
from irgraph.ir.graph import Graph
from irgraph.ir.types import Array


@with_target_flags
@with_source_flags
def command(
    model: Model,
    source: dict[str, Any],
    lowering: dict[str, Any],
    target: Target = "caffe2",
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="Your own inputs, by name or in order."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the generated inputs.")] = 0,
    tolerance: Tolerance = None,
) -> None:
    """Compile a model, run it, and compare with the source; name the first layer that differs."""
    with progress(2) as step:
        step(f"Compiling {model.name}")
        result = irgraph.compile(model, target, **source, **lowering)
        step("Verifying")
        inputs = _read_inputs(data, result.graph) if data else ()
        report = result.verify(*inputs, seed=seed, tolerance=tolerance)
    if loss := getattr(result, "quantization", None):
        show(loss)
    show(report)


def _read_inputs(path: Path, graph: Graph) -> list[Array]:
    from irgraph.formats.npz import open_inputs

    with open_inputs(path, graph.input_names) as stored:
        return [array.whole() for array in stored]
