"""The generated module as a person uses it: its names, its sharing, its training and its files."""

import ast
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors import safe_open
from torch import nn

import irgraph
from irgraph import DType, Graph, Origin, TensorType, ops
from irgraph.backends.pytorch.layers import torch_layer
from irgraph.backends.pytorch.names import MODULE_ATTRIBUTES
from tests.support.numerics import assert_close
from tests.support.op_cases import CaseBuilder

N, H, W = map(irgraph.symbol, ("batch", "height", "width"))


def start(*shapes, dtype=DType.F32, names=None):
    graph = Graph("test")
    names = names or [f"input_{index}" for index in range(len(shapes))]
    types = (TensorType(dtype, shape) for shape in shapes)
    return CaseBuilder(graph, 0), *map(graph.add_input, names, types)


def layer(b, path, op):
    *scope, name = path.split("/") if isinstance(path, str) else path
    b.origin = Origin(name, type(op).__name__, tuple(scope))
    return b.emit(op)


def conv(x, weight, bias=None, stride=1):
    geometry = {"strides": (stride, stride), "dilations": (1, 1), "pads": "same"}
    return ops.Conv(x, weight, bias, layout="NHWC", weight_layout="HWIO", **geometry)


def finish(b, *outputs, **options):
    """Compile, and check the numbers on seeded inputs."""
    b.graph.set_outputs({f"y{index}": value for index, value in enumerate(outputs)})
    result = irgraph.compile(b.graph, "pytorch", **options)
    inputs = sample(b.graph)
    assert_close(result.run(*inputs), irgraph.evaluate(b.graph, *inputs))
    return result


def sample(graph, **sizes):
    sizes = {"batch": 4, "height": 9, "width": 6} | sizes
    random = np.random.default_rng(0)
    shapes = ([sizes.get(str(size), size) for size in value.shape] for value in graph.inputs)
    return [
        random.uniform(0, 3, shape).astype(value.dtype.numpy)
        for value, shape in zip(graph.inputs, shapes, strict=True)
    ]


def classifier(**options):
    b, x = start((N, H, W, 3))
    x = layer(b, "base/stem/conv", conv(x, b.weight(3, 2, 3, 5), b.weight(5), stride=2))
    statistics = b.weight(5), b.weight(5, low=0.5, high=2)
    norm = ops.BatchNorm(x, None, b.weight(5), *statistics, axis=3, epsilon=2e-3, momentum=0.9)
    x = layer(b, "base/relu", ops.Relu(layer(b, "base/norm", norm)))
    x = layer(b, "base/strided", conv(x, b.weight(3, 3, 5, 6), stride=2))
    x = b.squeeze(layer(b, "pool", ops.ReduceMean(x, (1, 2))), (1, 2))
    x = layer(b, "drop", ops.Dropout(x, 0.25))
    b.graph.metadata["classes"] = ["cat", "dog"]
    return finish(b, layer(b, "logits", ops.Dense(x, b.weight(6, 2), b.weight(2))), **options)


def parameter_count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_layers_keep_their_names_and_nesting():
    module = classifier().load()
    leaves = {name: type(m) for name, m in module.named_modules() if not list(m.children())}
    assert leaves == {
        "base.stem.conv": nn.Conv2d,
        "base.norm": nn.BatchNorm2d,
        "base.strided": nn.Conv2d,
        "drop": nn.Dropout,
        "logits": nn.Linear,
    }
    assert not module.training
    assert (module.base.norm.eps, module.base.norm.momentum, module.drop.p) == (2e-3, 0.1, 0.25)
    assert not module.base.norm.weight.requires_grad  # The source has no scale.


def test_fold_gives_the_inference_form():
    kinds = {type(module) for module in classifier(fold=True).load().modules()}
    assert nn.Conv2d in kinds
    assert not kinds & {nn.BatchNorm2d, nn.Dropout}


def test_fine_tuning_lowers_the_loss():
    result = classifier()
    module = result.load().train()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    images, labels = torch.from_numpy(sample(result.graph, batch=8)[0]), torch.arange(8) % 2
    torch.manual_seed(0)
    optimizer = torch.optim.Adam(module.parameters(), 0.03)
    losses = []
    for _ in range(60):
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(module(images), labels))
        losses[-1].backward()
        optimizer.step()
    assert max(losses[-5:]) < losses[0] / 3
    unchanged = [name for name, tensor in module.state_dict().items() if tensor.equal(before[name])]
    assert unchanged == ["base.norm.weight"]


