"""Lambda layers: bytecode of every Python version, each stored form, masks, and bad input."""

import base64
import json
import marshal
import math
import random

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops
from keras.ops import tanh

import irgraph
from irgraph.frontends.keras.convert.layer import Layer
from irgraph.frontends.keras.convert.session import Session
from irgraph.frontends.keras.lambdas.code import Code
from irgraph.frontends.keras.lambdas.interpreter import Body, Interpreter
from irgraph.frontends.keras.lambdas.names import customary_global
from irgraph.frontends.keras.model.records import Dialect, LayerSpec
from irgraph.ir.dims import symbol
from irgraph.ir.graph import Graph
from irgraph.ir.types import DType, TensorType
from irgraph.options import LoadOptions
from irgraph.transform.builder import Builder
from tests.keras import marshalled_samples
from tests.support.damage import may_be_refused
from tests.support.keras_models import check_model, save
from tests.support.numerics import TARGETS, assert_close, check_targets

REAL_RUNTIMES = [target for target in TARGETS if target != "numpy"]
STORED = marshalled_samples.stored()
FUNCTIONS = marshalled_samples.functions(K=tf_keras.backend, tf=tf, math=math)
REFUSED = {
    "branch": "not straight-line code",
    "comprehension": "not straight-line code",
    "unknown_global": "the global name FACTOR",
}
X = np.random.default_rng(0).normal(0, 1.5, (3, 6, 6)).astype("float32")


@pytest.fixture(autouse=True)
def without_tracing(monkeypatch):
    """A live Lambda that cannot be read would be traced, and hide the fault."""
    monkeypatch.setattr("irgraph.frontends.keras.live.tracing.trace_layer", lambda *_: None)


@pytest.fixture
def load(tmp_path):
    """Loads a file with one Lambda layer of the given config."""

    def load(release="2.4.0", **config):
        config |= {"name": "f", "batch_input_shape": [None, 6, 6], "dtype": "float32"}
        layers = [{"class_name": "Lambda", "config": {"function_type": "lambda", **config}}]
        with h5py.File(tmp_path / "model.h5", "w") as file:
            file.attrs["keras_version"] = release
            file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
            file.create_group("model_weights").attrs["layer_names"] = []
        return irgraph.load(tmp_path / "model.h5")

    return load


def dumped(source):
    """The stored form of a lambda, or of the body of a function of x."""
    scope = {}
    exec(f"f = {source}" if source.startswith("lambda") else f"def f(x): {source}", scope)
    return [base64.b64encode(marshal.dumps(scope["f"].__code__)).decode(), None, None]


def test_samples_cover_every_version_and_function():
    assert set(STORED) == {f"3.{minor}" for minor in range(5, 16)}
    assert all(samples.keys() == FUNCTIONS.keys() for samples in STORED.values())


@pytest.mark.parametrize("version", STORED)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_bytecode_of_each_python(name, version, load):
    function = FUNCTIONS[name]
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    stored = [STORED[version][name], function.__defaults__, closure]
    if name in REFUSED:
        with pytest.raises(irgraph.UnsupportedError, match=REFUSED[name]):
            load(function=stored)
    else:
        expected = np.exp(np.tanh(X)) - X * X if name == "imports" else function(tf.constant(X))
        assert_close(irgraph.evaluate(load(function=stored), X), [expected])


@pytest.mark.parametrize("alone", [False, True])
def test_keras1_stores_a_character_for_each_byte(alone, load):
    text = base64.b64decode(STORED["3.5"]["arithmetic"]).decode("raw_unicode_escape")
    graph = load("1.2.2", function=text if alone else [text, None, None])
    assert_close(irgraph.evaluate(graph, X), [FUNCTIONS["arithmetic"](X)])


