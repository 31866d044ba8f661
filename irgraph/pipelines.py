"""A list of passes that can be printed, edited and run."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from irgraph.errors import IRError, IRGraphError, PassError, UsageError, exception_text, shown
from irgraph.ir.graph import Graph
from irgraph.ir.op import is_built_in
from irgraph.ir.verifier import check_graph
from irgraph.registry import PASSES
from irgraph.transform.rewriting import Pass

_ITEM = re.compile(r"(?P<name>[^{}]+)(?:\{(?P<options>.*)\})?")
_INSERTION = re.compile(r"\+(?P<item>.+?)(?::(?P<side>before|after)=(?P<anchor>[^{}]+))?")
_TOP_LEVEL_COMMA = re.compile(r",(?![^{}]*\})")

# A pass that is added without a place runs where the graph is optimised, but not yet lowered.
_DEFAULT_ANCHOR = "assign-layout"


class Pipeline:
    """An immutable sequence of passes. Iterating gives their names; edits give a new pipeline.

    A pass is given as an object, as a name, or as "name{option=value,...}". Where a name occurs
    twice, `insert` and `until` mean the first, and `without` means all.
    """

    def __init__(self, passes: Iterable[Pass | str] = ()) -> None:
        self.passes: tuple[Pass, ...] = ()
        self.passes = tuple(map(self._resolve, passes))

    def insert(self, item: Pass | str, *, before: str = "", after: str = "") -> Pipeline:
        if before and after:
            raise UsageError("a pass goes either before or after another")
        if before or after:
            at = self.index(before) if before else self.index(after) + 1
        else:
            at = self.index(_DEFAULT_ANCHOR) if _DEFAULT_ANCHOR in self else len(self)
        return Pipeline([*self.passes[:at], self._resolve(item), *self.passes[at:]])

    def without(self, *names: str) -> Pipeline:
        for name in names:
            self.index(name)
        return Pipeline(each for each in self.passes if each.name not in names)

    def until(self, name: str) -> Pipeline:
        """The passes up to and including `name`."""
        return Pipeline(self.passes[: self.index(name) + 1])

    def edited(self, spec: str | Iterable[Pass | str]) -> Pipeline:
        """Apply a `--passes` list.

        "a,b" replaces the pipeline. "+a", "+a:before=b", "+a:after=b" and "-a" edit it.
        """
        if isinstance(spec, Pipeline):
            return spec
        items = _split(spec) if isinstance(spec, str) else list(spec)
        edits = [item for item in items if isinstance(item, str) and item.startswith(("+", "-"))]
        if not edits:
            return Pipeline(map(self._resolve, items))
        if len(edits) != len(items):
            raise UsageError("list either the whole pipeline, or only edits that start with + or -")
        result = self
        for edit in edits:
            if insertion := _INSERTION.fullmatch(edit):
                place = {insertion["side"]: insertion["anchor"]} if insertion["side"] else {}
                result = result.insert(self._resolve(insertion["item"]), **place)
            else:
                result = result.without(edit[1:])
        return result

    def index(self, name: str) -> int:
        if name not in self:
            raise UsageError(f"the pipeline has no pass {shown(name)}; it is {self}")
        return list(self).index(name)

    def run(self, graph: Graph) -> None:
        """Change the graph in place."""
        for each in self.passes:
            run_pass(each, graph)

    def _resolve(self, item: Pass | str) -> Pass:
        """A name means the pass as this pipeline has set it up, or else the registered one."""
        if isinstance(item, Pass):
            return item
        if not isinstance(item, str) or not (parts := _ITEM.fullmatch(item.strip())):
            raise UsageError(f"{shown(item)} is neither a pass nor the name of one")
        name, options = parts["name"], dict(map(_parse_option, _split(parts["options"] or "")))
        found: Any = self.passes[self.index(name)] if name in self else PASSES[name]
        try:
            if not isinstance(found, Pass):
                found = found(**options)
            elif options:
                found = dataclasses.replace(found, **options)  # type: ignore[type-var]
        except TypeError as error:
            raise UsageError(
                f"pass {name} cannot be set up with {shown(options)}: {error}; "
                "`irgraph passes` lists its options"
            ) from None
        resolved: Pass = found
        return resolved

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in self.passes)

    def __len__(self) -> int:
        return len(self.passes)

    def __str__(self) -> str:
        return ",".join(self)

    def __repr__(self) -> str:
        return f"Pipeline({list(self)})"


def run_pass(stage: Pass, graph: Graph, *, check: bool = False) -> None:
    """Run one pass, and blame it by name for what goes wrong.

    The graph is checked afterwards if the pass is not built in, or on request.
    """
    try:
        stage.run(graph)
        if check or not is_built_in(stage):
            check_graph(graph)
    except (IRError, PassError) as error:
        raise PassError(f"pass {stage.name}: {error}") from error
    except IRGraphError:
        raise
    except Exception as error:
        raise PassError(f"pass {stage.name} raised {exception_text(error)}") from error


def _split(text: str) -> list[str]:
    return [item.strip() for item in _TOP_LEVEL_COMMA.split(text) if item.strip()]


def _parse_option(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name.replace("-", "_"), json.loads(value)
    except ValueError:
        return name.replace("-", "_"), value
