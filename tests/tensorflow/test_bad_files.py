"""Damaged, malformed and hostile models: each gives an error that says where the fault is."""

import random
import shutil

import numpy as np
import pytest
import tensorflow as tf

import irgraph
from irgraph.frontends.tensorflow import TensorFlowFrontend
from irgraph.frontends.tensorflow.files import leveldb
from tests.support import tf_graphs
from tests.support.damage import may_be_refused
from tests.support.tf_graphs import graph_def, numbers, v1

SHARD = "run/model.ckpt-7.data-00001-of-00002"
INDEX = "run/model.ckpt-7.index"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    tf_graphs.write_classifier(folder)

    def recurrent(x):
        y = tf.scan(lambda h, row: tf.tanh(h @ numbers(2, 2) + row), x)
        return tf.cond(tf.size(x) > 0, lambda: y, lambda: -y)

    for name, frames in (("frames.pb", True), ("functions.pb", False)):
        with tf_graphs.session(frames=frames) as opened:
            tf.identity(recurrent(v1.placeholder(tf.float32, [None, 1, 2])))
            (folder / name).write_bytes(opened.graph_def.SerializeToString())
    return folder


@pytest.fixture
def folder(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "copy")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    ("damage", "victim", "model", "message"),
    [
        (remove, SHARD, "run", "data-00001-of-00002 is missing"),
        (flip, SHARD, "run", "data-00001-of-00002: the checksum of dense/.* fails"),
        (halve, SHARD, "run", "data-00001-of-00002: the file is truncated"),
        (remove, INDEX, "run", r"7\.index is missing"),
        (flip, INDEX, "run", r"7\.index is truncated or damaged \(the checksum"),
        (halve, INDEX, "run", r"7\.index is truncated"),
        (halve, "run/model.ckpt-7.meta", "run", r"7\.meta is truncated"),
        (remove, "run/model.ckpt-7.meta", "run", "weights but no graph"),
        (halve, "frozen.pb", "frozen.pb", r"frozen\.pb is truncated"),
        (halve, "frozen.pbtxt", "frozen.pbtxt", r"frozen\.pbtxt is truncated"),
        (halve, "saved/saved_model.pb", "saved", r"saved_model\.pb is truncated"),
        (remove, "saved/variables", "saved", "the folder variables is missing"),
        (lambda p: p.write_text("version https://git-lfs"), "saved/saved_model.pb", "saved", "LFS"),
        (lambda p: p.write_text("version https://git-lfs"), SHARD, "run", "LFS"),
        (lambda p: p.write_text("version https://git-lfs"), INDEX, "run", "LFS"),
    ],
)
def test_damage_is_named(folder, damage, victim, model, message):
    damage(folder / victim)
    with pytest.raises(irgraph.IRGraphError, match=message):
        irgraph.load(folder / model)


def test_weights_that_do_not_fit(folder):
    with tf_graphs.session() as opened:
        v1.get_variable("conv/kernel", [3, 3])
        tf_graphs.randomise(opened)
        v1.train.Saver().save(opened, str(folder / "other"))
    with pytest.raises(irgraph.ModelError, match=r"conv/kernel is f32\[3, 2, 3, 4\], but"):
        irgraph.load(folder / "unfrozen.pb", weights=folder / "other")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<!DOCTYPE html><html>node {",
        b"\n\n<html>\n",
        b"\x08\x08\x12\x07pytorch\x1a\x031.0:\x10\n\x0e\n\x01x\x12\x01y\x22\x04Relu",
        b"\x1c\0\0\0TFL3",
        b'{"node": []}',
        b"\n\x03net\x12\x0e\n\x01x\x12\x01y\x22\x04Relu",
        *(random.Random(seed).randbytes(300) for seed in range(3)),
    ],
)
def test_other_files_are_left_to_the_diagnosis(tmp_path, content):
    (tmp_path / "model.pb").write_bytes(content)
    assert not TensorFlowFrontend().recognises(tmp_path / "model.pb")
    assert not TensorFlowFrontend().recognises(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y Neg gone", r"node y \(Neg\) reads gone, but there is no such node"),
        ("x Placeholder\na Add x b\nb Neg a\ny Abs b", "cycle: b reads a reads b"),
        ("y Identity y", "cycle: y reads y"),
        ("y Placeholder\ny Neg y", "two nodes are called y"),
        ("x Placeholder\na Neg x\ny Neg a:2", r"a \(Neg\): its output 2 does not exist"),
        ("x Placeholder\ny Neg x:1", r"x \(Placeholder\): it has no output 1"),
        ("y Identity", r"node y \(Identity\): its inputs or attributes are malformed"),
        ("x Placeholder\ny Add x", r"node y \(Add\): Add does not take 1 inputs"),
    ],
)
def test_malformed_graphs(text, message):
    with pytest.raises(irgraph.IRGraphError, match=message):
        irgraph.load(graph_def(text), outputs="y")


