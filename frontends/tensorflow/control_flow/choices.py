"""A choice that is made at run time, as an If. One among many branches is a tree of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from irgraph import ops
from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.control_flow.carrying import conform, paired, parts_of, rebuilt
from irgraph.frontends.tensorflow.model.nodes import TFNode
from irgraph.frontends.tensorflow.scopes.scope import Failed, Item, Scope, Steps, failures_among
from irgraph.ir.graph import Origin, Value
from irgraph.ir.types import DType
from irgraph.records import record
from irgraph.transform.builder import Builder, RegionBuilder
from irgraph.transform.control_flow import join_branches, local_symbols

Branch: TypeAlias = Callable[[Builder, int], Steps[list[Item]]]
"""Works out the results of the branch of this number, with this builder."""


class BranchBuilder(RegionBuilder):
    """Builds what may never run, so that a node whose operands do not fit only fails."""


class Scout(BranchBuilder):
    """Builds a loop's body only to learn how its variables change, and skips a branch that fails.

    Such a branch may guard what the first turn cannot do, like reading the element before.
    """

    def region(self, name: str) -> RegionBuilder:
        return Scout(name, self)


@record
class Choice:
    """`selector` is a boolean, or else the number of a branch; the last is also the default."""

    scope: Scope
    node: TFNode
    selector: Value
    branch: Branch

    def among(self, numbers: range, b: Builder) -> Steps[list[Item]]:
        """The results of whichever of these branches is taken."""
        if len(numbers) == 1:
            return (yield from self.branch(b, numbers[0]))
        middle = len(numbers) // 2
        kind = Scout if isinstance(b, Scout) else BranchBuilder
        bodies = kind("then", b), kind("else", b)
        later = yield from self.among(numbers[middle:], bodies[0])
        earlier = yield from self.among(numbers[:middle], bodies[1])
        for taken in (later, earlier) if isinstance(b, Scout) else ():
            if not failures_among(taken) and failures_among([*later, *earlier]):
                number = numbers[middle:] if taken is later else numbers[:middle]
                return (yield from self.among(number, b))
        b.origin = Origin(self.node.name, self.node.op)
        sides = [
            self.scope.inner(self.node, self.scope.function, self.scope.argument, body)
            for body in bodies
        ]
        hidden = local_symbols(*bodies)
        forms: list[Item] = []
        pairs: list[tuple[Value, Value]] = []
        for first, second in zip(later, earlier, strict=True):
            if failures := failures_among([first, second]):
                forms.append(self._failure(failures))
            elif first is second:
                forms.append(first)
            else:
                try:
                    first = conform(sides[0], first, second, hidden)
                    second = conform(sides[1], second, first, hidden)
                    pairs += paired(parts_of(sides[0], first), parts_of(sides[1], second))
                    forms.append(first)
                except UnsupportedError as error:
                    forms.append(self.scope.failure(self.node, str(error)))
        values = iter(join_branches(b, self._reaches(b, numbers[middle]), bodies, pairs))
        return [
            form if isinstance(form, Failed) or first is second else rebuilt(sides[0], form, values)
            for form, first, second in zip(forms, later, earlier, strict=True)
        ]

    def _reaches(self, b: Builder, number: int) -> Value:
        """Whether the chosen branch is this one or a later one."""
        selector = b.reshape(self.selector, ())
        if selector.dtype is DType.BOOL:
            return selector
        return b.binary(ops.Or, b.less(number - 1, selector), b.less(selector, 0))

    def _failure(self, causes: tuple[Failed, ...]) -> Failed:
        """A branch that cannot be compiled is often one for training, which a setting turns off."""
        name = self.selector.name
        is_input = self.selector.node is None and self.selector.graph is self.scope.walk.graph
        if is_input and self.selector.dtype is DType.BOOL:
            # One switch often has hundreds of readers, so it is the one that is named.
            hint = f"it chooses between branches; to drop one, bind it, as in --const {name}=false"
            return self.scope.failure(TFNode(name, "input"), hint, causes)
        return Failed(causes)
