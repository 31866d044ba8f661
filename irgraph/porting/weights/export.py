"""From a source and the user's rules to a file of weights."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from irgraph.errors import IRGraphError, ModelError, UnsupportedError, UsageError
from irgraph.formats.moving_averages import ADVICE, FACT
from irgraph.ir.tensors import Tensor
from irgraph.loading import Source
from irgraph.options import LoadKeywords, LoadOptions
from irgraph.output import protecting, staged_file
from irgraph.plugins import Plugin
from irgraph.porting.errors import AmbiguousOrderError, PortError
from irgraph.porting.weights import by_graph, by_name
from irgraph.porting.weights.entries import Entry
from irgraph.porting.weights.flattening import doubting_flattened
from irgraph.porting.weights.frameworks import FRAMEWORKS
from irgraph.porting.weights.like import require_like
from irgraph.porting.weights.rules import Rules
from irgraph.porting.weights.rules_file import read_rules
from irgraph.porting.weights.table import Row, WeightTable
from irgraph.porting.weights.training_state import moving_averages, training_state
from irgraph.porting.weights.writers import writer_for

_FOR_NAMES = ("weights", "moving_averages")


def export_weights(
    model: object,
    path: str | os.PathLike[str] | None = None,
    *,
    to: Literal["torch", "chainer"] = "torch",
    rules: str | os.PathLike[str] | None = None,
    like: str | os.PathLike[str] | None = None,
    plugins: Plugin | Iterable[Plugin] = (),
    **options: Unpack[LoadKeywords],
) -> WeightTable:
    """Write a model's weights in another framework's names and orders, whole or not at all.

    `path` ends in .safetensors, .pth or .npz; without one, nothing is written. `rules` is a TOML
    file, and `like` one of the target's own weight files, whose names and shapes must result.
    """
    if to not in FRAMEWORKS:
        raise UsageError(f"weights go to {' or '.join(FRAMEWORKS)}, not to {to!r}")
    output, rules_file, like_file = (None if p is None else Path(p) for p in (path, rules, like))
    write = output and writer_for(output)
    chosen = read_rules(rules_file) if rules_file else Rules()
    source = Source.open(model, plugins, options)
    table = _first_table(_readings(source, chosen), chosen, to)
    if like_file:
        require_like(table.tensors, like_file)
    if output and write:
        if like_file and output.exists() and output.samefile(like_file):
            raise UsageError(f"{output} is the file to compare with; choose another output")
        with protecting(source.files), staged_file(output) as draft:
            write(draft, table.tensors)
    return table


@dataclass(frozen=True)
class _Contents:
    entries: list[Entry]
    training_state: list[str] = field(default_factory=list)
    averages: Mapping[str, str] = field(default_factory=dict)
    """The stored names of the tensors that stand in for others."""
    why_no_graph: str = ""
    remark: str = ""


def _first_table(readings: Iterable[_Contents], rules: Rules, to: str) -> WeightTable:
    """The rules may be meant for any reading. If none works, the one that got furthest is told."""
    errors = []
    for contents in readings:
        try:
            return _tabulate(contents, rules, to)
        except PortError as error:
            errors.append(error)
    raise next((e for e in reversed(errors) if isinstance(e, AmbiguousOrderError)), errors[0])


def _readings(source: Source, rules: Rules) -> Iterator[_Contents]:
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
        yield _Contents(by_graph.entries_of(source.lift()))
    except (ModelError, UnsupportedError) as error:
        why = str(error).partition("\n")[0].partition(";")[0].rstrip(":")
        if named := _named(source, why):
            yield named
        if isinstance(error, UnsupportedError) and (part := _ends_cut(source) or _gapped(source)):
            yield part
        elif not named:
            raise


def _named(source: Source, why: str) -> _Contents | None:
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


def _ends_cut(source: Source) -> _Contents | None:
    """What cannot be compiled may lie before the first weight, or after the last."""
    for options in source.frontend.weighted_parts(source.model, source.options):
        try:
            graph = replace(source, options=options).lift()
        except IRGraphError:
            continue
        ends = f"from {', '.join(graph.input_names)} to {', '.join(graph.output_names)}"
        remark = f"The graph was read {ends}; the rest cannot be compiled, and holds no layer."
        return _Contents(by_graph.entries_of(graph), remark=remark)
    return None


def _gapped(source: Source) -> _Contents | None:
    try:
        graph = source.frontend._load_with_gaps(source.model, source.options)
        entries = graph and by_graph.entries_of(graph)
    except IRGraphError:
        return None
    remark = "Parts of the graph cannot be compiled; the orders come from the rest."
    return _Contents(entries, remark=remark) if entries else None


def _averaged(source: Source, asker: str, why: str) -> _Contents | None:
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
    contents = _by_names({name: stored[averages.get(name, name)] for name in stored}, why)
    originals = {average: name for name, average in averages.items()}
    unused = [originals.get(name, name) for name in contents.training_state]
    return replace(contents, training_state=unused, averages=averages)


def _by_names(stored: Mapping[str, Tensor], why: str) -> _Contents:
    state = dict.fromkeys(training_state(stored))
    weights = {name: tensor for name, tensor in stored.items() if name not in state}
    return _Contents(by_name.entries_of(weights), list(state), why_no_graph=why)


def _tabulate(contents: _Contents, rules: Rules, to: str) -> WeightTable:
    entries = contents.entries
    sources = [entry.source for entry in entries]
    skipped = rules.skipped([*sources, *contents.training_state, *contents.averages.values()])
    left_out = [each.source for each in entries if each.stored and each.source in skipped]
    entries = [each for each in entries if each.source not in skipped]
    layers = {each.layer for each in entries if each.stored}
    entries = rules.reorder([each for each in entries if each.layer in layers])
    if not entries:
        raise PortError("there are no weights to write")
    if contents.why_no_graph:
        entries = doubting_flattened(entries)
    _require_no_doubt(entries, contents.why_no_graph)
    framework = FRAMEWORKS[to]
    entries = framework.convert(rules.select(entries))
    rows = (
        Row(
            contents.averages.get(entry.source, entry.source) if entry.stored else "",
            name.replace("/", framework.separator),
            entry.order,
            entry.data,
        )
        for entry, name in zip(entries, rules.rename([e.name for e in entries]), strict=True)
    )
    note = contents.why_no_graph and f"The orders come from the names: {contents.why_no_graph}."
    note = "\n".join(filter(None, (note, contents.remark)))
    return WeightTable(_distinct(rows), (*dict.fromkeys(left_out), *contents.training_state), note)


def _require_no_doubt(entries: Iterable[Entry], why_no_graph: str) -> None:
    doubts = dict.fromkeys(
        f"{entry.source} {list(entry.stored.shape)}: {entry.doubt}"
        for entry in entries
        if entry.stored and entry.doubt
    )
    if doubts:
        heading = "the order of these tensors is ambiguous"
        hint = "Give each an `order` rule, or `skip` it, in a rules file."
        raise AmbiguousOrderError.listing(heading, doubts, f"{hint}\n{why_no_graph}")


def _distinct(rows: Iterable[Row]) -> tuple[Row, ...]:
    """One row for each name. A layer that is called twice yields the same rows twice."""
    first: dict[str, Row] = {}
    problems = []
    for row in rows:
        earlier = first.setdefault(row.target, row)
        if row.target in ("", "__metadata__") or "\0" in row.target:
            problems.append(f"{row.source} would be named {row.target!r}, which no file can hold")
        elif earlier is not row and not _is_repeat(row, earlier):
            pair = " and ".join(each.source or "a neutral tensor" for each in (earlier, row))
            problems.append(f"{pair} would both be {row.target}")
    if problems:
        raise PortError.listing("names collide", problems, "Change the `rename` rules.")
    return tuple(first.values())


def _is_repeat(row: Row, earlier: Row) -> bool:
    return row.source == earlier.source and np.array_equal(
        row.tensor.load(), earlier.tensor.load(), equal_nan=True
    )
