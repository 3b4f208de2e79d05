"""The record of one episode. Tables, maps, clips and official files are all made from it, or read into it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np

from coach_ext.benchmarks.events import COLLISIONS, Event, EventKind
from coach_ext.core.annotations import Count, NonNegative, Range
from coach_ext.core.command_timing import CommandTiming
from coach_ext.driving.world import COLLISION_FIELDS, STEP_SECONDS, Controls, Pose, Scene

ARRIVED = "arrived"
#: By the kind of the other actor, the outcome of an episode that fails through a collision.
COLLISION_OUTCOMES = ("collided_vehicle", "collided_pedestrian", "collided_other")
_STATE_FIELDS = (*COLLISION_FIELDS, "intersection_offroad", "intersection_otherlane", "pos_x", "pos_y")
#: One row per step: the state that followed it, and the controls that were sent. The names are CARLA 0.8's.
TRACE = np.dtype([(name, "f8") for name in (*_STATE_FIELDS, *Controls._fields)])
Percent = Annotated[float, Range("from 0 to 100", 0, 100.001)]


def controls_of(trace: np.ndarray) -> np.ndarray:
    """Return (steps, 5) with the fields of `Controls`."""
    return np.column_stack([trace[name] for name in Controls._fields])


def step_lengths_m(trace: np.ndarray) -> np.ndarray:
    """Return how far the car moved from each row of a trace to the next."""
    return np.asarray(np.hypot(np.diff(trace["pos_x"]), np.diff(trace["pos_y"])))


def place_at(trace: np.ndarray, step: int) -> tuple[float, float]:
    return float(trace["pos_x"][step]), float(trace["pos_y"][step])


@dataclass(frozen=True)
class Listing:
    """Where a suite lists an episode. What does not apply, or is not known, is None."""

    task: str = ""
    task_index: int = 0
    #: The route's number in its task.
    route: int | None = None
    #: The id under which the Leaderboard's results file lists it.
    route_id: str | None = None
    #: The numbers of CARLA 0.8's start spots at which it begins and ends. A Leaderboard route has its own in both.
    start_spot: int | None = None
    goal_spot: int | None = None
    #: The type of its scenario, if it has just one.
    scenario_type: str | None = None

    @property
    def route_name(self) -> str:
        """What its suite calls the route: the id in a route file, or else its number in its task."""
        listed = re.fullmatch(r"RouteScenario_(.+?)(_rep0)?", self.route_id or "")
        return listed[1] if listed else self.route_id or str(self.route)


@dataclass(frozen=True)
class Setup:
    """All that is needed, beside the controls, to drive an episode again."""

    scene: Scene
    goal: Pose
    command_timing: CommandTiming


@dataclass(frozen=True)
class Score:
    """What a protocol makes of an episode. It is stored, so a record keeps its figures when the rules change."""

    success: bool = False
    route_completion: Percent | None = None
    #: What the route completion is multiplied by to give the driving score.
    penalty: Percent | None = None
    driving_score: Percent | None = None
    #: What an agent that learns by acting gets for the whole episode, from 0 to 1.
    reward: float | None = None
    #: The distance by which the protocol rates infractions.
    kilometres: NonNegative = 0.0


class FilmedStep(NamedTuple):
    jpeg: bytes
    command: int
    speed_mps: float


@dataclass(eq=False)
class EpisodeRecord:
    """What came of an episode. Another runner's files do not say everything, and what they lack is None."""

    #: The name of the protocol that judged it.
    protocol: str
    #: ARRIVED, or why it failed: "timed_out", "stalled", "deviated", one of COLLISION_OUTCOMES, or an agent's failure.
    outcome: str
    #: In the order in which the criteria reported them.
    events: list[Event]
    #: The kinds of event that were watched for. For any other kind, nobody knows how often it happened.
    watched: list[EventKind]
    score: Score = Score()
    listing: Listing = Listing()
    #: Its place in a suite or a recording.
    number: int = 0
    town: str = ""
    #: One of CARLA 0.8's ids.
    weather: int = 0
    #: The share of its route that the car covered.
    completion: NonNegative | None = None
    route_m: NonNegative | None = None
    seconds: float | None = None
    time_limit_s: float | None = None
    #: The straight distances to the goal, from the start and from the end.
    start_to_goal_m: float | None = None
    end_to_goal_m: float | None = None
    setup: Setup | None = None
    #: An array of TRACE.
    trace: np.ndarray | None = None
    #: Under "staged" and "unplaced", how many of the route's scenarios of each type were so.
    scenarios: dict[str, dict[str, Count]] | None = None
    #: How long it took in real time.
    wall_seconds: float | None = None
    #: The status that another runner's results file gives it.
    status: str | None = None
    #: In how many steps a policy's anti-stall rule changed the controls. None for a driver without the rule.
    anti_stall_steps: Count | None = None
    #: A PREDICTED_PLAN for each step, if the driver predicts any part of one.
    plans: np.ndarray | None = field(default=None, repr=False)
    #: The pictures of a backend that cannot play it back, if they were asked for. They are never stored.
    footage: Sequence[FilmedStep] = field(default=(), repr=False)

    def count(self, *kinds: EventKind) -> int:
        """Return how many of its events are of these kinds."""
        return sum(event.kind in kinds for event in self.events)

    @property
    def infractions(self) -> dict[str, int]:
        """How often each kind of infraction that was watched for happened, by its name."""
        return {kind.name: self.count(kind) for kind in self.watched if kind.role == "infraction"}

    @property
    def knows_collisions(self) -> bool:
        return all(kind in self.watched for kind in COLLISIONS)

    @property
    def collided(self) -> bool:
        return self.count(*COLLISIONS) > 0 or self.outcome in COLLISION_OUTCOMES

    @property
    def reward(self) -> float:
        return self.score.reward or 0.0

    @property
    def steps(self) -> int:
        return 0 if self.trace is None else len(self.trace)

    @property
    def step_s(self) -> float:
        return self.setup.scene.step_s if self.setup else STEP_SECONDS

    @property
    def progress_m(self) -> float:
        """How far along its route the car got."""
        return (self.completion or 0.0) * (self.route_m or 0.0)
