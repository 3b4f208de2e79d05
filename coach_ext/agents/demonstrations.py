"""Datasets as a learner sees them: filtered, split, weighted, and with a yardstick for the validation error."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from coach_ext.agents.agent import ValidationError
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.dataset import Store
from coach_ext.data.filtered import FilteredStore
from coach_ext.data.sampling import BalancedSampler, validation_mask
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.agent import CILAgentParameters
from coach_ext.parameters.cloning import BCAgentParameters

_VALIDATION_FRAMES, _VALIDATION_BATCH = 1000, 125
Parameters = TypeVar("Parameters", bound=CILAgentParameters | BCAgentParameters)


@dataclass(frozen=True)
class Admixture:
    """A further dataset to train on. `weight` is its chance of supplying a frame, next to 1 for the main one."""

    store: Store
    weight: float
    #: Per frame, a factor on its chance within this dataset.
    emphasis: np.ndarray | float = 1.0


class Demonstrations(Generic[Parameters]):
    """Frames are numbered through the main dataset and then the others. Only the main one has held-out frames."""

    def __init__(
        self,
        store: Store,
        pipelines: Mapping[str, Pipeline],
        actions: Space,
        agent: Parameters,
        seed: int,
        *,
        admixtures: Sequence[Admixture] = (),
        side_cameras: Mapping[str, Pipeline] | None = None,
    ) -> None:
        """A batch holds the output of each of `pipelines`, and the action."""
        self.store, self._agent, self._seed, self.action_space = store, agent, seed, actions
        self._pipelines = {**pipelines, ACTION: Pipeline(actions, {})}
        self.parts, self._side_cameras = [Admixture(store, 1.0), *admixtures], side_cameras or {}
        self._sources = [FilteredStore(part.store, {**self._pipelines, **self._side_cameras}) for part in self.parts]
        self._offsets = np.cumsum([0, *(len(part.store) for part in self.parts)])
        self.actions = self._column(ACTION)
        self.held_out = np.zeros(self._offsets[-1], bool)
        self.held_out[: len(store)] = validation_mask(store.manifest.episodes, agent.memory.validation_share)
        self._training, self.validation = self._split()
        self.training_frames = sum(map(len, self._training.values()))
        batch_size = agent.network_wrappers["main"].batch_size
        self._sampler = BalancedSampler(list(self._training.values()), self._weights(), batch_size, seed)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="batches")
        self._ahead: dict[int, Future[Batch]] = {}

    def joined_by(self, further: Sequence[Admixture]) -> Self:
        return type(self)(
            self.store, self._pipelines, self.action_space, self._agent, self._seed,
            admixtures=[*self.parts[1:], *further], side_cameras=self._side_cameras,
        )  # fmt: skip

    def _column(self, name: str) -> np.ndarray:
        return np.concatenate([source.column(name) for source in self._sources])

    def _classes(self) -> dict[str, np.ndarray]:
        """For each class that has frames, whether each frame is in it. A batch has equally many of each."""
        return {"all": np.ones(len(self.held_out), bool)}

    def _reweigh(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The chances of one class's frames."""
        return weights

    def _split(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """By class, the frames to train on, and a fixed sample of those held out."""
        training, validation = {}, {}
        for name, members in self._classes().items():
            # A rare class is better learnt than validated.
            self.held_out[members] &= (members & ~self.held_out).any()
            training[name] = np.flatnonzero(members & ~self.held_out)
            validation[name] = np.random.default_rng(0).permutation(np.flatnonzero(members & self.held_out))
        return training, {name: found[: _VALIDATION_FRAMES // len(training)] for name, found in validation.items()}

    def _weights(self) -> np.ndarray:
        weights = np.concatenate([np.full(len(part.store), 1.0) * part.emphasis for part in self.parts])
        for indices in self._training.values():
            own, owners = self._reweigh(indices, weights[indices]), self._owners(indices)
            shares = np.take([part.weight for part in self.parts], owners) / np.bincount(owners, own)[owners]
            weights[indices] = own * shares
        return weights

    def _owners(self, indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._offsets, indices, side="right") - 1

    def _frames(self, name: str, indices: np.ndarray, fields: np.ndarray | None = None) -> np.ndarray:
        """(frames of a stack, len(indices), *shape). `fields` names, per row, what is read in the place of `name`."""
        pipeline, owners = self._pipelines[name], self._owners(indices)
        fields = np.full(len(indices), name) if fields is None else fields
        frames = np.empty((len(pipeline.lags), len(indices), *pipeline.frame.shape), pipeline.frame.dtype)
        for owner, field in set(zip(owners.tolist(), fields.tolist(), strict=True)):
            rows = (owners == owner) & (fields == field)
            frames[:, rows] = self._sources[owner].frames(field, indices[rows] - self._offsets[owner])
        return frames

    def read(self, indices: np.ndarray) -> Batch:
        """These frames as they were recorded."""
        return {name: _stacked(self._frames(name, indices)) for name in self._pipelines}

    def _make_batch(self, number: int, stand_ins: Mapping[str, np.ndarray] | None = None) -> Batch:
        """`stand_ins` are `_frames`'s fields, by observation."""
        indices, augmentation, batch = self._sampler.indices(number), self._agent.augmentation, {}
        for name, pipeline in self._pipelines.items():
            frames = list(self._frames(name, indices, (stand_ins or {}).get(name)))
            if augmentation and pipeline.frame.is_colour_image:  # All of a row's pictures get the same changes.
                frames = [augmentation.apply(frame, np.random.default_rng([self._seed, number, 1])) for frame in frames]
            batch[name] = _stacked(frames)
        return batch

    def batch(self, number: int) -> Batch:
        """It depends only on the seed and its number. The next is made meanwhile, on another thread."""
        ready = self._ahead.get(number)
        batch = ready.result() if ready else self._make_batch(number)
        self._ahead = {number + 1: self._worker.submit(self._make_batch, number + 1)}
        return batch

    def predicted(self, predict: Callable[[Batch], np.ndarray], indices: np.ndarray) -> np.ndarray:
        chunks = np.array_split(indices, range(_VALIDATION_BATCH, len(indices), _VALIDATION_BATCH))
        return np.concatenate([self.actions[:0], *(predict(self.read(chunk)) for chunk in chunks if len(chunk))])

    def _constant(self, actions: np.ndarray) -> np.ndarray:
        if self.action_space.is_discrete:
            return np.apply_along_axis(lambda choices: np.bincount(choices).argmax(), 0, actions)
        return np.asarray(np.median(actions, axis=0))

    def validate(self, predict: Callable[[Batch], np.ndarray]) -> dict[str, ValidationError]:
        """By class, for those that have held-out frames."""
        errors = {}
        for name, indices in self.validation.items():
            if len(indices):
                guesses = self.predicted(predict, indices), self._constant(self.actions[self._training[name]])
                own, constant = (
                    self.action_space.errors(guess, self.actions[indices]).mean(axis=0) for guess in guesses
                )
                errors[name] = ValidationError(len(indices), own, constant)
        return errors


def _stacked(frames: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return frames[0] if len(frames) == 1 else np.concatenate(list(frames), axis=-1)
