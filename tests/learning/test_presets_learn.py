"""Shipped presets, trained from nothing as a user would. Each takes minutes."""

import json
from pathlib import Path

import pytest

from coach_ext.driving.benchmark.folder import read_benchmark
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


def test_the_quick_start_drives_in_an_unseen_town_and_weather():
    coach("-p", "CARLA_CIL_Lite")
    (folder,) = Path("experiments").glob("*/*/benchmark")
    arrivals = [episode.succeeded for episode in read_benchmark(folder).episodes if episode.task == "navigation"]
    assert len(arrivals) == 50
    assert sum(arrivals) >= 40
