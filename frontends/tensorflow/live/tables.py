"""The lookup tables that a live function captures, written into its graph as a file has them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

_READS = ("LookupTableFindV2", "LookupTableSizeV2")


def embed_table(graph_def: Any, name: str, handle: Any) -> None:
    """Turn the placeholder `name` into a table with the entries that `handle` has now.

    It stays as it is unless the handle is a table of scalars, and the graph changes no table.
    """
    import tensorflow as tf

    bodies = graph_def.node, *(function.node_def for function in graph_def.library.function)
    uses = [node for body in bodies for node in body if node.op.startswith("LookupTable")]
    if any(node.op not in _READS for node in uses):
        return
    for types in {(n.attr["Tin"].type, n.attr["Tout"].type) for n in uses if "Tin" in n.attr}:
        with suppress(tf.errors.OpError), tf.init_scope():
            # A handle does not tell its types. A search checks them, and an export does not.
            nothing, missing = (
                tf.zeros([0], tf.as_dtype(types[0])),
                tf.zeros([], tf.as_dtype(types[1])),
            )
            tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=nothing, default_value=missing)
            keys, values = tf.raw_ops.LookupTableExportV2(
                table_handle=handle, Tkeys=types[0], Tvalues=types[1]
            )
            if keys.shape.rank == values.shape.rank == 1:
                _replace(graph_def, name, keys.numpy(), values.numpy(), types)
            return


def _replace(graph_def: Any, name: str, keys: Any, values: Any, types: tuple[int, int]) -> None:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        table = tf.raw_ops.HashTableV2(key_dtype=types[0], value_dtype=types[1], name=name)
        with graph.name_scope(f"{name}/entries/"):
            tf.raw_ops.LookupTableImportV2(
                table_handle=table,
                keys=tf.constant(keys, types[0]),
                values=tf.constant(values, types[1]),
            )
    graph_def.node.remove(next(node for node in graph_def.node if node.name == name))
    graph_def.node.extend(graph.as_graph_def().node)
