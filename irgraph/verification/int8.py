"""Verifying a model that the compiler has quantised."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from irgraph.backends.onnx.int8.quantizing import Quantize
from irgraph.backends.onnx.int8.samples import as_one_batch
from irgraph.errors import VerificationError
from irgraph.ir.evaluation import Feed
from irgraph.verification.checking import verify
from irgraph.verification.report import Report
from irgraph.verification.subject import Subject

INT8_TOLERANCE = 0.2
"""Beyond it a model is not merely rounded, but ruined."""

_SAMPLES = 8


def verify_int8(
    subject: Subject, inputs: Sequence[Feed], seed: int, tolerance: float | None
) -> Report:
    """A loose tolerance would hide other faults, so all but the rounding is checked strictly."""
    stage = subject.pipeline.passes[subject.pipeline.index("quantize")]
    if not inputs and isinstance(stage, Quantize) and stage.samples:
        # Seeded inputs would lie outside the calibrated ranges.
        inputs = as_one_batch(stage.samples, subject.lowered, _SAMPLES)
    pipeline, graph = subject.pipeline.without("quantize"), subject.lifted.copy()
    pipeline.run(graph)
    unrounded = replace(
        subject, pipeline=pipeline, lowered=graph, artifact=subject.backend.emit(graph)
    )
    exact = verify(unrounded, inputs, seed)
    try:
        rounded = verify(subject, inputs, seed, INT8_TOLERANCE if tolerance is None else tolerance)
    except VerificationError as error:
        advice = "the float32 model is right; calibrate on such inputs, or use --max-error"
        error.args = (f"{error}\n{advice}",)
        raise
    strict = (check._replace(inputs=f"{check.inputs} before rounding") for check in exact.checks)
    return replace(rounded, checks=(*strict, *rounded.checks), warnings=exact.warnings)
