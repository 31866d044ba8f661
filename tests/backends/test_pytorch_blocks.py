"""`blocks=True`: repeated runs of layers become one class, and compute what they did."""

import re

import keras
import pytest
from keras import layers

import irgraph
from tests.support.keras_models import predict, random_inputs, randomize
from tests.support.numerics import assert_close


def compiled(model):
    """Checked against Keras."""
    result = irgraph.compile(randomize(model), "pytorch", blocks=True)
    inputs = random_inputs(model, 0)
    assert_close(result.run(*inputs), predict(model, inputs))
    return result


def classes(result):
    return re.findall(r"^class (\w+)", result.code, re.MULTILINE)


def bottleneck(x, name, width, stride=None):
    def unit(x, number, *arguments):
        x = layers.Conv2D(*arguments, padding="same", name=f"{name}_{number}_conv")(x)
        return layers.BatchNormalization(name=f"{name}_{number}_bn")(x)

    shortcut = unit(x, 0, 3 * width, 1, stride) if stride else x
    y = layers.ReLU(name=f"{name}_1_relu")(unit(x, 1, width, 1, stride or 1))
    y = layers.Add(name=f"{name}_add")([shortcut, unit(y, 2, 3 * width, 3)])
    return layers.ReLU(name=f"{name}_out")(y)


def test_a_residual_network():
    x = images = keras.Input((9, 7, 3))
    x = layers.Conv2D(5, 3, name="stem")(x)
    for stage, (width, stride) in enumerate([(2, 1), (4, 2)]):
        x = bottleneck(x, f"stage{stage}_block0", width, stride)
        for block in (1, 2):
            x = bottleneck(x, f"stage{stage}_block{block}", width)
    model = keras.Model(images, layers.GlobalAveragePooling2D()(x))
    result = compiled(model)
    assert classes(result) == ["StageBlock", "StageBlock_2", "Model"]
    assert "self.stage1_block0 = StageBlock(in_channels=6, channels=4, stride=2)" in result.code
    assert "self.conv_2 = nn.Conv2d(channels, 3 * channels, 3, padding=1)" in result.code
    flat = irgraph.compile(model, "pytorch")
    assert classes(flat) == ["Model"]
    assert len(flat.weights) == len(result.weights)
    assert "stage1_block2_1_bn.weight" in flat.weights
    assert "stage1_block2.bn_1.weight" in result.weights


def test_unnamed_layers_a_mask_and_numbers_in_forward():
    x = tokens = keras.Input((None, 6))
    mask = keras.ops.any(tokens > -1, axis=-1)[:, None]
    for heads in (2, 2, 3, 4):
        attention = layers.MultiHeadAttention(heads, 5, dropout=heads / 10)
        x = layers.LayerNormalization()(x + attention(x, x, attention_mask=mask))
        x = layers.LayerNormalization()(x + layers.Dense(6)(layers.Dense(7, "relu")(x)))
    result = compiled(keras.Model(tokens, x))
    assert result.code.count("F.softmax") <= 2
    assert "self.size" in result.code
    assert "rate: float" in result.code


@pytest.mark.parametrize("shared", [False, True])
def test_nested_models_and_shared_layers(shared):
    last = layers.Dense(4)

    def tower(width):
        stack = [layers.Dense(width, "tanh"), layers.Dense(4), last if shared else layers.Dense(4)]
        return keras.Sequential([keras.Input((4,)), *stack], name=f"tower{width}")

    model = keras.Sequential([keras.Input((4,)), tower(3), tower(5), tower(8)])
    result = compiled(model)
    assert classes(result) == ["Tower", "Model"]
    assert sum(p.numel() for p in result.load().parameters()) == model.count_params()
