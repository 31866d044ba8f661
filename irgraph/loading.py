"""From whatever the user calls a model to a lifted graph."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from irgraph.errors import IRError, ModelError
from irgraph.ir.graph import Graph
from irgraph.ir.verifier import check_graph
from irgraph.options import LoadKeywords, LoadOptions
from irgraph.plugins import Plugin, load_plugins
from irgraph.registry import FRONTENDS
from irgraph.stages import Frontend, ModelInfo
from irgraph.transform.labelling import label_operands


@dataclass(frozen=True)
class Source:
    """A model, the frontend that reads it, and the part of it that the user wants."""

    model: Any
    frontend: Frontend
    options: LoadOptions
    files: tuple[Path, ...]
    """The files and folders that no output may replace."""

    @classmethod
    def open(
        cls, model: object, plugins: Plugin | Iterable[Plugin], keywords: LoadKeywords
    ) -> Source:
        options = LoadOptions.parse(keywords)
        load_plugins(plugins)
        if isinstance(model, str | os.PathLike):
            model = Path(model)
        for name in FRONTENDS.names():
            frontend = FRONTENDS[name]()
            if frontend.recognises(model):
                given = [path for path in (model, options.weights) if isinstance(path, Path)]
                files = (file for path in given for file in (path, *frontend.files(path)))
                return cls(model, frontend, options, tuple(map(Path.absolute, files)))
        from irgraph.formats.unknown_files import explain_unrecognised

        raise ModelError(explain_unrecognised(model))

    def lift(self) -> Graph:
        graph = self.frontend.load(self.model, self.options)
        try:
            check_graph(graph)
        except IRError as error:
            raise ModelError(f"the model is malformed: {error}; please report this") from error
        # The user's inputs come first, under names that the frontend may have completed.
        for name, value in zip(self.options.inputs, graph.inputs, strict=False):
            if (dtype := self.options.input_dtypes.get(name, value.dtype)) is not value.dtype:
                raise ModelError(
                    f"input {name} has the dtype {value.dtype.value}, not {dtype.value}; "
                    "leave the dtype out, or name the one that it has"
                )
        label_operands(graph)
        return graph


def load(
    model: object, *, plugins: Plugin | Iterable[Plugin] = (), **options: Unpack[LoadKeywords]
) -> Graph:
    """The IR of a model as its frontend lifts it, before any pass."""
    return Source.open(model, plugins, options).lift()


def inspect(
    model: object, *, plugins: Plugin | Iterable[Plugin] = (), **options: Unpack[LoadKeywords]
) -> ModelInfo:
    """What wrote a model, what goes in and comes out, and what in it is unsupported."""
    source = Source.open(model, plugins, options)
    return source.frontend.describe(source.model, source.options)
