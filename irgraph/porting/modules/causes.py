"""The likely cause of a difference between the module and the source."""

from __future__ import annotations

import math
from collections.abc import Iterator

from irgraph import ops
from irgraph.ir.axes import spatial_axes
from irgraph.porting.modules.checking import Mismatch
from irgraph.porting.modules.module_layers import ModuleSite
from irgraph.porting.modules.pairing import Pairing
from irgraph.porting.modules.sites import ACTIVATIONS, Flow
from irgraph.porting.modules.source_sites import SourceSite

_EPSILON_SLACK = 0.01  # Keras's ResNets have 1.001e-5 for 1e-5.


def likely_cause(mismatch: Mismatch, pairing: Pairing) -> str:
    """It starts with one word for its kind, such as "epsilon"."""
    return next(_causes(mismatch, pairing))


def _causes(mismatch: Mismatch, pairing: Pairing) -> Iterator[str]:
    site, partners, misplaced = mismatch.site, pairing.partners, pairing.misplaced
    for stranger in misplaced:
        if stranger in mismatch.ours.sites and stranger not in partners:
            yield f"structure: it comes after {stranger}, which no layer of the source fits"
    for lacking in sorted(set(mismatch.theirs.sites) - set(partners.values()), key=str):
        yield f"structure: in the source it comes after {lacking}, which the module lacks"
    for twin, other in partners.items():
        if site and twin.name == site.name and other.name != partners[site].name:
            names = f"{partners[site].name} and {other.name}"
            yield f"structure: {site.name} is used for both {names}, which share no weights"
    if site and mismatch.input_agrees:
        yield from _settings(site, partners[site])
        yield from _padding(site, partners[site], mismatch.input_shape)
    else:
        ours, theirs = (
            {s for s in f.steps if s in ACTIVATIONS} for f in (mismatch.ours, mismatch.theirs)
        )
        if ours != theirs:
            found, wanted = (", ".join(sorted(names)) or "none" for names in (ours, theirs))
            yield f"activation: before it the module has {found}, and the source {wanted}"
        if site in misplaced:
            yield "structure: it reads from other layers than its partner in the source does"
        if (
            _has(mismatch.ours, "pad")
            or _has(mismatch.theirs, "pool")
            or _has(mismatch.theirs, "pad")
        ):
            yield (
                "padding: of the pool or the pad before it. For an odd total, TensorFlow's "
                '"same" puts the extra cell at the end, and its averages leave padding out'
            )
    # An error may stay within the tolerance for a few layers.
    for earlier, source in partners.items():
        if earlier is site:
            break
        yield from _settings(earlier, source)
    if mismatch.input_agrees:
        yield "weights: its input agrees, so it flattens in another order, or has its own formula"
    if not mismatch.ours.sites:
        yield "preprocessing: the two models treat their inputs differently before this layer"
    if shared := mismatch.theirs.steps & {"clip", "elu", "gelu", "hard_sigmoid", "leaky_relu"}:
        yield f"activation: the parameters of the {min(shared)} before it may differ"
    if steps := ", ".join(sorted(mismatch.theirs.steps)):
        yield f"arithmetic: between the previous layers and here, the source has {steps}"
    if steps := ", ".join(sorted(mismatch.ours.steps)):
        yield f"arithmetic: between the previous layers and here, only the module has {steps}"
    yield "rounding: if the report's errors grow slowly, give a larger tolerance"


def _has(flow: Flow, word: str) -> bool:
    return any(word in step for step in flow.steps)


def _settings(site: ModuleSite, source: SourceSite) -> Iterator[str]:
    for name, found in site.settings.items():
        wanted = source.settings.get(name, found)
        if isinstance(found, float) and isinstance(wanted, float):
            if not math.isclose(found, wanted, rel_tol=_EPSILON_SLACK):
                yield f"{name}: {site.name} has {found:g}, and the source {wanted:g}"
        elif found != wanted:
            yield f"{name}: {site.name} has {found}, and the source {wanted}"


def _padding(site: ModuleSite, source: SourceSite, shape: tuple[int, ...]) -> Iterator[str]:
    op = source.node.op
    if not (isinstance(op, ops.Convolution) and site.kind.startswith("Conv")):
        return
    found = f"padding: {site.name} has padding={site.module.padding!r}"
    if isinstance(op, ops.ConvTranspose):
        cuts, extra = op.borders()
        yield f"{found}, and the source cuts {cuts} off, after an output padding of {extra}"
    else:
        pads = op.pads_for([shape[axis] for axis in spatial_axes(op.layout)])
        advice = "; use F.pad" if any(before != after for before, after in pads) else ""
        yield f"{found}, and the source pads its axes by {pads}{advice}"
