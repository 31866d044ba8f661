"""A compiled ONNX model: saving it, and running it on ONNX Runtime."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irgraph.backends.onnx.schema import Model
from irgraph.dependencies import require
from irgraph.errors import OutputError, RunError
from irgraph.formats import protobuf_writer
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array
from irgraph.output import staged_file
from irgraph.stages import Artifact

if TYPE_CHECKING:
    import onnx

    from irgraph.backends.onnx.int8.report import QuantizationReport

REPORT_KEY = "irgraph.int8"
"""Where the metadata has the report of a quantisation."""

# Shape inference reads small constants, and only from the model file itself.
_INLINE_BYTES = 1024
# Runtimes can map a tensor that starts on a page.
_ALIGNMENT = 4096


class OnnxArtifact(Artifact):
    """One file, and above protobuf's limit of 2 GB a second one, NAME.data, with the weights."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The model as the onnx package holds it."""
        if self._is_large:
            raise OutputError("a model above 2 GB is not one message; save it, and use onnx.load")
        proto: onnx.ModelProto = require("onnx", "result.model").ModelProto()
        proto.ParseFromString(bytes(self._message))
        return proto

    @property
    def quantization(self) -> QuantizationReport | None:
        """What `precision="int8"` did, and the loss that it measured."""
        if (text := self._model.metadata.get(REPORT_KEY)) is None:
            return None
        from irgraph.backends.onnx.int8.report import QuantizationReport

        return QuantizationReport.from_json(json.loads(text))

    def save(self, path: Path) -> None:
        with staged_file(path) as staged:
            if self._is_large:
                self._write_with_external_data(staged)
            else:
                self._message.write(staged)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        runtime = require("onnxruntime", "Running an ONNX model")
        names = (each.name for each, _ in self._model.body.inputs)
        try:
            return list(self._session.run(None, dict(zip(names, inputs, strict=True))))
        except OutputError:
            raise
        except Exception as error:  # Its errors have no base class of their own.
            raise RunError(f"ONNX Runtime {runtime.__version__} fails: {error}") from error

    @cached_property
    def _message(self) -> protobuf_writer.Message:
        return self._model.message(lambda tensor: None)

    @property
    def _is_large(self) -> bool:
        return self._message.size > protobuf_writer.SIZE_LIMIT

    def _write_with_external_data(self, path: Path) -> None:
        data_path = path.with_name(f"{path.name}.data")
        with data_path.open("wb") as data:

            def store(tensor: Tensor) -> dict[str, str] | None:
                if tensor.nbytes <= _INLINE_BYTES:
                    return None
                data.write(bytes(-data.tell() % _ALIGNMENT))
                place = {"offset": str(data.tell()), "length": str(tensor.nbytes)}
                data.writelines(tensor.chunks())
                return {"location": data_path.name, **place}

            self._model.message(store).write(path)

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # A failure is raised, so it need not be printed too.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        source: bytes | Path
        if self._is_large:
            # The session maps the weights, so their folder lives as long as the artifact.
            self._folder = tempfile.TemporaryDirectory(prefix="irgraph-")
            source = Path(self._folder.name, "model.onnx")
            self.save(source)
        else:
            source = bytes(self._message)
        return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
