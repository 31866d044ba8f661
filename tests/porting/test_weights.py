"""Keras models whose exported weights must give Keras's numbers in hand-written modules."""

import subprocess

import keras
import numpy as np
import pytest
import tf_keras
import torch
from torch import nn

import irgraph
from irgraph.porting import PortError
from tests.support import chainer
from tests.support.keras_models import predict, random_inputs, randomize
from tests.support.numerics import assert_close


def chain(library, shape, build, dtype="float32"):
    layers = [library.Input(shape, dtype=dtype), *build(library.layers)]
    return randomize(library.Sequential(layers))


def check(table, module, model):
    """The module's own names do not matter: the layers are in one order in both."""
    names = [name for name in module.state_dict() if not name.endswith("num_batches_tracked")]
    rows = [row for row in table.rows if not row.target.endswith("num_batches_tracked")]
    assert [name.split(".")[-1] for name in names] == [row.target.split(".")[-1] for row in rows]
    tensors = (torch.from_numpy(row.tensor.load().copy()) for row in rows)
    module.load_state_dict(dict(zip(names, tensors, strict=True)))
    [x] = random_inputs(model)
    is_image = x.ndim > 3 or isinstance(module[0], nn.Conv1d)
    with torch.no_grad():
        y = module.eval()(torch.from_numpy(np.moveaxis(x, -1, 1) if is_image else x))
    assert_close([y.movedim(1, -1).numpy() if y.ndim > 3 else y.numpy()], predict(model, [x]))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def convolutions(layers):
    return [
        layers.Conv2D(4, (3, 2), activation="relu"),
        # Keras 3 stores no names, so three vectors would be ambiguous without the graph.
        layers.BatchNormalization(scale=layers is keras.layers),
        layers.DepthwiseConv2D((2, 3), depth_multiplier=2),
        layers.SeparableConv2D(5, (1, 2), depth_multiplier=2),
        layers.Conv2DTranspose(3, (2, 3), strides=2),
    ]


def torch_convolutions():
    return [
        *(nn.Conv2d(3, 4, (3, 2)), nn.ReLU(), nn.BatchNorm2d(4, 1e-3)),
        nn.Conv2d(4, 8, (2, 3), groups=4),
        *(nn.Conv2d(8, 16, (1, 2), groups=8, bias=False), nn.Conv2d(16, 5, 1)),
        nn.ConvTranspose2d(5, 3, (2, 3), 2),
    ]


def steps():
    return Apply(lambda result: result[0])


def recurrent(layers):
    kinds = layers.GRU, layers.LSTM, layers.SimpleRNN
    cells = [kind(units, return_sequences=True) for units, kind in enumerate(kinds, start=5)]
    return [layers.Embedding(9, 4), *cells, layers.LayerNormalization(), layers.Dense(3)]


def torch_recurrent():
    cells = [
        kind(n, n + 1, batch_first=True) for n, kind in enumerate((nn.GRU, nn.LSTM, nn.RNN), 4)
    ]
    chained = [part for cell in cells for part in (cell, steps())]
    return [nn.Embedding(9, 4), *chained, nn.LayerNorm(7, 1e-3), nn.Linear(7, 3)]


FAMILIES = {
    "convolutions": ((6, 8, 3), convolutions, "float32", torch_convolutions),
    "recurrent": ((5,), recurrent, "int32", torch_recurrent),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("library", "name"), [(keras, "m.keras"), (keras, "m.weights.h5"), (tf_keras, "weights.h5")]
)
def test_with_and_without_a_graph(tmp_path, family, library, name):
    shape, build, dtype, build_module = FAMILIES[family]
    model, path = chain(library, shape, build, dtype), str(tmp_path / name)
    model.save_weights(path) if "weights" in name else model.save(path)
    table = irgraph.export_weights(path)
    assert bool(table.note) == ("weights" in name)
    if name == "m.weights.h5":  # Its layers are stored by class, in alphabetical order.
        kinds = [type(layer).__name__.lower() for layer in model.layers]
        rows = sorted(
            table.rows, key=lambda row: kinds.index(row.target.split(".")[1].replace("_", ""))
        )
        table = type(table)(tuple(rows), ())
    check(table, nn.Sequential(*build_module()), model)


