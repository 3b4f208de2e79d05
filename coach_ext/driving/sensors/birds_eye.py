"""Draws a `BirdsEyeView` of a world."""

import functools
import math

import cv2
import numpy as np

from coach_ext.core.privileged import BirdsEyeView, Objects
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.town import Town
from coach_ext.driving.sensors.objects import level_span_m, read_objects
from coach_ext.driving.world import World, pose_of

_FULL = 255
_LEVELS_PER_MPS = 8
#: By the kind of object, its channel and its value there.
_MARKS = {
    "route": ("route", _FULL),
    "vehicle": ("vehicles", _FULL),
    "emergency_vehicle": ("vehicles", _FULL),
    "pedestrian": ("pedestrians", _FULL),
    "object": ("objects", _FULL),
    "debris": ("objects", _FULL),
    "green_light": ("lights", 85),
    "yellow_light": ("lights", 170),
    "red_light": ("lights", _FULL),
    "stop_sign": ("stop_signs", _FULL),
}
#: Coordinates are given to OpenCV with this many binary places.
_SHIFT = 4
#: A lane is drawn as patches that each span so many of its points.
_PATCH_POINTS = 6
_CORNERS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)]) / 2


@functools.lru_cache(maxsize=64)
def _road_patches(town: Town) -> tuple[np.ndarray, np.ndarray]:
    """Return quadrilaterals that cover a town's lanes: a place of each, (n, 3), and their corners, (n, 4, 2)."""
    last = town.lanes["last"][town.lane_of_point]
    on_lane = np.arange(len(town.points)) - town.lanes["first"][town.lane_of_point]
    begins = np.flatnonzero(on_lane % _PATCH_POINTS == 0)
    ends = np.minimum(begins + _PATCH_POINTS, last[begins])
    aside = polylines.rightward(town.points[:, 2]) * town.lanes["width"][town.lane_of_point, None] / 2
    left = town.points[:, :2] - aside
    right = town.points[:, :2] + aside
    return town.places[begins], np.stack([left[begins], left[ends], right[ends], right[begins]], axis=1)


def _road_corners(world: World, town: Town, range_m: float) -> np.ndarray:
    """Return (n, 4, 2): the corners of the near patches, in metres ahead of the car and to its right."""
    ego = pose_of(world.ego)
    places, corners = _road_patches(town)
    distances_m = np.hypot(places[:, 0] - ego.x, places[:, 1] - ego.y)
    is_on_level = np.abs(places[:, 2] - world.ego["z"]) < level_span_m(distances_m)
    axes = np.array([(math.cos(ego.yaw), -math.sin(ego.yaw)), (math.sin(ego.yaw), math.cos(ego.yaw))])
    return np.asarray((corners[is_on_level & (distances_m < range_m)] - (ego.x, ego.y)) @ axes)


def _box_corners(table: np.ndarray) -> np.ndarray:
    """Return (n, 4, 2): the corners of the rows of a reading of `Objects`."""
    along, across = np.moveaxis(_CORNERS * table[:, None, 4:6], 2, 0)
    cos = np.cos(table[:, 3:4])
    sin = np.sin(table[:, 3:4])
    return np.stack([table[:, 1:2] + along * cos - across * sin, table[:, 2:3] + along * sin + across * cos], axis=2)


def _pixels(sensor: BirdsEyeView, corners_m: np.ndarray) -> np.ndarray:
    columns = (sensor.aside_m + corners_m[..., 1]) / sensor.cell_m - 0.5
    rows = (sensor.ahead_m - corners_m[..., 0]) / sensor.cell_m - 0.5
    return np.round(np.stack([columns, rows], axis=-1) * 2**_SHIFT).astype(np.int32)


@functools.cache
def _objects_within(range_m: float) -> Objects:
    return Objects(count=256, range_m=range_m, route_points=min(math.ceil(range_m), 200), route_spacing_m=1.5)


def draw_birds_eye(sensor: BirdsEyeView, world: World, navigator: Navigator, picture: np.ndarray) -> None:
    """Fill in a `picture` that has the shape of the sensor's space."""
    # The margin lets a long vehicle show whose centre is outside.
    range_m = math.hypot(max(sensor.ahead_m, sensor.behind_m), sensor.aside_m) + 6
    planes = {name: np.zeros(picture.shape[:2], np.uint8) for name in sensor.CHANNELS}
    for patch in _pixels(sensor, _road_corners(world, navigator.town, range_m)):
        cv2.fillConvexPoly(planes["road"], patch, _FULL, shift=_SHIFT)

    objects = _objects_within(range_m)
    table = np.zeros(objects.space.shape, np.float32)
    read_objects(objects, world, navigator, table)
    table = objects.unpadded(table)
    for (kind, *_, ahead_mps, right_mps), box in zip(table.tolist(), _pixels(sensor, _box_corners(table)), strict=True):
        channel, value = _MARKS[Objects.KINDS[int(kind)]]
        cv2.fillConvexPoly(planes[channel], box, value, shift=_SHIFT)
        if channel != "route":
            speed_level = min(round(_LEVELS_PER_MPS * math.hypot(ahead_mps, right_mps)), _FULL)
            cv2.fillConvexPoly(planes["speed"], box, speed_level, shift=_SHIFT)
    np.stack(list(planes.values()), axis=2, out=picture)
