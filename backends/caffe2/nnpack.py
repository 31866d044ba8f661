"""Hints that hand convolutions to NNPACK. A build without that engine ignores them."""

from __future__ import annotations

from irgraph.backends.caffe2.net import Device, Net, Operator, walk

_LARGEST_KERNEL = 8
# The transformed weights take 1 kB for each pair of channels in a tile of 16, and a quarter of
# that in a tile of 8. Large tiles lose their lead when those no longer fit the caches.
_CACHED_CHANNEL_PAIRS = 64 * 64


def add_hints(net: Net) -> None:
    for operator in walk(net.operators):
        if operator.device is Device.CPU and (chosen := algorithm(operator)):
            operator.engine = "NNPACK"
            # Left to itself, NNPACK changes tiles with the image's size but keeps the weights.
            operator.arguments |= {"algo": chosen, "convolution_transform_strategy": "PRECOMPUTE"}


def algorithm(operator: Operator) -> str | None:
    """The transform that beats the default engine on this operator, if one does.

    Winograd's is faster still, but its rounding triples the error of a deep network.
    """
    if operator.type != "Conv" or not _is_safe(operator):
        return None
    outputs, inputs, kernel, _ = operator.inputs[1].typical_shape
    side = min(operator.outputs[0].typical_shape[2:])
    if operator.integer("group") == outputs and inputs == 1:
        return "FT16" if side >= (24 if kernel == 3 else 12) else None
    if side < 12 or inputs < 8:
        return None
    if kernel == 3:
        return "FT16" if inputs * outputs <= _CACHED_CHANNEL_PAIRS else "FT8"
    return "FT16" if inputs * outputs <= 4 * _CACHED_CHANNEL_PAIRS else None


def _is_safe(conv: Operator) -> bool:
    """NNPACK silently mishandles dilation, and transforms the weights only once."""
    kernel, pads = conv.integers("kernels"), conv.integers("pads")
    return (
        conv.inputs[1].data is not None
        and conv.integers("strides") == (1, 1)
        and not conv.integers("dilations")
        and 3 <= kernel[0] == kernel[1] <= _LARGEST_KERNEL
        and max(pads, default=kernel[0]) < kernel[0]
    )
