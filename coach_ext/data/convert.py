"""Turns a recording into a dataset."""

import contextlib
import itertools
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.data.importers import corl2017
from coach_ext.data.importers.sources import DamagedArchiveError, SourceFile, source_files
from coach_ext.data.manifest import Manifest
from coach_ext.data.writer import DatasetWriter, writing_dataset


def convert(source: Path, target: Path) -> Manifest:
    """Convert the files of `source` that `target` does not hold yet."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Give the recording's folder or archive.")
    files = source_files(source, corl2017.SUFFIXES)
    try:
        first = next(files, None)
    except DamagedArchiveError:
        raise InputError(f"{source} is not a readable tar archive. Download it again, or unpack it.") from None
    if not first:
        raise InputError(f"{source} holds no recording in a known format. Known: {corl2017.NAME} (.h5 files).")
    console.say(f"Reading {source} as {corl2017.NAME}: {corl2017.ASSUMPTIONS}.")
    with writing_dataset(
        target,
        corl2017.FIELDS,
        {"format": corl2017.NAME, "simulator": corl2017.SIMULATOR, "path": str(source.resolve())},
    ) as writer:
        if writer.manifest.parts:
            console.say(f"Resuming: {len(writer.manifest.parts):,} files are already converted.")
        with console.progress("Converting", 1.0) as update:
            try:
                for file in itertools.chain([first], files):
                    _convert_file(file, writer)
                    update(file.progress)
            except DamagedArchiveError as error:
                writer.skip(source.name, f"the archive is cut off or damaged ({error}); nothing after that was read")
        if not writer.frames:
            example = writer.manifest.skipped[0]
            writer.manifest.parts.clear()
            raise InputError(f"{source} has no usable frame ({example.file}: {example.reason}). Check the recording.")
    return writer.manifest


def _convert_file(file: SourceFile, writer: DatasetWriter) -> None:
    if file.name in writer.manifest.parts:
        if writer.manifest.parts[file.name] != file.size_bytes:
            console.warn(f"{file.name} has changed since it was converted. To take the new one, use a new folder.")
        return
    with contextlib.ExitStack() as stack:
        try:
            content = stack.enter_context(file.open())
        except (FileNotFoundError, PermissionError) as error:
            writer.skip(file.name, f"cannot be opened: {error.strerror}")
            return
        try:
            with writer.part(file.name, file.size_bytes):
                if left_out := corl2017.convert_file(file.name, content, writer):
                    writer.skip(file.name, left_out)
        except corl2017.UnusableFileError as error:
            writer.skip(file.name, str(error))
