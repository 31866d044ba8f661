"""Sharing memory between blobs, which Caffe2 does only for blobs of one name."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import defaultdict

from irgraph.backends.caffe2.net import Blob, Device, Net, Operator, walk
from irgraph.ir.types import DType

_OVERWRITE_FIRST_INPUT = frozenset(
    {
        *("Relu", "LeakyRelu", "PRelu", "Clip", "Elu", "Selu", "Sigmoid", "HardSigmoid", "Tanh"),
        *("Softsign", "Exp", "Log", "Sqrt", "Rsqrt", "Sqr", "Scale", "Negative", "Sum"),
        *("SpatialBN", "AffineChannel", "Reshape", "Squeeze", "ExpandDims"),
    }
)
_OVERWRITE_EITHER_INPUT = frozenset({"Add", "Sub", "Mul"})


def share_memory(net: Net) -> None:
    """Work in place where an operator can, and reuse each buffer once its last reader is done."""
    last_reader = {blob: operator for operator in net.operators for blob in operator.inputs}
    kept = set(net.outputs)
    pools: dict[object, _Pool] = defaultdict(_Pool)
    buffers: dict[Blob, Blob] = {}
    for operator in net.operators:
        inputs = dict.fromkeys(operator.inputs)
        spent = [blob for blob in inputs if blob in buffers and last_reader[blob] is operator]
        result = operator.outputs[0]
        if result not in kept and result not in buffers and _is_shareable(result):
            if donor := next((blob for blob in spent if _can_overwrite(operator, blob)), None):
                buffers[result] = buffers[donor]
                spent.remove(donor)
            else:
                buffers[result] = pools[_kind(result)].take(result)
        for blob in spent:
            pools[_kind(blob)].give_back(buffers[blob])
    for operator in walk(net.operators):
        operator.inputs = [buffers.get(blob, blob) for blob in operator.inputs]
        operator.outputs = [buffers.get(blob, blob) for blob in operator.outputs]
        if operator.type in ("Conv", "ConvTranspose") and operator.device is Device.CPU:
            operator.arguments["shared_buffer"] = 1  # One scratch area for all of them.


def _is_shareable(blob: Blob) -> bool:
    return not blob.pinned and blob.type is not None and blob.type.dtype is DType.F32


def _kind(blob: Blob) -> object:
    """What the users of one buffer have in common. IDEEP allocates anew for each new shape."""
    return blob.shape if blob.device is Device.IDEEP else None


def _can_overwrite(operator: Operator, blob: Blob) -> bool:
    same_shape = blob.shape == operator.outputs[0].shape
    if operator.type in _OVERWRITE_EITHER_INPUT and operator.device is Device.CPU:
        return same_shape
    only_first = operator.inputs[0] is blob and operator.inputs.count(blob) == 1
    if operator.type == "Div":
        return only_first and same_shape
    return only_first and operator.type in _OVERWRITE_FIRST_INPUT


class _Pool:
    """Buffers, each of which grows to the largest tensor that it has held."""

    def __init__(self) -> None:
        self._capacity: dict[Blob, int] = {}
        self._free: list[Blob] = []

    def take(self, blob: Blob) -> Blob:
        """The smallest free buffer that is large enough, else the largest, else a new one."""
        size = math.prod(blob.typical_shape)
        if self._free:
            fit = bisect_left(self._free, size, key=self._capacity.__getitem__)
            buffer = self._free.pop(min(fit, len(self._free) - 1))
        else:
            buffer = Blob("buffer", device=blob.device)
        self._capacity[buffer] = max(size, self._capacity.get(buffer, 0))
        return buffer

    def give_back(self, buffer: Blob) -> None:
        insort(self._free, buffer, key=self._capacity.__getitem__)
