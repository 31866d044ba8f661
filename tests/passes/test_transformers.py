"""Attention, RMS normalisation and rotary embedding: raised, and written for each target."""

import numpy as np
import pytest
import tensorflow as tf

import irgraph
from tests.support.numerics import assert_close, check_targets

RNG = np.random.default_rng(0)
HEADS, SIZE = 4, 6


def weight(*shape):
    return RNG.normal(0, 0.4, shape).astype(np.float32)


def samples_of(function, *shapes):
    """Two sizes. A mask hides the end of its second row, and all of its third."""
    samples = []
    for batch, length in ((3, 5), (2, 8)):
        inputs = [3 * weight(batch, length, *shape) for shape in shapes]
        mask = np.ones((batch, length), bool)
        mask[1, -2:] = mask[2:] = False
        samples.append(([*inputs, mask], [function(*inputs, mask).numpy()]))
    return samples


def lifted(function, *shapes):
    specs = [tf.TensorSpec((None, None, *shape), name=f"x{i}") for i, shape in enumerate(shapes)]
    specs.append(tf.TensorSpec((None, None), tf.bool, "mask"))
    inputs = {spec.name: ["n", "t", *spec.shape[2:]] for spec in specs}
    return irgraph.load(tf.function(function, specs, autograph=False), inputs=inputs)


def operators(result):
    return [node.op_type for node in result.model.graph.node]


def attention(style, low=-1e9):
    def function(q, k, v, mask):
        mask = mask[:, None, None]
        if "causal" in style:
            steps = tf.range(tf.shape(q)[1])
            mask &= steps[:, None] >= steps
        if "repeated" in style:
            k, v = (tf.repeat(x[:, :, :2], 2, axis=2) for x in (k, v))
        if "grouped" in style:
            grouped = tf.reshape(q, (*tf.unstack(tf.shape(q)[:2]), 2, 2, SIZE))
            scores = tf.einsum("btkgd,bskd->bkgts", grouped, k[:, :, :2])
            weights = tf.nn.softmax(tf.where(mask[:, None], scores, low))
            return tf.einsum("bkgts,bskd->btkgd", weights, v[:, :, 2:])
        scores = tf.matmul(tf.transpose(k, (0, 2, 1, 3)), tf.transpose(q * 0.3, (0, 2, 3, 1)))
        scores = tf.transpose(scores, (0, 1, 3, 2))
        if "biased" in style:
            scores = (scores + tf.transpose(v[..., :1], (0, 2, 3, 1))) / 1.5
        if "added" in style:
            weights = tf.nn.softmax(scores + (1 - tf.cast(mask, tf.float32)) * -1e30)
        else:
            weights = tf.nn.softmax(tf.where(mask, scores, low))
        weights = tf.where(mask, weights, 0.0) if "zeroed" in style else weights
        return tf.einsum("bhts,bshd->bthd", weights, v[..., :5])

    return function


@pytest.mark.parametrize(
    "style", ["plain", "zeroed", "added", "causal zeroed biased", "repeated causal", "grouped"]
)
def test_attention(style):
    function, shapes = attention(style), [(HEADS, SIZE)] * 3
    graph, samples = lifted(function, *shapes), samples_of(function, *shapes)
    results = check_targets(graph, samples)
    assert "pytorch" not in results or "scaled_dot_product_attention" in results["pytorch"].code
    standard = irgraph.compile(graph, "onnx", opset=23)
    assert (operators(standard).count("Attention"), "Tile" in operators(standard)) == (1, False)
    for inputs, expected in samples:
        assert_close(standard.run(*inputs), expected)


@pytest.mark.parametrize("low", [-20.0, -np.inf])
def test_a_mask_that_a_kernel_would_treat_otherwise_stays(low):
    function, shapes = attention("plain", low), [(HEADS, SIZE)] * 3
    result = irgraph.compile(lifted(function, *shapes), "onnx", opset=23)
    assert "Attention" not in operators(result)


def test_the_optimiser_of_onnx_runtime_fuses_each_block():
    import onnxruntime
    from onnxruntime.transformers.optimizer import optimize_model

    width = HEADS * SIZE
    blocks = [
        [(weight(width, HEADS, SIZE), weight(HEADS, SIZE)) for _ in "qkv"]
        + [(weight(HEADS, SIZE, width), weight(width))]
        for _ in range(2)
    ]

    def norm(x):
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-3) * blocks[0][3][1] + blocks[1][3][1]

    def encoder(x, mask):
        x = norm(x)
        for *projections, (kernel, bias) in blocks:
            q, k, v = (tf.einsum("btc,chd->bthd", x, w) + b for w, b in projections)
            allowed = tf.cast(tf.cast(mask[:, None], tf.int32), tf.bool)[:, None]
            scores = tf.einsum("bthd,bshd->bhts", q * SIZE**-0.5, k)
            weights = tf.where(allowed, tf.nn.softmax(tf.where(allowed, scores, -1e9)), 0.0)
            y = tf.einsum("bhts,bshd->bthd", weights, v)
            x = norm(tf.einsum("bthd,hdc->btc", y, kernel) + bias + x)
        return x

    result = irgraph.compile(lifted(encoder, (width,)), "onnx")
    assert (operators(result).count("ReduceSum"), "Where" in operators(result)) == (1, False)
    fused = optimize_model(result.model, opt_level=0)
    assert fused.get_fused_operator_statistics()["Attention"] == 2
    session = onnxruntime.InferenceSession(fused.model.SerializeToString())
    for (x, mask), expected in samples_of(encoder, (width,)):
        assert_close(result.run(x, mask), expected)
        assert_close(session.run(None, {"x0": x, "mask": mask}), expected)


@pytest.mark.parametrize("equal_halves", [True, False])
def test_rms_norm_and_rotary_embedding(equal_halves):
    gain, rates = weight(SIZE), weight(SIZE // 2)

    def function(x, mask):
        x = x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 0.1) * gain
        angles = tf.cumsum(tf.cast(mask, tf.float32), 1)[:, :, None, None] * rates
        angles = tf.concat([angles, angles if equal_halves else 2 * angles], -1)
        first, second = tf.split(x, 2, -1)
        return x * tf.cos(angles) + tf.concat([-second, first], -1) * tf.sin(angles)

    graph, samples = lifted(function, (HEADS, SIZE)), samples_of(function, (HEADS, SIZE))
    check_targets(graph, samples)
    standard = irgraph.compile(graph, "onnx", opset=23)
    assert "RMSNormalization" in operators(standard)
    assert ("RotaryEmbedding" in operators(standard)) == equal_halves
    for inputs, expected in samples:
        assert_close(standard.run(*inputs), expected)
