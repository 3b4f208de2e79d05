"""What a policy remembers of the datasets that it is cloned from."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.core.annotations import parse_as
from coach_ext.core.cars import CarName
from coach_ext.core.command_timing import COMMAND_TIMINGS, CommandTiming
from coach_ext.core.errors import InputError
from coach_ext.core.stored import reading
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import (
    BENCH2DRIVE_FORMAT,
    CARLA_GARAGE_FORMAT,
    COILTRAINE_FORMAT,
    CORL2017_FORMAT,
    MANIFEST_NAME,
    REMAKE,
)
from coach_ext.data.track import frame_rate
from coach_ext.policy.history import History, Places, Split, is_same_rate

#: The commands of recordings in these formats come from CARLA 0.8's planner.
_FORMATS_OF_CARLA_08 = (CORL2017_FORMAT, COILTRAINE_FORMAT)
_FORMATS_OF_LEADERBOARD = (CARLA_GARAGE_FORMAT, BENCH2DRIVE_FORMAT)


def _command_timing(store: Store) -> CommandTiming | None:
    """Return when a dataset's commands are given, or None if it does not say."""
    source = store.manifest.source
    if source.get("format") in _FORMATS_OF_CARLA_08:
        return COMMAND_TIMINGS["CoRL2017"]
    with reading(store.folder / MANIFEST_NAME, REMAKE):
        timing: CommandTiming | None = parse_as(CommandTiming | None, source.get("command_timing"), "command_timing")
    return timing


def _car(store: Store) -> CarName | None:
    """Return the car in which a dataset was driven, or None if it does not say."""
    source = store.manifest.source
    if source.get("format") in _FORMATS_OF_LEADERBOARD:
        return "mkz"
    with reading(store.folder / MANIFEST_NAME, REMAKE):
        car: CarName | None = parse_as(CarName | None, source.get("car"), "car")
    return car


def _common_timing(stores: Sequence[Store]) -> CommandTiming | None:
    """Return the timing of those datasets that say, or None if they differ, as the policy has then met several."""
    timings = {_command_timing(store) for store in stores} - {None}
    return timings.pop() if len(timings) == 1 else None


def _common_rate(stores: Sequence[Store], depends_on_rate: bool) -> float | None:
    """Return the frames a second of those datasets that say. They must agree if the policy depends on that."""
    rates = [(store, frame_rate(store)) for store in stores]
    known = [(store, rate) for store, rate in rates if rate]
    if not known:
        return None
    first_store, first_rate = known[0]
    for store, rate in known[1:]:
        if depends_on_rate and not is_same_rate(rate, first_rate):
            raise InputError(
                f"{first_store.folder} has {first_rate:.3g} frames a second and {store.folder} has {rate:.3g}, so "
                "a stack, a chunk or a memory would mean another time in each. Mix only datasets of one rate."
            )
    return first_rate


def _recorded_sizes(store: Store) -> dict[str, list[int]]:
    """Return, by camera, the height and the width that a dataset's pictures had before they were resized."""
    stored_sizes = store.manifest.source.get("recorded_sizes", {})
    with reading(store.folder / MANIFEST_NAME, REMAKE):
        return History.from_json({"recorded_sizes": stored_sizes}).recorded_sizes


def history_of(plan: Plan, stores: Sequence[Store], held_out: np.ndarray) -> History:
    """Return the history of a policy that is cloned from these datasets.

    `stores` begin with the main dataset, and `held_out` has a truth value for each frame of that one.
    """
    main, *mixed = stores
    splits = [Split.of(main, held_out)]
    for store in mixed:
        nothing_held_out = np.zeros(len(store), bool)
        splits.append(Split.of(store, nothing_held_out))
    depends_on_rate = plan.reach_steps > 0
    recorded_sizes = _recorded_sizes(main)
    return History(
        places=functools.reduce(operator.or_, map(Places.of, stores)),
        splits=splits,
        frames_per_second=_common_rate(stores, depends_on_rate),
        depends_on_rate=depends_on_rate,
        recorded_sizes=recorded_sizes,
        command_timing=_common_timing(stores),
        car=_car(main),
    )
