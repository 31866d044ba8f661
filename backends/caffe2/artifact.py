"""A compiled Caffe2 model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from irgraph.backends.caffe2 import schema
from irgraph.formats.protobuf_writer import Message
from irgraph.ir.types import Array
from irgraph.output import staged_files
from irgraph.stages import Artifact


class Caffe2Artifact(Artifact):
    """The two nets that `workspace.Predictor` takes."""

    def __init__(self, init_net: Message, predict_net: Message, *, needs_ideep: bool) -> None:
        self._init_net = init_net
        self._predict_net = predict_net
        self._needs_ideep = needs_ideep

    @cached_property
    def init_net(self) -> Any:
        """The `NetDef` that fills the weights. It is a copy: `save` and `run` see no edits."""
        return schema.SCHEMA.message_class("NetDef").FromString(bytes(self._init_net))

    @cached_property
    def predict_net(self) -> Any:
        """The `NetDef` that computes the outputs. It is a copy, like `init_net`."""
        return schema.SCHEMA.message_class("NetDef").FromString(bytes(self._predict_net))

    def save(self, path: Path) -> None:
        with staged_files(path) as folder:
            self._init_net.write(folder / "init_net.pb")
            self._predict_net.write(folder / "predict_net.pb")

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        from irgraph.backends.caffe2.runtime import builds, client

        command = builds.interpreter(builds.IDEEP if self._needs_ideep else builds.STANDARD)
        return client.shared_worker(command).run(self._init_net, self._predict_net, inputs)
