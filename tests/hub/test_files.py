"""KerasHub's files and presets, compiled as a user would."""

import json
import zipfile

import keras
import keras_hub
import numpy as np
import pytest

import irgraph
from tests.hub.models import backbone, flat, inputs_for, random_model, samples_for
from tests.support.keras_models import randomize
from tests.support.numerics import assert_close, check_targets


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    model = random_model("Bert", num_layers=1)
    model.save(path := tmp_path_factory.mktemp("bert") / "bert.keras")
    return model, path


def edited(path, folder, change):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_an_encoder_from_the_command_line(bert, tmp_path, cli):
    import onnxruntime

    model, path = bert
    status, out, _ = cli("compile", path, "-t", "onnx", "-o", tmp_path / "m.onnx", "--verify")
    assert (status, "token_ids: i32[batch,sequence]" in out, "warning" in out) == (0, True, False)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    names = [each.name for each in session.get_inputs()]
    assert names == [each.name for each in model.inputs]
    for inputs, expected in samples_for(model):
        assert_close(session.run(None, dict(zip(names, inputs, strict=True))), expected)


def test_an_unnamed_input_has_one_name(tmp_path):
    random_model("ResNet").save(tmp_path / "m.keras")
    before = keras.layers.Dense(1).name
    assert {irgraph.load(tmp_path / "m.keras").input_names for _ in "ab"} == {("input_layer",)}
    assert keras.layers.Dense(1).name not in (before, "dense")


def test_an_encoder_on_every_target(bert):
    check_targets(bert[1], samples_for(bert[0]))


def test_one_shape_serves_the_ids_and_their_mask(bert):
    graph = irgraph.load(bert[1], inputs="token_ids=1,9", outputs="pooled_output")
    assert [value.shape for value in graph.inputs] == [(1, 9)] * 3


def test_a_cut_keeps_only_the_inputs_that_it_needs(bert):
    graph = irgraph.load(bert[0], inputs="embeddings_layer_norm=?,sequence,24")
    assert graph.input_names == ("embeddings_layer_norm", "padding_mask")


@pytest.mark.parametrize("is_opened", [False, True])
def test_a_head_of_the_user_on_a_backbone(bert, is_opened, tmp_path):
    inputs = bert[0].input
    pooled = (bert[0].output if is_opened else bert[0](inputs))["pooled_output"]
    model = keras.Model(inputs, keras.layers.Dense(3)(pooled))
    model.save(tmp_path / "m.keras")
    inputs, expected = samples_for(model)[1]
    assert_close(irgraph.compile(tmp_path / "m.keras", "onnx").run(*inputs), expected)


def test_a_file_of_keras_nlp(bert, tmp_path):
    old = {"module": "keras_nlp.models.bert.bert_backbone", "registered_name": "keras_nlp>Bert"}
    inputs, expected = samples_for(bert[0])[0]
    graph = irgraph.load(edited(bert[1], tmp_path, lambda config: config.update(old)))
    assert_close(irgraph.evaluate(graph, *inputs), expected)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"class_name": "Lambda", "module": "keras.layers", "config": {}}, "never run"),
        ({"class_name": "Counter", "module": "collections", "config": {}}, "never run"),
        ({"class_name": "BertTokenizer", "module": "keras_hub", "config": {}}, "exports no layer"),
        ({"class_name": "function", "module": "keras_hub", "config": "upload_preset"}, "no layer"),
        ("keras_hub>upload_preset", "exports no layer"),
        ({"class_name": "DTypePolicyMap", "config": {"policy_map": {"(a+)+": 0}}}, "never run"),
    ],
)
def test_a_config_may_name_only_layers_and_models(bert, tmp_path, entry, message):
    folder = edited(bert[1], tmp_path, lambda config: config["config"].update(dropout=entry))
    with pytest.raises(irgraph.UnsupportedError, match=message):
        irgraph.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"num_layers": 2}, "cannot fit the weights"), ({"hidden_dim": "x"}, "cannot build")],
)
def test_a_config_that_does_not_fit(bert, tmp_path, change, message):
    with pytest.raises(irgraph.ModelError, match=message):
        irgraph.load(edited(bert[1], tmp_path, lambda config: config["config"].update(change)))


