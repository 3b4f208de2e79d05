"""A head that sees stop signs, and the rule that halts once at each, as in TransFuser++ (Jaeger et al., 2023)."""

from collections.abc import Mapping, Sequence

import numpy as np

from coach_ext.core.driving_spaces import ACTION, ACTION_SPACE, MEASUREMENTS, SPEED, STOP_SIGN_DISTANCE
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.sampling import Target
from coach_ext.filters.action import ActionFilter
from coach_ext.networks.framework import Tensor, ops
from coach_ext.networks.heads.base import Head, Spaces, Tensors

_PROBABILITY = "stop_sign_probability"
_DISTANCE = f"predicted_{STOP_SIGN_DISTANCE}"
#: The head reports a sign from this far.
_NEAR_M = 12.0
#: The distance is learnt in this unit, in which its loss is about as large as the cross-entropy.
_UNIT_M = 3.0
_LEAST_PROBABILITY = 0.5
#: The car halts for a sign that has been seen in so many frames.
_LEAST_SIGHTINGS = 3
#: A sign that lies so far behind the car is forgotten.
_MISSED_M = 3.0
#: The share by which each sighting moves the remembered distance.
_SIGHTING_SHARE = 0.3
#: The car aims to halt this far before the middle of a sign's box. The Leaderboard counts from 4 m before to 1.8 after.
_HALT_M = 1.0
#: A halt counts as one for the sign from this far before it.
_AT_SIGN_M = 2.5
#: The Leaderboard asks for less than 0.1 m/s.
_HALTED_MPS = 0.05
#: In m/s².
_BRAKING = 6.0
#: After a halt at a sign, the car drives so far before it minds another.
_FREE_M = 8.0
_STEP_S = 0.1


class StopSignRule(ActionFilter):
    """Brakes fully so as to halt at a stop sign, and then lets the car drive on.

    A sign leaves the picture before the car is at it, so the rule counts the distance down from the speed. Its state is
    how often it has seen the sign, the metres to that, and the metres for which it minds no sign.
    """

    def observations(self) -> Sequence[str]:
        return (MEASUREMENTS,)

    def state_size(self, spaces: Mapping[str, Space]) -> int:
        return 3

    def _trial_states(self) -> Sequence[float]:
        return (_LEAST_SIGHTINGS,)

    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        speed_column = spaces[MEASUREMENTS].names.index(SPEED)
        speed_mps = np.abs(values[MEASUREMENTS][:, [speed_column]])
        sightings = state[:, [0]]
        reckoned_m = state[:, [1]] - speed_mps * _STEP_S
        free_m = np.maximum(state[:, [2]] - speed_mps * _STEP_S, 0)

        is_seen = (values[_PROBABILITY] > _LEAST_PROBABILITY) & (free_m <= 0)
        share = np.where(is_seen, np.where(sightings > 0, _SIGHTING_SHARE, 1.0), 0.0)
        sign_m = reckoned_m + share * (values[_DISTANCE] - reckoned_m)
        sightings = np.where(is_seen, sightings + 1, sightings)

        has_halted = (sightings > 0) & (sign_m < _AT_SIGN_M) & (speed_mps < _HALTED_MPS)
        sightings = np.where(has_halted | (sign_m < -_MISSED_M), 0, sightings)
        free_m = np.where(has_halted, _FREE_M, free_m)
        next_state = np.concatenate([sightings, np.where(sightings > 0, sign_m, 0), free_m], axis=1)

        braking_m = speed_mps * speed_mps / (2 * _BRAKING)
        must_brake = (sightings >= _LEAST_SIGHTINGS) & (sign_m - _HALT_M < braking_m)
        names = np.array(spaces[ACTION].names)
        coasting = np.where(must_brake & (names == "throttle"), 0, values[ACTION])
        return np.where(must_brake & (names == "brake"), 1, coasting), next_state


class StopSignHeadParameters(Head):
    """Learns whether a stop sign is within 12 m and how far it is, and makes the car halt there once.

    One frame does not show whether the car has halted already, so a network by itself rolls through stop signs. The
    saved policy gives "stop_sign_probability" and "predicted_stop_sign_distance". It has a state, and must be called
    ten times a second. The head has the fields of `Head`, but for `loss` and `huber_delta`.
    """

    acts = False
    default_block_name = "stop sign head"

    def targets(self) -> dict[str, Target]:
        return {STOP_SIGN_DISTANCE: Target(STOP_SIGN_DISTANCE)}

    def output_size(self, spaces: Spaces) -> int:
        has_speed = MEASUREMENTS in spaces and SPEED in spaces[MEASUREMENTS].names
        if spaces[ACTION].names != ACTION_SPACE.names or not has_speed:
            raise self.error("", f"its rule needs {SPEED}, and works a throttle and a brake. Leave it out.")
        return 2

    def unused_fields(self) -> dict[str, str]:
        return dict.fromkeys(("loss", "huber_delta"), "this head has losses of its own. Leave it out.")

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        distance_m = targets[STOP_SIGN_DISTANCE][:, 0]
        is_near = ops.cast(distance_m < _NEAR_M, "float32")
        cross_entropy = ops.binary_crossentropy(is_near, outputs[:, 0], from_logits=True)
        return cross_entropy + is_near * ops.abs(outputs[:, 1] - distance_m / _UNIT_M)

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        return {_PROBABILITY: ops.sigmoid(outputs[:, :1]), _DISTANCE: _UNIT_M * outputs[:, 1:]}

    def action_filters(self) -> Sequence[ActionFilter]:
        return [StopSignRule()]
