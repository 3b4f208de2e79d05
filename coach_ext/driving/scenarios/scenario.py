"""What a scenario is. It finds its place on a route without a simulator, and then plays on a stage.

Few are under way at once, so a scenario is a plain Python generator. Only its actors move in compiled code.
"""

import abc
import functools
import math
from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.core.internal import internal
from coach_ext.driving.roads.route import Crossing, Route
from coach_ext.driving.scenarios.parameters import parsed_parameters
from coach_ext.driving.scenarios.stage import Stage
from coach_ext.driving.waypoint import Waypoint
from coach_ext.driving.world import Pose

#: The official time limit of every type that has one.
USUAL_TIME_LIMIT_S = 240.0
#: The types that users have defined in this process, by their names.
OWN_TYPES: dict[str, type["Scenario"]] = {}


class NoPlaceError(Exception):
    """A scenario's `place` raises it where the road does not allow the scenario. Its text says why."""


class LackingRoadError(NoPlaceError):
    """The junction lacks the road or the lights that a scenario needs. The official evaluator then skips it."""


class Scenario(abc.ABC):
    """A scripted event on a route. A route file names a subclass by the name of the class. For example::

        class Breakdown(coach.Scenario):
            distance: float = 40.0  # A route file may give another, as <distance value="60"/>.

            def play(self, stage):
                car = stage.add("car", self.ahead(self.distance).pose)
                yield from stage.until_near(car.pose, metres=15)
                yield from stage.wait(5)

    Annotated class attributes are its parameters. An instance has the route's `town`, the `route`, the waypoint of
    its `trigger`, and that one's distance along the route as `trigger_m`.
    """

    #: If it lasts longer, it is ended and counts as timed out. Meanwhile, a car that stands is not given up.
    time_limit_s: ClassVar[float] = math.inf
    #: The parameters that official route files give it, but that the official evaluator does not read.
    ignored_parameters: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("coach_ext.") and not cls.__name__.startswith("_"):
            OWN_TYPES[cls.__name__] = cls

    def __init__(self, route: Route, trigger: Waypoint, trigger_m: float, texts: Mapping[str, str]) -> None:
        self.town = trigger.town
        self.route = route
        self.trigger = trigger
        self.trigger_m = trigger_m
        #: Where the ego vehicle starts, if that is not at the start of the route.
        self.start: Pose | None = None
        vars(self).update(self.parameters_from(texts))

    @classmethod
    @internal
    def parameters_from(cls, texts: Mapping[str, str]) -> dict[str, object]:
        """Return the parameters that a route file's texts give. Raises InputError for any that it does not take."""
        try:
            return parsed_parameters(cls, texts, cls.ignored_parameters)
        except InputError as error:
            raise InputError(f"{cls.__name__}: {error}") from None

    def place(self) -> None:
        """Work out its places on the map. Raises NoPlaceError if the road has none."""

    def prepare(self, stage: Stage) -> None:
        """Add what is to stand there before it is triggered. Each episode calls this on a copy of its own."""

    @abc.abstractmethod
    def play(self, stage: Stage) -> Iterator[None]:
        """Play it from the trigger on, and yield once for each step. At its end, all that it has done is undone."""

    @functools.cached_property
    def route_lanes(self) -> frozenset[int]:
        """The lanes that the route takes from the trigger on."""
        points = self.route.town_points[self.route.index_at(self.trigger_m) :]
        return frozenset(np.unique(self.town.lane_of_point[points[:2000]]).tolist())

    def ahead(self, distance_m: float) -> Waypoint:
        """Return the waypoint so far beyond the trigger, in the trigger's lane. At a junction it follows the route."""
        return self.trigger.ahead(distance_m, self.route_lanes)

    @internal
    def next_crossing(self) -> Crossing:
        """Return the junction that the trigger is in, or else the route's next. Raises NoPlaceError if it has none."""
        for crossing in self.route.crossings:
            if self.trigger_m < crossing.leave_m:
                return crossing
        raise NoPlaceError("no junction follows its trigger")
