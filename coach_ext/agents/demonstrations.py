"""A dataset as a learner sees it: filtered, split, balanced, and with a yardstick for its validation error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, MEASUREMENTS, SPEED
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.dataset import Store
from coach_ext.data.sampling import BalancedSampler, levelling_weights, validation_mask
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.agent import CILAgentParameters

_VALIDATION_FRAMES_PER_CLASS, _VALIDATION_BATCH = 250, 125
_STANDING_SPEED_MPS = 0.3
_STEERING_EDGES = (-0.2, -0.05, 0.05, 0.2)


@dataclass(frozen=True)
class ValidationError:
    """Mean absolute errors per action over a class's held-out frames. The constant is its training median."""

    frames: int
    policy: np.ndarray
    constant: np.ndarray


class Demonstrations:
    def __init__(
        self,
        store: Store,
        pipelines: dict[str, Pipeline],
        actions: Space,
        agent: CILAgentParameters,
        seed: int,
    ) -> None:
        """A batch holds the output of each of `pipelines`, and the action."""
        self.store, self._readers, self._seed = store, {}, seed
        memory, self._augmentation = agent.memory, agent.augmentation
        self._pictures = [name for name, pipeline in pipelines.items() if pipeline.output.is_colour_image]
        for name, pipeline in (pipelines | {ACTION: Pipeline(actions, {})}).items():
            try:
                if name not in store.fields:
                    raise InputError(f"the dataset has only {', '.join(store.fields)}")
                self._readers[name] = pipeline.reader(store.fields[name])
            except InputError as error:
                raise InputError(
                    f"{store.folder} cannot supply {name!r}: {error}. Change the preset's filters, or the dataset."
                ) from None
            if pipeline.entry.kind == "image" and store.fields[name].shape[1] < pipeline.entry.shape[1]:
                console.warn(f"{name!r} is stored at {store.fields[name]}, and is enlarged to {pipeline.entry}.")

        key = memory.state_key_with_the_class_index
        classes, held_out = self._column(key), validation_mask(store.manifest.episodes, memory.validation_share)
        self._training, self._validation = {}, {}
        for index, name in enumerate(pipelines[key].output.names):
            members = classes == index
            if not members.any():
                raise InputError(
                    f"{store.folder} has no frame whose {key} is {name!r}, so batches cannot be balanced. "
                    "Record or convert more."
                )
            # A rare class is better learnt than validated.
            spared = members & held_out if (members & ~held_out).any() else np.zeros_like(members)
            self._training[name] = np.flatnonzero(members & ~spared)
            self._validation[name] = np.random.default_rng(0).permutation(np.flatnonzero(spared))[
                :_VALIDATION_FRAMES_PER_CLASS
            ]
        self.training_frames = sum(map(len, self._training.values()))

        self._actions = self._column(ACTION)
        speeds = store.column(MEASUREMENTS)[:, store.fields[MEASUREMENTS].names.index(SPEED)]
        waiting = (np.abs(speeds) < _STANDING_SPEED_MPS) & (self._actions[:, actions.names.index("throttle")] == 0)
        weights = np.where(waiting, memory.waiting_frame_weight, 1.0)
        for indices in self._training.values():
            steering = self._actions[indices, actions.names.index("steer")]
            weights[indices] *= levelling_weights(steering, weights[indices], _STEERING_EDGES, memory.steering_balance)
        batch_size = agent.network_wrappers["main"].batch_size
        self._sampler = BalancedSampler(list(self._training.values()), weights, batch_size, seed)

    def _column(self, name: str) -> np.ndarray:
        return self._readers[name](self.store.column(name))

    def _read(self, indices: np.ndarray) -> Batch:
        return {name: read(self.store.take(name, indices)) for name, read in self._readers.items()}

    def batch(self, number: int) -> Batch:
        batch, random = self._read(self._sampler.indices(number)), np.random.default_rng([self._seed, number, 1])
        if self._augmentation:
            batch |= {name: self._augmentation.apply(batch[name], random) for name in self._pictures}
        return batch

    def validate(self, predict: Callable[[Batch], np.ndarray]) -> dict[str, ValidationError]:
        """By class, for those that have held-out frames."""
        errors = {}
        for name, indices in self._validation.items():
            if len(indices):
                chunks = np.array_split(indices, -(-len(indices) // _VALIDATION_BATCH))
                predicted, wanted = (
                    np.concatenate([predict(self._read(chunk)) for chunk in chunks]),
                    self._actions[indices],
                )
                constant = np.median(self._actions[self._training[name]], axis=0)
                errors[name] = ValidationError(
                    len(indices), np.abs(predicted - wanted).mean(axis=0), np.abs(constant - wanted).mean(axis=0)
                )
        return errors
