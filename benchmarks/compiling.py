"""The time and the memory that compiling takes: whole processes, from file to file."""

import filecmp
from functools import partial
from pathlib import Path

import irgraph
from benchmarks import peers
from benchmarks.measuring import (
    check,
    interleaved_costs,
    measure_compiling,
    measure_python,
    session,
)
from benchmarks.report import Table, megabytes, times
from tests.support.zoo import ZooModel

_DEMO = Path(__file__).parents[1] / "examples" / "demo" / "shapes.keras"


def startup(settings):
    """A small model as a command, against merely importing NumPy and h5py."""
    commands = {
        '`python -c "import numpy, h5py"`': partial(measure_python, "-c", "import numpy, h5py"),
        "`irgraph --version`": partial(measure_python, "-m", "irgraph", "--version"),
        "`irgraph compile`, the demo to ONNX": partial(
            measure_compiling, _DEMO, "onnx", settings.scratch / "model.onnx"
        ),
    }
    costs = interleaved_costs(list(commands.values()), 4 * settings.repeats)
    seconds = list(map(settings.duration, costs))
    rows = [
        {"Command": name, "Time": f"{1000 * each:.0f} ms", "As long": times(each / seconds[0])}
        for name, each in zip(commands, seconds, strict=True)
    ]
    return [Table(f"Start-up, whole process, {settings.clock}.", rows)]


def from_keras(settings):
    """A .keras file to ONNX, against Keras's own export."""
    table, ratios = Table(f"From `.keras` to ONNX, whole process, {settings.clock}."), []
    out = settings.scratch / "model.onnx"
    for model in settings.models:
        export = peers.keras_export(model, settings.export_again)
        compiling = partial(measure_compiling, model.keras(), "onnx", out)
        (ours,) = interleaved_costs([compiling], settings.repeats)
        check(session(out), model)
        row = {"Model": model.name, "irgraph": _described(settings, ours)}
        if export.cost:
            row["Keras export"] = _described(settings, export.cost)
            ratios.append(settings.duration(export.cost) / settings.duration(ours))
            row["Faster by"], table.bars[model.name] = times(ratios[-1], 0), ratios[-1]
        table.rows.append(row | {"Keras's file": export.fault or "works"})
    table.add_mean({"Faster by": ratios}, 0)
    return [table]


def from_frozen_graph(settings):
    """A frozen GraphDef to ONNX, against OpenVINO reading and saving it."""
    table, ratios = Table(f"From a frozen GraphDef, whole process, {settings.clock}."), []
    out, peer_out = settings.scratch / "model.onnx", settings.scratch / "model.xml"
    for model in settings.models:
        processes = (
            partial(measure_compiling, model.frozen_graph(), "onnx", out),
            partial(peers.measure_openvino, model.frozen_graph(), peer_out),
        )
        converted = partial(peers.openvino_conversion, model.frozen_graph(), peer_out)
        fault = peers.fault_of(converted, model)
        ours, *theirs = interleaved_costs(processes[: 1 if fault else 2], settings.repeats)
        check(session(out), model)
        row = {"Model": model.name, "irgraph": _described(settings, ours), "OpenVINO": fault}
        for cost in theirs:
            ratios.append(settings.duration(cost) / settings.duration(ours))
            row |= {"OpenVINO": _described(settings, cost), "Faster by": times(ratios[-1])}
        table.rows.append(row)
    table.add_mean({"Faster by": ratios})
    return [table]


def memory(settings):
    """The heaviest model's peak memory for ONNX and Caffe2, against the size of the weights."""
    table = Table("Peak memory from `.keras`.")
    # Of a small model, the peak is that of Python and NumPy.
    heaviest = sorted(settings.models, key=lambda model: -model.keras().stat().st_size)
    for model in heaviest[:1]:
        costs = {
            "To ONNX": _checked_onnx(model, settings),
            "To Caffe2": _checked_caffe2(model, settings),
        }
        table.rows.append(_memory_row(model, costs))
    return [table]


def large(settings):
    """A 3 GB model to ONNX with external data. It needs 7 GB of disk."""
    model = ZooModel("WideMLP", _large_model)
    cost = _checked_onnx(model, settings)
    row = _memory_row(model, {"To ONNX": cost}) | {"Time": f"{settings.duration(cost):.1f} s"}
    return [Table("Twelve Dense layers of 8192 units, written with external data.", [row])]


def _large_model(keras):
    layers = [keras.layers.Dense(8192, activation="tanh") for _ in range(12)]
    return keras.Sequential([keras.Input((8192,)), *layers])


def _checked_onnx(model, settings):
    out = settings.scratch / "model.onnx"
    cost = measure_compiling(model.keras(), "onnx", out)
    check(session(out), model)
    return cost


def _checked_caffe2(model, settings):
    """A result that can be run is checked in place of the files, which must equal its own."""
    out, twin = settings.scratch / "caffe2", settings.scratch / "twin"
    cost = measure_compiling(model.keras(), "caffe2", out)
    result = irgraph.compile(model.keras(), "caffe2")
    result.save(twin)
    assert all(filecmp.cmp(path, twin / path.name, shallow=False) for path in out.iterdir())
    check(result.run, model)
    return cost


def _memory_row(model, costs):
    weights = 4 * irgraph.inspect(model.keras()).parameter_count
    return {
        "Model": model.name,
        "Weights": megabytes(weights),
        **{label: megabytes(cost.memory) for label, cost in costs.items()},
        "Share of the weights": f"{max(cost.memory for cost in costs.values()) / weights:.2f}",
    }


def _described(settings, cost):
    return f"{settings.duration(cost):.2f} s, {megabytes(cost.memory)}"
