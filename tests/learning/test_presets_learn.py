"""Shipped presets, trained from nothing as a user would. Each takes minutes."""

import json
from pathlib import Path

import pytest

import coach_ext
from tests.support import coach

pytestmark = pytest.mark.slow

TASK_PRESETS = [
    "CartPole_DQN",
    "CartPole_ActorCritic",
    "CartPole_BC",
    "CartPole_DAgger",
    "CartPole_NES",
    "FrozenLake_TabularQ",
    "Pendulum_BC",
    "Pendulum_MBPO",
    "Mujoco_MBPO -lvl inverted_pendulum",
]


@pytest.mark.parametrize("words", TASK_PRESETS)
def test_a_task_preset_reaches_its_threshold_on_fresh_episodes(words):
    preset, *flags = words.split()
    coach("-p", preset, *flags)
    (path,) = Path("experiments", preset).glob("*/result.json")
    result = json.loads(path.read_text())
    assert result["test_reward"] >= result["reward_threshold"]


def test_the_quick_start_passes_nocrash_in_an_unseen_town_and_weather():
    """Each threshold is about two standard errors of 50 episodes below the worst seed in docs/figures.md."""
    coach("-p", "CARLA_Quick")
    (run,) = Path("experiments", "CARLA_Quick").iterdir()
    rows = {row["task"]: row for row in coach_ext.read_benchmark(run).summary}
    assert {(row["town"], row["episodes"]) for row in rows.values()} == {("Town02", 50)}
    for task, threshold in {"empty": 86, "regular": 88, "dense": 72}.items():
        assert rows[task]["success"] >= threshold, rows


def test_carla_cil_lite_navigates_an_unseen_town_and_weather():
    coach("-p", "CARLA_CIL_Lite")
    (run,) = Path("experiments", "CARLA_CIL_Lite").iterdir()
    episodes = coach_ext.read_benchmark(run).episodes
    arrivals = [episode["success"] for episode in episodes if episode["task"] == "navigation"]
    assert len(arrivals) == 50
    assert sum(arrivals) >= 40
