"""Hash tables, whose entries lie in the graph or in asset files."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import irgraph
from tests.support.keras_models import check_model
from tests.support.numerics import check_targets

v1 = tf.compat.v1
WORDS = np.array([["red", "Émile", "sky blue"], ["", "green", "unheard"]], object)
NO_STRINGS = ("caffe2", "pytorch")


class Tables(tf.Module):
    def __init__(self, path):
        lookup, index = tf.lookup, tf.lookup.TextFileIndex
        by_line = lookup.TextFileInitializer(
            path, tf.string, 0, tf.int64, index.LINE_NUMBER, value_index_offset=1
        )
        by_column = lookup.TextFileInitializer(path, tf.int64, index.LINE_NUMBER, tf.float32, 1, 3)
        pairs = lookup.KeyValueTensorInitializer(tf.constant([4, -1, 2], tf.int64), ["x", "?", "ü"])
        self.ids = lookup.StaticHashTable(by_line, -1)
        self.scores = lookup.StaticHashTable(by_column, 0.25)
        self.labels = lookup.StaticHashTable(pairs, "other")

    @tf.function(input_signature=[tf.TensorSpec([None, 3], tf.string)])
    def serve(self, words):
        ids = self.ids.lookup(words)
        return {"a": ids + self.ids.size(), "b": self.scores[ids], "c": self.labels[ids]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    source = folder / "vocabulary.txt"
    source.write_bytes("red\t0.5\r\nsky blue\t-2\r\ngreen\t7\r\nÉmile\t1e3\r\n".encode())
    module = Tables(str(source))
    tf.saved_model.save(module, folder / "model", module.serve)
    expected = [y.numpy() for y in module.serve(WORDS).values()]
    source.unlink()
    return folder / "model", expected


def test_tables_of_a_saved_model(saved):
    path, expected = saved
    check_targets(path, [([WORDS], expected)], without=NO_STRINGS)
    with pytest.raises(irgraph.UnsupportedError, match=r"(?s)string.*These targets can: onnx"):
        irgraph.compile(path, "pytorch")


def test_tables_of_a_live_function(tmp_path):
    (tmp_path / "vocabulary.txt").write_text("red\t0.5\ngreen\t7\nsky blue\t-2\n")
    module = Tables(str(tmp_path / "vocabulary.txt"))
    expected = [y.numpy() for y in module.serve(WORDS).values()]
    check_targets(module, [([WORDS], expected)], without=NO_STRINGS)


def test_a_table_in_a_traced_layer():
    class Ranks(keras.Layer):
        def build(self):
            pairs = tf.lookup.KeyValueTensorInitializer([4, 1], [0.5, -2.0])
            self.table = tf.lookup.StaticHashTable(pairs, 3.0)

        def call(self, x):
            return self.table[x]

    check_model(keras.Sequential([keras.Input([4], dtype="int32"), Ranks()]), files=())


def test_a_live_table_that_changes_is_refused():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    @tf.function(input_signature=[tf.TensorSpec([2], tf.int64)])
    def count(x):
        table.insert(x, table.lookup(x) + 1)
        return table.lookup(x)

    with pytest.raises(irgraph.UnsupportedError, match="mutable table"):
        irgraph.load(count)


def test_strings_survive_the_text_form(saved, tmp_path):
    path, expected = saved
    irgraph.save_ir(irgraph.load(path), tmp_path / "model.ir")
    as_bytes = np.char.encode(WORDS.astype(str))
    check_targets(tmp_path / "model.ir", [([as_bytes], expected)], without=NO_STRINGS)


def test_an_asset_must_lie_in_the_model(saved, tmp_path):
    asset = shutil.copytree(saved[0], tmp_path / "model") / "assets" / "vocabulary.txt"
    asset.rename(tmp_path / "outside.txt")
    with pytest.raises(irgraph.ModelError, match=r"vocabulary\.txt, which is missing"):
        irgraph.load(tmp_path / "model")
    asset.symlink_to(tmp_path / "outside.txt")
    with pytest.raises(irgraph.ModelError, match="leads out of the model"):
        irgraph.load(tmp_path / "model")


def test_a_table_of_integers_runs_on_every_target():
    keys = np.random.default_rng(0).permutation(np.arange(-300, 300, 3))
    x = np.arange(-310, 310).reshape(20, 31)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        pairs = tf.lookup.KeyValueTensorInitializer(keys, np.sin(keys).astype("float32"))
        y = tf.identity(
            v1.lookup.StaticHashTable(pairs, 9.0)[v1.placeholder(x.dtype, x.shape, "x")], "y"
        )
        session.run(v1.tables_initializer())
        expected = session.run(y, {"x:0": x})
    check_targets(graph.as_graph_def(), [([x], [expected])], outputs="y")
    with pytest.raises(irgraph.UnsupportedError, match="nothing in the graph fills its table"):
        irgraph.load(v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["y"]), outputs="y")
