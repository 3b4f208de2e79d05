"""A policy's errors on held-out frames, as signals and as a table."""

import numpy as np

from coach_ext.agents.agent import ValidationError
from coach_ext.core import console
from coach_ext.core.signals import CONSTANT_ERROR, VALIDATION_ERROR
from coach_ext.core.spaces import Space
from coach_ext.graph.run_folder import Row


def error_signals(errors: dict[str, ValidationError]) -> Row:
    """Each class's mean over the actions, and the mean of those."""
    row: Row = {}
    for signal, field in ((VALIDATION_ERROR, "policy"), (CONSTANT_ERROR, "constant")):
        means = {f"{signal}/{name}": float(getattr(error, field).mean()) for name, error in errors.items()}
        row |= means | {signal: float(np.mean(list(means.values())))}
    return row


def _action_names(actions: Space) -> list[str]:
    if not actions.shape:
        return ["action"]
    return list(actions.names) or [f"action[{index}]" for index in range(actions.shape[0])]


def print_errors(errors: dict[str, ValidationError], actions: Space) -> None:
    rows = []
    for name, error in errors.items():
        pairs = zip(error.policy, error.constant, strict=True)
        rows.append([name, error.frames, *(f"{own:.3f} / {constant:.3f}" for own, constant in pairs)])
    measure = "Share of wrong actions" if actions.is_discrete else "Mean absolute error"
    header = ["" if "all" in errors else "command", "frames", *_action_names(actions)]
    console.table(f"{measure} on held-out frames: last policy / constant predictor", header, rows)
