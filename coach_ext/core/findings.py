"""The result of one of `coach doctor`'s checks."""

from typing import NamedTuple


class Finding(NamedTuple):
    """A finding with a remedy is a failure."""

    subject: str
    detail: str
    remedy: str | None = None
