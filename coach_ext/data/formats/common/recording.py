"""The interface of an importer: what it is given, and what it gives."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from coach_ext.core.camera import Camera
from coach_ext.core.command_timing import CommandTiming
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.common.file_kinds import other_content
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.writer import DatasetWriter
from coach_ext.filters.observation import resize

METRES_PER_SECOND = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}
#: The whole CoRL2017 dataset has 657,800 frames.
MOST_FILE_FRAMES = 5_000_000
#: The values of `dtype.kind` that can be stored: truth values, signed and unsigned whole numbers, and floats.
NUMBER_KINDS = "biuf"
_BYTES_AT_ONCE = 2**23
_MOST_FRAMES_AT_ONCE = 200
_MOST_LISTED_NAMES = 30


@dataclass(frozen=True)
class Options:
    """What the user says where a format does not. An importer lists those that it reads in its `options`."""

    speed_unit: str | None = None
    #: From a role, such as "steer", to a column's name or number.
    columns: Mapping[str, str] | None = None
    #: The recorded steering value of straight ahead.
    steering_centre: float | None = None
    #: The recorded steering value of a full turn to the right.
    full_lock: float | None = None
    #: The recorded value of a pedal that is pressed all the way.
    full_pedal: float | None = None
    #: The environment's bounds, such as "-2..2", for a recording of normalised actions.
    action_range: str | None = None

    def speed_factor(self, usual_unit: str) -> tuple[float, str]:
        """Return the factor that turns a recorded speed into m/s, and a note that says so."""
        unit = self.speed_unit or usual_unit
        remedy = "" if self.speed_unit else " (if not, give --speed-unit)"
        note = f"speed is in {unit}{remedy}"
        if unit != "m/s":
            note += ", and is stored as m/s"
        return METRES_PER_SECOND[unit], note


class FlagNeededError(InputError):
    """A refusal whose remedy is to convert with `options` too. The whole command is appended to the message."""

    def __init__(self, message: str, **options: object) -> None:
        super().__init__(message)
        self.options = options


class UnusableError(Exception):
    """A part or a frame cannot be used, and is skipped. The message is a clause that says why."""

    def __init__(self, reason: str, lost_parts: float = 1) -> None:
        """`lost_parts` is how many of the recording's usual parts it costs, and 0 for what is left out on purpose."""
        super().__init__(reason)
        self.lost_parts = lost_parts


@contextlib.contextmanager
def reading_library() -> Iterator[None]:
    """Turn into UnusableError whatever the library that reads a file raises, which may be anything for a damaged one.

    Never put this around writing: a full disk is no fault of the source.
    """
    try:
        yield
    except (InputError, UnusableError):
        raise
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        cause = first_line[:120] or type(error).__name__
        if isinstance(error, NotImplementedError):
            raise UnusableError(f"it uses a feature that cannot be read ({cause}); save it without that") from None
        raise UnusableError(f"it is cut off or damaged ({cause})") from None


@contextlib.contextmanager
def opening(source: Path | IO[bytes], *kinds: str) -> Iterator[None]:
    """Act as `reading_library`, but name the true cause if the file is a Git LFS pointer or of none of these kinds."""
    try:
        with reading_library():
            yield
    except UnusableError as error:
        raise UnusableError(other_content(source, kinds) or str(error), error.lost_parts) from None


