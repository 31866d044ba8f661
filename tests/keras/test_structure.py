"""Nesting, sharing, masks, precision, and the choice of inputs and outputs."""

import keras
import numpy as np
import pytest
import tf_keras

import irgraph
from irgraph import ops
from tests.support.keras_models import (
    REAL_RUNTIMES,
    check_model,
    predict,
    random_inputs,
    randomize,
    save,
)
from tests.support.numerics import assert_close, check_targets

both_versions = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])


def block(k, name, frozen=False):
    x = k.Input((5,))
    y = k.layers.BatchNormalization(name="first")(k.layers.Dense(5, name="dense")(x))
    y = k.layers.Dense(5, name="last", trainable=not frozen)(y)
    return k.Model(x, k.layers.BatchNormalization(name="second")(y), name=name)


def nested(k):
    inner = k.Sequential([block(k, "a", frozen=True), k.layers.Dense(5, name="middle")], name="b")
    x = k.Input((5,), name="x")
    return k.Model(x, k.layers.Dense(2, name="head")(inner(x)))


def frozen_base(k):
    base = block(k, "base")
    base.trainable = False
    return k.Sequential([k.Input((5,)), base, k.layers.Dense(2)])


def partly_thawed_base(k):
    model = frozen_base(k)
    model.get_layer("base").get_layer("last").trainable = True
    return model


def siamese(k):
    tower, shared = block(k, "tower"), k.layers.Dense(5, name="shared")
    left, right = k.Input((5,), name="z_left"), k.Input((5,), name="a_right")
    tower(k.Input((5,)))  # A call that belongs to no model.
    first, second = tower(shared(shared(left))), tower(right)
    return k.Model([left, right], [k.layers.Subtract(name="gap")([first, second]), second])


def shared_across_models(k):
    shared = k.layers.Dense(5, name="shared")
    towers = []
    for name in "ab":
        x = k.Input((5,))
        towers.append(k.Model(x, k.layers.Dense(5, name=f"own_{name}")(shared(x)), name=name))
    x = k.Input((5,))
    return k.Model(x, shared(towers[1](towers[0](x))))


def nested_with_several_outputs(k):
    a, b = k.Input((5,)), k.Input((3,))
    inner = k.Model([a, b], [k.layers.Dense(2)(b), k.layers.Dense(4)(a)], name="inner")
    x, y = k.Input((3,)), k.Input((5,))
    first, second = inner([y, x])
    return k.Model([x, y], [second, k.layers.Concatenate()([first, second])])


def dicts(k):
    inputs = {"b": k.Input((5,), name="b"), "a": k.Input((3,), name="a")}
    joined = k.layers.Concatenate()([inputs["b"], inputs["a"]])
    return k.Model(inputs, {"y": k.layers.Dense(2)(joined), "x": k.layers.Dense(3)(joined)})


def built_late(k):
    model = k.Sequential([k.layers.Dense(3), k.layers.Dense(2)])
    model.build((None, 5))
    return model


def layers_as_activations(k):
    return k.Sequential(
        [
            k.Input((5,)),
            k.layers.Dense(4, activation=k.layers.LeakyReLU(0.1)),
            k.layers.Dense(3, activation=k.layers.PReLU()),
        ]
    )


def spectral(k):
    wrapped = k.layers.SpectralNormalization(k.layers.Conv1D(3, 2))
    return k.Sequential([k.Input((5, 2)), k.Sequential([wrapped, k.layers.Dense(2)])])


def sequence_layers_in_one_list_of_weights(k):
    layers = k.layers
    x = k.Input((4, 5))
    y = layers.TimeDistributed(block(k, "step", frozen=True))(x)
    y = layers.Bidirectional(layers.GRU(3, return_sequences=True, use_bias=False))(y)
    y = layers.MultiHeadAttention(2, 3, trainable=False)(y, y)
    y = layers.BatchNormalization()(layers.Attention(use_scale=True)([y, y]))
    y = layers.RNN([layers.LSTMCell(3), layers.SimpleRNNCell(2)])(y)
    return k.Sequential([k.Input((4, 5)), k.Model(x, y)])


