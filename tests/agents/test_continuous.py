from pathlib import Path

import gymnasium
import numpy as np
import pytest

import coach_ext as coach
from coach_ext.agents.rl.dynamics import Dynamics
from coach_ext.agents.rl.flat import FlatTransitions
from coach_ext.agents.rl.mbpo import MBPO
from coach_ext.agents.rl.sac import SAC, squashed
from coach_ext.graph.run_folder import CURVE_NAME
from tests import toy_tasks as toy
from tests.support import coach as command
from tests.support import csv_rows, last_state, refusal


def test_the_squashed_density_integrates_to_one_and_stays_finite_at_the_bounds():
    noise = np.linspace(-6, 6, 4001, dtype=np.float32)[:, None]
    actions, log_densities = (part.numpy() for part in squashed(np.tile(np.float32([0.3, -0.7]), (4001, 1)), noise))
    assert np.trapezoid(np.exp(log_densities), actions[:, 0]) == pytest.approx(1, abs=1e-3)
    assert np.isfinite(squashed(np.float32([[50, 0]]), noise[:1])[1])


def test_the_critics_bootstrap_unless_terminated_and_the_temperature_falls_for_less_entropy():
    parameters = toy.soft()
    algorithm = parameters.algorithm
    algorithm.discount, algorithm.rate_for_copying_weights_to_target, algorithm.num_consecutive_training_steps = (
        0.5,
        0.2,
        100,
    )
    algorithm.initial_temperature, algorithm.target_entropy = 0.001, -50
    agent, random = toy.agent_of(toy.preset(parameters, continuous=True)), np.random.default_rng(0)
    ends = random.integers(2, size=agent.batches_shape).astype(np.float32)
    states, actions = np.stack([ends, ends], axis=-1), np.float32(random.uniform(-1, 1, (*ends.shape, 1)))
    signals = [
        agent.learn(FlatTransitions(states, actions, np.ones_like(ends), states, ends), random) for _ in range(4)
    ]
    values = agent._values(agent._critics, np.float32([[0, 0], [1, 1]]), np.zeros((2, 1), np.float32))
    np.testing.assert_allclose(values, [[2, 1], [2, 1]], atol=0.1)
    assert agent.model.steps == 400
    assert signals[1]["Temperature"] < signals[0]["Temperature"] < 0.001


def test_the_ensemble_learns_change_reward_and_noise_whatever_the_scales():
    random = np.random.default_rng(0)
    states, actions = (
        np.float32(random.normal([500, 0], [100, 0.01], (1024, 2))),
        np.float32(random.uniform(-1, 1, (1024, 1))),
    )
    changes = np.float32(actions * [20, 0.001] + random.normal(0, [2, 0], (1024, 2)))
    parameters = coach.DynamicsParameters(ensemble_size=5, elites=4, units=(32,), learning_rate=0.01, batch_size=64)
    dynamics = Dynamics(parameters, 2, 1, 0)
    assert (
        dynamics.fit(FlatTransitions(states, actions, states[:, 0] / 100, states + changes, None), np.arange(1024))
        < 0.03
    )
    assert dynamics._optimiser.steps < parameters.max_epochs * 13
    next_states, rewards = dynamics.step(states, actions, random)
    assert np.std(next_states[:, 0] - states[:, 0] - 20 * actions[:, 0]) == pytest.approx(2, rel=0.3)
    assert np.abs(rewards - states[:, 0] / 100).mean() < 0.1
    few, many = dynamics._held_out(np.arange(500)), dynamics._held_out(np.arange(100_000))
    assert (few.sum(), many.sum()) == pytest.approx((100, 5000), abs=2)
    assert not (many[:500] & ~few).any()  # Nothing that was trained on is held out later.


