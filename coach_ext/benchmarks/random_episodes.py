"""Makes up episodes, for recordings and for evaluation. None of their routes is a suite's."""

import itertools
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from coach_ext.benchmarks.corl2017.suites import usual_time_limit_s
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.protocol import Protocol
from coach_ext.benchmarks.wandering import (
    SHORTEST_M,
    WANDERING_M,
    Wandering,
    street_chances,
    wandering_from,
    wandering_into_scenario,
)
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.driving.roads.large_maps import District
from coach_ext.driving.roads.loading import CARLA_TOWNS
from coach_ext.driving.roads.route import Route, shortest_route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.catalogue import type_named
from coach_ext.driving.scenarios.drawing import drawn_types, random_scenarios
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.driving.weathers import WeatherStream
from coach_ext.driving.world import Pose, RouteSpec, RouteWeather, ScenarioSpec, Scene, SceneStream
from coach_ext.parameters.driving import RecordingParameters

_TRIES = 1000
#: There are only so many of `any_weather`, as each has a sky, which takes long to paint.
_WEATHER_COUNT = 60
_SUN_ALTITUDES_DEG = (-30, 0, 5, 13, 30, 75)


def _any_weather(random: np.random.Generator) -> RouteWeather:
    number = int(random.integers(_WEATHER_COUNT))
    amounts = WeatherStream.ROUTE_WEATHER.of(number).uniform([0, -0.7, -0.2, -1.2], [1, 1.0, 1.1, 1.1])
    cloud, rain, puddles, fog = amounts.clip(0, 1).tolist()
    altitude_deg = _SUN_ALTITUDES_DEG[number % len(_SUN_ALTITUDES_DEG)]
    return RouteWeather(0, altitude_deg, max(cloud, rain), rain, max(puddles, rain), fog)


def check_towns(conditions: RecordingParameters) -> None:
    for name in conditions.towns or ():
        if name not in CARLA_TOWNS:
            raise conditions.error("towns", unknown_name("town", name, CARLA_TOWNS))


class _DrawnRoute(NamedTuple):
    start: Pose
    goal: Pose
    route: Route
    #: That of a route which must be kept to.
    spec: RouteSpec | None = None


def _kept_to(wandering: Wandering, scenarios: tuple[ScenarioSpec, ...] = ()) -> _DrawnRoute:
    route = wandering.route
    spec = RouteSpec(wandering.keypoints, scenarios)
    return _DrawnRoute(route.pose_at(0), route.pose_at(route.length_m), route, spec)


@dataclass(frozen=True)
class RandomEpisodes:
    """Routes between random places, in random traffic."""

    protocol: Protocol
    conditions: RecordingParameters
    #: Whether they must begin at the town's numbered spots.
    from_spots: bool = False
    #: Whether their routes may change lanes.
    changes_lanes: bool = True

    def series(self, town: Town, seed: int, purpose: str) -> Iterator[Episode]:
        """Return endless episodes. Each purpose gets a series of its own."""
        return (self.episode(town, seed, purpose, number) for number in itertools.count())

    def check(self) -> None:
        """Raise InputError if the conditions name a type of scenario or a town that does not exist."""
        conditions = self.conditions
        for name in conditions.scenario_types or ():
            try:
                type_named(name)
            except InputError as error:
                raise conditions.error("scenario_types", str(error)) from None
        check_towns(conditions)

    def varied(self, town: Town, town_key: str, layout: int, seed: int, purpose: str, number: int) -> Episode:
        """Return an episode that also has those conditions which only the built-in simulator offers.

        `town_key` names the town for a simulator that may have been opened for another.
        """
        conditions = self.conditions
        episode = self.episode(town, seed, purpose, number)
        scene = replace(
            episode.scene,
            town=town_key,
            is_confined=episode.scene.is_confined or bool(conditions.towns),
            scenery=layout,
            crossing_factor=conditions.crossing_factor,
            is_randomised=SceneStream.IS_RANDOMISED.of(episode.scene.seed).random() < conditions.variety,
        )
        return replace(episode, scene=scene)

    def episode(self, town: Town, seed: int, purpose: str, number: int) -> Episode:
        conditions = self.conditions
        random = np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])
        drawn = self._route_with_scenarios(town, random) or self._route(town, random)
        sky = _any_weather(random) if conditions.any_weather else None
        time_limit_s = usual_time_limit_s(drawn.route.length_m)
        spec = drawn.spec
        if spec:
            time_limit_s *= 2  # Scenarios and changes of lane make a car wait.
        density = random.random()
        scene = Scene(
            start=staged_route(town, spec).start if spec else drawn.start,
            weather=int(conditions.weathers[number % len(conditions.weathers)]),
            cars=round(density * conditions.max_cars),
            walkers=round(density * conditions.max_walkers),
            seed=int(random.integers(2**32)),
            is_confined=isinstance(town, District),  # Otherwise its route would get a district of its own.
            route=spec,
            sky=sky,
            has_bubble=spec is not None and random.random() < (conditions.bubble_share or 0),
        )
        return Episode(self.protocol, scene, drawn.goal, time_limit_s, number=number)

    def _route_with_scenarios(self, town: Town, random: np.random.Generator) -> _DrawnRoute | None:
        """Return None if this episode has no scenario."""
        conditions = self.conditions
        count = random.poisson(conditions.scenarios_per_km * WANDERING_M / 1000)
        if not count or self.from_spots:
            return None
        types = conditions.scenario_types or drawn_types()
        found = wandering_into_scenario(town, types, self.changes_lanes, random)
        if not found:  # A type of the user's own may need a longer way before it.
            plain = self._route(town, random)
            assert plain.spec
            scenarios = random_scenarios(town, plain.route, count, types, random)
            return plain._replace(spec=replace(plain.spec, scenarios=scenarios))
        wandering, first = found
        return _kept_to(wandering, random_scenarios(town, wandering.route, count - 1, types, random, [first]))

    def _route(self, town: Town, random: np.random.Generator) -> _DrawnRoute:
        # Scenarios and the bubble are placed along a route, so with them it has to be kept to.
        needs_route = self.conditions.scenarios_per_km > 0 or bool(self.conditions.bubble_share)
        is_given = (self.protocol.keeps_route or needs_route) and not self.from_spots
        for _ in range(_TRIES):
            first, second = random.choice(len(town.points), 2, p=street_chances(town)).tolist()
            drawn = self._wandering(town, first, random) if is_given else self._shortest(town, first, second, random)
            if drawn and (self.changes_lanes or not drawn.route.changes):
                return drawn
        raise InputError(f"{town.name} has no route of {SHORTEST_M:g} m or more. Use a larger map.")

    def _shortest(
        self, town: Town, start_point: int, goal_point: int, random: np.random.Generator
    ) -> _DrawnRoute | None:
        start = Pose(*town.points[start_point].tolist())
        goal = Pose(*town.points[goal_point].tolist())
        if self.from_spots:
            start = town.spots[int(random.integers(len(town.spots)))]
        route = shortest_route(town, start, goal)
        if not route or math.dist(start[:2], goal[:2]) <= SHORTEST_M:
            return None
        return _DrawnRoute(start, goal, route)

    def _wandering(self, town: Town, start_point: int, random: np.random.Generator) -> _DrawnRoute | None:
        wandering = wandering_from(town, start_point, self.changes_lanes, random)
        return _kept_to(wandering) if wandering else None
