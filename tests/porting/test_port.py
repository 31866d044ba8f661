"""`irgraph.port` into hand-written modules, judged by the source framework's outputs."""

import copy

import keras
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from keras import layers
from torch import nn

import irgraph
from irgraph.porting import PortError
from tests.support.keras_models import predict, random_inputs, randomize
from tests.support.numerics import assert_close
from tests.support.zoo import ZOO


def for_torch(x):
    return torch.from_numpy(np.moveaxis(x, -1, 1).copy() if x.ndim == 4 else x)


def ported(model, module):
    """Port on one sample, and compare with Keras on another."""
    example, other = (random_inputs(randomize(model), sample) for sample in (0, 1))
    report = irgraph.port(model, into=module, example_inputs=tuple(map(for_torch, example)))
    with torch.no_grad():
        y = module.eval()(*map(for_torch, other))
    assert_close([(y.movedim(1, -1) if y.ndim == 4 else y).numpy()], predict(model, other))
    return report


class Custom(nn.ModuleDict):
    def __init__(self, function, **parts):
        super().__init__(parts)
        self.function = function

    def forward(self, *inputs):
        return self.function(self, *inputs)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.norms = nn.ModuleList(nn.BatchNorm2d(n) for n in (4 * width, width, width))
        self.widen = nn.Conv2d(width, 4 * width, 1, bias=False)
        self.narrow = nn.Conv2d(inputs, width, 1, stride, bias=False)
        self.skip = nn.Identity()
        if inputs != 4 * width:
            conv = nn.Conv2d(inputs, 4 * width, 1, stride, bias=False)
            self.skip = nn.Sequential(conv, nn.BatchNorm2d(4 * width))
        self.middle = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x):
        y = F.relu(self.norms[2](self.narrow(x)), inplace=True)
        y = self.norms[0](self.widen(self.norms[1](self.middle(y)).relu_()))
        y += self.skip(x)
        return torch.relu(y)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.classes = nn.Linear(2048, 1000)
        plan = [(64, 3), (128, 4), (256, 6), (512, 3)]
        widths = [width for width, count in plan for _ in range(count)]
        blocks = [
            Bottleneck(4 * before, width, 2 if width > before >= 64 else 1)
            for before, width in zip([16, *widths], widths, strict=False)
        ]
        self.last_first = nn.ModuleList(reversed(blocks))
        self.entry = nn.Sequential(nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64))

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.entry(x)), 3, 2, 1)
        for block in reversed(self.last_first):
            x = block(x)
        return self.classes(x.mean((2, 3)))


def test_resnet50():
    source, module = ZOO["ResNet50"], ResNet()
    [images], [logits] = source.sample()
    report = irgraph.port(source.keras(), into=module, example_inputs=for_torch(images[:1]))
    assert module.training
    assert len(report.mapping) == 107
    assert report.mapping["last_first.15.skip.0"] == "conv2_block1_0_conv"
    assert report.mapping["last_first.0.norms.2"] == "conv5_block3_1_bn"
    assert "last_first.7.middle conv4_block2_2_conv" in " ".join(str(report).split())
    with torch.no_grad():
        assert_close([module.eval()(for_torch(images[1:])).numpy()], [logits[1:]])


def conv(name, channels=4, **options):
    return layers.Conv2D(channels, 3, padding="same", name=name, **options)


def torch_conv(inputs=3, outputs=4, dilation=1):
    return nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)


def test_towers_are_told_apart_by_their_place_in_a_concatenation():
    x = keras.Input((6, 7, 3))
    towers = [conv(f"top{i}")(conv(f"base{i}", activation="relu")(x)) for i in range(6)]
    model = keras.Model(x, conv("mix")(layers.Concatenate()(towers)))

    def forward(m, x):
        done = {i: m[f"b{i}"](m[f"a{i}"](x).relu()) for i in (4, 2, 5, 0, 3, 1)}
        return m.mix(torch.cat([done[i] for i in range(6)], 1))

    parts = {f"{n}{i}": torch_conv(size) for i in range(6) for n, size in (("a", 3), ("b", 4))}
    report = ported(model, Custom(forward, mix=torch_conv(24), **parts))
    assert [report.mapping[f"a{i}"] for i in range(6)] == [f"base{i}" for i in range(6)]


