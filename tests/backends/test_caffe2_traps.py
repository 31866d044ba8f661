"""Cases that Caffe2 gets wrong, most of them in silence, when they are spelled the obvious way."""

import math

import numpy as np
import pytest

import irgraph
from irgraph import DType, ops
from irgraph.ir import dims
from tests.support.numerics import assert_close
from tests.support.op_cases import Case, H, N, W

TRAPS = {}
NCHW = {"layout": "NCHW"}
TYPES = ("f64", "i8", "i16", "i32", "i64", "u8", "u16")
FUNCTIONS = (
    *(ops.Floor, ops.Ceil, ops.Round, ops.Sqrt, ops.Exp, ops.Expm1, ops.Log, ops.Log1p, ops.Erf),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Cosh, ops.Tanh),
)


def trap(name, build, *inputs):
    TRAPS[name] = Case(name, build, inputs)


def with_infinities(b, x):
    return b.where(b.less(x, -1), -math.inf, b.where(b.less(3, x), math.inf, x))


def nothing(b, like):
    """A size that depends on the data, and turns out to be 0."""
    zero = b.cast(b.less(b.reduce(ops.ReduceMax, like, range(like.rank)), -99), DType.I64)
    return b.emit(ops.BindSize(zero, "$none")).shape[0]


def transposed(b, x, kernel, **options):
    options = {"strides": (2, 2), "dilations": (1, 1), "weight_layout": "IOHW"} | options
    return ops.ConvTranspose(x, b.weight(3, 2, *kernel), b.weight(2), **NCHW, **options)


def conv(b, x, kernel, weight=None, **options):
    options = {"strides": (1, 1), "dilations": (1, 1), "pads": "same"} | options
    return ops.Conv(x, weight or b.weight(8, 8, *kernel), **NCHW, weight_layout="OIHW", **options)


def on_empty(b, x):
    empty = b.narrow(x, 1, 0, count := nothing(b, x))
    return [
        b.reshape(empty, (N, 2, 2, count)),
        b.broadcast_to(b.slice(x, 1, 0, 1), (N, count, 4)),
        b.where(b.less(empty, 0), b.slice(x, 1, 0, 1), empty),
        b.concat([empty, x], 1),
        b.move_axis(empty, 2, 1),
        b.reduce(ops.ReduceSum, empty, [1]),
        ops.Relu(empty),
        ops.TopK(x, count),
        ops.TopK(b.move_axis(empty, 1, 2), count),
        ops.Tile(x, (1, count, 1)),
        ops.Softmax(empty, 2),
        ops.Dense(empty, b.weight(4, 3)),
    ]


def swapping_loop(b, xs, first, second):
    def step(body, states, elements):
        return [states[1], states[0], body.add(states[2], states[0])], [states[1], elements[0]]

    states, stacks = b.scan(step, [first, second, first], [xs])
    return [*states, *stacks]


def empty_loop(b, xs):
    def step(body, states, elements):
        return [body.add(states[0], elements[0])], [states[0]]

    states, stacks = b.scan(step, [b.index(xs, 0, 0)], [b.narrow(xs, 0, 0, nothing(b, xs))])
    return [*states, *stacks]


def loop_after_convolution(b, x):
    image = b.emit(ops.Relu(b.emit(conv(b, x, (2, 2)))))

    def step(body, states, elements):
        return [body.add(body.emit(conv(body, states[0], (3, 3), weight)), image)], []

    weight = b.weight(8, 8, 3, 3, low=-0.1, high=0.1)
    return b.scan(step, [image], [b.emit(ops.Range(3))])[0]


