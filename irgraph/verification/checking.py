"""Running an artifact and its reference on the same inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irgraph.errors import RunError
from irgraph.frontends.ir import IRFrontend
from irgraph.ir.evaluation import Feed, bind_inputs, run
from irgraph.ir.graph import Graph
from irgraph.ir.types import Array, DType
from irgraph.stages import Reference
from irgraph.verification.boundary import Boundary
from irgraph.verification.comparison import (
    HALF_TOLERANCE,
    TOLERANCE,
    Difference,
    compare,
    largest_error,
)
from irgraph.verification.locating import Investigation
from irgraph.verification.report import Check, Report, failure
from irgraph.verification.samples import in_unit_interval, inputs_like, seeded_samples
from irgraph.verification.subject import Subject

_IR = "the unoptimised IR"

# An output that moves by less than this many tolerances would pass with its input ignored.
_SENSITIVITY = 10


def verify(subject: Subject, inputs: Sequence[Feed], seed: int) -> Report:
    """Compare on `inputs`, or on seeded ones if there are none. Raises `VerificationError`."""
    return _Verification(subject).run(inputs, seed)


class _Verification:
    """Arrays here are in the source's axis order; `Boundary` converts for the artifact."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._lifted = subject.lifted
        self._boundary = Boundary.of(subject.lifted, subject.pipeline)
        self._half = _uses_half(subject.lifted) or _uses_half(subject.lowered)
        self._tolerance = HALF_TOLERANCE if self._half else TOLERANCE
        self._warnings: dict[str, None] = {}
        source = subject.source
        self._reference: Reference | None = source.frontend.reference(
            source.model, source.options, subject.lifted
        )
        if self._reference is None and not isinstance(source.frontend, IRFrontend):
            self._fall_back("no installed framework reads this model as its writer did")

    def run(self, given: Sequence[Feed], seed: int) -> Report:
        if given:
            samples = [self._boundary.source_inputs(bind_inputs(self._subject.lowered, given))]
        else:
            samples = seeded_samples(self._lifted, seed)
        expected = self._expected(samples)
        if not given and _count_nans(expected):
            tamer = [list(map(in_unit_interval, sample)) for sample in samples]
            if _count_nans(outputs := self._expected(tamer)) < _count_nans(expected):
                samples, expected = tamer, outputs
        if _count_nans(expected):
            self._warnings["the reference gives NaNs, which prove nothing; try real inputs"] = None
        found = [self._run_artifact(sample) for sample in samples]
        checks = [self._checks(*each) for each in zip(samples, found, expected, strict=True)]
        wrong = [
            index
            for index, group in enumerate(checks)
            if not all(check.difference.within(self._tolerance) for check in group)
        ]
        if not wrong:
            self._check_sensitivity(samples[0], found[0], seed)
        report = Report(
            self._subject.target,
            self._reference.description if self._reference else _IR,
            self._tolerance,
            tuple(check for group in checks for check in group),
            tuple(self._warnings),
        )
        for at in wrong[:1]:
            search = Investigation(self._subject, self._boundary, samples[at], self._tolerance)
            raise failure(report, search.locate(self._reference, expected[at], found[at]))
        return report

    def _expected(self, samples: list[list[Array]]) -> list[list[Array]]:
        if self._reference is not None:
            try:
                return [self._reference.run(sample) for sample in samples]
            except RunError as error:
                self._fall_back(str(error))
        return [run(self._lifted, sample, {}) for sample in samples]

    def _fall_back(self, reason: str) -> None:
        self._reference = None
        self._warnings[f"the frontend was not checked: {reason}"] = None

    def _run_artifact(self, sample: list[Array]) -> list[Array]:
        outputs = self._subject.artifact.run(self._boundary.target_inputs(sample))
        if len(outputs) != len(self._lifted.outputs):
            raise RunError(
                f"{self._subject.target} gives {len(outputs)} outputs, unlike the source"
            )
        return self._boundary.source_outputs(outputs)

    def _checks(self, sample: list[Array], found: list[Array], wanted: list[Array]) -> list[Check]:
        given = zip(self._lifted.input_names, self._boundary.target_inputs(sample), strict=True)
        shapes = " ".join(f"{name}[{','.join(map(str, x.shape))}]" for name, x in given)
        checks = []
        for name, got, want in zip(self._lifted.output_names, found, wanted, strict=True):
            difference = compare(got, want)
            is_choice = want.dtype.kind != "f" and got.shape == want.shape
            if self._half and is_choice and 0 < np.mean(got != want) <= HALF_TOLERANCE:
                # Rounding tips near ties, such as those of an argmax.
                difference = Difference(float(np.mean(got != want)), difference.reason)
            checks.append(Check(shapes or "no inputs", name, difference))
        return checks

    def _check_sensitivity(self, sample: list[Array], outputs: list[Array], seed: int) -> None:
        other = inputs_like(self._lifted, sample, seed)
        try:
            changed = self._run_artifact(other)
        except RunError:
            return  # Seeded inputs need not suit a model that was given real ones.
        least = max(_SENSITIVITY * TOLERANCE, self._tolerance)
        for name, old, new in zip(self._lifted.output_names, outputs, changed, strict=True):
            if old.size and largest_error([new], [old]) < least:
                self._warnings[
                    f"output {name} hardly depends on the input, so agreement proves little; "
                    "verify on real inputs, or select an earlier layer as the output"
                ] = None


def _uses_half(graph: Graph) -> bool:
    computed = (node.result for node in graph.walk() if node.op.operands)
    return any(value.dtype is DType.F16 for value in computed)


def _count_nans(samples: list[list[Array]]) -> int:
    return sum(int(np.isnan(array).sum()) for sample in samples for array in sample)
