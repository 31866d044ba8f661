"""Convolution, pooling, normalisation and quantisation."""

from functools import partial

import numpy as np
import tensorflow as tf

from tests.support.tf_cases.table import (
    FIRST,
    IMAGE,
    RAW,
    SEQUENCE,
    Table,
)
from tests.support.tf_tracing import weight

TABLE = Table()
case, raw = TABLE.add, tf.raw_ops

VOLUME = "n,5,h,w,2"
EXPLICIT = [[0, 0], [2, 0], [1, 2], [0, 0]]


def transposed(x, stride, padding, kernel=(3, 2), extra=0):
    """The gradient of a convolution whose input had `extra` more cells than the fewest."""
    shape = tf.shape(x)
    spans = np.int32(kernel)
    reach = {"SAME": 1, "VALID": spans}[padding] if isinstance(padding, str) else spans - [2, 3]
    size = (shape[1:3] - 1) * stride + reach + extra
    filters = weight(*kernel, 2, 3)
    return tf.nn.conv2d_transpose(x, filters, [shape[0], size[0], size[1], 2], stride, padding)


def depthwise(x, stride=1, padding="SAME"):
    return raw.DepthwiseConv2dNative(
        input=x, filter=weight(3, 2, 3, 2), strides=[1, stride, stride, 1], padding=padding
    )


for padding in ("SAME", "VALID", EXPLICIT):
    label = padding if isinstance(padding, str) else "explicit"
    conv = partial(tf.nn.conv2d, filters=weight(3, 2, 3, 4), padding=padding)
    case(
        f"Conv2D: {label}",
        lambda x, conv=conv: (conv(x, strides=[2, 3]), conv(x, strides=1, dilations=[2, 3])),
        IMAGE,
    )
    case(
        f"Conv2DBackpropInput: {label}",
        lambda x, p=padding: [transposed(x, 3, p, (3, 4), extra) for extra in (0, 2)],
        IMAGE,
    )
    case(
        f"MaxPool: {label}",
        partial(tf.nn.max_pool2d, ksize=[3, 4], strides=[2, 1], padding=padding),
        IMAGE,
    )
for padding in ("SAME", "VALID"):
    case(
        f"AvgPool: {padding}",
        partial(tf.nn.avg_pool2d, ksize=[3, 2], strides=[2, 3], padding=padding),
        IMAGE,
    )
    case(f"DepthwiseConv2dNative: {padding}", partial(depthwise, stride=2, padding=padding), IMAGE)
    case(
        f"ExtractImagePatches: {padding}",
        partial(
            tf.image.extract_patches,
            sizes=[1, 3, 2, 1],
            strides=[1, 2, 3, 1],
            rates=[1, 1, 2, 1],
            padding=padding,
        ),
        IMAGE,
    )
    case(
        f"Dilation2D: {padding}",
        lambda x, p=padding: tf.nn.dilation2d(
            x, weight(3, 2, 3), [1, 2, 1, 1], p, "NHWC", [1, 1, 2, 1]
        ),
        IMAGE,
    )
