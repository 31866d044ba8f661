"""Which box of one stage stands for which box of the next, or of the one before."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from irgraph.dump.drawing import Box
from irgraph.ir.graph import Node, Origin
from irgraph.text.printer import Printer


class Identity(NamedTuple):
    """What a box is known by once a later pass has changed the graph."""

    kind: str
    label: str
    """Its result in the text form. A replacement inherits the name of what it replaces."""
    origin: Origin | None
    node: Node | None
    sources: tuple[int, ...]

    @classmethod
    def of(cls, box: Box, printer: Printer) -> Identity:
        sources = tuple(source for source, _ in box.edges)
        if box.node is None:
            return cls(box.kind, f"{box.kind} {box.title}", None, None, sources)
        return cls(box.kind, printer.label(box.node.result), box.node.origin, box.node, sources)


def counterparts(boxes: Sequence[Identity], others: Sequence[Identity]) -> list[int]:
    """For each box, the place in `others` of itself, or else of the box that does its work.

    The place is -1 only if nothing that the box is connected to is left.
    """
    found: dict[int, int] = {}
    _pair(boxes, others, found, lambda box: (box.kind, box.label))
    _pair(boxes, others, found, lambda box: box.origin and (box.kind, box.origin))
    by_label = {box.label: at for at, box in enumerate(others)}
    by_origin = {box.origin: at for at, box in enumerate(others) if box.origin}
    for at, box in enumerate(boxes):
        if box.label in by_label:
            found.setdefault(at, by_label[box.label])
        elif box.origin and box.origin in by_origin:
            found.setdefault(at, by_origin[box.origin])
    _follow_edges(boxes, others, found)
    return [found.get(at, -1) for at in range(len(boxes))]


def _pair(
    boxes: Sequence[Identity],
    others: Sequence[Identity],
    found: dict[int, int],
    key: Callable[[Identity], Hashable],
) -> None:
    """Pair the boxes that are still single and have equal keys, in their order."""
    taken = set(found.values())
    single: dict[Hashable, deque[int]] = defaultdict(deque)
    for at, box in enumerate(others):
        if at not in taken and key(box):
            single[key(box)].append(at)
    for at, box in enumerate(boxes):
        if at not in found and single[key(box)]:
            found[at] = single[key(box)].popleft()


def _follow_edges(
    boxes: Sequence[Identity], others: Sequence[Identity], found: dict[int, int]
) -> None:
    """A box that left no trace went into a reader that was rebuilt, or else it did nothing."""
    untouched = {box.node for box in boxes}

    def inherit_from_readers(accepts: Callable[[Identity], bool]) -> None:
        for at in reversed(range(len(boxes))):
            if at in found and accepts(others[found[at]]):
                for source in boxes[at].sources:
                    found.setdefault(source, found[at])

    inherit_from_readers(lambda heir: heir.node not in untouched)
    for at, box in enumerate(boxes):
        if known := [source for source in box.sources if source in found]:
            found.setdefault(at, found[known[0]])
    inherit_from_readers(lambda heir: True)
