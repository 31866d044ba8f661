"""A check that runs as a net loads: each kind of convolution, on IDEEP and without it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from irgraph.backends.caffe2.ideep.fusion import RELU, SUM
from irgraph.backends.caffe2.ideep.placement import copy
from irgraph.backends.caffe2.net import DATA_TYPES, Argument, Blob, Device, Net, Operator
from irgraph.ir.types import DType

_CONVOLUTIONS = ("Conv", "ConvFusion", "ConvTranspose")
# Kernels are chosen by what remains of the channels beyond whole blocks, of at most this many.
_WIDEST_BLOCK = 64
# Far above the rounding of these sums, and far below the error of one misplaced number.
_TOLERANCE = 1e-2
_ADVICE = (
    "IDEEP computes a {} wrongly on this CPU. Compile the model again without --engine ideep, "
    "or set DNNL_MAX_CPU_ISA=AVX2 before Caffe2 is imported."
)


def probes(net: Net) -> Iterator[Operator]:
    """Operators for the init net, which stop it if IDEEP and the default engine disagree."""
    probe, seen = _Probe(), set()
    for operator in net.operators:
        if operator.device is Device.IDEEP and operator.type in _CONVOLUTIONS:
            small, weight = _narrowed(operator)
            if (kind := repr((small.type, small.arguments, weight))) not in seen:
                seen.add(kind)
                yield from probe.compare(small, weight)


def _narrowed(conv: Operator) -> tuple[Operator, tuple[int, ...]]:
    """The same convolution with few channels, and the shape of its weight."""

    def few(count: int) -> int:
        return min(count, _WIDEST_BLOCK + count % _WIDEST_BLOCK)

    outer, inner, *kernel = conv.inputs[1].typical_shape
    groups = conv.integer("group")
    if groups == 1:
        outer, inner = few(outer), few(inner)
    elif groups == outer:
        groups = outer = few(outer)
    return replace(conv, arguments=conv.arguments | {"group": groups}), (outer, inner, *kernel)


class _Probe:
    """All comparisons use the same few blobs, so that they leave little behind."""

    def __init__(self) -> None:
        self._blobs: dict[tuple[str, Device], Blob] = {}

    def compare(self, conv: Operator, weight: tuple[int, ...]) -> Iterator[Operator]:
        geometry = dict(conv.arguments)
        fused = conv.integer("fusion_type") if geometry.pop("fusion_type", 0) else 0
        channels = weight[0], weight[1] * conv.integer("group")
        outputs, inputs = channels[::-1] if conv.type == "ConvTranspose" else channels
        dilations = conv.integers("dilations") or (1, 1)
        steps = zip(weight[2:], dilations, conv.integers("strides"), (2, 5), strict=True)
        image = [kernel * dilation + stride * more for kernel, dilation, stride, more in steps]
        operands = {"x": (2, inputs, *image), "weight": weight, "bias": (outputs,)}
        for name, shape in operands.items():
            yield from self._noise(name, shape)
        yield self._op(conv.type.removesuffix("Fusion"), [*operands], "expected", **geometry)
        names = [*operands]
        if fused & SUM:
            names.append("addend")
            yield self._op("Sin", ["expected"], "addend")
            yield self._op("Add", ["expected", "addend"], "expected")
        if fused & RELU:
            yield self._op("Relu", ["expected"], "expected")

        moved = [self._blob(name, Device.IDEEP) for name in names]
        for name, blob in zip(names, moved, strict=True):
            yield from copy(self._blob(name), blob)
        result = moved[-1] if fused & SUM else self._blob("found", Device.IDEEP)
        yield replace(conv, inputs=moved, outputs=[result], name="")
        yield from copy(result, self._blob("found"))

        yield self._op("Sub", ["found", "expected"], "found")
        yield self._op("Abs", ["found"], "error")
        yield self._op("ConstantFill", [], "tolerance", value=_TOLERANCE)
        yield self._op("LT", ["error", "tolerance"], "agrees")
        advice = _ADVICE.format("x".join(map(str, weight[2:])) + " convolution")
        yield Operator("Assert", [self._blob("agrees")], [], {"error_msg": advice})

    def _noise(self, name: str, shape: tuple[int, ...]) -> Iterator[Operator]:
        """Numbers between -1 and 1 with no pattern, which are the same on every load."""
        count, int64 = math.prod(shape), DATA_TYPES[DType.I64]
        yield self._op("ConstantFill", [], "count", value=count, dtype=int64)
        yield self._op("Range", ["count"], "cells")
        yield self._op("Cast", ["cells"], "angles", to=DATA_TYPES[DType.F32])
        yield self._op("Sin", ["angles"], name)
        yield self._op("Scale", [name], "angles", scale=1000.0)
        yield self._op("Sin", ["angles"], name)
        results = [self._blob(name), self._blob("old_shape")]
        yield Operator("Reshape", results[:1], results, {"shape": shape})

    def _op(self, kind: str, inputs: list[str], output: str, **arguments: Argument) -> Operator:
        return Operator(kind, list(map(self._blob, inputs)), [self._blob(output)], arguments)

    def _blob(self, name: str, device: Device = Device.CPU) -> Blob:
        return self._blobs.setdefault((name, device), Blob(f"probe/{name}", device=device))
