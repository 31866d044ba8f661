"""A small file that asks for a great deal is compiled or refused, under caps on memory and time."""

import json
import zipfile
import zlib

import h5py
import numpy as np
import pytest

import irgraph
from irgraph.ir import dims
from tests.robustness.hostile import GRAPH_DEFS, HUGE, IR_TEXTS, chain, graph, ir, repeat
from tests.support.matconvnet import write_mat
from tests.support.numerics import assert_close

TARGETS = ("caffe2", "onnx", "pytorch")
TEXTS = {f"graph: {k}": v for k, v in GRAPH_DEFS.items()} | {
    f"ir: {k}": v for k, v in IR_TEXTS.items()
}


def assert_answered(outcome):
    status, _, errors = outcome
    assert status in (0, 1), f"a cap was hit, with status {status}"
    assert not any(sign in errors for sign in ("unexpected", "memory", "Memory", "cannot write"))
    assert len(errors) < 2000


@pytest.mark.parametrize("name", TEXTS)
def test_hostile_texts(cli, tmp_path, name):
    (model := tmp_path / "model").write_text(TEXTS[name])
    # The long ones take seconds, nearly all of it before the backend.
    for target in TARGETS if len(TEXTS[name]) < 40_000 else ["onnx"]:
        assert_answered(cli("compile", model, "-t", target, "-o", tmp_path / target))
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        path.unlink()


def test_what_is_too_dear_to_fold_is_computed_at_run_time(tmp_path):
    def build(g):
        ramps = [g.node("Range", float(i), i + 250_000.0, 1.0) for i in range(150)]
        repeat(150, lambda total, i: g.node("Add", total, g.node("Max", ramps[i], [0])), g.x)

    (model := tmp_path / "model").write_text(graph([1], build))
    result = irgraph.compile(model, "onnx")
    assert 0 < result.graph.count_ops()["reduce_max"] < 150
    assert_close(result.run(np.zeros(1)), [np.float32([sum(range(249_999, 250_149))])])


def test_stored_weights_pay_for_their_folding():
    b = irgraph.Builder(irgraph.Graph())
    value = b.constant(np.zeros(1 << 22, np.float32))
    for _ in range(30):
        value = b.add(value, 1)
    assert value.producer(irgraph.ops.Constant)


def test_a_value_that_is_read_twice_is_not_computed_exponentially_often():
    steps = chain(60, "{b} = maximum({a}, {a})")
    text = ir("%x: f32[1]", "%v0: f32[5000] = constant(2.0)", *steps, "%y = add(%x, %v60)")
    result = irgraph.compile(irgraph.parse(text), "onnx")
    assert_close(result.run(np.ones(1)), [np.full(5000, 3, np.float32)])


@pytest.mark.parametrize(
    "step",
    [
        lambda n, m: n * n,
        lambda n, m: n * 1000,
        lambda n, m: (n + m) % 7 + n,
        lambda n, m: dims.maximum(m - n, m * m) // m,
    ],
)
def test_size_expressions_are_bounded(step):
    with pytest.raises(irgraph.IRError, match="too complicated"):
        repeat(200, lambda n, i: step(n, dims.symbol(f"m{i}")), dims.symbol("n"))


def keras_json(path, shape, *layers):
    """A Sequential model whose layers have no weights."""
    configs = [("InputLayer", {"batch_input_shape": shape, "dtype": "float32"}), *layers]
    listed = [
        {"class_name": k, "config": {"name": f"l{i}", **c}} for i, (k, c) in enumerate(configs)
    ]
    config = {"class_name": "Sequential", "config": {"name": "m", "layers": listed}}
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=json.dumps(config), keras_version="2.15.0")
        file.create_group("model_weights").attrs["layer_names"] = []


