import operator
import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import irgraph
from irgraph import Builder, DType, Graph, Origin, Tensor, TensorType, ops, parse
from irgraph.ir import dims
from tests.support.corpus import cases, load_case
from tests.support.numerics import assert_close
from tests.support.op_cases import CASES

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version1.ir"


def reparsed(graph):
    text = str(graph)
    again = parse(text)
    assert str(again) == text
    return again


def only_op(graph):
    return list(graph)[-1].op


def test_every_op_parses_back_with_equal_attributes():
    def plain(node):
        items = node.op.attributes.items()
        return {key: item for key, item in items if not isinstance(item, Tensor | Graph)}

    for name, case in CASES.items():
        graph = case.graph()
        assert list(map(plain, reparsed(graph).walk())) == list(map(plain, graph.walk())), name


def test_the_fixture_of_version_1_keeps_its_numbers():
    graph = irgraph.load(FIXTURE)
    outputs = irgraph.evaluate(graph, np.cos(np.arange(70.0)).reshape(1, 7, 5, 2), [[2, 0, 1, 1]])
    joined = [1.2091888, 0.2794873, 2.0871482, 1.0724213, 0.3030348, 2.1040595]
    joined += [0.9993529, -0.02238, -0.7614297]
    assert_close(outputs, [np.float32([joined]), np.float64([1, -7, 4])], tolerance=1e-6)
    assert (graph.name, graph.input_names) == ("fixture é", ("image:0", "token ids"))
    assert graph.output_names == ("joined", "the sizes")
    assert graph.metadata["mean image"] == {"shape": [1, 2], "scale": 0.5, "file": None}
    assert list(graph)[2].origin == Origin("conv", "Conv2D", ("block",))
    reparsed(graph)


@pytest.mark.parametrize("name", cases())
def test_a_corpus_model_survives_as_ir(name, tmp_path):
    case = load_case(name)
    graph = irgraph.load(case.model, **case.options)
    reparsed(graph)
    irgraph.save_ir(graph, tmp_path / "model.ir")
    assert str(irgraph.load(tmp_path / "model.ir")) == str(graph)
    result = irgraph.compile(tmp_path / "model.ir", "onnx")
    reparsed(result.graph)
    assert_close(result.run(*case.inputs), case.expected)


names = st.text(min_size=1) | st.sampled_from(["7", "none", "from", "a~1", "a:0", "x>y", "\x1b[2J"])


@given(names, names, names)
def test_any_string_is_a_name(first, second, third):
    graph = Graph(third)
    graph.metadata[first] = [second]
    b = Builder(graph, origin=Origin(first, second, (third, "")))
    values = [graph.add_input(first, TensorType(DType.F32, [2]))]
    for name in (first, second, "", second):
        values.append(b.add(values[-1], b.constant(1.0, weight=third)))
        values[-1].name = name
    graph.set_outputs({third: values[-1], f"{third}{second}": values[2]})
    again = reparsed(graph)
    assert all(line.isprintable() for line in str(graph).split("\n"))
    assert [(n.result.name, n.origin) for n in again] == [(n.result.name, n.origin) for n in graph]
    assert (again.name, again.metadata) == (graph.name, graph.metadata)
    assert (again.input_names, again.output_names) == (graph.input_names, graph.output_names)


SYMBOLS = ("h", "none", "max", "inf", "größe")
sizes = st.recursive(
    st.integers(-9, 9) | st.sampled_from(list(map(dims.symbol, SYMBOLS))),
    lambda inner: (
        st.builds(
            lambda apply, left, right: apply(left, right),
            st.sampled_from([operator.add, operator.sub, operator.mul, dims.maximum, dims.minimum]),
            inner,
            inner,
        )
        | st.builds(operator.floordiv, inner, st.integers(1, 8) | st.just(dims.symbol("h") + 1))
    ),
    max_leaves=7,
)


