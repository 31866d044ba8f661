"""Every backbone of the installed KerasHub, from its file: `make test-keras-hub-backbones`.

Each is compiled from the command line, and must be right at two sizes or be refused.
"""

import re
from pathlib import Path

import keras
import pytest

import irgraph
from tests.hub.decoding import check_decoding
from tests.hub.models import families, random_model, samples_for
from tests.support.numerics import assert_close

PAGE = (Path(__file__).parents[2] / "docs" / "keras-hub.md").read_text(encoding="utf-8")
ON_CAFFE2 = ("Bert", "DistilBert", "Roberta", "EfficientNet", "ResNet", "ViT")


def listed(heading):
    """The families in the first column of the table under a heading of the manual."""
    section = PAGE.partition(f"# {heading}\n")[2].partition("\n#")[0]
    return re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE)))


@pytest.mark.parametrize("family", families())
def test_backbone(family, tmp_path, cli):
    import onnxruntime

    random_model(family).save(path := tmp_path / "m.keras")
    # Not always the model that was saved: DINOv2 derives some weights afresh.
    model = keras.saving.load_model(path)
    status, _, errors = cli("compile", path, "--target", "onnx", "-o", tmp_path / "m.onnx")
    assert (status != 0) == (family in listed("Backbones that are refused")), errors
    if status:
        assert "unexpected" not in errors
        return
    samples, graph = samples_for(model), irgraph.load(path)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    # Keras numbers an unnamed input afresh each time that it builds the model.
    names = [each.name for each in session.get_inputs()]
    runs = {
        "onnx": lambda *x: session.run(None, dict(zip(names, x, strict=True))),
        "opset 23": irgraph.compile(graph, "onnx", opset=23).run,
        "pytorch": irgraph.compile(graph, "pytorch").run,
    }
    if family in ON_CAFFE2:
        runs["caffe2"] = irgraph.compile(graph, "caffe2").run
    for name, run in runs.items():
        for inputs, expected in samples:
            assert_close(run(*inputs), expected, name)


@pytest.mark.parametrize("family", ["Qwen3_5", "Qwen3_5Moe", "RWKV7"])
def test_a_loop_over_the_length_compiles_for_one_length(family):
    model = random_model(family)
    inputs, expected = samples_for(model)[1]
    result = irgraph.compile(model, "onnx", inputs={"padding_mask": inputs[0].shape})
    assert_close(result.run(*inputs), expected)


@pytest.mark.parametrize("family", listed("A decode step with a key-value cache"))
def test_decode_step(family):
    model = random_model(family)
    graph = irgraph.load(model, kv_cache=True)
    for target, options in (("onnx", {}), ("onnx", {"opset": 23}), ("pytorch", {})):
        check_decoding(model, irgraph.compile(graph, target, **options))