@pytest.mark.parametrize("order", ["abc", "cba", "bca"])
def test_branches_that_only_the_numbers_tell_apart(order):
    x = keras.Input((6, 7, 3))
    a, b, c = (conv(name)(x) for name in "abc")
    model = keras.Model(x, conv("last")(a - b * (c + 1)))

    def forward(m, x):
        done = {name: m[name](x) for name in order}
        return m.last(done["a"] - done["b"] * (done["c"] + 1))

    module = Custom(forward, last=torch_conv(4), **{name: torch_conv() for name in "cab"})
    assert all(name == partner for name, partner in ported(model, module).mapping.items())


def test_heads_are_told_apart_by_the_order_of_the_outputs():
    x = keras.Input((6, 7, 3))
    model = randomize(keras.Model(x, [conv("age")(x), conv("mood")(x)]))
    module = Custom(lambda m, x: (m.b(x), m.a(x))[::-1], a=torch_conv(), b=torch_conv())
    report = irgraph.port(model, into=module, example_inputs=torch.randn(1, 3, 6, 7))
    assert report.mapping == {"a": "age", "b": "mood"}


@pytest.mark.parametrize("flatten", [lambda x: x.flatten(1), lambda x: x.movedim(1, 3).flatten(1)])
def test_either_way_to_flatten(flatten):
    stack = [conv("c"), layers.Flatten(), layers.BatchNormalization(), layers.Dense(3)]
    module = Custom(
        lambda m, x: m.fc(m.norm(flatten(m.c(x)))),
        c=torch_conv(),
        norm=nn.BatchNorm1d(80, 1e-3),
        fc=nn.Linear(80, 3),
    )
    ported(keras.Sequential([keras.Input((4, 5, 3)), *stack]), module)


def test_two_inputs_a_shared_layer_and_dense_as_convolution():
    first, second, shared = keras.Input((6, 7, 3)), keras.Input((6, 7, 3)), conv("shared")
    gate = layers.Dense(4, "sigmoid")(layers.GlobalAveragePooling2D()(shared(second)))
    model = keras.Model([first, second], shared(first) * layers.Reshape((1, 1, 4))(gate))
    module = Custom(
        lambda m, a, b: m.c(a).mul_(m.gate(F.adaptive_avg_pool2d(m.c(b), 1)).sigmoid()),
        c=torch_conv(),
        gate=nn.Conv2d(4, 4, 1),
    )
    ported(model, module)


def test_stacked_bidirectional_layers():
    both = (layers.Bidirectional(layers.LSTM(3, return_sequences=True)) for _ in range(2))
    tokens = keras.Input((6,), dtype="int32")
    model = keras.Sequential(
        [tokens, layers.Embedding(9, 6), *both, layers.GRU(4), layers.Dense(2)]
    )
    module = Custom(
        lambda m, x: m.fc(m.gru(m.lstm(m.table(x.T))[0])[1][0]),
        fc=nn.Linear(4, 2),
        gru=nn.GRU(6, 4),
        lstm=nn.LSTM(6, 3, 2, bidirectional=True),
        table=nn.Embedding(9, 6),
    )
    assert "backward" in ported(model, module).mapping["lstm.l1_reverse"]


def test_transformer_blocks():
    x = start = keras.Input((5, 8))
    for _ in range(3):
        x = layers.LayerNormalization(epsilon=1e-5)(x + layers.MultiHeadAttention(2, 4)(x, x))
        y = layers.Dense(8)(layers.Dense(12, "relu")(x))
        x = layers.LayerNormalization(epsilon=1e-5)(x + y)
    blocks = (nn.TransformerEncoderLayer(8, 2, 12, batch_first=True) for _ in range(3))
    ported(keras.Model(start, x), nn.Sequential(*blocks))


def test_a_parameter_outside_layers():
    x = keras.Input((4, 5, 3))
    model = keras.Model(x, layers.PReLU(name="slopes")(conv("c")(x)))
    module = Custom(lambda m, x: torch.where((y := m.c(x)) > 0, y, y * m.slope), c=torch_conv())
    module.slope = nn.Parameter(torch.zeros(1, 4, 4, 5))
    assert ported(model, module).mapping["slope"] == "slopes/alpha"


@pytest.fixture(scope="module")
def classifier():
    stack = [
        layers.Conv2D(4, 3, strides=2, padding="same", name="down"),
        layers.BatchNormalization(epsilon=0.01, name="norm"),
        layers.ReLU(),
        layers.MaxPooling2D(3, 2, "same"),
        conv("mix", dilation_rate=2),
        layers.GlobalAveragePooling2D(),
        layers.Dense(3, "softmax", name="out"),
    ]
    return irgraph.load(randomize(keras.Sequential([keras.Input((16, 24, 3)), *stack])))


