import pytest

import irgraph
from irgraph import ops
from irgraph.testing import check_pass
from irgraph.transform.labelling import label_operands

POOL = "kernel=[2,2], strides=[1,1]"
FIRST, LAST = "perm=[0,3,1,2]", "perm=[0,2,3,1]"


def test_one_transpose_is_left_at_each_end():
    check_pass(
        "assign-layout",
        f"""graph(%x: f32[n,7,5,3]) {{
          %w: f32[3,2,3,4] = constant(random)  %s: f32[4] = constant(random)
          %a = conv(%x, %w, layout=NHWC, weight_layout=HWIO, strides=[1,1], dilations=[1,1])
          %mean = reduce_mean(%a, axes=[1,2])
          %gate = mul(%mean, %s)
          %b = mul(%a, %gate)
          %c = concat(%a, %b, axis=3)
          %d = pad(%c, pads=[[0,0],[1,0],[0,2],[0,0]], mode=edge)
          %y = max_pool(%d, layout=NHWC, {POOL})
          return %y }}""",
        f"""graph(%x: f32[n,7,5,3]) {{
          %w: f32[4,3,3,2] = constant(random)  %s: f32[1,4,1,1] = constant(random)
          %t = transpose(%x, {FIRST})
          %a = conv(%t, %w, layout=NCHW, weight_layout=OIHW, strides=[1,1], dilations=[1,1])
          %mean = reduce_mean(%a, axes=[2,3])
          %gate = mul(%mean, %s)
          %b = mul(%a, %gate)
          %c = concat(%a, %b, axis=1)
          %d = pad(%c, pads=[[0,0],[0,0],[1,0],[0,2]], mode=edge)
          %e = max_pool(%d, layout=NCHW, {POOL})
          %y = transpose(%e, {LAST})
          return %y }}""",
    )


def test_the_cut_goes_through_the_smallest_value():
    check_pass(
        "assign-layout",
        f"""graph(%x: f32[2,9,8,3]) {{
          %a = relu(%x)
          %b = slice(%a, axes=[1], starts=[0], stops=[2], steps=[1])
          %c = tile(%b, repeats=[1,3,1,1])
          %d = max_pool(%c, layout=NHWC, {POOL})
          %y = reduce_max(%d, axes=[1,2])
          return %y }}""",
        f"""graph(%x: f32[2,9,8,3]) {{
          %a = relu(%x)
          %b = slice(%a, axes=[1], starts=[0], stops=[2], steps=[1])
          %t = transpose(%b, {FIRST})
          %c = tile(%t, repeats=[1,1,3,1])
          %d = max_pool(%c, layout=NCHW, {POOL})
          %e = reduce_max(%d, axes=[2,3])
          %y = reshape(%e, shape=[2,1,1,3])
          return %y }}""",
    )


def test_dense_absorbs_the_transpose_before_a_flatten():
    tail = "%f = reshape(%b, shape=[n,72])  %g = tanh(%f)  %y = dense(%g, %w)  return %y }"
    check_pass(
        ["channels-first-io", "assign-layout"],
        f"""graph(%x: f32[N:n,H:7,W:5,C:3]) {{ %w: f32[72,2] = constant(random)
          %a = max_pool(%x, layout=NHWC, {POOL})  %b = relu(%a)  {tail}""",
        f"""graph(%x: f32[N:n,C:3,H:7,W:5]) {{ %w: f32[72,2] = constant(random)
          %a = max_pool(%x, layout=NCHW, {POOL})  %b = relu(%a)  {tail}""",
    )


def test_a_flatten_that_is_also_an_output_sees_the_source_order():
    head = "graph(%x: f32[2,7,5,3]) { %w: f32[72,2] = constant(random)"
    tail = "%f = reshape(%b, shape=[2,72])  %y = dense(%f, %w)  return %y, %f }"
    check_pass(
        "assign-layout",
        f"{head} %b = max_pool(%x, layout=NHWC, {POOL})  {tail}",
        f"""{head} %t = transpose(%x, {FIRST})  %a = max_pool(%t, layout=NCHW, {POOL})
          %b = transpose(%a, {LAST})  {tail}""",
    )


def test_channels_last_is_the_mirror_image():
    check_pass(
        "assign-layout{order=channels_last}",
        f"""graph(%x: f32[2,7,5,3]) {{
          %t = transpose(%x, {FIRST})  %a = relu(%t)  %b = max_pool(%a, layout=NCHW, {POOL})
          %y = transpose(%b, {LAST})  return %y }}""",
        f"""graph(%x: f32[2,7,5,3]) {{
          %a = relu(%x)  %y = max_pool(%a, layout=NHWC, {POOL})  return %y }}""",
    )


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("f32[N:2,T:5,C:3]", "NCT"),
        ("f32[2,5,3]", "NCT"),
        ("f32[N:2,W:5,C:3]", "NCT"),
        ("u8[2,4,5,3]", "NCHW"),
        ("f32[2,6,H:4,W:5,C:3]", "NCDHW"),
        ("i32[2,5,3]", "___"),
        ("f32[2,5]", "__"),
        ("f32[N:2,C:3,T:5]", "NCT"),
        ("f32[T:5,N:2,C:3]", "TNC"),
    ],
)
def test_only_images_and_sequences_change_at_the_boundary(source, wanted):
    graph = irgraph.parse(f"graph(%x: {source}) {{ %y = add(%x, %x)  return %y }}")
    result = irgraph.compile(graph, "onnx", io_layout="channels_first")
    assert [value.type.axes for value in (*result.graph.inputs, *result.graph.outputs)] == [
        wanted
    ] * 2
    assert "transpose" not in result.graph.count_ops()
    result.verify()


def test_a_channels_first_model_keeps_its_unlabelled_output():
    graph = irgraph.parse(
        f"""graph(%x: f32[2,3,7,5]) {{
          %a = max_pool(%x, layout=NCHW, {POOL})  %y = reshape(%a, shape=[2,6,3,4])  return %y }}"""
    )
    result = irgraph.compile(graph, "onnx", io_layout="channels_first")
    assert result.graph.outputs[0].shape == (2, 6, 3, 4)


def test_a_label_stops_before_a_reader_that_would_pass_on_the_wrong_one():
    graph = irgraph.Graph()
    b = irgraph.Builder(graph)
    x = graph.add_input("x", irgraph.TensorType(irgraph.DType.F32, (2, 6, 4, 3)))
    y = b.mul(x, 2)
    images = b.transpose(y, (0, 2, 1, 3)), b.emit(ops.SpaceToBatch(y, (2, 2), ((0, 0), (0, 0))))
    window = {"layout": "NHWC", "kernel": (2, 1), "strides": (1, 1)}
    pools = (b.emit(ops.MaxPool(image, **window)) for image in images)
    graph.set_outputs(dict(zip("ab", pools, strict=True)))
    label_operands(graph)
    irgraph.check_graph(graph)
    assert graph.outputs[1].type.axes == "NHWC"
