"""Keras models stay trainable: the same weights, under the same layer names."""

import keras
import numpy as np
import pytest
import torch
from keras import layers

import irgraph
from tests.support.keras_models import randomize, samples_of
from tests.support.numerics import assert_close


def siamese():
    tower = keras.Sequential(
        [
            keras.Input((9, 8, 3)),
            layers.SeparableConv2D(4, (3, 2), strides=2, padding="same", name="separable"),
            layers.BatchNormalization(scale=False, name="norm"),
            layers.PReLU(shared_axes=[1, 2], name="prelu"),
            layers.SpatialDropout2D(0.2, name="drop"),
            layers.Conv2DTranspose(4, 3, strides=2, padding="same", name="up"),
            layers.GroupNormalization(2, name="groups"),
            layers.Flatten(),
            layers.Dense(5, name="embed"),
        ],
        name="tower",
    )
    pair = [keras.Input((9, 8, 3), name=name) for name in ("left", "right")]
    return keras.Model(pair, layers.Dense(2, name="head")(tower(pair[0]) - tower(pair[1])))


def recurrent():
    words = keras.Input((None,), dtype="int32")
    x = layers.Embedding(5, 4, mask_zero=True, name="embedding")(words)
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True), name="both")(x)
    x = layers.GRU(4, reset_after=False, return_sequences=True, name="gru")(x)
    x = layers.TimeDistributed(layers.Dense(3), name="each")(x)
    return keras.Model(words, layers.SimpleRNN(2, name="rnn")(x))


def transformer():
    tokens = keras.Input((None, 6))
    x = layers.MultiHeadAttention(2, 4, dropout=0.1, name="attention")(tokens, tokens)
    x = layers.LayerNormalization(name="norm")(x + tokens)
    x = layers.EinsumDense("abc,cd->abd", (None, 5), bias_axes="d", name="einsum")(x)
    return keras.Model(tokens, layers.RMSNormalization(name="rms")(x))


def conv_lstm():
    frames = keras.Input((3, 6, 5, 2))
    return keras.Model(frames, layers.ConvLSTM2D(3, (3, 2), padding="same", name="cell")(frames))


@pytest.mark.parametrize(
    ("build", "names"),
    [
        (siamese, "tower.separable_depthwise tower.norm tower.prelu tower.drop tower.up head"),
        (recurrent, "embedding gru each rnn"),
        (transformer, "norm"),
        (conv_lstm, ""),
    ],
)
@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a")
def test_every_trainable_weight_is_a_parameter(build, names):
    model = randomize(build())
    result = irgraph.compile(model, "pytorch")
    (inputs, expected), _ = samples_of(model)
    assert_close(result.run(*inputs), expected)

    module = result.load().train()
    assert set(names.split()) <= set(dict(module.named_modules()))
    module(*map(torch.from_numpy, inputs)).square().sum().backward()
    reached = sum(p.numel() for p in module.parameters() if p.grad is not None)
    assert reached == sum(np.prod(weight.shape) for weight in model.trainable_weights)
