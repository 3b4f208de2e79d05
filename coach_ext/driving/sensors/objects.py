"""Reads `Objects` from a world."""

import math
from typing import TypeVar

import numpy as np

from coach_ext.core.privileged import Objects
from coach_ext.driving.compiled import helper, int64, kernel
from coach_ext.driving.geometry import to_local
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.relations import CLEARANCE_M
from coach_ext.driving.world import EGO_ID, HALF_LENGTH_M, World

_ROUTE = Objects.KINDS.index("route")
#: The kinds of actor, and the states of a light, follow these in their own order.
_FIRST_ACTOR = Objects.KINDS.index("vehicle")
_FIRST_LIGHT = Objects.KINDS.index("green_light")
_EMERGENCY_VEHICLE = Objects.KINDS.index("emergency_vehicle")
_STOP_SIGN = Objects.KINDS.index("stop_sign")
#: The length that a stop line is given.
_LINE_M = 1.0
_NO_SIGNALS = np.empty((0, 2))
#: No road rises by more than this share of its length.
_STEEPEST_SLOPE = 0.12
_Metres = TypeVar("_Metres", float, np.ndarray)


@helper
def level_span_m(distance_m: _Metres) -> _Metres:
    """Return by how much something so far away can be higher or lower, and yet be on the same level."""
    return CLEARANCE_M + _STEEPEST_SLOPE * distance_m


def _signals(world: World, navigator: Navigator, range_m: float) -> np.ndarray:
    """Return (n, 2) for the lights and signs ahead: the kind, and the distance along the route."""
    along_m = navigator.along_m
    signals = []
    for crossing in navigator.route.crossings:
        if crossing.enter_m > along_m + range_m:
            break
        if crossing.leave_m < along_m:
            continue
        light = navigator.town.lanes["light"].item(crossing.street)
        if light >= 0 and crossing.enter_m > along_m - HALF_LENGTH_M:
            signals.append((_FIRST_LIGHT + world.lights.item(light), crossing.enter_m))
        sign_m = navigator.due_sign_m(crossing)
        if sign_m is not None:
            signals.append((_STOP_SIGN, sign_m))
    return np.array(signals, float) if signals else _NO_SIGNALS


def _emergency_vehicle(world: World) -> int:
    """Return the id of the vehicle that the car has to let by. Without one it is the car's own, which no other has."""
    scenarios = world.scenarios
    return EGO_ID if scenarios.hinders_emergency is None or not scenarios.detours else scenarios.detours[-1].cause


@helper
def _place(row: np.ndarray, ego: np.void, x: float, y: float, yaw: float, speed: float) -> None:
    turn = (yaw - ego["yaw"] + math.pi) % (2 * math.pi) - math.pi
    row[1], row[2] = to_local(x, y, ego["x"], ego["y"], ego["yaw"])
    row[3] = turn
    row[6] = speed * math.cos(turn)
    row[7] = speed * math.sin(turn)


@helper
def _place_on_route(row: np.ndarray, ego: np.void, route: np.ndarray, along_m: float, has_limit: bool) -> None:
    """Past its end, the route runs straight on."""
    index = max(int64(np.searchsorted(route[:, 3], along_m)) - 1, 0)
    beyond_m = along_m - route[index, 3]
    yaw = route[index, 2]
    x = route[index, 0] + beyond_m * math.cos(yaw)
    y = route[index, 1] + beyond_m * math.sin(yaw)
    _place(row, ego, x, y, yaw, route[index, 4] if has_limit else 0.0)
    row[5] = route[index, 5]


@helper
def _fill_route(route: np.ndarray, index: int, ego: np.void, spacing_m: float, rows: np.ndarray) -> None:
    lead_m, _ = to_local(ego["x"], ego["y"], route[index, 0], route[index, 1], route[index, 2])
    for number in range(len(rows)):
        _place_on_route(rows[number], ego, route, route[index, 3] + lead_m + (number + 1) * spacing_m, True)
        rows[number, 0] = _ROUTE
        rows[number, 4] = spacing_m


@helper
def _make_room(rows: np.ndarray, filled: int, distance_m: float) -> int:
    """Move on those of the filled rows that are farther away, and return the place before them. The last may drop."""
    place = filled
    while place and rows[place - 1, 1] ** 2 + rows[place - 1, 2] ** 2 > distance_m**2:
        place -= 1
    for row in range(min(filled, len(rows) - 1), place, -1):
        for column in range(rows.shape[1]):
            rows[row, column] = rows[row - 1, column]
    return place


@helper
def _fill_actors(ego: np.void, others: np.ndarray, emergency_id: int, range_m: float, rows: np.ndarray) -> None:
    filled = 0
    for other in others:
        distance_m = math.sqrt((other["x"] - ego["x"]) ** 2 + (other["y"] - ego["y"]) ** 2)
        if distance_m > range_m or abs(other["z"] - ego["z"]) > level_span_m(distance_m):
            continue
        place = _make_room(rows, filled, distance_m)
        if place == len(rows):
            continue
        filled = min(filled + 1, len(rows))
        _place(rows[place], ego, other["x"], other["y"], other["yaw"], other["speed"])
        rows[place, 0] = _EMERGENCY_VEHICLE if other["id"] == emergency_id else _FIRST_ACTOR + other["kind"]
        rows[place, 4] = 2 * other["half_length"]
        rows[place, 5] = 2 * other["half_width"]


@kernel
def _fill_table(
    route: np.ndarray,
    index: int,
    signals: np.ndarray,
    ego: np.void,
    others: np.ndarray,
    emergency_id: int,
    route_points: int,
    spacing_m: float,
    range_m: float,
    table: np.ndarray,
) -> None:
    _fill_route(route, index, ego, spacing_m, table[:route_points])
    rows = table[route_points:]
    signal_count = min(len(signals), len(rows))
    for number in range(signal_count):
        _place_on_route(rows[number], ego, route, signals[number, 1], False)
        rows[number, 0] = signals[number, 0]
        rows[number, 4] = _LINE_M
    _fill_actors(ego, others, emergency_id, range_m, rows[signal_count:])


def read_objects(sensor: Objects, world: World, navigator: Navigator, table: np.ndarray) -> None:
    """Fill in a `table` of zeros that has the shape of the sensor's space."""
    range_m = float(sensor.range_m)
    _fill_table(
        navigator.route_table,
        navigator.index,
        _signals(world, navigator, range_m),
        world.ego,
        world.others,
        _emergency_vehicle(world),
        sensor.route_points,
        float(sensor.route_spacing_m),
        range_m,
        table,
    )
