"""The index of a dataset folder. docs/reference/formats.md describes the format."""

import contextlib
import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from coach_ext.core.annotations import Count, parse_as
from coach_ext.core.console import counted
from coach_ext.core.driving_spaces import (
    CAMERA,
    COILTRAINE_ROWS,
    CORL2017_ROWS,
    LABELS,
    SIDE_CAMERAS,
    cropped_camera_space,
)
from coach_ext.core.errors import InputError
from coach_ext.core.files import Format
from coach_ext.core.provenance import Provenance
from coach_ext.core.spaces import Space
from coach_ext.core.stored import is_plain_name, reading, require
from coach_ext.data.compression import is_compressible

MANIFEST_NAME = "manifest.json"
ARRAY_SUFFIX = ".npy"
REMAKE = "Restore it from a copy, or make the dataset again."
#: The `format` in the source of a dataset that `write_dataset` made.
ARRAYS_FORMAT = "arrays"
CORL2017_FORMAT = "CoRL2017 HDF5"
COILTRAINE_FORMAT = "COiLTRAiNE episodes"
CARLA_GARAGE_FORMAT = "carla_garage routes"
BENCH2DRIVE_FORMAT = "Bench2Drive clips"
Split = Literal["train", "validation"]

_BEST_JPEG_QUALITY = 100
#: Our manifests name their format within so many bytes.
_HEADER_BYTES = 100
#: Up to version 2, a recording left these settings out where they had these values.
_OMITTED_IN_TOWNS: dict[str, object] = {
    "expert": "expert",
    "crossing_factor": 1.0,
    "variety": 0.0,
    "towns": None,
    "scenarios_per_km": 0.0,
    "any_weather": False,
}
_OMITTED_IN_TASKS: dict[str, object] = {"episode_score": "sum"}


def _upgrade(content: dict[str, Any], version: int) -> None:
    """Change the content of an older manifest into the newest shape, in place.

    The content shows what it needs, whatever its version. It has not been checked yet, so what is damaged in it is left
    as it is, for `Manifest.read` to report.
    """
    source = content.get("source")
    if not isinstance(source, dict):
        return
    _name_omitted_settings(source)
    if "steering_noise_share" in source:
        _name_command_timing(source)
    fields = content.get("fields")
    if source.get("format") == COILTRAINE_FORMAT and "camera" not in source and isinstance(fields, dict):
        _correct_coiltraine_rows(fields)


def _name_omitted_settings(source: dict[str, object]) -> None:
    """Add the settings that a recording of ours left out. One that it always has tells where it was recorded."""
    omitted: dict[str, object] = {}
    if "steering_noise_share" in source:
        omitted = _OMITTED_IN_TOWNS
    elif "expert_share" in source:
        omitted = _OMITTED_IN_TASKS
    for name, value in omitted.items():
        source.setdefault(name, value)


def _name_command_timing(source: dict[str, object]) -> None:
    """Add the timing that a recording in the town had, unless it had both. The town and the route decided it."""
    towns = source["towns"] if isinstance(source["towns"], list) and source["towns"] else [source.get("town")]
    had_given_routes = source["scenarios_per_km"] or source["any_weather"]
    is_by_centre = [town in ("Town01", "Town02") and not had_given_routes for town in towns]
    if all(is_by_centre):
        source["command_timing"] = {"measured_by": "centre", "turn_notice_m": 37.0, "change_notice_m": 8.0}
    elif not any(is_by_centre):
        source["command_timing"] = {"measured_by": "route", "turn_notice_m": 25.0, "change_notice_m": 8.0}


def _correct_coiltraine_rows(fields: dict[str, Any]) -> None:
    """Give COiLTRAiNE's cameras their true rows. The first release declared them as the CoRL2017 dataset's."""
    for name in fields.keys() & {CAMERA, *SIDE_CAMERAS}:
        with contextlib.suppress(ValueError, TypeError):  # The space is damaged.
            if Space.from_json(fields[name]) == cropped_camera_space(name, CORL2017_ROWS):
                fields[name] = cropped_camera_space(name, COILTRAINE_ROWS).to_json()


_FORMAT = Format("dataset", 4, upgrade=_upgrade)


@dataclass
class EpisodeEntry:
    frames: Count
    source: str
    #: None where the recording does not say.
    split: Split | None = None


@dataclass
class Skipped:
    """Something of the source that could not be stored, and why."""

    file: str
    reason: str
    #: The stored part that it was left out of, if that is not `file` itself.
    part: str | None = None
    #: How many frames of a stored part it stands for.
    frames: Count = 0


