"""GAIL's arithmetic, and that it learns from demonstrations alone."""

import math

import numpy as np
import pytest

from coach_ext.networks.framework import tf
from tests import toy_tasks as toy
from tests.support import last_state, refusal


class Lying(toy.Cue):
    """It pays for the opposite of what the expert shows."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, -reward, *rest


def graph(level="Cue", steps=200, **fields):
    made = toy.preset(toy.adversarial(**fields), steps=steps, continuous=True)
    made.env_params.level = f"{__name__}:Lying" if level == "Lying" else made.env_params.level
    return made


def linear(**fields):
    """Its discriminator's logit is 3 times the action."""
    agent = toy.agent_of(graph(discriminator_units=[], **fields))
    values = [[[[0], [0], [3]]], [[[0]]], [0] * 3, [1] * 3]
    for variable, value in zip([*agent._discriminator.variables, agent._mean, agent._scale], values, strict=True):
        variable.assign(np.float32(value))
    return agent


@pytest.mark.parametrize(
    ("kind", "expected"), [("logit", math.log(3)), ("positive", math.log(4)), ("negative", math.log(0.75))]
)
def test_the_rewards_of_a_chance_of_three_quarters(kind, expected):
    assert linear(reward=kind).rewards(tf.constant([[5, 5, math.log(3) / 3]])).numpy() == pytest.approx(
        [expected], 1e-5
    )


def test_the_discriminators_loss():
    batch = {"demonstrated": [[0, 0, 1.0]], "played": [[0, 0, 0.5]], "shares": [[0.3]]}
    loss = linear(gradient_penalty=2).discriminator_loss({name: tf.constant(rows) for name, rows in batch.items()})
    assert float(loss) == pytest.approx(math.log1p(math.exp(-3)) + math.log1p(math.exp(1.5)) + 2 * 3**2)


def test_it_imitates_whatever_the_environment_pays():
    honest, lying = (graph(level, 2500, discriminator_learning_rate=0.01).improve() for level in ("Cue", "Lying"))
    assert honest["best_evaluation_reward"] == pytest.approx(-lying["best_evaluation_reward"])
    assert honest["best_evaluation_reward"] > 4
    assert all(np.array_equal(values, last_state(lying)[name]) for name, values in last_state(honest).items())


def test_a_checkpoint_restores_the_discriminator():
    result, agent = graph(steps=20).improve(), toy.agent_of(graph())
    agent.restore(state := last_state(result))
    assert np.array_equal(agent._discriminator.kernels[0].numpy(), state["discriminator/0"])
    assert (agent._discriminator_optimiser.steps, agent.model.steps) == (2, 20)


def test_what_it_has_no_use_for_is_refused():
    assert "holds no frame out" in refusal(
        "check", "Pendulum_GAIL", "-cp", "agent_params.demonstrations.validation_share=0.5"
    )
    assert "bounded real actions" in refusal("check", "Pendulum_GAIL", "-lvl", "CartPole-v1")
