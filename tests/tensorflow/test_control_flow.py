"""Branches and loops that the data decide, and the lists that they carry, in each spelling."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import irgraph
from tests.support import tf_graphs
from tests.support.numerics import check_targets
from tests.support.tf_graphs import numbers, v1

W = numbers(3, 3)
# Their first numbers are negative, zero and positive, and `count` gives 0, 2 and 4 for them.
INPUTS = [
    np.concatenate([np.float32([[first, 1, -1]]), numbers(rows, 3)])
    for first, rows in ((-2, 4), (0, 6), (2, 5))
]
ANY_ROWS = tf.TensorShape([None, 3])
SCALAR = tf.TensorShape([])


def count(x):
    return tf.cast(x[0, 0], tf.int32) + 2


def counted(x, step, *start, shapes=None):
    """The last variables of a loop of `count(x)` turns."""
    return tf.while_loop(
        lambda i, *_: i < count(x),
        lambda i, *rest: (i + 1, *step(i, *rest)),
        (0, *start),
        shapes and (SCALAR, *shapes),
    )[1:]


def shared_work(x):
    def then():
        hidden = tf.tanh(x @ W)
        return hidden[1:], hidden[1:, 0] * 2, tf.constant(1), x

    return tf.cond(x[0, 0] > 0, then, lambda: (x[:2], x[:2, 1], tf.constant(2), x))


def one_condition_twice(x):
    is_up = x[0, 0] > 0
    y = tf.cond(is_up, lambda: x + 1, lambda: x * 2)
    return tf.cond(is_up, lambda: tf.cond(is_up, lambda: y @ W, lambda: -y), lambda: y - x)


def cases(x):
    return tf.case([(x[0, 0] < 0, lambda: x[1:]), (x[0, 0] > 0, lambda: x @ W)], lambda: -x)


def numbered(x):
    branches = [lambda: x * 2, lambda: x[:1], lambda: x @ W]
    return [tf.switch_case(count(x) + shift, branches) for shift in (-1, 0)]


def on_sizes(x):
    return tf.cond(tf.shape(x)[0] > 5, lambda: x[:5], lambda: tf.tile(x, [2, 1]))


def complex_numbers(x):
    z = tf.complex(x, x @ W)
    z = tf.cond(x[0, 0] > 0, lambda: z * z, lambda: z + z)
    return tf.abs(counted(x, lambda i, y: [y * z], z)[0])


def until_large(x):
    test = lambda y: tf.reduce_sum(y) < 9  # noqa: E731
    return [tf.while_loop(test, lambda y: [y + 0.3], [x], maximum_iterations=n) for n in (None, 2)]


def growing(x):
    start = x[:1], tf.zeros([0, 3]), tf.ones([2, 3])
    step = lambda i, a, b, c: (tf.concat([a, a], 0), tf.concat([b, a @ W], 0), x)  # noqa: E731
    return counted(x, step, *start, shapes=[ANY_ROWS] * 3)


def growing_for_fixed_turns(x):
    step = lambda i, y: (i + 1, tf.concat([y, x], 0))  # noqa: E731
    return tf.while_loop(lambda i, _: i < 2, step, (0, tf.ones([2, 3])), (SCALAR, ANY_ROWS))[1]


def looking_two_back(x):
    def step(i, y):
        return [tf.concat([y, tf.cond(i > 0, lambda: y[-2] + y[-1], lambda: x[0])[None]], 0)]

    return counted(x, step, tf.ones([1, 3]), shapes=[ANY_ROWS])


def loop_in_branch_in_loop(x):
    def step(i, y):
        inner = lambda: counted(x, lambda j, z: [tf.tanh(z @ W) + y], y)[0]  # noqa: E731
        return [tf.cond(i % 2 > 0, inner, lambda: y * 2)]

    return counted(x, step, x)


def list_that_is_read_back(x):
    def step(i, rows):
        before = tf.cond(i > 0, lambda: rows.read(i - 1), lambda: x[1])
        return [rows.write(i, before * 0.5 + x[i])]

    rows = tf.TensorArray(tf.float32, count(x) + 1, clear_after_read=False)
    return counted(x + 1, step, rows)[0].stack()


def list_that_grows_in_a_branch(x):
    def step(i, rows):
        return [tf.cond(x[i, 1] > 0, lambda: rows.write(rows.size(), x[i]), lambda: rows)]

    (rows,) = counted(x, step, tf.TensorArray(tf.float32, 0, True, element_shape=[3]))
    return rows.stack(), rows.size()


def one_list_for_nested_loops(x):
    def outer(i, cells):
        return counted(x, lambda j, cells: [cells.write(i * 4 + j, x[i, 1] * x[j])], cells)

    return counted(x, outer, tf.TensorArray(tf.float32, 16, element_shape=[3]))[0].stack()


def uneven(x, size=0):
    pieces = tf.TensorArray(
        tf.float32, size, True, False, infer_shape=False, element_shape=ANY_ROWS
    )
    return counted(x, lambda i, pieces: [pieces.write(i + 1, x[:i] * 2)], pieces.write(0, x))[0]


def uneven_list(x):
    pieces = uneven(x)
    return pieces.concat(), pieces.read(count(x)), pieces.gather([0, 0])


def split_list(x):
    pieces = tf.TensorArray(tf.float32, 2, clear_after_read=False, infer_shape=False)
    pieces = pieces.split(x, tf.stack([count(x), tf.shape(x)[0] - count(x)]))
    return pieces.read(1), pieces.concat()


def scattered_list(x):
    rows = tf.TensorArray(tf.float32, 6, element_shape=[3])
    return rows.scatter(tf.stack([5, count(x)]), x[:2]).stack()


def map_with_sizes_from_data(x):
    def padded(row):
        return tf.pad(row[: count(x) // 2], [[0, 3 - count(x) // 2]])

    return tf.map_fn(padded, x)


def map_over_maybe_nothing(x):
    return tf.map_fn(lambda row: row * 2, x[: count(x)])


def gaps_between_sizes_that_turn_out_equal(x):
    pieces = tf.TensorArray(tf.float32, 3, element_shape=[2, 3])
    pieces = pieces.write(0, x[count(x) // 2 :][:2])
    return pieces.write(2, tf.boolean_mask(x, tf.range(tf.shape(x)[0]) < 2)).concat()


FUNCTIONS = [
    gaps_between_sizes_that_turn_out_equal,
    *(shared_work, one_condition_twice, cases, numbered, on_sizes, complex_numbers),
    *(until_large, growing, growing_for_fixed_turns, looking_two_back, loop_in_branch_in_loop),
    *(list_that_is_read_back, list_that_grows_in_a_branch, one_list_for_nested_loops),
    *(uneven_list, split_list, scattered_list, map_with_sizes_from_data, map_over_maybe_nothing),
]


def traced(function, spelling):
    """A GraphDef, the names of its outputs, and TensorFlow's samples."""
    if spelling == "lowered":
        flat = tf.function(lambda x: tf.nest.flatten(function(x)), autograph=False)
        concrete = flat.get_concrete_function(tf.TensorSpec([None, 3]))
        frozen = convert_variables_to_constants_v2(concrete)
        samples = [([x], concrete(x)) for x in INPUTS]
        return frozen.graph.as_graph_def(), [y.name for y in frozen.outputs], samples
    with tf_graphs.session(frames=spelling == "frames") as opened:
        source = v1.placeholder(tf.float32, [None, 3])
        outputs = [tf.identity(y).name for y in tf.nest.flatten(function(source))]
        return opened.graph_def, outputs, [([x], opened.run(outputs, {source: x})) for x in INPUTS]


