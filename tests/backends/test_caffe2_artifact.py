"""The nets as a user of Caffe2 meets them."""

import subprocess

import numpy as np
import pytest

import irgraph
from irgraph import DType, Graph, TensorType, ops
from irgraph.backends.caffe2.runtime import builds
from irgraph.ir.tensors import Tensor
from tests.support.numerics import assert_close
from tests.support.op_cases import CaseBuilder

VECTOR = TensorType(DType.F32, (2, 3))
FEEDS = list(np.random.default_rng(0).normal(size=(2, 2, 3)).astype(np.float32))

USER_SCRIPT = """
import numpy as np
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import workspace

init, net = (NetDef.FromString(open(f"{n}_net.pb", "rb").read()) for n in ("init", "predict"))
x = np.load("x.npy")
by_name = workspace.Predictor(init, net).run({"entrée 1": x})[0]
workspace.RunNetOnce(init)
workspace.CreateNet(net)
workspace.FeedBlob("entrée 1", x)
workspace.RunNet(net.name)
np.save("y.npy", [by_name, workspace.FetchBlob("out:0")])
"""


def stack_of_layers(depth=3):
    graph = Graph("stack")
    b = CaseBuilder(graph, 0)
    x = graph.add_input("entrée 1", VECTOR)
    for index in range(depth):
        x = b.emit(ops.Tanh(b.emit(ops.Dense(x, b.weight(3, 3), b.weight(3)))))
        x.name = f"layer{index}"
    graph.set_outputs({"out:0": x})
    return graph


def written_blobs(result):
    return {name for operator in result.predict_net.op for name in operator.output}


def test_saved_folder_runs_without_irgraph(tmp_path):
    graph = stack_of_layers()
    irgraph.compile(graph, "caffe2").save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["init_net.pb", "predict_net.pb"]
    np.save(tmp_path / "x.npy", FEEDS[0])
    python = builds.interpreter(builds.STANDARD)
    subprocess.run([*python, "-c", USER_SCRIPT], cwd=tmp_path, check=True)
    assert_close(list(np.load(tmp_path / "y.npy")), irgraph.evaluate(graph, FEEDS[0]) * 2)


def test_messages_are_the_saved_nets(tmp_path):
    result = irgraph.compile(stack_of_layers(), "caffe2")
    result.save(tmp_path)
    again = irgraph.compile(stack_of_layers(), "caffe2")
    for name in ("init_net", "predict_net"):
        assert getattr(again, name).SerializeToString() == (tmp_path / f"{name}.pb").read_bytes()
    assert result.predict_net.external_input[:2] == ["entrée 1", "weight0"]
    assert result.predict_net.external_output == ["out:0"]
    assert len(result.init_net.op[0].arg[1].floats) == 9


def test_blobs_are_shared_only_when_optimising():
    plain = irgraph.compile(stack_of_layers(20), "caffe2", optimize=False)
    assert len(plain.predict_net.op) == len(written_blobs(plain)) == 40
    assert "layer7" in written_blobs(plain)
    assert len(written_blobs(irgraph.compile(stack_of_layers(20), "caffe2"))) == 3


@pytest.mark.parametrize(
    "outputs",
    [
        lambda b, p, q: {"p": q, "q": p},
        lambda b, p, q: {"p": b.mul(p, b.weight(3)), "q": q, "r": p},
        lambda b, p, q: {"weight0": b.add(p, b.weight(3)), "buffer": b.sub(b.mul(p, q), q)},
    ],
)
def test_outputs_may_be_named_like_anything_else(outputs):
    graph = Graph()
    inputs = [graph.add_input(name, VECTOR) for name in "pq"]
    graph.set_outputs(outputs(CaseBuilder(graph, 0), *inputs))
    result = irgraph.compile(graph, "caffe2")
    assert tuple(result.predict_net.external_output) == graph.output_names
    for feeds in (FEEDS, FEEDS[::-1]):
        assert_close(result.run(*feeds), irgraph.evaluate(graph, *feeds))


def test_weights_beyond_the_limit_are_refused_unread():
    graph = Graph()
    b = CaseBuilder(graph, 0)
    table = b.constant(Tensor(DType.F32, (2**20, 2**9), lambda: pytest.fail("loaded")))
    index = graph.add_input("index", TensorType(DType.I64, [2]))
    graph.set_outputs({"row": b.emit(ops.Gather(table, index))})
    with pytest.raises(irgraph.UnsupportedError, match=r"2\.00 GiB.*onnx"):
        irgraph.compile(graph, "caffe2")


@pytest.mark.parametrize(
    ("dtype", "build", "reason"),
    [
        (DType.U32, lambda b, x: b.cast(x, DType.F32), "cannot compute with uint32"),
        (DType.F64, lambda b, x: b.emit(ops.TopK(x, 1)), "cannot compute top_k in float64"),
    ],
)
def test_refusals_give_their_reason(dtype, build, reason):
    graph = Graph("layer")
    x = graph.add_input("x", VECTOR.with_dtype(dtype))
    graph.set_outputs({"y": build(CaseBuilder(graph, 0), x)})
    with pytest.raises(irgraph.UnsupportedError, match=f"layer: Caffe2 .*{reason}"):
        irgraph.compile(graph, "caffe2")
