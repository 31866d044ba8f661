"""Shapes, slices, joins and indexing."""

import keras
import numpy as np
import tensorflow as tf

from tests.support.tf_cases.table import IMAGE, ROWS, SEQUENCE, Table, integers
from tests.support.tf_tracing import weight

TABLE = Table()
case, raw = TABLE.add, tf.raw_ops


def size(x, axis):
    return tf.shape(x)[axis]


def as_float(x, axis):
    return tf.cast(size(x, axis), tf.float32)


case(
    "Shape ShapeN Size Rank",
    lambda x: (
        raw.Shape(input=x),
        raw.ShapeN(input=[x, x[0]], out_type="int64"),
        raw.Size(input=x),
        raw.Rank(input=x),
    ),
    SEQUENCE,
)
case("Mod: sizes", lambda x: [raw.Mod(x=n, y=4) for n in (size(x, 1), 5 - size(x, 1))], SEQUENCE)
case(
    "BroadcastArgs BroadcastTo",
    lambda x, y: tf.broadcast_to(x, raw.BroadcastArgs(s0=tf.shape(x), s1=tf.shape(y))),
    "t,1",
    "n,1,3",
)
case(
    "Fill",
    lambda x: (tf.fill(tf.shape(x), x[0, 0]), raw.Fill(dims=tf.shape(x, "int64"), value=3)),
    ROWS,
)
case(
    "Fill: size from data",
    lambda n, x: tf.fill([size(x, 0), n, 5], 2.0) * x[:, None],
    integers("", 2),
    ROWS,
)
case("ZerosLike OnesLike", lambda x: (raw.ZerosLike(x=x), raw.OnesLike(x=x > 0)), ROWS)
case(
    "Range",
    lambda x: (
        tf.range(size(x, 1)),
        tf.range(size(x, 1), -2, -3),
        tf.range(0.5, as_float(x, 1), 0.7),
    ),
    SEQUENCE,
)
case("Range: from data", lambda n: tf.range(n[0], n[1] + 6, n[2]), integers("3", 1, 5))
case("LinSpace", lambda x: raw.LinSpace(start=-1.0, stop=x[0, 0, 0], num=size(x, 1)), SEQUENCE)
case(
    "Reshape",
    lambda x: (
        tf.reshape(x, [-1, 2]),
        tf.reshape(x, [size(x, 0), -1]),
        tf.reshape(x[0, 0, :1], []),
    ),
    SEQUENCE,
)
case(
    "ExpandDims Squeeze",
    lambda x: (tf.expand_dims(x, -2), tf.squeeze(x, [-2]), tf.squeeze(x[:1, :, :1][0, :, 0])),
    "n,1,t,1,3",
)
case(
    "Transpose ConjugateTranspose InvertPermutation",
    lambda x: (
        tf.transpose(x),
        raw.ConjugateTranspose(x=x, perm=raw.InvertPermutation(x=[1, 2, 0])),
    ),
    SEQUENCE,
)
case(
    "Concat ConcatV2",
    lambda x, y: (raw.Concat(concat_dim=1, values=[x, y]), tf.concat([x, x[..., :0], x * 2], -1)),
    SEQUENCE,
    "n,w,4",
)
case(
    "Pack Unpack",
    lambda x: (tf.stack([x, -x], -2), tf.stack([x]), tf.unstack(x, axis=-1)),
    SEQUENCE,
)
case("Split SplitV", lambda x: (tf.split(x, 2, -1), tf.split(x, [2, -1, 3], 1)), SEQUENCE)
case(
    "Tile",
    lambda x: (
        tf.tile(x, [2, 1, 3]),
        tf.tile(x[:1], [size(x, 1), 1, 1]),
        tf.tile(x, [1, size(x, 0), 1]),
    ),
    SEQUENCE,
)
case("Tile: repeat", lambda x: tf.repeat(x, 3, 1), SEQUENCE)
case("Pad", lambda x: tf.pad(x, [[1, 0], [0, -size(x, 1) % 5], [2, 1]]), SEQUENCE)
case(
    "PadV2",
    lambda x: [tf.pad(x, [[0, 1], [2, 0]], constant_values=v) for v in (-1.5, x[0, 0])],
    ROWS,
)
case(
    "MirrorPad",
    lambda x: [
        tf.pad(x, [[0, 0], [3, 1], [0, 2], [1, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")
    ],
    IMAGE,
)
case(
    "Reverse ReverseV2",
    lambda x: (raw.Reverse(tensor=x, dims=[True, False, True]), tf.reverse(x, [-2])),
    SEQUENCE,
)
case(
    "ReverseSequence",
    lambda x, n: (tf.reverse_sequence(x, n, 1), tf.reverse_sequence(tf.transpose(x), n, 1, 2)),
    SEQUENCE,
    integers("n", 0, 12),
)
case(
    "Roll", lambda x, n: (tf.roll(x, [-3, 6], [1, -1]), tf.roll(x, n, 1)), SEQUENCE, integers("", 1)
)

case(
    "Slice",
    lambda x: (
        tf.slice(x, [0, 2, 1], [-1, 3, 2]),
        tf.slice(x, [1, size(x, 1) // 2, 0], [size(x, 0) - 1, -1, -1]),
    ),
    SEQUENCE,
)
case(
    "Slice: from data",
    lambda x, n: tf.slice(x, [0, n[0], 0], [-1, n[1], n[2] // 9 - 1]),
    SEQUENCE,
    integers("3", 1, 5),
)
case(
    "StridedSlice: steps",
    lambda x: (x[:, 1:-2:2], x[::-1, -2:1:-3, 1:], x[:, -99:99], x[:, 99:-99:-2], x[:, 5:2]),
    SEQUENCE,
)
case(
    "StridedSlice: masks",
    lambda x: (
        x[..., 1],
        x[None, -1, ..., None, ::2],
        x[1, -3, 2, 0],
        x[:, None, 2:, -1],
        x[..., None],
    ),
    IMAGE,
)
case(
    "StridedSlice: free bounds",
    lambda x: (
        x[:, : size(x, 1) // 2],
        x[:, size(x, 1) - 13 :],
        x[:, -size(x, 0) :],
        x[:, size(x, 0) * 3 : size(x, 0) - 15 : -2],
        x[:, size(x, 0)],
        x[:, -size(x, 0)],
    ),
    SEQUENCE,
)
case(
    "StridedSlice: bounds from data",
    lambda x, n: (x[:, n[0]], x[:, n[1] :], x[:, : n[2] * 99], x[:, n[0] :: -2]),
    SEQUENCE,
    integers("3"),
)
case(
    "StridedSlice: sizes through floats",
    lambda x: [
        x[:, : tf.cast(n, tf.int32)]
        for n in (as_float(x, 1) * 0.75, tf.math.ceil(as_float(x, 1) / 4), as_float(x, 1) * 0.7)
    ],
    SEQUENCE,
)

case("Gather", lambda i: raw.Gather(params=weight(7, 3), indices=i), integers("n,t", 0, 7))
case(
    "GatherV2",
    lambda x, i: (tf.gather(x, i, axis=-1), tf.gather(x, 2, axis=1), tf.gather(x, [3, 0], axis=2)),
    SEQUENCE,
    integers("w,2", 0, 4, "int64"),
)
case(
    "GatherV2: batch_dims",
    lambda x, i: [tf.gather(x, i, axis=a, batch_dims=d) for a, d in ((1, 1), (2, 1), (1, -2))],
    IMAGE,
    integers("n,2,3", 0, 7),
)
case(
    "GatherNd",
    lambda x, i: (tf.gather_nd(x, i), tf.gather_nd(x, i[..., :1], batch_dims=1)),
    SEQUENCE,
    integers("n,3,2", 0, 2),
)
case(
    "OneHot",
    lambda i: (tf.one_hot(i, 5), tf.one_hot(i, size(i, 1), 3, -1, axis=1)),
    integers("n,t", -1, 7),
)
case(
    "Where",
    lambda x: (tf.where(x > 1), tf.boolean_mask(x, x[:, :, 0] > 0), tf.where(x > 9)),
    SEQUENCE,
)
case(
    "ListDiff",
    lambda x: [x + tf.cast(v, tf.float32) for v in raw.ListDiff(x=[4, 1, 3, 7], y=[3, 9])],
    "n,3",
)
PLACES = integers("w,2", 0, 2)
case("ScatterNd", lambda i, x: tf.scatter_nd(i, x, [3, 2, 4]), PLACES, "w,4")
case(
    "TensorScatterAdd TensorScatterSub",
    lambda x, i, y: (tf.tensor_scatter_nd_add(x, i, y), tf.tensor_scatter_nd_sub(x, i, y)),
    SEQUENCE,
    PLACES,
    "w,4",
)
case(
    "TensorScatterUpdate",
    lambda x, y: tf.tensor_scatter_nd_update(x, [[1, 5], [0, 2], [1, 0]], y),
    SEQUENCE,
    "3,4",
)
case(
    "SparseToDense",
    lambda x: raw.SparseToDense(
        sparse_indices=[[0, 1], [2, 0]], output_shape=[3, 2], sparse_values=x, default_value=-1.0
    ),
    "2",
)
case(
    "UnsortedSegmentSum",
    lambda x, i: tf.math.unsorted_segment_sum(x, i, 4),
    SEQUENCE,
    integers("n,t", -1, 4),
)
case("Bincount", lambda i, x: raw.Bincount(arr=i, size=5, weights=x), integers("t", 0, 7), "t")
case(
    "DenseBincount",
    lambda i: [
        raw.DenseBincount(input=i, size=5, weights=np.float32([]), binary_output=flag)
        for flag in (False, True)
    ],
    integers("n,t", 0, 7),
)
case(
    "XlaDynamicUpdateSlice",
    lambda x, n: keras.ops.slice_update(x, [0, n, 1], x[:, :2, :2]),
    SEQUENCE,
    integers("", 0, 9),
)
