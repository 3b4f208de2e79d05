"""Generative adversarial imitation, on SAC."""

import dataclasses

import numpy as np

from coach_ext.agents.base import Inputs, Plan
from coach_ext.agents.imitation.agent import find_dataset
from coach_ext.agents.rl.flat import FlatTransitions, flat_states, unit_actions
from coach_ext.agents.rl.sac import SAC
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.signals import LOSS, Row
from coach_ext.data.dataset import FilteredStore
from coach_ext.networks.ensemble import Ensemble
from coach_ext.networks.framework import Tensor, keras, tf
from coach_ext.networks.heads.base import Tensors
from coach_ext.networks.internals import compiled
from coach_ext.networks.optimiser import Optimiser
from coach_ext.parameters.continuous import GAILAgentParameters

#: It keeps the numbers of the first weights apart from all else that the run's seed decides.
_FIRST_WEIGHTS_STREAM = 1
#: Each number is divided by its deviation in the demonstrations, but at least by this, so that a number that they hold
#: still does not swamp the others.
_LEAST_SCALE = 0.1


class GAIL(SAC, parameters=GAILAgentParameters):
    """SAC, with rewards from a discriminator that tells demonstrated steps from played ones.

    A step is a row of numbers here: the flat state, and then the action from -1 to 1.
    """

    parameters: GAILAgentParameters

    @classmethod
    def find_learning_sources(cls, plan: Plan) -> Inputs:
        return Inputs([find_dataset(plan)])

    def build(self) -> None:
        self._store = self.learning_sources.datasets[0]
        self._demonstrated = self._read_demonstrated_steps()
        super().build()
        self._build_discriminator()
        self._compiled_rewards = compiled(lambda batch: self.rewards(batch["played"]), fused=True)

    def _read_demonstrated_steps(self) -> np.ndarray:
        """Return all steps of the dataset, as (frames, numbers)."""
        source = FilteredStore(self._store, self.plan.batch_pipelines)
        frames = np.arange(len(self._store))
        inputs = self.plan.layout.inputs
        observations = {name: np.concatenate(list(source.frames(name, frames)), axis=-1) for name in inputs}
        states = flat_states(observations, inputs)
        actions = unit_actions(source.column(ACTION), self.spec.actions)
        return np.hstack([states, actions])

    def _build_discriminator(self) -> None:
        """Make the discriminator, the statistics of its inputs and its optimiser, and have checkpoints keep them."""
        parameters = self.parameters
        sizes = [self._demonstrated.shape[1], *parameters.discriminator_units, 1]
        self._discriminator = Ensemble(1, sizes, tf.tanh, np.random.default_rng([self.seed, _FIRST_WEIGHTS_STREAM]))
        self._mean = keras.Variable(self._demonstrated.mean(axis=0), trainable=False)
        self._scale = keras.Variable(np.maximum(self._demonstrated.std(axis=0), _LEAST_SCALE), trainable=False)

        settings = dataclasses.replace(parameters.main_network, learning_rate=parameters.discriminator_learning_rate)
        trained = self._discriminator.variables
        self._discriminator_optimiser = Optimiser(
            settings, tf.distribute.get_strategy(), trained, self.discriminator_loss, fused=True
        )
        self.model.keep("discriminator", [*trained, self._mean, self._scale, *self._discriminator_optimiser.variables])

    def _normalised(self, steps: Tensor) -> Tensor:
        return (steps - self._mean.value) / self._scale.value

    def _logits(self, normalised_steps: Tensor) -> Tensor:
        """Return the log odds that each step is demonstrated, as (rows,)."""
        return self._discriminator(normalised_steps)[0, :, 0]

    def discriminator_loss(self, batch: Tensors) -> Tensor:
        """Return the cross entropy of telling "demonstrated" from "played" steps, plus the gradient penalty.

        The penalty is taken at a point between each pair of steps, and "shares" says how far along it lies.
        """
        demonstrated = self._normalised(batch["demonstrated"])
        played = self._normalised(batch["played"])
        between = played + batch["shares"] * (demonstrated - played)
        with tf.GradientTape() as tape:
            tape.watch(between)
            logits_between = self._logits(between)
        slopes = tape.gradient(logits_between, between)
        penalty = self.parameters.gradient_penalty * tf.reduce_sum(tf.square(slopes), axis=1)
        cross_entropy = tf.nn.softplus(-self._logits(demonstrated)) + tf.nn.softplus(self._logits(played))
        return tf.reduce_mean(cross_entropy + penalty)

    def rewards(self, steps: Tensor) -> Tensor:
        """Return each step's learnt reward, of the kind that the preset names."""
        logits = self._logits(self._normalised(steps))
        by_kind = {"logit": logits, "positive": tf.nn.softplus(logits), "negative": -tf.nn.softplus(-logits)}
        return by_kind[self.parameters.reward]

    def _train_discriminator(self, played: np.ndarray, random: np.random.Generator) -> float:
        """Take one step on a batch of played steps and as many demonstrated ones, and return the loss."""
        rows = self.parameters.main_network.batch_size
        demonstrated = self._demonstrated[random.integers(len(self._demonstrated), size=rows)]
        shares = random.random((rows, 1), np.float32)
        signals = self._discriminator_optimiser.update(
            {"demonstrated": demonstrated, "played": played, "shares": shares}
        )
        return signals[LOSS]

    def learn(self, batches: FlatTransitions, random: np.random.Generator) -> Row:
        """Train the discriminator on the first batch, and then SAC on all of them with the learnt rewards.

        The environment's rewards are replaced before anything reads them.
        """
        played = np.concatenate([batches.states, batches.actions], axis=2)  # (updates, rows, numbers)
        discriminator_loss = self._train_discriminator(played[0], random)
        rewards = self._compiled_rewards({"played": played.reshape(-1, played.shape[2])}).numpy()
        relabelled = batches._replace(rewards=rewards.reshape(batches.rewards.shape))
        signals = super().learn(relabelled, random)
        return signals | {"Discriminator Loss": discriminator_loss, "Learnt Reward": float(rewards.mean())}

    def describe_learning_sources(self) -> str:
        return f"{len(self._store):,} frames of {self._store.folder} and its own play"
