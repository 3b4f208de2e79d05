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
from coach_ext.core.errors import InputError
from coach_ext.core.files import scratch_folder
from coach_ext.core.fingerprint import fingerprint
from coach_ext.core.machine import require_disk, size_text
from coach_ext.core.spaces import Space
from coach_ext.core.vehicle import Vehicle
from coach_ext.core.version import VERSION
from coach_ext.data.cameras import CameraOption, camera_texts, declared_cameras, resized, with_cameras
from coach_ext.data.compression import Compression
from coach_ext.data.dataset import Store
from coach_ext.data.importers import archives, corl2017
from coach_ext.data.importers.formats import recognise, warn_of_other_formats
from coach_ext.data.importers.recording import FlagNeededError, FrameSink, Importer, Options, Recording, UnusableError
from coach_ext.data.importers.tree import Tree
from coach_ext.data.manifest import MANIFEST_NAME, Manifest, Skipped, is_dataset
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

    def command(self, target: Path, **options: Any) -> str:
        """That does this, with `options` in the place of its own."""
        flags: dict[str, Any] = (
            dataclasses.asdict(self.options)
            | options
            | {"vehicle": str(self.vehicle), "resize": "x".join(map(str, self.size))}
        )
        flags["columns"] = ",".join(f"{role}={column}" for role, column in (flags["columns"] or {}).items())
        pairs = [*flags.items(), *(("camera", f"{name}:{text}") for name, text in camera_texts(self.cameras).items())]
        words = ["coach", "convert", str(self.source), "-o", str(target)]
        for flag, text in (
            (f"--{name.replace('_', '-')}", str(value).removesuffix(".0")) for name, value in pairs if value
        ):
            words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return shlex.join(words + ["--compress"] * self.compress)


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
def _opened(source: Path, target: Path, options: Options) -> Iterator[tuple[Importer, Recording, list[Skipped]]]:
    """The format, the recording, and what was left out in unpacking it."""
    if not archives.is_archive(source):
        yield *_read(source, Tree.of(source), options), []
    elif corl2017.fills_archive(source):
        _check_options(corl2017.IMPORTER, options)
        yield corl2017.IMPORTER, corl2017.read_archive(source, options), []
    else:
        with scratch_folder(target, "unpacked") as folder:
            skipped = archives.unpack(source, folder)
            try:
                yield *_read(source, Tree.of(folder, unpacked=True), options), skipped
            except InputError as error:
                damage = f" Also, {skipped[-1].file}: {skipped[-1].reason}." if skipped else ""
                error.args = (str(error).replace(str(folder), str(source)) + damage,)
                raise


def _require_source(source: Path) -> None:
    if not source.exists():
        raise InputError(f"{source} does not exist. Give the recording's folder or archive.")


def _described(job: Conversion, name: str, recording: Recording) -> tuple[dict[str, Space], dict[str, Any]]:
    """The dataset's fields and source. Prints what was assumed."""
    cameras, vehicle = {**recording.cameras, **job.cameras}, str(recording.vehicle | job.vehicle)
    fields, texts = resized(with_cameras(recording.fields, cameras), job.size), camera_texts(cameras)
    notes = [*recording.notes, *(f"{field} is {text}" for field, text in texts.items())]
    notes += [f"the vehicle is {vehicle}"] * bool(vehicle)
    has_rate = (recording.vehicle | job.vehicle).fps or recording.fps or POSE in fields
    if "steer" in fields[ACTION].names and not has_rate:
        notes.append('its frame rate is unknown, and can be given as in --vehicle "fps=20"')
    console.say(f"Reading {job.source} as {name}{': ' * bool(notes)}{'; '.join(notes)}.")
    description = {"format": name, "simulator": recording.simulator or name, "path": str(job.source.resolve())}
    optional = dataclasses.asdict(job.options) | {"camera": texts, "vehicle": vehicle, "resize": list(job.size)}
    optional |= {"labels": list(recording.labels), "fps": recording.fps}
    return fields, description | {key: value for key, value in optional.items() if value}


def _convert(job: Conversion, target: Path) -> Manifest:
    if is_dataset(source := job.source):
        raise InputError(f"{source} is a dataset already. Train on it with --dataset, or export it with --to.")
    with _opened(source, target, job.options) as (importer, recording, skipped):
        fields, description = _described(job, importer.name, recording)
        if (
            importer is not corl2017.IMPORTER
        ):  # Its parts are whole files, so a recording that has grown can be continued.
            description["revision"] = _revision(source, job.options)
            fields, description = _as_begun(job, target, description, fields)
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


def _as_begun(
    job: Conversion, target: Path, description: dict[str, Any], fields: dict[str, Space]
) -> tuple[dict[str, Space], dict[str, Any]]:
    """A dataset that an earlier release began goes on without what that did not read. Refuses another revision."""
    if not is_dataset(target) or not (earlier := Manifest.read(target)).parts:
        return fields, description
    declared = {key for key, value in (("camera", job.cameras), ("vehicle", str(job.vehicle))) if value}
    recognised = ({"camera", "vehicle"} & description.keys()) - declared - earlier.source.keys()
    same = {key: description[key] for key in description.keys() - recognised}
    if earlier.source != same == earlier.source | {"revision": same["revision"]}:
        raise InputError(
            f"{job.source} has changed since {target} was made from it. Delete that, or choose another folder."
        )
    lacks = sorted(recognised | (fields.keys() - earlier.fields.keys()))
    if lacks and set(lacks) <= {POSE, *recognised} and earlier.source == same:
        console.say(
            f"{target} was begun without the {' and the '.join(lacks)}, and stays so. "
            f"To keep the {lacks[0]}, use a new folder."
        )
        return earlier.fields, earlier.source
    return fields, description


def _convert_parts(job: Conversion, target: Path, recording: Recording, writer: DatasetWriter) -> None:
    manifest, changed, source = writer.manifest, [], job.source
    sink = FrameSink(writer, recording.fields, bool(job.size))
    forecast = _DiskForecast(writer, target)
    with console.progress("Converting", 1.0) as update:
        try:
            for part in recording.parts:
                if part.name not in manifest.parts:
                    try:
                        with writer.part(part.name, part.size_bytes):
                            part.write(sink)
                    except UnusableError as error:
                        writer.skip(part.name, str(error))
                    forecast.update(part.progress)
                elif manifest.parts[part.name] != part.size_bytes:
                    changed.append(part.name)
                update(part.progress)
        except archives.DamagedArchiveError as error:
            writer.skip(source.name, error.reason)
    if changed:
        console.warn(
            f"{source} has changed since it was converted ({changed[0]}). To take the change, use a new folder."
        )
    if not writer.frames:
        cause = f"{manifest.skipped[0].file}: {manifest.skipped[0].reason}" if manifest.skipped else "it is empty"
        manifest.parts.clear()
        raise InputError(f"{source} has no usable frame ({cause}). Check the recording.")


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
    made_of = [VERSION, _revision(path, job.options), camera_texts(job.cameras), str(job.vehicle)]
    target = CONVERTED_FOLDER / f"{name}-{fingerprint(made_of)}"
    try:
        if not ((target / MANIFEST_NAME).exists() and Manifest.read(target).complete):
            report(target, _convert(job, target))
    except FlagNeededError as error:
        command = job.command(CONVERTED_FOLDER.with_name(name), **error.options)
        raise InputError(
            f"{error} That is a flag of `coach convert`, so convert the recording first:\n{command}"
        ) from None
    return Store(target)
