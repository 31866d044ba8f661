"""The table of tensor functions against the libraries, as recorded operations and in Lambdas."""

import ast
import math
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import irgraph
from irgraph.frontends.keras.convert.converters import built_in_converters
from tests.keras import function_cases as cases
from tests.support.keras_models import check_model, save
from tests.support.numerics import TARGETS

REAL_RUNTIMES = [target for target in TARGETS if target != "numpy"]


def namespace(package):
    modules = {"keras": package, "K": package.backend, "ops": keras.ops, "tf": tf}
    return modules | {"np": np, "math": math, "w": cases.weights}


def tensor_names(calls):
    names = {node.id for node in ast.walk(ast.parse(";".join(calls))) if isinstance(node, ast.Name)}
    return sorted(names & set(cases.SHAPES))


def recorded(package, call, inputs):
    return eval(call, namespace(package) | inputs)


def in_lambda(package, call, inputs):
    """A file holds no global w, so its arrays are written out."""
    call = re.sub(
        r"\bw\([\d, ]+\)",
        lambda found: f"np.array({eval(found[0], namespace(package)).tolist()}, 'float32')",
        call,
    )
    names, scope = tensor_names([call]), namespace(package)
    if len(names) == 1:
        return package.layers.Lambda(eval(f"lambda {names[0]}: {call}", scope))(inputs[names[0]])
    for position, name in enumerate(names):
        call = re.sub(rf"\b{name}\b", f"t[{position}]", call)
    return package.layers.Lambda(eval(f"lambda t: {call}", scope))([inputs[name] for name in names])


def build(package, apply, calls):
    inputs = {
        name: package.Input(cases.SHAPES[name], dtype="int32" if name == "i" else "float32")
        for name in tensor_names(calls)
    }
    outputs = keras.tree.flatten([apply(package, call, inputs) for call in calls])
    return package.Model(list(inputs.values()), outputs)


def check_calls(package, apply, calls, **options):
    """One model holds all the calls. If it is wrong, each is tried alone, to name the culprits."""

    def check(calls):
        samples = [cases.arrays(tensor_names(calls), sample) for sample in (0, 1)]
        check_model(build(package, apply, calls), samples, **options)

    def failure(call):
        try:
            check([call])
        except Exception as error:
            return f"{call}: {' '.join(str(error).split())[:300]}"

    try:
        check(calls)
    except Exception as error:
        raise AssertionError("\n".join(filter(None, map(failure, calls)))) from error


@pytest.fixture(autouse=True)
def without_tracing(monkeypatch):
    """A live Lambda that cannot be read would be traced, and hide the fault."""
    monkeypatch.setattr("irgraph.frontends.keras.live.tracing.trace_layer", lambda *_: None)


@pytest.mark.parametrize("group", cases.KERAS_OPS)
def test_keras_operations(group):
    without = ["caffe2"] if group == "transforms" else []
    check_calls(keras, recorded, cases.KERAS_OPS[group], files=[".keras"], without=without)


def test_operations_in_h5_are_told_from_layers_of_the_same_name():
    calls = ["ops.add(x, y)", "keras.layers.Add()([x, y])", "ops.softmax(x, 1)", "x[:, 1:, 0]"]
    check_calls(keras, recorded, calls, files=[".h5"], without=REAL_RUNTIMES)


@pytest.mark.parametrize("group", cases.TENSORFLOW)
def test_tensorflow_operations(group):
    check_calls(tf_keras, recorded, cases.TENSORFLOW[group], files=[".h5"])


@pytest.mark.parametrize("group", cases.BACKEND)
def test_backend_functions_in_a_lambda(group):
    check_calls(tf_keras, in_lambda, cases.BACKEND[group], files=[".h5"])


@pytest.mark.parametrize("group", ["operators", "shapes"])
def test_tensorflow_functions_in_a_lambda(group):
    calls = cases.TENSORFLOW[group]
    check_calls(tf_keras, in_lambda, calls, files=[".keras"], without=REAL_RUNTIMES)


