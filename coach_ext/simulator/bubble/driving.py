"""Moves the bubble's cars, much as CARLA's traffic manager does under the official evaluator."""

import math

import numpy as np

from coach_ext.driving.compiled import helper
from coach_ext.driving.roads.town import Roads
from coach_ext.simulator import lane_keeping
from coach_ext.simulator.heeding import HARDEST_BRAKING, speed_behind_others, way_spacing_m
from coach_ext.simulator.right_of_way import speed_at_junction
from coach_ext.simulator.state import DRIVEN, WAY_POINTS, OneWorld

#: What decides a car's speed: its distance from the ego vehicle on the same road, or beyond the junction; the last
#: sign that it has passed, as it crosses or comes the other way; or nothing, as it stands.
ON_ROAD, LEADING, CROSSING, ONCOMING, STANDING = range(5)
#: These five were measured on CARLA's traffic manager, under the official evaluator. A car leaves so much room to the
#: one ahead, and so many seconds more. It keeps this share of the speed that it is given. It gains speed, in m/s²,
#: slowly until its engine has caught up.
_GAP_M = 4.8
_HEADWAY_S = 1.0
_SPEED_SHARE = 0.96
_FIRST_ACCELERATION = 1.0
_ACCELERATION = 4.5
#: In m/s²: how hard a bend may push a car aside.
_SIDEWAYS_ACCELERATION = 5.9
#: A car ahead slows down over this distance, and stands at its end, which lies the farther the faster the ego is.
_SLOWING_M = 15.0
_FARTHEST_AHEAD_M = 45.0
_FARTHER_S = 1.7


@helper
def _speed_near_ego(world: OneWorld, car: np.void, role: int) -> float:
    """Return the speed of a car that keeps its place round the ego vehicle."""
    bubble = world.status["bubble"]
    ego_speed = abs(world.actors[0]["speed"])
    limit_mps = bubble["limit_mps"]
    east_m = car["x"] - bubble["x"]
    south_m = car["y"] - bubble["y"]
    distance_m = math.hypot(east_m, south_m)
    is_behind = east_m * math.cos(bubble["yaw"]) + south_m * math.sin(bubble["yaw"]) < 0
    if role == ON_ROAD and bubble["stops_behind"] and is_behind:
        return 0.0
    if role == ON_ROAD and bubble["stops_ahead"] and not is_behind:
        return 0.0
    if role == ON_ROAD and bubble["is_at_junction"] and not bubble["keeps_back"]:
        return limit_mps
    if not is_behind:
        farthest_m = _FARTHEST_AHEAD_M + _FARTHER_S * ego_speed + bubble["extra_room_m"]
        share = (farthest_m - distance_m) / _SLOWING_M * (1.5 if role == LEADING else 1.0)
        return limit_mps * min(max(share, 0.0), 1.0)
    if bubble["keeps_back"]:
        return min(max(limit_mps * (distance_m / _SLOWING_M - 1) + ego_speed, 0.0), limit_mps)
    return limit_mps * min(1 + distance_m / _SLOWING_M, 2.0)


@helper
def _cruising_speed(world: OneWorld, car: np.void, intent: np.void) -> float:
    if intent["role"] == STANDING:
        return 0.0
    if intent["role"] == CROSSING or intent["role"] == ONCOMING:
        return intent["pace"]
    return min(_speed_near_ego(world, car, intent["role"]), world.status["bubble"]["top_speed_mps"])


@helper
def _speed_on_way(roads: Roads, world: OneWorld, index: int) -> float:
    """Return the speed that the bends and the actors ahead of one of `world.cars` allow."""
    car = world.cars[index]
    gap_m = _GAP_M + _HEADWAY_S * car["speed"]
    spacing_m = way_spacing_m(car, gap_m)
    for point in range(WAY_POINTS):
        pose = lane_keeping.pose_ahead(roads, world.car_intents[index], (point + 1) * spacing_m)
        world.way[point, 0], world.way[point, 1], world.way[point, 2] = pose
    bend_points = WAY_POINTS // 2
    curvature = abs(math.sin(world.way[bend_points - 1, 2] - car["yaw"])) / (bend_points * spacing_m)
    in_bend_mps = math.sqrt(_SIDEWAYS_ACCELERATION / max(curvature, 1e-6))
    return min(in_bend_mps, speed_behind_others(world, world.status["ends"][DRIVEN] + index, spacing_m, gap_m))


@helper
def _read_signs(roads: Roads, intent: np.void, from_point: int) -> None:
    to_point = lane_keeping.point_of(roads, intent)
    for point in range(max(from_point, to_point - 8) + 1, to_point + 1):
        if roads.signs_mps[point]:
            intent["pace"] = roads.signs_mps[point]


@helper
def drive_cars(roads: Roads, world: OneWorld) -> None:
    """Move all of the bubble's cars for a step."""
    step_s = world.status["step_s"]
    for index in range(len(world.cars)):
        car = world.cars[index]
        intent = world.car_intents[index]
        if not roads.lanes[intent["lane"]]["exit_count"]:
            lane_keeping.try_lane_change(roads, world, index)
        wanted = _SPEED_SHARE * _cruising_speed(world, car, intent)
        if wanted > 0:
            wanted = min(wanted, _speed_on_way(roads, world, index))
        if intent["role"] != ONCOMING:
            wanted = min(wanted, speed_at_junction(roads, world, index))
        acceleration = _ACCELERATION if car["speed"] > 0.55 else _FIRST_ACCELERATION
        car["speed"] += min(max(wanted - car["speed"], -HARDEST_BRAKING * step_s), acceleration * step_s)
        intent["waited_s"] = 0.0 if car["speed"] > 0.3 else intent["waited_s"] + step_s
        if car["speed"] > 0:
            point = lane_keeping.point_of(roads, intent)
            lane_keeping.advance(roads, world, index)
            _read_signs(roads, intent, point)
            car["z"] = roads.heights_m[lane_keeping.point_of(roads, intent)]
