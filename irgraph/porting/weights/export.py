"""From a source and the user's rules to a file of weights."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from irgraph.errors import UsageError
from irgraph.loading import Source
from irgraph.options import LoadKeywords
from irgraph.output import protecting, staged_file
from irgraph.plugins import Plugin
from irgraph.porting.errors import AmbiguousOrderError, PortError
from irgraph.porting.weights.entries import Entry
from irgraph.porting.weights.flattening import doubting_flattened
from irgraph.porting.weights.frameworks import FRAMEWORKS
from irgraph.porting.weights.like import require_like
from irgraph.porting.weights.readings import Reading, readings_of
from irgraph.porting.weights.rules import Rules
from irgraph.porting.weights.rules_file import read_rules
from irgraph.porting.weights.table import Row, WeightTable
from irgraph.porting.weights.writers import writer_for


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
    table = _first_table(readings_of(source, chosen), chosen, to)
    if like_file:
        require_like(table.tensors, like_file)
    if output and write:
        if like_file and output.exists() and output.samefile(like_file):
            raise UsageError(f"{output} is the file to compare with; choose another output")
        with protecting(source.files), staged_file(output) as draft:
            write(draft, table.tensors)
    return table


def _first_table(readings: Iterable[Reading], rules: Rules, to: str) -> WeightTable:
    """The rules may be meant for any reading. If none works, the one that got furthest is told."""
    errors = []
    for reading in readings:
        try:
            return _tabulate(reading, rules, to)
        except PortError as error:
            errors.append(error)
    raise next((e for e in reversed(errors) if isinstance(e, AmbiguousOrderError)), errors[0])


def _tabulate(reading: Reading, rules: Rules, to: str) -> WeightTable:
    entries = reading.entries
    sources = [entry.source for entry in entries]
    skipped = rules.skipped([*sources, *reading.training_state, *reading.averages.values()])
    left_out = [each.source for each in entries if each.stored and each.source in skipped]
    entries = [each for each in entries if each.source not in skipped]
    layers = {each.layer for each in entries if each.stored}
    entries = rules.reorder([each for each in entries if each.layer in layers])
    if not entries:
        raise PortError("there are no weights to write")
    if reading.why_no_graph:
        entries = doubting_flattened(entries)
    _require_no_doubt(entries, reading.why_no_graph)
    framework = FRAMEWORKS[to]
    entries = framework.convert(rules.select(entries))
    rows = (
        Row(
            reading.averages.get(entry.source, entry.source) if entry.stored else "",
            name.replace("/", framework.separator),
            entry.order,
            entry.data,
        )
        for entry, name in zip(entries, rules.rename([e.name for e in entries]), strict=True)
    )
    note = reading.why_no_graph and f"The orders come from the names: {reading.why_no_graph}."
    note = "\n".join(filter(None, (note, reading.remark)))
    return WeightTable(_distinct(rows), (*dict.fromkeys(left_out), *reading.training_state), note)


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
