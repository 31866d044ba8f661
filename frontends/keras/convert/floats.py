"""The type of floats that Keras computes in when it is given integers."""

from __future__ import annotations

from typing import Any

from irgraph.ir.graph import Value
from irgraph.ir.types import DType
from irgraph.transform.builder import Builder


def widened(b: Builder, item: Any) -> Any:
    """From 3.16 on, a function that needs floats makes float64 of int64."""
    is_wide = isinstance(item, Value) and item.dtype in (DType.I64, DType.U64)
    return b.cast(item, DType.F64) if is_wide else item


def quotient_dtype(dtype: DType) -> DType:
    """TensorFlow divides integers in a type of floats that holds them."""
    return dtype if dtype.is_float else DType.F32 if dtype.bits <= 16 else DType.F64
