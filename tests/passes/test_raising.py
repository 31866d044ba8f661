"""The raising passes on IR text: what they make, and the near misses that they must leave."""

import pytest

from irgraph.passes.raising import (
    RaiseActivations,
    RaiseConv1d,
    RaiseLayerNorm,
    RaiseLeakyRelu,
    raise_dilation,
)
from irgraph.testing import check_pass


def graph(body, x="f32[n,5,3]", outputs="%y"):
    return f"graph(%x: {x}) {{ {body} return {outputs} }}"


def number(name, value):
    return f"%{name}: f32[] = constant({value}) "


def gelu(divisor=1.4142135, half=0.5):
    constants = number("d", divisor) + number("half", half) + number("one", 1)
    return (
        constants
        + "%q = div(%x, %d) %e = erf(%q) %s = add(%one, %e) %p = mul(%s, %x) %y = mul(%p, %half)"
    )


def hard(shift=3, top=6, last="%y = div(%c, %six)"):
    constants = number("shift", shift) + number("six", 6)
    return constants + f"%s = add(%x, %shift) %c = clip(%s, low=0.0, high={top}.0) {last}"


SWISH = "%s = sigmoid(%x) %y = mul(%s, %x)"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (gelu(), "%y = gelu(%x)"),
        (SWISH, "%y = swish(%x)"),
        (hard(), "%y = hard_sigmoid(%x)"),
        (hard(last="%p = mul(%c, %x) %y = div(%p, %six)"), "%y = hard_swish(%x)"),
        (gelu(divisor=1.414), None),
        (gelu(half=0.25), None),
        (hard(shift=2), None),
        (hard(top=5), None),
        ("%t = tanh(%x) %s = sigmoid(%t) %y = mul(%s, %x)", None),
    ],
)
def test_activations(before, after):
    check_pass(RaiseActivations(), graph(before), after and graph(after))


def test_a_gate_that_is_also_an_output_stays():
    check_pass(RaiseActivations(), graph(SWISH, outputs="%y, %s"))


def two_sided(slope, combine="add"):
    return (
        f"{slope} %p = relu(%x) %m = neg(%x) %r = relu(%m) %q = mul(%a, %r) %y = {combine}(%p, %q)"
    )


def maximum(slope):
    return f"{slope} %q = mul(%x, %a) %y = maximum(%q, %x)"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (two_sided(number("a", 0.3), "sub"), "%y = leaky_relu(%x, alpha=0.3)"),
        (two_sided("%a = constant([0.5,-2,1])"), "%a = constant([-0.5,2,-1]) %y = prelu(%x, %a)"),
        (maximum(number("a", -0.2)), "%y = leaky_relu(%x, alpha=-0.2)"),
        (maximum(number("a", 1.5)), None),
        (maximum("%a = constant([0.5,2,0.1])"), None),
        (two_sided("%a = tanh(%x)"), None),
        (two_sided("%a: f32[2,1,1,1] = constant(random)"), None),
        ("%p = relu(%x) %y = add(%p, %x)", None),
    ],
)
def test_leaky_relu(before, after):
    check_pass(RaiseLeakyRelu(), graph(before), after and graph(after))


def test_a_learned_slope_stays_a_weight():
    slope = '%a: f32[] = constant(0.25, weight="alpha")'
    check_pass(
        RaiseLeakyRelu(), graph(two_sided(slope, "sub")), graph(f"{slope} %y = prelu(%x, %a)")
    )


def standardised(axes="[2]", variance_axes=None, squared="%d", then=""):
    return number("eps", 0.001) + (
        f"%m = reduce_mean(%x, axes={axes}) %d = sub(%x, %m) %dd = mul({squared}, {squared}) "
        f"%v = reduce_mean(%dd, axes={variance_axes or axes}) %t = add(%v, %eps) %i = rsqrt(%t) "
        f"%{'z' if then else 'y'} = mul(%d, %i) {then}"
    )


GAIN, ROW_GAIN = "%g: f32[3] = constant(random) ", "%g: f32[5,1] = constant(random) "
NORM = "layer_norm(%x, axis=2, epsilon=0.001)"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (standardised(), f"%y = {NORM}"),
        (standardised("[1,2]"), "%y = layer_norm(%x, axis=1, epsilon=0.001)"),
        (
            standardised(then=GAIN + "%y = mul(%g, %z)"),
            GAIN + "%y = layer_norm(%x, %g, axis=2, epsilon=0.001)",
        ),
        (
            standardised(then=ROW_GAIN + "%y = mul(%z, %g)"),
            ROW_GAIN + f"%z = {NORM} %y = mul(%z, %g)",
        ),
        (standardised("[1]"), None),
        (standardised(variance_axes="[1,2]"), None),
        (standardised(squared="%x"), None),
    ],
)
def test_layer_norm(before, after):
    check_pass(RaiseLayerNorm(), graph(before), after and graph(after))


