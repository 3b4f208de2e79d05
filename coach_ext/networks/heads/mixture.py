"""A mixture density network (Bishop, 1994), as robomimic uses for cloning."""

import math
from dataclasses import KW_ONLY

from coach_ext.core.annotations import Few, Positive
from coach_ext.networks.framework import Tensor, ops
from coach_ext.networks.heads.base import Spaces, Tensors, largest
from coach_ext.networks.heads.chunks import ACTION_CHUNK, ChunkHeadParameters


class MixtureHeadParameters(ChunkHeadParameters):
    """A mixture of Gaussians over the action, or over a chunk, so that it can hold several right answers.

    Its loss is the negative log likelihood per step, and it acts by the mean of the heaviest component. It has the
    fields of `ChunkHeadParameters`, except `loss` and `huber_delta`, and these.

    Args:
        components: How many Gaussians it has. Each has a deviation for each number, and no correlations.
        least_deviation: The floor of those deviations, in the units in which the actions are learnt.
    """

    default_block_name = "mixture head"

    _: KW_ONLY
    components: Few = 5
    least_deviation: Positive = 0.01

    def unused_fields(self) -> dict[str, str]:
        return dict.fromkeys(("loss", "huber_delta"), "a mixture is learnt by its likelihood. Leave it out.")

    def output_size(self, spaces: Spaces) -> int:
        # A component has a logit, and for each number of the chunk a mean and a deviation.
        return self.components * (1 + 2 * self.flat_chunk_size(spaces))

    def _split(self, outputs: Tensor, spaces: Spaces) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, (rows, components), and the means and raw deviations, (rows, components, numbers)."""
        size = self.flat_chunk_size(spaces)
        gaussians = ops.reshape(outputs[:, self.components :], (-1, self.components, 2 * size))
        logits = outputs[:, : self.components]
        return logits, gaussians[:, :, :size], gaussians[:, :, size:]

    def losses(self, outputs: Tensor, targets: Tensors, spaces: Spaces) -> Tensor:
        logits, means, raw_deviations = self._split(outputs, spaces)
        weights = self.masked_action_weights(targets, spaces)
        for_all_components = (-1, 1, means.shape[2])
        chunks = ops.reshape(ops.cast(targets[ACTION_CHUNK], "float32"), for_all_components)
        weights = ops.reshape(ops.cast(weights, "float32"), for_all_components)

        deviations = ops.softplus(raw_deviations) + self.least_deviation
        standardised = (chunks - means) / deviations
        log_densities = -(ops.square(standardised) + math.log(2 * math.pi)) / 2 - ops.log(deviations)
        log_joint = ops.log_softmax(logits) + ops.sum(log_densities * weights, axis=2)
        return self.mean_per_step(-ops.logsumexp(log_joint, axis=1), targets)

    def predict(self, outputs: Tensor, spaces: Spaces) -> Tensors:
        logits, means, _ = self._split(outputs, spaces)
        is_heaviest = ops.expand_dims(ops.one_hot(largest(logits), self.components), 2)
        return super().predict(ops.sum(means * is_heaviest, axis=1), spaces)
