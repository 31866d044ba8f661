"""Models that are quantised in their source stay so on ONNX."""

import numpy as np
import onnx
import pytest

import irgraph
from irgraph import Builder, DType, Graph, TensorType, ops
from irgraph.passes.quantization.grids import Grid
from tests.support.numerics import assert_close
from tests.support.onnx_files import kernels, operators

FLOAT_KERNELS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "Add", "AveragePool"}


class Source:
    """What a frontend makes of a quantised model: each op between Dequantize and Quantize."""

    def __init__(self, dtype=DType.I8):
        self.graph, self.dtype = Graph(), dtype
        self.b = Builder(self.graph, relabel=True)
        self.rng = np.random.default_rng(0)

    def grid(self, low, high):
        limits = np.iinfo(self.dtype.numpy)
        scale = float(np.float32((high - low) / (limits.max - limits.min)))
        return Grid(scale, limits.min + round(-low / scale), self.dtype)

    def input(self, shape, dtype=DType.F32):
        return self.graph.add_input("x", TensorType(dtype, shape))

    def weight(self, shape, axis):
        # Small enough that no pair of products overflows 16 bits on an older processor.
        levels = self.rng.integers(-64, 65, shape, np.int8)
        sizes = () if axis is None else shape[axis]
        scale = np.asarray(self.rng.uniform(0.001, 0.004, sizes), np.float32)
        vectors = map(self.b.constant, (scale, np.zeros(sizes, np.int8)))
        stored = self.b.constant(levels, weight=f"w{len(self.graph)}")
        return self.b.emit(ops.Dequantize(stored, *vectors, axis)), scale

    def bias(self, count, scale):
        arrays = self.rng.integers(-999, 999, count, np.int32), scale, np.zeros(scale.shape, "i4")
        return self.b.emit(ops.Dequantize(*map(self.b.constant, arrays), 0 if scale.ndim else None))

    def conv(self, x, filters, groups=1, pads="same"):
        weight, scale = self.weight((filters, 3, 2, x.shape[-1] // groups), 0)
        bias = Grid.behind(x) and self.bias(filters, scale * np.float32(Grid.behind(x).scale))
        options = {"strides": (1, 1), "dilations": (1, 1), "pads": pads, "groups": groups}
        return self.b.emit(
            ops.Conv(x, weight, bias, layout="NHWC", weight_layout="OHWI", **options)
        )

    def finish(self, y):
        self.graph.set_outputs({"y": y})
        irgraph.remove_dead_code(self.graph)
        return self.graph

    def sample(self):
        (x,) = self.graph.inputs
        if x.dtype.is_float:
            return self.rng.normal(size=x.shape).astype(np.float32)
        limits = np.iinfo(x.dtype.numpy)
        return self.rng.integers(limits.min, limits.max, x.shape, x.dtype.numpy)


def classifier(dtype, moves_levels=False):
    s = Source(dtype)
    b, first, wide, positive = s.b, s.grid(-1, 1.5), s.grid(-2, 3), s.grid(0, 2)
    x = first.dequantize(b, s.input((2, 9, 7, 3), dtype))
    x = positive.round(b, b.emit(ops.Relu(s.conv(x, 12))))
    if moves_levels:
        levels = x.producer(ops.Dequantize).x
        padded = positive.dequantize(b, b.pad(levels, {1: (1, 1), 2: (1, 0)}, value=positive.zero))
    else:
        padded = positive.round(b, b.pad(x, {1: (1, 1), 2: (1, 0)}))
    x = wide.round(b, b.add(x, wide.round(b, s.conv(padded, 12, groups=12, pads="valid"))))
    x = wide.round(b, b.emit(ops.MaxPool(x, layout="NHWC", kernel=(2, 2), strides=(2, 2))))
    x = wide.round(b, b.emit(ops.AveragePool(x, layout="NHWC", kernel=(2, 2), strides=(1, 1))))
    x = wide.round(b, b.reshape(x, (2, -1)))
    weight, scale = s.weight((5, x.shape[1]), 0)
    y = b.emit(ops.Dense(x, weight, s.bias(5, scale * np.float32(wide.scale)), "OI"))
    return s, s.finish(s.grid(-4, 4).quantize(b, y))


def stored_types(result):
    large = (each for each in result.model.graph.initializer if np.prod(each.dims) > 64)
    return {onnx.helper.tensor_dtype_to_np_dtype(each.data_type).name for each in large}


@pytest.mark.parametrize("moves_levels", [False, True])
@pytest.mark.parametrize("dtype", [DType.I8, DType.U8])
def test_every_layer_runs_on_an_integer_kernel(dtype, moves_levels, tmp_path):
    s, graph = classifier(dtype, moves_levels)
    result, x = irgraph.compile(graph, "onnx"), s.sample()
    onnx.checker.check_model(result.model, full_check=True)
    (found,), (expected,) = result.run(x), irgraph.evaluate(graph, x)
    assert found.dtype == expected.dtype == dtype.numpy
    assert np.abs(found.astype(int) - expected).max() <= 1 < expected.std()
    assert stored_types(result) == {"int8"}
    assert "Pad" not in operators(result)
    running = kernels(result, tmp_path)
    assert running["QLinearConv"] == 2
    assert not FLOAT_KERNELS & set(running)


@pytest.mark.parametrize(("opset", "has_pairs"), [(None, True), (18, False), (28, False)])
def test_sixteen_bit_activations(opset, has_pairs):
    s, graph = classifier(DType.I16)
    result, x = irgraph.compile(graph, "onnx", opset=opset), s.sample()
    assert np.abs(result.run(x)[0].astype(int) - irgraph.evaluate(graph, x)[0]).max() <= 1
    assert ("QuantizeLinear" in operators(result)) == has_pairs


def scaled_on_both_sides(s):
    before, after = (s.b.constant(s.rng.normal(size=n).astype("f4")) for n in (6, 12))
    return s.b.mul(s.conv(s.b.mul(s.input((2, 5, 4, 6)), before), 12), after)


def with_a_zero_and_a_negative_gain(s):
    return s.b.mul(s.conv(s.input((2, 5, 4, 6)), 3), s.b.constant([0.0, -2.0, 0.5]))


def with_filler_channels(s):
    return s.conv(s.conv(s.conv(s.input((2, 5, 4, 6)), 13), 13, groups=13), 5)


def dense_over(shape, axis):
    return lambda s: s.b.emit(ops.Dense(s.input(shape), s.weight((64, 32), axis)[0]))


@pytest.mark.parametrize(
    "build",
    [
        scaled_on_both_sides,
        with_a_zero_and_a_negative_gain,
        with_filler_channels,
        *(dense_over(shape, axis) for shape in [(3, 64), (2, 3, 64)] for axis in (None, 0, 1)),
    ],
)
def test_quantised_weights_with_float_activations_are_exact(build):
    s = Source()
    graph = s.finish(build(s))
    result, x = irgraph.compile(graph, "onnx"), s.sample()
    assert_close(result.run(x), irgraph.evaluate(graph, x))
    assert stored_types(result) == {"int8"}


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_only_the_rows_that_are_looked_up_are_dequantised(axis):
    s = Source()
    graph = s.finish(s.b.emit(ops.Gather(s.weight((30, 8), axis)[0], s.input((2, 3), DType.I32))))
    result, x = irgraph.compile(graph, "onnx"), s.rng.integers(0, 30, (2, 3), np.int32)
    assert_close(result.run(x), irgraph.evaluate(graph, x))
    assert DType.I8 in {
        node.result.dtype for node in result.graph if isinstance(node.op, ops.Gather)
    }


def test_float_weights_between_pairs_stay_float(tmp_path):
    s = Source(DType.U8)
    weight = s.b.constant(s.rng.normal(0, 0.2, (16, 8)).astype("f4"))
    y = s.b.emit(ops.Dense(s.grid(-3, 3).round(s.b, s.input((4, 16))), weight))
    graph = s.finish(s.grid(0, 3).round(s.b, s.b.emit(ops.Relu(y))))
    assert "QGemm" not in kernels(irgraph.compile(graph, "onnx"), tmp_path)


def test_stripping_keeps_the_activation_that_a_grid_hides():
    s = Source()
    x = s.input((4, 50))
    graph = s.finish(s.grid(0, 0.6).round(s.b, s.b.mul(s.grid(-1, 1).round(s.b, x), 0.5)))
    result = irgraph.compile(graph, "onnx", precision="float32")
    x = s.sample()
    assert_close(result.run(x), [np.clip(x / 2, 0, 0.6)])


def test_stripping_keeps_the_types_at_the_boundary():
    s, graph = classifier(DType.I8)
    result, x = irgraph.compile(graph, "onnx", precision="float32"), s.sample()
    assert not {"QuantizeLinear", "DequantizeLinear"} & set(operators(result))
    assert np.abs(result.run(x)[0].astype(int) - irgraph.evaluate(graph, x)[0]).max() <= 2
