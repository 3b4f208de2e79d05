"""Pictures as PNG or JPEG files, and the two files in which a shard keeps those of one field."""

import itertools
import math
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
from coach_ext.core.spaces import Batch, Space
from coach_ext.core.stored import damaged

#: The pictures' files, one after another.
PICTURES_SUFFIX = ".pictures"
#: A NumPy array of the byte at which each of those files ends.
ENDS_SUFFIX = ".ends"
END_SPACE = Space("vector", (), "int64")
#: By compressed field, its JPEG quality, or None where nothing is lost.
Qualities = Mapping[str, int | None]
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_PNG_SIGNATURE = b"\x89PNG"
#: What the simulator's pictures shrink to, as a share of their arrays. JPEG's is at its default quality.
_PNG_SHARE = 0.6
_JPEG_SHARE = 0.14
_FEWEST_PICTURES_FOR_THREADS = 32


def is_compressible(space: Space) -> bool:
    return space.kind == "image" and space.dtype == "uint8" and space.shape[2] in (1, 3)


@dataclass(frozen=True)
class Compression:
    """How a new dataset's pictures are compressed."""

    #: None loses nothing. Only colour pictures are ever lossy, since the numbers in others may be classes or depths.
    jpeg_quality: int | None = None

    def qualities(self, fields: Mapping[str, Space]) -> dict[str, int | None]:
        """Return the JPEG quality of each field that can be compressed, or None where it becomes PNG."""
        return {
            name: self.jpeg_quality if space.is_colour_image else None
            for name, space in fields.items()
            if is_compressible(space)
        }


def likely_frame_bytes(fields: Mapping[str, Space], qualities: Qualities) -> float:
    """Estimate how many bytes of disk a frame takes."""
    shares = {name: _JPEG_SHARE if quality else _PNG_SHARE for name, quality in qualities.items()}
    return sum(space.size_bytes * shares.get(name, 1) for name, space in fields.items())


def encode(pictures: np.ndarray, jpeg_quality: int | None, files: Sequence[bytes] = ()) -> list[bytes]:
    """Return a JPEG file for each picture, or without a quality a PNG file.

    Where `files` has the file that a picture was read from, and that gives the same pixels, it is kept.
    """
    jobs = list(itertools.zip_longest(pictures, files))

    def encode_all(some_jobs: list[tuple[np.ndarray, bytes | None]]) -> list[bytes]:
        return [_encode_picture(picture, jpeg_quality, original) for picture, original in some_jobs]

    # A JPEG is made so soon that further threads would only fight a recording for the interpreter lock.
    if jpeg_quality or len(jobs) < _FEWEST_PICTURES_FOR_THREADS:
        return encode_all(jobs)
    per_thread = math.ceil(len(jobs) / core_count())
    groups = [jobs[first : first + per_thread] for first in range(0, len(jobs), per_thread)]
    with ThreadPoolExecutor(core_count()) as threads:
        return list(itertools.chain.from_iterable(threads.map(encode_all, groups)))


def compressed(frames: Batch, qualities: Qualities) -> Batch:
    """Return frames in which each of these fields is an array of its pictures' files, which a writer takes as well."""
    files = {name: encode(np.asarray(frames[name], np.uint8), quality) for name, quality in qualities.items()}
    return frames | {name: np.array(of_field, object) for name, of_field in files.items()}


def is_compressed(values: np.ndarray) -> bool:
    """Say whether a field's values are files, as `compressed` makes them."""
    return values.dtype == object and len(values) > 0 and isinstance(values[0], bytes)


def has_frames_of(values: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Say whether a field's frames have this shape. If they are compressed, the first stands for all."""
    if is_compressed(values):
        return decode(values[0], shape) is not None
    return values.shape[1:] == shape


def _encode_picture(picture: np.ndarray, jpeg_quality: int | None, original: bytes | None) -> bytes:
    if original and _is_worth_keeping(original, picture):
        return original
    pixels = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if picture.shape[2] == 3 else picture
    if jpeg_quality:
        settings = [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality]
        # Colour keeps its full resolution, because a traffic light is a pixel or two wide.
        settings += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
        settings += [cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        _, encoded = cv2.imencode(".jpg", pixels, settings)
    else:
        _, encoded = cv2.imencode(".png", pixels)
    return encoded.tobytes()


def _is_worth_keeping(file: bytes, picture: np.ndarray) -> bool:
    """Say whether a file is smaller than the picture's array, and gives exactly its pixels."""
    if len(file) >= picture.nbytes:
        return False
    decoded = decode(file, picture.shape)
    return decoded is not None and np.array_equal(decoded, picture)


def decode(file: bytes, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return a file's picture, in RGB or grey, or None unless it is a JPEG or PNG file of that shape."""
    if not file.startswith((_JPEG_SIGNATURE, _PNG_SIGNATURE)):
        return None
    mode = cv2.IMREAD_COLOR_RGB if shape[2] == 3 else cv2.IMREAD_GRAYSCALE
    try:
        pixels = cv2.imdecode(np.frombuffer(file, np.uint8), mode | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        return None
    if pixels is None or pixels.shape[:2] != shape[:2]:
        return None
    return pixels.reshape(shape)


def checksum_of_files(files: Iterable[bytes], checksum: int = 0) -> int:
    """Continue a CRC-32 over some files. It covers each file's length too, and so the array of their ends."""
    for file in files:
        checksum = zlib.crc32(len(file).to_bytes(8, "little"), checksum)
        checksum = zlib.crc32(file, checksum)
    return checksum


def ends_rise(ends: np.ndarray) -> bool:
    """Say whether each picture ends after the one before it, and the first after byte 0."""
    starts = np.r_[0, ends][:-1]
    return bool((ends > starts).all())


def files_in(pictures: IO[bytes], ends: np.ndarray) -> Iterable[bytes]:
    """Read the pictures' files one by one, from a field's file that stands at its start."""
    sizes = np.diff(ends, prepend=0).tolist()
    return (pictures.read(size) for size in sizes)


@dataclass(frozen=True)
class StoredPictures:
    """The compressed pictures of one shard and field, which are indexed like an array."""

    content: mmap.mmap
    ends: np.ndarray
    #: Of one picture.
    shape: tuple[int, ...]
    #: These two are for the message about a damaged picture.
    path: Path
    remedy: str

    def __getitem__(self, index: int) -> np.ndarray:
        start = self.ends[index - 1] if index else 0
        picture = decode(self.content[start : self.ends[index]], self.shape)
        if picture is None:
            raise damaged(self.path, f"picture {index} is no JPEG or PNG of the manifest's size", self.remedy)
        return picture
