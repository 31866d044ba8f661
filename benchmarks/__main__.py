"""`python -m benchmarks [SECTION ...]`."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import caffe2_latency, compiling, int8, int8_accuracy, onnx_latency, scaling, tflite
from benchmarks.measuring import compile_bytecode
from benchmarks.report import publish
from benchmarks.settings import Settings
from tests.support.zoo import ZOO

SECTIONS = {
    "startup": compiling.startup,
    "keras": compiling.from_keras,
    "frozen": compiling.from_frozen_graph,
    "tflite": tflite.tflite,
    "memory": compiling.memory,
    "large": compiling.large,
    "scaling": scaling.scaling,
    "latency": onnx_latency.latency,
    "conditions": onnx_latency.conditions,
    "runtimes": onnx_latency.runtimes,
    "caffe2": caffe2_latency.caffe2,
    "int8": int8.speed,
    "calibration": int8.calibration,
    "accuracy": int8_accuracy.accuracy,
}


def _parse_arguments():
    sections = "\n".join(f"  {name:12}{measure.__doc__}" for name, measure in SECTIONS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=f"Measure irgraph and its peers side by side.\n\nsections:\n{sections}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="by default, all")
    add("--model", action="append", choices=ZOO, metavar="NAME", help="repeatable; by default, all")
    add("--repeats", type=int, default=5, help="runs of each process (5)")
    add("--seconds", type=float, default=5, help="time for each comparison of latencies (5)")
    add("--cpu-time", action="store_true", help="compare CPU time, on a busy machine")
    add("--export-again", action="store_true", help="time Keras's export afresh")
    add("--page", type=Path, default=Path("out/benchmarks.md"), help="the Markdown page to update")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    return arguments


def main():
    arguments = _parse_arguments()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    compile_bytecode()
    for name in arguments.sections or SECTIONS:
        with tempfile.TemporaryDirectory(prefix="irgraph-benchmark-") as scratch:
            settings = Settings(
                [ZOO[model] for model in arguments.model or ZOO],
                Path(scratch),
                arguments.repeats,
                arguments.seconds,
                arguments.cpu_time,
                arguments.export_again,
            )
            tables = SECTIONS[name](settings)
        for table in tables:
            print(table.markdown(), end="\n\n", flush=True)
        publish(arguments.page, name, tables)


main()
