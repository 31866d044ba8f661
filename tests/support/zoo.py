"""Sixteen full-size models, built once into a cache folder that processes can share.

    model = ZOO["ResNet50"]
    result = irgraph.compile(model.keras(), "onnx")  # or model.frozen_graph(), model.saved_model()
    inputs, expected = model.sample()

Every weight is random and BatchNorm is calibrated, since fresh weights hide mistakes. The folder is
$IRGRAPH_TEST_CACHE, by default build/zoo. `python -m tests.support.zoo` fills it ahead of time.
"""

import argparse
import hashlib
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock

BATCH = 2
FORMATS = ("keras", "frozen_graph", "saved_model")
_VOCABULARY = 20_000
_VARIANCE_FLOOR = 0.1  # As a share of the layer's mean variance.
_LEAST_RESPONSE = 1e-2  # A hundred times the tolerance of a comparison.


@cache
def cache_folder():
    root = os.environ.get("IRGRAPH_TEST_CACHE") or Path(__file__).parents[2] / "build" / "zoo"
    digest = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    return Path(root) / f"keras-{version('keras')}-{digest}"


def cached(path, write):
    """`path`, after `write(draft)` has made it once. It never appears half written."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f"{path.name}.lock")):
            if not path.exists():
                drafts = path.with_name(f"{path.name}.draft")
                shutil.rmtree(drafts, ignore_errors=True)
                drafts.mkdir()
                write(drafts / path.name)
                (drafts / path.name).rename(path)
                shutil.rmtree(drafts)
    return path


@dataclass(frozen=True)
class ZooModel:
    """A model with one input, whose batch size is free, and one output."""

    name: str
    build: Callable
    input_range: tuple[float, float] = (-1, 1)

    @property
    def folder(self):
        return cache_folder() / self.name

    def keras(self):
        return cached(self.folder / "model.keras", self._write_keras)

    def frozen_graph(self):
        return cached(self.folder / "frozen.pb", self._write_frozen_graph)

    def saved_model(self):
        return cached(self.folder / "saved_model", self._write_saved_model)

    def sample(self):
        """The inputs, and the outputs that Keras gives for them: a list of arrays each."""
        with np.load(self.keras().with_name("sample.npz")) as arrays:
            return [arrays["x"]], [arrays["y"]]

    def _write_keras(self, path):
        import keras

        keras.utils.set_random_seed(0)
        random = np.random.default_rng(0)
        model = self.build(keras)
        x = _draw_input(model.inputs[0], self.input_range, random)
        _randomise(keras, model, random)
        _calibrate(keras, model, x)
        y = np.asarray(model(x, training=False))
        response = np.abs(y[0] - y[1]).max() / np.abs(y).max()
        assert response > _LEAST_RESPONSE, f"another input moves {self.name} by only {response}"
        np.savez(self.folder / "sample.npz", x=x, y=y)
        model.save(path)

    def _load(self):
        import keras

        return keras.saving.load_model(self.keras(), compile=False)

    def _write_frozen_graph(self, path):
        import tensorflow as tf
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        model = self._load()
        signature = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype, "input")
        function = tf.function(lambda x: model(x, training=False), autograph=False)
        frozen = convert_variables_to_constants_v2(function.get_concrete_function(signature))
        path.write_bytes(frozen.graph.as_graph_def().SerializeToString())

    def _write_saved_model(self, path):
        self._load().export(str(path), verbose=False)


def _draw_input(symbol, limits, random):
    shape = (BATCH, *symbol.shape[1:])
    if symbol.dtype == "int32":
        return random.integers(*limits, shape, np.int32)
    # Pooling averages noise away, so each sample also has a level of its own on each channel.
    levels = random.random((BATCH, *[1] * (len(shape) - 2), shape[-1]))
    unit = 0.7 * random.random(shape) + 0.3 * levels
    return (limits[0] + (limits[1] - limits[0]) * unit).astype(np.float32)


def _randomise(keras, model, random):
    """Kernels start out random. This does the same for what starts out as zeros or ones."""
    for weight in model.weights:
        if weight.name in ("bias", "beta", "mean"):
            weight.assign(random.normal(0, 0.1, weight.shape))
        elif weight.name in ("gamma", "variance"):
            weight.assign(random.uniform(0.5, 1.0, weight.shape))
        elif weight.name == "embeddings":
            weight.assign(random.normal(0, 1, weight.shape))
        elif weight.ndim == 1 and weight.trainable:  # A layer scale.
            weight.assign(random.uniform(0.1, 0.5, weight.shape))
    for layer in _layers(model, keras.layers.Normalization):
        layer.finalize_state()


def _calibrate(keras, model, x):
    norms = _layers(model, keras.layers.BatchNormalization)
    if not norms:
        return
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0
    for dropout in (dropouts := _layers(model, keras.layers.Dropout)):
        dropout.call = lambda inputs, training=False: inputs
    model(x, training=True)
    for dropout in dropouts:
        del dropout.call
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
        variance = norm.moving_variance.numpy()
        norm.moving_variance.assign(np.maximum(variance, _VARIANCE_FLOOR * variance.mean()))


def _layers(model, kind):
    found = [layer for layer in model.layers if isinstance(layer, kind)]
    nested = (layer for layer in model.layers if hasattr(layer, "layers"))
    return found + [layer for inner in nested for layer in _layers(inner, kind)]


def _application(name, keras):
    options = {"input_shape": (224, 224, 3)} if name.startswith("MobileNet") else {}
    return getattr(keras.applications, name)(weights=None, classifier_activation=None, **options)


def _vit_tiny(keras):
    layers = keras.layers
    image = keras.Input((224, 224, 3), name="image")
    x = layers.Reshape((196, 192))(layers.Conv2D(192, 16, strides=16)(image))
    # The bias for each token is the position embedding.
    x = layers.EinsumDense("btc,cd->btd", (196, 192), bias_axes="td")(x)
    for _ in range(12):
        y = layers.LayerNormalization(epsilon=1e-6)(x)
        x = layers.Add()([x, layers.MultiHeadAttention(3, 64)(y, y)])
        y = layers.Dense(768, activation="gelu")(layers.LayerNormalization(epsilon=1e-6)(x))
        x = layers.Add()([x, layers.Dense(192)(y)])
    x = layers.GlobalAveragePooling1D()(layers.LayerNormalization(epsilon=1e-6)(x))
    return keras.Model(image, layers.Dense(1000)(x), name="vit_tiny")


def _bilstm(keras):
    layers = keras.layers
    tokens = keras.Input((100,), dtype="int32", name="tokens")
    x = layers.Embedding(_VOCABULARY, 128)(tokens)
    x = layers.Bidirectional(layers.LSTM(128, return_sequences=True))(x)
    x = layers.Bidirectional(layers.LSTM(128))(x)
    return keras.Model(tokens, layers.Dense(10)(x), name="bilstm")


def _conv_gru(keras):
    layers = keras.layers
    x = frames = keras.Input((200, 40), name="frames")
    for dilation in (1, 2, 4):
        x = layers.Conv1D(64, 3, padding="causal", dilation_rate=dilation)(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
    return keras.Model(frames, layers.Dense(12)(layers.GRU(128)(x)), name="conv_gru")


def _unet(keras):
    layers = keras.layers

    def block(x, filters):
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same")(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    x = image = keras.Input((128, 128, 3), name="image")
    skips = []
    for filters in (32, 64, 128, 256):
        skips.append(block(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 512)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2, padding="same")(x)
        x = block(layers.Concatenate()([x, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(3, 1)(x), name="unet")


_UNIT, _BYTES, _CENTRED = (-1, 1), (0, 255), (-128, 128)
_APPLICATIONS = {
    "ResNet50": _CENTRED,
    "ResNet50V2": _UNIT,
    "MobileNetV2": _UNIT,
    "MobileNetV3Small": _BYTES,
    "EfficientNetB0": _BYTES,
    "EfficientNetV2S": _BYTES,
    "DenseNet121": _UNIT,
    "InceptionV3": _UNIT,
    "Xception": _UNIT,
    "NASNetMobile": _UNIT,
    "ConvNeXtTiny": _BYTES,
    "VGG16": _CENTRED,
}
ZOO = {
    model.name: model
    for model in (
        *(ZooModel(n, partial(_application, n), limits) for n, limits in _APPLICATIONS.items()),
        ZooModel("ViTTiny", _vit_tiny),
        ZooModel("BiLSTM", _bilstm, (0, _VOCABULARY)),
        ZooModel("ConvGRU", _conv_gru),
        ZooModel("UNet", _unet),
    )
}


def main():
    parser = argparse.ArgumentParser(description="Build zoo models into the cache.")
    parser.add_argument("models", nargs="*", default=list(ZOO))
    parser.add_argument("--format", action="append", choices=FORMATS)
    arguments = parser.parse_args()
    for name in arguments.models:
        for kind in arguments.format or ["keras"]:
            print(getattr(ZOO[name], kind)(), flush=True)


if __name__ == "__main__":
    main()
