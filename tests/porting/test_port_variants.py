"""`irgraph.port` into modules that are built otherwise than the source, or only partly alike."""

import copy

import keras
import pytest
import torch
import torch.nn.functional as F
from keras import layers
from torch import nn

import irgraph
from irgraph.porting import PortError
from tests.porting.test_port import Custom, conv, for_torch, ported, torch_conv
from tests.support.keras_models import predict, random_inputs, randomize
from tests.support.numerics import assert_close


def sequential(shape, *stack, dtype="float32"):
    return randomize(keras.Sequential([keras.Input(shape, dtype=dtype), *stack]))


def port(model, module, **options):
    example = tuple(map(for_torch, random_inputs(model, 0)))
    return irgraph.port(model, into=module, example_inputs=example, **options)


def refusal(model, module, **options):
    with pytest.raises(PortError) as caught:
        port(model, module, **options)
    return caught.value


def changed(module, before):
    after = module.state_dict()
    return {key.rpartition(".")[0] or key for key in before if not after[key].equal(before[key])}


def backbone(*head):
    stack = [conv("c"), layers.BatchNormalization(name="norm"), layers.ReLU()]
    return sequential((6, 7, 3), *stack, layers.GlobalAveragePooling2D(name="pool"), *head)


def torch_backbone(head, pool=torch.mean, epsilon=1e-3, **parts):
    def forward(m, x):
        return head(m, pool(m.norm(m.c(x)).relu(), (2, 3)))

    return Custom(forward, c=torch_conv(), norm=nn.BatchNorm2d(4, epsilon), **parts)


@pytest.mark.parametrize("cut", [{}, {"outputs": ["pool"]}])
def test_a_new_head(cut):
    model = backbone(layers.Dense(9, name="old"))
    module = torch_backbone(lambda m, x: m.new(x), new=nn.Linear(4, 2))
    error = refusal(model, module, **cut)
    assert error.report.cause.startswith("structure: it comes after new (Linear [2, 4])")
    assert "partial=True" in str(error)

    before = copy.deepcopy(module.state_dict())
    report = port(model, module, partial=True, **cut)
    assert changed(module, before) == {"c", "norm"}
    assert report.unmatched_module == ("new (Linear [2, 4])",)
    assert report.notes == ("the input of new is the source's pool",)
    assert "left as it was: new" in str(report)
    [x], module["new"] = random_inputs(model, 1), nn.Identity()
    features = predict(keras.Model(model.inputs, model.get_layer("pool").output), [x])
    assert_close([module.eval()(for_torch(x)).detach().numpy()], features)


def test_a_new_head_keeps_what_fits_only_by_chance():
    model = backbone(layers.Dense(5), layers.PReLU(), layers.Dense(3), layers.Dense(2))
    parts = {"a": nn.Linear(4, 3), "b": nn.Linear(3, 2)}
    module = torch_backbone(lambda m, x: m.b(m.a(x)) * m.gain.sum(), **parts)
    module.gain = nn.Parameter(torch.ones(5))
    before = copy.deepcopy(module.state_dict())
    report = port(model, module, partial=True)
    assert changed(module, before) == set(report.mapping) == {"c", "norm"}
    assert len(report.unmatched_module) == 3


def test_a_partial_port_still_checks():
    model = backbone(layers.Dense(9))
    wrong = torch_backbone(lambda m, x: x, epsilon=0.1)
    assert refusal(model, wrong, partial=True).report.cause.startswith("epsilon")
    unrelated = Custom(lambda m, x: m.c(x), c=torch_conv(3, 5))
    assert not refusal(model, unrelated, partial=True).report.mapping
    headless, pooled = (torch_backbone(lambda m, x: x, pool) for pool in (torch.mean, torch.amax))
    assert port(model, headless, partial=True).notes == ("output 0 is the source's pool",)
    assert port(model, pooled, partial=True).notes[0].startswith("not checked")


def test_layers_after_an_adapter_are_ported_if_they_agree():
    model = backbone(layers.Dense(3, name="out"))
    parts = {"adapter": nn.Linear(4, 4, bias=False), "out": nn.Linear(4, 3)}
    module = torch_backbone(lambda m, x: m.out(x + m.adapter(x)), **parts)
    assert "out" not in port(model, module, partial=True).mapping
    nn.init.zeros_(module.adapter.weight)
    assert port(model, module, partial=True).errors["output 0"] < 1e-5


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_branches_under_a_new_head_are_told_apart(order):
    x = keras.Input((6, 7, 3))
    model = randomize(keras.Model(x, conv("old")(conv("a")(x) - conv("b")(x))))

    def forward(m, x):
        done = {name: m[name](x) for name in order}
        return m.new(done["a"] - done["b"])

    module = Custom(forward, a=torch_conv(), b=torch_conv(), new=torch_conv(4, 2))
    assert port(model, module, partial=True).mapping == {"a": "a", "b": "b"}


