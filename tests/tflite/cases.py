"""One small model for each operator and each of its options."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flatbuffers import flexbuffers

from tests.support.tflite import Lite

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
I0, I1, I2 = map(np.int32, range(3))


@dataclass
class Case:
    build: Callable
    refused_by: tuple = ()
    calls: int = 1

    def model(self):
        m = Lite()
        self.build(m)
        return m


CASES = {}


def case(name, build=None, **facts):
    if build is None:
        return lambda function: case(name, function, **facts)
    assert name not in CASES
    CASES[name] = Case(build, **facts)
    return build


def fused(activation=RELU, **fields):
    return {"fusedActivationFunction": activation, **fields}


def window(padding=SAME, **fields):
    return {"padding": padding, "strideH": 2, "strideW": 1, **fields}


def positive(m, *shape):
    return m.feed(np.abs(m.random(shape)) + np.float32(0.1))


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
for op in ("SUM",):
    case(
        f"UNSORTED_SEGMENT_{op}",
        lambda m, op=op: m.op(
            f"UNSORTED_SEGMENT_{op}", m.x(5, 2), m.feed([1, 0, -1, 1, 2]), np.int32(3)
        ),
    )
case("MATRIX_DIAG", lambda m: m.op("MATRIX_DIAG", m.x(2, 3)))
case("MATRIX_SET_DIAG", lambda m: m.op("MATRIX_SET_DIAG", m.x(2, 3, 4), m.x(2, 3)))

# Layers
IMAGE, VOLUME = (2, 7, 6, 4), (2, 4, 5, 3, 2)
POOL = window(filterHeight=3, filterWidth=2)
case(
    "FULLY_CONNECTED",
    lambda m: m.op("FULLY_CONNECTED", m.x(2, 3, 4), m.w(5, 6), m.w(5), FullyConnected=fused()),
)
case(
    "FULLY_CONNECTED keeping axes",
    lambda m: m.op(
        "FULLY_CONNECTED", m.x(2, 3, 4), m.x(5, 4), None, FullyConnected={"keepNumDims": True}
    ),
)
case(
    "BATCH_MATMUL",
    lambda m: m.op("BATCH_MATMUL", m.x(2, 4, 3), m.x(4, 5), BatchMatMul={"adjX": True}),
)
case(
    "BATCH_MATMUL adj_y",
    lambda m: m.op("BATCH_MATMUL", m.x(2, 3, 4), m.w(5, 4), BatchMatMul={"adjY": True}),
)
case(
    "CONV_2D",
    lambda m: m.op("CONV_2D", m.x(*IMAGE), m.w(5, 2, 3, 4), m.w(5), Conv2D=window(**fused(RELU6))),
)
case(
    "CONV_2D grouped and dilated",
    lambda m: m.op(
        "CONV_2D", m.x(*IMAGE), m.w(6, 2, 3, 2), m.w(6), Conv2D=window(VALID, dilationWFactor=2)
    ),
)
case(
    "DEPTHWISE_CONV_2D",
    lambda m: m.op(
        "DEPTHWISE_CONV_2D",
        m.x(*IMAGE),
        m.w(1, 3, 2, 8),
        m.w(8),
        DepthwiseConv2D=window(**fused(), dilationWFactor=2),
    ),
)
case(
    "CONV_3D",
    lambda m: m.op("CONV_3D", m.x(*VOLUME), m.w(2, 3, 1, 2, 3), m.w(3), Conv3D=window(strideD=3)),
)
for padding, shape in ((SAME, [2, 13, 6, 3]), (VALID, [2, 16, 7, 3])):
    case(
        f"TRANSPOSE_CONV {padding}",
        lambda m, p=padding, s=shape: m.op(
            "TRANSPOSE_CONV",
            s,
            m.w(3, 3, 2, 4),
            m.x(*IMAGE),
            m.w(3),
            to="float32",
            TransposeConv=window(p, **fused()),
        ),
    )
case(
    "CONV_3D_TRANSPOSE",
    lambda m: m.op(
        "CONV_3D_TRANSPOSE",
        [2, 4, 10, 3, 3],
        m.w(2, 3, 1, 3, 2),
        m.x(*VOLUME),
        m.w(3),
        to="float32",
        Conv3D=window(strideD=1),
    ),
)
for op in ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"):
    case(op, lambda m, op=op: m.op(op, m.x(*IMAGE), Pool2D=POOL | fused(RELU_N1_TO_1)))
case(
    "L2_NORMALIZATION",
    lambda m: m.op("L2_NORMALIZATION", m.feed([[3.0, 1], [0, 0], [1e-7, 0]]), L2Norm={}),
)
case(
    "LOCAL_RESPONSE_NORMALIZATION",
    lambda m: m.op(
        "LOCAL_RESPONSE_NORMALIZATION",
        m.x(*IMAGE),
        LocalResponseNormalization={"radius": 1, "bias": 2, "alpha": 0.7, "beta": 0.4},
    ),
)
for op, table in (
    ("RESIZE_BILINEAR", "ResizeBilinear"),
    ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
):
    for flag in ("", "alignCorners", "halfPixelCenters"):
        options = {table: {flag: True} if flag else {}}
        case(f"{op} {flag}", lambda m, op=op, o=options: m.op(op, m.x(*IMAGE), [10, 5], **o))


# Recurrent layers
def rnn_weights(m):
    return [m.w(4, 3), m.w(4, 4), m.w(4), m.state(2, 4)]


def lstm_weights(m, coupled=False, peepholes=False, projected=False):
    size = 2 if projected else 4

    def gates(*shape, count=4):
        return [None if coupled else m.w(*shape), *(m.w(*shape) for _ in range(count - 1))]

    return [
        *(*gates(4, 3), *gates(4, size), *(gates(4, count=3) if peepholes else [None] * 3)),
        *(*gates(4), *([m.w(2, 4), m.w(2)] if projected else [None] * 2)),
        *(m.state(2, size), m.state(2, 4)),
    ]


def one_way(m, shape=(2, 5, 3), extra=(), weights=None, **options):
    inputs = m.x(*shape), *(weights or lstm_weights(m)), *extra
    m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, UnidirectionalSequenceLSTM=fused(TANH) | options)


case("RNN", lambda m: m.op("RNN", m.x(2, 3), *rnn_weights(m), RNN=fused(RELU_N1_TO_1)), calls=3)
case(
    "UNIDIRECTIONAL_SEQUENCE_RNN",
    lambda m: m.op(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        m.x(5, 2, 3),
        *rnn_weights(m),
        SequenceRNN=fused(TANH, timeMajor=True),
    ),
    calls=3,
)
case(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    lambda m: m.op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        *(m.x(2, 5, 3), *rnn_weights(m), *rnn_weights(m), None, None, None),
        BidirectionalSequenceRNN=fused(TANH, mergeOutputs=True),
    ),
    calls=3,
)
case("LSTM", lambda m: m.op("LSTM", m.x(2, 3), *lstm_weights(m), LSTM=fused(TANH)), calls=3)
case("LSTM over time", one_way, calls=3)
case("LSTM with a clip", lambda m: one_way(m, (5, 2, 3), cellClip=0.4, timeMajor=True), calls=3)
case(
    "LSTM with all",
    lambda m: one_way(m, weights=lstm_weights(m, True, True, True), projClip=0.6),
    calls=3,
)
case(
    "LSTM with layer norm",
    lambda m: one_way(m, weights=lstm_weights(m, peepholes=True), extra=[m.w(4) for _ in "ifco"]),
    calls=3,
)


@case("BIDIRECTIONAL_SEQUENCE_LSTM", calls=3)
def _(m):
    forward, backward = lstm_weights(m), lstm_weights(m, peepholes=True)
    inputs = m.x(5, 2, 3), *forward[:17], *backward[:17], *forward[17:], *backward[17:], *[None] * 9
    m.op(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        *inputs,
        to=["float32"] * 2,
        BidirectionalSequenceLSTM=fused(TANH),
    )


case(
    "SVDF",
    lambda m: m.op(
        "SVDF", m.x(2, 3), m.w(8, 3), m.w(8, 3), m.w(4), m.state(2, 24), SVDF=fused(rank=2)
    ),
    calls=4,
)


# Detection
def boxes(m, count):
    corners = m.rng.random((count, 2))
    return np.hstack([corners, corners + 0.3 + 0.3 * m.rng.random((count, 2))]).astype(np.float32)


for version, more, results in (("V4", [], []), ("V5", [0.0], ["float32"])):
    case(
        f"NON_MAX_SUPPRESSION_{version}",
        lambda m, v=version, more=more, results=results: m.op(
            f"NON_MAX_SUPPRESSION_{v}",
            *(m.feed(boxes(m, 20)), m.x(20), np.int32(15), 0.2, -0.5, *more),
            to=["int32", *results, "int32"],
        ),
        refused_by=("caffe2",),
    )


def detector(m, grid=None, **options):
    options = {
        "max_detections": 6,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "nms_score_threshold": 0.25,
        "nms_iou_threshold": 0.3,
        "y_scale": 10.0,
        "x_scale": 8.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
    } | options
    anchors = boxes(m, 30) * np.float32([1, 1, 0.4, 0.4])
    if grid:
        scores = m.rng.permutation(256)[:120].astype(np.uint8).reshape(1, 30, 4)
        inputs = m.x(1, 30, 4, dtype="uint8", grid=(0.02, 128)), m.feed(scores, grid)
        anchors = m.const((anchors * 200).astype(np.uint8), (1 / 200, 0))
    else:
        inputs = m.x(1, 30, 4), m.x(1, 30, 4)
    custom = flexbuffers.Dumps(options)
    m.op("TFLite_Detection_PostProcess", *inputs, anchors, to=["float32"] * 4, custom=custom)


for name, options in {
    "fast": {},
    "quantised": {"grid": (1 / 256, 0)},
    "regular": {"use_regular_nms": True, "detections_per_class": 3, "max_detections": 12},
}.items():
    case(f"detector {name}", lambda m, o=options: detector(m, **o), refused_by=("caffe2",))


# Subgraphs and variables
def one_op(m, type, *shapes, **options):
    inner = Lite(m)
    inner.op(type, *(inner.x(*shape) for shape in shapes), **options)
    return inner.index


@case("IF", calls=4)
def _(m):
    sides = one_op(m, "ADD", [3], [3], Add={}), one_op(m, "MUL", [3], [3], Mul={})
    options = {"thenSubgraphIndex": sides[0], "elseSubgraphIndex": sides[1]}
    m.op("IF", m.x(1, dtype="bool"), m.x(3), m.w(3), to="float32", If=options)


def counted(m, turn, *others, turns=3):
    """A loop whose body is `turn(body, *its other inputs)`."""
    test, body = Lite(m), Lite(m)
    for inner in (test, body):
        inner.feed(0)
        for tensor in others:
            inner.graph.inputs.append(inner.tensor(m.dtype(tensor), m.graph.tensors[tensor].shape))
    test.op("LESS", 0, np.int32(turns), to="bool")
    body.gives(body.op("ADD", 0, I1, Add={}), *turn(body, *body.graph.inputs[1:]))
    options = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    return m.op("WHILE", I0, *others, to=["int32", *map(m.dtype, others)], While=options)


case("WHILE", lambda m: counted(m, lambda b, x, w: [b.op("MUL", x, w, Mul={}), w], m.x(3), m.w(3)))
case(
    "WHILE growing",
    lambda m: counted(m, lambda b, x: [b.op("CONCATENATION", x, x, Concatenation={})], m.x(3)),
)


@case("STABLEHLO_COMPOSITE")
def _(m):
    options = {"name": "odml.any", "decompositionSubgraphIndex": one_op(m, "TANH", [3])}
    m.op("STABLEHLO_COMPOSITE", m.x(3), StableHLOComposite=options | {"compositeAttributes": [0]})


def handle(m, name):
    return m.op("VAR_HANDLE", to="resource", VarHandle={"container": "", "sharedName": name})


def initialise(m, *names):
    start = Lite(m)
    for name in names:
        start.op("ASSIGN_VARIABLE", handle(start, name), start.w(3), to=[])
    m.op("CALL_ONCE", to=[], CallOnce={"initSubgraphIndex": start.index})


def read(m, variable):
    return m.op("READ_VARIABLE", variable, to=m.tensor(shape=[3]))


def accumulate(m, variable, x):
    m.op("ASSIGN_VARIABLE", variable, m.op("ADD", read(m, variable), x, Add={}), to=[])


@case("variables", calls=3)
def variables(m):
    initialise(m, "total", "fixed")
    total, x = handle(m, "total"), m.x(3, name="x")
    before = read(m, total)
    accumulate(m, total, m.op("MUL", x, read(m, handle(m, "fixed")), Mul={}))
    m.gives(m.op("SUB", read(m, total), m.op("TANH", before), Sub={}), m.op("ABS", x))


@case("variable in a loop", calls=3)
def _(m):
    def turn(body, x):
        accumulate(body, handle(body, "total"), x)
        return [body.op("TANH", x)]

    initialise(m, "total")
    counted(m, turn, m.x(3))
    read(m, handle(m, "total"))


# Quantised operators, which agree within one step
def quantised_layer(m, op, dtype, by_channel):
    wide = dtype == "int16"
    step, zero = (1e-4, 0) if wide else (0.03, 120 if dtype == "uint8" else -9)
    shape, axis, options = {
        "CONV_2D": ((5, 2, 3, 4), 0, {"Conv2D": window(**fused())}),
        "DEPTHWISE_CONV_2D": ((1, 3, 2, 8), 3, {"DepthwiseConv2D": window(depthMultiplier=2)}),
        "FULLY_CONNECTED": ((5, 4), 0, {"FullyConnected": fused(RELU6)}),
        "TRANSPOSE_CONV": ((5, 3, 2, 4), 0, {"TransposeConv": window()}),
    }[op]
    scale = np.float32(0.002 + 0.006 * m.rng.random(shape[axis] if by_channel else 1))
    kind, offset = ("uint8", 131) if dtype == "uint8" else ("int8", 0)
    x = m.x(*IMAGE, dtype=dtype, grid=(step, zero))
    weights = m.w(*shape, dtype=kind, grid=(scale, offset, axis))
    levels = m.rng.integers(-5000, 5000, shape[axis]).astype(np.int64 if wide else np.int32)
    inputs = ([2, 14, 6, 5], weights, x) if op == "TRANSPOSE_CONV" else (x, weights)
    m.op(
        op, *inputs, m.const(levels, (scale * step, 0)), to=dtype, grid=(2 * step, zero), **options
    )


for op in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
    for dtype, by_channel in (("int8", True), ("uint8", False), ("int16", op != "FULLY_CONNECTED")):
        case(f"{op} {dtype}", lambda m, facts=(op, dtype, by_channel): quantised_layer(m, *facts))

GRID, OTHER, UNIT = (0.03, -9), (0.05, 14), (1 / 256, -128)


def hybrid(m, *shape, axis=None):
    scale = 0.01 if axis is None else np.float32(0.002 + 0.01 * m.rng.random(shape[axis]))
    return m.w(*shape, dtype="int8", grid=(scale, 0, axis or 0))


def uneven(m, *shape):
    """Samples whose ranges differ."""
    return m.feed((m.random(shape).T * np.arange(1, 1 + shape[0], dtype=np.float32) + 1).T.copy())


def hybrid_cases(flag):
    axis, options = 0 if flag else None, {"asymmetricQuantizeInputs": flag}

    def lstm(m):
        weights = [*(hybrid(m, 4, n) for n in (3, 3, 3, 3, 4, 4, 4, 4)), *lstm_weights(m)[8:]]
        one_way(m, weights=weights, **options)

    for rows in (1, 3):
        case(
            f"hybrid FULLY_CONNECTED {rows} {flag}",
            lambda m, n=rows: m.op(
                "FULLY_CONNECTED",
                uneven(m, n, 8),
                hybrid(m, 5, 8, axis=axis),
                m.w(5),
                FullyConnected=options,
            ),
        )
    case(
        f"hybrid CONV_2D {flag}",
        lambda m: m.op(
            "CONV_2D", uneven(m, *IMAGE), hybrid(m, 5, 2, 3, 4, axis=axis), m.w(5), Conv2D=window()
        ),
    )
    case(
        f"hybrid BATCH_MATMUL {flag}",
        lambda m: m.op("BATCH_MATMUL", uneven(m, 2, 3, 8), hybrid(m, 8, 5), BatchMatMul=options),
    )
    case(
        f"hybrid RNN {flag}",
        lambda m: m.op(
            "RNN",
            m.x(2, 3),
            hybrid(m, 4, 3),
            hybrid(m, 4, 4),
            *rnn_weights(m)[2:],
            RNN=fused(TANH) | options,
        ),
        calls=3,
    )
    case(
        f"hybrid SVDF {flag}",
        lambda m: m.op(
            "SVDF",
            m.x(2, 3),
            hybrid(m, 4, 3),
            hybrid(m, 4, 2),
            m.w(4),
            m.state(2, 8),
            SVDF=options | {"rank": 1},
        ),
        calls=3,
    )
    case(f"hybrid LSTM {flag}", lstm, calls=2)


hybrid_cases(False)
hybrid_cases(True)
case(
    "hybrid DEPTHWISE_CONV_2D",
    lambda m: m.op(
        "DEPTHWISE_CONV_2D",
        uneven(m, *IMAGE),
        hybrid(m, 1, 3, 2, 4, axis=3),
        m.w(4),
        DepthwiseConv2D=window(depthMultiplier=1),
    ),
)
case(
    "hybrid TRANSPOSE_CONV",
    lambda m: m.op(
        "TRANSPOSE_CONV",
        [2, 14, 6, 3],
        hybrid(m, 3, 3, 2, 4, axis=0),
        uneven(m, *IMAGE),
        m.w(3),
        to="float32",
        TransposeConv=window(),
    ),
)
case(
    "hybrid with weights called uint8",
    lambda m: m.op(
        "FULLY_CONNECTED",
        m.x(2, 8),
        m.w(5, 8, dtype="uint8", grid=(0.01, 0)),
        m.w(5),
        FullyConnected={},
    ),
)


def levels(m, grid=GRID):
    return m.x(*IMAGE, dtype="int8", grid=grid)


for op, grid, more, options in (
    ("ADD", (0.07, 3), None, {"Add": fused()}),
    ("MUL", (0.1, 3), None, {"Mul": {}}),
    ("SQUARED_DIFFERENCE", (0.2, -128), None, {}),
    ("AVERAGE_POOL_2D", GRID, [], {"Pool2D": POOL}),
    ("MAX_POOL_2D", GRID, [], {"Pool2D": POOL}),
    ("HARD_SWISH", OTHER, [], {}),
    ("LEAKY_RELU", OTHER, [], {"LeakyRelu": {"alpha": 0.3}}),
    ("LOGISTIC", UNIT, [], {}),
    ("SOFTMAX", UNIT, [], {"Softmax": {"beta": 1.0}}),
    ("TANH", (1 / 128, 0), [], {}),
    ("MEAN", (0.01, 2), [[1, 2]], {"Reducer": {}}),
    ("PAD", GRID, [[[0, 0], [1, 2], [0, 1], [0, 0]]], {}),
    ("QUANTIZE", OTHER, [], {}),
    ("RESHAPE", OTHER, [[-1, 3]], {}),
    ("RESIZE_BILINEAR", GRID, [[10, 9]], {"ResizeBilinear": {"halfPixelCenters": True}}),
):
    case(
        f"{op} int8",
        lambda m, op=op, grid=grid, more=more, o=options: m.op(
            op, levels(m), *([levels(m, OTHER)] if more is None else more), grid=grid, **o
        ),
    )
case("QUANTIZE", lambda m: m.op("QUANTIZE", m.x(40), to="uint8", grid=(0.01, 100)))
case("DEQUANTIZE", lambda m: m.op("DEQUANTIZE", levels(m), to="float32"))
case(
    "EMBEDDING_LOOKUP hybrid",
    lambda m: m.op(
        "EMBEDDING_LOOKUP",
        m.feed([2, 0]),
        m.w(3, 5, dtype="int8", grid=([0.1, 0.2, 0.4], 0)),
        to="float32",
    ),
)
