"""The traffic's cars. They ride the middles of their lanes, as fast as the road and whatever is ahead allow."""

import math

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.lanes import USUAL_SPEED_LIMIT_MPS
from coach_ext.driving.roads.town import Roads
from coach_ext.driving.traffic_rules import LOOK_AHEAD_M, TURN_SPEED_MPS, blocks, speed_to_stop_in
from coach_ext.driving.world import DEBRIS, HALF_LENGTH_M, PEDESTRIAN, SCRIPT
from coach_ext.simulator import lane_keeping
from coach_ext.simulator.facts import QUEUE_SPACING_M
from coach_ext.simulator.right_of_way import speed_at_junction
from coach_ext.simulator.state import AWAY_M, CARS, OneWorld

#: Both are in m/s².
_ACCELERATION = 3.0
_EMERGENCY_BRAKING = 8.0
#: A car that may go only slower than this stands.
_SLOWEST_MPS = 0.5
#: A car that has stood this long is stuck, and starts again elsewhere.
_PATIENCE_S = 90.0
#: Cars look only so far ahead, so on a highway they drive at most this many times as fast as in a street.
_MOST_HURRY = 1.35
_FARTHEST_LEADER_M = 25.0


@helper
def _ahead_on_lanes_m(roads: Roads, intent: np.void, theirs: np.void) -> float:
    """Return how far another car is ahead of one along the lanes that this will take. It is not above 0 otherwise."""
    lane = roads.lanes[intent["lane"]]
    next_lane = intent["next_lane"]
    their_lane = roads.lanes[theirs["lane"]]
    # The ways through a junction from one street overlap at first, so they count as one lane.
    is_in_junction = their_lane["junction"] >= 0
    shares_way = is_in_junction and lane["junction"] >= 0 and their_lane["approach"] == lane["approach"]
    if theirs["lane"] == intent["lane"] or shares_way:
        apart_m = theirs["along"] - intent["along"]
        is_ring = next_lane == intent["lane"]
        return apart_m + lane["length"] if is_ring and apart_m <= 0 else apart_m
    rest_of_lane_m = lane["length"] - intent["along"]
    if theirs["lane"] == next_lane or (is_in_junction and their_lane["approach"] == intent["lane"]):
        return rest_of_lane_m + theirs["along"]
    if next_lane >= 0 and theirs["lane"] == roads.exits[next_lane, 0]:
        return rest_of_lane_m + roads.lanes[next_lane]["length"] + theirs["along"]
    return 0.0


@helper
def _speed_behind_cars(roads: Roads, world: OneWorld, index: int) -> float:
    """Return the speed at which one of `world.cars` can still queue up behind those ahead of it."""
    car = world.cars[index]
    speed = math.inf
    for other_index in range(len(world.cars)):
        other = world.cars[other_index]
        is_far = (other["x"] - car["x"]) ** 2 + (other["y"] - car["y"]) ** 2 > _FARTHEST_LEADER_M**2
        if is_far or other_index == index:
            continue
        apart_m = _ahead_on_lanes_m(roads, world.car_intents[index], world.car_intents[other_index])
        if apart_m > 0:
            their_braking_m = 0.12 * other["speed"] ** 2
            speed = min(speed, speed_to_stop_in(apart_m - QUEUE_SPACING_M + their_braking_m))
    return speed


@helper
def _speed_before(roads: Roads, car: np.void, intent: np.void, other: np.void) -> float:
    """Return the speed at which a car can still stop for an actor that does not keep to the lanes."""
    if (other["x"] - car["x"]) ** 2 + (other["y"] - car["y"]) ** 2 < (LOOK_AHEAD_M + 4) ** 2:
        for ahead_m in range(2, int(LOOK_AHEAD_M)):
            x, y, _ = lane_keeping.pose_ahead(roads, intent, ahead_m)
            if blocks(other, other["kind"] == PEDESTRIAN, x, y):
                return speed_to_stop_in(ahead_m - HALF_LENGTH_M - 1.5)
    return math.inf


@helper
def _list_rows_on_road(world: OneWorld) -> int:
    """List the rows of the scripted actors and the crossing walkers that cars stop for, and return how many."""
    count = 0
    for row in range(world.status["ends"][CARS], len(world.actors)):
        is_on_road = world.intents[row]["origin"] >= 0 or world.actors[row]["mover"] == SCRIPT
        if is_on_road and world.actors[row]["kind"] != DEBRIS:
            world.listed_rows[count] = row
            count += 1
    return count


