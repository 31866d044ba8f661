"""The three ports of examples/ports, each judged by its outputs."""

import re
import runpy
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import irgraph
from irgraph.cli import main
from tests.support import chainer, matconvnet
from tests.support.numerics import assert_close
from tests.support.zoo import ZOO

EXAMPLES = Path(__file__).parents[2] / "examples" / "ports"


def weights_command(*words):
    with pytest.raises(SystemExit) as stop:
        main(["weights", *map(str, words)])
    assert stop.value.code == 0


def channels_first(images):
    return torch.from_numpy(images.transpose(0, 3, 1, 2).copy())


@pytest.mark.parametrize("name", ["deeplab", "efficientnetv2_s", "vgg_face"])
def test_rules_are_short(name):
    assert len((EXAMPLES / f"{name}.toml").read_text().splitlines()) <= 40


CHAINER_SCRIPT = """
import chainer, numpy as np
from chainercv.links import DeepLabV3plusXception65

body, head = {"bn_kwargs": {"eps": 1e-3}}, {"bn_kwargs": {"eps": 1e-5}}
for classes in 151, 150:
    model = DeepLabV3plusXception65(
        classes, extractor_kwargs=body, aspp_kwargs=head, decoder_kwargs=head
    )
    if classes == 150:
        chainer.serializers.save_npz("like.npz", model, compression=False)
    chainer.serializers.load_npz(f"{classes}.npz", model)
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        np.save(f"{classes}.npy", model(np.load("image.npy")).array)
"""


def test_deeplab_in_chainercv(tmp_path):
    """With the rules as they stand, and with the line for ADE20K."""
    from tests.support import deeplab

    graph_def = deeplab.frozen_graph(classes=151, crop=33)
    source, plain, ade20k = tmp_path / "frozen.pb", EXAMPLES / "deeplab.toml", tmp_path / "ade.toml"
    source.write_bytes(graph_def.SerializeToString())
    ade20k.write_text(plain.read_text().replace("# select =", "select ="))
    weights_command(source, "--to", "chainer", "--rules", plain, "-o", tmp_path / "151.npz")
    weights_command(source, "--to", "chainer", "--rules", ade20k, "-o", tmp_path / "150.npz")

    names = (deeplab.NORMALISED, deeplab.LOGITS)
    [(image, logits)] = deeplab.run(graph_def, [deeplab.sample_image(33, 105)], names)
    np.save(tmp_path / "image.npy", image.transpose(0, 3, 1, 2))
    subprocess.run([*chainer.interpreter(), "-c", CHAINER_SCRIPT], check=True, cwd=tmp_path)
    found = [np.load(tmp_path / f"{classes}.npy").transpose(0, 2, 3, 1) for classes in (151, 150)]
    assert_close(found, [logits, logits[..., 1:]])
    table = irgraph.export_weights(source, to="chainer", rules=ade20k, like=tmp_path / "like.npz")
    assert len(table.rows) == 878


def automl_names(graph):
    """The weights of Keras's EfficientNetV2S, under the names of the published checkpoint."""
    blocks, counts, scopes, tensors = {}, Counter(), {}, {}
    for node in graph:
        if not (isinstance(node.op, irgraph.ops.Constant) and node.op.weight):
            continue
        layer, leaf = node.op.weight.rsplit("/", 1)
        if layer not in scopes:
            part = layer.partition("_")[0]
            scope = {"stem": "stem", "top": "head", "predictions": "head"}.get(part)
            scope = scope or f"blocks_{blocks.setdefault(part, len(blocks))}"
            kinds = {"bn": "tpu_batch_normalization", "dwconv2": "depthwise_conv2d"}
            kind = (kinds | {"predictions": "dense"}).get(layer.rpartition("_")[2], "conv2d")
            base = f"{scope}/se/{kind}" if "_se_" in layer else f"{scope}/{kind}"
            scopes[layer] = f"{base}_{counts[base]}" if counts[base] else base
            counts[base] += 1
        leaf = "depthwise_kernel" if "depthwise" in scopes[layer] else leaf
        # The first constant of a name is the tensor as it is stored.
        tensors.setdefault(f"efficientnetv2-s/{scopes[layer]}/{leaf}", node.op.data.load())
    return {
        name: array.swapaxes(2, 3) if "depthwise" in name and array.shape[2] == 1 else array
        for name, array in tensors.items()
    }


