"""TFLite files, against tf2onnx.

The folder's manifest.json lists each model's `name`, its `model` file, and the names of its
`inputs` and `outputs`. NAME/io.npz has the arrays in_0, in_1, ... and out_0, out_1, ...
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.measuring import ProcessError, interleaved_costs, measure_compiling, measure_python
from benchmarks.report import Table, times
from tests.support import corpus


def tflite(settings):
    """TFLite files to ONNX, against tf2onnx. TFLITE_CORPUS names a folder with a manifest.json."""
    folder = Path(os.environ.get("TFLITE_CORPUS", corpus.TFLITE))
    table = Table(f"From `.tflite` to ONNX, whole process, then one thread; {settings.clock}.")
    ratios = {"Compiles faster by": [], "Runs faster by": []}
    ours, theirs = settings.scratch / "ours.onnx", settings.scratch / "theirs.onnx"
    for entry in corpus.tflite_entries(folder):
        model, arrays = folder / entry["model"], np.load(folder / entry["name"] / "io.npz")
        words = "-m", "tf2onnx.convert", "--tflite", model, "--output", theirs, "--opset", 18
        processes = partial(measure_compiling, model, "onnx", ours), partial(measure_python, *words)
        row = {"Model": entry["name"].removeprefix("tfl_")}
        table.rows.append(row)
        try:
            costs = interleaved_costs(processes, settings.repeats)
            calls = [_call(path, entry, arrays) for path in (ours, theirs)]
        except Exception as error:  # The runtime's errors have no base class of their own.
            row["tf2onnx"] = "fails" if isinstance(error, ProcessError) else "does not run"
            continue
        compiling = list(map(settings.duration, costs))
        running = list(settings.latencies(dict(enumerate(calls))).values())
        for name, call, first, second in zip(
            ("irgraph", "tf2onnx"), calls, compiling, running, strict=True
        ):
            row[name] = f"{first:.2f} s, {second * 1e3:.3f} ms, error {_error(call(), arrays):.0e}"
        for column, (own, peer) in zip(ratios, (compiling, running), strict=True):
            ratios[column].append(peer / own)
            row[column] = times(peer / own)
    table.add_mean(ratios)
    return [table]


def _call(path, entry, arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feeds = {name: arrays[f"in_{index}"] for index, name in enumerate(entry["inputs"])}
    call = partial(session.run, entry["outputs"], feeds)
    call()
    return call


def _error(outputs, arrays):
    expected = (arrays[f"out_{index}"].astype(np.float64) for index in range(len(outputs)))
    pairs = zip(outputs, expected, strict=True)
    return max(np.abs(found - wanted).max() / np.abs(wanted).max() for found, wanted in pairs)
