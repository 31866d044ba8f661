"""Measures saved nets inside Caffe2, on Python 3.9: `caffe2_probe.py SECONDS FOLDER...`.

Each folder holds the two nets and `input.npy`, and is given `output.npy` and `figures.json`.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import workspace

LEAST_ROUNDS = 9


def read_nets(folder):
    return [(folder / f"{name}_net.pb").read_bytes() for name in ("init", "predict")]


def activation_bytes(folder):
    """The most that each blob holds in a run, summed. The engines' scratch areas are left out."""
    init_net, predict_net = read_nets(folder)
    net, largest = NetDef.FromString(predict_net), {}
    workspace.RunNetOnce(init_net)
    workspace.FeedBlob(net.external_input[0], np.load(folder / "input.npy"))
    for operator in net.op:
        workspace.RunOperatorOnce(operator)
        for name in operator.output:
            largest[name] = max(largest.get(name, 0), workspace.FetchBlob(name).nbytes)
    workspace.ResetWorkspace()
    return sum(largest.values())


def main(seconds, folders):
    memory = {folder: activation_bytes(folder) for folder in folders}
    predictors = {folder: workspace.Predictor(*read_nets(folder)) for folder in folders}
    inputs = {folder: [np.load(folder / "input.npy")] for folder in folders}
    outputs, times = {}, {folder: [] for folder in folders}
    deadline = time.process_time() + seconds
    while len(times[folders[0]]) <= LEAST_ROUNDS or time.process_time() < deadline:
        folders.append(folders.pop(0))
        for folder in folders:
            start = time.process_time()
            outputs[folder] = predictors[folder].run(inputs[folder])[0]
            times[folder].append(time.process_time() - start)
    for folder in folders:
        np.save(folder / "output.npy", outputs[folder])
        # The first run also transforms weights and allocates.
        figures = {"seconds": times[folder][1:], "activation_bytes": memory[folder]}
        (folder / "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(float(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