trap("softplus_overflow", lambda b, x: [ops.Softplus(x), ops.Mish(x)], "f32[n,40] -200:200")
trap("softplus_tail", lambda b, x: [ops.Softplus(x), ops.Mish(x)], "f32[n,40] -20:-12")
trap("softmax_inner_axis", lambda b, x: [ops.Softmax(x, 0), ops.Softmax(x, 1)], "f32[n,3,t]")
trap("max_broadcasts", lambda b, x, y: [ops.Maximum(x, y), ops.Pow(y, x)], "f32[n,1]", "f32[t] 1:2")
trap("scalar_of_higher_rank", lambda b, x: ops.Maximum(x, b.weight(1, 1, 1)), "f32[t]")
trap("divisor_is_spent", lambda b, x: [b.div(x, b.emit(ops.Exp(x)))] * 2, "f32[n,3]")
trap("divided_by_itself", lambda b, x: ops.Neg(b.div(y := b.emit(ops.Exp(x)), y)), "f32[n,3]")
trap("input_survives", lambda b, x: [ops.Tanh(b.emit(ops.Relu(x))), x], "f32[n,3]")
trap("clip_keeps_infinity", lambda b, x: ops.Clip(with_infinities(b, x), 0.0), "f32[n,20]")
trap("clip_crossed", lambda b, x: ops.Clip(x, 2.0, 1.0), "f32[n,20]")
trap(
    "extremes_of_infinities",
    lambda b, x: [kind(with_infinities(b, x), (1,)) for kind in (ops.ReduceMax, ops.ReduceMin)],
    "f32[n,2,60]",
)
trap(
    "layer_norm_of_large_mean",
    lambda b, x: ops.LayerNorm(x, None, b.weight(64), axis=1, epsilon=1e-5),
    "f32[n,64] 28:32",
)
trap(
    "instance_norm_of_large_mean",
    lambda b, x: ops.GroupNorm(x, b.weight(3), b.weight(3), **NCHW, groups=3, epsilon=1e-5),
    "f32[n,3,h,w] 28:32",
)
trap(
    "batch_norm_without_epsilon",
    lambda b, x, v: ops.BatchNorm(x, None, None, v, v, axis=1, epsilon=0.0),
    "f32[n,3,2]",
    "f32[3] 1:2",
)
for label, options in {
    "adds_a_stride": {"pads": ((0, 1), (1, 0)), "output_padding": (2, 3)},
    "dilated": {"dilations": (2, 3)},
    "wide_pads": {"pads": ((3, 2), (0, 4))},
}.items():
    trap(
        f"transposed_{label}", lambda b, x, o=options: transposed(b, x, (2, 3), **o), "f32[n,3,h,w]"
    )
trap("same_with_gaps", lambda b, x: conv(b, x, (2, 1), strides=(4, 3)), "f32[n,8,h,w]")
trap("nnpack_dilated", lambda b, x: conv(b, x, (3, 3), dilations=(2, 2)), "f32[n,8,h,w]")
trap(
    "nnpack_weight_changes",
    lambda b, x, weight: conv(b, x, (3, 3), weight),
    "f32[n,8,h,w]",
    "f32[8,8,3,3]",
)
trap(
    "nnpack_image_grows",
    lambda b, x: conv(b, b.emit(ops.Tile(x, (1, 1, N * N - 3, N * N - 3))), (5, 5)),
    "f32[n,8,4,4]",
)
trap(
    "nnpack_small_tiles",
    lambda b, x: conv(b, x, (3, 3), b.weight(72, 64, 3, 3), pads=((0, 2), (1, 0))),
    "f32[n,64,h,w]",
)
trap("Conv_Pool_as_the_name_of_a_pad", lambda b, x: b.pad(x, {2: (1, 2)}), "f32[n,2,h,w]")
trap("loop_after_convolution", loop_after_convolution, "f32[n,8,h,w]")
for label, mode, coordinates, sizes in (
    ("bilinear_rounding", "linear", "align_corners", (31, 9)),
    ("nearest_reciprocal", "nearest", "asymmetric", (7 * 41, 3 * 3)),
):
    options = {"sizes": sizes, "mode": mode, "coordinates": coordinates, **NCHW}
    trap(label, lambda b, x, o=options: ops.Resize(x, **o), "f32[n,2,7,3]")
