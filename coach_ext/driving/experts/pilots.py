"""The experts' decisions for one car: where it must halt for lights, signs and others, and how fast it goes."""

import functools
import math
from typing import NamedTuple

import numpy as np

from coach_ext.core.cars import CARS, Car
from coach_ext.core.driving_spaces import LIGHT_STATES
from coach_ext.driving.experts import obstacles
from coach_ext.driving.experts.control import Pace, control, look_ahead_m
from coach_ext.driving.experts.gaps import Gap, Streams
from coach_ext.driving.experts.paths import Path, path_of
from coach_ext.driving.experts.sight import mark_seen
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.route import Crossing
from coach_ext.driving.roads.town import Town
from coach_ext.driving.traffic_rules import LOOK_AHEAD_M, hard_stop_m, must_stop
from coach_ext.driving.world import GREEN, HALF_LENGTH_M, PEDESTRIAN, RED, YELLOW, World

#: The labels give these distances where no obstacle or light is nearer.
_FARTHEST_OBSTACLE_M = LOOK_AHEAD_M - HALF_LENGTH_M
_FARTHEST_LIGHT_M = 2 * LOOK_AHEAD_M
#: Some streets are shorter than half a car, and a car that waited on one would have its nose beyond the stop line.
_LEAST_SETBACK_M = 3.0
#: At a stop sign it halts this far before the middle of the sign's box.
_SHORT_OF_SIGN_M = 0.5
#: It drives on at yellow only if it reaches the line within this time.
_LONGEST_DASH_S = 1.8
_WALKING_MPS = 2.0
#: The cautious expert halts this far before other cars do.
_SHORT_OF_STOP_M = 1.5
#: A lamp stays below the frame's row 40 until the car is this far past the place where other cars halt.
_LAMP_IN_VIEW_M = 3.0
#: It stays below row 115, where the CIL paper's crop begins, until the car is this far past that place.
_LAMP_IN_CROP_M = 2.0


class LightAhead(NamedTuple):
    #: An index into LIGHT_STATES.
    state: int
    #: How far ahead a car stops for it.
    to_stop_m: float


_NO_LIGHT = LightAhead(LIGHT_STATES.index("none"), _FARTHEST_LIGHT_M)


class Decision(NamedTuple):
    """An expert's controls, and what they rest on."""

    steer: float
    throttle: float
    brake: float
    target_speed_mps: float
    obstacle_distance_m: float
    light_state: int
    light_distance_m: float
    #: How far ahead it means to stand for a light, a sign or a gap. That is infinite if it does not.
    halt_m: float
    path: Path

    @property
    def has_obstacle(self) -> bool:
        return self.obstacle_distance_m < _FARTHEST_OBSTACLE_M


class _StreetEnd(NamedTuple):
    light: int
    #: How far before the street's end a waiting car's centre is.
    setback_m: float


