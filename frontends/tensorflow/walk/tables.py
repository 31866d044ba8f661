"""Hash tables. What fills one when the model is loaded is found, and becomes constants."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from irgraph import ops
from irgraph.errors import ModelError, UnsupportedError
from irgraph.formulas.indexing import look_up
from irgraph.frontends.common.traversal import reachable
from irgraph.frontends.tensorflow.files.assets import read_columns
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.frontends.tensorflow.scopes import calls
from irgraph.frontends.tensorflow.scopes.scope import (
    DEAD,
    Failed,
    HashTable,
    Item,
    Route,
    Scope,
    Steps,
    failures_among,
)
from irgraph.ir.types import Array, DType

_FILLS = frozenset(
    name + version
    for name in ("InitializeTable", "InitializeTableFromTextFile", "LookupTableImport")
    for version in ("", "V2")
)


def _create(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    yield from ()
    dtypes = node.attributes["key_dtype"], node.attributes["value_dtype"]
    if not all(isinstance(dtype, DType) for dtype in dtypes) or dtypes[0].is_float:
        raise UnsupportedError(f"a table from {dtypes[0]} to {dtypes[1]} is not supported")
    return HashTable(*dtypes)


def _use(scope: Scope, node: TFNode, port: int) -> Steps[Item]:
    inputs = []
    for tensor in node.inputs:
        if (item := (yield scope, tensor)) is DEAD:
            return DEAD
        inputs.append(item)
    if failures := failures_among(inputs):
        return Failed(failures)
    table, b = inputs[0], scope.b
    if not isinstance(table, HashTable):
        raise UnsupportedError("its table is not a part of the graph; save it as a SavedModel")
    if table.entries is None:
        table.entries = yield from _entries(scope, table)
    keys, values = table.entries
    if node.op.startswith("LookupTableSize"):
        return b.constant(len(np.unique(keys)), DType.I64)
    x, missing = map(scope.value, inputs[1:])
    return look_up(b, x, keys, b.constant(values, table.value_dtype), b.reshape(missing, ()))


def _entries(user: Scope, table: HashTable) -> Steps[tuple[Array, Array]]:
    root = next((scope for scope in user.walk.entered if not scope.depth), user)
    for scope, node in _fills(root):
        if (yield scope, node.inputs[0]) is not table:
            continue
        arrays = []
        for tensor in node.inputs[1:]:
            item = yield scope, tensor
            array = None if isinstance(item, Failed) else ops.constant_array(scope.value(item))
            if array is None:
                raise UnsupportedError(f"{node} fills its table with what is not constant")
            arrays.append(array.ravel())
        if "TextFile" in node.op:
            dtypes = table.key_dtype, table.value_dtype
            return read_columns(scope.walk.model, arrays[0].item(), node.attributes, dtypes)
        if len(arrays[0]) != len(arrays[1]):
            raise ModelError(f"{node} has {len(arrays[0])} keys and {len(arrays[1])} values")
        return arrays[0], arrays[1]
    raise UnsupportedError("nothing in the graph fills its table; freezing may have dropped that")


def _fills(root: Scope) -> Iterator[tuple[Scope, TFNode]]:
    """The nodes that fill a table, in the graph and in the functions that it calls."""
    library = root.walk.model.library

    def inside(node: TFNode) -> list[TFNode]:
        name = calls.callee_name(node, library)
        return list(library[name].nodes.values()) if name in library and name else []

    pending = [root]
    for scope in pending:
        for node in scope.function.nodes.values():
            if node.op in _FILLS:
                yield scope, node
            elif any(each.op in _FILLS for each in reachable(inside(node), inside)):
                name = calls.callee_name(node, library) or ""
                pending.append(calls.enter(scope, node, name, node.inputs))


ROUTES: dict[str, Route] = {
    name + version: route
    for name, route in {
        "HashTable": _create,
        "LookupTableFind": _use,
        "LookupTableSize": _use,
    }.items()
    for version in ("", "V2")
}
