"""Every op, on ONNX Runtime, in each opset and dtype."""

import re
from dataclasses import replace

import numpy as np
import pytest

import irgraph
from irgraph import DType, ops
from irgraph.backends.onnx.schema import OPSETS
from tests.support.numerics import assert_close
from tests.support.onnx_files import check_case, operators
from tests.support.op_cases import CASES, Case, convolution

# Between them, these reach each spelling that depends on the opset.
OPSET_CASES = """
    hard_swish mish gelu gelu_tanh layer_norm reduce_mean reduce_max reduce_sum fourier_complex
    reshape_swap conv_same_free_NHWC deconv_same_NCHW average_pool_same_NHWC scale_bias_axis1_of_4
    resize_linear_half_pixel_NHWC lstm_states_masked_reverse gru_bidirectional rnn scan pad_reflect
    fake_quant depth_to_space_NHWC suppression_scored mod_i32 top_k dense range
"""

# Cases with no float weights, whose inputs can be given another type.
ANY_NUMBER = """
    neg abs sign add sub mul maximum minimum less compare_i32 where_f32 reduce_sum_i32 arg_ties
    reduce_mean_i32 reduce_max reduce_min cumsum_i32 top_k_all matmul_i32 transpose_f32 tile_f32
    pad_f32 pad_edge concat_f32 gather_f32 broadcast_to_f32 slice_f32 resize_nearest_doubled_NCHW
    depth_to_space_NCHW cast_f32 div_i32 mod_i32
"""
ANY_FLOAT = """
    floor round exp expm1 sin tanh relu sigmoid selu hard_swish softplus softsign mish gelu_tanh
    clip leaky_relu hard_sigmoid softmax log_softmax dense_computed scale_bias_computed
    layer_norm_free max_pool_same_NCHW resize_linear_doubled_NCHW lrn_5_NCHW fourier_complex
"""


def retyped(name, dtype, numbers):
    def change(spec):
        if spec.startswith("bool") or (name == "gather_f32" and spec.startswith("i")):
            return spec
        return re.sub(r"\w+(\[.*\]).*", rf"{dtype}\1 {numbers}", spec)

    return replace(CASES[name], inputs=tuple(map(change, CASES[name].inputs)))


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    check_case(CASES[name], more=CASES[name].empty_samples())


@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith("C")])
def test_op_unoptimised_in_the_oldest_opset(name):
    check_case(CASES[name], opset=OPSETS[0], optimize=False)


@pytest.mark.parametrize("opset", OPSETS)
def test_opset(opset):
    for name in OPSET_CASES.split():
        model = check_case(CASES[name], opset=opset).model
        assert [(each.domain, each.version) for each in model.opset_import] == [("", opset)]


@pytest.mark.parametrize("dtype", ["i8", "u8", "i16", "u16", "u32", "i64", "f64"])
def test_number_types(dtype):
    for name in ANY_NUMBER.split():
        check_case(retyped(name, dtype, "1:5"), opset=13)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 4e-3), ("f64", 1e-6)])
def test_float_types(dtype, tolerance):
    for name in ANY_FLOAT.split():
        check_case(retyped(name, dtype, "-2:2"), tolerance)


@pytest.mark.parametrize(
    ("name", "dtype", "reason"),
    [
        ("conv_computed_weight", "f64", "cannot compute conv in float64"),
        ("erf", "f64", "cannot compute erf in float64"),
        ("reduce_max", "u64", "cannot compute reduce_max in uint64"),
    ],
)
def test_a_type_without_a_kernel_is_refused_by_layer(name, dtype, reason):
    with pytest.raises(irgraph.UnsupportedError, match=f"{name}: ONNX Runtime {reason}"):
        irgraph.compile(retyped(name, dtype, "1:5").graph(), "onnx")


@pytest.mark.parametrize(
    ("name", "operator", "since"),
    [
        ("hard_swish", "HardSwish", 14),
        ("layer_norm", "LayerNormalization", 17),
        ("fourier_real", "DFT", 17),
        ("mish", "Mish", 18),
        ("gelu", "Gelu", 20),
    ],
)
def test_a_fused_operator_is_used_from_its_opset_on(name, operator, since):
    assert operator in operators(check_case(CASES[name], opset=since))
    assert operator not in operators(check_case(CASES[name], opset=since - 1))


@pytest.mark.parametrize("name", [name for name in CASES if re.match("rnn|gru|lstm", name)])
def test_a_recurrent_layer_is_one_native_operator(name):
    counts = operators(irgraph.compile(CASES[name].graph(), "onnx"))
    assert counts[name.partition("_")[0].upper()] == 1 + ("bidirectional_masked" in name)
    assert not counts.keys() & {"Scan", "Loop"}


@pytest.mark.parametrize(
    "name",
    [
        *("conv_same_NHWC", "conv_same_free_NHWC", "deconv_same_NHWC", "max_pool_same_free_NHWC"),
        *("resize_linear_half_pixel_NHWC", "resize_nearest_half_pixel_free_NHWC", "reshape_f32"),
        "reshape_unit_axes",
    ],
)
def test_no_size_is_computed_where_none_is_needed(name):
    assert "Shape" not in operators(irgraph.compile(CASES[name].graph(), "onnx"))


