"""Computing an op at compile time, when its operands are constants or sizes.

What would cost too much is not an error: the op stays in the graph, for run time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from irgraph.errors import IRError
from irgraph.ir import dims
from irgraph.ir.allowance import Allowance
from irgraph.ir.graph import Value
from irgraph.ir.op import Env, Op, free_sizes
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array, DType, TensorType
from irgraph.ops.constants import Constant, Sizes, known_sizes
from irgraph.ops.movement import Rearrangement
from irgraph.ops.quantization import Dequantize
from irgraph.transform.blocks import take_from_result

# A result may outgrow its operands, but not so far that a small file expands into a huge one.
_ALWAYS_FOLDED_ELEMENTS = 1 << 18
_GROWTH_LIMIT = 4
# Arithmetic on axes and shapes has to fold, however little of the allowance is left.
_NEGLIGIBLE_WORK = 1 << 12
# Small results are computed at once. So are those that each load would compute at great length:
# a chain would recurse, and a value that is read twice is computed twice.
_EAGER_ELEMENTS = 1 << 12
_DEFERRED_STEPS = 32
_DEFERRED_WORK_PER_ELEMENT = 1 << 10
_MAX_SIZES = 1 << 10
_MAX_SIZE_TEXT = 1 << 11


def fold(op: Op, types: Sequence[TensorType], allowance: Allowance) -> list[Op] | None:
    """A `Constant` or `Sizes` op for each result, or None if the op must wait for run time."""
    tensors: dict[Value, Tensor] = {}
    reads_sizes = False
    for value in op.operands:
        producer = value.node.op if value.node else None
        if isinstance(producer, Constant):
            tensors[value] = producer.data
        elif isinstance(producer, Sizes):
            reads_sizes = True
        else:
            return None
    if not op.foldable or op.defined_symbols or op.regions:
        return None
    shapes = [shape for type in types if (shape := type.static_shape) is not None]
    if len(shapes) != len(types) or any(free_sizes(op)):
        return None
    if reads_sizes:
        return _fold_sizes(op, types[0])
    results = _fold_tensors(op, tensors, [type.dtype for type in types], shapes, allowance)
    if results is None:
        return None
    if len(results) == 1 and (isinstance(op, Dequantize) or any(map(_stems_from_weight, tensors))):
        results[0].formula = op
    return [Constant(tensor, _weight_name(op)) for tensor in results]


def _fold_tensors(
    op: Op,
    tensors: dict[Value, Tensor],
    dtypes: list[DType],
    shapes: list[tuple[int, ...]],
    allowance: Allowance,
) -> list[Tensor] | None:
    read, steps, earlier_work = 0, 1, 0
    for source in tensors.values():
        read += source.size
        steps += source.depth
        earlier_work += source.work if source.depth else 0
    limit = max(_ALWAYS_FOLDED_ELEMENTS, _GROWTH_LIMIT * read)
    if max([math.prod(filter(None, shape)) for shape in shapes]) > limit:
        return None
    sizes = list(map(math.prod, shapes))
    own_work = 1 + sum(sizes) + op.work()
    if not isinstance(own_work, int):
        return None  # A size that depends on the data could be anything.
    work = own_work + earlier_work
    eager = [_is_eager(size, steps, work) for size in sizes]
    cost = own_work * len(eager) + earlier_work * sum(eager)
    if not allowance.spend(cost, tensors.values()) and cost > _NEGLIGIBLE_WORK:
        return None
    results = []
    for index, (dtype, shape) in enumerate(zip(dtypes, shapes, strict=True)):
        if eager[index]:
            array = np.array(dtype.convert(_compute(op, tensors, index)))
            results.append(Tensor.holding(dtype, array, work))
            continue
        tensor = Tensor(dtype, shape, partial(_compute, op, tensors, index), steps, work)
        operands = (tensors[value].identity for value in op.operands)
        tensor.identity = index, op.mnemonic, *op.attributes.values(), *operands
        tensor._take = partial(take_from_result, op, tensors, shape)
        results.append(tensor)
    return results


def _stems_from_weight(value: Value) -> bool:
    constant = value.producer(Constant)
    return constant is not None and bool(constant.weight or constant.data.formula)


def _compute(op: Op, tensors: dict[Value, Tensor], index: int) -> Array:
    env = Env({value: tensor.load() for value, tensor in tensors.items()}, {})
    try:
        with np.errstate(all="ignore"):
            results = op.evaluate(env)
    except (ValueError, IndexError) as error:
        raise IRError(f"{op.mnemonic} fails on its constant operands: {error}") from error
    return results[index] if isinstance(results, tuple) else results


def _is_eager(size: int, steps: int, work: int) -> bool:
    is_costly = steps > _DEFERRED_STEPS or work > _DEFERRED_WORK_PER_ELEMENT * size
    return size <= _EAGER_ELEMENTS or is_costly


def _weight_name(op: Op) -> str:
    """A weight that is only rearranged is still the source's weight."""
    source = op.x.producer(Constant) if isinstance(op, Rearrangement) else None
    return source.weight if source else ""


def _fold_sizes(op: Op, type: TensorType) -> list[Op] | None:
    counts = (each.size for each in (type, *(value.type for value in op.operands)))
    if not all(dims.always_at_most(count, _MAX_SIZES) for count in counts):
        return None
    arrays = {value: sizes for value in op.operands if (sizes := known_sizes(value)) is not None}
    if len(arrays) != len(set(op.operands)):
        return None
    try:
        result = op.evaluate_sizes(Env(arrays, {}))
        if result is None or any(len(str(size)) > _MAX_SIZE_TEXT for size in np.ravel(result)):
            return None
        return [Sizes.holding(result, type.dtype)]
    except (dims.TooComplicatedError, OverflowError):
        return None
    except IndexError as error:
        raise IRError(f"{op.mnemonic} fails on its constant operands: {error}") from error
