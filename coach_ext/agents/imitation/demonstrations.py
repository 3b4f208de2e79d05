"""Datasets as a learner sees them: filtered, split and weighted. Those of driving are also balanced."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.core import console
from coach_ext.core.driving_spaces import (
    ACTION,
    CAMERA,
    EXECUTED_ACTION,
    MEASUREMENTS,
    POSE,
    ROUTE_AHEAD,
    SIDE_CAMERAS,
    SPEED,
    STANDING_SPEED_MPS,
)
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.spaces import Batch
from coach_ext.data.dataset import FilteredStore, Store
from coach_ext.data.sampling import (
    MASK,
    BalancedSampler,
    Target,
    guard_mask,
    levelling_weights,
    row_counts,
    validation_mask,
    window,
)
from coach_ext.data.track import (
    UNDECLARED_VEHICLE,
    bonnet_from,
    declared_vehicle,
    named_column,
    turning_radius_m,
)
from coach_ext.filters.action import has_pedals
from coach_ext.filters.pipeline import Pipeline
from coach_ext.filters.reprojection import UNDECLARED_CAMERA
from coach_ext.filters.view_augmentation import CHUNK_OF_ONE
from coach_ext.networks.heads.regression import SpeedHeadParameters
from coach_ext.networks.layout import STATE_INPUT, STATE_OUTPUT, Layout
from coach_ext.parameters.agent import CILAgentParameters
from coach_ext.policy.runtime import NetworkFunction, decide
from coach_ext.policy.spec import PolicySpec

_VALIDATION_FRAMES, _VALIDATION_BATCH, _SAMPLE_FRAMES = 1000, 125, 30_000
#: The one class of a dataset that is not balanced.
ALL = "all"
_STEERING_EDGES = (-0.2, -0.05, 0.05, 0.2)


@dataclass(frozen=True)
class ValidationError:
    """Per action, over held-out frames: the mean absolute error, or the share of wrong choices.

    The constant is the training frames' median, or their commonest choice.
    """

    frames: int
    policy: np.ndarray
    constant: np.ndarray


@dataclass(frozen=True)
class WeightedDataset:
    """A dataset to train on."""

    store: Store
    #: Its chance of supplying a frame, next to 1 for the main one. None counts its frames as the main one's.
    weight: float | None
    #: Per frame, a factor on its chance.
    emphasis: np.ndarray | float = 1.0
    #: Per frame, how many later frames its labels were worked out from.
    label_reach: np.ndarray | int = 0


class Demonstrations:
    """Frames are numbered through the main dataset and then the others. Only the main one has held-out frames."""

    def __init__(self, plan: Plan, parts: Sequence[WeightedDataset], seed: int) -> None:
        """A batch holds the policy's inputs, the action and the heads' targets."""
        self._plan, self.parts, self.store, self._seed = plan, parts, parts[0].store, seed
        self._agent = cast(Any, plan.agent)
        self._pipelines, self.action_space = plan.batch_pipelines, plan.spec.actions
        self._targets = {item.batch_key: item for item in (*map(Target, self._pipelines), *plan.layout.targets)}
        self._sources = [FilteredStore(part.store, self._pipelines | self._stand_in_pipelines()) for part in parts]
        self._offsets = np.cumsum([0, *(len(part.store) for part in parts)])
        self._starts = np.cumsum([0, *(episode.frames for part in parts for episode in part.store.manifest.episodes)])
        self.actions = self._column(ACTION)
        self.held_out = np.zeros(self._offsets[-1], bool)
        self.held_out[: len(self.store)] = validation_mask(
            self.store.manifest.episodes, self._agent.memory.validation_share
        )
        self._training, self.validation = self._split()
        self.training_frames = sum(map(len, self._training.values()))
        counts = self.class_rows(self._agent, self._training)
        self._sampler = BalancedSampler(list(self._training.values()), self.weights(), counts, seed)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="batches")
        self._ahead: dict[int, Future[Batch]] = {}

    @classmethod
    def check(cls, plan: Plan) -> None:
        """Refuse the options by which its batches cannot be drawn."""

    @classmethod
    def class_rows(cls, agent: Any, names: Collection[str]) -> list[int]:
        """How many rows of a batch each of these classes has."""
        return row_counts(agent.main_network.batch_size, [1.0] * len(names))

    def _column(self, name: str) -> np.ndarray:
        return np.concatenate([source.column(name) for source in self._sources])

    def _stand_in_pipelines(self) -> dict[str, Pipeline]:
        """Those of the fields that a batch may show in another's place."""
        return {}

    def _class_key(self) -> str | None:
        return self._plan.layout.command if self._plan.layout.is_branched else None

    def _classes(self) -> dict[str, np.ndarray]:
        """For each class that has frames, whether each frame is in it."""
        if not (key := self._class_key()):
            return {ALL: np.ones(len(self.held_out), bool)}
        column, classes = self._column(key), {}
        for index, name in enumerate(self._pipelines[key].output.names):
            if (members := column == index).any():
                classes[name] = members
            elif self._plan.layout.is_branched and not self._agent.main_network.initial_policy:
                raise InputError(
                    f"{self.store.folder} has no frame whose {key} is {name!r}, so that branch cannot be trained. "
                    "Record or convert more, or use a network without branches."
                )
        return classes

    def _reweigh(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The chances of one class's frames."""
        return weights

    def _split(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """By class, the frames to train on, and a fixed sample of those held out."""
        training, validation = {}, {}
        classes = self._classes()
        is_guard = np.zeros(len(self.held_out), bool)
        reach = self._plan.reach_steps + self.parts[0].label_reach
        is_guard[: len(self.store)] = guard_mask(self.store.manifest.episodes, self.held_out[: len(self.store)], reach)
        for name, members in classes.items():
            training[name] = np.flatnonzero(members & ~self.held_out & ~is_guard)
            if not len(training[name]):  # A rare class is better learnt than validated.
                self.held_out[members] = False
                training[name] = np.flatnonzero(members)
            validation[name] = np.random.default_rng(0).permutation(np.flatnonzero(members & self.held_out))
        return training, {name: found[: _VALIDATION_FRAMES // len(training)] for name, found in validation.items()}

    def weights(self) -> np.ndarray:
        """Each frame's chance within its class, up to a factor."""
        weights = np.concatenate([np.full(len(part.store), 1.0) * part.emphasis for part in self.parts])
        shares = np.array([part.weight or 0 for part in self.parts])
        for indices in self._training.values():
            own, owners = self._reweigh(indices, weights[indices]), self._owners(indices)
            totals = np.bincount(owners, own, len(self.parts))
            factors = np.divide(shares, totals, out=np.ones(len(shares)), where=totals > 0)
            weights[indices] = own * np.where(shares > 0, factors, factors[0])[owners]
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

    def sample(self, keys: Collection[str]) -> Batch:
        """These keys of a batch, for evenly spaced training frames."""
        frames = np.flatnonzero(~self.held_out)
        return self.read(frames[:: math.ceil(len(frames) / _SAMPLE_FRAMES)], keys=keys)

    def read(
        self, indices: np.ndarray, number: int | None = None, stand_ins: Mapping[str, np.ndarray] = {},
        keys: Collection[str] | None = None,
    ) -> Batch:  # fmt: skip
        """As recorded, or with a batch's `number`, augmented. `stand_ins` are `_frames`'s fields, by observation."""
        batch, augmentation = {}, self._agent.augmentation if number is not None else None
        for key in self._targets if keys is None else keys:
            target = self._targets[key]
            steps, mask = window(self._starts, indices, target.steps)
            fields = np.resize(stand_ins[target.field], steps.size) if target.field in stand_ins else None
            frames = self._frames(target.field, steps.ravel(), fields)
            if augmentation and self._pipelines[target.field].frame.is_colour_image:
                for part in frames.reshape(-1, len(indices), *frames.shape[2:]):  # A row's pictures change alike.
                    part[:] = augmentation.apply(part, np.random.default_rng([self._seed, number or 0, 1]))
            values = frames[0] if len(frames) == 1 else np.concatenate(list(frames), axis=-1)
            batch[key] = values.reshape(*steps.shape, *values.shape[1:]).swapaxes(0, steps.ndim - 1)
            if target.steps != 0:
                batch[key + MASK] = mask.T
        return batch

    def _make_batch(self, number: int) -> Batch:
        return self.read(self._sampler.indices(number), number)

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
            return np.apply_along_axis(
                lambda own: np.bincount(own - own.min()).argmax() + own.min(), 0, actions.astype(int)
            )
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


def predictor(spec: PolicySpec, layout: Layout, network: NetworkFunction) -> Callable[[Batch], np.ndarray]:
    """From a batch of frames to the actions, before the limits and the pedal rules. Action filters start afresh."""

    def predict(batch: Batch) -> np.ndarray:
        state, size = np.zeros((len(batch[ACTION]), spec.state_ends[-1]), np.float32), layout.state_size
        for mask in [batch[target.batch_key + MASK] for target in layout.past.values()][:1]:
            for step in range(mask.shape[1]):
                past = {name: batch[target.batch_key][:, step] for name, target in layout.past.items()}
                state[:, :size] = network(batch | past | {STATE_INPUT: state[:, :size]})[STATE_OUTPUT] * mask[:, [step]]
        return decide(spec, network, {name: batch[name] for name in spec.pipelines}, state)[0][len(spec.action_filters)]

    return predict


class Drives(Demonstrations):
    @classmethod
    def check(cls, plan: Plan) -> None:
        agent, layout = cast(CILAgentParameters, plan.agent), plan.layout
        memory, network, names = agent.memory, agent.main_network, layout.spaces[key := str(layout.command)].names
        if memory.num_classes != (count := len(names)):
            raise memory.error("num_classes", f"{key} has {count} classes ({', '.join(names)}). Use {count}.")
        for name in memory.class_weights:
            if name not in names:
                raise memory.error("class_weights", unknown_name(f"class of {key}", name, names))
        if memory.class_weights and 0 in (rows := cls.class_rows(agent, names)):
            raise memory.error(
                "class_weights", f"they leave {names[rows.index(0)]} no row of a batch. Raise its weight or batch_size."
            )
        if not memory.class_weights and (excess := network.batch_size % count):
            nearest = [size for size in (network.batch_size - excess, network.batch_size - excess + count) if size]
            raise network.error(
                "batch_size",
                f"{network.batch_size} does not divide among {count} classes. Use {' or '.join(map(str, nearest))}.",
            )
        if memory.steering_balance and "steer" not in plan.spec.actions.names:
            raise memory.error("steering_balance", "no action is called steer. Use 0.")
        predicts_speed = layout.has_users_parts or SpeedHeadParameters.default_block_name in layout.heads
        if agent.anti_stall and not (predicts_speed and has_pedals(plan.spec.actions)):
            raise agent.error("anti_stall", "the rule asks a speed head, and works both pedals. Add one, or use None.")
        if memory.side_camera_share:
            _check_side_cameras(agent, plan.pipelines, layout)
        if agent.view_augmentation:
            _check_views(agent, plan)

    def __init__(self, plan: Plan, parts: Sequence[WeightedDataset], seed: int) -> None:
        super().__init__(plan, parts, seed)
        self._spaces = {name: pipeline.output for name, pipeline in self._pipelines.items()}
        #: The turning radius and the bonnet's edge, if views are moved.
        self._vehicle: tuple[float, float] | None = None
        if (views := self._agent.view_augmentation) and views.probability:
            self._vehicle = self._find_vehicle()

    def _find_vehicle(self) -> tuple[float, float] | None:
        view, vehicle = self._spaces[CAMERA].view, declared_vehicle(self.store)
        if not (view and view.up_m):
            console.say(
                f"Note: no view is shifted or turned, as the recording's camera is unknown. {UNDECLARED_CAMERA}"
            )
            return None
        radius_m = turning_radius_m(self.store, vehicle)
        if not radius_m:
            console.say(f"Note: no view is shifted or turned, as the turning radius is unknown. {UNDECLARED_VEHICLE}")
            return None
        is_own = (own := self.store.fields[CAMERA].view) and own.locate(view)
        return radius_m, bonnet_from(self.store, vehicle) if is_own else math.inf

    @classmethod
    def class_rows(cls, agent: Any, names: Collection[str]) -> list[int]:
        return row_counts(agent.main_network.batch_size, [agent.memory.class_weights.get(name, 1.0) for name in names])

    def _class_key(self) -> str | None:
        return self._plan.layout.command

    def _stand_in_pipelines(self) -> dict[str, Pipeline]:
        return {name: self._plan.pipelines[name] for name in SIDE_CAMERAS if self._agent.memory.side_camera_share}

    def _reweigh(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        memory, names, actions = self._agent.memory, self.action_space.names, self.actions[indices]
        if "throttle" in names:
            weights[standing(self)[indices] & (actions[:, names.index("throttle")] == 0)] *= memory.waiting_frame_weight
        if memory.steering_balance:
            steering = actions[:, names.index("steer")]
            weights *= levelling_weights(steering, weights, _STEERING_EDGES, memory.steering_balance)
        return weights

    def _make_batch(self, number: int) -> Batch:
        batch = self._with_side_cameras(number)
        if views := self._agent.view_augmentation:
            random = np.random.default_rng([self._seed, number, 3])
            if self._vehicle:
                views.move_views(batch, self._spaces, *self._vehicle, random)
            views.mirror_views(batch, self._spaces, random)
        return batch

    def sample(self, keys: Collection[str]) -> Batch:
        batch = super().sample(keys)
        if self._vehicle:  # Moved paths spread far wider than recorded ones.
            views, radius_m = self._agent.view_augmentation, self._vehicle[0]
            drifts = views.draw_drifts(len(next(iter(batch.values()))), radius_m, np.random.default_rng(0))
            views.correct_labels(batch, self._spaces, radius_m, drifts)
        return batch

    def _with_side_cameras(self, number: int) -> Batch:
        memory, indices = self._agent.memory, self._sampler.indices(number)
        if not memory.side_camera_share:
            return self.read(indices, number)
        chances = [1 - memory.side_camera_share, *[memory.side_camera_share / 2] * 2]
        cameras = np.random.default_rng([self._seed, number, 2]).choice(
            [CAMERA, *SIDE_CAMERAS], len(indices), p=chances
        )
        batch = self.read(indices, number, {CAMERA: cameras})
        steering = batch[ACTION][:, self.action_space.names.index("steer")]
        ways = np.array([SIDE_CAMERAS.get(camera, 0) for camera in cameras.tolist()])
        steering[:] = (steering + ways * memory.side_camera_steering).clip(-1, 1)
        return batch


def standing(data: Demonstrations) -> np.ndarray:
    """Per frame, whether the car stands. Never, in a dataset without speeds."""
    return np.concatenate([_speeds_mps(part.store) < STANDING_SPEED_MPS for part in data.parts])


def top_speed_mps(data: Demonstrations) -> float | None:
    speeds = np.concatenate([_speeds_mps(part.store) for part in data.parts])
    return round(float(speeds[known].max()), 1) if (known := np.isfinite(speeds)).any() else None


def _speeds_mps(store: Store) -> np.ndarray:
    speeds = named_column(store, MEASUREMENTS, SPEED)
    return np.full(len(store), np.nan) if speeds is None else np.abs(speeds)


def _check_views(agent: CILAgentParameters, plan: Plan) -> None:
    def refuse(reason: str) -> InputError:
        return agent.error("view_augmentation", f"{reason}. Use None.")

    spaces = {name: pipeline.output for name, pipeline in plan.batch_pipelines.items()}
    if [name for name, space in spaces.items() if space.kind == "image"] != [CAMERA]:
        raise refuse(f"it changes {CAMERA}, which must be the only picture that the network takes or predicts")
    if not spaces[CAMERA].is_colour_image or spaces[CAMERA].dtype != "uint8":
        raise refuse(f"it changes single colour pictures, and the filters give {spaces[CAMERA]}")
    if "steer" not in plan.spec.actions.names:
        raise refuse("no action is called steer")
    for target in plan.layout.targets:
        if (target.steps != 0 and target.batch_key != CHUNK_OF_ONE) or target.field in (POSE, EXECUTED_ACTION):
            raise refuse(
                f"it corrects the action, the path and the target point of one step, and not {target.batch_key}"
            )


def _check_side_cameras(agent: CILAgentParameters, pipelines: dict[str, Pipeline], layout: Layout) -> None:
    def refuse(reason: str) -> InputError:
        return agent.memory.error("side_camera_share", reason)

    if [name for name, space in layout.inputs.items() if space.kind == "image"] != [CAMERA]:
        raise refuse(f"side cameras stand in for {CAMERA}, which must be the network's only image. Use 0.")
    if any(target.batch_key != ACTION for target in layout.targets if target.field in (ACTION, ROUTE_AHEAD)):
        raise refuse("their steering is corrected for one step, and a head learns from others, or from a path. Use 0.")
    forward = pipelines[CAMERA]
    for name in SIDE_CAMERAS:
        if name not in pipelines:
            raise refuse(f"there is no {name}. Add it to env_params.cameras, if the preset has them, or use 0.")
        if (pipelines[name].frame.shape, pipelines[name].lags) != (forward.frame.shape, forward.lags):
            raise refuse(f"the filters of {name} give {pipelines[name].output}, not {forward.output}. Remove them.")
