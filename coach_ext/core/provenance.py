"""The one answer to whether a stored thing is still what has been asked for.

It compares both sides in full, so a setting that returns to its default is a difference too.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from coach_ext.core.errors import MismatchError

#: The name of a fact ends in this if its value is a digest, which would tell a reader nothing.
DIGEST_SUFFIX = "_sha256"
_DIGEST = re.compile(r"[0-9a-f]{8,}")
_DIGEST_DIGITS = 8
#: A message names at most this many differences, and shows values of at most this many characters.
_MOST_NAMED = 5
_LONGEST_VALUE = 60


def flattened(value: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of plain data with its path, such as "heads[0].loss". A list without dicts is one leaf.

    None is left out, so that it means the same as a missing key.
    """
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flattened(item, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            yield from flattened(item, f"{path}[{index}]")
    elif value is not None:
        yield path, value


class Difference(NamedTuple):
    """A fact that is not as it was. None stands for a fact that is absent."""

    path: str
    stored: object
    wanted: object

    def __str__(self) -> str:
        """Return the fact with both its values, or its name alone if they are digests or too long to read."""
        stored = _value_text(self.stored)
        wanted = _value_text(self.wanted)
        is_digest = any(isinstance(value, str) and _DIGEST.fullmatch(value) for value in (self.stored, self.wanted))
        if is_digest or max(len(stored), len(wanted)) > _LONGEST_VALUE:
            return self.path.removesuffix(DIGEST_SUFFIX)
        return f"{self.path} was {stored} and is now {wanted}"


def _value_text(value: object) -> str:
    return "none" if value is None else json.dumps(value, ensure_ascii=False)


def in_words(differences: Sequence[Difference]) -> str:
    """Return the first few differences as a phrase for a message."""
    words = [str(difference) for difference in differences[:_MOST_NAMED]]
    if len(differences) > _MOST_NAMED:
        words.append(f"{len(differences) - _MOST_NAMED} more")
    return "; ".join(words)


class Provenance:
    """All that decided a stored thing: its resolved settings, digests of its inputs, and the versions of what made it.

    A cache is named by its `digest`, and whatever continues a stored thing first calls `require`.

    Args:
        facts: Plain data by name, as JSON can hold it.
    """

    def __init__(self, facts: Mapping[str, object]) -> None:
        #: The facts as they are read back from a file, so that a tuple equals its list.
        self.facts: dict[str, Any] = json.loads(json.dumps(dict(facts)))

    def __or__(self, facts: Mapping[str, object]) -> "Provenance":
        return Provenance(self.facts | dict(facts))

    @property
    def digest(self) -> str:
        """Eight characters for a folder's name. They are the same if there are no differences."""
        leaves = sorted((path, _canonical(value)) for path, value in flattened(self.facts))
        return hashlib.sha256(json.dumps(leaves).encode()).hexdigest()[:_DIGEST_DIGITS]

    def differences(self, stored: "Provenance") -> list[Difference]:
        """List each fact that is another in `stored`, or that only one of the two has."""
        stored_facts = dict(flattened(stored.facts))
        wanted_facts = dict(flattened(self.facts))
        paths = [path for path in wanted_facts | stored_facts if stored_facts.get(path) != wanted_facts.get(path)]
        return [Difference(path, stored_facts.get(path), wanted_facts.get(path)) for path in paths]

    def require(self, stored: "Provenance", subject: str, remedy: str) -> None:
        """Raise MismatchError if `stored` differs. `subject` begins the message, as in "out holds a dataset"."""
        differences = self.differences(stored)
        if differences:
            raise MismatchError(f"{subject} that was made differently ({in_words(differences)}). {remedy}")


def _canonical(value: object) -> object:
    """Return a value with its whole numbers as ints, since a preset may write the same number as 12 or as 12.0."""
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
