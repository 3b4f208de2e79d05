"""Videos, with the command, speed and controls drawn on them."""

import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import imageio_ffmpeg
import numpy as np

from coach_ext.core import interrupts
from coach_ext.core.errors import InputError, RunError
from coach_ext.core.files import new_output
from coach_ext.core.paths import PathArgument, as_path

WIDTH = 480
HEIGHT = 304

# FFmpeg's options for each kind of output.
_GIF = ["-filter_complex", "split[a][b];[a]palettegen[p];[b][p]paletteuse", "-pix_fmt", "pal8", "-f", "gif"]
H264 = ["-vcodec", "libx264", "-preset", "veryfast", "-f", "mp4"]
_MP4 = [*H264, "-pix_fmt", "yuv420p", "-crf", "27", "-movflags", "+faststart"]

# The panel's layout, in pixels.
_PANEL_HEIGHT = 48
_FIRST_BAR_LEFT = 214
_BAR_SPACING = 88
_BAR_LENGTH = 80

_WHITE = (255, 255, 255)
_GREY = (96, 96, 96)
_GREEN = (90, 210, 110)
_RED = (240, 90, 80)
_BLUE = (110, 170, 255)


class _Bar(NamedTuple):
    """How one control is drawn."""

    #: Where the value 0 lies, as a share of the bar's length.
    zero: float
    #: The share of the bar's length that a value of 1 fills.
    reach: float
    colour: tuple[int, int, int]


_BARS = {
    "steer": _Bar(zero=0.5, reach=0.5, colour=_BLUE),
    "throttle": _Bar(zero=0, reach=1, colour=_GREEN),
    "brake": _Bar(zero=0, reach=1, colour=_RED),
}


class Shot(NamedTuple):
    """One frame of a video, and the values to draw on it. What a recording lacks is not drawn."""

    image: np.ndarray
    command: str
    speed_mps: float | None
    controls: Mapping[str, float]


def draw_text(image: np.ndarray, text: str, x: int, y: int, size: float) -> None:
    """Draw white text whose baseline begins at (x, y). `size` is OpenCV's font scale."""
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, _WHITE, 1, cv2.LINE_AA)


def annotate(shot: Shot, caption: str) -> np.ndarray:
    """Return a frame of (HEIGHT, WIDTH, 3): the shot's picture, as large as fits, over a panel of instruments."""
    frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    panel_top = HEIGHT - _PANEL_HEIGHT
    # The panel may cover a bonnet, but not the bottom of a game.
    _draw_picture(frame, shot.image, most_rows=HEIGHT if shot.controls else panel_top)
    frame[panel_top:] //= 4  # The panel is darkened, so that its text can be read.
    draw_text(frame, shot.command.upper(), x=8, y=panel_top + 22, size=0.6)
    if shot.speed_mps is not None:
        draw_text(frame, f"{shot.speed_mps * 3.6:.0f} km/h", x=116, y=panel_top + 22, size=0.55)
    draw_text(frame, caption, x=8, y=panel_top + 41, size=0.38)
    draw_controls(frame, shot.controls, panel_top)
    return frame


def _draw_picture(frame: np.ndarray, image: np.ndarray, most_rows: int) -> None:
    """Draw an image at the top of a frame, centred, and as large as fits in its width and in `most_rows`."""
    rows, columns, _ = image.shape
    scale = min(WIDTH / columns, most_rows / rows)
    height = max(round(rows * scale), 1)
    width = max(round(columns * scale), 1)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    picture = cv2.resize(image, (width, height), interpolation=interpolation)
    left = (WIDTH - width) // 2
    frame[:height, left : left + width] = np.atleast_3d(picture)


def draw_controls(frame: np.ndarray, controls: Mapping[str, float], top: int) -> None:
    """Draw a labelled bar for each of steer, throttle and brake that `controls` has, on a panel from the row `top`."""
    bar_top = top + 18
    bar_bottom = top + 25
    for index, (name, bar) in enumerate(_BARS.items()):
        if name not in controls:
            continue
        left = _FIRST_BAR_LEFT + _BAR_SPACING * index
        draw_text(frame, name, x=left, y=top + 13, size=0.38)
        cv2.rectangle(frame, (left, bar_top), (left + _BAR_LENGTH, bar_bottom), _GREY, cv2.FILLED)
        value_share = min(max(bar.zero + bar.reach * float(controls[name]), 0), 1)
        zero_x = round(left + _BAR_LENGTH * bar.zero)
        value_x = round(left + _BAR_LENGTH * value_share)
        cv2.rectangle(frame, (zero_x, bar_top), (value_x, bar_bottom), bar.colour, cv2.FILLED)


def new_video_path(output: PathArgument) -> Path:
    """Return the path that a user has named for a video. Raises InputError unless it is a new .mp4 or .gif file."""
    path = as_path(output, "output")
    remedy = "Name a new .mp4 or .gif file with -o."
    if path.exists():
        raise InputError(f"{path} exists. {remedy}")
    if path.suffix not in (".mp4", ".gif"):
        raise InputError(f"{path} is no video. {remedy}")
    return path


def write_video(path: Path, shots: Iterable[Shot], caption: str, frames_per_second: float = 10) -> None:
    write_frames(path, (annotate(shot, caption) for shot in shots), (WIDTH, HEIGHT), frames_per_second)


def write_frames(
    path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], frames_per_second: float = 10
) -> None:
    """Write RGB frames as an H.264 .mp4 that browsers play, or as a .gif. `size` is the width and the height."""
    with new_output(path) as partial:
        encode(partial, frames, size, frames_per_second, _GIF if path.suffix == ".gif" else _MP4)


def encode(
    path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], frames_per_second: float, options: Sequence[str]
) -> None:
    """Give FFmpeg RGB frames, singly or in batches, and its `options` for the output. Raises RunError if it fails."""
    width, height = size
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", "-f", "rawvideo", "-pix_fmt", "rgb24"]
    command += ["-s", f"{width}x{height}", "-r", f"{frames_per_second:.2f}", "-i", "-"]
    command += [*options, str(path.resolve())]
    with tempfile.TemporaryFile() as messages:
        # In a session of its own, Ctrl-C does not reach it, and so cannot make it finish a part of the video.
        encoder = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=messages, start_new_session=True)
        try:
            is_fed = _feed(encoder, frames)
            encoder.wait()
        finally:
            encoder.kill()
            encoder.wait()
        messages.seek(0)
        complaint = messages.read().decode(errors="replace").strip()
    # Some versions of FFmpeg end with status 0 after they have failed to write a file's last bytes.
    if encoder.returncode or complaint or not is_fed:
        last_line = complaint.rpartition("\n")[2]
        cause = last_line or f"exit status {encoder.returncode}"
        raise RunError(f"FFmpeg did not finish a video ({cause}), so it is not kept. Check that the disk has room.")


def _feed(encoder: subprocess.Popen[bytes], frames: Iterable[np.ndarray]) -> bool:
    """Write the frames to the encoder and close its input. Return whether it took them all."""
    assert encoder.stdin
    try:
        with encoder.stdin as pipe:
            for frame in frames:
                interrupts.raise_if_requested()
                pipe.write(np.ascontiguousarray(frame).data)
    except BrokenPipeError:
        return False
    return True