case("Conv2D: groups", lambda x: tf.nn.conv2d(x, weight(3, 2, 2, 6), 1, "SAME"), "n,h,w,4")
case("Conv2D: computed filter", lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), IMAGE, "3,2,3,4")
case("Conv2D: one axis", lambda x: tf.nn.conv1d(x, weight(3, 4, 2), 2, "SAME"), SEQUENCE)
case(
    "Conv",
    lambda x: raw.Conv(input=x, filter=weight(3, 2, 3, 4), strides=[1, 2, 1, 1], padding="SAME"),
    IMAGE,
)
case("Conv3D", lambda x: tf.nn.conv3d(x, weight(2, 3, 2, 2, 3), [1, 1, 2, 3, 1], "SAME"), VOLUME)
case(
    "Conv2DBackpropInput: kernel below stride",
    lambda x: [transposed(x, 3, p, (2, 1), 2) for p in ("SAME", "VALID")],
    IMAGE,
)
case(
    "Conv2DBackpropInput: size of another tensor",
    lambda x: tf.nn.conv2d_transpose(x[:, ::2, ::2], weight(3, 4, 3, 3), tf.shape(x), 2),
    IMAGE,
)
case(
    "Conv2DBackpropInput: spatial sizes only",
    lambda x: raw.Conv2DBackpropInput(
        input_sizes=tf.shape(x)[1:3] * 2,
        filter=weight(3, 4, 2, 3),
        out_backprop=x,
        strides=[1, 2, 2, 1],
        padding="SAME",
    ),
    IMAGE,
)
case(
    "Conv3DBackpropInputV2",
    lambda x: tf.nn.conv3d_transpose(
        x, weight(2, 3, 2, 2, 2), tf.shape(x) * [1, 2, 1, 2, 1], [2, 1, 2]
    ),
    VOLUME,
)
case(
    "DepthwiseConv2dNativeBackpropInput",
    lambda x: tf.nn.depthwise_conv2d_backprop_input(
        tf.shape(x), weight(3, 2, 3, 2), depthwise(x, 2), [1, 2, 2, 1], "SAME"
    ),
    IMAGE,
)
case(
    "MaxPoolV2",
    lambda x: raw.MaxPoolV2(input=x, ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1], padding="SAME"),
    IMAGE,
)
case(
    "MaxPool3D AvgPool3D",
    lambda x: [
        pool(x, [2, 3, 2], [1, 2, 3], "SAME") for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d)
    ],
    VOLUME,
)
case(
    "SpaceToBatchND BatchToSpaceND: dilated pool",
    lambda x: tf.nn.pool(x, [2, 3], "MAX", dilations=[3, 2]),
    IMAGE,
)
case("SpaceToBatchND", lambda x: tf.space_to_batch(x, [3, 2], [[1, 2], [0, 1]]), "n,6,7,3")
case("BatchToSpaceND", lambda x: tf.batch_to_space(x, [3, 2], [[1, 2], [0, 1]]), "12,h,w,3")
case(
    "SpaceToBatch",
    lambda x: raw.SpaceToBatch(input=x, paddings=[[1, 1], [0, 1]], block_size=2),
    "n,6,7,3",
)
case(
    "BatchToSpace",
    lambda x: raw.BatchToSpace(input=x, crops=[[1, 0], [0, 2]], block_size=2),
    "8,h,w,3",
)
case("DepthToSpace", partial(tf.nn.depth_to_space, block_size=2), "n,h,w,12")
case("SpaceToDepth", partial(tf.nn.space_to_depth, block_size=2), "n,6,4,3")


def batch_norm(name, x, outputs=1, **attributes):
    statistics = {"mean": weight(3, low=-2), "variance": weight(3, low=0.01, high=0.1)}
    return RAW[name](x=x, scale=weight(3, high=2), offset=weight(3), **statistics, **attributes)[
        :outputs
    ]


for name in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
    case(name, partial(batch_norm, name, is_training=False), IMAGE)
    case(f"{name}: batch statistics", partial(batch_norm, name, outputs=3), IMAGE)
case(
    "FusedBatchNormV3: running average",
    partial(
        batch_norm,
        "FusedBatchNormV3",
        outputs=3,
        exponential_avg_factor=0.3,
        epsilon=0.1,
        data_format="NCHW",
    ),
    FIRST,
)
case(
    "FusedBatchNormV3: volume",
    partial(batch_norm, "FusedBatchNormV3", is_training=False, data_format="NCDHW"),
    "n,3,2,h,w",
)
case("LRN", lambda x: (tf.nn.lrn(x), tf.nn.lrn(x, 2, 1.5, 0.3, 0.75), tf.nn.lrn(x, 9)), "n,h,w,8")


def _dequantized(x):
    levels = np.arange(0, 256, 17).reshape(2, 8)
    stored = tf.constant(levels, tf.quint8), tf.constant(levels - 128, tf.qint8)
    settings = [
        {"mode": mode, "min_range": low, "max_range": 2.3}
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        for low in (-3.1, 0.4)
    ]
    settings.append({"axis": 0, "min_range": [-1.0, 0.2], "max_range": [2.0, 0.7]})
    weights = (raw.Dequantize(input=each, **options) for each in stored for options in settings)
    return [tf.reduce_max(x) * each for each in weights]


