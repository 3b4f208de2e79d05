"""Recognises a recording, and turns it into a dataset."""

import contextlib
import dataclasses
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from coach_ext.core import console
from coach_ext.core.driving_spaces import POSE
from coach_ext.core.errors import InputError
from coach_ext.core.files import scratch_folder
from coach_ext.core.machine import require_disk, size_text
from coach_ext.core.spaces import Space
from coach_ext.data.cameras import CameraOption, camera_texts, declared_cameras, with_cameras
from coach_ext.data.compression import Compression
from coach_ext.data.dataset import Store
from coach_ext.data.importers import (
    archives,
    coach_csv,
    coach_pickle,
    coiltraine,
    corl2017,
    diffusion_policy,
    donkeycar,
    driving_log,
    minari_dataset,
    rllib_json,
)
from coach_ext.data.importers.recording import FlagNeededError, Options, Part, Recording, Tree, UnusableError
from coach_ext.data.manifest import MANIFEST_NAME, Manifest, Skipped, is_dataset
from coach_ext.data.writer import DatasetWriter, writing_dataset

#: Each has NAME, OPTIONS, and `find(tree)` for the files that show its format. Given the tree, those files and the
#: options, `inputs` lists every file that has a say in the result, and `read` gives the Recording.
#: The first that finds any is taken. So the most distinctive come first: a project's folder also holds model.h5.
_IMPORTERS = (
    minari_dataset,
    diffusion_policy,
    donkeycar,
    coiltraine,
    coach_csv,
    driving_log,
    corl2017,
    rllib_json,
    coach_pickle,
)
CONVERTED_FOLDER = Path("datasets", "converted")
_MOST_WARNINGS = 10


def _recognise(source: Path, tree: Tree) -> tuple[ModuleType, list[Path]]:
    for importer in _IMPORTERS:
        if found := importer.find(tree):
            return importer, found
    known = ", ".join(importer.NAME for importer in _IMPORTERS)
    raise InputError(f"{source} holds no recording in a known format. Give the folder or archive of one of: {known}.")


