"""The interface, the storage and the options of ONNX files."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import irgraph
from irgraph import Builder, DType, Graph, TensorType, ops
from irgraph.formats import protobuf_writer
from tests.support.numerics import assert_close
from tests.support.onnx_files import check_case, operators
from tests.support.op_cases import CASES, Case, convolution

FLOAT, FLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def interface(infos):
    def sizes(info):
        return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]

    return [(info.name, info.type.tensor_type.elem_type, sizes(info)) for info in infos]


def wide_layers(b, x):
    return ops.Dense(b.emit(ops.Tanh(b.emit(ops.Dense(x, b.weight(30, 21))))), b.weight(21, 40))


WIDE = Case("wide", wide_layers, ("f32[n,30]",))


def test_the_interface_keeps_names_types_order_and_free_sizes():
    graph, batch = Graph(), irgraph.symbol("batch")
    z = graph.add_input("z:0", TensorType(DType.U8, (batch, irgraph.symbol("width"))))
    a = graph.add_input("a/é", TensorType(DType.F32, (batch, 1)))
    graph.metadata["classes"] = ["cat", "dog"]
    b = Builder(graph)
    total = b.add(b.cast(z, DType.F32), a)
    graph.set_outputs({"sum": total, "joined": b.concat([total, a], 1), "again": total})
    model = irgraph.compile(graph, "onnx").model
    assert interface(model.graph.input) == [
        ("z:0", onnx.TensorProto.UINT8, ["batch", "width"]),
        ("a/é", FLOAT, ["batch", 1]),
    ]
    assert interface(model.graph.output) == [
        ("sum", FLOAT, ["batch", "width"]),
        ("joined", FLOAT, ["batch", "width+1"]),
        ("again", FLOAT, ["batch", "width"]),
    ]
    assert [(e.key, e.value) for e in model.metadata_props] == [("classes", '["cat", "dog"]')]


def test_inner_names_give_way_to_those_of_the_interface():
    graph = Graph()
    x, kept = (graph.add_input(name, TensorType(DType.F32, [2])) for name in ("x", "kept"))
    b = Builder(graph)
    inner = b.mul(x, b.constant([2.0, 3.0], weight="y"))
    inner.name = "y"
    graph.set_outputs({"y": b.emit(ops.Abs(inner)), "x": b.emit(ops.Neg(x)), "kept": kept})
    result = irgraph.compile(graph, "onnx")
    onnx.checker.check_model(result.model, full_check=True)
    assert [info.name for info in result.model.graph.output] == ["y", "x_1", "kept"]
    assert np.array(result.run([1, -1], [5, 6])).tolist() == [[2, 3], [-1, 1], [5, 6]]


def _shared_convolution(b, x):
    first = convolution(b, x, kind=ops.Conv, layout="NHWC", kernel=(3, 2), filters=8, bias=False)
    return first.map_operands(lambda value: b.emit(first) if value is x else value)


def _shared_lstm(b, x, y):
    weights = b.weight(4, 20), b.weight(5, 20)
    return [ops.LSTM(x, *weights), ops.LSTM(y, *weights)]


def _shared_with_a_loop(b, xs):
    weight = b.weight(9, 9)
    projected = b.emit(ops.MatMul(xs, weight))

    def step(body, states, elements):
        return [], [body.emit(ops.MatMul(elements[0], weight))]

    return b.scan(step, [], [projected])[1]


@pytest.mark.parametrize("precision", ["source", "float16"])
@pytest.mark.parametrize(
    ("case", "sizes"),
    [
        (Case("conv", _shared_convolution, ("f32[n,7,6,8]",)), [384]),
        (Case("lstm", _shared_lstm, ("f32[n,t,4]", "f32[n,3,4]")), [80, 100]),
        (Case("loop", _shared_with_a_loop, ("f32[t,n,9]",)), [81]),
    ],
)
def test_a_shared_weight_is_stored_once(case, sizes, precision):
    stored = check_case(case, 1e-2, precision=precision).model.graph.initializer
    weights = [t for t in stored if t.dims and t.data_type in (FLOAT, FLOAT16)]
    assert [np.prod(t.dims) for t in weights] == sizes


def test_the_saved_file_is_the_model_and_is_the_same_each_time(tmp_path):
    for name in ("first.onnx", "second.onnx"):
        result = irgraph.compile(CASES["scan"].graph(), "onnx")
        result.save(tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first.onnx", "second.onnx"]
    assert (tmp_path / "first.onnx").read_bytes() == (tmp_path / "second.onnx").read_bytes()
    assert onnx.load(tmp_path / "first.onnx") == result.model


def test_weights_above_the_size_limit_go_to_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(protobuf_writer, "SIZE_LIMIT", 5000)
    result, path = irgraph.compile(WIDE.graph(), "onnx"), tmp_path / "large.onnx"
    result.save(path)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["large.onnx", "large.onnx.data"]
    assert path.stat().st_size < 1000
    onnx.checker.check_model(path, full_check=True)
    (x,), expected = WIDE.samples()[0]
    assert_close(onnxruntime.InferenceSession(path).run(None, {"x0": x}), expected)
    assert_close(result.run(x), expected)
    with pytest.raises(irgraph.OutputError, match="save it"):
        _ = result.model


def test_writing_a_file_imports_neither_onnx_nor_its_runtime(tmp_path):
    script = """
