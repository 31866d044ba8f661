"""Keras 1, Theano and early Keras 2, against the same model in tf_keras or its formula."""

import numpy as np
import pytest
import scipy.signal
import tensorflow as tf
import tf_keras
from tf_keras import layers

import irgraph
from tests.keras.old_files import entry, sequential, starting, write
from tests.support.keras_models import randomize
from tests.support.numerics import assert_close, check_targets

IMAGE, SEQUENCE = (7, 6, 3), (5, 3)
TF, TH = {"dim_ordering": "tf"}, {"dim_ordering": "th"}
WINDOW = {"nb_filter": 4, "nb_row": 3, "nb_col": 2, "init": "glorot_uniform", "activation": "tanh"}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def run(path, *inputs):
    return irgraph.evaluate(irgraph.load(path), *inputs)


def first_axis(*weights):
    return [w.transpose(3, 2, 0, 1) if w.ndim == 4 else w for w in weights]


def by_gate(order):
    def split(*weights):
        parts = [np.split(weight, len(order), -1) for weight in weights]
        return [part[gate] for gate in order for part in parts]

    return split


def unchanged(*weights):
    return weights


RECURRENT = {"output_dim": 4, "activation": "tanh", "inner_init": "orthogonal", "dropout_W": 0.1}
GATED = RECURRENT | {"inner_activation": "hard_sigmoid", "consume_less": "cpu"}

# The modern layer, its input, Keras 1's class and config, and its weights from the modern ones.
RENAMED = {
    "conv": (
        lambda: layers.Conv2D(4, (3, 2), 2, "same", activation="tanh", use_bias=False),
        IMAGE,
        entry(
            "Convolution2D", "l", **WINDOW, **TF, subsample=[2, 2], border_mode="same", bias=False
        ),
        unchanged,
    ),
    "conv th": (
        lambda: layers.Conv2D(4, (3, 2), activation="tanh"),
        IMAGE,
        entry("Convolution2D", "l", **WINDOW, **TH),
        first_axis,
    ),
    "atrous": (
        lambda: layers.Conv2D(4, (3, 2), dilation_rate=2, activation="tanh"),
        IMAGE,
        entry("AtrousConvolution2D", "l", **WINDOW, **TF, atrous_rate=[2, 2]),
        unchanged,
    ),
    "separable th": (
        lambda: layers.SeparableConv2D(4, (3, 2), depth_multiplier=2, activation="tanh"),
        IMAGE,
        entry("SeparableConvolution2D", "l", **WINDOW, **TH, depth_multiplier=2),
        first_axis,
    ),
    "deconvolution": (
        lambda: layers.Conv2DTranspose(4, (3, 2), 2, "same", activation="tanh"),
        IMAGE,
        entry(
            "Deconvolution2D",
            "l",
            **WINDOW,
            **TF,
            subsample=[2, 2],
            border_mode="same",
            output_shape=[8, 14, 12, 4],
        ),
        lambda kernel, bias: [kernel.swapaxes(2, 3), bias],
    ),
    "deconvolution th": (
        lambda: layers.Conv2DTranspose(4, (3, 2), 2, activation="tanh"),
        IMAGE,
        entry(
            "Deconvolution2D", "l", **WINDOW, **TH, subsample=[2, 2], output_shape=[8, 4, 15, 12]
        ),
        lambda kernel, bias: first_axis(kernel.swapaxes(2, 3), bias),
    ),
    "conv1d": (
        lambda: layers.Conv1D(4, 2, 2),
        SEQUENCE,
        entry(
            "Convolution1D", "l", nb_filter=4, filter_length=2, subsample_length=2, input_dim=None
        ),
        lambda kernel, bias: [kernel[:, None], bias],
    ),
    "conv1d before 1.1.1": (
        lambda: layers.Conv1D(4, 2),
        SEQUENCE,
        entry("Convolution1D", "l", nb_filter=4, filter_length=2),
        lambda kernel, bias: first_axis(kernel[:, None], bias),
    ),
    "pooling1d": (
        lambda: layers.MaxPooling1D(3, 2),
        SEQUENCE,
        entry("MaxPooling1D", "l", pool_length=3, stride=2, border_mode="valid"),
        unchanged,
    ),
    "upsampling1d": (
        lambda: layers.UpSampling1D(3),
        SEQUENCE,
        entry("UpSampling1D", "l", length=3),
        unchanged,
    ),
    "padding": (
        lambda: layers.ZeroPadding2D(((1, 2), (0, 3))),
        IMAGE,
        entry("ZeroPadding2D", "l", padding={"top_pad": 1, "bottom_pad": 2, "right_pad": 3}),
        unchanged,
    ),
    "dense over time": (
        lambda: layers.Dense(4),
        SEQUENCE,
        entry("TimeDistributedDense", "l", output_dim=4),
        unchanged,
    ),
    "lstm": (
        lambda: layers.LSTM(4, recurrent_activation="hard_sigmoid"),
        SEQUENCE,
        entry("LSTM", "l", **GATED, forget_bias_init="one"),
        by_gate([0, 2, 1, 3]),
    ),
    "gru": (
        lambda: layers.GRU(4, recurrent_activation="hard_sigmoid", reset_after=False),
        SEQUENCE,
        entry("GRU", "l", **GATED),
        by_gate([0, 1, 2]),
    ),
    "rnn": (lambda: layers.SimpleRNN(4), SEQUENCE, entry("SimpleRNN", "l", **RECURRENT), unchanged),
}


