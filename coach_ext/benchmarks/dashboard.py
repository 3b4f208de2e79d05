"""One car's drive as frames that show why it did what it did: its view, a map, its input, the expert and the light."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, cast

import cv2
import numpy as np

from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import INFRACTIONS
from coach_ext.benchmarks.video import driving_shot
from coach_ext.core.driving_spaces import ACTION_SPACE, CAMERA, COMMAND, LIGHT_STATES, MEASUREMENTS, camera_space
from coach_ext.core.spaces import Batch
from coach_ext.core.video import HEIGHT, WIDTH, annotate, draw_controls, draw_text
from coach_ext.driving.experts.pilots import EXPERT_ACTION, Expert
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.world import STEP_SECONDS, World
from coach_ext.environments.loop import Actor
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.sensors.camera.weather import weather_of

#: The camera that the environment must have beside the driver's.
SCREEN = {"screen": Pipeline(camera_space(CAMERA, HEIGHT, WIDTH), {})}
_MAP, _STRIP = HEIGHT, 144
SIZE = (WIDTH + _MAP, HEIGHT + _STRIP)
_SLOTS, _PIXELS_PER_M, _LANE_WIDTH_M = np.zeros(1, int), 5, 4
#: Coordinates are given to OpenCV in sixteenths of a pixel, so that the map moves smoothly.
_SHIFT = 4
_ALARM_STEPS, _CLOSING_FRAMES = 15, 15
_GRASS, _ROAD, _ROUTE, _CAR, _WALKER, _PLAYER = (
    (28, 36, 30),
    (80, 80, 84),
    (110, 170, 255),
    (200, 200, 200),
    (255, 130, 220),
    (70, 140, 255),
)
#: In the order of LIGHT_STATES.
_LIGHTS = ((70, 220, 90), (250, 200, 50), (250, 60, 50), (70, 70, 70))
_CORNERS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])


def _turned(points: np.ndarray, yaw: float) -> np.ndarray:
    return points @ np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])


def view_from_above(world: World, navigator: Navigator) -> np.ndarray:
    """The car points up. It is drawn from the world's state, so it serves every backend."""
    player, town, picture = world.player, navigator.town, np.full((_MAP, _MAP, 3), _GRASS, np.uint8)

    def pixels(points: np.ndarray) -> np.ndarray:
        ahead, right = _turned(points - (player["x"], player["y"]), -player["yaw"]).T * _PIXELS_PER_M
        return np.rint(np.column_stack([_MAP / 2 + right, _MAP * 0.7 - ahead]) * 2**_SHIFT).astype(np.int32)

    points = pixels(town.points[:, :2])
    near = np.unique(town.lane_of_point[np.abs(points).max(axis=1) < 1.2 * _MAP * 2**_SHIFT])
    lanes = [points[lane["first"] : lane["last"] + 1 : 2] for lane in town.lanes[near]]
    lanes = [np.vstack([line, points[last]]) for line, last in zip(lanes, town.lanes["last"][near], strict=True)]
    cv2.polylines(picture, lanes, False, _ROAD, _LANE_WIDTH_M * _PIXELS_PER_M + 1, cv2.LINE_AA, _SHIFT)
    cv2.polylines(picture, [pixels(navigator.path[navigator.index :, :2])], False, _ROUTE, 1, cv2.LINE_AA, _SHIFT)
    lit = town.lanes[town.lanes["light"] >= 0]
    for place, state in zip(points[lit["last"]], world.lights[lit["light"]], strict=True):  # At their stop lines.
        cv2.circle(picture, place.tolist(), 5 * 2**_SHIFT, _LIGHTS[state], -1, cv2.LINE_AA, _SHIFT)
    for box, colour in [*((item, _WALKER if item["is_walker"] else _CAR) for item in world.others), (player, _PLAYER)]:
        if abs(box["x"] - player["x"]) + abs(box["y"] - player["y"]) < 1.5 * _MAP / _PIXELS_PER_M:
            corners = _turned(_CORNERS * np.maximum((box["half_length"], box["half_width"]), 0.45), box["yaw"])
            cv2.fillConvexPoly(picture, pixels(np.add(corners, (box["x"], box["y"]))), colour, cv2.LINE_AA, _SHIFT)
    return picture


