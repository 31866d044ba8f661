"""Keras 3's `quantize`, and the files of quantisation-aware training."""

from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
from keras import layers, quantizers

import irgraph
from tests.support.numerics import assert_close, check_targets

FIXTURES = Path(__file__).parents[1] / "fixtures" / "quantized"
CONFIGS = {
    "int8": lambda: quantizers.Int8QuantizationConfig(),
    "int8 weights only": lambda: quantizers.Int8QuantizationConfig(activation_quantizer=None),
    "int4 by channel": lambda: quantizers.Int4QuantizationConfig(block_size=-1),
    "int4 in blocks": lambda: quantizers.Int4QuantizationConfig(block_size=4),
}


def stored_as_levels(result):
    initializers = result.model.graph.initializer
    bytes_ = onnx.TensorProto.INT8, onnx.TensorProto.UINT8
    return sum(each.data_type in bytes_ and len(each.dims) > 1 for each in initializers)


def text_model():
    keras.utils.set_random_seed(1)  # With it, no number lies at a tie between two levels.
    ids, biases = keras.Input((5,), dtype="int32"), {"bias_initializer": "random_normal"}
    words = layers.ReversibleEmbedding(11, 7, embeddings_initializer="glorot_normal")
    x = layers.Add()([words(ids), layers.Embedding(11, 7)(ids)])
    x = layers.EinsumDense("abc,cde->abed", (None, 3, 2), bias_axes="de", **biases)(x)
    x = layers.EinsumDense("...de,def->...f", 9, activation="tanh")(x)
    return keras.Model(ids, words(layers.Dense(7, **biases)(x), reverse=True))


@pytest.mark.parametrize("name", CONFIGS)
def test_quantize(name, tmp_path):
    model, ids = text_model(), np.random.default_rng(0).integers(0, 11, (3, 5), np.int32)
    model.quantize(config=CONFIGS[name]())
    samples = [([x], [np.asarray(model(x))]) for x in (ids, ids[:1])]
    model.save(tmp_path / "model.keras")
    check_targets(tmp_path / "model.keras", samples)
    check_targets(model, samples, without=("caffe2", "pytorch", "onnx"))
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(irgraph.evaluate(irgraph.load(loaded), ids), samples[0][1])
    assert stored_as_levels(irgraph.compile(model, "onnx")) >= 5


@pytest.mark.parametrize("name", CONFIGS)
def test_an_embedding_with_a_kernel_of_its_own(name, tmp_path):
    keras.utils.set_random_seed(1)
    ids, x = keras.Input((5,), dtype="int32"), np.arange(10, dtype=np.int32).reshape(2, 5)
    words = layers.ReversibleEmbedding(11, 7, tie_weights=False)
    model = keras.Model(ids, words(words(ids), reverse=True))
    model.quantize(config=CONFIGS[name]())
    model.save(path := tmp_path / "model.keras")
    for source in (path, model):
        assert_close(irgraph.evaluate(irgraph.load(source), x), [np.asarray(model(x))])
    assert "Keras" in irgraph.compile(path, "onnx").verify([x]).reference


@pytest.mark.parametrize(
    "config",
    [
        CONFIGS["int8"](),
        CONFIGS["int8 weights only"](),
        quantizers.Int4QuantizationConfig(block_size=32),
    ],
    ids=["int8", "int8 weights only", "int4"],
)
def test_attention_stays_quantised(config, tmp_path):
    keras.utils.set_random_seed(1)
    x, sample = keras.Input((3, 64)), np.random.default_rng(0).normal(size=(2, 3, 64)).astype("f4")
    attention = layers.MultiHeadAttention(2, 48, bias_initializer="random_normal", name="attention")
    model = keras.Model(x, attention(x, x, use_causal_mask=True))
    model.quantize(config=config)
    graph = irgraph.load(model)
    check_targets(graph, [([sample], [np.asarray(model(sample))])])
    assert irgraph.compile(graph, "onnx").model.ByteSize() < 2 * (4 * 64 * 96)
    model.save(tmp_path / "model.keras")  # Which Keras cannot load.
    with pytest.raises(irgraph.UnsupportedError, match=r"attention .*do not record how"):
        irgraph.load(tmp_path / "model.keras")


def test_float8(tmp_path):
    keras.utils.set_random_seed(1)
    x, biases = keras.Input((4, 6)), {"bias_initializer": "random_normal"}
    dense = layers.Dense(5, **biases)
    mixing = layers.EinsumDense("abc,cde->abde", (None, 3, 2), bias_axes="de", **biases)
    model = keras.Model(x, [dense(x), mixing(x)])
    model.quantize("float8")
    dense.inputs_scale.assign(0.003)
    dense.kernel_scale.assign(0.07)
    rng = np.random.default_rng(0)
    sample = np.float32(rng.normal(size=(5, 4, 6)) * np.logspace(-3, 1, 5)[:, None, None])
    sample[0, 0] = 0, 1, 1.0625, 1.1875, -2, 2**-10  # Ties go to even.
    samples = [([sample], list(map(np.asarray, model(sample))))]
    model.save(tmp_path / "model.keras")
    check_targets(tmp_path / "model.keras", samples)
    check_targets(model, samples, without=("caffe2", "pytorch", "onnx"))


@pytest.mark.parametrize("name", ["convolutional", "dense"])
def test_quantisation_aware_training(name):
    arrays = np.load(FIXTURES / f"{name}.npz")
    check_targets(FIXTURES / f"{name}.h5", [([arrays["x"]], [arrays["y"]])])
    result = irgraph.compile(FIXTURES / f"{name}.h5", "onnx")
    assert "QuantizeLinear" in {node.op_type for node in result.model.graph.node}
    assert name == "dense" or stored_as_levels(result) == 1


def test_a_weight_with_signed_levels_keeps_its_pair():
    graph = irgraph.parse(
        "graph(%x: f32[n,4]) { %w: f32[4,8] = constant(random, weight=fc/kernel)"
        "  %q = fake_quant(%w, scale=0.01, zero_point=0, low=-128, high=127)"
        "  %y = dense(%x, %q)  return %y }"
    )
    result, x = irgraph.compile(graph, "onnx"), np.eye(4, dtype=np.float32)
    assert "DequantizeLinear" in {node.op_type for node in result.model.graph.node}
    assert_close(result.run(x), irgraph.evaluate(graph, x))
