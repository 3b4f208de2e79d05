"""Everything that is printed. Text is never read as markup, since much of it comes from users."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table as Grid

from coach_ext.core import interrupts

#: Off a terminal, progress is printed this often.
_PLAIN_PROGRESS_SECONDS = 15
_WIDEST_TABLE = 400
#: Control characters but for tab and newline, marks that reorder text, and the bytes of a name that is not UTF-8.
_HARMFUL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
_copies: list[Console] = []
_note_takers: list[Callable[[str], None]] = []


class Table(NamedTuple):
    """The arguments of `table`, which a report can also show."""

    title: str
    header: list[str]
    rows: list[list[str]]


def harmless(text: str) -> str:
    """Return a text with an escape sequence for each character that a terminal would obey, or that has no encoding."""
    return _HARMFUL.sub(_escaped, str(text).replace("\r\n", "\n"))


def _escaped(match: re.Match[str]) -> str:
    """Return the matched character as Python would spell it in a literal."""
    code = ord(match[0])
    is_undecodable_byte = 0xDC80 <= code <= 0xDCFF  # Python keeps such a byte of a file's name as 0xDC00 + the byte.
    if code < 0x100 or is_undecodable_byte:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 episode" or "2,000 episodes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def disable_colour() -> None:
    _output.no_color = True
    _errors.no_color = True


@contextlib.contextmanager
def copied_to(path: Path) -> Iterator[None]:
    """Append all that is said meanwhile to a file."""
    with path.open("a", encoding="utf-8") as file:
        _copies.append(Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True))
        try:
            yield
        finally:
            _copies.pop()


@contextlib.contextmanager
def notes_to(take: Callable[[str], None]) -> Iterator[None]:
    """Hand the notes that come meanwhile to a function, in place of printing them."""
    _note_takers.append(take)
    try:
        yield
    finally:
        _note_takers.pop()


def say(text: str = "") -> None:
    """Print a line on standard output."""
    for console in (_output, *_copies):
        console.print(harmless(text))


def note(text: str) -> None:
    """Print a line on standard error, so that the user sees it even if a program reads the output."""
    if _note_takers:
        _note_takers[-1](text)
        return
    for console in (_errors, *_copies):
        console.print(harmless(text))


def warn(text: str) -> None:
    """Print a warning on standard error."""
    for console in (_errors, *_copies):
        console.print(f"Warning: {harmless(text)}", style="yellow")


def complain(text: str) -> None:
    """Print an error on standard error. It is not copied to the files of `copied_to`."""
    _errors.print(harmless(text), style="red")


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table under its title, between blank lines."""
    grid = Grid(*map(harmless, header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        grid.add_row(*(harmless(str(cell)) for cell in row))
    # It is laid out at its natural width, since a narrow terminal must not cut figures off.
    layout = Console(markup=False, highlight=False, emoji=False, width=_WIDEST_TABLE, color_system=None)
    with layout.capture() as capture:
        layout.print(grid)
    lines = [line.rstrip() for line in capture.get().splitlines()]
    say("\n".join(["", title, *lines, ""]))


class TimeLeft:
    """Estimates from the mean rate since the first progress, so a pause such as a round of DAgger counts by its share.

    What comes before the first progress is left out, since it is mostly compiling.
    """

    def __init__(self, total: float, done: float) -> None:
        self._total = total
        self._first_done = done
        self._first_s: float | None = None

    def text(self, done: float, now_s: float) -> str:
        """Take the amount that is done at a time. Returns the time left as minutes:seconds, or "" if it is unknown."""
        if done <= self._first_done:
            return ""
        if self._first_s is None:
            self._first_done = done
            self._first_s = now_s
            return ""
        seconds_each = (now_s - self._first_s) / (done - self._first_done)
        minutes, seconds = divmod(round(max(self._total - done, 0) * seconds_each), 60)
        return f"{minutes}:{seconds:02} left"


@contextlib.contextmanager
def progress(label: str, total: float, done: float = 0) -> Iterator[Callable[[float], None]]:
    """Show a bar with the time left or, off a terminal, print a line at times.

    It yields a function that takes the amount done so far, and that raises KeyboardInterrupt if one is pending.
    """
    from rich import progress as bars

    label = harmless(label)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[left]}"),
    )
    time_left = TimeLeft(total, done)
    with bars.Progress(*columns, console=_output, transient=True, disable=not _output.is_terminal) as bar:
        task = bar.add_task(label, total=total, completed=int(done), left="")
        printed_at = bar.get_time()

        def update(completed: float) -> None:
            nonlocal printed_at
            interrupts.raise_if_requested()
            now_s = bar.get_time()
            left = time_left.text(completed, now_s)
            bar.update(task, completed=completed, left=left)
            if left and not _output.is_terminal and now_s - printed_at > _PLAIN_PROGRESS_SECONDS:
                printed_at = now_s
                _output.print(f"{label}: {bar.tasks[0].percentage:.0f}%, {left}")

        yield update
