"""`port` itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

import numpy as np

from irgraph.dependencies import require
from irgraph.errors import UsageError
from irgraph.loading import Source
from irgraph.options import LoadKeywords
from irgraph.plugins import Plugin
from irgraph.porting.errors import PortError
from irgraph.porting.layers import as_layers
from irgraph.porting.modules.report import PortReport
from irgraph.porting.modules.source_sites import SourceModel


def port(
    source: object,
    *,
    into: Any,
    example_inputs: Any,
    partial: bool = False,
    probe: bool = True,
    tolerance: float | None = None,
    plugins: Plugin | Iterable[Plugin] = (),
    **options: Unpack[LoadKeywords],
) -> PortReport:
    """Load a source's weights into a `torch.nn.Module`, and check it layer by layer.

    `example_inputs` are the module's own: a tensor, or a tuple in the order of the source's inputs.
    With `partial`, layers that have no partner, such as a new head, are left as they were.
    `probe` also compares the two on padded inputs and on large values.
    `tolerance` is a share of the largest magnitude, by default 1e-4 for float32. `options` are
    those of `load`. Raises `PortError`, which has the report, if a layer has no partner or gives
    other numbers; the module is then as it was.
    """
    torch = require("torch", "porting weights into a module")
    from irgraph.porting.modules.module_sites import ModuleModel
    from irgraph.porting.modules.reporting import report_of
    from irgraph.porting.modules.search import best_attempt

    if not isinstance(into, torch.nn.Module) or isinstance(into, torch.jit.ScriptModule):
        raise UsageError(f"into must be a plain torch.nn.Module, not a {type(into).__name__}")
    if any(torch.nn.parameter.is_lazy(each) or each.is_meta for each in into.parameters()):
        raise UsageError("the module's parameters have no memory yet; run it or move it first")
    given = example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs]
    if not all(isinstance(x, torch.Tensor | np.ndarray) for x in given):
        raise UsageError("example_inputs is a tensor or an array, or a tuple of them")
    inputs = [torch.from_numpy(x.copy()) if isinstance(x, np.ndarray) else x for x in given]
    if inputs and all(x.numel() == 0 or bool((x == x.flatten()[0]).all()) for x in inputs):
        raise UsageError("constant example inputs would hide a wrong pairing; give random ones")
    if tolerance is not None and not 0 < tolerance < 1:
        raise UsageError(f"the tolerance lies between 0 and 1, not at {tolerance}")
    theirs = SourceModel.of(as_layers(Source.open(source, plugins, options).lift()))
    with torch.no_grad(), _on_trial(into) as restore:
        ours = ModuleModel.of(into, inputs)
        if not ours.output_flows:
            raise UsageError("the module returns no tensor to compare")
        attempt = best_attempt(theirs, ours, tolerance, partial=partial)
        if partial and attempt.outcome.mismatch is None:
            restore()
            attempt = attempt.reloaded_in_part()
        report = report_of(attempt, probe=probe)
        if report.problems:
            hint = "The module is unchanged. This error's `report` has the whole mapping."
            if not partial and report.mapping and report.unmatched_module + report.unmatched_source:
                hint += "\nTo port just what matches, as under a new head, give partial=True."
            error = PortError.listing("the module is not the source's model", report.problems, hint)
            error.report = report
            raise error
    return report


@contextmanager
def _on_trial(module: Any) -> Iterator[Callable[[], None]]:
    """In eval mode for a while. The function, or an exception, puts the tensors back."""
    modes = [(each, each.training) for each in module.modules()]
    saved = [(tensor, tensor.clone()) for tensor in (*module.parameters(), *module.buffers())]

    def restore() -> None:
        for tensor, before in saved:
            tensor.copy_(before)

    try:
        module.eval()
        yield restore
    except BaseException:
        restore()
        raise
    finally:
        for each, was_training in modes:
            each.training = was_training