def torch_classifier(**changes):
    parts = {
        "pad": nn.ZeroPad2d((0, 1, 0, 1)),
        "down": nn.Conv2d(3, 4, 3, 2),
        "norm": nn.BatchNorm2d(4, 0.01),
        "act": nn.ReLU(),
        "pool": nn.MaxPool2d(3, 2, ceil_mode=True),
        "mix": torch_conv(4, 4, 2),
        "mean": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        "out": nn.Linear(4, 3),
    }
    module = nn.Sequential()
    for name, part in (parts | changes).items():
        module.add_module(name, part)
    return module


IMAGE = torch.randn(2, 3, 16, 24, generator=torch.Generator().manual_seed(0))


def failure(source, module):
    module.norm.eval()
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(PortError, match="The module is unchanged") as caught:
        irgraph.port(source, into=module, example_inputs=IMAGE)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert (module.training, module.norm.training) == (True, False)
    assert not any(part._forward_hooks for part in module.modules())
    return caught.value.report


def test_logits_stand_for_probabilities(classifier):
    report = irgraph.port(classifier, into=torch_classifier(), example_inputs=IMAGE.numpy())
    assert "before its activation" in report.notes[0]
    assert max(report.errors.values()) < 1e-5


@pytest.mark.parametrize(
    ("changes", "layer", "cause"),
    [
        ({"norm": nn.BatchNorm2d(4)}, "norm", "epsilon: norm has 1e-05, and the source 0.01"),
        ({"pad": nn.Identity(), "down": nn.Conv2d(3, 4, 3, 2, 1)}, "down", "padding: down has"),
        ({"pad": nn.ZeroPad2d((1, 0, 1, 0))}, "down", "padding"),
        ({"pool": nn.MaxPool2d(3, 2, 1)}, "mix", "padding: of the pool"),
        (
            {"act": nn.SiLU()},
            "mix",
            "activation: before it the module has swish, and the source relu",
        ),
        ({"mix": torch_conv(4, 4)}, "mix", "dilation: mix has (1, 1), and the source (2, 2)"),
        ({"norm": nn.BatchNorm2d(4, 0.0105)}, "norm", "epsilon"),
        ({"extra": nn.Tanh()}, "output 0", "activation: before it the module has tanh"),
    ],
)
def test_likely_causes(classifier, changes, layer, cause):
    report = failure(classifier, torch_classifier(**changes))
    assert (report.first_difference, report.cause[: len(cause)]) == (layer, cause)
    assert not report.unmatched_source + report.unmatched_module


@pytest.mark.parametrize(
    ("changes", "source_only", "module_only"),
    [
        ({"norm": nn.Identity()}, ["norm (BatchNorm2d [4])"], []),
        ({"out": nn.Linear(4, 5)}, ["out (Linear [3, 4])"], ["out (Linear [5, 4])"]),
        ({"act": nn.Sequential(nn.ReLU(), nn.GroupNorm(2, 4))}, [], ["act.1 (GroupNorm [4])"]),
        ({"out": nn.Linear(4, 3, bias=False)}, ["the bias of out, for out"], []),
    ],
)
def test_unmatched_layers(classifier, changes, source_only, module_only):
    report = failure(classifier, torch_classifier(**changes))
    assert (list(report.unmatched_source), list(report.unmatched_module)) == (
        source_only,
        module_only,
    )
    assert report.mapping["mix"] == "mix"


def test_a_layer_that_never_runs(classifier):
    module = torch_classifier()
    module.act.spare = nn.Linear(2, 2, bias=False)
    assert failure(classifier, module).unmatched_module == ("act.spare.weight [2, 2]",)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"into": nn.Linear}, irgraph.UsageError, "must be a plain torch.nn.Module"),
        ({"into": nn.LazyLinear(2)}, irgraph.UsageError, "no memory yet"),
        ({"example_inputs": "image"}, irgraph.UsageError, "is a tensor or an array"),
        ({"example_inputs": IMAGE * 0}, irgraph.UsageError, "constant example inputs"),
        ({"tolerance": 0}, irgraph.UsageError, "between 0 and 1"),
        ({"tolerance": 1e-12}, PortError, "first to differ"),
        ({"example_inputs": IMAGE[:, :2]}, irgraph.RunError, "the module fails"),
        ({"example_inputs": IMAGE[..., :16]}, irgraph.RunError, "do not fit the source"),
    ],
)
def test_wrong_arguments(classifier, arguments, error, message):
    with pytest.raises(error, match=message):
        irgraph.port(
            classifier, **{"into": torch_classifier(), "example_inputs": IMAGE} | arguments
        )
