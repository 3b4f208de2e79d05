"""Draws one moment of a drive so that it shows why the driver did what it did: its view, a map, its input and more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from coach_ext.core.driving_spaces import ACTION_SPACE, ALL_COMMAND_NAMES, CAMERA, LIGHT_STATES, camera_space
from coach_ext.core.video import HEIGHT, WIDTH, Shot, annotate, draw_controls, draw_text
from coach_ext.driving.experts.pilots import Decision
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.world import PEDESTRIAN, World, pose_of
from coach_ext.filters.pipeline import Pipeline

#: The camera that an environment must have beside the driver's, and the name of its observation.
SCREEN_NAME = "screen"
SCREEN = {SCREEN_NAME: Pipeline(camera_space(CAMERA, HEIGHT, WIDTH), {})}
_MAP_PIXELS = HEIGHT
_STRIP_PIXELS = 144
#: The width and the height of a frame.
SIZE = (WIDTH + _MAP_PIXELS, HEIGHT + _STRIP_PIXELS)

_PIXELS_PER_M = 5
_LANE_WIDTH_M = 4
#: Coordinates are given to OpenCV with this many binary places, so that the map moves smoothly.
_SHIFT = 4
_GRASS = (28, 36, 30)
_ROAD = (80, 80, 84)
_ROUTE = (110, 170, 255)
_CAR = (200, 200, 200)
_WALKER = (255, 130, 220)
_EGO = (70, 140, 255)
_ALARM = (190, 40, 30)
_GOOD_NEWS = (30, 130, 60)
#: In the order of LIGHT_STATES.
_LIGHTS = ((70, 220, 90), (250, 200, 50), (250, 60, 50), (70, 70, 70))
_CORNERS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])


def driving_shot(image: np.ndarray, command: int, speed_mps: float, controls: np.ndarray) -> Shot:
    return Shot(image, ALL_COMMAND_NAMES[command], speed_mps, dict(zip(ACTION_SPACE.names, controls[:3], strict=True)))


@dataclass(frozen=True)
class Moment:
    """All that one frame shows."""

    shot: Shot
    #: It names the town, the weather and the simulator.
    caption: str
    #: It names the episode and the time.
    title: str
    world: World
    navigator: Navigator
    #: The pictures that the driver gets.
    inputs: Sequence[np.ndarray]
    #: What the expert would do.
    expert: Decision
    #: How often each infraction has happened so far, by its words.
    infractions: Mapping[str, int]
    #: What has just happened, in words.
    news: Sequence[str]
    is_good_news: bool


def draw(moment: Moment) -> np.ndarray:
    """Return an RGB frame of SIZE."""
    top = np.hstack([annotate(moment.shot, moment.caption), view_from_above(moment.world, moment.navigator)])
    if moment.news:
        top[:30, :WIDTH] = _GOOD_NEWS if moment.is_good_news else _ALARM
        draw_text(top, ", ".join(moment.news).upper(), 8, 21, 0.6)
    return np.vstack([top, _strip(moment)])


def _turned(points: np.ndarray, yaw: float) -> np.ndarray:
    return points @ np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])


def view_from_above(world: World, navigator: Navigator) -> np.ndarray:
    """Return a map on which the ego vehicle points up. It is drawn from the world's state, so every backend has it."""
    ego = pose_of(world.ego)
    town = navigator.town
    picture = np.full((_MAP_PIXELS, _MAP_PIXELS, 3), _GRASS, np.uint8)

    def pixels(places: np.ndarray) -> np.ndarray:
        ahead, right = _turned(places - (ego.x, ego.y), -ego.yaw).T * _PIXELS_PER_M
        exact = np.column_stack([_MAP_PIXELS / 2 + right, _MAP_PIXELS * 0.7 - ahead])
        return np.rint(exact * 2**_SHIFT).astype(np.int32)

    points = pixels(town.points[:, :2])
    is_near = np.abs(points).max(axis=1) < 1.2 * _MAP_PIXELS * 2**_SHIFT
    near_lanes = town.lanes[np.unique(town.lane_of_point[is_near])]
    lines = [np.vstack([points[lane["first"] : lane["last"] + 1 : 2], points[lane["last"]]]) for lane in near_lanes]
    cv2.polylines(picture, lines, False, _ROAD, _LANE_WIDTH_M * _PIXELS_PER_M + 1, cv2.LINE_AA, _SHIFT)
    cv2.polylines(picture, [pixels(navigator.path[navigator.index :, :2])], False, _ROUTE, 1, cv2.LINE_AA, _SHIFT)

    lit_lanes = town.lanes[town.lanes["light"] >= 0]
    for stop_line, state in zip(points[lit_lanes["last"]], world.lights[lit_lanes["light"]], strict=True):
        cv2.circle(picture, stop_line.tolist(), 5 * 2**_SHIFT, _LIGHTS[state], -1, cv2.LINE_AA, _SHIFT)

    bodies = [(other, _WALKER if other["kind"] == PEDESTRIAN else _CAR) for other in world.others]
    for body, colour in [*bodies, (world.ego, _EGO)]:
        if abs(body["x"] - ego.x) + abs(body["y"] - ego.y) < 1.5 * _MAP_PIXELS / _PIXELS_PER_M:
            half_sizes_m = np.maximum((body["half_length"], body["half_width"]), 0.45)  # A walker must be visible.
            corners = np.add(_turned(_CORNERS * half_sizes_m, body["yaw"]), (body["x"], body["y"]))
            cv2.fillConvexPoly(picture, pixels(corners), colour, cv2.LINE_AA, _SHIFT)
    return picture


