"""Demonstrations of driving: balanced by command and by steering, with less waiting, and with side cameras."""

import functools
from collections.abc import Mapping

import numpy as np

from coach_ext.agents.demonstrations import Demonstrations
from coach_ext.core.driving_spaces import (
    ACTION,
    CAMERA,
    MEASUREMENTS,
    SIDE_CAMERAS,
    SPEED,
    STANDING_SPEED_MPS,
)
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch
from coach_ext.data.dataset import Store
from coach_ext.data.sampling import levelling_weights
from coach_ext.parameters.agent import CILAgentParameters

_STEERING_EDGES = (-0.2, -0.05, 0.05, 0.2)


class Drives(Demonstrations[CILAgentParameters]):
    @functools.cached_property
    def standing(self) -> np.ndarray:
        """Per frame, whether the car stands. Never, in a dataset without speeds."""
        return np.concatenate([_standing(part.store) for part in self.parts])

    def _classes(self) -> dict[str, np.ndarray]:
        key = self._agent.memory.state_key_with_the_class_index
        column, classes = self._column(key), {}
        for index, name in enumerate(self._pipelines[key].output.names):
            if (members := column == index).any():
                classes[name] = members
            elif self._agent.network_wrappers["main"].branch_count > 1:
                raise InputError(
                    f"{self.store.folder} has no frame whose {key} is {name!r}, so that branch cannot be trained. "
                    "Record or convert more, or use a network with one regression head."
                )
        return classes

    def _reweigh(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        memory, names, actions = self._agent.memory, self.action_space.names, self.actions[indices]
        if "throttle" in names:
            weights[self.standing[indices] & (actions[:, names.index("throttle")] == 0)] *= memory.waiting_frame_weight
        if memory.steering_balance:
            steering = actions[:, names.index("steer")]
            weights *= levelling_weights(steering, weights, _STEERING_EDGES, memory.steering_balance)
        return weights

    def _make_batch(self, number: int, stand_ins: Mapping[str, np.ndarray] | None = None) -> Batch:
        memory = self._agent.memory
        if not memory.side_camera_share:
            return super()._make_batch(number)
        chances = [1 - memory.side_camera_share, *[memory.side_camera_share / 2] * 2]
        size = self._agent.network_wrappers["main"].batch_size
        cameras = np.random.default_rng([self._seed, number, 2]).choice([CAMERA, *SIDE_CAMERAS], size, p=chances)
        batch = super()._make_batch(number, {CAMERA: cameras})
        steering = batch[ACTION][:, self.action_space.names.index("steer")]
        ways = np.array([SIDE_CAMERAS.get(camera, 0) for camera in cameras.tolist()])
        steering[:] = (steering + ways * memory.side_camera_steering).clip(-1, 1)
        return batch


def _standing(store: Store) -> np.ndarray:
    if MEASUREMENTS not in store.fields or SPEED not in store.fields[MEASUREMENTS].names:
        return np.zeros(len(store), bool)
    return np.abs(store.column(MEASUREMENTS)[:, store.fields[MEASUREMENTS].names.index(SPEED)]) < STANDING_SPEED_MPS
