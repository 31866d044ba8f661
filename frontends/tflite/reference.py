"""The model on TFLite's reference kernels, for `verify`.

The interpreter can neither start nor stop inside a model, nor set a variable. So it is given a
copy that has the selected operators alone, and an input and an output for each variable.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from irgraph.frontends.common.frameworks import import_framework, running_foreign_code
from irgraph.frontends.common.selection import checked_constant
from irgraph.frontends.tflite.files.reading import read_model
from irgraph.frontends.tflite.model.records import Model
from irgraph.frontends.tflite.walk.lifting import lift
from irgraph.frontends.tflite.walk.selection import select
from irgraph.ir.types import Array
from irgraph.options import LoadOptions
from irgraph.stages import Reference

# By the package that must be installed, the folder of its interpreter and schema.
_RUNTIMES = {"ai_edge_litert": "ai_edge_litert", "tensorflow": "tensorflow.lite.python"}
_WITHOUT_REFERENCE = (
    *("CEIL", "ELU", "HASHTABLE", "ROUND", "SEGMENT_SUM"),
    "LOCAL_RESPONSE_NORMALIZATION",  # It has one, which leaves out the last channel of its window.
)


def open_reference(path: Path, options: LoadOptions) -> Reference | None:
    package = next(filter(find_spec, _RUNTIMES), None)
    return None if package is None else _Interpreted(path, options, package)


def has_reference_kernels(model: Model) -> bool:
    """Whether they can run it. They would misread weights in blocks."""
    operators = [each for graph in model.subgraphs for each in graph.operators]
    in_blocks = any(x and x.grid and x.grid.block for each in operators for x in each.inputs)
    return not in_blocks and all(each.type not in _WITHOUT_REFERENCE for each in operators)


class _Interpreted:
    def __init__(self, path: Path, options: LoadOptions, package: str) -> None:
        self._path, self._options, self._package = path, options, package
        self._model = read_model(path)
        self._part = select(self._model, options)
        self._subgraph = self._model.subgraphs[self._part.subgraph]
        self._index = {tensor: index for index, tensor in enumerate(self._subgraph.tensors)}
        self._has_references = has_reference_kernels(self._model)
        self._states = list(lift(self._model, self._part, options)[1].inputs)

    @property
    def description(self) -> str:
        version = import_framework(self._package).__version__
        return f"the {'reference' if self._has_references else 'CPU'} kernels of TFLite {version}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(inputs, [self._index[each] for each in self._part.outputs.values()])

    def intermediates(self, inputs: Sequence[Array], names: Sequence[str]) -> dict[str, Array]:
        written = {t.name: t for each in self._part.operators for t in each.outputs}
        known = [name for name in names if name in written]
        arrays = self._run(inputs, [self._index[written[name]] for name in known])
        return dict(zip(known, arrays, strict=False))

    def _run(self, inputs: Sequence[Array], wanted: list[int]) -> list[Array]:
        """The wanted tensors, and then the next states."""
        part, own = self._part, len(self._part.inputs)
        feeds = {self._index[t]: x for t, x in zip(part.inputs.values(), inputs, strict=False)}
        for name, tensor in part.consts.items():
            given = self._options.consts[name]
            array = checked_constant(name, given, tensor.dtype, tensor.declared, True)
            shape = [n or size for n, size in zip(tensor.declared, array.shape, strict=True)]
            feeds[self._index[tensor]] = np.broadcast_to(array, shape)
        with running_foreign_code("TFLite cannot run the model"):
            edited = _Copy(
                self._path.read_bytes(), part.subgraph, self._module("schema_py_generated")
            )
            kept = set(part.operators)
            edited.keep([each in kept for each in self._subgraph.operators])
            for state, array in zip(self._states, inputs[own:], strict=True):
                if isinstance(state, str):
                    first, last = edited.expose(state, array)
                else:
                    first = last = self._index[state]
                feeds[first], wanted = array, [*wanted, last]
            return self._interpret(edited.packed(feeds, wanted), feeds, wanted)

    def _interpret(self, content: bytes, feeds: dict[int, Array], wanted: list[int]) -> list[Array]:
        runtime = self._module("interpreter")
        kernels = "BUILTIN_REF" if self._has_references else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        with warnings.catch_warnings(action="ignore"):  # TensorFlow's copy is deprecated.
            interpreter = runtime.Interpreter(
                model_content=content, experimental_op_resolver_type=runtime.OpResolverType[kernels]
            )
        interpreter.allocate_tensors()
        for index, array in feeds.items():
            interpreter.set_tensor(index, np.array(array))
        interpreter.invoke()
        return [np.array(interpreter.get_tensor(index)) for index in wanted]

    def _module(self, name: str) -> Any:
        return import_framework(f"{_RUNTIMES[self._package]}.{name}")


class _Copy:
    """The model as objects of the runtime's schema, with one subgraph made the first."""

    def __init__(self, data: bytes, subgraph: int, schema: Any) -> None:
        self._schema = schema
        self._model = model = schema.ModelT.InitFromPackedBuf(data, 0)
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        self._main = model.subgraphs[0] = copy.deepcopy(model.subgraphs[subgraph])
        model.signatureDefs = []

    def keep(self, kept: Sequence[bool]) -> None:
        pairs = zip(self._main.operators or (), kept, strict=True)
        self._main.operators = [operator for operator, is_kept in pairs if is_kept]

    def expose(self, variable: str, like: Array) -> tuple[int, int]:
        """A tensor that is assigned to a variable first, and one that is read from it last."""
        schema, operators = self._schema, self._main.operators
        kind = getattr(schema.TensorType, like.dtype.name.upper())
        handle, first, last = map(self._tensor, (schema.TensorType.RESOURCE, kind, kind))
        self._main.tensors[last].shape = list(like.shape)
        opening = self._operator("VAR_HANDLE", [], [handle])
        opening.builtinOptionsType = schema.BuiltinOptions.VarHandleOptions
        opening.builtinOptions = self._handle_options(variable)
        once = [at for at, each in enumerate(operators) if self._is_initialiser(each)]
        start = once[-1] + 1 if once else 0
        operators[start:start] = [opening, self._operator("ASSIGN_VARIABLE", [handle, first], [])]
        operators.append(self._operator("READ_VARIABLE", [handle], [last]))
        return first, last

    def packed(self, feeds: dict[int, Array], wanted: list[int]) -> bytes:
        tensors = self._main.tensors
        for index, array in feeds.items():
            tensors[index].shape, tensors[index].buffer = list(array.shape), 0
        self._main.inputs, self._main.outputs = (
            [index for index in dict.fromkeys(ends) if not tensors[index].isVariable]
            for ends in (feeds, wanted)
        )
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _tensor(self, type: int) -> int:
        tensor = self._schema.TensorT()
        tensor.type, tensor.shape = type, []
        self._main.tensors.append(tensor)
        return len(self._main.tensors) - 1

    def _operator(self, type: str, inputs: list[int], outputs: list[int]) -> Any:
        code, operator = self._schema.OperatorCodeT(), self._schema.OperatorT()
        code.builtinCode = getattr(self._schema.BuiltinOperator, type)
        operator.opcodeIndex = len(self._model.operatorCodes)
        operator.inputs, operator.outputs = inputs, outputs
        self._model.operatorCodes.append(code)
        return operator

    def _is_initialiser(self, operator: Any) -> bool:
        return isinstance(operator.builtinOptions, self._schema.CallOnceOptionsT)

    def _handle_options(self, variable: str) -> Any:
        every = (op.builtinOptions for each in self._model.subgraphs for op in each.operators or ())
        handles = (each for each in every if isinstance(each, self._schema.VarHandleOptionsT))
        return next(
            each
            for each in handles
            if b"/".join(filter(None, [each.container, each.sharedName])) == variable.encode()
        )
