"""Finding the runs of layers that a model repeats, and making each a nested model.

This only decides how the code is cut into classes. Any cut computes the same.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from irgraph import ops
from irgraph.backends.common.names import Namespace
from irgraph.backends.pytorch import names
from irgraph.backends.pytorch.layers import torch_layer
from irgraph.ir.graph import Graph, Node, Origin, Value

_LONGEST_BRANCH = 64
"""In nodes. What is read further on, as by a U-Net's decoder, does not hold a block together."""
_FINISHING = (ops.Unary, ops.BatchNorm, ops.LayerNorm, ops.GroupNorm, ops.ScaleBias, ops.PRelu)


@dataclass(frozen=True)
class _Run:
    """Consecutive nodes of one model. The first has an origin, unless it starts the graph."""

    nodes: tuple[Node, ...]

    @property
    def scope(self) -> tuple[str, ...]:
        return self.origins[0].scope if self.origins else ()

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            yield from (inner for region in node.op.regions for inner in region.walk())

    @cached_property
    def origins(self) -> list[Origin]:
        computing = (node for node in self.walk() if not isinstance(node.op, ops.Constant))
        return list(dict.fromkeys(node.origin for node in computing if node.origin))

    @cached_property
    def prefix(self) -> str:
        """The numbered start that its layers' names share, as in "block_13", or ""."""
        words = (names.layer_name(origin).split("_")[:-1] for origin in self.origins)
        shared = itertools.takewhile(lambda each: len(set(each)) == 1, zip(*words, strict=False))
        numbered = re.match(r".*\d[^_]*", "_".join(each[0] for each in shared))
        return numbered[0] if numbered else ""

    @cached_property
    def structure(self) -> Hashable:
        """Equal for runs that differ only in names and numbers."""
        places = {value: at for at, node in enumerate(self.nodes) for value in node.results}
        layers = {origin: at for at, origin in enumerate(self.origins)}
        return len(layers), *(
            (_kind(node), node.origin and layers[node.origin], *map(places.get, node.op.operands))
            for node in self.nodes
        )


def with_blocks(original: Graph) -> Graph:
    """A copy in which the layers of each repeated run have a scope, and names, of their own."""
    graph = original.copy()
    nodes = [node for node in graph if not isinstance(node.op, ops.Constant)]
    runs = _joined_by_habit(_joined_by_name(_shortest_runs(nodes), len(nodes)))
    models = _joined(runs, [True] * len(runs))
    nested = _repeated([model for model in models if model.scope])
    for model, pattern in nested:
        _move(model, model.scope, pattern)
    done = {model.scope for model, _ in nested}
    scopes = Namespace({name for run in runs for name in run.scope}, first=2)
    blocks = _repeated([run for run in runs if run.scope not in done])
    for number, (run, pattern) in enumerate(blocks, start=1):
        _move(run, (*run.scope, scopes.claim(run.prefix or f"block_{number}")), pattern)
    return graph


def _repeated(runs: Sequence[_Run]) -> list[tuple[_Run, _Run]]:
    """The runs that are worth a class, each with the first of its kind."""
    alike: dict[Hashable, list[_Run]] = defaultdict(list)
    for run in runs:
        if len(run.origins) > 1 and sum(bool(torch_layer(node.op)) for node in run.walk()) > 1:
            alike[run.structure].append(run)
    return [(run, alike[run.structure][0]) for run in runs if len(alike[run.structure]) > 1]


def _move(run: _Run, scope: tuple[str, ...], pattern: _Run) -> None:
    aliases = zip(run.origins, _local_names(pattern), strict=True)
    moved = {old: names.Aliased(old.name, old.kind, scope, alias) for old, alias in aliases}
    for node in run.walk():
        node.origin = moved.get(node.origin, node.origin) if node.origin else None


def _kind(node: Node) -> Hashable:
    """A depthwise and a pointwise convolution are other layers to a reader."""
    op = node.op
    if not isinstance(op, ops.Conv):
        return op.mnemonic
    return op.groups > 1, set(op.kernel) == {1}


def _shortest_runs(nodes: Sequence[Node]) -> list[_Run]:
    """Cut between layers, wherever at most one tensor passes."""
    places = {node: at for at, node in enumerate(nodes)}
    passing: set[Value] = set()
    last_reads: dict[int, list[Value]] = defaultdict(list)
    runs: list[list[Node]] = []
    layer: Origin | None = None
    for at, node in enumerate(nodes):
        may_cut = node.origin not in (None, layer) and len(passing) < 2 and not _continues(node)
        if not runs or may_cut or (node.origin and layer and node.origin.scope != layer.scope):
            runs.append([])
        runs[-1].append(node)
        layer = node.origin or layer
        for value in (*node.results, *(v for v in node.op.operands if v.node is None)):
            reads = (places.get(user, 0) for user in value.users)
            last = max((read for read in reads if read <= at + _LONGEST_BRANCH), default=0)
            if value.dtype.is_float and last > at:
                passing.add(value)
                last_reads[last].append(value)
        passing.difference_update(last_reads[at])
    return [_Run(tuple(run)) for run in runs]


def _continues(node: Node) -> bool:
    """A normalisation or an activation goes with the layer before it, and a pad with the next."""
    for x in node.op.operands[:1]:
        is_alone = x.node is not None and x.user_count == 1
        return is_alone and (isinstance(node.op, _FINISHING) or bool(x.producer(ops.Pad)))
    return False


def _joined(runs: Sequence[_Run], joins: Sequence[bool]) -> list[_Run]:
    """`joins` says for each run but the last whether the next belongs to it."""
    groups: list[list[Node]] = []
    for at, run in enumerate(runs):
        if not (at and joins[at - 1] and run.scope == runs[at - 1].scope):
            groups.append([])
        groups[-1] += run.nodes
    return [_Run(tuple(group)) for group in groups]


def _joined_by_name(runs: list[_Run], total: int) -> list[_Run]:
    """A prefix that most of the model has is its name, not a block's."""
    sizes = Counter(run.prefix for run in runs for _ in run.nodes)
    naming = {prefix for prefix, size in sizes.items() if prefix and 2 * size <= total}
    pairs = itertools.pairwise(runs)
    return _joined(runs, [a.prefix == b.prefix and a.prefix in naming for a, b in pairs])


def _joined_by_habit(runs: list[_Run]) -> list[_Run]:
    """Join the runs that never come apart, such as attention and the dense layers after it."""
    counts = Counter(run.structure for run in runs)
    pairs = list(itertools.pairwise(run.structure for run in runs))
    together = Counter(pairs)
    return _joined(runs, [1 < together[a, b] == counts[a] == counts[b] for a, b in pairs])


def _local_names(run: _Run) -> list[str]:
    """The layers' names without what tells this run from the others."""
    namespace = names.namespace()

    def local(name: str) -> str:
        if not run.prefix:
            return re.sub(r"_\d+$", "", name)
        return re.sub(r"^(\d+)_(.+)", r"\2_\1", name[len(run.prefix) + 1 :])

    return [namespace.claim(names.identifier(local(names.layer_name(o)))) for o in run.origins]
