"""`--precision int8` beside ONNX Runtime's own quantisers, which are given our float32 file."""

import statistics
from collections import defaultdict
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import irgraph
from benchmarks.measuring import measure_python, session
from benchmarks.report import Table, megabytes, times
from tests.support.zoo import ZOO, cached

MODELS = (
    "ResNet50",
    "MobileNetV2",
    "MobileNetV3Small",
    "EfficientNetB0",
    "DenseNet121",
    "InceptionV3",
    "Xception",
    "ConvNeXtTiny",
    "ViTTiny",
    "UNet",
    "BiLSTM",
)
_CALIBRATED, _HELD_OUT, _TIMED = 16, 8, 100

_STATIC = """
import sys, numpy, onnxruntime.quantization as q
class Reader(q.CalibrationDataReader):
    (name, array), = numpy.load(sys.argv[3]).items()
    rows = iter(array)
    def get_next(self):
        return next(({self.name: row[None]} for row in self.rows), None)
q.quantize_static(sys.argv[1], sys.argv[2], Reader(), per_channel=True,
                  activation_type=q.QuantType.QUInt8, weight_type=q.QuantType.QInt8)
"""
_DYNAMIC = """
import sys, onnxruntime.quantization as q
q.quantize_dynamic(sys.argv[1], sys.argv[2], ["MatMul", "LSTM"], per_channel=True)
"""


def speed(settings):
    """Speed and signal-to-noise of --precision int8, beside ONNX Runtime's quantisers."""
    table = Table(
        f"Speed against our float32 file on one thread at batch 1, by {settings.clock}, and the "
        f"signal-to-noise ratio on {_HELD_OUT} inputs other than the {_CALIBRATED} for "
        f"calibration. The processor has {_vnni()}."
    )
    ratios, decibels = defaultdict(list), defaultdict(list)
    for model in (each for each in settings.models if each.name in MODELS):
        files = _files(model, settings.scratch)
        runs = {key: session(path) for key, path in files.items()}
        held_out = _inputs(model, _HELD_OUT, seed=2)
        outputs = {key: np.array([run(x[None])[0] for x in held_out]) for key, run in runs.items()}
        seconds = settings.latencies({key: partial(run, held_out[:1]) for key, run in runs.items()})
        row, snr = {"Model": model.name}, {}
        for key in ("irgraph", "Static", "Dynamic"):
            ratios[key].append(seconds["float"] / seconds[key])
            snr[key] = _snr(outputs[key], outputs["float"])
            row[key] = f"{times(ratios[key][-1])}, {snr[key]:.0f} dB"
        faster = min(("Static", "Dynamic"), key=seconds.get)
        ratios["Against the faster"].append(seconds[faster] / seconds["irgraph"])
        # A file that the dynamic quantiser left nearly as it was says nothing about noise.
        rival = faster if seconds[faster] < 0.9 * seconds["float"] else "Static"
        decibels["Against the faster"].append(snr["irgraph"] - snr[rival])
        gain = decibels["Against the faster"][-1]
        row["Against the faster"] = f"{times(ratios['Against the faster'][-1])}, {gain:+.1f} dB"
        table.rows.append(row)
    table.add_mean(ratios)
    for key, each in decibels.items():
        table.rows[-1][key] += f", {statistics.mean(each):+.1f} dB"
    return [table]


def calibration(settings):
    """The time and memory that calibrating ResNet50 on 100 images takes."""
    model, folder = ZOO["ResNet50"], settings.scratch
    source, out = folder / "float.onnx", folder / "int8.onnx"
    irgraph.compile(model.keras(), "onnx").save(source)
    data = _saved_inputs(model, _TIMED, folder)
    flags = "--target", "onnx", "--precision", "int8", "--calibration", data, "-o", out
    costs = {
        "irgraph, from .keras, with its report": (
            "-m",
            "irgraph",
            "compile",
            model.keras(),
            *flags,
        ),
        "quantize_static, from .onnx": ("-c", _STATIC, source, out, data),
    }
    table = Table(f"Quantising ResNet50 with {_TIMED} images: the whole process.")
    for label, arguments in costs.items():
        cost = measure_python(*arguments)
        duration = f"{settings.duration(cost):.1f} s"
        table.rows.append(
            {"Tool": label, settings.clock: duration, "Memory": megabytes(cost.memory)}
        )
    return [table]


def _files(model, scratch):
    data = _saved_inputs(model, _CALIBRATED, scratch)
    files = {"float": scratch / "float.onnx", "irgraph": scratch / "int8.onnx"}
    irgraph.compile(model.keras(), "onnx").save(files["float"])
    irgraph.compile(model.keras(), "onnx", precision="int8", calibration=data).save(
        files["irgraph"]
    )
    folder = model.folder / f"quantised-{version('onnxruntime')}"
    for key, script in {"Static": _STATIC, "Dynamic": _DYNAMIC}.items():
        write = partial(_run_peer, script, files["float"], data)
        files[key] = cached(folder / f"{key.lower()}.onnx", write)
    return files


def _run_peer(script, source, data, out):
    measure_python("-c", script, source, out, data)


def _inputs(model, count, seed):
    """Noise around a level of its own for each sample and channel, as the zoo draws it."""
    random, ((x,), _) = np.random.default_rng(seed), model.sample()
    shape, (low, high) = (count, *x.shape[1:]), model.input_range
    if x.dtype.kind == "i":
        return random.integers(low, high, shape, x.dtype)
    unit = 0.7 * random.random(shape) + 0.3 * random.random((count, 1, 1, shape[-1]))
    return (low + (high - low) * unit).astype(x.dtype)


def _saved_inputs(model, count, folder):
    (name,) = irgraph.load(model.keras()).input_names
    np.savez(folder / "samples.npz", **{name: _inputs(model, count, seed=1)})
    return folder / "samples.npz"


def _snr(found, expected):
    noise = np.square(found - expected, dtype=np.float64).sum()
    return 10 * np.log10(np.square(expected, dtype=np.float64).sum() / noise) if noise else np.inf


def _vnni():
    with suppress(OSError):
        return "VNNI" if "_vnni" in Path("/proc/cpuinfo").read_text() else "no VNNI"
    return "unknown extensions"
