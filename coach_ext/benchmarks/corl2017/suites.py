"""Turns a `DrivingSuite`, such as CoRL2017 or NoCrash, into episodes."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.protocols import CORL2017, NOCRASH
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.record import Listing
from coach_ext.benchmarks.suite_plan import SuitePlan, seed_from, suite_town
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.plain import to_json
from coach_ext.driving.roads.route import plan_route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose, Scene
from coach_ext.parameters.driving import DrivingSuite, DrivingTask
from coach_ext.simulator.facts import check_traffic


class TaskRoute(NamedTuple):
    start: Pose
    goal: Pose
    #: The length that sets its time limit.
    length_m: float
    #: None for a place that is given as a pose.
    start_spot: int | None
    goal_spot: int | None


def task_routes(town: Town, task: DrivingTask) -> list[TaskRoute]:
    if isinstance(task.routes, str):
        if task.routes not in town.route_sets:
            raise task.error("routes", unknown_name(f"route set of {town.name}", task.routes, town.route_sets))
        return [
            TaskRoute(
                town.spots[route.start], town.spots[route.goal], route.planner_distance_m, route.start, route.goal
            )
            for route in town.route_sets[task.routes]
        ]
    routes = []
    for places in task.routes:
        try:
            start, goal = map(town.place, places)
            length_m = plan_route(town, start, goal).length_m
        except InputError as error:
            raise task.error("routes", str(error)) from None
        start_spot, goal_spot = (int(place) if isinstance(place, int | np.integer) else None for place in places)
        routes.append(TaskRoute(start, goal, length_m, start_spot, goal_spot))
    return routes


def usual_time_limit_s(length_m: float) -> float:
    """Return CoRL2017's time limit for a route."""
    return length_m / DrivingSuite.time_limit_speed_mps + DrivingSuite.extra_time_s


class DrivingSuitePlan(SuitePlan):
    suite: DrivingSuite

    def by_town(self) -> Sequence[DrivingSuite]:
        return [self.suite]

    def _chosen_tasks(self) -> dict[int, DrivingTask]:
        """Return the tasks that are run, by their places among all."""
        names = self.suite.only_tasks
        return {index: task for index, task in enumerate(self.suite.tasks) if not names or task.name in names}

    def _chosen_weathers(self) -> list[int]:
        suite = self.suite
        return sorted({int(weather) for weather in suite.only_weathers or [*suite.weathers, *suite.test_weathers]})

    def settings(self) -> dict[str, object]:
        declared = to_json(self.suite)
        del declared["only_tasks"], declared["only_weathers"]
        return {
            "suite": declared | {"town": self.town_key},
            "tasks": [task.name for task in self._chosen_tasks().values()],
            "weathers": self._chosen_weathers(),
        }

    def check(self, backend: BackendChoice) -> None:
        town = suite_town(self.suite)
        for task in self.suite.tasks:
            starts = [route.start for route in task_routes(town, task)]
            try:
                backend.check(town, starts)
                check_traffic(town, task.cars, task.walkers)
            except InputError as error:
                raise task.error("", str(error)) from None

    def episodes(self, seed: int) -> list[Episode]:
        """They come in the official order: by weather, task and route."""
        suite = self.suite
        protocol = NOCRASH if suite.collision_ends_episode else CORL2017
        tasks = self._chosen_tasks()
        routes = {index: task_routes(suite_town(suite), task) for index, task in tasks.items()}
        episodes: list[Episode] = []
        for weather in self._chosen_weathers():
            for task_index, task in tasks.items():
                task_seed = zlib.crc32(f"{suite.name}/{task.name}".encode())
                for route_index, route in enumerate(routes[task_index]):
                    world_seed = seed_from([seed, task_seed, route_index, weather])
                    scene = Scene(route.start, weather, int(task.cars), int(task.walkers), world_seed)
                    limit_s = route.length_m / suite.time_limit_speed_mps + suite.extra_time_s
                    listing = Listing(task.name, task_index, route_index, None, route.start_spot, route.goal_spot)
                    episodes.append(
                        Episode(protocol, scene, route.goal, limit_s, number=len(episodes), listing=listing)
                    )
        return episodes
