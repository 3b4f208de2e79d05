"""The index of a dataset folder. docs/reference/formats.md describes the format."""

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
REMAKE = "Restore it from a copy, or make the dataset again."
_FORMAT = Format("dataset", 4)
#: The `format` in the source of a dataset that `write_dataset` made.
ARRAYS_FORMAT = "arrays"
CORL2017_FORMAT = "CoRL2017 HDF5"
Split = Literal["train", "validation"]


@dataclass
class EpisodeEntry:
    frames: Count
    source: str
    #: None where the recording does not say.
    split: Split | None = None


@dataclass
class Skipped:
    file: str
    reason: str
    #: The stored part that it was left out of, if that is not `file` itself.
    part: str | None = None
    #: How many frames of a stored part it stands for.
    frames: Count = 0


@dataclass
class Manifest:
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
        named = self.source.get("labels", ())
        return {name: space for name, space in self.fields.items() if name in named or space == LABELS.get(name)}

    @property
    def size_in_words(self) -> str:
        return f"{counted(sum(self.shard_frames), 'frame')} in {counted(len(self.episodes), 'episode')}"

    def write(self, folder: Path) -> None:
        content = dataclasses.asdict(self) | {"fields": {name: space.to_json() for name, space in self.fields.items()}}
        _FORMAT.write(folder / MANIFEST_NAME, content)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST_NAME
        content = _FORMAT.read(path)
        with reading(path, REMAKE):
            manifest: Self = parse_as(cls, content)
            manifest.fields = {name: Space.from_json(space) for name, space in content["fields"].items()}
            _name_every_setting(manifest.source)
            parse_as(list[str], manifest.source.get("labels", []), "labels")
            frames = sum(manifest.shard_frames)
            require(
                frames == sum(item.frames for item in manifest.episodes), "its shards and episodes differ in length"
            )
            require(not manifest.complete or (frames and manifest.fields), "it is finished, but lists nothing")
            for name, space in manifest.fields.items():
                require(_can_name_array(name), f"the field {name!r} is a path, not a name")
                space.require_consistent()
                if manifest.source.get("format") == "COiLTRAiNE episodes" and "camera" not in manifest.source:
                    manifest.fields[name] = _with_coiltraines_rows(name, space)
            for name, quality in manifest.compressed.items():
                fits = name in manifest.fields and is_compressible(manifest.fields[name]) and (quality or 0) <= 100
                require(fits, f"{name!r} cannot be compressed as it says")
        return manifest


def _name_every_setting(source: dict[str, Any]) -> None:
    """Up to version 2, a recording left these settings out where they had these values."""
    omitted: dict[str, Any] = {}
    if "steering_noise_share" in source:
        omitted = {"expert": "expert", "crossing_factor": 1.0, "variety": 0.0, "towns": None}
        omitted |= {"scenarios_per_km": 0.0, "any_weather": False}
    elif "expert_share" in source:
        omitted = {"episode_score": "sum"}
    for name, value in omitted.items():
        source.setdefault(name, value)


def _with_coiltraines_rows(name: str, space: Space) -> Space:
    """The first release declared them as the CoRL2017 dataset's."""
    is_old = name in (CAMERA, *SIDE_CAMERAS) and space == cropped_camera_space(name, CORL2017_ROWS)
    return cropped_camera_space(name, COILTRAINE_ROWS) if is_old else space


def read_if_there(folder: Path) -> Manifest | None:
    return Manifest.read(folder) if (folder / MANIFEST_NAME).exists() else None


def is_dataset(folder: Path) -> bool:
    """Finished or not, sound or not. A Donkeycar tub has a manifest.json too."""
    if not (folder / MANIFEST_NAME).is_file():
        return False
    with (folder / MANIFEST_NAME).open("rb") as file:
        return b"coach-ext" in file.read(100) or shard_path(folder, 0).exists()


def shard_path(folder: Path, shard: int) -> Path:
    return folder / f"shard_{shard:05}"


def _can_name_array(name: str) -> bool:
    return is_plain_name(f"{name}.npy")


def array_path(folder: Path, shard: int, name: str, suffix: str = ".npy") -> Path:
    if not _can_name_array(name):  # A recording's own names arrive here unchecked.
        raise InputError(f"{folder} cannot hold a field named {name!r}, which is a path. Rename it in the source.")
    return shard_path(folder, shard) / f"{name}{suffix}"
