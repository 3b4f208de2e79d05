"""Scripted drivers: the experts, who read the world's state, and `forward`, who only accelerates."""

import functools
import math

import numpy as np

from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.core.driving_spaces import CHANGE_LEFT, LABELS, LIGHT_STATES, POSE, ROUTE_AHEAD, ROUTE_SPACING_M
from coach_ext.core.spaces import Batch
from coach_ext.driving import traffic_rules
from coach_ext.driving.car import CarModel
from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.geometry import to_local
from coach_ext.driving.navigator import STOP_ZONE_M, Navigator
from coach_ext.driving.roads.lanes import POINT_SPACING_M, STOP_SIGN
from coach_ext.driving.roads.town import Roads, Town
from coach_ext.driving.world import GREEN, HALF_LENGTH_M, World

_CRUISE_SPEED_MPS = 7.5
_FULL_LOCK_CURVATURE = CarModel().full_lock_curvature_per_m
_LOOK_AHEAD_POINTS = int(traffic_rules.LOOK_AHEAD_M / POINT_SPACING_M)
_STANDING_GAP_M = 1.0
#: What the labels say where there is no obstacle or light within this distance.
_FARTHEST_OBSTACLE_M, _FARTHEST_LIGHT_M = traffic_rules.LOOK_AHEAD_M - HALF_LENGTH_M, 2 * traffic_rules.LOOK_AHEAD_M
_NO_LIGHT = LIGHT_STATES.index("none")
EXPERT_ACTION = "expert_action"
#: The benchmark's camera: how far ahead of the car's centre it is, and the tangent of half its field of view.
_CAMERA_AHEAD_M, _VIEW_SLOPE = 2.0, math.tan(math.radians(50))
#: The cautious expert waits for a walker this near its lane's middle, which is a step from the kerb, and this far back.
_WALKER_ASIDE_M, _WALKER_GAP_M = 3.2, 4.0
#: It halts this far before other cars do. The lamp stays below the frame's row 40 until this far past their place.
_SHORT_OF_STOP_M, _LAMP_IN_VIEW_M = 1.5, 3.0


@helper
def _point_on(points: np.ndarray, index: int) -> tuple[float, float]:
    """Past its end a route runs straight on."""
    last = min(index, len(points) - 1)
    beyond_m, yaw = (index - last) * POINT_SPACING_M, points[last, 2]
    return points[last, 0] + beyond_m * math.cos(yaw), points[last, 1] + beyond_m * math.sin(yaw)


@helper
def _lead_m(points: np.ndarray, index: int, player: np.void) -> float:
    """How far the car is past its nearest point. Distances that count from the car itself change smoothly."""
    return to_local(player["x"], player["y"], points[index, 0], points[index, 1], points[index, 2])[0]


@helper
def _steer(points: np.ndarray, index: int, player: np.void) -> float:
    """Pure pursuit."""
    x, y = _point_on(points, index + int((3.0 + 0.3 * player["speed"]) / POINT_SPACING_M))
    ahead, right = to_local(x, y, player["x"], player["y"], player["yaw"])
    if ahead < 0:
        return math.copysign(1.0, right)
    return min(max(2 * right / (ahead**2 + right**2) / _FULL_LOCK_CURVATURE, -1.0), 1.0)


@helper
def _speed_for_bends(points: np.ndarray, index: int, speed: float) -> float:
    for ahead in range(index, min(index + _LOOK_AHEAD_POINTS, len(points) - 8), 2):
        if math.cos(points[ahead + 8, 2] - points[ahead, 2]) < 0.98:
            return min(speed, math.sqrt(traffic_rules.TURN_SPEED_MPS**2 + 3.0 * (ahead - index) * POINT_SPACING_M))
    return speed


