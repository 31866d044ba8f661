"""What --precision int8 costs trained classifiers, on Fashion-MNIST (Zalando Research, MIT)."""

import gzip
from functools import cache, partial
from pathlib import Path

import numpy as np

import irgraph
from benchmarks.report import Table
from tests.support.zoo import cache_folder, cached

_DEBIAN_PACKAGE = Path("/usr/share/datasets/fashion-mnist")
_TRAINED, _CALIBRATED, _BATCH = 30_000, 100, 25


def accuracy(settings):
    """Top-1 accuracy before and after --precision int8, for small models that are trained here."""
    (images, _), (test_images, labels) = _data()
    table = Table(
        f"Top-1 accuracy on the {len(labels):,} test images of Fashion-MNIST, with default options "
        f"and {_CALIBRATED} training images for calibration, in batches of {_BATCH}."
    )
    # One small image at a time, most of these layers would be left in float, as no faster.
    batches = images[:_CALIBRATED].reshape(-1, _BATCH, *images.shape[1:])
    for name, build in _MODELS.items():
        path = cached(
            cache_folder() / "fashion" / f"{build.__name__}.keras", partial(_train, build)
        )
        single = irgraph.compile(path, "onnx")
        rounded = irgraph.compile(path, "onnx", precision="int8", calibration=batches)
        before, after = (100 * np.mean(_top(r, test_images) == labels) for r in (single, rounded))
        layers = rounded.quantization.layers
        total = sum(layers.values())
        row = {"Model": name, "Layers in int8": f"{total - layers['float']} of {total}"}
        figures = {"float32": f"{before:.2f}%", "int8": f"{after:.2f}%"}
        table.rows.append(row | figures | {"Change": f"{after - before:+.2f}"})
    return [table]


def _top(result, images):
    return np.concatenate([result.run(x)[0].argmax(1) for x in np.array_split(images, 100)])


@cache
def _data():
    """From Debian's dataset-fashion-mnist if that is installed, or else by Keras's download."""
    if _DEBIAN_PACKAGE.exists():
        parts = [
            (_idx(f"{s}-images-idx3", 16), _idx(f"{s}-labels-idx1", 8)) for s in ("train", "t10k")
        ]
    else:
        import keras

        parts = keras.datasets.fashion_mnist.load_data()
    return [(x.reshape(-1, 28, 28, 1) / np.float32(127.5) - 1, y) for x, y in parts]


def _idx(name, header):
    content = gzip.decompress((_DEBIAN_PACKAGE / f"{name}-ubyte.gz").read_bytes())
    return np.frombuffer(content, np.uint8, offset=header)


def _train(build, path):
    import keras

    keras.utils.set_random_seed(0)
    (images, labels), _ = _data()
    image = keras.Input((28, 28, 1), name="image")
    model = keras.Model(image, keras.layers.Dense(10)(build(keras.layers, image)))
    schedule = keras.optimizers.schedules.CosineDecay(5e-3, _TRAINED // 64)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(schedule), loss)
    model.fit(images[:_TRAINED], labels[:_TRAINED], batch_size=64, verbose=0)
    model.save(path)


def _unit(layers, x, layer, activation=None):
    return layers.Activation(activation)(layers.BatchNormalization(momentum=0.9)(layer(x)))


def _conv(layers, filters, size=1, strides=1):
    return layers.Conv2D(filters, size, strides, "same", use_bias=False)


def _resnet(layers, x):
    for filters in (16, 32):
        x = _unit(layers, x, _conv(layers, filters, 3, 2), "relu")
        y = _unit(layers, x, _conv(layers, filters, 3), "relu")
        x = layers.ReLU()(x + _unit(layers, y, _conv(layers, filters, 3)))
    return layers.GlobalAveragePooling2D()(x)


def _inverted_residuals(layers, x, activation, gate=None):
    x = _unit(layers, x, _conv(layers, 16, 3, 2), activation)
    for strides in (2, 1, 1):
        y = _unit(layers, x, _conv(layers, 64), activation)
        y = _unit(layers, y, layers.DepthwiseConv2D(3, strides, "same"), activation)
        if gate:
            squeezed = layers.GlobalAveragePooling2D(keepdims=True)(y)
            squeezed = layers.Conv2D(16, 1, activation="relu")(squeezed)
            y = y * layers.Conv2D(64, 1, activation=gate)(squeezed)
        y = _unit(layers, y, _conv(layers, 32))
        x = y if strides > 1 else x + y
    return layers.GlobalAveragePooling2D()(_unit(layers, x, _conv(layers, 128), activation))


def _mobilenet_v2(layers, x):
    return _inverted_residuals(layers, x, "relu6")


def _mobilenet_v3(layers, x):
    return _inverted_residuals(layers, x, "hard_swish", "hard_sigmoid")


def _transformer(layers, x):
    x = layers.Reshape((16, 64))(layers.Conv2D(64, 7, 7)(x))
    x = layers.EinsumDense("btc,cd->btd", (16, 64), bias_axes="td")(x)
    for _ in range(2):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(2, 32)(y, y)
        x = x + layers.Dense(64)(layers.Dense(128, "gelu")(layers.LayerNormalization()(x)))
    return layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))


def _lstm(layers, x):
    return layers.Bidirectional(layers.LSTM(64))(layers.Reshape((28, 28))(x))


_MODELS = {
    "Residual blocks": _resnet,
    "MobileNetV2 blocks": _mobilenet_v2,
    "MobileNetV3 blocks": _mobilenet_v3,
    "Vision transformer": _transformer,
    "Bidirectional LSTM": _lstm,
}