def test_efficientnet_checkpoint(tmp_path):
    import tensorflow as tf

    model = ZOO["EfficientNetV2S"]
    real = automl_names(irgraph.load(model.keras()))
    assert real["efficientnetv2-s/blocks_39/depthwise_conv2d/depthwise_kernel"].shape == (
        3,
        3,
        1536,
        1,
    )
    stored = real | {f"{name}/ExponentialMovingAverage": -array for name, array in real.items()}
    stored["global_step"] = np.int64(7)
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "model"),
        tensor_names=list(stored),
        shape_and_slices=[""] * len(stored),
        tensors=list(stored.values()),
    )
    rules = EXAMPLES / "efficientnetv2_s.toml"
    weights_command(tmp_path / "model", "--rules", rules, "-o", tmp_path / "w.pth")

    module = runpy.run_path(EXAMPLES / "efficientnetv2.py")["EfficientNetV2S"]().eval()
    module.load_state_dict(torch.load(tmp_path / "w.pth", weights_only=True), strict=True)
    [images], [logits] = model.sample()
    with torch.no_grad():
        assert_close([module(channels_first(images[:1] / 128 - 1)).numpy()], [logits[:1]])


def vgg_face(widths, hidden, classes):
    random = np.random.default_rng(0)
    layers, channels = [], 3

    def conv(name, size, outputs, pad=0):
        nonlocal channels
        shape = (size, size, channels, outputs)
        filters = (
            random.standard_normal(shape, np.float32) * np.float32(2 / np.prod(shape[:3])) ** 0.5
        )
        weights, channels = [filters, random.standard_normal((outputs, 1), np.float32)], outputs
        layers.append({"type": "conv", "name": name, "weights": weights, "pad": pad})
        if name != "fc8":
            layers.append({"type": "relu", "name": re.sub("conv|fc", "relu", name)})

    for stage, (depth, width) in enumerate(zip((2, 2, 3, 3, 3), widths, strict=True), start=1):
        for layer in range(1, depth + 1):
            conv(f"conv{stage}_{layer}", 3, width, pad=1)
        layers.append({"type": "pool", "name": f"pool{stage}", "pool": (2, 2), "stride": 2})
    conv("fc6", 7, hidden)
    conv("fc7", 1, hidden)
    conv("fc8", 1, classes)
    layers.append({"type": "softmax", "name": "prob"})
    assert len(layers) == 37
    return {"layers": layers}


@pytest.mark.parametrize("way", ["weights", "port"])
def test_vgg_face(tmp_path, way):
    sizes = (4, 6, 8, 10, 10), 32, 26  # Narrower than the real one, which has 145 M weights.
    net, example = vgg_face(*sizes), runpy.run_path(EXAMPLES / "vgg_face.py")
    source = matconvnet.write_mat(tmp_path / "vgg-face.mat", net)
    module = example["VGGFace"](*sizes).eval()
    if way == "port":
        assert example["port"](source, module).mapping["fc6"] == "fc6"
    else:
        weights_command(source, "--rules", EXAMPLES / "vgg_face.toml", "-o", tmp_path / "w.pth")
        module.load_state_dict(torch.load(tmp_path / "w.pth", weights_only=True), strict=True)

    images = 50 * np.random.default_rng(1).standard_normal((2, 224, 224, 3), np.float32)
    expected = matconvnet.evaluate(net, images)
    with torch.no_grad():
        logits, pools = module(channels_first(images))
    assert_close([logits.numpy()], [expected["fc8"][:, 0, 0]])
    found = [pool.permute(0, 2, 3, 1).numpy() for pool in pools]
    assert_close(found, [expected[f"pool{stage}"] for stage in range(1, 6)])
