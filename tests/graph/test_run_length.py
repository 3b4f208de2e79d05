"""Schedules follow the run's length."""

import pytest

from coach_ext import EnvironmentSteps, LinearSchedule, load_preset
from coach_ext.graph.manager import plan_of
from coach_ext.graph.run_folder import CURVE_NAME
from tests import toy_tasks as toy
from tests.support import csv_rows, tiny_preset_with, train


@pytest.mark.parametrize("preset", ["CARLA_CIL", "CARLA_Quick", "CARLA_CIL_Lite", "CARLA_DAgger", "CARLA_Path"])
@pytest.mark.parametrize("steps", [200, 1_000_000])
def test_a_shipped_presets_rate_falls_until_the_run_ends(preset, steps):
    plan = plan_of(load_preset(preset, f"improve_steps=TrainingSteps({steps})"))
    assert plan.agent.network_wrappers["main"].learning_rate.decay_steps == steps


@pytest.mark.parametrize(
    ("own_steps", "steps", "expected"), [(None, 40, 40), (6, 40, 40), (6, 3, 3), (4, 40, 4), (4, 2, 2), (90, 40, 90)]
)
def test_a_rate_keeps_only_a_length_that_is_its_own(tmp_path, own_steps, steps, expected):
    preset = tiny_preset_with(tmp_path, f"network.learning_rate = coach.LinearSchedule(0.1, 0.001, {own_steps})")
    plan = plan_of(load_preset(preset, f"improve_steps=TrainingSteps({steps})"))
    assert plan.agent.network_wrappers["main"].learning_rate.decay_steps == expected


def test_a_length_that_an_override_gives_is_kept():
    rate = "agent_params.network_wrappers['main'].learning_rate"
    plan = plan_of(load_preset("CARLA_CIL", [f"{rate}.decay_steps=50", "improve_steps=TrainingSteps(200)"]))
    assert plan.agent.network_wrappers["main"].learning_rate.decay_steps == 50


def test_the_rate_that_is_logged_follows(tmp_path, dataset):
    preset = tiny_preset_with(tmp_path, "network.learning_rate = coach.LinearSchedule(0.1, 0.0, 6)")
    changes = "improve_steps=TrainingSteps(20); steps_between_evaluation_periods=TrainingSteps(1); "
    run, _ = train(tmp_path / "runs", dataset, changes + "evaluation_steps=EnvironmentEpisodes(0)", preset=preset)
    rates = [float(row["Learning Rate/Mean"]) for row in csv_rows(run / CURVE_NAME) if row["Learning Rate/Mean"]]
    assert rates[10] == pytest.approx(0.05, abs=0.006)


def test_exploration_counts_the_run_in_environment_steps():
    graph = toy.preset(toy.dqn(), steps=10)
    graph.agent_params.algorithm.num_consecutive_playing_steps = EnvironmentSteps(4)
    graph.agent_params.exploration.epsilon_schedule = LinearSchedule(1, 0)
    assert plan_of(graph).agent.exploration.epsilon_schedule.decay_steps == 40


def test_a_longer_run_is_still_evaluated_only_at_its_end():
    graph = load_preset(toy.preset_file("preset(tabular(), steps=10)"), "improve_steps=TrainingSteps(30)")
    assert graph.schedule_params.steps_between_evaluation_periods is None
