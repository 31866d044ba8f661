import numpy as np
import pytest

import irgraph
from irgraph import NCHW, NHWC, Builder, DType, Graph, IRError, RunError, Tensor, TensorType, ops
from irgraph.ir.tensors import MappedFile

n = irgraph.symbol("n")


def start(*shape, axes="", **options):
    graph = Graph()
    return Builder(graph, **options), graph.add_input("x", TensorType(DType.F32, shape, axes))


def pool(x, layout):
    return ops.MaxPool(x, layout=layout, kernel=(2, 2), strides=(1, 1))


def test_a_type_prints_its_labels_and_free_sizes():
    assert str(TensorType(DType.F32, (n, 5, n + 1, 3), "NH_C")) == "f32[N:n,H:5,n+1,C:3]"


def test_an_op_rejects_an_operand_in_another_order():
    b, x = start(2, 4, 4, 4, axes=NHWC)
    with pytest.raises(IRError, match="x must be in the order NCHW"):
        b.emit(pool(x, NCHW))
    with pytest.raises(IRError, match="y must be in the order NHWC"):
        b.add(x, b.reorder(x, NHWC, NCHW))


def test_a_frontend_may_read_axes_in_any_order():
    b, x = start(2, 4, 4, 4, axes=NHWC, relabel=True)
    assert b.emit(pool(x, NCHW)).type == TensorType(DType.F32, (2, 4, 3, 3), NCHW)


def test_a_reshape_keeps_the_labels_of_the_axes_that_it_leaves_alone():
    b, x = start(n, 4, 5, 3, axes=NHWC)
    assert str(b.reshape(x, (n, -1, 3)).type) == "f32[N:n,20,C:3]"
    assert str(b.expand_dims(x, 1).type) == "f32[N:n,1,H:4,W:5,C:3]"


def test_loading_labels_inputs_by_how_they_are_read():
    b, x = start(n, 3, 4, 5)
    b.graph.set_outputs({"y": b.emit(pool(b.transpose(b.mul(x, 2), (0, 2, 3, 1)), NHWC))})
    assert irgraph.load(b.graph).inputs[0].type.axes == NCHW


def test_shape_arithmetic_folds_as_it_is_emitted():
    b, x = start(n, 4, 6)
    shape = b.sizes(x.shape, DType.I32)
    rows = b.mul(b.index(shape, 0, 0), b.index(shape, 0, 1))
    target = b.stack([rows, b.binary(ops.FloorDiv, b.index(shape, 0, -1), 2)], 0)
    assert ops.known_sizes(target).tolist() == [4 * n, 3]


def test_large_constants_fold_without_being_loaded():
    loads = []
    weight = Tensor(DType.F32, (100, 200), lambda: loads.append(1) or np.ones((100, 200)))
    b, _ = start(1)
    folded = ops.constant_tensor(b.mul(b.transpose(b.constant(weight), (1, 0)), 3))
    assert (folded.shape, loads) == ((200, 100), [])
    assert np.array_equal(folded.load(), np.full((200, 100), 3))


def test_folding_does_not_blow_up_a_small_constant():
    b, _ = start(1)
    assert b.full((4096, 4096), 1).producer(ops.BroadcastTo)


def test_a_long_chain_of_deferred_folds_loads_without_recursing():
    b, _ = start(1)
    value = b.constant(np.zeros(5000, np.float32))
    for _ in range(2000):
        value = b.add(value, 1)
    assert ops.constant_array(value)[0] == 2000


def test_chunks_are_the_row_major_bytes_of_any_view():
    array = np.arange(3 * 700 * 900, dtype=">f4").reshape(3, 700, 900).transpose(1, 2, 0)[None]
    chunks = list(Tensor.of(array).chunks())
    assert len(chunks) > 1
    assert b"".join(chunks) == array.astype("<f4").tobytes()


def test_a_mapped_file_refuses_what_is_missing_or_has_changed(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(b"xyz" + np.arange(4, dtype="<i4").tobytes())
    mapped = MappedFile(path)
    tensor = mapped.tensor(3, "<i4", (2, 2))
    assert tensor.load().tolist() == [[0, 1], [2, 3]]
    with pytest.raises(irgraph.ModelError, match="truncated"):
        mapped.tensor(4, "<i4", (2, 2))
    path.write_bytes(b"")
    with pytest.raises(irgraph.ModelError, match="changed"):
        tensor.load()


def test_a_loop_body_is_closed():
    b, x = start(5, 2)
    gain = b.reduce(ops.ReduceMax, x, [0])

    def step(body, states, elements):
        total = body.add(states[0], body.mul(elements[0], gain))
        return [total], [total]

    _, (sums,) = b.scan(step, [b.full([2], 0)], [x], reverse=True)
    b.graph.set_outputs({"sums": sums})
    irgraph.check_graph(b.graph)
    data = np.arange(10, dtype=np.float32).reshape(5, 2)
    expected = np.cumsum(data[::-1] * data.max(0), 0)[::-1]
    assert np.array_equal(irgraph.evaluate(b.graph.copy(), data)[0], expected)


def test_the_verifier_names_the_node():
    b, x = start(2, 3)
    b.origin = irgraph.Origin("act", "ReLU")
    y = b.emit(ops.Relu(x))
    b.graph.set_outputs({"y": y})
    y.type = TensorType(DType.F32, (3, 2))
    with pytest.raises(IRError, match=r"act \(ReLU\).*declared f32\[3,2\]"):
        irgraph.check_graph(b.graph)


def test_the_verifier_rejects_a_use_before_the_definition_and_an_unbound_size():
    b, x = start(2, 3)
    late = b.emit(ops.Relu(x))
    b.graph.set_outputs({"y": Builder(b.graph, anchor=late.node).emit(ops.Neg(late))})
    with pytest.raises(IRError, match="not defined before"):
        irgraph.check_graph(b.graph)
    b, x = start(1)
    b.graph.set_outputs({"y": b.broadcast_to(x, [n])})
    with pytest.raises(IRError, match="free size n"):
        irgraph.check_graph(b.graph)


def test_inputs_go_by_position_list_or_name_and_must_fit():
    b, x = start(n, 2)
    k = b.graph.add_input("k", TensorType(DType.U8, [n, 1]))
    b.graph.set_outputs({"y": b.mul(x, b.cast(k, DType.F32))})
    left, right = np.ones((3, 2)), np.full((3, 1), 2)
    for feed in ((left, right), ([left, right],), ({"k": right, "x": left},)):
        assert np.array_equal(irgraph.evaluate(b.graph, *feed)[0], left * 2)
    for feed, message in [
        ((left,), "takes 2 inputs"),
        ((left, right[:2]), r"input k must be u8\[n,1\]"),
        ((left, right * 200), "do not fit u8"),
        (({"x": left},), "inputs are"),
    ]:
        with pytest.raises(RunError, match=message):
            irgraph.evaluate(b.graph, *feed)


def test_to_networkx_links_operands_to_results():
    b, x = start(2)
    y = b.emit(ops.Relu(x))
    assert list(b.graph.to_networkx().edges) == [(x, y)]
