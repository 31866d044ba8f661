"""The model, its subgraphs, operators and signatures."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from irgraph.errors import ModelError
from irgraph.formats.untrusted import reporting_damage
from irgraph.frontends.tflite.files import schema
from irgraph.frontends.tflite.files.metadata import read_metadata
from irgraph.frontends.tflite.files.tables import Table, pick
from irgraph.frontends.tflite.files.tensors import Span, read_tensors
from irgraph.frontends.tflite.model.records import Model, Operator, Signature, Subgraph, TensorInfo
from irgraph.ir.tensors import MappedFile

_VERSION = 3


def read_model(path: Path) -> Model:
    file = MappedFile(path)
    with reporting_damage("the file", TypeError, struct.error):
        root = Table.root(file.view(0, file.size))
        if (version := root.number(0)) != _VERSION:
            raise ModelError(f"its schema has the version {version}; only {_VERSION} is known")
        types = list(map(_operator_type, root.tables(1)))
        buffers = [_stored(file, buffer, 0, 1) for buffer in root.tables(4)]
        graphs = root.tables(2)
        subgraphs = [_subgraph(graph, file, buffers, types, len(graphs)) for graph in graphs]
        pick(subgraphs, 0, "subgraph")
        signatures = {each.text(2): _signature(each, subgraphs) for each in root.tables(7)}
        entries = {each.text(0): pick(buffers, each.number(1), "buffer") for each in root.tables(6)}
        described = entries.get("TFLITE_METADATA")
        metadata = read_metadata(path, file.view(*described)) if described else {}
        return Model(path.stem, root.text(3).rstrip("."), subgraphs, signatures, metadata)


def _operator_type(code: Table) -> str:
    number: int = max(code.number(0, "b"), code.number(3))  # The first field is the older one.
    if number >= len(schema.BUILTINS):
        return f"builtin {number}"
    if schema.BUILTINS[number] != "CUSTOM":
        return schema.BUILTINS[number]
    return f"custom {name}" if (name := code.text(1)) in schema.BUILTINS else name


def _stored(file: MappedFile, table: Table, inside: int, outside: int) -> Span:
    """Bytes that are a vector or, in a model above 2 GB, lie after the flatbuffer."""
    after = table.number(outside, "q"), table.number(outside + 1, "q")
    start, length = after if after[0] > 1 else table.span(inside)
    if start + length > file.size:
        raise ValueError(f"it has {file.size} bytes, but declares data up to {start + length}")
    return start, length


def _subgraph(
    graph: Table, file: MappedFile, buffers: Sequence[Span], types: Sequence[str], count: int
) -> Subgraph:
    tensors = read_tensors(graph.tables(0), file, buffers)

    def listed(table: Table, field: int) -> tuple[TensorInfo, ...]:
        return tuple(pick(tensors, index, "tensor") for index in table.integers(field))

    def operator(table: Table) -> Operator:
        type = pick(types, table.number(0), "operator code")
        inputs = (None if at == -1 else pick(tensors, at, "tensor") for at in table.integers(1))
        options, has_more = _options(table, type)
        called = (index for name, index in options.items() if name.endswith("subgraph"))
        start, length = _stored(file, table, 5, 9)
        table.budget.spend(length)
        return Operator(
            type,
            tuple(inputs),
            listed(table, 2),
            listed(table, 8),
            SimpleNamespace(**options),
            has_more,
            bytes(file.view(start, length)) if length else b"",
            tuple(pick(range(count), index, "subgraph") for index in called),
        )

    operators = list(map(operator, graph.tables(3)))
    return Subgraph(tensors, listed(graph, 1), listed(graph, 2), operators)


def _options(operator: Table, type: str) -> tuple[dict[str, Any], bool]:
    """The fields by name, and whether the file has others, from a newer schema."""
    number, fields = schema.OPTIONS.get(type, (None, []))
    union = 11 if number and number >= schema.SECOND_UNION else 3
    # Like TFLite, take a table of another kind for none.
    is_own = number is None or operator.number(union, "b") == number % schema.SECOND_UNION
    table = operator.table(union + 1) if is_own else None
    options = {}
    for position, field in enumerate(fields):
        name, _, declared = field.partition(":")
        kind, _, default = declared.partition("=")
        if kind:
            options[name] = _option(table, position, kind, int(default or 0))
    return options, table is not None and table.has_fields_from(len(fields))


def _option(table: Table | None, field: int, kind: str, default: int) -> Any:
    if kind == "s":
        return table.text(field) if table else ""
    if kind == "I":
        return table.integers(field) if table else ()
    if kind == "F":
        return table.array(field, "<f4") if table else ()
    return table.number(field, kind, default) if table else default


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    index = table.number(4)
    tensors = pick(subgraphs, index, "subgraph").tensors
    inputs, outputs = (
        {each.text(0): pick(tensors, each.number(1), "tensor") for each in table.tables(field)}
        for field in (0, 1)
    )
    return Signature(index, inputs, outputs)
