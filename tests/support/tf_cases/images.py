"""Resizing, cropping and detection."""

from functools import partial

import tensorflow as tf

from tests.support.tf_cases.table import (
    IMAGE,
    RAW,
    Table,
    integers,
)
from tests.support.tf_tracing import Input

TABLE = Table()
case, raw = TABLE.add, tf.raw_ops

FLAGS = {
    "asymmetric": {},
    "corners": {"align_corners": True},
    "centres": {"half_pixel_centers": True},
}


def resized(name, x, **flags):
    sizes = ([13, 5], [1, 22], tf.shape(x)[1:3] * 2)
    return [RAW[name](images=x, size=size, **flags) for size in sizes]


for label, flags in FLAGS.items():
    for name in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"):
        if (name, label) != ("ResizeArea", "centres"):
            case(f"{name}: {label}", partial(resized, name, **flags), IMAGE)
case(
    "ResizeBilinear ResizeNearestNeighbor: bytes",
    lambda x: [tf.image.resize(x, (5, 20), m) for m in ("bilinear", "nearest")],
    integers(IMAGE, 0, 256, "uint8"),
)
case(
    "ResizeBilinear: keeping the aspect ratio",
    lambda x: tf.image.resize(x, (20, 20), preserve_aspect_ratio=True),
    IMAGE,
)
case("ResizeBilinear: with padding", lambda x: tf.image.resize_with_pad(x, 10, 12), IMAGE)
case("Slice Pad: crop or pad", lambda x: tf.image.resize_with_crop_or_pad(x, 10, 12), IMAGE)
for method in ("bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"):
    case(
        f"ScaleAndTranslate: {method}",
        lambda x, m=method: tf.image.resize(x, (13, 4), m, antialias=True),
        IMAGE,
    )
case(
    "ScaleAndTranslate: sharp",
    lambda x: tf.image.resize(x, tf.shape(x)[1:3] // 2, "lanczos3"),
    IMAGE,
)
for method in ("bilinear", "nearest"):
    case(
        f"CropAndResize: {method}",
        lambda x, boxes, i, m=method: [
            tf.image.crop_and_resize(x, boxes, i, size, m, 0.5) for size in ((3, 4), (1, 2))
        ],
        IMAGE,
        Input("t,4", low=-0.2, high=1.2),
        integers("t", 0, 2),
    )


def suppress(version, boxes, scores, **arguments):
    op = RAW[f"NonMaxSuppression{version}"]
    return op(
        boxes=boxes, scores=scores, **{"max_output_size": 9, "iou_threshold": 0.1, **arguments}
    )


for version, arguments in {
    "": {"iou_threshold": 0.5},
    "V2": {"max_output_size": 3},
    "V3": {"score_threshold": -1.0},
    "V4": {"score_threshold": 0.0, "pad_to_max_output_size": True},
    "V5": {"score_threshold": -2.0, "soft_nms_sigma": 0.0},
}.items():
    case(
        f"NonMaxSuppression{version}",
        partial(suppress, version, **arguments),
        "t,4",
        "t",
    )
case(
    "NonMaxSuppressionV3: free limit",
    lambda boxes, scores: tf.gather(
        boxes, tf.image.non_max_suppression(boxes, scores, tf.size(scores) // 4)
    ),
    "t,4",
    "t",
)
case(
    "NonMaxSuppressionV3: computed thresholds",
    lambda boxes, scores, x: suppress("V3", boxes, scores, iou_threshold=x, score_threshold=-x),
    "t,4",
    "t",
    Input("", low=0.05, high=0.3),
)
case(
    "NonMaxSuppressionV3: of no boxes",
    lambda boxes, x: suppress("V3", boxes[x > 9], x[x > 9], score_threshold=0.0),
    "t,4",
    "t",
)
case(
    "NonMaxSuppressionV5: soft",
    lambda boxes, scores: [
        list(suppress("V5", boxes, scores, score_threshold=least, soft_nms_sigma=0.05))
        for least in (0.4, -2.5)
    ],
    "t,4",
    "t",
)
case(
    "NonMaxSuppressionWithOverlaps",
    lambda overlaps, scores: tf.image.non_max_suppression_overlaps(overlaps, scores, 4, 1.5, -2.0),
    "t,t",
    "t",
)
case(
    "CropAndResize: computed size",
    lambda x, boxes, size: tf.image.crop_and_resize(x, boxes, [1, 0, 1], size),
    IMAGE,
    Input("3,4", low=-0.1, high=1.1),
    integers("2", 1, 4),
)
case(
    "RGBToHSV HSVToRGB",
    lambda x: (tf.image.rgb_to_hsv(tf.round(x * 3) / 3), tf.image.hsv_to_rgb(x)),
    Input(IMAGE, low=0, high=1),
)
for label, boxes, options in (
    ("shared boxes", "n,t,1,4", {"max_total_size": 9, "score_threshold": 1.5}),
    (
        "boxes by class",
        "n,t,3,4",
        {"max_total_size": 13, "pad_per_class": True, "clip_boxes": False},
    ),
):
    case(
        f"CombinedNonMaxSuppression: {label}",
        partial(
            tf.image.combined_non_max_suppression,
            max_output_size_per_class=4,
            iou_threshold=0.1,
            **options,
        ),
        Input(boxes, low=-0.2, high=1.2),
        "n,t,3",
    )
