"""What `load_policy` returns: a policy that takes one observation as a program has it, and checks it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import COMMAND, FOLLOW
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import EPISODE_START, Space
from coach_ext.policy.contract import Contract
from coach_ext.policy.runtime import NetworkFunction, PolicyActor


class Policy:
    """It runs on ONNX Runtime, without TensorFlow."""

    def __init__(self, contract: Contract, network: NetworkFunction) -> None:
        self._contract, self._actor, self._at_start = contract, PolicyActor(contract, network), True

    def reset(self) -> None:
        """Begin a new episode. Only a policy that stacks frames needs to be told."""
        self._at_start = True

    def act(self, observation: Any) -> Any:
        """The action for a frame of a dataset, or for a live observation.

        A driver gives (steer, throttle, brake). Its image is RGB: a whole frame from the preset's camera, at any size,
        or one that is already cropped as the training data or the network's input is. The command is its index or its
        name, and may be left out for a network that ignores it.

        Any other policy takes and gives what its environment does. For PettingZoo, that is a dict by agent, to which
        the global state is added as "state".
        """
        if task := self._contract.task:
            return task.native_action(self._act(task.leaves(observation)), observation)
        return self._act(observation)

    def _act(self, observation: Mapping[str, Any]) -> np.ndarray:
        batch, sources = {}, {}
        for name, pipeline in self._contract.pipelines.items():
            if name == COMMAND and name not in observation and not self._contract.needs_command:
                observation = {**observation, COMMAND: FOLLOW}
            if name not in observation:
                raise InputError(f"The observation lacks {name!r}. This policy needs {list(self._contract.pipelines)}.")
            if pipeline.raw.kind == "image":
                values = np.atleast_3d(observation[name])
                sources[name] = self._image_space(name, values)
            else:
                values, sources[name] = self._checked(name, observation[name], pipeline.raw), pipeline.raw
            batch[name] = values[None]
        batch[EPISODE_START], self._at_start = np.array([self._at_start]), False
        return self._actor.act(batch, np.zeros(1, int), sources)[0]

    def _image_space(self, name: str, image: np.ndarray) -> Space:
        """An array does not say what it shows, so its shape must: exactly if it can, or else by its proportions."""
        pipeline = self._contract.pipelines[name]
        known = [pipeline.raw, self._contract.data_spaces.get(name, pipeline.entry), pipeline.entry]
        known += pipeline.stages[: pipeline.stages.index(pipeline.frame) + 1]
        known = [space for space in known if (space.shape[2:], space.dtype) == (image.shape[2:], image.dtype)]
        fits = [space for space in known if space.shape == image.shape] + [
            space
            for space in known
            if space.view
            and math.isclose(space.shape[0] * image.shape[1], space.shape[1] * image.shape[0], rel_tol=0.01)
        ]
        if not fits or not image.size:
            raise InputError(
                f"{name!r} is {image.shape} {image.dtype}. Give a whole frame like {pipeline.raw}, "
                f"or a cropped one like {pipeline.entry}."
            )
        return dataclasses.replace(fits[0], shape=image.shape)

    def _checked(self, name: str, value: Any, space: Space) -> np.ndarray:
        if space.kind == "category":
            index = space.names.index(value) if isinstance(value, str) and value in space.names else np.ravel(value)[0]
            if index not in range(len(space.names)):
                raise InputError(f"{name!r} is {value!r}. Give one of [{space}], or its index.")
            return np.array(index, space.dtype)
        # Coach's measurements go on with the position, which a driver does not see.
        values = np.ravel(value).astype(space.dtype)[: None if self._contract.task else space.shape[0]]
        if values.size != math.prod(space.shape) or not np.isfinite(values).all():
            raise InputError(f"{name!r} is {value!r}. Give numbers for [{space}].")
        return values.reshape(space.shape)
