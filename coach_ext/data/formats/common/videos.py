"""Pictures that a recording keeps in MP4 files, or as files inside a table. They are decoded as they are sliced."""

import contextlib
import io
import logging
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from coach_ext.data.formats.common.camera_logs import LARGEST_PICTURE_SIDE, read_picture
from coach_ext.data.formats.common.recording import UnusableError


@dataclass(frozen=True)
class PictureFiles:
    files: Sequence[bytes]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: slice) -> list[np.ndarray]:
        return [read_picture(io.BytesIO(file)) for file in self.files[rows]]


class VideoFrames:
    """One FFmpeg serves slices that follow one another."""

    def __init__(self, path: Path, numbers: np.ndarray, fps: float) -> None:
        """`numbers` are those of the wanted frames in the video, and never fall."""
        self._path, self._numbers, self._fps = path, numbers, fps
        self._pictures: Generator[np.ndarray, None, None] | None = None
        self._next_row = -1

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, rows: slice) -> list[np.ndarray]:
        wanted = range(len(self))[rows]
        if not self._pictures or wanted.start != self._next_row:
            self._pictures = self._decoded(self._numbers[wanted.start :].tolist())
        self._next_row = wanted.stop
        return [next(self._pictures) for _ in wanted]

    def _decoded(self, numbers: list[int]) -> Generator[np.ndarray, None, None]:
        # FFmpeg would otherwise follow a playlist that poses as a video, and paint over damage.
        safety = ["-f", "mp4", "-protocol_whitelist", "file", "-xerror", "-err_detect", "explode"]
        seek = ["-ss", f"{max(numbers[0] - 0.5, 0) / self._fps:.6f}"]
        output = ["-an", "-frames:v", str(numbers[-1] - numbers[0] + 1), "-fps_mode", "passthrough"]
        logging.getLogger("imageio_ffmpeg").setLevel(logging.ERROR)
        reader = imageio_ffmpeg.read_frames(str(self._path.resolve()), input_params=safety + seek, output_params=output)
        with contextlib.closing(reader):
            try:
                (width, height), at, content = next(reader)["size"], numbers[0] - 1, b""
                if max(width, height) > LARGEST_PICTURE_SIDE:
                    raise UnusableError(f"its video {self._path.name} is over {LARGEST_PICTURE_SIDE} pixels on a side")
                for number in numbers:
                    while at < number:
                        content, at = next(reader), at + 1
                    yield np.frombuffer(content, np.uint8).reshape(height, width, 3)
            except (OSError, RuntimeError, StopIteration, ValueError, LookupError, AttributeError):
                raise UnusableError(
                    f"its video {self._path.parent.name}/{self._path.name} is cut off or damaged"
                ) from None
