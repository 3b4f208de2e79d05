"""Model-based policy optimisation (Janner et al., 2019): SAC, fed mostly by short rollouts of a learnt model."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from coach_ext.agents.agent import Agent
from coach_ext.agents.dynamics import Dynamics
from coach_ext.agents.sac import SAC
from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.core.schedules import value_at
from coach_ext.core.spaces import Batch
from coach_ext.data.flat import Flat, state_size
from coach_ext.data.replay import Replay
from coach_ext.networks.layout import Layout
from coach_ext.parameters.continuous import MBPOAgentParameters
from coach_ext.policy.contract import Contract

_ERROR, _LENGTH = "Model Holdout Error", "Rollout Length"


class MBPO(Agent):
    """Rollouts are not saved. A resumed run fits the model again, and makes new ones."""

    replay: Replay
    signals = (*SAC.signals, _ERROR, _LENGTH)

    def __init__(self, parameters: MBPOAgentParameters, contract: Contract, layout: Layout, seed: int) -> None:
        self._parameters, self.contract, self._seed = parameters, contract, seed
        self._sac = SAC(parameters, contract, layout, seed)
        self.model, self.replay = self._sac.model, self._sac.replay
        self._dynamics = Dynamics(parameters.dynamics, state_size(layout.inputs), contract.actions.shape[0], seed)
        self._sac.model.keep("dynamics", self._dynamics.variables)
        self._rollouts = deque[Flat](maxlen=parameters.retained_fits)
        self._fitted_period, self._has_warned = -1, False

    def playing_outputs(self, batch: Batch, random: np.random.Generator) -> Batch:
        return self._sac.playing_outputs(batch, random)

    def _ends(self, states: np.ndarray) -> np.ndarray:
        if not (terminates := self._parameters.terminates):
            return np.zeros(len(states), bool)
        try:
            return np.asarray(terminates(states), bool).reshape(len(states))
        except Exception as error:  # The user's own code.
            raise self._parameters.error(
                "terminates",
                f"it failed with {error!r}. It gets {states.shape} observations, and gives a bool for each.",
            ) from None

    def _roll_out(self, length: int, random: np.random.Generator) -> Iterator[Flat]:
        size, wanted = self._dynamics.chunk_rows, self._parameters.rollouts_per_fit
        for first in range(0, wanted, size):
            states, going = self._sac.draw_real(random, (size,)).states, np.arange(first, first + size) < wanted
            for _ in range(length):
                actions = self._sac.draw_actions(states, random)
                next_states, rewards = self._dynamics.step(states, actions, random)
                going &= np.isfinite(next_states).all(axis=1) & np.isfinite(rewards)
                next_states = np.where(going[:, None], next_states, states)
                ends = self._ends(next_states)
                yield Flat(states, actions, rewards, next_states, ends.astype(np.float32)).rows(going)
                states, going = next_states, going & ~ends
                if not going.any():
                    break

    def _refit(self, environment_steps: int, random: np.random.Generator) -> dict[str, float]:
        rows = np.arange(self.replay.oldest, self.replay.count)
        real = self._sac.real(rows := rows[self.replay.is_transition(rows)])
        if not self._has_warned and (wrong := np.sum(self._ends(real.next_states) != real.terminated)):
            self._has_warned = True
            console.warn(
                f"agent_params.terminates is wrong about {wrong:,} of {len(rows):,} real steps, so the model's "
                "episodes end differently. Give a function that says of each observation whether the episode ends."
            )
        error = self._dynamics.fit(real, rows)
        length = max(math.floor(value_at(self._parameters.rollout_length, environment_steps)), 1)
        self._rollouts.append(Flat.joined(list(self._roll_out(length, random))))
        if not len(self._rollouts[-1].states):
            raise RunError("The model of the dynamics gives no numbers. Lower dynamics.learning_rate.")
        self._imagined = Flat.joined(self._rollouts)
        return {_ERROR: error, _LENGTH: length}

    def train(self, environment_steps: int) -> dict[str, float]:
        random, signals = np.random.default_rng([self._seed, self.model.steps]), {}
        if (period := environment_steps // self._parameters.steps_between_fits.num_steps) != self._fitted_period:
            signals, self._fitted_period = self._refit(environment_steps, random), period
        updates, size = self._sac.batches_shape
        real = round(size * self._parameters.real_share)
        parts = [self._imagined.rows(random.integers(len(self._imagined.states), size=(updates, size - real)))]
        parts += [self._sac.draw_real(random, (updates, real))] if real else []
        return self._sac.learn(Flat.joined(parts, axis=1), random) | signals
