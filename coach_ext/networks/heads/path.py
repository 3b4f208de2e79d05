"""A path and a wanted speed, as in TransFuser++ (Jaeger et al., 2023), and the controller that follows them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field

import numpy as np

from coach_ext.core.annotations import NonNegative, Positive
from coach_ext.core.driving_spaces import (
    ACTION,
    ACTION_SPACE,
    MEASUREMENTS,
    ROUTE_AHEAD,
    ROUTE_SPACING_M,
    SPEED,
    TARGET_SPEED,
)
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.sampling import Target
from coach_ext.filters.action import ActionFilter
from coach_ext.networks.framework import Tensor, ops
from coach_ext.networks.heads.base import Head, Loss, Spaces, Tensors

PATH, WANTED_SPEED = "path", "wanted_speed"
_OBSTACLE, _CLEAR_M = "predicted_obstacle_distance", 6.0
_STEPS_PER_S, _CREEP_STEPS, _CREEP_MPS, _STANDING_MPS = 10, 30, 4.0, 0.3


class PathFollower(ActionFilter):
    """Steers by pure pursuit of the prediction "path", and works the pedals towards the prediction "wanted_speed".

    The defaults suit the benchmark's car.

    Args:
        look_ahead_m: How far along the path a standing car aims.
        look_ahead_s: A moving car aims farther by the distance that it covers in this time.
        full_lock_curvature_per_m: One over the radius that the car drives at a steering of 1.
        stopping_speed_mps: A wanted speed below this is a full brake.
        idle_throttle: The throttle that holds a speed is this, plus `throttle_per_mps` times that speed.
        throttle_per_mps: See `idle_throttle`.
        throttle_gain: The throttle that is added for each m/s that the car is too slow.
        brake_gain: The brake for each m/s that it is too fast, beyond `coasting_mps`.
        coasting_mps: See `brake_gain`.
        most_throttle: The limit of the throttle.
        creep_after_s: A car that has stood for this long drives on for 3 s, as TransFuser's does, in case it has taken
            something for a red light. It waits while an auxiliary head sees an obstacle within 6 m. The policy then has
            a state, and must be called ten times a second. None never creeps.
    """

    _: KW_ONLY
    look_ahead_m: Positive = 3.0
    look_ahead_s: NonNegative = 0.3
    full_lock_curvature_per_m: Positive = 0.329
    stopping_speed_mps: NonNegative = 0.8
    idle_throttle: NonNegative = 0.2
    throttle_per_mps: NonNegative = 0.058
    throttle_gain: NonNegative = 0.3
    brake_gain: NonNegative = 0.4
    coasting_mps: NonNegative = 1.25
    most_throttle: Positive = 0.85
    creep_after_s: Positive | None = None

    def state_size(self, spaces: Mapping[str, Space]) -> int:
        return int(self.creep_after_s is not None)

    def _trial_states(self) -> Sequence[float]:
        if self.creep_after_s is None:
            return ()
        patience = round(self.creep_after_s * _STEPS_PER_S)
        return patience - 1, patience, patience + _CREEP_STEPS

    def _creeping(self, values: Batch, speed: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The wanted speed, and the next count of the steps since the car came to a stand."""
        patience = round((self.creep_after_s or 0) * _STEPS_PER_S)
        is_due = np.where(steps < patience + _CREEP_STEPS, steps - patience, -1) >= 0
        is_clear = values.get(_OBSTACLE, 0 * speed + _CLEAR_M + 1) > _CLEAR_M
        least_mps = np.where(is_due, np.where(is_clear, _CREEP_MPS, 0), 0)
        is_counted = np.where(steps < patience, np.where(speed < _STANDING_MPS, 1, 0), np.where(is_due, 1, 0))
        return np.maximum(values[WANTED_SPEED], least_mps), is_counted * (steps + 1)

    def observations(self) -> Sequence[str]:
        return (MEASUREMENTS,)

    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        path, wanted = values[PATH], values[WANTED_SPEED]
        speed = values[MEASUREMENTS][:, [spaces[MEASUREMENTS].names.index(SPEED)]]
        if self.creep_after_s:
            wanted, state = self._creeping(values, speed, state)
        places = np.arange(1, path.shape[1] + 1, dtype=np.float32)
        aim = np.clip((self.look_ahead_m + self.look_ahead_s * speed) / ROUTE_SPACING_M, 1, len(places))
        shares = np.maximum(1 - np.abs(aim - places), 0)  # Of the two points between which the aim lies.
        point = np.sum(path * shares[..., None], axis=1)
        ahead, right = point[:, :1], point[:, 1:]
        curvature = 2 * right / np.maximum(ahead * ahead + right * right, 1e-3)
        steer = np.where(ahead < 0, np.sign(right), np.clip(curvature / self.full_lock_curvature_per_m, -1, 1))
        holding, stops = self.idle_throttle + self.throttle_per_mps * wanted, wanted < self.stopping_speed_mps
        throttle = np.clip(holding + self.throttle_gain * (wanted - speed), 0, self.most_throttle)
        brake = np.where(throttle > 0, 0, np.clip(self.brake_gain * (speed - wanted - self.coasting_mps), 0, 1))
        return np.concatenate([steer, np.where(stops, 0, throttle), np.where(stops, 1, brake)], axis=1), state


