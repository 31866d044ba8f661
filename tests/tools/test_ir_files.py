import numpy as np
import pytest
import safetensors.numpy

import irgraph
from irgraph import ModelError, UsageError, ops, parse
from tests.support.numerics import assert_close, check_targets

SHARING = """graph(%x: f32[n,20]) {
  %0: f32[20] = constant(@w=random)
  %1: f32[20] = constant(@w)
  %2: u8[19] = constant(random)
  %3: f64[3,7] = constant(random)
  %a = add(%x, %0)
  %b = mul(%a, %1)
  return %b, bytes=%2, doubles=%3
}"""
TWO_INPUTS = """graph(%x: f32[n,3], %gain: f32[], %mask: bool[n,3]) {
  %scaled = mul(%x, %gain)
  %squashed = tanh(%scaled)
  %chosen = where(%mask, %squashed, %x)
  return result=%chosen
}"""
X = np.random.default_rng(0).standard_normal((2, 20), np.float32)
IMAGE = np.random.default_rng(1).standard_normal((2, 5, 7, 3), np.float32)


@pytest.fixture
def saved(tmp_path):
    irgraph.save_ir(parse(SHARING), tmp_path / "m.ir")
    return tmp_path / "m.ir"


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_weights_go_beside_the_text_and_stay_shared(saved):
    graph = irgraph.load(saved)
    assert_close(irgraph.evaluate(graph, X), irgraph.evaluate(parse(SHARING), X), tolerance=0)
    first, second, *_ = (node.op.data for node in graph if isinstance(node.op, ops.Constant))
    assert first is second
    stored = safetensors.numpy.load_file(f"{saved}.safetensors")
    assert sorted(stored) == ["0", "1", "2"]
    np.testing.assert_array_equal(stored["0"], first.load())


def test_a_graph_can_be_saved_over_its_own_file_with_the_same_bytes(saved):
    before = {path: path.read_bytes() for path in saved.parent.iterdir()}
    irgraph.save_ir(irgraph.load(saved), saved)
    assert {path: path.read_bytes() for path in saved.parent.iterdir()} == before


def test_nothing_is_written_if_a_weight_cannot_be_read(tmp_path):
    with pytest.raises(ModelError, match="no numbers"):
        irgraph.save_ir(parse(str(parse(SHARING))), tmp_path / "m.ir")
    assert not list(tmp_path.iterdir())


def test_a_file_is_told_by_content_whatever_an_editor_did(network):
    graph = irgraph.load(network)
    edited = network.with_name("model.h5")
    edited.write_bytes(b"\xef\xbb\xbf# note\r\n" + network.read_bytes().replace(b"\n", b"\r\n"))
    check_targets(edited, [([IMAGE], irgraph.evaluate(graph, IMAGE))])
    assert irgraph.inspect(edited).format == "irgraph IR"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("irgraph-ir 1", "irgraph-ir 12", "m.ir:1:12: this is version 12"),
        ('"m.ir.safe', '"../m.ir.safe', "m.ir:2:1: .* in the same folder"),
        ('"m.ir.safe', '"sub\\\\m.ir.safe', "in the same folder"),
        ("m.ir.safetensors", "m.ir", "must be a .safetensors file"),
        ("m.ir.safetensors", "other.safetensors", "are missing"),
        ('checksum "', 'checksum "0', "was not saved with this text"),
        ("@1", "@9", "the weights have no tensor @9"),
        ("u8[19]", "u8[18]", r"@1 has the type u8\[19\], not u8\[18\]"),
    ],
)
def test_text_that_does_not_match_its_weights_is_refused(saved, old, new, message):
    edit(saved, old, new)
    with pytest.raises(irgraph.ParseError, match=message):
        irgraph.load(saved)


def test_a_file_needs_its_version_and_utf8(network):
    text = network.read_bytes()
    network.write_bytes(text.partition(b"\n")[2])
    with pytest.raises(irgraph.ParseError, match=r":1:1: expected the version line"):
        irgraph.load(network)
    network.write_bytes(text.replace(b"net(", b"n\xe9t("))
    with pytest.raises(irgraph.ParseError, match=r":2:8: the text is not UTF-8"):
        irgraph.load(network)


