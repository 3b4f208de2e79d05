"""The two errors that reach a user as a message rather than a traceback, and the findings of `coach doctor`."""

import difflib
import errno
from collections.abc import Iterable
from typing import NamedTuple


class InputError(ValueError):
    """The user's input is wrong. The message gives the cause and the remedy, and `coach` exits with status 2."""


class MismatchError(InputError):
    """A stored thing was made from something other than what is asked for, so it cannot be used or continued."""


class DepartedError(InputError):
    """A playback does not give the episode whose actions it repeats."""


class RunError(RuntimeError):
    """Valid work failed on the way. `coach` prints the message, and exits with status 1."""


def unknown_name(what: str, name: object, valid: Iterable[object]) -> str:
    """Return a clause that refuses `name` and offers the nearest valid one, or all of them when none is near."""
    choices = {str(choice).lower(): str(choice) for choice in valid}
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    if nearest and not str(name).isdigit():
        return f"unknown {what} {name!r}. Did you mean {choices[nearest[0]]!r}?"
    listed = ", ".join(choices.values()) or "(there are none)"
    return f"unknown {what} {name!r}. Choose from: {listed}."


def explained(error: OSError) -> str:
    """Return an error of the system in words, with the remedy if the disk is full or access is denied."""
    place = f" at {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"the disk is full{place} ({error.strerror}). Free some space, and run the command again."
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return f"no access{place} ({error.strerror}). Change its permissions, or choose another path."
    return str(error)


def missing_extra(extra: str, purpose: str) -> InputError:
    """Return an error that says how to install the extra which `purpose` needs."""
    return InputError(f'{purpose} needs the `{extra}` extra. In the checkout, run: pip install ".[{extra}]"')


class Finding(NamedTuple):
    """One line of `coach doctor`. A finding with a remedy is a failure."""

    subject: str
    detail: str
    remedy: str | None = None