class PathHeadParameters(Head):
    """Predicts the labels "route_ahead" and "target_speed", which a `PathFollower` turns into the controls.

    The speed is classified, with its probability shared between the two nearest of `speeds_mps`. The expected speed is
    taken, or 0 if that alone is more likely than not. The saved policy gives "path", in metres ahead and to the right,
    and "wanted_speed". Its default scheme is Dense(256) twice, and it has the fields of `Head`, and these.

    Args:
        loss: That of the path's errors, in units of each number's deviation in the dataset. It is a mean over them.
        halving_m: A point's weight in that mean halves over this distance. The follower aims at the nearest points,
            and the far ones are the hardest to predict. None weighs all alike.
        ahead_weight: The weight of a point's distance ahead, next to 1 for its distance to the right.
        speeds_mps: The classes of the speed, rising from 0.
        speed_weight: The factor on the speed's cross-entropy.
        follower: The controller.
    """

    default_units = (256, 256)
    default_block_name = "path head"

    _: KW_ONLY
    loss: Loss = "l1"
    halving_m: Positive | None = None
    ahead_weight: NonNegative = 1.0
    speeds_mps: Sequence[NonNegative] = (0.0, 1.5, 3.0, 4.5, 6.0, 7.5)
    speed_weight: NonNegative = 1.0
    follower: PathFollower = field(default_factory=PathFollower)

    def check(self) -> None:
        if len(self.speeds_mps) < 2 or self.speeds_mps[0] or (np.diff(self.speeds_mps) <= 0).any():
            raise self.error("speeds_mps", "they must rise from 0. Use such a list as [0, 2, 5, 8].")

    def targets(self) -> dict[str, Target]:
        return {PATH: Target(ROUTE_AHEAD, normalised=True), TARGET_SPEED: Target(TARGET_SPEED)}

    def output_size(self, spaces: Spaces) -> int:
        if spaces[ACTION].names != ACTION_SPACE.names or SPEED not in getattr(spaces.get(MEASUREMENTS), "names", ()):
            raise self.error("", f"its follower needs {SPEED}, and gives steer, throttle and brake. Use another head.")
        return len(self.speeds_mps) + 2 * spaces[ROUTE_AHEAD].shape[0]

    def _split(self, outputs: Tensor, spaces: Spaces) -> tuple[Tensor, Tensor]:
        count = len(self.speeds_mps)
        return outputs[:, :count], ops.reshape(outputs[:, count:], (-1, *spaces[ROUTE_AHEAD].shape))

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        (logits, path), speeds = self._split(outputs, spaces), np.array(self.speeds_mps, np.float32)
        passed = ops.clip((targets[TARGET_SPEED] - speeds[:-1]) / np.diff(speeds), 0, 1)  # Of each gap.
        shares = ops.pad(passed, [(0, 0), (1, 0)], constant_values=1) - ops.pad(passed, [(0, 0), (0, 1)])
        cross_entropy = -ops.sum(shares * ops.log_softmax(logits), axis=1)
        along_m = ROUTE_SPACING_M * np.arange(spaces[ROUTE_AHEAD].shape[0])
        weights = np.outer(0.5 ** (along_m / (self.halving_m or np.inf)), [self.ahead_weight, 1]).astype(np.float32)
        return (
            ops.mean(self.penalty(path - targets[PATH]) * (weights / weights.mean()), (1, 2))
            + self.speed_weight * cross_entropy
        )

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        logits, path = self._split(outputs, spaces)
        chances = ops.softmax(logits)
        expected = ops.sum(chances * np.array(self.speeds_mps, np.float32), axis=1, keepdims=True)
        return {PATH: path, WANTED_SPEED: expected * ops.cast(chances[:, :1] <= 0.5, "float32")}

    def action_filters(self) -> Sequence[ActionFilter]:
        return [self.follower]