@dataclass
class Manifest:
    """What a dataset folder holds. Its frames are in one order, which both the shards and the episodes divide."""

    fields: dict[str, Space]
    #: What the dataset is made from, and how. Only the same source may continue it.
    source: dict[str, Any]
    complete: bool = False
    shard_frames: list[Count] = field(default_factory=list)
    episodes: list[EpisodeEntry] = field(default_factory=list)
    #: The parts of the source that are stored, with their sizes in bytes where they are files.
    parts: dict[str, int] = field(default_factory=dict)
    #: The CRC-32 of each of those files.
    part_checksums: dict[str, Count] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    #: The fields whose pictures are files, each with its JPEG quality, or None where nothing was lost.
    compressed: dict[str, Count | None] = field(default_factory=dict)
    #: Whether the path or the wanted speed is the scripted expert's, because the teacher of the actions gave none.
    has_borrowed_path: bool = False

    @property
    def provenance(self) -> Provenance:
        """What decided each frame. The length is no part of it, so that a dataset can be extended."""
        fields = {name: dataclasses.astuple(space) for name, space in self.fields.items()}
        storage = {
            name: f"JPEG of quality {quality}" if quality else "PNG" for name, quality in self.compressed.items()
        }
        return Provenance(self.source | {"fields": fields, "compression": storage})

    @property
    def labels(self) -> dict[str, Space]:
        """The fields that tell of the world. A head may learn from them, and no policy may see them."""
        declared = self.source.get("labels", ())
        return {name: space for name, space in self.fields.items() if name in declared or space == LABELS.get(name)}

    @property
    def size_in_words(self) -> str:
        return f"{counted(sum(self.shard_frames), 'frame')} in {counted(len(self.episodes), 'episode')}"

    def write(self, folder: Path) -> None:
        content = dataclasses.asdict(self)
        content["fields"] = {name: space.to_json() for name, space in self.fields.items()}
        _FORMAT.write(folder / MANIFEST_NAME, content)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return a dataset's manifest. Raises InputError if it is missing, damaged or from a later release."""
        path = folder / MANIFEST_NAME
        content = _FORMAT.read(path)
        with reading(path, REMAKE):
            manifest: Self = parse_as(cls, content)
            manifest.fields = {name: Space.from_json(space) for name, space in content["fields"].items()}
            manifest._require_consistent()
        return manifest

    def _require_consistent(self) -> None:
        """Raise ValueError, with a clause that says why, unless its entries agree with each other."""
        parse_as(list[str], self.source.get("labels", []), "labels")
        frames = sum(self.shard_frames)
        episode_frames = sum(episode.frames for episode in self.episodes)
        require(frames == episode_frames, "its shards and episodes differ in length")
        if self.complete:
            require(frames and self.fields, "it is finished, but lists nothing")
        for name, space in self.fields.items():
            require(_can_name_array(name), f"the field {name!r} is a path, not a name")
            space.require_consistent()
        for name, quality in self.compressed.items():
            has_pictures = name in self.fields and is_compressible(self.fields[name])
            has_valid_quality = quality is None or quality <= _BEST_JPEG_QUALITY
            require(has_pictures and has_valid_quality, f"{name!r} cannot be compressed as it says")


def read_if_there(folder: Path) -> Manifest | None:
    return Manifest.read(folder) if (folder / MANIFEST_NAME).exists() else None


def is_dataset(folder: Path) -> bool:
    """Say whether a folder is one of our datasets, even an unfinished or a damaged one.

    The manifest's name is not enough, since a Donkeycar tub has a manifest.json too.
    """
    if not (folder / MANIFEST_NAME).is_file():
        return False
    with (folder / MANIFEST_NAME).open("rb") as file:
        return b"coach-ext" in file.read(_HEADER_BYTES) or shard_path(folder, 0).exists()


def shard_path(folder: Path, shard: int) -> Path:
    return folder / f"shard_{shard:05}"


def _can_name_array(name: str) -> bool:
    return is_plain_name(f"{name}{ARRAY_SUFFIX}")


def array_path(folder: Path, shard: int, name: str, suffix: str = ARRAY_SUFFIX) -> Path:
    """Return the path of a field's file in a shard. Raises InputError for a name that would lead elsewhere."""
    if not _can_name_array(name):  # A recording's own names arrive here unchecked.
        raise InputError(f"{folder} cannot hold a field named {name!r}, which is a path. Rename it in the source.")
    return shard_path(folder, shard) / f"{name}{suffix}"