def calling(callees):
    """A graph that calls f0. Function i applies each of the functions `callees[i]` in turn."""
    graph = graph_def("x Placeholder\ny f0 x")
    for index, called in enumerate(callees):
        function = graph.library.function.add()
        function.signature.name = f"f{index}"
        function.signature.input_arg.add(name="x")
        function.signature.output_arg.add(name="out")
        function.ret["out"] = "x"
        for step, callee in enumerate(called):
            function.node_def.add(name=f"n{step}", op=f"f{callee}", input=[function.ret["out"]])
            function.ret["out"] = f"n{step}:out:0"
    return graph


@pytest.mark.parametrize(
    ("callees", "message"),
    [
        ([[1], [2], [1]], "recursive function cannot be inlined: f1 -> f2 -> f1"),
        ([*([i + 1] for i in range(500)), []], "nested more than 64 deep"),
        ([*([i + 1] * 2 for i in range(50)), []], "gives more than 1000000 nodes"),
    ],
)
def test_limits_on_functions(callees, message):
    irgraph.load(calling([[1, 1], []]))
    with pytest.raises(irgraph.ModelError, match=message):
        irgraph.load(calling(callees))


@pytest.mark.parametrize(
    ("sizes", "content", "message"),
    [
        ([10**6] * 2, b"", "the limit for that"),
        ([10**6] * 2, bytes(5000), "5000 bytes are stored"),
        ([2**40, 2**40, 0], b"", "cannot have the shape"),
        ([-1], b"", "cannot have the shape"),
    ],
)
def test_limits_on_constants(sizes, content, message):
    graph = graph_def("y Const")
    tensor = graph.node[0].attr["value"].tensor
    tensor.dtype, tensor.tensor_content = tf.float32.as_datatype_enum, content
    for size in sizes:
        tensor.tensor_shape.dim.add(size=size)
    with pytest.raises(irgraph.ModelError, match=f"node y.*{message}"):
        irgraph.load(graph, outputs="y")


def test_deeply_nested_text(tmp_path):
    (tmp_path / "deep").write_text("node {" + "a {" * 5000)
    with pytest.raises(irgraph.ModelError, match="nests too deeply"):
        irgraph.load(tmp_path / "deep")


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        place = rng.randrange(len(data))
        replacements = [[rng.randrange(256)], [rng.randrange(8)], [data[place] ^ 1], [], [255] * 9]
        data[place : place + 1] = rng.choices(replacements, [4, 4, 4, 1, 1])[0]
    return bytes(data)


def survive(model):
    for action in (irgraph.load, irgraph.inspect):
        with may_be_refused():
            action(model)


@pytest.mark.parametrize(
    ("victim", "model", "count"),
    [
        ("frozen.pb", "frozen.pb", 100),
        ("frozen.pbtxt", "frozen.pbtxt", 20),
        ("frames.pb", "frames.pb", 100),
        ("functions.pb", "functions.pb", 100),
        ("run/model.ckpt-7.meta", "run", 40),
        ("saved/saved_model.pb", "saved", 40),
    ],
)
def test_mutated_bytes_give_a_graph_or_an_error(folder, victim, model, count):
    irgraph.load(folder / model)
    original, rng = (folder / victim).read_bytes(), random.Random(victim)
    for _ in range(count):
        (folder / victim).write_bytes(mutated(original, rng))
        survive(folder / model)


def test_a_mutated_index_gives_weights_or_an_error(folder, monkeypatch):
    # The checksums would catch every mutation before the parser saw it.
    monkeypatch.setattr(leveldb, "_require_checksum", lambda *_: None)
    original, rng = (folder / INDEX).read_bytes(), random.Random(0)
    for _ in range(500):
        (folder / INDEX).write_bytes(mutated(original, rng))
        with may_be_refused():
            for tensor in TensorFlowFrontend().stored_weights(folder / "run").values():
                assert np.shape(tensor.load()) == tensor.shape


@pytest.mark.parametrize("name", ["frames.pb", "functions.pb"])
def test_rewired_graphs_give_a_graph_or_an_error(originals, name):
    rng = random.Random(name)
    for _ in range(150):
        graph = v1.GraphDef.FromString((originals / name).read_bytes())
        bodies = [each.node_def for each in graph.library.function if each.node_def]
        nodes = rng.choice([graph.node, *bodies])
        node, other = rng.choice(nodes), rng.choice(nodes)
        change = rng.choice(["op", "edge", "edge", "attribute", "drop"])
        if change == "op":
            node.op = other.op
        elif change == "attribute" and node.attr and other.attr:
            source = other.attr[rng.choice(sorted(other.attr))].SerializeToString()
            node.attr[rng.choice(sorted(node.attr))].ParseFromString(source)
        elif node.input:
            place = rng.randrange(len(node.input))
            node.input[place : place + 1] = [] if change == "drop" else [other.name]
        survive(graph)
