"""`verify` fails what is wrong, however it hides, and passes what is right."""

from dataclasses import replace

import numpy as np
import pytest

import irgraph
from irgraph import Rewriter, VerificationError, ops, parse, rule
from irgraph.verification.realistic import padded_inputs, scaled_inputs
from irgraph.verification.samples import seeded_samples
from tests.support.numerics import TARGETS


@rule
def rough_sigmoid(op: ops.Sigmoid, b: Rewriter):
    return b.emit(ops.HardSigmoid(op.x, alpha=0.2))


@rule
def distribute(op: ops.Dense, b: Rewriter):
    if (shift := op.x.producer(ops.Sub)) is None:
        return None
    return b.sub(*(b.emit(replace(op, x=x)) for x in (shift.x, shift.y)))


@rule
def forget_mask(op: ops.GRU, b: Rewriter):
    return b.emit_all(replace(op, mask=None)) if op.mask else None


@rule
def round_halves_up(op: ops.Round, b: Rewriter):
    return b.emit(ops.Floor(b.add(op.x, 0.5)))


def with_rule(fault, text):
    passes = irgraph.pipeline("onnx").insert(fault, before="simplify")
    return irgraph.compile(parse(text), "onnx", passes=passes)


SIGMOID = "graph(%x: f32[n,8]) { %s = sigmoid(%x) from gate "
TABLE = """graph(%x: f32[n,3]) { %mean: f32[1,3] = constant([[1.7e9,0,2000]])
  %w: f32[3,4] = constant(random) %c = sub(%x, %mean) %y = dense(%c, %w) return %y }"""
MASKED = """graph(%x: f32[n,6,2]) { %blank = constant(-1.0) %same = equal(%x, %blank)
  %first = slice(%same, axes=[2], starts=[0], stops=[1], steps=[1])
  %flat = reshape(%first, shape=[n,6])
  %mask = not(%flat) %w: f32[2,9] = constant(random) %u: f32[3,9] = constant(random)
  %y, %h = gru(%x, %w, %u, mask=%mask) return %h }"""


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        *(
            (rough_sigmoid, SIGMOID + f"%k = constant({k}) %b = add(%x, %k) {end} return %y }}")
            for k, end in [
                (1e3, "%y = concat(%b, %s, axis=1)"),
                (1e9, "%y = concat(%s, %b, axis=1)"),
            ]
        ),
        (rough_sigmoid, SIGMOID + "%h = cast(%x, dtype=f16) return %h, %s }"),
        (
            rough_sigmoid,
            SIGMOID + "%k = constant(255.0) %p = mul(%s, %k) %y = cast(%p, dtype=u8) return %y }",
        ),
        (distribute, TABLE),
        (forget_mask, MASKED),
        (
            round_halves_up,
            """graph(%x: u8[n,50]) { %f = cast(%x, dtype=f32) %k = constant(0.5) %h = mul(%f, %k)
            %y = round(%h) return %y }""",
        ),
    ],
    ids=["large", "huge", "half", "pixels", "offset", "mask", "ties"],
)
def test_a_hidden_fault_is_found(fault, text):
    with pytest.raises(VerificationError) as caught:
        with_rule(fault, text).verify()
    assert caught.value.stage == f"pass {fault.name}"


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "numpy"])
def test_rounding_is_no_fault(target):
    graph = parse("""graph(%x: f32[n,3000,40]) {
      %w: f32[40,60] = constant(random) %d = dense(%x, %w) %t = tanh(%d)
      %k = constant(120.0) %m = mul(%t, %k) %p = add(%m, %k) %pixels = cast(%p, dtype=u8)
      %r = round(%m)
      return %pixels, %d, %r }""")
    assert "tipped by rounding" in str(irgraph.compile(graph, target).verify())


def test_columns_that_cancel_or_saturate_are_no_fault():
    graph = parse("""graph(%x: f32[n,300]) {
      %w: f32[300,2000] = constant(random) %d = dense(%x, %w) %s = sigmoid(%d)
      %p = softmax(%d, axis=1) return %d, %s, %p }""")
    for seed in range(3):
        assert irgraph.compile(graph, "onnx").verify(seed=seed).error < 1e-4


def test_a_lossy_pass_can_be_allowed(cli, network):
    result = with_rule(rough_sigmoid, SIGMOID + "return %s }")
    assert 0.01 < result.verify(tolerance=0.25).error < 0.25
    with pytest.raises(VerificationError, match=r"tolerance 2\.5e-03"):
        result.verify(tolerance=2.5e-3)
    assert "tolerance 1e-02" in cli("verify", network, "-t", "onnx", "--tolerance", "0.01")[1]
    assert cli("verify", network, "-t", "onnx", "--tolerance", "nan")[0] == 2


def test_inputs_follow_the_models_statistics():
    graph = parse("""graph(%year: i32[4000,1], %x: f32[4000,1]) {
      %f = cast(%year, dtype=f32) %all = concat(%f, %x, axis=1)
      %mean: f32[2] = constant([1990,-5]) %variance: f32[2] = constant([400,0.01])
      %y = batch_norm(%all, mean=%mean, variance=%variance, axis=1, epsilon=0) return %y }""")
    year, x = scaled_inputs(graph, seeded_samples(graph, 0)[0], 0)
    assert year.dtype == np.int32
    np.testing.assert_allclose(
        [year.mean(), year.std(), x.mean(), x.std()], [1990, 20, -5, 0.1], 0.05
    )


def test_statistics_behind_a_mask_and_the_bounds_of_buckets():
    graph = parse("""graph(%x: f32[4000,1], %year: f32[4000,1]) {
      %zero = constant(0.0) %blank = equal(%x, %zero) %kept = where(%blank, %zero, %x)
      %mean = constant(500.0) %y = sub(%kept, %mean)
      %bounds: f32[2] = constant([1980,2000]) %early = less(%year, %bounds) return %y, %early }""")
    x, year = scaled_inputs(graph, seeded_samples(graph, 0)[0], 0)
    np.testing.assert_allclose([x.mean(), year.mean(), year.std()], [500, 1990, 10], 0.05)


LOOKED_UP = "%keys: i32[3] = constant([0,1001,2002]) %y = lookup(%x, %keys)"


def test_a_table_is_given_its_keys_and_others():
    graph = parse(f"graph(%x: i32[n,50]) {{ {LOOKED_UP} return %y }}")
    assert set(irgraph.evaluate(graph, *seeded_samples(graph, 0)[0])[0].flat) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        ("bool", "%y = not(%x)"),
        ("i32", "%y = cast(%x, dtype=bool)"),
        ("i32", "%zero: i32[] = constant(0) %y = less(%zero, %x)"),
        ("i32", LOOKED_UP),
    ],
)
def test_each_way_to_write_a_mask_gets_padding(dtype, text):
    graph = parse(f"graph(%x: {dtype}[n,40]) {{ {text} return %y }}")
    [x] = padded_inputs(graph, seeded_samples(graph, 0)[0])
    assert (x[0, :20].any(), x[0, 20:].any()) == (True, False)


def test_padding_is_at_both_ends():
    graph = parse(MASKED)
    [x] = padded_inputs(graph, seeded_samples(graph, 0)[1])
    assert (x == -1).all(2).astype(int).tolist() == [
        [0, 0, 0, 1, 1, 1],
        [1, 1, 0, 0, 0, 0],
        [0] * 6,
    ]
