"""What is in a dataset, and what looks wrong with it, as plain data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import COMMAND, COMMAND_NAMES, SPEED, STANDING_SPEED_MPS
from coach_ext.data.dataset import Store, refuses_unusable, unusable_frames

_BINS, _MOST_PARTS = 21, 16
_STRAIGHT_STEERING = 0.01
#: Shares of the frames above which a dataset is mostly standing still, and nearly all straight.
_MOST_STANDING, _MOST_STRAIGHT = 0.5, 0.7
#: A car that exceeds the first, or never reaches the second, was probably recorded in another unit.
_FASTEST_MPS, _SLOWEST_TOP_MPS = 45.0, 0.5


def _series(store: Store) -> dict[str, np.ndarray]:
    """Each element of each short vector, by name, without what is not finite."""
    series = {}
    for name, space in store.fields.items():
        if space.kind == "vector" and 0 < np.prod(space.shape) <= _MOST_PARTS:
            parts = store.unchecked_column(name).reshape(len(store), -1).T
            labels = space.names or [f"{name}[{index}]" if space.shape else name for index in range(len(parts))]
            for label, values in zip(labels, parts, strict=True):
                if (finite := np.isfinite(values)).any():
                    series[f"{name}.{label}" if label in series else label] = values[finite].astype(np.float64)
    return series


def _statistics(values: np.ndarray) -> dict[str, Any]:
    low, high = float(values.min()), float(values.max())
    bins = np.minimum((values / 2 - low / 2) / ((high / 2 - low / 2) or 1) * _BINS, _BINS - 1).astype(int)
    mean = float((values / len(values)).sum())
    return {"min": low, "mean": mean, "max": high, "histogram": np.bincount(bins, minlength=_BINS).tolist()}


def _counts(store: Store, name: str) -> dict[str, int]:
    space, values = store.fields[name], store.unchecked_column(name)
    usable = np.delete(values, unusable_frames(space, values)).astype(np.intp)
    return dict(zip(space.names, np.bincount(usable, minlength=len(space.names)).tolist(), strict=True))


def _damage(store: Store) -> Iterator[str]:
    for name, space in store.fields.items():
        is_refused = refuses_unusable(name, space)
        is_read = is_refused or (space.kind == "vector" and np.prod(space.shape) <= _MOST_PARTS)
        if is_read and len(frames := unusable_frames(space, store.unchecked_column(name))):
            fault = "out of range" if space.kind == "category" else "NaN or infinite"
            sentences = [
                f"{name} is {fault} in {len(frames):,} of the frames, first in frame {frames[0]}.",
                "The figures leave those values out.",
            ]
            if is_refused:
                sentences.append("Training refuses them.")
            sentences.append("Restore the dataset from a copy, or make it again.")
            yield " ".join(sentences)


def _warnings(commands: dict[str, int], series: dict[str, np.ndarray]) -> Iterator[str]:
    if missing := [name for name, count in commands.items() if not count]:
        has_one = len(missing) == len(commands) - 1
        yield (
            f"No frame has the command {' or '.join(missing)}, so a preset with a branch per command cannot train on "
            f"this. {'That is usual for a tub or a log. Use' if has_one else 'Record more, or use'} one without "
            "branches, such as Driving_BC."
        )
    if SPEED in series:
        speeds = np.abs(series[SPEED])
        if (share := (speeds < STANDING_SPEED_MPS).mean()) > _MOST_STANDING:
            yield (
                f"The car is standing still in {share:.0%} of the frames, so a policy may learn not to start. "
                "Lower memory.waiting_frame_weight, or cut the waiting out."
            )
        if not _SLOWEST_TOP_MPS <= speeds.max() <= _FASTEST_MPS:
            yield (
                f"The top speed of {speeds.max():.3g} m/s ({speeds.max() * 3.6:.3g} km/h) is implausible. "
                "Check the unit, and convert again with --speed-unit."
            )
    if "steer" in series and (share := (np.abs(series["steer"]) < _STRAIGHT_STEERING).mean()) > _MOST_STRAIGHT:
        yield (
            f"The steering is zero in {share:.0%} of the frames, so a policy may learn to drive straight on. "
            "Record with a mouse or a wheel, or raise memory.steering_balance."
        )


def summarise(store: Store) -> dict[str, Any]:
    manifest, series = store.manifest, _series(store)
    categories = {name: _counts(store, name) for name, space in store.fields.items() if space.kind == "category"}
    is_drive = COMMAND in categories and tuple(categories[COMMAND])[: len(COMMAND_NAMES)] == COMMAND_NAMES
    return {
        "frames": len(store),
        "episodes": len(manifest.episodes),
        "validation_frames": sum(episode.frames for episode in manifest.episodes if episode.split == "validation"),
        "commands": categories[COMMAND] if is_drive else dict.fromkeys(COMMAND_NAMES, 0),
        "categories": categories,
        "fields": {name: space.to_json() for name, space in store.fields.items()},
        "compressed": manifest.compressed,
        "statistics": {name: _statistics(values) for name, values in series.items()},
        "source": manifest.source,
        "skipped": [{"file": entry.file, "reason": entry.reason} for entry in manifest.skipped],
        "warnings": [*_damage(store), *_warnings(categories[COMMAND] if is_drive else {}, series)],
    }