FLATTENING = {
    "dense": (
        (5, 6, 3),
        lambda L: [L.Conv2D(4, 2), L.ReLU(), L.Flatten(), L.Dropout(0.5), L.Dense(3)],
        lambda: [nn.Conv2d(3, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(80, 3)],
    ),
    "normalised": (
        (4, 6, 3),
        lambda L: [L.MaxPooling2D(), L.Flatten(), L.BatchNormalization(), L.PReLU(), L.Dense(3)],
        lambda: [
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.BatchNorm1d(18, 1e-3),
            nn.PReLU(18),
            nn.Linear(18, 3),
        ],
    ),
    "sequence": (
        (6, 3),
        lambda L: [L.Conv1D(4, 2), L.Flatten(), L.Dense(3)],
        lambda: [nn.Conv1d(3, 4, 2), nn.Flatten(), nn.Linear(20, 3)],
    ),
    "recurrent sequence": (
        (6, 3),
        lambda L: [L.SimpleRNN(4, return_sequences=True), L.Flatten(), L.Dense(3)],
        lambda: [nn.RNN(3, 4, batch_first=True), steps(), nn.Flatten(), nn.Linear(24, 3)],
    ),
    "decoder": (
        (5,),
        lambda L: [
            L.Dense(24),
            L.BatchNormalization(),
            L.Reshape((2, 3, 4)),
            L.ReLU(),
            L.Conv2D(2, 2),
        ],
        lambda: [
            nn.Linear(5, 24),
            nn.BatchNorm1d(24, 1e-3),
            nn.Unflatten(1, (4, 2, 3)),
            nn.ReLU(),
            nn.Conv2d(4, 2, 2),
        ],
    ),
}


@pytest.mark.parametrize("case", FLATTENING)
def test_flattening(case):
    shape, build, build_module = FLATTENING[case]
    model = chain(keras, shape, build)
    check(irgraph.export_weights(model), nn.Sequential(*build_module()), model)


def test_flattened_branches_and_a_shared_layer():
    layers, image = keras.layers, keras.Input((5, 6, 3))
    shared = layers.Conv2D(3, 2)
    first = shared(image)
    parts = [
        layers.Flatten()(first),
        layers.GlobalMaxPooling2D()(first),
        layers.Flatten()(shared(first)),
    ]
    model = randomize(keras.Model(image, layers.Dense(2)(layers.Concatenate()(parts))))

    class Branches(nn.Sequential):
        def forward(self, x):
            x = self[0](x)
            return self[1](torch.cat([x.flatten(1), x.amax((2, 3)), self[0](x).flatten(1)], 1))

    check(irgraph.export_weights(model), Branches(nn.Conv2d(3, 3, 2), nn.Linear(99, 2)), model)


def test_batch_norm_in_arithmetic(tmp_path):
    """A SavedModel of Keras 3 has no batch normalisation op."""
    model = chain(keras, (6, 8, 3), convolutions)
    model.export(str(tmp_path), verbose=False)
    check(irgraph.export_weights(tmp_path), nn.Sequential(*torch_convolutions()), model)


@pytest.mark.parametrize(
    ("shape", "build", "message"),
    [
        ((5, 3), lambda L: [L.GRU(2, reset_after=False)], "without reset_after"),
        ((4, 4, 3), lambda L: [L.Conv2D(2, 2), L.PReLU()], "alpha .* reads it in a way"),
        ((4, 4, 3), lambda L: [L.Conv2D(2, 2), L.Reshape((3, 6)), L.LSTM(2)], "code decides"),
        ((4, 4, 3), lambda L: [L.Conv2D(2, 2), L.Dense(2), L.Flatten(), L.Dense(2)], "decides"),
    ],
)
def test_ambiguous_uses(shape, build, message):
    with pytest.raises(PortError, match=message):
        irgraph.export_weights(chain(keras, shape, build))


def test_a_rule_settles_a_doubt(tmp_path):
    model = chain(
        keras, (4, 5, 3), lambda L: [L.Conv2D(2, 2), L.Reshape((3, 8)), L.Dense(2, name="d")]
    )
    rule = "{ match = '^d/kernel', axes = '(WC)O -> O(CW)', sizes = { C = 2 } }"
    (tmp_path / "r.toml").write_text(f"version = 1\norder = [{rule}]")
    rows = Apply(lambda x: x.transpose(1, 2).flatten(2))
    module = nn.Sequential(nn.Conv2d(3, 2, 2), rows, nn.Linear(8, 2))
    check(irgraph.export_weights(model, rules=tmp_path / "r.toml"), module, model)


CHAINER_SCRIPT = """
import chainer, chainer.links as L, numpy as np

model = chainer.Chain()
with model.init_scope():
    model.table, model.fc = L.EmbedID(9, 4), L.Linear(7, 3)
    model.norm = L.LayerNormalization(7, 1e-3)
    model.gru, model.lstm = L.NStepGRU(1, 4, 5, 0), L.NStepLSTM(1, 5, 6, 0)
    model.rnn = L.NStepRNNTanh(1, 6, 7, 0)
chainer.serializers.load_npz("w.npz", model)
x = [model.table(row) for row in np.load("x.npy")]
x = model.rnn(None, model.lstm(None, None, model.gru(None, x)[-1])[-1])[-1]
np.save("y.npy", [model.fc(model.norm(row)).array for row in x])
"""


def test_recurrent_links_of_chainer(tmp_path):
    def build(layers):
        return [
            layers.Embedding(9, 4, name="table"),
            layers.GRU(5, return_sequences=True, name="gru"),
            layers.LSTM(6, return_sequences=True, name="lstm"),
            layers.SimpleRNN(7, return_sequences=True, use_bias=False, name="rnn"),
            layers.LayerNormalization(name="norm"),
            layers.Dense(3, name="fc"),
        ]

    model = chain(keras, (5,), build, "int32")
    irgraph.export_weights(model, tmp_path / "w.npz", to="chainer")
    [x] = random_inputs(model)
    np.save(tmp_path / "x.npy", x)
    subprocess.run([*chainer.interpreter(), "-c", CHAINER_SCRIPT], check=True, cwd=tmp_path)
    assert_close([np.load(tmp_path / "y.npy")], predict(model, [x]))
