"""Train the demo's model, which tells discs, squares and crosses apart, and record its outputs.

Needs Keras: pip install ".[tensorflow]"
"""

from pathlib import Path

import keras
import numpy as np
from keras import layers

HERE = Path(__file__).parent
HEIGHT, WIDTH = 20, 24


def draw_shapes(count, rng):
    labels = rng.integers(3, size=count)
    centre_y, centre_x = (rng.uniform(7, side - 7, (count, 1, 1)) for side in (HEIGHT, WIDTH))
    radius = rng.uniform(3.5, 6, (count, 1, 1))
    y = abs(np.arange(HEIGHT)[:, None] - centre_y) / radius
    x = abs(np.arange(WIDTH) - centre_x) / radius
    square = np.maximum(y, x) < 1
    masks = np.choose(labels[:, None, None], [np.hypot(y, x) < 1, square, square & (y * x < 0.1)])
    colours = rng.uniform(100, 220, (count, 1, 1, 3))
    images = masks[..., None] * colours + rng.uniform(0, 35, (count, HEIGHT, WIDTH, 3))
    return images.round().astype(np.float32), labels


def build_model():
    def block(x, convolution):
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(convolution(x)))

    image = keras.Input((HEIGHT, WIDTH, 3), name="image")
    x = block(layers.Rescaling(1 / 255)(image), layers.Conv2D(12, 3, strides=2, padding="same"))
    x = layers.Add()([x, block(x, layers.SeparableConv2D(12, 3, padding="same"))])
    x = layers.MaxPooling2D(3, strides=2, padding="same")(block(x, layers.Conv2D(16, 3)))
    return keras.Model(image, layers.Dense(3, name="logits")(layers.Flatten()(x)), name="shapes")


def main():
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    trained = build_model()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trained.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
    trained.fit(*draw_shapes(4000, rng), epochs=6, verbose=2)

    model = keras.Model(trained.input, trained.output, name="shapes")  # Without the optimiser.
    model.save(HERE / "shapes.keras")
    images, labels = draw_shapes(16, rng)
    logits = model.predict(images, verbose=0)
    np.savez_compressed(HERE / "recorded.npz", images=images, labels=labels, logits=logits)


if __name__ == "__main__":
    main()
