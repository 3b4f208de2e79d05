"""Datasets as a learner sees them: filtered, split, balanced, and with a yardstick for the validation error."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from coach_ext.core.driving_spaces import ACTION, CAMERA, MEASUREMENTS, SPEED, CameraTypes
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.dataset import Store
from coach_ext.data.filtered import FilteredStore
from coach_ext.data.sampling import BalancedSampler, levelling_weights, validation_mask
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.agent import CILAgentParameters

#: Which way a label steers when each takes the forward camera's place. The left one shows a car that points left.
SIDE_CAMERAS = {CameraTypes.LEFT.value: 1, CameraTypes.RIGHT.value: -1}
_VALIDATION_FRAMES, _VALIDATION_BATCH = 1000, 125
_STANDING_SPEED_MPS = 0.3
_STEERING_EDGES = (-0.2, -0.05, 0.05, 0.2)


@dataclass(frozen=True)
class ValidationError:
    """Mean absolute errors per action over a class's held-out frames. The constant is its training median."""

    frames: int
    policy: np.ndarray
    constant: np.ndarray


@dataclass(frozen=True)
class Admixture:
    """A further dataset to train on. `weight` is its chance of supplying a frame, next to 1 for the main one."""

    store: Store
    weight: float
    #: Per frame, a factor on its chance within this dataset.
    emphasis: np.ndarray | float = 1.0


class Demonstrations:
    """Frames are numbered through the main dataset and then the others. Only the main one has held-out frames."""

    def __init__(
        self,
        store: Store,
        pipelines: Mapping[str, Pipeline],
        actions: Space,
        agent: CILAgentParameters,
        seed: int,
        *,
        admixtures: Sequence[Admixture] = (),
        side_cameras: Mapping[str, Pipeline] | None = None,
    ) -> None:
        """A batch holds the output of each of `pipelines`, and the action."""
        self.store, self._agent, self._seed, self._action_names = store, agent, seed, actions.names
        self._pipelines = {**pipelines, ACTION: Pipeline(actions, {})}
        parts = [Admixture(store, 1.0), *admixtures]
        self._sources = [FilteredStore(part.store, {**self._pipelines, **(side_cameras or {})}) for part in parts]
        self._offsets = np.cumsum([0, *(len(part.store) for part in parts)])
        self.actions = self._column(ACTION)
        #: Per frame, whether the car stands. Never, in a dataset without speeds.
        self.standing = np.concatenate([_standing(part.store) for part in parts])
        self.held_out = np.zeros(self._offsets[-1], bool)
        self.held_out[: len(store)] = validation_mask(store.manifest.episodes, agent.memory.validation_share)
        self._training, self.validation = self._split()
        self.training_frames = sum(map(len, self._training.values()))
        batch_size = agent.network_wrappers["main"].batch_size
        self._sampler = BalancedSampler(list(self._training.values()), self._weights(parts), batch_size, seed)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="batches")
        self._ahead: dict[int, Future[Batch]] = {}

    def _column(self, name: str) -> np.ndarray:
        return np.concatenate([source.column(name) for source in self._sources])

    def _split(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """By class, the frames to train on, and a fixed sample of those held out."""
        key = self._agent.memory.state_key_with_the_class_index
        classes, training, validation = self._column(key), {}, {}
        for index, name in enumerate(self._pipelines[key].output.names):
            members = classes == index
            if members.any():
                # A rare class is better learnt than validated.
                self.held_out[members] &= (members & ~self.held_out).any()
                training[name] = np.flatnonzero(members & ~self.held_out)
                validation[name] = np.random.default_rng(0).permutation(np.flatnonzero(members & self.held_out))
            elif self._agent.network_wrappers["main"].branch_count > 1:
                raise InputError(
                    f"{self.store.folder} has no frame whose {key} is {name!r}, so that branch cannot be trained. "
                    "Record or convert more, or use a network with one regression head."
                )
        return training, {name: found[: _VALIDATION_FRAMES // len(training)] for name, found in validation.items()}

    def _weights(self, parts: Sequence[Admixture]) -> np.ndarray:
        memory, names = self._agent.memory, self._action_names
        weights = np.concatenate([np.full(len(part.store), 1.0) * part.emphasis for part in parts])
        if "throttle" in names:
            weights[self.standing & (self.actions[:, names.index("throttle")] == 0)] *= memory.waiting_frame_weight
        for indices in self._training.values():
            if memory.steering_balance:
                steering = self.actions[indices, names.index("steer")]
                weights[indices] *= levelling_weights(
                    steering, weights[indices], _STEERING_EDGES, memory.steering_balance
                )
            owners = self._owners(indices)
            weights[indices] *= (
                np.take([part.weight for part in parts], owners) / np.bincount(owners, weights[indices])[owners]
            )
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

    def _make_batch(self, number: int) -> Batch:
        indices, memory, augmentation = self._sampler.indices(number), self._agent.memory, self._agent.augmentation
        chances = [1 - memory.side_camera_share, *[memory.side_camera_share / 2] * 2]
        cameras = np.random.default_rng([self._seed, number, 2]).choice(
            [CAMERA, *SIDE_CAMERAS], len(indices), p=chances
        )
        batch = {}
        for name, pipeline in self._pipelines.items():
            frames = list(self._frames(name, indices, cameras if name == CAMERA else None))
            if augmentation and pipeline.frame.is_colour_image:  # All of a row's pictures get the same changes.
                frames = [augmentation.apply(frame, np.random.default_rng([self._seed, number, 1])) for frame in frames]
            batch[name] = _stacked(frames)
        if memory.side_camera_share:
            steering = batch[ACTION][:, self._action_names.index("steer")]
            ways = np.array([SIDE_CAMERAS.get(camera, 0) for camera in cameras.tolist()])
            steering[:] = (steering + ways * memory.side_camera_steering).clip(-1, 1)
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

    def validate(self, predict: Callable[[Batch], np.ndarray]) -> dict[str, ValidationError]:
        """By class, for those that have held-out frames."""
        errors = {}
        for name, indices in self.validation.items():
            if len(indices):
                guesses = self.predicted(predict, indices), np.median(self.actions[self._training[name]], axis=0)
                own, constant = (np.abs(guess - self.actions[indices]).mean(axis=0) for guess in guesses)
                errors[name] = ValidationError(len(indices), own, constant)
        return errors


def _stacked(frames: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return frames[0] if len(frames) == 1 else np.concatenate(list(frames), axis=-1)


def _standing(store: Store) -> np.ndarray:
    if MEASUREMENTS not in store.fields or SPEED not in store.fields[MEASUREMENTS].names:
        return np.zeros(len(store), bool)
    return np.abs(store.column(MEASUREMENTS)[:, store.fields[MEASUREMENTS].names.index(SPEED)]) < _STANDING_SPEED_MPS
