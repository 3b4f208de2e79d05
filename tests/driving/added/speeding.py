"""A new criterion, whole. It counts once a protocol lists it."""

from dataclasses import dataclass

from coach_ext.benchmarks.criterion import Criterion
from coach_ext.benchmarks.events import EventKind

SPEEDING = EventKind("speeding", "too fast")


@dataclass
class Speeding(Criterion):
    """It reports each time that the car goes over the limit."""

    kinds = (SPEEDING,)
    limit_mps: float

    def watch(self, drive, world):
        if drive.previous_speed <= self.limit_mps < drive.speed:
            drive.report(SPEEDING)
