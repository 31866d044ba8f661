import json
import re
import sys

import numpy as np
import pytest

import irgraph
from irgraph.ir.dims import typical
from tests.support.numerics import assert_close
from tests.support.op_cases import CASES

IMAGE = np.random.default_rng(1).standard_normal((2, 5, 7, 3), np.float32)
AWKWARD = 'a"];\\N<b>&amp;\n\x1b[2J'


@pytest.fixture
def dump(cli, network):
    def run(*flags, model=network):
        status, out, err = cli("dump-ir", model, *flags)
        assert (status, err) == (0, "")
        return out

    return run


def ops_in(text):
    return irgraph.parse(text).count_ops()


def test_prints_the_lifted_or_the_lowered_ir(dump, network):
    assert dump() == f"{irgraph.load(network)}\n"
    lowered = irgraph.parse(dump("--target", "onnx"))
    assert str(lowered) == str(irgraph.compile(network, "onnx").graph)


def test_stops_before_or_after_a_pass(dump):
    assert "batch_norm" in ops_in(dump("--before", "batch-norm-to-scale-bias"))
    assert "scale_bias" in ops_in(dump("--after", "batch-norm-to-scale-bias"))
    assert "batch_norm" in ops_in(dump("--passes", "-batch-norm-to-scale-bias", "-t", "onnx"))
    listed = ops_in(dump("--passes", "batch-norm-to-scale-bias"))
    assert (listed["scale_bias"], listed["transpose"]) == (1, 0)


def test_out_and_after_all_write_models(dump, network, tmp_path):
    dump("-t", "onnx", "-o", tmp_path / "new" / "lowered.ir")
    dump("-t", "onnx", "--after-all", tmp_path / "all")
    files = sorted((tmp_path / "all").glob("*.ir"))
    assert [path.stem[3:] for path in files] == ["lifted", *irgraph.pipeline("onnx")]
    expected = irgraph.evaluate(irgraph.load(network), IMAGE)
    for path in (tmp_path / "new" / "lowered.ir", *files):
        assert_close(irgraph.evaluate(irgraph.load(path), IMAGE), expected)


def test_diff_shows_only_what_a_pass_changed(dump):
    text = dump("--diff", "--passes", "remove-dropout,batch-norm-to-scale-bias")
    lines = text.splitlines()
    assert lines[:2] == ["=== remove-dropout: no change", "=== batch-norm-to-scale-bias"]
    changed = [line for line in lines if line.startswith(("+", "-"))]
    assert changed
    assert all(line.endswith("from norm (BatchNormalization)") for line in changed)
    assert re.findall("=== .*", dump("--diff", "--after", "assign-layout")) == ["=== assign-layout"]


def test_stats_count_each_stage(dump):
    table = dump("--stats", "-t", "onnx", "--input", "image=?,5,7,3").splitlines()
    cells = 5 * 7
    work = 2 * cells * (3 * 2 * 3 * 4 + 4 * 5) + cells * (4 + 4 + 5 + 5)
    assert table[1].split() == ["lifted", "6", "0", f"{work:,}", str(4 * (72 + 8 + 20))]
    assert [line.split()[0] for line in table[2:-1]] == list(irgraph.pipeline("onnx"))
    assert table[-2].split()[1:3] == ["7", "2"]
    assert table[-1] == "FLOPs are for n=1"


def test_every_op_has_flops_and_every_format(dump, tmp_path):
    for case in CASES.values():
        assert all(typical(node.op.flops()) >= 0 for node in case.graph())
    irgraph.save_ir(CASES["scan_nested"].graph(), tmp_path / "loop.ir")
    assert dump("--format", "dot", model=tmp_path / "loop.ir").count("subgraph cluster") == 2
    scan = json.loads(dump("--format", "json", model=tmp_path / "loop.ir"))["nodes"][0]
    assert scan["attributes"]["body"]["nodes"][-1]["op"] == "scan"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["relu", "--radius", "0"], {"relu"}),
        (["relu", "--radius", "1"], {"norm", "relu", "mix"}),
        (["head", "--radius", "0"], {"mix", "squash"}),
        (["image", "--radius", "0"], {"conv"}),
        (["mix", "--radius", "1", "-t", "onnx"], {"relu", "mix", "squash"}),
    ],
)
def test_around_gives_a_graph_of_the_layers_near_one(dump, flags, expected):
    part = irgraph.parse(dump("--around", *flags))
    assert {node.origin.name for node in part if node.op.operands} == expected


