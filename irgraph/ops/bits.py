"""Ops on the bits of integers, in two's complement."""

from __future__ import annotations

import numpy as np

from irgraph.ir.types import DType
from irgraph.ops.binary import Binary


class Bitwise(Binary, abstract=True):
    """A binary op on each bit."""

    def _result_dtype(self) -> DType:
        self.require(self.x.dtype.is_integer, "the operands must be integers")
        return self.x.dtype


class BitwiseAnd(Bitwise):
    """x & y."""

    function = np.bitwise_and


class BitwiseOr(Bitwise):
    """The bits that x or y has."""

    function = np.bitwise_or


class BitwiseXor(Bitwise):
    """x ^ y."""

    function = np.bitwise_xor
