"""Recognises a recording, and turns it into a dataset."""

import contextlib
import dataclasses
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from coach_ext.core import console
from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import ACTION, POSE
from coach_ext.core.errors import InputError
from coach_ext.core.files import scratch_folder
from coach_ext.core.machine import require_disk, size_text
from coach_ext.core.provenance import Provenance
from coach_ext.core.spaces import Space
from coach_ext.core.stored import require_no_pointer
from coach_ext.core.vehicle import Vehicle
from coach_ext.core.version import VERSION
from coach_ext.data import source_changes
from coach_ext.data.cameras import CameraOption, camera_texts, declared_cameras, resized, with_cameras
from coach_ext.data.compression import Compression
from coach_ext.data.dataset import Store
from coach_ext.data.formats.carla import corl2017
from coach_ext.data.formats.common import archives
from coach_ext.data.formats.common.recording import (
    FlagNeededError,
    FrameSink,
    Importer,
    Options,
    Part,
    Recording,
    UnusableError,
)
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.registry import recognise, warn_of_other_formats
from coach_ext.data.manifest import Manifest, Skipped, is_dataset, read_if_there
from coach_ext.data.skips import Losses, cut_archive
from coach_ext.data.writer import DatasetWriter, writing_dataset

CONVERTED_FOLDER = Path("datasets", "converted")
#: Of a recording's name, so many characters go into the name of its dataset in that folder.
_LONGEST_NAME = 40
_MOST_WARNINGS = 10
#: The dataset's size is estimated each time that this further share of the recording is done, and not before.
_SHARE_BETWEEN_ESTIMATES = 0.01
#: An estimate is announced again once it has grown by this factor.
_NOTABLE_GROWTH = 1.1


@dataclass(frozen=True)
class Conversion:
    """A recording that the user asks to have converted, and how."""

    source: Path
    options: Options = dataclasses.field(default_factory=Options)
    cameras: Mapping[str, Camera | None] = dataclasses.field(default_factory=dict)
    vehicle: Vehicle = dataclasses.field(default_factory=Vehicle)
    #: The pictures' longest side, or their height and width.
    size: tuple[int, ...] = ()
    compress: bool = False
    #: Whether the dataset may be finished although much of the recording cannot be read.
    allow_skips: bool = False

    def command(self, target: Path, **options: object) -> str:
        """Return the `coach convert` command for this conversion. `options` replace the values of its flags."""
        flags: dict[str, Any] = {
            **dataclasses.asdict(self.options),
            "vehicle": str(self.vehicle),
            "resize": "x".join(map(str, self.size)),
            "compress": self.compress,
            "allow_skips": self.allow_skips,
            **options,
        }
        columns = flags["columns"] or {}
        flags["columns"] = ",".join(f"{role}={column}" for role, column in columns.items())

        words = ["coach", "convert", str(self.source), "-o", str(target)]
        for name, value in flags.items():
            words += _flag_words(name, value)
        for name, text in camera_texts(self.cameras).items():
            words += _flag_words("camera", f"{name}:{text}")
        return shlex.join(words)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _flag_words(name: str, value: object) -> list[str]:
    """Return the words of a command line that give an option this value."""
    if value is None or value is False or value == "":
        return []
    if value is True:
        return [_flag(name)]
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if text.startswith("-"):  # As a word of its own, it would be taken for a flag.
        return [f"{_flag(name)}={text}"]
    return [_flag(name), text]


def convert_recording(job: Conversion, target: Path) -> Manifest:
    """Convert what `target` does not hold yet of the source."""
    _require_source(job.source)
    try:
        return _convert(job, target)
    except FlagNeededError as error:
        raise InputError(f"{error} This command would work:\n{job.command(target, **error.options)}") from None


def open_converted(path: Path, camera: CameraOption = None, vehicle: str | None = None) -> Store:
    """Open a recording as a dataset. It is converted once for as long as its files and these declarations stay."""
    _require_source(path)
    job = Conversion(path, cameras=declared_cameras(camera), vehicle=Vehicle.parse(vehicle), compress=True)
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", path.resolve().name)[:_LONGEST_NAME]
    facts = {
        "release": VERSION,  # A later one may read more from the same files.
        "revision": source_changes.revision(path, job.options),
        "camera": camera_texts(job.cameras),
        "vehicle": str(job.vehicle),
    }
    target = CONVERTED_FOLDER / f"{name}-{Provenance(facts).digest}"
    begun = read_if_there(target)
    if not begun or not begun.complete:
        try:
            report(target, _convert(job, target))
        except FlagNeededError as error:
            command = job.command(CONVERTED_FOLDER.with_name(name), **error.options)
            raise InputError(
                f"{error} That is a flag of `coach convert`, so convert the recording first:\n{command}"
            ) from None
    return Store(target)