trap("matmul_crosswise", lambda b, x, y: ops.MatMul(x, y), "f32[n,1,2,3]", "f32[t,3,4]")
trap(
    "matmul_transposed",
    lambda b, x, y: ops.MatMul(b.move_axis(x, 1, 2), b.move_axis(y, 0, 1)),
    "f32[n,3,t]",
    "f32[4,3]",
)
trap(
    "slice_bounds",
    lambda b, x: [b.slice(x, 1, *ends) for ends in ((-1,), (0, -1), (-9, -2), (6, 99), (40, 50))],
    "f32[n,h]",
)
trap(
    "negative_size_arithmetic",
    lambda b, x: b.sizes([(H - W) // 2, (H - W) % N, dims.minimum(H, W), W // (H - 11)]),
    "f32[n,h,w]",
)
trap("empty_tensors", on_empty, "f32[n,3,4]")
trap("loop_swaps_states", swapping_loop, "bool[t,2]", "i64[]", "i64[]")
trap("loop_of_no_steps", empty_loop, "f32[t,n,3]")
trap(
    "double_constants",
    lambda b, x: [b.less(b.constant([1, 1 + 2**-50, -math.inf], DType.F64), x), b.sub(x, 0.1)],
    "f64[3] 1:1",
)
trap("large_integers", lambda b, x: [b.add(x, 2**53 + 2), b.full([N], -(2**60), x.dtype)], "i64[n]")
trap("top_k_of_wide_integers", lambda b, x: ops.TopK(b.sub(x, 2**50), 9), "i64[n,30]")


def everything(b, x, y):
    """One of each kind of op that is defined for any type of number."""
    binary = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Mod, ops.Maximum, ops.Minimum, ops.Less)
    reductions = (ops.ReduceSum, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin)
    return [
        *(kind(x, y) for kind in (*binary, ops.Equal, ops.FloorDiv)),
        *(kind(x) for kind in (ops.Abs, ops.Sign, ops.Neg)),
        *(kind(x, (1,)) for kind in reductions),
        ops.ReduceProd(y, (0,)),
        ops.Pow(y, b.constant(2, x.dtype)),
        ops.ArgMax(x, 1),
        ops.CumSum(x, 1, exclusive=True, reverse=True),
        ops.MatMul(x, b.expand_dims(y, 1)),
        ops.Transpose(x, (2, 0, 1)),
        b.broadcast_to(y, (N, 4)),
        b.pad(x, {1: (1, 2)}, value=3),
        b.slice(x, 2, step=-2),
        b.where(b.less(x, y), x, b.constant([1, 2, 3, 4], x.dtype)),
        *([] if x.dtype.is_float else [ops.TopK(x, 3)]),
    ]


for dtype in TYPES:
    trap(f"everything_{dtype}", everything, f"{dtype}[n,3,4]", f"{dtype}[4] 1:4")
trap(
    "functions_of_doubles",
    lambda b, x: [
        *(kind(x) for kind in FUNCTIONS),
        *(kind(x) for kind in (ops.Rsqrt, ops.Relu, ops.Sigmoid, ops.Gelu, ops.Selu, ops.Mish)),
        ops.Softmax(x, 0),
        ops.LayerNorm(x, axis=1, epsilon=1e-3),
        ops.Dense(x, b.weight(3, 2, dtype=np.float64)),
    ],
    "f64[n,3] 0.1:0.9",
)


@pytest.mark.parametrize("name", TRAPS)
def test_trap(name):
    samples = TRAPS[name].samples()
    for options in ({"optimize": False}, {}, {"engine": "ideep"}):
        result = irgraph.compile(TRAPS[name].graph(), "caffe2", **options)
        for inputs, expected in samples:
            assert_close(result.run(*inputs), expected, str(options))
