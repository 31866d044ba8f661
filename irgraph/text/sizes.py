"""Reading sizes and tensor types."""

from __future__ import annotations

import re

from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.axes import LABELS, UNLABELLED
from irgraph.ir.dims import Dim
from irgraph.ir.types import DType, TensorType
from irgraph.text.scanner import WORD, Scanner

MAX_RANK = 32
_MAX_INTEGER = 1 << 64

DTYPES = {str(dtype): dtype for dtype in DType}
TYPE_START = re.compile(rf"(?:{'|'.join(DTYPES)})\[")

_SYMBOL = re.compile(r"\$?[A-Za-z_\x80-\U0010ffff][A-Za-z0-9_\x80-\U0010ffff]*")
_DIGITS = re.compile(r"[0-9]{1,30}(?![0-9.])")
_MAXIMUM = re.compile(r"max(?=\()")
_LABEL = re.compile(r"(\w+) *:")
_SUM_OPERATOR = re.compile(r"[-+]")
_PRODUCT_OPERATOR = re.compile(r"\*|//")


def read_dtype(scanner: Scanner) -> DType:
    start = scanner.position
    word = scanner.token(WORD, "an element type, such as f32")
    if word not in DTYPES:
        raise scanner.error(f"{word} is not one of the types {', '.join(DTYPES)}", start)
    return DTYPES[word]


def read_type(scanner: Scanner) -> TensorType:
    def axis() -> tuple[str, Dim]:
        label = scanner.match(_LABEL)
        if label and label[1] not in LABELS:
            known = ", ".join(sorted(LABELS - {UNLABELLED}))
            raise scanner.error(f"{label[1]} is not one of the labels {known}", label.start())
        return label[1] if label else UNLABELLED, read_size(scanner)

    start = scanner.position
    dtype = read_dtype(scanner)
    axes = scanner.items("[", "]", axis)
    if len(axes) > MAX_RANK:
        raise scanner.error(f"a tensor has at most {MAX_RANK} axes", start)
    try:
        return TensorType(dtype, [size for _, size in axes], "".join(label for label, _ in axes))
    except IRError as error:
        raise scanner.error(str(error), start) from None


def read_size(scanner: Scanner) -> Dim:
    """An integer, or an expression with + - * // and max, which bind as in Python."""
    start = scanner.position
    try:
        total = _product(scanner)
        while operator := scanner.match(_SUM_OPERATOR):
            term = _product(scanner)
            total = _bounded(total + term if operator[0] == "+" else total - term)
    except IRError as error:
        raise scanner.error(str(error), start) from None
    return total


def _product(scanner: Scanner) -> Dim:
    total = _factor(scanner)
    while operator := scanner.match(_PRODUCT_OPERATOR):
        factor = _factor(scanner)
        if operator[0] == "//" and factor == 0:
            raise IRError(f"the size {total} is divided by zero")
        total = _bounded(total * factor if operator[0] == "*" else total // factor)
    return total


def _factor(scanner: Scanner) -> Dim:
    if digits := scanner.match(_DIGITS):
        return _bounded(int(digits[0]))
    if scanner.match(_MAXIMUM):
        choices = scanner.items("(", ")", lambda: read_size(scanner))
        if not choices:
            raise IRError("max needs at least one size")
        return _bounded(dims.maximum(*choices, empty=True))
    with scanner.nested():
        if scanner.accept("-"):
            return -_factor(scanner)
        if scanner.accept("("):
            size = read_size(scanner)
            scanner.expect(")")
            return size
    return dims.symbol(scanner.token(_SYMBOL, "a size"))


def _bounded(size: Dim) -> Dim:
    if isinstance(size, int) and abs(size) > _MAX_INTEGER:
        raise IRError("the size is too large")
    return size