@pytest.mark.parametrize("spelling", ["frames", "functions", "lowered"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_target_follows_the_data(function, spelling):
    model, outputs, samples = traced(function, spelling)
    check_targets(model, samples, outputs=outputs)


def pushed_and_popped(x):
    raw, shape = tf.raw_ops, {"element_shape": [-1, 3], "element_dtype": tf.float32}
    push = lambda i, stack: [raw.TensorListPushBack(input_handle=stack, tensor=x[i:])]  # noqa: E731
    (stack,) = counted(x, push, *push(3, raw.EmptyTensorList(max_num_elements=-1, **shape)))
    stack, top = raw.TensorListPopBack(input_handle=stack, **shape)
    return top, raw.TensorListLength(input_handle=stack)


def gaps_in_an_uneven_list(x):
    pieces = tf.TensorArray(tf.float32, 6, infer_shape=False, element_shape=ANY_ROWS)
    (pieces,) = counted(x + 1, lambda i, p: [p.write(i, x[: i * 0 + count(x) + 1])], pieces)
    return pieces.stack(), pieces.concat(), pieces.read(5)


def three_pieces():
    return tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=ANY_ROWS)


def gaps_beside_an_overwritten_element(x):
    pieces = three_pieces().write(1, x[:2]).write(1, x)
    lengths = tf.raw_ops.TensorListConcatV2(
        input_handle=pieces.flow, element_shape=[-1, 3], leading_dims=[], element_dtype=tf.float32
    )[1]
    return pieces.concat(), pieces.stack(), pieces.read(2), lengths


def gaps_after_a_write_that_may_not_happen(x):
    first = tf.ensure_shape(x[:2], [2, 3])
    pieces = tf.cond(x[0, 0] > 0, lambda: three_pieces().write(0, first), three_pieces)
    (pieces,) = counted(x - 2, lambda i, p: [p.write(i, first * 3)], pieces)
    return pieces.write(2, x[: 2 + tf.cast(x[0, 0] <= 0, tf.int32)]).concat()


def gaps_after_a_scan_that_ends_early(x):
    rows = tf.ensure_shape(x[:3], [3, 3])
    _, pieces = tf.while_loop(
        lambda i, _: (i < 3) & (i < count(x) // 4),
        lambda i, pieces: (i + 1, pieces.write(i, rows[i][None])),
        (0, three_pieces()),
    )
    return pieces.write(0, x).concat()


@pytest.mark.parametrize(
    "function",
    [
        *(pushed_and_popped, gaps_in_an_uneven_list, gaps_beside_an_overwritten_element),
        *(gaps_after_a_write_that_may_not_happen, gaps_after_a_scan_that_ends_early),
    ],
)
def test_what_only_tensorflow_2_does_with_lists(function):
    model, outputs, samples = traced(function, "functions")
    check_targets(model, samples, outputs=outputs)


@pytest.mark.parametrize("spelling", ["frames", "functions"])
def test_results_that_share_work_come_from_one_if(spelling):
    model, outputs, _ = traced(shared_work, spelling)
    assert irgraph.load(model, outputs=outputs).count_ops()["tanh"] == 1


def test_given_sizes_decide_a_condition_on_them():
    model, outputs, samples = traced(on_sizes, "frames")
    graph = irgraph.load(model, inputs={"Placeholder": [7, 3]}, outputs=outputs)
    assert "if" not in graph.count_ops()
    check_targets(graph, samples[1:2])


@pytest.mark.parametrize("frames", [True, False])
def test_a_change_of_rank_is_refused_by_name(frames):
    with tf_graphs.session(frames=frames) as opened:
        x = v1.placeholder(tf.float32, [None, 3])
        chosen = tf.cond(x[0, 0] > 0, lambda: x, lambda: x[0], name="choose")
        (looped,) = counted(x, lambda i, y: [y[None]], x, shapes=[tf.TensorShape(None)])
        for y, node in ((chosen, "choose"), (looped, "while")):
            with pytest.raises(
                irgraph.UnsupportedError, match=rf"{node}\S* \(\w+\): .*only its sizes"
            ):
                irgraph.load(opened.graph_def, outputs=y.name)


def test_loops_that_would_be_built_for_ever_are_refused():
    def nested(x, depth):
        inner = lambda i, y: [nested(y, depth - 1) if depth else tf.concat([y, y], 0)]  # noqa: E731
        return counted(x, inner, x[:2], shapes=[ANY_ROWS])[0]

    with tf_graphs.session() as opened:
        y = nested(v1.placeholder(tf.float32, [None, 3]), 10)
        with pytest.raises(irgraph.ModelError, match="too deep inside one another"):
            irgraph.load(opened.graph_def, outputs=y.name)


def test_verify_does_not_hang_on_inputs_for_which_a_loop_never_ends():
    @tf.function(input_signature=[tf.TensorSpec([]), tf.TensorSpec([3])])
    def shrink(factor, x):
        return tf.while_loop(lambda y: y[0] > 0.1, lambda y: [y * factor], [tf.exp(x) + 1])[0]

    result = irgraph.compile(shrink, "onnx")
    assert result.verify().checks
    forever = tf.function(lambda x: tf.while_loop(lambda y: y == y, lambda y: [-y], [x])[0])
    with pytest.raises(irgraph.RunError, match="give inputs"):
        irgraph.compile(forever.get_concrete_function(tf.TensorSpec([])), "onnx").verify()


def test_keras_ops_in_layers_of_ones_own():
    class Settle(keras.layers.Layer):
        def call(self, x):
            k = keras.ops
            x = k.cond(x[0, 0] > 0, lambda: x * 3, lambda: x - 1)
            return k.while_loop(lambda y: k.max(k.abs(y)) > 1, lambda y: [y / 2], [x])[0]

    model = keras.Sequential([keras.Input([3]), Settle(), keras.layers.Dense(3), Settle()])
    check_targets(model, [([x], [model(x)]) for x in INPUTS])
