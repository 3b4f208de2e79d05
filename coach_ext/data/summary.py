"""What is in a dataset, and what looks wrong with it, as plain data."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from coach_ext.core.driving_spaces import COMMAND, COMMAND_NAMES, SPEED, STANDING_SPEED_MPS
from coach_ext.core.spaces import Space
from coach_ext.data.dataset import Store, refuses_unusable, unusable_frames

_HISTOGRAM_BINS = 21
#: A vector with more elements than this gets no statistics.
_MOST_ELEMENTS = 16
_STRAIGHT_STEERING = 0.01
#: Above this share of the frames, a dataset is mostly standing still.
_MOST_STANDING = 0.5
#: Above this share of the frames, it is nearly all straight.
_MOST_STRAIGHT = 0.7
#: A car whose top speed is not between these was probably recorded in another unit.
_LEAST_TOP_SPEED_MPS = 0.5
_GREATEST_TOP_SPEED_MPS = 45.0


class Statistics(TypedDict):
    min: float
    mean: float
    max: float
    #: The counts in bins of equal width, from `min` to `max`.
    histogram: list[int]


class Summary(TypedDict):
    """What `coach inspect --json` prints."""

    frames: int
    episodes: int
    validation_frames: int
    #: The number of frames with each driving command. All are 0 if the dataset is not a drive.
    commands: dict[str, int]
    #: For each field that is a category, the number of frames with each of its values.
    categories: dict[str, dict[str, int]]
    fields: dict[str, dict[str, object]]
    compressed: dict[str, int | None]
    #: For each element of each short vector.
    statistics: dict[str, Statistics]
    source: dict[str, object]
    #: Each has a "file" and a "reason".
    skipped: list[dict[str, str]]
    warnings: list[str]


def summarise(store: Store) -> Summary:
    manifest = store.manifest
    series = _series(store)
    categories = {name: _counts(store, name) for name, space in store.fields.items() if space.kind == "category"}
    commands = categories.get(COMMAND, {})
    is_drive = tuple(commands)[: len(COMMAND_NAMES)] == COMMAND_NAMES

    warnings = list(_damage_warnings(store))
    if is_drive:
        warnings += _command_warnings(commands)
    if SPEED in series:
        warnings += _speed_warnings(series[SPEED])
    if "steer" in series:
        warnings += _steering_warnings(series["steer"])
    return Summary(
        frames=len(store),
        episodes=len(manifest.episodes),
        validation_frames=sum(episode.frames for episode in manifest.episodes if episode.split == "validation"),
        commands=commands if is_drive else dict.fromkeys(COMMAND_NAMES, 0),
        categories=categories,
        fields={name: space.to_json() for name, space in store.fields.items()},
        compressed=manifest.compressed,
        statistics={name: _statistics(values) for name, values in series.items()},
        source=manifest.source,
        skipped=[{"file": entry.file, "reason": entry.reason} for entry in manifest.skipped],
        warnings=warnings,
    )


def _series(store: Store) -> dict[str, np.ndarray]:
    """Return the finite values of each element of each short vector, by the element's name."""
    series = {}
    for name, space in store.fields.items():
        if space.kind != "vector" or not 0 < np.prod(space.shape) <= _MOST_ELEMENTS:
            continue
        elements = store.unchecked_column(name).reshape(len(store), -1).T
        for label, values in zip(_element_names(name, space, len(elements)), elements, strict=True):
            finite_values = values[np.isfinite(values)]
            if len(finite_values):
                unique_label = f"{name}.{label}" if label in series else label
                series[unique_label] = finite_values.astype(np.float64)
    return series


def _element_names(name: str, space: Space, count: int) -> Sequence[str]:
    if space.names:
        return space.names
    if not space.shape:
        return [name]
    return [f"{name}[{index}]" for index in range(count)]


def _statistics(values: np.ndarray) -> Statistics:
    low = float(values.min())
    high = float(values.max())
    # Dividing before subtracting or adding keeps the largest floats from overflowing.
    half_range = high / 2 - low / 2
    shares_of_range = (values / 2 - low / 2) / (half_range or 1)
    mean = float((values / len(values)).sum())
    bins = np.minimum(shares_of_range * _HISTOGRAM_BINS, _HISTOGRAM_BINS - 1).astype(int)
    return Statistics(min=low, mean=mean, max=high, histogram=np.bincount(bins, minlength=_HISTOGRAM_BINS).tolist())


def _counts(store: Store, name: str) -> dict[str, int]:
    """Return how many frames have each value of a category."""
    space = store.fields[name]
    values = store.unchecked_column(name)
    usable = np.delete(values, unusable_frames(space, values)).astype(np.intp)
    counts = np.bincount(usable, minlength=len(space.names))
    return dict(zip(space.names, counts.tolist(), strict=True))


def _damage_warnings(store: Store) -> Iterator[str]:
    for name, space in store.fields.items():
        is_refused = refuses_unusable(name, space)
        is_short_vector = space.kind == "vector" and np.prod(space.shape) <= _MOST_ELEMENTS
        if not is_refused and not is_short_vector:
            continue
        frames = unusable_frames(space, store.unchecked_column(name))
        if not len(frames):
            continue
        fault = "out of range" if space.kind == "category" else "NaN or infinite"
        sentences = [
            f"{name} is {fault} in {len(frames):,} of the frames, first in frame {frames[0]}.",
            "The figures leave those values out.",
        ]
        if is_refused:
            sentences.append("Training refuses them.")
        sentences.append("Restore the dataset from a copy, or make it again.")
        yield " ".join(sentences)


def _command_warnings(counts: dict[str, int]) -> Iterator[str]:
    missing = [command for command, count in counts.items() if not count]
    if missing:
        has_one_command = len(missing) == len(counts) - 1
        advice = "That is usual for a tub or a log. Use" if has_one_command else "Record more, or use"
        yield (
            f"No frame has the command {' or '.join(missing)}, so a preset with a branch per command cannot train on "
            f"this. {advice} one without branches, such as Driving_BC."
        )


def _speed_warnings(forward_speeds_mps: np.ndarray) -> Iterator[str]:
    speeds_mps = np.abs(forward_speeds_mps)
    standing_share = (speeds_mps < STANDING_SPEED_MPS).mean()
    if standing_share > _MOST_STANDING:
        yield (
            f"The car is standing still in {standing_share:.0%} of the frames, so a policy may learn not to start. "
            "Lower memory.waiting_frame_weight, or cut the waiting out."
        )
    top_speed_mps = speeds_mps.max()
    if not _LEAST_TOP_SPEED_MPS <= top_speed_mps <= _GREATEST_TOP_SPEED_MPS:
        yield (
            f"The top speed of {top_speed_mps:.3g} m/s ({top_speed_mps * 3.6:.3g} km/h) is implausible. "
            "Check the unit, and convert again with --speed-unit."
        )


def _steering_warnings(steering: np.ndarray) -> Iterator[str]:
    straight_share = (np.abs(steering) < _STRAIGHT_STEERING).mean()
    if straight_share > _MOST_STRAIGHT:
        yield (
            f"The steering is zero in {straight_share:.0%} of the frames, so a policy may learn to drive straight on. "
            "Record with a mouse or a wheel, or raise memory.steering_balance."
        )
