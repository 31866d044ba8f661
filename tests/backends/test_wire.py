import numpy as np
import onnx
import pytest

import irgraph
from irgraph.formats.protobuf_writer import Message, varints


def test_protobuf_reads_packed_integers_back():
    edges = [sign * (2**bits + step) for bits in range(63) for step in (-1, 0) for sign in (1, -1)]
    numbers = np.resize([*edges, 2**63 - 1, -(2**63)], 70_000)
    parsed = onnx.TensorProto.FromString(bytes(Message().text(7, varints(numbers))))
    assert list(parsed.int64_data) == numbers.tolist()


@pytest.mark.parametrize("target", ["caffe2", "onnx", "pytorch"])
def test_a_layer_name_that_is_no_unicode_is_written(target, tmp_path):
    graph = irgraph.Graph()
    b = irgraph.Builder(graph, origin=irgraph.Origin("half \ud83d"))
    x = graph.add_input("x", irgraph.TensorType(irgraph.DType.F32, [2]))
    graph.set_outputs({"y": b.add(b.mul(x, b.constant([2.0, 3.0], weight="w \ud83d")), 1)})
    result = irgraph.compile(graph, target)
    result.save(tmp_path / "out")
    assert result.run(np.ones(2))[0].tolist() == [3, 4]
