"""Writes docs/keras-layers.md, by compiling a small model of each layer for each target.

Run it as `python -m tests.keras.layer_table`.
"""

import inspect
import textwrap
from dataclasses import replace
from pathlib import Path

import keras
import tf_keras

import irgraph
from irgraph.frontends.keras.convert.converters import built_in_converters
from irgraph.frontends.keras.convert.refusals import REFUSED_LAYERS
from irgraph.frontends.keras.layers.identities import AUGMENTATIONS
from tests.keras.layer_cases import COMMON, IMAGE, KERAS2_ONLY, KERAS3_ONLY, SEQUENCE, case

PAGE = Path(__file__).parents[2] / "docs" / "keras-layers.md"
TARGETS = {"caffe2": "Caffe2", "onnx": "ONNX", "pytorch": "PyTorch"}
BASE_CLASSES = {"InputLayer", "Layer", "Wrapper"}

AUGMENTATION_OPTIONS = {
    "RandomBrightness": {"factor": 0.5},
    "RandomColorDegeneration": {"factor": 0.5},
    "RandomColorJitter": {"brightness_factor": 0.5},
    "RandomContrast": {"factor": 0.5},
    "RandomHue": {"factor": 0.5},
    "RandomPosterization": {"factor": 2},
    "RandomRotation": {"factor": 0.5},
    "RandomSaturation": {"factor": 0.5},
    "RandomSharpness": {"factor": 0.5},
    "RandomShear": {"x_factor": 0.5},
    "RandomTranslation": {"height_factor": 0.5, "width_factor": 0.5},
    "RandomZoom": {"height_factor": 0.5},
    "Solarization": {"addition_factor": 0.5, "threshold_factor": 0.5},
}
KERAS3_AUGMENTATIONS = [kind for kind in AUGMENTATIONS if hasattr(keras.layers, kind)]


def augmenting(kind):
    layer = getattr(keras.layers, kind)(**AUGMENTATION_OPTIONS.get(kind, {}))
    # Keras finds the shape by tracing the training code, which takes minutes for some of these.
    layer.compute_output_spec = lambda x, **options: keras.KerasTensor(x.shape)
    x = keras.Input((8, 6, 3))
    return keras.Model(x, layer(x))


def layer_classes():
    """The names of the classes in `keras.layers`, without aliases and base classes."""
    classes = (item for item in vars(keras.layers).values() if inspect.isclass(item))
    return {c.__name__ for c in classes if issubclass(c, keras.Layer)} - BASE_CLASSES


def builder(each, package=keras):
    return lambda dtype=each.dtype: replace(each, dtype=dtype).build(package)


def _on_itself(layer):
    def build(dtype="float32"):
        x = keras.Input(batch_shape=SEQUENCE, dtype=dtype)
        return keras.Model(x, layer(x, x))

    return build


def examples():
    """For each class, a function that builds a model. It may be given the input's dtype."""
    layers = keras.layers
    cases = [
        *COMMON,
        *KERAS3_ONLY,
        *(case(kind, SEQUENCE, units=2) for kind in ("LSTM", "GRU", "SimpleRNN")),
        *(
            case(f"ConvLSTM{rank}D", (None, 3, *[4] * rank, 2), filters=2, kernel_size=2)
            for rank in (1, 2, 3)
        ),
        *(case(kind, [SEQUENCE] * 2) for kind in ("Attention", "AdditiveAttention")),
        case("Bidirectional", SEQUENCE, layer=layers.LSTM(2)),
        case("Lambda", SEQUENCE, function=lambda x: x * 2),
        case("MelSpectrogram", (None, 64), fft_length=16, sequence_stride=8, num_mel_bins=4),
        case("Pipeline", IMAGE, layers=[layers.Rescaling(2)]),
        case("RNN", SEQUENCE, cell=layers.GRUCell(2)),
        case("STFTSpectrogram", (None, 64, 1), frame_length=16),
        case("SpectralNormalization", SEQUENCE, layer=layers.Dense(2)),
        case("StringLookup", (None, 3), "string", vocabulary=["a"]),
        case("TextVectorization", (None, 1), "string", vocabulary=["a"], standardize=None),
        case("TimeDistributed", SEQUENCE, layer=layers.Dense(2)),
    ]
    builders = {each.kind: builder(each, tf_keras) for each in KERAS2_ONLY}
    builders |= {each.kind: builder(each) for each in reversed(cases)}
    builders |= {kind: lambda kind=kind: augmenting(kind) for kind in KERAS3_AUGMENTATIONS}
    cells = [layers.LSTMCell(2), layers.GRUCell(2), layers.SimpleRNNCell(2)]
    for cell in (*cells, layers.StackedRNNCells([layers.GRUCell(2), layers.LSTMCell(2)])):
        builders[type(cell).__name__] = builder(case("RNN", SEQUENCE, cell=cell))
    for layer in (layers.MultiHeadAttention(2, 3), layers.GroupQueryAttention(3, 4, 2)):
        builders[type(layer).__name__] = _on_itself(layer)
    return builders


def verdict(graph, target):
    try:
        irgraph.compile(graph, target)
    except irgraph.UnsupportedError:
        return "no"
    return "yes"


def render():
    builders = examples()
    rows = []
    for kind in sorted(builders):
        graph = irgraph.load(builders[kind]())
        note = "the identity at inference" if kind in AUGMENTATIONS else ""
        note = note if kind in layer_classes() else "Keras 2"
        rows.append(" | ".join([kind, *(verdict(graph, target) for target in TARGETS), note]))
    layers = (kind for kind in built_in_converters() if not kind.startswith("ops."))
    others = sorted(set(layers) - set(builders) - BASE_CLASSES)
    return "\n".join(
        [
            "# Keras layers by target",
            "",
            "`python -m tests.keras.layer_table` writes this page, by compiling a float32 model of",
            "each layer. [Keras models](keras.md) has the limits that depend on a layer's options.",
            "",
            f"| Layer | {' | '.join(TARGETS.values())} | Note |",
            "|---" * (len(TARGETS) + 2) + "|",
            *(f"| {row} |" for row in rows),
            "",
            "## Also read",
            "",
            "Classes of older versions, of `keras.applications`, and for recorded operations:",
            "",
            *textwrap.wrap(", ".join(others) + ".", 100),
            "",
            "## Refused",
            "",
            "| Layer | Why |",
            "|---|---|",
            *(f"| {kind} | {reason} |" for kind, reason in sorted(REFUSED_LAYERS.items())),
            "",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render())
