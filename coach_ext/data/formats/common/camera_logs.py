"""Makes a recording from a format that keeps a record and picture files for each frame.

An importer lists its frames as `Row`s, says in `LogFields` what they hold, and calls `camera_recording`.
"""

import contextlib
import functools
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.core.stored import lfs_cause
from coach_ext.data.formats.common.file_kinds import other_content
from coach_ext.data.formats.common.recording import FrameSink, Part, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree

LARGEST_PICTURE_SIDE = 4096
#: The size of the largest picture's pixels. A file beyond it is not worth keeping in their place.
_LARGEST_KEPT_FILE_BYTES = 3 * LARGEST_PICTURE_SIDE**2
_PICTURE_KINDS = ("JPEG", "PNG", "BMP", "WebP")
_ROWS_PER_PART = 200
_SAMPLED_ROWS = 60
#: A side camera is kept if this share of the sampled frames has it. The other frames are then skipped.
_LEAST_SIDE_SHARE = 0.9
_FASTEST_MPS = 1e4
_LARGEST_NUMBER = 1e30


@dataclass(frozen=True)
class LogRow:
    """The values of one frame, and where its pictures are."""

    #: The picture's file, by the name of the camera's field.
    pictures: Mapping[str, Path]
    #: In the order of the recording's action space.
    action: Sequence[float]
    speed_mps: float = 0.0
    command: int = driving.FOLLOW
    #: x and y in metres, and the yaw in radians, as POSE_SPACE has them.
    pose: Sequence[float] | None = None
    #: Gives the values of `LogFields.others`. It is not called for a frame that is only sampled for its pictures.
    others: Callable[[], Mapping[str, ArrayLike]] = dict


class Row(NamedTuple):
    """Where a frame is recorded, and how to read it."""

    file: Path
    #: Where in the file, such as "line 7"; empty if the file is this one record.
    place: str
    #: Reads the frame. It may raise UnusableError.
    frame: Callable[[], LogRow]
    #: Rows belong to one episode as long as this stays the same and none is skipped.
    episode: str


@dataclass(frozen=True)
class LogFields:
    """What a recording's frames hold beside their pictures and their command."""

    actions: Space
    has_speed: bool
    notes: list[str] = field(default_factory=list)
    #: Gives a camera's space from its name and its pictures' height and width.
    camera: Callable[[str, int, int], Space] = lambda name, height, width: driving.foreign_camera_space(height, width)
    simulator: str = ""
    has_pose: bool = False
    #: Further fields, whose values come from `LogRow.others`.
    others: Mapping[str, Space] = field(default_factory=dict)
    commands: Space = driving.COMMAND_SPACE


def unusable(reason: str) -> Callable[[], LogRow]:
    """Return a `Row.frame` that raises UnusableError, so that its row is skipped for this reason."""

    def fail() -> LogRow:
        raise UnusableError(reason)

    return fail


def number(record: Mapping[str, object], key: str, default: float | None = None) -> float:
    """Return the finite number that a JSON record has under `key`, even as text. Raise UnusableError if it has none."""
    value = record.get(key, default)
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)
    if not isinstance(value, int | float) or not -_LARGEST_NUMBER < value < _LARGEST_NUMBER:
        shown = str(value)[:40] if key in record else "missing"
        raise UnusableError(f"{key} is {shown}, where a number is needed")
    return float(value)


def is_within(value: float, low: float, high: float) -> bool:
    """Return whether a control lies between its bounds, give or take CONTROL_SLACK."""
    return low - driving.CONTROL_SLACK <= value <= high + driving.CONTROL_SLACK


