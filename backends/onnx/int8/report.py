"""What quantising a model did, and what it cost."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from irgraph.errors import printable
from irgraph.ir.types import Array

_LISTED = 5
_MODES = {"static": "static", "dynamic": "dynamic", "weights": "with only their weights rounded"}
_EXACT_DB = 200.0


@dataclass(frozen=True)
class OutputLoss:
    """One output against that of the float32 model, over the samples."""

    name: str
    error: float
    """The largest, as a share of the largest magnitude. For integers, the share that differ."""
    snr: float | None
    """The signal-to-noise ratio in dB, for floats."""
    agreement: float | None
    """The share of samples with the same top class, for a vector of scores."""

    def __str__(self) -> str:
        if self.snr is None:
            return f"output {self.name}: {self.error:.1%} of the elements differ"
        text = f"output {self.name}: signal-to-noise {self.snr:.1f} dB, error {self.error:.1e}"
        return text if self.agreement is None else f"{text}, same top class {self.agreement:.1%}"


@dataclass(frozen=True)
class LayerLoss:
    """A layer that rounds something."""

    name: str
    snr: float
    """An estimate in dB, for its own rounding alone, where the next layer reads it."""


@dataclass(frozen=True)
class QuantizationReport:
    """`result.quantization`. Printing it gives the summary that the command line shows."""

    samples: int
    measured: int
    """How many of the samples `outputs` rests on."""
    layers: Mapping[str, int]
    """How many layers with weights are "static", "dynamic", "weights" only, and "float"."""
    outputs: Sequence[OutputLoss]
    harmful: Sequence[LayerLoss]
    """The worst first."""
    kept_float: Sequence[str]
    """The layers that went back to float to meet `max_error`."""
    max_error: float | None
    float_bytes: int
    int8_bytes: int

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> QuantizationReport:
        outputs = tuple(OutputLoss(**each) for each in fields["outputs"])
        harmful = tuple(LayerLoss(**each) for each in fields["harmful"])
        parts: dict[str, Any] = {**fields, "outputs": outputs, "harmful": harmful}
        return cls(**parts)

    @property
    def error(self) -> float:
        """The largest of the outputs'."""
        return max((output.error for output in self.outputs), default=0.0)

    def __str__(self) -> str:
        counts = [f"{self.layers[key]} {text}" for key, text in _MODES.items() if self.layers[key]]
        summary = ", ".join(counts) or "none is quantised"
        lines = [
            f"int8 layers: {summary}; {self.layers['float']} in float",
            f"weights: {_size(self.int8_bytes)}, from {_size(self.float_bytes)}",
        ]
        if not self.samples:
            lines.append(
                "no calibration data, so only dense, LSTM and embedding layers are quantised, "
                "dynamically, and the loss is not measured; give --calibration"
            )
        elif self.measured:
            lines += [f"against float32, on {self.measured} of {self.samples} calibration samples:"]
            lines += [f"  {output}" for output in self.outputs]
        if self.harmful:
            lines.append("most harmful layers, by their estimated signal-to-noise:")
            lines += [f"  {layer.snr:5.1f} dB  {layer.name}" for layer in self.harmful[:_LISTED]]
        if self.kept_float:
            names = ", ".join(self.kept_float)
            lines.append(f"back in float for an error of at most {self.max_error:g}: {names}")
        return printable("\n  ".join(lines))


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def decibels(noise: float, signal: float = 1.0) -> float:
    """Within bounds that JSON can hold."""
    ratio = signal / noise if noise else math.inf
    return round(float(np.clip(10 * math.log10(max(ratio, 1e-99)), -_EXACT_DB, _EXACT_DB)), 1)


def measure(
    names: Sequence[str], pairs: Iterable[tuple[Sequence[Array], Sequence[Array]]]
) -> list[OutputLoss]:
    """The loss of each output, from the found and the expected outputs of each sample."""
    tallies = [_Tally() for _ in names]
    for found, expected in pairs:
        for tally, got, want in zip(tallies, found, expected, strict=True):
            tally.add(got, want)
    return [tally.loss(name) for name, tally in zip(names, tallies, strict=True)]


@dataclass
class _Tally:
    is_float: bool = True
    signal: float = 0
    noise: float = 0
    largest: float = 0
    distance: float = 0
    elements: int = 0
    differing: int = 0
    vectors: int = 0
    agreeing: int = 0

    def add(self, got: Array, want: Array) -> None:
        self.is_float = want.dtype.kind == "f"
        if got.shape != want.shape:
            # A size that depends on the data has changed, so nothing lines up.
            size = max(got.size, want.size, 1)
            got, want = np.full(size, np.nan), np.resize(want.astype(np.float64), size)
        self.elements += want.size
        self.differing += int(np.count_nonzero(got != want))
        if want.ndim > 1 and 1 < math.prod(want.shape[1:]) == max(want.shape[1:]):
            tops = [each.reshape(len(want), max(want.shape[1:])).argmax(1) for each in (got, want)]
            self.vectors += len(want)
            self.agreeing += int(np.count_nonzero(tops[0] == tops[1]))
        finite = np.isfinite(want)
        wanted = want[finite].astype(np.float64)
        self.largest = max(self.largest, float(np.abs(wanted).max(initial=0)))
        errors = np.abs(got[finite] - wanted)
        errors = np.where(np.isfinite(errors), errors, self.largest or 1)
        self.distance = max(self.distance, float(errors.max(initial=0)))
        self.signal += float(np.square(wanted).sum())
        self.noise += float(np.square(errors).sum())

    def loss(self, name: str) -> OutputLoss:
        if not self.is_float:
            return OutputLoss(name, self.differing / max(self.elements, 1), None, None)
        agreement = self.agreeing / self.vectors if self.vectors else None
        error = self.distance / (self.largest or 1)
        return OutputLoss(name, error, decibels(self.noise, self.signal), agreement)
