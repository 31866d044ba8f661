"""The source model, running on TensorFlow itself."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from irgraph.formats.text import decode_text
from irgraph.frontends.common.frameworks import import_framework, running_foreign_code
from irgraph.frontends.tensorflow.files.finding import Files, find_files
from irgraph.frontends.tensorflow.files.parsing import kind_of
from irgraph.frontends.tensorflow.files.sources import open_path
from irgraph.frontends.tensorflow.live import reading
from irgraph.frontends.tensorflow.live.safe_graphs import safe_part
from irgraph.frontends.tensorflow.model.nodes import VARIABLE_OPS, TensorName
from irgraph.frontends.tensorflow.model.records import Signature, TFModel
from irgraph.frontends.tensorflow.walk.state import state_names
from irgraph.ir.graph import Graph
from irgraph.ir.types import Array
from irgraph.options import LoadOptions
from irgraph.stages import Reference


def open_reference(model: Any, options: LoadOptions, graph: Graph) -> Reference | None:
    """None if TensorFlow is not installed."""
    try:
        tf = import_framework("tensorflow")
    except ImportError:
        return None
    return _TensorFlowReference(tf, model, options, graph)


class _TensorFlowReference:
    """Every kind of model runs as a graph in a session of its own, so a live one is only read."""

    def __init__(self, tf: Any, source: Any, options: LoadOptions, graph: Graph) -> None:
        self._tf = tf
        self._source = source
        self._options = options
        self._graph = graph

    @property
    def description(self) -> str:
        return f"TensorFlow {self._tf.__version__}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with running_foreign_code(f"{self.description} cannot run the model"):
            graph_def, names = self._meta_graph.graph_def, self._graph.output_names
            names = names[: len(names) - len(self._graph.states)]
            tensors = self._tensors(graph_def, names, self._signature.outputs)
            if len(tensors) < len(names) or not self._can_feed(graph_def):
                graph_def = self._inlined
                tensors = self._tensors(graph_def, names, self._signature.outputs)
            return self._fetch(graph_def, inputs, [tensors[name] for name in names])

    def intermediates(self, inputs: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        with running_foreign_code(f"{self.description} cannot show inner values"):
            tensors = self._tensors(self._inlined, names, {})
            arrays = self._fetch(self._inlined, inputs, list(tensors.values()))
            return dict(zip(tensors, arrays, strict=False))

    @cached_property
    def _model(self) -> TFModel:
        read = open_path if isinstance(self._source, Path) else reading.open_live
        return read(self._source, self._options)

    @property
    def _signature(self) -> Signature:
        return self._model.signature or Signature("", {}, {})

    @cached_property
    def _meta_graph(self) -> Any:
        """The model as TensorFlow's own parser reads it."""
        meta_graph = self._tf.compat.v1.MetaGraphDef()
        if not isinstance(self._source, Path):
            graph_def = reading.as_graph_def(self._source)
            if graph_def is None:
                graph_def = reading.concrete_function(
                    self._source, self._options
                ).graph.as_graph_def()
            meta_graph.graph_def.ParseFromString(graph_def.SerializeToString())
            return meta_graph
        path = (find_files(self._source) or Files(None, None)).graph or self._source
        kind = kind_of(path)
        if kind != "SavedModel":
            _parse(path, meta_graph.graph_def if kind == "GraphDef" else meta_graph)
            return meta_graph
        saved = import_module("tensorflow.core.protobuf.saved_model_pb2").SavedModel()
        _parse(path, saved)
        tags = set(self._options.tags or ["serve"])
        tagged = (each for each in saved.meta_graphs if set(each.meta_info_def.tags) == tags)
        return next(tagged, saved.meta_graphs[0])

    @cached_property
    def _inlined(self) -> Any:
        """The graph with its calls opened, since a session cannot reach into a function."""
        if not self._meta_graph.graph_def.library.function:
            return self._meta_graph.graph_def
        meta_graph = self._tf.compat.v1.MetaGraphDef(graph_def=self._meta_graph.graph_def)
        for function in meta_graph.graph_def.library.function:
            # The saver stays a call, which is the form in which `safe_part` accepts it.
            function.attr["_noinline"].b = any(n.op == "RestoreV2" for n in function.node_def)
        kept = meta_graph.collection_def["train_op"].node_list.value
        kept.extend(node.name for node in meta_graph.graph_def.node)
        config = self._tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.optimizers.append("function")
        config.graph_options.rewrite_options.min_graph_nodes = -1
        optimizer = import_module("tensorflow.python.grappler.tf_optimizer")
        return optimizer.OptimizeGraph(config, meta_graph)

    def _tensors(
        self, graph_def: Any, names: Sequence[str], keys: Mapping[str, TensorName]
    ) -> dict[str, TensorName]:
        """Those that are found, by a signature's key, in full, or without the calls around them."""
        nodes = {node.name for node in graph_def.node}
        found = {}
        for name in names:
            node, port = keys.get(name) or TensorName.parse(name)
            inner = [node] if node in nodes else [n for n in nodes if n.endswith(f"Call/{node}")]
            if len(inner) == 1:
                found[name] = TensorName(inner[0], port)
        return found

    @property
    def _own_inputs(self) -> list[str]:
        return [name for name in self._graph.input_names if name not in self._graph.states]

    def _can_feed(self, graph_def: Any) -> bool:
        names = [*self._own_inputs, *self._options.consts]
        return len(self._tensors(graph_def, names, self._signature.inputs)) == len(names)

    def _fetch(
        self, graph_def: Any, inputs: Sequence[Array], wanted: Sequence[TensorName]
    ) -> list[Array]:
        """The wanted tensors, and then what each state's variable holds after the run."""
        names = [*self._own_inputs, *self._options.consts]
        tensors = self._tensors(graph_def, names, self._signature.inputs)
        given = dict(zip(self._graph.input_names, inputs, strict=True))
        cuts = {tensors[name]: given[name] for name in self._own_inputs}
        node_of = {state_names(self._model, node)[0]: node for node in self._model.variables}
        states = {node_of[name]: given[name] for name in self._graph.states}
        dtypes = {tensor: self._tf.as_dtype(x.dtype).as_datatype_enum for tensor, x in cuts.items()}
        saver = self._meta_graph.saver_def if self._restores else None
        part, stand_ins = safe_part(graph_def, wanted, dtypes, saver)
        feeds = {stand_ins[tensor]: array for tensor, array in cuts.items()}
        present = {node.name for node in part.node}
        for name, data in self._options.consts.items():
            if tensors[name].node in present:
                feeds[str(tensors[name])] = data
        with self._session(part, feeds, states) as session:
            fetched = session.run([stand_ins.get(each, str(each)) for each in wanted], feeds)
            for name, array in states.items():
                handle = session.graph.get_tensor_by_name(f"{name}:0")
                if handle.dtype == self._tf.resource:
                    handle = self._tf.raw_ops.ReadVariableOp(resource=handle, dtype=array.dtype)
                fetched.append(session.run(handle))
        return list(map(np.asarray, fetched))

    @property
    def _restores(self) -> bool:
        return bool(self._model.checkpoint and self._meta_graph.saver_def.restore_op_name)

    @contextmanager
    def _session(self, part: Any, feeds: dict[str, Any], states: dict[str, Array]) -> Iterator[Any]:
        """A session in which the variables have their stored values, or else those of `states`."""
        tf, checkpoint = self._tf, self._model.checkpoint
        averages = self._model.averages if self._options.moving_averages else {}
        values = {} if self._restores else self._variable_values(part, averages)
        values |= {n.name: averages[n.name].tensor.load() for n in part.node if n.name in averages}
        values |= states
        for node in (node for node in part.node if node.name in values):
            if node.op not in VARIABLE_OPS and node.attr["dtype"].type == tf.resource:
                _make_variable(tf, node, values[node.name])
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            tf.graph_util.import_graph_def(part, name="")
            if self._restores:
                saver = self._meta_graph.saver_def
                session.run(saver.restore_op_name, {saver.filename_tensor_name: str(checkpoint)})
            for name, array in values.items():
                variable = graph.get_operation_by_name(name)
                if variable.type not in VARIABLE_OPS:
                    feeds[f"{name}:0"] = array
                    continue
                is_resource = variable.type == "VarHandleOp"
                assign = tf.raw_ops.AssignVariableOp if is_resource else tf.raw_ops.Assign
                target = {"resource" if is_resource else "ref": variable.outputs[0]}
                session.run(assign(**target, value=tf.constant(array)))
            yield session

    def _variable_values(self, part: Any, but: Container[str]) -> dict[str, Array]:
        """Where no saver says how to restore them: by name, or what a live function captured."""
        stored = {n.name: v for n in part.node if (v := self._model.variables.get(n.name))}
        if self._model.checkpoint is None:
            return {name: variable.tensor.load() for name, variable in stored.items()}
        reader = self._tf.train.load_checkpoint(str(self._model.checkpoint))
        return {name: reader.get_tensor(name) for name in stored if name not in but}


def _parse(path: Path, message: Any) -> None:
    from google.protobuf import text_format
    from google.protobuf.message import DecodeError

    data = path.read_bytes()
    try:
        message.ParseFromString(data)
    except DecodeError:
        message.Clear()
        text_format.Parse(decode_text(data), message)


def _make_variable(tf: Any, node: Any, array: Array) -> None:
    """Turn the placeholder for a captured variable into a variable."""
    node.op = "VarHandleOp"
    node.ClearField("attr")
    node.attr["dtype"].type = tf.as_dtype(array.dtype).as_datatype_enum
    node.attr["shape"].shape.CopyFrom(tf.TensorShape(array.shape).as_proto())
    node.attr["shared_name"].s = node.name.encode()
