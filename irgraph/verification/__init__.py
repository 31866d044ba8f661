"""Checking an artifact against its source, and finding where the two part."""

from collections.abc import Sequence

from irgraph.ir.evaluation import Feed
from irgraph.verification import checking
from irgraph.verification.report import Report
from irgraph.verification.subject import Subject


def verify(
    subject: Subject, inputs: Sequence[Feed], seed: int, tolerance: float | None = None
) -> Report:
    """Compare on `inputs`, or on suitable ones if there are none. Raises `VerificationError`."""
    if "quantize" not in subject.pipeline:
        return checking.verify(subject, inputs, seed, tolerance)
    from irgraph.verification.int8 import verify_int8

    return verify_int8(subject, inputs, seed, tolerance)


__all__ = ["Report", "Subject", "verify"]
