"""A protocol: all that a benchmark prescribes beside its routes, as a value. `protocols.py` lists ours."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from coach_ext.benchmarks.criteria import RedLights
from coach_ext.benchmarks.criterion import Criterion
from coach_ext.benchmarks.events import EventKind
from coach_ext.benchmarks.record import EpisodeRecord, Score
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.camera import Camera
from coach_ext.core.command_timing import CommandTiming
from coach_ext.core.console import Table
from coach_ext.driving.world import WorldRules
from coach_ext.filters.pipeline import Pipeline

#: It rises whenever the same drive would get another outcome or another score.
CRITERIA_VERSION = "5"


class Condition(NamedTuple):
    """The circumstances by which a benchmark's papers group its episodes."""

    #: Its place in their order.
    rank: int
    heading: str


#: The one condition of a benchmark that does not tell training conditions from new ones.
ALL_ROUTES = Condition(0, "all routes")


@dataclass(frozen=True)
class Presentation:
    """How the results of a family of protocols are shown and handed on."""

    condition: Callable[[BenchmarkResult, EpisodeRecord], Condition]
    #: Each takes the towns of one benchmark, and what counts as a success. The last table matters most.
    terminal_tables: Callable[[Sequence[BenchmarkResult], str], list[Table]]
    report_tables: Callable[[Sequence[BenchmarkResult], str], list[Table]]
    #: It writes the official runner's files of some towns into a folder, given how many episodes there are to be.
    write_official_files: Callable[[Path, Sequence[BenchmarkResult], int], None]


@dataclass(frozen=True, eq=False)
class Protocol:
    name: str
    world_rules: WorldRules
    #: A policy that has learnt another timing is driven with its own.
    command_timing: CommandTiming
    #: Whether a route is given, and must be kept to. Otherwise only the goal is, and a car that strays is led back.
    keeps_route: bool
    #: If several end an episode in one step, the first gives the outcome.
    criteria: tuple[Criterion, ...]
    #: It reads nothing but the record.
    score: Callable[[EpisodeRecord], Score]
    #: What counts as a success, as words that follow "success is".
    success_means: str
    presentation: Presentation = field(repr=False)
    #: Whether its traffic is kept round the car, unless a suite asks for a number of cars.
    has_bubble: bool = False
    #: The plan that a driver gets has no more target points than one in so many metres, beside those of manoeuvres.
    plan_gap_m: float = 0.0
    #: Whether a driver knows its place on the plan only as well as it could from a GNSS.
    localises_by_gnss: bool = False
    #: What the cautious expert sees by, where no sensors are declared.
    usual_camera: Camera = field(default_factory=Camera)
    #: It gives the reason for which the official runner would reject a driver with these observations, or None.
    objection: Callable[[Mapping[str, Pipeline]], str | None] = lambda _: None

    @property
    def is_tail_judged(self) -> bool:
        """Whether a light counts as run if it is red when the car's tail crosses the line, and not its nose."""
        return any(isinstance(criterion, RedLights) and criterion.judged_at == "tail" for criterion in self.criteria)

    @property
    def watched(self) -> list[EventKind]:
        """The kinds of event that its criteria report."""
        return list(dict.fromkeys(kind for criterion in self.criteria for kind in criterion.kinds))
