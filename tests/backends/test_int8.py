"""`precision="int8"`: every result runs on ONNX Runtime, against the evaluator's floats."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import irgraph
from irgraph import Builder, DType, Graph, Origin, TensorType, ops
from irgraph.backends.onnx.int8.weights import Rounded
from tests.support.numerics import assert_close
from tests.support.onnx_files import kernels

FLOAT_KERNELS = {"Conv", "FusedConv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization"}


class Net:
    """A graph with channels last and random weights, each layer named by its number."""

    def __init__(self, *shape, dtype=DType.F32):
        self.graph, self.rng = Graph(), np.random.default_rng(0)
        self.b = Builder(self.graph, relabel=True)
        self.x = self.graph.add_input("x", TensorType(dtype, (irgraph.symbol("batch"), *shape)))
        self.count = 0

    def weight(self, *shape, spread=None, factor=1):
        spread = spread or np.prod(shape[:-1]) ** -0.5
        array = self.rng.normal(0, spread, shape) * factor
        return self.b.constant(array.astype("f4"), weight=f"w{len(self.graph)}")

    def named(self, kind):
        self.count += 1
        self.b.origin = Origin(f"{kind}{self.count}")
        return self.b

    def conv(self, x, filters, kernel=(3, 3), stride=1, groups=1, factor=1, gain=1, pads="same"):
        b, axes = self.named("conv"), "DHW"[-len(kernel) :] if len(kernel) > 1 else "T"
        weight = self.weight(*kernel, x.shape[-1] // groups, filters, factor=factor * gain)
        bias, ones = self.weight(filters, spread=0.2, factor=gain), (1,) * len(kernel)
        orders = {"layout": f"N{axes}C", "weight_layout": f"{axes}IO"}
        options = {"strides": (stride,) * len(kernel), "dilations": ones, "pads": pads}
        return b.emit(ops.Conv(x, weight, bias, groups=groups, **orders, **options))

    def deconv(self, x, kernel, strides, pads):
        weight, bias = self.weight(*kernel, x.shape[-1], 16), self.weight(16, spread=0.2)
        options = {"layout": "NHWC", "weight_layout": "HWIO", "dilations": (1, 1), "pads": pads}
        return self.b.emit(ops.ConvTranspose(x, weight, bias, strides=strides, **options))

    def dense(self, x, units):
        b = self.named("dense")
        return b.emit(ops.Dense(x, self.weight(x.shape[-1], units), self.weight(units, spread=0.2)))

    def lstm(self, x, reverse=False, mask=None):
        weights = self.weight(x.shape[-1], 256), self.weight(64, 256), self.weight(256, spread=0.3)
        return self.named("lstm").emit_all(ops.LSTM(x, *weights, mask=mask, reverse=reverse))

    def do(self, kind, *operands, **options):
        return self.b.emit(kind(*operands, **options))

    def pool(self, kind, x, kernel=(3, 2), strides=(1, 1), **options):
        return self.do(kind, x, layout="NHWC", kernel=kernel, strides=strides, **options)

    def finish(self, *outputs):
        self.graph.set_outputs({f"y{index}": y for index, y in enumerate(outputs)})
        return self.graph

    def samples(self, count=16):
        shape = [size if isinstance(size, int) else 12 for size in self.x.shape[1:]]
        if self.x.dtype.is_integer:
            return self.rng.integers(0, 50, (count, *shape), np.int32)
        return self.rng.normal(size=(count, *shape)).astype("f4")


def quantised(graph, calibration=None, **options):
    result = irgraph.compile(graph, "onnx", precision="int8", calibration=calibration, **options)
    onnx.checker.check_model(result.model, full_check=True)
    return result


def snr(result, graph, x):
    (found,), (expected,) = result.run(x), irgraph.evaluate(graph, x)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return 10 * np.log10(np.square(expected).sum() / max(np.square(found - expected).sum(), 1e-30))


def gated(n, x, gate):
    squeezed = n.b.reduce(ops.ReduceMean, x, (1, 2), keepdims=True)
    return n.b.mul(x, n.do(gate, n.conv(squeezed, 32, (1, 1), factor=8)))


def scaled(n, x):
    return n.do(ops.ScaleBias, x, n.weight(32, spread=1), n.weight(32, spread=0.3), axis=3)


MIDDLES = {
    "relu": lambda n, x: n.do(ops.Relu, x),
    "clip": lambda n, x: n.do(ops.Clip, x, -0.5, 1.0),
    "leaky": lambda n, x: n.do(ops.LeakyRelu, x, 0.2),
    "swish": lambda n, x: n.do(ops.Swish, x),
    "hard swish": lambda n, x: n.do(ops.HardSwish, n.conv(x, 32, factor=3)),
    "gate": lambda n, x: gated(n, x, ops.Sigmoid),
    "hard gate": lambda n, x: gated(n, x, ops.HardSigmoid),
    "residual": lambda n, x: n.do(ops.Relu, n.b.add(x, n.conv(n.do(ops.Relu, x), 32))),
    "depthwise": lambda n, x: n.conv(n.do(ops.Clip, x, 0, 6), 32, (5, 3), groups=32),
    "grouped": lambda n, x: n.conv(x, 64, groups=2),
    "concat": lambda n, x: n.b.concat([x, n.do(ops.Relu, n.conv(x, 16, factor=2))], 3),
    "batch norm": lambda n, x: n.b.concat([x, n.do(ops.Relu, scaled(n, x))], 3),
    "max pool": lambda n, x: n.pool(ops.MaxPool, x, strides=(2, 1), pads="same"),
    "average": lambda n, x: n.pool(ops.AveragePool, x),
    "padded average": lambda n, x: n.pool(ops.AveragePool, x, (3, 3), pads="same"),
    "mirror": lambda n, x: n.b.slice(n.b.pad(x, {1: (1, 2)}, "reflect"), 2, 1),
    "deconv": lambda n, x: n.deconv(x, (2, 2), (2, 2), "same"),
    "overlapping deconv": lambda n, x: n.deconv(x, (4, 3), (2, 2), "same"),
    "uneven deconv": lambda n, x: n.deconv(x, (5, 2), (3, 1), "valid"),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_layers_stay_on_integer_kernels(name, tmp_path):
    n = Net(19, 17, 16)
    graph = n.finish(n.conv(MIDDLES[name](n, n.conv(n.x, 32, (3, 2))), 32))
    result = quantised(graph, n.samples())
    assert snr(result, graph, n.samples(3)) > 28
    assert all(node.domain == "" for node in result.model.graph.node)
    running = kernels(result, tmp_path)
    assert not FLOAT_KERNELS & set(running)
    assert (running["QuantizeLinear"], running["DequantizeLinear"]) == (1, 1)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "pads"),
    [
        ((19, 32, 3), (3, 3), 2, "same"),
        ((9, 16, 3), (5, 7), 2, ((2, 2), (3, 3))),
        ((7, 12, 1), (3, 5), 1, "same"),
        ((7, 13, 3), (3, 3), 1, "valid"),
        ((irgraph.symbol("h"), irgraph.symbol("w"), 8), (3, 3), 2, "same"),
        ((91, 16), (5,), 1, "same"),
        ((4, 5, 6, 8), (2, 3, 3), 1, "same"),
    ],
)
def test_first_layers_of_any_shape(shape, kernel, stride, pads):
    n = Net(*shape)
    graph = n.finish(n.conv(n.do(ops.Relu, n.conv(n.x, 64, kernel, stride, pads=pads)), 32, kernel))
    result = quantised(graph, n.samples())
    assert result.quantization.layers["static"] >= 1
    assert snr(result, graph, n.samples(3)) > 28


def test_a_layer_that_would_be_slower_stays_in_float():
    n = Net(20, 20, 3)
    graph = n.finish(n.conv(n.x, 3, groups=3))
    result, x = quantised(graph, n.samples()), n.samples(2)
    assert "none is quantised" in str(result.quantization)
    assert_close(result.run(x), irgraph.evaluate(graph, x))


def text_model(masked):
    n = Net(7, dtype=DType.I32)
    x = n.named("embedding").emit(ops.Gather(n.weight(50, 48, spread=1), n.x))
    mask = n.b.less(15, n.x) if masked else None
    both = n.b.concat([n.lstm(x, reverse, mask)[0] for reverse in (False, True)], 2)
    return n, n.finish(n.dense(n.do(ops.Relu, n.dense(n.lstm(both)[2], 128)), 40))


@pytest.mark.parametrize("masked", [False, True])
def test_without_data_what_needs_none_is_quantised(masked, tmp_path):
    n, graph = text_model(masked)
    result, x = quantised(graph), n.samples(3)
    report = result.quantization
    assert report.layers == {"static": 0, "dynamic": 5, "weights": 1, "float": 0}
    assert "no calibration data" in str(report)
    assert report.int8_bytes < 0.3 * report.float_bytes
    assert len(result.model.SerializeToString()) < 0.35 * report.float_bytes
    assert 28 < snr(result, graph, x) < 60
    running = kernels(result, tmp_path)
    assert (running["DynamicQuantizeLSTM"], running["DynamicQuantizeMatMul"]) == (2 + masked, 2)
    # The ops mean what the runtime computes. With a mask, its rows share a range at other steps.
    assert snr(result, result.graph, x[:1]) > 40


def test_dense_layers_are_dynamic_where_the_samples_differ_in_range():
    n = Net(5, 64)
    graph, x = n.finish(n.dense(n.x, 64)), n.samples(32)
    levels = np.geomspace(0.3, 6, 32, dtype="f4")[:, None, None]
    for data, mode in ((x, "static"), (x * levels, "dynamic")):
        result = quantised(graph, data)
        assert result.quantization.layers[mode] == 1
        assert snr(result, graph, x[:1]) > 33


@pytest.mark.parametrize("activation", [ops.Relu, ops.Tanh])
def test_an_activation_does_not_cost_a_dense_layer_its_kernel(activation, tmp_path):
    n = Net(128)
    graph = n.finish(n.do(activation, n.dense(n.do(activation, n.dense(n.x, 128)), 128)))
    result = quantised(graph, n.samples(32))
    assert kernels(result, tmp_path)["QGemm"] == 2
    assert snr(result, graph, n.samples(3)) > 28


def test_no_two_neighbouring_products_overflow_16_bits():
    weight = np.random.default_rng(0).normal(size=(40, 7, 3, 3)).astype("f4")
    rows = np.moveaxis(Rounded.of(weight, in_pairs=True).levels, 1, -1).reshape(40, -1).astype(int)
    assert 255 * np.abs(rows[:, :-1:2] + rows[:, 1::2]).max() <= np.iinfo(np.int16).max
    assert np.abs(rows).max(1).mean() > 85


def plain_net(gains=1):
    """With `gains`, the tensor after conv2 has channels of very different sizes."""
    n = Net(10, 8, 16)
    x = n.conv(n.do(ops.Relu, n.conv(n.x, 32)), 32, gain=gains)
    return n, x, np.reshape(1 / np.asarray(gains), (-1, 1))


def test_one_wild_sample_does_not_ruin_the_ranges():
    n, x, _ = plain_net()
    graph, data = n.finish(x), n.samples(24)
    data[3] *= 300
    data[7, 2, 2, 2] = 1e4
    assert snr(quantised(graph, data), graph, n.samples(3)) > 28


def test_a_usual_input_with_large_activations_is_not_clipped():
    n = Net(10, 8, 16)
    graph = n.finish(n.conv(n.conv(n.do(ops.Exp, n.x), 32), 32))
    data = n.samples(12).clip(-2, 2)
    data[5] += 2.5
    assert snr(quantised(graph, data), graph, data[5:6]) > 28


def test_channels_of_unequal_sizes_are_equalised():
    n, x, inverse = plain_net(np.geomspace(1, 1000, 32))
    graph = n.finish(n.conv(n.do(ops.Relu, x), 32, factor=inverse))
    assert snr(quantised(graph, n.samples()), graph, n.samples(3)) > 20


def test_the_mean_error_of_the_weights_is_taken_out_of_the_bias():
    n = Net(256)
    graph, data = n.finish(n.dense(n.x, 64)), n.samples(64) * 0.05 + 3
    found, expected = quantised(graph, data).run(data)[0], irgraph.evaluate(graph, data)[0]
    assert np.abs((found - expected).mean(0)).max() < 0.003


def fragile_net():
    n, x, inverse = plain_net(np.geomspace(1, 1000, 32))
    x = n.conv(n.do(ops.LeakyRelu, x, 0.3), 32, factor=inverse)
    return n, n.finish(n.conv(n.do(ops.Relu, n.conv(n.do(ops.Relu, x), 32)), 32))


def test_the_report_names_the_layer_at_fault_and_measures_the_loss():
    n, graph = fragile_net()
    result = quantised(graph, data := n.samples())
    report = result.quantization
    assert report.harmful[0].name == "conv2"
    assert report.outputs[0].snr == pytest.approx(snr(result, graph, data), abs=0.2)
    assert report.outputs[0].snr < 12
    with pytest.raises(irgraph.VerificationError, match="--max-error"):
        result.verify()


@pytest.mark.parametrize(("bound", "least_left"), [(0.05, 2), (1e-7, 0)])
def test_layers_go_back_to_float_until_the_bound_holds(bound, least_left):
    n, graph = fragile_net()
    result = quantised(graph, data := n.samples(), max_error=bound)
    assert_close(result.run(data), irgraph.evaluate(graph, data), tolerance=max(bound, 1e-4))
    assert "conv2" in result.quantization.kept_float
    assert result.quantization.layers["static"] >= least_left


def test_layers_are_kept_in_float_by_name(tmp_path):
    n, graph = fragile_net()
    result = quantised(graph, n.samples(), keep_float="conv[23]")
    assert snr(result, graph, n.samples(3)) > 28
    assert kernels(result, tmp_path)["QLinearConv"] == result.quantization.layers["static"] >= 2
    with pytest.raises(irgraph.UsageError, match=r"no layer matches 'cov1'.*conv1, conv2"):
        quantised(graph, n.samples(), keep_float=["conv2", "cov1"])


def test_a_tensor_without_a_finite_range_stays_in_float():
    n = Net(10, 8, 16)
    masked = n.b.where(n.b.less(x := n.conv(n.x, 32), 0), -np.inf, x)
    graph = n.finish(n.conv(n.do(ops.Relu, n.pool(ops.MaxPool, masked)), 32))
    assert snr(quantised(graph, n.samples()), graph, n.samples(3)) > 28


def test_verify_is_strict_about_all_but_the_rounding():
    n, x, _ = plain_net()
    graph, data = n.finish(x), n.samples() * 20
    assert 1e-3 < quantised(graph, data).verify().error < 0.05

    @irgraph.rule
    def nudge(op: ops.Relu, b):
        return b.emit(ops.LeakyRelu(op.x, 0.01))

    pipeline = irgraph.pipeline("onnx", precision="int8", calibration=data).insert(nudge)
    with pytest.raises(irgraph.VerificationError, match="pass nudge"):
        irgraph.compile(graph, "onnx", passes=pipeline, verify=True)


def test_every_form_of_the_same_samples_gives_the_same_file(tmp_path):
    n, x, _ = plain_net()
    graph, data = n.finish(x), n.samples(6)
    np.savez(tmp_path / "named.npz", x=data.astype(">f8"))
    np.savez_compressed(tmp_path / "packed.npz", np.asfortranarray(data))
    forms = [
        tmp_path / "named.npz",
        str(tmp_path / "packed.npz"),
        {"x": data},
        [data],
        iter(np.split(data, [1, 4])),
        ({"x": batch} for batch in np.split(data, 2)),
        data[:, None],
    ]
    wanted = quantised(graph, data).model
    assert all(quantised(graph, form).model == wanted for form in forms)
    assert snr(quantised(graph, data[:1]), graph, data[1:]) > 25


def test_a_fixed_batch_and_an_input_that_all_samples_share():
    graph = irgraph.parse(
        "graph(%x: f32[2,64], %gain: f32[]) { %w: f32[64,64] = constant(random) "
        "%a = mul(%x, %gain) %y = dense(%a, %w) return %y }"
    )
    x = np.random.default_rng(0).normal(size=(10, 64))
    report = quantised(graph, (x, np.float32(2))).quantization
    assert (report.samples, report.outputs[0].agreement) == (5, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"image": x}, "inputs are x, not image"),
        (lambda x: x[:, 1:], r"input x must be .*, but has shape \[4, 9, 8, 16\]"),
        (lambda x: x[0], "input x must be"),
        (lambda x: x[:0], "no samples"),
        (lambda x: [], "no samples"),
        (
            lambda x: np.where(np.arange(4).reshape(4, 1, 1, 1) == 2, np.nan, x),
            "sample 2 holds NaN",
        ),
        (lambda x: x.astype(str), "not given numbers"),
        (lambda x: [(x, x)], "a batch has 2 parts"),
        (lambda x: 100, "give an .npz file"),
        (lambda x: __file__, "not an .npz file"),
        (lambda x: "missing.npz", "cannot be read"),
    ],
)
def test_bad_samples_are_refused(change, message):
    n, x, _ = plain_net()
    with pytest.raises(irgraph.RunError, match=f"calibration: .*{message}"):
        quantised(n.finish(x), change(n.samples(4)))


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("caffe2", {"precision": "int8"}, "int8"),
        ("pytorch", {"precision": "int8", "calibration": "x.npz"}, "no option calibration"),
        ("onnx", {"calibration": "x.npz"}, "only with the precision int8"),
        ("onnx", {"precision": "int8", "max_error": 0.1}, "needs calibration"),
        ("onnx", {"precision": "int8", "calibration": "x.npz", "max_error": 0}, "above 0"),
        ("onnx", {"precision": "int8", "opset": 28}, "opset"),
    ],
)
def test_options_that_do_not_fit_are_refused(target, options, message):
    with pytest.raises(irgraph.UsageError, match=message):
        irgraph.compile(Net(3).finish(), target, **options)


def test_a_quantised_model_is_not_quantised_again():
    n, x, _ = plain_net()
    with pytest.raises(irgraph.UsageError, match="quantised already"):
        quantised(quantised(n.finish(x), n.samples()).graph)


def test_the_command_line(tmp_path):
    n, graph = fragile_net()
    irgraph.save_ir(graph, tmp_path / "model.ir")
    np.savez(tmp_path / "samples.npz", n.samples())
    flags = [tmp_path / "model.ir", "-t", "onnx", "--precision", "int8"]
    flags += ["--calibration", tmp_path / "samples.npz", "--keep-float", "conv5"]
    command = [sys.executable, "-m", "irgraph", "compile", *flags, "--max-error", "0.05"]
    command += ["--verify", "-o", tmp_path / "model.onnx"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "signal-to-noise" in text
    assert "back in float for an error of at most 0.05: conv" in text
    assert "before rounding" in text
