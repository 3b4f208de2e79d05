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
#: The packages whose frames lie between a user's declaration and `current_origin`.
_INNER_PACKAGES = ("coach_ext", "dataclasses", "abc")


class Origin(NamedTuple):
    """A line of a file; or, without a line, something else that a user wrote, such as a flag."""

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


def current_origin() -> Origin:
    """Return the origin that `declared_at` has stated, or else the innermost line of the user's code that runs."""
    stated = _stated.get()
    if stated:
        return Origin(stated)
    frame = inspect.currentframe()
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _INNER_PACKAGES:
            return Origin(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return Origin("preset")
