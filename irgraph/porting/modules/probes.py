"""Further runs that exercise what an ordinary example does not: masks, floors and ceilings."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from irgraph import ops
from irgraph.errors import RunError
from irgraph.ir.graph import Value
from irgraph.ir.types import Array
from irgraph.porting.modules.checking import Check, Expectation, Mismatch, Outcome
from irgraph.porting.modules.loading import Loaded
from irgraph.porting.modules.module_layers import ModuleSite
from irgraph.porting.modules.module_sites import as_array
from irgraph.porting.modules.pairing import Pairing
from irgraph.porting.modules.sites import Flow, Producer

_GROSS_ERROR = 1e-2
"""Unusual inputs are less well conditioned, and what the probes look for is no matter of digits."""
_BOUNDING_STEPS = frozenset({"clip", "minimum", "maximum"})
_USUAL_BOUND = 6.0
_OVERSHOOT = 4


class Finding(NamedTuple):
    mismatch: Mismatch
    cause: str


class Prober:
    """For a module that agrees with the source on the example, as `outcome` says."""

    def __init__(
        self, pairing: Pairing, loaded: Loaded, expectation: Expectation, outcome: Outcome
    ) -> None:
        self._pairing, self._loaded, self._outcome = pairing, loaded, outcome
        self._example = replace(expectation, tolerance=max(expectation.tolerance, _GROSS_ERROR))
        self.notes: list[str] = []

    def first_finding(self) -> Finding | None:
        for subject, probe in ("padded inputs", self._padding), ("large values", self._bounds):
            try:
                if finding := next(probe(), None):
                    return finding
            except RunError as error:
                self.notes.append(f"not checked on {subject}: {error.__cause__ or error}")
        return None

    def _padding(self) -> Iterator[Finding]:
        """Pad the second half of each sequence, with what the source's mask looks for."""
        example = self._example
        inputs, padding = [x.clone() for x in example.model.inputs], None
        for x, value, layout in zip(
            inputs, example.source.graph.inputs, example.layouts, strict=True
        ):
            filler = _padding_value(value, as_array(x))
            if filler is not None and x.ndim > 1 and (length := x.shape[layout[1]]) > 1:
                padding = length, length // 2
                x.narrow(layout[1], length // 2, length - length // 2).fill_(filler)
        if padding:
            model = replace(example.model, inputs=inputs)
            padded = replace(example, model=model, padding=padding).evaluated()
            if found := self._news(Check(self._pairing, self._loaded, padded, layers=False).run()):
                cause = "the two agree on the example, but not on sequences that end in padding"
                yield Finding(found, f"mask: {cause}")

    def _bounds(self) -> Iterator[Finding]:
        """Enlarge what goes into a clip. Each layer starts afresh, so errors do not add up."""
        example, bounded = self._example, self._bounded()
        if not bounded:
            return
        results: dict[ModuleSite, Array] = {}
        example.model.run(self._pairing.sites, lambda s, _, y: results.update({s: y.copy()}))
        ends = {value for _, value, _ in self._outcome.ends.values()}
        values = {s: value for s, value in self._outcome.values.items() if value not in ends}
        clips = (node.op for node in example.source.graph if isinstance(node.op, ops.Clip))
        limits = [abs(bound) for op in clips for bound in (op.low, op.high) if abs(bound) < 1e4]
        reach = _OVERSHOOT * max([_USUAL_BOUND, *limits])

        def factor(producer: Producer, array: Array, sign: int) -> float:
            largest = float(np.abs(array).max(initial=0))
            is_free = producer in bounded and array.dtype.kind == "f" and 0 < largest < math.inf
            return sign * max(reach / largest, 1) if is_free else 1

        for sign in (1, -1):
            factors = {site: factor(site, results[site], sign) for site in values}
            inputs = [
                x * factor(at, as_array(x), sign) if x.is_floating_point() else x
                for at, x in enumerate(example.model.inputs)
            ]
            theirs = {value: example.numbers[value] * factors[s] for s, value in values.items()}
            large = replace(example, model=replace(example.model, inputs=inputs)).evaluated(theirs)
            ours = {site: results[site] * factors[site] for site in values}
            if found := self._news(Check(self._pairing, self._loaded, large).run(ours)):
                cause = (
                    f"the two agree on the example, but not on values as large as {reach:g}: "
                    "before it one has a ceiling or floor, as in ReLU6, that the other lacks"
                )
                yield Finding(found, f"activation: {cause}")

    def _bounded(self) -> set[Producer]:
        """The inputs and the module's layers whose results are clipped, in either model."""

        def producers(flows: list[Flow]) -> set[Producer]:
            return {p for flow in flows if flow.steps & _BOUNDING_STEPS for p in flow.producers}

        model, source = self._example.model, self._example.source
        either = producers([*(site.feed for site in model.sites), *model.output_flows])
        either |= producers(list(source.flows.values()))
        sites = (
            site
            for site, partner in self._pairing.partners.items()
            if {site.whole or site, partner} & either
            # The first has bounds of its own, and the second is not what the source's layer gives.
            and not isinstance(partner.node.op, ops.Recurrent)
            and site not in self._loaded.moved_biases
        )
        return {*sites, *(place for place in either if isinstance(place, int))}

    def _news(self, probed: Outcome) -> Mismatch | None:
        known = {each.name for each in self._outcome.unconfirmed}
        fresh = (each for each in probed.unconfirmed if each.name not in known)
        return probed.mismatch or next(fresh, None)


def _padding_value(value: Value, example: Array) -> float | None:
    """What the source compares this input with, or else 0 for tokens and for a mask of ones."""
    forms = [value, *(user.result for user in value.users if isinstance(user.op, ops.Cast))]
    for user in (user for form in forms for user in form.users):
        if isinstance(user.op, ops.Equal):
            for constant in (operand.producer(ops.Constant) for operand in user.op.operands):
                if constant and constant.data.size == 1:
                    return float(constant.data.load().item())
    is_tokens = example.dtype.kind in "ib" and example.ndim == 2
    return 0 if is_tokens or (example == 1).all() else None
