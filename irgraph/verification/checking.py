"""Running an artifact and its reference on the same inputs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from irgraph.errors import RunError, UsageError
from irgraph.frontends.ir import IRFrontend
from irgraph.ir.evaluation import Feed, bind_inputs, run
from irgraph.ir.types import Array
from irgraph.stages import Reference
from irgraph.verification import sampling
from irgraph.verification.boundary import Boundary
from irgraph.verification.comparison import TOLERANCE, as_held, largest_error
from irgraph.verification.criteria import criterion_for
from irgraph.verification.endless import ending_samples, loops_end
from irgraph.verification.locating import Investigation
from irgraph.verification.realistic import padded_inputs, scaled_inputs
from irgraph.verification.report import Check, Fault, Report, failure
from irgraph.verification.rounding import RoundingNoise
from irgraph.verification.samples import in_unit_interval, inputs_like, seeded_samples
from irgraph.verification.subject import Subject

_IR = "the unoptimised IR"

# An output that moves by less than this many tolerances would pass with its input ignored.
_SENSITIVITY = 10


def verify(
    subject: Subject, inputs: Sequence[Feed], seed: int, tolerance: float | None = None
) -> Report:
    """Compare on `inputs`, or on seeded ones if there are none. Raises `VerificationError`."""
    if tolerance is not None and not 0 <= tolerance < 1:
        raise UsageError(
            f"the tolerance is a share from 0 to below 1, such as 1e-3, not {tolerance}"
        )
    return _Verification(subject, tolerance).run(inputs, seed)


class _Trial(NamedTuple):
    inputs: list[Array]
    expected: list[Array]
    remark: str = ""


class _Verification:
    """Arrays here are in the source's axis order; `Boundary` converts for the artifact."""

    def __init__(self, subject: Subject, tolerance: float | None) -> None:
        self._subject = subject
        self._lifted = subject.lifted
        self._boundary = Boundary.of(subject.lifted, subject.pipeline)
        if len(subject.lowered.outputs) != (count := len(subject.lifted.outputs)):
            raise RunError(f"the passes leave {len(subject.lowered.outputs)} of {count} outputs")
        self._criteria = [criterion_for(subject, index, tolerance) for index in range(count)]
        self._sampled = sampling.sampled_outputs(subject.lifted)
        self._warnings: dict[str, None] = {}
        source = subject.source
        self._reference: Reference | None = source.frontend.reference(
            source.model, source.options, subject.lifted
        )
        if self._reference is None and not isinstance(source.frontend, IRFrontend):
            self._fall_back("no installed framework reads this model as its writer did")

    def run(self, given: Sequence[Feed], seed: int) -> Report:
        if given:
            inputs = bind_inputs(self._subject.lowered, given)
            trials = self._trials([self._boundary.source_inputs(inputs)])
        else:
            trials = self._seeded_trials(seed)
        if _count_nans(trials):
            self._warnings["the reference gives NaNs, which prove nothing; try real inputs"] = None
        found = [self._run_artifact(trial.inputs) for trial in trials]
        checks = list(map(self._checks, trials, found))
        checks[0] += self._distribution_checks(trials[0])
        wrong = [
            (at, check) for at, group in enumerate(checks) for check in group if not check.passes
        ]
        if not wrong:
            at = max((i for i, trial in enumerate(trials) if trial.remark == "scaled"), default=0)
            self._check_sensitivity(trials[at].inputs, found[at], seed)
        report = Report(
            self._subject.target,
            self._reference.description if self._reference else _IR,
            max((criterion.tolerance for criterion in self._criteria), default=TOLERANCE),
            tuple(check for group in checks for check in group),
            tuple(self._warnings),
        )
        for at, check in wrong[:1]:
            raise failure(report, self._locate(trials[at], found[at], check))
        return report

    def _locate(self, trial: _Trial, found: list[Array], check: Check) -> Fault:
        index = self._lifted.output_names.index(check.output)
        if index in self._sampled:
            return Fault("compilation", None, "random numbers cannot be compared layer by layer")
        spreads = partial(RoundingNoise(self._lifted, trial.inputs).spreads, index)

        def measure(outputs: list[Array], expected: list[Array]) -> float:
            return self._criteria[index].judge(outputs[index], expected[index], spreads).error

        search = Investigation(
            self._subject, self._boundary, trial.inputs, check.tolerance, measure
        )
        return search.locate(self._reference, trial.expected, found)

    def _seeded_trials(self, seed: int) -> list[_Trial]:
        samples = ending_samples(self._lifted, seeded_samples(self._lifted, seed))
        trials = self._trials(samples)
        if _count_nans(trials):
            within_one = [list(map(in_unit_interval, sample)) for sample in samples]
            tamer = self._trials(ending_samples(self._lifted, within_one))
            trials = min(trials, tamer, key=_count_nans)
        realistic = {
            "scaled": scaled_inputs(self._lifted, trials[0].inputs, seed),
            "padded": padded_inputs(self._lifted, trials[-1].inputs),
        }
        for remark, inputs in realistic.items():
            # These are guesses, so they count only if the model is defined on them.
            with suppress(RunError):
                if inputs is not None and loops_end(self._lifted, inputs):
                    trial = _Trial(inputs, self._expected(inputs), remark)
                    trials += [] if _count_nans([trial]) else [trial]
        return trials

    def _trials(self, samples: list[list[Array]]) -> list[_Trial]:
        try:
            return [_Trial(sample, self._expected(sample)) for sample in samples]
        except RunError as error:
            if self._reference is None:
                raise
            self._fall_back(str(error))
            return self._trials(samples)

    def _expected(self, inputs: list[Array]) -> list[Array]:
        if self._reference is None:
            return run(self._lifted, inputs, {})
        return list(map(as_held, self._reference.run(inputs)))

    def _fall_back(self, reason: str) -> None:
        self._reference = None
        self._warnings[f"the frontend was not checked: {reason}"] = None

    def _run_artifact(self, sample: list[Array]) -> list[Array]:
        # The artifact may take float32 where the source takes half precision.
        inputs = bind_inputs(self._subject.lowered, self._boundary.target_inputs(sample))
        outputs = self._subject.artifact.run(inputs)
        if len(outputs) != len(self._lifted.outputs):
            raise RunError(
                f"{self._subject.target} gives {len(outputs)} outputs, unlike the source"
            )
        return self._boundary.source_outputs(outputs)

    def _distribution_checks(self, trial: _Trial) -> list[Check]:
        if not self._sampled:
            return []
        found = sampling.draw(partial(self._run_artifact, trial.inputs), self._sampled)
        source = partial(self._expected, trial.inputs)
        if self._reference and sampling.is_constant(sampling.draw(source, self._sampled, runs=3)):
            self._warnings[f"the source repeats its numbers, so {_IR} gave the distribution"] = None
            source = partial(run, self._lifted, trial.inputs, {})
        expected = sampling.draw(source, self._sampled)
        checks = []
        for index in self._sampled:
            name, tolerance = self._lifted.output_names[index], self._criteria[index].tolerance
            difference = sampling.compare_draws(found[index], expected[index], tolerance)
            checks.append(Check(self._label(trial), name, difference, tolerance))
            self._warnings[
                f"output {name} is random, so only its distribution on one input was compared; "
                "to compare numbers, select an output before the sampling or an input after it"
            ] = None
        return checks

    def _label(self, trial: _Trial) -> str:
        arrays = self._boundary.target_inputs(trial.inputs)
        given = zip(self._lifted.input_names, arrays, strict=True)
        shapes = " ".join(f"{name}[{','.join(map(str, x.shape))}]" for name, x in given)
        return f"{shapes or 'no inputs'} {trial.remark}".rstrip()

    def _checks(self, trial: _Trial, found: list[Array]) -> list[Check]:
        label = self._label(trial)
        noise = RoundingNoise(self._lifted, trial.inputs)
        checks = []
        for index, name in enumerate(self._lifted.output_names):
            if index in self._sampled:
                continue
            criterion, spreads = self._criteria[index], partial(noise.spreads, index)
            difference = criterion.judge(found[index], trial.expected[index], spreads)
            checks.append(Check(label, name, difference, criterion.tolerance))
        return checks

    def _check_sensitivity(self, sample: list[Array], outputs: list[Array], seed: int) -> None:
        other = inputs_like(self._lifted, sample, seed)
        if not loops_end(self._lifted, other):
            return
        try:
            changed = self._run_artifact(other)
        except RunError:
            return  # Seeded inputs need not suit a model that was given real ones.
        names = self._lifted.output_names
        for name, criterion, old, new in zip(names, self._criteria, outputs, changed, strict=True):
            least = max(_SENSITIVITY * TOLERANCE, criterion.tolerance)
            if old.size and largest_error([new], [old]) < least:
                self._warnings[
                    f"output {name} hardly depends on the input, so agreement proves little; "
                    "verify on real inputs, or select an earlier layer as the output"
                ] = None


def _count_nans(trials: list[_Trial]) -> int:
    floats = (y for trial in trials for y in trial.expected if y.dtype.kind == "f")
    return sum(int(np.isnan(array).sum()) for array in floats)