def _quantized(x):
    settings = [
        {"mode": mode, "T": kind, "min_range": low, "max_range": 1.3}
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        for kind, low in ((tf.qint8, -1.7), (tf.quint8, 0.4))
    ]
    settings[4] |= {"narrow_range": True, "round_mode": "HALF_TO_EVEN"}
    by_axis = {"axis": 2, "min_range": [-1, 0.2, 0, -2], "max_range": [2, 0.7, 0, -1]}
    settings += [by_axis | {"mode": mode, "T": tf.qint8} for mode in ("MIN_COMBINED", "SCALED")]
    results = []
    for options in settings:
        levels, low, high = raw.QuantizeV2(input=x, **options)
        shared = {key: options[key] for key in ("mode", "axis", "narrow_range") if key in options}
        results += [raw.Dequantize(input=levels, min_range=low, max_range=high, **shared), high]
    return results


case("Dequantize", _dequantized, SEQUENCE)
case("QuantizeV2", _quantized, SEQUENCE)
case(
    "QuantizeAndDequantizeV3",
    lambda x: raw.QuantizeAndDequantizeV3(input=x, input_min=-1.1, input_max=0.9, num_bits=6),
    SEQUENCE,
)
case(
    "FakeQuantWithMinMaxArgs",
    lambda x: [
        raw.FakeQuantWithMinMaxArgs(inputs=x * 3, **a)
        for a in ({}, {"min": -1.13, "max": 2.0, "num_bits": 4})
    ],
    SEQUENCE,
)
case(
    "FakeQuantWithMinMaxVars",
    lambda x: [
        raw.FakeQuantWithMinMaxVars(inputs=x, min=low, max=high, num_bits=5, narrow_range=True)
        for low, high in ((-0.7, 1.9), (0.4, 2.0), (-2.0, -0.5), (0.0, 0.0))
    ],
    SEQUENCE,
)
case(
    "FakeQuantWithMinMaxVars: computed range",
    lambda x: raw.FakeQuantWithMinMaxVars(
        inputs=x, min=tf.reduce_min(x) / 2, max=tf.reduce_max(x), num_bits=3
    ),
    SEQUENCE,
)
case(
    "FakeQuantWithMinMaxVarsPerChannel",
    lambda x: raw.FakeQuantWithMinMaxVarsPerChannel(
        inputs=x, min=weight(3, low=-2, high=0), max=weight(3, low=1, high=2), num_bits=4
    ),
    IMAGE,
)
for name in ("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4"):
    case(
        name,
        lambda x, op=RAW[name]: (
            op(input=x, input_min=0.0, input_max=0.0),
            op(
                input=x,
                input_min=0.0,
                input_max=2.0,
                range_given=True,
                signed_input=False,
                num_bits=4,
            ),
            op(
                input=x,
                input_min=weight(4, high=0),
                input_max=weight(4, low=0.3),
                axis=2,
                narrow_range=True,
                num_bits=3,
                round_mode="HALF_UP",
            ),
        ),
        SEQUENCE,
    )
case(
    "MaxPoolWithArgmax",
    lambda x: [
        tf.nn.max_pool_with_argmax(tf.round(x), [3, 2], 2, p, include_batch_in_index=p == "SAME")
        for p in ("SAME", "VALID")
    ],
    IMAGE,
)


def lstm(name, x, state, **attributes):
    peepholes = {"wci": weight(3), "wcf": weight(3, low=0), "wco": weight(3, high=0)}
    return RAW[name](
        x=x,
        cs_prev=state * 2,
        h_prev=-state,
        w=weight(7, 12),
        b=weight(12),
        **peepholes,
        **attributes,
    )


case(
    "LSTMBlockCell",
    lambda x, h: [
        lstm("LSTMBlockCell", x, h, **a)
        for a in ({}, {"use_peephole": True, "cell_clip": -1, "forget_bias": 0.3})
    ],
    "n,4",
    "n,3",
)
case(
    "BlockLSTM",
    lambda x, h: lstm("BlockLSTM", x, h, seq_len_max=tf.shape(x, "int64")[0]),
    "t,n,4",
    "n,3",
)
case(
    "BlockLSTMV2",
    lambda x, h: lstm("BlockLSTMV2", x, h, seq_len_max=7, use_peephole=True)[1::5],
    "t,n,4",
    "n,3",
)
case(
    "GRUBlockCell",
    lambda x, h: raw.GRUBlockCell(
        x=x, h_prev=h, w_ru=weight(7, 6), w_c=weight(7, 3), b_ru=weight(6), b_c=weight(3)
    ),
    "n,4",
    "n,3",
)