def test_export_keeps_the_free_sizes():
    result = classifier()
    free = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)
    example = torch.from_numpy(sample(result.graph, height=21, width=26)[0])
    program = torch.export.export(result.load(), (example,), dynamic_shapes=[free])
    (other,) = sample(result.graph, batch=3, height=32, width=19)
    exported = program.module()(torch.from_numpy(other)).detach().numpy()
    assert_close([exported], result.run(other))


def test_a_model_that_is_used_twice_is_one_module():
    b, *pair = start((N, 5, 7, 3), (N, 5, 7, 3))
    first, second = b.weight(3, 3, 3, 4), b.weight(1, 2, 4, 2)

    def tower(x):
        x = layer(b, "tower/relu", ops.Relu(layer(b, "tower/a", conv(x, first))))
        return layer(b, "tower/b", conv(x, second))

    result = finish(b, layer(b, "difference", ops.Sub(*map(tower, pair))))
    assert list(result.weights) == ["tower.a.weight", "tower.b.weight"]
    assert result.code.count("self.tower(") == 2
    assert result.code.count("def forward") == 2


@pytest.mark.parametrize("scope", ["", "decoder/"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_weight_of_two_layers_is_one_parameter(scope, transposed):
    b, x = start((N, 4))
    weight = b.weight(4, 4)
    x = layer(b, "encode", ops.Dense(x, weight, b.weight(4)))
    tied = b.transpose(weight, (1, 0)) if transposed else weight
    result = finish(b, layer(b, f"{scope}decode", ops.Dense(x, tied, b.weight(4))))
    assert parameter_count(result.load()) == 24
    assert sum(tensor.size for tensor in result.weights.values()) == 24


def test_an_embedding_can_be_tied_to_the_output_layer():
    b, words = start((N, 5), dtype=DType.I32)
    table = b.weight(7, 3)
    x = layer(b, "embedding", ops.Gather(table, words))
    module = finish(b, layer(b, "head", ops.Dense(x, table, weight_layout="OI"))).load()
    assert isinstance(module.embedding, nn.Embedding)
    assert module.head.weight is module.embedding.weight


def test_an_empty_weight_with_two_users_loads():
    b, words = start((N,), dtype=DType.I32)
    table = b.constant(np.zeros((0, 3), "f"), weight="table")
    rows = {"a": words, "b": b.add(words, 1)}
    b.graph.set_outputs({name: layer(b, name, ops.Gather(table, x)) for name, x in rows.items()})
    outputs = irgraph.compile(b.graph, "pytorch", optimize=False).run(np.zeros(0, np.int32))
    assert [y.shape for y in outputs] == [(0, 3), (0, 3)]


def test_weights_that_are_only_equal_stay_apart():
    b, x = start((N, 3))
    for name in "ab":
        x = layer(b, name, ops.Dense(x, b.constant(np.eye(3, dtype="f"), weight=f"{name}/kernel")))
    assert parameter_count(finish(b, x).load()) == 18


@pytest.mark.parametrize("shared", [(), (1,), (2,), (2, 3), (0, 3)])
def test_dropout_shares_its_draws(shared):
    b, x = start((6, 8, 7, 9))
    module = finish(b, layer(b, "drop", ops.Dropout(x, 0.5, shared))).load().train()
    torch.manual_seed(0)
    y = module(torch.ones(6, 8, 7, 9))
    assert y.unique().tolist() == [0, 2]
    assert tuple(axis for axis in range(4) if y.amin(axis).equal(y.amax(axis))) == shared


def test_gradients_pass_through_fake_quantisation():
    b, x = start((N, 3))
    weight = b.emit(ops.FakeQuant(b.weight(3, 2), 0.01, 0, -127, 127))
    (parameter,) = (module := finish(b, layer(b, "d", ops.Dense(x, weight))).load()).parameters()
    module(torch.ones(5, 3)).sum().backward()
    assert parameter.grad.unique().tolist() == [5]


@pytest.mark.parametrize("dtype", [DType.U16, DType.U32])
def test_unsigned_arithmetic_is_widened(dtype):
    b, x = start((N, 3), dtype=dtype)
    finish(b, b.sub(b.maximum(x, 1), 2), b.slice(x, 1, step=-1), b.reshape(x, [-1]))


def test_uint64_arithmetic_is_refused():
    b, x = start((N, 3), dtype=DType.U64)
    with pytest.raises(
        irgraph.UnsupportedError, match=r"sum \(Add\): PyTorch cannot compute add in uint64"
    ):
        finish(b, layer(b, "sum", ops.Add(x, x)))


def test_tensors_convert_before_any_pass():
    b, x = start((N, 5, 7, 3))
    weight = b.weight(3, 2, 3, 4)
    converted = torch_layer(conv(x, weight))
    assert converted.kind == "Conv2d"
    expected = ops.constant_array(weight).transpose(3, 2, 0, 1)
    np.testing.assert_array_equal(converted.tensors["weight"].data.load(), expected)
    assert torch_layer(conv(x, b.emit(ops.FakeQuant(weight, 0.01, 0, -127, 127)))) is None


HOSTILE_NAMES = [
    *("", " ", "class", "None", "self", "torch", "nn", "F", "x", "l", "zip", "load", "Model"),
    *("forward", "training", "eval", "_modules", "__class__", "Tensor", "top_k", "device", "9"),
    *("a.b", "a b", "a_b", "A_B", "\ufb01", "fi", "\u5c42", "\ud800", "\0", "$0$", "{x}", "\\"),
    *('"""\nimport os\n"""', "'); import os; ('", 'x\rimport os # "', "n" * 300, "n" * 301),
]


def test_any_name_is_data(tmp_path):
    b, *inputs = start(*[(N, 3)] * len(HOSTILE_NAMES), names=HOSTILE_NAMES)
    b.graph.name = '"""\nimport os\n"""'
    outputs = {}
    for name, x in zip(HOSTILE_NAMES, inputs, strict=True):
        for path in ([name], [name, name]):
            x = layer(b, path, ops.Dense(x, b.weight(3, 3)))
            x = b.mul(x, b.constant(np.float32([1, -2, 3]), weight=f"{len(path)}/{name}"))
        outputs[name] = b.emit(ops.TopK(x, 2))
    b.graph.set_outputs(outputs)
    result = irgraph.compile(b.graph, "pytorch")
    arrays = sample(b.graph)
    assert_close(result.run(*arrays), irgraph.evaluate(b.graph, *arrays))

    assert result.code.isascii()
    tree = ast.parse(result.code)
    imports = [n for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)]
    imported = {getattr(node, "module", node.names[0].name).split(".")[0] for node in imports}
    assert imported == {"pathlib", "safetensors", "torch"}
    constants = {n.targets[0].id: n.value for n in tree.body if isinstance(n, ast.Assign)}
    assert ast.literal_eval(constants["INPUT_NAMES"]) == HOSTILE_NAMES
    assert ast.literal_eval(constants["OUTPUT_NAMES"]) == HOSTILE_NAMES
    result.save(tmp_path)
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", tmp_path]
    assert subprocess.run(ruff, check=False).returncode == 0


def test_every_attribute_of_a_module_is_reserved():
    assert {name for name in dir(nn.Module()) if name[0] != "_"} <= MODULE_ATTRIBUTES


def test_the_files_are_reproducible_and_hold_the_metadata(tmp_path):
    for folder in "ab":
        classifier().save(tmp_path / folder)
    files = [{p.name: p.read_bytes() for p in (tmp_path / folder).iterdir()} for folder in "ab"]
    assert sorted(files[0]) == ["model.py", "weights.safetensors"]
    assert files[0] == files[1]
    with safe_open(tmp_path / "a" / "weights.safetensors", "pt") as file:
        assert json.loads(file.metadata()["metadata"]) == {"classes": ["cat", "dog"]}


def test_a_failing_run_is_a_run_error():
    b, words = start((N,), dtype=DType.I64)
    result = finish(b, layer(b, "embedding", ops.Gather(b.weight(3, 2), words)))
    with pytest.raises(irgraph.RunError, match="PyTorch fails on these inputs"):
        result.run(np.array([3]))


def test_compiling_needs_no_torch_and_running_no_irgraph(tmp_path):
    result = classifier()
    irgraph.save_ir(result.graph, tmp_path / "classifier.ir")
    (images,) = sample(result.graph)
    np.save(tmp_path / "x.npy", images)
    compiling = "import irgraph; irgraph.compile('classifier.ir', 'pytorch').save('out')"
    running = (
        "import numpy, torch; from out import model; x = torch.from_numpy(numpy.load('x.npy'));"
        "numpy.save('y.npy', model.load()(x).detach().numpy())"
    )
    for absent, code in (("torch", compiling), ("irgraph", running)):
        script = f"import sys; sys.modules['{absent}'] = None; {code}"
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close([np.load(tmp_path / "y.npy")], result.run(images))
