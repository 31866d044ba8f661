"""Quantised and hybrid operators."""

import numpy as np

from tests.support.tflite import made
from tests.tflite.cases.layers import lstm_weights, one_way, rnn_weights
from tests.tflite.cases.table import (
    IMAGE,
    POOL,
    RELU6,
    TANH,
    case,
    fused,
    window,
)


def quantised_layer(m, op, dtype, by_channel, image=IMAGE):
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
    x = m.x(*image, dtype=dtype, grid=(step, zero))
    weights = m.w(*shape, dtype=kind, grid=(scale, offset, axis))
    levels = m.rng.integers(-5000, 5000, shape[axis]).astype(np.int64 if wide else np.int32)
    inputs = ([image[0], 14, 6, 5], weights, x) if op == "TRANSPOSE_CONV" else (x, weights)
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


def in_blocks(m, rows=6, columns=64, size=32):
    scales = m.const(np.float16(0.01 + 0.1 * m.rng.random((rows, columns // size))))
    stored = m.const(m.random(rows * columns // 2, "uint8"), dtype="int4", shape=(rows, columns))
    details = made("BlockwiseQuantization", scales=scales, zeroPoints=-1, blockSize=size)
    m.graph.tensors[stored].quantization = made(
        "QuantizationParameters", detailsType=2, details=details
    )
    return stored


case(
    "FULLY_CONNECTED in blocks",
    lambda m: m.op("FULLY_CONNECTED", uneven(m, 3, 64), in_blocks(m), m.w(6), FullyConnected={}),
)
case(
    "EMBEDDING_LOOKUP in blocks",
    lambda m: m.op("EMBEDDING_LOOKUP", m.feed([5, 0, 2]), in_blocks(m), to="float32"),
)


def integer_lstm(m, op="UNIDIRECTIONAL_SEQUENCE_LSTM", extras=False, **options):
    """With `extras`, it has a projection and no input gate."""
    step, h, hidden, size = 0.03, (0.0061, 7), (0.0057, -4), 3 if extras else 6
    scales = 0.003 + 0.01 * m.rng.random(4)

    def gates(make):
        return [None if extras else make(scales[0]), *map(make, scales[1:])]

    def bias(count, scale):
        return m.const(m.rng.integers(-3000, 3000, count, np.int32), (scale, 0))

    def levels(*shape, scale):
        return m.w(*shape, dtype="int8", grid=(scale, 0))

    x = m.x(*((2, 5) if op == "LSTM" else (2, 7, 5)), dtype="int8", grid=(step, -9))
    weights = [
        *gates(lambda scale: levels(6, 5, scale=scale)),
        *gates(lambda scale: levels(6, size, scale=0.7 * scale)),
        *[None] * 3,
        *gates(lambda scale: bias(6, scale * step)),
        *([levels(3, 6, scale=0.004), bias(3, 0.004 * hidden[0])] if extras else [None] * 2),
        m.state(2, size, dtype="int8", grid=h),
        m.state(2, 6, dtype="int16", grid=(2**-12, 0)),
    ]
    table = "LSTM" if op == "LSTM" else "UnidirectionalSequenceLSTM"
    m.op(op, x, *weights, *[None] * 4, grid=h, **{table: fused(TANH) | options})
    inner = [m.tensor("int16", grid=(2**-12, 0)) for _ in "ifco"] + [m.tensor("int8", grid=hidden)]
    m.graph.operators[-1].intermediates = inner


case("LSTM int8", lambda m: integer_lstm(m, "LSTM", cellClip=0.8), calls=4)
case("LSTM int8 over time", integer_lstm, calls=2)
case("LSTM int8 with a projection", lambda m: integer_lstm(m, extras=True), calls=2)
case(
    "SVDF int8",
    lambda m: m.op(
        "SVDF",
        m.x(2, 5, dtype="int8", grid=GRID),
        m.w(8, 5, dtype="int8", grid=(0.004, 0)),
        m.const(m.rng.integers(-900, 900, (8, 3), np.int16), (0.001, 0)),
        m.const(m.rng.integers(-90000, 90000, 4, np.int32), (0.001 * 3e-4, 0)),
        m.state(2, 24, dtype="int16", grid=(3e-4, 0)),
        grid=(0.03, 5),
        SVDF=fused(rank=2),
    ),
    calls=4,
)
