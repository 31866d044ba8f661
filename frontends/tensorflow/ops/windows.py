"""The attributes that convolutions and pools share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from irgraph.errors import ModelError, UnsupportedError
from irgraph.frontends.common.operands import MAX_LISTED
from irgraph.frontends.tensorflow.convert.operation import TFOp
from irgraph.ir.axes import (
    channels_first,
    channels_last,
    spatial_axes,
)
from irgraph.ir.graph import Value
from irgraph.ops.windows import Padding, Window
from irgraph.transform.builder import Builder


def read_layout(op: TFOp, x: Value, default: str = "NHWC") -> str:
    """The order of x. TensorFlow spells it with H and W whatever the rank."""
    first = dict.fromkeys(("NCHW", "NCDHW", "CHANNELS_FIRST"), channels_first)
    last = dict.fromkeys(("NHWC", "NDHWC", "CHANNELS_LAST"), channels_last)
    return op.choice("data_format", last | first, default)(x.rank)


def spatial_entries(name: str, entries: Sequence[int], layout: str) -> tuple[int, ...]:
    """From a list with an entry for every axis, or an empty one, those of the spatial axes."""
    entries = entries or (1,) * len(layout)
    if len(entries) != len(layout) or min(entries) < 1:
        raise ModelError(f"{name} needs {len(layout)} positive numbers, not {list(entries)}")
    if any(entries[layout.index(label)] != 1 for label in "NC"):
        raise UnsupportedError(f"{name} must be 1 for the batch and the channels")
    return tuple(entries[axis] for axis in spatial_axes(layout))


def read_spatial(op: TFOp, name: str, layout: str) -> tuple[int, ...]:
    return spatial_entries(name, op.attribute(name, ()), layout)


def read_padding(op: TFOp, layout: str) -> Padding:
    listed: tuple[int, ...] = op.attribute("explicit_paddings", ())
    named: dict[str, Padding | None] = {"SAME": "same", "VALID": "valid", "EXPLICIT": None}
    if padding := op.choice("padding", named):
        return padding
    pairs = list(zip(listed[::2], listed[1::2], strict=True))
    if len(pairs) != len(layout) or any(pairs[layout.index(label)] != (0, 0) for label in "NC"):
        raise ModelError(f"explicit_paddings must pad the spatial axes only, not {list(listed)}")
    return tuple(pairs[axis] for axis in spatial_axes(layout))


def window_cells(
    op: TFOp, b: Builder, x: Value, kernel: Sequence[int], fill: float
) -> Iterator[Value]:
    """For each kernel position in turn, the cells of an NHWC image that it meets."""
    if math.prod(kernel) > MAX_LISTED:
        raise UnsupportedError(f"the window {list(kernel)} is too large")
    strides, rates = (read_spatial(op, name, "NHWC") for name in ("strides", "rates"))
    windows = dict(enumerate(map(Window, kernel, strides, rates), start=1))
    if op.choice("padding", {"SAME": True, "VALID": False}):
        x = b.pad(x, {axis: w.same_pads(x.shape[axis]) for axis, w in windows.items()}, value=fill)
    for position in itertools.product(*map(range, kernel)):
        cells = x
        for tap, (axis, w) in zip(position, windows.items(), strict=True):
            cells = b.narrow(cells, axis, tap * w.dilation, x.shape[axis] - w.span + 1)
            cells = b.slice(cells, axis, step=w.stride)
        yield cells
