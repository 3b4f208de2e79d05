"""The filters between a network's predictions and the action."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY

import numpy as np

from coach_ext.core.annotations import Positive, Share
from coach_ext.core.cars import Tuning
from coach_ext.core.declared import Declared
from coach_ext.core.driving_spaces import ACTION, MEASUREMENTS, PREDICTED_SPEED, SPEED
from coach_ext.core.internal import internal
from coach_ext.core.spaces import Batch, Space

LIGHTEST_BRAKE = 0.1


class ActionFilter(Declared, abc.ABC):
    """Turns a network's predictions into an action, or changes the action. It is saved with the policy.

    Write `apply` with NumPy, and assign to no part of an array. `coach export` then turns the same code into ONNX::

        class Smooth(coach.ActionFilter):
            share: float = 0.5

            def state_size(self, spaces):
                return spaces["action"].shape[0]

            def apply(self, values, state, spaces):
                action = self.share * state + (1 - self.share) * values["action"]
                return action, action

        agent_params.action_filters = [Smooth()]
    """

    def observations(self) -> Sequence[str]:
        """Return the observations that it reads. The policy takes them, even if its network does not."""
        return ()

    def state_size(self, spaces: Mapping[str, Space]) -> int:
        """Return how many numbers it keeps from one step to the next. They are 0 when an episode begins."""
        return 0

    @internal
    def retuned(self, tuning: Tuning) -> "ActionFilter | None":
        """Return it for a car that has this tuning, or None unless it works any car's controls by itself."""
        return None

    def _trial_states(self) -> Sequence[float]:
        """Return the values of its state at which its behaviour changes, so that an export is checked at each."""
        return ()

    @abc.abstractmethod
    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions, (rows, *shape), and the next state.

        Args:
            values: By name, the filtered observations and the heads' predictions, with a row for each episode.
                "action" is what the heads, or else the filter before this one, gave.
            state: (rows, `state_size`) of float32.
            spaces: The spaces of the filtered observations, and of "action".
        """


class Limits(ActionFilter):
    """Keeps the action within its space."""

    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        space = spaces[ACTION]
        actions = values[ACTION]
        if space.low:
            actions = np.clip(actions, space.low, space.high)
        return actions.astype(space.dtype), state


def has_pedals(space: Space) -> bool:
    return {"throttle", "brake"} <= set(space.names)


def _column(values: Batch, spaces: Mapping[str, Space], name: str, part: str) -> np.ndarray:
    """Return (rows, 1): the element called `part` of the vector called `name`."""
    return values[name][:, [spaces[name].names.index(part)]]


class PedalFilter(ActionFilter):
    """Drops a brake below 0.1 or below the throttle, as the CIL paper's agent does: a trace of brake holds a car."""

    allow_braking: bool = True

    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        throttle = _column(values, spaces, ACTION, "throttle")
        brake = _column(values, spaces, ACTION, "brake")
        is_braking = (brake >= np.maximum(throttle, LIGHTEST_BRAKE)) & self.allow_braking
        is_other_column = np.array(spaces[ACTION].names) != "brake"
        return np.where(is_braking | is_other_column, values[ACTION], 0), state


class AntiStall(ActionFilter):
    """The CIL paper's rule against false stops: a slow car drives off if its speed head says that it should be fast.

    Switch it on with `agent_params.anti_stall = AntiStall()`, in a preset or with -cp.

    Args:
        below_speed_mps: The rule looks at a car that is slower than this.
        above_predicted_speed_mps: It fires if the speed head predicts more than this.
        throttle: The brake is then released, and the throttle is raised to at least this.
    """

    _: KW_ONLY
    below_speed_mps: Positive = 2.0
    above_predicted_speed_mps: Positive = 3.0
    throttle: Share = 0.5

    def observations(self) -> Sequence[str]:
        return (MEASUREMENTS,)

    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        actions = values[ACTION]
        names = np.array(spaces[ACTION].names)
        is_slow = _column(values, spaces, MEASUREMENTS, SPEED) < self.below_speed_mps
        is_stalling = is_slow & (values[PREDICTED_SPEED][:, None] > self.above_predicted_speed_mps)
        raised = np.where(is_stalling & (names == "throttle"), np.maximum(actions, self.throttle), actions)
        return np.where(is_stalling & (names == "brake"), 0, raised), state
