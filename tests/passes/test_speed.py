"""The rewrites that save work. Each graph is also run before and after, on ONNX Runtime too."""

import itertools

import numpy as np
import pytest

import irgraph
from irgraph import ops
from irgraph.passes.speed.channels import AlignChannels
from irgraph.passes.speed.pointwise import SwapPointwise
from irgraph.passes.speed.projections import FoldIntoProjections
from irgraph.passes.speed.strides import HoistStrides
from irgraph.testing import check_pass
from tests.support.numerics import assert_close
from tests.support.onnx_files import check_case
from tests.support.op_cases import Case, convolution


def conv(b, x, kernel=1, filters=6, stride=1, layout="NHWC", **attributes):
    shape = {"kernel": (kernel, kernel), "strides": (stride, stride), "filters": filters}
    pads = ((kernel // 2, kernel // 2),) * 2
    attributes = {"pads": pads, **shape, **attributes}
    return b.emit(convolution(b, x, kind=ops.Conv, layout=layout, **attributes))


def relu(b, x):
    return b.emit(ops.Relu(x))


def pool(b, x, kernel, stride, kind=ops.AveragePool, layout="NHWC", **attributes):
    window = {"kernel": (kernel, kernel), "strides": (stride, stride)}
    return b.emit(kind(x, layout=layout, **window, **attributes))


def rewritten(stage, build, *inputs):
    """The graph after the pass, which must keep the numbers."""
    case = Case("speed", build, inputs)
    graph = case.graph()
    stage.run(graph)
    irgraph.check_graph(graph)
    for arrays, expected in case.samples():
        assert_close(irgraph.evaluate(graph, *arrays), expected)
    check_case(case)
    return graph


def assert_untouched(stage, build, *inputs):
    graph = Case("speed", build, inputs).graph()
    before = [node.op for node in graph]
    stage.run(graph)
    assert [node.op for node in graph] == before


def convolutions(graph):
    return [node.op for node in graph if isinstance(node.op, ops.Conv)]


def residual(b, x, layout="NHWC"):
    branch = conv(
        b, relu(b, conv(b, relu(b, conv(b, x, layout=layout)), 3, layout=layout)), layout=layout
    )
    return relu(b, b.add(b.mul(branch, 0.5), x))


@pytest.mark.parametrize(
    ("layout", "spec"),
    [("NHWC", "f32[n,h,w,6]"), ("NHWC", "f32[n,7,10,6]"), ("NCHW", "f32[n,6,h,w]")],
)
def test_a_stride_moves_up_to_the_last_wide_kernel(layout, spec):
    def build(b, x):
        block = residual(b, x, layout)
        return [conv(b, block, stride=2, layout=layout), pool(b, block, 1, 2, layout=layout)]

    graph = rewritten(HoistStrides(), build, spec)
    assert [op.strides[0] for op in convolutions(graph)] == [1, 2, 1, 1]
    assert graph.count_ops()["max_pool"] == 1


def test_strides_multiply_and_pass_per_channel_operands():
    def build(b, x, gate):
        y = conv(b, x, 3, stride=2, pads=((0, 2), (1, 1)))
        y = b.emit(ops.ScaleBias(b.mul(y, gate), b.weight(6), b.weight(6), axis=3))
        return conv(b, b.emit(ops.PRelu(y, b.weight(6))), strides=(3, 1))

    graph = rewritten(HoistStrides(), build, "f32[n,h,w,4]", "f32[n,1,1,6]")
    assert [op.strides for op in convolutions(graph)] == [(6, 2), (1, 1)]


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: [y := residual(b, x), conv(b, y, stride=2)],
        lambda b, x: [conv(b, y := residual(b, x), stride=2), conv(b, y, stride=3)],
        lambda b, x: conv(b, residual(b, x), 3, stride=2),
        lambda b, x: conv(b, residual(b, x), stride=2, pads=((1, 0), (0, 0))),
        lambda b, x: conv(b, b.add(conv(b, x, 3), b.weight(7, 1, 1)), stride=2),
        lambda b, x: conv(b, relu(b, b.add(x, x)), stride=2),
    ],
    ids=["output", "two strides", "wide kernel", "padded", "per row", "no convolution"],
)
def test_a_stride_stays_where_other_positions_count(build):
    assert_untouched(HoistStrides(), build, "f32[n,7,5,6]")


def doubled(b, x, mode):
    return b.emit(ops.Resize(x, layout="NHWC", sizes=(2 * x.shape[1], 2 * x.shape[2]), mode=mode))


@pytest.mark.parametrize(
    ("build", "order"),
    [
        (lambda b, x: pool(b, conv(b, x, filters=16), 2, 2), "average_pool conv"),
        (
            lambda b, x: pool(b, conv(b, x, filters=32, groups=2), 3, 2, pads="same"),
            "average_pool conv",
        ),
        (lambda b, x: ops.ReduceMean(conv(b, x), (1, 2)), "reduce_mean conv"),
        (lambda b, x: conv(b, pool(b, x, 3, 1, pads="same")), "conv average_pool"),
        (lambda b, x: conv(b, doubled(b, x, "nearest")), "conv resize"),
        (lambda b, x: conv(b, doubled(b, x, "cubic")), "conv resize"),
    ],
)
def test_a_pointwise_convolution_moves_toward_less_work(build, order):
    graph = rewritten(SwapPointwise(), build, "f32[n,h,w,24]")
    assert [node.op.mnemonic for node in graph if node.op.operands] == order.split()


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: conv(b, pool(b, x, 2, 2), filters=16),
        lambda b, x: pool(b, conv(b, x, 3), 2, 2),
        lambda b, x: pool(b, conv(b, x), 2, 2, kind=ops.MaxPool),
        lambda b, x: conv(b, pool(b, x, 3, 1, pads="same", count_pads=True)),
        lambda b, x: [y := conv(b, x, filters=16), pool(b, y, 2, 2)],
        lambda b, x: ops.ReduceMean(conv(b, x), (1, 3)),
    ],
    ids=["cheaper already", "wide kernel", "maximum", "pads count", "read twice", "over channels"],
)
def test_a_pointwise_convolution_stays(build):
    assert_untouched(SwapPointwise(), build, "f32[n,7,5,24]")