@given(sizes)
def test_sizes_parse_back(size):
    graph = Graph()
    x = graph.add_input("x", TensorType(DType.F32, map(dims.symbol, SYMBOLS)))
    graph.insert(ops.Sizes((size,), (1,)))
    graph.set_outputs({"y": graph.insert(ops.Slice(x, (0,), (size,), (None,), (1,))).result})
    listed, sliced = (node.op for node in reparsed(graph))
    assert (listed.elements, sliced.starts, sliced.stops) == ((size,), (size,), (None,))


@given(
    arrays(
        st.sampled_from([dtype.numpy for dtype in DType if dtype is not DType.STRING]),
        array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=2),
    )
    | st.just(np.float32([7.038531e-26, -0.0, np.inf, np.nan]))
)
def test_small_constants_are_exact(array):
    graph = Graph()
    graph.set_outputs({"c": Builder(graph).constant(array)})
    found = only_op(reparsed(graph)).data.load()
    np.testing.assert_array_equal(found, array, strict=True)
    assert (np.signbit(found) == np.signbit(array))[array == 0].all()


@pytest.mark.parametrize("value", [1, True, 1.0, -0.0, np.float32(0.1), 1e15, 2**62 + 1, -np.inf])
def test_a_float_attribute_is_exact_whatever_holds_it(value):
    graph = Graph()
    x = graph.add_input("x", TensorType(DType.F64, [2]))
    graph.set_outputs({"y": graph.insert(ops.LeakyRelu(x, value)).result})
    alpha = only_op(reparsed(graph)).alpha
    assert (alpha, np.signbit(alpha)) == (value, np.signbit(value))


def test_printing_loads_no_large_weight_and_such_text_cannot_be_run():
    graph = Graph()
    weight = Tensor(DType.F32, (17,), lambda: pytest.fail("loaded"))
    graph.set_outputs({"w": Builder(graph).constant(weight)})
    with pytest.raises(irgraph.ModelError, match=r"<text>:3:\d+: @0 has no numbers.*save_ir"):
        irgraph.evaluate(reparsed(graph))


def test_parsing_neither_folds_nor_drops_labels():
    graph = parse("graph() { %a = constant([1.0, 2]) %b: f32[C:2] = neg(%a) return %b }")
    assert graph.count_ops() == {"constant": 1, "neg": 1}
    assert graph.outputs[0].type.axes == "C"


