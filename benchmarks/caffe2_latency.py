"""Caffe2 latency and activation memory, against our own -O0 net on the same build.

    python -m benchmarks.caffe2_latency [MODEL...]

One thread, batch 1. The nets take turns, and a speed-up is the median ratio of their CPU times in
one round. Each net's output is checked against Keras's.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import irgraph
from benchmarks.measuring import MB
from irgraph.backends.caffe2.runtime import builds
from irgraph.backends.caffe2.runtime.client import worker_environment
from tests.support.numerics import assert_close
from tests.support.zoo import ZOO

MODELS = ("ResNet50", "MobileNetV2", "EfficientNetB0", "UNet")
BUILDS = {"default": builds.STANDARD, "ideep": builds.IDEEP}


def measure(model, engine, rounds):
    """The figures of the -O0 net, then those of the optimised net."""
    (x,), (y,) = model.sample()
    graph = irgraph.load(model.keras())
    with tempfile.TemporaryDirectory() as scratch:
        folders = {
            Path(scratch, "O0"): {"optimize": False},
            Path(scratch, "O1"): {"engine": engine},
        }
        for folder, options in folders.items():
            irgraph.compile(graph, "caffe2", **options).save(folder)
            np.save(folder / "input.npy", x[:1])
        probe = Path(__file__).with_name("caffe2_probe.py")
        command = [*builds.interpreter(BUILDS[engine]), probe, str(rounds), *folders]
        environment = worker_environment() | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        for folder in folders:
            assert_close([np.load(folder / "output.npy")], [y[:1]], f"{model.name} {folder.name}")
        return [json.loads((folder / "figures.json").read_text()) for folder in folders]


def report(engine, names, rounds):
    print(f"\n| Engine {engine} | -O0, ms | ms | Speed-up | -O0 activations, MB | MB |")
    print("|---|---:|---:|---:|---:|---:|")
    speedups = []
    for name in names:
        both = measure(ZOO[name], engine, rounds)
        pairs = zip(*(figures["seconds"] for figures in both), strict=True)
        speedups.append(statistics.median(plain / tuned for plain, tuned in pairs))
        times = (f"{statistics.median(figures['seconds']) * 1000:.1f}" for figures in both)
        memory = (f"{figures['activation_bytes'] / MB:.1f}" for figures in both)
        print("|", " | ".join([name, *times, f"{speedups[-1]:.2f}x", *memory]), "|", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(speedups):.2f}x | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--engine", action="append", choices=BUILDS)
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    for engine in arguments.engine or BUILDS:
        report(engine, arguments.models, arguments.rounds)


if __name__ == "__main__":
    main()
