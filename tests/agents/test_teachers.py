"""The arithmetic of the teachers, and the effect of each of their options."""

from pathlib import Path

import numpy as np
import pytest

import coach_ext as coach
from coach_ext.agents.rl.actor_critic import n_step_returns
from coach_ext.agents.rl.tabular_q import Grid
from coach_ext.data.replay_buffer import DISCOUNT, Experience
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.manager import plan_of
from coach_ext.networks.framework import keras, tf
from coach_ext.networks.optimiser import Optimiser
from tests import toy_tasks as toy
from tests.support import refusal

SEEN = np.float32([[0, 1], [0.5, 1], [1, 1]])


def built(agent):
    return toy.agent_of(toy.preset(agent))


def live_through(agent, steps=16):
    random = np.random.default_rng(0)
    for step in range(steps):
        before = {"observation": SEEN[random.integers(3, size=2)], "episode_start": np.full(2, step == 0)}
        after = {"observation": SEEN[random.integers(3, size=2)]}
        agent.replay.add(
            Experience(np.arange(2), before, random.integers(3, size=2), random.random(2), np.zeros(2, bool), after)
        )


def set_values(network, values, block="Q head"):
    kernel, bias = network.blocks[block].weights[-2:]
    kernel.assign(0 * kernel)
    bias.assign(values)


@pytest.mark.parametrize(
    ("double", "terminated", "loss", "expected"),
    [(False, False, "l2", 4.0**2), (True, False, "l2", 2.0**2), (False, True, "l2", 1.0), (False, False, "huber", 3.5)],
)
def test_the_target_of_dqn(double, terminated, loss, expected):
    agent = built(toy.dqn(coach.QHeadParameters(loss=loss), double))
    set_values(agent.model.network, [0, 1, 0])
    set_values(agent._target, [0, 2, 6])
    batch = {"observation": SEEN[[0] * 32], "next:observation": SEEN[[1] * 32], "action": np.zeros(32, int)}
    batch |= {"reward": np.ones(32, np.float32), "terminated": np.full(32, terminated), DISCOUNT: np.float32(0.5)}
    assert float(agent.model.loss(batch)) == pytest.approx(expected)
    assert float(agent.model.loss(batch | {"importance:": np.full(32, 0.5, np.float32)})) == pytest.approx(expected / 2)


def test_a_dueling_head_adds_the_value_to_centred_advantages():
    agent = built(toy.dqn(coach.DuelingQHeadParameters(scheme=[], loss="l1")))
    set_values(agent.model.network, [3, 0, 0])
    set_values(agent.model.network, [10], "value head")
    batch = {"observation": SEEN[[0] * 32], "next:observation": SEEN[[0] * 32], "action": np.zeros(32, int)}
    batch |= {"reward": np.zeros(32, np.float32), "terminated": np.ones(32, bool), DISCOUNT: np.float32(0.5)}
    assert float(agent.model.loss(batch)) == 12


@pytest.mark.parametrize(("n_step", "discounts"), [(1, {0.5}), (3, {0.5, 0.25, 0.125})])
def test_dqn_draws_returns_of_its_n_step(n_step, discounts):
    (parameters := toy.dqn()).algorithm.n_step = n_step
    live_through(agent := built(parameters))
    assert set(agent._batch(agent.replay.draw(np.random.default_rng(0), 200))[DISCOUNT]) == discounts


@pytest.mark.parametrize(
    ("period", "copies"), [(coach.TrainingSteps(3), [0, 3]), (coach.EnvironmentSteps(8), [0, 2, 4])]
)
def test_when_the_target_network_is_copied(period, copies):
    parameters = toy.dqn()
    parameters.algorithm.num_steps_between_copying_online_weights_to_target = period
    live_through(agent := built(parameters))
    found = []
    for step in range(6):
        online = agent.state()["Q head/1"]
        agent.train(environment_steps=4 * step)
        found += [step] * np.array_equal(agent.state()["target Q head/1"], online)
    assert found == copies


def test_priorities_follow_the_errors_and_beta_weighs_them():
    def trained(**fields):
        live_through(agent := built(toy.dqn(memory=coach.PrioritizedExperienceReplayParameters(max_size=99, **fields))))
        losses = [agent.train(0)["Loss"] for _ in range(4)]
        return agent.state()["priorities"][2:], losses[-1]

    assert np.ptp(trained(alpha=0)[0]) == 0
    (priorities, plain), (_, weighted) = (
        trained(alpha=1, epsilon=0.2, beta=coach.ConstantSchedule(beta)) for beta in (0, 1)
    )
    assert 0.2 <= priorities.min() < priorities.max()
    assert weighted < 0.8 * plain


def test_gradients_can_be_clipped():
    def first_moment(limit):
        parameters = toy.dqn()
        parameters.network_wrappers["main"].clip_gradients = limit
        live_through(agent := built(parameters))
        agent.train(0)
        return np.sqrt(sum(np.sum(part.numpy() ** 2) for part in agent.model.optimiser._adam._momentums))

    assert first_moment(0.001) == pytest.approx(0.1 * 0.001, rel=0.01)
    assert first_moment(None) > 0.001


