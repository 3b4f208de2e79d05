"""What a scenario is, what it may do to a world, and the behaviours that scenarios share.

A scenario finds its place on a route when it is made, without a simulator, so that criteria and experts know it too.
Its `play` is a generator that yields once for each step that it lasts.
"""

import abc
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Protocol

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.driving.roads.route import Crossing, Detour, Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose

Body = Literal["car", "walker", "cyclist", "kiosk"]
#: What is to stand by the road is put there while the ego vehicle is this far away.
IN_ADVANCE_M = 70.0
#: After a crash an actor stands this long, and is then taken away.
WRECK_S = 2.0
_FARTHEST_JUNCTION_M = 60.0


class Stage(Protocol):
    """The world as a scenario sees it. Actors are known by their ids."""

    #: How far along its route the ego vehicle is.
    along_m: float
    step_s: float
    random: np.random.Generator
    #: What is added to the ego vehicle's steering and throttle.
    noise: tuple[float, float]

    @property
    def ego_speed(self) -> float: ...

    def add(self, body: Body, pose: Pose) -> int:
        """Put a new actor into the world, and return its id."""

    def move(self, actor: int, pose: Pose, speed: float) -> bool:
        """Put an actor at a pose. Returns False if it has run into the ego vehicle instead, and stopped."""

    def remove(self, *actors: int) -> None: ...

    def clear(self, points: np.ndarray) -> None:
        """Take the background traffic off this line."""

    def hold_lights(self, junction: int, green_lanes: Sequence[int]) -> None:
        """Give these lanes green, and the junction's others red. With no lane, all go back to their cycle."""

    def kerb_m(self, pose: Pose, side: int) -> float:
        """Return how far the road reaches to the left (-1) or the right (1) of a pose."""


class NoPlaceError(Exception):
    """The road there does not allow the scenario."""


def beside(pose: Pose, right_m: float, turn: float = 0.0) -> Pose:
    """Return the pose that lies to the right of this one, and is turned to the right."""
    return Pose(pose.x - math.sin(pose.yaw) * right_m, pose.y + math.cos(pose.yaw) * right_m, pose.yaw + turn)


def wait(stage: Stage, seconds: float) -> Iterator[None]:
    return itertools.repeat(None, round(seconds / stage.step_s))


def until(stage: Stage, along_m: float, warning_s: float = 0.0, warning_m: float = 0.0) -> Iterator[None]:
    """Wait until the ego vehicle is so far along its route, or is within either warning of that."""
    while along_m - stage.along_m > max(warning_s * stage.ego_speed, warning_m):
        yield


class Scenario(abc.ABC):
    """One scripted event on one route. Distances are along the route."""

    #: The way round it, if it blocks the route.
    detour: Detour | None = None

    def __init__(self, town: Town, route: Route, trigger_m: float, parameters: Mapping[str, str]) -> None:
        self.town = town
        self.route = route
        self.parameters = parameters
        self.trigger_m = trigger_m
        #: Where its script begins.
        self.begin_m = trigger_m
        #: Where the ego vehicle has left it behind.
        self.end_m = trigger_m
        self.place()

    @abc.abstractmethod
    def place(self) -> None:
        """Find its place near the trigger. Raises NoPlaceError if the road has none."""

    @abc.abstractmethod
    def play(self, stage: Stage) -> Iterator[None]: ...

    def number(self, name: str, default: float, least: float, most: float) -> float:
        """Return a parameter as a number. Raises InputError if it is none, or is out of these bounds."""
        try:
            value = float(self.parameters.get(name, default))
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            text = self.parameters[name]
            raise InputError(f"A scenario's {name} is {text!r:.40}. Give a number from {least} to {most}.")
        return value

    @property
    def side(self) -> int:
        """The side of the road that its parameters name: -1 for the left, and otherwise 1."""
        return -1 if self.parameters.get("direction") == "left" else 1

    def next_crossing(self) -> Crossing:
        """Return the junction that the trigger is in, or shortly before. Raises NoPlaceError if there is none."""
        for crossing in self.route.crossings:
            if crossing.enter_m - _FARTHEST_JUNCTION_M < self.trigger_m < crossing.leave_m:
                return crossing
        raise NoPlaceError

    def stretch(self, from_m: float, to_m: float) -> np.ndarray:
        """Return the route's points between two distances."""
        return self.route.points[self.route.index_at(from_m) : self.route.index_at(to_m)]
