"""The heads of conditional imitation learning (Codevilla et al., 2018)."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, field

from coach_ext.core.annotations import NonNegative, Positive
from coach_ext.core.driving_spaces import ACTION, CAMERA, MEASUREMENTS, PREDICTED_SPEED, SPEED
from coach_ext.core.errors import unknown_name
from coach_ext.core.spaces import Space
from coach_ext.data.sampling import Target
from coach_ext.networks.framework import Tensor, ops, tf
from coach_ext.networks.heads.base import Head, Spaces, Tensors


def real_action_size(head: Head, actions: Space, weighted: Iterable[str]) -> int:
    """Return how many numbers a continuous action has.

    Raises InputError for discrete actions, and for a name in `weighted`, the head's `action_weights`, that none has.
    """
    if actions.is_discrete:
        raise head.error("", f"it predicts real numbers, and the actions are [{actions}]. Use PolicyHeadParameters.")
    for name in set(weighted) - set(actions.names):
        raise head.error("action_weights", unknown_name("action", name, actions.names))
    return actions.shape[0]


class RegressionHeadParameters(Head):
    """Predicts a continuous action. Its default scheme is Dense(256) twice, and it has the fields of `Head`.

    Args:
        num_output_head_copies: 1, or a branch for each command: in the town follow, left, right and straight.
        action_weights: The weight of each action's error in the loss, such as `{"brake": 0.1}`. The rest weigh 1.
    """

    default_units = (256, 256)
    default_block_name = "branch"
    block_group = "branches"

    _: KW_ONLY
    action_weights: dict[str, NonNegative] = field(default_factory=dict)

    def output_size(self, spaces: Spaces) -> int:
        return real_action_size(self, spaces[ACTION], self.action_weights)

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        names = spaces[ACTION].names
        weights = [float(self.action_weights.get(name, 1)) for name in names] if names else 1.0
        errors = outputs - tf.cast(targets[ACTION], tf.float32)
        return tf.reduce_sum(self.penalty(errors) * weights, axis=1)


class SpeedHeadParameters(Head):
    """An auxiliary head that predicts the forward speed from a picture, so that the embedder must learn to see it.

    Its default scheme is Dense(256) twice, and it has the fields of `Head`. The first one of a network also gives the
    prediction "predicted_speed", in m/s, which `AntiStall` reads.

    Args:
        embedder: The observation whose embedder's output is all that the head sees.
        speed_scale_mps: The speed that the head predicts as 1. Its loss is in this unit.
    """

    acts = False
    default_units = (256, 256)
    default_block_name = "speed head"
    block_group = "speed heads"

    _: KW_ONLY
    embedder: str = CAMERA
    speed_scale_mps: Positive = 25.0

    def targets(self) -> dict[str, Target]:
        return {MEASUREMENTS: Target(MEASUREMENTS)}

    def sources(self) -> Sequence[str]:
        return [self.embedder]

    def output_size(self, spaces: Spaces) -> int:
        if SPEED not in spaces[MEASUREMENTS].names:
            raise self.error("", f"it predicts {SPEED}, which the filtered observations lack. Remove the head.")
        return 1

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        speed_column = spaces[MEASUREMENTS].names.index(SPEED)
        scaled_speeds = targets[MEASUREMENTS][:, speed_column] / self.speed_scale_mps
        return self.penalty(outputs[:, 0] - scaled_speeds)

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        return {PREDICTED_SPEED: ops.squeeze(outputs * self.speed_scale_mps, 1)}
