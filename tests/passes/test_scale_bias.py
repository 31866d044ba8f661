import pytest

from irgraph.testing import check_pass

FOLD = ["batch-norm-to-scale-bias", "fold-scale-bias"]
WINDOW = "layout=NHWC, strides=[2,1], dilations=[1,2]"

# Each takes 4 channels to 6.
LAYERS = {
    "conv": ("3,2,4,6", f"conv({{}}, {WINDOW}, weight_layout=HWIO)"),
    "grouped": ("6,2,3,2", f"conv({{}}, {WINDOW}, weight_layout=OIHW, groups=2)"),
    "transposed": ("3,2,3,4", f"conv_transpose({{}}, {WINDOW}, weight_layout=HWOI, groups=2)"),
    "padded": ("3,2,4,6", f"conv({{}}, {WINDOW}, weight_layout=HWIO, pads=same)"),
    "dense": ("6,4", "dense({}, weight_layout=OI)"),
}


def graph(name, *lines, returns="%y"):
    """`LAYER(operands)` in a line stands for the named layer. Unused constants are left out."""
    shape, template = LAYERS[name]
    body = "\n".join(lines)
    while "LAYER(" in body:
        head, _, rest = body.partition("LAYER(")
        operands, _, tail = rest.partition(")")
        body = head + template.format(operands) + tail
    constants = {"%w": shape, "%v": shape, "%b": "6", "%c": "6", "%s": "6", "%in": "4", "%k": ""}
    constants |= {"%joint": "12"}
    declared = [
        f"{value}: f32[{type}] = constant(positive)"
        for value, type in constants.items()
        if f"{value}," in body or f"{value})" in body
    ]
    return "\n".join(["graph(%x: f32[n,7,5,4]) {", *declared, body, f"return {returns} }}"])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    "tail",
    [
        "%y = batch_norm(%h, mean=%c, variance=%s, scale=%c, bias=%s, axis=3, epsilon=0.1)",
        "%y = batch_norm(%h, mean=%c, variance=%s, axis=3, epsilon=0.1)",
        "%t = sub(%c, %h)  %y = div(%t, %k)",
        "%t = mul(%s, %h)  %y = sub(%t, %k)",
    ],
)
@pytest.mark.parametrize("bias", ["", ", %b"])
def test_a_scale_and_bias_move_into_the_layer_before(name, tail, bias):
    before = graph(name, f"%h = LAYER(%x, %w{bias})", tail)
    check_pass(FOLD, before, graph(name, "%y = LAYER(%x, %w, %b)").replace("positive", "random"))


@pytest.mark.parametrize("name", LAYERS)
def test_a_scale_moves_into_the_layer_after(name):
    after = graph(name, "%y = LAYER(%x, %w)").replace("positive", "random")
    check_pass(FOLD, graph(name, "%h = mul(%x, %in)", "%y = LAYER(%h, %w)"), after)


@pytest.mark.parametrize("name", LAYERS)
def test_a_shift_moves_into_the_layer_after_unless_it_pads(name):
    before = graph(name, "%h = sub(%x, %in)", "%y = LAYER(%h, %w, %b)")
    after = graph(name, "%y = LAYER(%x, %w, %b)").replace("positive", "random")
    check_pass(FOLD, before, None if name in ("padded", "transposed") else after)


def test_a_shared_kernel_is_copied():
    before = graph(
        "conv", "%h = LAYER(%x, %w)", "%y = mul(%h, %s)", "%z = LAYER(%x, %w)", returns="%y, %z"
    )
    after = graph("conv", "%y = LAYER(%x, %v)", "%z = LAYER(%x, %w)", returns="%y, %z")
    check_pass(FOLD, before, after.replace("positive", "random"))


def test_joined_layers_each_take_their_share():
    join = "%h = LAYER(%x, %w{})  %g = LAYER(%x, %v{})  %{} = concat(%h, %g, axis=3)"
    before = graph("conv", join.format("", "", "j"), "%y = scale_bias(%j, %joint, %joint, axis=3)")
    check_pass(
        FOLD, before, graph("conv", join.format(", %b", ", %c", "y")).replace("positive", "random")
    )


def test_a_chain_merges_into_one_scale_and_bias():
    check_pass(
        FOLD,
        """graph(%x: f32[2,3]) {
          %k = constant(2.0)  %m = constant([1.0,2,3])
          %a = div(%x, %k)  %b = sub(%a, %m)  %y = mul(%b, %m)
          return %y }""",
        """graph(%x: f32[2,3]) {
          %s = constant([0.5,1,1.5])  %b = constant([-1.0,-4,-9])
          %y = scale_bias(%x, %s, %b, axis=1)
          return %y }""",
    )


@pytest.mark.parametrize(
    ("tail", "returns"),
    [
        ("%y = mul(%h, %s)", "%y, %h"),
        ("%y = div(%s, %h)", "%y"),
        ("%r: f32[3,1] = constant(random)  %y = mul(%h, %r)", "%y"),
        ("%z = constant(0.0)  %y = div(%h, %z)", "%y"),
    ],
)
def test_what_cannot_fold_stays(tail, returns):
    check_pass(FOLD, graph("conv", "%h = LAYER(%x, %w)", tail, returns=returns))


def test_a_product_and_a_sum_form_a_dense():
    weights = "graph(%x: f32[n,3]) { %w: f32[3,5] = constant(random)  %b: f32[5] = constant(random)"
    check_pass(
        "form-layers",
        weights + " %h = matmul(%x, %w)  %y = add(%b, %h)  return %y }",
        weights + " %y = dense(%x, %w, %b)  return %y }",
    )