@pytest.mark.slow
def test_rollouts_follow_their_schedule_and_end_where_the_preset_says_and_batches_are_mixed(monkeypatch):
    seen, learn, refit = [], SAC.learn, MBPO._refit
    rollouts = []
    monkeypatch.setattr(
        SAC, "learn", lambda self, batches, random: seen.append(batches) or learn(self, batches, random)
    )
    monkeypatch.setattr(MBPO, "_refit", lambda self, *rest: (refit(self, *rest), rollouts.append(self._imagined))[0])
    agent = toy.model_based(
        rollout_length=coach.LinearSchedule(1, 3, 120), terminates=lambda states: states[:, 0] > 0.7
    )
    agent.real_share = 0.25
    result = toy.preset(agent, steps=310, continuous=True).improve()
    rows = [row for row in csv_rows(Path(result["run_folder"], CURVE_NAME)) if row["Model Holdout Error/Mean"]]
    assert [float(row["Rollout Length/Mean"]) for row in rows] == [1, 2, 3]
    assert len(rollouts[0].states) == 500
    assert len(rollouts[1].states) == 1000 - rollouts[1].terminated[:500].sum() < 1000
    assert (rollouts[2].terminated == (rollouts[2].next_states[:, 0] > 0.7)).all()
    is_real = np.isin(seen[-1].next_states[..., 0], [0, 0.5, 1])
    assert is_real.sum(axis=1).tolist() == [16] * 10


@pytest.mark.slow
def test_a_resumed_run_has_its_critics_model_and_replay_and_writes_no_row_twice():
    preset = toy.preset_file("preset(model_based(), steps=40, continuous=True)")
    assert "terminates is wrong about" in command("-p", preset, "-cp", "heatup_steps=EnvironmentSteps(20)").errors
    first = toy.last_run()[0]
    assert {"critic", "dynamics"} <= {name.partition("/")[0] for name in last_state(first)}
    command("-p", preset, "-crd", first, "-cp", "heatup_steps=EnvironmentSteps(20); improve_steps=TrainingSteps(80)")
    second, result = toy.last_run()
    assert (result["training_steps"], result["environment_steps"]) == (80, 20 + 8 * 4)
    pieces = sorted((second / "checkpoint/replay").iterdir())
    assert pieces[0].samefile(first / "checkpoint/replay" / pieces[0].name)
    assert [piece.stem[:12] for piece in pieces[1:]] == [piece.stem[13:] for piece in pieces[:-1]]
    command("collect", "-p", preset, "--policy", second, "-o", "recorded", "--frames", 10)
    command("export", second, "-o", "teacher.onnx")


@pytest.mark.parametrize("level", ["half_cheetah", "hopper", "walker2d", "ant", "inverted_pendulum"])
def test_each_mujoco_levels_termination_is_the_environments_own(level):
    graph = coach.load_preset("Mujoco_MBPO", f"env_params.level={level!r}")
    parameters, terminates = graph.env_params, graph.agent_params.terminates or (lambda states: np.zeros(len(states)))
    environment = gymnasium.make(parameters.full_level_name(level), **parameters.additional_simulator_parameters)
    environment.action_space.seed(0)
    environment.reset(seed=0)
    steps = []
    for _ in range(600):
        steps.append(environment.step(environment.action_space.sample()))
        if steps[-1][2]:
            environment.reset()
    assert terminates(np.array([step[0] for step in steps])).tolist() == [step[2] for step in steps]
    assert any(step[2] for step in steps) == (level != "half_cheetah")


def test_a_level_brings_its_own_settings_and_overrides_hold_for_it():
    def settings(*overrides):
        agent = coach.load_preset("Mujoco_MBPO", overrides).agent_params
        return agent.algorithm.num_consecutive_training_steps, agent.real_share

    assert settings() == (40, 0.05)
    assert settings("agent_params.real_share=0.5", "env_params.level='Hopper-v5'") == (20, 0.5)
    assert "27" in command("check", "Mujoco_MBPO", "-lvl", "ant").output.split("Network")[0]  # No contact forces.
    graph = coach.load_preset("Mujoco_MBPO")
    graph.env_params.level = "hopper"
    with pytest.raises(coach.InputError, match="choose_level"):
        graph.improve()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("env_params.level='CartPole-v1'", "bounded real actions"),
        ("agent_params.dynamics.elites=8", "the ensemble has 7"),
        ("agent_params.algorithm.num_consecutive_playing_steps=EnvironmentSteps(0)", "learns from its play"),
        ("agent_params.network_wrappers['main'].heads_parameters[0].loss='l1'", "a loss of its own"),
    ],
)
def test_what_cannot_work_is_refused(change, message):
    assert message in refusal("check", "Pendulum_MBPO", "-cp", change)
