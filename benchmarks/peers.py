"""The other converters. Keras's export is slow, so its files and costs are kept with the zoo."""

import json
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from benchmarks.measuring import Cost, ProcessError, check, measure_python, session
from tests.support.zoo import cached

# Exporting the other models takes more memory than most machines have: above 21 GB for VGG16.
_LARGEST_EXPORTED_BYTES = 300 * 10**6

_KERAS_EXPORT = """
import sys, keras
model = keras.saving.load_model(sys.argv[1], compile=False)
model(keras.Input(batch_shape=model.input_shape, dtype=model.inputs[0].dtype))
model.export(sys.argv[2], format="onnx", verbose=False)
"""
_OPENVINO = """
import sys, openvino
model = openvino.Core().read_model(sys.argv[1])
openvino.save_model(model, sys.argv[2], compress_to_fp16=False)
"""
_ONNXSLIM = "import sys, onnxslim; onnxslim.slim(sys.argv[1], sys.argv[2])"


@dataclass(frozen=True)
class Export:
    """What came of Keras's ONNX export. `fault` says why its file is of no use, if it is not."""

    path: Path
    cost: Cost | None
    fault: str


def keras_export(model, again=False):
    folder = model.folder / f"tf2onnx-{version('tf2onnx')}"
    path, record = folder / "export.onnx", folder / "export.json"

    def write(draft):
        cost, fault = _export(model, path)
        draft.write_text(json.dumps({"cost": cost and asdict(cost), "fault": fault}))

    if again:
        record.unlink(missing_ok=True)
    facts = json.loads(cached(record, write).read_text())
    return Export(path, facts["cost"] and Cost(**facts["cost"]), facts["fault"])


def _export(model, path):
    if model.keras().stat().st_size > _LARGEST_EXPORTED_BYTES:
        return None, "not run: needs too much memory"
    try:
        cost = measure_python("-c", _KERAS_EXPORT, model.keras(), path)
    except ProcessError as error:
        return None, f"export fails: {error}"
    return cost, fault_of(lambda: session(path), model)


def fault_of(load, model):
    """What is wrong with the function that `load` gives, or "" if it computes the model."""
    try:
        check(load(), model)
    except AssertionError:
        return "wrong numbers"
    except Exception:  # The runtimes' errors have no base class of their own.
        return "does not run"
    return ""


def slimmed(export):
    """The exported file after onnxslim."""
    path = export.path.with_name(f"onnxslim-{version('onnxslim')}.onnx")
    return cached(path, lambda draft: measure_python("-c", _ONNXSLIM, export.path, draft))


def measure_openvino(source, out):
    return measure_python("-c", _OPENVINO, source, out)


def openvino_conversion(source, out):
    measure_openvino(source, out)
    return openvino_session(out)


def openvino_session(path):
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(str(path), "CPU", settings)
    return lambda x: list(compiled([x]).values())


def opencv_session(path):
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(str(path))

    def run(x):
        net.setInput(x)
        return [net.forward()]

    return run
