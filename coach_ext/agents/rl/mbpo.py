"""Model-based policy optimisation (Janner et al., 2019): SAC, fed mostly by short rollouts of a learnt model."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from coach_ext.agents.rl.dynamics import Dynamics
from coach_ext.agents.rl.flat import FlatTransitions, state_size
from coach_ext.agents.rl.sac import SAC
from coach_ext.core import console
from coach_ext.core.errors import RunError
from coach_ext.core.schedules import value_at
from coach_ext.core.signals import Row
from coach_ext.networks.framework import TUNING
from coach_ext.parameters.continuous import MBPOAgentParameters


class MBPO(SAC, parameters=MBPOAgentParameters):
    """SAC on a mix of real and imagined transitions.

    Rollouts are not saved. A resumed run fits the model again, and makes new ones.
    """

    parameters: MBPOAgentParameters
    #: The rollouts of all retained fits, joined. The first training step sets it.
    _imagined: FlatTransitions

    def build(self) -> None:
        TUNING.large_matrices = True
        super().build()
        parameters = self.parameters
        self._dynamics = Dynamics(parameters.dynamics, state_size(self._layout.inputs), self._action_size, self.seed)
        self.model.keep("dynamics", self._dynamics.variables)
        self._rollouts_by_fit = deque[FlatTransitions](maxlen=parameters.retained_fits)
        #: The number of the period of `steps_between_fits` in which the model was last fitted.
        self._fitted_period = -1
        self._has_warned = False

    def _terminates(self, states: np.ndarray) -> np.ndarray:
        """Return whether an episode ends at each state, by the preset's function. Without one, none ends."""
        terminates = self.parameters.terminates
        if not terminates:
            return np.zeros(len(states), bool)
        try:
            return np.asarray(terminates(states), bool).reshape(len(states))
        except Exception as error:  # The user's own code may raise anything.
            raise self.parameters.error(
                "terminates",
                f"it failed with {error!r}. It gets {states.shape} observations, and gives a bool for each.",
            ) from None

    def _roll_out(self, length: int, random: np.random.Generator) -> Iterator[FlatTransitions]:
        """Yield the transitions of `rollouts_per_fit` rollouts from real states, each of at most `length` steps."""
        chunk_rows = self._dynamics.chunk_rows
        rollout_count = self.parameters.rollouts_per_fit
        for first in range(0, rollout_count, chunk_rows):
            states = self.draw_from_replay(random, (chunk_rows,)).states
            # A chunk keeps its size, so surplus rows and ended rollouts are still computed, but masked.
            is_running = np.arange(first, first + chunk_rows) < rollout_count
            for _ in range(length):
                actions = self.draw_actions(states, random)
                next_states, rewards = self._dynamics.step(states, actions, random)
                is_running &= np.isfinite(next_states).all(axis=1) & np.isfinite(rewards)
                next_states = np.where(is_running[:, None], next_states, states)
                terminated = self._terminates(next_states)
                transitions = FlatTransitions(states, actions, rewards, next_states, terminated.astype(np.float32))
                yield transitions.rows(is_running)
                states = next_states
                is_running = is_running & ~terminated
                if not is_running.any():
                    break

    def _warn_of_wrong_endings(self, real: FlatTransitions) -> None:
        """Warn, once in a run, if the preset's `terminates` disagrees with the environment."""
        if self._has_warned:
            return
        wrong = np.sum(self._terminates(real.next_states) != real.terminated)
        if wrong:
            self._has_warned = True
            console.warn(
                f"agent_params.terminates is wrong about {wrong:,} of {len(real.states):,} real steps, so the model's "
                "episodes end differently. Give a function that says of each observation whether the episode ends."
            )

    def _refit(self, environment_steps: int, random: np.random.Generator) -> Row:
        """Fit the model to the whole replay buffer, add new rollouts to `_imagined`, and return the fit's signals."""
        all_rows = np.arange(self.replay.oldest, self.replay.count)
        rows = all_rows[self.replay.is_transition(all_rows)]
        real = self.read_replay(rows)
        self._warn_of_wrong_endings(real)
        holdout_error = self._dynamics.fit(real, rows)

        scheduled_length = value_at(self.parameters.rollout_length, environment_steps)
        length = max(math.floor(scheduled_length), 1)
        rollouts = FlatTransitions.joined(list(self._roll_out(length, random)))
        self._rollouts_by_fit.append(rollouts)
        if not len(rollouts.states):
            raise RunError("The model of the dynamics gives no numbers. Lower dynamics.learning_rate.")
        self._imagined = FlatTransitions.joined(self._rollouts_by_fit)
        return {"Model Holdout Error": holdout_error, "Rollout Length": length}

    def _mixed_batches(self, random: np.random.Generator) -> FlatTransitions:
        """Return the batches of one call of `learn`. Each has imagined rows, and then its share of real ones."""
        updates, batch_size = self.batches_shape
        real_rows = round(batch_size * self.parameters.real_share)
        imagined_indices = random.integers(len(self._imagined.states), size=(updates, batch_size - real_rows))
        parts = [self._imagined.rows(imagined_indices)]
        if real_rows:
            parts.append(self.draw_from_replay(random, (updates, real_rows)))
        return FlatTransitions.joined(parts, axis=1)

    def train(self, environment_steps: int) -> Row:
        random = np.random.default_rng([self.seed, self.model.steps])
        fit_signals = Row()
        period = environment_steps // self.parameters.steps_between_fits.num_steps
        if period != self._fitted_period:
            fit_signals = self._refit(environment_steps, random)
            self._fitted_period = period
        return self.learn(self._mixed_batches(random), random) | fit_signals