def _as_colour(image: np.ndarray) -> np.ndarray:
    """Return an RGB picture. Depth, labels and scaled values are stretched over the grey levels."""
    if image.dtype != np.uint8 or image.shape[2] != 3:
        image = (255 * (image - image.min()).astype("f4") / max(float(np.ptp(image)), 1e-9)).astype(np.uint8)
    return image if image.shape[2] == 3 else image[..., :1].repeat(3, axis=2)


def _draw_inputs(strip: np.ndarray, inputs: Sequence[np.ndarray]) -> None:
    """Put the driver's pictures side by side, each as large as its share of the strip allows."""
    gap = 4
    top = 34
    room_width = (WIDTH - gap) / len(inputs) - gap
    room_height = _STRIP_PIXELS - top - gap
    left = gap
    for image in inputs:
        scale = min(room_width / image.shape[1], room_height / image.shape[0])
        width = max(int(image.shape[1] * scale), 1)
        height = max(int(image.shape[0] * scale), 1)
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_NEAREST
        strip[top : top + height, left : left + width] = cv2.resize(
            _as_colour(image), (width, height), interpolation=method
        )
        left += width + gap
    draw_text(strip, "the driver's input", 4, 27, 0.38)


def _strip(moment: Moment) -> np.ndarray:
    """Return the lower part of a frame: the driver's input, the expert's controls, the light and the infractions."""
    strip = np.full((_STRIP_PIXELS, SIZE[0], 3), 16, np.uint8)
    if moment.inputs:
        _draw_inputs(strip, moment.inputs)
    expert = moment.expert
    draw_text(strip, "expert", 160, 25, 0.45)
    draw_controls(strip, {"steer": expert.steer, "throttle": expert.throttle, "brake": expert.brake}, 0)
    draw_text(strip, moment.title, WIDTH + 6, 20, 0.42)

    state = LIGHT_STATES[expert.light_state]
    light = "no light ahead" if state == "none" else f"{state} in {max(expert.light_distance_m, 0):.0f} m"
    cv2.circle(strip, (WIDTH + 14, 40), 7, _LIGHTS[expert.light_state], -1, cv2.LINE_AA)
    draw_text(strip, light, WIDTH + 28, 45, 0.45)
    for row, (words, count) in enumerate(moment.infractions.items()):
        draw_text(strip, f"{count} x {words}", WIDTH + 6, 64 + 15 * row, 0.42)
    return strip