CONTROL_FLOW = {
    "cond": lambda x: ops.cond(x[0, 0] > 0, lambda: x * 2, lambda: x - 1),
    "switch": lambda x: ops.switch(
        ops.cast(x[0, 0], "int32"), [ops.tanh, ops.abs, lambda y: -y], x
    ),
    "while_loop": lambda x: ops.while_loop(lambda y: ops.max(y) < 9, lambda y: y + 1.5, x, 4),
    "fori_loop": lambda x: ops.fori_loop(1, 4, lambda i, y: y * ops.cast(i, "float32") + x, x),
}


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_branches_and_loops_of_keras_ops_in_a_file(name, tmp_path):
    function = CONTROL_FLOW[name]
    model = keras.Sequential([keras.Input([3]), keras.layers.Lambda(function, output_shape=(3,))])
    model.save(tmp_path / "model.keras")
    inputs = [np.float32([[first, 1, -2], [0.5, 0, 2]]) for first in (-3, 1, 7)]
    check_targets(tmp_path / "model.keras", [([x], [function(tf.constant(x))]) for x in inputs])


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("f = lambda: f(); return f()", "call one another"),
        (
            "t = lambda f: lambda y: f(f(f(f(f(f(y)))))); return t(t(t(t(t(t(t(t(abs))))))))(x)",
            "many",
        ),
    ],
)
def test_nested_functions_cannot_run_for_long(source, reason, load):
    with pytest.raises(irgraph.UnsupportedError, match=reason):
        load(function=dumped(source))


def test_a_quotient_of_free_sizes_keeps_the_type(load):
    graph = load(function=dumped("lambda x: x * (x.shape[0] / 2)"))
    assert_close(irgraph.evaluate(graph, X), [X * np.float32(1.5)])


def test_more_constants_than_one_byte_can_number(load):
    graph = load(function=dumped("; ".join(f"y = {n}.5" for n in range(300)) + "; return x * y"))
    assert_close(irgraph.evaluate(graph, X), [X * np.float32(299.5)])


def sequence_model(package, *layers):
    x = y = package.Input((None, 4))
    for layer in layers:
        y = layer(y)
    return package.Model(x, y)


@pytest.mark.parametrize("package", [keras, tf_keras], ids=["keras3", "keras2"])
def test_arguments_defaults_closures_and_several_outputs(package):
    shift = [1.0, 2.0, 3.0, 4.0]
    layer = package.layers.Lambda(
        lambda x, scale, cut, power=2, training=None: [
            (x + shift) ** power * scale,
            x[:, cut[1] :],
        ],
        arguments={"scale": 0.5, "cut": (0, 2)},
    )
    check_model(sequence_model(package, layer))


