"""The generated code and its weights."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from irgraph.backends.pytorch.source import CODE_FILE, STATE_FILE, WEIGHTS_FILE
from irgraph.dependencies import require
from irgraph.errors import OutputError, RunError
from irgraph.formats.safetensors import write_safetensors
from irgraph.formats.untrusted import read_head
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array
from irgraph.output import staged_files
from irgraph.stages import Artifact

_SIGNATURE = b", converted by irgraph."


class PyTorchArtifact(Artifact):
    """`code` is the text of model.py, and `weights` holds its tensors by `state_dict` name."""

    def __init__(
        self,
        code: str,
        weights: Mapping[str, Tensor],
        metadata: Mapping[str, Any],
        initial_state: Sequence[Tensor] = (),
    ) -> None:
        self._state = {str(index): tensor for index, tensor in enumerate(initial_state)}
        self.code = code
        self.weights = weights
        self._metadata = {"metadata": json.dumps(metadata)} if metadata else {}

    def save(self, path: Path) -> None:
        code = read_head(path / CODE_FILE, 200)
        if code.strip() and _SIGNATURE not in code:
            raise OutputError(
                f"{path / CODE_FILE} was not written by irgraph; move it, or choose another output"
            )
        with staged_files(path) as folder:
            (folder / CODE_FILE).write_bytes(self.code.encode())
            write_safetensors(folder / WEIGHTS_FILE, self.weights, self._metadata)
            if self._state:
                write_safetensors(folder / STATE_FILE, self._state, {})

    def load(self) -> Any:
        """A new `torch.nn.Module` in eval mode, as the saved `model.load()` gives it."""
        torch = require("torch", "running a PyTorch model")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self.save(Path(folder))
            names: dict[str, Any] = {"__name__": "model", "__file__": f"{folder}/{CODE_FILE}"}
            exec(compile(self.code, CODE_FILE, "exec", dont_inherit=True), names)
            # Layers draw initial weights, which should not disturb the caller's random numbers.
            with torch.random.fork_rng(devices=[]):
                return names["load"]()

    @cached_property
    def _module(self) -> Any:
        return self.load()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        module = self._module
        import torch

        try:
            with torch.no_grad():
                outputs = module(*(torch.from_numpy(np.array(x, order="C")) for x in inputs))
        except (RuntimeError, IndexError, ValueError) as error:
            raise RunError(f"PyTorch fails on these inputs: {error}") from error
        tensors = outputs if isinstance(outputs, tuple) else (outputs,)
        return [np.array(tensor.detach().numpy(), order="C") for tensor in tensors]