def _as_colour(image: np.ndarray) -> np.ndarray:
    """Depth, labels and scaled values are stretched over the grey levels."""
    if image.dtype != np.uint8 or image.shape[2] != 3:
        image = (255 * (image - image.min()).astype("f4") / max(float(np.ptp(image)), 1e-9)).astype(np.uint8)
    return image if image.shape[2] == 3 else image[..., :1].repeat(3, axis=2)


def _strip(inputs: list[np.ndarray], labels: Batch, infractions: Mapping[str, list[int]], title: str) -> np.ndarray:
    strip, left = np.full((_STRIP, SIZE[0], 3), 16, np.uint8), 4
    for image in inputs:
        scale = min((WIDTH - 4) / len(inputs) / image.shape[1] - 4 / image.shape[1], (_STRIP - 38) / image.shape[0])
        size = max(int(image.shape[1] * scale), 1), max(int(image.shape[0] * scale), 1)
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_NEAREST
        strip[34 : 34 + size[1], left : left + size[0]] = cv2.resize(_as_colour(image), size, interpolation=method)
        left += size[0] + 4
    if inputs:
        draw_text(strip, "the driver's input", 4, 27, 0.38)
    draw_text(strip, "expert", 160, 25, 0.45)
    draw_controls(strip, dict(zip(ACTION_SPACE.names, labels[EXPERT_ACTION][0], strict=True)), 0)
    state, distance_m = int(labels["light_state"][0]), labels["light_distance"][0, 0]
    cv2.circle(strip, (WIDTH + 14, 40), 7, _LIGHTS[state], -1, cv2.LINE_AA)
    light = (
        "no light ahead" if LIGHT_STATES[state] == "none" else f"{LIGHT_STATES[state]} in {max(distance_m, 0):.0f} m"
    )
    draw_text(strip, title, WIDTH + 6, 20, 0.42)
    draw_text(strip, light, WIDTH + 28, 45, 0.45)
    for row, name in enumerate(name for name, steps in infractions.items() if steps):
        draw_text(strip, f"{len(infractions[name])} x {INFRACTIONS[name]}", WIDTH + 6, 64 + 15 * row, 0.42)
    return strip


def frames(
    environment: DrivingEnvironment, actor: Actor, inputs: Mapping[str, Pipeline], title: str, steps: int | None = None
) -> Iterator[np.ndarray]:
    """Drive the episode that is under way in slot 0 to its end, or for so many steps. Frames are RGB, of SIZE."""
    expert, town = Expert(environment), environment.town
    readers = {name: item.reader(item.stored) for name, item in inputs.items() if item.raw.kind == "image"}
    caption = f"{town.name}, {weather_of(environment.episode(0).scene).name} ({environment.backend.identity.label})"
    action, ending = np.zeros((1, 3)), None
    for step in itertools.count():
        seen, referee = environment.observe(_SLOTS), environment.referees[0]
        screen, shown = seen.pop("screen")[0], [read(seen[name])[0] for name, read in readers.items()]
        if not (is_over := ending or step == steps):
            action = actor.act(seen, _SLOTS)
        shot = driving_shot(screen, int(seen[COMMAND][0]), float(seen[MEASUREMENTS][0, 0]), action[0])
        top = np.hstack([annotate(shot, caption), view_from_above(environment.backend.world(0), referee.navigator)])
        recent = [name for name, at in referee.infraction_steps.items() if at and referee.steps - at[-1] < _ALARM_STEPS]
        if words := [INFRACTIONS[name] for name in recent] + ([ending.outcome.replace("_", " ")] if ending else []):
            top[:30, :WIDTH] = (190, 40, 30) if recent or cast(Any, ending).outcome != "arrived" else (30, 130, 60)
            draw_text(top, ", ".join(words).upper(), 8, 21, 0.6)
        heading = f"{title}, {referee.seconds:.1f} s"
        frame = np.vstack([top, _strip(shown, expert.labels(_SLOTS), referee.infraction_steps, heading)])
        is_due = not step % round(STEP_SECONDS / referee.episode.scene.step_s)  # Videos keep their rate.
        if ending:
            yield from [frame] * _CLOSING_FRAMES
        elif is_due:
            yield frame
        if is_over:
            return
        ending = environment.step(_SLOTS, action).get(0)
