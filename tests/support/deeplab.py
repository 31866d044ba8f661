"""DeepLabV3+ with Xception-65 at output stride 8, as a frozen graph with the published names.

The weights are random, and each BatchNorm holds the statistics of what reaches it.
"""

from functools import cache

import numpy as np
import tensorflow as tf

from tests.support.tf_tracing import literal_session

INPUT = "ImageTensor"
OUTPUT = "SemanticPredictions"
NORMALISED = "normalised_image"
"""The padded image in [-1, 1], where the network itself starts."""
LOGITS = "logits/semantic/BiasAdd"
"""The network's own result, at a quarter of the padded size."""
SCORES = "ResizeBilinear_scores"
"""The logits at the padded size, which ArgMax reads."""

EXTRACTOR_EPSILON, HEAD_EPSILON = 1e-3, 1e-5
_MEAN_PIXEL = 127.5
_CALIBRATION_SIZE = 49


def sample_image(height, width, seed=0):
    """A uint8 batch of one, with both large shapes and noise in it."""
    rng = np.random.default_rng(seed)
    shapes = tf.image.resize(rng.uniform(30, 225, (1, 4, 5, 3)), (height, width)).numpy()
    return (shapes + rng.uniform(-30, 30, shapes.shape)).astype(np.uint8)


@cache
def weights(classes=21):
    """Every weight by its name in the graph. Do not change the arrays: they are shared."""
    images = [sample_image(_CALIBRATION_SIZE, _CALIBRATION_SIZE, seed) for seed in range(4)]
    network = _Calibration(classes)
    network.logits(tf.constant(np.concatenate(images) / _MEAN_PIXEL - 1, tf.float32))
    return network.weights


def frozen_graph(classes=21, crop=513):
    """The GraphDef from a uint8 image of any size to its class map."""
    network = _Network(classes, weights(classes))
    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder(tf.uint8, (1, None, None, 3), INPUT)
        padded = tf.expand_dims(_pad_to_crop(tf.squeeze(image, [0]), crop), 0)
        normalised = tf.subtract(padded / _MEAN_PIXEL, 1.0, NORMALISED)
        scores = _resize(network.logits(normalised), tf.shape(padded)[1:3], SCORES)
        size = tf.shape(image)
        tf.identity(tf.slice(tf.argmax(scores, 3), [0, 0, 0], [1, size[1], size[2]]), OUTPUT)
    return graph.as_graph_def()


def run(graph_def, images, outputs=(OUTPUT,)):
    """What TensorFlow gives for each image."""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    with tf.compat.v1.Session(graph=graph, config=literal_session()) as session:
        return [session.run([f"{name}:0" for name in outputs], {f"{INPUT}:0": x}) for x in images]


def _pad_to_crop(image, crop):
    height, width = tf.unstack(tf.shape(image)[:2])
    padded_height, padded_width = (size + tf.maximum(crop - size, 0) for size in (height, width))
    checks = [
        tf.debugging.Assert(tf.equal(tf.rank(image), 3), ["wrong rank", tf.rank(image)]),
        tf.debugging.Assert(tf.greater_equal(padded_height, height), ["too high"]),
        tf.debugging.Assert(tf.greater_equal(padded_width, width), ["too wide"]),
    ]
    with tf.control_dependencies(checks):
        paddings = [[0, padded_height - height], [0, padded_width - width], [0, 0]]
        mean = tf.reshape([_MEAN_PIXEL] * 3, (1, 1, 3))
        return tf.pad(tf.cast(image, tf.float32) - mean, paddings) + mean


def _resize(x, size, name=None):
    return tf.raw_ops.ResizeBilinear(images=x, size=size, align_corners=True, name=name)


def _scaled_size(x, scale):
    """The exported graphs work sizes out in floats."""
    return tf.cast((tf.cast(tf.shape(x)[1:3], tf.float32) - 1.0) * scale + 1.0, tf.int32)


