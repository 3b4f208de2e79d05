"""Where a car of the traffic is on its lanes, and how it moves along them and changes between them."""

import math

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.town import Roads
from coach_ext.simulator.facts import QUEUE_SPACING_M
from coach_ext.simulator.motion import move_unless_hit, shoved
from coach_ext.simulator.state import DRIVEN, OneWorld, draw

#: What a car has been permitted at its next junction: nothing, to pass its stopping place, or to enter.
APPROACHING, ROOM_RESERVED, HOLDS_JUNCTION = range(3)
#: Cars vanish and appear only this far from a driven car.
OUT_OF_REACH_M = 30.0
#: How often a car tries to change lanes, and how often one does whose lane ends.
_CHANGES_PER_S = 0.04
_MERGES_PER_S = 1.0
#: A change needs this much free road ahead and behind, and this much before the stopping place.
_CHANGE_GAP_M = 14.0
_CHANGE_ROOM_M = 35.0
#: One that comes from behind, faster by more than the traffic's speeds differ, must be this long in catching up.
_USUAL_SPREAD_MPS = 3.0
_CATCHING_UP_S = 5.0
_STEEPEST_CHANGE = 0.16
_Pose = tuple[float, float, float]


@helper
def _pose_on(roads: Roads, lane_index: int, along_m: float) -> _Pose:
    lane = roads.lanes[lane_index]
    position = lane["first"] + min(along_m / lane["length"], 0.999999) * (lane["last"] - lane["first"])
    index = int(position)
    share = position - index
    points = roads.points
    return (
        points[index, 0] + (points[index + 1, 0] - points[index, 0]) * share,
        points[index, 1] + (points[index + 1, 1] - points[index, 1]) * share,
        points[index, 2] + (points[index + 1, 2] - points[index, 2]) * share,
    )


@helper
def pose_ahead(roads: Roads, intent: np.void, distance_m: float) -> _Pose:
    """Return the pose on the middle of its lanes that a car reaches after this distance."""
    lane = intent["lane"]
    next_lane = intent["next_lane"]
    along_m = intent["along"] + distance_m
    while along_m > roads.lanes[lane]["length"] and next_lane >= 0:
        along_m -= roads.lanes[lane]["length"]
        lane = next_lane
        next_lane = roads.exits[lane, 0]
    return _pose_on(roads, lane, along_m)


@helper
def point_of(roads: Roads, intent: np.void) -> int:
    """Return the index of the town's point that a car has passed last."""
    lane = roads.lanes[intent["lane"]]
    return int(lane["first"] + min(intent["along"] / lane["length"], 1.0) * (lane["last"] - lane["first"]))


@helper
def choose_exit(roads: Roads, intent: np.void, status: np.void) -> None:
    """Draw the lane that a car takes after its present one. It is -1 at a dead end."""
    choice = int(draw(status) * roads.lanes[intent["lane"]]["exit_count"])
    intent["next_lane"] = roads.exits[intent["lane"], choice]


@helper
def place_car(roads: Roads, world: OneWorld, index: int, lane: int, along_m: float) -> None:
    """Make one of `world.cars` stand at a place on a lane."""
    car = world.cars[index]
    car["x"], car["y"], car["yaw"] = _pose_on(roads, lane, along_m)
    car["speed"] = 0.0
    intent = world.car_intents[index]
    intent["lane"] = lane
    intent["along"] = along_m
    intent["aside"] = 0.0
    intent["shove"][0] = 0.0
    intent["shove"][1] = 0.0
    intent["permission"] = APPROACHING
    intent["waited_s"] = 0.0
    intent["is_away"] = False
    car["z"] = roads.heights_m[point_of(roads, intent)]
    choose_exit(roads, intent, world.status)


@helper
def is_clear_of(actors: np.ndarray, x: float, y: float, distance_m: float) -> bool:
    """Say whether all of these actors are farther than a distance from a place."""
    for actor in actors:  # noqa: SIM110  # Numba compiles no generator expressions.
        if math.hypot(x - actor["x"], y - actor["y"]) <= distance_m:
            return False
    return True


