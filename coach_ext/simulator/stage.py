"""What a world offers to the scenarios of its route: actors, its lights, and a hand on the wheel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.driving.compiled import kernel
from coach_ext.driving.navigator import follow
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import edge_distance_at
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.scenarios.scenario import Body
from coach_ext.driving.scenarios.staging import StagedRoute
from coach_ext.driving.world import (
    ACTOR,
    GREEN,
    OBJECT,
    PEDESTRIAN,
    RED,
    SCRIPT,
    VEHICLE,
    Pose,
    Scene,
    SceneStream,
    pose_of,
)
from coach_ext.simulator.lane_keeping import start_elsewhere
from coach_ext.simulator.motion import move_unless_hit
from coach_ext.simulator.setting import Setting
from coach_ext.simulator.state import BICYCLE_LOOK, INTENT, KIOSK, PLAIN, TWO_WHEELER, VARIED, Worlds, one_world
from coach_ext.simulator.table import ActorTable


class _Build(NamedTuple):
    kind: int
    model: int
    half_length_m: float
    half_width_m: float


_BUILDS = {
    "car": _Build(VEHICLE, PLAIN, 2.25, 0.95),
    "walker": _Build(PEDESTRIAN, VARIED, 0.25, 0.25),
    "cyclist": _Build(VEHICLE, TWO_WHEELER, 0.9, 0.35),
    "kiosk": _Build(OBJECT, KIOSK, 0.45, 0.45),
}
_CLEAR_M = 2.5
_FARTHEST_KERB_M = 16.0
#: Most places that a car could go to are inside junctions, or taken.
_CLEARING_TRIES = 30


@kernel
def _move(worlds: Worlds, slot: int, row: int, x: float, y: float, yaw: float, speed: float) -> bool:
    world = one_world(worlds, slot)
    world.actors[row]["speed"] = speed
    return move_unless_hit(world, row, (x, y, yaw))


@kernel
def _clear(roads: Roads, worlds: Worlds, slot: int, points: np.ndarray) -> None:
    world = one_world(worlds, slot)
    for index in range(len(world.cars)):
        car = world.cars[index]
        for point in range(0, len(points), 3):
            for _ in range(_CLEARING_TRIES):
                if (car["x"] - points[point, 0]) ** 2 + (car["y"] - points[point, 1]) ** 2 >= _CLEAR_M**2:
                    break
                start_elsewhere(roads, world, index)


class WorldStage:
    """Implements `Stage` for one slot, and runs the scripts of its route."""

    def __init__(self, setting: Setting, table: ActorTable, slot: int, staged: StagedRoute, scene: Scene) -> None:
        self._setting = setting
        self._town = setting.town
        self._table = table
        self._slot = slot
        self._route = staged.route
        self._route_index = 0
        #: The scenarios that have not begun, with the next one last.
        self._waiting = sorted(staged.scenarios, key=lambda scenario: -scenario.begin_m)
        self._scripts: list[Iterator[None]] = []
        self.step_s = scene.step_s
        self.random = SceneStream.SCENARIOS.of(scene.seed)
        self.along_m = 0.0
        self.noise = (0.0, 0.0)

    def step(self) -> None:
        """Begin the scenarios that are due, and let each script take a step. Call it before the world's own step."""
        ego = pose_of(self._table.world(self._slot).ego)
        self._route_index, _ = follow(self._route.points, self._route_index, *ego)
        self.along_m = self._route.along_m.item(self._route_index)
        while self._waiting and self._waiting[-1].begin_m <= self.along_m:
            self._scripts.append(self._waiting.pop().play(self))
        for script in list(self._scripts):
            try:
                next(script)
            except StopIteration:
                self._scripts.remove(script)

    @property
    def share(self) -> float:
        """The share of the route that lies behind the ego vehicle."""
        return self.along_m / self._route.length_m

    @property
    def ego_speed(self) -> float:
        return float(self._table.world(self._slot).ego["speed"])

    def add(self, body: Body, pose: Pose) -> int:
        build = _BUILDS[body]
        actor = np.zeros(1, ACTOR)
        actor["x"], actor["y"], actor["yaw"] = pose
        actor["half_length"] = build.half_length_m
        actor["half_width"] = build.half_width_m
        actor["kind"] = build.kind
        actor["mover"] = SCRIPT
        actor["z"] = self._table.world(self._slot).ego["z"]  # It holds only where it is far from any road.
        intent = np.zeros(1, INTENT)
        intent["model"] = build.model
        intent["look"] = 4 * self.random.integers(2**12)
        intent["look"] += BICYCLE_LOOK if body == "cyclist" else self.random.integers(4)
        return self._table.add(self._slot, actor, intent)[0]

    def move(self, actor: int, pose: Pose, speed: float) -> bool:
        row = self._table.row_of(self._slot, actor)
        return _move(self._table.worlds, self._slot, row, *pose, float(speed))

    def remove(self, *actors: int) -> None:
        for actor in actors:
            self._table.remove(self._slot, actor)

    def clear(self, points: np.ndarray) -> None:
        _clear(self._town.roads, self._table.worlds, self._slot, points)

    def hold_lights(self, junction: int, green_lanes: Sequence[int]) -> None:
        lights = np.flatnonzero(self._town.lights["junction"] == junction)
        is_green = np.isin(lights, self._town.lanes["light"][list(green_lanes)])
        self._table.worlds.held_lights[self._slot, lights] = np.where(is_green, GREEN, RED) if green_lanes else -1

    def kerb_m(self, pose: Pose, side: int) -> float:
        steps_m = np.arange(0, _FARTHEST_KERB_M, 0.25)
        places = pose[:2] + side * steps_m[:, None] * polylines.rightward(pose.yaw)
        is_off_road = edge_distance_at(self._setting.scenery.ground, places) > 0
        return float(steps_m[is_off_road].min(initial=_FARTHEST_KERB_M))
