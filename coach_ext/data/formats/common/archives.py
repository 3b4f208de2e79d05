"""Reads tar and zip archives. Only plain files come out, and only below the folder that is given."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import operator
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.file_kinds import kind_of, other_content
from coach_ext.data.formats.common.tree import is_clutter
from coach_ext.data.manifest import Skipped

_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".zip")
_MOST_MEMBERS = 5_000_000
_LONGEST_NAME_BYTES = 255
_LONGEST_PATH_BYTES = 1000
_CHUNK_BYTES = 2**20
#: The bit of a zip entry's flags that says that its name is in UTF-8.
_UTF8_FLAG = 0x800
#: The bit that says that it needs a password.
_ENCRYPTED_FLAG = 0x1
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DECOMPRESSORS: dict[str, Callable[[Path], io.BufferedIOBase]] = {
    "gzip": gzip.GzipFile,
    "xz": lzma.LZMAFile,
    "bzip2": bz2.BZ2File,
}
#: The kinds of file that are an archive, or may hold a tar archive.
_KINDS = ("zip", *_DECOMPRESSORS)
_READ_ERRORS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)


class DamagedArchiveError(Exception):
    """The archive cannot be read beyond this point."""

    @property
    def reason(self) -> str:
        """The clause that explains the loss in a dataset's list of what was skipped."""
        return f"the archive is cut off or damaged ({self}); nothing after that was read"


class Member(NamedTuple):
    """A file in an archive. It can be read only until the next member is asked for."""

    name: str
    size_bytes: int
    #: How much of the archive has been read so far, from 0 to 1. It includes this member once that has been read.
    progress: Callable[[], float]
    #: Opens the member's content. It is None for a link or a device.
    open: Callable[[], IO[bytes] | None] | None

    def copy_to(self, file: IO[bytes]) -> None:
        """Write the member's content to `file`. Raise DamagedArchiveError if it cannot be read to its end."""
        assert self.open
        with _reading():
            content = self.open()
        assert content is not None
        while True:
            with _reading():  # Only around reads: a full disk is no fault of the archive.
                chunk = content.read(_CHUNK_BYTES)
            if not chunk:
                return
            file.write(chunk)

    @contextlib.contextmanager
    def spooled(self) -> Iterator[IO[bytes]]:
        """Yield the content as a temporary file, which can seek where a compressed stream cannot."""
        with tempfile.TemporaryFile() as copy:
            self.copy_to(copy)
            copy.seek(0)
            yield copy


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_SUFFIXES)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """Turn whatever reading an archive raises into DamagedArchiveError."""
    try:
        yield
    except InputError:
        raise
    # The last four are how zipfile and bz2 report garbled headers and wrong offsets.
    except (*_READ_ERRORS, RuntimeError, NotImplementedError, ValueError, OSError) as error:
        first_line = str(error).partition("\n")[0]
        raise DamagedArchiveError(first_line[:200] or type(error).__name__) from None


def _tar_members(path: Path) -> Iterator[Member]:
    size_bytes = path.stat().st_size
    with path.open("rb") as raw, _reading(), tarfile.open(fileobj=raw, mode="r:*") as archive:
        for entry in iter(archive.next, None):
            if not entry.isdir():
                opener = functools.partial(archive.extractfile, entry) if entry.isfile() else None
                yield Member(entry.name, entry.size, lambda: raw.tell() / size_bytes, opener)
        _check_tar_end(archive)


def _check_tar_end(archive: tarfile.TarFile) -> None:
    """Read what follows the last member, and raise EOFError unless it begins with the zeros that end an archive."""
    padding = archive.fileobj.read(_CHUNK_BYTES)
    # The checksum at the end of a compressed stream is the only sign of some damage.
    while archive.fileobj.read(_CHUNK_BYTES):
        pass
    if not padding or padding.strip(b"\0"):
        raise EOFError("its end is missing")


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Return the entry's name. Some archivers write UTF-8 without the flag that says so."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.filename
    try:
        return entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _require_readable(path: Path, entry: zipfile.ZipInfo) -> None:
    """Raise InputError if an entry is packed in a way that Python cannot undo."""
    remedy = "Unpack it with another program, and give the folder."
    if entry.flag_bits & _ENCRYPTED_FLAG:
        raise InputError(f"{path} is protected by a password. {remedy}")
    if entry.compress_type not in _ZIP_METHODS:
        raise InputError(f"{path} is compressed by zip's method {entry.compress_type}, which is not read. {remedy}")


