"""What a driver has predicted in a step, as far as a video can draw it."""

import numpy as np

from coach_ext.core.driving_spaces import (
    LABELS,
    LIGHT_STATES,
    PATH,
    PREDICTED_SPEED,
    ROUTE_AHEAD,
    TARGET_SPEED,
    WANTED_SPEED,
    WAYPOINTS,
)
from coach_ext.core.spaces import Batch

#: The fields are those of the labels, and "light" is an index into LIGHT_STATES. What is not predicted is NaN.
PREDICTED_PLAN = np.dtype(
    [
        ("path", "f2", LABELS[ROUTE_AHEAD].shape),
        ("waypoints", "f2", LABELS[WAYPOINTS].shape),
        ("speed", "f2"),
        ("light", "f2"),
    ]
)
#: By the field, the predictions that can fill it. The first that a driver has is taken.
_SOURCES = {
    "path": (PATH, f"predicted_{ROUTE_AHEAD}"),
    "waypoints": (WAYPOINTS, f"predicted_{WAYPOINTS}"),
    "speed": (WANTED_SPEED, f"predicted_{TARGET_SPEED}", PREDICTED_SPEED),
    "light": ("light_state", "predicted_light_state"),
}
#: Half precision holds no larger number.
_LARGEST = 60_000


def _fill(column: np.ndarray, field: str, values: np.ndarray) -> None:
    """A prediction that has another shape is the driver's own affair, but for a path with more or fewer points."""
    if values.dtype.kind not in "fiu" or values.shape[:1] != (len(column),):
        return
    values = values.astype(np.float32).clip(-_LARGEST, _LARGEST)
    if column.ndim == 3 and values.ndim == 3 and values.shape[2] == 2:
        points = min(values.shape[1], column.shape[1])
        column[:, :points] = values[:, :points]
    elif field == "light" and values.shape[1:] == (len(LIGHT_STATES),):
        column[:] = values.argmax(axis=1)
    elif column.ndim == 1 and values.size == len(column):
        column[:] = values.ravel()


def predicted_plans(predictions: Batch, rows: int) -> np.ndarray | None:
    """Return (rows,) of PREDICTED_PLAN, or None if none of the predictions is part of one."""
    found = {field: next(filter(predictions.__contains__, names), None) for field, names in _SOURCES.items()}
    if not any(found.values()):
        return None
    plans = np.full(rows, np.nan, PREDICTED_PLAN)
    for field, name in found.items():
        if name:
            _fill(plans[field], field, predictions[name])
    return plans


def as_predictions(plan: np.void) -> Batch:
    """Return a batch of one row, of which `predicted_plans` makes this plan."""
    return {names[0]: np.array([plan[field]]) for field, names in _SOURCES.items()}


class PlanLog:
    """Keeps the plans of each slot's episode."""

    def __init__(self) -> None:
        self._plans: dict[int, list[np.void | None]] = {}

    def add(self, slots: np.ndarray, is_start: np.ndarray, predictions: Batch) -> None:
        """Take one step. `is_start` and each of the predictions have a row for each of the slots."""
        plans = predicted_plans(predictions, len(slots))
        for slot in slots[is_start].tolist():
            self._plans[slot] = []
        for row, slot in enumerate(slots.tolist()):
            self._plans[slot].append(None if plans is None else plans[row])

    def of_episode(self, slot: int) -> np.ndarray | None:
        """Return a PREDICTED_PLAN for each step so far, or None if there has been none."""
        steps = [step for step, plan in enumerate(self._plans[slot]) if plan is not None]
        if not steps:
            return None
        plans = np.full(len(self._plans[slot]), np.nan, PREDICTED_PLAN)
        plans[steps] = np.array([self._plans[slot][step] for step in steps], PREDICTED_PLAN)
        return plans
