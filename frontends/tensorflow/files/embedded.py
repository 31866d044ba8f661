"""A node that is stored by itself, as in a TFLite file."""

from __future__ import annotations

from dataclasses import replace
from typing import NoReturn

from irgraph.formats.untrusted import damaged
from irgraph.frontends.tensorflow.files.decoding import decode_graph
from irgraph.frontends.tensorflow.files.parsing import parse_message
from irgraph.frontends.tensorflow.model.nodes import TFNode


def read_node(data: bytes, name: str) -> TFNode:
    """From the bytes of a NodeDef. Raises `ValueError` if they are malformed."""
    graph = parse_message("GraphDef", b"")
    graph.node.append(parse_message("Node", data))
    (node,) = decode_graph(graph, _no_storage).nodes.values()
    return replace(node, name=name)


def _no_storage(*_: object) -> NoReturn:
    raise damaged("a node refers to data outside itself")
