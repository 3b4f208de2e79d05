"""Conditional imitation learning (Codevilla et al., 2018).

The loss is each frame's error in the branch of its command, summed over the actions and averaged over the batch,
plus the speed heads' errors. A branch never sees another command's frames.
"""

from coach_ext.core.driving_spaces import ACTION, MEASUREMENTS, SPEED
from coach_ext.core.spaces import Space
from coach_ext.networks.framework import tf
from coach_ext.networks.layout import Layout
from coach_ext.networks.learner import Learner, penalty
from coach_ext.networks.network import Tensor, rescale_gradient
from coach_ext.parameters.network import NetworkParameters


class CILLearner(Learner):
    """`spaces` describes a batch: the filtered observations and the action. A batch holds every command."""

    def __init__(
        self, parameters: NetworkParameters, layout: Layout, spaces: dict[str, Space], command_key: str, seed: int,
        *, mirrored: bool = True,
    ) -> None:  # fmt: skip
        command = command_key, spaces[command_key]
        super().__init__(parameters, layout, seed, self.loss, command=command, mirrored=mirrored)
        self._spaces, self._branch_key = spaces, command_key

    def loss(self, batch: dict[str, Tensor]) -> Tensor:
        network, layout = self.network, self.network.layout
        embeddings, features = network.features(batch, training=True)
        count = len(layout.branches)
        branch_of_row = tf.cast(batch[self._branch_key], tf.int32) * int(count > 1)
        own_features = tf.dynamic_partition(features, branch_of_row, count)
        own_actions = tf.dynamic_partition(batch[ACTION], branch_of_row, count)
        total = 0.0
        for (head, _), branch, inputs, actions in zip(
            layout.branches, network.branches, own_features, own_actions, strict=True
        ):
            predicted = branch(rescale_gradient(inputs, head.rescale_gradient_from_head_by_factor), training=True)
            weights = [
                head.loss_weight * float(head.action_weights.get(name, 1)) for name in self._spaces[ACTION].names
            ]
            total += tf.reduce_sum(penalty(head, predicted - actions) * weights)
        for (speed_head, _), model in zip(layout.speed_heads, network.speed_heads, strict=True):
            inputs = rescale_gradient(embeddings[speed_head.embedder], speed_head.rescale_gradient_from_head_by_factor)
            speeds = batch[MEASUREMENTS][:, self._spaces[MEASUREMENTS].names.index(SPEED)] / speed_head.speed_scale_mps
            errors = model(inputs, training=True)[:, 0] - speeds
            total += speed_head.loss_weight * tf.reduce_sum(penalty(speed_head, errors))
        return total / tf.cast(tf.shape(features)[0], tf.float32)
