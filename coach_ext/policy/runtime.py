"""Acting: filters, a network, and the limits of the controls."""

import dataclasses
import functools
import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from coach_ext.core.driving_spaces import ACTION, COMMAND, FOLLOW, MEASUREMENTS, PREDICTED_SPEED, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.machine import core_count
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.policy.contract import Contract

NetworkFunction = Callable[[Batch], Batch]


class OnnxNetwork:
    def __init__(self, model: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = core_count()
        # Spinning threads would take the cores from the simulator, which runs between two calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._names = [item.name for item in self._session.get_inputs()]
        self.output_names = [item.name for item in self._session.get_outputs()]

    def __call__(self, batch: Batch) -> Batch:
        outputs = self._session.run(None, {name: batch[name] for name in self._names})
        return dict(zip(self.output_names, outputs, strict=True))


class _History:
    """Each slot's latest frames of one observation."""

    def __init__(self, lags: tuple[int, ...]) -> None:
        self._lags = lags
        self._frames: dict[int, deque[np.ndarray]] = {}

    def stacked(self, frames: np.ndarray, slots: np.ndarray, starts: np.ndarray) -> np.ndarray:
        if len(self._lags) == 1:
            return frames
        stacks = []
        for frame, slot, start in zip(frames, slots.tolist(), starts, strict=True):
            if start:
                self._frames[slot] = deque(maxlen=self._lags[0] + 1)
            kept = self._frames[slot]
            kept.append(frame.copy())
            stacks.append(np.concatenate([kept[max(len(kept) - 1 - lag, 0)] for lag in self._lags], axis=-1))
        return np.stack(stacks)


def controls(contract: Contract, inputs: Batch, outputs: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The network's outputs as the car gets them, and for each row whether the anti-stall rule changed it."""
    space = contract.actions
    actions = contract.pedals.apply(outputs[ACTION].clip(space.low, space.high).astype(space.dtype), space)
    if not contract.anti_stall:
        return actions, np.zeros(len(actions), bool)
    speeds = inputs[MEASUREMENTS][:, contract.pipelines[MEASUREMENTS].output.names.index(SPEED)]
    return contract.anti_stall.apply(actions, space, speeds, outputs[PREDICTED_SPEED])


class PolicyActor:
    def __init__(self, contract: Contract, network: NetworkFunction) -> None:
        self._contract, self._network = contract, network
        self._reader = functools.lru_cache(32)(lambda name, source: contract.pipelines[name].reader(source))
        self._histories = {name: _History(pipeline.lags) for name, pipeline in contract.pipelines.items()}
        self._anti_stall_steps: Counter[int] = Counter()

    def anti_stall_steps(self, slot: int) -> int | None:
        """How often the rule has fired in the slot's episode. None if the policy does not have it."""
        return self._anti_stall_steps[slot] if self._contract.anti_stall else None

    def act(self, observations: Batch, slots: np.ndarray, sources: Mapping[str, Space] | None = None) -> np.ndarray:
        """`sources` are the observations' spaces: by default the pipelines' entries, which a backend delivers."""
        starts, inputs = observations[EPISODE_START], {}
        for name, pipeline in self._contract.pipelines.items():
            frames = self._reader(name, sources[name] if sources else pipeline.entry)(observations[name])
            inputs[name] = self._histories[name].stacked(frames, slots, starts)
        actions, fired = controls(self._contract, inputs, self._network(inputs))
        for slot in slots[starts].tolist():
            del self._anti_stall_steps[slot]
        self._anti_stall_steps.update(slots[fired].tolist())
        return actions


class Policy:
    """A trained driver. It runs on ONNX Runtime, without TensorFlow."""

    def __init__(self, contract: Contract, network: NetworkFunction) -> None:
        self._contract, self._actor, self._at_start = contract, PolicyActor(contract, network), True

    def reset(self) -> None:
        """Begin a new episode. Only a policy that stacks frames needs to be told."""
        self._at_start = True

    def act(self, observation: Mapping[str, Any]) -> np.ndarray:
        """(steer, throttle, brake) for one frame, given as `open_dataset` gives it.

        The image is RGB: a whole frame from the preset's camera, at any size, or one that is already cropped as the
        training data or the network's input is. The command is its index or its name, and may be left
        out for a network that ignores it.
        """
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
                values, sources[name] = _checked(name, observation[name], pipeline.raw), pipeline.raw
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
            if math.isclose(space.shape[0] * image.shape[1], space.shape[1] * image.shape[0], rel_tol=0.01)
        ]
        if not fits or not image.size:
            raise InputError(
                f"{name!r} is {image.shape} {image.dtype}. Give a whole frame like {pipeline.raw}, "
                f"or a cropped one like {pipeline.entry}."
            )
        return dataclasses.replace(fits[0], shape=image.shape)


def _checked(name: str, value: Any, space: Space) -> np.ndarray:
    if space.kind == "category":
        index = space.names.index(value) if isinstance(value, str) and value in space.names else np.ravel(value)[0]
        if index not in range(len(space.names)):
            raise InputError(f"{name!r} is {value!r}. Give one of {dict(enumerate(space.names))}.")
        return np.array(index, space.dtype)
    # Coach's measurements go on with the position, which a driver does not see.
    values = np.ravel(value).astype(space.dtype)[: space.shape[0]]
    if values.shape != space.shape or not np.isfinite(values).all():
        raise InputError(f"{name!r} is {value!r}. Give numbers for [{space}].")
    return values
