"""Element-wise ops, reductions and matrix products."""

from functools import partial

import numpy as np
import tensorflow as tf

from tests.support.tf_cases.table import (
    FIRST,
    IMAGE,
    RAW,
    ROWS,
    SEQUENCE,
    Table,
    booleans,
    integers,
    positive,
)
from tests.support.tf_tracing import Input, weight

TABLE = Table()
case, raw = TABLE.add, tf.raw_ops


def unary(name, x):
    return RAW[name](x=x)


def binary(name, x, y):
    return RAW[name](x=x, y=y)


def activation(name, x):
    return RAW[name](features=x * 3)


def reduction(name, x):
    choices = (([1], False), ([-1, 0], True), ([0, 1, 2], False), (np.int32([]), False))
    return [RAW[name](input=x, axis=axes, keep_dims=keep) for axes, keep in choices]


def with_zeros(name, x, y):
    return binary(name, tf.round(x), tf.round(y))


def non_finite(name, x):
    return unary(name, tf.round(x) / tf.round(x[:, ::-1] / 2))


def halves(name, x):
    return unary(name, tf.floor(x * 2) / 2)


for name in [
    "Abs",
    "Asinh",
    "Atan",
    "Cos",
    "Cosh",
    "Erf",
    "Erfc",
    "Exp",
    "Expm1",
    "Neg",
    "Sigmoid",
    "Sign",
    "Sin",
    "Sinh",
    "Square",
    "Tanh",
]:
    case(name, partial(unary, name), ROWS)
for name in ("Inv", "Log", "Log1p", "Reciprocal", "Rsqrt", "Sqrt"):
    case(name, partial(unary, name), positive(ROWS))
for name in ("Acos", "Asin", "Atanh", "Tan"):
    case(name, partial(unary, name), Input(ROWS, low=-0.95, high=0.95))
case("Acosh", tf.acosh, Input(ROWS, low=1.01))
for name in ("Ceil", "Floor", "Rint", "Round"):
    case(name, partial(halves, name), SEQUENCE)
for name in ("IsFinite", "IsInf", "IsNan"):
    case(name, partial(non_finite, name), SEQUENCE)
for name in ("Abs", "Neg", "Round", "Sign", "Square"):
    case(f"{name}: integers", partial(unary, name), integers(ROWS))
for name in ("Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Softplus", "Softsign"):
    case(name, partial(activation, name), ROWS)
case("LeakyRelu: steep", partial(tf.nn.leaky_relu, alpha=1.5), ROWS)
case("Relu Relu6: integers", lambda x: (tf.nn.relu(x), tf.nn.relu6(x)), integers(ROWS))
case("Softmax LogSoftmax", lambda x: (tf.nn.softmax(x), tf.nn.log_softmax(x, 1)), SEQUENCE)
case(
    "SoftmaxCrossEntropyWithLogits",
    lambda x, y: raw.SoftmaxCrossEntropyWithLogits(features=x, labels=y),
    ROWS,
    ROWS,
)

DIVISIONS = ("Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod")
for name in ("Add", "AddV2", "Maximum", "Minimum", "Mul", "SquaredDifference", "Sub", *DIVISIONS):
    case(name, partial(binary, name), SEQUENCE, "t,1")
    case(
        f"{name}: integers", partial(binary, name), integers(SEQUENCE), integers("4", nonzero=True)
    )
for name in ("Atan2", "RealDiv"):
    case(name, partial(binary, name), SEQUENCE, "n,1,4")
case("Pow", lambda x, y: (x**y, y**2, y**3, 2.0**y), positive(ROWS), ROWS)
for name in ("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"):
    case(name, partial(with_zeros, name), SEQUENCE, "4")
    case(f"{name}: integers", partial(binary, name), integers(ROWS, -2, 2), integers("", -1, 1))
for name in ("DivNoNan", "MulNoNan"):
    case(name, partial(with_zeros, name), SEQUENCE, SEQUENCE)
case("Xdivy", lambda x: tf.math.xdivy(tf.round(x), tf.round(x) * x), SEQUENCE)
case("Xlogy", lambda x: tf.math.xlogy(tf.round(x), tf.round(x) ** 2), SEQUENCE)
case("Xlog1py", lambda x: tf.math.xlog1py(tf.round(x), tf.round(x) ** 2 - 1), SEQUENCE)
case("ApproximateEqual", lambda x, y: raw.ApproximateEqual(x=x, y=y, tolerance=1.5), ROWS, ROWS)
case(
    "LogicalAnd LogicalOr LogicalNot",
    lambda x, y: (x & y, x | y, ~x),
    booleans(ROWS),
    booleans("5"),
)
case("AddN", lambda x, y: tf.add_n([x, y, x]), ROWS, ROWS)
case("BiasAdd", lambda x: tf.nn.bias_add(x, weight(3)), IMAGE)
case("BiasAdd: NCHW", lambda x: tf.nn.bias_add(x, weight(3), "NCHW"), FIRST)
case("BiasAddV1", lambda x: raw.BiasAddV1(value=x, bias=weight(5)), ROWS)
case("ClipByValue", lambda x: raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=0.5), ROWS)
case("Select", lambda c, x, y: raw.Select(condition=c, x=x, y=y), booleans("4"), "4,n,4", "4,n,4")
case("SelectV2", lambda c, x: tf.where(c, x, 0.5), booleans("4"), SEQUENCE)
case("Cast", lambda x: [tf.cast(x, dtype) for dtype in ("int32", "int64", "bool")], ROWS)
case(
    "Cast: to float",
    lambda x, y: tf.cast(x, "float32") + tf.cast(y, "float32"),
    integers(ROWS, 0, 256, "uint8"),
    booleans(ROWS),
)
case("Bucketize", lambda x: raw.Bucketize(input=tf.round(x), boundaries=[-1, 0.5, 2]), ROWS)

