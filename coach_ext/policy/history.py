"""What a policy has learnt from, so that it is not tested on the same, or run at another rate."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from coach_ext.core.declared import Count, Pixels, Positive
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.stored import require, require_shape
from coach_ext.data.dataset import Store

#: A rate that is measured from time stamps wavers by a few percent.
_RATE_TOLERANCE = 0.1


def is_same_rate(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_RATE_TOLERANCE)


@dataclass(frozen=True)
class Places:
    """The towns and weathers that have had a say in a policy."""

    towns: list[str] = field(default_factory=list)
    #: CARLA 0.8's ids.
    weathers: list[int] = field(default_factory=list)
    #: Whether it has also learnt from something that does not say where it was recorded.
    has_unknown: bool = False

    def __or__(self, other: "Places") -> "Places":
        towns = sorted({*self.towns, *other.towns})
        weathers = sorted({*self.weathers, *other.weathers})
        return Places(towns, weathers, self.has_unknown or other.has_unknown)


UNKNOWN_PLACES = Places(has_unknown=True)


def _actions_digest(store: Store, frames: int) -> str:
    """A recording is known by its actions, which stay the same if it is moved, compressed, resized or extended."""
    return hashlib.sha256(store.column(ACTION)[:frames].tobytes()).hexdigest()


@dataclass(frozen=True)
class Split:
    """Which frames of one dataset were held out of training."""

    frames: Count
    actions_sha256: str
    #: The first frame and the end of each held-out stretch, in turn.
    held_out_edges: list[Count]

    @classmethod
    def of(cls, store: Store, held_out: np.ndarray) -> Self:
        """`held_out` has a truth value for each frame of the dataset."""
        edges = np.flatnonzero(np.diff(held_out, prepend=False, append=False))
        return cls(len(store), _actions_digest(store, len(store)), edges.tolist())

    def unseen_frames(self, store: Store) -> np.ndarray | None:
        """Return whether each frame of a dataset was kept from training, or None if it is another dataset."""
        if ACTION not in store.fields or _actions_digest(store, self.frames) != self.actions_sha256:
            return None
        frames = np.arange(len(store))
        is_held_out = np.searchsorted(self.held_out_edges, frames, side="right") % 2 == 1
        return np.asarray(is_held_out | (frames >= self.frames))


@dataclass(frozen=True)
class History:
    """What is known of a policy's training. The default says that nothing is."""

    places: Places = UNKNOWN_PLACES
    #: One for each dataset that it has learnt from.
    splits: list[Split] = field(default_factory=list)
    frames_per_second: Positive | None = None
    #: Whether it has learnt from stacks, chunks or a recurrent window, which hold at that rate only.
    depends_on_rate: bool = False
    #: By picture, the height and width that it was recorded at, where its dataset was resized.
    recorded_sizes: dict[str, list[Pixels]] = field(default_factory=dict)

    def after(self, earlier: "History") -> "History":
        """Return this history for a policy that began with the weights of an earlier one."""
        splits = self.splits + [split for split in earlier.splits if split not in self.splits]
        return dataclasses.replace(self, places=self.places | earlier.places, splits=splits)

    def unseen_frames(self, store: Store) -> np.ndarray | None:
        """Return whether each frame of a dataset was kept from training, or None if it has not learnt from that."""
        found = [split.unseen_frames(store) for split in self.splits]
        masks: Sequence[np.ndarray] = [mask for mask in found if mask is not None]
        return np.all(masks, axis=0) if masks else None

    def require_rate(self, name: str, frames_per_second: float, place: str) -> None:
        """Raise InputError unless the policy `name` can act at the rate of a `place`, such as "the town"."""
        own = self.frames_per_second
        if self.depends_on_rate and own and not is_same_rate(own, frames_per_second):
            raise InputError(
                f"{name} learns its stacks, chunks or memory at {own:.3g} frames a second, and {place} has "
                f"{frames_per_second:.3g}. Train it on a recording of that rate, or on single frames and actions."
            )

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Raises ValueError or TypeError for what is no history."""
        require_shape(content, History, "history")
        fields = dict(content)
        if "places" in content:
            fields["places"] = Places(**content["places"])
        fields["splits"] = [Split(**split) for split in content.get("splits", [])]
        history = cls(**fields)
        require(all(len(size) == 2 for size in history.recorded_sizes.values()), "a size is not a height and a width")
        return history