def first(b, x, *arguments, **attributes):
    return conv(b, x, *arguments, layout="NCHW", **attributes)


def depthwise(b, x):
    return first(b, x, 3, x.shape[1], groups=x.shape[1])


def widths(graph):
    return [(op.weight.shape[0], op.channels) for op in convolutions(graph)]


def test_channels_are_filled_up_between_full_convolutions():
    def build(b, x):
        y = b.emit(ops.Sigmoid(first(b, x, filters=11)))
        z = b.emit(ops.ScaleBias(depthwise(b, y), b.weight(11), b.weight(11), axis=1))
        gated = b.mul(b.add(z, 2.0), b.emit(ops.ReduceMean(y, (2, 3))))
        pooled = pool(b, b.pad(gated, {2: (1, 0)}), 2, 1, ops.MaxPool, "NCHW")
        return first(b, pooled, filters=5, bias=False)

    graph = rewritten(AlignChannels(), build, "f32[n,3,h,w]")
    assert widths(graph) == [(16, 3), (16, 16), (5, 16)]


def test_filler_keeps_its_place_through_a_concatenation():
    def build(b, x):
        other = first(b, x, filters=19)
        joined = b.concat([first(b, x, filters=6), depthwise(b, first(b, x, filters=13))], 1)
        return first(b, b.add(joined, other), filters=2)

    graph = rewritten(AlignChannels(), build, "f32[n,3,h,w]")
    assert widths(graph) == [(24, 3), (8, 3), (16, 3), (16, 16), (2, 24)]


def _joined_both_ways(b, x):
    parts = [depthwise(b, first(b, x, filters=count)) for count in (7, 14)]
    return first(b, b.add(*(b.concat(order, 1) for order in itertools.permutations(parts))))


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: depthwise(b, first(b, x, filters=11)),
        lambda b, x: first(b, depthwise(b, x)),
        lambda b, x: first(b, depthwise(b, first(b, x, filters=3))),
        lambda b, x: first(b, first(b, x, filters=11)),
        lambda b, x: first(b, b.emit(ops.Rsqrt(b.mul(y := depthwise(b, first(b, x)), y)))),
        lambda b, x: first(b, b.emit(ops.Softmax(depthwise(b, first(b, x)), 1))),
        lambda b, x: first(
            b, b.add(depthwise(b, first(b, x)), b.constant(np.ones((6, 1, 1), "f")))
        ),
        _joined_both_ways,
    ],
    ids=["output", "input", "growth", "no depthwise", "infinite", "mixes", "constant", "conflict"],
)
def test_channels_stay(build):
    assert_untouched(AlignChannels(), build, "f32[n,7,4,5]")


def test_the_attention_scale_and_the_bias_of_the_heads_move_into_the_query():
    attention = """
    graph(%x: f32[n,t,4], %keys: f32[n,2,3,t]) {{
      %w: f32[4,6] = constant(random)
      {}
      %heads = transpose(%split, perm=[0,2,1,3])
      %scores = matmul(%heads, %keys)
      {}
    }}"""
    before = attention.format(
        """%b: f32[2,3] = constant(random)
        %rows = reshape(%x, shape=[n*t,4])
        %q = dense(%rows, %w)
        %unbiased = reshape(%q, shape=[n,t,2,3])
        %split = add(%unbiased, %b)""",
        "%root = constant(1.7)  %y = div(%scores, %root)  return %y",
    )
    after = attention.format(
        """%b: f32[6] = constant(any)
        %q = dense(%x, %w, %b)
        %split = reshape(%q, shape=[n,t,2,3])""",
        "return y=%scores",
    )
    check_pass(FoldIntoProjections(), before, after)


def heads(b, x):
    return b.reshape(b.emit(ops.Dense(x, b.weight(4, 6), b.weight(6))), (x.shape[0], 5, 2, 3))


def test_a_factor_passes_an_einsum():
    def build(b, x, keys):
        return b.mul(0.3, b.emit(ops.Einsum((keys, heads(b, x)), "nkhd,nqhd->nhqk")))

    graph = rewritten(FoldIntoProjections(), build, "f32[n,5,4]", "f32[n,t,2,3]")
    assert "mul" not in graph.count_ops()


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: [y := heads(b, x), b.mul(y, 0.5)],
        lambda b, x: b.mul(relu(b, heads(b, x)), -0.5),
        lambda b, x: b.mul(heads(b, x), np.inf),
        lambda b, x: b.div(2.0, heads(b, x)),
        lambda b, x: b.add(heads(b, x), b.weight(5, 1, 3)),
        lambda b, x: b.add(
            b.reshape(b.emit(ops.Dense(x, b.weight(4, 6))), (-1, 6, 5)), b.weight(5)
        ),
    ],
    ids=["read twice", "activation", "infinite", "reciprocal", "per step", "regrouped"],
)
def test_a_constant_stays_out_of_a_projection(build):
    assert_untouched(FoldIntoProjections(), build, "f32[n,5,4]")