class _PictureError(UnusableError):
    """A frame is unusable, and the picture at `path` is to blame rather than the record."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(reason)
        self.path = path


@contextlib.contextmanager
def opened_picture(source: Path | IO[bytes], kinds: Sequence[str]) -> Iterator[Image.Image]:
    """Open a picture of one of these kinds. Raise UnusableError if it cannot be opened, or decoded in the block.

    Pillow reads it, since OpenCV fills a cut-off JPEG with grey and reports nothing.
    """
    formats = [kind.upper() for kind in kinds]
    too_large = f"the picture is over {LARGEST_PICTURE_SIDE} pixels on a side"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(source, formats=formats) as image:
            if max(image.size) > LARGEST_PICTURE_SIDE:
                raise UnusableError(too_large)
            yield image
    except FileNotFoundError:
        raise UnusableError("the picture is missing") from None
    except Image.DecompressionBombError:
        raise UnusableError(too_large) from None
    except (OSError, ValueError, SyntaxError):
        cause = other_content(source, kinds)
        raise UnusableError(f"the picture cannot be used, as {cause}" if cause else "the picture is damaged") from None


def read_picture(source: Path | IO[bytes]) -> np.ndarray:
    """Return a picture as RGB bytes of shape (height, width, 3). Raise UnusableError if it cannot be read."""
    with opened_picture(source, _PICTURE_KINDS) as image:
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white.
            grey = np.asarray(image) >> 8
            return np.dstack([grey, grey, grey]).astype(np.uint8)
        return np.asarray(image.convert("RGB"))


def _picture(path: Path) -> np.ndarray:
    """Read a picture's file, and blame that file if it is unusable."""
    try:
        return read_picture(path)
    except UnusableError as error:
        raise _PictureError(path, str(error)) from None


def _small_file(path: Path) -> bytes:
    """Return a picture file's content, or no bytes if it is too large to be worth keeping."""
    return path.read_bytes() if path.stat().st_size < _LARGEST_KEPT_FILE_BYTES else b""


def _check_values(frame: LogRow, fields: Mapping[str, Space]) -> None:
    """Raise UnusableError if a frame's action or speed is out of bounds, or it lacks a pose that is needed."""
    actions = fields[driving.ACTION]
    for name, value, low, high in zip(actions.names, frame.action, actions.low, actions.high, strict=True):
        if not is_within(value, low, high):
            raise UnusableError(f"{name} is {value:g}, outside {low:g} to {high:g}")
    if not math.fabs(frame.speed_mps) < _FASTEST_MPS:  # This form refuses NaN too.
        raise UnusableError(f"the speed is {frame.speed_mps:g} m/s")
    if driving.POSE in fields and frame.pose is None:
        raise UnusableError("it has no pose")


def _camera_picture(frame: LogRow, camera: str, sink: FrameSink) -> np.ndarray:
    """Read a frame's picture of one camera. Unless the sink resizes, it must have that camera's usual size."""
    if camera not in frame.pictures:
        raise UnusableError(f"it names no picture for {camera}")
    picture = _picture(frame.pictures[camera])
    usual_shape = sink.fields[camera].shape
    if picture.shape != usual_shape and not sink.resizes:
        size = f"{picture.shape[0]}x{picture.shape[1]}"
        usual_size = f"{usual_shape[0]}x{usual_shape[1]}"
        reason = f"the picture's size is {size}, not that of the others; to keep it, give --resize {usual_size}"
        raise _PictureError(frame.pictures[camera], reason)
    return picture


def _columns(row: Row, sink: FrameSink) -> Batch:
    """Read a row as a batch of one frame, with the sink's fields. Raise UnusableError if it must be skipped."""
    frame = row.frame()
    _check_values(frame, sink.fields)
    values: dict[str, ArrayLike | None] = {
        driving.POSE: frame.pose,
        driving.ACTION: frame.action,
        driving.MEASUREMENTS: [frame.speed_mps],
        driving.COMMAND: frame.command,
        **frame.others(),
    }
    for name, space in sink.fields.items():
        if space.kind == "image":
            values[name] = _camera_picture(frame, name, sink)
    return {name: np.asarray(values[name])[None] for name in sink.fields}


def _sampled_sizes(tree: Tree, rows: Sequence[Row]) -> tuple[dict[str, Counter[tuple[int, ...]]], dict[str, Path]]:
    """Read the pictures of some frames from all over the recording.

    Return how often each camera had each height and width, and one file of each camera beside the forward one.
    """
    sizes: dict[str, Counter[tuple[int, ...]]] = {name: Counter() for name in (driving.CAMERA, *driving.SIDE_CAMERAS)}
    named_cameras = {}
    first_trouble = ""
    for index in np.random.default_rng(0).permutation(len(rows)):
        try:
            pictures = rows[index].frame().pictures
            forward_size = _picture(pictures[driving.CAMERA]).shape[:2]
        except UnusableError as error:
            if not first_trouble:
                file, reason = _blame(tree, rows[index], error)
                first_trouble = f"{file}: {reason}"
            continue
        sizes[driving.CAMERA][forward_size] += 1
        for name, path in pictures.items():
            if name == driving.CAMERA:
                continue
            named_cameras[name] = path
            counts = sizes.setdefault(name, Counter())
            with contextlib.suppress(UnusableError):
                counts[_picture(path).shape[:2]] += 1
        if sizes[driving.CAMERA].total() >= _SAMPLED_ROWS:
            break
    if not sizes[driving.CAMERA]:
        raise InputError(f"{tree.root} has no usable frame ({first_trouble or 'it lists none'}). Check the recording.")
    return sizes, named_cameras


