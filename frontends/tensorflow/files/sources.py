"""Opening a GraphDef, a checkpoint or a SavedModel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from irgraph.errors import ModelError, UsageError
from irgraph.formats.moving_averages import average_keys
from irgraph.frontends.tensorflow.files.assets import asset_names
from irgraph.frontends.tensorflow.files.checkpoints import Checkpoint
from irgraph.frontends.tensorflow.files.decoding import Library, decode_graph, decode_shape
from irgraph.frontends.tensorflow.files.finding import Files, find_files, weights_prefix
from irgraph.frontends.tensorflow.files.parsing import Parsed, parse_file
from irgraph.frontends.tensorflow.files.variables import bind_variables
from irgraph.frontends.tensorflow.model.nodes import RANDOM_OP, TensorName
from irgraph.frontends.tensorflow.model.records import Signature, TFModel, by_key, choose_signature
from irgraph.options import LoadOptions

_FORMATS = {"GraphDef": "GraphDef", "MetaGraphDef": "checkpoint", "SavedModel": "SavedModel"}
CUTTING_OPTIONS = ("inputs", "outputs", "consts", "signature")


def open_path(model: Path, options: LoadOptions) -> TFModel:
    files = find_files(model)
    if files is None or files.graph is None:
        raise ModelError(
            f"{model} is a checkpoint with weights but no graph; put its .meta file beside it, or "
            f"give a GraphDef and --weights {model}"
        )
    return open_message(parse_file(files.graph), files, options)


def open_message(parsed: Parsed, files: Files, options: LoadOptions) -> TFModel:
    kind = _FORMATS[parsed.kind]
    tagged = ["tags"] if kind == "SavedModel" else []
    averaged = ["moving_averages"] if options.weights or files.checkpoint else []
    options.allow_only([*CUTTING_OPTIONS, "weights", *tagged, *averaged], f"a TensorFlow {kind}")
    meta_graph = parsed.message if kind == "checkpoint" else None
    if kind == "SavedModel":
        meta_graph = _choose_meta_graph(parsed.message.meta_graphs, options.tags)
    graph_def = parsed.message if meta_graph is None else meta_graph.graph_def
    signatures = {} if meta_graph is None else _signatures(meta_graph)
    version = "" if meta_graph is None else meta_graph.meta_info_def.tensorflow_version
    model = TFModel(
        kind,
        decode_graph(graph_def, parsed.storage),
        Library(graph_def, parsed.storage),
        signatures=signatures,
        signature=choose_signature(signatures, options.signature),
        path=files.graph.parent if files.graph and kind == "SavedModel" else files.graph,
        checkpoint=weights_prefix(options.weights) if options.weights else files.checkpoint,
        written_by=f"TensorFlow {version or _format_version(graph_def)}".strip(),
        producer=graph_def.versions.producer,
    )
    if kind == "SavedModel":
        model = replace(model, random_functions=tuple(random_functions(graph_def)))
    if meta_graph is not None and meta_graph.asset_file_def:
        model = replace(model, assets=asset_names(meta_graph, model.graph))
    if model.checkpoint is None:
        return model
    restore_op = "" if meta_graph is None else meta_graph.saver_def.restore_op_name
    restorer = TensorName.parse(restore_op).node
    stored = Checkpoint(model.checkpoint)
    bind = partial(bind_variables, model.graph, model.library, restorer)
    keys = average_keys(stored)
    variables = bind(stored)
    averages = bind({key: stored[average] for key, average in keys.items()}) if keys else {}
    if options.moving_averages and not averages:
        # A graph that was made for evaluation restores its weights from their averages itself.
        restored = bind({average: stored[average] for average in keys.values()})
        if set(restored) <= set(keys.values()):
            raise ModelError(
                f"{model.checkpoint} holds no moving averages of the graph's weights; "
                "leave out --moving-averages"
            )
    chosen = variables | averages if options.moving_averages else variables
    return replace(model, variables=chosen, averages=averages)


def random_functions(graph_def: Any) -> Iterator[str]:
    for function in graph_def.library.function:
        if any(map(RANDOM_OP.fullmatch, {node.op for node in function.node_def})):
            yield function.signature.name


def _format_version(graph_def: Any) -> str:
    producer = graph_def.versions.producer
    return f"(graph format {producer})" if producer else ""


def _choose_meta_graph(meta_graphs: Any, tags: tuple[str, ...]) -> Any:
    if not meta_graphs:
        raise ModelError("the SavedModel holds no graph")
    by_tags = {frozenset(each.meta_info_def.tags): each for each in meta_graphs}
    default = next(iter(by_tags)) if len(by_tags) == 1 else frozenset({"serve"})
    chosen = by_tags.get(frozenset(tags) or default)
    if chosen is None:
        choices = (" ".join(f"--tag {tag}" for tag in sorted(each)) for each in by_tags)
        problem = f"no graph has the tags {', '.join(tags)}" if tags else "there are several graphs"
        raise (UsageError if tags else ModelError)(f"{problem}; give {', or '.join(choices)}")
    return chosen


def _signatures(meta_graph: Any) -> dict[str, Signature]:
    def tensors(entries: Any) -> dict[str, TensorName]:
        return by_key({entry.key: TensorName.parse(entry.value.name) for entry in entries})

    return by_key(
        {
            entry.key: Signature(
                entry.key,
                tensors(entry.value.inputs),
                tensors(entry.value.outputs),
                {
                    each.key: decode_shape(each.value.tensor_shape)
                    for each in entry.value.inputs
                    if each.value.HasField("tensor_shape")
                },
            )
            for entry in meta_graph.signature_def
            if not entry.key.startswith("__saved_model_")
        }
    )
