"""Cutting, verifying and porting TFLite models, and what becomes of quantised ones."""

import numpy as np
import onnxruntime
import pytest
import torch

import irgraph
from irgraph import ops
from irgraph.backends.onnx.backend import OnnxBackend
from tests.support.numerics import assert_close
from tests.support.tflite import Lite, interpreter
from tests.tflite import cases


def network(quantised=False):
    m, grids = Lite(), {"conv": (0.015, -128), "logits": cases.GRID}

    def layer(op, x, shape, name, **options):
        if not quantised:
            weights, bias = m.w(*shape, name=f"{name}/kernel"), m.w(shape[0], name=f"{name}/bias")
            return m.op(op, x, weights, bias, to=m.tensor(name=name), **options)
        scale = np.float32(0.001 + 0.001 * m.rng.random(shape[0]))
        weights = m.w(*shape, dtype="int8", grid=(scale, 0), name=f"{name}/kernel")
        bias = m.w(shape[0], dtype="int32", grid=(scale * 0.03, 0), name=f"{name}/bias")
        return m.op(op, x, weights, bias, to=m.tensor("int8", (), grids[name], name), **options)

    kind = {"dtype": "int8", "grid": cases.GRID} if quantised else {}
    x = m.x(2, 5, 4, 16, name="image", **kind)
    x = layer("CONV_2D", x, (32, 3, 2, 16), "conv", Conv2D=cases.window(**cases.fused()))
    layer("FULLY_CONNECTED", x, (64, 384), "logits", FullyConnected={})
    return m


def test_cutting(tmp_path):
    m = network()
    m.graph.tensors[3].shape = [2, 3, 4, 32]
    path = m.save(tmp_path)
    tail = irgraph.compile(path, "onnx", inputs="conv")
    head = irgraph.compile(path, "onnx", outputs="conv")
    assert tail.graph.input_names == ("conv",)
    assert_close(tail.run(head.run(m.feeds)), interpreter(m.content())(m.feeds))
    bound = irgraph.compile(path, "onnx", consts={"conv": 0.5})
    assert all("TFLite" in result.verify().reference for result in (head, tail, bound))
    with pytest.raises(irgraph.UsageError, match="did you mean logits"):
        irgraph.load(path, outputs="logit")


def test_only_the_states_that_the_outputs_need_are_kept(tmp_path):
    m = cases.CASES["variables"].model()
    path, stateless = m.save(tmp_path), m.graph.tensors[m.graph.outputs[1]].name
    graph = irgraph.load(path)
    assert (graph.input_names, graph.output_names[2:]) == (("x", "total"), ("next_total",))
    assert irgraph.load(path, outputs=stateless).input_names == ("x",)


@pytest.mark.parametrize(
    "name",
    [
        *("LSTM with a clip", "variable in a loop", "ELU", "CONV_2D int8", "hybrid CONV_2D True"),
        *("hash tables", "LSTM int8 over time", "SVDF int8", "FULLY_CONNECTED in blocks"),
    ],
)
def test_verify_runs_tflite(name, tmp_path):
    report = irgraph.compile(cases.CASES[name].model().save(tmp_path), "onnx").verify()
    assert "kernels of TFLite" in report.reference


def shifted(steps):
    """A faulty pass, which moves the last layer's numbers."""

    class Shift(irgraph.Pass):
        def run(self, graph):
            node = [each for each in graph if isinstance(each.op, ops.Quantize)][-1]
            b = irgraph.Builder(graph, node, node.origin)
            moved = b.add(node.op.x, b.mul(node.op.scale, steps))
            graph.set_op(node, ops.Quantize(moved, node.op.scale, node.op.zero_point))

    return [Shift(), *OnnxBackend().pipeline()]


def test_a_single_operator_may_be_one_step_off_and_no_more(tmp_path):
    path = cases.CASES["ADD int8"].model().save(tmp_path)
    report = irgraph.compile(path, "onnx", passes=shifted(0.6)).verify()
    assert "steps apart: 1, of 1" in repr(report)
    with pytest.raises(irgraph.VerificationError, match="steps apart: 2, of 1"):
        irgraph.compile(path, "onnx", passes=shifted(1.6)).verify()


def test_a_quantised_network_may_differ_by_what_rounding_explains(tmp_path):
    path = network(quantised=True).save(tmp_path)
    irgraph.compile(path, "onnx", passes=shifted(1.2)).verify()
    with pytest.raises(irgraph.VerificationError):
        irgraph.compile(path, "onnx", passes=shifted(12)).verify()


def test_a_quantised_model_stays_quantised(tmp_path):
    m = network(quantised=True)
    path, out = m.save(tmp_path), tmp_path / "model.onnx"
    irgraph.compile(path, "onnx").save(out)
    assert out.stat().st_size < 1.25 * path.stat().st_size
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    session = onnxruntime.InferenceSession(out, options)
    assert {end.type for end in session.get_inputs() + session.get_outputs()} == {"tensor(int8)"}
    optimised = (tmp_path / "optimised.onnx").read_bytes()
    assert b"QLinearConv" in optimised
    assert b"QGemm" in optimised
    plain = irgraph.compile(path, "onnx", precision="float32")
    assert not any("Linear" in node.op_type for node in plain.model.graph.node)
    assert (
        np.abs(plain.run(m.feeds)[0] - interpreter(m.content())(m.feeds)[0].astype(int)).max() < 4
    )


@pytest.mark.parametrize("quantised", [False, True])
def test_weights_come_out_as_real_numbers_in_torchs_order(quantised, tmp_path):
    m = network(quantised)
    tensor = m.graph.tensors[1]
    stored = m.model.buffers[tensor.buffer].data.view(m.dtype(1)).reshape(tensor.shape)
    scale = np.float32(tensor.quantization.scale if quantised else [1])[:, None, None, None]
    table = irgraph.export_weights(m.save(tmp_path)).tensors
    assert_close([table["conv.weight"].load()], [(stored * scale).transpose(0, 3, 1, 2)])


def test_porting_to_a_module(tmp_path):
    m = Lite()
    x = m.op("FULLY_CONNECTED", m.x(2, 5), m.w(4, 5), m.w(4), FullyConnected=cases.fused())
    m.op("FULLY_CONNECTED", x, m.w(3, 4), m.w(3), FullyConnected={})
    module = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.ReLU(), torch.nn.Linear(4, 3))
    irgraph.port(m.save(tmp_path), into=module, example_inputs=torch.from_numpy(m.feeds[0]))
    found = module(torch.from_numpy(m.feeds[0])).detach().numpy()
    assert_close([found], interpreter(m.content())(m.feeds))


def test_the_commands(cli, tmp_path):
    path = network(quantised=True).save(tmp_path)
    for words, phrase in (
        (["inspect"], "TensorFlow Lite"),
        (["dump-ir"], "dequantize"),
        (["verify", "--target", "onnx"], "agrees with the reference kernels"),
    ):
        status, printed, _ = cli(words[0], path, *words[1:])
        assert not status
        assert phrase in printed
