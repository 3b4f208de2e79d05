"""The target points of a recorded drive. One that has none gets those of the sparse plan that its path suggests."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from coach_ext.core.command_timing import TARGET_REACHED_M, sparse_plan_m
from coach_ext.core.driving_spaces import COMMAND, FOLLOW, STRAIGHT, TARGET_POINT, TARGET_POINT_SPACE
from coach_ext.core.errors import InputError
from coach_ext.data.dataset import Store
from coach_ext.data.track import Track

#: A turn or a change of lane has begun once the heading has changed by this much since it was commanded.
_BEGUN_TURN = math.radians(3)
#: The path does not show where a junction that is driven straight through begins. It is taken to be this long.
_JUNCTION_M = 20.0


def _manoeuvre_ends_m(commands: np.ndarray, yaws: np.ndarray, along_m: np.ndarray) -> Iterator[float]:
    """Yield where each of an episode's manoeuvres begins and ends. It ends with its command."""
    cuts = [0, *np.flatnonzero(np.diff(commands)) + 1, len(commands)]
    for first, end in itertools.pairwise(cuts):
        if commands[first] == FOLLOW:
            continue
        leave_m = along_m[end - 1]
        has_begun = np.abs(yaws[first:end] - yaws[first]) > _BEGUN_TURN
        if commands[first] != STRAIGHT and has_begun.any():
            yield along_m[first + has_begun.argmax() - 1]
        else:
            yield max(leave_m - _JUNCTION_M, along_m[first])
        if end < len(commands):
            yield leave_m


def _of_episode(track: Track, commands: np.ndarray, frames: slice, gap_m: float) -> np.ndarray:
    """Return the place of the target point in each of an episode's frames."""
    along_m = track.along_m[frames]
    yaws = np.unwrap(track.yaws[frames])
    places = track.places[frames]
    # A recording is cut, and does not arrive. So its path is taken to go straight on.
    onward_m = gap_m + TARGET_REACHED_M
    ends_m = [along_m[0], *_manoeuvre_ends_m(commands[frames], yaws, along_m), along_m[-1] + onward_m]
    plan_m = sparse_plan_m(ends_m, gap_m)
    targets_m = plan_m[np.searchsorted(plan_m, along_m + TARGET_REACHED_M)]
    far_place = places[-1] + onward_m * np.exp(1j * yaws[-1])
    return np.asarray(np.interp(targets_m, [*along_m, ends_m[-1]], [*places, far_place]))


def has_target_points(store: Store) -> bool:
    """Say whether a recording has target points of its own. Raises InputError if they are of another kind than ours."""
    space = store.fields.get(TARGET_POINT)
    if space and (space.shape != TARGET_POINT_SPACE.shape or space.names not in ((), TARGET_POINT_SPACE.names)):
        raise InputError(
            f"{store.folder} has {TARGET_POINT} as {space}, which replay cannot move with the car. "
            f"Store it as {TARGET_POINT_SPACE}, or leave it out."
        )
    return space is not None


def target_places(store: Store, track: Track, gap_m: float) -> np.ndarray:
    """Return where each frame's target point lies, as x + iy beside the track's places.

    Those that are made up lie on the path: where a commanded manoeuvre begins and ends, and every `gap_m` between.
    """
    if has_target_points(store):
        ahead_m, right_m = store.column(TARGET_POINT).T
        return np.asarray(track.places + (ahead_m + 1j * right_m) * np.exp(1j * track.yaws))
    commands = store.column(COMMAND) if COMMAND in store.fields else np.full(len(store), FOLLOW)
    episodes = [slice(start, end) for start, end in itertools.pairwise(track.starts)]
    return np.concatenate([_of_episode(track, commands, frames, gap_m) for frames in episodes])
