"""The generated code and its weights."""

from __future__ import annotations

import json
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from irgraph.backends.pytorch.source import CODE_FILE, STATE_FILE, WEIGHTS_FILE
from irgraph.dependencies import require
from irgraph.errors import OutputError, RunError
from irgraph.formats.safetensors import write_safetensors
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array
from irgraph.output import staged_files
from irgraph.stages import Artifact

_SIGNATURE = ", converted by irgraph."
_SEAL = "# Once this file is edited, irgraph does not replace it. Checksum: "


def _sealed(code: str) -> str:
    return f"{code}\n\n{_SEAL}{zlib.crc32(code.encode()):08x}\n"


def _require_untouched(file: Path) -> None:
    """Earlier releases wrote no checksum, so a file without one counts as unedited."""
    code = file.read_text("utf-8", errors="replace") if file.is_file() else ""
    if code.strip() and _SIGNATURE not in code[:200]:
        raise OutputError(f"{file} was not written by irgraph; move it, or choose another output")
    if _SEAL in code and code != _sealed(code.rpartition(f"\n\n{_SEAL}")[0]):
        raise OutputError(f"{file} has been edited; move it, or choose another output")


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
        self.code = _sealed(code)
        self.weights = weights
        self._metadata = {"metadata": json.dumps(metadata)} if metadata else {}

    def save(self, path: Path) -> None:
        with staged_files(path) as folder:
            _require_untouched(path / CODE_FILE)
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
