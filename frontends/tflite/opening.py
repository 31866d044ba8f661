"""From the path of a file to its graph, its description or its weights."""

from __future__ import annotations

from pathlib import Path

from irgraph import ops
from irgraph.errors import Refusal, UnsupportedError
from irgraph.frontends.common.errors import errors_at
from irgraph.frontends.tflite.files.reading import read_model
from irgraph.frontends.tflite.model.records import Model, TensorInfo
from irgraph.frontends.tflite.walk.lifting import lift
from irgraph.frontends.tflite.walk.selection import default_signature, select
from irgraph.ir.graph import Graph
from irgraph.ir.tensors import Tensor
from irgraph.options import LoadOptions
from irgraph.stages import ModelInfo
from irgraph.transform.builder import Builder


def load(path: Path, options: LoadOptions) -> Graph:
    with errors_at(path):
        model = read_model(path)
        return lift(model, select(model, options), options)[0]


def describe(path: Path, options: LoadOptions) -> ModelInfo:
    with errors_at(path):
        model = read_model(path)
        part = select(model, options, default_signature(model) or next(iter(model.signatures), ""))
        inputs, outputs = (
            {name: str(tensor) for name, tensor in ends.items()}
            for ends in (part.inputs, part.outputs)
        )
        refusals: tuple[Refusal, ...] = ()
        try:
            graph, _ = lift(model, part, options)
        except UnsupportedError as error:
            refusals = error.refusals or (Refusal("the inputs and outputs", str(error)),)
        else:
            inputs = {value.name: str(value.type) for value in graph.inputs}
            results = zip(graph.output_names, graph.outputs, strict=True)
            outputs = {name: str(value.type) for name, value in results}
    return ModelInfo(
        format="TensorFlow Lite",
        written_by=model.written_by,
        signatures=list(model.signatures),
        inputs=inputs,
        outputs=outputs,
        parameter_count=sum(data.size for data in _weights(model).values()),
        unsupported=refusals,
        metadata=part.metadata(model),
    )


def stored_weights(path: Path) -> dict[str, Tensor]:
    with errors_at(path):
        weights = _weights(read_model(path))
    return {tensor.name: _as_numbers(tensor, data) for tensor, data in weights.items()}


def _weights(model: Model) -> dict[TensorInfo, Tensor]:
    tensors = (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors)
    return {each: each.data for each in tensors if each.data and each.is_weight}


def _as_numbers(tensor: TensorInfo, data: Tensor) -> Tensor:
    b = Builder(Graph())
    numbers = tensor.grid and ops.constant_tensor(tensor.grid.dequantize(b, b.constant(data)))
    return numbers or data
