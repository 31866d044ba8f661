"""Files that state an older or a newer release. `make releases` has the real ones write them."""

import json
from pathlib import Path
from zipfile import ZipFile

import keras
import numpy as np
import pytest

import irgraph
from irgraph.frontends.keras.model import releases
from irgraph.frontends.keras.model.releases import Change, Dialect
from tests.support.keras_models import predict, randomize
from tests.support.numerics import assert_close, check_targets

PAGE = Path(__file__).parents[2] / "docs" / "keras-releases.md"
MARK = "<!-- Made by: python -m tests.releases.test_changes -->"
L = keras.layers
PADDED = np.float32([[[1, 2], [3, -1], [0, 0]], [[0, 0], [2, 1], [-2, 1]]])


def page():
    def dotted(version):
        return ".".join(map(str, version))

    changes = sorted(each for each in vars(releases).values() if isinstance(each, Change))
    notes = [f" (standalone: {dotted(c.standalone)})" * bool(c.standalone) for c in changes]
    rows = [f"| {dotted(c.since)}{n} | {c.now} |" for c, n in zip(changes, notes, strict=True)]
    start = PAGE.read_text().partition(MARK)[0]
    return "\n".join([start + MARK, "", "| Since | Behaviour |", "|---|---|", *rows, ""])


def test_the_manual_lists_every_change():
    assert PAGE.read_text() == page()


def stating(version, model, folder, edit=lambda text: text):
    model.save(folder / "real.keras")
    with (
        ZipFile(folder / "real.keras") as real,
        ZipFile(folder / "m.keras", "w") as new,
    ):
        new.writestr("metadata.json", json.dumps({"keras_version": version}))
        new.writestr("config.json", edit(real.read("config.json").decode()))
        new.writestr("model.weights.h5", real.read("model.weights.h5"))
    return folder / "m.keras"


@pytest.mark.parametrize(
    ("release", "change", "has"),
    [
        ("2.2.4", releases.TENSOR_DOT, False),
        ("2.2.5", releases.TENSOR_DOT, True),
        ("2.3.1", releases.FROZEN_STATISTICS, False),
        ("2.3.0-tf", releases.FROZEN_STATISTICS, True),
        ("2.3.1", releases.RELU_MASKS, True),
        ("2.4.0", releases.RELU_MASKS, False),
        ("3.9.2", releases.SOFTMAX_ZEROES, False),
        ("3.10.0", releases.SOFTMAX_ZEROES, True),
    ],
)
@pytest.mark.filterwarnings("error")
def test_which_releases_have_a_change(release, change, has):
    assert Dialect(int(release[0]), release).has(change, "layer") is has


@pytest.mark.parametrize(
    ("dialect", "change"),
    [(Dialect(2, "2.2.4-tf"), releases.TENSOR_DOT), (Dialect(3), releases.LIST_MASKS)],
)
def test_a_guess_is_never_silent(dialect, change):
    with pytest.warns(UserWarning, match="dot: the file does not tell"):
        dialect.has(change, "dot")


def test_a_newer_release_gets_a_warning(tmp_path):
    model = keras.Sequential([keras.Input([2]), L.Dense(2)])
    for version in ("3.99.0", "4.0.0"):
        with pytest.warns(UserWarning, match=f"Keras {version} is newer"):
            irgraph.load(stating(version, model, tmp_path))


def test_early_merge_layers_drop_the_mask(tmp_path):
    x, rnn = keras.Input([3, 2]), L.SimpleRNN(2)
    model = randomize(keras.Model(x, rnn(L.Add()([L.Masking()(x)] * 2))))
    graph = irgraph.load(stating("3.3.3", model, tmp_path))
    assert_close(irgraph.evaluate(graph, PADDED), [np.asarray(rnn(2 * PADDED))])


def test_a_bias_along_the_wrong_axis(tmp_path):
    layer = L.Conv1D(2, 1, data_format="channels_first")
    model = randomize(keras.Sequential([keras.Input([3, 2]), layer]))
    (right,), bias = predict(model, [PADDED]), layer.bias.numpy()
    with pytest.warns(UserWarning, match="along the wrong axis, 2"):
        graph = irgraph.load(stating("3.8.0", model, tmp_path))
    assert_close(irgraph.evaluate(graph, PADDED), [right - bias[:, None] + bias])
    for version in ("3.6.0", "3.16.0"):
        graph = irgraph.load(stating(version, model, tmp_path))
        assert_close(irgraph.evaluate(graph, PADDED), [right])


def test_early_releases_clip_an_index(tmp_path):
    ids, table = keras.Input([4], dtype="int32"), L.Embedding(3, 2)
    model = keras.Model(ids, [table(ids), keras.ops.take(ids, [-1, 1], 1)])
    x = np.int32([[-1, 1, 2, 7], [3, 0, -5, 1]])
    expected = [table.embeddings.numpy()[x.clip(0, 2)], x[:, :2]]
    check_targets(stating("3.2.1", model, tmp_path), [([x], expected)])


def test_attention_that_squares_its_scores_is_refused(tmp_path):
    x = keras.Input([3, 2, 4])
    model = keras.Model(x, keras.ops.dot_product_attention(x, x, x))
    with pytest.raises(irgraph.UnsupportedError, match="squares the scores"):
        irgraph.load(stating("3.6.0", model, tmp_path))


def test_an_unrolled_backward_layer_with_a_mask():
    layer = L.Bidirectional(L.SimpleRNN(2, return_sequences=True, unroll=True))
    model = randomize(keras.Sequential([keras.Input([3, 2]), L.Masking(), layer]))
    assert_close(irgraph.evaluate(irgraph.load(model), PADDED), predict(model, [PADDED]))


def test_output_padding_that_the_file_lacks(tmp_path):
    def without_padding(text):
        return text.replace('"output_padding": [1], ', "")

    layer = L.Conv1DTranspose(2, 3, strides=2, output_padding=1)
    model = randomize(keras.Sequential([keras.Input([3, 2]), layer, L.Dense(2)]))
    graph = irgraph.load(stating("3.13.0", model, tmp_path, without_padding))
    assert_close(irgraph.evaluate(graph, PADDED), predict(model, [PADDED]))
    alone = keras.Sequential([keras.Input([3, 2]), layer])
    with pytest.warns(UserWarning, match="does not save output_padding"):
        irgraph.load(stating("3.13.0", alone, tmp_path, without_padding))


if __name__ == "__main__":
    PAGE.write_text(page())