@pytest.mark.parametrize("package", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize(
    ("function", "mask"),
    [
        (lambda x: x, None),
        (lambda x: x[:, :], None),
        (lambda x: x * 2, lambda x, mask: mask),
        (lambda x, mask: x * tf.cast(mask, "float32")[..., None] + 1, lambda x, _: x[..., 0] > 1),
    ],
    ids=["handed_back", "dropped", "passed_on", "computed"],
)
def test_masks(package, function, mask):
    L = package.layers
    shape = {"output_shape": (None, 4)}
    layers = L.ReLU(), L.Masking(), L.Lambda(function, mask=mask, **shape), L.SimpleRNN(2)
    inputs = [[X[..., :4] - 1]]
    check_model(sequence_model(package, *layers), inputs, files=[".h5"], without=REAL_RUNTIMES)


def test_a_function_of_keras_is_known_by_its_name():
    check_model(sequence_model(keras, keras.layers.Lambda(keras.ops.softplus)), files=[".keras"])


FACTOR = 3.0
K = keras.ops


def test_a_live_function_is_read_with_its_true_globals():
    function = lambda x: K.concatenate([tanh(x) * FACTOR, K.hard_sigmoid(x)], 2)  # noqa: E731
    check_model(sequence_model(keras, keras.layers.Lambda(function)), files=[])


def named_function(x):
    return x + 1


def test_the_refusal_shows_how_to_supply_a_converter(tmp_path):
    model = sequence_model(keras, keras.layers.Lambda(named_function, name="plus_one"))
    with pytest.raises(irgraph.UnsupportedError) as caught:
        irgraph.load(save(model, tmp_path / "model.keras"))
    for part in (
        "plus_one",
        "only its name, 'named_function'",
        "@irgraph.keras_layer(",
        "--plugin",
    ):
        assert part in str(caught.value)


def test_nothing_is_run(load, tmp_path):
    marker = tmp_path / "ran"
    for source in (
        f"lambda x: open({str(marker)!r}, 'w')",
        f"import os; os.mkdir({str(marker)!r})",
    ):
        with pytest.raises(irgraph.UnsupportedError):
            load(function=dumped(source))
    assert not marker.exists()


PYTHON_2 = "YwEAAAABAAAAAgAAAEMAAABzCAAAAHwAAGQBABVTKAIAAABOaQIAAAA="


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ([PYTHON_2, None, None], "Python 2"),
        (["\u20ac", None, None], "not base64"),
        ([dumped("lambda x: x")[0][:40], None, None], "ends too early"),
        ([dumped("lambda x: x")[0], 3, None], "damaged"),
        (dumped("lambda *x: x[0]"), "starred"),
        (dumped("lambda x, y: x"), "do not fit the call"),
        (dumped("lambda x: (yield x)"), "generator"),
        (dumped("lambda x: 3"), "other than tensors"),
        (dumped("lambda x: x.numpy()"), "the attribute numpy"),
        (dumped("lambda x: (x > 0) * 2"), "cast the booleans"),
        (dumped("lambda x: np.sqrt(x)"), "computed from the data"),
        (dumped("lambda x: K.sum(x, keepdims='no')"), "K.sum cannot take these arguments"),
        (dumped("a = b = [1]; a += [2]; return x * len(b)"), "in place"),
        (dumped("n = 9; return x * n ** n ** n ** n"), "cannot take"),
        (dumped("n = 10 ** 9; return x * ([1] * n)"), "limit"),
        (dumped("a = 1; " + "a = a, a; " * 64 + "return x * a"), "too many"),
        (
            dumped("n = x.shape[0] + 1; " + "n = n * n; " * 30 + "return x * n"),
            "too long a formula",
        ),
        (dumped("n = K.shape(x) + 1; " + "n = n * n; " * 30 + "return n"), "too long a formula"),
        (dumped("lambda x: tf.unstack(K.tile(x, [1, 10 ** 6, 1]), axis=1)"), "the limit is"),
        (dumped("lambda x: np.array([[1]] * 999) + np.array([1] * 999)"), "limit"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_refusals(function, message, load):
    with pytest.raises(irgraph.UnsupportedError, match=message):
        load(function=function)


@pytest.mark.parametrize("source", ["lambda x: x == 0", "lambda x: tf.image.resize(x, (2, 2))"])
def test_what_tensorflow_2_changed_is_refused_in_older_files(source, load):
    load("2.4.0", function=dumped(source))
    with pytest.raises(irgraph.UnsupportedError, match="TensorFlow 1"):
        load("2.2.4", function=dumped(source))


def interpret(data):
    graph = Graph()
    x = graph.add_input("x", TensorType(DType.F32, (symbol("n"), 6, 6)))
    session = Session(graph, Dialect(2, "2.4.0"), LoadOptions(), lambda *call: None)
    layer = Layer(LayerSpec("f", "Lambda", {}), session, Builder(graph, relabel=True))
    code = Code.of_text(base64.b64encode(data).decode())
    return Interpreter(layer, Body(code, [3.0], [0.5, (1, 2)], customary_global)).run([x], {})


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        # Most of a sample is names and line numbers; the bytecode and constants come first.
        place = rng.randrange(len(data) if rng.random() < 0.3 else len(data) // 2)
        match rng.randrange(5):
            case 0:
                data[place] = rng.randrange(256)
            case 1:
                data[place] = rng.choice(data)
            case 2:
                data[place] = (data[place] + rng.choice((-1, 1))) % 256
            case 3:
                other = rng.randrange(len(data))
                data[place : place + 2] = data[other : other + 2]
            case _:
                del data[place : place + rng.choice((1, 2))]
    return bytes(data)


@pytest.mark.parametrize("version", STORED)
def test_mutated_bytecode_gives_a_result_or_an_error(version):
    rng, results = random.Random(version), 0
    for text in STORED[version].values():
        for _ in range(150):
            with may_be_refused():
                interpret(mutated(base64.b64decode(text), rng))
                results += 1
    assert results > 20, "the mutations must reach beyond the reader"
