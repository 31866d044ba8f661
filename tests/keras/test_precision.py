"""Half-precision models, widened to float32, and the dtypes of inputs."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import irgraph
from irgraph import DType
from tests.support.keras_models import REAL_RUNTIMES, randomize
from tests.support.numerics import assert_close

X = np.random.default_rng(0).normal(size=(2, 5, 7, 3)).astype(np.float32)


def small_model(policy):
    layers = keras.layers
    x = keras.Input((5, 7, 3))
    y = layers.Conv2D(4, (2, 3), activation="tanh", dtype=policy)(x)
    y = layers.BatchNormalization(dtype=policy)(y)
    y = layers.Flatten(dtype=policy)(keras.ops.sin(y) * 0.5)
    return keras.Model(x, layers.Dense(3, dtype=policy)(y))


def with_twin(policy):
    """The model, and what a float32 model with the same weights gives."""
    model, twin = small_model(policy), randomize(small_model("float32"))
    model.set_weights(twin.get_weights())
    twin.set_weights([weight.astype(np.float32) for weight in model.get_weights()])
    return model, [np.asarray(twin(X))]


@pytest.mark.parametrize("policy", ["float16", "mixed_float16", "bfloat16", "mixed_bfloat16"])
def test_float32_is_the_model_with_the_same_weights(policy, tmp_path):
    model, expected = with_twin(policy)
    model.save(tmp_path / "m.keras")
    for target in REAL_RUNTIMES:
        result = irgraph.compile(tmp_path / "m.keras", target, precision="float32")
        assert_close(result.run(X), expected, target)
    assert result.verify().tolerance > 1e-4


@pytest.mark.parametrize("form", ["live", "m.h5", "m.ir"])
def test_bfloat16_is_read_and_widened_with_a_warning(form, tmp_path):
    model, expected = with_twin("bfloat16")
    if form == "m.h5":
        model.save(tmp_path / form)
    elif form == "m.ir":
        irgraph.save_ir(irgraph.load(model), tmp_path / form)
    with pytest.warns(UserWarning, match="computes in bfloat16"):
        result = irgraph.compile(model if form == "live" else tmp_path / form, "onnx")
    assert_close(result.run(X), expected)


def test_bfloat16_needs_no_slow_import(tmp_path):
    small_model("bfloat16").save(tmp_path / "m.keras")
    code = "import irgraph, sys; irgraph.compile(sys.argv[1], 'onnx').save(sys.argv[2])"
    code += "; assert not {'ml_dtypes', 'keras', 'onnx'} & set(sys.modules)"
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "m.keras", tmp_path / "m.onnx"], check=True
    )


@pytest.mark.parametrize("suffix", [".npz", ".pth", ".safetensors"])
def test_bfloat16_weights_are_exported(suffix, tmp_path):
    import safetensors.torch
    import torch

    model = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(1, dtype="bfloat16", use_bias=False)]
    )
    model.save(tmp_path / "m.keras")
    irgraph.export_weights(tmp_path / "m.keras", path := tmp_path / f"w{suffix}")
    read = {".npz": np.load, ".pth": torch.load, ".safetensors": safetensors.torch.load_file}
    (found,) = read[suffix](path).values()
    expected = model.get_weights()[0].astype(np.float32)
    np.testing.assert_array_equal(torch.as_tensor(found).float().ravel(), expected.ravel())


def test_bfloat16_in_a_checkpoint_and_in_constants(tmp_path):
    rng = np.random.default_rng(1)
    kernel, table = (tf.constant(rng.normal(size=s), tf.bfloat16) for s in ((3, 700), (700,)))
    module = tf.Module()
    module.kernel = tf.Variable(kernel)
    module.run = tf.function(
        lambda x: tf.tanh(x @ module.kernel) * table + 0.25, [tf.TensorSpec((None, 3), tf.bfloat16)]
    )
    tf.saved_model.save(module, tmp_path / "m", module.run)
    x = DType.BF16.convert(rng.normal(size=(2, 3)))
    expected = np.tanh(x @ kernel.numpy().astype("f")) * table.numpy().astype("f") + 0.25
    for source in (tmp_path / "m", module.run):
        result = irgraph.compile(source, "onnx", precision="float32")
        assert_close(result.run(x), [expected.astype(np.float32)])
        result.verify()


def test_bfloat16_in_the_text_form():
    graph = irgraph.parse("""graph g(%x: bf16[3]) {
        %c: bf16[3] = constant([1.001, 2, -3])
        %y = mul(%x, %c)
        return %y
    }""")
    assert irgraph.evaluate(irgraph.parse(str(graph)), [3, 1, 1.01])[0].tolist() == [3, 2, -3.03125]


def test_a_precision_that_the_target_lacks():
    with pytest.raises(irgraph.UsageError, match="source or float32, not 'float16'"):
        irgraph.pipeline("caffe2", precision="float16")


TOKEN_MODEL = """
import keras

class Tagger(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.embed = keras.layers.Embedding(9, 4)

    def call(self, ids):
        return keras.ops.take(self.embed.embeddings, ids, axis=0) + self.embed(ids // 2)

    def build(self, shape):
        self.embed.build(shape)
"""


def test_a_subclassed_model_with_token_inputs(tmp_path, cli):
    import onnxruntime

    (tmp_path / "tagger.py").write_text(TOKEN_MODEL)
    exec(TOKEN_MODEL, names := {"__name__": "tagger"})
    model, ids = names["Tagger"](), np.array([[1, 8, 3], [0, 2, 7]])
    expected = [np.asarray(model(ids))]
    model.save(tmp_path / "m.keras")
    flags = "--plugin", tmp_path / "tagger.py", "--input", "ids=int64[?,3]", "--verify"
    status, out, _ = cli(
        "compile", tmp_path / "m.keras", "-t", "onnx", "-o", tmp_path / "m.onnx", *flags
    )
    assert (status, "ids: i64[batch,3]" in out) == (0, True)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_close(session.run(None, {"ids": ids}), expected)
    for source in (model, tf.function(lambda ids: model(ids))):
        assert_close(irgraph.compile(source, "onnx", inputs={"ids": "i32[?,n]"}).run(ids), expected)


def test_a_dtype_that_contradicts_the_model():
    model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2)])
    assert irgraph.load(model, inputs="x=f32[2,C:3]").inputs[0].shape == (2, 3)
    with pytest.raises(irgraph.ModelError, match="x has the dtype float32, not int32"):
        irgraph.load(model, inputs="x=int32")
    with pytest.raises(irgraph.UsageError, match="'integer' is not a dtype"):
        irgraph.load(model, inputs="x=integer[2,3]")
