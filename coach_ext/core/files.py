"""Files that are whole or absent, JSON documents that carry their version, and folders with one writer."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coach_ext.core import interrupts
from coach_ext.core.annotations import parse_as
from coach_ext.core.errors import InputError
from coach_ext.core.stored import parse_json, reading, require, require_size
from coach_ext.core.version import VERSION

#: Servers write here, also before the folder above has been given its marker.
SERVER_LOG_FOLDER = "logs"
LARGEST_DOCUMENT_BYTES = 2**30
_LOCK_NAME = ".lock"
_PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds.

    The caller must be the only writer of its folder. For a path that a user has named, use `new_output`.
    """
    partial = path.with_name(f".{path.name}{_PARTIAL_SUFFIX}")
    try:
        yield partial
        _put_in_place(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _put_in_place(partial: Path, path: Path) -> None:
    """Rename a finished file or folder. A file is flushed to the disk first, so that a crash cannot leave half."""
    if partial.is_file():
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
    partial.replace(path)


@contextlib.contextmanager
def new_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a folder, which takes the place of `path` if the block succeeds.

    A second writer of `path` is refused at once, and what a killed one left is cleared.
    """
    make_parent(path)
    with scratch_folder(path, "writing") as folder:
        partial = folder / "output"
        yield partial
        interrupts.raise_if_requested()
        _put_in_place(partial, path)


def make_parent(path: Path) -> None:
    """Make the folder of an output that a user has named. Raises InputError if that fails."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {path.parent}: {error.strerror}. Choose another folder.") from None


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Make a hard link, or a copy where that is not possible. Use it only for a file that will never change."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def copy_whole(source: Path, target: Path) -> None:
    """Copy a file, so that `target` never holds only a part of it."""
    target.parent.mkdir(exist_ok=True)
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    """Write a text file, whole or not at all, in a folder that has no other writer."""
    with replacing(path) as partial:
        partial.write_bytes(_encoded(text))


def write_output(path: Path, text: str) -> None:
    """Write a text file that a user has named, as `new_output` does."""
    with new_output(path) as partial:
        partial.write_bytes(_encoded(text))


@dataclass(frozen=True)
class Format:
    """A kind of JSON document, and the newest version of it that this release reads."""

    name: str
    version: int
    #: A TypedDict that says what reading requires of the content.
    shape: object = dict
    #: The one step that changes an older version's content, in place, into the newest. It also gets that version.
    upgrade: Callable[[dict[str, Any], int], None] | None = None

    def dumps(self, content: Mapping[str, object]) -> str:
        """Return the document's text: a header that names the format and its version, and then the content."""
        header = {"format": f"coach-ext {self.name}", "format_version": self.version, "written_by": VERSION}
        return json.dumps({**header, **content}, indent=1, allow_nan=False) + "\n"

    def loads(self, text: str | bytes, origin: Path) -> dict[str, Any]:
        """Return a document's content, without the header, and upgraded if it is of an older version.

        Raises:
            InputError: If the text is damaged, of another format, or of a newer version. The message names `origin`.
        """
        with reading(origin):
            content = parse_json(text)
        if not isinstance(content, dict) or content.pop("format", None) != f"coach-ext {self.name}":
            raise InputError(f"{origin} is not a coach-ext {self.name}. Check the path.")
        release = content.pop("written_by", "?")
        with reading(origin):
            version = parse_as(int, content.pop("format_version", None), "format_version")
        if version > self.version:
            raise InputError(
                f"{origin} is a {self.name} of format version {version}, from coach-ext {release}; "
                f"this release reads up to version {self.version}. Upgrade coach-ext."
            )
        with reading(origin):
            if self.upgrade and version < self.version:
                self.upgrade(content, version)
            parse_as(self.shape, content)
        return content

    def write(self, path: Path, content: Mapping[str, object]) -> None:
        write_text(path, self.dumps(content))

    def read(self, path: Path) -> dict[str, Any]:
        """Return the content of a file, as `loads` does."""
        with reading(path):
            require(path.is_file(), "there is no such file")
            require_size(path.stat().st_size, LARGEST_DOCUMENT_BYTES)
            return self.loads(path.read_bytes(), path)


@contextlib.contextmanager
def removed_if_unused(path: Path) -> Iterator[None]:
    """Remove a folder that the block has made, if that fails before it holds more than a lock."""
    is_new = not path.exists()
    try:
        yield
    except BaseException:
        if is_new and {entry.name for entry in path.glob("*")} <= {_LOCK_NAME}:
            shutil.rmtree(path, ignore_errors=True)
        raise


@contextlib.contextmanager
def output_folder(path: Path, marker: str) -> Iterator[None]:
    """Hold a folder as its only writer. It must be new, empty, or ours, which the file `marker` shows."""
    other_files = [
        entry
        for entry in path.glob("*")
        if entry.name not in (_LOCK_NAME, SERVER_LOG_FOLDER) and entry.suffix != _PARTIAL_SUFFIX
    ]
    if other_files and not (path / marker).exists():
        raise InputError(f"{path} already holds other files. Choose a new or empty folder.")
    with only_writer(path):
        yield


@contextlib.contextmanager
def only_writer(path: Path, output: Path | None = None) -> Iterator[None]:
    """Make a folder if need be, and hold it as its only writer. Messages name `output`, or else the folder."""
    import filelock  # It loads asyncio, which commands that only read need not wait for.

    if path.is_file():
        raise InputError(f"{path} is a file, and the output is a folder. Move it away, or choose another path.")
    output = output or path
    lock = filelock.FileLock(path / _LOCK_NAME, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another command is writing to {output}. Wait for it, or choose another path.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {output}: {error.strerror}. Choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def scratch_folder(beside: Path, purpose: str) -> Iterator[Path]:
    """Yield an empty folder on the same disk as `beside`, and remove it afterwards.

    What a killed command left in it is cleared by the next.
    """
    whole_path = Path(os.path.abspath(beside))  # noqa: PTH100  # Unlike `resolve`, it does not follow a link.
    folder = whole_path.with_name(f".{whole_path.name}.{purpose}")
    content = folder / "content"  # The lock lies beside it, and so survives its clearing.
    with only_writer(folder, beside):
        shutil.rmtree(content, ignore_errors=True)
        content.mkdir()
        try:
            yield content
        finally:
            shutil.rmtree(folder, ignore_errors=True)