def test_an_argument_that_keras_hub_would_ignore(bert, tmp_path):
    with pytest.warns(UserWarning, match="does not know depth"):
        irgraph.inspect(edited(bert[1], tmp_path, lambda config: config["config"].update(depth=2)))


def test_a_tokenizer_is_never_dropped_in_silence(bert, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "word"]
    tokenizer = keras_hub.models.BertTokenizer(vocabulary=words)
    preprocessor = keras_hub.models.BertTextClassifierPreprocessor(tokenizer)
    task = keras_hub.models.BertTextClassifier(bert[0], 3, preprocessor)
    randomize(task.output_dense).trainable = True
    task.save_to_preset(tmp_path)
    inputs, expected = samples_for(task)[0]
    for source in (tmp_path, task):
        with pytest.warns(
            UserWarning, match="takes token ids.*padding_mask, segment_ids, token_ids"
        ):
            graph = irgraph.load(source)
        assert_close(irgraph.evaluate(graph, *inputs), expected)
    (tmp_path / "task.weights.h5").unlink()
    with pytest.raises(irgraph.ModelError, match=r"task\.weights\.h5.* is missing"):
        irgraph.load(tmp_path)


def test_image_conversion_is_compiled_in(tmp_path):
    converter = keras_hub.layers.DenseNetImageConverter(
        image_size=(12, 16), scale=[0.01, 0.02, 0.03], offset=[-1.0, 0.5, -2.0]
    )
    preprocessor = keras_hub.models.DenseNetImageClassifierPreprocessor(converter)
    small = backbone("DenseNet", stackwise_num_repeats=[1])
    task = keras_hub.models.DenseNetImageClassifier(small, 4, preprocessor)
    randomize(task).save(tmp_path / "m.keras")
    rng = np.random.default_rng(0)
    images = [rng.uniform(0, 255, shape).astype("f") for shape in ((2, 21, 19, 3), (1, 9, 30, 3))]
    samples = [([x], flat(task(preprocessor(x)))) for x in images]
    results = check_targets(tmp_path / "m.keras", samples)
    assert results["onnx"].graph.output_names == ("predictions",)
    assert not results["onnx"].verify(images[0]).warnings


def test_a_model_of_the_user_with_layers_of_keras_hub(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    x = keras_hub.layers.TokenAndPositionEmbedding(9, 16, 8, mask_zero=True)(ids)
    x = keras.layers.Lambda(lambda x: x * 2)(keras_hub.layers.TransformerDecoder(6, 2)(x))
    model = randomize(keras.Model(ids, x))
    model.save(tmp_path / "m.keras")
    check_targets(tmp_path / "m.keras", samples_for(model), without=("caffe2", "pytorch"))


def test_bfloat16_shards_compute_in_float32(tmp_path):
    model, twin = (
        backbone("Llama", num_layers=1, dtype="bfloat16"),
        random_model("Llama", num_layers=1),
    )
    model.set_weights(twin.get_weights())
    twin.set_weights([weight.astype(np.float32) for weight in model.get_weights()])
    model.save_to_preset(tmp_path, max_shard_size=4e-6)
    assert (tmp_path / "model.weights.json").exists()
    inputs = inputs_for(twin, 0)
    assert_close(irgraph.compile(tmp_path, "onnx").run(inputs), flat(twin(inputs)))


def test_the_warning_names_the_layers_whose_dropout_is_lost(bert):
    with pytest.warns(UserWarning, match="when training=True: .*transformer_layer_0"):
        irgraph.compile(bert[1], "pytorch")


@pytest.mark.filterwarnings("ignore:Layer .* does not have a `quantize`")
@pytest.mark.parametrize(("family", "mode"), [("Bert", "int8"), ("Llama", "int4")])
def test_a_quantised_backbone_stays_so(family, mode, tmp_path):
    model = random_model(family, num_layers=1, hidden_dim=128, intermediate_dim=256)
    float_bytes = 4 * model.count_params()
    model.quantize(mode)
    model.save(path := tmp_path / "model.keras")
    result = irgraph.compile(path, "onnx")
    assert "Keras" in result.verify(samples_for(model)[0][0]).reference
    assert result.model.ByteSize() < 0.4 * float_bytes