IMAGE = [None, 4, 4, 3]
KERAS_LAYERS = {
    "upsampling": (IMAGE, ("UpSampling2D", {"size": [HUGE, 3]})),
    "upsampling 1d": ([None, 4, 3], ("UpSampling1D", {"size": HUGE})),
    "upsampling 3d": ([None, 2, 2, 2, 1], ("UpSampling3D", {"size": [10**5] * 3})),
    "resizing": (IMAGE, ("Resizing", {"height": HUGE, "width": 7, "interpolation": "lanczos5"})),
    "padding": (IMAGE, ("ZeroPadding2D", {"padding": [HUGE, 1]})),
    "repeat": ([None, 3], ("RepeatVector", {"n": HUGE})),
    "pool": (IMAGE, ("AveragePooling2D", {"pool_size": [HUGE, 9], "padding": "same"})),
    "one hot": ([None, 1], ("CategoryEncoding", {"num_tokens": HUGE, "output_mode": "count"})),
    "rank": ([None, 1], ("Reshape", {"target_shape": [1] * 1000})),
    "growth": ([None] * 4, *[("UpSampling2D", {"size": [2, 2]})] * 200),
    "sizes beyond 64 bits": ([None, 10**30], ("ReLU", {})),
}


@pytest.mark.parametrize("name", KERAS_LAYERS)
def test_hostile_keras_layers(cli, tmp_path, name):
    keras_json(model := tmp_path / "model.h5", *KERAS_LAYERS[name])
    for target in TARGETS:
        outcome = cli("compile", model, "-t", target, "-o", tmp_path / target)
        assert_answered(outcome)
        assert "no weights" not in outcome.errors


def zip_bomb(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("config.json", "w") as member,
    ):
        member.writelines([b" " * (1 << 20)] * 100)


def hdf5_array(**layout):
    def write(path):
        with h5py.File(path, "w") as file:
            array = file.create_dataset("layers/d/vars/0", dtype="f4", compression="gzip", **layout)
            array.id.write_direct_chunk((0,) * array.ndim, zlib.compress(bytes(4)))

    return write


def mat_array(path):
    with h5py.File(write_mat(path, {"meta": 1}, "7.3"), "r+") as file:
        array = file.create_dataset("layers", (HUGE, 100), "f4", compression="gzip")
        array.attrs["MATLAB_class"] = np.bytes_("single")


def mat_nesting(path):
    write_mat(path, {"layers": repeat(100, lambda inner, _: {"a": inner}, 1)}, "7.3")


def functions(calls):
    """A GraphDef that calls f0. `calls` lists the functions that each function calls in turn."""

    def function(index, callees):
        edges = ["x", *(f"n{i}:y:0" for i in range(len(callees)))]
        nodes = (
            f'node_def {{ name: "n{i}" op: "f{callee}" input: "{edges[i]}" }}'
            for i, callee in enumerate(callees)
        )
        signature = f'name: "f{index}" input_arg {{ name: "x" }} output_arg {{ name: "y" }}'
        returned = f'ret {{ key: "y" value: "{edges[-1]}" }}'
        return f"function {{ signature {{ {signature} }} {' '.join(nodes)} {returned} }}"

    library = " ".join(function(*pair) for pair in enumerate(calls))
    return text(graph([1], lambda g: g.node("f0", g.x)) + f"\nlibrary {{ {library} }}")


def text(content):
    return lambda path: path.write_text(content)


PAST_A_LIMIT = [
    (zip_bomb, "200 times its own size"),
    (hdf5_array(shape=(HUGE, 100)), "200 times its own size"),
    (hdf5_array(shape=(1,), maxshape=(None,), chunks=(10**9,)), "200 times its own size"),
    (mat_array, "200 times its own size"),
    (mat_nesting, "nest deeper"),
    (text('{"class_name": ' + "[" * 100_000), "nested deeper"),
    (text("node { " + "a { " * 100_000), "nests too deeply"),
    (text(ir("%x: f32[" + "(" * 100_000, "%y = relu(%x)")), "64"),
    (functions([[1], [0]]), "recursive"),
    (functions([*([i + 1] for i in range(100)), []]), "nested more than 64"),
    (functions([*([i + 1, i + 1] for i in range(40)), []]), "more than 1000000 nodes"),
]


@pytest.mark.parametrize(("write", "message"), PAST_A_LIMIT)
def test_past_a_limit(cli, tmp_path, write, message):
    write(model := tmp_path / "model")
    status, _, errors = cli("compile", model, "-o", tmp_path / "out")
    assert (status, message in errors.replace(str(model), "")) == (1, True), errors
    assert str(model) in errors
