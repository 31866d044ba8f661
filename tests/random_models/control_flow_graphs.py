"""Random TensorFlow graphs whose branches, loops and lists nest, and change the number of rows."""

import numpy as np
import tensorflow as tf

from tests.random_models.search import Dice
from tests.support import tf_graphs

ROWS = tf.TensorShape([None, 3])
SCALAR = tf.TensorShape([])
MOST_ROWS = 12


def take_step(dice, tensors, depth):
    """A new tensor of rows of 3, which may have none."""
    x, other = dice.recent(tensors), dice.choice(tensors)
    numbers = np.random.default_rng(dice.getrandbits(32))
    total = tf.reduce_sum(other)
    # Far from a whole number, so that rounding decides nothing.
    choice = tf.cast(tf.floor(tf.abs(total) * 2 + 0.37), tf.int32) % 3

    def constant(*sizes):
        return tf.constant(numbers.normal(0, 0.6, sizes), tf.float32)

    def block(*given):
        inner, own = [*tensors, *given], Dice(dice.getrandbits(32))
        for _ in range(own.randint(1, 2)):
            inner.append(take_step(own, inner, depth - 1))
        return inner[-1]

    def convolution():
        image = tf.pad(x, [[1, 1], [0, 0]])[None, :, None]
        return tf.nn.relu(tf.nn.conv2d(image, constant(2, 1, 3, 3), 1, "VALID") + constant(3))[
            0, :, 0
        ]

    def repeat(step, *start, shapes=None):
        turns = dice.pick(choice, choice + 1, 2)
        turn = lambda i, *rest: (i + 1, *step(i, *rest))  # noqa: E731
        return tf.while_loop(
            lambda i, *_: i < turns, turn, (0, *start), shapes and (SCALAR, *shapes)
        )

    def two_results():
        def pair(first):
            return first, dice.pick(first * 2, x, other)

        return tf.concat(tf.cond(choice > 0, lambda: pair(block()), lambda: pair(block())), 0)

    def two_states():
        step = lambda i, a, b: dice.pick((b, block(a)), (block(b, a), b * 0.5))  # noqa: E731
        return dice.choice(repeat(step, x, other, shapes=[ROWS] * 2)[1:])

    def pieces():
        empty = tf.TensorArray(tf.float32, 0, True, infer_shape=False, element_shape=ROWS)
        step = lambda i, y, kept: (y * 0.5, kept.write(kept.size(), block(y)))  # noqa: E731
        return repeat(step, x, empty.write(0, other))[2].concat()

    def sums():
        empty = tf.TensorArray(tf.float32, 4, element_shape=[3])
        step = lambda i, kept: [kept.write(3 - i, tf.reduce_sum(block(), 0))]  # noqa: E731
        return repeat(step, empty)[1].stack()

    plain = [
        lambda: tf.tanh(x @ constant(3, 3) + constant(3)),
        # A plain sum would multiply the rounding error by the size of x at every such step.
        lambda: x * constant(3) + tf.sin(total / (3 * MOST_ROWS)),
        lambda: tf.concat([x, other], 0),
        lambda: dice.pick(x[1:], x[::2], x[:choice], x[choice:]),
        lambda: tf.boolean_mask(x, x[:, 0] > 0.01),
        lambda: constant(dice.randint(0, 2), 3),
        convolution,
    ]
    nested = [
        lambda: tf.cond(dice.pick(choice > 0, tf.shape(x)[0] > 2), block, block),
        lambda: tf.switch_case(choice, [block, lambda: x, block]),
        lambda: tf.map_fn(lambda row: tf.reduce_sum(block(row[None]), 0), x[:2]),
        *(two_results, two_states, pieces, sums),
    ]
    y = dice.choice(nested if depth and dice.random() < 0.5 else plain)()
    return tf.ensure_shape(y if dice.random() < 0.5 else y[:MOST_ROWS], ROWS)


def build(seed, steps):
    """A GraphDef, the options to load it with, and TensorFlow's inputs and outputs."""
    numbers = np.random.default_rng(seed)
    feeds = [numbers.normal(size=(rows, 3)).astype(np.float32) for rows in (1, 3, 4, 6)]
    with tf_graphs.session(frames=seed % 2) as opened:
        tensors = [tf_graphs.v1.placeholder(tf.float32, ROWS, "x")]
        for step in steps[:4]:
            tensors.append(take_step(Dice(step), tensors, depth=2))
        outputs = [tf.identity(y).name for y in tensors[-2:]]
        samples = [([x], opened.run(outputs, {tensors[0]: x})) for x in feeds]
        return opened.graph_def, {"inputs": "x", "outputs": outputs}, samples