def test_the_fused_optimiser_is_keras_adam():
    found = []
    for fused in (True, False):
        weights = keras.Variable([1.0, -2.0])
        optimiser = Optimiser(
            coach.NetworkParameters(learning_rate=0.1), tf.distribute.get_strategy(), [weights],
            lambda batch, weights=weights: tf.reduce_sum((batch["x"] * weights) ** 2), fused=fused,
        )  # fmt: skip
        for _ in range(8):
            optimiser.update({"x": np.float32([[1, 3]])})
        found.append(weights.numpy())
    np.testing.assert_allclose(*found, rtol=1e-4)
    assert found[0][0] < 0.5


def test_returns_stop_at_a_termination_and_go_on_from_the_value_at_any_other_end():
    # Two slots take turns. The first terminates and begins anew; the second is still playing.
    rows, previous = np.array([2, 3, 4, 5, 7]), np.array([0, 1, 2, 3, 6])
    batch = {"reward": np.float32([1, 10, 2, 20, 3]), "terminated": np.array([0, 0, 1, 0, 0], bool)}
    assert n_step_returns(rows, previous, batch, np.full(5, 100.0), 0.5).tolist() == [2, 45, 2, 70, 53]


def test_the_loss_of_the_actor_critic():
    parameters = toy.actor_critic()
    parameters.network_wrappers["main"].heads_parameters[1].loss_weight = 0.25
    agent = built(parameters)
    set_values(agent.model.network, [0, 0, 0], "policy head")
    set_values(agent.model.network, [1], "value head")
    loss = agent.model.loss({"observation": SEEN, "action": np.arange(3), "return:": np.full(3, 3, np.float32)})
    assert float(loss) == pytest.approx(0.25 * 2**2 + 2 * np.log(3) - 0.1 * np.log(3))


def test_truncation_is_not_termination():
    parameters = toy.tabular()
    parameters.algorithm.discount, parameters.learning_rate = 0.5, 0.5
    graph = toy.preset(parameters, "Endless", steps=30)
    graph.env_params.max_episode_steps = 1
    result = graph.improve()
    assert result["best_evaluation_reward"] == 1
    np.testing.assert_allclose(
        read_checkpoint(Path(result["run_folder"], "checkpoint/last.ckpt")).state["table"], 2, atol=0.01
    )


def test_bins_and_their_bounds():
    parameters = coach.TabularQAgentParameters(bins=4, bounds={"observation": [(0, 2), (0, 1)]}, initial_q=7)
    grid = Grid(parameters, plan_of(toy.preset(parameters)).spec)
    assert grid.states_of({"observation": np.float32([[-9, 0], [0.6, 0], [9, 0], [0, 0.3], [9, 9]])}).tolist() == [
        0,
        1,
        3,
        4,
        15,
    ]
    assert built(parameters).state()["table"].tolist() == [[7] * 3] * 16


@pytest.mark.parametrize("kind", ["discrete", "shifted", "multi_discrete", "multi_binary", "dict"])
def test_a_table_learns_from_every_kind_of_observation(kind):
    parameters = toy.tabular()
    parameters.bins = 2
    assert toy.preset(parameters, kind=kind).improve()["best_evaluation_reward"] == 5


@pytest.mark.parametrize("kind", ["goal", "shifted", "multi_discrete"])
def test_a_network_learns_from_the_other_kinds_too(kind):
    assert toy.preset(toy.dqn(), kind=kind).improve()["best_evaluation_reward"] == 5


@pytest.mark.parametrize(
    ("preset", "change", "message"),
    [
        ("CartPole_DQN", "env_params.level='Pendulum-v1'", "it chooses one of a few actions"),
        ("CartPole_DQN", "agent_params.memory.max_size=3", "Use 8 or more"),
        (
            "CartPole_DQN",
            "agent_params.algorithm.num_consecutive_playing_steps=EnvironmentSteps(0)",
            "learns from its play",
        ),
        ("CartPole_DQN", "agent_params.network_wrappers['main'].mixed_precision=True", "only cloning"),
        ("CartPole_ActorCritic", "env_params.num_envs=3", "multiple of num_envs"),
        ("CartPole_ActorCritic", "heatup_steps=EnvironmentSteps(3)", "Leave it out"),
        ("CartPole_ActorCritic", "agent_params.network_wrappers['main'].batch_size=8", "what was just played"),
        ("CartPole_BC", "agent_params.network_wrappers['main'].heads_parameters[0].loss='l1'", "cross-entropy"),
        ("FrozenLake_TabularQ", "env_params.level='CartPole-v1'", "needs a finite range for each of its 4"),
        ("FrozenLake_TabularQ", "env_params.level='Acrobot-v1'; agent_params.bins=99", "Use fewer bins"),
        ("Dataset_BC", "preset_validation_params.min_reward_threshold=1", "needs an environment"),
    ],
)
def test_what_cannot_work_is_refused(preset, change, message):
    assert message in refusal("check", preset, "-cp", change)


def test_agents_and_heads_belong_to_their_environments():
    assert "has no use for VHeadParameters" in refusal("check", toy.preset_file("preset(dqn(coach.VHeadParameters()))"))
    assert "use BCAgentParameters" in refusal("check", toy.preset_file("preset(coach.CILAgentParameters())"))
    file = toy.preset_file("coach.BasicRLGraphManager(dqn(), coach.CarlaEnvironmentParameters())")
    assert "it chooses one of a few actions" in refusal("check", file)
