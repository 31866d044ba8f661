"""Random Keras models: branches, shared layers, both data formats, free sizes and masks."""

import keras
import numpy as np
from keras import layers

from tests.random_models.search import Dice

SIZES = ((2, 13, 10), (3, 12, 15))


def image_layer(dice, data_format, channels):
    window = {
        "strides": dice.sizes(1, dice.pick(1, 2, 3)),
        "padding": dice.pick("same", "same", "valid"),
        "data_format": data_format,
    }
    kernel, filters = dice.sizes(1, 4), dice.pick(2, 4)
    conv = window | {"use_bias": dice.random() < 0.6, "activation": dice.pick(None, None, "relu")}
    square = conv | {"strides": window["strides"][0]}
    dilated = conv | {"strides": 1, "dilation_rate": dice.sizes(1, 3)}
    axis = 1 if data_format == "channels_first" else -1
    borders = dice.sizes(0, 2), dice.sizes(0, 2)
    choices = [
        lambda: layers.Conv2D(filters, kernel, **conv),
        lambda: layers.Conv2D(filters, kernel, **dilated),
        lambda: layers.Conv2D(filters, kernel, groups=2 - channels % 2, **conv),
        lambda: layers.DepthwiseConv2D(kernel, depth_multiplier=dice.pick(1, 2), **square),
        lambda: layers.SeparableConv2D(filters, kernel, **square),
        lambda: layers.Conv2DTranspose(filters, kernel, **conv),
        lambda: layers.MaxPooling2D(kernel, **window),
        lambda: layers.AveragePooling2D(kernel, **window),
        lambda: layers.BatchNormalization(axis, center=dice.random() < 0.8, epsilon=0.1),
        lambda: layers.BatchNormalization(axis, scale=dice.random() < 0.8),
        lambda: layers.ZeroPadding2D(borders, data_format),
        lambda: layers.Cropping2D((dice.sizes(0, 1), dice.sizes(0, 1)), data_format),
        lambda: layers.UpSampling2D(
            dice.sizes(1, 2), data_format, dice.pick("nearest", "bilinear")
        ),
        lambda: layers.GlobalAveragePooling2D(data_format, keepdims=True),
        lambda: layers.Permute(dice.pick((2, 1, 3), (1, 3, 2))),
        layers.Flatten,
    ]
    return dice.choice(choices)()


def sequence_layer(dice):
    def recurrent(**options):
        kind = dice.pick(layers.LSTM, layers.GRU, layers.SimpleRNN)
        return kind(3, return_sequences=dice.random() < 0.8, **options)

    padding = dice.pick("same", "causal")
    choices = [
        lambda: recurrent(go_backwards=dice.random() < 0.4),
        lambda: layers.Bidirectional(recurrent(), dice.pick("concat", "sum")),
        lambda: layers.Conv1D(4, dice.randint(1, 3), dice.pick(1, 2), padding),
        lambda: layers.MaxPooling1D(dice.randint(1, 3), dice.randint(1, 3), "same"),
        layers.BatchNormalization,
    ]
    return dice.choice(choices)()


def any_layer(dice):
    choices = [
        lambda: layers.Activation(dice.pick("relu", "relu6", "swish", "gelu", "hard_silu", "tanh")),
        lambda: layers.Rescaling(dice.pick(-1.5, 0.5), dice.pick(0.0, 0.7)),
        lambda: layers.LeakyReLU(0.1),
        lambda: layers.Dropout(0.5),
        lambda: layers.Dense(3),
        lambda: layers.LayerNormalization(epsilon=0.3),
    ]
    return dice.choice(choices)()


def take_step(dice, data_format, tensors, applied):
    """A layer and what it is called on."""
    x, roll = dice.recent(tensors), dice.random()
    if roll < 0.15:
        other = dice.choice([tensor for tensor in tensors if tensor.shape == x.shape])
        axis = 1 if data_format == "channels_first" else -1
        return dice.pick(layers.Add(), layers.Multiply(), layers.Concatenate(axis)), [x, other]
    reusable = [layer for layer, shape in applied if shape == x.shape]
    if roll < 0.3 and reusable:
        return dice.choice(reusable), x
    if roll < 0.5 or x.ndim == 2:
        return any_layer(dice), x
    if x.ndim == 3:
        return sequence_layer(dice), x
    channels = x.shape[1 if data_format == "channels_first" else -1]
    return image_layer(dice, data_format, channels or 1), x


def build(seed, steps):
    """The model, and its inputs and outputs at two sizes, as Keras computes them layer by layer."""
    dice, numbers = Dice(seed), np.random.default_rng(seed)
    data_format = dice.pick("channels_last", "channels_last", "channels_first")
    is_sequence, is_free, channels = dice.random() < 0.25, dice.random() < 0.5, dice.pick(1, 2, 4)
    feeds = []
    for batch, *spatial in SIZES:
        spatial = (spatial if is_free else SIZES[0][1:])[: 1 if is_sequence else 2]
        x = numbers.normal(size=(batch, *spatial, channels)).astype(np.float32)
        if is_sequence:
            x[numbers.random(x.shape[:2]) < 0.3] = 0
        feeds.append(
            np.moveaxis(x, -1, 1) if data_format == "channels_first" and x.ndim == 4 else x
        )
    shape = [a if a == b else None for a, b in zip(feeds[0].shape, feeds[1].shape, strict=True)]
    source = keras.Input(shape[1:])
    first = layers.Masking() if is_sequence and dice.random() < 0.7 else layers.Identity()
    tensors, applied = [first(source)], []
    arrays = {id(tensors[0]): [first(x) for x in feeds]}
    for step in steps:
        layer, operand = take_step(Dice(step), data_format, tensors, applied)
        is_new = not layer.built
        try:
            tensor = layer(operand)
            if is_new:
                _randomise(layer, np.random.default_rng(step))
            results = [
                layer(keras.tree.map_structure(lambda t, i=i: arrays[id(t)][i], operand))
                for i in range(len(feeds))
            ]
        except Exception:
            continue  # Keras does not take this layer here.
        if all(0 < np.size(y) < 50_000 and np.isfinite(y).all() for y in results):
            tensors.append(tensor)
            arrays[id(tensor)] = results
            applied += [] if isinstance(operand, list) else [(layer, operand.shape)]
    outputs = [tensors[-1], *([dice.choice(tensors[:-1])] if tensors[1:] and seed % 3 == 0 else [])]
    expected = [[np.asarray(arrays[id(y)][i]) for y in outputs] for i in range(len(feeds))]
    return keras.Model(source, outputs), [([x], y) for x, y in zip(feeds, expected, strict=True)]


def _randomise(layer, numbers):
    for weight in layer.weights:
        values = numbers.normal(0, 0.4 if weight.ndim > 1 else 1, weight.shape)
        weight.assign(np.abs(values) + 0.2 if "variance" in weight.name else values)