class FusedBlock(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order, self.qkv, self.proj = order, nn.Linear(8, 24), nn.Linear(8, 8)
        self.up, self.down = nn.Linear(8, 24), nn.Linear(24, 8)

    def forward(self, x):
        parts = self.qkv(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*(parts[self.order.index(each)] for each in "qkv"))
        x = x + self.proj(mixed.transpose(1, 2).flatten(2))
        return x + self.down(self.up(x).relu())


def test_fused_projections():
    x = start = keras.Input((5, 8))
    for block in range(2):
        x = x + layers.MultiHeadAttention(2, 4, name=f"attention{block}")(x, x)
        x = x + layers.Dense(8)(layers.Dense(24, "relu")(x))
    report = ported(keras.Model(start, x), nn.Sequential(FusedBlock("qkv"), FusedBlock("vqk")))
    assert report.mapping["0.qkv[8:16]"] == "attention0/key"
    assert report.mapping["1.qkv[0:8]"] == "attention1/value"


def test_fused_convolutions_of_unequal_widths():
    x = keras.Input((6, 7, 3))
    model = keras.Model(x, layers.Concatenate()([conv("a", 2)(x), conv("b", 5)(x)]))
    ported(model, Custom(lambda m, x: m.both(x).roll(2, 1), both=torch_conv(3, 7)))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_recurrent_cells(kind):
    layer = getattr(layers, kind.replace("RNN", "SimpleRNN"))
    stack = layer(4, return_sequences=True), layers.Bidirectional(layer(3)), layers.Dense(2)

    def unroll(cell, steps):
        state = None
        for step in steps:
            state = cell(step, state)
            yield state[0] if kind == "LSTM" else state

    def forward(m, x):
        steps = list(unroll(m.first, x.unbind(1)))
        [*_, back], [*_, forth] = unroll(m.back, steps[::-1]), unroll(m.forth, steps)
        return m.fc(torch.cat([forth, back], 1))

    cell = getattr(nn, f"{kind}Cell")
    parts = {"first": cell(6, 4), "forth": cell(4, 3), "back": cell(4, 3), "fc": nn.Linear(6, 2)}
    assert (
        "backward" in ported(sequential((5, 6), *stack), Custom(forward, **parts)).mapping["back"]
    )


def test_layers_inside_the_loop_over_stacked_cells():
    def forward(m, x):
        first, second, results = None, None, []
        for step in x.unbind(1):
            first = m.lstm(m.before(step), first)
            second = m.gru(first[0], second)
            results.append(m.after(second))
        return torch.stack(results, 1)

    cells = (kind(4, return_sequences=True) for kind in (layers.LSTM, layers.GRU))
    model = sequential((5, 3), layers.Dense(6), *cells, layers.Dense(2))
    parts = {"lstm": nn.LSTMCell(6, 4), "gru": nn.GRUCell(4, 4)}
    module = Custom(forward, before=nn.Linear(3, 6), after=nn.Linear(4, 2), **parts)
    assert list(port(model, module).mapping) == ["before", "lstm", "gru", "after"]
    [x] = random_inputs(model, 1)
    assert_close([module(for_torch(x)).detach().numpy()], predict(model, [x]))


def test_a_layer_that_only_the_module_shares():
    model = sequential((4,), layers.Dense(4, "tanh", name="a"), layers.Dense(4, name="b"))
    error = refusal(model, Custom(lambda m, x: m.both(m.both(x).tanh()), both=nn.Linear(4, 4)))
    assert error.report.cause == "structure: both is used for both a and b, which share no weights"


def test_functions_of_a_modules_own_weights():
    stack = [conv("c", strides=2), layers.BatchNormalization(), layers.Flatten(), layers.Dense(3)]
    model = sequential((5, 7, 3), *stack)

    def forward(m, x):
        x = F.conv2d(x, m.kernel, bias=m.shift, stride=2, padding=m.padding)
        x = F.batch_norm(x, m.n.running_mean, m.n.running_var, m.n.weight, m.n.bias, eps=1e-3)
        return F.linear(x.flatten(1), m.fc.weight, m.fc.bias)

    module = Custom(forward, n=nn.BatchNorm2d(4), fc=nn.Linear(48, 3))
    module.kernel, module.shift = nn.Parameter(torch.ones(4, 3, 3, 3)), nn.Parameter(torch.ones(4))
    module.padding = 1
    assert list(ported(model, module).mapping) == ["kernel", "n", "fc"]
    module.padding = (2, 1)
    module.function = lambda m, x: F.conv2d(x, m.kernel, m.shift, 2, m.padding)
    assert refusal(model, module).report.cause.startswith("padding: kernel has padding=(2, 1)")


@pytest.mark.parametrize(
    ("theirs", "ours", "agrees"),
    [
        (6.0, nn.ReLU6(), True),
        (6.0, nn.ReLU(), False),
        (None, nn.ReLU6(), False),
        (50.0, nn.ReLU(), False),
    ],
)
def test_a_ceiling_that_the_example_does_not_reach(theirs, ours, agrees):
    stack = layers.Dense(8), layers.LayerNormalization(), layers.ReLU(theirs), layers.Dense(2)
    model = sequential((4,), *stack)
    module = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8, 1e-3), ours, nn.Linear(8, 2))
    assert not port(model, module, probe=agrees).problems
    if not agrees:
        report = refusal(model, module).report
        assert report.first_difference == "3"
        assert "ceiling" in report.cause


