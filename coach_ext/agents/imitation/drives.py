"""Demonstrations of driving, which are balanced by command and steering, and may show side cameras or moved views."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.agents.imitation.demonstrations import SIDE_CAMERA_STREAM, VIEW_STREAM, Demonstrations, WeightedDataset
from coach_ext.core import console
from coach_ext.core.driving_spaces import (
    ACTION,
    ALL_COMMANDS_SPACE,
    CAMERA,
    CHANGE_LEFT,
    COMMAND,
    COMMAND_SPACE,
    EXECUTED_ACTION,
    MEASUREMENTS,
    POSE,
    ROUTE_AHEAD,
    SIDE_CAMERAS,
    SPEED,
    STANDING_SPEED_MPS,
    TARGET_POINT,
    TARGET_SPEED,
)
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.spaces import Batch
from coach_ext.data.dataset import Store
from coach_ext.data.sampling import levelling_weights, row_counts
from coach_ext.data.track import UNDECLARED_VEHICLE, bonnet_from, declared_vehicle, named_column, turning_radius_m
from coach_ext.filters.action import has_pedals
from coach_ext.filters.pipeline import Pipeline
from coach_ext.filters.reprojection import UNDECLARED_CAMERA
from coach_ext.filters.view_augmentation import CHUNK_OF_ONE
from coach_ext.networks.heads.regression import SpeedHeadParameters
from coach_ext.parameters.agent import CILAgentParameters, CloningParameters

#: `steering_balance` evens out the ranges of steering between these edges.
_STEERING_EDGES = (-0.2, -0.05, 0.05, 0.2)
#: A car cruises if it steers less than this, and its speed is this near to the target speed.
_STRAIGHT_STEERING = 0.05
_KEPT_SPEED_MPS = 0.5


class _VehicleGeometry(NamedTuple):
    """What must be known of the recorded vehicle to move its views."""

    turning_radius_m: float
    #: Where the bonnet begins on the image plane. It is infinite if none is seen.
    bonnet_from: float


class Drives(Demonstrations):
    """Demonstrations whose classes are the commands, whether the network has branches or not."""

    _parameters: CILAgentParameters

    @classmethod
    def check(cls, plan: Plan) -> None:
        parameters = cast(CILAgentParameters, plan.agent)
        _check_classes(parameters, plan)
        if parameters.memory.steering_balance and "steer" not in plan.spec.actions.names:
            raise parameters.memory.error("steering_balance", "no action is called steer. Use 0.")
        has_target_speed = any(target.field == TARGET_SPEED for target in plan.layout.targets)
        if parameters.memory.cruising_frame_weight != 1 and not has_target_speed:
            reason = f"cruising is told by the label {TARGET_SPEED}, which no head learns. Use a path head, or 1."
            raise parameters.memory.error("cruising_frame_weight", reason)
        if parameters.anti_stall:
            _check_anti_stall(parameters, plan)
        if parameters.memory.side_camera_share:
            _check_side_cameras(parameters, plan)
        if parameters.view_augmentation:
            _check_views(parameters, plan)

    def __init__(self, plan: Plan, parts: Sequence[WeightedDataset], seed: int) -> None:
        super().__init__(plan, parts, seed)
        self._spaces = {name: pipeline.output for name, pipeline in self._pipelines.items()}
        #: It is None unless views are shifted and turned.
        self._vehicle: _VehicleGeometry | None = None
        views = self._parameters.view_augmentation
        if views and views.probability:
            self._vehicle = self._find_vehicle()

    def _find_vehicle(self) -> _VehicleGeometry | None:
        """Return the vehicle's geometry, or say why views cannot be moved and return None."""
        view = self._spaces[CAMERA].view
        vehicle = declared_vehicle(self.store)
        if not (view and view.up_m):
            console.say(
                f"Note: no view is shifted or turned, as the recording's camera is unknown. {UNDECLARED_CAMERA}"
            )
            return None
        radius_m = turning_radius_m(self.store, vehicle)
        if not radius_m:
            console.say(f"Note: no view is shifted or turned, as the turning radius is unknown. {UNDECLARED_VEHICLE}")
            return None
        # The bonnet's place is known only in the recorded picture, and so in a crop of that.
        recorded_view = self.store.fields[CAMERA].view
        if recorded_view and recorded_view.locate(view):
            return _VehicleGeometry(radius_m, bonnet_from(self.store, vehicle))
        return _VehicleGeometry(radius_m, math.inf)

    @classmethod
    def class_rows(cls, parameters: CloningParameters, names: Collection[str]) -> list[int]:
        class_weights = cast(CILAgentParameters, parameters).memory.class_weights
        return row_counts(parameters.main_network.batch_size, [class_weights.get(name, 1.0) for name in names])

    def _class_key(self) -> str | None:
        return self._plan.layout.command

    def _classes(self) -> dict[str, np.ndarray]:
        """Leave out the changes of lane that nothing announces to the network, as they would teach it to swerve."""
        classes = super()._classes()
        has_four_commands = self._class_key() == COMMAND and self._pipelines[COMMAND].output == COMMAND_SPACE
        if not has_four_commands or TARGET_POINT in self._plan.layout.inputs:
            return classes
        changes_lane = np.concatenate([_changes_lane(part.store) for part in self.parts])
        remaining = {name: is_member & ~changes_lane for name, is_member in classes.items()}
        if not changes_lane.any() or not all(is_member.any() for is_member in remaining.values()):
            return classes
        console.say(
            f"Note: {changes_lane.sum():,} frames of changes of lane are not trained on, as the network has neither a "
            "command nor a target point for them."
        )
        return remaining

    def _stand_in_pipelines(self) -> dict[str, Pipeline]:
        if not self._parameters.memory.side_camera_share:
            return {}
        return {name: self._plan.pipelines[name] for name in SIDE_CAMERAS}

    def _reweigh(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the chances of one class's frames, with waiting and cruising thinned out and steering balanced."""
        memory = self._parameters.memory
        names = self.action_space.names
        actions = self.actions[indices]
        if "throttle" in names:
            throttle = actions[:, names.index("throttle")]
            is_waiting = standing(self)[indices] & (throttle == 0)
            weights[is_waiting] *= memory.waiting_frame_weight
        if memory.cruising_frame_weight != 1:
            weights[self._cruising()[indices]] *= memory.cruising_frame_weight
        if memory.steering_balance:
            steering = actions[:, names.index("steer")]
            weights *= levelling_weights(steering, weights, _STEERING_EDGES, memory.steering_balance)
        return weights

    def _cruising(self) -> np.ndarray:
        """Return, per frame, whether the car drives straight on at the speed that is wanted."""
        is_straight = np.abs(self.actions[:, self.action_space.names.index("steer")]) < _STRAIGHT_STEERING
        keeps_speed = np.concatenate([_keeps_speed(part.store) for part in self.parts])
        return np.asarray(is_straight & keeps_speed & ~standing(self))

    def _make_batch(self, number: int) -> Batch:
        indices = self._sampler.indices(number)
        if self._parameters.memory.side_camera_share:
            batch = self._read_with_side_cameras(indices, number)
        else:
            batch = self.read(indices, number)
        views = self._parameters.view_augmentation
        if views:
            random = np.random.default_rng([self._seed, number, VIEW_STREAM])
            if self._vehicle:
                views.move_views(batch, self._spaces, self._vehicle.turning_radius_m, self._vehicle.bonnet_from, random)
            views.mirror_views(batch, self._spaces, random)
        return batch

    def _read_with_side_cameras(self, indices: np.ndarray, number: int) -> Batch:
        """Return a batch in which some rows show a side camera as the forward one, and steer back to the middle."""
        memory = self._parameters.memory
        share = memory.side_camera_share
        random = np.random.default_rng([self._seed, number, SIDE_CAMERA_STREAM])
        cameras = random.choice([CAMERA, *SIDE_CAMERAS], len(indices), p=[1 - share, share / 2, share / 2])
        batch = self.read(indices, number, stand_ins={CAMERA: cameras})

        directions = np.array([SIDE_CAMERAS.get(camera, 0) for camera in cameras.tolist()])
        steering = batch[ACTION][:, self.action_space.names.index("steer")]
        steering[:] = (steering + directions * memory.side_camera_steering).clip(-1, 1)
        return batch

    def sample(self, keys: Collection[str]) -> Batch:
        """Return the sample with the labels of moved views, since moved paths spread far wider than recorded ones."""
        batch = super().sample(keys)
        views = self._parameters.view_augmentation
        if views and self._vehicle:
            radius_m = self._vehicle.turning_radius_m
            rows = len(next(iter(batch.values())))
            drifts = views.draw_drifts(rows, radius_m, np.random.default_rng(0))
            views.correct_labels(batch, self._spaces, radius_m, drifts)
        return batch


def _changes_lane(store: Store) -> np.ndarray:
    """Return, per frame, whether its recorded command is to change lanes."""
    if store.fields.get(COMMAND) != ALL_COMMANDS_SPACE:
        return np.zeros(len(store), bool)
    return store.column(COMMAND) >= CHANGE_LEFT


def _keeps_speed(store: Store) -> np.ndarray:
    """Return, per frame, whether the speed is near the target speed. Without that label, it never is."""
    if TARGET_SPEED not in store.fields:
        return np.zeros(len(store), bool)
    return np.abs(store.column(TARGET_SPEED)[:, 0] - _speeds_mps(store)) < _KEPT_SPEED_MPS


def standing(data: Demonstrations) -> np.ndarray:
    """Return, per frame, whether the car stands. In a dataset without speeds, it never does."""
    return np.concatenate([_speeds_mps(part.store) < STANDING_SPEED_MPS for part in data.parts])


def top_speed_mps(data: Demonstrations) -> float | None:
    """Return the highest recorded speed, or None if no dataset has speeds."""
    speeds = np.concatenate([_speeds_mps(part.store) for part in data.parts])
    known_speeds = speeds[np.isfinite(speeds)]
    if not len(known_speeds):
        return None
    return round(float(known_speeds.max()), 1)


def _speeds_mps(store: Store) -> np.ndarray:
    """Return each frame's speed without its sign. All are NaN in a dataset without speeds."""
    speeds = named_column(store, MEASUREMENTS, SPEED)
    return np.full(len(store), np.nan) if speeds is None else np.abs(speeds)


def _check_classes(parameters: CILAgentParameters, plan: Plan) -> None:
    """Refuse classes that are not the command's, and a batch that cannot be divided among them."""
    memory = parameters.memory
    key = str(plan.layout.command)
    names = plan.layout.spaces[key].names
    count = len(names)
    if memory.num_classes != count:
        raise memory.error("num_classes", f"{key} has {count} classes ({', '.join(names)}). Use {count}.")
    for name in memory.class_weights:
        if name not in names:
            raise memory.error("class_weights", unknown_name(f"class of {key}", name, names))
    if memory.class_weights:
        _check_each_class_has_rows(parameters, names)
    else:
        _check_batch_divides_evenly(parameters, count)


def _check_each_class_has_rows(parameters: CILAgentParameters, names: Sequence[str]) -> None:
    for name, rows in zip(names, Drives.class_rows(parameters, names), strict=True):
        if not rows:
            raise parameters.memory.error(
                "class_weights", f"they leave {name} no row of a batch. Raise its weight or batch_size."
            )


def _check_batch_divides_evenly(parameters: CILAgentParameters, class_count: int) -> None:
    network = parameters.main_network
    excess = network.batch_size % class_count
    if not excess:
        return
    smaller = network.batch_size - excess
    larger = smaller + class_count
    sizes = f"{smaller} or {larger}" if smaller else f"{larger}"
    raise network.error("batch_size", f"{network.batch_size} does not divide among {class_count} classes. Use {sizes}.")


def _check_anti_stall(parameters: CILAgentParameters, plan: Plan) -> None:
    layout = plan.layout
    may_predict_speed = layout.has_users_parts or SpeedHeadParameters.default_block_name in layout.heads
    if not (may_predict_speed and has_pedals(plan.spec.actions)):
        raise parameters.error("anti_stall", "the rule asks a speed head, and works both pedals. Add one, or use None.")


def _check_side_cameras(parameters: CILAgentParameters, plan: Plan) -> None:
    def refusal(reason: str) -> InputError:
        return parameters.memory.error("side_camera_share", reason)

    images = [name for name, space in plan.layout.inputs.items() if space.kind == "image"]
    if images != [CAMERA]:
        raise refusal(f"side cameras stand in for {CAMERA}, which must be the network's only image. Use 0.")
    steering_targets = [target for target in plan.layout.targets if target.field in (ACTION, ROUTE_AHEAD)]
    if any(target.batch_key != ACTION for target in steering_targets):
        raise refusal("their steering is corrected for one step, and a head learns from others, or from a path. Use 0.")
    forward = plan.pipelines[CAMERA]
    for name in SIDE_CAMERAS:
        if name not in plan.pipelines:
            raise refusal(f"there is no {name}. Add it to env_params.cameras, if the preset has them, or use 0.")
        side = plan.pipelines[name]
        if side.frame.shape != forward.frame.shape or side.lags != forward.lags:
            raise refusal(f"the filters of {name} give {side.output}, not {forward.output}. Remove them.")


def _check_views(parameters: CILAgentParameters, plan: Plan) -> None:
    def refusal(reason: str) -> InputError:
        return parameters.error("view_augmentation", f"{reason}. Use None.")

    spaces = {name: pipeline.output for name, pipeline in plan.batch_pipelines.items()}
    images = [name for name, space in spaces.items() if space.kind == "image"]
    if images != [CAMERA]:
        raise refusal(f"it changes {CAMERA}, which must be the only picture that the network takes or predicts")
    if not spaces[CAMERA].is_colour_image or spaces[CAMERA].dtype != "uint8":
        raise refusal(f"it changes single colour pictures, and the filters give {spaces[CAMERA]}")
    if "steer" not in plan.spec.actions.names:
        raise refusal("no action is called steer")
    for target in plan.layout.targets:
        has_other_steps = target.steps != 0 and target.batch_key != CHUNK_OF_ONE
        if has_other_steps or target.field in (POSE, EXECUTED_ACTION):
            raise refusal(
                f"it corrects the action, the path and the target point of one step, and not {target.batch_key}"
            )
