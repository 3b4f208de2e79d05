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

WIDTH, HEIGHT = 480, 304
_GIF = ["-filter_complex", "split[a][b];[a]palettegen[p];[b][p]paletteuse", "-pix_fmt", "pal8", "-f", "gif"]
H264 = ["-vcodec", "libx264", "-preset", "veryfast", "-f", "mp4"]
_MP4 = [*H264, "-pix_fmt", "yuv420p", "-crf", "27", "-movflags", "+faststart"]
_PANEL_HEIGHT = 48
_WHITE, _GREY, _GREEN, _RED, _BLUE = (255, 255, 255), (96, 96, 96), (90, 210, 110), (240, 90, 80), (110, 170, 255)
#: Where a bar's zero lies, as a share of its length; how much of it a value of 1 fills; and its colour.
_BARS = {"steer": (0.5, 0.5, _BLUE), "throttle": (0, 1, _GREEN), "brake": (0, 1, _RED)}


class Shot(NamedTuple):
    """What a recording lacks is not drawn."""

    image: np.ndarray
    command: str
    speed_mps: float | None
    controls: Mapping[str, float]


def draw_text(image: np.ndarray, text: str, x: int, y: int, size: float) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, _WHITE, 1, cv2.LINE_AA)


def annotate(shot: Shot, caption: str) -> np.ndarray:
    """(HEIGHT, WIDTH, 3): the picture, as large as fits, over a panel of instruments."""
    frame, (rows, columns, _) = np.zeros((HEIGHT, WIDTH, 3), np.uint8), shot.image.shape
    # The panel may cover a bonnet, but not the bottom of a game.
    scale = min(WIDTH / columns, (HEIGHT if shot.controls else HEIGHT - _PANEL_HEIGHT) / rows)
    height, width = max(round(rows * scale), 1), max(round(columns * scale), 1)
    left, top = (WIDTH - width) // 2, HEIGHT - _PANEL_HEIGHT
    picture = cv2.resize(shot.image, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    frame[:height, left : left + width] = np.atleast_3d(picture)
    frame[top:] //= 4
    draw_text(frame, shot.command.upper(), 8, top + 22, 0.6)
    if shot.speed_mps is not None:
        draw_text(frame, f"{shot.speed_mps * 3.6:.0f} km/h", 116, top + 22, 0.55)
    draw_text(frame, caption, 8, top + 41, 0.38)
    draw_controls(frame, shot.controls, top)
    return frame


def draw_controls(frame: np.ndarray, controls: Mapping[str, float], top: int) -> None:
    for index, (name, (zero, reach, colour)) in enumerate(_BARS.items()):
        if name in controls:
            left, length = 214 + 88 * index, 80
            draw_text(frame, name, left, top + 13, 0.38)
            cv2.rectangle(frame, (left, top + 18), (left + length, top + 25), _GREY, -1)
            shares = zero, min(max(zero + reach * float(controls[name]), 0), 1)
            ends = [round(left + length * share) for share in shares]
            cv2.rectangle(frame, (ends[0], top + 18), (ends[1], top + 25), colour, -1)


def new_video_path(output: PathArgument) -> Path:
    if (path := as_path(output, "output")).suffix not in (".mp4", ".gif") or path.exists():
        raise InputError(
            f"{path} {'exists' if path.exists() else 'is no video'}. Name a new .mp4 or .gif file with -o."
        )
    return path


def write_video(path: Path, shots: Iterable[Shot], caption: str, frames_per_second: float = 10) -> None:
    write_frames(path, (annotate(shot, caption) for shot in shots), (WIDTH, HEIGHT), frames_per_second)


def write_frames(
    path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], frames_per_second: float = 10
) -> None:
    """An H.264 .mp4 that browsers play, or a .gif. `size` is the width and the height."""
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
        cause = complaint.rpartition("\n")[2] or f"exit status {encoder.returncode}"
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
