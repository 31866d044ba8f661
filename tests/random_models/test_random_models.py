"""A quick, seeded share of the random models. IRGRAPH_RANDOM_MODELS=N runs N of each kind."""

import os
import tempfile
from pathlib import Path

import pytest

import irgraph
from tests.random_models import ir_graphs
from tests.random_models.search import check_seed
from tests.support.numerics import TARGETS, assert_close


def seeds(default):
    return range(int(os.environ.get("IRGRAPH_RANDOM_MODELS", default)))


def check_runtimes(graph, samples):
    for target in (name for name in TARGETS if name != "numpy"):
        for optimize in (True, False):
            folded = {"fold": optimize} if target == "pytorch" else {}
            result = irgraph.compile(graph, target, optimize=optimize, **folded)
            for inputs, expected in samples:
                assert_close(result.run(*inputs), expected, f"{target} {optimize=}\n{graph}\n")


def check_ir(seed, steps):
    graph = ir_graphs.build(seed, steps)
    check_runtimes(graph, list(ir_graphs.samples(graph, seed)))


def check_keras(seed, steps):
    from tests.random_models import keras_models

    model, samples = keras_models.build(seed, steps)
    with tempfile.TemporaryDirectory() as folder:
        if seed % 2:
            model.save(Path(folder) / "model.keras")
        check_runtimes(irgraph.load(Path(folder) / "model.keras" if seed % 2 else model), samples)


def check_tensorflow(seed, steps):
    from tests.random_models import tensorflow_graphs

    graph_def, options, samples = tensorflow_graphs.build(seed, steps)
    check_runtimes(irgraph.load(graph_def, **options), samples)


def check_control_flow(seed, steps):
    from tests.random_models import control_flow_graphs

    graph_def, options, samples = control_flow_graphs.build(seed, steps)
    check_runtimes(irgraph.load(graph_def, **options), samples)


@pytest.mark.parametrize("seed", seeds(8))
def test_every_runtime_takes_the_branches_and_turns_of_the_source(seed):
    check_seed(check_control_flow, seed)


@pytest.mark.parametrize("seed", seeds(150))
def test_passes_alone_and_in_any_order(seed):
    check_seed(ir_graphs.check_passes, seed)


@pytest.mark.parametrize("check", [check_ir, check_keras, check_tensorflow])
@pytest.mark.parametrize("seed", seeds(25))
def test_every_runtime_agrees_with_the_source(check, seed):
    check_seed(check, seed)


def test_a_failure_shrinks_to_the_steps_that_cause_it():
    def check(seed, steps):
        assert not any(step % 3 == 0 for step in steps)

    with pytest.raises(AssertionError) as caught:
        check_seed(check, 0)
    assert caught.value.__notes__[-1].count(",") == 1
