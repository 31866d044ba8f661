"""Timing whole processes and single calls, and checking what they made."""

import compileall
import json
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import irgraph
from tests.support.numerics import assert_close

MB = 10**6

# A child starts out with its parent's peak memory, so a bare interpreter stands in between.
_LAUNCHER = """
import json, os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
_, status, usage = os.wait4(child.pid, 0)
wall, unit = time.perf_counter() - start, 1 if sys.platform == "darwin" else 1024
print(json.dumps([wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit]))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class ProcessError(Exception):
    """A measured process ended with an error."""


@dataclass(frozen=True)
class Cost:
    """What a process took: seconds on the clock, seconds of CPU time, and peak resident bytes."""

    wall: float
    cpu: float
    memory: int

    @classmethod
    def median(cls, costs):
        columns = zip(*((cost.wall, cost.cpu, cost.memory) for cost in costs), strict=True)
        return cls(*map(statistics.median, columns))


def measure_python(*arguments):
    """The cost of a fresh interpreter with these arguments."""
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ProcessError((done.stderr.strip().splitlines() or ["killed"])[-1])
    return Cost(*json.loads(done.stdout))


def compile_bytecode():
    """Do for a checkout what pip does for an installed package, as it has done for the peers."""
    package = Path(irgraph.__file__).parent
    for folder in (package, *(path for path in package.iterdir() if path.is_symlink())):
        compileall.compile_dir(folder, quiet=1)


def measure_compiling(source, target, out):
    return measure_python("-m", "irgraph", "compile", source, "--target", target, "-o", out)


def interleaved_costs(processes, repeats):
    """The median `Cost` of each function, which take turns."""
    rounds = [[process() for process in processes] for _ in range(repeats)]
    return [Cost.median(column) for column in zip(*rounds, strict=True)]


def interleaved_times(calls, seconds, least=5, clock=time.perf_counter):
    """The median seconds of each function, which take turns for about `seconds` in all."""
    times = {name: [] for name in calls}
    order = list(calls)
    deadline = time.perf_counter() + seconds
    while len(times[order[0]]) < least or time.perf_counter() < deadline:
        for name in order:
            start = clock()
            calls[name]()
            times[name].append(clock() - start)
        order.append(order.pop(0))
    return {name: statistics.median(each) for name, each in times.items()}


def session(path, threads=1, optimize=True):
    """A function from the one input to the outputs, on ONNX Runtime."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # An idle session's threads would spin on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    loaded = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = loaded.get_inputs()[0].name
    return lambda x: loaded.run(None, {name: x})


def check(run, model, batch=None):
    """Assert that `run` gives the zoo model's recorded outputs. Gives the input."""
    (x,), (y,) = model.sample()
    rows = np.arange(batch or len(x)) % len(x)
    assert_close(run(x[rows]), [y[rows]], model.name)
    return x[rows]
