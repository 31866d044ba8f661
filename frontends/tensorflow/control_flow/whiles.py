"""Any loop, as a While."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.control_flow.branches import truth
from irgraph.frontends.tensorflow.control_flow.carrying import conform, paired, parts_of, rebuilt
from irgraph.frontends.tensorflow.control_flow.frames import SourceLoop
from irgraph.frontends.tensorflow.scopes.scope import Failed, Item, Scope, Steps
from irgraph.ir.graph import Origin, Value
from irgraph.transform.builder import Builder
from irgraph.transform.control_flow import Loop, local_symbols


def run_as_while(
    scope: Scope, source: SourceLoop, given: Mapping[int, Item]
) -> Steps[dict[int, Item]]:
    """The last items of the variables.

    The body is built again whenever a variable turns out to fail, a list to need another form, or
    a size to vary. None of these is ever undone, so that comes to an end.
    """
    running = yield from _test(scope, source, given, scope.b)
    if isinstance(running, Failed):
        return dict.fromkeys(given, running)
    if ops.constant_scalar(running) == 0:
        return dict(given)
    initial = {at: _carriable(scope, source, item) for at, item in given.items()}
    loop = Loop(scope.b, _parts(scope, initial.values()))
    while True:
        body, states = loop.begin()
        current = _rebuilt(scope, initial, states)
        inner = source.open(scope, source.body, current, body)
        updated = yield from source.turn(inner, list(current))
        scope.b.origin = body.origin = Origin(source.node.name, source.node.op)
        hidden = local_symbols(body) | loop.varying_symbols
        revised = {}
        for at, first in initial.items():
            try:
                revised[at] = _revised(scope, first, updated[at], hidden)
                if revised[at] is first and not isinstance(first, Failed):
                    updated[at] = conform(inner, updated[at], current[at], hidden)
                    paired(parts_of(inner, current[at]), parts_of(inner, updated[at]))
            except UnsupportedError as error:
                revised[at] = scope.failure(source.node, str(error))
        results = (updated[at] for at, first in initial.items() if not isinstance(first, Failed))
        if any(revised[at] is not first for at, first in initial.items()):
            initial = revised
            loop = Loop(scope.b, _parts(scope, initial.values()))
        elif loop.settle(next_states := _parts(inner, results)):
            break
    failed = {at: item for at, item in initial.items() if isinstance(item, Failed)}
    again = yield from _test(scope, source, updated | failed, body)
    if isinstance(again, Failed):
        return dict.fromkeys(given, again)
    scope.b.origin = Origin(source.node.name, source.node.op)
    last = _rebuilt(scope, initial, loop.close(running, body, again, next_states))
    return {at: given[at] if updated[at] is current[at] else item for at, item in last.items()}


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


def _revised(scope: Scope, first: Item, updated: Item, hidden: set[str]) -> Item:
    """A variable's first item, in the light of what the body makes of it."""
    if isinstance(first, Failed):
        return first
    return updated if isinstance(updated, Failed) else conform(scope, first, updated, hidden)


def _parts(scope: Scope, items: Iterable[Item]) -> list[Value]:
    sound = (item for item in items if not isinstance(item, Failed))
    return [part for item in sound for part in parts_of(scope, item)]


def _rebuilt(scope: Scope, forms: Mapping[int, Item], parts: Iterable[Value]) -> dict[int, Item]:
    values = iter(parts)
    return {
        at: form if isinstance(form, Failed) else rebuilt(scope, form, values)
        for at, form in forms.items()
    }
