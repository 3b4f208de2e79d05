"""Cloning on several workers: each finds the gradient of its share of a batch, and this process takes the step.

Workers keep nothing between steps, so they need no dataset, and one that dies costs only its share of a step.
"""

import functools
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coach_ext.core.signals import LOSS
from coach_ext.core.spaces import Batch
from coach_ext.networks.framework import tf
from coach_ext.networks.internals import compiled
from coach_ext.networks.learner import Learner
from coach_ext.networks.optimiser import loss_parts
from coach_ext.workers.pool import Pool


class _Share(NamedTuple):
    rows: Batch
    dropout_seed: tuple[int, ...]


class _Finding(NamedTuple):
    losses: dict[str, float]
    gradients: list[np.ndarray]
    #: Batch norm's.
    statistics: list[np.ndarray]


def _statistics(learner: Learner) -> list[Any]:
    network = learner.network
    return [item for block in network.blocks.values() if block.trainable for item in block.non_trainable_weights]


@dataclass
class _Replica:
    make_learner: Callable[[], Learner]

    @functools.cached_property
    def _built(self) -> tuple[Learner, Callable[[Batch], Any]]:
        learner = self.make_learner()

        def differentiate(batch: dict[str, Any]) -> Any:
            with tf.GradientTape() as tape:
                loss, parts = loss_parts(learner.loss(batch))
            return {LOSS: loss, **parts}, list(
                map(tf.convert_to_tensor, tape.gradient(loss, learner.network.trainable_variables))
            )

        return learner, compiled(differentiate, fused=False)

    def __call__(self, shares: Iterable[_Share], weights: Batch) -> Generator[_Finding, None, None]:
        learner, differentiate = self._built
        for share in shares:
            learner.network.load_blocks(weights)
            random = np.random.default_rng(share.dropout_seed)
            for state in learner.network.random_states():
                state.assign(random.integers(2**31, size=state.shape))
            losses, gradients = differentiate(share.rows)
            yield _Finding(
                {name: float(loss) for name, loss in losses.items()},
                *([part.numpy() for part in group] for group in (gradients, _statistics(learner))),
            )


class DataParallel:
    def __init__(
        self, learner: Learner, make_learner: Callable[[], Learner], pool: Pool, workers: int, seed: int
    ) -> None:
        self.learner, self._workers, self._seed = learner, workers, seed
        self._differentiate = pool.spread(_Replica(make_learner), 1, shares=workers)

    def train(self, batch: Batch) -> dict[str, float]:
        learner, count = self.learner, self._workers
        # Every n-th row, since rows are sorted by command and each worker needs all of them.
        shares = [
            _Share({name: values[index::count] for name, values in batch.items()}, (self._seed, learner.steps, index))
            for index in range(count)
        ]
        sizes = np.array([len(next(iter(share.rows.values()))) for share in shares], np.float32)

        def mean(parts: Iterable[Any]) -> np.ndarray:
            return np.asarray(sum(part * weight for part, weight in zip(parts, sizes / sizes.sum(), strict=True)))

        weights = {name: variable.numpy() for name, variable in learner.network.weights().items()}
        losses, gradients, statistics = zip(*self._differentiate(shares, weights), strict=True)
        for variable, parts in zip(_statistics(learner), zip(*statistics, strict=True), strict=True):
            variable.assign(mean(parts))
        signals = learner.optimiser.descend([mean(parts) for parts in zip(*gradients, strict=True)])
        return signals | {name: float(mean(part[name] for part in losses)) for name in losses[0]}
