"""The heads of behaviour cloning and of reinforcement learning."""

import itertools
from dataclasses import KW_ONLY

import numpy as np

from coach_ext.core.annotations import Positive
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Space
from coach_ext.data.sampling import Target
from coach_ext.networks.framework import Tensor, ops, tf
from coach_ext.networks.heads.base import Head, Loss, Spaces, Tensors, largest

POLICY_HEAD = "policy head"
Q_HEAD = "Q head"
VALUE_HEAD = "value head"
NEEDS_CHOICES = "it chooses one of a few actions, and these are [{}]. Use another level, SAC or NES."


class PolicyHeadParameters(Head):
    """Gives a continuous action, or a discrete action's logits, whose loss is the cross-entropy.

    It has the fields of `Head`, and by default no layer but the linear one. In a team, each agent gets a copy. An
    action of several choices, such as a MultiDiscrete one, has logits for each, and their losses are added.
    """

    default_block_name = POLICY_HEAD

    def output_size(self, spaces: Spaces) -> int:
        if spaces[ACTION].is_discrete and self.loss != Head.loss:
            raise self.error("loss", "discrete actions are learnt by cross-entropy. Leave it out.")
        return super().output_size(spaces)

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        actions = spaces[ACTION]
        if actions.kind == "category":
            return -_log_likelihood(outputs, targets[ACTION])
        if not actions.is_discrete:
            return super().losses(outputs, targets, spaces)
        # Each choice of the action counts its options from its lower bound.
        options = tf.unstack(tf.cast(targets[ACTION], tf.int64) - np.array(actions.low, np.int64), axis=1)
        choices = zip(_logits_by_choice(outputs, actions), options, strict=True)
        return -tf.add_n([_log_likelihood(logits, option) for logits, option in choices])

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        actions = spaces[ACTION]
        if not actions.is_discrete:
            return {ACTION: outputs}
        if actions.kind == "category":
            return {ACTION: largest(outputs)}
        options = ops.stack([largest(logits) for logits in _logits_by_choice(outputs, actions)], axis=1)
        return {ACTION: ops.cast(options, "int64") + np.array(actions.low, np.int64)}


def _log_likelihood(logits: Tensor, options: Tensor) -> Tensor:
    """Return (rows,): the log probability that each row's logits give to that row's option."""
    return tf.gather(tf.nn.log_softmax(logits), options, batch_dims=1)


def _logits_by_choice(outputs: Tensor, actions: Space) -> list[Tensor]:
    """Split the outputs into a (rows, options) for each choice of an action that has several."""
    ends = itertools.accumulate(actions.choice_counts)
    return [outputs[:, start:end] for start, end in itertools.pairwise([0, *ends])]


class _RewardHead(Head):
    """A head that learns from no dataset field, since its agent has the loss."""

    def targets(self) -> dict[str, Target]:
        return {}


class SACPolicyHeadParameters(_RewardHead):
    """Gives the mean and the log deviation of a Gaussian, which tanh squashes into the action's bounds.

    It has the fields of `Head`, except those of the loss. The saved policy takes the mean.
    """

    default_block_name = POLICY_HEAD

    def unused_fields(self) -> dict[str, str]:
        return dict.fromkeys(("loss", "huber_delta", "loss_weight"), "SAC has a loss of its own. Leave it out.")

    def output_size(self, spaces: Spaces) -> int:
        actions = spaces[ACTION]
        if actions.is_discrete or not actions.low:
            raise self.error("", f"it needs bounded real actions, not [{actions}]. Use another level or agent.")
        return 2 * actions.shape[0]

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        centre, reach = spaces[ACTION].centre_and_reach
        means = outputs[:, : len(centre)]
        return {ACTION: ops.tanh(means) * reach + centre}


class VHeadParameters(_RewardHead):
    """Gives the value of the state. It has the fields of `Head`, and by default no layer but the linear one."""

    acts = False
    default_block_name = VALUE_HEAD

    def output_size(self, spaces: Spaces) -> int:
        return 1


class QHeadParameters(_RewardHead):
    """Gives the value of each discrete action. The largest is the action. It has the fields of `Head`.

    Args:
        loss: The loss of the temporal-difference error: "huber", "l2" or "l1".
        huber_delta: The error at which the Huber loss turns from quadratic to linear.
    """

    default_block_name = Q_HEAD

    _: KW_ONLY
    loss: Loss = "huber"
    huber_delta: Positive = 1.0

    def output_size(self, spaces: Spaces) -> int:
        actions = spaces[ACTION]
        if actions.kind != "category":
            raise self.error("", NEEDS_CHOICES.format(actions))
        return len(actions.names)

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        return {ACTION: largest(outputs)}


class DuelingQHeadParameters(QHeadParameters):
    """Has its scheme twice: for the state's value, and for each action's advantage (Wang et al., 2016).

    Its default scheme is Dense(512), and it has the fields of `QHeadParameters`.
    """

    default_units = (512,)

    def built_parts(self) -> list[Head]:
        value_head = VHeadParameters(**{name: getattr(self, name) for name in Head.field_names()})
        # These two are no fields, so an assignment would be refused.
        vars(value_head).update(activate=self.activate, default_units=self.default_units)
        return [self, value_head]
