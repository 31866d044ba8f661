"""Tensors: their types, their grids, and their data, which may be packed or sparse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from irgraph.errors import UnsupportedError
from irgraph.formulas.quantization import unpack
from irgraph.frontends.tflite.files.schema import TENSOR_TYPES
from irgraph.frontends.tflite.files.sparse import stored_positions
from irgraph.frontends.tflite.files.tables import Table, pick
from irgraph.frontends.tflite.model.records import Grid, TensorInfo
from irgraph.ir.tensors import MappedFile, Tensor
from irgraph.ir.types import MAX_RANK, Array, DType

Span: TypeAlias = tuple[int, int]
"""The offset and the length of some bytes of the file."""

_DTYPES = {dtype.value: dtype for dtype in DType}
_BLOCKWISE = 2
_PACKED = {"int4": (DType.I8, 4), "int2": (DType.I8, 2), "uint4": (DType.U8, 4)}
_MAX_ELEMENTS, _BYTES_PER_STRING = 1 << 56, 100
COMPLEX_PARTS = {"complex64": DType.F32, "complex128": DType.F64}


def read_tensors(
    tables: Sequence[Table], file: MappedFile, buffers: Sequence[Span]
) -> list[TensorInfo]:
    tensors: dict[str, TensorInfo] = {}
    for index, table in enumerate(tables):
        name = table.text(3) or f"tensor_{index}"
        while name in tensors:
            name += f"_{index}"
        try:
            tensors[name] = _tensor(name, table, file, buffers)
        except ValueError as error:
            raise ValueError(f"tensor {name:.80}: {error}") from error
    found = list(tensors.values())
    return [_with_blocks(each, table, found) for each, table in zip(found, tables, strict=True)]


def _with_blocks(tensor: TensorInfo, table: Table, others: Sequence[TensorInfo]) -> TensorInfo:
    """A matrix may have a scale for each block of each row, in another tensor."""
    quantization = table.table(4)
    if not (quantization and (kind := quantization.number(4, "b"))):
        return tensor
    details = quantization.table(5) if kind == _BLOCKWISE else None
    if details and tensor.data and tensor.type is DType.I8 and len(tensor.shape) == 2:
        scales, size = pick(others, details.number(0), "tensor").data, details.number(2)
        fits = size > 0 and tensor.shape[1] % size == 0
        if not (
            fits and scales and scales.dtype.is_float and scales.size * size == tensor.data.size
        ):
            raise ValueError(f"tensor {tensor.name:.80}: its blocks do not fit its scales")
        if details.number(1) == -1 and not details.has_fields_from(3):
            table.budget.spend(4 * scales.size)
            scale = scales.load().astype(np.float32).ravel()
            return replace(tensor, grid=Grid(scale, np.zeros(scale.shape, np.int8), 0, size))
    return replace(
        tensor, type=f"{tensor.type} with this kind of quantisation", grid=None, data=None
    )


def _tensor(name: str, table: Table, file: MappedFile, buffers: Sequence[Span]) -> TensorInfo:
    shape, signature = table.integers(0), table.integers(7)
    if len(shape) > MAX_RANK or min(shape, default=0) < -1:
        raise ValueError(f"no tensor has the shape {list(shape[:8])}")
    if signature and len(signature) != len(shape):
        raise ValueError("its two shapes differ in rank")
    declared = tuple(
        None if min(pair) < 0 else pair[0] for pair in zip(shape, signature or shape, strict=True)
    )
    number, quantization = table.number(1, "b"), table.table(4)
    kind = TENSOR_TYPES[number] if number < len(TENSOR_TYPES) else f"number {number}"
    span = pick(buffers, index, "buffer") if (index := table.number(2)) else (0, 0)
    type: DType | str = _PACKED[kind][0] if kind in _PACKED and span[1] else _DTYPES.get(kind, kind)
    if table.number(10):
        type = f"{kind} with its data in another file"
    is_variable, data, grid = bool(table.number(5, "b")), None, None
    if isinstance(type, DType) and type.is_integer and quantization:
        grid = _grid(quantization, type, shape)
    dtype = type if isinstance(type, DType) else COMPLEX_PARTS.get(type)
    if dtype is DType.STRING:
        data = _strings(file.view(*span), shape, table) if span[1] else None
    elif dtype and (span[1] or table.table(6)) and not is_variable:
        stored = (*shape, 2) if type in COMPLEX_PARTS else shape
        bits = _PACKED[kind][1] if kind in _PACKED else dtype.bits
        data = _data(file, span, dtype, bits, stored, table.table(6))
    return TensorInfo(name, type, shape, declared, grid, data, is_variable)


def _strings(stored: memoryview, shape: tuple[int, ...], table: Table) -> Tensor:
    """Their number, the offset of each and of the end, and then their bytes."""
    count = math.prod(shape)
    table.budget.spend(len(stored) + _BYTES_PER_STRING * count)
    if min(shape, default=0) < 0 or 4 * (count + 2) > len(stored):
        raise ValueError(f"its buffer cannot hold strings of the shape {list(shape)}")
    declared, *offsets = np.frombuffer(stored, "<i4", count + 2).tolist()
    if declared != count or any(a > b for a, b in pairwise([0, *offsets, len(stored)])):
        raise ValueError("its strings do not fit its buffer")

    def load() -> Array:
        try:
            texts = [str(stored[start:stop], "utf-8") for start, stop in pairwise(offsets)]
        except UnicodeDecodeError:
            raise UnsupportedError("strings that are not UTF-8 text are not supported") from None
        return np.array(texts, object).reshape(shape)

    return Tensor(DType.STRING, shape, load)


def _grid(table: Table, dtype: DType, shape: tuple[int, ...]) -> Grid | None:
    scale, zero_point, axis = table.array(2, "<f4"), table.array(3, "<i8"), table.number(6)
    if not scale.any():
        return None
    if zero_point.size not in (1, scale.size) or not (np.isfinite(scale) & (scale >= 0)).all():
        raise ValueError("its scales must be positive numbers, each with a zero point")
    if (zero_point.astype(dtype.numpy) != zero_point).any():
        raise ValueError(f"a zero point is outside {dtype.value}")
    if scale.size == 1:
        return Grid(scale.reshape(()), zero_point.reshape(()), None)
    axis = 0 if len(shape) == 1 else axis  # Old files give a bias the axis of its filter.
    if pick(shape, axis, "axis") != scale.size:
        raise ValueError(f"it has {scale.size} scales for an axis of size {shape[axis]}")
    return Grid(scale, np.broadcast_to(zero_point, scale.shape), axis)


def _data(
    file: MappedFile,
    span: Span,
    dtype: DType,
    bits: int,
    shape: tuple[int, ...],
    sparsity: Table | None,
) -> Tensor:
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise ValueError(f"no constant has the shape {list(shape)}")
    size = math.prod(shape)
    positions = None
    if sparsity:
        sparsity.budget.spend(size * dtype.numpy.itemsize)
        positions = stored_positions(sparsity, shape, 8 * file.size // bits)
    count = size if positions is None else positions.size
    length = -(-count * bits // 8)
    if length > span[1]:
        raise ValueError(f"it needs {length} bytes, and its buffer has {span[1]}")
    if positions is None and bits == 8 * dtype.numpy.itemsize and dtype is not DType.BOOL:
        return file.tensor(span[0], dtype.numpy.newbyteorder("<"), shape)

    def load() -> Array:
        stored = file.view(span[0], length)
        if bits < 8:
            elements = unpack(dtype.decode(stored), bits)[:count]
        else:
            elements = DType.U8.decode(stored) != 0 if dtype is DType.BOOL else dtype.decode(stored)
        if positions is None:
            return elements.reshape(shape)
        dense = np.zeros(size, dtype.numpy)
        dense[positions] = elements
        return dense.reshape(shape)

    return Tensor(dtype, shape, load)
