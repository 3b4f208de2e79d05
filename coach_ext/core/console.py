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

_PLAIN_PROGRESS_SECONDS = 15
#: Control characters but for tab and newline, marks that reorder text, and the bytes of a name that is not UTF-8.
_HARMFUL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
_copies: list[Console] = []


class Table(NamedTuple):
    """The arguments of `table`, which a report can also show."""

    title: str
    header: list[str]
    rows: list[list[str]]


def harmless(text: str) -> str:
    """With each character that a terminal would obey, or that cannot be encoded, spelt out as Python spells it."""

    def spelt(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\x{code & 0xFF:02x}" if code < 0x100 or 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"

    return _HARMFUL.sub(spelt, str(text).replace("\r\n", "\n"))


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 episode" or "2,000 episodes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def disable_colour() -> None:
    _output.no_color = _errors.no_color = True


@contextlib.contextmanager
def copied_to(path: Path) -> Iterator[None]:
    """Append all that is said meanwhile to a file."""
    with path.open("a", encoding="utf-8") as file:
        _copies.append(Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True))
        try:
            yield
        finally:
            _copies.pop()


def say(text: str = "") -> None:
    for console in (_output, *_copies):
        console.print(harmless(text))


def note(text: str) -> None:
    """For the user's eyes, also where the output is read by a program."""
    for console in (_errors, *_copies):
        console.print(harmless(text))


def warn(text: str) -> None:
    for console in (_errors, *_copies):
        console.print(f"Warning: {harmless(text)}", style="yellow")


def complain(text: str) -> None:
    _errors.print(harmless(text), style="red")


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    grid = Grid(*map(harmless, header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        grid.add_row(*(harmless(str(cell)) for cell in row))
    # Laid out at its natural width: a narrow terminal must not cut figures off.
    layout = Console(markup=False, highlight=False, emoji=False, width=400, color_system=None)
    with layout.capture() as capture:
        layout.print(grid)
    say("\n".join(["", title, *(line.rstrip() for line in capture.get().splitlines()), ""]))


@contextlib.contextmanager
def progress(label: str, total: float, done: float = 0) -> Iterator[Callable[[float], None]]:
    """A bar with the time left, or off a terminal a line at times. Yields a function that takes the amount done."""
    from rich import progress as bars

    label = harmless(label)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
    )
    with bars.Progress(
        *columns, console=_output, transient=True, disable=not _output.is_terminal, speed_estimate_period=120
    ) as bar:
        task = bar.add_task(label, total=total, completed=int(done))
        printed_at = bar.get_time()

        def update(completed: float) -> None:
            nonlocal printed_at
            interrupts.raise_if_requested()
            bar.update(task, completed=completed)
            due = not _output.is_terminal and bar.get_time() - printed_at > _PLAIN_PROGRESS_SECONDS
            if due and bar.tasks[0].time_remaining:
                printed_at = bar.get_time()
                minutes, seconds = divmod(int(bar.tasks[0].time_remaining or 0), 60)
                _output.print(f"{label}: {bar.tasks[0].percentage:.0f}%, {minutes}:{seconds:02} left")

        yield update
