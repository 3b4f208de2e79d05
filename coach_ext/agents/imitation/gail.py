"""Generative adversarial imitation, on SAC."""

import dataclasses

import numpy as np

from coach_ext.agents.base import Inputs, Plan
from coach_ext.agents.imitation.agent import find_dataset
from coach_ext.agents.rl.sac import SAC, Flat, flat_states, unit_actions
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.signals import LOSS
from coach_ext.data.dataset import FilteredStore
from coach_ext.networks.ensemble import Ensemble
from coach_ext.networks.framework import Tensor, keras, tf
from coach_ext.networks.internals import compiled
from coach_ext.networks.optimiser import Optimiser
from coach_ext.parameters.continuous import GAILAgentParameters

#: Of the demonstrations' deviation, so that a number that they hold still does not swamp the others.
_LEAST_SCALE = 0.1


class GAIL(SAC, parameters=GAILAgentParameters):
    @classmethod
    def find_learning_sources(cls, plan: Plan) -> Inputs:
        return Inputs([find_dataset(plan)])

    def build(self) -> None:
        parameters, self._store = self.parameters, self.learning_sources.datasets[0]
        source, frames = FilteredStore(self._store, self.plan.batch_pipelines), np.arange(len(self._store))
        seen = {name: np.concatenate(list(source.frames(name, frames)), axis=-1) for name in self.plan.layout.inputs}
        states = flat_states(seen, self.plan.layout.inputs)
        #: (frames, numbers): each state, and then its action from -1 to 1.
        self._demonstrated = np.hstack([states, unit_actions(source.column(ACTION), self.spec.actions)])
        super().build()
        sizes = [self._demonstrated.shape[1], *parameters.discriminator_units, 1]
        self._discriminator = Ensemble(1, sizes, tf.tanh, np.random.default_rng([self.seed, 1]))
        statistics = self._demonstrated.mean(axis=0), np.maximum(self._demonstrated.std(axis=0), _LEAST_SCALE)
        self._mean, self._scale = (keras.Variable(values, trainable=False) for values in statistics)
        settings = dataclasses.replace(self._network, learning_rate=parameters.discriminator_learning_rate)
        trained = self._discriminator.variables
        self._judging = Optimiser(settings, tf.distribute.get_strategy(), trained, self.discriminator_loss, fused=True)
        self.model.keep("discriminator", [*trained, self._mean, self._scale, *self._judging.variables])
        self._compiled_rewards = compiled(lambda batch: self.rewards(batch["played"]), fused=True)

    def _normalised(self, steps: Tensor) -> Tensor:
        return (steps - self._mean.value) / self._scale.value

    def _logits(self, normalised: Tensor) -> Tensor:
        """(rows,): the log odds that each step is demonstrated."""
        return self._discriminator(normalised)[0, :, 0]

    def discriminator_loss(self, batch: dict[str, Tensor]) -> Tensor:
        shown, played = self._normalised(batch["demonstrated"]), self._normalised(batch["played"])
        between = played + batch["shares"] * (shown - played)
        with tf.GradientTape() as tape:
            tape.watch(between)
            logits = self._logits(between)
        penalty = self.parameters.gradient_penalty * tf.reduce_sum(tf.square(tape.gradient(logits, between)), axis=1)
        return tf.reduce_mean(tf.nn.softplus(-self._logits(shown)) + tf.nn.softplus(self._logits(played)) + penalty)

    def rewards(self, steps: Tensor) -> Tensor:
        logits = self._logits(self._normalised(steps))
        kinds = {"logit": logits, "positive": tf.nn.softplus(logits), "negative": -tf.nn.softplus(-logits)}
        return kinds[self.parameters.reward]

    def learn(self, batches: Flat, random: np.random.Generator) -> dict[str, float]:
        """The environment's rewards are replaced before anything reads them."""
        played, rows = np.concatenate([batches.states, batches.actions], axis=2), self.batches_shape[1]
        shown = self._demonstrated[random.integers(len(self._demonstrated), size=rows)]
        batch = {"demonstrated": shown, "played": played[0], "shares": random.random((rows, 1), np.float32)}
        loss = self._judging.update(batch)[LOSS]
        rewards = self._compiled_rewards({"played": played.reshape(-1, played.shape[2])}).numpy()
        signals = super().learn(batches._replace(rewards=rewards.reshape(batches.rewards.shape)), random)
        return signals | {"Discriminator Loss": loss, "Learnt Reward": float(rewards.mean())}

    def describe_learning_sources(self) -> str:
        return f"{len(self._store):,} frames of {self._store.folder} and its own play"