def last_step(m, x, lengths):
    return m.lstm(x)[0][range(len(x)), lengths - 1]


def test_a_mask_that_the_example_does_not_exercise():
    model = sequential((7,), layers.Embedding(99, 8, mask_zero=True), layers.LSTM(4), dtype="int32")
    parts = {"table": nn.Embedding(99, 8), "lstm": nn.LSTM(8, 4, batch_first=True)}
    tokens = torch.arange(1, 15).reshape(2, 7)
    aware = Custom(lambda m, x: last_step(m, m.table(x), (x != 0).sum(1)), **parts)
    assert not irgraph.port(model, into=aware, example_inputs=tokens).problems
    unaware = Custom(lambda m, x: last_step(m, m.table(x), 7), **parts)
    with pytest.raises(PortError, match="likely cause: mask"):
        irgraph.port(model, into=unaware, example_inputs=tokens)


def test_a_mask_value_and_padded_steps_that_mean_nothing():
    lstm = nn.LSTM(3, 4, batch_first=True)
    model = sequential((6, 3), layers.Masking(-1.0), layers.LSTM(4))
    unaware = Custom(lambda m, x: last_step(m, x, 6), lstm=lstm)
    assert refusal(model, unaware).report.cause.startswith("mask")
    tagger = sequential((6, 3), layers.Masking(-1.0), layers.LSTM(4, return_sequences=True))
    assert not port(tagger, Custom(lambda m, x: m.lstm(x)[0], lstm=lstm)).problems


@pytest.mark.parametrize(("order", "kv_heads"), [("qkv", 4), ("kvq", 4), ("qkv", 2), ("rows", 4)])
def test_a_fused_projection_whose_heads_are_interleaved(order, kv_heads):
    x = start = keras.Input((5, 8))
    for _ in range(2):
        grouped = layers.GroupQueryAttention(3, 4, kv_heads)
        x = (layers.MultiHeadAttention(4, 3) if kv_heads == 4 else grouped)(x, x)
    model = randomize(keras.Model(start, x))

    def attend(m, x):
        if order == "rows":
            parts = m.qkv(x).unflatten(2, (-1, 3)).unbind(3)
        else:
            sizes = [12 // kv_heads if each == "q" else 3 for each in order]
            found = m.qkv(x).unflatten(2, (kv_heads, -1)).split(sizes, 3)
            parts = [found[order.index(each)].flatten(2) for each in "qkv"]
        heads = (part.unflatten(2, (-1, 3)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(*heads, enable_gqa=True)
        return m.proj(mixed.transpose(1, 2).flatten(2))

    def block():
        return Custom(attend, qkv=nn.Linear(8, 12 + 6 * kv_heads), proj=nn.Linear(12, 8))

    module = nn.Sequential(block(), block())
    report = port(model, module)
    [x] = random_inputs(model, 1)
    assert_close([module(torch.from_numpy(x)).detach().numpy()], predict(model, [x]))
    assert all(" of every " in name for name in report.mapping if "qkv" in name)
