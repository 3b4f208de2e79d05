"""Behaviour cloning, for one agent or a team.

The loss is the cross-entropy of a discrete action, or the head's loss of a continuous one. A team's is summed over
the agents that are in play, so each of them trains the shared encoder.
"""

from coach_ext.core.driving_spaces import ACTION
from coach_ext.data.task import ACTING, Task
from coach_ext.networks.framework import tf
from coach_ext.networks.layout import Layout
from coach_ext.networks.learner import Learner, penalty
from coach_ext.networks.network import Tensor
from coach_ext.parameters.network import NetworkParameters


class CloningLearner(Learner):
    def __init__(
        self, parameters: NetworkParameters, layout: Layout, task: Task, seed: int, *, mirrored: bool = True
    ) -> None:
        super().__init__(parameters, layout, seed, self.loss, mirrored=mirrored)
        self._task = task

    def loss(self, batch: dict[str, Tensor]) -> Tensor:
        outputs, total = self.network.head_outputs(batch, training=True), 0.0
        parts = [batch[ACTION][:, columns] for columns in self._task.columns.values()] or [batch[ACTION]]
        for index, ((name, head), actions) in enumerate(zip(self.network.layout.heads.items(), parts, strict=True)):
            if self._task.actions.is_discrete:
                losses = -tf.gather(tf.nn.log_softmax(outputs[name]), tf.reshape(actions, [-1]), batch_dims=1)
            else:
                losses = tf.reduce_sum(penalty(head.parameters, outputs[name] - tf.cast(actions, tf.float32)), axis=1)
            if self._task.agents:
                losses *= tf.cast(batch[ACTING][:, index], tf.float32)
            total += head.parameters.loss_weight * tf.reduce_mean(losses)
        return total