def masks_into_and_out_of_nested_models(k):
    ids, steps = k.Input((None,), dtype="int32"), k.Input((None, 3))
    embed = k.Model(ids, k.layers.Embedding(5, 3, mask_zero=True)(ids), name="embed")
    pool = k.Model(steps, k.layers.GlobalAveragePooling1D()(steps), name="pool")
    x = k.Input((None,), dtype="int32")
    return k.Model(x, pool(embed(x)))


def part_of_another_model(k):
    x = k.Input((5,))
    middle = k.layers.Dense(4)(x)
    return k.Model(middle, k.layers.Dense(2)(middle))


STRUCTURES = [
    sequence_layers_in_one_list_of_weights,
    masks_into_and_out_of_nested_models,
    part_of_another_model,
    nested,
    frozen_base,
    partly_thawed_base,
    siamese,
    shared_across_models,
    nested_with_several_outputs,
    dicts,
    built_late,
    layers_as_activations,
    spectral,
]


@both_versions
@pytest.mark.parametrize("build", STRUCTURES)
def test_structures(k, build):
    check_model(build(k), without=REAL_RUNTIMES if k is tf_keras else ())


@both_versions
def test_names_and_order_are_the_models(k, tmp_path):
    for model, inputs, outputs in (
        (siamese(k), ("z_left", "a_right"), ("gap", "tower")),
        (dicts(k), ("a", "b"), ("x", "y")),
    ):
        for source in (model, save(model, tmp_path / "m.keras")):
            graph = irgraph.load(source)
            assert (graph.input_names, graph.output_names) == (inputs, outputs)


def test_values_and_weights_keep_their_names_and_shared_weights_are_one(tmp_path):
    graph = irgraph.load(save(siamese(keras), tmp_path / "m.keras"))
    names = {node.result.name for node in graph}
    assert {"shared", "shared@1", "tower/dense", "tower@1/dense"} <= names
    constants = [node.op for node in graph if isinstance(node.op, ops.Constant)]
    assert len({op.data for op in constants if op.weight == "tower/dense/kernel"}) == 1
    assert graph.count_ops()["batch_norm"] == 4


@both_versions
def test_a_live_subclass_that_only_trains_differently_is_not_traced(k):
    class Trainer(k.Model):
        def train_step(self, data):
            raise NotImplementedError

    x = k.Input((5,))
    model = Trainer(x, k.layers.Dense(2)(x))
    assert irgraph.inspect(model).format == "live Keras model"
    check_model(model, files=[], without=REAL_RUNTIMES)


def test_a_live_model_is_copied_and_not_changed():
    model = randomize(nested(keras))
    inputs = random_inputs(model)
    expected, config = predict(model, inputs), model.to_json()
    graph = irgraph.load(model)
    assert model.to_json() == config
    assert_close(predict(model, inputs), expected, tolerance=0)
    randomize(model, seed=1)
    assert_close(irgraph.evaluate(graph, *inputs), expected)


def masked_merge(k, kind, both=True, **options):
    ids = [k.Input((6,), dtype="int32") for _ in range(2)]
    first = k.layers.Embedding(5, 3, mask_zero=True)(ids[0])
    second = k.layers.Dense(3)(k.layers.Embedding(5, 3, mask_zero=both)(ids[1]))
    merged = getattr(k.layers, kind)(**options)([first, second])
    return k.Model(ids, [merged, k.layers.GlobalAveragePooling1D()(merged)])


@both_versions
@pytest.mark.parametrize("both", [True, False])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("Add", {}), ("Multiply", {}), ("Maximum", {}), ("Concatenate", {})],
)
def test_masks_through_merges(k, kind, options, both):
    check_model(masked_merge(k, kind, both, **options), without=REAL_RUNTIMES if both else ())


