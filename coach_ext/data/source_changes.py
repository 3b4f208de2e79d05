"""Finds out whether a recording has changed since a dataset was converted from it."""

import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.errors import MismatchError
from coach_ext.core.provenance import Provenance
from coach_ext.data.formats.common import archives
from coach_ext.data.formats.common.recording import Importer, Options, Part, Recording, UnusableError
from coach_ext.data.formats.common.tree import Tree
from coach_ext.data.formats.registry import IMPORTERS, recognise
from coach_ext.data.manifest import Manifest, is_dataset, read_if_there

_REVISION_DIGITS = 10


def revision(source: Path, options: Options) -> str:
    """Return a digest that changes with the importer's revision, and with the size or time of a file that it reads."""
    importers, files = _importers_and_files(source, options)
    digest = hashlib.sha256(ascii(source.resolve()).encode())
    for importer in importers:
        if importer.revision > 1:
            digest.update(ascii((importer.name, importer.revision)).encode())
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # A file that is missing counts by its absence.
            status = file.stat()
            digest.update(ascii((file.name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:_REVISION_DIGITS]


def _importers_and_files(source: Path, options: Options) -> tuple[list[Importer], Iterable[Path]]:
    """Return the importers that may read a source, and the files that they read. An archive may hold any format."""
    if archives.is_archive(source):
        return IMPORTERS, [source]
    tree = Tree.of(source)
    importer, paths = recognise(source, tree)
    return [importer], importer.inputs(tree, paths, options)


def require_same_revision(source: Path, target: Path, description: Mapping[str, object]) -> None:
    """Raise MismatchError if `target` was begun from this source, and only the revision in `description` differs.

    Any other difference is reported when the dataset is opened for writing.
    """
    begun = _begun_from(source, target)
    if not begun:
        return
    differences = Provenance(description).differences(Provenance(begun.source))
    if [difference.path for difference in differences] == ["revision"]:
        raise _changed(source, target, "its files have other sizes or times, or this release reads them differently")


def require_unchanged_files(source: Path, target: Path, recording: Recording) -> None:
    """Read the files that are converted already, before anything is added, and refuse if one differs or is gone."""
    begun = _begun_from(source, target)
    if not begun:
        return
    unseen = set(begun.parts)
    with (
        console.progress("Checking what is converted", len(unseen)) as update,
        contextlib.suppress(archives.DamagedArchiveError, UnusableError),  # What lies beyond that stays unseen.
    ):
        for part in recording.parts:
            if part.name in unseen:
                if not _is_as_stored(part, begun):
                    raise _changed(source, target, f"{part.name} differs")
                unseen.remove(part.name)
                update(len(begun.parts) - len(unseen))
            if not unseen:
                return
    raise _changed(source, target, f"{min(unseen)} is missing or cannot be read")


def _is_as_stored(part: Part, manifest: Manifest) -> bool:
    """Say whether a file has the size that the manifest lists, and the checksum if it lists one."""
    if part.size_bytes != manifest.parts[part.name]:
        return False
    checksum = manifest.part_checksums.get(part.name)
    return checksum is None or checksum == part.checksum()


def _begun_from(source: Path, target: Path) -> Manifest | None:
    """Return the manifest of what `target` holds of this very source, if it holds anything of it."""
    begun = read_if_there(target) if is_dataset(target) else None
    if begun and begun.parts and begun.source.get("path") == str(source.resolve()):
        return begun
    return None


def _changed(source: Path, target: Path, how: str) -> MismatchError:
    return MismatchError(
        f"{source} has changed since {target} was made from it ({how}). Delete that, or choose another folder."
    )
