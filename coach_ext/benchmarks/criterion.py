"""What a criterion is, and what it gets to see of an episode."""

import abc
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from coach_ext.benchmarks.events import Event, EventKind
from coach_ext.driving.world import Pose, World

if TYPE_CHECKING:
    from coach_ext.driving.navigator import Navigator


@dataclass(eq=False)
class Drive:
    """An episode so far. The referee brings it up to date after each step, and criteria read it and report to it."""

    navigator: "Navigator"
    goal: Pose
    time_limit_s: float
    #: How long the car may stand before it is given up.
    patience_s: float
    step_s: float
    pose: Pose
    previous_pose: Pose
    #: Whether the route has found places for the scenarios without which it does not count.
    is_staged: bool = True
    #: Whether all of the traffic is kept round the car.
    has_bubble: bool = False
    #: The type of the running scenario that began last.
    scenario: str | None = None
    #: Both are in m/s. A collision stops the car, so `previous_speed` is the one at which it happened.
    speed: float = 0.0
    previous_speed: float = 0.0
    #: How many steps have been taken.
    steps: int = 0
    #: The largest share of its route that has been behind the car.
    completion: float = 0.0
    events: list[Event] = field(default_factory=list)
    #: None while the episode goes on.
    outcome: str | None = None

    @property
    def seconds(self) -> float:
        return self.steps * self.step_s

    @property
    def place(self) -> tuple[float, float]:
        return self.pose.x, self.pose.y

    def event(self, kind: EventKind, other: int | None = None) -> Event:
        """Return an event that happens here and now, without reporting it."""
        return Event(kind, self.steps - 1, self.place, other, scenario=self.scenario)

    def report(self, kind: EventKind, other: int | None = None) -> None:
        """Note an event that happens here and now."""
        self.events.append(self.event(kind, other))

    def end(self, outcome: str, failure: EventKind | None = None) -> None:
        """End the episode, and report its `failure`, unless an earlier criterion has ended it in this step."""
        if self.outcome:
            return
        self.outcome = outcome
        if failure:
            self.report(failure)


class Criterion(abc.ABC):
    """It watches one thing. Subclasses are dataclasses, whose fields are what a protocol prescribes.

    Each episode gets a copy of its own, so `begin` may give it attributes to keep from step to step.
    """

    #: The kinds of event that it reports. Results have a count of each, even where that is 0.
    kinds: ClassVar[tuple[EventKind, ...]] = ()

    def begin(self, drive: Drive) -> None:
        """Prepare for an episode, before its first step."""

    @abc.abstractmethod
    def watch(self, drive: Drive, world: World) -> None:
        """Look at the world after a step, and call `drive.report` or `drive.end` for what has happened."""

    def finish(self, drive: Drive) -> None:
        """Add to `drive.events` what can be judged only once the episode is over."""
