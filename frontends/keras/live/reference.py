"""The source model, running on Keras itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from irgraph.errors import RunError, UsageError
from irgraph.frontends.common.frameworks import import_framework, running_foreign_code
from irgraph.frontends.keras.convert.boundary import Boundary, bound_constant, declared_type
from irgraph.frontends.keras.convert.steps import Port, Results, Steps, in_running_order
from irgraph.frontends.keras.files.reading import read_model
from irgraph.frontends.keras.live.reading import read_live_model
from irgraph.frontends.keras.live.safe_loading import load_safely
from irgraph.frontends.keras.live.user_code import keras_of
from irgraph.frontends.keras.model.trees import flatten, substitute
from irgraph.ir.evaluation import run
from irgraph.ir.graph import Graph
from irgraph.ir.types import Array, DType
from irgraph.options import LoadOptions
from irgraph.stages import Reference
from irgraph.transform.builder import Builder


def open_reference(model: Any, options: LoadOptions, graph: Graph) -> Reference | None:
    """None unless a Keras is installed that reads the model by the rules of its writer."""
    if not isinstance(model, Path):
        return _KerasReference(keras_of(type(model)), model, options, graph)
    dialect = read_model(model, options.weights, need_weights=False).dialect
    keras = None if dialect.backend == "theano" else _installed_keras(dialect.major)
    return None if keras is None else _KerasReference(keras, model, options, graph)


def _installed_keras(major: int) -> Any | None:
    for package in {2: ("tf_keras", "keras"), 3: ("keras",)}.get(major, ()):
        try:
            keras = import_framework(package)
        except Exception:  # Absent, or without its backend.
            continue
        if keras.__version__.startswith(f"{major}."):
            return keras
    return None


class _KerasReference:
    """A whole model is simply called. For a part, or its inner values, its layers are called."""

    def __init__(self, keras: Any, source: Any, options: LoadOptions, graph: Graph) -> None:
        self._keras = keras
        self._source = source
        self._options = options
        self._graph = graph
        self._is_keras3 = keras.__version__.startswith("3.")

    @property
    def description(self) -> str:
        return f"{'Keras' if self._is_keras3 else 'tf_keras'} {self._keras.__version__}"

    @cached_property
    def _model(self) -> Any:
        if not isinstance(self._source, Path):
            return self._source
        with running_foreign_code(f"{self.description} cannot open the file"):
            return load_safely(self._keras, self._source, self._options)

    @cached_property
    def _steps(self) -> Steps | None:
        """None for a subclassed model."""
        records = read_live_model(self._model)
        if records is None or records.root.network is None:
            return None
        if any(spec.config.get("stateful") for spec in records.root.walk()):
            raise RunError("Keras keeps the state of a stateful layer to itself")
        return Steps(records.root.network)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with running_foreign_code(f"{self.description} cannot run the model"):
            if self._steps is None:
                return self._run_subclassed(inputs)
            boundary = Boundary(self._steps)
            given = self._given(boundary, inputs)
            if self._options.outputs or set(given) != set(flatten(self._steps.inputs)):
                names = self._graph.output_names
                found = self._call_layers(given, {name: boundary.find(name) for name in names})
                return [found[name] for name in names]
            arguments = substitute(self._steps.inputs, Port, given.__getitem__)
            if isinstance(arguments, list) and len(arguments) == 1 and not self._is_keras3:
                arguments = arguments[0]
            outputs = flatten(self._model(arguments, training=False))
            pairs = zip(outputs, self._graph.outputs, strict=True)
            return [self._array(output) for output, _ in pairs]

    def intermediates(self, inputs: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        with running_foreign_code(f"{self.description} cannot run the layers"):
            if self._steps is None:
                return {}
            boundary, wanted = Boundary(self._steps), {}
            for name in names:
                with suppress(UsageError):
                    wanted[name] = boundary.find(name)
            return self._call_layers(self._given(boundary, inputs), wanted)

    def _run_subclassed(self, inputs: Sequence[Array]) -> list[Array]:
        if self._options.consts:
            raise RunError("a subclassed model cannot be run with constants for inputs")
        tensors: Any = list(map(self._tensor, inputs))
        built_for = (self._model.get_build_config() or {}).get("input_shape")
        if isinstance(built_for, Mapping):
            tensors = dict(zip(self._graph.input_names, tensors, strict=True))
        elif len(tensors) == 1:
            tensors = tensors[0]
        results = self._model(tensors, training=False)
        if not isinstance(results, Mapping):
            results = {f"output_{index}": each for index, each in enumerate(flatten(results))}
        if not results.keys() >= set(self._graph.output_names) and not self._options.outputs:
            results = dict(zip(self._graph.output_names, flatten(results), strict=True))
        return [self._array(results[name]) for name in self._graph.output_names]

    def _given(self, boundary: Boundary, inputs: Sequence[Array]) -> dict[Port, Any]:
        ports = list(boundary.inputs.values())
        if self._options.inputs or self._options.consts or len(inputs) != len(ports):
            ports = list(map(boundary.find, self._graph.input_names))
        arrays = dict(zip(ports, inputs, strict=True))
        for name, data in self._options.consts.items():
            port = boundary.find(name)
            is_input = port in boundary.inputs.values()
            scratch = Graph()
            for value in self._graph.inputs:
                scratch.add_input(value.name, value.type)
            declared = declared_type(port) if is_input else (DType.F32, None)
            scratch.set_outputs({name: bound_constant(Builder(scratch), name, data, *declared)})
            arrays[port] = run(scratch, inputs, {})[0]
        return {port: self._tensor(array) for port, array in arrays.items()}

    def _call_layers(self, given: dict[Port, Any], wanted: dict[str, Port]) -> dict[str, Array]:
        results = Results(given)
        for step in in_running_order(wanted.values(), given):
            args, kwargs = substitute((step.args, step.kwargs), Port, results.at)
            if step.forwards or step.spec.kind == "InputLayer":
                results[step] = args[0]
            else:
                kwargs = {k: v for k, v in kwargs.items() if k != "mask" or v is not None}
                results[step] = step.spec.live(*args, **kwargs)
        return {name: self._array(results.at(port)) for name, port in wanted.items()}

    def _tensor(self, array: Array) -> Any:
        if self._is_keras3:
            return self._keras.ops.convert_to_tensor(array)
        return import_module("tensorflow").constant(array)

    def _array(self, tensor: Any) -> Array:
        return np.asarray(self._keras.ops.convert_to_numpy(tensor) if self._is_keras3 else tensor)