class _Network:
    def __init__(self, classes, weights):
        self.classes = classes
        self.weights = weights

    def logits(self, image):
        low_level, features = self.xception(image)
        pooled = self.conv(tf.reduce_mean(features, (1, 2), True), "image_pooling", 256)
        branches = [_resize(pooled, _scaled_size(image, 1 / 8)), self.conv(features, "aspp0", 256)]
        branches += [self.separable(features, f"aspp{i}", 256, rate=12 * i) for i in (1, 2, 3)]
        x = self.conv(tf.concat(branches, 3), "concat_projection", 256)
        skip = self.conv(low_level, "decoder/feature_projection0", 48)
        x = tf.concat([_resize(x, _scaled_size(image, 1 / 4)), skip], 3)
        for index in range(2):
            x = self.separable(x, f"decoder/decoder_conv{index}", 256)
        kernel = self.kernel("logits/semantic/weights", (1, 1, 256, self.classes))
        x = tf.nn.conv2d(x, kernel, 1, "SAME", name="logits/semantic/Conv2D")
        return tf.nn.bias_add(x, self.biases("logits/semantic/biases", x), name=LOGITS)

    def xception(self, x):
        x = self.conv(x, "xception_65/entry_flow/conv1_1", 32, size=3, stride=2)
        x = self.conv(x, "xception_65/entry_flow/conv1_2", 64, size=3)
        x, _ = self.block(x, "entry_flow/block1/unit_1", [128] * 3, "conv", stride=2)
        x, low_level = self.block(x, "entry_flow/block2/unit_1", [256] * 3, "conv", stride=2)
        x, _ = self.block(x, "entry_flow/block3/unit_1", [728] * 3, "conv")
        for unit in range(1, 17):
            x, _ = self.block(x, f"middle_flow/block1/unit_{unit}", [728] * 3, "sum", rate=2)
        x, _ = self.block(x, "exit_flow/block1/unit_1", [728, 1024, 1024], "conv", rate=2)
        x, _ = self.block(x, "exit_flow/block2/unit_1", [1536, 1536, 2048], None, rate=4)
        return low_level, x

    def block(self, x, unit, depths, skip, stride=1, rate=1):
        """The block's result, and that of its second separable convolution."""
        scope, stages = f"xception_65/{unit}/xception_module", [x]
        # The one block without a skip has its ReLUs after each convolution, not before each pair.
        for index, depth in enumerate(depths, start=1):
            y = tf.nn.relu(stages[-1]) if skip else stages[-1]
            step = stride if index == 3 else 1
            stages.append(
                self.separable(y, f"{scope}/separable_conv{index}", depth, step, rate, not skip)
            )
        if skip == "conv":
            x = self.conv(x, f"{scope}/shortcut", depths[-1], stride=stride, relu=False)
        return (stages[3] + x if skip else stages[3]), stages[2]

    def separable(self, x, scope, depth, stride=1, rate=1, relu=True):
        name = f"{scope}_depthwise"
        kernel = self.kernel(f"{name}/depthwise_weights", (3, 3, x.shape[-1], 1))

        def depthwise(x, _, padding):
            strides = (1, stride, stride, 1)
            return tf.raw_ops.DepthwiseConv2dNative(
                input=x, filter=kernel, strides=strides, padding=padding, name=f"{name}/depthwise"
            )

        x, padding = _fixed_padding(x, 3, stride)
        x = tf.nn.with_space_to_batch(x, (rate, rate), padding, depthwise, filter_shape=(3, 3))
        return self.conv(self.normalise(x, name, relu), f"{scope}_pointwise", depth, relu=relu)

    def conv(self, x, scope, depth, size=1, stride=1, relu=True):
        kernel = self.kernel(f"{scope}/weights", (size, size, x.shape[-1], depth))
        x, padding = _fixed_padding(x, size, stride)
        x = tf.nn.conv2d(x, kernel, stride, padding, name=f"{scope}/Conv2D")
        return self.normalise(x, scope, relu)

    def normalise(self, x, scope, relu):
        gamma, beta, mean, variance = self.statistics(f"{scope}/BatchNorm", x)
        x = tf.raw_ops.FusedBatchNorm(
            x=x,
            scale=gamma,
            offset=beta,
            mean=mean,
            variance=variance,
            epsilon=EXTRACTOR_EPSILON if scope.startswith("xception_65") else HEAD_EPSILON,
            is_training=False,
            name=f"{scope}/BatchNorm/FusedBatchNorm",
        ).y
        return tf.nn.relu(x, f"{scope}/Relu") if relu else x

    def read(self, name):
        return tf.identity(tf.constant(self.weights[name], name=name), f"{name}/read")

    def kernel(self, name, shape):
        return self.read(name)

    def biases(self, name, x):
        return self.read(name)

    def statistics(self, scope, x):
        names = ("gamma", "beta", "moving_mean", "moving_variance")
        return [self.read(f"{scope}/{name}") for name in names]


def _fixed_padding(x, size, stride):
    """A strided convolution pads both sides alike, whatever the image's size."""
    if stride == 1 or size == 1:
        return x, "SAME"
    return tf.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), "VALID"


class _Calibration(_Network):
    """Draws each weight when an eager run first needs it."""

    def __init__(self, classes):
        super().__init__(classes, {})
        self.rng = np.random.default_rng(0)

    def kernel(self, name, shape):
        fan_in = 9 if name.endswith("depthwise_weights") else np.prod(shape[:-1])
        self.weights[name] = self.rng.standard_normal(shape, np.float32) / np.float32(fan_in**0.5)
        return super().kernel(name, shape)

    def biases(self, name, x):
        # Centred logits let every class win somewhere.
        self.weights[name] = -x.numpy().mean((0, 1, 2))
        return super().biases(name, x)

    def statistics(self, scope, x):
        count, data = x.shape[-1], x.numpy()
        # Faint residual branches keep a deep random network from amplifying rounding errors.
        gain = 0.2 if "middle_flow" in scope and "conv3_pointwise" in scope else 1
        drawn = {
            "gamma": self.rng.uniform(0.7, 1.3, count) * gain,
            "beta": self.rng.normal(0, 0.2, count) * gain,
            "moving_mean": data.mean((0, 1, 2)),
            "moving_variance": data.var((0, 1, 2)) + self.rng.uniform(0.1, 0.3, count),
        }
        self.weights |= {f"{scope}/{key}": array.astype(np.float32) for key, array in drawn.items()}
        return super().statistics(scope, x)
