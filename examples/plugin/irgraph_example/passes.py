"""A rule that finds Snake where a model spells it out."""

from irgraph import Rewriter, Value, ops, rule
from irgraph_example.snake import Snake


@rule
def recognise_snake(op: ops.Add, b: Rewriter) -> Value | None:
    """Turn x + sin(x) * sin(x) into one Snake."""
    for x, other in ((op.x, op.y), (op.y, op.x)):
        square = other.sole_producer(ops.Mul)
        wave = square.x.producer(ops.Sin) if square and square.x is square.y else None
        if wave and wave.x is x:
            return b.emit(Snake(x))
    return None
