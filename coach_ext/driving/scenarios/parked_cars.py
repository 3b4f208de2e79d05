"""The cars that the Leaderboard's evaluator parks in the parking lanes of Town12 and Town13."""

from collections.abc import Sequence

import numpy as np

from coach_ext.driving.bodies import draw_body
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.actor import Actor, Cast
from coach_ext.driving.waypoint import RIGHT_SIDE, Waypoint
from coach_ext.driving.world import Pose, Scene

_TOWNS = ("Town12", "Town13")
#: The official places are a table of the evaluator's. Ours are drawn to be as dense, and are the same for every seed.
_SLOT_M = 6.5
_TAKEN_SHARE = 0.8
_SCALE = 0.9
#: A parked car's centre is this far inside the far edge of its lane.
_FROM_EDGE_M = 1.1
#: None stands this near to what a scenario has set up, nor this near to the end of its street.
_CLEAR_M = 10.0
#: They exist this far ahead of the ego vehicle, and this far behind it.
_AHEAD_M = 90.0
_BEHIND_M = 40.0


class ParkedCars:
    """It adds them as the ego vehicle comes near, on both sides of its road, and removes them behind it."""

    def __init__(self, town: Town, route: Route, scene: Scene, cast: Cast) -> None:
        self._town = town
        self._route = route
        self._cast = cast
        self._random = np.random.default_rng(route.town_points.item(0))
        self._next_m = 0.0 if scene.has_bubble and town.name in _TOWNS else np.inf
        self._kept_clear = [scene.start]
        #: Each car with its distance along the route, in that order.
        self._cars: list[tuple[float, Actor]] = []

    def keep_clear_of(self, places: Sequence[Pose]) -> None:
        self._kept_clear += places
        for _, car in self._cars:
            if car.exists and not self._is_free(car.pose):
                car.remove()

    def _is_free(self, pose: Pose) -> bool:
        return all(pose.distance_m(place) > _CLEAR_M for place in self._kept_clear)

    def follow(self, along_m: float) -> None:
        while self._cars and self._cars[0][0] < along_m - _BEHIND_M:
            self._cars.pop(0)[1].remove()
        while self._next_m < along_m + _AHEAD_M:
            waypoint = Waypoint.on_route(self._town, self._route, self._next_m)
            waypoint = waypoint.ahead(self._next_m - self._route.length_m)
            for outermost in (waypoint.abreast()[-1], *waypoint.oncoming()[-1:]):
                self._park_beside(outermost)
            self._next_m += _SLOT_M

    def _park_beside(self, waypoint: Waypoint) -> None:
        body = draw_body("car", self._random).as_prop(_SCALE)
        is_taken = self._random.random() < _TAKEN_SHARE
        parking_m = waypoint.roadside(RIGHT_SIDE).parking_m
        is_amid_street = _CLEAR_M < waypoint.along_m < self._town.lanes["length"][waypoint.lane] - _CLEAR_M
        pose = waypoint.pose.moved(right_m=waypoint.width_m / 2 + parking_m - _FROM_EDGE_M)
        has_room = parking_m > 2 * _FROM_EDGE_M and is_amid_street and not waypoint.is_in_junction
        if is_taken and has_room and self._is_free(pose):
            self._cars.append((self._next_m, Actor(self._cast, body, pose, is_loose=False)))
