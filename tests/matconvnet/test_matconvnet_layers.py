"""MatConvNet models on every target, against an evaluation of MatConvNet's own rules."""

import json

import numpy as np
import pytest
import scipy.io

import irgraph
from irgraph import ops
from tests.support.corpus import cases, load_case
from tests.support.matconvnet import VERSIONS, dag, evaluate, write_mat
from tests.support.numerics import assert_close, check_targets

random = np.random.default_rng(0)


def weights(*shape):
    return random.normal(0, 0.5, shape).astype(np.float32)


def moments(channels, least=0.5):
    sigma = np.linspace(least, 2, channels, dtype=np.float32)
    return np.stack([weights(channels), sigma], 1)


def conv(*shape, type="conv", **settings):
    count = shape[3] if type == "conv" else shape[2] * settings.get("numGroups", 1)
    return {"type": type, "weights": [weights(*shape), weights(1, count)], **settings}


def images(channels, index=0):
    shape = [(2, 11, 14), (3, 16, 9)][index]
    return np.random.default_rng(index).normal(0, 2, (*shape, channels)).astype(np.float32)


def check(path, net, output_names, channels=4, **options):
    samples = [([x], evaluate(net, x)) for x in (images(channels, 0), images(channels, 1))]
    samples = [(x, [values[name] for name in output_names]) for x, values in samples]
    assert irgraph.load(path, **options).output_names == tuple(output_names)
    return check_targets(path, samples, **options)


SIMPLE_LAYERS = {
    "conv": conv(3, 2, 4, 5),
    "conv_settings": conv(3, 2, 4, 5, pad=(0, 1, 2, 3), stride=(2, 3), opts=["CuDNN"]),
    "conv_dilated": conv(2, 3, 4, 5, dilate=(3, 2), pad=np.uint8(2)),
    "conv_groups": conv(3, 3, 2, 6),
    "conv_one_filter": conv(3, 2, 4, 1),
    "conv_no_biases": {"type": "conv", "weights": [weights(1, 1, 4, 3), np.empty((0, 0))]},
    "conv_old_fields": {"type": "conv", "filters": weights(2, 3, 4, 2), "biases": weights(2, 1)},
    "conv_doubles": {"type": "conv", "weights": [np.float64(weights(2, 3, 4, 2)), (1, -2)]},
    "convt": conv(3, 4, 5, 4, type="convt", upsample=(2, 3), crop=(1, 0, 0, 2)),
    "convt_groups": conv(4, 3, 3, 4, type="convt", upsample=2, crop=1, numGroups=2),
    "convt_bilinear": conv(4, 4, 1, 4, type="convt", upsample=2, numGroups=4),
    "max_pool": {"type": "pool", "pool": (3, 2), "stride": 2, "pad": (0, 2, 1, 0)},
    "average_pool": {
        "type": "pool",
        "method": "avg",
        "pool": 3,
        "stride": (1, 2),
        "pad": (2, 0, 1, 1),
    },
    "relu": {"type": "relu"},
    "leaky_relu": {"type": "relu", "leak": 0.1},
    "sigmoid": {"type": "sigmoid"},
    "bnorm": {"type": "bnorm", "weights": [weights(4, 1), weights(4, 1), moments(4)]},
    "bnorm_narrow": {"type": "bnorm", "weights": [weights(4), weights(4), moments(4, 1e-5)]},
    "lrn": {"type": "lrn", "param": (3, 2, 0.3, 0.75)},
    "lrn_even": {"type": "normalize", "param": (4, 1, 0.2, 0.6)},
    "lrn_wide": {"type": "normalize", "param": (1024, 1e-3, 1, 0.5)},
    "dropout": {"type": "dropout", "rate": 0.3},
    "softmax": {"type": "softmax"},
}


@pytest.mark.parametrize("name", SIMPLE_LAYERS)
def test_simple_layer(name, tmp_path):
    net = {"layers": [conv(1, 1, 3, 4), SIMPLE_LAYERS[name], {"type": "softmaxloss"}]}
    check(write_mat(tmp_path / "net.mat", {"net": net}), net, ["layer2"], channels=3)


