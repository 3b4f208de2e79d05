"""Where in a preset something was declared. It words messages, and names the file of a user's class."""

import ast
import contextlib
import contextvars
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

#: The origin of an override begins with this.
OVERRIDE = "-cp"


class Origin(NamedTuple):
    """A line of a file; or, without a line, something else that a user wrote, such as a flag."""

    source: str
    line: int | None = None

    def is_flag(self, flag: str) -> bool:
        return self.line is None and self.source.startswith(flag)

    def of_keyword(self, name: str) -> "Origin":
        """The keyword's own line, if the call that begins here has it. Python reports only a call's first line."""
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            for node in ast.walk(ast.parse(Path(self.source).read_bytes())) if self.line else ():
                for keyword in node.keywords if isinstance(node, ast.Call) and node.lineno == self.line else ():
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


def current_origin() -> Origin:
    if stated := _stated.get():
        return Origin(stated)
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("coach_ext", "dataclasses", "abc"):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno) if frame else Origin("preset")
