"""Recognises a recording, and turns it into a dataset."""

import contextlib
import dataclasses
import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coach_ext.core import console
from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import ACTION, POSE
from coach_ext.core.errors import InputError, MismatchError
from coach_ext.core.files import scratch_folder
from coach_ext.core.machine import require_disk, size_text
from coach_ext.core.provenance import Provenance
from coach_ext.core.spaces import Space
from coach_ext.core.vehicle import Vehicle
from coach_ext.core.version import VERSION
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
    Recording,
    UnusableError,
)
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.registry import recognise, warn_of_other_formats
from coach_ext.data.manifest import MANIFEST_NAME, Manifest, Skipped, is_dataset, read_if_there
from coach_ext.data.skips import Losses, cut_archive
from coach_ext.data.writer import DatasetWriter, writing_dataset

CONVERTED_FOLDER = Path("datasets", "converted")
_MOST_WARNINGS = 10
#: The dataset's size is estimated each time that this further share of the recording is done, and not before.
_SHARE_BETWEEN_ESTIMATES = 0.01
#: An estimate is announced again once it has grown by this factor.
_NOTABLE_GROWTH = 1.1


@dataclass(frozen=True)
class Conversion:
    """What the user asks for."""

    source: Path
    options: Options = dataclasses.field(default_factory=Options)
    cameras: Mapping[str, Camera | None] = dataclasses.field(default_factory=dict)
    vehicle: Vehicle = dataclasses.field(default_factory=Vehicle)
    #: The pictures' longest side, or their height and width.
    size: tuple[int, ...] = ()
    compress: bool = False
    #: Whether the dataset may be finished although much of the recording cannot be read.
    allow_skips: bool = False

    def command(self, target: Path, **options: Any) -> str:
        """Return the `coach convert` command for this conversion. `options` replace the values of its flags."""
        flags: dict[str, Any] = dataclasses.asdict(self.options)
        flags |= {"vehicle": str(self.vehicle), "resize": "x".join(map(str, self.size))}
        flags |= {"compress": self.compress, "allow_skips": self.allow_skips}
        flags |= options
        flags["columns"] = ",".join(f"{role}={column}" for role, column in (flags["columns"] or {}).items())
        cameras = [("camera", f"{name}:{text}") for name, text in camera_texts(self.cameras).items()]
        words = ["coach", "convert", str(self.source), "-o", str(target)]
        for name, value in [*flags.items(), *cameras]:
            flag = f"--{name.replace('_', '-')}"
            text = str(value).removesuffix(".0")
            if value is True:
                words.append(flag)
            elif value:
                words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return shlex.join(words)


