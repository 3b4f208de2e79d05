"""Which code a stored file may make coach-ext run: what this user has run before, or vouches for now."""

import contextlib
import contextvars
import hashlib
from collections.abc import Iterator
from pathlib import Path

from coach_ext.core.user_state import Register

FLAG = "--trust-code"
#: The paths and digests of the files that define this user's own parts, and the commands of the sweeps that they began.
_OWN = Register("trusted")
_is_vouched_for = contextvars.ContextVar("trust", default=False)


@contextlib.contextmanager
def trusting(is_on: bool) -> Iterator[None]:
    """Take the user's word, meanwhile, that the code which stored files name may run."""
    token = _is_vouched_for.set(is_on or _is_vouched_for.get())
    try:
        yield
    finally:
        _is_vouched_for.reset(token)


def remember_as_own(key: str) -> None:
    """Record for good that this user has run the code which a key stands for."""
    _OWN.add(key)


def is_trusted(key: str) -> bool:
    """Say whether the user has run the code which a key stands for, or vouches for all code through `trusting`."""
    return _is_vouched_for.get() or key in _OWN


def _keys_of(file: Path) -> list[str]:
    """Return a file's path and its digest, so that it stays the user's own when they edit it, and when they copy it."""
    return [str(file.resolve()), hashlib.sha256(file.read_bytes()).hexdigest()]


def remember_file_as_own(file: Path) -> None:
    if file.is_file():  # A notebook's cell is no file.
        for key in _keys_of(file):
            remember_as_own(key)


def is_trusted_file(file: Path) -> bool:
    return any(map(is_trusted, _keys_of(file)))
