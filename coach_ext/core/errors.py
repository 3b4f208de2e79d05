"""The two errors that reach a user as a message rather than a traceback, and the findings of `coach doctor`."""

import difflib
import errno
from collections.abc import Iterable
from typing import NamedTuple


class InputError(ValueError):
    """The user's input is wrong. The message gives the cause and the remedy, and `coach` exits with status 2."""


class MismatchError(InputError):
    """A stored thing was made from something else than what is asked for now, so it cannot be used or continued."""


class DepartedError(InputError):
    """A playback does not give the episode whose actions it repeats."""


class RunError(RuntimeError):
    """Valid work failed on the way. `coach` prints the message, and exits with status 1."""


def unknown_name(what: str, name: object, valid: Iterable[object]) -> str:
    """A message that refuses `name` and offers the nearest valid one, or all of them when none is near."""
    choices = {str(choice).lower(): str(choice) for choice in valid}
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    if nearest and not str(name).isdigit():
        return f"unknown {what} {name!r}. Did you mean {choices[nearest[0]]!r}?"
    return f"unknown {what} {name!r}. Choose from: {', '.join(choices.values()) or '(there are none)'}."


def explained(error: OSError) -> str:
    """With the remedy, where the disk is the cause."""
    place = f" at {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"the disk is full{place} ({error.strerror}). Free some space, and run the command again."
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return f"no access{place} ({error.strerror}). Change its permissions, or choose another path."
    return str(error)


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(f'{purpose} needs the `{extra}` extra. In the checkout, run: pip install ".[{extra}]"')


class Finding(NamedTuple):
    """A finding with a remedy is a failure."""

    subject: str
    detail: str
    remedy: str | None = None
