"""The moving averages of an optimiser with `use_ema`."""

import warnings

import keras
import numpy as np
import pytest
import tf_keras

import irgraph
from tests.support.keras_models import randomize
from tests.support.numerics import assert_close

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


def trained(package, optimizer, tiny=False):
    """Halfway through training. Many weights have one shape, so their order matters."""
    L = package.layers
    start, shared = package.Input((3, 4)), L.Dense(4)
    x = L.Dense(4)(shared(start))
    if not tiny:
        frozen = package.Sequential([L.Dense(4, trainable=False), L.BatchNormalization()])
        x = L.MultiHeadAttention(2, 2)(x, frozen(L.Dense(4)(start)))
        x = L.Attention(use_scale=True)([x, x])
        x = shared(L.Bidirectional(L.GRU(2, return_sequences=True, unroll=True))(x))
    model = randomize(package.Model(start, x))
    model.compile(optimizer, "mse")
    optimizer.build(model.trainable_variables)
    rng = np.random.default_rng(1)
    for variable in getattr(optimizer, "inner_optimizer", optimizer).variables:
        if "average" in getattr(variable, "path", variable.name):
            variable.assign(rng.normal(size=variable.shape).astype("float32") / 2)
    return model


def finalized(model):
    getattr(model.optimizer, "inner_optimizer", model.optimizer).finalize_variable_values(
        model.trainable_variables
    )
    return [np.array(model(X))]


def silently(source, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the optimiser also")
        return irgraph.compile(source, "onnx", **options)


@pytest.mark.filterwarnings("ignore:You are saving")
@pytest.mark.parametrize("package", [keras, tf_keras])
def test_averages_are_used_on_request(package, tmp_path):
    model = trained(package, package.optimizers.Adam(use_ema=True))
    files = [tmp_path / "m.keras", tmp_path / "m.h5"]
    for path in files:
        model.save(path)
    model.save_weights(tmp_path / "m.weights.h5")
    raw = [np.array(model(X))]
    for source in model, *files:
        with pytest.warns(UserWarning, match="give --moving-averages"):
            assert_close(irgraph.compile(source, "onnx").run(X), raw)
        count = irgraph.inspect(source).metadata["weights with moving averages"]
        assert count == len(model.trainable_variables)
    assert_close(silently(files[0], moving_averages=False).run(X), raw)
    results = [silently(source, moving_averages=True) for source in (model, *files)]
    results.append(silently(files[1], weights=tmp_path / "m.weights.h5", moving_averages=True))
    averaged = finalized(model)
    for result in results:
        assert_close(result.run(X), averaged)
    assert results[1].verify()
    silently(model)


OPTIMIZERS = {
    **{name: {} for name in ("Adadelta", "Adagrad", "Adamax", "Ftrl", "Lion", "Nadam")},
    "AdamW": {"amsgrad": True},
    "RMSprop": {"momentum": 0.5},
    "SGD": {},
}


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_each_optimizer(package, tmp_path):
    made = [getattr(package.optimizers, k)(use_ema=True, **v) for k, v in OPTIMIZERS.items()]
    schedule = package.optimizers.schedules.CosineDecay(0.1, 10)
    inner = package.optimizers.SGD(schedule, momentum=0.9, use_ema=True)
    for optimizer in *made, package.mixed_precision.LossScaleOptimizer(inner):
        model = trained(package, optimizer, tiny=True)
        model.save(tmp_path / "m.keras")
        assert_close(silently(tmp_path / "m.keras", moving_averages=True).run(X), finalized(model))


def test_averages_that_cannot_be_matched_or_are_absent(tmp_path):
    model = trained(keras, keras.optimizers.Adam(use_ema=True), tiny=True)
    model.layers[1].trainable = False
    with pytest.raises(irgraph.ModelError, match="built for other weights"):
        irgraph.load(model, moving_averages=True)
    with pytest.warns(UserWarning, match="give --moving-averages"):
        irgraph.load(model)
    with pytest.raises(irgraph.ModelError, match="holds no moving averages"):
        irgraph.load(trained(keras, keras.optimizers.Adam(), tiny=True), moving_averages=True)


def test_weights_takes_them_by_the_flag_or_the_rule(tmp_path):
    model = trained(keras, keras.optimizers.Adam(use_ema=True), tiny=True)
    model.save(tmp_path / "m.keras")
    (tmp_path / "rules.toml").write_text("version = 1\nmoving_averages = true")
    finalized(model)
    for options in {"moving_averages": True}, {"rules": tmp_path / "rules.toml"}:
        first, *_ = irgraph.export_weights(tmp_path / "m.keras", **options).tensors.values()
        assert (first.load() == model.get_weights()[0].T).all()
