"""The operators that IDEEP gets right. Outside these limits it mostly fails in silence."""

from __future__ import annotations

import math

from irgraph.backends.caffe2.net import Blob, Operator
from irgraph.ir.types import DType

# Channels are stored in blocks of 8 or 16. Concat cannot join tensors that end within a block,
# and ConvTranspose leaves the rest of one uninitialised.
_CHANNEL_BLOCK = 16
_WIDEST_PAD = 3
# oneDNN gives up on its matrix product when that needs 15 times the memory of the tensors.
_SCRATCH_RATIO = 12


def can_run(operator: Operator) -> bool:
    is_convolution = operator.type in ("Conv", "ConvTranspose")
    data = operator.inputs[:1] if is_convolution else operator.inputs
    if not all(map(_is_proper_image, [*data, *operator.outputs[:1]])):
        return False
    shapes = {blob.shape for blob in (*data, operator.outputs[0])}
    whole_blocks = all(shape[1] % _CHANNEL_BLOCK == 0 for shape in shapes)
    if is_convolution and any(blob.data is None for blob in operator.inputs[1:]):
        return False
    match operator.type:
        case "Conv":
            return _is_evenly_padded(operator) and _has_fast_kernel(operator)
        case "ConvTranspose":
            plain = operator.integer("group") == 1 and not any(operator.integers("adjs"))
            small = _area(operator) <= _SCRATCH_RATIO * min(operator.integers("strides"))
            return plain and small and whole_blocks and _is_evenly_padded(operator)
        case "MaxPool":
            return _is_evenly_padded(operator)
        case "Add":
            return len(shapes) == 1
        case "Concat":
            return whole_blocks and operator.integer("axis") == 1
    return operator.type in ("Relu", "Sigmoid")


def _is_proper_image(blob: Blob) -> bool:
    """IDEEP tells layouts apart by their strides, and so confuses those of unit axes."""
    type = blob.type
    if type is None or type.rank != 4 or type.dtype is not DType.F32:
        return False
    return 1 not in type.shape[1:] and 0 not in type.shape


def _is_evenly_padded(operator: Operator) -> bool:
    pads, kernel = operator.integers("pads"), operator.integers("kernels")
    if not pads or pads[:2] != pads[2:]:
        return False
    return all(
        pad <= min(side // 2, _WIDEST_PAD) for pad, side in zip(pads, kernel * 2, strict=True)
    )


def _area(operator: Operator) -> int:
    return math.prod(operator.integers("kernels"))


def _has_fast_kernel(conv: Operator) -> bool:
    """Elsewhere oneDNN falls back on a kernel that is slower than Caffe2's own."""
    groups = conv.integer("group")
    outputs, group_inputs = conv.inputs[1].typical_shape[:2]
    per_group = {group_inputs, outputs // groups}
    if groups > 1 and per_group != {1} and any(count % 8 for count in per_group):
        return False
    tensors = group_inputs * groups * min(conv.integers("strides")) + outputs
    return _area(conv) * group_inputs <= _SCRATCH_RATIO * tensors
