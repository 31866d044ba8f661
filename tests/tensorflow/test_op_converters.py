"""The converter API, its refusals, and the ops that need an oracle other than a plain run."""

import itertools
import pkgutil
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import irgraph
from irgraph import DType, TensorType, ops
from irgraph.frontends.tensorflow.convert import converters
from irgraph.frontends.tensorflow.model.nodes import ForeignType, TFNode
from tests.support.numerics import check_targets
from tests.support.tf_cases import CASES
from tests.support.tf_tracing import trace, weight

raw = tf.raw_ops
X = weight(2, 9, 8, 4)


def frozen(function, x=X):
    with tf.Graph().as_default() as graph:
        tf.identity(function(tf.compat.v1.placeholder(x.dtype, x.shape, "x")), "y")
    return graph.as_graph_def()


def convert(op, *inputs, **attributes):
    """The results of one node. A tuple among the inputs is the shape of a float input."""
    graph = irgraph.Graph()
    b = irgraph.Builder(graph, relabel=True)
    values = [
        graph.add_input("x", TensorType(DType.F32, item))
        if isinstance(item, tuple)
        else b.constant(item)
        for item in inputs
    ]
    return converters.convert_node(TFNode("node", op, (), attributes), values, b)


def retired(op, constants=(), **attributes):
    """A graph with an op that TensorFlow no longer builds, in the place of a Relu."""

    def stand_in(x):
        for index, array in enumerate(constants):
            tf.constant(array, name=f"constant{index}")
        return tf.nn.relu(x, "node")

    graph_def = frozen(stand_in)
    (node,) = (node for node in graph_def.node if node.name == "node")
    node.op = op
    node.input.extend(f"constant{index}" for index in range(len(constants)))
    for name, content in attributes.items():
        node.attr[name].CopyFrom(tf.compat.v1.AttrValue(**content))
    return graph_def


STATISTICS = [weight(4), weight(4, low=0.1), weight(4, high=2), weight(4, low=-2)]
RETIRED = {
    "TopK": ({"k": {"i": 3}}, lambda x: tf.math.top_k(x, 3).values),
    "BatchNormWithGlobalNormalization": (
        {
            "constants": STATISTICS,
            "variance_epsilon": {"f": 0.1},
            "scale_after_normalization": {"b": True},
        },
        lambda x: tf.nn.batch_normalization(x, *STATISTICS, 0.1),
    ),
}


def test_every_op_has_a_case():
    tested = {op for case in CASES.values() for op in case.ops} | set(RETIRED)
    assert tested == set(converters.supported_ops())


@pytest.mark.parametrize("op", RETIRED)
def test_retired_op_matches_its_successor(op):
    arguments, successor = RETIRED[op]
    check_targets(retired(op, **arguments), [([X], [successor(X).numpy()])], outputs=["y"])


def in_order(order, entries):
    """Attributes that are listed as NHWC, in the given order."""
    return [entries["NHWC".index(label)] for label in order]


def sliding(op, x, order, **arguments):
    lists = {k: in_order(order, v) for k, v in arguments.items() if isinstance(v, list)}
    if "explicit_paddings" in lists:
        lists["explicit_paddings"] = np.ravel(lists["explicit_paddings"]).tolist()
    return op(**arguments | lists | {x[0]: x[1]}, data_format=order)


STRIDED = {"strides": [1, 2, 3, 1], "padding": "SAME"}
EXPLICIT = STRIDED | {"padding": "EXPLICIT", "explicit_paddings": [[0, 0], [2, 0], [1, 1], [0, 0]]}
BY_ORDER = {
    "Conv2D": ("input", EXPLICIT | {"filter": weight(3, 2, 4, 5)}),
    "Conv2DBackpropInput": (
        "out_backprop",
        STRIDED | {"filter": weight(3, 4, 5, 4), "input_sizes": [2, 17, 24, 5]},
    ),
    "DepthwiseConv2dNative": (
        "input",
        STRIDED | {"filter": weight(3, 2, 4, 2), "strides": [1, 2, 2, 1]},
    ),
    "MaxPool": ("input", EXPLICIT | {"ksize": [1, 3, 2, 1]}),
    "AvgPool": ("value", STRIDED | {"ksize": [1, 3, 4, 1]}),
    "DepthToSpace": ("input", {"block_size": 2}),
}


@pytest.mark.parametrize("name", BY_ORDER)
def test_channels_first(name):
    """TensorFlow's CPU kernels lack NCHW, so it runs the transposed problem."""
    operand, arguments = BY_ORDER[name]
    op, first = getattr(raw, name), X.transpose(0, 3, 1, 2)
    expected = sliding(op, (operand, X), "NHWC", **arguments).numpy().transpose(0, 3, 1, 2)
    graph_def = frozen(lambda x: sliding(op, (operand, x), "NCHW", **arguments), first)
    check_targets(graph_def, [([first], [expected])])