@both_versions
def test_masks_pass_some_layers_and_not_others(k):
    x = k.Input((4, 3))
    masked = k.layers.Masking(1.0)(x)
    inner = k.Sequential([k.layers.LayerNormalization(), k.layers.Dropout(0.1)])
    branches = [inner(masked), k.layers.Conv1D(2, 1)(masked), k.layers.Reshape((4, 3))(masked)]
    branches.append(k.layers.Concatenate(axis=1)([masked, branches[0]]))
    model = k.Model(x, [k.layers.GlobalAveragePooling1D()(branch) for branch in branches])
    [data] = random_inputs(model)
    data[0, 1] = data[1, 3] = 1
    check_model(model, [[data]])


@both_versions
def test_softmax_with_a_mask(k):
    x, mask = k.Input((3, 4)), k.Input((3, 4), dtype="bool")
    model = k.Model([x, mask], k.layers.Softmax()(x, mask=mask))
    data, kept = random_inputs(model)
    kept[0, 0] = False
    check_model(model, [[data, kept]])


@both_versions
def test_mixed_precision_keeps_its_casts(k, tmp_path):
    mixed = {"dtype": "mixed_float16"}
    layers = [k.layers.Conv1D(4, 2, **mixed), k.layers.BatchNormalization(**mixed)]
    model = randomize(k.Sequential([k.Input((5, 3)), *layers, k.layers.Dense(2, dtype="float32")]))
    inputs = random_inputs(model)
    for source in (model, save(model, tmp_path / "m.keras"), save(model, tmp_path / "m.h5")):
        graph = irgraph.load(source)
        dtypes = {node.op.mnemonic: str(node.result.dtype) for node in graph}
        assert (dtypes["conv"], dtypes["batch_norm"], dtypes["dense"]) == ("f16", "f32", "f32")
        # Two roundings to float16, which has eleven bits.
        results = [irgraph.compile(graph, target).run(*inputs) for target in ("onnx", "pytorch")]
        for outputs in (irgraph.evaluate(graph, *inputs), *results):
            assert_close(outputs, predict(model, inputs), tolerance=2**-9)


@both_versions
def test_center_crop_of_a_free_size_crops_or_enlarges(k):
    model = k.Sequential([k.Input((None, None, 2)), k.layers.CenterCrop(6, 5)])
    numbers = np.random.default_rng(0)
    sizes = (9, 12), (6, 5), (5, 11), (8, 4), (3, 2)
    images = [numbers.normal(size=(2, *size, 2)).astype("f") for size in sizes]
    check_targets(model, [([x], [model(x)]) for x in images])


def test_lora_is_merged():
    layers, ids = keras.layers, keras.Input((5,), dtype="int32")
    x = layers.ReversibleEmbedding(5, 4, tie_weights=False)(ids)
    x = layers.Conv1D(4, 2)(layers.TimeDistributed(layers.Dense(3))(x))
    x = layers.GroupQueryAttention(3, 4, 2)(layers.MultiHeadAttention(2, 3)(x, x), x)
    model = keras.Model(ids, layers.Dense(2)(x))
    for layer in model._flatten_layers():
        if hasattr(layer, "enable_lora") and layer.name != "key":
            layer.enable_lora(2, lora_alpha=3)
    check_model(model, files=[".keras"])


def test_training_pinned_in_keras2():
    x = tf_keras.Input((4, 3))
    check_model(tf_keras.Model(x, tf_keras.layers.BatchNormalization()(x, training=True)))
    random = tf_keras.Sequential([tf_keras.layers.Dropout(0.5, name="drop")], name="inner")
    with pytest.raises(irgraph.UnsupportedError, match=r"inner/drop .*training=True"):
        irgraph.load(tf_keras.Model(x, random(x, training=True)))