def test_weights_in_another_folder_are_read_only_if_the_user_names_them(saved):
    sidecar, moved = saved.with_name("m.ir.safetensors"), saved.parent / "other" / "w"
    moved.parent.mkdir()
    sidecar.rename(moved)
    sidecar.symlink_to(moved)
    with pytest.raises(ModelError, match="a link to another folder"):
        irgraph.load(saved)
    found = irgraph.evaluate(irgraph.load(saved, weights=moved), X)
    assert_close(found, irgraph.evaluate(parse(SHARING), X))


def test_damaged_weights_are_refused_cleanly(saved):
    sidecar = saved.with_name("m.ir.safetensors")
    data = sidecar.read_bytes()
    for length in range(0, len(data), 13):
        sidecar.write_bytes(data[:length])
        with pytest.raises(ModelError):
            irgraph.load(saved)
    for at in range(8 + int.from_bytes(data[:8], "little")):
        sidecar.write_bytes(data[:at] + b"?" + data[at + 1 :])
        with pytest.raises(ModelError):
            irgraph.load(saved)


def test_input_fixes_or_renames_free_sizes(network):
    graph = irgraph.load(network, inputs=["image=2,5,width,3"])
    assert str(graph.outputs[0].type) == "f32[N:2,H:5,W:width,C:5]"
    assert_close(irgraph.evaluate(graph, IMAGE), irgraph.evaluate(irgraph.load(network), IMAGE))


def test_ir_is_cut_at_named_values(network):
    first = irgraph.load(network, outputs=["relu", "conv"])
    second = irgraph.load(network, inputs=["relu"])
    assert (first.output_names, second.input_names) == (("relu", "conv"), ("relu",))
    assert first.count_ops()["conv"] == second.count_ops()["conv"] == 1
    found = irgraph.evaluate(second, irgraph.evaluate(first, IMAGE)[0])
    assert_close(found, irgraph.evaluate(irgraph.load(network), IMAGE))


def test_const_binds_an_input_and_inputs_follow_the_flags():
    graph = irgraph.load(parse(TWO_INPUTS), inputs=["mask", "x"], consts={"gain": 2})
    mask, x = np.array([[True, False, True]]), X[:1, :3]
    assert_close(irgraph.evaluate(graph, mask, x), [np.where(mask, np.tanh(2 * x), x)])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"outputs": "squashd"}, UsageError, "no value squashd; did you mean squashed"),
        ({"inputs": ["x=2,4"]}, ModelError, "fixed size 3"),
        ({"inputs": ["x=2,3", "mask=4,3"]}, ModelError, "n is given as both 2 and 4"),
        ({"consts": {"gain": [1, 2]}}, UsageError, r"shape \[2\], not \[\]"),
        ({"consts": {"mask": [[0, 1, 2]]}}, UsageError, "is not of type"),
        ({"consts": {"gain": "1"}}, UsageError, "is not of type"),
        ({"inputs": ["gain"], "consts": {"gain": 1}}, UsageError, "selected twice"),
        ({"signature": "serve"}, UsageError, "signature does not apply"),
    ],
)
def test_a_selection_that_cannot_be_made_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        irgraph.load(parse(TWO_INPUTS), **options)


def test_sizes_that_break_the_model_are_refused():
    graph = parse("""graph(%x: f32[n,h,8,1]) {
      %pool = max_pool(%x, layout=NHWC, kernel=[4,4], strides=[2,2]) from pool
      %y = relu(%pool)
      return %y }""")
    with pytest.raises(ModelError, match=r"at pool: .*window is larger"):
        irgraph.load(graph, inputs=["x=1,2,8,1"])
    with pytest.raises(UsageError, match="needs the free size h"):
        irgraph.load(graph, inputs=["pool"])
