"""Ops on bits, on bands of diagonals and on axes that the data choose, and random numbers."""

import numpy as np
import tensorflow as tf

from tests.support.tf_cases.table import RAW, Table, booleans, integers

TABLE = Table()
add = TABLE.add

for dtype in ("int8", "uint16", "int32", "int64"):
    limits = np.iinfo(dtype)
    anything = integers("n,5", limits.min, limits.max, dtype)
    add(
        f"BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift: {dtype}",
        lambda x, y, places: [
            *(RAW[f"Bitwise{kind}"](x=x, y=y[0]) for kind in ("And", "Or", "Xor")),
            *(RAW[f"{side}Shift"](x=x, y=places) for side in ("Left", "Right")),
            tf.bitwise.invert(x),
        ],
        anything,
        anything,
        integers("n,5", 0, limits.bits + 3, dtype),
    )

add("MatrixDeterminant", tf.linalg.det, "n,3,3", refused_by=("caffe2",))


def _bands(x, k, align):
    packed = tf.linalg.diag_part(x, k=k, padding_value=7.0, align=align)
    rows, columns = tf.shape(x)[1], tf.shape(x)[2]
    return [
        packed,
        tf.linalg.diag(packed, k=k, padding_value=-2.0, align=align),
        tf.linalg.diag(packed, k=k, num_rows=rows, num_cols=columns, align=align),
        tf.linalg.set_diag(x, packed * 2, k=k, align=align),
    ]


NAMES = "MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3"
for align, k in {"RIGHT_LEFT": (-2, 3), "LEFT_RIGHT": (-4, -1), "RIGHT_RIGHT": (1, 2)}.items():
    add(f"{NAMES}: {align}", lambda x, k=k, align=align: _bands(x, k, align), "2,6,9")
add(f"{NAMES}: computed", lambda x, k: _bands(x, k, "RIGHT_LEFT"), "n,h,w", integers("", -3, 4))
add(
    f"{NAMES}: computed band",
    lambda x, k: _bands(x, tf.stack([k, 4]), "LEFT_LEFT"),
    "n,h,w",
    integers("", -3, 4),
)
add(
    "Sum Max Any: computed axes",
    lambda x, flags, axis: [
        tf.reduce_sum(x, axis),
        tf.reduce_max(x, tf.stack([axis, axis + 1]), keepdims=True),
        tf.reduce_any(flags, axis % 2),
    ],
    "n,3,t",
    booleans("n,2"),
    integers("", -3, 2),
)


def _facts_about_draws(x):
    """What holds whatever is drawn. test_sampling.py compares the distributions."""
    shape, random = tf.shape(x), tf.random
    return [
        tf.abs(random.normal(shape)) < 9,
        tf.abs(random.truncated_normal(shape)) <= 2,
        tf.floor(random.uniform(shape, 3, 4 - 2**-10)),
        random.uniform(shape, 4, 6, tf.int64) // 2,
        random.categorical(tf.one_hot(tf.argmax(x, 1), 5, 0.0, -np.inf), 2),
        tf.sort(random.shuffle(x), 0),
    ]


add(
    "RandomStandardNormal TruncatedNormal RandomUniform RandomUniformInt Multinomial RandomShuffle",
    _facts_about_draws,
    "n,5",
)
