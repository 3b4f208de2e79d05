"""The files of a recording, from a folder, a single file or a tar archive alike. No member is unpacked by name."""

import contextlib
import functools
import gzip
import lzma
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

_ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")


class DamagedArchiveError(Exception):
    """The archive cannot be read beyond this point."""


@dataclass(frozen=True)
class SourceFile:
    """`open` works only until the next file is asked for."""

    name: str
    size_bytes: int
    #: How far through the whole source this file ends, from 0 to 1.
    progress: float
    open: Callable[[], AbstractContextManager[IO[bytes]]]


def source_files(source: Path, suffixes: tuple[str, ...]) -> Iterator[SourceFile]:
    """The files with these endings, except the `._` companions that macOS adds."""

    def wanted(name: str) -> bool:
        return name.lower().endswith(suffixes) and not PurePosixPath(name).name.startswith("._")

    if source.is_file() and source.name.lower().endswith(_ARCHIVE_SUFFIXES):
        yield from _archive_files(source, wanted)
        return
    root = source if source.is_dir() else source.parent
    walked = (Path(folder, name) for folder, _, names in os.walk(source, followlinks=True) for name in names)
    paths = sorted(path for path in (walked if source.is_dir() else [source]) if wanted(path.name))
    for number, path in enumerate(paths, 1):
        size_bytes = path.stat().st_size if path.exists() else 0
        yield SourceFile(
            path.relative_to(root).as_posix(), size_bytes, number / len(paths), functools.partial(_opened, path)
        )


def _opened(path: Path) -> IO[bytes]:
    return path.open("rb")


@contextlib.contextmanager
def _reading_archive() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise DamagedArchiveError(str(error)) from None


@contextlib.contextmanager
def _spooled(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[IO[bytes]]:
    """A member as a file that can seek, which a compressed stream cannot."""
    with tempfile.TemporaryFile() as copy:
        with _reading_archive():
            content = archive.extractfile(member)
            assert content
            shutil.copyfileobj(content, copy, 2**20)
        copy.seek(0)
        yield copy


def _archive_files(source: Path, wanted: Callable[[str], bool]) -> Iterator[SourceFile]:
    size_bytes = source.stat().st_size
    with source.open("rb") as raw, _reading_archive(), tarfile.open(fileobj=raw, mode="r:*") as archive:
        while member := archive.next():
            if member.isfile() and wanted(member.name):
                opener = functools.partial(_spooled, archive, member)
                yield SourceFile(member.name.removeprefix("./"), member.size, raw.tell() / size_bytes, opener)
        # The checksum at the end of a compressed stream is the only sign of some damage.
        while archive.fileobj.read(2**20):
            pass
