"""Layers, recurrent ones included."""

from tests.tflite.cases.table import (
    IMAGE,
    POOL,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    TANH,
    VALID,
    VOLUME,
    case,
    fused,
    window,
)

# Layers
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
