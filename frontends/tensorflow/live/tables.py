"""The lookup tables that a live function captures, written into its graph as a file has them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

_READS = ("LookupTableFindV2", "LookupTableSizeV2")


def embed_tables(graph_def: Any, handles: Mapping[str, Any]) -> None:
    """Turn the placeholder of each handle into a table with the entries that it has now.

    It stays as it is unless the handle is a table of scalars, and the graph changes no table.
    """
    import tensorflow as tf

    bodies = graph_def.node, *(function.node_def for function in graph_def.library.function)
    uses = [node for body in bodies for node in body if node.op.startswith("LookupTable")]
    if any(node.op not in _READS for node in uses):
        return
    types = {(n.attr["Tin"].type, n.attr["Tout"].type) for n in uses if "Tin" in n.attr}
    for name, handle in handles.items():
        if entries := _entries(tf, handle, types):
            with tf.Graph().as_default() as graph, graph.name_scope(f"{name}/"):
                keys, values = (tf.constant(each.numpy(), each.dtype) for each in entries)
                table = tf.raw_ops.HashTableV2(
                    key_dtype=keys.dtype, value_dtype=values.dtype, name=f"{name}/"
                )
                tf.raw_ops.LookupTableImportV2(table_handle=table, keys=keys, values=values)
            graph_def.node.remove(next(node for node in graph_def.node if node.name == name))
            graph_def.node.extend(graph.as_graph_def().node)


def _entries(tf: Any, handle: Any, types: Iterable[tuple[int, int]]) -> tuple[Any, Any] | None:
    for pair in types:
        key, value = map(tf.as_dtype, pair)
        with suppress(tf.errors.OpError), tf.init_scope():
            # A handle does not tell its types. A search checks them, and an export does not.
            tf.raw_ops.LookupTableFindV2(
                table_handle=handle, keys=tf.zeros([0], key), default_value=tf.zeros([], value)
            )
            keys, values = tf.raw_ops.LookupTableExportV2(
                table_handle=handle, Tkeys=key, Tvalues=value
            )
            return (keys, values) if keys.shape.rank == values.shape.rank == 1 else None
    return None
