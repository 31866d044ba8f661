"""The nodes through which data enters a graph, and what the graph declares about a tensor."""

from __future__ import annotations

import re
from typing import NamedTuple

from irgraph.frontends.tensorflow.model.nodes import DeclaredShape, ForeignType, Function, TFNode
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType

_ENTRY = re.compile(r"Placeholder(V2)?|IteratorGetNext(Sync)?|QueueDequeue(Many|UpTo)?(V2)?")
_LAST_PRODUCER_WITHOUT_SCALARS = 21

_RESULT_TYPE_ATTRIBUTES = (
    *("output_types", "component_types", "Tout"),
    *("out_type", "output_type", "DstT", "dtype"),
)
_FIXED_RESULT_TYPES = {
    r"Decode(Jpeg|Png|Gif|Bmp|Image|AndCropJpeg)": DType.U8,
    r"Resize(Bilinear|Bicubic|Area)|CropAndResize|ComplexAbs|Real|Imag": DType.F32,
    r"(Not)?Equal|(Less|Greater)(Equal)?|Logical\w+|All|Any|Is(Nan|Inf|Finite)": DType.BOOL,
    r"Arg(Max|Min)|Where|StringToHashBucket\w*": DType.I64,
    r"Shape|Size|Rank": DType.I32,
}


class Declared(NamedTuple):
    dtype: DType | ForeignType
    shape: DeclaredShape

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype} of unknown shape"
        sizes = ("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{','.join(sizes)}]"


def is_entry(node: TFNode) -> bool:
    """A default makes a scalar a setting, but an array is still the model's data."""
    if node.op == "PlaceholderWithDefault":
        return bool(node.attributes.get("shape"))
    return bool(_ENTRY.fullmatch(node.op))


def is_training_switch(node: TFNode) -> bool:
    if not node.op.startswith("Placeholder") or node.attributes.get("shape"):
        return False
    is_rate = re.search(r"keep|drop|learning_phase|train", node.name, re.IGNORECASE)
    return node.attributes.get("dtype") is DType.BOOL or bool(is_rate)


def off_value(switch: TFNode) -> bool | int:
    """The value of a training switch for inference: no training, and everything kept."""
    return (
        False
        if switch.attributes.get("dtype") is DType.BOOL
        else int("keep" in switch.name.lower())
    )


def declared_type(function: Function, node: TFNode, port: int, producer: int) -> Declared:
    """The type of a result, as far as the node's attributes tell."""
    attributes = node.attributes
    dtype = _declared_dtype(function, node, port)
    if node.op.startswith("Placeholder"):
        shape = attributes.get("shape")
        if shape == () and 0 < producer <= _LAST_PRODUCER_WITHOUT_SCALARS:
            shape = None
        shape = () if shape is None and is_training_switch(node) else shape
    elif isinstance(value := attributes.get("value"), Tensor):
        shape = value.shape
    else:
        shapes = attributes.get("output_shapes") or attributes.get("_output_shapes")
        shape = shapes[port] if isinstance(shapes, tuple) and port < len(shapes) else None
    is_shape = isinstance(shape, tuple) and all(isinstance(size, int | None) for size in shape)
    return Declared(dtype, shape if is_shape else None)


def _declared_dtype(function: Function, node: TFNode, port: int) -> DType | ForeignType:
    fixed = [dtype for ops, dtype in _FIXED_RESULT_TYPES.items() if re.fullmatch(ops, node.op)]
    # The first operand of most ops has the type T, so a reader can tell as well.
    readers = [
        reader.attributes.get("T")
        for reader in function.readers.get(node.name, ())
        if reader.inputs[0] == (node.name, port) and reader.op not in ("Select", "SelectV2")
    ]
    own = [node.attributes.get(name) for name in _RESULT_TYPE_ATTRIBUTES]
    for choice in (*own, *fixed, node.attributes.get("T"), *readers):
        dtype = choice[port] if isinstance(choice, tuple) and port < len(choice) else choice
        if isinstance(dtype, DType | ForeignType):
            return dtype
    return DType.F32
