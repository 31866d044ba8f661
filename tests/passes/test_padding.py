import pytest

from irgraph.testing import check_pass


def graph(shape, *lines):
    weight = "%w: f32[3,2,3,4] = constant(random)" if "%w" in "".join(lines) else ""
    return "\n".join([f"graph(%x: f32[{shape}]) {{", weight, *lines, "return %y }"])


def conv(pads, x="%x", strides="[2,2]", dilations="[1,1]", kind="conv"):
    return (
        f"%y = {kind}({x}, %w, layout=NHWC, weight_layout=HWIO, strides={strides}, "
        f"dilations={dilations}, pads={pads})"
    )


def pool(kind, pads, x="%x", result="%y"):
    return f"{result} = {kind}_pool({x}, layout=NHWC, kernel=[3,2], strides=[2,2], pads={pads})"


NONE = "[[0,0],[0,0]]"


@pytest.mark.parametrize(
    ("shape", "options", "pads"),
    [
        ("n,8,7,3", {}, "[[0,1],[0,1]]"),
        ("n,7,8,3", {}, "[[1,1],[0,0]]"),
        ("n,h,w,3", {"strides": "[1,2]", "dilations": "[2,1]"}, "[[2,2],[0,1]]"),
    ],
)
def test_same_becomes_fixed_pads(shape, options, pads):
    before, after = (graph(shape, conv(each, **options)) for each in ("same", pads))
    check_pass("resolve-same-padding", before, after)


def test_a_transposed_kernel_below_its_stride_gets_extra_output():
    options = {"strides": "[2,3]", "kind": "conv_transpose"}
    check_pass(
        "resolve-same-padding",
        graph("n,h,5,3", conv("same", **options)),
        graph("n,h,5,3", conv("[[0,1],[0,0]], output_padding=[0,1]", **options)),
    )


RUN_TIME_PADS = "pads=[[0,0],[2*((h+1)//2)-h,1],[0,0],[0,0]]"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (conv("same"), [f"%p = pad(%x, {RUN_TIME_PADS})", conv(NONE, "%p")]),
        (
            pool("max", "same"),
            [f"%p = pad(%x, {RUN_TIME_PADS}, value=-inf)", pool("max", NONE, "%p")],
        ),
        (
            pool("average", "same"),
            [
                f"%p = pad(%x, {RUN_TIME_PADS})",
                pool("average", NONE, "%p", "%sum"),
                "%one: f32[] = constant(1)",
                "%ones = broadcast_to(%one, shape=[1,h,6,1])",
                f"%q = pad(%ones, {RUN_TIME_PADS})",
                pool("average", NONE, "%q", "%share"),
                "%y = div(%sum, %share)",
            ],
        ),
    ],
)
def test_pads_that_depend_on_a_free_size_are_computed_or_left_to_the_target(before, after):
    check_pass("resolve-same-padding", graph("n,h,6,3", before), graph("n,h,6,3", *after))
    check_pass("resolve-same-padding{automatic=true}", graph("n,h,6,3", before))


PAD = "%p = pad({}, pads=[[0,0],[1,2],[0,1],[0,0]]{})"
ZEROS = PAD.format("%x", "")
FOLDED = "[[1,2],[0,1]]"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([ZEROS, conv("[[1,0],[2,0]]", "%p")], [conv("[[2,2],[2,1]]")]),
        ([ZEROS, pool("average", "valid", "%p")], [pool("average", FOLDED + ", count_pads=true")]),
        ([PAD.format("%x", ", value=-inf"), pool("max", "valid", "%p")], [pool("max", FOLDED)]),
        (
            ["%r = relu(%x)", PAD.format("%r", ""), pool("max", "valid", "%p")],
            ["%r = relu(%x)", pool("max", FOLDED, "%r")],
        ),
    ],
)
def test_a_pad_folds(before, after):
    check_pass("fold-padding", graph("2,7,6,3", *before), graph("2,7,6,3", *after))


@pytest.mark.parametrize(
    "lines",
    [
        [ZEROS, pool("max", "valid", "%p")],
        [ZEROS, pool("average", "[[1,0],[0,0]]", "%p")],
        [ZEROS, conv("same", "%p")],
        [PAD.format("%x", ", value=1"), conv("valid", "%p")],
        [PAD.format("%x", ", mode=reflect"), conv("valid", "%p")],
        ["%p = pad(%x, pads=[[1,0],[1,1],[0,0],[0,0]])", conv("valid", "%p")],
        ["%p = pad(%x, pads=[[0,0],[3,0],[0,0],[0,0]])", pool("average", "valid", "%p")],
    ],
)
def test_a_pad_stays_where_folding_is_not_exact(lines):
    check_pass("fold-padding", graph("2,7,6,3", *lines))