def _zip_members(path: Path) -> Iterator[Member]:
    with _reading(), zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))]
        for number, entry in enumerate(entries, 1):
            _require_readable(path, entry)
            progress = functools.partial(operator.truediv, number, len(entries))
            yield Member(_zip_name(entry), entry.file_size, progress, functools.partial(archive.open, entry))


def members(path: Path) -> Iterator[Member]:
    """Yield an archive's members, without folders and hidden files. Raise DamagedArchiveError on reaching damage."""
    kind = kind_of(path)
    is_zip = kind == "zip" if kind in _KINDS else path.suffix.lower() == ".zip"
    read_members = _zip_members if is_zip else _tar_members
    for member in read_members(path):
        parts = [part for part in member.name.replace("\\", "/").split("/") if part != "."]
        if not any(is_clutter(part) for part in parts if part != ".."):
            yield member._replace(name="/".join(parts))


def _refusal(member: Member) -> str | None:
    """Return why a member must not be unpacked, or None if it may be."""
    parts = member.name.split("/")
    if PureWindowsPath(member.name).anchor or ".." in parts or not member.name:
        return "its path leads outside the archive"
    sizes_bytes = [len(part.encode(errors="replace")) for part in parts]
    if max(sizes_bytes) > _LONGEST_NAME_BYTES or sum(sizes_bytes) > _LONGEST_PATH_BYTES or "\0" in member.name:
        return "no file can have its name"
    if not member.open:
        return "it is a link or a device, not a file"
    return None


def _is_one_compressed_file(path: Path) -> bool:
    """Return whether a file is a sound compressed stream of something other than a tar archive."""
    opener = _DECOMPRESSORS.get(kind_of(path) or "")
    if not opener:
        return False
    with contextlib.suppress(DamagedArchiveError), _reading(), opener(path) as content:
        is_tar = b"ustar" in content.read(tarfile.BLOCKSIZE)
        while not is_tar and content.read(_CHUNK_BYTES):  # Its checksum is compared only at its end.
            pass
        return not is_tar
    return False


def unpack(path: Path, folder: Path) -> tuple[list[Skipped], DamagedArchiveError | None]:
    """Unpack into an empty folder. Return the members that were left out, and the damage that ended it, if any."""
    skipped = []
    free_bytes = shutil.disk_usage(folder).free
    member_count = 0
    try:
        for member in members(path):
            free_bytes -= member.size_bytes
            if free_bytes < 0:
                raise InputError(f"{path} unpacks to more than the disk of {folder.parent} has free. Use another.")
            member_count += 1
            if member_count > _MOST_MEMBERS:
                raise InputError(f"{path} holds more than {_MOST_MEMBERS:,} files, which is the limit. Unpack it.")
            reason = _refusal(member)
            if not reason:
                reason = _write(member, folder / member.name)
            if reason:
                skipped.append(Skipped(member.name[:_LONGEST_PATH_BYTES], reason))
    except DamagedArchiveError as error:
        cause = other_content(path, _KINDS)
        if member_count == 0 and cause:
            raise InputError(f"{path} is not a readable tar or zip archive, as {cause}.") from None
        if member_count == 0 and _is_one_compressed_file(path):
            raise InputError(f"{path} is one compressed file, and no tar archive. Unpack it, and give that.") from None
        if member_count == 0:
            raise InputError(f"{path} is not a readable tar or zip archive ({error}). Download it again.") from None
        return skipped, error
    return skipped, None


def _write(member: Member, target: Path) -> str | None:
    """Write a member to `target`. Return why that is impossible, or None if it was written."""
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
