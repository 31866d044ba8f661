"""`irgraph compile`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from irgraph.cli.flags import Model, Target, Tolerance, with_source_flags, with_target_flags
from irgraph.cli.progress import progress
from irgraph.cli.terminal import show
from irgraph.driver import build


@with_target_flags
@with_source_flags
def command(
    model: Model,
    out: Annotated[
        Path, typer.Option("--out", "-o", help="A file for ONNX; a folder for the other targets.")
    ],
    source: dict[str, Any],
    lowering: dict[str, Any],
    target: Target = "caffe2",
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare with the source; on failure write nothing.")
    ] = False,
    tolerance: Tolerance = None,
) -> None:
    """Compile a model for a target."""
    report, verify = None, verify or tolerance is not None
    with progress(2 + verify) as step:
        step(f"Compiling {model.name}")
        result = build(model, target, keep_lifted=verify, **source, **lowering)
        if verify:
            step("Verifying")
            report = result.verify(tolerance=tolerance)
        step(f"Writing {out}")
        result.save(out)
    if report is not None:
        show(report)
    if loss := getattr(result, "quantization", None):
        show(loss)
    graph = result.graph
    show(f"wrote {out} ({target})")
    for value in graph.inputs:
        show(f"  input  {value.name}: {value.type}")
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        show(f"  output {name}: {value.type}")
