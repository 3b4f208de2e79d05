"""Turns a regression's two pedal values into what a driver would press."""

from dataclasses import dataclass

import numpy as np

from coach_ext.core.spaces import Space

_LIGHTEST_BRAKE = 0.1


@dataclass(frozen=True)
class PedalFilter:
    """Drops a brake below 0.1 or below the throttle, as the CIL paper's agent does: a trace of brake holds a car."""

    allow_braking: bool = True

    def apply(self, actions: np.ndarray, space: Space) -> np.ndarray:
        throttle, brake = space.names.index("throttle"), space.names.index("brake")
        pressed = self.allow_braking & (actions[:, brake] >= np.maximum(actions[:, throttle], _LIGHTEST_BRAKE))
        cleaned = actions.copy()
        cleaned[~pressed, brake] = 0
        return cleaned
