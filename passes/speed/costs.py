"""Rough amounts of work, for choosing between two ways to compute one value."""

from irgraph import Value, ops
from irgraph.ir import dims

# Rewrites compare costs that grow alike with a free size, so any ordinary size will do.
_NOMINAL_SIZE = 224


def elements(value: Value) -> int:
    size = value.type.size
    count = dims.substitute(size, dict.fromkeys(dims.symbols(size), _NOMINAL_SIZE))
    assert isinstance(count, int)
    return count


def is_pointwise(op: ops.Conv | ops.Pool) -> bool:
    """Whether each output position reads one input position, counted from the first."""
    return set(op.kernel) == {1} and not is_padded(op)


def is_padded(op: ops.Sliding) -> bool:
    return any(pair != (0, 0) for pair in op.pads_for(op.spatial_shape))
