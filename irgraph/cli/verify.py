"""`irgraph verify`."""

import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import irgraph
from irgraph.cli.flags import Model, Target, Tolerance, with_source_flags, with_target_flags
from irgraph.cli.progress import progress
from irgraph.errors import RunError
from irgraph.ir.graph import Graph
from irgraph.ir.types import Array

# How arrays that are not named after the inputs may be numbered; the first is NumPy's own way.
_NUMBERED = ("arr_{}", "in_{}")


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
    print(report)


def _read_inputs(path: Path, graph: Graph) -> list[Array]:
    names = list(graph.input_names)
    try:
        with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True, allow_pickle=False) as file:
            numbered = ([key.format(i) for i in range(len(names))] for key in _NUMBERED)
            for keys in (names, [name.removesuffix(":0") for name in names], *numbered):
                if set(keys) <= set(file.files):
                    return [_numeric(file[key]) for key in keys]
            raise RunError(f"{path} holds {file.files}, but the model's inputs are {names}")
    except OSError as error:
        raise RunError(f"{path} cannot be read: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise RunError(f"{path} is not an .npz file of numbers; use numpy.savez") from None


def _numeric(array: object) -> Array:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise ValueError
    return array
