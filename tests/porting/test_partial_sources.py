"""Sources that hold more than the model: moving averages, and parts that cannot be compiled."""

import warnings

import numpy as np
import pytest
import tensorflow as tf
import torch
from safetensors.numpy import load_file

import irgraph
from tests.support.numerics import assert_close

v1 = tf.compat.v1
RAW, AVERAGED, X = np.random.default_rng(0).normal(size=(3, 3, 2)).astype("float32")
X, BIAS = X.T.copy(), np.float32([1, 2])


def checkpoint(folder, *, average=True, resource=False):
    with tf.Graph().as_default(), v1.Session() as session:
        kernel = v1.Variable(RAW, name="fc/kernel", use_resource=resource)
        bias = v1.Variable(BIAS, name="fc/bias", use_resource=resource)
        tf.nn.bias_add(v1.placeholder(tf.float32, [None, 3], "x") @ kernel, bias, name="y")
        session.run(v1.global_variables_initializer())
        ema = tf.train.ExponentialMovingAverage(0.9)
        ema.apply([kernel] if average else [])
        session.run(v1.global_variables_initializer())
        if average:
            session.run(ema.average(kernel).assign(AVERAGED))
        return v1.train.Saver().save(session, str(folder / "model"))


@pytest.mark.parametrize("resource", [False, True])
def test_moving_averages_are_used_on_request(tmp_path, resource):
    source = checkpoint(tmp_path, resource=resource)
    with pytest.warns(UserWarning, match="give --moving-averages"):
        assert_close(irgraph.compile(source, "onnx", outputs="y").run(X), [X @ RAW + BIAS])
    assert irgraph.inspect(source).metadata == {"weights with moving averages": 1}
    for choice, kernel in (True, AVERAGED), (False, RAW):
        options, module = {"outputs": "y", "moving_averages": choice}, torch.nn.Linear(3, 2)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "the checkpoint also")
            result = irgraph.compile(source, "onnx", **options)
        assert_close(result.run(X), [X @ kernel + BIAS])
        assert "TensorFlow" in str(result.verify()).splitlines()[0]
        irgraph.port(source, into=module, example_inputs=X, **options)
        assert (module.weight.detach().numpy() == kernel.T).all()
        table = irgraph.export_weights(source, **options)
        assert (table.tensors["fc.weight"].load() == kernel.T).all()


def test_moving_averages_without_a_graph(tmp_path, cli):
    source, out = checkpoint(tmp_path), tmp_path / "out.safetensors"
    (tmp_path / "model.meta").unlink()
    assert "give --moving-averages" in cli("weights", source, "-o", out)[1]
    assert "give --moving-averages" not in cli("weights", source, "-o", out, "--moving-averages")[1]
    assert (load_file(out)["fc.weight"] == AVERAGED.T).all()


def test_moving_averages_that_are_absent(tmp_path):
    with pytest.raises(irgraph.ModelError, match="holds no moving averages"):
        irgraph.load(checkpoint(tmp_path, average=False), outputs="y", moving_averages=True)
    with pytest.raises(irgraph.UsageError, match="moving_averages does not apply"):
        irgraph.load(irgraph.parse("graph(%x: f32[1]) { return %x }"), moving_averages=True)


@pytest.mark.parametrize("before", [False, True])
def test_weights_between_parts_that_cannot_be_compiled(before):
    rng = np.random.default_rng(0)
    shapes = {"W1": (2, 3, 3, 4), "W2": (2 * 3 * 4, 5), "fc/bias": (5,)}
    arrays = {name: rng.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    with tf.Graph().as_default() as graph, v1.Session() as session:
        kernel, matrix, bias = (tf.constant(array, name=name) for name, array in arrays.items())
        image = v1.placeholder(tf.float32, [1, 3, 5, 3])
        image = v1.py_func(np.tanh, [image], tf.float32) if before else image
        x = tf.nn.conv2d(image, kernel, 1, "VALID", name="conv")
        logits = tf.matmul(tf.reshape(x, [-1, 24]), matrix, name="fc") + bias
        v1.py_func(np.tanh, [logits], tf.float32)
        sample = rng.normal(size=(1, 3, 5, 3)).astype("float32")
        expected = session.run(logits, {image: sample})
    table = irgraph.export_weights(graph.as_graph_def())
    assert "the rest cannot be compiled" in table.note
    kernel, matrix, bias = (torch.tensor(tensor.load()) for tensor in table.tensors.values())
    x = torch.conv2d(torch.from_numpy(sample).permute(0, 3, 1, 2), kernel)
    assert_close([(x.flatten(1) @ matrix.T + bias).numpy()], [expected])
