"""Pictures as PNG or JPEG files, and the two files in which a shard keeps those of one field."""

import itertools
import mmap
import zlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from coach_ext.core.machine import core_count
from coach_ext.core.spaces import Space
from coach_ext.core.stored import damaged

#: The pictures' files, one after another; and a NumPy array of the byte at which each ends.
PICTURES_SUFFIX, ENDS_SUFFIX = ".pictures", ".ends"
END_SPACE = Space("vector", (), "int64")
#: By compressed field, its JPEG quality, or None where nothing is lost.
Qualities = Mapping[str, int | None]
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")
#: What the simulator's pictures shrink to, as a share of their arrays. JPEG's is at its default quality.
_PNG_SHARE, _JPEG_SHARE = 0.6, 0.14
_FEWEST_PICTURES_FOR_THREADS = 32


def is_compressible(space: Space) -> bool:
    return space.kind == "image" and space.dtype == "uint8" and space.shape[2] in (1, 3)


@dataclass(frozen=True)
class Compression:
    """How a new dataset's pictures are compressed."""

    #: None loses nothing. Only colour pictures are ever lossy, since the numbers in others may be classes or depths.
    jpeg_quality: int | None = None

    def qualities(self, fields: Mapping[str, Space]) -> dict[str, int | None]:
        return {
            name: self.jpeg_quality if space.is_colour_image else None
            for name, space in fields.items()
            if is_compressible(space)
        }


def likely_frame_bytes(fields: Mapping[str, Space], qualities: Qualities) -> float:
    shares = {name: _JPEG_SHARE if quality else _PNG_SHARE for name, quality in qualities.items()}
    return sum(space.size_bytes * shares.get(name, 1) for name, space in fields.items())


def _encode(picture: np.ndarray, jpeg_quality: int | None, file: bytes | None) -> bytes:
    if file and len(file) < picture.nbytes and np.array_equal(decode(file, picture.shape), picture):  # type: ignore[arg-type]
        return file
    pixels = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if picture.shape[2] == 3 else picture
    if not jpeg_quality:
        return cv2.imencode(".png", pixels)[1].tobytes()
    # Colour keeps its full resolution, because a traffic light is a pixel or two wide.
    settings = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality, *settings])[1].tobytes()


def encode(pictures: np.ndarray, jpeg_quality: int | None, files: Sequence[bytes] = ()) -> list[bytes]:
    """Where `files` has the file that a picture was read from, and that gives the same pixels, it is kept."""
    jobs = list(itertools.zip_longest(pictures, files))

    def encode_all(part: list[tuple[np.ndarray, bytes | None]]) -> list[bytes]:
        return [_encode(picture, jpeg_quality, file) for picture, file in part]

    # A JPEG is made so soon that further threads would only fight a recording for the interpreter lock.
    if jpeg_quality or len(jobs) < _FEWEST_PICTURES_FOR_THREADS:
        return encode_all(jobs)
    size = -(-len(jobs) // core_count())
    with ThreadPoolExecutor(core_count()) as threads:
        parts = threads.map(encode_all, [jobs[first : first + size] for first in range(0, len(jobs), size)])
        return [file for part in parts for file in part]


def decode(file: bytes, shape: tuple[int, ...]) -> np.ndarray | None:
    """None unless it is a JPEG or PNG file of that shape."""
    if not file.startswith(_SIGNATURES):
        return None
    mode = cv2.IMREAD_COLOR_RGB if shape[2] == 3 else cv2.IMREAD_GRAYSCALE
    try:
        pixels = cv2.imdecode(np.frombuffer(file, np.uint8), mode | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        return None
    return pixels.reshape(shape) if pixels is not None and pixels.shape[:2] == shape[:2] else None


def checksum_of_files(files: Iterable[bytes], checksum: int = 0) -> int:
    """It covers each file's length too, and so the array of their ends."""
    for file in files:
        checksum = zlib.crc32(file, zlib.crc32(len(file).to_bytes(8, "little"), checksum))
    return checksum


def files_in(pictures: IO[bytes], ends: np.ndarray) -> Iterable[bytes]:
    return (pictures.read(size) for size in np.diff(ends, prepend=0).tolist())


@dataclass(frozen=True)
class StoredPictures:
    """Those of one shard and field, which are indexed like an array."""

    content: mmap.mmap
    ends: np.ndarray
    shape: tuple[int, ...]
    path: Path
    remedy: str

    def __getitem__(self, index: int) -> np.ndarray:
        file = self.content[self.ends[index - 1] if index else 0 : self.ends[index]]
        if (picture := decode(file, self.shape)) is None:
            raise damaged(self.path, f"picture {index} is no JPEG or PNG of the manifest's size", self.remedy)
        return picture