def test_a_part_keeps_the_input_that_tells_its_sizes(dump, network):
    network.write_text(network.read_text().replace("strides=[1,1]", "strides=[2,2]", 1))
    part = irgraph.parse(dump("--around", "relu", "--radius", "0"))
    assert part.input_names == ("norm", "image")


def test_names_stay_text_in_json_and_dot(dump, network, tmp_path):
    network.write_text(network.read_text().replace("%relu", f"%{json.dumps(AWKWARD)}"))
    dump("-o", tmp_path / "graph.json")
    document = json.loads((tmp_path / "graph.json").read_text())
    relu, _, conv = document["nodes"][5:8]
    assert relu["results"][0]["name"] == AWKWARD
    assert conv["operands"] == {"x": relu["results"][0]["id"], "weight": "%3", "bias": None}
    assert (conv["results"][0]["shape"], conv["results"][0]["axes"]) == (["n", "h", "w", 5], "NHWC")
    dot = dump("--format", "dot")
    assert r'n3 [label="relu\na\"];\\N<b>&amp;amp;??[2J"];' in dot
    assert 'n3 -> n4 [label=" f32[N:n,H:h,W:w,C:4]"];' in dot


def test_colour_is_only_for_a_terminal(dump, monkeypatch):
    plain = dump()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "")
    shown = dump()
    assert "\x1b[36m%conv\x1b[0m" in shown
    assert re.sub(r"\x1b\[\d+m", "", shown) == plain
    monkeypatch.setenv("NO_COLOR", "1")
    assert dump() == plain


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--after", "nothing"], "the pipeline has no pass 'nothing'"),
        (["--before", "simplify", "--after", "simplify"], "--before and --after cannot"),
        (["--diff", "--stats"], "--diff and --stats cannot"),
        (["--diff", "--format", "dot"], "--diff and --format dot cannot"),
        (["--around", "rellu"], "no layer rellu; did you mean relu?"),
    ],
)
def test_wrong_usage(cli, network, flags, message):
    status, out, err = cli("dump-ir", network, *flags)
    assert (status, out) == (2, "")
    assert message in err


def test_the_source_is_never_overwritten(cli, network):
    before = network.read_bytes()
    assert cli("dump-ir", network, "-o", network)[0] == 1
    earlier = network.rename(network.with_name("00-lifted.ir"))
    assert cli("dump-ir", earlier, "--after-all", earlier.parent)[0] == 1
    assert earlier.read_bytes() == before


def test_passes_lists_descriptions_and_options(cli):
    status, out, _ = cli("passes")
    assert status == 0
    assert re.search(r"^remove-dropout +Remove Dropout", out, re.MULTILINE)
    assert 'options: order="channels_first"' in out
    names = re.findall(r"^\S+", cli("passes", "-t", "onnx", "-O0")[1], re.MULTILINE)
    assert names == list(irgraph.pipeline("onnx", optimize=False))


def test_without_types_one_edit_changes_all_later_sizes(dump, network, tmp_path):
    path = tmp_path / "edited.ir"
    dump("--no-types", "-o", path)
    assert str(irgraph.load(path)) == str(irgraph.load(network))
    path.write_text(path.read_text().replace("strides=[1,1]", "strides=[2,2]", 1))
    assert irgraph.evaluate(irgraph.load(path), np.ones((1, 8, 6, 3)))[0].shape == (1, 4, 3, 5)


def test_every_op_reads_back_without_types(tmp_path):
    for name, case in CASES.items():
        irgraph.save_ir(graph := case.graph(), tmp_path / "case.ir", types=False)
        again = irgraph.parse((tmp_path / "case.ir").read_text())
        assert [v.shape for v in again.outputs] == [v.shape for v in graph.outputs], name