def test_keras_functions_in_a_lambda():
    calls = cases.lines("""
        ops.sum(s, axis=1, keepdims=True); keras.ops.nn.gelu(x); ops.concatenate([x, y], axis=-1)
        ops.reshape(s, (ops.shape(s)[0], -1)); x + ops.arange(6.0)
        x + ops.ones(ops.shape(x)[1:]) / ops.shape(x)[1]; ops.image.resize(m, size=(5, 4))
        ops.full((ops.ndim(s), 2), 1.5) * ops.cast(ops.size(s), ops.dtype(s))
    """)
    check_calls(keras, in_lambda, calls)


def test_every_registered_operation_is_a_class_of_keras_or_an_alias():
    """A misspelt class name would leave its operation without a converter."""
    modules = [keras.src.activations.activations, keras.src.ops.core, keras.src.ops.image]
    modules += [keras.src.ops.linalg, keras.src.ops.math, keras.src.ops.nn, keras.src.ops.numpy]
    classes = {name for module in modules for name in vars(module)}
    registered = {kind[4:] for kind in built_in_converters() if kind.startswith("ops.")}
    never_recorded = {"Dtype", "HardSwish", "Ndim", "Ones", "Shape", "Size", "Swish", "Zeros"}
    assert registered - classes == never_recorded


@pytest.mark.parametrize(
    ("package", "call", "message"),
    [
        (keras, "ops.svd(x, compute_uv=False)", "no converter for ops.SVD"),
        (keras, "ops.squeeze(s)", "rank depends on the free sizes"),
        (keras, "ops.norm(x, 1, (1, 2))", "over one axis only"),
        (keras, "ops.repeat(s, [1, 2], 1)", "needs a fixed size"),
        (tf_keras, "tf.math.lgamma(p)", "tf.math.lgamma is not supported"),
        (tf_keras, "tf.where(x[0, 0] > 0, x, y)", "rows in TensorFlow 1"),
        (tf_keras, "tf.tile(x, i[0, :3])", "computed from the data"),
        (tf_keras, "tf.nn.silu(x, beta=2.0)", "the argument beta"),
    ],
)
def test_refusals_name_the_function(package, call, message, tmp_path):
    path = save(build(package, recorded, [call]), tmp_path / "model.keras")
    with pytest.raises(irgraph.UnsupportedError, match=message):
        irgraph.load(path)


def test_graph_nodes_of_early_tf_keras():
    layer = tf_keras.src.engine.base_layer.TensorFlowOpLayer

    def node(op, count, constants, **attributes):
        stored = {"name": op, "op": op, "input": list("abcd"[:count])}
        stored["attr"] = {"T": {"type": "DT_FLOAT"}, **attributes}
        return layer(stored, op, {place: tf.constant(item) for place, item in constants.items()})

    x = tf_keras.Input((None, 7, 4))
    y = node("Sub", 2, {0: cases.weights(4)})([x])
    pool = {key: {"list": {"i": ["1", "2", "3", "1"]}} for key in ("ksize", "strides")}
    y = node("MaxPool", 1, {}, padding={"s": "U0FNRQ=="}, **pool)([y])
    y = node("LeakyRelu", 1, {}, alpha={"f": 0.4})([y])
    left, right = node("Split", 2, {0: 3}, num_split={"i": "2"})([y])
    y = node("Mean", 2, {1: [1]}, keep_dims={"b": True})([node("Mul", 2, {})([left, right])])
    check_model(tf_keras.Model(x, y), files=[".h5"])


def test_einsum_of_tensorflow_needs_the_live_model(tmp_path):
    calls = ['tf.einsum("btc,bkc->bkt", s, x)']
    check_calls(tf_keras, recorded, calls, files=[])
    build(tf_keras, recorded, calls).save(tmp_path / "model.h5")
    with pytest.raises(irgraph.UnsupportedError, match="saves no operands"):
        irgraph.load(tmp_path / "model.h5")
