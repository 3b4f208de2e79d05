"""Flow matching on straight paths (Lipman et al., 2023; Liu et al., 2023)."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY

import numpy as np

from coach_ext.core.annotations import Few
from coach_ext.networks.framework import Tensor, ops
from coach_ext.networks.heads.base import Spaces, Tensors
from coach_ext.networks.heads.chunks import ACTION_CHUNK, ChunkHeadParameters

#: The layers see the time, which runs from 0 to 1, as the sines and cosines of these multiples of it.
_FREQUENCIES = np.pi / 2 * 2 ** np.arange(5, dtype=np.float32)


class FlowHeadParameters(ChunkHeadParameters):
    """Draws the action, or a chunk, by moving noise along a learnt velocity. So it can hold several right answers.

    Its layers take the features, the point on the way, and the time. They run `integration_steps` times for each
    action, and the rest of the network once. It has the fields of `ChunkHeadParameters`, and this one.

    Args:
        integration_steps: How many Euler steps lead from the noise to the action.
    """

    default_block_name = "flow head"

    _: KW_ONLY
    integration_steps: Few = 10

    def noise_size(self, spaces: Spaces) -> int:
        """Return the size of the starting point, and one more number from which training takes its time."""
        return self.flat_chunk_size(spaces) + 1

    def input_size(self, features: int, spaces: Spaces) -> int:
        # The time's sines and cosines take the place of its one number of noise.
        return features - 1 + 2 * len(_FREQUENCIES)

    def forward(
        self, layers: Callable[[Tensor], Tensor], features: Tensor, targets: Tensors | None, spaces: Spaces
    ) -> Tensor:
        size = self.flat_chunk_size(spaces)
        noise_size = size + 1
        context = features[:, :-noise_size]
        start = features[:, -noise_size:-1]
        time_noise = features[:, -1:]

        def velocity(point: Tensor, time: Tensor) -> Tensor:
            angles = time * _FREQUENCIES
            return layers(ops.concatenate([context, point, ops.sin(angles), ops.cos(angles)], axis=1))

        if targets is None:  # In acting, the velocity is followed from the noise to a chunk.
            point = start
            for step in range(self.integration_steps):
                time = 0 * time_noise + step / self.integration_steps  # The product gives it a row for each row.
                point = point + velocity(point, time) * (1 / self.integration_steps)
            return point
        chunks = ops.reshape(ops.cast(targets[ACTION_CHUNK], "float32"), (-1, size))
        # The normal distribution function turns the noise into a uniform time.
        time = (1 + ops.erf(time_noise / math.sqrt(2))) / 2
        point = time * chunks + (1 - time) * start
        # The true velocity is the chunk less the noise, so this differs from the chunk by the velocity's error.
        return start + velocity(point, time)