def test_dilated_depthwise_convolution():
    """The CPU kernel ignores the attribute; space-to-batch gives what the GPU kernel does."""
    arguments = {"filter": weight(3, 2, 4, 2), "strides": [1] * 4, "padding": "SAME"}
    expected = tf.nn.depthwise_conv2d(X, **arguments, dilations=[2, 3]).numpy()
    graph_def = frozen(
        lambda x: raw.DepthwiseConv2dNative(input=x, **arguments, dilations=[1, 2, 3, 1])
    )
    check_targets(graph_def, [([X], [expected])])


def test_dilated_transposed_convolution():
    expected = tf.nn.atrous_conv2d_transpose(X, weight(3, 2, 5, 4), [2, 9, 8, 5], 3, "SAME").numpy()
    graph_def = frozen(
        lambda x: tf.nn.conv2d_transpose(x, weight(3, 2, 5, 4), [2, 9, 8, 5], 1, dilations=3)
    )
    check_targets(graph_def, [([X], [expected])])


def test_quantisation_with_a_range_for_each_channel():
    low, high = weight(4, high=0), weight(4, low=0.3)
    quantise = partial(raw.QuantizeAndDequantizeV2, range_given=True, num_bits=4)
    channels = [quantise(input=X[..., c], input_min=low[c], input_max=high[c]) for c in range(4)]
    graph_def = frozen(lambda x: quantise(input=x, input_min=low, input_max=high, axis=3))
    check_targets(graph_def, [([X], [np.stack(channels, -1)])])


