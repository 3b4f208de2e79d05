"""Which actors a car's own sensors show."""

import math
from collections.abc import Iterable

import numpy as np

from coach_ext.core.lidar import LidarHistogram, Radar, RangeSensor
from coach_ext.driving.compiled import helper, kernel
from coach_ext.driving.geometry import distance_to_box, to_local
from coach_ext.driving.world import DEBRIS, PEDESTRIAN, SCRIPT
from coach_ext.filters.pipeline import Pipeline

#: The field of one sensor, seen from above. Its place is on the car, and its edges are angles from the car's heading.
FIELD = np.dtype([(name, "f8") for name in ("forward_m", "right_m", "left_edge", "right_edge", "range_m")], align=True)
#: A camera reaches as far as a car's width still covers so many pixels, within these bounds.
_CAR_WIDTH_M = 1.9
_LEAST_PIXELS = 4
_LEAST_RANGE_M = 40.0
_MOST_RANGE_M = 100.0
#: A line of sight is tried at points that are this far apart.
_SIGHT_STEP_M = 0.3


def _field_of(pipeline: Pipeline) -> tuple[float, ...] | None:
    space = pipeline.stored
    sensor = LidarHistogram.of_space(pipeline.raw) if space.scan else pipeline.sensor
    if isinstance(sensor, RangeSensor):
        half_angle = math.radians(sensor.horizontal_fov_deg / 2) if isinstance(sensor, Radar) else math.pi
        yaw = math.radians(sensor.yaw_deg)
        range_m = sensor.ahead_m if isinstance(sensor, LidarHistogram) else getattr(sensor, "range_m", _MOST_RANGE_M)
        return sensor.forward_m, sensor.right_m, yaw - half_angle, yaw + half_angle, range_m
    view = space.view
    if not view:
        return None
    focal_pixels = space.shape[1] / (view.right - view.left)
    range_m = min(max(focal_pixels * _CAR_WIDTH_M / _LEAST_PIXELS, _LEAST_RANGE_M), _MOST_RANGE_M)
    yaw = math.radians(view.yaw_deg)
    return view.forward_m, view.right_m, yaw + math.atan(view.left), yaw + math.atan(view.right), range_m


def fields_of(pipelines: Iterable[Pipeline]) -> np.ndarray:
    """Return an array of FIELD for the cameras, LiDARs and radars among some observations."""
    return np.array(list(filter(None, map(_field_of, pipelines))), FIELD)


@helper
def _is_in_field(field: np.void, ego: np.void, other: np.void) -> bool:
    """Say whether the centre or a corner of an actor is in a field."""
    from_centre_m = abs(field["forward_m"]) + abs(field["right_m"])
    reach_m = field["range_m"] + from_centre_m + other["half_length"] + other["half_width"]
    if (other["x"] - ego["x"]) ** 2 + (other["y"] - ego["y"]) ** 2 > reach_m**2:
        return False
    middle = (field["left_edge"] + field["right_edge"]) / 2
    half_angle = (field["right_edge"] - field["left_edge"]) / 2
    cos = math.cos(other["yaw"])
    sin = math.sin(other["yaw"])
    for along, across in ((0.0, 0.0), (1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0)):
        x = other["x"] + along * other["half_length"] * cos - across * other["half_width"] * sin
        y = other["y"] + along * other["half_length"] * sin + across * other["half_width"] * cos
        ahead_m, right_m = to_local(x, y, ego["x"], ego["y"], ego["yaw"])
        depth_m, aside_m = to_local(ahead_m, right_m, field["forward_m"], field["right_m"], middle)
        if abs(math.atan2(aside_m, depth_m)) <= half_angle and math.hypot(depth_m, aside_m) < field["range_m"]:
            return True
    return False


@helper
def _is_hidden(field: np.void, ego: np.void, walker: np.void, others: np.ndarray) -> bool:
    """Say whether something that a scenario has put there stands between a sensor and a walker."""
    eye_x = ego["x"] + field["forward_m"] * math.cos(ego["yaw"]) - field["right_m"] * math.sin(ego["yaw"])
    eye_y = ego["y"] + field["forward_m"] * math.sin(ego["yaw"]) + field["right_m"] * math.cos(ego["yaw"])
    distance_m = max(math.hypot(eye_x - walker["x"], eye_y - walker["y"]), 1e-6)
    for cover in others:
        is_solid = cover["mover"] == SCRIPT and cover["kind"] != PEDESTRIAN and cover["kind"] != DEBRIS
        reach_m = 2 * (cover["half_length"] + cover["half_width"]) + 2
        if not is_solid or math.hypot(cover["x"] - walker["x"], cover["y"] - walker["y"]) > reach_m:
            continue
        for step in range(1, int(min(reach_m, distance_m) / _SIGHT_STEP_M)):
            share = step * _SIGHT_STEP_M / distance_m
            x = walker["x"] + share * (eye_x - walker["x"])
            y = walker["y"] + share * (eye_y - walker["y"])
            if distance_to_box(x, y, cover) == 0:
                return True
    return False


@kernel
def mark_seen(fields: np.ndarray, ego: np.void, others: np.ndarray, is_seen: np.ndarray) -> None:
    """Fill in for each of the others whether any of an array of FIELD shows it."""
    for index in range(len(others)):
        other = others[index]
        is_seen[index] = False
        for field in fields:
            if _is_in_field(field, ego, other):
                is_seen[index] |= other["kind"] != PEDESTRIAN or not _is_hidden(field, ego, other, others)
