"""What each pass changed."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterable, Iterator

from irgraph.dump.stages import Stage

_CONTEXT_LINES = 1


def diff_lines(stages: Iterable[Stage]) -> Iterator[str]:
    """A heading for each stage but the first, and a unified diff against the one before."""
    texts = ((stage.name, stage.printer().text().split("\n")) for stage in stages)
    for (_, before), (name, after) in itertools.pairwise(texts):
        if before == after:
            yield f"=== {name}: no change"
        else:
            yield f"=== {name}"
            diff = difflib.unified_diff(before, after, n=_CONTEXT_LINES, lineterm="")
            yield from itertools.islice(diff, 2, None)