@pytest.mark.parametrize("name", ["fake_quant_narrow", "fake_quant_weight"])
def test_fake_quantisation_keeps_its_pair(name):
    counts = operators(irgraph.compile(CASES[name].graph(), "onnx"))
    assert counts["QuantizeLinear"] == counts["DequantizeLinear"] == 1


def test_a_scale_and_bias_that_cannot_fold_is_one_operator():
    assert operators(check_case(CASES["scale_bias_axis1_of_4"])) == {"BatchNormalization": 1}


def test_a_hard_sigmoid_gate_does_not_look_like_a_hard_swish():
    gated = Case("gated", lambda b, x, y: b.mul(x, b.emit(ops.HardSigmoid(y))), ("f32[n,3]",) * 2)
    assert list(operators(check_case(gated))) == ["HardSigmoid", "Identity", "Mul"]


@pytest.mark.parametrize("second", [ops.Mul, ops.Div])
def test_two_scales_in_a_row_that_each_feed_a_product(second):
    def products(b, x):
        once = b.mul(x, 0.3)
        return [ops.MatMul(each, b.weight(4, 3)) for each in (once, b.binary(second, once, 1.7))]

    check_case(Case("scales", products, ("f32[n,5,4]",)), optimize=False)


def _quantised_layer(b, x):
    weight = b.emit(ops.FakeQuant(b.weight(64, 32), 0.005, 128, 1, 255))
    return ops.Dense(b.emit(ops.FakeQuant(x, 0.03, 128, 0, 255)), weight, b.weight(32))


def _after_zeros(b, x):
    padded = b.pad(x, {2: (1, 1), 3: (3, 1)})
    window = {"layout": "NCHW", "kernel": (3, 3), "strides": (2, 2), "pads": "same"}
    pools = ops.MaxPool(padded, **window), ops.AveragePool(padded, **window)
    return [*pools, convolution(b, padded, kind=ops.Conv, **window)]


def _backward_slices(b, x):
    ends = (None, -9, -6, -2, 0, 3, 7, 2**31 - 1)
    return [ops.Slice(x, (1,), (start,), (stop,), (-2,)) for start in ends for stop in ends]


def _computed_recurrent_weight(b, x, weight):
    return ops.GRU(x, weight, b.weight(2, 6))


def _unlike_directions(b, x, start):
    forward = ops.RNN(x, b.weight(3, 2), b.weight(2, 2))
    others = ({"activation": "relu"}, {"initial_h": b.emit_all(forward)[1]}, {"initial_h": start})
    return [replace(forward, reverse=True, **changes) for changes in others]


def _resized_across_channels(b, x):
    turned = b.emit(ops.Tanh(b.transpose(x, (0, 2, 3, 1))))
    return b.transpose(
        b.emit(ops.Resize(turned, layout="NCHW", sizes=(4, 6), mode="linear")), (0, 2, 3, 1)
    )


def _sizes_bound_in_a_loop(b, rows, lengths):
    def step(body, states, elements):
        body.emit(ops.BindSize(elements[1], "$k"))
        head = body.narrow(elements[0], 0, 0, irgraph.symbol("$k"))
        return [], [body.div(body.reduce(ops.ReduceSum, head, [0]), rows.shape[1])]

    return b.scan(step, [], [rows, lengths])[1]


@pytest.mark.parametrize(
    "case",
    [
        Case("long_fourier", lambda b, x: ops.Fourier(x), ("f32[n,1000]",)),
        Case("quantised_layer", _quantised_layer, ("f32[n,t,64]",)),
        Case("after_zeros", _after_zeros, ("f32[n,3,h,w] -4:-1",)),
        Case("backward_slices", _backward_slices, ("f32[n,t]",)),
        Case("backward_slices_fixed", _backward_slices, ("f32[n,5]",)),
        Case("computed_weight", _computed_recurrent_weight, ("f32[n,t,3]", "f32[3,6] -1:1")),
        Case("unlike_directions", _unlike_directions, ("f32[n,t,3]", "f32[n,2]")),
        Case("sizes_in_a_loop", _sizes_bound_in_a_loop, ("f32[n,w]", "i64[n] 1:8")),
        Case("resized_across_channels", _resized_across_channels, ("f32[n,3,w,2]",)),
        Case("cast_chain", lambda b, x: b.cast(b.cast(x, DType.I32), DType.BOOL), ("f32[n,30]",)),
    ],
    ids=lambda case: case.name,
)
def test_corner(case):
    check_case(case)


def test_rows_that_are_all_masked_keep_their_initial_state():
    graph = CASES["lstm_states_masked"].graph()
    (x, h, c, mask), _ = CASES["lstm_states_masked"].samples()[0]
    steps, *states = irgraph.compile(graph, "onnx").run(x, h, c, np.zeros_like(mask))
    assert_close([steps, *states], [np.repeat(h[:, None], x.shape[1], 1), h, c])
