"""What the printer and the parser agree on."""

from __future__ import annotations

import json
import re
import typing
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, Final

from irgraph.ir.axes import Permutation
from irgraph.ir.dims import Dim, Shape
from irgraph.ir.graph import Graph, Value
from irgraph.ir.op import Op
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType
from irgraph.text import signature

MAGIC: Final = signature.MAGIC
VERSION: Final = 1

DEFAULT_GRAPH_NAME: Final = "model"
NONE: Final = "none"

NAME: Final = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]*(?::[0-9]+)?")
"""A name or string that needs no quotes."""

LARGEST_WHOLE_FLOAT: Final = 10**15
"""Below this, a whole number is written without a point whether it is an int or a float."""

_INLINE_ELEMENTS = 16

# Op modules import these only for the type checker.
_FIELD_TYPES = {
    "Dim": Dim,
    "DType": DType,
    "Graph": Graph,
    "Permutation": Permutation,
    "Shape": Shape,
    "Tensor": Tensor,
    "Value": Value,
}


class AbsentTensor(Tensor):
    """A tensor whose type the text gave, but not its numbers. Loading it is an error."""


def is_inline(tensor: Tensor) -> bool:
    """Whether the numbers are written out in the text."""
    is_text = tensor.dtype is DType.STRING  # The sidecar's format has no strings.
    return (is_text or tensor.size <= _INLINE_ELEMENTS) and not isinstance(tensor, AbsentTensor)


def field_types(kind: type) -> Mapping[str, Any]:
    """The annotations of an op's fields, resolved."""
    return _resolved(kind)


_resolved = cache(partial(typing.get_type_hints, localns=_FIELD_TYPES))


def is_tuple(declared: object) -> bool:
    return typing.get_origin(declared) is tuple


def is_variadic(kind: type[Op]) -> bool:
    """Whether all the operands form one list, which is then written without brackets."""
    names = kind.operand_fields()
    return len(names) == 1 and is_tuple(field_types(kind)[names[0]])


def positional_fields(kind: type[Op]) -> tuple[str, ...]:
    """The fields that need no keyword: the operands, or failing those the first attribute."""
    return kind.operand_fields() or kind.attribute_fields()[:1]


def quote(text: str) -> str:
    """A name or string as it is written."""
    return str(text) if NAME.fullmatch(text) and text != NONE else to_json(text)


def to_json(item: object) -> str:
    """JSON on one line, with nothing in it that a terminal would act on."""
    text = json.dumps(item, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
