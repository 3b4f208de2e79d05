"""Decides which fields a recording keeps when its episodes do not all have the same ones."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

_Episode = TypeVar("_Episode")

#: Of so many episodes, one may be skipped in order to keep a field.
_EPISODES_PER_ODD_ONE = 20
#: Among fewer episodes, none is the odd one out.
_LEAST_EPISODES = 3


@dataclass(frozen=True)
class SharedFields(Generic[_Episode]):
    """The fields that are kept, and what is given up for that."""

    kept: frozenset[str]
    #: The fields that some episodes have, and too many lack.
    left_out: frozenset[str]
    #: The episodes that lack a kept field, each with a clause that says so.
    odd_episodes: Mapping[_Episode, str]
    notes: list[str]


def shared_fields(fields: Mapping[_Episode, Collection[str]]) -> SharedFields[_Episode]:
    """Choose among the `fields` of each episode.

    A field is kept if that costs only one episode, or one in twenty. Those that the fewest lack are chosen first.
    """
    count = len(fields)
    most_odd = max(count // _EPISODES_PER_ODD_ONE, 1) if count >= _LEAST_EPISODES else 0
    names = sorted({name for own in fields.values() for name in own})
    lacking = {name: {episode for episode, own in fields.items() if name not in own} for name in names}
    kept = set()
    odd: set[_Episode] = set()
    notes = []
    for name in sorted(names, key=lambda name: len(lacking[name])):
        if len(odd | lacking[name]) <= most_odd:
            kept.add(name)
            odd |= lacking[name]
        else:
            notes.append(f"{name} is left out, as {len(lacking[name]):,} of the {count:,} episodes lack it")
    reasons = {}
    for episode, own in fields.items():
        if episode in odd:
            reasons[episode] = f"it lacks {' and '.join(sorted(kept.difference(own)))}, which the other episodes have"
    return SharedFields(frozenset(kept), frozenset(names) - kept, reasons, notes)