@kernel
def _free_distance(points: np.ndarray, index: int, player: np.void, others: np.ndarray) -> float:
    end = min(index + _LOOK_AHEAD_POINTS, len(points))
    lead_m, free_m = _lead_m(points, index, player), math.inf
    for other in others:
        if (other["x"] - player["x"]) ** 2 + (other["y"] - player["y"]) ** 2 > (traffic_rules.LOOK_AHEAD_M + 4) ** 2:
            continue
        for ahead in range(index + 4, end):
            x, y = points[ahead, 0], points[ahead, 1]
            # A cyclist who crosses is as sudden as a walker, and is foreseen as one.
            rides_across = other["half_width"] < 0.5 and abs(math.cos(other["yaw"] - points[ahead, 2])) < 0.5
            if traffic_rules.blocks(other, other["is_walker"], x, y) or (
                rides_across and traffic_rules.blocks(other, True, x, y)
            ):
                free_m = min(free_m, (ahead - index) * POINT_SPACING_M - lead_m - HALF_LENGTH_M - _STANDING_GAP_M)
                break
    return free_m


@kernel
def _control(
    points: np.ndarray, index: int, player: np.void, gap_m: float, halt_in_m: float, limit_mps: float
) -> tuple:
    """Steer, throttle, brake, the speed that they aim at, and the gap to the next obstacle."""
    free_m, gap_m = min(halt_in_m, gap_m), min(max(gap_m + _STANDING_GAP_M, 0.0), _FARTHEST_OBSTACLE_M)
    target = min(_speed_for_bends(points, index, limit_mps), traffic_rules.speed_to_stop_in(min(free_m, 100.0)))
    steer, shortfall = _steer(points, index, player), target - player["speed"]
    if free_m < 0.5:
        return steer, 0.0, 1.0, 0.0, gap_m
    holding_throttle = 0.2 + 0.058 * target
    throttle = min(max(holding_throttle + 0.3 * shortfall, 0.0), 0.85)
    return steer, throttle, min(max(-0.4 * shortfall - 0.5, 0.0), 1.0) if throttle == 0 else 0.0, target, gap_m


@kernel
def _route_ahead(points: np.ndarray, index: int, player: np.void, found: np.ndarray) -> None:
    lead = _lead_m(points, index, player) / POINT_SPACING_M
    for row in range(len(found)):
        place = max(index + lead + (row + 1) * ROUTE_SPACING_M / POINT_SPACING_M, 0.0)
        (x, y), (next_x, next_y) = _point_on(points, int(place)), _point_on(points, int(place) + 1)
        x, y = x + place % 1 * (next_x - x), y + place % 1 * (next_y - y)
        found[row, 0], found[row, 1] = to_local(x, y, player["x"], player["y"], player["yaw"])


@kernel
def _first_conflict_m(
    roads: Roads, lights: np.ndarray, way: int, from_m: float, player: np.void, others: np.ndarray
) -> float:
    """The least `conflict_m` of the cars that move. One that stands is either in the path or waits."""
    found = math.inf
    for other in others:
        is_near = abs(other["x"] - player["x"]) + abs(other["y"] - player["y"]) < 60 + 5 * other["speed"]
        if is_near and other["speed"] > 0.3 and not other["is_walker"]:
            found = min(found, traffic_rules.conflict_m(roads, lights, way, from_m, other))
    return found


@kernel
def _lane_is_taken(
    x: float, y: float, yaw: float, right_m: float, length_m: float, speed: float, others: np.ndarray
) -> bool:
    """Whether the lane that lies `right_m` beside this pose has a car abreast, catching up, or coming the other way."""
    for other in others:
        ahead, right = to_local(other["x"], other["y"], x, y, yaw)
        along, theirs = math.cos(other["yaw"] - yaw), other["speed"]
        if other["is_walker"] or abs(right - right_m) > 2.2 + 0.03 * abs(ahead):
            continue
        if along < -0.5 and -5 < ahead < length_m + 8 + theirs * length_m / traffic_rules.TURN_SPEED_MPS:
            return True
        if along > 0.5 and -(5.5 + 0.5 * theirs + 2.5 * max(theirs - speed, 0.0)) < ahead < 7:
            return True
    return False


@functools.cache
def _streets(town: Town) -> list[tuple[int, int, float]]:
    """For each lane: its light, its sign, and how far before its end a car stops."""
    columns = (town.lanes["light"], town.lanes["sign"], town.lanes["length"] - town.lanes["stop"])
    return list(zip(*(column.tolist() for column in columns), strict=True))


