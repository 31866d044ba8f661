"""Random frozen graphs, spelled with TensorFlow's own ops."""

from functools import partial

import numpy as np
import tensorflow as tf

from tests.random_models.search import Dice, attempts, badly_scaled
from tests.support.tf_tracing import literal_session

SIZES = ((2, 13, 10), (3, 12, 15))


def take_step(step, tensors):
    dice, numbers = Dice(step), np.random.default_rng(step)
    x = dice.recent(tensors)
    channels, shape = x.shape[-1], tf.shape(x)
    kernel, stride = dice.sizes(1, 4), dice.randint(1, 3)
    strides, padding = dice.sizes(1, stride), dice.pick("SAME", "SAME", "VALID")

    def constant(*sizes):
        return tf.constant(numbers.normal(0, 0.4 if sizes[1:] else 1, sizes), tf.float32)

    def statistics():
        return constant(channels), np.abs(numbers.normal(size=channels)).astype(np.float32) + 0.2

    def other():
        return dice.choice([tensor for tensor in tensors if tensor.shape == x.shape])

    def transposed_convolution():
        size = [shape[0], shape[1] * strides[0], shape[2] * strides[1], 2]
        return tf.nn.conv2d_transpose(x, constant(*kernel, 2, channels), size, strides, "SAME")

    def fused_batch_norm():
        operands = constant(channels), constant(channels), *statistics()
        return tf.compat.v1.nn.fused_batch_norm(x, *operands, is_training=False)[0]

    def flatten_into_dense():
        rows = tf.reshape(x, [-1, x.shape[1] * x.shape[2] * channels])
        return (rows @ constant(rows.shape[1], 4) + constant(4))[:, None, None]

    def resize():
        method = dice.pick(tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor)
        flags = dice.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        return method(images=x, size=dice.pick(shape[1:3] * 2, dice.sizes(3, 17)), **flags)

    pads = [(0, 0), dice.sizes(0, 2), dice.sizes(0, 2), (0, 0)]
    square = [1, stride, stride, 1]
    choices = [
        lambda: tf.nn.conv2d(x, constant(*kernel, channels, 4), strides, padding),
        lambda: tf.nn.conv2d(x, constant(*kernel, channels, 3), strides, padding) + constant(3),
        lambda: tf.nn.atrous_conv2d(x, constant(*kernel, channels, 2), dice.pick(2, 3), padding),
        lambda: tf.nn.depthwise_conv2d(x, constant(*kernel, channels, 2), square, padding),
        lambda: dice.pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)(x, kernel, strides, padding),
        lambda: tf.nn.batch_normalization(
            x, *statistics(), constant(channels), constant(channels), 0.1
        ),
        lambda: dice.pick(tf.nn.relu, tf.nn.relu6, tf.nn.gelu, tf.nn.leaky_relu, tf.tanh)(x),
        lambda: dice.pick(x * tf.sigmoid(x), tf.maximum(x, 0.2 * x), x * tf.nn.relu6(x + 3) / 6),
        lambda: dice.pick(tf.add, tf.subtract, tf.multiply)(
            x, constant(*dice.pick((), [channels]))
        ),
        lambda: dice.pick(tf.add, tf.multiply, tf.minimum)(x, other()),
        lambda: tf.concat([x, other()], dice.pick(1, -1)),
        lambda: tf.pad(x, pads, dice.pick("CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC")),
        lambda: dice.pick(x[:, 1:, :-1], x[:, ::-1, ::2], x[..., -1:], x[:, : shape[1] // 2]),
        lambda: x * tf.sigmoid(tf.reduce_mean(x, dice.pick([1, 2], [3]), keepdims=True)),
        lambda: tf.transpose(x, [0, 2, 1, 3]),
        lambda: tf.reshape(x, [shape[0], shape[2], -1, channels]),
        lambda: tf.nn.depth_to_space(x, 2),
        lambda: tf.nn.softmax(x),
        transposed_convolution,
        fused_batch_norm,
        flatten_into_dense,
        resize,
    ]
    return tf.ensure_shape(y := dice.choice(choices)(), [None, None, None, y.shape[-1] or -1])


def _entrance(dice, numbers, shapes):
    """Data of these shapes, and the function that makes it fit for the other ops."""
    feeds = [numbers.normal(size=shape).astype(np.float32) for shape in shapes]
    style = dice.pick("plain", "scaled", "integer")
    if style == "scaled":
        mean, deviation = badly_scaled(dice, shapes[0][-1])
        floor = np.maximum(deviation, np.float32(1e-7))
        standardised = dice.pick(lambda x: (x - mean) / floor, lambda x: (x + -mean) * (1 / floor))
        return [x * deviation + mean for x in feeds], standardised
    if style == "plain":
        return feeds, lambda x: x
    dtype = dice.pick("uint8", "int8", "int16", "int32", "int64")
    limits = np.iinfo(dtype)
    digits = dice.pick(
        lambda x: x % 7,
        lambda x: x // (limits.max // 5),
        lambda x: (x * 3 + 1) % 5,
        lambda x: tf.maximum(x, x[:, ::-1]) % 9,
        lambda x: tf.reduce_sum(x, 2, keepdims=True) % 4 + x % 3,
    )
    levels = [numbers.integers(limits.min, limits.max, shape, dtype) for shape in shapes]
    return levels, lambda x: tf.cast(digits(x), tf.float32) / 3 - 1


def build(seed, steps):
    """A GraphDef, the options to load it with, and TensorFlow's inputs and outputs at two sizes."""
    dice, numbers = Dice(seed), np.random.default_rng(seed)
    is_free, channels = dice.random() < 0.5, dice.pick(1, 2, 4)
    shapes = [
        (batch, *(spatial if is_free else SIZES[0][1:]), channels) for batch, *spatial in SIZES
    ]
    feeds, entrance = _entrance(dice, numbers, shapes)
    with tf.Graph().as_default() as graph:
        declared = [a if a == b else None for a, b in zip(*shapes, strict=True)]
        source = tf.compat.v1.placeholder(feeds[0].dtype, declared, "x")
        tensors, arrays = [], []

        def accepts(make):
            try:
                tensor = make()
                with tf.compat.v1.Session(config=literal_session()) as session:
                    results = [session.run(tensor, {source: x}) for x in feeds]
            except (ValueError, TypeError, tf.errors.OpError):
                return False  # TensorFlow does not take this op here.
            if fits := all(0 < y.size < 50_000 and np.isfinite(y).all() for y in results):
                tensors.append(tensor)
                arrays.append(results)
            return fits

        assert accepts(partial(entrance, source))
        for step in steps:
            any(accepts(partial(take_step, each, tensors)) for each in attempts(step))
    chosen = dict.fromkeys([len(tensors) - 1, *([dice.randrange(len(tensors))] * (seed % 3 == 0))])
    options = {"inputs": "x", "outputs": [tensors[index].name for index in chosen]}
    samples = [([x], [arrays[index][i] for index in chosen]) for i, x in enumerate(feeds)]
    return graph.as_graph_def(), options, samples
