"""Datasets as a learner sees them: filtered, split and weighted. `drives.py` adds what is special to driving."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.machine import core_count
from coach_ext.core.spaces import Batch
from coach_ext.data.dataset import FilteredStore, Store
from coach_ext.data.sampling import MASK, BalancedSampler, Target, guard_mask, row_counts, validation_mask, window
from coach_ext.filters.pipeline import Pipeline
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT, Layout
from coach_ext.parameters.agent import CloningParameters
from coach_ext.policy.runtime import NetworkFunction, decide
from coach_ext.policy.spec import PolicySpec

#: The name of the one class of a dataset that is not balanced.
ALL = "all"
#: Validation uses at most so many frames, of all classes together, and predicts so many at a time.
_VALIDATION_FRAMES = 1000
_VALIDATION_BATCH = 125
#: The statistics of normalised fields come from at most so many frames.
_SAMPLE_FRAMES = 30_000
#: Making a batch takes up to a quarter of the work of training on it, so there is a thread for so many cores.
_CORES_PER_THREAD = 3
#: More would wait for the interpreter lock, and their batches would fill the memory.
_MOST_THREADS = 4
#: With a batch in hand, a thread has work whenever the training step leaves a core free.
_BATCHES_AHEAD_PER_THREAD = 2

# Each kind of random choice in a batch has a generator of its own, seeded by [seed, batch number, stream].
AUGMENTATION_STREAM = 1
SIDE_CAMERA_STREAM = 2
VIEW_STREAM = 3

#: A function from a batch of frames to a policy's action for each.
Predictor = Callable[[Batch], np.ndarray]


@dataclass(frozen=True)
class ValidationError:
    """The errors on one class's held-out frames, per action: the mean absolute error, or the share of wrong choices."""

    frames: int
    policy: np.ndarray
    #: The constant predictor gives the training frames' median, or their commonest choice.
    constant: np.ndarray


@dataclass(frozen=True)
class WeightedDataset:
    """A dataset to train on."""

    store: Store
    #: Its chance of supplying a frame, next to 1 for the main dataset. None counts its frames as the main one's.
    weight: float | None
    #: Per frame, a factor on that frame's chance.
    emphasis: np.ndarray | float = 1.0
    #: Per frame, how many later frames its labels were worked out from.
    label_reach: np.ndarray | int = 0


