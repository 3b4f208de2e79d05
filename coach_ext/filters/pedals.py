"""Turns a regression's two pedal values into what a driver would press."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from coach_ext.core.declared import Declared, Positive, Share
from coach_ext.core.spaces import Space

LIGHTEST_BRAKE = 0.1


@dataclass(frozen=True)
class PedalFilter:
    """Drops a brake below 0.1 or below the throttle, as the CIL paper's agent does: a trace of brake holds a car."""

    allow_braking: bool = True

    def apply(self, actions: np.ndarray, space: Space) -> np.ndarray:
        if not has_pedals(space):
            return actions
        throttle, brake = space.names.index("throttle"), space.names.index("brake")
        pressed = self.allow_braking & (actions[:, brake] >= np.maximum(actions[:, throttle], LIGHTEST_BRAKE))
        cleaned = actions.copy()
        cleaned[~pressed, brake] = 0
        return cleaned


def has_pedals(space: Space) -> bool:
    return {"throttle", "brake"} <= set(space.names)


class AntiStall(Declared):
    """The CIL paper's rule against false stops: a slow car drives off if its speed head says that it should be fast."""

    _: KW_ONLY
    below_speed_mps: Positive = 2.0
    above_predicted_speed_mps: Positive = 3.0
    #: The brake is released, and the throttle is raised to at least this.
    throttle: Share = 0.5

    def apply(
        self, actions: np.ndarray, space: Space, speeds: np.ndarray, predicted_speeds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions, and for each whether the rule changed it."""
        throttle, brake = space.names.index("throttle"), space.names.index("brake")
        stalling = (speeds < self.below_speed_mps) & (predicted_speeds > self.above_predicted_speed_mps)
        changed = actions.copy()
        changed[stalling, throttle] = np.maximum(actions[stalling, throttle], self.throttle)
        changed[stalling, brake] = 0
        return changed, (changed != actions).any(axis=1)
