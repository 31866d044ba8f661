"""How fast the ONNX files run."""

from collections import defaultdict
from functools import partial

import onnx

import irgraph
from benchmarks import peers
from benchmarks.measuring import check, interleaved_times, session
from benchmarks.report import Table, times

_SEQUENCE_MODELS = ("ViTTiny", "BiLSTM", "ConvGRU")
# A column's heading, the batch size, and the options of the sessions.
_CONDITIONS = (
    ("2 threads, batch 8", 8, {"threads": 2}),
    ("Optimisations off", 1, {"optimize": False}),
)


def latency(settings):
    """ONNX Runtime on our file and on Keras's: one thread, batch 1, all optimisations on."""
    table = Table("ONNX Runtime with all its optimisations, one thread, batch 1.")
    ratios = defaultdict(list)
    for model in settings.models:
        export = peers.keras_export(model)
        files = {"irgraph": _compiled(model, settings)}
        if not export.fault:
            files["Keras export"] = export.path
        seconds = _compare(files, model, settings)
        row = {"Model": model.name, **{key: _milliseconds(each) for key, each in seconds.items()}}
        if export.fault:
            row["Keras export"] = "no working file"
        else:
            ratio = table.bars[model.name] = seconds["Keras export"] / seconds["irgraph"]
            ratios["Faster by"].append(ratio)
            row["Faster by"] = times(ratio)
        table.rows.append(row)
    table.add_mean(ratios)
    return [table]


def conditions(settings):
    """The same with two threads, without optimisations, after onnxslim, and the time to load."""
    table = Table("How many times faster than Keras's file ours is, under other conditions.")
    ratios = defaultdict(list)
    for model in settings.models:
        export = peers.keras_export(model)
        if export.fault:
            continue
        files = {"ours": _compiled(model, settings), "theirs": export.path}
        measured = {
            heading: _compare(files, model, settings, batch, **options)
            for heading, batch, options in _CONDITIONS
        }
        slim = files | {"theirs": peers.slimmed(export)}
        if not peers.fault_of(partial(session, slim["theirs"]), model):
            measured["Theirs after onnxslim"] = _compare(slim, model, settings)
        loading = {key: partial(session, path) for key, path in files.items()}
        measured["Session load"] = interleaved_times(loading, 0, 3)
        row = {"Model": model.name}
        for heading, seconds in measured.items():
            ratios[heading].append(seconds["theirs"] / seconds["ours"])
            row[heading] = times(ratios[heading][-1])
        counts = (str(len(onnx.load(path).graph.node)) for path in files.values())
        table.rows.append(row | {"Nodes, ours / theirs": " / ".join(counts)})
    table.add_mean(ratios)
    return [table]


def runtimes(settings):
    """Our files for the convolutional models on OpenCV DNN and OpenVINO."""
    table = Table("Our files on other runtimes, one thread, batch 1. A time means right numbers.")
    openers = {
        "ONNX Runtime": session,
        "OpenVINO": peers.openvino_session,
        "OpenCV DNN": peers.opencv_session,
    }
    for model in (each for each in settings.models if each.name not in _SEQUENCE_MODELS):
        path, row = _compiled(model, settings), {"Model": model.name}
        calls = {}
        for label, opener in openers.items():
            row[label] = peers.fault_of(partial(opener, path), model)
            if not row[label]:
                run = opener(path)
                calls[label] = partial(run, check(run, model, 1))
        seconds = settings.latencies(calls)
        table.rows.append(row | {label: _milliseconds(each) for label, each in seconds.items()})
    return [table]


def _compiled(model, settings):
    path = settings.scratch / "model.onnx"
    irgraph.compile(model.keras(), "onnx").save(path)
    return path


def _compare(files, model, settings, batch=1, **options):
    """The median latency of each file, once it has given the right numbers."""
    runs = {key: session(path, **options) for key, path in files.items()}
    calls = {key: partial(run, check(run, model, batch)) for key, run in runs.items()}
    return settings.latencies(calls)


def _milliseconds(seconds):
    return f"{1000 * seconds:.3g} ms"
