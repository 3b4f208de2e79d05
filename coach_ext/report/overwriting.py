"""Keeps a report or a comparison from being written over a user's own file."""

from pathlib import Path

from coach_ext.core.errors import InputError

#: A file of ours has its signature within so many bytes of its start.
_SEARCHED_BYTES = 500


def refuse_to_replace(output: Path, signature: str, kind: str) -> None:
    """Raise InputError if `output` exists, unless it is an earlier file of this kind, with `signature` at its top."""
    if output.exists() and not _has_signature(output, signature):
        raise InputError(f"{output} exists and is not an earlier {kind}. Choose another file with -o.")


def _has_signature(path: Path, signature: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return signature.encode() in file.read(_SEARCHED_BYTES)