def body(statement):
    return f"graph(%x: f32[n,3]) {{\n  {statement}\n  return %x\n}}"


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ("", "1:1", "expected 'graph', found the end"),
        ("irgraph-ir 2\nanything", "1:12", "version 2 .* upgrade irgraph"),
        ("graph(%x) {}", "1:7", "an input needs a type"),
        ("graph(%0: f32[]) {}", "1:7", "a name of its own"),
        ("graph(%x: f32[2*n]) {}", "1:7", "no input has the free size n"),
        ("graph(%x: f31[2]) {}", "1:11", "f31 is not one of the types"),
        ("graph(%x: f32[B:2]) {}", "1:15", "B is not one of the labels"),
        ("graph(%x: f32[-2]) {}", "1:11", "negative size"),
        ("graph(%x: f32[]) { return }", "1:27", "expected an output"),
        ("graph(%x: f32[]) { return %x, %x }", "1:31", "two outputs are named x"),
        ("graph(%x: f32[]) { return %x } }", "1:32", "expected the end"),
        (body("%y = rellu(%x)"), "2:8", "no op rellu; did you mean relu"),
        (body("%y = relu(%z)"), "2:13", "%z is not defined"),
        (body("%x = relu(%x)"), "2:3", "%x is defined twice"),
        (body("%y = relu(%x, %x)"), "2:17", "takes no more operands"),
        (body("%y = relu(%x"), "3:3", "expected ',' or '\\)', found 'return'"),
        (body("%y, %z = relu(%x)"), "2:3", "gives 1 results, not 2"),
        (body("%y: f32[n,4] = relu(%x)"), "2:3", r"declared f32\[n,4\], but .* f32\[n,3\]"),
        (body("%y: f32[m,3] = relu(%x)"), "2:3", "free size m"),
        (body("%y = softmax(%x)"), "2:15", "needs the argument axis"),
        (body("%y = softmax(%x, axes=1)"), "2:20", "no argument axes; it has x, axis"),
        (body("%y = softmax(%x, axis=1, axis=1)"), "2:28", "given twice"),
        (body("%y = softmax(%x, axis=1.5)"), "2:25", "expected an integer"),
        (body("%y = softmax(%x, axis=2)"), "2:8", "softmax"),
        (body("%y = gelu(%x, approximate=1)"), "2:29", "true or false"),
        (body("%y = pad(%x, pads=[[1],[0,0]])"), "2:22", "expected 2 items"),
        (body("%y = pad(%x, pads=[], mode=wrap)"), "2:30", "expected constant or reflect"),
        (body("%y = reshape(%x, shape=[m,3])"), "2:8", "free size m"),
        (body("%y = reshape(%x, shape=[n//0])"), "2:27", "divided by zero"),
        (body("%y = constant(random)"), "2:17", "give the constant a type"),
        (body("%y: f32[n] = constant(1)"), "2:25", "free sizes"),
        (body("%y: u8[] = constant(256)"), "2:23", "does not fit u8"),
        (body("%y: f16[] = constant(1e9)"), "2:24", "does not fit f16"),
        (body("%y: f32[3] = constant([1,2])"), "2:25", "do not fill"),
        (body("%y = constant([[1],[2,3]])"), "2:17", "rows differ"),
        (body("%y: f32[99999,99999] = constant(0)"), "2:35", "too large"),
        (body('%"y = relu(%x)'), "2:17", "malformed string"),
        (body("%y = constant(" + "[" * 999), "2:80", "64 levels"),
        (body("%y = range(" + "(" * 999), "2:77", "64 levels"),
        (body("meta a = " + "[" * 99_999), "2:12", "deeply nested"),
        (body("meta a = " + "[" * 99 + "]" * 99), "2:12", "deeply nested"),
        (body("%y = range(" + "*".join(f"(a{i}+b{i})" for i in range(50))), "2:14", "complicated"),
        (body("%y = range(" + "a*" * 60 + "a//(a+b+c+d+e))"), "2:14", "complicated"),
        (body("%y = range(" + "99999*" * 99 + "n)"), "2:14", "too large"),
        (body("%y = elu(%x, alpha=" + "9" * 9999), "2:22", "too many digits"),
    ],
    ids=lambda item: item[:60],
)
def test_an_error_gives_line_and_column(text, place, message):
    with pytest.raises(irgraph.ParseError, match=f"^<text>:{place}: .*{message}") as caught:
        parse(text)
    assert f"{caught.value.line}:{caught.value.column}" == place


def test_mutated_text_is_refused_or_is_a_sound_graph():
    texts = [FIXTURE.read_text(encoding="utf-8")] * 40
    texts += [str(case.graph()) for case in list(CASES.values())[::3]]
    split = [re.findall(r"\w+|\s+|.", text) for text in texts]
    vocabulary = sorted({word for words in split for word in words} | {"-1", "99999999999", "\0"})
    rng = random.Random(0)
    accepted = 0
    for _ in range(1500):
        words = list(rng.choice(split))
        at = rng.randrange(len(words))
        digits = [index for index, word in enumerate(words) if word.isdigit()]
        if rng.random() < 0.5:
            words[rng.choice(digits)] = rng.choice(["0", "-1", "2", "7", "n", "99999999999"])
        else:
            words[at : at + rng.randrange(3)] = rng.sample(vocabulary, rng.randrange(2))
        try:
            graph = parse("".join(words))
        except irgraph.ParseError:
            continue
        irgraph.check_graph(graph)
        reparsed(graph)
        accepted += 1
    assert accepted > 100