def _cameras(tree: Tree, rows: Sequence[Row], layout: LogFields) -> tuple[dict[str, Space], list[str]]:
    """Return the space of each camera at its commonest size, and notes on the cameras that are left out."""
    sizes, named_cameras = _sampled_sizes(tree, rows)
    sampled_frames = sizes[driving.CAMERA].total()
    # One broken picture must not cost a short recording its side cameras.
    least_pictures = min(_LEAST_SIDE_SHARE * sampled_frames, sampled_frames - 1)
    cameras = {}
    for name, counts in sizes.items():
        if counts and counts.total() >= least_pictures:
            (height, width), _ = counts.most_common(1)[0]
            cameras[name] = layout.camera(name, height, width)
    notes = []
    absent = []
    for name in sorted(named_cameras.keys() - cameras.keys()):
        cause = other_content(named_cameras[name], _PICTURE_KINDS)
        if cause:
            notes.append(f"{name} is left out ({tree.name_of(named_cameras[name])}: {cause})")
        else:
            absent.append(name)
    if absent:
        notes.append(f"{' and '.join(absent)} left out, as their pictures are missing")
    return cameras, notes


def _blame(tree: Tree, row: Row, error: UnusableError) -> tuple[str, str]:
    """Return the name of the file that makes a row unusable, and the reason."""
    record_file = tree.name_of(row.file)
    if isinstance(error, _PictureError):
        record = f"{record_file}, {row.place}" if row.place else record_file
        return tree.name_of(error.path), f"{error} ({record})"
    pointer = lfs_cause(row.file)
    if pointer:
        return record_file, pointer
    reason = f"{row.place}: {error}" if row.place else str(error)
    return record_file, reason


def _episode_before(rows: Sequence[Row], first: int, sink: FrameSink) -> str | None:
    """Return the episode of the row before `first`, or None if there is no such row or it was skipped.

    The row is read again, since the part that stored it may belong to an earlier, interrupted conversion.
    """
    if first == 0:
        return None
    row = rows[first - 1]
    try:
        _columns(row, sink)
    except UnusableError:
        return None
    return row.episode


def _write_part(tree: Tree, rows: Sequence[Row], first: int, part_name: str, sink: FrameSink) -> None:
    """Store the rows of the part that begins at `first`. A row that is skipped ends its episode."""
    episode = _episode_before(rows, first, sink)
    for index in range(first, min(first + _ROWS_PER_PART, len(rows))):
        row = rows[index]
        try:
            columns = _columns(row, sink)
        except UnusableError as error:
            file, reason = _blame(tree, row, error)
            sink.skip(file, reason, part_name, frames=1)
            episode = None
            continue
        if row.episode != episode:
            sink.begin_episode(row.episode)
        elif index == first:
            sink.continue_episode(row.episode)
        pictures = row.frame().pictures if sink.kept_files else {}
        files = {name: [_small_file(pictures[name])] for name in sink.kept_files}
        sink.append(columns, files)
        episode = row.episode


def _parts(tree: Tree, rows: Sequence[Row]) -> Iterator[Part]:
    for first in range(0, len(rows), _ROWS_PER_PART):
        name = f"frames from {first}"
        progress = min((first + _ROWS_PER_PART) / len(rows), 1)
        yield Part(name, functools.partial(_write_part, tree, rows, first, name), progress)


def camera_recording(tree: Tree, rows: Sequence[Row], layout: LogFields) -> Recording:
    """Return the recording of these rows. Its cameras and their sizes are found from a sample of the pictures."""
    cameras, camera_notes = _cameras(tree, rows, layout)
    fields = dict(cameras)
    if layout.has_speed:
        fields[driving.MEASUREMENTS] = driving.MEASUREMENT_SPACE
    fields[driving.COMMAND] = layout.commands
    fields[driving.ACTION] = layout.actions
    if layout.has_pose:
        fields[driving.POSE] = driving.POSE_SPACE
    fields.update(layout.others)
    return Recording(fields, _parts(tree, rows), layout.notes + camera_notes, layout.simulator)
