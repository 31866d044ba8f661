"""How fast the Caffe2 nets run, and how much memory their activations take."""

import json
import operator
import statistics
import subprocess
from pathlib import Path

import numpy as np

import irgraph
from benchmarks.measuring import MB, ProcessError
from benchmarks.report import Table, times
from irgraph.backends.caffe2.runtime import builds
from irgraph.backends.caffe2.runtime.client import worker_environment
from tests.support.numerics import assert_close

_MODELS = ("ResNet50", "MobileNetV2", "EfficientNetB0", "UNet")
_ENGINES = {
    "nnpack": (builds.STANDARD, "The default Caffe2 net, on the conda-forge build"),
    "ideep": (builds.IDEEP, "The net of `--engine ideep`, on the PyPI build"),
}


def caffe2(settings):
    """Caffe2 on our nets and on our -O0 nets: one thread, batch 1, with and without IDEEP."""
    models = [model for model in settings.models if model.name in _MODELS] or settings.models
    return [_table(engine, models, settings) for engine in _ENGINES]


def _table(engine, models, settings):
    table = Table(f"{_ENGINES[engine][1]}, against `-O0`: CPU time, one thread, batch 1.")
    ratios, own_ratios = [], []
    for model in models:
        plain, same_engine, tuned = _measure(model, engine, settings)
        ratios.append(_speedup(plain, tuned))
        own_ratios.append(_speedup(same_engine, tuned))
        table.rows.append(
            {
                "Model": model.name,
                "-O0": f"{statistics.median(plain['seconds']) * 1000:.1f} ms",
                "Optimised": f"{statistics.median(tuned['seconds']) * 1000:.1f} ms",
                "Faster by": times(ratios[-1]),
                "Than -O0 on this engine": times(own_ratios[-1]),
                "Activations at -O0": f"{plain['activation_bytes'] / MB:.1f} MB",
                "Activations": f"{tuned['activation_bytes'] / MB:.1f} MB",
            }
        )
    table.add_mean({"Faster by": ratios, "Than -O0 on this engine": own_ratios})
    return table


def _speedup(slow, fast):
    return statistics.median(map(operator.truediv, slow["seconds"], fast["seconds"]))


def _measure(model, engine, settings):
    """The figures of the -O0 net, of that with the engine, and of the optimised one."""
    (x,), (y,) = model.sample()
    graph = irgraph.load(model.keras())
    nets = {"plain": {"optimize": False}, "engine": {"optimize": False, "engine": engine}}
    nets["tuned"] = {"engine": engine}
    folders = [settings.scratch / name for name in nets]
    for folder in folders:
        irgraph.compile(graph, "caffe2", **nets[folder.name]).save(folder)
        np.save(folder / "input.npy", x[:1])
    probe = Path(__file__).with_name("caffe2_probe.py")
    command = [*builds.interpreter(_ENGINES[engine][0]), probe, str(settings.seconds), *folders]
    environment = worker_environment() | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ProcessError(done.stderr)
    for folder in folders:
        assert_close([np.load(folder / "output.npy")], [y[:1]], f"{model.name}, {folder.name}")
    return [json.loads((folder / "figures.json").read_text()) for folder in folders]