import sys, irgraph
graph = irgraph.Graph()
x = graph.add_input("x", irgraph.TensorType(irgraph.DType.F32, [2]))
graph.set_outputs({"y": irgraph.Builder(graph).mul(x, 2)})
irgraph.compile(graph, "onnx").save(sys.argv[1])
assert not {"onnx", "onnxruntime", "google.protobuf"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"], check=True)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)


def test_a_failure_of_the_runtime_is_a_run_error():
    result = irgraph.compile(CASES["embedding"].graph(), "onnx")
    with pytest.raises(irgraph.RunError, match=r"ONNX Runtime .* out of data bounds"):
        result.run([[99]])


@pytest.mark.parametrize(("name", "opset"), [("mish", 18), ("gelu", 20)])
def test_the_default_opset_is_no_newer_than_the_model_needs(name, opset):
    assert check_case(CASES[name]).model.opset_import[0].version == opset


@pytest.mark.parametrize("option", [{"opset": 12}, {"opset": 99}, {"precision": "int4"}])
def test_a_wrong_option_says_what_would_work(option):
    with pytest.raises(irgraph.UsageError, match=r"13 to 28|source or float32"):
        irgraph.compile(WIDE.graph(), "onnx", **option)


@pytest.mark.parametrize(
    "name",
    [
        *("conv_same_NHWC", "deconv_same_NCHW", "dense_sequence", "einsum_scores", "embedding"),
        *("lstm_states_masked", "gru_bidirectional", "scan", "fake_quant_weight"),
        *("resize_area_antialias_NHWC", "output_is_input"),
    ],
)
def test_float16_keeps_the_boundary_and_about_three_digits(name):
    half = check_case(CASES[name], 5e-3, precision="float16").model.graph
    full = irgraph.compile(CASES[name].graph(), "onnx").model.graph
    assert (half.input, half.output) == (full.input, full.output)


def test_float16_halves_the_weights_and_casts_only_at_the_boundary():
    result = check_case(WIDE, 5e-3, precision="float16")
    assert {tensor.data_type for tensor in result.model.graph.initializer} == {FLOAT16}
    assert operators(result) == {"Cast": 2, "Gemm": 2, "Tanh": 1}


def _after_a_layer(function):
    return lambda b, x: function(b, b.emit(ops.Dense(x, b.weight(30, 8, low=0.5))))


@pytest.mark.parametrize(
    "build",
    [
        _after_a_layer(lambda b, y: b.mul(y, y)),
        _after_a_layer(lambda b, y: b.add(y, -1e9)),
        _after_a_layer(lambda b, y: b.mul(y, 1e-9)),
        _after_a_layer(lambda b, y: ops.Exp(b.mul(y, 0.02))),
        _after_a_layer(lambda b, y: ops.ReduceProd(y, (1,))),
        _after_a_layer(lambda b, y: b.pad(y, {1: (1, 0)}, value=1e6)),
        lambda b, x: ops.Dense(x, b.weight(30, 8, low=1e5, high=1e6)),
    ],
)
def test_float16_leaves_what_it_cannot_hold_in_float32(build):
    case = Case("range", build, ("f32[n,30] 40:60",))
    result = check_case(case, 2e-2, precision="float16")
    # NumPy really rounds to float16, where a CPU runtime may compute in float32.
    inputs, expected = case.samples()[0]
    assert_close(irgraph.evaluate(result.graph, *inputs), expected, tolerance=2e-2)