IMAGE = "f32[N:n,H:8,W:9,C:3]"
KERNEL = "%w: f32[3,2,3,4] = constant(random) "


def conv(x, dilations="[1,1]", pads="valid", strides="[1,1]"):
    attributes = f"strides={strides}, dilations={dilations}, pads={pads}"
    return f"conv({x}, %w, layout=NHWC, weight_layout=HWIO, {attributes})"


def atrous(
    pads="[[2,2],[1,2]]", crops="[[0,0],[0,0]]", blocks="[2,3]", then="%r = relu(%c)", **options
):
    return KERNEL + (
        f"%s = space_to_batch(%x, blocks=[2,3], pads={pads}) %c = {conv('%s', **options)} {then} "
        f"%y = batch_to_space(%r, blocks={blocks}, crops={crops})"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (atrous(), KERNEL + f"%c = {conv('%x', '[2,3]', '[[2,2],[1,2]]')} %y = relu(%c)"),
        (
            atrous("[[4,4],[3,3]]", "[[1,0],[0,2]]", dilations="[2,1]"),
            KERNEL + f"%c = {conv('%x', '[4,3]', '[[3,4],[3,1]]')} %y = relu(%c)",
        ),
        (
            atrous(crops="[[3,0],[0,0]]"),
            KERNEL + f"%p = pad(%x, pads=[[0,0],[2,2],[1,2],[0,0]]) %c = {conv('%p', '[2,3]')} "
            "%r = relu(%c) "
            "%y = slice(%r, axes=[1], starts=[3], stops=[none], steps=[1], within=true)",
        ),
        (atrous(blocks="[3,2]"), None),
        (atrous(strides="[2,1]"), None),
        (atrous().replace("pads=valid", "pads=same"), None),
        (atrous(then="%k: f32[3,1] = constant(random) %r = add(%c, %k)"), None),
        (atrous(then="%r = softmax(%c, axis=1)"), None),
    ],
)
def test_dilation(before, after):
    check_pass(raise_dilation, graph(before, IMAGE), after and graph(after, IMAGE))


def test_dilation_with_channels_first():
    template = KERNEL + "%c = conv({}, %w, layout=NCHW, weight_layout=HWIO, strides=[1,1], {}) "
    before = (
        "%s = space_to_batch(%x, blocks=[1,2,2], pads=[[0,0],[2,2+h-2*(h//2)],[1,1]]) "
        + template.format("%s", "dilations=[1,1]")
        + "%y = batch_to_space(%c, blocks=[1,2,2], crops=[[0,0],[0,h-2*(h//2)],[0,0]])"
    )
    after = template.format("%x", "dilations=[2,2], pads=[[2,2],[1,1]]")
    image = "f32[N:n,C:3,H:h,W:6]"
    check_pass(raise_dilation, graph(before, image), graph(after, image, "y=%c"))


def test_an_interleaved_value_that_is_also_an_output_stays():
    check_pass(raise_dilation, graph(atrous(), IMAGE, "%y, %c"))


def pool(shape, kernel, pads="same"):
    attributes = f"layout=NHWC, kernel={kernel}, strides=[1,1], pads={pads}"
    return f"%e = reshape(%x, shape={shape}) %p = max_pool(%e, {attributes}) "


SEQUENCE = "f32[n,t,3]"


@pytest.mark.parametrize(("shape", "kernel"), [("[n,1,t,3]", "[1,3]"), ("[n,t,1,3]", "[3,1]")])
def test_pooling_of_a_sequence(shape, kernel):
    before = graph(pool(shape, kernel) + "%r = reshape(%p, shape=[n,t,3]) %y = tanh(%r)", SEQUENCE)
    after = "%p = max_pool(%x, layout=NTC, kernel=[3], strides=[1], pads=same) %y = tanh(%p)"
    assert check_pass(RaiseConv1d(), before, graph(after, SEQUENCE)).outputs[0].type.axes == "NTC"


@pytest.mark.parametrize(
    ("before", "x"),
    [
        (pool("[n,1,t,3]", "[2,3]") + "%y = reshape(%p, shape=[n,t,3])", SEQUENCE),
        (pool("[n,1,1,3]", "[1,1]") + "%y = reshape(%p, shape=[n,3])", "f32[n,3]"),
    ],
)
def test_pooling_of_an_image_stays(before, x):
    check_pass(RaiseConv1d(), graph(before, x))
