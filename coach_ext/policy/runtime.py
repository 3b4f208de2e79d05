"""Acting: filters, a network, and the limits of the controls."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.core.machine import core_count
from coach_ext.core.spaces import Batch, Space
from coach_ext.policy.contract import Contract

NetworkFunction = Callable[[Batch], np.ndarray]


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

    def __call__(self, batch: Batch) -> np.ndarray:
        return self._session.run(None, {name: batch[name] for name in self._names})[0]


class PolicyActor:
    """Acts on batches whose spaces are `sources`: by default the pipelines' entries, which a backend delivers."""

    def __init__(
        self, contract: Contract, network: NetworkFunction, sources: Mapping[str, Space] | None = None
    ) -> None:
        self._contract, self._network = contract, network
        self._readers = {
            name: pipeline.reader(sources[name] if sources else pipeline.entry)
            for name, pipeline in contract.pipelines.items()
        }

    def act(self, observations: Batch, slots: np.ndarray | None = None) -> np.ndarray:
        space = self._contract.actions
        actions = self._network({name: read(observations[name]) for name, read in self._readers.items()})
        return self._contract.pedals.apply(actions.clip(space.low, space.high).astype(space.dtype), space)


class Policy:
    """A trained driver. It runs on ONNX Runtime, without TensorFlow."""

    def __init__(self, contract: Contract, network: NetworkFunction) -> None:
        self._contract, self._network = contract, network

    def act(self, observation: Mapping[str, Any]) -> np.ndarray:
        """(steer, throttle, brake) for one frame, given as `open_dataset` gives it.

        The image is RGB: a whole frame from the preset's camera, at any size, or one that is already cropped as the
        training data or the network's input is. The command is its index or its name.
        """
        batch, sources = {}, {}
        for name, pipeline in self._contract.pipelines.items():
            if name not in observation:
                raise InputError(f"The observation lacks {name!r}. This policy needs {list(self._contract.pipelines)}.")
            if pipeline.raw.kind == "image":
                values = np.atleast_3d(observation[name])
                sources[name] = self._image_space(name, values)
            else:
                values, sources[name] = _checked(name, observation[name], pipeline.raw), pipeline.raw
            batch[name] = values[None]
        return PolicyActor(self._contract, self._network, sources).act(batch)[0]

    def _image_space(self, name: str, image: np.ndarray) -> Space:
        """An array does not say what it shows, so its shape must: exactly if it can, or else by its proportions."""
        pipeline = self._contract.pipelines[name]
        known = [pipeline.raw, self._contract.data_spaces.get(name, pipeline.entry), pipeline.entry, *pipeline.stages]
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