@both_versions
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("IntegerLookup", {"mask_token": 0}),
        ("IntegerLookup", {"output_mode": "tf_idf"}),
        ("Discretization", {"num_bins": 3}),
    ],
)
def test_adapted_layers(k, kind, options):
    layer = getattr(k.layers, kind)(**options)
    layer.adapt(np.array([[1, 7, 3, 3], [3, 4, 4, 9], [3, 2, 7, 7]]))
    x = k.Input((6,), dtype="int64")
    check_model(k.Model(x, layer(x)), files=[".keras"], seed=None)


def test_pipeline():
    stages = [keras.layers.Rescaling(2.0), keras.layers.RandomFlip(), keras.layers.Normalization()]
    x = keras.Input((4, 5, 3))
    check_model(keras.Model(x, keras.layers.Pipeline(stages)(x)), files=[".keras"])


def test_layers_of_keras_applications():
    from keras.src.applications import convnext, inception_resnet_v2

    x = keras.Input((4, 3))
    branch = convnext.StochasticDepth(0.1)(convnext.LayerScale(0.5, 3)(x))
    check_model(keras.Model(x, inception_resnet_v2.CustomScaleLayer(0.2)([x, branch])))


class TestCutting:
    @pytest.fixture(scope="class")
    def model(self):
        return randomize(nested(keras))

    def test_at_layers_inside_nested_models(self, model):
        inner = model.get_layer("b").get_layer("a")
        [x] = random_inputs(model)
        graph = irgraph.load(model, inputs="b/a/first", outputs=["second", "b/a/last"])
        last = inner.get_layer("last")(x)
        assert (graph.input_names, graph.output_names) == (("b/a/first",), ("second", "b/a/last"))
        assert_close(irgraph.evaluate(graph, x), [inner.get_layer("second")(last), last])

    def test_sizes_can_be_fixed_or_named(self):
        model = keras.Sequential(
            [keras.Input((None, None, 2), name="x"), keras.layers.Conv2D(1, 3)]
        )
        [x] = irgraph.load(model, inputs="x=1,side,side,?").inputs
        assert x.shape == (1, irgraph.symbol("side"), irgraph.symbol("side"), 2)

    def test_inputs_follow_the_flags_and_unneeded_ones_go(self):
        model = siamese(keras)
        assert irgraph.load(model, inputs="a_right").input_names == ("a_right", "z_left")
        assert irgraph.load(model, outputs="tower@1").input_names == ("a_right",)

    def test_a_constant_serves_the_whole_batch(self):
        model = randomize(dicts(keras))
        _, b = random_inputs(model)
        graph = irgraph.load(model, consts={"a": [1, 2, 3.5]})
        a = np.tile(np.float32([1, 2, 3.5]), (len(b), 1))
        assert_close(irgraph.evaluate(graph, b), predict(model, [a, b]))

    def test_unsupported_layers_can_be_cut_off(self):
        text = keras.Input((1,), dtype="string", name="text")
        ids = keras.layers.Hashing(5, name="hash")(text)
        table = keras.layers.Embedding(5, 2)
        graph = irgraph.load(keras.Model(text, table(ids)), inputs="hash=?,1")
        assert_close(irgraph.evaluate(graph, np.array([[3]])), [table(np.array([[3]]))])

    @pytest.mark.parametrize(
        ("options", "error", "message"),
        [
            ({"outputs": "haed"}, irgraph.UsageError, "did you mean head"),
            ({"outputs": "head:1"}, irgraph.ModelError, "has no output 1"),
            ({"inputs": "x=1,7"}, irgraph.ModelError, "fixed size 5"),
            ({"consts": {"x": "five"}}, irgraph.UsageError, "not of type f32"),
            ({"consts": {"x": [1, 2]}}, irgraph.UsageError, "has the shape"),
            ({"inputs": "x", "consts": {"x": 1}}, irgraph.UsageError, "selected twice"),
            ({"signature": "serve"}, irgraph.UsageError, "does not apply"),
        ],
    )
    def test_wrong_choices(self, model, options, error, message):
        with pytest.raises(error, match=message):
            irgraph.load(model, **options)