for name in ("EuclideanNorm", "Max", "Mean", "Min", "Sum"):
    case(name, partial(reduction, name), SEQUENCE)
case("Prod", partial(reduction, "Prod"), Input(SEQUENCE, low=0.8, high=1.2))
for name in ("Max", "Mean", "Min", "Sum"):
    case(f"{name}: integers", partial(reduction, name), integers(SEQUENCE, -20, 10))
case("All Any", lambda x: (reduction("All", x > -2.7), reduction("Any", x > 2.7)), SEQUENCE)
case("L2Loss", tf.nn.l2_loss, SEQUENCE)
case("ArgMax ArgMin", lambda x: (tf.argmax(tf.round(x), 1), tf.argmin(x, -1, tf.int32)), SEQUENCE)
case("ArgMax: booleans", lambda x: tf.argmax(x, 1), booleans(ROWS))
for name in ("Cumsum", "Cumprod"):
    case(
        name,
        lambda x, op=RAW[name]: [
            op(x=x, axis=-2, exclusive=e, reverse=r) for e in (False, True) for r in (False, True)
        ],
        SEQUENCE,
    )
case("TopKV2", lambda x: tf.math.top_k(tf.round(x), 3), ROWS)
case("TopKV2: sorting", lambda x: (tf.sort(x, 1), tf.argsort(x, 1, "DESCENDING")), SEQUENCE)
case(
    "LowerBound UpperBound",
    lambda x: [tf.searchsorted([[-1.0, 0, 0, 2]] * 2, tf.round(x), s) for s in ("left", "right")],
    "2,t",
)

case(
    "MatMul",
    lambda x, y: (x @ weight(5, 3), tf.matmul(x, y, True), tf.matmul(x, y, False, True)),
    ROWS,
    ROWS,
)
for name in ("BatchMatMul", "BatchMatMulV2"):
    case(
        name,
        lambda x, y, op=RAW[name]: (op(x=x, y=y, adj_x=True), op(x=x, y=y, adj_y=True)),
        SEQUENCE,
        SEQUENCE,
    )
case("BatchMatMulV3", lambda x, y: raw.BatchMatMulV3(x=x, y=y, Tout="float32"), "n,1,t,4", "3,4,2")
case("MatMul: tensordot", lambda x: tf.tensordot(x, weight(4, 3), 1), SEQUENCE)
case("Einsum", lambda x, y: tf.einsum("aecd,abcd->acbe", x, y), "n,t,2,4", "n,w,2,4")
case(
    "Einsum: ellipsis",
    lambda x, y: (tf.einsum("...ab,...b->...a", x, y), tf.einsum("a...->...", x)),
    "n,3,t,4",
    "3,4",
)
case("Einsum: diagonal", lambda x: (tf.einsum("iji->ji", x), tf.einsum("iji->j", x)), "4,t,4")
case(
    "MatrixBandPart",
    lambda x: [tf.linalg.band_part(x, *band) for band in ((-1, 0), (1, 2), (0, -1))],
    "n,h,w",
)
case(
    "MatrixDiag MatrixDiagPart MatrixSetDiag",
    lambda x, y: (
        raw.MatrixDiag(diagonal=x),
        raw.MatrixDiagPart(input=y),
        raw.MatrixSetDiag(input=y, diagonal=x),
    ),
    "n,4",
    "n,4,6",
)
for version in ("V2", "V3"):
    case(
        f"MatrixDiag{version} MatrixDiagPart{version} MatrixSetDiag{version}",
        lambda x, y, v=version: (
            RAW[f"MatrixDiag{v}"](diagonal=x, k=-1, num_rows=-1, num_cols=-1, padding_value=7.0),
            RAW[f"MatrixDiag{v}"](diagonal=x, k=1, num_rows=-1, num_cols=6, padding_value=0.0),
            [RAW[f"MatrixDiagPart{v}"](input=y, k=k, padding_value=0.0) for k in (-1, 3)],
            RAW[f"MatrixSetDiag{v}"](input=y, diagonal=x, k=2),
        ),
        "n,4",
        "n,4,6",
    )
case("Cross", tf.linalg.cross, "n,t,3", "n,t,3")
case(
    "Bitcast BitwiseAnd",
    lambda x: [(tf.bitcast(y, tf.int32) & tf.int32.min) < 0 for y in (x, x * 0, x * np.inf)],
    SEQUENCE,
)