class Demonstrations:
    """The frames of several datasets, as batches of the policy's inputs, the action and the heads' targets.

    Frames are numbered through the main dataset and then the others. Only the main one has held-out frames. Each frame
    belongs to a class, which is usually its command, and each class has a fixed number of a batch's rows.
    """

    def __init__(self, plan: Plan, parts: Sequence[WeightedDataset], seed: int) -> None:
        """`parts` begin with the main dataset."""
        self._plan = plan
        self._parameters = cast(CloningParameters, plan.agent)
        self._seed = seed
        self.parts = parts
        self.store = parts[0].store
        self.action_space = plan.spec.actions
        self._pipelines = plan.batch_pipelines
        targets = [*map(Target, self._pipelines), *plan.layout.targets]
        #: All that a batch holds, by its key there.
        self._targets = {target.batch_key: target for target in targets}
        readable = self._pipelines | self._stand_in_pipelines()
        self._sources = [FilteredStore(part.store, readable) for part in parts]

        # Both of these end with the number of all frames.
        self._part_starts = np.cumsum([0, *(len(part.store) for part in parts)])
        episodes = [episode for part in parts for episode in part.store.manifest.episodes]
        self._episode_starts = np.cumsum([0, *(episode.frames for episode in episodes)])

        #: Per frame, the recorded action.
        self.actions = self._column(ACTION)
        #: Per frame, whether it is kept from training for validation.
        self.held_out = np.zeros(self._part_starts[-1], bool)
        validation_share = self._parameters.memory.validation_share
        self.held_out[: len(self.store)] = validation_mask(self.store.manifest.episodes, validation_share)
        self._training, self.validation = self._split()
        self.training_frames = sum(len(frames) for frames in self._training.values())

        class_rows = self.class_rows(self._parameters, self._training.keys())
        self._sampler = BalancedSampler(list(self._training.values()), self.weights(), class_rows, seed)
        self._thread_count = min(math.ceil(core_count() / _CORES_PER_THREAD), _MOST_THREADS)
        self._threads = ThreadPoolExecutor(self._thread_count, "batches")
        self._prefetched: dict[int, Future[Batch]] = {}

    @classmethod
    def check(cls, plan: Plan) -> None:
        """Refuse the options with which batches cannot be drawn."""

    @classmethod
    def class_rows(cls, parameters: CloningParameters, names: Collection[str]) -> list[int]:
        """Return how many rows of a batch each of these classes has."""
        return row_counts(parameters.main_network.batch_size, [1.0] * len(names))

    def _column(self, name: str) -> np.ndarray:
        """Return a filtered field for the frames of all datasets."""
        return np.concatenate([source.column(name) for source in self._sources])

    def _stand_in_pipelines(self) -> dict[str, Pipeline]:
        """Return the pipelines of the fields that a batch may show in another field's place."""
        return {}

    def _class_key(self) -> str | None:
        """Return the observation that sorts frames into classes, or None if all are in one."""
        return self._plan.layout.command if self._plan.layout.is_branched else None

    def _classes(self) -> dict[str, np.ndarray]:
        """Return, for each class that has frames, whether each frame is in it."""
        key = self._class_key()
        if not key:
            return {ALL: np.ones(len(self.held_out), bool)}
        class_of_frame = self._column(key)
        classes = {}
        for index, name in enumerate(self._pipelines[key].output.names):
            is_member = class_of_frame == index
            if is_member.any():
                classes[name] = is_member
            elif self._plan.layout.is_branched and not self._parameters.main_network.initial_policy:
                raise InputError(
                    f"{self.store.folder} has no frame whose {key} is {name!r}, so that branch cannot be trained. "
                    "Record or convert more, or use a network without branches."
                )
        return classes

    def _guards(self) -> np.ndarray:
        """Return, per frame, whether it is so near a held-out frame that training on it would give that one away."""
        main_frames = len(self.store)
        reach = self._plan.reach_steps + self.parts[0].label_reach
        is_guard = np.zeros(len(self.held_out), bool)
        is_guard[:main_frames] = guard_mask(self.store.manifest.episodes, self.held_out[:main_frames], reach)
        return is_guard

    def _split(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return, by class, the frames to train on, and a fixed sample of the held-out frames to validate on.

        A class that would have nothing to train on gets all its frames back, which changes `held_out`.
        """
        classes = self._classes()
        is_guard = self._guards()
        training = {}
        validation = {}
        for name, is_member in classes.items():
            training[name] = np.flatnonzero(is_member & ~self.held_out & ~is_guard)
            if not len(training[name]):  # A rare class is better learnt than validated.
                self.held_out[is_member] = False
                training[name] = np.flatnonzero(is_member)
            shuffled = np.random.default_rng(0).permutation(np.flatnonzero(is_member & self.held_out))
            validation[name] = shuffled[: _VALIDATION_FRAMES // len(classes)]
        return training, validation

    def _reweigh(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the chances of one class's frames, given their `weights` so far, which it may change in place."""
        return weights

    def weights(self) -> np.ndarray:
        """Return each frame's chance of being drawn within its class, up to a factor."""
        weights = np.concatenate([np.full(len(part.store), 1.0) * part.emphasis for part in self.parts])
        part_weights = np.array([part.weight or 0 for part in self.parts])
        for indices in self._training.values():
            frame_weights = self._reweigh(indices, weights[indices])
            part_of_frame = self._parts_of(indices)
            # Each dataset's frames are scaled so that they add up to its weight.
            totals = np.bincount(part_of_frame, frame_weights, len(self.parts))
            factors = np.divide(part_weights, totals, out=np.ones(len(self.parts)), where=totals > 0)
            # A dataset without a weight is scaled as the main one is.
            factors = np.where(part_weights > 0, factors, factors[0])
            weights[indices] = frame_weights * factors[part_of_frame]
        return weights

    def _parts_of(self, indices: np.ndarray) -> np.ndarray:
        """Return, for each of these frames, the index in `parts` of the dataset that holds it."""
        return np.searchsorted(self._part_starts, indices, side="right") - 1

    def _stacks(self, name: str, indices: np.ndarray, fields: np.ndarray | None = None) -> np.ndarray:
        """Return a filtered field of these frames, as (frames of a stack, len(indices), *shape).

        `fields` names, for each of `indices`, the field that is read in the place of `name`.
        """
        pipeline = self._pipelines[name]
        part_of_row = self._parts_of(indices)
        if fields is None:
            fields = np.full(len(indices), name)
        stacks = np.empty((len(pipeline.lags), len(indices), *pipeline.frame.shape), pipeline.frame.dtype)
        for part, field in set(zip(part_of_row.tolist(), fields.tolist(), strict=True)):
            rows = (part_of_row == part) & (fields == field)
            stacks[:, rows] = self._sources[part].frames(field, indices[rows] - self._part_starts[part])
        return stacks

    def sample(self, keys: Collection[str]) -> Batch:
        """Return these keys of a batch of evenly spaced frames that are not held out, to fit statistics to."""
        frames = np.flatnonzero(~self.held_out)
        stride = math.ceil(len(frames) / _SAMPLE_FRAMES)
        return self.read(frames[::stride], keys=keys)

    def read(
        self,
        indices: np.ndarray,
        number: int | None = None,
        stand_ins: Mapping[str, np.ndarray] = {},
        keys: Collection[str] | None = None,
    ) -> Batch:
        """Return a batch with a row for each of these frames.

        Args:
            indices: The frames' numbers.
            number: The number of a training batch, which seeds the augmentation of its pictures. None augments nothing.
            stand_ins: By observation, the name of the field that each row reads in its place.
            keys: The keys that the batch is to have. None is all of them.
        """
        if keys is None:
            keys = self._targets.keys()
        batch = {}
        for key in keys:
            target = self._targets[key]
            # Both are (steps, rows) for a target at several steps, and else (rows,).
            frames, is_in_episode = window(self._episode_starts, indices, target.steps)
            fields = None
            if target.field in stand_ins:
                fields = np.resize(stand_ins[target.field], frames.size)
            stacks = self._stacks(target.field, frames.ravel(), fields)
            if number is not None and self._pipelines[target.field].frame.is_colour_image:
                self._augment(stacks, len(indices), number)
            batch[key] = _rows_first(stacks, frames.shape)
            if target.steps != 0:
                batch[key + MASK] = is_in_episode.T
        return batch

    def _augment(self, stacks: np.ndarray, rows: int, number: int) -> None:
        """Apply any image augmentation in place, to what `_stacks` returned for a batch of so many rows."""
        augmentation = self._parameters.augmentation
        if not augmentation:
            return
        for pictures in stacks.reshape(-1, rows, *stacks.shape[2:]):
            # The generator starts afresh each time, so that all pictures of one row change alike.
            random = np.random.default_rng([self._seed, number, AUGMENTATION_STREAM])
            pictures[:] = augmentation.apply(pictures, random)

    def _make_batch(self, number: int) -> Batch:
        return self.read(self._sampler.indices(number), number)

    def batch(self, number: int) -> Batch:
        """Return a training batch, which depends only on the seed and its number. Other threads begin the next ones."""
        begun = self._prefetched
        wanted = range(number, number + 1 + _BATCHES_AHEAD_PER_THREAD * self._thread_count)
        self._prefetched = {each: begun.get(each) or self._threads.submit(self._make_batch, each) for each in wanted}
        return self._prefetched.pop(number).result()

    def predicted(self, predict: Predictor, indices: np.ndarray) -> np.ndarray:
        """Return the predicted action of each of these frames, which are read a few at a time."""
        predictions = [self.actions[:0]]  # It gives the result its shape if there are no frames.
        for first in range(0, len(indices), _VALIDATION_BATCH):
            predictions.append(predict(self.read(indices[first : first + _VALIDATION_BATCH])))
        return np.concatenate(predictions)

    def _best_constant(self, actions: np.ndarray) -> np.ndarray:
        """Return the one action that errs least on these: their median, or their commonest choice."""
        if self.action_space.is_discrete:
            return np.apply_along_axis(_commonest, 0, actions.astype(int))
        return np.asarray(np.median(actions, axis=0))

    def validate(self, predict: Predictor) -> dict[str, ValidationError]:
        """Return the errors of a policy and of a constant, for each class that has held-out frames."""
        errors = {}
        for name, indices in self.validation.items():
            if not len(indices):
                continue
            recorded = self.actions[indices]
            predicted = self.predicted(predict, indices)
            constant = self._best_constant(self.actions[self._training[name]])
            errors[name] = ValidationError(
                frames=len(indices),
                policy=self.action_space.errors(predicted, recorded).mean(axis=0),
                constant=self.action_space.errors(constant, recorded).mean(axis=0),
            )
        return errors


def _commonest(choices: np.ndarray) -> np.integer:
    lowest = choices.min()  # Choices may be negative, which bincount refuses.
    return np.bincount(choices - lowest).argmax() + lowest


def _rows_first(stacks: np.ndarray, window_shape: tuple[int, ...]) -> np.ndarray:
    """Turn (frames of a stack, steps x rows, *shape) into a batch's (rows, steps, *stacked shape).

    A stack's frames are joined along the last axis. `window_shape` is (steps, rows), or (rows,) for no axis of steps.
    """
    stacked = stacks[0] if len(stacks) == 1 else np.concatenate(list(stacks), axis=-1)
    rows_axis = len(window_shape) - 1
    return stacked.reshape(*window_shape, *stacked.shape[1:]).swapaxes(0, rows_axis)


def predictor(spec: PolicySpec, layout: Layout, network: NetworkFunction) -> Predictor:
    """Return a function that gives the policy's actions before the limits and the pedal rules.

    Action filters start afresh in each frame. A recurrent network first builds its state from the frames before.
    """

    def predict(batch: Batch) -> np.ndarray:
        state = np.zeros((len(batch[ACTION]), spec.state_size), np.float32)
        if layout.past:
            _run_through_past(layout, network, batch, state[:, : layout.state_size])
        inputs = {name: batch[name] for name in spec.pipelines}
        actions_after_each_filter = decide(spec, network, inputs, state).actions
        return actions_after_each_filter[len(spec.action_filters)]

    return predict


def _run_through_past(layout: Layout, network: NetworkFunction, batch: Batch, state: np.ndarray) -> None:
    """Advance a recurrent network's `state` in place, through the earlier frames that the batch has for each row."""
    past_keys = {name: target.batch_key for name, target in layout.past.items()}
    any_key = next(iter(past_keys.values()))
    is_in_episode = batch[any_key + MASK]
    for step in range(is_in_episode.shape[1]):
        past_inputs = {name: batch[key][:, step] for name, key in past_keys.items()}
        outputs = network(batch | past_inputs | {STATE_INPUT: state})
        state[:] = outputs[STATE_OUTPUT] * is_in_episode[:, [step]]  # It stays 0 until the episode begins.
