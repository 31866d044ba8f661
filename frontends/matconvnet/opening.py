"""From a path to a graph, or to a description. Errors get the path here."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from irgraph.errors import UnsupportedError
from irgraph.formats.untrusted import damaged
from irgraph.frontends.common.errors import errors_at
from irgraph.frontends.matconvnet.layers import refusals
from irgraph.frontends.matconvnet.lifting import input_types, lift
from irgraph.frontends.matconvnet.mat5 import read_mat5
from irgraph.frontends.matconvnet.network import VARIABLES, Network, read_network
from irgraph.frontends.matconvnet.selection import select
from irgraph.ir.graph import Graph
from irgraph.ir.tensors import MappedFile, Tensor
from irgraph.options import LoadOptions
from irgraph.stages import ModelInfo

_HEADER_BYTES = 128


def load(path: Path, options: LoadOptions) -> Graph:
    with _opened(path, options) as (network, _):
        part = select(network, options)
        if refused := refusals(part.layers):
            heading = f"{path} has layers that irgraph cannot compile"
            raise UnsupportedError.listing(heading, refused)
        return lift(network, part, options, _name(path))


def describe(path: Path, options: LoadOptions) -> ModelInfo:
    with _opened(path, options) as (network, version):
        part = select(network, options)
        refused = refusals(part.layers)
        outputs = dict.fromkeys(part.outputs, "")
        if not refused:
            graph = lift(network, part, options, _name(path))
            outputs = dict(zip(outputs, (str(value.type) for value in graph.outputs), strict=True))
        weights = {name: data for layer in part.layers for name, data in layer.parameters}
        return ModelInfo(
            format=f"MatConvNet {network.wrapper}",
            written_by=version,
            inputs={name: str(type) for name, type in input_types(network, part, options).items()},
            outputs=outputs,
            parameter_count=sum(data.size for data in weights.values() if isinstance(data, Tensor)),
            unsupported=refused,
            metadata=network.metadata,
        )


def _name(path: Path) -> str:
    """The same in every locale, even if the file's name is not UTF-8."""
    return os.fsencode(path.stem).decode(errors="replace")


@contextmanager
def _opened(path: Path, options: LoadOptions) -> Iterator[tuple[Network, str]]:
    """The network, and the version of the file format."""
    options.allow_only(["inputs", "outputs"], "a MatConvNet model")
    file = MappedFile(path)
    with errors_at(path):
        if file.size < _HEADER_BYTES:
            raise damaged("it ends inside its header")
        if bytes(file.view(0, _HEADER_BYTES)).startswith(b"MATLAB 7.3"):
            from irgraph.frontends.matconvnet.mat73 import read_mat73

            yield read_network(read_mat73(file, VARIABLES)), "MAT v7.3"
        else:
            yield read_network(read_mat5(file, VARIABLES)), "MAT v5"
