"""What the formats of the `imitation` library share: a trajectory's arrays, and how it ended."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.data.formats.common import inert_pickle
from coach_ext.data.formats.common.recording import UnusableError
from coach_ext.data.transitions import REWARD, TERMINATED

#: The library calls every finished episode `terminal`. Only this key of its last info tells of a time limit.
TIME_LIMIT = "TimeLimit.truncated"


def hit_time_limit(infos: Sequence[object], step: int) -> bool:
    """Say whether the info of a step, as it was loaded from a pickle, says that a time limit ended the episode."""
    with contextlib.suppress(*inert_pickle.GARBLED):
        info = infos[step]
        return isinstance(info, dict) and bool(inert_pickle.as_array(info.get(TIME_LIMIT, False)))
    return False


def terminations(steps: int, terminates: bool) -> np.ndarray:
    """Return the column `terminated` of an episode."""
    return (np.arange(steps) == steps - 1) & terminates


def trajectory_columns(
    observations: Mapping[str, np.ndarray], actions: np.ndarray, rewards: np.ndarray | None, terminates: bool | None
) -> dict[str, np.ndarray]:
    """Return a trajectory's columns, without the observation after its last action. None stands for what it lacks."""
    steps = len(actions)
    columns = {}
    for name, values in observations.items():
        if len(values) != steps + 1:
            raise UnusableError(f"it has {len(values):,} observations, where its {steps:,} actions need one more")
        columns[name] = values[:-1]
    columns[ACTION] = actions
    if rewards is not None:
        columns[REWARD] = rewards
    if terminates is not None:
        columns[TERMINATED] = terminations(steps, terminates)
    return columns
