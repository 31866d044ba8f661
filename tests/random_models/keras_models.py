"""Random Keras models: branches, shared layers, free sizes, masks, integers and bad scales."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tests.random_models.search import Dice, attempts, badly_scaled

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


def _entrance(dice, numbers, shapes, axis):
    """Data of these shapes, and the layers that make it fit for the others."""
    feeds = [numbers.normal(size=shape).astype(np.float32) for shape in shapes]
    is_sequence, style = len(shapes[0]) == 3, dice.pick("plain", "scaled", "integer")
    if style == "scaled":
        mean, deviation = badly_scaled(dice, shapes[0][axis])
        feeds = [np.moveaxis(np.moveaxis(x, axis, -1) * deviation + mean, -1, axis) for x in feeds]
        return feeds, [layers.Normalization(axis, mean.tolist(), (deviation**2).tolist())]
    if style == "integer" and is_sequence:
        # Identifiers are large, and some are padding.
        dtype, top = dice.pick(("int32", 2**31), ("int64", 2**50))
        ids = [
            (numbers.integers(1, top, x.shape[:2]) * (x[..., 0] > -0.5)).astype(dtype)
            for x in feeds
        ]
        return ids, [lambda x: x % 11, layers.Embedding(11, shapes[0][-1], mask_zero=True)]
    if style == "integer":
        dtype = dice.pick("uint8", "int16", "int32")
        levels = [numbers.integers(0, 256, shape).astype(dtype) for shape in shapes]
        return levels, [layers.Rescaling(*dice.pick((1 / 255, 0), (1 / 127.5, -1)))]
    for x in feeds if is_sequence else ():
        x[numbers.random(x.shape[:2]) < 0.3] = 0
    return feeds, [layers.Masking() if is_sequence and dice.random() < 0.7 else layers.Identity()]


def _try_step(step, data_format, tensors, applied, arrays):
    """Whether Keras takes the step's layer here. If so, its result joins the tensors."""
    layer, operand = take_step(Dice(step), data_format, tensors, applied)
    is_new = not layer.built
    try:
        tensor = layer(operand)
        if is_new:
            _randomise(layer, np.random.default_rng(step))
        results = [
            layer(keras.tree.map_structure(lambda t, i=i: arrays[id(t)][i], operand))
            for i in range(len(SIZES))
        ]
    except (ValueError, TypeError, tf.errors.OpError):
        return False
    if not all(0 < np.size(y) < 50_000 and np.isfinite(y).all() for y in results):
        return False
    tensors.append(tensor)
    arrays[id(tensor)] = results
    applied += [] if isinstance(operand, list) else [(layer, operand.shape)]
    return True


def build(seed, steps):
    """The model, and its inputs and outputs at two sizes, as Keras computes them layer by layer."""
    dice, numbers = Dice(seed), np.random.default_rng(seed)
    data_format = dice.pick("channels_last", "channels_last", "channels_first")
    spatial_rank, is_free, channels = (
        dice.pick(0, 1, 1, 2, 2, 2),
        dice.random() < 0.5,
        dice.pick(1, 2, 4),
    )
    axis = 1 if data_format == "channels_first" and spatial_rank == 2 else -1
    shapes = []
    for batch, *sizes in SIZES:
        spatial = (sizes if is_free else SIZES[0][1:])[:spatial_rank]
        shapes.append((batch, channels, *spatial) if axis == 1 else (batch, *spatial, channels))
    feeds, entrance = _entrance(dice, numbers, shapes, axis)
    shape = [a if a == b else None for a, b in zip(feeds[0].shape, feeds[1].shape, strict=True)]
    first = source = keras.Input(shape[1:], dtype=feeds[0].dtype.name)
    values = [tf.constant(x) for x in feeds]
    for layer in entrance:
        first = layer(first)
        if isinstance(layer, layers.Embedding):
            _randomise(layer, numbers)
        values = [layer(x) for x in values]
    tensors, applied, arrays = [first], [], {id(first): values}
    for step in steps:
        any(_try_step(each, data_format, tensors, applied, arrays) for each in attempts(step))
    outputs = [tensors[-1], *([dice.choice(tensors[:-1])] if tensors[1:] and seed % 3 == 0 else [])]
    expected = [[np.asarray(arrays[id(y)][i]) for y in outputs] for i in range(len(feeds))]
    return keras.Model(source, outputs), [([x], y) for x, y in zip(feeds, expected, strict=True)]


def _randomise(layer, numbers):
    for weight in layer.weights:
        values = numbers.normal(0, 0.4 if weight.ndim > 1 else 1, weight.shape)
        weight.assign(np.abs(values) + 0.2 if "variance" in weight.name else values)
