"""Reads tar and zip archives. Only plain files come out, and only below the folder that is given."""

import contextlib
import functools
import gzip
import itertools
import lzma
import operator
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.tree import is_clutter
from coach_ext.data.manifest import Skipped

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_MOST_MEMBERS = 5_000_000
_LONGEST_NAME_BYTES, _LONGEST_PATH_BYTES = 255, 1000
_CHUNK_BYTES, _UTF8_FLAG = 2**20, 0x800
_READ_ERRORS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)


class DamagedArchiveError(Exception):
    """The archive cannot be read beyond this point."""

    @property
    def reason(self) -> str:
        return f"the archive is cut off or damaged ({self}); nothing after that was read"


class Member(NamedTuple):
    """It can be read only until the next one is asked for. `open` is None for a link or a device."""

    name: str
    size_bytes: int
    #: How much of the archive has been read so far, from 0 to 1. It includes this member once that has been read.
    progress: Callable[[], float]
    open: Callable[[], Any] | None

    def copy_to(self, file: IO[bytes]) -> None:
        assert self.open
        with _reading():
            content = self.open()
        while True:
            with _reading():  # Only around reads: a full disk is no fault of the archive.
                chunk = content.read(_CHUNK_BYTES)
            if not chunk:
                return
            file.write(chunk)

    @contextlib.contextmanager
    def spooled(self) -> Iterator[IO[bytes]]:
        """As a file that can seek, which a compressed stream cannot."""
        with tempfile.TemporaryFile() as copy:
            self.copy_to(copy)
            copy.seek(0)
            yield copy


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith((*_TAR_SUFFIXES, ".zip"))


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    # The last four are how zipfile and bz2 report a password, an unknown method and wrong offsets.
    except (*_READ_ERRORS, RuntimeError, NotImplementedError, ValueError, OSError) as error:
        raise DamagedArchiveError(str(error).partition("\n")[0][:200] or type(error).__name__) from None


def _tar_members(path: Path) -> Iterator[Member]:
    size_bytes = path.stat().st_size
    with path.open("rb") as raw, _reading(), tarfile.open(fileobj=raw, mode="r:*") as archive:
        while entry := archive.next():
            if not entry.isdir():
                opener = functools.partial(archive.extractfile, entry) if entry.isfile() else None
                yield Member(entry.name, entry.size, lambda: raw.tell() / size_bytes, opener)
        # The checksum at the end of a compressed stream is the only sign of some damage. A plain archive ends in zeros.
        rest = b""
        while chunk := archive.fileobj.read(_CHUNK_BYTES):
            rest = rest or chunk
        if not rest or rest.strip(b"\0"):
            raise EOFError("its end is missing")


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Some archivers write UTF-8 without the flag that says so."""
    with contextlib.suppress(UnicodeError):
        return entry.filename if entry.flag_bits & _UTF8_FLAG else entry.filename.encode("cp437").decode()
    return entry.filename


def _zip_members(path: Path) -> Iterator[Member]:
    with _reading(), zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))]
        for number, entry in enumerate(entries, 1):
            progress = functools.partial(operator.truediv, number, len(entries))
            yield Member(_zip_name(entry), entry.file_size, progress, functools.partial(archive.open, entry))


def members(path: Path) -> Iterator[Member]:
    """Without folders and hidden files. Raises DamagedArchiveError on reaching damage."""
    for member in (_zip_members if path.suffix.lower() == ".zip" else _tar_members)(path):
        parts = [part for part in member.name.replace("\\", "/").split("/") if part != "."]
        if not any(is_clutter(part) for part in parts if part != ".."):
            yield member._replace(name="/".join(parts))


def _refusal(member: Member) -> str | None:
    parts, sizes = member.name.split("/"), [len(part.encode(errors="replace")) for part in member.name.split("/")]
    if PureWindowsPath(member.name).anchor or ".." in parts or not member.name:
        return "its path leads outside the archive"
    if max(sizes) > _LONGEST_NAME_BYTES or sum(sizes) > _LONGEST_PATH_BYTES or "\0" in member.name:
        return "no file can have its name"
    return None if member.open else "it is a link or a device, not a file"


def unpack(path: Path, folder: Path) -> tuple[list[Skipped], DamagedArchiveError | None]:
    """Unpack into an empty folder. Return the members that were left out, and the damage that ended it, if any."""
    skipped, free_bytes, count = [], shutil.disk_usage(folder).free, itertools.count(1)
    try:
        for member in members(path):
            if (free_bytes := free_bytes - member.size_bytes) < 0:
                raise InputError(f"{path} unpacks to more than the disk of {folder.parent} has free. Use another.")
            if next(count) > _MOST_MEMBERS:
                raise InputError(f"{path} holds more than {_MOST_MEMBERS:,} files, which is the limit. Unpack it.")
            if reason := _refusal(member) or _write(member, folder / member.name):
                skipped.append(Skipped(member.name[:_LONGEST_PATH_BYTES], reason))
    except DamagedArchiveError as error:
        if next(count) == 1:
            raise InputError(f"{path} is not a readable tar or zip archive ({error}). Download it again.") from None
        return skipped, error
    return skipped, None


def _write(member: Member, target: Path) -> str | None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            member.copy_to(file)
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        return "a file and a folder have the same name"
    except DamagedArchiveError:
        target.unlink()
        raise
    return None
