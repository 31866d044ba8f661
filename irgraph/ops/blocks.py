"""Ops that trade blocks of pixels for channels or for batch entries, in TensorFlow's order."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from irgraph.ir import dims
from irgraph.ir.axes import Permutation, invert
from irgraph.ir.dims import Dim
from irgraph.ir.op import Op
from irgraph.ir.types import TensorType
from irgraph.ops.windows import Spatial
from irgraph.records import record

if TYPE_CHECKING:
    from irgraph.ir.graph import Value
    from irgraph.transform.builder import Builder


@record(kw_only=True)
class _ChannelBlocks(Spatial, abstract=True):
    block: int

    bounded = True

    def _check(self) -> None:
        self._check_layout()
        self.require(self.x.rank == 4 and self.block > 0, "x is an image, and block is positive")

    def _orders(self) -> tuple[str, str]:
        """The axes with the block's rows (y) and columns (x) in the channels, and in the image."""
        deep = self.layout.replace("C", "yxC")
        return deep, self.layout.replace("H", "Hy").replace("W", "Wx")

    def _regroup(self, b: Builder, sizes: dict[str, Dim], source: str, target: str) -> Value:
        sizes = {"N": self.x.shape[0], "y": self.block, "x": self.block, **sizes}
        split = b.reshape(self.x, [sizes[letter] for letter in source])
        return b.reshape(b.reorder(split, source, target), self.infer().shape)

    def infer(self) -> TensorType:
        raise NotImplementedError


class DepthToSpace(_ChannelBlocks):
    """Channel (y * block + x) * C + c becomes channel c of the pixel (y, x) of a block."""

    def infer(self) -> TensorType:
        self._check()
        spatial = [size * self.block for size in self.spatial_shape]
        return self._result_type(_divided(self, self.channels, self.block**2), spatial)

    def decompose(self, b: Builder) -> Value:
        height, width = self.spatial_shape
        sizes = {"H": height, "W": width, "C": self.channels // self.block**2}
        return self._regroup(b, sizes, *self._orders())


class SpaceToDepth(_ChannelBlocks):
    """The inverse of `DepthToSpace`."""

    def infer(self) -> TensorType:
        self._check()
        spatial = [_divided(self, size, self.block) for size in self.spatial_shape]
        return self._result_type(self.channels * self.block**2, spatial)

    def decompose(self, b: Builder) -> Value:
        height, width = (size // self.block for size in self.spatial_shape)
        sizes = {"H": height, "W": width, "C": self.channels}
        return self._regroup(b, sizes, *reversed(self._orders()))


@record
class SpaceToBatch(Op):
    """Pads the axes after the first, then makes each offset within a block a batch of its own."""

    x: Value
    blocks: tuple[int, ...]
    pads: tuple[tuple[Dim, Dim], ...]

    def infer(self) -> TensorType:
        _check_blocks(self, self.x, self.blocks, self.pads)
        sizes = {0: self.x.shape[0] * dims.product(self.blocks)}
        for axis, (block, pads) in enumerate(zip(self.blocks, self.pads, strict=True), start=1):
            sizes[axis] = _divided(self, self.x.shape[axis] + sum(pads), block)
        return self.x.type.with_sizes(sizes)

    def decompose(self, b: Builder) -> Value:
        count, shape = len(self.blocks), self.infer().shape
        padded = b.pad(self.x, dict(enumerate(self.pads, start=1)))
        pairs = [size for pair in zip(shape[1:], self.blocks, strict=False) for size in pair]
        split = b.reshape(padded, (self.x.shape[0], *pairs, *shape[count + 1 :]))
        return b.reshape(b.transpose(split, _offsets_first(count, split.rank)), shape)


@record
class BatchToSpace(Op):
    """The inverse of `SpaceToBatch`: `crops` cuts off what its pads added."""

    x: Value
    blocks: tuple[int, ...]
    crops: tuple[tuple[Dim, Dim], ...]

    def infer(self) -> TensorType:
        _check_blocks(self, self.x, self.blocks, self.crops)
        sizes = {0: _divided(self, self.x.shape[0], math.prod(self.blocks))}
        for axis, (block, crops) in enumerate(zip(self.blocks, self.crops, strict=True), start=1):
            sizes[axis] = self.x.shape[axis] * block - sum(crops)
        return self.x.type.with_sizes(sizes)

    def decompose(self, b: Builder) -> Value:
        count = len(self.blocks)
        batch, rest = self.infer().shape[0], self.x.shape[count + 1 :]
        split = b.reshape(self.x, (*self.blocks, batch, *self.x.shape[1:]))
        sizes = [size * block for size, block in zip(self.x.shape[1:], self.blocks, strict=False)]
        moved = b.transpose(split, invert(_offsets_first(count, split.rank)))
        result = b.reshape(moved, (batch, *sizes, *rest))
        for axis, (size, (before, after)) in enumerate(
            zip(sizes, self.crops, strict=True), start=1
        ):
            result = b.narrow(result, axis, before, size - before - after)
        return result


def _check_blocks(op: Op, x: Value, blocks: tuple[int, ...], borders: tuple[object, ...]) -> None:
    fits = 0 < len(blocks) == len(borders) < x.rank and min(blocks) > 0
    op.require(fits, "each blocked axis needs a positive block and a pair of borders")


def _divided(op: Op, size: Dim, divisor: int) -> Dim:
    op.require(dims.may_equal(size % divisor, 0), f"{size} is no multiple of {divisor}")
    return size // divisor


def _offsets_first(count: int, rank: int) -> Permutation:
    """From (batch, cell, offset, cell, offset, ...) to (offsets, batch, cells, ...)."""
    end = 2 * count + 1
    return (*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank))
