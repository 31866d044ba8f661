"""Element types, quantised constants, regions and dead code."""

import numpy as np
import pytest
import torch

import irgraph
from irgraph import Builder, DType, Graph, TensorType, ops


def test_bfloat16_rounds_and_is_stored_as_pytorch_does_it():
    ties = (np.arange(1 << 16, dtype=np.uint32) << 16 | 0x8000).view(np.float32)
    ties = ties[~np.isnan(ties)]
    numbers = np.concatenate([ties, np.nextafter(ties, 0), [np.inf, 3.4e38, -0.0]], dtype="f4")
    expected = torch.from_numpy(numbers).bfloat16()
    rounded = DType.BF16.convert(numbers)
    np.testing.assert_array_equal(rounded, expected.float())
    stored = DType.BF16.encode(rounded).tobytes()
    assert stored == expected.view(torch.int16).numpy().tobytes()
    np.testing.assert_array_equal(DType.BF16.decode(stored), rounded)
    assert np.isnan(DType.BF16.convert(np.uint32(0x7FFFFFFF).view(np.float32)))


def test_strings_are_not_numbers():
    graph = Graph()
    words = graph.add_input("words", TensorType(DType.STRING, [3]))
    with pytest.raises(irgraph.IRError, match="must be numbers"):
        Builder(graph).add(words, words)


def test_a_quantised_weight_is_a_constant_that_remembers_its_levels():
    b = Builder(Graph())
    levels = b.constant([[1, -2], [3, 4]], DType.I8)
    grid = b.constant([0.5, 2.0]), b.constant([0, 1], DType.I8)
    weight = ops.constant_tensor(b.emit(ops.Dequantize(levels, *grid, axis=1)))
    np.testing.assert_array_equal(weight.load(), [[0.5, -6], [1.5, 6]])
    assert weight.formula.x is levels


def nested_loops():
    graph = Graph()
    x = graph.add_input("x", TensorType(DType.F32, [2, 3]))
    gain = graph.add_input("gain", TensorType(DType.F32, []))

    def inner(b, states, elements):
        return [b.add(states[0], b.mul(elements[0], gain))], []

    def outer(b, states, rows):
        return [*b.scan(inner, states[:1], rows)[0], b.emit(ops.Exp(states[1]))], rows

    b = Builder(graph)
    (total, _), _ = b.scan(outer, [b.constant(0.0), gain], [x])
    graph.set_outputs({"total": total})
    return graph


def test_dead_states_leave_a_loop_and_captures_reach_an_inner_one():
    graph = nested_loops()
    irgraph.remove_dead_code(graph)
    irgraph.check_graph(graph)
    assert "exp" not in graph.count_ops()
    assert len(graph.outputs[0].node.results) == 1
    assert irgraph.evaluate(graph, np.arange(6).reshape(2, 3), 2.0) == [30]
