"""What a policy has learnt from, so that it is not tested on the same, or run at another rate."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from typing_extensions import TypedDict

from coach_ext.core.annotations import Count, Pixels, Positive, parse_as
from coach_ext.core.cars import CarName
from coach_ext.core.command_timing import CommandTiming
from coach_ext.core.driving_spaces import ACTION, MEASUREMENTS, POSE
from coach_ext.core.errors import InputError
from coach_ext.core.stored import reading, require
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import CORL2017_FORMAT, MANIFEST_NAME, REMAKE
from coach_ext.parameters.driving import ALL_WEATHERS, TRAINING_WEATHERS

#: A rate that is measured from time stamps wavers by a few percent.
_RATE_TOLERANCE = 0.1
_DIGEST_DIGITS = 12


def is_same_rate(first: float, second: float) -> bool:
    """Say whether two frame rates are equal, as nearly as they can be measured."""
    return math.isclose(first, second, rel_tol=_RATE_TOLERANCE)


class _RecordedPlaces(TypedDict, total=False):
    """The keys of a manifest's `source` that say where a dataset was recorded."""

    town: str
    towns: list[str] | None
    weathers: list[int]
    suite_routes: list[str]


@dataclass(frozen=True)
class Places:
    """The towns, weathers and routes that have had a say in a policy. `|` gives the union of two."""

    towns: list[str] = field(default_factory=list)
    #: CARLA 0.8's ids.
    weathers: list[int] = field(default_factory=list)
    #: Whether the policy has also learnt from something that does not say where it was recorded.
    has_unknown: bool = False
    #: The digests of those routes of suites that it has learnt on.
    routes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, store: Store) -> "Places":
        """Return where a dataset was recorded, as far as its manifest says."""
        source = store.manifest.source
        with reading(store.folder / MANIFEST_NAME, REMAKE):
            parse_as(_RecordedPlaces, source)  # It raises if a key has the wrong type.
        if source.get("format") == CORL2017_FORMAT:
            return cls(["Town01"], list(TRAINING_WEATHERS))
        if "town" not in source:
            return UNKNOWN_PLACES
        towns = source.get("towns") or [source["town"]]
        weathers = ALL_WEATHERS if source.get("any_weather") else source.get("weathers", [])
        # A union sorts them, and drops repeats.
        return cls() | cls(towns, list(weathers), not weathers, source.get("suite_routes", []))

    def __or__(self, other: "Places") -> "Places":
        towns = sorted({*self.towns, *other.towns})
        weathers = sorted({*self.weathers, *other.weathers})
        return Places(towns, weathers, self.has_unknown or other.has_unknown, sorted({*self.routes, *other.routes}))


UNKNOWN_PLACES = Places(has_unknown=True)


def _episode_digests(store: Store) -> list[str]:
    """Return a digest of each episode's motion, which stays the same if the dataset is moved, compressed or resized."""
    columns = [store.column(name) for name in (ACTION, MEASUREMENTS, POSE) if name in store.fields]
    digests = []
    first = 0
    for episode in store.manifest.episodes:
        end = first + episode.frames
        motion = b"".join(column[first:end].tobytes() for column in columns)
        digests.append(hashlib.sha256(motion).hexdigest()[:_DIGEST_DIGITS])
        first = end
    return digests


@dataclass(frozen=True)
class Split:
    """Which frames of one dataset were held out of training."""

    episode_frames: list[Count]
    episode_digests: list[str]
    #: The first frame and the end of each held-out interval, in turn.
    held_out_edges: list[Count]

    @classmethod
    def of(cls, store: Store, held_out: np.ndarray) -> Self:
        """Return the split of a dataset. `held_out` has a truth value for each of its frames."""
        episode_frames = [episode.frames for episode in store.manifest.episodes]
        edges = np.flatnonzero(np.diff(held_out, prepend=False, append=False))
        return cls(episode_frames, _episode_digests(store), edges.tolist())

    def unseen_frames(self, store: Store) -> np.ndarray | None:
        """Return whether each frame of a dataset was kept from training, or None if it shares no episode with this."""
        first_frames = self._first_frames()
        digests = _episode_digests(store)
        if first_frames.keys().isdisjoint(digests):
            return None
        masks = []
        for digest, episode in zip(digests, store.manifest.episodes, strict=True):
            # There is a row for each time that the episode occurs in the training data.
            frames = np.add.outer(first_frames.get(digest, []), np.arange(episode.frames))
            edges_passed = np.searchsorted(self.held_out_edges, frames, side="right")
            is_held_out = edges_passed % 2 == 1
            masks.append(is_held_out.all(axis=0))
        return np.concatenate(masks)

    def _first_frames(self) -> dict[str, list[int]]:
        """Return, by an episode's digest, each frame of the training data at which that episode begins."""
        first_frames: dict[str, list[int]] = {}
        starts = itertools.accumulate([0, *self.episode_frames])
        for digest, start in zip(self.episode_digests, starts, strict=False):
            first_frames.setdefault(digest, []).append(start)
        return first_frames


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
    #: When the turns of its data were commanded, if that is known and was the same throughout.
    command_timing: CommandTiming | None = None
    #: The car in which its data was driven, if that is known.
    car: CarName | None = None

    def after(self, earlier: "History") -> "History":
        """Return this history for a policy that began with the weights of an earlier one."""
        splits = self.splits + [split for split in earlier.splits if split not in self.splits]
        timing = self.command_timing or earlier.command_timing
        places = self.places | earlier.places
        return dataclasses.replace(self, places=places, splits=splits, command_timing=timing)

    def unseen_frames(self, store: Store) -> np.ndarray | None:
        """Return whether each frame of a dataset was kept from training, or None if it has not learnt from that."""
        masks = []
        for split in self.splits:
            mask = split.unseen_frames(store)
            if mask is not None:
                masks.append(mask)
        return np.all(masks, axis=0) if masks else None

    def require_rate(self, name: str, frames_per_second: float, place: str) -> None:
        """Raise InputError unless the policy `name` can act at the rate of a `place`, such as "the town"."""
        trained_rate = self.frames_per_second
        if self.depends_on_rate and trained_rate and not is_same_rate(trained_rate, frames_per_second):
            raise InputError(
                f"{name} learns its stacks, chunks or memory at {trained_rate:.3g} frames a second, and {place} has "
                f"{frames_per_second:.3g}. Train it on a recording of that rate, or on single frames and actions."
            )

    def to_json(self) -> dict[str, Any]:
        content = dataclasses.asdict(self)
        if self.command_timing:
            content["command_timing"] = self.command_timing.to_json()
        else:
            del content["command_timing"]  # A policy's digest hashes this, and must stay the same in later releases.
        if not self.places.routes:
            del content["places"]["routes"]
        if not self.car:
            del content["car"]
        return content

    @classmethod
    def from_json(cls, content: Mapping[str, object]) -> Self:
        """Return the history that `to_json` gave this for. Raises ValueError or TypeError for what is no history."""
        history: Self = parse_as(cls, content, "history")
        require(all(len(size) == 2 for size in history.recorded_sizes.values()), "a size is not a height and a width")
        return history