class FrameSink:
    """Takes an importer's frames, and stores their pictures at the dataset's size."""

    def __init__(self, writer: DatasetWriter, fields: Mapping[str, Space], resizes: bool) -> None:
        """`fields` are the recording's. If the sink `resizes`, pictures may have any size."""
        self._writer = writer
        self.resizes = resizes
        #: The fields that the dataset keeps, as the recording has them.
        self.fields = {name: fields[name] for name in writer.manifest.fields}
        #: The fields whose pictures may stay the files that they were read from.
        self.kept_files: Collection[str] = writer.manifest.compressed
        self.begin_episode = writer.begin_episode
        self.continue_episode = writer.continue_episode
        self.skip = writer.skip

    @property
    def frames_at_once(self) -> int:
        """The number of frames that are worth reading together."""
        frame_bytes = sum(space.size_bytes for space in self.fields.values())
        frames = math.ceil(_BYTES_AT_ONCE / max(frame_bytes, 1))
        return min(frames, _MOST_FRAMES_AT_ONCE)

    def append(self, batch: Batch, files: Mapping[str, Sequence[bytes]] = {}) -> None:
        """Add frames to the episode that was begun last. `files` are those that a field's pictures were read from."""
        stored = dict(batch)
        if self.resizes:
            for name, space in self._writer.manifest.fields.items():
                if space.kind == "image":
                    stored[name] = resize(batch[name], space.shape[0], space.shape[1], space)
        # A file can stand for its picture only if that was not resized.
        unchanged_files = {name: contents for name, contents in files.items() if stored[name] is batch[name]}
        self._writer.append(stored, unchanged_files)


class Part(NamedTuple):
    """A piece of a recording that is stored whole or not at all, and not again when a conversion resumes."""

    name: str
    #: Adds the frames. It may raise UnusableError.
    write: Callable[[FrameSink], None]
    #: How far through the recording this part ends, from 0 to 1.
    progress: float
    #: For a part that is a file of its own: its size, and what reads its CRC-32. They show if it has changed.
    size_bytes: int = 0
    checksum: Callable[[], int | None] = lambda: None


@dataclass(frozen=True)
class Recording:
    """What an importer gives: the fields of the frames, the parts that store them, and what else it knows."""

    fields: dict[str, Space]
    parts: Iterable[Part]
    #: What was assumed, as clauses for the user.
    notes: list[str] = field(default_factory=list)
    #: Where its pictures come from, if that is known.
    simulator: str = ""
    #: What the format itself tells. The user's declarations come first.
    cameras: Mapping[str, Camera] = field(default_factory=dict)
    vehicle: Vehicle = field(default_factory=Vehicle)
    #: The fields that a head may learn from, and that no policy sees.
    labels: Sequence[str] = ()
    #: Frames a second, of a recording that is not of a vehicle.
    fps: float | None = None
    #: When its turns are commanded, if the format tells.
    command_timing: CommandTiming | None = None


def _found_files(tree: Tree, paths: list[Path], options: Options) -> Iterable[Path]:
    """Return the `inputs` of a format that reads only the files that its `find` gives."""
    return paths


def all_below(tree: Tree, paths: list[Path], options: Options) -> Iterable[Path]:
    """Return the `inputs` of a format whose `find` gives folders: every file below them."""
    return (file for folder in paths for file in tree.below(folder))


class Importer(NamedTuple):
    """A format of recordings. Each is one module, which ends in its IMPORTER, and is listed in `registry.py`."""

    #: The name in messages. Datasets store it too, so it must not change.
    name: str
    #: Gives the files or folders that show the format, by their content where another format has the same names.
    find: Callable[[Tree], list[Path]]
    #: Reads what `find` gave. It raises InputError, or UnusableError if nothing of the first of them can be read.
    read: Callable[[Tree, list[Path], Options], Recording]
    #: The fields of `Options` that it reads.
    options: Collection[str] = ()
    #: Gives every file that has a say in the result.
    inputs: Callable[[Tree, list[Path], Options], Iterable[Path]] = _found_files
    #: It is raised whenever the same files come to give another dataset, so that cached conversions are made again.
    revision: int = 1


def only_one(tree: Tree, paths: Sequence[Path], what: str) -> Path:
    """Return the single path, or raise an InputError that asks the user to choose. `what` names them in the plural."""
    if len(paths) > 1:
        raise InputError(f"{tree.root} holds {len(paths)} {what}. Give one, such as {paths[0]}.")
    return paths[0]


def left_out_note(names: Iterable[str], what: str = "values") -> list[str]:
    """Return a list with one note that names what a conversion leaves out, or an empty list."""
    listed = [name[:40] for name in dict.fromkeys(names)]
    if not listed:
        return []
    if len(listed) > _MOST_LISTED_NAMES:
        listed = [*listed[:_MOST_LISTED_NAMES], "..."]
    return [f"these {what} are left out: {', '.join(listed)}"]
