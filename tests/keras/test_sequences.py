"""Recurrent layers, wrappers, attention and spectrograms against Keras 3 and tf_keras."""

import json

import h5py
import keras
import numpy as np
import pytest
import tf_keras

import irgraph
from tests.support.keras_models import check_model, predict, randomize, save
from tests.support.numerics import TARGETS, assert_close, check_targets

REAL_RUNTIMES = [target for target in TARGETS if target != "numpy"]

# Padding trails, leads, sits inside, fills a row, and is absent.
PADDING = np.array(
    [[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [1, 0, 1, 0, 0, 1], [0] * 6, [1] * 6], bool
)


def padded_samples(model):
    """Inputs of two batch sizes and lengths, in which each sequence has steps of zeros."""
    samples = []
    for seed, (batch, length) in enumerate([(5, 6), (3, 5)]):
        rng, arrays = np.random.default_rng(seed), []
        for number, tensor in enumerate(model.inputs):
            x = rng.normal(0, 1, [batch, *(size or length for size in tensor.shape[1:])])
            if tensor.shape[1:2] == (None,):
                x[~np.roll(PADDING, number, 0)[:batch, :length]] = 0
            arrays.append(x.astype("float32"))
        samples.append(arrays)
    return samples


def model_of(package, body):
    """`body` takes the layers, then inputs by name: sequences x and y, states h and c, frames v."""
    shapes = {"x": (None, 4), "y": (None, 4), "h": (3,), "c": (3,), "v": (None, 5, 6, 2)}
    names = body.__code__.co_varnames[1 : body.__code__.co_argcount]
    inputs = [package.Input(shapes[name], name=name) for name in names]
    return package.Model(inputs, keras.tree.flatten(body(package.layers, *inputs)))


ALL = {"return_sequences": True, "return_state": True}
STEPS = {"return_sequences": True}
BACK = {"go_backwards": True}


def three_kinds(L, **options):
    return [kind(3, **options) for kind in (L.LSTM, L.GRU, L.SimpleRNN)]


RECURRENT = {
    "plain": lambda L, x: [
        rnn(x) for rnn in three_kinds(L) + three_kinds(L, use_bias=False, **ALL)
    ],
    "backwards": lambda L, x: [rnn(x) for rnn in three_kinds(L, **BACK, **ALL)],
    "reset_before": lambda L, x: L.GRU(3, reset_after=False, dropout=0.5, **ALL)(x),
    "named_activations": lambda L, x: [
        L.LSTM(3, "relu", "hard_sigmoid", **ALL)(x),
        L.GRU(3, "softsign", "hard_sigmoid", **ALL)(x),
        L.SimpleRNN(3, None)(x),
    ],
    "other_activations": lambda L, x: [
        L.LSTM(3, "selu", **ALL)(L.Masking()(x)),
        L.GRU(3, "gelu", "softmax", **BACK, **ALL)(x),
        L.GRU(3, "swish", reset_after=False)(x),
        L.SimpleRNN(3, "softmax")(x),
    ],
    "initial_states": lambda L, x, h, c: [
        L.LSTM(3, **ALL)(x, initial_state=[h, c]),
        L.GRU(3, **BACK)(x, initial_state=h),
    ],
    "masked": lambda L, x: [
        rnn(L.Masking()(x)) for rnn in [*three_kinds(L, **ALL), L.LSTM(3, **BACK, **STEPS)]
    ],
    "masked_initial_states": lambda L, x, h, c: [
        L.LSTM(3, **ALL)(L.Masking()(x), initial_state=[h, c]),
        L.GRU(3, **BACK, **ALL)(L.Masking()(x), initial_state=h),
        L.SimpleRNN(3, return_state=True, **BACK)(x, initial_state=h, mask=x[..., 0] > 0),
        L.SimpleRNN(3, **STEPS)(x, initial_state=h, mask=x[..., 0] > 0),
    ],
    "zero_output_for_mask": lambda L, x: [
        L.GRU(3, zero_output_for_mask=True, **options)(L.Masking()(x))
        for options in (ALL, BACK, {})
    ],
    "masked_stack": lambda L, x: L.GRU(3)(L.LSTM(5, **STEPS)(L.Masking()(x))),
    "cells": lambda L, x: [
        L.RNN(L.GRUCell(3), **ALL)(x),
        L.RNN([L.LSTMCell(5), L.SimpleRNNCell(2), L.GRUCell(3)], **BACK, **ALL)(L.Masking()(x)),
    ],
    "one_step": lambda L, x, h, c: [L.LSTMCell(3)(x[:, 0], [h, c]), L.GRUCell(3)(x[:, 1], [h])],
    "merge_modes": lambda L, x: [
        L.Bidirectional(L.SimpleRNN(3, **STEPS), mode)(x) for mode in ("sum", "mul", "ave", None)
    ],
    "bidirectional_masked": lambda L, x: [
        L.Bidirectional(L.GRU(3, return_state=True))(L.Masking()(x)),
        L.SimpleRNN(2)(L.Bidirectional(L.LSTM(3, **STEPS))(L.Masking()(x))),
    ],
    "bidirectional_states": lambda L, x, h, c: [
        L.Bidirectional(L.LSTM(3, **ALL))(L.Masking()(x), initial_state=[h, c, c * 2, h * 2]),
    ],
    "backward_layer": lambda L, x: [
        L.Bidirectional(L.LSTM(3, **STEPS), backward_layer=L.GRU(3, "relu", **BACK, **STEPS))(x),
        L.Bidirectional(L.GRU(3, **BACK, **STEPS), backward_layer=L.GRU(3, **STEPS))(x),
    ],
    "conv_lstm": lambda L, v: [
        L.ConvLSTM2D(3, (2, 3), (2, 1), **ALL)(v),
        L.ConvLSTM1D(2, 2, padding="same", dilation_rate=2, use_bias=False, **BACK)(v[..., 0]),
        L.ConvLSTM3D(2, (2, 3, 1), padding="same", activation="relu")(v[..., None]),
    ],
    "conv_lstm_masked": lambda L, v: [
        L.Bidirectional(L.ConvLSTM2D(2, 3, **STEPS))(v, mask=v[:, :, 0, 0, 0] > 0)
    ],
    "time_distributed": lambda L, x, v: [
        L.TimeDistributed(L.Conv2D(3, (2, 3), activation="relu"))(v),
        L.TimeDistributed(L.GRU(3))(v[..., 0]),
        L.GRU(3)(L.TimeDistributed(L.Dense(5))(L.Masking()(x))),
    ],
}


def heads(L, **options):
    return L.MultiHeadAttention(2, 3, **options)


def residual_blocks(L, x):
    x = L.Masking()(x)
    for _ in range(2):
        x = L.Add()([x, heads(L)(x, x)])
    return L.GlobalMaxPooling1D()(x)


def readers_of_a_memory(L, x, y):
    """Keras 3 runs only the deepest reader before attention has removed the mask."""
    memory = L.Masking()(y)
    late, early = L.GRU(2)(memory), L.Dense(2)(L.Dense(2)(L.GRU(2)(memory)))
    return [late, heads(L)(heads(L)(x, memory), memory), early]


ATTENTION = {
    "residual_blocks": residual_blocks,
    "readers_of_a_memory": readers_of_a_memory,
    "multi_head": lambda L, x, y: [
        heads(L)(x, x),
        heads(L, value_dim=5, use_bias=False, output_shape=(2, 3))(x, y[:, 1:], y[:, :-1]),
        heads(L)(x, y[:, 2:], use_causal_mask=True, return_attention_scores=True),
    ],
    "multi_head_masked": lambda L, x, y: [
        L.GRU(2)(heads(L)(L.Masking()(x), y)),
        heads(L)(L.Masking()(x), L.Masking()(y), use_causal_mask=True),
        heads(L, dropout=0.5)(x, y, L.Masking()(y)),
        heads(L)(L.Masking()(x), L.Masking()(y), return_attention_scores=True),
    ],
    "explicit_mask": lambda L, x, y: [
        heads(L)(x, y, attention_mask=x[:, :, :1] > y[:, None, :, 0]),
        heads(L)(x, y, attention_mask=x[0, :, :1] > y[0, None, :, 0], use_causal_mask=True),
    ],
    "attention_axes": lambda L, v: [
        heads(L, attention_axes=(2, 3))(v, v[:, :, 1:], return_attention_scores=True),
        heads(L, attention_axes=2)(v, v),
        heads(L)(
            v[..., 0], v[..., 1], attention_mask=v[:, :, :, :5, 0, None][:, :, :, None, 0] > 0
        ),
    ],
    "single_head": lambda L, x, y: [
        L.Attention()([x, y[:, 1:]]),
        L.Attention(use_scale=True)([x, y, y * y], use_causal_mask=True),
        L.Attention(use_scale=True, score_mode="concat")([x, y], return_attention_scores=True),
        L.AdditiveAttention()([x, y[:, 1:]]),
    ],
    "single_head_masked": lambda L, x, y: [
        L.Attention()([L.Masking()(x), L.Masking()(y)], return_attention_scores=True),
        L.AdditiveAttention(use_scale=False)([x, L.Masking()(y)], use_causal_mask=True),
    ],
}

KERAS3_ONLY = {
    "group_query": lambda L, x, y: [
        L.GroupQueryAttention(3, 4, 2)(L.Masking()(x), L.Masking()(y), use_causal_mask=True),
        L.GroupQueryAttention(3, 2, 1, use_bias=False)(x, y[:, 1:], return_attention_scores=True),
    ],
    "gate_and_window": lambda L, x: [
        heads(L, value_dim=4, use_gate=True, sliding_window=2)(x, x),
        L.GroupQueryAttention(3, 4, 2, use_gate=True, sliding_window=3)(x, x, use_causal_mask=True),
    ],
    "conv_lstm_channels_first": lambda L, v: [
        L.ConvLSTM2D(3, (3, 2), padding="same", data_format="channels_first", **ALL)(v)
    ],
}

KERAS2_ONLY = {
    "time_major": lambda L, x: [
        L.LSTM(3, time_major=True, **ALL)(L.Masking()(x)),
        L.Bidirectional(L.GRU(3, time_major=True, **STEPS))(x),
    ],
    "masks_within_steps": lambda L, v: [
        L.GRU(2)(L.TimeDistributed(L.GRU(3))(L.Masking()(L.ReLU()(v[:, :, :, 0]))))
    ],
    "robust_masking": lambda L, x: heads(L, softmax_robust_masking=True)(L.Masking()(x * 30), x),
}

COMMON = RECURRENT | ATTENTION


def check(package, body, **options):
    model = model_of(package, body)
    return check_model(model, padded_samples(model), **options)


@pytest.mark.parametrize("name", COMMON | KERAS3_ONLY)
def test_keras3(name):
    check(keras, (COMMON | KERAS3_ONLY)[name])


@pytest.mark.parametrize("name", COMMON)
def test_keras2(name):
    check(tf_keras, COMMON[name], files=[".h5"], without=REAL_RUNTIMES)


@pytest.mark.parametrize("name", KERAS2_ONLY)
def test_keras2_options(name):
    check(tf_keras, KERAS2_ONLY[name])


@pytest.mark.parametrize(
    ("name", "loops"), [("masked", 0), ("named_activations", 0), ("conv_lstm", 3)]
)
def test_only_what_has_no_operator_is_a_loop(name, loops):
    graph = irgraph.load(model_of(keras, RECURRENT[name]))
    assert graph.count_ops()["scan"] == loops


def test_time_distributed_model():
    inner = keras.Sequential(
        [keras.Input((5, 6, 2)), keras.layers.Flatten(), keras.layers.Dense(3)]
    )
    check(keras, lambda L, v: L.TimeDistributed(inner)(v))


@pytest.mark.parametrize("package", [keras, tf_keras], ids=["keras3", "keras2"])
def test_stateful_layers_take_and_give_their_states(package, tmp_path):
    L, x = package.layers, package.Input((None, 4), batch_size=2, name="x")
    y = L.LSTM(3, stateful=True, name="a", **STEPS)(x)
    model = randomize(package.Model(x, L.Bidirectional(L.GRU(5, stateful=True), name="b")(y)))
    path = save(model, tmp_path / "model.keras")
    graph = irgraph.load(path)
    assert graph.input_names == ("x", "a/h", "a/c", "b/forward_h", "b/backward_h")
    assert graph.output_names[1:] == (
        "a/next_h",
        "a/next_c",
        "b/next_forward_h",
        "b/next_backward_h",
    )

    def states():
        layers = [model.layers[1], model.layers[2].forward_layer, model.layers[2].backward_layer]
        return [np.array(state) for layer in layers for state in layer.states]

    samples = []
    for length in (3, 4):
        chunk = np.random.default_rng(length).normal(0, 1, (2, length, 4)).astype("float32")
        samples.append(([chunk, *states()], [*predict(model, [chunk]), *states()]))
    check_targets(path, samples)


def edited(model, path, version=None, edit=lambda layers: None):
    """An .h5 file, as another version would have written it."""
    with h5py.File(save(model, path), "r+") as file:
        document = json.loads(file.attrs["model_config"])
        edit(document["config"]["layers"])
        file.attrs["model_config"] = json.dumps(document)
        if version:
            file.attrs["keras_version"] = file["model_weights"].attrs["keras_version"] = version
    return path


def test_masks_pass_through_recurrent_layers_before_keras_3_16(tmp_path):
    L = keras.layers
    layers = [L.Masking(), L.LSTM(5, **STEPS), L.TimeDistributed(L.Dense(2)), L.GRU(3)]
    for layer in layers:
        layer.supports_masking = True
    model = randomize(keras.Sequential([keras.Input((None, 4)), *layers]))
    inputs = padded_samples(model)[0]
    for source in (model, edited(model, tmp_path / "model.h5", "3.15.0")):
        assert_close(irgraph.evaluate(irgraph.load(source), *inputs), predict(model, inputs))


def test_multi_backend_keras_repeats_the_state_at_masked_steps(tmp_path):
    body = lambda L, x, h: L.Bidirectional(L.GRU(3, **STEPS))(L.Masking()(x), initial_state=[h, h])  # noqa: E731
    model = randomize(model_of(tf_keras, body))
    x, h = padded_samples(model)[0]
    (y,) = irgraph.evaluate(irgraph.load(edited(model, tmp_path / "model.h5", "2.2.4")), x, h)
    assert_close([y[PADDING]], [predict(model, [x, h])[0][PADDING]])
    assert_close([y[1, 1, :3], y[0, 5, 3:], y[2, 1, :3]], [h[1], h[0], y[2, 0, :3]])


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_layers(kind, tmp_path):
    """They run only on a GPU, but tf_keras loads their weights into the ordinary layers."""
    cudnn = getattr(tf_keras.src.layers, f"CuDNN{kind}")
    stored = randomize(model_of(tf_keras, lambda L, x: L.Bidirectional(cudnn(3, **STEPS))(x)))
    path = save(stored, tmp_path / "model.h5")
    model = model_of(tf_keras, lambda L, x: L.Bidirectional(getattr(L, kind)(3, **STEPS))(x))
    model.load_weights(path)
    check_targets(path, [(inputs, predict(model, inputs)) for inputs in padded_samples(model)])


def test_mixed_precision_keeps_its_casts():
    model = model_of(keras, lambda L, x: L.GRU(3, dtype="mixed_float16")(x))
    inputs = padded_samples(randomize(model))[0]
    (y,) = irgraph.evaluate(irgraph.load(model), *inputs)
    assert_close([y], predict(model, inputs), tolerance=8 * np.finfo("float16").eps)


class _OwnCell(keras.layers.Layer):
    state_size = 4

    def build(self, shape):
        self.gain = self.add_weight((4,))

    def call(self, x, states):
        h = keras.ops.sin(x + states[0] * self.gain)
        return h, [h]


def test_a_custom_cell_is_traced_if_live_and_needs_its_class_in_a_file(tmp_path):
    model = model_of(keras, lambda L, x: L.RNN(_OwnCell(), **ALL)(x))
    check_model(model, files=[])
    with pytest.raises(irgraph.UnsupportedError, match="_OwnCell is not one of Keras's"):
        irgraph.load(save(model, tmp_path / "model.keras"))


@pytest.mark.parametrize(
    ("package", "body", "message"),
    [
        (tf_keras, lambda L, v: L.ConvLSTM2D(2, 1)(L.Masking()(v)), "one flag for each step"),
        (tf_keras, lambda L, x: heads(L, dropout=0.5)(x, x, training=True), "dropout is random"),
        (tf_keras, lambda L, x: L.GRU(2, dropout=0.5)(x, training=True), "dropout is random"),
    ],
)
def test_refusals(package, body, message):
    with pytest.raises(irgraph.UnsupportedError, match=message):
        irgraph.load(model_of(package, body))


def test_an_unknown_option_of_a_wrapped_layer_is_refused(tmp_path):
    model = model_of(tf_keras, lambda L, x: L.Bidirectional(L.LSTM(3))(x))
    path = edited(
        model,
        tmp_path / "model.h5",
        edit=lambda all: all[1]["config"]["layer"]["config"].update(peephole=1),
    )
    with pytest.raises(irgraph.UnsupportedError, match="peephole"):
        irgraph.load(path)


def test_mel_spectrogram():
    x, L = keras.Input((None,)), keras.layers
    sizes = {"fft_length": 32, "sequence_stride": 7, "num_mel_bins": 5}
    outputs = [
        L.MelSpectrogram(**sizes, top_db=15.0, ref_power=2.0)(x),
        L.MelSpectrogram(
            **sizes,
            sequence_length=25,
            window="hamming",
            power_to_db=False,
            mag_exp=1,
            max_freq=6000,
        )(x),
    ]
    rng = np.random.default_rng(0)
    samples = [[rng.normal(0, 1, shape).astype("float32")] for shape in ((2, 70), (3, 53))]
    check_model(keras.Model(x, outputs), samples, files=[".keras"])


def test_stft_spectrogram():
    x, layer = keras.Input((None, 2)), keras.layers.STFTSpectrogram
    modes = ("log", "magnitude", "psd", "real", "imag", "angle", "stft")
    outputs = [
        layer(
            mode, 6, 1 + number % 3, padding=("valid", "same")[number % 2], expand_dims=number > 3
        )(x)
        for number, mode in enumerate(modes)
    ]
    outputs += [
        layer("stft", 4, data_format="channels_first", expand_dims=expand)(
            keras.ops.swapaxes(x, 1, 2)
        )
        for expand in (False, True)
    ]
    check_model(keras.Model(x, outputs), files=[".keras"])
