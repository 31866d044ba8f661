"""Which layer of the source belongs in which layer of the module.

The module's layers are taken in the order in which they ran. The candidates for one are the
source's layers that fit its shape and read from the partners of the layers that it reads from.
Parallel branches give several, which are ranked by how alike what follows them is. If none fits,
the layer may be several of them fused, in some order: one after another, or head by head.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import NamedTuple

from torch import nn

from irgraph.porting.modules.module_layers import ModuleSite
from irgraph.porting.modules.sites import Flow, Producer, Site
from irgraph.porting.modules.source_sites import SourceSite

_LOOKAHEAD = 12  # Layers; enough to reach the end of a branch.
_MOST_FUSED = 4
_MOST_FUSIBLE = 8


class Fork(NamedTuple):
    """A layer with several candidates."""

    site: ModuleSite
    taken: int
    width: int


class _Candidate(NamedTuple):
    """A layer of the source, or several whose outputs follow one another `turns` times over."""

    group: tuple[SourceSite, ...]
    turns: int = 1


@dataclass
class Pairing:
    sites: list[ModuleSite] = field(default_factory=list)
    """The module's layers, with each fused one cut into its parts."""
    partners: dict[ModuleSite, SourceSite] = field(default_factory=dict)
    forks: list[Fork] = field(default_factory=list)
    misplaced: list[ModuleSite] = field(default_factory=list)
    """The layers that have no partner at their place in the structure, but at most by shape."""
    placed: dict[Producer, Sequence[SourceSite]] = field(default_factory=dict)
    """For each of the others, its partner or those of its parts."""

    def producers_in_source(self, flow: Flow) -> frozenset[Producer]:
        return frozenset(p for each in flow.producers for p in self.placed.get(each, [each]))


class Matcher:
    def __init__(self, ours: Sequence[ModuleSite], theirs: Sequence[SourceSite]) -> None:
        self._ours, self._theirs = ours, theirs
        self._outlooks = _outlooks([*ours, *theirs])
        self._readers: dict[frozenset[Producer], list[SourceSite]] = defaultdict(list)
        for site in theirs:
            self._readers[site.feed.producers].append(site)

    def pair(self, choices: Mapping[Site, int]) -> Pairing:
        """`choices` says which candidate to take at a fork, if not the first."""
        pairing, free = Pairing(), set(self._theirs)
        partners: dict[ModuleSite, SourceSite] = {}
        for site in self._ours:
            readers = self._readers.get(pairing.producers_in_source(site.feed), ())
            candidates = self._candidates(site, [each for each in readers if each in free])
            if not candidates:
                pairing.sites.append(site)
                pairing.misplaced.append(site)
                continue
            taken = min(choices.get(site, 0), len(candidates) - 1)
            group, turns = candidates[taken]
            pairing.placed[site], sizes = group, [each.shape[0] for each in group]
            parts = site.parts(sizes, turns) if len(group) > 1 else [site]
            pairing.sites += parts
            partners.update(zip(parts, group, strict=True))
            free.difference_update(group)
            pairing.forks += [Fork(site, taken, len(candidates))] * (len(candidates) > 1)
        partners |= _by_shape(pairing.misplaced, [site for site in self._theirs if site in free])
        pairing.partners = {site: partners[site] for site in pairing.sites if site in partners}
        return pairing

    def _candidates(self, site: ModuleSite, readers: list[SourceSite]) -> list[_Candidate]:
        if fitting := list(filter(site.fits, readers)):
            fitting.sort(key=lambda other: self._likeness(site, other), reverse=True)
            return [_Candidate((each,)) for each in fitting]
        is_called_alone = not isinstance(site.module, nn.MultiheadAttention)
        fusible = list(filter(site.could_hold, readers))[:_MOST_FUSIBLE] if is_called_alone else []
        return [
            _Candidate(group, turns)
            for count in range(2, _MOST_FUSED + 1)
            for group in itertools.permutations(fusible, count)
            if sum(each.shape[0] for each in group) == site.shape[0]
            for turns in _turns(group)
        ]

    def _likeness(self, site: Site, other: Site) -> list[int]:
        pairs = zip(self._outlooks[site], self._outlooks[other], strict=True)
        return [sum(map(int.__eq__, left, right)) for left, right in pairs]


def _turns(group: Sequence[SourceSite]) -> list[int]:
    """Once. For the projections of an attention layer, also once a head and once an output."""
    common = math.gcd(*(each.shape[0] for each in group))
    heads = sorted({count for each in group for count in each.heads if common % count == 0})
    return list(dict.fromkeys([1, *heads, common])) if heads else [1]


def next_choices(forks: Sequence[Fork], until: ModuleSite | None) -> dict[Site, int] | None:
    """Like an odometer over the forks up to a layer, or over all. None when all have been tried."""
    suspects = [fork for fork in forks if until is None or fork.site.call <= until.call]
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


def _by_shape(ours: list[ModuleSite], theirs: list[SourceSite]) -> dict[ModuleSite, SourceSite]:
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