DAG_LAYERS = {
    "sum": ("Sum", ["a", "b", "a"]),
    **{f"concat_{dim}": ("Concat", ["a", "b"], [], {"dim": dim}) for dim in (1, 2, 3, 4)},
    "concat": ("Concat", ["b", "a", "input"]),
    "crop_to_size": ("Crop", ["a", "small"], [], {"crop": (1, 2)}),
    "crop_without_room": ("Crop", ["a", "small"], [], {"crop": (9, 0)}),
    "crop_borders": ("Crop", ["a"], [], {"crop": (1, 2, 0, 3)}),
    "scale": ("Scale", ["a"], ["gain", "offset"], {"size": (1, 1, 4, 1), "hasBias": True}),
    "scale_unbiased": ("Scale", ["a"], ["gain"], {"hasBias": False}),
    "scale_by_input": ("Scale", ["a", "b"], ["offset"]),
    "pooling": ("Pooling", ["a"], [], {"method": "avg", "poolSize": (2, 3), "pad": (1, 0)}),
    "batch_norm": ("BatchNorm", ["a"], ["gain", "offset", "moments"], {"epsilon": 1e-4}),
    "conv_transpose": ("ConvTranspose", ["a"], ["f"], {"hasBias": False, "upsample": (2, 1)}),
    "lrn": ("LRN", ["a"]),
    "softmax": ("SoftMax", ["a"]),
    "dropout": ("DropOut", ["a"], [], {"rate": 0.5, "frozen": False}),
}


@pytest.mark.parametrize("name", DAG_LAYERS)
def test_dag_layer(name, tmp_path):
    kind, inputs, *rest = DAG_LAYERS[name]
    params = {"f": weights(1, 1, 4, 4), "bias": weights(4, 1), "moments": moments(4)}
    net = dag(
        ("tested", kind, inputs, "y", *rest),
        ("first", "Conv", ["input"], "a", ["f", "bias"], {"size": (1, 1, 4, 4)}),
        ("second", "Sigmoid", ["input"], "b"),
        ("third", "Pooling", ["input"], "small", [], {"poolSize": (4, 6)}),
        params=params | {"gain": weights(1, 1, 4), "offset": weights(1, 1, 4)},
    )
    check(write_mat(tmp_path / "net.mat", net), net, ["y"], outputs="y")


CLASSIFIER = {
    "layers": [
        conv(3, 3, 3, 4, name="conv1", pad=1),
        {"type": "relu", "name": "relu1"},
        {"type": "pool", "name": "pool1", "pool": 2, "stride": 2},
        conv(2, 3, 2, 6, name="conv2"),
        conv(2, 2, 6, 2, name="fc"),
        {"type": "softmax", "name": "prob"},
    ],
    "meta": {
        "classes": {"name": ["n1", "n2"], "description": ["caf\u00e9", "\u732b"]},
        "normalization": {"averageImage": weights(2, 4, 3), "imageSize": (11, 14, 3, 10)},
    },
}

SIAMESE = dag(
    ("left", "Conv", ["input"], "l", ["f", "b"], {"pad": 1, "opts": []}),
    ("right", "Conv", ["other"], "r", ["f", "b"], {"pad": 1, "opts": []}),
    ("join", "Sum", ["l", "r"], "joined"),
    ("relu", "ReLU", ["joined"], "prediction", [], {"useShortCircuit": True, "leak": 0}),
    ("shrink", "Pooling", ["label"], "small_label", [], {"poolSize": 2}),
    ("loss", "Loss", ["prediction", "small_label"], "objective", [], {"loss": "softmaxlog"}),
    ("own", "mine.SmoothL1Loss", ["prediction", "boxes"], "box_loss"),
    ("total", "Sum", ["objective", "box_loss"], "total"),
    ("score", "mine.Overlap", ["prediction", "label"], "iou"),
    params={"f": weights(3, 3, 3, 2), "b": weights(2, 1)},
)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("under_net", [True, False])
def test_containers(version, compress, under_net, tmp_path):
    def load(net):
        variables = {"state": {"momentum": [weights(9, 9)]}} | ({"net": net} if under_net else net)
        return irgraph.load(write_mat(tmp_path / "model", variables, version, compress=compress))

    x, other = images(3), images(3)[::-1]
    graph = load(CLASSIFIER)
    assert_close(irgraph.evaluate(graph, x), [evaluate(CLASSIFIER, x)["prob"]])
    assert json.loads(json.dumps(graph.metadata)) == {
        "classes": ["n1", "n2"],
        "class_descriptions": ["caf\u00e9", "\u732b"],
        "average_image": CLASSIFIER["meta"]["normalization"]["averageImage"].tolist(),
        "image_size": [11, 14, 3, 10],
    }
    graph = load(SIAMESE)
    assert (graph.input_names, graph.output_names) == (("input", "other"), ("prediction",))
    expected = evaluate(SIAMESE, {"input": x, "other": other})["prediction"]
    assert_close(irgraph.evaluate(graph, x, other), [expected])
    assert [n.op.weight for n in graph if isinstance(n.op, ops.Constant)] == ["f", "b"]


