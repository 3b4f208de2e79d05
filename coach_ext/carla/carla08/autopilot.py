"""The autopilot whose controls our server suggests in each Measurements, as a CARLA 0.8 server does."""

import numpy as np

from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.driving.experts.pilots import Pilot
from coach_ext.driving.experts.sight import fields_of
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import Pose, World, pose_of

#: The autopilot takes a new goal this far before its old one, since it must see beyond the next junction.
_NEW_GOAL_WITHIN_M = 45.0
_SHORTEST_ROUTE_M = 2 * _NEW_GOAL_WITHIN_M


class Autopilot:
    """The autopilot is the expert, driving from one random spawn point to the next without end."""

    def __init__(self, town: Town, start: Pose, seed: int) -> None:
        self._town = town
        self._random = np.random.default_rng(seed)
        self._pilot = Pilot()
        self._navigator = self._navigator_to_random_goal(start)

    def controls(self, world: World) -> tuple[float, float, float]:
        """Return the steer, throttle and brake that the autopilot would give. Call it once per step."""
        pose = pose_of(world.ego)
        self._navigator.update(*pose, float(world.ego["speed"]))
        left_m = self._navigator.route.length_m - self._navigator.along_m
        if left_m < _NEW_GOAL_WITHIN_M and not self._is_in_junction(pose):
            self._navigator = self._navigator_to_random_goal(pose)
        return self._pilot.decide(world, self._navigator, fields_of([]))[:3]

    def _is_in_junction(self, pose: Pose) -> bool:
        town = self._town
        lane = town.lane_of_point[town.nearest_point(pose)]
        return bool(town.lanes["junction"][lane] >= 0)

    def _navigator_to_random_goal(self, start: Pose) -> Navigator:
        spawn_points = self._town.spots
        while True:
            goal = spawn_points[int(self._random.integers(len(spawn_points)))]
            navigator = Navigator(self._town, start, goal, COMMAND_TIMINGS["CoRL2017"])
            if navigator.route.length_m > _SHORTEST_ROUTE_M:
                return navigator