@helper
def start_elsewhere(roads: Roads, world: OneWorld, index: int) -> None:
    """Move one of `world.cars` to a random place, if that is free. The caller tries again if it must."""
    lane = int(draw(world.status) * len(roads.lanes))
    along_m = draw(world.status) * roads.lanes[lane]["stop"]
    x, y, _ = _pose_on(roads, lane, along_m)
    is_street = roads.lanes[lane]["junction"] < 0
    is_unseen = is_clear_of(world.driven, x, y, OUT_OF_REACH_M)
    if is_street and is_unseen and is_clear_of(world.cars, x, y, 2 * QUEUE_SPACING_M):
        place_car(roads, world, index, lane, along_m)


@helper
def _hinders_change(others: np.ndarray, car: np.void, side: int) -> bool:
    """Say whether one of the others is on the lane to the left (-1) or right (1) of a car, or close ahead of it."""
    for other in others:
        ahead, right = to_local(other["x"], other["y"], car["x"], car["y"], car["yaw"])
        nearest_aside_m = -1.5 if ahead > 0 else 1.5
        catching_up_m = _CATCHING_UP_S * max(other["speed"] - car["speed"] - _USUAL_SPREAD_MPS, 0.0)
        if -_CHANGE_GAP_M - catching_up_m < ahead < _CHANGE_GAP_M and nearest_aside_m < side * right < 8.5:
            return True
    return False


@helper
def try_lane_change(roads: Roads, world: OneWorld, index: int) -> None:
    """Now and then, give one of `world.cars` the lane beside it. `advance` then moves it over."""
    car = world.cars[index]
    intent = world.car_intents[index]
    status = world.status
    lane = roads.lanes[intent["lane"]]
    if intent["aside"] or car["speed"] < 3 or lane["stop"] - intent["along"] < _CHANGE_ROOM_M:
        return
    if draw(status) > status["step_s"] * (_CHANGES_PER_S if lane["exit_count"] else _MERGES_PER_S):
        return
    column = int(2 * draw(status))
    side = 2 * column - 1
    target = roads.changes[point_of(roads, intent), column]
    if target < 0 or _hinders_change(world.driven, car, side) or _hinders_change(world.cars, car, side):
        return
    new_lane = roads.lanes[roads.lane_of_point[target]]
    if not new_lane["exit_count"]:
        return
    point = roads.points[target]
    ahead, right = to_local(car["x"], car["y"], point[0], point[1], point[2])
    share_of_lane = (target - new_lane["first"]) / (new_lane["last"] - new_lane["first"])
    intent["lane"] = roads.lane_of_point[target]
    intent["along"] = max(share_of_lane * new_lane["length"] + ahead, 0.0)
    intent["aside"] = right
    intent["permission"] = APPROACHING
    choose_exit(roads, intent, status)


@helper
def advance(roads: Roads, world: OneWorld, index: int) -> None:
    """Move one of `world.cars` for a step at its present speed, unless it runs into a driven car."""
    car = world.cars[index]
    intent = world.car_intents[index]
    distance_m = car["speed"] * world.status["step_s"]
    x, y, yaw = pose_ahead(roads, intent, distance_m)
    aside_m = 0.0
    if intent["aside"]:
        slope = math.copysign(min(0.03 + 0.12 * abs(intent["aside"]), _STEEPEST_CHANGE), intent["aside"])
        if abs(intent["aside"]) > abs(slope) * distance_m:
            aside_m = intent["aside"] - slope * distance_m
        x -= math.sin(yaw) * aside_m
        y += math.cos(yaw) * aside_m
        yaw -= slope
    if intent["is_away"]:
        car["x"] = x
        car["y"] = y
        car["yaw"] = yaw
    elif not move_unless_hit(world, world.status["ends"][DRIVEN] + index, shoved(intent, (x, y, yaw), distance_m)):
        return
    intent["aside"] = aside_m
    intent["along"] += distance_m
    while intent["along"] > roads.lanes[intent["lane"]]["length"] and intent["next_lane"] >= 0:
        intent["along"] -= roads.lanes[intent["lane"]]["length"]
        intent["lane"] = intent["next_lane"]
        intent["permission"] = HOLDS_JUNCTION if roads.lanes[intent["lane"]]["junction"] >= 0 else APPROACHING
        choose_exit(roads, intent, world.status)
