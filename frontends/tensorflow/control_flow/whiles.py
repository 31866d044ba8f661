"""Any loop, as a While."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.control_flow.branches import truth
from irgraph.frontends.tensorflow.control_flow.carrying import conform, paired, parts_of, rebuilt
from irgraph.frontends.tensorflow.control_flow.choices import Scout
from irgraph.frontends.tensorflow.control_flow.frames import SourceLoop
from irgraph.frontends.tensorflow.scopes.scope import Failed, Item, Scope, Steps, failures_among
from irgraph.ir.graph import Origin, Value
from irgraph.transform.builder import Builder, RegionBuilder
from irgraph.transform.control_flow import Loop, local_symbols


def run_as_while(
    scope: Scope, source: SourceLoop, given: Mapping[int, Item]
) -> Steps[dict[int, Item]]:
    """The last items of the variables."""
    running = yield from _test(scope, source, given, scope.b)
    if isinstance(running, Failed):
        return dict.fromkeys(given, running)
    if ops.constant_scalar(running) == 0:
        return dict(given)
    draft = _Draft(scope, source, given)
    has_scouted = False
    while True:
        turn = yield from draft.turn(scope.b.region("turn"))
        if turn.fails and not has_scouted:
            has_scouted = True
            while not (trial := (yield from draft.turn(Scout("turn", scope.b)))).fails:
                if draft.settle(trial):
                    break
        elif draft.settle(turn):
            break
    again = yield from _test(scope, source, turn.updated, turn.body)
    if isinstance(again, Failed):
        return dict.fromkeys(given, again)
    scope.b.origin = Origin(source.node.name, source.node.op)
    last = _rebuilt(scope, draft.initial, draft.loop.close(running, turn.body, again, turn.states))
    return {at: given[at] if at in turn.unchanged else item for at, item in last.items()}


class _Turn(NamedTuple):
    """One attempt at the body."""

    body: RegionBuilder
    initial: dict[int, Item]
    """The first items as this body needs them: a list in another form, or a failure."""
    updated: dict[int, Item]
    states: list[Value]
    unchanged: set[int]
    fails: bool


class _Draft:
    """What is known of a loop's variables so far.

    The body is built again whenever a variable turns out to fail, a list to need another form, or
    a size to vary. None of these is ever undone, so that comes to an end.
    """

    def __init__(self, scope: Scope, source: SourceLoop, given: Mapping[int, Item]) -> None:
        self._scope = scope
        self._source = source
        self.initial = {at: _carriable(scope, source, item) for at, item in given.items()}
        self.loop = Loop(scope.b, _parts(scope, self.initial.values()))

    def turn(self, body: RegionBuilder) -> Steps[_Turn]:
        scope, source = self._scope, self._source
        current = _rebuilt(scope, self.initial, self.loop.begin(body))
        inner = source.open(scope, source.body, current, body)
        sound = [at for at, item in current.items() if not isinstance(item, Failed)]
        updated = current | (yield from source.turn(inner, sound))
        scope.b.origin = body.origin = Origin(source.node.name, source.node.op)
        hidden = local_symbols(body) | self.loop.varying_symbols
        initial = dict(self.initial)
        states: list[Value] = []
        for at in sound:
            try:
                after = updated[at]
                is_lost = isinstance(after, Failed)
                initial[at] = after if is_lost else conform(scope, initial[at], after, hidden)
                if initial[at] is self.initial[at]:
                    updated[at] = conform(inner, after, current[at], hidden)
                    pairs = paired(parts_of(inner, current[at]), parts_of(inner, updated[at]))
                    states += (new for _, new in pairs)
            except UnsupportedError as error:
                initial[at] = scope.failure(source.node, str(error))
        unchanged = {at for at in sound if updated[at] is current[at]}
        fails = bool(failures_among(initial[at] for at in sound))
        return _Turn(body, initial, updated, states, unchanged, fails)

    def settle(self, turn: _Turn) -> bool:
        """Learn from an attempt, and say whether its body can stand."""
        if all(turn.initial[at] is item for at, item in self.initial.items()):
            return self.loop.settle(turn.states)
        self.initial = turn.initial
        self.loop = Loop(self._scope.b, _parts(self._scope, self.initial.values()))
        return False


def _test(
    scope: Scope, source: SourceLoop, items: Mapping[int, Item], b: Builder
) -> Steps[Value | Failed]:
    inner = source.open(scope, source.test, items, b)
    inner.names_values = b is not scope.b
    item = yield inner, source.condition
    return item if isinstance(item, Failed) else truth(b, inner.value(item))


def _carriable(scope: Scope, source: SourceLoop, item: Item) -> Item:
    try:
        _parts(scope, [item])
    except UnsupportedError as error:
        return scope.failure(source.node, str(error))
    return item


def _parts(scope: Scope, items: Iterable[Item]) -> list[Value]:
    sound = (item for item in items if not isinstance(item, Failed))
    return [part for item in sound for part in parts_of(scope, item)]


def _rebuilt(scope: Scope, forms: Mapping[int, Item], parts: Iterable[Value]) -> dict[int, Item]:
    values = iter(parts)
    return {
        at: form if isinstance(form, Failed) else rebuilt(scope, form, values)
        for at, form in forms.items()
    }