def test_sizes_through_floats_stay_expressions():
    def resized(x):
        size = tf.cast(tf.shape(x)[1:3], tf.float32)
        height, width = (size[0] - 1) * 0.25 + 1, tf.math.ceil(size[1] / 2)
        return tf.image.resize(x, tf.cast(tf.stack([height, width]), tf.int32))

    traced = trace(resized, ["n,h,w,3"], free=True)
    graph = irgraph.load(traced.graph_def, **traced.options)
    n, h, w = map(irgraph.symbol, "nhw")
    assert graph.outputs[0].shape == (n, (h + 3) // 4, (w + 1) // 2, 3)
    check_targets(graph, traced.samples)


def test_only_the_size_that_comes_from_data_is_bound():
    def filled(x):
        return tf.fill([tf.shape(x)[0], tf.reduce_sum(tf.cast(x > 0, tf.int32)), 3], 1.0)

    traced = trace(filled, ["n,5"], free=True)
    graph = irgraph.load(traced.graph_def, **traced.options)
    assert graph.count_ops()["bind_size"] == 1
    assert graph.outputs[0].shape[::2] == (irgraph.symbol("n"), 3)


@pytest.fixture
def _own_table(monkeypatch):
    monkeypatch.setattr(converters, "_CONVERTERS", {})


@pytest.mark.usefixtures("_own_table")
def test_a_user_adds_an_op():
    graph_def = frozen(lambda x: tf.image.adjust_contrast(x, 1.7))
    with pytest.raises(irgraph.UnsupportedError, match="AdjustContrastv2"):
        irgraph.load(graph_def)

    manual = (Path(__file__).parents[2] / "docs" / "tensorflow-ops.md").read_text(encoding="utf-8")
    exec(manual.partition("```python")[2].partition("```")[0], {"__name__": "manual"})
    check_targets(graph_def, [([X], [tf.image.adjust_contrast(X, 1.7).numpy()])])


@pytest.mark.usefixtures("_own_table")
def test_a_user_replaces_an_op():
    irgraph.tf_op("Relu")(lambda op, b, x: b.emit(ops.Abs(x)))
    assert convert("Relu", (2, 3))[0].producer(ops.Abs)


@pytest.mark.usefixtures("_own_table")
def test_mistakes_in_a_converter_are_named():
    with pytest.raises(irgraph.UsageError, match="names of ops"):
        irgraph.tf_op(lambda op, b, x: x)
    irgraph.tf_op("Forgetful")(lambda op, b, x: None)
    with pytest.raises(irgraph.UsageError, match="Forgetful must give values"):
        convert("Forgetful", (2, 3))


IMAGE, KERNEL, FREE = (2, 9, 8, 4), (3, 3, 4, 5), irgraph.symbol("n")
CONV = {"strides": (1, 1, 1, 1), "padding": "SAME"}
REFUSALS = [
    ("no converter", "DecodeJpeg", [], {}),
    ("attribute threshold is not supported", "Relu", [IMAGE], {"threshold": 1.0}),
    ("data_format='NCHW_VECT_C'", "Conv2D", [IMAGE, KERNEL], CONV | {"data_format": "NCHW_VECT_C"}),
    (
        "strides must be 1 for the batch",
        "Conv2D",
        [IMAGE, KERNEL],
        CONV | {"strides": (2, 1, 1, 1)},
    ),
    ("batch_dims must be 1", "Conv", [IMAGE, KERNEL], CONV | {"batch_dims": 2}),
    ("rank depends on the free sizes", "Squeeze", [(FREE, 1)], {}),
    ("type string", "Cast", [IMAGE], {"DstT": ForeignType("string")}),
    ("Truncate", "Cast", [IMAGE], {"DstT": DType.F16, "Truncate": True}),
    ("not supported on real data", "FFT", [IMAGE], {}),
    ("no translation", "ScaleAndTranslate", [IMAGE, [18, 16], [2.0, 2.0], [0.0, 1.0]], {}),
    ("scale = out / in", "ScaleAndTranslate", [IMAGE, [18, 16], [2.0, 3.0], [0.0, 0.0]], {}),
    (
        "kernel_type='box'",
        "ScaleAndTranslate",
        [IMAGE, [9, 8], [1.0, 1.0], [0.0, 0.0]],
        {"kernel_type": "box"},
    ),
    ("bad_indices_policy='IGNORE'", "GatherNd", [IMAGE, [[0]]], {"bad_indices_policy": "IGNORE"}),
]
CONTRADICTIONS = [
    ("does not take 2 inputs", "Relu", [IMAGE, IMAGE], {}),
    ("padding is missing", "Conv2D", [IMAGE, KERNEL], {"strides": (1, 1, 1, 1)}),
    ("4 positive numbers", "Conv2D", [IMAGE, KERNEL], CONV | {"strides": (1, 0, 1, 1)}),
    ("alpha must be like 0.2", "LeakyRelu", [IMAGE], {"alpha": "steep"}),
    ("does not give 9", "Conv2DBackpropInput", [[2, 7, 8, 4], KERNEL, (2, 9, 8, 5)], CONV),
    (
        "exclude each other",
        "ResizeBilinear",
        [IMAGE, [3, 3]],
        {"align_corners": True, "half_pixel_centers": True},
    ),
    ("must hold integers", "Reshape", [IMAGE, [1.5]], {}),
    ("outside an axis of size 2", "GatherV2", [IMAGE, [2], 0], {}),
    ("outside an axis of size 2", "StridedSlice", [IMAGE, [-3], [0], [1]], {"shrink_axis_mask": 1}),
    ("do not all have size 1", "Squeeze", [IMAGE], {"squeeze_dims": (0,)}),
    ("num must be between", "Unpack", [IMAGE], {"num": 2**40}),
    ("does not fit 1 operands", "Einsum", [IMAGE], {"equation": "abcd,e->a"}),
]


@pytest.mark.parametrize(("message", "op", "inputs", "attributes"), REFUSALS)
def test_refusal_says_why(message, op, inputs, attributes):
    with pytest.raises(irgraph.UnsupportedError, match=message):
        convert(op, *inputs, **attributes)


@pytest.mark.parametrize(("message", "op", "inputs", "attributes"), CONTRADICTIONS)
def test_malformed_node_is_an_error(message, op, inputs, attributes):
    with pytest.raises(irgraph.ModelError, match=message):
        convert(op, *inputs, **attributes)


@pytest.mark.parametrize("step", [-3, -1, 1, 2])
def test_strided_slice_with_free_bounds_for_every_small_case(step):
    """The bounds are i - 8 and j - 8 for free sizes i and j, so their signs are not known."""
    graph = irgraph.Graph()
    b = irgraph.Builder(graph)
    x, i, j = (graph.add_input(n, TensorType(DType.F32, [irgraph.symbol(n)])) for n in "xij")
    bounds = [b.sizes([value.shape[0] - 8]) for value in (i, j)]
    (y,) = converters.convert_node(TFNode("y", "StridedSlice"), [x, *bounds, b.constant([step])], b)
    graph.set_outputs({"y": y})
    assert "bind_size" not in graph.count_ops()
    for size, start, stop in itertools.product((1, 4), range(-6, 7), range(-6, 7)):
        data = np.arange(size, dtype=np.float32)
        (found,) = irgraph.evaluate(graph, data, np.zeros(start + 8), np.zeros(stop + 8))
        np.testing.assert_array_equal(found, data[start:stop:step])


def test_every_module_of_converters_can_be_found():
    package = import_module("irgraph.frontends.tensorflow.ops")
    assert {found.name for found in pkgutil.iter_modules(package.__path__)} == {
        *converters._MODULES
    }