@helper
def _speed_before_others(roads: Roads, world: OneWorld, index: int, rows_on_road: np.ndarray) -> float:
    """Return the speed that driven cars and the actors in these rows allow one of `world.cars`."""
    car = world.cars[index]
    intent = world.car_intents[index]
    speed = math.inf
    if not intent["is_away"]:
        for driven in world.driven:
            speed = min(speed, _speed_before(roads, car, intent, driven))
    for row in rows_on_road:
        speed = min(speed, _speed_before(roads, car, intent, world.actors[row]))
    return speed


@helper
def _cruising_speed(roads: Roads, status: np.void, car: np.void, intent: np.void) -> float:
    limit_mps = min(roads.speed_limits_mps[lane_keeping.point_of(roads, intent)], status["top_speed_mps"])
    hurry = min(limit_mps / USUAL_SPEED_LIMIT_MPS, _MOST_HURRY)
    _, _, yaw_ahead = lane_keeping.pose_ahead(roads, intent, 8.0)
    is_in_bend = math.cos(yaw_ahead - car["yaw"]) < 0.97
    return min(intent["pace"] * hurry, TURN_SPEED_MPS if is_in_bend else math.inf)


@helper
def _is_ordered_to_stop(world: OneWorld, car: np.void) -> bool:
    """Say whether a scenario stops the cars ahead of the ego vehicle, and this is one."""
    order = world.status["bubble"]
    if not order["stops_ahead"]:
        return False
    ahead_m, right_m = to_local(car["x"], car["y"], order["x"], order["y"], order["yaw"])
    return 0 < ahead_m < 2 * _FARTHEST_LEADER_M and abs(right_m) < 8 and math.cos(car["yaw"] - order["yaw"]) > 0.5


@helper
def _drive_car(roads: Roads, world: OneWorld, index: int, rows_on_road: np.ndarray) -> None:
    car = world.cars[index]
    intent = world.car_intents[index]
    step_s = world.status["step_s"]
    lane_keeping.try_lane_change(roads, world, index)
    wanted = min(
        _cruising_speed(roads, world.status, car, intent),
        _speed_behind_cars(roads, world, index),
        speed_at_junction(roads, world, index),
        _speed_before_others(roads, world, index, rows_on_road),
    )
    is_at_dead_end = intent["next_lane"] < 0 and intent["along"] > roads.lanes[intent["lane"]]["length"] - 6
    if is_at_dead_end or wanted < _SLOWEST_MPS or _is_ordered_to_stop(world, car):
        wanted = 0.0
    car["speed"] += min(max(wanted - car["speed"], -_EMERGENCY_BRAKING * step_s), _ACCELERATION * step_s)
    if car["speed"] > 0:
        lane_keeping.advance(roads, world, index)
        car["z"] = roads.heights_m[lane_keeping.point_of(roads, intent)]

    intent["waited_s"] = 0.0 if car["speed"] > 0 else intent["waited_s"] + step_s
    is_unseen = lane_keeping.is_clear_of(world.driven, car["x"], car["y"], lane_keeping.OUT_OF_REACH_M)
    may_vanish = is_unseen or world.status["clears_jams"]
    if is_at_dead_end or (intent["waited_s"] > _PATIENCE_S and may_vanish):
        lane_keeping.start_elsewhere(roads, world, index)


@helper
def hide_other_level(roads: Roads, world: OneWorld) -> None:
    """Put the cars on the other level of an overpass where nothing sees or meets them, until `drive_cars`."""
    level = world.status["level"]
    if not level:
        return
    for index in range(len(world.cars)):
        intent = world.car_intents[index]
        intent["is_away"] = roads.overpass_levels[lane_keeping.point_of(roads, intent)] == -level
        if intent["is_away"]:
            world.cars[index]["x"] += AWAY_M


@helper
def drive_cars(roads: Roads, world: OneWorld) -> None:
    """Move all of the traffic's cars for a step."""
    for index in range(len(world.cars)):
        if world.car_intents[index]["is_away"]:
            world.cars[index]["x"] -= AWAY_M
    count = _list_rows_on_road(world)
    rows_on_road = world.listed_rows[:count]
    for index in range(len(world.cars)):
        _drive_car(roads, world, index, rows_on_road)
    hide_other_level(roads, world)
