"""What one run of the benchmarks measures."""

import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import interleaved_times
from tests.support.zoo import ZooModel


@dataclass(frozen=True)
class Settings:
    models: list[ZooModel]
    scratch: Path
    """An empty folder for artifacts."""
    repeats: int
    """How often each process runs."""
    seconds: float
    """How long each comparison of latencies runs."""
    cpu_time: bool
    """Whether everything is compared by CPU time, which a busy machine disturbs less."""
    export_again: bool
    """Whether Keras's export is timed afresh, even if its figures are in the cache."""

    def duration(self, cost):
        return cost.cpu if self.cpu_time else cost.wall

    def latencies(self, calls):
        clock = time.process_time if self.cpu_time else time.perf_counter
        return interleaved_times(calls, self.seconds, clock=clock)

    @property
    def clock(self):
        return "CPU time" if self.cpu_time else "wall time"
