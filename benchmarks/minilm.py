"""all-MiniLM-L6-v2 beside its published ONNX file: `make benchmark-keras-hub`."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import keras_hub
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

import irgraph
from benchmarks.measuring import interleaved_times
from benchmarks.report import Table
from tests.support.numerics import assert_close

TOKENS = 128


def feeds():
    """The same sentence, padded, under the names of our file and of the published one."""
    ids = np.random.default_rng(0).integers(1000, 30000, (1, TOKENS))
    arrays = ids, (np.arange(TOKENS)[None] < TOKENS - 8).astype(np.int64), np.zeros_like(ids)
    ours = zip(("token_ids", "padding_mask", "segment_ids"), arrays, strict=True)
    theirs = zip(("input_ids", "attention_mask", "token_type_ids"), arrays, strict=True)
    return {name: array.astype(np.int32) for name, array in ours}, dict(theirs)


def runner(path, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, feed)


def measure(folder, seconds):
    model = keras_hub.models.Backbone.from_preset("hf://sentence-transformers/all-MiniLM-L6-v2")
    ours, theirs = feeds()
    files = {
        "irgraph": (folder / "default.onnx", ours),
        "irgraph, opset 23": (folder / "23.onnx", ours),
    }
    for (path, _), opset in zip(files.values(), (None, 23), strict=True):
        irgraph.compile(model, "onnx", outputs="sequence_output", opset=opset).save(path)
    files["Published"] = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), theirs
    expected = [np.asarray(model(ours)["sequence_output"])]

    calls, fused = {}, {}
    for index, (name, (path, feed)) in enumerate(files.items()):
        calls[name, "float32"] = runner(path, feed)
        # KerasHub approximates the GELU that the published file computes exactly.
        assert_close(calls[name, "float32"](), expected, name, 1e-2 if feed is theirs else 1e-4)
        # The quantiser mistakes the standard Attention for ONNX Runtime's own.
        if "opset 23" not in name:
            quantize_dynamic(path, folder / f"{index}.int8.onnx")
            calls[name, "After `quantize_dynamic`"] = runner(folder / f"{index}.int8.onnx", feed)
        fused[name] = len(optimize_model(str(path), opt_level=0).get_nodes_by_op_type("Attention"))
    times = interleaved_times(calls, seconds, clock=time.process_time)

    table = Table(f"all-MiniLM-L6-v2, {TOKENS} tokens, ONNX Runtime on one thread, CPU time.")
    forms = [form for _, form in times]
    for name in files:
        row = {
            form: f"{1000 * each:.1f} ms" for (file, form), each in times.items() if file == name
        }
        table.rows.append(
            {
                "File": name,
                **dict.fromkeys(forms, ""),
                **row,
                "Fused attention blocks": f"{fused[name]} of 6",
            }
        )
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="time for the comparison (20)")
    with tempfile.TemporaryDirectory(prefix="irgraph-benchmark-") as scratch:
        print(measure(Path(scratch), parser.parse_args().seconds).markdown())
