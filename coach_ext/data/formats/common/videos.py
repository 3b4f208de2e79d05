"""Pictures that a recording keeps in videos, or as files inside a table. They are decoded as they are sliced."""

import io
import re
import subprocess
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import imageio_ffmpeg
import numpy as np

from coach_ext.data.formats.common.camera_logs import LARGEST_PICTURE_SIDE, read_picture
from coach_ext.data.formats.common.file_kinds import kind_of, other_content
from coach_ext.data.formats.common.recording import UnusableError

#: FFmpeg's names for the kinds of video that are read.
_CONTAINERS = {"MP4": "mp4", "Matroska": "matroska"}
#: FFmpeg would otherwise paint over damage.
_STRICT_FLAGS = ("-xerror", "-err_detect", "explode")
#: A line of FFmpeg's list of packets. Its flags are given only if they are not those of a plain key frame.
_PACKET = re.compile(r"^0, *-?\d+, *(?P<time>-?\d+),[^F\n]*(?:F=0x(?P<flags>\w+))?", re.MULTILINE)
#: The flag of a packet that is only there to decode others, as at the start of a video that was cut without encoding.
_HIDDEN_FLAG = 0x4


@dataclass(frozen=True)
class PictureFiles:
    """A column of pictures, each of which is a file or the bytes of one."""

    files: Sequence[bytes | Path]
    read: Callable[[Path | IO[bytes]], np.ndarray] = read_picture

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: slice) -> list[np.ndarray]:
        return [self.read(file if isinstance(file, Path) else io.BytesIO(file)) for file in self.files[rows]]


def _command(path: Path, before_input: Sequence[str], after_input: Sequence[str]) -> list[str]:
    """Return the FFmpeg command that reads a video's first stream of pictures, and writes to its standard output."""
    # With the container named, FFmpeg does not follow a playlist that poses as a video.
    container = _CONTAINERS.get(kind_of(path) or "", "mp4")
    source = ["-f", container, "-protocol_whitelist", "file", "-noautorotate", "-i", str(path.resolve())]
    program = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-hide_banner"]
    return [*program, *before_input, *source, "-map", "0:v:0", *after_input, "-"]


def _unusable(path: Path, cause: str) -> UnusableError:
    return UnusableError(f"its video {path.parent.name}/{path.name} {cause}")


@dataclass(frozen=True)
class Video:
    """What a video holds, as far as that shows without decoding it."""

    path: Path
    height: int
    width: int
    #: When each picture is shown, in rising order.
    times_s: np.ndarray
    has_12_bits: bool
    #: Whether FFmpeg met damage, so that pictures may be missing at its end.
    is_cut_off: bool

    @classmethod
    def of(cls, path: Path) -> "Video":
        """List a video's pictures. Raise UnusableError if it has none that can be read."""
        cause = other_content(path, _CONTAINERS)
        if cause:
            raise _unusable(path, f"cannot be used, as {cause}")
        command = _command(path, ["-v", "level+info"], ["-c", "copy", "-f", "framecrc"])
        listing = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
        if "Video: none" in listing.stderr:
            raise _unusable(path, "has a codec that FFmpeg lacks; encode it as H.264, HEVC or AV1")
        tick = re.search(r"^#tb 0: (\d+)/([1-9]\d*)", listing.stdout, re.MULTILINE)
        size = re.search(r"^#dimensions 0: ([1-9]\d*)x([1-9]\d*)", listing.stdout, re.MULTILINE)
        packets = _PACKET.finditer(listing.stdout)
        ticks = [int(packet["time"]) for packet in packets if not int(packet["flags"] or "0", 16) & _HIDDEN_FLAG]
        if not tick or not size or not ticks:
            raise _unusable(path, "is cut off or damaged")
        if max(map(int, size.groups())) > LARGEST_PICTURE_SIDE:
            raise _unusable(path, f"is over {LARGEST_PICTURE_SIDE} pixels on a side")
        return cls(
            path,
            height=int(size[2]),
            width=int(size[1]),
            times_s=np.sort(np.array(ticks, float)) * int(tick[1]) / int(tick[2]),
            has_12_bits=bool(re.search(r"Video: .*, (gray|yuv4\d\dp)12[lb]e", listing.stderr)),
            is_cut_off=listing.returncode != 0 or "[error]" in listing.stderr,
        )

    def decoded(self, numbers: Sequence[int], as_codes: bool) -> Generator[np.ndarray, None, None]:
        """Yield the pictures with these rising numbers, as RGB bytes of shape (height, width, 3).

        With `as_codes`, they are the unscaled 12-bit values of the first plane, of shape (height, width, 1).
        """
        first = numbers[0]
        # Seeking to halfway from the picture before keeps rounding from passing over the first.
        seek = ["-ss", f"{self.times_s[first - 1 : first + 1].mean():.6f}"] if first else []
        pixels = ["-vf", "extractplanes=y", "-pix_fmt", "gray12le"] if as_codes else ["-pix_fmt", "rgb24"]
        output = ["-frames:v", str(numbers[-1] - first + 1), "-fps_mode", "passthrough", *pixels, "-f", "rawvideo"]
        dtype = np.dtype("<u2" if as_codes else "u1")
        channels = 1 if as_codes else 3
        picture_bytes = self.height * self.width * channels * dtype.itemsize
        wanted = set(numbers)
        command = _command(self.path, [*_STRICT_FLAGS, *seek], output)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout
            try:
                for number in range(first, numbers[-1] + 1):
                    content = process.stdout.read(picture_bytes)
                    if len(content) < picture_bytes:
                        raise _unusable(self.path, "is cut off or damaged")
                    if number in wanted:
                        yield np.frombuffer(content, dtype).reshape(self.height, self.width, channels)
            finally:
                process.kill()


class VideoFrames:
    """A column of pictures that are frames of a video. One FFmpeg process serves slices that follow one another."""

    def __init__(self, video: Video, numbers: np.ndarray, code_values: np.ndarray | None = None) -> None:
        """`numbers` are those of the wanted frames, and rise. `code_values` say what each 12-bit code stands for."""
        self._video = video
        self._numbers = numbers
        self._code_values = code_values
        self._pictures: Generator[np.ndarray, None, None] | None = None
        #: The row that `_pictures` yields next.
        self._next_row = -1

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, rows: slice) -> list[np.ndarray]:
        wanted = range(len(self))[rows]
        if not self._pictures or wanted.start != self._next_row:
            numbers = self._numbers[wanted.start :].tolist()
            self._pictures = self._video.decoded(numbers, as_codes=self._code_values is not None)
        self._next_row = wanted.stop
        pictures = [next(self._pictures) for _ in wanted]
        if self._code_values is None:
            return pictures
        return [self._code_values.take(codes, mode="clip") for codes in pictures]
