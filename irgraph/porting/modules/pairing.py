"""Which layer of the source belongs in which layer of the module.

The module's layers are taken in the order in which they ran. The candidates for one are the
source's layers that fit its shape and read from the partners of the layers that it reads from.
Parallel branches give several, which are ranked by how alike what follows them is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Generic, NamedTuple, TypeVar

from irgraph.porting.modules.sites import Producer, Site

_LOOKAHEAD = 12  # Layers; enough to reach the end of a branch.

Ours = TypeVar("Ours", bound=Site)
Theirs = TypeVar("Theirs", bound=Site)


class Fork(NamedTuple):
    """A layer with several candidates."""

    site: Site
    taken: int
    width: int


@dataclass(frozen=True)
class Pairing(Generic[Ours, Theirs]):
    partners: dict[Ours, Theirs]
    forks: list[Fork]
    misplaced: list[Ours]
    """The layers that have no partner at their place in the structure, but at most by shape."""


class Matcher(Generic[Ours, Theirs]):
    def __init__(self, ours: Sequence[Ours], theirs: Sequence[Theirs]) -> None:
        self._ours, self._theirs = ours, theirs
        self._outlooks = _outlooks([*ours, *theirs])
        self._readers: dict[frozenset[Producer], list[Theirs]] = defaultdict(list)
        for site in theirs:
            self._readers[site.feed.producers].append(site)

    def pair(self, choices: Mapping[Site, int]) -> Pairing[Ours, Theirs]:
        """`choices` says which candidate to take at a fork, if not the first."""
        partners: dict[Ours, Theirs] = {}
        known: dict[Producer, Producer] = {}
        free, forks = set(self._theirs), []
        for site in self._ours:
            producers = frozenset(known.get(each, each) for each in site.feed.producers)
            candidates = [s for s in self._readers.get(producers, ()) if s in free and s.fits(site)]
            candidates.sort(key=lambda other: self._likeness(site, other), reverse=True)
            if candidates:
                taken = min(choices.get(site, 0), len(candidates) - 1)
                known[site] = partners[site] = candidates[taken]
                free.remove(candidates[taken])
                forks += [Fork(site, taken, len(candidates))] * (len(candidates) > 1)
        misplaced = [site for site in self._ours if site not in partners]
        partners |= _by_shape(misplaced, [site for site in self._theirs if site in free])
        return Pairing({s: partners[s] for s in self._ours if s in partners}, forks, misplaced)

    def _likeness(self, site: Site, other: Site) -> list[int]:
        pairs = zip(self._outlooks[site], self._outlooks[other], strict=True)
        return [sum(map(int.__eq__, left, right)) for left, right in pairs]


def next_choices(forks: Sequence[Fork], before: Callable[[Site], bool]) -> dict[Site, int] | None:
    """Like an odometer over the forks that `before` accepts. None when all have been tried."""
    suspects = [fork for fork in forks if before(fork.site)]
    while suspects:
        last = suspects.pop()
        if last.taken + 1 < last.width:
            return {fork.site: fork.taken for fork in suspects} | {last.site: last.taken + 1}
    return None


def _outlooks(sites: Sequence[Site]) -> dict[Site, tuple[list[int], ...]]:
    """For each distance, a number for what lies that far ahead: by shapes, and in detail."""
    readers: dict[Site, list[Site]] = defaultdict(list)
    for site in sites:
        for producer in site.feed.sites:
            readers[producer].append(site)

    def colours(describe: Callable[[Site], object]) -> dict[Site, list[int]]:
        palette: dict[object, int] = {}
        found = {site: [palette.setdefault(describe(site), len(palette))] for site in sites}
        for step in range(_LOOKAHEAD):
            for site in sites:
                ahead = found[site][step], *sorted(found[each][step] for each in readers[site])
                found[site].append(palette.setdefault(ahead, len(palette)))
        return found

    def detail(site: Site) -> object:
        settings = (site.settings.get(name) for name in ("stride", "dilation", "reverse"))
        return site.key, frozenset(site.marks), *settings

    views = colours(lambda site: site.key), colours(detail)
    return {site: tuple(view[site] for view in views) for site in sites}


def _by_shape(ours: list[Ours], theirs: list[Theirs]) -> dict[Ours, Theirs]:
    """Where the structures differ: line the rest up in order, then take whatever fits."""
    left, right = ([site.key for site in sites] for sites in (ours, theirs))
    blocks = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
    aligned = ((ours[a + i], theirs[b + i]) for a, b, size in blocks for i in range(size))
    partners = {site: other for site, other in aligned if site.fits(other)}
    free = dict.fromkeys(theirs)
    for other in partners.values():
        del free[other]
    for site in ours:
        if site not in partners and (fitting := next(filter(site.fits, free), None)):
            partners[site] = fitting
            del free[fitting]
    return partners
