"""The shots of a driving episode."""

from collections.abc import Iterator

import cv2
import numpy as np

from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import Episode, EpisodeResult, controls_of
from coach_ext.core.driving_spaces import ACTION_SPACE, ALL_COMMAND_NAMES, CAMERA, COMMAND, MEASUREMENTS, camera_space
from coach_ext.core.video import HEIGHT, WIDTH, Shot
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.backend import Simulator


def driving_shot(image: np.ndarray, command: int, speed_mps: float, controls: np.ndarray) -> Shot:
    return Shot(image, ALL_COMMAND_NAMES[command], speed_mps, dict(zip(ACTION_SPACE.names, controls, strict=True)))


def replay(town: Town, episode: Episode, controls: np.ndarray, first_step: int = 0) -> Iterator[Shot]:
    """Play an episode of the built-in simulator again, so that nothing is rendered before it proves worth it."""
    environment = DrivingEnvironment(town, Simulator(town, {CAMERA: camera_space(CAMERA, HEIGHT, WIDTH)}, 1))
    environment.begin(0, episode)
    slots = np.zeros(1, int)
    for step, control in enumerate(controls):
        if step >= first_step:
            seen = environment.observe(slots)
            yield driving_shot(seen[CAMERA][0], int(seen[COMMAND][0]), float(seen[MEASUREMENTS][0, 0]), control)
        environment.step(slots, control[None])


def shots_of(town: Town, result: EpisodeResult) -> Iterator[Shot]:
    """From the pictures that a server sent, if they were kept, and otherwise by a replay."""
    controls = controls_of(result.trace)
    if not result.footage:
        yield from replay(town, result.episode, controls)
    for (jpeg, command, speed), control in zip(result.footage, controls, strict=False):
        yield driving_shot(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR), command, speed, control)