def test_metadata_from_before_meta(tmp_path):
    older = {"classes": ["a", "b"], "normalization": {"averageImage": np.float32([[[1, 2, 3]]])}}
    path = write_mat(tmp_path / "net.mat", {"layers": CLASSIFIER["layers"], **older})
    assert irgraph.load(path).metadata == {"classes": ["a", "b"], "average_image": [1, 2, 3]}


def test_inner_outputs_come_in_the_order_asked(tmp_path):
    path = write_mat(tmp_path / "net.mat", CLASSIFIER)
    check(path, CLASSIFIER, ["prob", "pool1", "conv1"], 3, outputs=["prob", "pool1", "conv1"])


def test_an_inner_input_has_the_channels_of_its_layer(tmp_path):
    """The grouped convolution after it would also fit half as many."""
    values = evaluate(CLASSIFIER, images(3))
    graph = irgraph.load(write_mat(tmp_path / "net.mat", CLASSIFIER), inputs="pool1", outputs="fc")
    assert graph.input_names == ("pool1",)
    assert_close(irgraph.evaluate(graph, values["pool1"]), [values["fc"]])


@pytest.mark.parametrize(
    ("meta", "options", "shape"),
    [
        ({}, {}, "f32[N:batch,H:input_dim1,W:input_dim2,C:2]"),
        ({"inputSize": (8, 8, 4)}, {}, "f32[N:batch,H:input_dim1,W:input_dim2,C:4]"),
        ({}, {"inputs": "input=1,5,side,6"}, "f32[N:1,H:5,W:side,C:6]"),
    ],
)
def test_the_input_shape(meta, options, shape, tmp_path):
    net = {"layers": [{"type": "relu"}, conv(1, 1, 2, 6)], "meta": meta}
    assert str(irgraph.load(write_mat(tmp_path / "m", net), **options).inputs[0].type) == shape


def test_a_dag_layer_name_stands_for_its_output(tmp_path):
    graph = irgraph.load(write_mat(tmp_path / "net.mat", SIAMESE), outputs="right")
    assert (graph.input_names, graph.output_names) == (("other",), ("right",))


def test_repeated_layer_names_are_numbered(tmp_path):
    net = {"layers": [{"type": type, "name": "same"} for type in ("relu", "sigmoid")]}
    assert irgraph.load(write_mat(tmp_path / "net.mat", net)).output_names == ("same_2",)


def test_inspect(tmp_path):
    info = irgraph.inspect(write_mat(tmp_path / "net.mat", SIAMESE, "7.3"))
    assert (info.format, info.written_by) == ("MatConvNet DagNN", "MAT v7.3")
    assert (list(info.inputs), list(info.outputs)) == (["input", "other"], ["prediction"])
    assert (info.parameter_count, list(info.unsupported)) == (56, [])


@pytest.mark.parametrize("name", cases("matconvnet"))
def test_published_model(name):
    case = load_case(name)
    check_targets(case.model, [(case.inputs, case.expected)])
    # The recorded outputs also vouch for the evaluation that the other tests trust.
    net = scipy.io.loadmat(case.model, simplify_cells=True)["net"]
    for layer in (layer for layer in net["layers"] if "param" in layer):
        layer["param"] = (int(layer["param"][0]), *layer["param"][1:])
    assert_close([list(evaluate(net, *case.inputs).values())[-1]], case.expected)
