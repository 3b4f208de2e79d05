"""The two errors that reach a user as a message rather than a traceback."""

import difflib
import errno
from collections.abc import Iterable


class InputError(ValueError):
    """The user's input is wrong. The message gives the cause and the remedy. Exit status 2."""


class RunError(RuntimeError):
    """Valid work failed on the way. Exit status 1."""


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
        return f"the disk is full{place} ({error.strerror}). What was finished is kept. Free some space, and resume."
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return f"no access{place} ({error.strerror}). Change its permissions, or choose another path."
    return str(error)


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(f'{purpose} needs the `{extra}` extra. In the checkout, run: pip install ".[{extra}]"')
