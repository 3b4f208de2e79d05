"""Draws one moment of a drive so that it shows why the driver did what it did: its view, a map, its input and more."""

import math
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
_EXPERT = (60, 190, 170)
_DRIVER = (255, 170, 40)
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
    #: The type of the scenario that is running, if any.
    scenario: str | None
    world: World
    navigator: Navigator
    #: The pictures that the driver gets.
    inputs: Sequence[np.ndarray]
    #: What the expert would do.
    expert: Decision
    #: (n, 2): its path, in metres ahead of the car and to its right.
    expert_path: np.ndarray
    #: The driver's PREDICTED_PLAN, if it has one.
    predicted: np.void | None
    #: How often each infraction has happened so far, by its words.
    infractions: Mapping[str, int]
    #: What has just happened, in words.
    news: Sequence[str]
    is_good_news: bool


def draw(moment: Moment) -> np.ndarray:
    """Return an RGB frame of SIZE."""
    above = view_from_above(moment.world, moment.navigator)
    _draw_plans(above, moment)
    if moment.scenario:
        above[:22] //= 3
        draw_text(above, moment.scenario, 6, 15, 0.42)
    top = np.hstack([annotate(moment.shot, moment.caption), above])
    if moment.news:
        top[:30, :WIDTH] = _GOOD_NEWS if moment.is_good_news else _ALARM
        draw_text(top, ", ".join(moment.news).upper(), 8, 21, 0.6)
    return np.vstack([top, _strip(moment)])


def _turned(points: np.ndarray, yaw: float) -> np.ndarray:
    return points @ np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])


def _map_pixels(places_m: np.ndarray) -> np.ndarray:
    """Return where on the map (n, 2) of metres ahead of the car and to its right lie, with _SHIFT binary places."""
    ahead, right = places_m.T * _PIXELS_PER_M
    exact = np.column_stack([_MAP_PIXELS / 2 + right, _MAP_PIXELS * 0.7 - ahead])
    return np.rint(exact * 2**_SHIFT).astype(np.int32)


def _known_points(points_m: np.ndarray) -> np.ndarray:
    return _map_pixels(points_m[np.isfinite(points_m).all(axis=1)].astype(float))


def _draw_plans(above: np.ndarray, moment: Moment) -> None:
    """Draw the expert's path, and over it the driver's path as a line and its waypoints as dots."""
    cv2.polylines(above, [_map_pixels(moment.expert_path)], False, _EXPERT, 3, cv2.LINE_AA, _SHIFT)
    if moment.predicted is None:
        return
    cv2.polylines(above, [_known_points(moment.predicted["path"])], False, _DRIVER, 1, cv2.LINE_AA, _SHIFT)
    for waypoint in _known_points(moment.predicted["waypoints"]).tolist():
        cv2.circle(above, waypoint, 2 * 2**_SHIFT, _DRIVER, -1, cv2.LINE_AA, _SHIFT)


def view_from_above(world: World, navigator: Navigator) -> np.ndarray:
    """Return a map on which the ego vehicle points up. It is drawn from the world's state, so every backend has it."""
    ego = pose_of(world.ego)
    town = navigator.town
    picture = np.full((_MAP_PIXELS, _MAP_PIXELS, 3), _GRASS, np.uint8)

    def pixels(places: np.ndarray) -> np.ndarray:
        return _map_pixels(_turned(places - (ego.x, ego.y), -ego.yaw))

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


def _draw_intent(
    strip: np.ndarray, y: int, colour: tuple[int, int, int], words: str, light: int | None, seen: str
) -> None:
    """Draw one line: the colour of a path on the map, whose it is and how fast, and then a light, if that is known."""
    cv2.line(strip, (WIDTH + 6, y - 4), (WIDTH + 20, y - 4), colour, 3)
    draw_text(strip, words, WIDTH + 26, y, 0.42)
    if light is not None:
        cv2.circle(strip, (WIDTH + 166, y - 4), 6, _LIGHTS[light], -1, cv2.LINE_AA)
        draw_text(
            strip, "no light" if LIGHT_STATES[light] == "none" else LIGHT_STATES[light] + seen, WIDTH + 178, y, 0.42
        )


def _draw_drivers_intent(strip: np.ndarray, plan: np.void) -> None:
    speed_mps = float(plan["speed"])
    words = "driver" if math.isnan(speed_mps) else f"driver {3.6 * speed_mps:.0f} km/h"
    light = int(plan["light"]) if plan["light"] in range(len(LIGHT_STATES)) else None
    _draw_intent(strip, 58, _DRIVER, words, light, "")


def _strip(moment: Moment) -> np.ndarray:
    """Return the lower part of a frame: the driver's input, the expert's controls, both plans and the infractions."""
    strip = np.full((_STRIP_PIXELS, SIZE[0], 3), 16, np.uint8)
    if moment.inputs:
        _draw_inputs(strip, moment.inputs)
    expert = moment.expert
    draw_text(strip, "expert", 160, 25, 0.45)
    draw_controls(strip, {"steer": expert.steer, "throttle": expert.throttle, "brake": expert.brake}, 0)
    draw_text(strip, moment.title, WIDTH + 6, 20, 0.42)

    distance = f" in {max(expert.light_distance_m, 0):.0f} m"
    _draw_intent(strip, 40, _EXPERT, f"expert {3.6 * expert.target_speed_mps:.0f} km/h", expert.light_state, distance)
    if moment.predicted is not None:
        _draw_drivers_intent(strip, moment.predicted)
    for row, (words, count) in enumerate(moment.infractions.items()):
        draw_text(strip, f"{count} x {words}", WIDTH + 6, 78 + 15 * row, 0.42)
    return strip
