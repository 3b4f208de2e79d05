"""Videos of episodes, with the command, speed and controls drawn on them."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import imageio_ffmpeg
import numpy as np

from coach_ext.core.driving_spaces import CAMERA, COMMAND, COMMAND_NAMES, MEASUREMENTS, camera_space
from coach_ext.core.errors import RunError
from coach_ext.core.files import replacing
from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.episode import Episode, EpisodeResult, controls_of
from coach_ext.driving.simulator.backend import Simulator
from coach_ext.driving.town import Town
from coach_ext.driving.world import STEP_SECONDS

WIDTH, HEIGHT = 480, 304
_PANEL_HEIGHT = 48
_WHITE, _GREY, _GREEN, _RED, _BLUE = (255, 255, 255), (96, 96, 96), (90, 210, 110), (240, 90, 80), (110, 170, 255)


class Shot(NamedTuple):
    image: np.ndarray
    command: int
    speed_mps: float
    controls: np.ndarray


def replay(town: Town, episode: Episode, controls: np.ndarray, first_step: int = 0) -> Iterator[Shot]:
    """Play an episode of the built-in simulator again, so that nothing is rendered before it proves worth it."""
    environment = DrivingEnvironment(town, Simulator(town, {CAMERA: camera_space(CAMERA, HEIGHT, WIDTH)}, 1))
    environment.begin(0, episode)
    slots = np.zeros(1, int)
    for step, control in enumerate(controls):
        if step >= first_step:
            seen = environment.observe(slots)
            yield Shot(seen[CAMERA][0], int(seen[COMMAND][0]), float(seen[MEASUREMENTS][0, 0]), control)
        environment.step(slots, control[None])


def shots_of(town: Town, result: EpisodeResult) -> Iterator[Shot]:
    """From the pictures that a server sent, if they were kept, and otherwise by a replay."""
    controls = controls_of(result.trace)
    if not result.footage:
        yield from replay(town, result.episode, controls)
    for (jpeg, command, speed), control in zip(result.footage, controls, strict=False):
        yield Shot(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR), command, speed, control)


def _label(image: np.ndarray, text: str, x: int, y: int, size: float) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, _WHITE, 1, cv2.LINE_AA)


def annotate(shot: Shot, caption: str) -> np.ndarray:
    """(HEIGHT, WIDTH, 3): the picture, as large as fits, over a panel of instruments."""
    frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    height = min(round(WIDTH * shot.image.shape[0] / shot.image.shape[1]), HEIGHT)
    frame[:height] = cv2.resize(shot.image, (WIDTH, height), interpolation=cv2.INTER_AREA)
    top = HEIGHT - _PANEL_HEIGHT
    frame[top:] //= 4
    _label(frame, COMMAND_NAMES[shot.command].upper(), 8, top + 22, 0.6)
    _label(frame, f"{shot.speed_mps * 3.6:.0f} km/h", 116, top + 22, 0.55)
    _label(frame, caption, 8, top + 41, 0.38)
    bars = (("steer", 0.5, 0.5, _BLUE), ("throttle", 0, 1, _GREEN), ("brake", 0, 1, _RED))
    for index, ((name, zero, scale, colour), value) in enumerate(zip(bars, shot.controls, strict=True)):
        left, length = 214 + 88 * index, 80
        _label(frame, name, left, top + 13, 0.38)
        cv2.rectangle(frame, (left, top + 18), (left + length, top + 25), _GREY, -1)
        ends = [round(left + length * share) for share in (zero, zero + scale * value)]
        cv2.rectangle(frame, (ends[0], top + 18), (ends[1], top + 25), colour, -1)
    return frame


def write_video(path: Path, shots: Iterable[Shot], caption: str) -> None:
    """An H.264 .mp4 that browsers play, or a .gif."""
    if path.suffix == ".gif":
        options = {"codec": "gif", "pix_fmt_out": "pal8", "quality": None}
        output = ["-filter_complex", "split[a][b];[a]palettegen[p];[b][p]paletteuse", "-f", "gif"]
    else:
        options = {"codec": "libx264", "quality": None}
        output = ["-crf", "27", "-preset", "veryfast", "-movflags", "+faststart", "-f", "mp4"]
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as partial:
        encoder = imageio_ffmpeg.write_frames(
            str(partial.resolve()),
            (WIDTH, HEIGHT),
            fps=1 / STEP_SECONDS,
            output_params=output,
            ffmpeg_log_level="error",
            **options,
        )
        with contextlib.closing(encoder):
            encoder.send(None)
            for shot in shots:
                encoder.send(annotate(shot, caption))
        if not partial.exists():
            raise RunError(f"ffmpeg could not write {path}. Check that the disk has room.")
