"""Every op of the IR, as generated PyTorch code."""

import re
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch

import irgraph
from irgraph import ops
from tests.support.numerics import assert_close
from tests.support.op_cases import CASES


@cache
def compiled(name):
    return irgraph.compile(CASES[name].graph(), "pytorch")


def first_case_of_each_spelling():
    """Few enough cases to export, which between them call every function, method and layer."""
    firsts = {}
    for name in CASES:
        if compiled(name).graph.count_ops().keys() & {"if", "while"}:
            continue  # torch.export takes no Python branch on the data, as the manual says.
        for called in re.findall(r"[\w.]*\w(?=\()|for ", compiled(name).code):
            firsts.setdefault(called if called.startswith(("torch.", "F.", "nn.")) else "", name)
        for node in compiled(name).graph.walk():
            firsts.setdefault((type(node.op), getattr(node.op, "mask", None) is None), name)
    return list(dict.fromkeys(firsts.values()))


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    for inputs, expected in CASES[name].samples() + CASES[name].empty_samples():
        assert_close(compiled(name).run(*inputs), expected)


@pytest.mark.parametrize("name", [n for n in CASES if "batch_norm" in n or "dropout" in n])
def test_folded_op(name):
    result = irgraph.compile(CASES[name].graph(), "pytorch", fold=True)
    assert "nn.BatchNorm" not in result.code
    assert "nn.Dropout" not in result.code
    for inputs, expected in CASES[name].samples():
        assert_close(result.run(*inputs), expected)


def test_gradients_reach_every_weight():
    checked = 0
    for name, case in CASES.items():
        constants = [n.op for n in case.graph().walk() if isinstance(n.op, ops.Constant)]
        weights = {op.weight: op.data for op in constants if op.weight and op.data.dtype.is_float}
        if not weights or name == "batch_norm_plain":  # That one has only statistics.
            continue
        module = compiled(name).load()
        # A branch gets gradients only from a sample that takes it.
        for inputs, _ in case.samples()[0 if "if" in case.graph().count_ops() else 1 :]:
            outputs = module(*map(torch.from_numpy, inputs))
            outputs = outputs if isinstance(outputs, tuple) else [outputs]
            if (loss := sum((y.double() ** 2).sum() for y in outputs)).requires_grad:
                loss.backward()
        parameters = [p for p in module.parameters() if p.requires_grad]
        assert all(p.grad is not None and p.grad.any() for p in parameters), name
        statistics = sum(b.numel() for key, b in module.named_buffers() if "running" in key)
        learned = sum(p.numel() for p in parameters)
        # Integer levels and their scales become one float weight.
        stored = sum(data.size for data in weights.values())
        assert learned + statistics == stored or name.startswith("dynamic_"), name
        checked += 1
    assert checked > 100


def test_ruff_finds_nothing(tmp_path):
    for index, name in enumerate(CASES):
        (tmp_path / f"model_{index}.py").write_text(compiled(name).code)
    for rules in ([], ["--select", "B,C4,E,F,I,PIE,RET,RUF,SIM,UP,W"]):
        command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", *rules]
        done = subprocess.run([*command, tmp_path], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[:4000]


@pytest.mark.filterwarnings("ignore:The tensor attributes")  # nn.LSTM causes this by itself.
def test_each_spelling_can_be_exported():
    for name in first_case_of_each_spelling():
        inputs, expected = CASES[name].samples()[0]
        tensors = tuple(torch.from_numpy(np.array(x)) for x in inputs)
        outputs = torch.export.export(compiled(name).load(), tensors).module()(*tensors)
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        assert_close([y.detach().numpy() for y in outputs], expected, name)