@functools.lru_cache(maxsize=64)
def _street_ends(town: Town) -> list[_StreetEnd]:
    """Return each lane's end as plain numbers, which Python reads much faster than a NumPy record."""
    setbacks_m = np.maximum(town.lanes["length"] - town.lanes["stop"], _LEAST_SETBACK_M)
    columns = (town.lanes["light"], setbacks_m)
    return [_StreetEnd(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


class Pilot:
    """Follows a route, obeys lights and signs, and yields. Each halt is a distance ahead, or infinite for none."""

    top_speed_mps = math.inf

    def __init__(self, teaches: bool = False) -> None:
        """`teaches` says whether its decisions are the labels of a student, who sees only what a camera shows."""
        self._teaches = teaches

    def decide(self, world: World, navigator: Navigator, fields: np.ndarray) -> Decision:
        """`fields` is an array of FIELD, with what the car's sensors cover."""
        car = CARS[navigator.rules.car]
        others = self.heeded(world, fields)
        path = path_of(world, others, navigator)
        pace = Pace(float(car.below_limit_mps), self.top_speed_mps, float(car.turn_speed_mps))
        gap = Gap()
        if world.scenarios.streams or path.lanes:
            streams = Streams(world.scenarios.streams, path.lanes, world.ego, others)
            gap = streams.gap(car, path, world.ego, pace)
            others = others[~streams.has | (others["speed"] < 1)]
        junction_halt_m, light = self._at_junctions(world, others, navigator)
        room_m = self.room_m(car, path, world.ego, others)
        halt_m = min(junction_halt_m, path.halt_m, gap.halt_m)
        stand_m = min(halt_m, room_m)
        controls = control(
            car.tuning, path.points, path.nearest, world.ego, stand_m, path.limits_mps, pace, gap.dash_mps
        )
        obstacle_m = min(max(room_m + obstacles.STANDING_GAP_M, 0.0), _FARTHEST_OBSTACLE_M)
        return Decision(*controls, obstacle_m, *light, halt_m, path)

    def lasting_room_m(self, world: World, navigator: Navigator, fields: np.ndarray, path: Path) -> float:
        """Return how far it can drive before it must stand for one of the others who is not about to drive off."""
        others = self.heeded(world, fields)
        return self.room_m(CARS[navigator.rules.car], path, world.ego, others[others["speed"] < _WALKING_MPS])

    def heeded(self, world: World, fields: np.ndarray) -> np.ndarray:
        """Return the other actors that it takes into account."""
        return world.others

    def room_m(self, car: Car, path: Path, ego: np.void, others: np.ndarray) -> float:
        """Return how far it can drive before it must stand for one of the others."""
        return obstacles.room_on_path_m(path.points, path.nearest, ego, others, car.slowest_leader_mps)

    def halt_for_light_m(self, light: LightAhead, to_line_m: float, speed: float, is_tail_judged: bool) -> float:
        """Return where it halts for a light whose stop line is `to_line_m` ahead.

        Well past its stopping place the lamp is out of the camera's view, and waiting there would teach a student to
        stand for no reason. So a teacher drives on, as the traffic does. A driver that is scored waits there all the
        same if it might not be over the line in time.
        """
        room_m = to_line_m if is_tail_judged else to_line_m - HALF_LENGTH_M
        can_stop = hard_stop_m(speed) < room_m or speed < 2
        stops = light.state == RED or (light.state == YELLOW and can_stop)
        if not is_tail_judged:
            is_early_enough = must_stop(light.state, light.to_stop_m, speed)
            if self._teaches:
                stops = stops and is_early_enough and light.to_stop_m > -_LAMP_IN_CROP_M
            else:
                is_late = light.state == RED or room_m > speed * _LONGEST_DASH_S
                stops = stops and (is_early_enough or (is_late and can_stop and room_m > 0))
        return light.to_stop_m if stops else math.inf

    def _at_junctions(self, world: World, others: np.ndarray, navigator: Navigator) -> tuple[float, LightAhead]:
        """Return the nearest halt for any of the junctions ahead, which may be close together, and the next light."""
        speed = float(world.ego["speed"])
        along_m = navigator.along_m
        reach_m = look_ahead_m(speed)
        halts_m = [math.inf]
        lights = []
        for crossing in navigator.route.crossings:
            to_line_m = crossing.enter_m - along_m
            if to_line_m > reach_m + LOOK_AHEAD_M:
                break
            if crossing.leave_m < along_m:
                continue
            street = _street_ends(navigator.town)[crossing.street]
            to_stop_m = to_line_m - street.setback_m
            tail_is_before_line = to_line_m > 0.5 - HALF_LENGTH_M
            if street.light >= 0 and tail_is_before_line:
                lights.append(LightAhead(world.lights.item(street.light), to_stop_m))
                halts_m.append(self.halt_for_light_m(lights[-1], to_line_m, speed, navigator.is_tail_judged))
            halts_m.append(_halt_for_sign_m(navigator, crossing))
            if to_line_m < reach_m:
                halts_m.append(_halt_for_crossing_traffic_m(world, others, navigator.town, crossing, to_line_m))
        is_light_near = bool(lights) and lights[0].to_stop_m <= _FARTHEST_LIGHT_M
        return min(halts_m), lights[0] if is_light_near else _NO_LIGHT


def _halt_for_sign_m(navigator: Navigator, crossing: Crossing) -> float:
    sign_m = navigator.due_sign_m(crossing)
    return math.inf if sign_m is None else sign_m - _SHORT_OF_SIGN_M - navigator.along_m


def _halt_for_crossing_traffic_m(
    world: World, others: np.ndarray, town: Town, crossing: Crossing, to_line_m: float
) -> float:
    """Return where a car halts for traffic that crosses its way through a junction: outside it, if it still can."""
    speed = float(world.ego["speed"])
    # Once it is too late to stop before a conflict, it is safer to get through it.
    avoidable_from_m = HALF_LENGTH_M - 1 - to_line_m + speed**2 / 25
    conflict_m = obstacles.first_conflict_m(
        town.roads, world.lights, crossing.lane, avoidable_from_m, world.ego, others
    )
    nose_to_line_m = to_line_m - HALF_LENGTH_M
    waits_outside = to_line_m > HALF_LENGTH_M + speed**2 / 12 and conflict_m < LOOK_AHEAD_M
    return nose_to_line_m if waits_outside else nose_to_line_m + conflict_m


class BlindPilot(Pilot):
    """Ignores cars and walkers, but not lights."""

    def heeded(self, world: World, fields: np.ndarray) -> np.ndarray:
        return world.others[:0]


class CautiousPilot(Pilot):
    """Decides from what one frame of the car's own sensors shows, so that a student can learn every one of its labels.

    A frame does not show which way a walker goes, or what is out of view, or a lamp that the car has nearly passed.
    """

    #: A frame does not show which sign the car has passed last.
    top_speed_mps = 7.5

    def heeded(self, world: World, fields: np.ndarray) -> np.ndarray:
        is_seen = np.empty(len(world.others), bool)
        mark_seen(fields, world.ego, world.others, is_seen)
        return world.others[is_seen]

    def room_m(self, car: Car, path: Path, ego: np.void, others: np.ndarray) -> float:
        before_vehicles_m = super().room_m(car, path, ego, others[others["kind"] != PEDESTRIAN])
        before_walkers_m = obstacles.room_before_walkers_m(path.points, path.nearest, ego, others)
        return min(before_vehicles_m, before_walkers_m)

    def halt_for_light_m(self, light: LightAhead, to_line_m: float, speed: float, is_tail_judged: bool) -> float:
        is_in_view = light.to_stop_m > -_LAMP_IN_VIEW_M
        return light.to_stop_m - _SHORT_OF_STOP_M if light.state != GREEN and is_in_view else math.inf


PILOTS = {"expert": Pilot, "cautious_expert": CautiousPilot, "blind_expert": BlindPilot}
