"""Where in a preset something was declared. It words messages, and names the file of a user's class."""

import ast
import contextlib
import contextvars
import functools
import inspect
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

#: The origin of an override begins with this.
OVERRIDE = "-cp"
#: The packages whose frames lie between a user's declaration and `current_origin`.
_INNER_PACKAGES = ("coach_ext", "dataclasses", "abc")
#: What calls this module is the script that starts the command, and nothing that a user wrote.
_COMMAND_MODULE = "coach_ext.cli.main"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


class Origin(NamedTuple):
    """A line of a file; or, without a line, something else that a user wrote, such as a flag. An unknown one is ""."""

    source: str
    line: int | None = None

    def is_flag(self, flag: str) -> bool:
        return self.line is None and self.source.startswith(flag)

    def of_keyword(self, name: str) -> "Origin":
        """Return the line of a keyword of the call that begins here, or this origin if there is no such keyword.

        Python reports only a call's first line.
        """
        if not self.line:
            return self
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            tree = ast.parse(Path(self.source).read_bytes())
            calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.lineno == self.line]
            for call in calls:
                for keyword in call.keywords:
                    if keyword.arg == name:
                        return Origin(self.source, keyword.lineno)
        return self

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source


_stated: contextvars.ContextVar[str | None] = contextvars.ContextVar("origin", default=None)


@contextlib.contextmanager
def declared_at(origin: str) -> Iterator[None]:
    """Attribute what is declared meanwhile to `origin`, such as a command-line override, instead of a line of code."""
    token = _stated.set(origin)
    try:
        yield
    finally:
        _stated.reset(token)


def _outer_frames() -> Iterator[FrameType]:
    """Yield the running frames that are not ours, from the innermost up to the start of the command."""
    frame = inspect.currentframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module == _COMMAND_MODULE:
            return
        if module.partition(".")[0] not in _INNER_PACKAGES:
            yield frame
        frame = frame.f_back


@functools.cache
def is_installed(file: str) -> bool:
    return any(folder in Path(file).parts for folder in _PACKAGE_FOLDERS)


@functools.cache
def _is_standard(file: str) -> bool:
    return file.startswith("<frozen") or Path(file).is_relative_to(_STANDARD_LIBRARY)


def _is_a_librarys(frame: FrameType) -> bool:
    """Say whether a frame runs a library's code. The top level of an installed module may be a preset, so it is not."""
    file = frame.f_code.co_filename
    if not is_installed(file):
        return _is_standard(file)
    return frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") == "__main__"


def current_origin() -> Origin:
    """Return the origin that `declared_at` has stated, or else the innermost line of the user's code that runs."""
    stated = _stated.get()
    if stated:
        return Origin(stated)
    for frame in _outer_frames():
        if not _is_a_librarys(frame):
            return Origin(frame.f_code.co_filename, frame.f_lineno)
    return Origin("")


def defining_file() -> Path:
    """Return the file of the class that is being defined, which may be part of an installed package."""
    files = (frame.f_code.co_filename for frame in _outer_frames())
    return Path(next(files, "preset")).absolute()
