import warnings
from pathlib import Path

import numpy as np
import pytest

import coach_ext as coach
from coach_ext.agents.evolution.nes import Generation, utilities_of
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.run_folder import CURVE_NAME
from tests import toy_tasks as toy
from tests.support import coach as command
from tests.support import csv_rows, last_state, refusal, tiny_preset_with


@pytest.mark.parametrize("shaping", ["ranked", "standardised"])
def test_equal_scores_pull_nowhere_and_the_better_pull_more(shaping):
    with warnings.catch_warnings(action="error"):
        assert not utilities_of(np.full(6, 0.1), shaping).any()
        first, second, third, fourth = found = utilities_of(np.array([3e200, 1e200, 3e200, 2e200]), shaping)
    assert first == third > fourth > second
    assert found.sum() == pytest.approx(0)


@pytest.mark.parametrize("mirrored", [True, False])
def test_the_gradient_estimates_that_of_a_linear_fitness(mirrored):
    slope, generation = np.float32([1, -2, 0.5]), Generation(0, 0, None, [np.zeros(3, np.float32)], 0.1)
    candidates = generation.candidates(4000, mirrored)
    fitness = np.array([item.sign * 0.1 * generation._noise(item.seed)[0] @ slope for item in candidates])
    assert len({item.seed for item in candidates}) == (2000 if mirrored else 4000)
    np.testing.assert_allclose(generation.gradient(candidates, fitness)[0], -slope, atol=0.15)


def test_the_presets_fitness_is_what_evolves_and_ranks_and_episodes_are_cut():
    seen = []

    def contrary(episode):
        seen.append((episode.length, len(episode.infos), episode.info["cue"]))
        return -episode.reward

    agent = toy.evolution(
        fitness=contrary, max_episode_steps=4, episodes_per_candidate=2, fitness_shaping="standardised"
    )
    result = toy.preset(agent, steps=12, kind="discrete").improve(seed=1)
    assert (result["best_score"], result["best_evaluation_reward"]) == (0, 0)
    assert result["environment_steps"] == 12 * 16 * 2 * 4
    assert {item[:2] for item in seen} == {(4, 4), (5, 5)}
    assert {item[2] for item in seen} == {0, 1, 2}
    assert float(csv_rows(Path(result["run_folder"], CURVE_NAME))[0]["Evaluation Fitness"]) < 0


def test_a_small_sigma_learns_as_well_as_a_large_one():
    agent = toy.evolution(sigma=0.0001)
    agent.network_wrappers["main"].learning_rate = 0.00003
    assert toy.preset(agent, steps=20, kind="discrete").improve(seed=1)["best_evaluation_reward"] == 5


def test_generations_of_equals_are_reported_once(capsys):
    toy.preset(toy.evolution(fitness=lambda episode: 7), steps=7).improve()
    assert capsys.readouterr().err.count("all candidates were equally fit, so nothing is learnt. Unless 7 is") == 1


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one():
    first = toy.preset(toy.evolution(), steps=2).improve()
    resumed = toy.preset(toy.evolution(), steps=4).improve(restore=first["run_folder"])
    np.testing.assert_equal(last_state(resumed), last_state(toy.preset(toy.evolution(), steps=4).improve()))


def test_refining_a_driver_changes_its_branches_alone(run):
    preset = tiny_preset_with(
        Path(),
        "network.batch_size, network.frozen = 32, ['forward_camera', 'measurements', 'middleware']",
        "graph_manager.agent_params = coach.NESAgentParameters(",
        "    network_wrappers=agent.network_wrappers, input_filter=agent.input_filter, population_size=4, sigma=0.5,",
        "    max_episode_steps=40, fitness=lambda drive: drive.info['progress_m'] - drive.info['collision_other'])",
    )
    assert "Set initial_policy" in refusal("-p", preset)
    command("-p", preset, "--initial-policy", run, "-cp", "improve_steps=TrainingSteps(2)")
    before, after = read_checkpoint(run / "checkpoint/best.ckpt").state, last_state(toy.last_run()[0])
    changed = {name.partition("/")[0] for name in after if not np.array_equal(before.get(name), after[name])}
    assert "branch 0" in changed
    assert not changed & {"forward_camera", "measurements", "middleware"}
    command("export", toy.last_run()[0], "-o", "refined.onnx")


@pytest.mark.slow
def test_a_preset_as_the_initial_policy_is_trained_once():
    graph = toy.preset(toy.evolution(), steps=1)
    graph.agent_params.network_wrappers["main"].initial_policy = toy.preset(toy.actor_critic())
    assert [graph.improve()["best_evaluation_reward"] for _ in range(2)] == [5, 5]
    assert len(list(Path("datasets/teachers").glob("*/*"))) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("agent_params.population_size=5", "Use an even number"),
        ("agent_params.network_wrappers['main'].batch_size=8", "no batches"),
        ("heatup_steps=EnvironmentSteps(5)", "only the candidates play"),
        ("env_params.num_envs=2", "episodes_per_candidate"),
    ],
)
def test_what_would_have_no_effect_is_refused(change, message):
    assert message in refusal("check", "CartPole_NES", "-cp", change)


def test_a_broken_fitness_function_is_named():
    with pytest.raises(coach.InputError, match=r"fitness: it failed with KeyError\('x'\).* info has cue"):
        toy.preset(toy.evolution(fitness=lambda episode: episode.info["x"])).improve()
    with pytest.raises(coach.RunError, match="gave nan"):
        toy.preset(toy.evolution(fitness=lambda episode: float("nan"))).improve()
