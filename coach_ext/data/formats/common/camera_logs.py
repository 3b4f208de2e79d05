"""What the formats share that keep a record and picture files per frame."""

import contextlib
import functools
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.formats.common.recording import FrameSink, Part, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree

LARGEST_PICTURE_SIDE = 4096
_PICTURE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
_ROWS_PER_PART, _SAMPLED_ROWS = 200, 60
#: A side camera is kept if this share of the sampled frames has it. The other frames are then skipped.
_LEAST_SIDE_SHARE = 0.9
_FASTEST_MPS = 1e4


@dataclass(frozen=True)
class LogRow:
    pictures: Mapping[str, Path]
    #: In the order of the recording's action space.
    action: Sequence[float]
    speed_mps: float = 0.0
    command: int = driving.FOLLOW
    #: As POSE_SPACE has it.
    pose: Sequence[float] | None = None
    #: Gives the values of `LogFields.others`. It is not called for a frame that is only sampled for its pictures.
    others: Callable[[], Mapping[str, Any]] = dict


class Row(NamedTuple):
    file: Path
    #: Where in the file, such as "line 7"; empty if the file is this one record.
    place: str
    #: It may raise UnusableError.
    frame: Callable[[], LogRow]
    #: Rows belong to one episode as long as this stays the same and none is skipped.
    episode: str


@dataclass(frozen=True)
class LogFields:
    actions: Space
    has_speed: bool
    notes: list[str] = field(default_factory=list)
    #: From a camera's name and its pictures' height and width.
    camera: Callable[[str, int, int], Space] = lambda name, height, width: driving.foreign_camera_space(height, width)
    simulator: str = ""
    has_pose: bool = False
    others: Mapping[str, Space] = field(default_factory=dict)


def unusable(reason: str) -> Callable[[], LogRow]:
    def fail() -> LogRow:
        raise UnusableError(reason)

    return fail


def number(record: Mapping[str, Any], key: str, default: float | None = None) -> float:
    """A value of a JSON record."""
    value = record.get(key, default)
    with contextlib.suppress(ValueError):
        value = float(value) if isinstance(value, str) else value
    if not isinstance(value, int | float) or not -1e30 < value < 1e30:
        raise UnusableError(f"{key} is {str(value)[:40] if key in record else 'missing'}, where a number is needed")
    return float(value)


def is_within(value: float, low: float, high: float) -> bool:
    return low - driving.CONTROL_SLACK <= value <= high + driving.CONTROL_SLACK