def _require_source(source: Path) -> None:
    if not source.exists():
        raise InputError(f"{source} does not exist. Give the recording's folder or archive.")


def _convert(job: Conversion, target: Path) -> Manifest:
    """Convert as `convert_recording` does, but leave a FlagNeededError for the caller to word."""
    if is_dataset(job.source):
        raise InputError(f"{job.source} is a dataset already. Train on it with --dataset, or export it with --to.")
    with _opened(job, target) as (importer, recording, skipped):
        fields = resized(with_cameras(recording.fields, _cameras(job, recording)), job.size)
        _announce(job, importer.name, recording, fields)
        description = _description(job, importer.name, recording, fields)
        if importer is corl2017.IMPORTER:  # Its parts are whole files, so a recording that has grown can be continued.
            source_changes.require_unchanged_files(job.source, target, recording)
        else:
            description["revision"] = source_changes.revision(job.source, job.options)
            source_changes.require_same_revision(job.source, target, description)
        compression = Compression() if job.compress else None
        with writing_dataset(target, fields, description, compression) as writer:
            if writer.manifest.parts:
                console.say(f"Resuming: {writer.frames:,} frames are already converted.")
            writer.manifest.skipped += skipped
            _convert_parts(job, target, recording, writer)
    return writer.manifest


class _Opened(NamedTuple):
    importer: Importer
    recording: Recording
    #: What was left out in unpacking it.
    skipped: list[Skipped]


@contextlib.contextmanager
def _opened(job: Conversion, target: Path) -> Iterator[_Opened]:
    """Yield the job's recording. An archive is unpacked beside `target`, unless it holds only CoRL2017's files."""
    if not archives.is_archive(job.source):
        importer, recording = _read(job, Tree.of(job.source))
        yield _Opened(importer, recording, skipped=[])
    elif corl2017.fills_archive(job.source):
        _check_options(corl2017.IMPORTER, job.options)
        recording = corl2017.read_archive(job.source, job.options)
        yield _Opened(corl2017.IMPORTER, recording, skipped=[])
    else:
        with _unpacked(job, target) as opened:
            yield opened


@contextlib.contextmanager
def _unpacked(job: Conversion, target: Path) -> Iterator[_Opened]:
    """Yield the recording in an archive. An InputError in the block names the archive, and not the scratch folder."""
    with scratch_folder(target, "unpacked") as folder:
        skipped, damage = archives.unpack(job.source, folder)
        if damage:
            skipped.append(_accept_cut(job, damage))
        try:
            importer, recording = _read(job, Tree.of(folder, unpacked=True))
            yield _Opened(importer, recording, skipped)
        except InputError as error:
            message = str(error).replace(str(folder), str(job.source))
            if skipped:
                message += f" Also, {skipped[-1].file}: {skipped[-1].reason}."
            error.args = (message,)
            raise


def _accept_cut(job: Conversion, damage: archives.DamagedArchiveError) -> Skipped:
    """Return the entry for the unreadable rest of an archive. Raises FlagNeededError unless the job allows skips."""
    if not job.allow_skips:
        raise cut_archive(job.source, damage.reason)
    return Skipped(job.source.name, damage.reason)


def _read(job: Conversion, tree: Tree) -> tuple[Importer, Recording]:
    importer, paths = recognise(job.source, tree)
    _check_options(importer, job.options)
    warn_of_other_formats(tree, importer)
    try:
        return importer, importer.read(tree, paths, job.options)
    except (InputError, UnusableError) as error:
        if re.search("cut off|damaged", str(error)):  # A library that meets a Git LFS pointer can only report damage.
            for file in importer.inputs(tree, paths, job.options):
                require_no_pointer(file)
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{paths[0]} cannot be read as {importer.name} ({error}). Download or save it again."
        ) from None


def _check_options(importer: Importer, options: Options) -> None:
    for name, value in vars(options).items():
        if value is not None and name not in importer.options:
            raise InputError(f"{_flag(name)} has no use for the format {importer.name}. Leave it out.")


def _cameras(job: Conversion, recording: Recording) -> dict[str, Camera | None]:
    """Return the cameras that the format tells of and those that the user declares, which take precedence."""
    return {**recording.cameras, **job.cameras}


