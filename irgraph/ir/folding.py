"""Computing an op at compile time, when its operands are constants or sizes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from irgraph.errors import IRError
from irgraph.ir.graph import Value
from irgraph.ir.op import Env, Op, free_sizes
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, TensorType
from irgraph.ops.constants import Constant, Sizes, constant_tensor, known_sizes
from irgraph.ops.movement import Rearrangement

# A result may outgrow its operands, but not so far that a small file expands into a huge one.
_ALWAYS_FOLDED_ELEMENTS = 1 << 18
_GROWTH_LIMIT = 4
# Small results are computed at once. So is a long chain, which would recurse when loaded.
_EAGER_ELEMENTS = 1 << 12
_DEFERRED_DEPTH = 32


def fold(op: Op, types: Sequence[TensorType]) -> list[Op] | None:
    """A `Constant` or `Sizes` op for each result, or None if the op must wait for run time."""
    if not op.foldable or op.defined_symbols or op.regions:
        return None
    operands = op.operands
    if not all(value.node and isinstance(value.node.op, Constant | Sizes) for value in operands):
        return None
    shapes = [shape for type in types if (shape := type.static_shape) is not None]
    if len(shapes) != len(types) or any(free_sizes(op)):
        return None
    tensors = {value: data for value in operands if (data := constant_tensor(value)) is not None}
    if len(tensors) != len(set(operands)):
        return _fold_sizes(op, types[0])
    results = [
        Tensor(type.dtype, shape, partial(_compute, op, tensors, index), _depth_above(tensors))
        for index, (type, shape) in enumerate(zip(types, shapes, strict=True))
    ]
    recipe = op.mnemonic, *op.attributes.values(), *(tensors[value].identity for value in operands)
    for index, tensor in enumerate(results):
        tensor.identity = index, *recipe
    operand_elements = sum(tensor.size for tensor in tensors.values())
    limit = max(_ALWAYS_FOLDED_ELEMENTS, _GROWTH_LIMIT * operand_elements)
    if any(tensor.size > limit for tensor in results):
        return None
    results = [_settled(tensor) for tensor in results]
    if len(results) == 1 and any(map(_stems_from_weight, operands)):
        results[0].formula = op
    return [Constant(tensor, _weight_name(op)) for tensor in results]


def _stems_from_weight(value: Value) -> bool:
    constant = value.producer(Constant)
    return constant is not None and bool(constant.weight or constant.data.formula)


def _depth_above(tensors: dict[Value, Tensor]) -> int:
    return 1 + max((tensor.depth for tensor in tensors.values()), default=0)


def _compute(op: Op, tensors: dict[Value, Tensor], index: int) -> Array:
    env = Env({value: tensor.load() for value, tensor in tensors.items()}, {})
    try:
        with np.errstate(all="ignore"):
            results = op.evaluate(env)
    except (ValueError, IndexError) as error:
        raise IRError(f"{op.mnemonic} fails on its constant operands: {error}") from error
    return results[index] if isinstance(results, tuple) else results


def _settled(tensor: Tensor) -> Tensor:
    eager = tensor.size <= _EAGER_ELEMENTS or tensor.depth > _DEFERRED_DEPTH
    return Tensor.of(np.array(tensor.load())) if eager else tensor


def _weight_name(op: Op) -> str:
    """A weight that is only rearranged is still the source's weight."""
    source = op.x.producer(Constant) if isinstance(op, Rearrangement) else None
    return source.weight if source else ""


def _fold_sizes(op: Op, type: TensorType) -> list[Op] | None:
    arrays = {value: sizes for value in op.operands if (sizes := known_sizes(value)) is not None}
    if len(arrays) != len(set(op.operands)):
        return None
    try:
        result = op.evaluate_sizes(Env(arrays, {}))
    except IndexError as error:
        raise IRError(f"{op.mnemonic} fails on its constant operands: {error}") from error
    return None if result is None else [Sizes.holding(result, type.dtype)]
