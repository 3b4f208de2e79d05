import sys
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext.environments.levels import examine, make_level
from coach_ext.environments.vector import LESSON
from tests import toy_tasks as toy
from tests.support import coach, refusal

OLD_GYM = """
import gym
class Old(gym.Env): pass
"""
OLD_INTERFACE = """
import gymnasium
class Old(gymnasium.Env):
    def reset(self): return 0
class Half(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, seed): return 0, {}
    def step(self, action): return 0, 0, False, {}
"""


@pytest.mark.parametrize(
    ("level", "name"),
    [
        ("Pendulum-v0", "Pendulum-v1"),
        ("CartPole", "CartPole-v1"),
        ("CartPole-v0", "CartPole-v0"),
        ("Pole", "CartPole-v1"),
    ],
)
def test_ids_old_and_short(level, name):
    assert examine(coach_ext.GymEnvironmentParameters(level, levels={"pole": "CartPole-v1"}))[0] == name


@pytest.mark.parametrize(
    ("file", "level"), [("task_a.py", "task_a:Cue"), ("my tasks/task_b.py", "my tasks/task_b.py:Cue")]
)
def test_a_class_in_a_file_with_a_sibling(file, level):
    (path := Path(file)).parent.mkdir(exist_ok=True)
    path.with_name(f"{path.stem}_sibling.py").write_text("from tests.toy_tasks import Cue")
    path.write_text(f"from {path.stem}_sibling import Cue")
    output = coach("check", "CartPole_DQN", "-lvl", level).output
    assert "Actions: 0 to 2" in output
    assert "episodes are cut at 10,000 steps" in output


@pytest.mark.parametrize(
    ("level", "message"),
    [
        ("CartPolo-v1", "Did you mean: `CartPole`"),
        ("CartPole-v9", "doesn't exist"),
        ("tests.toy_tasks:Cuee", "Did you mean 'Cue'"),
        ("nowhere:Task", "No module named 'nowhere'"),
        ("tests.toy_tasks:Relay", "not a gymnasium.Env"),
        ("old.py:Old", "written for the old `gym`"),
        ("interface.py:Old", "written for the old `gym`"),
        ("interface.py:Half", "written for the old `gym`"),
    ],
)
def test_a_level_that_cannot_be_made(level, message):
    sys.modules.pop("interface", None)
    Path("old.py").write_text(OLD_GYM)
    Path("interface.py").write_text(OLD_INTERFACE)
    assert message in (errors := refusal("check", "CartPole_DQN", "-lvl", level))
    assert f"-lvl {level}" in errors


def test_old_gym_is_recognised_where_it_is_installed(tmp_path, monkeypatch):
    Path("gym.py").write_text("class Env: pass")
    Path("old.py").write_text(OLD_GYM)
    monkeypatch.setitem(sys.modules, "gym", None)
    del sys.modules["gym"]
    monkeypatch.syspath_prepend(tmp_path)
    assert "written for the old `gym`" in refusal("check", "CartPole_DQN", "-lvl", "old.py:Old")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    assert 'pip install ".[atari]"' in refusal("check", "CartPole_DQN", "-lvl", "ALE/Pong-v5")


def atari(level="breakout", **fields):
    return make_level(coach_ext.AtariEnvironmentParameters(level, **fields))


@pytest.mark.parametrize(
    ("level", "sticky"), [("space_invaders", 0), ("SpaceInvadersDeterministic-v4", 0), ("ALE/SpaceInvaders-v5", 0.25)]
)
def test_the_names_of_a_game(level, sticky):
    game = atari(level).unwrapped
    assert (game._game, game.ale.getFloat("repeat_action_probability")) == ("space_invaders", sticky)
    assert coach_ext.AtariEnvironmentParameters().level_key(level) == "spaceinvaders"
    assert "Did you mean 'breakout'" in refusal("check", "Atari_DQN", "-lvl", "brakeout")


def test_no_op_starts_frame_skip_and_ram():
    game = atari(random_initialization_steps=5, frame_skip=3, observation_type="ram")
    assert {game.reset(seed=seed)[1]["episode_frame_number"] for seed in range(3)} <= set(range(1, 7))
    assert len({game.reset()[1]["episode_frame_number"] for _ in range(20)}) > 3
    before = game.reset()[1]["episode_frame_number"]
    observation, *_, info = game.step(0)
    assert (info["episode_frame_number"] - before, observation.shape) == (3, (128,))


@pytest.mark.parametrize("shaped", [True, False])
def test_a_teacher_learns_from_clipped_rewards_and_lost_lives(shaped):
    game, steps = atari("space_invaders", clip_rewards=shaped, life_loss_terminates=shaped), []
    game.reset(seed=0)
    while not (steps and steps[-1][1]):
        _, reward, terminated, _, info = game.step(1)
        steps.append((reward, terminated, *info[LESSON]))
    rewards, _, learnt, ends = np.transpose(steps)
    assert rewards.max() > 1
    assert (learnt.max(), ends.sum()) == ((1, 3) if shaped else (rewards.max(), 1))


def test_an_atari_policy_takes_the_screen_as_the_game_gives_it():
    short = "heatup_steps=EnvironmentSteps(20); improve_steps=TrainingSteps(2); evaluation_steps=EnvironmentEpisodes(1)"
    coach("-p", "Atari_DQN", "-lvl", "breakout", "-onnx", "-cp", f"{short}; env_params.max_episode_steps=9")
    folder, result = toy.last_run()
    assert (result["backend_label"], result["environment_steps"]) == ("breakout", 40)
    assert coach_ext.load_policy(folder).act(atari().reset(seed=0)[0]) in range(4)
    assert "84x84x4 uint8" in coach("check", "Atari_DQN").output


def test_a_team_without_a_state_gets_its_agents_observations_joined():
    team = make_level(toy.preset(toy.cloning(), "Relay", with_state=False).env_params)
    first = team.reset(seed=0)[0]
    assert first["state"].tolist() == [*first["early"], *first["late"]]
    second = team.step({"early": 0, "late": 0})[0]
    assert (list(second), second["state"].tolist()) == (["late", "state"], [0, *second["late"]])


def test_a_retired_id_is_named_with_its_successor():
    file = toy.preset_file("preset(tabular())")
    assert (
        "retired FrozenLake-v0, so FrozenLake-v1 is used"
        in coach("check", file, "-cp", "env_params.level='FrozenLake-v0'").output
    )
