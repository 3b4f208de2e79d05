"""A route as the official evaluator hands it to an agent."""

import importlib
import math

import numpy as np

from coach_ext.core.driving_spaces import CHANGE_LEFT, CHANGE_RIGHT, FOLLOW
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.sensors.gnss import latitude_longitude

#: The Leaderboard's road option for each of our commands.
_ROAD_OPTIONS = ("LANEFOLLOW", "LEFT", "RIGHT", "STRAIGHT", "CHANGELANELEFT", "CHANGELANERIGHT")
#: Each entry is a place and its road option.
_Plan = list[tuple[object, object]]


def _plan_points(route: Route) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the dense plan's points, a metre apart, and their commands.

    A change of lane has only its two ends.
    """
    commands = np.full(len(route.points), FOLLOW)
    is_kept = np.arange(len(route.points)) % 2 == 0
    for manoeuvre in route.manoeuvres:
        first = route.index_at(manoeuvre.enter_m)
        end = route.index_at(manoeuvre.leave_m)
        commands[first:end] = manoeuvre.turn
        if manoeuvre.turn in (CHANGE_LEFT, CHANGE_RIGHT):
            is_kept[first:end] = False
            commands[end] = manoeuvre.turn
        is_kept[[first, end]] = True
    is_kept[-1] = True
    return np.flatnonzero(is_kept), commands[is_kept]


def dense_plans(town: Town, route: Route) -> tuple[_Plan, _Plan]:
    """Return the arguments of `set_global_plan`: the plan in GNSS's coordinates, and in the world's."""
    carla = importlib.import_module("carla")
    road_options = importlib.import_module("agents.navigation.local_planner").RoadOption
    indices, commands = _plan_points(route)
    heights_m = town.places[route.town_points[indices], 2].tolist()
    on_globe: _Plan = []
    in_world: _Plan = []
    for (x, y, yaw), z, command in zip(route.points[indices].tolist(), heights_m, commands, strict=True):
        option = road_options[_ROAD_OPTIONS[command]]
        latitude, longitude = latitude_longitude(x, y, town.origin_deg)
        on_globe.append(({"lat": latitude, "lon": longitude, "z": z}, option))
        in_world.append((carla.Transform(carla.Location(x, y, z), carla.Rotation(yaw=math.degrees(yaw))), option))
    return on_globe, in_world
