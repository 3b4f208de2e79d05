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
        """The starting point, and one more number from which training takes its time."""
        return self._chunk_numbers(spaces) + 1

    def input_size(self, features: int, spaces: Spaces) -> int:
        return features - 1 + 2 * len(_FREQUENCIES)

    def forward(
        self, layers: Callable[[Tensor], Tensor], features: Tensor, targets: Tensors | None, spaces: Spaces
    ) -> Tensor:
        size = self._chunk_numbers(spaces)
        seen, point, spare = features[:, : -size - 1], features[:, -size - 1 : -1], features[:, -1:]

        def velocity(point: Tensor, time: Tensor) -> Tensor:
            angles = time * _FREQUENCIES
            return layers(ops.concatenate([seen, point, ops.sin(angles), ops.cos(angles)], axis=1))

        if targets is None:
            for step in range(count := self.integration_steps):
                point = point + velocity(point, 0 * spare + step / count) * (1 / count)
            return point
        chunks = ops.reshape(ops.cast(targets[ACTION_CHUNK], "float32"), (-1, size))
        time = (1 + ops.erf(spare / math.sqrt(2))) / 2  # Uniform.
        # The true velocity is the chunk less the noise, so this differs from the chunk by the velocity's error.
        return point + velocity(time * chunks + (1 - time) * point, time)
