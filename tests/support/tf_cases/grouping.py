"""Scatters, segments, distinct elements, and sparse and ragged tensors."""

import numpy as np
import tensorflow as tf

from tests.support.tf_cases.table import RAW, Table, booleans, integers

TABLE = Table()
add = TABLE.add
IDS = integers("t", 0, 5)


def _sparse_parts(x):
    return [x.indices, x.values, x.dense_shape]


def _sparse(x):
    return tf.sparse.from_dense(tf.where(x > 1, x, tf.zeros_like(x)))


def _rising(ids):
    """In order, and with empty segments among them."""
    return tf.cumsum(ids // 4) * 2


def _with_odd_numbers(x):
    return tf.concat([[np.nan, -0.0, np.inf], tf.round(x), [0.0, np.inf, np.nan, -np.inf]], 0)


add(
    "TensorScatterMax TensorScatterMin TensorScatterSub: repeated places",
    lambda x, places, rows: [
        RAW[f"TensorScatter{kind}"](tensor=x, indices=places, updates=rows)
        for kind in ("Max", "Min", "Sub")
    ],
    "3,2,n",
    integers("t,2", 0, 2),
    "t,n",
)
add(
    "ScatterNd: an infinite update stays in its cell",
    lambda x, ids: tf.scatter_nd(ids[:, None], tf.where(x > 2, np.inf, x), [7]),
    "t",
    IDS,
)
for dtype in ("float32", "int32"):
    add(
        f"UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd: {dtype}",
        lambda x, ids: [
            RAW[f"UnsortedSegment{kind}"](data=x, segment_ids=ids, num_segments=7)
            for kind in ("Max", "Min", "Prod")
        ],
        integers("n,4,2", -3, 4, dtype),
        integers("n,4", -1, 5),
    )
add(
    "SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin",
    lambda x, ids: [
        RAW[f"Segment{kind}"](data=x, segment_ids=_rising(ids))
        for kind in ("Sum", "Mean", "Prod", "Max", "Min")
    ],
    "t,3",
    IDS,
)
for suffix, count in (("", {}), ("WithNumSegments", {"num_segments": 40})):
    names = [f"SparseSegment{kind}{suffix}" for kind in ("Sum", "Mean", "SqrtN")]
    add(
        " ".join(names),
        lambda x, rows, ids, names=names, count=count: [
            RAW[name](data=x, indices=rows, segment_ids=_rising(ids), **count) for name in names
        ],
        "5,n",
        IDS,
        IDS,
    )
add(
    "HistogramFixedWidth",
    lambda x: tf.histogram_fixed_width(tf.round(x * 10) / 10, [-2.0, 2.2], 7),
    "h,w",
)
add(
    "Unique UniqueWithCounts",
    lambda x, y: [*tf.unique(x, tf.int64), *tf.unique_with_counts(_with_odd_numbers(y))],
    integers("t", -3, 3, "int64"),
    "t",
)
add(
    "UniqueV2 UniqueWithCountsV2",
    lambda x: [
        *RAW["UniqueV2"](x=x, axis=[1]),
        *RAW["UniqueWithCountsV2"](x=x[0], axis=tf.zeros([0], tf.int32)),
    ],
    integers("2,t", 0, 2),
)
add("Unique: of nothing", lambda x: list(tf.unique(tf.boolean_mask(x, x > 9))), "t")
add("ListDiff: of data", lambda x, y: list(RAW["ListDiff"](x=x, y=y)), IDS, integers("n", 0, 5))
add("UnravelIndex", lambda x: tf.unravel_index(x, [2, 3, 4]), integers("t", 0, 24))
add("InvertPermutation: of data", lambda x: tf.math.invert_permutation(tf.argsort(x)), "t")


def _parted(x, parts):
    pieces = tf.dynamic_partition(x, parts, 4)
    places = tf.dynamic_partition(tf.range(tf.shape(x)[0]), parts, 4)
    doubled = [piece * (index + 1) for index, piece in enumerate(pieces)]
    return [*pieces, tf.dynamic_stitch(places, doubled)]


add("DynamicPartition DynamicStitch", _parted, "t,2", integers("t", 0, 3))
add(
    "ParallelDynamicStitch",
    lambda x, y: RAW["ParallelDynamicStitch"](indices=[2, [[0, 3], [4, 1]]], data=[x, y]),
    "n",
    "2,2,n",
)

add(
    "SparseReshape SparseReorder",
    lambda x: [
        *_sparse_parts(tf.sparse.reshape(_sparse(x), [2, -1, 3])),
        *_sparse_parts(tf.sparse.transpose(_sparse(x), [1, 0])),
    ],
    "t,6",
)
add(
    "SparseFillEmptyRows",
    lambda x: list(
        RAW["SparseFillEmptyRows"](**_named(_sparse(x), "dense_shape"), default_value=7.0)
    ),
    "t,2",
)
add(
    "SparseTensorDenseAdd SparseTensorDenseMatMul",
    lambda x, y: [
        tf.sparse.add(_sparse(x), x),
        tf.sparse.sparse_dense_matmul(_sparse(x), y),
        tf.sparse.sparse_dense_matmul(_sparse(y), x, adjoint_a=True, adjoint_b=True),
    ],
    "t,6",
    "6,n",
)


def _named(x, shape):
    return {"indices": x.indices, "values": x.values, shape: x.dense_shape}


def _set_operations(x, y):
    results = [
        tf.sets.intersection(x, y),
        tf.sets.union(x, _sparse(y)),
        tf.sets.difference(_sparse(x), _sparse(y)),
        tf.sets.difference(x, y, aminusb=False),
        tf.sets.intersection(x, y + 50),
    ]
    return [tf.sets.size(_sparse(x)), *map(_sparse_parts, results)]


add(
    "DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation SetSize",
    _set_operations,
    integers("n,2,4", -2, 5),
    integers("n,2,3", -2, 5),
)


def _decoded(logits, lengths):
    ways = ({"merge_repeated": True}, {"merge_repeated": False, "blank_index": 0})
    results = [tf.nn.ctc_greedy_decoder(logits, lengths, **way) for way in ways]
    return [[*_sparse_parts(x), tf.sparse.to_dense(x, -1), cost] for (x,), cost in results]


add("CTCGreedyDecoder", _decoded, "t,n,3", integers("n", 0, 11))


def _ragged(x, mask):
    return tf.ragged.boolean_mask(x, mask)


def _ragged_parts(x):
    return [x.flat_values, *x.nested_row_splits]


def _nested(x, mask):
    return tf.RaggedTensor.from_row_starts(_ragged(x, mask), [0, 0, 1, 4])


add(
    "RaggedRange",
    lambda x, y: [
        _ragged_parts(tf.ragged.range(x, 4, 2)),
        _ragged_parts(tf.ragged.range(y, -y, -0.7)),
    ],
    integers("t"),
    "n",
)
add(
    "RaggedGather",
    lambda x, mask, ids: [
        _ragged_parts(tf.gather(_nested(x, mask), ids)),
        list(
            RAW["RaggedGather"](
                params_nested_splits=[_ragged(x, mask).row_splits],
                params_dense_values=_ragged(x, mask).values,
                indices=tf.stack([ids, 3 - ids], 1),
                OUTPUT_RAGGED_RANK=2,
            )
        ),
    ],
    "h,4,2",
    booleans("h,4"),
    integers("t", 0, 4),
)
add(
    "RaggedTensorToSparse RaggedTensorToTensor",
    lambda x, mask, ids: [
        _sparse_parts(_nested(x, mask).to_sparse()),
        _nested(x, mask).to_tensor([7.0, 8.0]),
        _nested(x, mask).to_tensor(shape=[5, None, 2, 2]),
        tf.RaggedTensor.from_value_rowids(ids, tf.cast(_rising(ids), tf.int64), 40).to_tensor(-1),
    ],
    "h,4,2",
    booleans("h,4"),
    IDS,
)
