"""Data and environments in other layouts than a preset's own, which it can use all the same."""

import json
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium import spaces

from coach_ext import load_policy, load_preset, open_dataset
from coach_ext.data.dataset import FilteredStore, Store
from coach_ext.graph.manager import plan_of
from tests.support import coach, train

SHORT = "improve_steps=TrainingSteps(2)"
RANDOM = np.random.default_rng(0)
STACKS = RANDOM.integers(256, size=(6, 84, 84, 4), dtype=np.uint8)


def arrays(observations, actions=None):
    np.savez("steps.npz", obs=observations, actions=np.arange(len(observations)) % 6 if actions is None else actions)
    coach("convert", "steps.npz", "-o", "out")
    return "out"


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (STACKS, STACKS[5]),
        (STACKS.transpose(0, 3, 1, 2), STACKS[5]),
        (STACKS.transpose(0, 3, 1, 2)[..., None], STACKS[5]),
        (STACKS[..., 0], STACKS[2:, ..., 0].transpose(1, 2, 0)),
    ],
)
def test_frames_that_are_already_filtered_are_read_as_they_are(stored, expected):
    pipelines = plan_of(load_preset("Atari_BC")).batch_pipelines
    frames = FilteredStore(Store(Path(arrays(stored))), pipelines).frames("observation", np.array([5]))
    np.testing.assert_array_equal(np.concatenate(list(frames), axis=-1)[0], expected)


def test_atari_trains_on_stacks(tmp_path):
    overrides = f"{SHORT}; evaluation_steps=EnvironmentEpisodes(0); preset_validation_params.min_reward_threshold=None"
    run, _ = train(tmp_path / "runs", arrays(STACKS), overrides, preset="Atari_BC")
    assert load_policy(run).act(np.zeros((210, 160, 3), np.uint8)) in range(6)


@pytest.mark.parametrize(
    ("shape", "seen"), [((4, 40, 48), (40, 48, 4)), ((7, 7, 3), (7, 7, 3)), ((480, 640, 3), (96, 128, 3))]
)
def test_the_default_network_takes_any_picture(tmp_path, shape, seen):
    run, _ = train(
        tmp_path / "runs", arrays(RANDOM.integers(256, size=(6, *shape), dtype=np.uint8)), SHORT, preset="Dataset_BC"
    )
    policy = load_policy(run)
    assert (policy._spec.pipelines["observation"].output.shape, policy.act(open_dataset("out")[0]) in range(6)) == (
        seen,
        True,
    )


class Switches(gymnasium.Env):
    """The right action is the two numbers that it shows. It also gives an order in words."""

    observation_space = spaces.Dict({"shown": spaces.Box(-1, 3, (2,)), "mission": spaces.Text(9)})
    action_space = spaces.MultiDiscrete([3, 4], start=[-1, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.float32(self.np_random.integers([-1, 0], [2, 4]))
        return {"shown": self.shown, "mission": "copy"}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return {"shown": self.shown, "mission": "copy"}, float((action == self.shown).all()), True, False, {}


PRESET = """
import coach_ext as coach

agent = coach.BCAgentParameters(expert=lambda seen: seen["shown"], demonstration_frames=300, demonstration_noise=0.2)
agent.network_wrappers["main"].learning_rate = 0.003
agent.memory.default_dataset_path = "recorded"
schedule = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(300),
    steps_between_evaluation_periods=coach.TrainingSteps(300),
    evaluation_steps=coach.EnvironmentEpisodes(30),
)
level = coach.GymEnvironmentParameters("tests.data.test_usable_data:Switches", max_episode_steps=1)
graph_manager = coach.BasicRLGraphManager(agent, level, schedule)
"""


def test_several_choices_are_cloned_and_text_is_left_out(capsys):
    Path("switches.py").write_text(PRESET)
    result = load_preset("switches.py").improve()
    assert (result["best_evaluation_reward"], "are text, and are left out: mission" in capsys.readouterr().out) == (
        1,
        True,
    )
    coach("export", result["run_folder"], "-o", "policy.onnx")
    assert load_policy("policy.onnx").act({"shown": [-1, 3]}).tolist() == [-1, 3]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_minari_with_text_and_several_choices(tmp_path, version):
    minari = pytest.importorskip("minari")
    metadata = {"total_episodes": 1, "total_steps": 3, "data_format": "hdf5"}
    metadata |= {
        key: minari.serialization.serialize_space(getattr(Switches, key))
        for key in ("observation_space", "action_space")
    }
    Path("grid-v0/data").mkdir(parents=True)
    with h5py.File("grid-v0/data/main_data.hdf5", "w") as file:
        (episode := file.create_group("episode_0")).attrs.update({"id": 0, "total_steps": 3})
        episode.update(
            {"observations/shown": np.float32(np.arange(8).reshape(4, 2) / 8), "observations/mission": ["go"] * 4}
        )
        episode.update(
            {"actions": [[-1, 3]] * 3, "rewards": [1.0] * 3, "terminations": [False] * 3, "truncations": [False] * 3}
        )
        file.attrs.update(metadata if version == "0.4" else {})
    if version == "0.5":
        Path("grid-v0/data/metadata.json").write_text(json.dumps(metadata))
    assert "texts are left out: mission" in coach("convert", "grid-v0", "-o", "out").output
    assert [(frame["shown"][0], frame["action"].tolist()) for frame in open_dataset("out")] == [
        (at, [-1, 3]) for at in (0, 0.25, 0.5)
    ]
    assert train(tmp_path / "runs", "out", SHORT, preset="Dataset_BC")[0].is_dir()
