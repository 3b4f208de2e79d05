"""A path and a wanted speed, as in TransFuser++ (Jaeger et al., 2023), and the controller that follows them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from coach_ext.core.annotations import NonNegative, Positive, Share
from coach_ext.core.cars import CARS, CarName, Tuning
from coach_ext.core.driving_spaces import (
    ACTION,
    ACTION_SPACE,
    MEASUREMENTS,
    PATH,
    ROUTE_AHEAD,
    ROUTE_POINTS,
    ROUTE_SPACING_M,
    SPEED,
    TARGET_SPEED,
    WANTED_SPEED,
    WAYPOINT_COUNT,
    WAYPOINT_INTERVAL_S,
)
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.internal import internal
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.sampling import Target
from coach_ext.filters.action import ActionFilter
from coach_ext.networks.framework import Tensor, ops
from coach_ext.networks.heads.base import Head, Loss, Spaces, Tensors

_OBSTACLE_DISTANCE = "predicted_obstacle_distance"
#: A car creeps only if no obstacle is nearer than this.
_CLEAR_M = 6.0
_STEPS_PER_S = 10
_CREEP_STEPS = 30
_CREEP_MPS = 4.0
#: A slower car counts as standing.
_STANDING_MPS = 0.3
#: This keeps the curvature finite where the aim lies on the car itself.
_LEAST_SQUARED_DISTANCE_M2 = 1e-3
#: The speed between these two waypoints is the one to aim for.
_PACING_WAYPOINTS = (2, 4)
_STRAIGHT_ON_M = 0.1
_MUSTANG_TUNING = CARS["mustang"].tuning


class PathFollower(ActionFilter):
    """Steers by pure pursuit of the prediction "path", and works the pedals towards the prediction "wanted_speed".

    What is left at None is tuned for whichever car the protocol prescribes.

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
    look_ahead_m: Positive | None = None
    look_ahead_s: NonNegative | None = None
    full_lock_curvature_per_m: Positive | None = None
    stopping_speed_mps: NonNegative = 0.8
    idle_throttle: NonNegative | None = None
    throttle_per_mps: NonNegative | None = None
    throttle_gain: NonNegative | None = None
    brake_gain: NonNegative | None = None
    coasting_mps: NonNegative | None = None
    most_throttle: Positive | None = None
    creep_after_s: Positive | None = None

    def _over(self, usual: Tuning) -> Tuning:
        """Return a tuning with this follower's own constants in the place of the usual ones."""
        own = {name: getattr(self, name) for name in Tuning._fields}
        return usual._replace(**{name: value for name, value in own.items() if value is not None})

    @internal
    def retuned(self, tuning: Tuning) -> Self:
        # A policy of an earlier release holds all of the Mustang's constants, although nobody has chosen them.
        is_unchosen = tuple(getattr(self, name) for name in Tuning._fields) == _MUSTANG_TUNING
        return replace(self, **(tuning if is_unchosen else self._over(tuning))._asdict())

    def observations(self) -> Sequence[str]:
        return (MEASUREMENTS,)

    def state_size(self, spaces: Mapping[str, Space]) -> int:
        # The state counts the steps since the car came to a stand.
        return 0 if self.creep_after_s is None else 1

    @property
    def _patience_steps(self) -> int:
        """How many steps the car stands before it creeps."""
        return round((self.creep_after_s or 0) * _STEPS_PER_S)

    def _trial_states(self) -> Sequence[float]:
        if self.creep_after_s is None:
            return ()
        patience = self._patience_steps
        return patience - 1, patience, patience + _CREEP_STEPS

    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        path = values[PATH]
        wanted_mps = values[WANTED_SPEED]
        speed_column = spaces[MEASUREMENTS].names.index(SPEED)
        speed_mps = values[MEASUREMENTS][:, [speed_column]]
        if self.creep_after_s:
            wanted_mps, state = self._creep(values, speed_mps, state)
        tuning = self._over(_MUSTANG_TUNING)
        steer = _steer_towards(tuning, _aim_point(tuning, path, speed_mps))
        return self._controls(tuning, steer, speed_mps, wanted_mps), state

    def follow(self, path: ArrayLike, wanted_speed: ArrayLike, speed: ArrayLike, *, car: CarName = "mkz") -> np.ndarray:
        """Return (cars, 3) of steer, throttle and brake, for use in code of your own. It never creeps.

        Args:
            path: (cars, points, 2), as the label "route_ahead" has them. For one car, leave the first axis out here and
                in the other arguments, and the result has none.
            wanted_speed: For each car, the speed to aim for, in m/s.
            speed: For each car, its present speed, in m/s.
            car: "mkz", which is the Leaderboard's, or "mustang", which is that of CoRL2017 and NoCrash.
        """
        points = _checked_points(path, "path")
        rows = points.reshape(-1, *points.shape[-2:])
        tuning = self._tuning_of(car)
        speed_mps = _column(speed, len(rows), "speed")
        steer = _steer_towards(tuning, _aim_point(tuning, rows, speed_mps))
        controls = self._controls(tuning, steer, speed_mps, _column(wanted_speed, len(rows), "wanted_speed"))
        return controls.reshape(*points.shape[:-2], 3).astype(np.float32)

    def follow_waypoints(
        self, waypoints: ArrayLike, speed: ArrayLike, *, path: ArrayLike | None = None, car: CarName = "mkz"
    ) -> np.ndarray:
        """Return the controls as `follow` does, for waypoints whose spacing gives the speed.

        Args:
            waypoints: (cars, 8, 2), as the label "waypoints" has them.
            speed: For each car, its present speed, in m/s.
            path: What it steers by. None takes the waypoints, which say little of the way while the car is slow.
            car: As `follow` takes it.
        """
        points = _checked_points(waypoints, "waypoints")
        if points.shape[-2] != WAYPOINT_COUNT:
            raise InputError(f"There are {points.shape[-2]} waypoints for each car. Give {WAYPOINT_COUNT}.")
        first, last = _PACING_WAYPOINTS
        stride_m = np.linalg.norm(points[..., last, :] - points[..., first, :], axis=-1)
        wanted_mps = stride_m / ((last - first) * WAYPOINT_INTERVAL_S)
        return self.follow(_evenly_spaced(points) if path is None else path, wanted_mps, speed, car=car)

    def _tuning_of(self, car: CarName) -> Tuning:
        if self.creep_after_s:
            raise self.error("creep_after_s", "creeping needs the state of a saved policy. Leave it out.")
        if car not in CARS:
            raise InputError(unknown_name("car", car, CARS))
        return self._over(CARS[car].tuning)

    def _controls(self, tuning: Tuning, steer: np.ndarray, speed_mps: np.ndarray, wanted_mps: np.ndarray) -> np.ndarray:
        throttle, brake = _pedals(tuning, speed_mps, wanted_mps)
        stops = wanted_mps < self.stopping_speed_mps
        return np.concatenate([steer, np.where(stops, 0, throttle), np.where(stops, 1, brake)], axis=1)

    def _creep(self, values: Batch, speed_mps: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the wanted speed, which is raised while the car creeps, and the next count of `steps`.

        The count rises while the car stands, and on through the creep. It returns to 0 if the car drives off by itself
        before the creep, and when the creep is over.
        """
        patience = self._patience_steps
        steps_into_creep = np.where(steps < patience + _CREEP_STEPS, steps - patience, -1)
        is_creeping = steps_into_creep >= 0
        far_away_m = 0 * speed_mps + _CLEAR_M + 1  # Without a head that sees obstacles, the way counts as clear.
        is_clear = values.get(_OBSTACLE_DISTANCE, far_away_m) > _CLEAR_M
        creep_mps = np.where(is_clear, _CREEP_MPS, 0)
        least_mps = np.where(is_creeping, creep_mps, 0)

        is_waiting = steps < patience
        one_if_standing = np.where(speed_mps < _STANDING_MPS, 1, 0)
        one_if_creeping = np.where(is_creeping, 1, 0)
        keeps_counting = np.where(is_waiting, one_if_standing, one_if_creeping)
        return np.maximum(values[WANTED_SPEED], least_mps), keeps_counting * (steps + 1)


def _checked_points(values: ArrayLike, name: str) -> np.ndarray:
    points = np.asarray(values, np.float32)
    if points.ndim not in (2, 3) or points.shape[-1] != 2 or not points.size:
        raise InputError(f"`{name}` has the shape {points.shape}. Give (cars, points, 2), or (points, 2) for one car.")
    return points


def _column(values: ArrayLike, rows: int, name: str) -> np.ndarray:
    column = np.asarray(values, np.float32).reshape(-1, 1)
    if len(column) != rows:
        raise InputError(f"`{name}` has {len(column)} numbers. Give one for each of the {rows} cars.")
    return column


def _evenly_spaced(waypoints: np.ndarray) -> np.ndarray:
    """Return the path that leads from the car through waypoints, and then on in the direction of their last metres."""
    wanted_m = ROUTE_SPACING_M * np.arange(1, ROUTE_POINTS + 1)
    paths = []
    for points in waypoints.reshape(-1, *waypoints.shape[-2:]):
        # The car is taken to be beside its path's beginning. Waypoints that stand still then lead straight on.
        start = np.array([0.0, points[0, 1]])
        onward = points[-1] - points[len(points) // 2] + (_STRAIGHT_ON_M, 0)
        far = points[-1] + onward * wanted_m[-1] / np.linalg.norm(onward)
        line = np.vstack([start, points, far])
        along_m = np.cumsum([0, *np.linalg.norm(np.diff(line, axis=0), axis=1)])
        paths.append(np.column_stack([np.interp(wanted_m, along_m, column) for column in line.T]))
    return np.reshape(paths, (*waypoints.shape[:-2], ROUTE_POINTS, 2))


def _aim_point(tuning: Tuning, path: np.ndarray, speed_mps: np.ndarray) -> np.ndarray:
    """Return (rows, 2): the point at the look-ahead distance along the path, in metres ahead and to the right."""
    point_numbers = np.arange(1, path.shape[1] + 1, dtype=np.float32)
    look_ahead_m = tuning.look_ahead_m + tuning.look_ahead_s * speed_mps
    aim_number = np.clip(look_ahead_m / ROUTE_SPACING_M, 1, len(point_numbers))
    # Only the two points between which the aim lies get a share.
    shares = np.maximum(1 - np.abs(aim_number - point_numbers), 0)
    return np.sum(path * shares[..., None], axis=1)


def _steer_towards(tuning: Tuning, point: np.ndarray) -> np.ndarray:
    """Return (rows, 1): the steering of the arc through the point, or full lock if the point is behind the car."""
    ahead = point[:, :1]
    right = point[:, 1:]
    curvature = 2 * right / np.maximum(ahead * ahead + right * right, _LEAST_SQUARED_DISTANCE_M2)
    return np.where(ahead < 0, np.sign(right), np.clip(curvature / tuning.full_lock_curvature_per_m, -1, 1))


def _pedals(tuning: Tuning, speed_mps: np.ndarray, wanted_mps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the throttle and the brake, each (rows, 1)."""
    holding_throttle = tuning.idle_throttle + tuning.throttle_per_mps * wanted_mps
    throttle = np.clip(holding_throttle + tuning.throttle_gain * (wanted_mps - speed_mps), 0, tuning.most_throttle)
    has_throttle = throttle > 0
    excess_mps = speed_mps - wanted_mps - tuning.coasting_mps
    return throttle, np.where(has_throttle, 0, np.clip(tuning.brake_gain * excess_mps, 0, 1))


class PathHeadParameters(Head):
    """Predicts the labels "route_ahead" and "target_speed", which a `PathFollower` turns into the controls.

    The speed is classified, with its probability shared between the two nearest of `speeds_mps`. The expected speed is
    taken, or 0 if that is likely enough. The saved policy gives "path", in metres ahead and to the right, and
    "wanted_speed". Its default scheme is Dense(256) twice, and it has the fields of `Head`, and these.

    Args:
        loss: That of the path's errors, in units of each number's deviation in the dataset. It is a mean over them.
        halving_m: A point's weight in that mean halves over this distance. The follower aims at the nearest points,
            and the far ones are the hardest to predict. None weighs all alike.
        ahead_weight: The weight of a point's distance ahead, next to 1 for its distance to the right.
        speeds_mps: The classes of the speed, rising from 0.
        speed_weight: The factor on the speed's cross-entropy.
        stop_threshold: The car stops if the probability of 0 m/s is above this. A standing car's picture does not
            change, so a doubtful stop can last for ever. With a higher threshold, a doubtful car rolls on slowly.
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
    stop_threshold: Share = 0.5
    follower: PathFollower = field(default_factory=PathFollower)

    def check(self) -> None:
        if len(self.speeds_mps) < 2 or self.speeds_mps[0] != 0 or (np.diff(self.speeds_mps) <= 0).any():
            raise self.error("speeds_mps", "they must rise from 0. Use such a list as [0, 2, 5, 8].")

    def targets(self) -> dict[str, Target]:
        return {PATH: Target(ROUTE_AHEAD, normalised=True), TARGET_SPEED: Target(TARGET_SPEED)}

    def output_size(self, spaces: Spaces) -> int:
        has_speed = MEASUREMENTS in spaces and SPEED in spaces[MEASUREMENTS].names
        if spaces[ACTION].names != ACTION_SPACE.names or not has_speed:
            raise self.error("", f"its follower needs {SPEED}, and gives steer, throttle and brake. Use another head.")
        point_count = spaces[ROUTE_AHEAD].shape[0]
        return len(self.speeds_mps) + 2 * point_count

    def _split(self, outputs: Tensor, spaces: Spaces) -> tuple[Tensor, Tensor]:
        """Return the speed's logits, (rows, classes), and the path, (rows, points, 2)."""
        classes = len(self.speeds_mps)
        logits = outputs[:, :classes]
        path = ops.reshape(outputs[:, classes:], (-1, *spaces[ROUTE_AHEAD].shape))
        return logits, path

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        logits, path = self._split(outputs, spaces)
        class_shares = self._class_shares(targets[TARGET_SPEED])
        cross_entropy = -ops.sum(class_shares * ops.log_softmax(logits), axis=1)
        path_penalties = self.penalty(path - targets[PATH]) * self._point_weights(spaces[ROUTE_AHEAD].shape[0])
        return ops.mean(path_penalties, axis=(1, 2)) + self.speed_weight * cross_entropy

    def _class_shares(self, target_mps: Tensor) -> Tensor:
        """Return (rows, classes): each speed of (rows, 1), shared between the two classes that it lies between."""
        speeds = np.array(self.speeds_mps, np.float32)
        # This is how much of each gap between two classes the speed has passed, from 0 to 1.
        passed = ops.clip((target_mps - speeds[:-1]) / np.diff(speeds), 0, 1)
        passed_below = ops.pad(passed, [(0, 0), (1, 0)], constant_values=1)
        passed_above = ops.pad(passed, [(0, 0), (0, 1)])
        return passed_below - passed_above

    def _point_weights(self, point_count: int) -> np.ndarray:
        """Return (points, 2): the weights of each point's distances ahead and to the right. Their mean is 1."""
        along_m = ROUTE_SPACING_M * np.arange(point_count)
        by_distance = 0.5 ** (along_m / (self.halving_m or np.inf))
        weights = np.outer(by_distance, [self.ahead_weight, 1]).astype(np.float32)
        return weights / weights.mean()

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        logits, path = self._split(outputs, spaces)
        probabilities = ops.softmax(logits)
        expected_mps = ops.sum(probabilities * np.array(self.speeds_mps, np.float32), axis=1, keepdims=True)
        drives_on = probabilities[:, :1] <= self.stop_threshold
        return {PATH: path, WANTED_SPEED: expected_mps * ops.cast(drives_on, "float32")}

    def action_filters(self) -> Sequence[ActionFilter]:
        return [self.follower]
