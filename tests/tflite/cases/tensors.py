"""Arithmetic, reductions, movement and indexing."""

import numpy as np

from tests.tflite.cases.table import (
    I0,
    I1,
    I2,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    case,
    fused,
    positive,
)

# Element-wise functions
for op in (
    *("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "LOG_SOFTMAX", "NEG"),
    *("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH"),
    "ZEROS_LIKE",
):
    case(op, lambda m, op=op: m.op(op, m.feed(4 * m.random((3, 7)))))
for op in ("LOG", "RSQRT", "SQRT"):
    case(op, lambda m, op=op: m.op(op, positive(m, 3, 5)))
for op in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"):
    case(op, lambda m, op=op: m.op(op, m.x(2, 3, 5), m.w(3, 1)))
for op in ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"):
    case(op, lambda m, op=op: m.op(op, m.x(9, 5, dtype="int32"), m.w(5, dtype="int32"), to="bool"))
for op in ("LOGICAL_AND", "LOGICAL_OR"):
    case(op, lambda m, op=op: m.op(op, m.x(4, 5, dtype="bool"), m.x(5, dtype="bool")))
for op, activation in (("ADD", RELU), ("SUB", RELU6), ("MUL", RELU_N1_TO_1), ("DIV", 0)):
    options = {op.title(): fused(activation)}
    case(op, lambda m, op=op, o=options: m.op(op, m.feed(5 * m.random((4, 5))), m.x(5), **o))
    case(
        f"{op} int32", lambda m, op=op, o=options: m.op(op, m.x(9, 2, dtype="int32"), [2, -3], **o)
    )
for op in ("FLOOR_DIV", "FLOOR_MOD"):
    case(f"{op} int32", lambda m, op=op: m.op(op, m.x(9, 2, dtype="int32"), [4, -3]))
case("ATAN2", lambda m: m.op("ATAN2", m.x(3, 5), m.x(3, 5)))
case("POW", lambda m: m.op("POW", positive(m, 3, 5), m.x(5)))
case("LOGICAL_NOT", lambda m: m.op("LOGICAL_NOT", m.x(7, dtype="bool")))
case("ADD_N", lambda m: m.op("ADD_N", m.x(2, 3), m.x(2, 3), m.w(2, 3)))
case("LEAKY_RELU", lambda m: m.op("LEAKY_RELU", m.x(3, 5), LeakyRelu={"alpha": 0.3}))
case("GELU", lambda m: m.op("GELU", m.x(3, 5), Gelu={}))
case("GELU tanh", lambda m: m.op("GELU", m.x(30, 5), Gelu={"approximate": True}))
case("SOFTMAX", lambda m: m.op("SOFTMAX", m.x(2, 3, 5), Softmax={"beta": 1.7}))
case("SELECT", lambda m: m.op("SELECT", m.x(4, dtype="bool"), m.x(4, 4), m.w(4, 4), to="float32"))
case("SELECT_V2", lambda m: m.op("SELECT_V2", m.x(4, dtype="bool"), m.x(4, 4), 2.0, to="float32"))
for source, dtype in (("float32", "int32"), ("int32", "bool"), ("uint8", "float32")):
    case(f"CAST {source}", lambda m, s=source, d=dtype: m.op("CAST", m.x(30, dtype=s), to=d))
case("CAST of levels", lambda m: m.op("CAST", m.x(9, dtype="int8", grid=(0.1, 3)), to="float32"))
case(
    "float16",
    lambda m: m.op("ADD", m.x(5), m.op("DEQUANTIZE", m.w(5, dtype="float16"), to="float32")),
)
case(
    "FAKE_QUANT",
    lambda m: m.op("FAKE_QUANT", m.x(9, 5), FakeQuant={"min": -1.1, "max": 1.6, "numBits": 6}),
)

# Reductions
for op, dtype in (
    *((op, "float32") for op in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")),
    *((op, "bool") for op in ("REDUCE_ALL", "REDUCE_ANY")),
):
    keeps = {"keepDims": len(op) % 2}
    case(op, lambda m, op=op, d=dtype, o=keeps: m.op(op, m.x(2, 9, 1, dtype=d), [0, -1], Reducer=o))
case("MEAN int32", lambda m: m.op("MEAN", m.x(9, 3, dtype="int32"), [1], Reducer={}))
case("ARG_MAX", lambda m: m.op("ARG_MAX", m.x(3, 5), [0], to="int64", ArgMax={"outputType": 4}))
case("ARG_MIN", lambda m: m.op("ARG_MIN", m.x(3, 5), [-1], to="int32", ArgMin={"outputType": 2}))
case("CUMSUM", lambda m: m.op("CUMSUM", m.x(3, 5), I1, Cumsum={"exclusive": True}))
case("CUMSUM reverse", lambda m: m.op("CUMSUM", m.x(3, 5), I0, Cumsum={"reverse": True}))
case("TOPK_V2", lambda m: m.op("TOPK_V2", m.x(3, 7), I2, to=["float32", "int32"]))


@case("complex", refused_by=("caffe2",))
def _(m):
    z = m.op("RFFT2D", m.x(2, 3, 7), [4, 8], to="complex64")
    z = m.op("MUL", m.op("RESHAPE", z, [8, 5]), m.random(5) + 1j * m.random(5), Mul={})
    m.gives(*(m.op(part, z, to="float32") for part in ("REAL", "IMAG", "COMPLEX_ABS")))


# Shapes and movement
case("SHAPE", lambda m: m.op("SHAPE", m.x(2, 3), to="int64", Shape={"outType": 4}))
case("RANK", lambda m: m.op("RANK", m.x(2, 3), to="int32"))
case("BROADCAST_ARGS", lambda m: m.op("BROADCAST_ARGS", [3, 1], [2, 1, 4]))
case("BROADCAST_TO", lambda m: m.op("BROADCAST_TO", m.x(3, 1), [2, 3, 4], version=2))
case("FILL", lambda m: m.op("FILL", [2, 3], m.x(), to="float32"))
case("RANGE", lambda m: m.op("RANGE", I1, m.feed(8), I2))
case("RESHAPE", lambda m: m.op("RESHAPE", m.x(2, 3, 4), [4, -1]))
case("RESHAPE by option", lambda m: m.op("RESHAPE", m.x(2, 3, 4), Reshape={"newShape": [-1, 3]}))
case("RESHAPE to scalar", lambda m: m.op("RESHAPE", m.x(1, 1), Reshape={"newShape": [0]}))
case("EXPAND_DIMS", lambda m: m.op("EXPAND_DIMS", m.x(2, 3), np.int32(-2)))
case("SQUEEZE", lambda m: m.op("SQUEEZE", m.x(1, 2, 1), Squeeze={"squeezeDims": [-1]}))
case("TRANSPOSE", lambda m: m.op("TRANSPOSE", m.x(2, 3, 4), [2, 0, 1]))
case(
    "CONCATENATION",
    lambda m: m.op("CONCATENATION", m.x(2, 3), m.w(2, 1), Concatenation={"axis": -1}),
)
case("PACK", lambda m: m.op("PACK", m.x(2, 3), m.w(2, 3), Pack={"valuesCount": 2, "axis": 1}))
case(
    "UNPACK", lambda m: m.op("UNPACK", m.x(3, 2), to=["float32"] * 2, Unpack={"num": 2, "axis": 1})
)
case("SPLIT", lambda m: m.op("SPLIT", I1, m.x(3, 4), to=["float32"] * 2, Split={"numSplits": 2}))
case(
    "SPLIT_V",
    lambda m: m.op("SPLIT_V", m.x(3, 5), [-1, 2], I1, to=["float32"] * 2, SplitV={"numSplits": 2}),
)
case("SLICE", lambda m: m.op("SLICE", m.x(4, 5), [1, 2], [2, -1]))
for name, masks in {
    "masks": {"beginMask": 1, "endMask": 4, "shrinkAxisMask": 2},
    "new axis": {"ellipsisMask": 1, "newAxisMask": 2},
    "offset": {"offset": True},
}.items():
    case(
        f"STRIDED_SLICE {name}",
        lambda m, o=masks: m.op(
            "STRIDED_SLICE", m.x(4, 5, 6), [1, 2, 1], [3, 3, 4], [1, 1, 2], StridedSlice=o
        ),
    )
case(
    "DYNAMIC_UPDATE_SLICE",
    lambda m: m.op("DYNAMIC_UPDATE_SLICE", m.x(4, 5), m.x(2, 2), m.feed([1, 4])),
)
case("TILE", lambda m: m.op("TILE", m.x(2, 3), [2, 3]))
case("PAD", lambda m: m.op("PAD", m.x(2, 3), [[0, 1], [2, 1]]))
case("PADV2", lambda m: m.op("PADV2", m.x(2, 3), [[0, 1], [2, 1]], [1.5]))
for mode in (0, 1):
    case(
        f"MIRROR_PAD {mode}",
        lambda m, n=mode: m.op("MIRROR_PAD", m.x(3, 4), [[0, 1], [2, 1]], MirrorPad={"mode": n}),
    )
case("REVERSE_V2", lambda m: m.op("REVERSE_V2", m.x(2, 3), [1]))
case(
    "REVERSE_SEQUENCE",
    lambda m: m.op(
        "REVERSE_SEQUENCE", m.x(5, 2, 3), m.feed([4, 2]), ReverseSequence={"batchDim": 1}
    ),
)
case(
    "SPACE_TO_BATCH_ND",
    lambda m: m.op("SPACE_TO_BATCH_ND", m.x(2, 3, 5, 2), [2, 3], [[0, 1], [1, 0]]),
)
case("BATCH_TO_SPACE_ND", lambda m: m.op("BATCH_TO_SPACE_ND", m.x(6, 3, 2), [3], [[1, 2]]))
case(
    "SPACE_TO_DEPTH",
    lambda m: m.op("SPACE_TO_DEPTH", m.x(2, 4, 6, 3), SpaceToDepth={"blockSize": 2}),
)
case(
    "DEPTH_TO_SPACE",
    lambda m: m.op("DEPTH_TO_SPACE", m.x(2, 2, 3, 8), DepthToSpace={"blockSize": 2}),
)

# Indexing
case(
    "GATHER",
    lambda m: m.op(
        "GATHER", m.x(2, 3, 5), m.feed([[4, 0], [1, 1]]), Gather={"axis": 2, "batchDims": 1}
    ),
)
case("GATHER_ND", lambda m: m.op("GATHER_ND", m.x(2, 3, 5), m.feed([[1, 2], [0, 1]])))
case(
    "EMBEDDING_LOOKUP", lambda m: m.op("EMBEDDING_LOOKUP", m.feed([3, 0]), m.w(4, 5), to="float32")
)
case(
    "ONE_HOT",
    lambda m: m.op("ONE_HOT", m.feed([2, 0]), np.int32(3), 4.0, -1.0, to="float32", OneHot={}),
)
case("WHERE", lambda m: m.op("WHERE", m.x(3, 5, dtype="bool"), to="int64"))
case(
    "BUCKETIZE",
    lambda m: m.op("BUCKETIZE", m.x(20), to="int32", Bucketize={"boundaries": [-0.5, 0.2]}),
)
case(
    "SCATTER_ND",
    lambda m: m.op("SCATTER_ND", m.feed([[2], [0], [2]]), m.x(3, 2), [4, 2], to="float32"),
)
case(
    "SPARSE_TO_DENSE",
    lambda m: m.op("SPARSE_TO_DENSE", m.feed([[0, 1], [2, 0]]), [3, 2], m.x(2), 7.0, to="float32"),
)
case("SEGMENT_SUM", lambda m: m.op("SEGMENT_SUM", m.x(4, 2), m.feed([0, 0, 1, 2])))
case(
    "UNIQUE",
    lambda m: m.op("UNIQUE", m.feed([4, 1, 4, 7, 1]), to=["int32"] * 2, Unique={}),
)
for op in ("MAX", "MIN", "PROD", "SUM"):
    case(
        f"UNSORTED_SEGMENT_{op}",
        lambda m, op=op: m.op(
            f"UNSORTED_SEGMENT_{op}", m.x(5, 2), m.feed([1, 0, -1, 1, 2]), np.int32(3)
        ),
    )
case("MATRIX_DIAG", lambda m: m.op("MATRIX_DIAG", m.x(2, 3)))
case("MATRIX_SET_DIAG", lambda m: m.op("MATRIX_SET_DIAG", m.x(2, 3, 4), m.x(2, 3)))
