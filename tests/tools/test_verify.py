from dataclasses import dataclass, replace

import numpy as np
import pytest

import irgraph
from irgraph import Rewriter, VerificationError, ops, parse, rule
from irgraph.registry import BACKENDS
from irgraph.verification.comparison import compare
from irgraph.verification.samples import seeded_samples
from tests.support.numerics import TARGETS

RUNTIMES = [target for target in TARGETS if target != "numpy"]
IMAGE = np.random.default_rng(1).standard_normal((2, 5, 7, 3), np.float32)


@rule
def tanh_is_softsign(op: ops.Tanh, b: Rewriter):
    return b.emit(ops.Softsign(op.x))


@rule
def drop_relu(op: ops.Relu, b: Rewriter):
    return op.x


@rule
def drop_softplus(op: ops.Softplus, b: Rewriter):
    return op.x


@rule
def forget_epsilon(op: ops.BatchNorm, b: Rewriter):
    return b.emit(replace(op, epsilon=0.0)) if op.epsilon else None


@rule
def pad_at_the_wrong_end(op: ops.Conv, b: Rewriter):
    return b.emit(replace(op, pads=((1, 1), (1, 0)))) if op.pads == ((1, 1), (0, 1)) else None


@rule
def assume_batch_two(op: ops.Softplus, b: Rewriter):
    if op.x.producer(ops.Mul):
        return None
    return b.emit(ops.Softplus(b.mul(op.x, b.div(b.like(op.x.shape[0], op.x.dtype), 2.0))))


def fault_of(result, *inputs):
    with pytest.raises(VerificationError) as caught:
        result.verify(*inputs)
    assert f"first layer that differs: {caught.value.layer}" in str(caught.value)
    return caught.value.stage, caught.value.layer


@pytest.mark.parametrize("io_layout", ["source", "channels_first"])
@pytest.mark.parametrize("target", RUNTIMES)
def test_a_sound_artifact_passes_at_two_sizes(network, target, io_layout):
    result = irgraph.compile(network, target, io_layout=io_layout)
    report = result.verify()
    assert (report.reference, report.warnings) == ("the unoptimised IR", ())
    assert 0 < report.error < 1e-5
    assert len({check.inputs for check in report.checks}) == 2
    assert report.checks == result.verify().checks
    image = IMAGE if io_layout == "source" else IMAGE.transpose(0, 3, 1, 2)
    [check] = result.verify({"image": image}).checks
    assert check.inputs == f"image{list(image.shape)}".replace(" ", "")


@pytest.mark.parametrize("io_layout", ["source", "channels_first"])
@pytest.mark.parametrize(
    ("fault", "place", "layer"),
    [
        (tanh_is_softsign, {}, "head/squash (Activation)"),
        (tanh_is_softsign, {"after": "assign-layout"}, "head/squash (Activation)"),
        (drop_relu, {}, "relu (ReLU)"),
        (drop_softplus, {}, "out (Activation)"),
        (forget_epsilon, {"before": "simplify"}, "norm (BatchNormalization)"),
        (pad_at_the_wrong_end, {"after": "resolve-same-padding"}, "conv (Conv2D)"),
        (assume_batch_two, {}, "out (Activation)"),
    ],
)
def test_a_fault_in_a_pass_is_located(network, fault, place, layer, io_layout):
    passes = irgraph.pipeline("onnx").insert(fault, **place)
    result = irgraph.compile(network, "onnx", passes=passes, io_layout=io_layout)
    assert fault_of(result) == (f"pass {fault.name}", layer)


def register_faulty(target):
    @irgraph.register_backend("faulty")
    @dataclass(frozen=True, kw_only=True)
    class Faulty(BACKENDS[target]):
        def emit(self, graph):
            tanh_is_softsign.run(graph := graph.copy())
            return super().emit(graph)


@pytest.mark.parametrize("target", RUNTIMES)
def test_a_fault_in_a_backend_is_located(network, target):
    register_faulty(target)
    result = irgraph.compile(network, "faulty", io_layout="channels_first")
    assert fault_of(result) == ("backend", "head/squash (Activation)")


def test_a_failed_check_writes_nothing(cli, network, tmp_path):
    register_faulty("onnx")
    status, _, err = cli("compile", network, "-t", "faulty", "--verify", "-o", tmp_path / "m.onnx")
    assert status == 1
    assert "head/squash (Activation)" in err
    assert "brought in by: the backend" in err
    assert list(tmp_path.iterdir()) == [network]


