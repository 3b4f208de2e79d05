"""Runs a map's traffic lights as CARLA does.

The lights of a junction are a group. Its controllers take turns, and each takes its lights through green, yellow and
red. A client that sets a light's state changes only that light, until its controller next moves on.
"""

import numpy as np

from coach_ext.carla.server09.wire import GREEN, RED, YELLOW

#: The states of a turn, in their order, and how long each lasts at first.
STAGES = (GREEN, YELLOW, RED)
_USUAL_S = (10.0, 3.0, 2.0)
#: A controller that is alone in its group waits this long at red.
_LONE_RED_S = 10.0
_LAST_STAGE = len(STAGES) - 1


class Lights:
    """A light is known by its index in the array that they were made from."""

    def __init__(self, signals: np.ndarray) -> None:
        """`signals` is an array of SIGNAL."""
        junctions = np.where(signals["junction"] < 0, -1 - np.arange(len(signals)), signals["junction"])
        controllers, controller_of = np.unique(
            np.column_stack([junctions, signals["turn"]]), axis=0, return_inverse=True
        )
        _, self._first_controllers, group_of_controller, self._controller_counts = np.unique(
            controllers[:, 0], return_index=True, return_inverse=True, return_counts=True
        )
        #: These three are by light.
        self.controllers = controller_of.reshape(-1)
        self.groups = group_of_controller[self.controllers]
        self.states = np.full(len(signals), RED)
        #: These three are by controller.
        self.stages_s = np.tile(_USUAL_S, (len(controllers), 1))
        self.elapsed_s = np.zeros(len(controllers))
        self._stages = np.full(len(controllers), _LAST_STAGE)
        #: These two are by group.
        self.is_frozen = np.zeros(len(self._first_controllers), bool)
        self._current = self._first_controllers.copy()

        self.stages_s[self._controller_counts[group_of_controller] == 1, _LAST_STAGE] = _LONE_RED_S
        self.reset_all()

    def group_of(self, light: int) -> list[int]:
        """Return the lights of a light's group, in the order of their turns."""
        lights = np.flatnonzero(self.groups == self.groups[light])
        return lights[np.argsort(self.controllers[lights], kind="stable")].tolist()

    def reset(self, group: int) -> None:
        first = self._first_controllers[group]
        for controller in range(first, first + self._controller_counts[group]):
            self._enter(controller, 0 if controller == first else _LAST_STAGE)
        self._current[group] = first

    def reset_all(self) -> None:
        for group in range(len(self._current)):
            self.reset(group)

    def step(self, step_s: float) -> None:
        groups = np.flatnonzero(~self.is_frozen)
        running = self._current[groups]
        self.elapsed_s[running] += step_s
        is_due = self.elapsed_s[running] > self.stages_s[running, self._stages[running]]
        for group in groups[is_due]:
            self._move_on(group)

    def _move_on(self, group: int) -> None:
        controller = self._current[group]
        if self._stages[controller] < _LAST_STAGE:
            self._enter(controller, self._stages[controller] + 1)
            return
        self.elapsed_s[controller] = 0.0
        first = self._first_controllers[group]
        self._current[group] = first + (controller - first + 1) % self._controller_counts[group]
        self._enter(self._current[group], 0)

    def _enter(self, controller: int, stage: int) -> None:
        self._stages[controller] = stage
        self.elapsed_s[controller] = 0.0
        self.states[self.controllers == controller] = STAGES[stage]