class _PictureError(UnusableError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(reason)
        self.path = path


def read_picture(source: Path | IO[bytes]) -> np.ndarray:
    """RGB. Pillow, since OpenCV fills a cut-off JPEG with grey and reports nothing."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(source, formats=_PICTURE_FORMATS) as image:
            if max(image.size) > LARGEST_PICTURE_SIDE:
                raise UnusableError(f"the picture is over {LARGEST_PICTURE_SIDE} pixels on a side")
            if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white.
                return np.dstack([np.asarray(image) >> 8] * 3).astype(np.uint8)
            return np.asarray(image.convert("RGB"))
    except FileNotFoundError:
        raise UnusableError("the picture is missing") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise UnusableError("the picture is damaged") from None


def _picture(path: Path) -> np.ndarray:
    try:
        return read_picture(path)
    except UnusableError as error:
        raise _PictureError(path, str(error)) from None


def _small_file(path: Path) -> bytes:
    """Empty if it is too large to be worth keeping."""
    return path.read_bytes() if path.stat().st_size < 3 * LARGEST_PICTURE_SIDE**2 else b""


def _columns(row: Row, sink: FrameSink) -> Batch:
    """A batch of one."""
    frame, fields, actions = row.frame(), sink.fields, sink.fields[driving.ACTION]
    for name, value, low, high in zip(actions.names, frame.action, actions.low, actions.high, strict=True):
        if not is_within(value, low, high):
            raise UnusableError(f"{name} is {value:g}, outside {low:g} to {high:g}")
    if not math.fabs(frame.speed_mps) < _FASTEST_MPS:
        raise UnusableError(f"the speed is {frame.speed_mps:g} m/s")
    if driving.POSE in fields and frame.pose is None:
        raise UnusableError("it has no pose")
    values: dict[str, Any] = {
        driving.POSE: frame.pose,
        driving.ACTION: frame.action,
        driving.MEASUREMENTS: [frame.speed_mps],
        driving.COMMAND: frame.command,
        **frame.others(),
    }
    for name in (name for name, space in fields.items() if space.kind == "image"):
        if name not in frame.pictures:
            raise UnusableError(f"it names no picture for {name}")
        values[name] = _picture(frame.pictures[name])
        if values[name].shape != (usual := fields[name].shape) and not sink.resizes:
            sizes = [f"{shape[0]}x{shape[1]}" for shape in (values[name].shape, usual)]
            reason = f"the picture's size is {sizes[0]}, not that of the others; to keep it, give --resize {sizes[1]}"
            raise _PictureError(frame.pictures[name], reason)
    return {name: np.asarray(values[name])[None] for name in fields}


def _cameras(tree: Tree, rows: Sequence[Row], layout: LogFields) -> tuple[dict[str, Space], list[str]]:
    """Each camera at its commonest size among some frames from all over the recording, and notes on those left out."""
    sizes: dict[str, Counter[tuple[int, ...]]] = {name: Counter() for name in (driving.CAMERA, *driving.SIDE_CAMERAS)}
    named, trouble = set(), ""
    for index in np.random.default_rng(0).permutation(len(rows)):
        try:
            pictures = rows[index].frame().pictures
            sizes[driving.CAMERA][_picture(pictures[driving.CAMERA]).shape[:2]] += 1
        except UnusableError as error:
            trouble = trouble or ": ".join(_describe(tree, rows[index], error))
            continue
        for name in (name for name in pictures if name != driving.CAMERA):
            named.add(name)
            try:
                sizes.setdefault(name, Counter())[_picture(pictures[name]).shape[:2]] += 1
            except UnusableError:
                continue
        if sizes[driving.CAMERA].total() >= _SAMPLED_ROWS:
            break
    if not sizes[driving.CAMERA]:
        raise InputError(f"{tree.root} has no usable frame ({trouble or 'it lists none'}). Check the recording.")
    # One broken picture must not cost a short recording its side cameras.
    least = max(min(_LEAST_SIDE_SHARE * sizes[driving.CAMERA].total(), sizes[driving.CAMERA].total() - 1), 1)
    kept = {
        name: layout.camera(name, *found.most_common(1)[0][0])
        for name, found in sizes.items()
        if found.total() >= least
    }
    absent = sorted(named - kept.keys())
    notes = [f"{' and '.join(absent)} left out, as their pictures are missing"] if absent else []
    return kept, notes


def _describe(tree: Tree, row: Row, error: UnusableError) -> tuple[str, str]:
    """The file to blame, and the reason."""
    if isinstance(error, _PictureError):
        return tree.name_of(error.path), f"{error} ({', '.join(filter(None, (tree.name_of(row.file), row.place)))})"
    return tree.name_of(row.file), ": ".join(filter(None, (row.place, str(error))))


def _write(tree: Tree, rows: Sequence[Row], first: int, part: str, sink: FrameSink) -> None:
    episode = None
    # The row before the part is read again, to see whether its episode goes on.
    for index in range(max(first - 1, 0), min(first + _ROWS_PER_PART, len(rows))):
        row = rows[index]
        try:
            columns = _columns(row, sink)
        except UnusableError as error:
            episode = None
            if index >= first:
                sink.skip(*_describe(tree, row, error), part, frames=1)
            continue
        if index == first and row.episode == episode:
            sink.continue_episode(row.episode)
        elif index >= first and row.episode != episode:
            sink.begin_episode(row.episode)
        if index >= first:
            pictures = row.frame().pictures if sink.kept_files else {}
            sink.append(columns, {name: [_small_file(pictures[name])] for name in sink.kept_files})
        episode = row.episode


def _parts(tree: Tree, rows: Sequence[Row]) -> Iterator[Part]:
    for first in range(0, len(rows), _ROWS_PER_PART):
        name, progress = f"frames from {first}", min((first + _ROWS_PER_PART) / len(rows), 1)
        yield Part(name, functools.partial(_write, tree, rows, first, name), progress)


def camera_recording(tree: Tree, rows: Sequence[Row], layout: LogFields) -> Recording:
    cameras, notes = _cameras(tree, rows, layout)
    fields = cameras | ({driving.MEASUREMENTS: driving.MEASUREMENT_SPACE} if layout.has_speed else {})
    fields |= {driving.COMMAND: driving.COMMAND_SPACE, driving.ACTION: layout.actions}
    fields |= {driving.POSE: driving.POSE_SPACE} if layout.has_pose else {}
    fields |= layout.others
    return Recording(fields, _parts(tree, rows), layout.notes + notes, layout.simulator)
