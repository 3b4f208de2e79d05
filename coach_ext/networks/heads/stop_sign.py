"""A head that sees stop signs, and the rule that halts once at each, as in TransFuser++ (Jaeger et al., 2023)."""

from collections.abc import Mapping, Sequence

import numpy as np

from coach_ext.core.driving_spaces import ACTION, ACTION_SPACE, MEASUREMENTS, SPEED, STOP_SIGN_DISTANCE
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.sampling import Target
from coach_ext.filters.action import ActionFilter
from coach_ext.networks.framework import Tensor, ops
from coach_ext.networks.heads.base import Head, Spaces, Tensors

_AT_STOP_SIGN = "at_stop_sign"
#: A car is at a sign from this far before the middle of its box. The Leaderboard counts a halt from 4 m before.
_AT_SIGN_M = 2.5
_LEAST_PROBABILITY = 0.5
#: The Leaderboard asks for less than 0.1 m/s.
_HALTED_MPS = 0.05
#: After a halt at a sign, the car drives so far before it halts for another.
_FREE_M = 10.0
_STEP_S = 0.1


class StopSignRule(ActionFilter):
    """Brakes fully at a stop sign until the car stands, and then lets it drive out of that sign's reach.

    Its state is the distance in metres for which it will not brake again.
    """

    def observations(self) -> Sequence[str]:
        return (MEASUREMENTS,)

    def state_size(self, spaces: Mapping[str, Space]) -> int:
        return 1

    def _trial_states(self) -> Sequence[float]:
        return (_FREE_M,)

    def apply(self, values: Batch, state: np.ndarray, spaces: Mapping[str, Space]) -> tuple[np.ndarray, np.ndarray]:
        speed_column = spaces[MEASUREMENTS].names.index(SPEED)
        speed_mps = np.abs(values[MEASUREMENTS][:, [speed_column]])
        is_at_sign = values[_AT_STOP_SIGN] > _LEAST_PROBABILITY
        has_halted = is_at_sign & (speed_mps < _HALTED_MPS)
        free_m = np.where(has_halted, _FREE_M, np.maximum(state - speed_mps * _STEP_S, 0))
        must_halt = is_at_sign & (free_m <= 0)
        names = np.array(spaces[ACTION].names)
        coasting = np.where(must_halt & (names == "throttle"), 0, values[ACTION])
        return np.where(must_halt & (names == "brake"), 1, coasting), free_m


class StopSignHeadParameters(Head):
    """Learns whether the car is at a stop sign, and makes it halt there once.

    One frame does not show whether the car has halted already, so a network by itself rolls through stop signs. This
    head learns from the label "stop_sign_distance", and the saved policy gives its probability as "at_stop_sign". The
    policy has a state, and must be called ten times a second. The head has the fields of `Head`, but for `loss`.
    """

    acts = False
    default_block_name = "stop sign head"

    def targets(self) -> dict[str, Target]:
        return {STOP_SIGN_DISTANCE: Target(STOP_SIGN_DISTANCE)}

    def output_size(self, spaces: Spaces) -> int:
        if spaces[ACTION].names != ACTION_SPACE.names or MEASUREMENTS not in spaces:
            raise self.error("", f"its rule needs {SPEED}, and works a throttle and a brake. Leave it out.")
        return 1

    def unused_fields(self) -> dict[str, str]:
        return dict.fromkeys(("loss", "huber_delta"), "it learns by cross-entropy. Leave it out.")

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        is_at_sign = ops.cast(targets[STOP_SIGN_DISTANCE] < _AT_SIGN_M, "float32")
        return ops.binary_crossentropy(is_at_sign, outputs, from_logits=True)[:, 0]

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        return {_AT_STOP_SIGN: ops.sigmoid(outputs)}

    def action_filters(self) -> Sequence[ActionFilter]:
        return [StopSignRule()]
