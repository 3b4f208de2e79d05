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

#: FFmpeg would otherwise follow a playlist that poses as a video, and paint over damage.
_SAFETY_FLAGS = ("-f", "mp4", "-protocol_whitelist", "file", "-xerror", "-err_detect", "explode")


@dataclass(frozen=True)
class PictureFiles:
    """A column of pictures, each of which is held as the bytes of its file."""

    files: Sequence[bytes]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: slice) -> list[np.ndarray]:
        return [read_picture(io.BytesIO(file)) for file in self.files[rows]]


class VideoFrames:
    """A column of pictures that are frames of a video. One FFmpeg process serves slices that follow one another."""

    def __init__(self, path: Path, numbers: np.ndarray, fps: float) -> None:
        """`numbers` are those of the wanted frames in the video, and never fall."""
        self._path = path
        self._numbers = numbers
        self._fps = fps
        self._pictures: Generator[np.ndarray, None, None] | None = None
        #: The row that `_pictures` yields next.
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
        """Yield the frames with these numbers, as RGB bytes of shape (height, width, 3)."""
        # Seeking to half a frame before the first keeps rounding from passing over it.
        start_s = max(numbers[0] - 0.5, 0) / self._fps
        frame_count = numbers[-1] - numbers[0] + 1
        logging.getLogger("imageio_ffmpeg").setLevel(logging.ERROR)
        reader = imageio_ffmpeg.read_frames(
            str(self._path.resolve()),
            input_params=[*_SAFETY_FLAGS, "-ss", f"{start_s:.6f}"],
            output_params=["-an", "-frames:v", str(frame_count), "-fps_mode", "passthrough"],
        )
        with contextlib.closing(reader):
            try:
                metadata = next(reader)
                width, height = metadata["size"]
                if max(width, height) > LARGEST_PICTURE_SIDE:
                    raise UnusableError(f"its video {self._path.name} is over {LARGEST_PICTURE_SIDE} pixels on a side")
                last_read = numbers[0] - 1
                content = b""
                for number in numbers:
                    while last_read < number:
                        content = next(reader)
                        last_read += 1
                    yield np.frombuffer(content, np.uint8).reshape(height, width, 3)
            except (OSError, RuntimeError, StopIteration, ValueError, LookupError, AttributeError):
                raise UnusableError(
                    f"its video {self._path.parent.name}/{self._path.name} is cut off or damaged"
                ) from None