def _revision(source: Path, options: Options) -> str:
    """Changes when a file that the conversion would read does."""
    files: Any = [source]
    if not archives.is_archive(source):
        importer, found = recognise(source, tree := Tree.of(source))
        files = importer.inputs(tree, found, options)
    digest = hashlib.sha256(ascii(source.resolve()).encode())
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # A file that is missing counts by its absence.
            status = file.stat()
            digest.update(ascii((file.name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:10]


def _read(source: Path, tree: Tree, options: Options) -> tuple[Importer, Recording]:
    importer, found = recognise(source, tree)
    _check_options(importer, options)
    warn_of_other_formats(tree, importer)
    try:
        return importer, importer.read(tree, found, options)
    except UnusableError as error:
        raise InputError(
            f"{found[0]} cannot be read as {importer.name} ({error}). Download or save it again."
        ) from None


def _check_options(importer: Importer, options: Options) -> None:
    for name, value in vars(options).items():
        if value is not None and name not in importer.options:
            raise InputError(f"--{name.replace('_', '-')} has no use for the format {importer.name}. Leave it out.")


@contextlib.contextmanager
def _opened(job: Conversion, target: Path) -> Iterator[tuple[Importer, Recording, list[Skipped]]]:
    """Yield the format, the recording, and what was left out in unpacking it."""
    source, options = job.source, job.options
    if not archives.is_archive(source):
        yield *_read(source, Tree.of(source), options), []
    elif corl2017.fills_archive(source):
        _check_options(corl2017.IMPORTER, options)
        yield corl2017.IMPORTER, corl2017.read_archive(source, options), []
    else:
        with scratch_folder(target, "unpacked") as folder:
            skipped, damage = archives.unpack(source, folder)
            if damage:
                skipped.append(_accept_cut(job, damage))
            try:
                yield *_read(source, Tree.of(folder, unpacked=True), options), skipped
            except InputError as error:
                also = f" Also, {skipped[-1].file}: {skipped[-1].reason}." if skipped else ""
                error.args = (str(error).replace(str(folder), str(source)) + also,)
                raise


def _accept_cut(job: Conversion, damage: archives.DamagedArchiveError) -> Skipped:
    if not job.allow_skips:
        raise cut_archive(job.source, damage.reason)
    return Skipped(job.source.name, damage.reason)


def _require_source(source: Path) -> None:
    if not source.exists():
        raise InputError(f"{source} does not exist. Give the recording's folder or archive.")


def _described(job: Conversion, name: str, recording: Recording) -> tuple[dict[str, Space], dict[str, Any]]:
    """The dataset's fields and source. Prints what was assumed."""
    cameras, vehicle = {**recording.cameras, **job.cameras}, str(recording.vehicle | job.vehicle)
    fields, texts = resized(with_cameras(recording.fields, cameras), job.size), camera_texts(cameras)
    notes = [*recording.notes, *(f"{field} is {text}" for field, text in texts.items())]
    if vehicle:
        notes.append(f"the vehicle is {vehicle}")
    has_rate = (recording.vehicle | job.vehicle).fps or recording.fps or POSE in fields
    if "steer" in fields[ACTION].names and not has_rate:
        notes.append('its frame rate is unknown, and can be given as in --vehicle "fps=20"')
    assumptions = f": {'; '.join(notes)}" if notes else ""
    console.say(f"Reading {job.source} as {name}{assumptions}.")
    description = {"format": name, "simulator": recording.simulator or name, "path": str(job.source.resolve())}
    optional = dataclasses.asdict(job.options) | {"camera": texts, "vehicle": vehicle, "resize": list(job.size)}
    optional |= {"labels": list(recording.labels), "fps": recording.fps}
    if job.size:
        optional["recorded_sizes"] = {
            field: space.shape[:2] for field, space in recording.fields.items() if space.shape != fields[field].shape
        }
    return fields, description | {key: value for key, value in optional.items() if value}


def _convert(job: Conversion, target: Path) -> Manifest:
    if is_dataset(source := job.source):
        raise InputError(f"{source} is a dataset already. Train on it with --dataset, or export it with --to.")
    with _opened(job, target) as (importer, recording, skipped):
        fields, description = _described(job, importer.name, recording)
        if importer is corl2017.IMPORTER:  # Its parts are whole files, so a recording that has grown can be continued.
            _require_unchanged_files(job, target, recording)
        else:
            description["revision"] = _revision(source, job.options)
            _require_revision(job, target, description)
        with writing_dataset(target, fields, description, Compression() if job.compress else None) as writer:
            if writer.manifest.parts:
                console.say(f"Resuming: {writer.frames:,} frames are already converted.")
            writer.manifest.skipped += skipped
            _convert_parts(job, target, recording, writer)
    return writer.manifest


def convert_recording(job: Conversion, target: Path) -> Manifest:
    """Convert what `target` does not hold yet of the source."""
    _require_source(job.source)
    try:
        return _convert(job, target)
    except FlagNeededError as error:
        raise InputError(f"{error} This command would work:\n{job.command(target, **error.options)}") from None


def _begun_from(job: Conversion, target: Path) -> Manifest | None:
    """Return the manifest of what `target` holds of this very source, if it holds anything of it."""
    begun = read_if_there(target) if is_dataset(target) else None
    return begun if begun and begun.parts and begun.source.get("path") == str(job.source.resolve()) else None


def _changed(job: Conversion, target: Path, what: str) -> MismatchError:
    return MismatchError(
        f"{job.source} has changed since {target} was made from it ({what}). Delete that, or choose another folder."
    )


def _require_revision(job: Conversion, target: Path, description: dict[str, Any]) -> None:
    begun = _begun_from(job, target)
    differences = Provenance(description).differences(Provenance(begun.source)) if begun else []
    if [difference.path for difference in differences] == ["revision"]:
        raise _changed(job, target, "its files have other sizes or times")


def _require_unchanged_files(job: Conversion, target: Path, recording: Recording) -> None:
    """Read the files that are converted already, before anything is added, and refuse if one differs or is gone."""
    begun = _begun_from(job, target)
    if not begun:
        return
    unseen = set(begun.parts)
    with (
        console.progress("Checking what is converted", len(unseen)) as update,
        contextlib.suppress(archives.DamagedArchiveError, UnusableError),  # What lies beyond that stays unseen.
    ):
        for part in recording.parts:
            if part.name in unseen:
                known = begun.part_checksums.get(part.name)
                if part.size_bytes != begun.parts[part.name] or (known is not None and known != part.checksum()):
                    raise _changed(job, target, f"{part.name} differs")
                unseen.remove(part.name)
                update(len(begun.parts) - len(unseen))
            if not unseen:
                return
    raise _changed(job, target, f"{min(unseen)} is missing or cannot be read")


def _convert_parts(job: Conversion, target: Path, recording: Recording, writer: DatasetWriter) -> None:
    manifest = writer.manifest
    sink = FrameSink(writer, recording.fields, bool(job.size))
    forecast = _DiskForecast(writer, target)
    losses = Losses()
    with console.progress("Converting", 1.0) as update:
        try:
            for part in recording.parts:
                if part.name not in manifest.parts:
                    try:
                        with writer.part(part.name, part.size_bytes, part.checksum()):
                            part.write(sink)
                    except UnusableError as error:
                        writer.skip(part.name, str(error))
                        losses.parts += error.lost_parts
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
    _warn_of(manifest.skipped, folder)
    console.say(f"{folder} holds {manifest.size_in_words}. Skipped, whole or in part: {len(manifest.skipped):,}.")


def _warn_of(skipped: Sequence[Skipped], folder: Path) -> None:
    for entry in skipped[:_MOST_WARNINGS]:
        console.warn(f"skipped {entry.file}: {entry.reason}")
    if len(skipped) > _MOST_WARNINGS:
        console.warn(f"{len(skipped) - _MOST_WARNINGS:,} more were skipped. `coach inspect {folder} --json` lists all.")


def open_converted(path: Path, camera: CameraOption = None, vehicle: str | None = None) -> Store:
    """A recording, which is converted once for as long as its files and these declarations stay the same."""
    _require_source(path)
    job = Conversion(path, Options(), declared_cameras(camera), Vehicle.parse(vehicle), compress=True)
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", path.resolve().name)[:40]
    # With the release, since a later one may read more from the same files.
    facts = {"release": VERSION, "revision": _revision(path, job.options)}
    provenance = Provenance(facts) | {"camera": camera_texts(job.cameras), "vehicle": str(job.vehicle)}
    target = CONVERTED_FOLDER / f"{name}-{provenance.digest}"
    try:
        if not ((target / MANIFEST_NAME).exists() and Manifest.read(target).complete):
            report(target, _convert(job, target))
    except FlagNeededError as error:
        command = job.command(CONVERTED_FOLDER.with_name(name), **error.options)
        raise InputError(
            f"{error} That is a flag of `coach convert`, so convert the recording first:\n{command}"
        ) from None
    return Store(target)
