"""The ways to read a source's weights: by its graph, by their names, or by a part of the graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from irgraph.errors import IRGraphError, ModelError, UnsupportedError, UsageError
from irgraph.formats.moving_averages import ADVICE, FACT
from irgraph.ir.tensors import Tensor
from irgraph.loading import Source
from irgraph.options import LoadOptions
from irgraph.porting.errors import PortError
from irgraph.porting.weights import by_graph, by_name
from irgraph.porting.weights.entries import Entry
from irgraph.porting.weights.rules import Rules
from irgraph.porting.weights.training_state import moving_averages, training_state

_FOR_NAMES = ("weights", "moving_averages")


@dataclass(frozen=True)
class Reading:
    """The tensors of a source, each in the target's order."""

    entries: list[Entry]
    training_state: list[str] = field(default_factory=list)
    averages: Mapping[str, str] = field(default_factory=dict)
    """The stored names of the tensors that stand in for others."""
    why_no_graph: str = ""
    remark: str = ""


def readings_of(source: Source, rules: Rules) -> Iterator[Reading]:
    """The whole graph. Failing that, the stored names, and then the part that compiles."""
    if rules.moving_averages:
        if source.options.moving_averages is False:
            raise UsageError(f"{rules.origin} asks for moving averages, and the options do not")
        if averaged := _averaged(source, rules.origin, "moving averages are no part of a graph"):
            source.options.allow_only(_FOR_NAMES, "moving averages, which are read by their names")
            yield averaged
            return
        source = replace(source, options=replace(source.options, moving_averages=True))
    try:
        yield Reading(by_graph.entries_of(source.lift()))
    except (ModelError, UnsupportedError) as error:
        why = str(error).partition("\n")[0].partition(";")[0].rstrip(":")
        if named := _named(source, why):
            yield named
        if isinstance(error, UnsupportedError) and (part := _ends_cut(source) or _gapped(source)):
            yield part
        elif not named:
            raise


def _named(source: Source, why: str) -> Reading | None:
    options = source.options
    # Options that ask something of the graph cannot be met by names.
    if replace(options, moving_averages=None) != LoadOptions():
        return None
    try:
        stored = source.frontend.stored_weights(source.model)
    except IRGraphError:
        return None
    if options.moving_averages:
        return _averaged(source, "the option", why)
    is_unsaid = options.moving_averages is None and moving_averages(stored)
    remark = f"The checkpoint also holds moving averages; {ADVICE}." if is_unsaid else ""
    return replace(_by_names(stored, why), remark=remark)


def _ends_cut(source: Source) -> Reading | None:
    """What cannot be compiled may lie before the first weight, or after the last."""
    for options in source.frontend.weighted_parts(source.model, source.options):
        try:
            graph = replace(source, options=options).lift()
        except IRGraphError:
            continue
        ends = f"from {', '.join(graph.input_names)} to {', '.join(graph.output_names)}"
        remark = f"The graph was read {ends}; the rest cannot be compiled, and holds no layer."
        return Reading(by_graph.entries_of(graph), remark=remark)
    return None


def _gapped(source: Source) -> Reading | None:
    try:
        graph = source.frontend._load_with_gaps(source.model, source.options)
        entries = graph and by_graph.entries_of(graph)
    except IRGraphError:
        return None
    remark = "Parts of the graph cannot be compiled; the orders come from the rest."
    return Reading(entries, remark=remark) if entries else None


def _averaged(source: Source, asker: str, why: str) -> Reading | None:
    """None if the averages have no names, so that only the graph can place them."""
    try:
        stored = source.frontend.stored_weights(source.options.weights or source.model)
    except UnsupportedError:
        stored = {}
    if not (averages := moving_averages(stored)):
        raw = replace(source.options, moving_averages=False)
        if FACT not in source.frontend.describe(source.model, raw).metadata:
            raise PortError(f"{asker} asks for moving averages, but the model holds none")
        return None
    reading = _by_names({name: stored[averages.get(name, name)] for name in stored}, why)
    originals = {average: name for name, average in averages.items()}
    unused = [originals.get(name, name) for name in reading.training_state]
    return replace(reading, training_state=unused, averages=averages)


def _by_names(stored: Mapping[str, Tensor], why: str) -> Reading:
    state = dict.fromkeys(training_state(stored))
    weights = {name: tensor for name, tensor in stored.items() if name not in state}
    return Reading(by_name.entries_of(weights), list(state), why_no_graph=why)