def _revision(source: Path, options: Options) -> str:
    """Changes when a file that the conversion would read does."""
    files = [source]
    if not archives.is_archive(source):
        importer, found = _recognise(source, tree := Tree.of(source))
        files = importer.inputs(tree, found, options)
    digest = hashlib.sha256(ascii(source.resolve()).encode())
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # A file that is missing counts by its absence.
            status = file.stat()
            digest.update(ascii((file.name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:10]


def _read(source: Path, tree: Tree, options: Options) -> tuple[str, Recording]:
    importer, found = _recognise(source, tree)
    _check_options(importer, options)
    for other in _IMPORTERS[_IMPORTERS.index(importer) + 1 : _IMPORTERS.index(corl2017)]:
        with contextlib.suppress(InputError):
            for path in other.find(tree)[:1]:
                console.warn(
                    f"{tree.name_of(path)} is in another format ({other.NAME}), and is left out. Convert it by itself."
                )
    return importer.NAME, importer.read(tree, found, options)


def _check_options(importer: ModuleType, options: Options) -> None:
    for name, value in vars(options).items():
        if value is not None and name not in importer.OPTIONS:
            raise InputError(f"--{name.replace('_', '-')} has no use for the format {importer.NAME}. Leave it out.")


@contextlib.contextmanager
def _opened(source: Path, target: Path, options: Options) -> Iterator[tuple[str, Recording, list[Skipped]]]:
    """The format's name, the recording, and what was left out in unpacking it."""
    if not archives.is_archive(source):
        yield *_read(source, Tree.of(source), options), []
    elif corl2017.fills_archive(source):
        _check_options(corl2017, options)
        yield corl2017.NAME, corl2017.read_archive(source, options), []
    else:
        with scratch_folder(target, "unpacked") as folder:
            skipped = archives.unpack(source, folder)
            try:
                yield *_read(source, Tree.of(folder, unpacked=True), options), skipped
            except InputError as error:
                damage = f" Also, {skipped[-1].file}: {skipped[-1].reason}." if skipped else ""
                raise type(error)(str(error).replace(str(folder), str(source)) + damage) from None


def convert_recording(
    source: Path, target: Path, options: Options, camera: CameraOption = None, compress: bool = False
) -> Manifest:
    """Convert what `target` does not hold yet of `source`."""
    cameras = declared_cameras(camera)
    if not source.exists():
        raise InputError(f"{source} does not exist. Give the recording's folder or archive.")
    if is_dataset(source):
        raise InputError(f"{source} is a dataset already. Train on it with --dataset, or export it with --to minari.")
    with _opened(source, target, options) as (name, recording, skipped):
        fields, texts = with_cameras(recording.fields, cameras), camera_texts(cameras)
        notes = [*recording.notes, *(f"{field} is {text}" for field, text in texts.items())]
        console.say(f"Reading {source} as {name}{': ' * bool(notes)}{'; '.join(notes)}.")
        description: dict[str, Any] = {"format": name, "simulator": recording.simulator or name}
        description["path"] = str(source.resolve())
        description |= {key: value for key, value in dataclasses.asdict(options).items() if value is not None}
        description |= {"camera": texts} if texts else {}
        if name != corl2017.NAME:  # Its parts are whole files, so a recording that has grown can be continued.
            description["revision"] = _revision(source, options)
            fields = _continued_fields(source, target, description, fields)
        with writing_dataset(target, fields, description, Compression() if compress else None) as writer:
            if writer.manifest.parts:
                console.say(f"Resuming: {writer.frames:,} frames are already converted.")
            writer.manifest.skipped += skipped
            _convert_parts(source, target, recording, writer)
    return writer.manifest


def _continued_fields(
    source: Path, target: Path, description: dict[str, Any], fields: dict[str, Space]
) -> dict[str, Space]:
    """A dataset that an earlier release began goes on without a pose. Refuses one of another revision."""
    if not is_dataset(target) or not (earlier := Manifest.read(target)).parts:
        return fields
    if earlier.source != description == earlier.source | {"revision": description["revision"]}:
        raise InputError(
            f"{source} has changed since {target} was made from it. Delete that, or choose another folder."
        )
    if earlier.source == description and fields.keys() - earlier.fields.keys() == {POSE}:
        console.say(f"{target} was begun without the pose, and stays so. To keep the pose, use a new folder.")
        return {name: space for name, space in fields.items() if name != POSE}
    return fields


def _convert_parts(source: Path, target: Path, recording: Recording, writer: DatasetWriter) -> None:
    manifest, changed, is_announced = writer.manifest, [], False
    with console.progress("Converting", 1.0) as update:
        try:
            for part in recording.parts:
                if part.name not in manifest.parts:
                    _convert_part(part, writer)
                    if part.progress and writer.frames:
                        needs = _require_disk(writer, part.progress, target)
                        if not is_announced:
                            console.say(needs)
                        is_announced = True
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


def _require_disk(writer: DatasetWriter, progress: float, target: Path) -> str:
    """Few formats say how many frames they hold, so the rest is judged by the parts that have been converted."""
    written = writer.size_bytes
    require_disk(target, written / progress - written, "The rest of the dataset", "Free some, and the command resumes")
    return f"The dataset needs about {size_text(written / progress)} of disk."


def _convert_part(part: Part, writer: DatasetWriter) -> None:
    try:
        with writer.part(part.name, part.size_bytes):
            part.write(writer)
    except UnusableError as error:
        writer.skip(part.name, str(error))


def report(folder: Path, manifest: Manifest) -> None:
    _warn_of(manifest.skipped, folder)
    console.say(
        f"{folder} holds {sum(manifest.shard_frames):,} frames in {len(manifest.episodes):,} episodes. "
        f"Skipped, whole or in part: {len(manifest.skipped):,}."
    )


def _warn_of(skipped: Sequence[Skipped], folder: Path) -> None:
    for entry in skipped[:_MOST_WARNINGS]:
        console.warn(f"skipped {entry.file}: {entry.reason}")
    if len(skipped) > _MOST_WARNINGS:
        console.warn(f"{len(skipped) - _MOST_WARNINGS:,} more were skipped. `coach inspect {folder} --json` lists all.")


def open_converted(path: Path) -> Store:
    """A recording, which is converted once for as long as its files stay the same."""
    try:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", path.resolve().name)[:40]
        target = CONVERTED_FOLDER / f"{name}-{_revision(path, Options())}"
        if not ((target / MANIFEST_NAME).exists() and Manifest.read(target).complete):
            report(target, convert_recording(path, target, Options(), compress=True))
    except FlagNeededError as error:
        raise InputError(f"{error} That is a flag of `coach convert`, so convert the recording first.") from None
    return Store(target)