@pytest.mark.parametrize("name", RENAMED)
def test_renamed_layers(name, tmp_path):
    build, shape, old, convert = RENAMED[name]
    model = randomize(tf_keras.Sequential([tf_keras.Input(shape), build()]))
    x = normal(2, *shape)
    y = model(x).numpy()
    if old["config"].get("dim_ordering") == "th":
        x, y = np.moveaxis(x, -1, 1), np.moveaxis(y, -1, 1)
    layer = starting(old | {"weights": convert(*model.get_weights())}, x.shape[1:])
    assert_close(run(write(tmp_path / "m.h5", sequential(layer)), x), [y])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def highway(x, kernel, gate_kernel, bias, gate_bias):
    gate = sigmoid(x @ gate_kernel + gate_bias)
    return gate * np.tanh(x @ kernel + bias) + (1 - gate) * x


def srelu(x, left, left_slope, width, right_slope):
    right = left + abs(width)
    return np.select(
        [x < left, x > right],
        [left + left_slope * (x - left), right + right_slope * (x - right)],
        x,
    )


RETIRED = {
    "Highway": ({"activation": "tanh"}, [*normal(2, 5, 5), *normal(2, 5)], highway),
    "MaxoutDense": (
        {"output_dim": 4, "nb_feature": 3},
        [normal(3, 5, 4), normal(3, 4)],
        lambda x, kernel, bias: (np.dot(x, kernel) + bias).max(1),
    ),
    "ParametricSoftplus": (
        {"alpha_init": 0.2, "beta_init": 5.0},
        list(normal(2, 5)),
        lambda x, alpha, beta: alpha * np.log1p(np.exp(beta * x)),
    ),
    "SReLU": ({"t_left_init": "zero"}, list(normal(4, 5)), srelu),
    "BatchNormalization": (
        {"mode": 2, "epsilon": 0.01, "axis": -1},
        list(normal(4, 5)),
        lambda x, gamma, beta, *_: (x - x.mean(0)) / np.sqrt(x.var(0) + 0.01) * gamma + beta,
    ),
}


@pytest.mark.parametrize("kind", RETIRED)
def test_retired_layers(kind, tmp_path):
    config, weights, formula = RETIRED[kind]
    path = write(tmp_path / "m.h5", sequential(starting(entry(kind, "l", weights, **config), [5])))
    x = normal(3, 5)
    check_targets(path, [([x], [formula(x, *weights)])])


MERGES = {
    "sum": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "ave": lambda a, b: (a + b) / 2,
    "concat": lambda a, b: np.concatenate([a, b], 1),
    "dot": lambda a, b: (a * b).sum(1, keepdims=True),
    "cos": lambda a, b: ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))[
        :, None, None
    ],
}