class Pilot:
    """Follows a route, obeys lights and signs, and yields."""

    #: Outside the old benchmarks. From a higher speed it could not stop within the distance that it looks ahead.
    _top_speed_mps = 10.5

    def controls(self, world: World, navigator: Navigator) -> tuple[float, float, float]:
        steer, throttle, brake, *_ = self.decide(world, navigator)
        return steer, throttle, brake

    def decide(self, world: World, navigator: Navigator) -> tuple[float, ...]:
        """What `_control` gives, and then the next light's state and the distance to where a car stops for it."""
        others, town = self._heeded(world), navigator.town
        halt_in_m, *seen = self._at_junctions(world, others, navigator)
        halt_in_m = min(halt_in_m, self._halt_for_next_lane_m(world.player, others, navigator))
        limit_mps = town.records[town.lane_of_point[navigator.route.town_points[navigator.index]]].speed_limit_mps
        limit_mps = min(0.9 * limit_mps, self._top_speed_mps)
        place = navigator.path, navigator.index, world.player
        return *_control(*place, self._free_m(*place, others), halt_in_m, limit_mps), *seen

    def _at_junctions(self, world: World, others: np.ndarray, navigator: Navigator) -> tuple[float, ...]:
        """As `_at_classic_junction`, where junctions may be close together, and lights are judged at the line."""
        town, speed, halts, seen = navigator.town, float(world.player["speed"]), [math.inf], []
        along_m = navigator.along_m
        for crossing in navigator.route.crossings:
            if (to_line_m := crossing.enter_m - along_m) > _FARTHEST_LIGHT_M:
                break
            if crossing.leave_m < along_m:
                continue
            light, sign, setback_m = _streets(town)[crossing.street]
            if light >= 0 and to_line_m > 0.5 - HALF_LENGTH_M:
                seen.append((world.lights.item(light), to_line_m - setback_m))
                halts.append(self._halt_for_stop_line_m(*seen[-1], to_line_m, speed))
            if sign == STOP_SIGN and to_line_m > 0 and navigator.stood_m < crossing.enter_m - 0.6 * STOP_ZONE_M:
                halts.append(to_line_m - setback_m)
            if to_line_m < traffic_rules.LOOK_AHEAD_M:
                # Once it is too late to stop before a conflict, it is safer to get through it.
                from_m = HALF_LENGTH_M - 1 - to_line_m + speed**2 / 25
                conflict_m = _first_conflict_m(town.roads, world.lights, crossing.lane, from_m, world.player, others)
                waits_outside = to_line_m > HALF_LENGTH_M + speed**2 / 12 and conflict_m < traffic_rules.LOOK_AHEAD_M
                halts.append(to_line_m - HALF_LENGTH_M + (0 if waits_outside else conflict_m))
        return min(halts), *(seen or [(_NO_LIGHT, _FARTHEST_LIGHT_M)])[0]

    def _halt_for_next_lane_m(self, player: np.void, others: np.ndarray, navigator: Navigator) -> float:
        """Before a change of lane or a detour, while there is no gap."""
        changes = ((*item[:2], -3.5 if item.turn == CHANGE_LEFT else 3.5) for item in navigator.route.changes)
        for enter_m, leave_m, right_m in (*changes, *(item[:3] for item in navigator.detours)):
            if -3 < (to_change_m := enter_m - navigator.along_m) < 10:
                pose = navigator.route.pose_at(min(navigator.along_m, enter_m))
                if _lane_is_taken(*pose, right_m, leave_m - navigator.along_m, float(player["speed"]), others):
                    return to_change_m - 1
        return math.inf

    def _heeded(self, world: World) -> np.ndarray:
        """The cars and walkers that it takes into account."""
        return world.others

    def _halt_for_light_m(self, light: int, to_stop_m: float, speed: float) -> float:
        """How far ahead it stops for a light in this state. Infinite if it drives on."""
        return to_stop_m if traffic_rules.must_stop(light, to_stop_m, speed) else math.inf

    def _halt_for_stop_line_m(self, light: int, to_stop_m: float, to_line_m: float, speed: float) -> float:
        return traffic_rules.halt_for_stop_line_m(light, to_stop_m, to_line_m, speed)

    def _free_m(self, points: np.ndarray, index: int, player: np.void, others: np.ndarray) -> float:
        """How far it can drive before it must stand for a car or a walker."""
        return _free_distance(points, index, player, others)


class BlindPilot(Pilot):
    """Ignores cars and walkers, but not lights."""

    def _heeded(self, world: World) -> np.ndarray:
        return world.others[:0]


