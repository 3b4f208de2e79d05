"""Cloning on several workers: each finds the gradient of its share of a batch, and this process takes the step.

Workers keep nothing between steps, so they need no dataset, and one that dies costs only its share of a step.

The gradients travel through Ray, because TensorFlow's own `MultiWorkerMirroredStrategy` opens an unprotected server on
every network interface.
"""

import functools
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coach_ext.core.signals import LOSS, Row
from coach_ext.core.spaces import Batch
from coach_ext.networks.framework import Tensor, Variable, tf
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.internals import compiled
from coach_ext.networks.learner import Learner
from coach_ext.networks.optimiser import loss_parts
from coach_ext.workers.pool import Pool

#: A function from a batch to its losses by signal, and to the gradient of each trainable variable.
_Differentiate = Callable[[Batch], tuple[Tensors, list[Tensor]]]


class _Share(NamedTuple):
    """One worker's part of a batch."""

    rows: Batch
    dropout_seed: tuple[int, ...]


class _ShareResult(NamedTuple):
    """What a worker computes from its share."""

    losses: Row
    gradients: list[np.ndarray]
    #: The running statistics of batch norm, after it has seen the share.
    statistics: list[np.ndarray]


def _batch_norm_statistics(learner: Learner) -> list[Variable]:
    """Return the variables that training changes without a gradient."""
    trained_blocks = [block for block in learner.network.blocks.values() if block.trainable]
    return [variable for block in trained_blocks for variable in block.non_trainable_weights]


@dataclass
class _Replica:
    """A worker's copy of the learner. It is sent without a network, and builds one at its first use."""

    make_learner: Callable[[], Learner]

    @functools.cached_property
    def _built(self) -> tuple[Learner, _Differentiate]:
        learner = self.make_learner()

        def differentiate(batch: Tensors) -> tuple[Tensors, list[Tensor]]:
            with tf.GradientTape() as tape:
                loss, parts = loss_parts(learner.loss(batch))
            gradients = tape.gradient(loss, learner.network.trainable_variables)
            return {LOSS: loss, **parts}, [tf.convert_to_tensor(gradient) for gradient in gradients]

        return learner, compiled(differentiate, fused=False)

    def __call__(self, shares: Iterable[_Share], weights: Batch) -> Generator[_ShareResult, None, None]:
        """Yield the result of each share, for a network with these weights."""
        learner, differentiate = self._built
        for share in shares:
            learner.network.load_blocks(weights)
            random = np.random.default_rng(share.dropout_seed)
            for dropout_state in learner.network.random_states():
                dropout_state.assign(random.integers(2**31, size=dropout_state.shape))
            losses, gradients = differentiate(share.rows)
            yield _ShareResult(
                losses={name: float(loss) for name, loss in losses.items()},
                gradients=[gradient.numpy() for gradient in gradients],
                statistics=[variable.numpy() for variable in _batch_norm_statistics(learner)],
            )


class DataParallel:
    """Trains a learner with gradients that several workers find."""

    def __init__(
        self, learner: Learner, make_learner: Callable[[], Learner], pool: Pool, workers: int, seed: int
    ) -> None:
        """`make_learner` is sent to the workers, and makes a learner like `learner` there."""
        self._learner = learner
        self._worker_count = workers
        self._seed = seed
        self._differentiate = pool.spread(_Replica(make_learner), 1, shares=workers)

    def _divide(self, batch: Batch) -> list[_Share]:
        """Give each worker every n-th row, since rows are sorted by command and each worker needs all commands."""
        shares = []
        for worker in range(self._worker_count):
            rows = {name: values[worker :: self._worker_count] for name, values in batch.items()}
            shares.append(_Share(rows, dropout_seed=(self._seed, self._learner.steps, worker)))
        return shares

    def train(self, batch: Batch) -> Row:
        """Take one training step with the mean of the workers' gradients, and return its signals."""
        learner = self._learner
        shares = self._divide(batch)
        row_counts = np.array([len(next(iter(share.rows.values()))) for share in shares], np.float32)
        fractions = row_counts / row_counts.sum()

        def mean(by_worker: Iterable[np.ndarray | float]) -> np.ndarray:
            return np.asarray(sum(value * fraction for value, fraction in zip(by_worker, fractions, strict=True)))

        weights = {name: variable.numpy() for name, variable in learner.network.weights().items()}
        results = list(self._differentiate(shares, weights))

        for index, variable in enumerate(_batch_norm_statistics(learner)):
            variable.assign(mean(result.statistics[index] for result in results))
        gradients_by_variable = zip(*(result.gradients for result in results), strict=True)
        signals = learner.optimiser.descend([mean(gradients) for gradients in gradients_by_variable])
        for name in results[0].losses:
            signals[name] = float(mean(result.losses[name] for result in results))
        return signals