@pytest.mark.parametrize("mode", MERGES)
def test_merge_of_sequential_branches(mode, tmp_path):
    kernels = normal(5, 4), normal(3, 4)
    branches = [
        sequential(
            starting(entry("Dense", name, [kernel], output_dim=4, bias=False), [len(kernel)])
        )
        for name, kernel in zip("ab", kernels, strict=True)
    ]
    merge = entry(
        "Merge",
        "merge",
        mode=mode,
        mode_type="raw",
        concat_axis=1,
        dot_axes=[1, 1],
        layers=branches,
    )
    a, b = normal(2, 5), normal(2, 3)
    outputs = run(write(tmp_path / "m.h5", sequential(merge)), a, b)
    assert_close(outputs, [MERGES[mode](a @ kernels[0], b @ kernels[1])])


def test_functional_model(tmp_path):
    kernel = normal(5, 5)
    nodes = {
        "x": (starting(entry("InputLayer", "x", sparse=False), [5]), []),
        "d": (
            entry("Dense", "d", [kernel], output_dim=5, bias=False),
            [[["x", 0, 0]], [["d", 0, 0]]],
        ),
        "m": (entry("Merge", "m", mode="sum"), [[["x", 0, 0], ["d", 1, 0]]]),
    }
    entries = [
        layer | {"name": name, "inbound_nodes": calls} for name, (layer, calls) in nodes.items()
    ]
    config = {"layers": entries, "input_layers": [["x", 0, 0]], "output_layers": [["m", 0, 0]]}
    x = normal(2, 5)
    outputs = run(write(tmp_path / "m.h5", {"class_name": "Model", "config": config}), x)
    assert_close(outputs, [x + x @ kernel @ kernel])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("border", ["valid", "same", "full"])
def test_theano_convolves(version, border, tmp_path):
    x, kernel = normal(1, 1, 7, 6), normal(3, 4)
    if version == 1:
        config = TH | {
            "nb_filter": 1,
            "nb_row": 3,
            "nb_col": 4,
            "border_mode": border,
            "bias": False,
        }
        layers = [
            starting(entry("Convolution2D", "c", [kernel[None, None]], **config), x.shape[1:])
        ]
        path = write(
            tmp_path / "m.h5",
            sequential(*layers, entry("Cropping2D", "crop", cropping=[[1, 0], [0, 0]])),
            "",
        )
    else:
        config = {"filters": 1, "kernel_size": [3, 4], "padding": border, "use_bias": False}
        first = {"data_format": "channels_first"}
        layers = [
            starting(
                entry("Conv2D", "c", [kernel[..., None, None]], **config, **first),
                x.shape[1:],
                "dtype",
            )
        ]
        crop = entry("Cropping2D", "crop", cropping=[[1, 0], [0, 0]], **first)
        path = write(
            tmp_path / "m.h5", sequential(*layers, crop), backend="theano", keras_version="2.0.8"
        )
    assert_close(run(path, x), [scipy.signal.convolve2d(x[0, 0], kernel, border)[None, None, 1:]])


def test_theano_pads_its_pooling_in_front(tmp_path):
    pool = entry("MaxPooling1D", "pool", pool_size=[2], strides=[2], padding="same")
    path = write(tmp_path / "m.h5", sequential(starting(pool, [4, 1], "dtype")), backend="theano")
    assert_close(run(path, np.float32([[[1], [4], [2], [9]]])), [np.float32([[[1], [4]]])])


def test_bilinear_upsampling_of_keras_2_2_has_no_half_pixel_offset(tmp_path):
    layer = starting(
        entry("UpSampling2D", "up", size=[2, 3], interpolation="bilinear"), IMAGE, "dtype"
    )
    x = normal(2, *IMAGE)
    outputs = run(write(tmp_path / "m.h5", sequential(layer), keras_version="2.2.4"), x)
    assert_close(outputs, [tf.compat.v1.image.resize_bilinear(x, (14, 18))])


def test_gelu_from_before_keras_had_one_is_the_users_own(tmp_path):
    layer = starting(entry("Activation", "act", activation="gelu"), [3], "dtype")
    with pytest.raises(irgraph.UnsupportedError, match="gelu is the user's own"):
        irgraph.load(write(tmp_path / "m.h5", sequential(layer), keras_version="2.2.4"))