def test_half_precision_reports_its_error_and_still_finds_faults(network):
    report = irgraph.compile(network, "onnx", precision="float16").verify()
    assert 1e-4 < report.error < report.tolerance
    assert f"error {report.error:.1e}" in str(report)
    passes = irgraph.pipeline("onnx", precision="float16").insert(drop_relu, before="simplify")
    result = irgraph.compile(network, "onnx", precision="float16", passes=passes)
    assert fault_of(result) == ("pass drop-relu", "relu (ReLU)")


def test_warns_when_the_output_ignores_the_input():
    graph = parse("""graph(%x: f32[n,3]) {
      %c = constant(50.0) %r = relu(%x) %far = add(%r, %c)
      %flat = tanh(%far) return %flat, %far }""")
    [warning] = irgraph.compile(graph, "onnx").verify().warnings
    assert warning.startswith("output flat hardly depends on the input")


@pytest.mark.parametrize(
    ("dtype", "call"), [("f32", "log(%x)"), ("f32", "asin(%x)"), ("i32", "mod(%z, %x)")]
)
def test_inputs_stay_where_the_model_is_defined(dtype, call):
    graph = parse(f"graph(%x: {dtype}[n,30], %z: {dtype}[n,30]) {{ %y = {call} return %y }}")
    assert irgraph.compile(graph, "onnx").verify().warnings == ()


def test_seeded_inputs_fit_the_model():
    graph = parse("""graph(%ids: f32[N:n,T:t], %image: f32[N:n,H:h,W:w,C:1]) {
      %table: f32[7,2] = constant(random)
      %indices = cast(%ids, dtype=i32)
      %words = gather(%table, %indices)
      %small = max_pool(%image, layout=NHWC, kernel=[32,32], strides=[32,32])
      %large = tile(%small, repeats=[1,32,32,1])
      %skip = concat(%large, %image, axis=3)
      return %words, %skip }""")
    first, second = seeded_samples(graph, 0)
    assert not np.array_equal(first[1], seeded_samples(graph, 1)[0][1])
    assert set(first[0].flat) == set(range(7))
    assert all(a != b for a, b in zip(first[1].shape[:3], second[1].shape[:3], strict=True))
    assert first[1].shape[1] != first[1].shape[2]
    assert irgraph.compile(graph, "onnx").verify().error == 0


def test_indices_that_a_loop_looks_up_stay_in_range():
    graph = parse("""graph(%ids: i64[40,n]) {
      %rows = scan(sequences=[%ids], body=graph(%id: i64[n]) {
        %table: f32[3,2] = constant(random)
        %row = gather(%table, %id)
        return %row })
      return %rows }""")
    assert set(seeded_samples(graph, 0)[0][0].flat) == {0, 1, 2}


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [
        ([1.0, 4.5], [1.0, 4.0], 0.125),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], 0),
        ([np.nan, 1], [0.0, 1], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([[1.0]], [1.0], np.inf),
        ([1], [1.0], np.inf),
        ([10**9 + 1], [10**9], np.inf),
        ([0.5], [0.0], 0.5),
    ],
)
def test_what_counts_as_a_difference(found, expected, error):
    assert compare(np.array(found), np.array(expected)).error == error


def test_the_command_takes_the_users_arrays(cli, network, tmp_path):
    data = tmp_path / "data.npz"
    for save in (lambda: np.savez(data, IMAGE), lambda: np.savez(data, image=IMAGE, other=[1])):
        save()
        status, out, _ = cli("verify", network, "-t", "onnx", "--data", data)
        assert status == 0
        assert "onnx agrees with the unoptimised IR" in out
        assert "image[2,5,7,3] -> out: error" in out
    for save, message in [
        (lambda: np.savez(data, picture=IMAGE), "the model's inputs are image"),
        (lambda: np.savez(data, image=IMAGE[0]), "input image must be"),
        (lambda: np.savez(data, image=np.array([{}])), "is not an .npz file of numbers"),
        (lambda: data.write_text("text"), "is not an .npz file of numbers"),
        (data.unlink, "cannot be read"),
    ]:
        save()
        status, _, err = cli("verify", network, "-t", "onnx", "--data", data)
        assert status == 1
        assert message in err