@kernel
def _mark_in_view(player: np.void, others: np.ndarray, found: np.ndarray) -> None:
    for index in range(len(others)):
        other = others[index]
        ahead, right = to_local(other["x"], other["y"], player["x"], player["y"], player["yaw"])
        ahead += other["half_length"] - _CAMERA_AHEAD_M
        found[index] = 0 < ahead < _FARTHEST_LIGHT_M and abs(right) < ahead * _VIEW_SLOPE + other["half_width"]


@kernel
def _free_of_walkers(points: np.ndarray, index: int, player: np.void, others: np.ndarray) -> float:
    """As `_free_distance`, but for any walker near the route, whichever way it goes."""
    lead_m = _lead_m(points, index, player)
    for step in range(_LOOK_AHEAD_POINTS):
        x, y = _point_on(points, index + step)
        for other in others:
            ahead, right = to_local(other["x"], other["y"], x, y, points[min(index + step, len(points) - 1), 2])
            if other["is_walker"] and abs(ahead) < POINT_SPACING_M and abs(right) < _WALKER_ASIDE_M:
                return step * POINT_SPACING_M + ahead - lead_m - HALF_LENGTH_M - _WALKER_GAP_M
    return math.inf


class CautiousPilot(Pilot):
    """Decides from what one frame of the forward camera shows, so that a student can learn every one of its labels.

    A frame does not show which way a walker goes, or anything beside the car, or a lamp that the car has nearly passed.
    """

    _top_speed_mps = _CRUISE_SPEED_MPS  # No sign shows a higher limit.

    def _heeded(self, world: World) -> np.ndarray:
        _mark_in_view(world.player, world.others, in_view := np.empty(len(world.others), bool))
        return world.others[in_view]

    def _halt_for_light_m(self, light: int, to_stop_m: float, speed: float) -> float:
        return to_stop_m - _SHORT_OF_STOP_M if light != GREEN and to_stop_m > -_LAMP_IN_VIEW_M else math.inf

    def _halt_for_stop_line_m(self, light: int, to_stop_m: float, to_line_m: float, speed: float) -> float:
        return self._halt_for_light_m(light, to_stop_m, speed)

    def _free_m(self, points: np.ndarray, index: int, player: np.void, others: np.ndarray) -> float:
        cars = others[~others["is_walker"]]
        return min(_free_distance(points, index, player, cars), _free_of_walkers(points, index, player, others))


PILOTS = {"expert": Pilot, "cautious_expert": CautiousPilot, "blind_expert": BlindPilot}


class Expert:
    """One of PILOTS in every slot."""

    def __init__(self, environment: DrivingEnvironment, name: str = "expert") -> None:
        self._environment, self._pilot = environment, PILOTS[name]()

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        return np.array([self._controls(slot) for slot in slots.tolist()], np.float32)

    def labels(self, slots: np.ndarray) -> Batch:
        """EXPERT_ACTION, and those of LABELS that describe the present moment."""
        rows, routes = [], np.empty((len(slots), *LABELS[ROUTE_AHEAD].shape), np.float32)
        for slot, route in zip(slots.tolist(), routes, strict=True):
            world, navigator = self._environment.backend.world(slot), self._environment.navigator(slot)
            rows.append((*self._pilot.decide(world, navigator), *world.player.item()[:3]))
            _route_ahead(navigator.path, navigator.index, world.player, route)
        values = np.array(rows, np.float32)
        values[:, -1] = (values[:, -1] + np.pi) % (2 * np.pi) - np.pi
        names = (EXPERT_ACTION, "target_speed", "obstacle_distance", "light_state", "light_distance", POSE)
        found = dict(zip(names, np.split(values, [3, 4, 5, 6, 7], axis=1), strict=True))
        return found | {"light_state": found["light_state"][:, 0].astype(np.uint8), ROUTE_AHEAD: routes}

    def _controls(self, slot: int) -> tuple[float, float, float]:
        return self._pilot.controls(self._environment.backend.world(slot), self._environment.navigator(slot))


class ForwardDriver:
    """The official benchmark's baseline: throttle 0.9 and nothing else."""

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        return np.tile(np.array([0, 0.9, 0], np.float32), (len(slots), 1))
