"""The bubble's cars as rows of a world's table: adding them, removing them, and reading where they are."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from coach_ext.driving.bodies import draw_body
from coach_ext.driving.roads.lanes import USUAL_SPEED_LIMIT_MPS
from coach_ext.driving.waypoint import Waypoint
from coach_ext.driving.world import TRAFFIC, Pose
from coach_ext.simulator.cast import VARIANTS, new_actor
from coach_ext.simulator.state import CARS, DRIVEN, SCRIPTED
from coach_ext.simulator.table import ActorTable

#: CARLA makes no car where another actor is. This is the distance between centres at which two cars touch.
_TAKEN_M = 5.5
_BESIDE_M = 2.0


class Car(NamedTuple):
    pose: Pose
    speed_mps: float
    lane: int
    #: How far along that lane it is.
    along_m: float
    role: int
    #: For how long it has stood.
    waited_s: float = 0.0


class Fleet:
    def __init__(self, table: ActorTable, slot: int, random: np.random.Generator) -> None:
        self._table = table
        self._slot = slot
        self._random = random
        #: By their ids, as they were at the last `look`.
        self.cars: dict[int, Car] = {}

    def look(self) -> None:
        worlds = self._table.worlds
        ends = worlds.statuses[self._slot]["ends"]
        rows = slice(ends[DRIVEN], ends[CARS])
        intents = worlds.intents[self._slot, rows]
        on_lanes = zip(*(intents[name].tolist() for name in ("lane", "along", "role", "waited_s")), strict=True)
        self.cars = {
            car_id: Car(Pose(x, y, yaw), speed_mps, *on_lane)
            for (x, y, yaw, _, _, speed_mps, _, _, car_id, _), on_lane in zip(
                worlds.actors[self._slot, rows].tolist(), on_lanes, strict=True
            )
        }

    def _is_taken(self, pose: Pose) -> bool:
        worlds = self._table.worlds
        actors = worlds.actors[self._slot, : worlds.statuses[self._slot]["ends"][SCRIPTED]]
        east_m = actors["x"] - pose.x
        south_m = actors["y"] - pose.y
        right_m = south_m * np.cos(pose.yaw) - east_m * np.sin(pose.yaw)
        return bool(((np.hypot(east_m, south_m) < _TAKEN_M) & (np.abs(right_m) < _BESIDE_M)).any())

    def add(self, waypoint: Waypoint, role: int, speed_mps: float = 0.0) -> list[int]:
        """Add a car, unless its place is taken. Returns a list of its id, or an empty one."""
        pose = waypoint.pose
        if self._is_taken(pose):
            return []
        body = draw_body("car", self._random)
        actors, intents = new_actor(body, pose, TRAFFIC, int(self._random.integers(VARIANTS)))
        actors["speed"] = speed_mps
        actors["z"] = waypoint.town.places[waypoint.point, 2]
        exits = waypoint.town.exits(waypoint.lane)
        intent = intents[0]
        intent["lane"] = waypoint.lane
        intent["next_lane"] = exits[self._random.integers(len(exits))] if exits else -1
        intent["along"] = waypoint.along_m
        intent["role"] = role
        intent["pace"] = USUAL_SPEED_LIMIT_MPS
        (car_id,) = self._table.add(self._slot, actors, intents)
        self.cars[car_id] = Car(pose, speed_mps, waypoint.lane, waypoint.along_m, role)
        return [car_id]

    def remove(self, ids: Iterable[int]) -> None:
        for car_id in list(ids):
            if self.cars.pop(car_id, None):
                self._table.remove(self._slot, car_id)

    def set_role(self, car_id: int, role: int) -> None:
        self._table.worlds.intents[self._slot, self._table.row_of(self._slot, car_id)]["role"] = role
        self.cars[car_id] = self.cars[car_id]._replace(role=role)