def _announce(job: Conversion, format_name: str, recording: Recording, fields: Mapping[str, Space]) -> None:
    """Print which format the recording is read as, and what is assumed of it."""
    notes = list(recording.notes)
    for name, text in camera_texts(_cameras(job, recording)).items():
        notes.append(f"{name} is {text}")
    vehicle = recording.vehicle | job.vehicle
    if str(vehicle):
        notes.append(f"the vehicle is {vehicle}")
    has_rate = vehicle.fps or recording.fps or POSE in fields
    if "steer" in fields[ACTION].names and not has_rate:
        notes.append('its frame rate is unknown, and can be given as in --vehicle "fps=20"')
    assumptions = f": {'; '.join(notes)}" if notes else ""
    console.say(f"Reading {job.source} as {format_name}{assumptions}.")


def _description(
    job: Conversion, format_name: str, recording: Recording, fields: Mapping[str, Space]
) -> dict[str, object]:
    """Return the `source` of the dataset's manifest. Settings that are empty are left out of it."""
    description: dict[str, object] = {
        "format": format_name,
        "simulator": recording.simulator or format_name,
        "path": str(job.source.resolve()),
    }
    settings: dict[str, object] = {
        **dataclasses.asdict(job.options),
        "camera": camera_texts(_cameras(job, recording)),
        "vehicle": str(recording.vehicle | job.vehicle),
        "resize": list(job.size),
        "labels": list(recording.labels),
        "fps": recording.fps,
        "command_timing": recording.command_timing and recording.command_timing.to_json(),
    }
    if job.size:
        settings["recorded_sizes"] = {
            name: space.shape[:2] for name, space in recording.fields.items() if space.shape != fields[name].shape
        }
    return description | {name: value for name, value in settings.items() if value}


def _convert_parts(job: Conversion, target: Path, recording: Recording, writer: DatasetWriter) -> None:
    """Store the parts that the dataset lacks, and skip the unusable ones. Raises InputError if too little is left."""
    manifest = writer.manifest
    sink = FrameSink(writer, recording.fields, bool(job.size))
    forecast = _DiskForecast(writer, target)
    losses = Losses()
    with console.progress("Converting", 1.0) as update:
        try:
            for part in recording.parts:
                if part.name not in manifest.parts:
                    _store_or_skip(part, writer, sink, losses)
                    forecast.update(part.progress)
                update(part.progress)
        except archives.DamagedArchiveError as error:
            manifest.skipped.append(_accept_cut(job, error))
    if not writer.frames:
        cause = f"{manifest.skipped[0].file}: {manifest.skipped[0].reason}" if manifest.skipped else "it is empty"
        manifest.parts.clear()
        raise InputError(f"{job.source} has no usable frame ({cause}). Check the recording.")
    if not job.allow_skips:
        losses.require_few(manifest, job.source)


def _store_or_skip(part: Part, writer: DatasetWriter, sink: FrameSink, losses: Losses) -> None:
    """Store a part, or list it as skipped and add it to the losses."""
    try:
        with writer.part(part.name, part.size_bytes, part.checksum()):
            part.write(sink)
    except UnusableError as error:
        writer.skip(part.name, str(error))
        losses.add(part.name, error)


class _DiskForecast:
    """Estimates a dataset's size from the parts that are converted, since few formats say how many frames they hold."""

    def __init__(self, writer: DatasetWriter, target: Path) -> None:
        self._writer = writer
        self._target = target
        self._estimated_at = 0.0
        self._announced_bytes = 0.0

    def update(self, progress: float) -> None:
        """Take note that this share of the recording is done. Raises InputError if the rest does not fit the disk."""
        if not self._writer.frames or progress < self._estimated_at + _SHARE_BETWEEN_ESTIMATES:
            return
        self._estimated_at = progress
        written_bytes = self._writer.size_bytes
        total_bytes = written_bytes / progress
        remedy = "Free some, and the command resumes"
        require_disk(self._target, total_bytes - written_bytes, "The rest of the dataset", remedy)
        if total_bytes > _NOTABLE_GROWTH * self._announced_bytes:
            console.say(f"The dataset needs about {size_text(total_bytes)} of disk.")
            self._announced_bytes = total_bytes


def report(folder: Path, manifest: Manifest) -> None:
    """Print what a conversion has skipped, and what the dataset holds."""
    _warn_of(manifest.skipped, folder)
    console.say(f"{folder} holds {manifest.size_in_words}. Skipped, whole or in part: {len(manifest.skipped):,}.")


def _warn_of(skipped: Sequence[Skipped], folder: Path) -> None:
    for entry in skipped[:_MOST_WARNINGS]:
        console.warn(f"skipped {entry.file}: {entry.reason}")
    if len(skipped) > _MOST_WARNINGS:
        console.warn(f"{len(skipped) - _MOST_WARNINGS:,} more were skipped. `coach inspect {folder} --json` lists all.")
