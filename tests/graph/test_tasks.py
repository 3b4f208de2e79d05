"""Runs outside the town: evaluation, flags, experts, recordings and teams."""

import json
import shutil
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import coach_ext
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.run_folder import CURVE_NAME, PARAMETERS_NAME
from coach_ext.loader.presets import shipped_presets
from coach_ext.networks.framework import keras
from coach_ext.policy.runtime import OnnxNetwork
from tests import toy_tasks as toy
from tests.support import TINY_PRESET, coach, csv_rows, refusal, shared

TABLE = "preset(tabular())"


def run_toy(expression, *words):
    outcome = coach("-p", toy.preset_file(expression), *words)
    return *toy.last_run(), outcome


def state_of(folder):
    return read_checkpoint(Path(folder, "checkpoint", "last.ckpt")).state


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn()", "actor_critic()", "tabular()"])
def test_evaluation_leaves_training_untouched(agent):
    changes = "steps_between_evaluation_periods=EnvironmentSteps(30)", "evaluation_steps=EnvironmentEpisodes(0)"
    np.testing.assert_equal(*(state_of(run_toy(f"preset({agent}, steps=30)", "-cp", text)[0]) for text in changes))


def test_the_history_and_the_parameters():
    change = "improve_steps=EnvironmentSteps(96); steps_between_evaluation_periods=EnvironmentSteps(32)"
    folder, result, outcome = run_toy(TABLE, "-cp", f"{change}; evaluation_steps=EnvironmentSteps(11)")
    rows = [row for row in csv_rows(folder / CURVE_NAME) if row["Evaluation Reward"]]
    assert [int(row["Total steps"]) for row in rows] == [32, 64, 96]
    assert outcome.output.count("in 3 episodes") == 4
    assert np.all(np.diff([float(row["Wall-Clock Time"]) - float(row["Training Time"]) for row in rows]) > 0)
    assert result["best_evaluation_reward"] == pytest.approx(max(float(row["Evaluation Reward"]) for row in rows), 1e-5)
    assert json.loads((folder / PARAMETERS_NAME).read_text())["agent_params"]["algorithm"]["discount"] == 0.1
    coach("report", folder)
    assert "toy_tasks:Cue" in Path("report.html").read_text()


def test_the_threshold_is_tested_on_fresh_episodes_and_can_stop_a_run():
    target = "steps_between_evaluation_periods=TrainingSteps(20); preset_validation_params.min_reward_threshold="
    _, result, outcome = run_toy(TABLE, "-asc", "-cp", target + "5; preset_validation_params.test_episodes=33")
    assert (result["passed"], result["test_reward"], result["training_steps"] < 200) == (True, 5, True)
    assert "in 20 episodes" not in outcome.output
    assert "in 33 episodes" in outcome.output
    for rest in ("6", "5; preset_validation_params.max_episodes_to_achieve_reward=1"):
        _, result, outcome = run_toy(TABLE, "-cp", target + rest)
        assert (result["passed"], result["training_steps"], "That misses" in outcome.errors) == (False, 200, True)
    assert "none is declared" in refusal("-p", "CartPole_DQN", "-lvl", "Acrobot-v1", "-asc")


def test_evaluation_epsilon_and_evaluating_alone():
    folder, *_ = run_toy(TABLE)
    for epsilon, (low, high) in {0: (5, 5), 1: (1, 2.4)}.items():
        _, result, _ = run_toy(
            TABLE, "--evaluate", "-crd", folder, "-cp", f"agent_params.exploration.evaluation_epsilon={epsilon}"
        )
        assert low <= result["best_evaluation_reward"] <= high
    assert "cannot act in CartPole-v1" in refusal("-p", "CartPole_DQN", "--evaluate", "-crd", folder)
    assert "is not a driver" in refusal("benchmark", folder, "-o", "out")
    assert "not this preset's" in refusal("-p", "FrozenLake_TabularQ", "-crd", folder, "--allow-changes")


def test_watching_a_run():
    folder, _, outcome = run_toy(
        "preset(tabular(), steps=1)", "-r", "-v", "high", "-dm", "-cp", "evaluation_steps=EnvironmentEpisodes(1)"
    )
    assert outcome.output.count(": action ") == 8 + 5
    assert outcome.output.count("shown") == 5 + 6  # Of the two copies that train, one is shown.
    description, *frames = imageio_ffmpeg.read_frames(str(next(folder.glob("videos/*.mp4"))))
    assert (description["fps"], len(frames)) == (5, 6)
    assert "Save videos with -dm" in refusal("-p", TINY_PRESET, "-r")


def test_dqn_resumes_with_its_replay(monkeypatch):
    from coach_ext.agents.rl.dqn import DQN

    first, *_ = run_toy("preset(dqn(), steps=10)", "-cp", "heatup_steps=EnvironmentSteps(20)")
    rows, original = [], DQN.train
    monkeypatch.setattr(
        DQN,
        "train",
        lambda self, steps: rows.append((self.replay.oldest, self.replay.count, steps)) or original(self, steps),
    )
    run_toy("preset(dqn(), steps=11)", "-crd", first, "-cp", "heatup_steps=EnvironmentSteps(20)")
    assert rows == [(0, 60 + 12 + 4 + 2, 64)]


def test_a_recording_has_the_experts_labels_and_what_came_of_the_noise():
    file = toy.preset_file("preset(cloning(demonstration_noise=0.5))")
    for frames in (103, 400):
        assert f"holds {frames} frames" in coach("collect", "-p", file, "-o", "out", "--frames", frames).output
    frames = coach_ext.open_dataset("out")
    assert all(frame["action"] == toy.repeat_the_cue(frame["observation"]) for frame in frames)
    assert np.mean([frame["reward"] for frame in frames]) == pytest.approx(2 / 3, abs=0.07)
    assert [frame["terminated"] for frame in frames[95:108]] == [False] * 4 + [True] + [False] * 7 + [True]
    assert "made differently" in refusal("collect", "-p", file, "-o", "out", "--policy", "random")


def test_any_saved_policy_is_an_expert():
    teacher, *_ = run_toy(TABLE)
    folder, result, outcome = run_toy("preset(dagger(None))", "--expert", teacher)
    assert (result["best_evaluation_reward"], result["environment_steps"]) == (5, 150)
    assert f"the policy of {teacher} records 1 frames" in outcome.output
    frames = coach_ext.open_dataset(folder / "rounds" / "step_0000050")
    assert all(frame["reward"] == (frame["action"] == frame["pupil_action"]) for frame in frames)
    assert not all(frame["reward"] for frame in frames)


def test_a_preset_as_the_expert_is_trained_once():
    outputs = []
    for _ in range(2):
        _, result, outcome = run_toy(f"preset(cloning({TABLE}))")
        assert result["best_evaluation_reward"] == 5
        outputs.append(outcome.output)
        shutil.rmtree("demonstrations")
    assert ["trained first" in output for output in outputs] == [True, False]
    _, result, outcome = run_toy(f"preset(cloning({TABLE}), kind='discrete')")
    assert (result["best_evaluation_reward"], "trained first" in outcome.output) == (5, True)


def test_an_edited_expert_records_anew_and_a_random_one_follows_the_seed():
    for action in (0, 1):
        assert "records 200 frames" in run_toy(f"preset(cloning(lambda observation: {action}), steps=1)")[2].output
    for seed in "12":
        coach("collect", "-p", "toy.py", "--policy", "random", "-o", seed, "--frames", 20, "--seed", seed)
    assert len({tuple(frame["action"] for frame in coach_ext.open_dataset(seed)) for seed in "12"}) == 2


def test_another_environment_leaves_the_best_policy_and_the_replay_behind():
    agent = "dqn(memory=coach.PrioritizedExperienceReplayParameters(max_size=99))"
    first, *_ = run_toy(f"preset({agent}, steps=60)")
    folder, result, outcome = run_toy(
        f"preset({agent}, steps=61)", "-crd", first, "-cp", "env_params.max_episode_steps=1", "--allow-changes"
    )
    assert ("another environment" in outcome.errors, result["best_training_steps"]) == (True, 61)
    assert [len(np.load(path)["arr_0"]) for path in folder.glob("checkpoint/replay/*")] == [8]


def test_a_new_level_keeps_the_users_own_target():
    words = "improve_steps=TrainingSteps(9); steps_between_evaluation_periods=TrainingSteps(1); stop_at_reward=-1"
    coach(
        "-p",
        "FrozenLake_TabularQ",
        "-lvl",
        "FrozenLake8x8-v1",
        "-cp",
        words,
        "-cp",
        "evaluation_steps=EnvironmentSteps(1)",
    )
    assert toy.last_run()[1]["training_steps"] == 1


def test_an_interrupted_heat_up_is_finished(monkeypatch):
    file, calls, step = toy.preset_file("preset(dqn(), steps=1)"), iter(range(10**6)), toy.Cue.step

    def interrupted(self, action):
        if next(calls) == 11:
            raise KeyboardInterrupt
        return step(self, action)

    monkeypatch.setattr(toy.Cue, "step", interrupted)
    coach("-p", file, "-cp", "heatup_steps=EnvironmentSteps(30)", status=130)
    coach("-p", file, "-cp", "heatup_steps=EnvironmentSteps(30)", "-crd", toy.last_run()[0])
    assert toy.last_run()[1]["environment_steps"] == 30 + 4


def test_experts_that_do_not_fit(run):
    assert "7 is not an action" in refusal("-p", toy.preset_file("preset(cloning(lambda observation: 7))"))
    assert "has no expert for breakout" in refusal("-p", "Atari_BC", "-lvl", "breakout")
    assert "is a driver" in refusal("-p", "CartPole_DAgger", "--expert", run)
    assert "clones nothing" in refusal("-p", "CartPole_DQN", "--dataset", "x")


def test_a_team_keeps_one_encoder_when_it_is_saved_loaded_and_exported():
    team = "preset(cloning(add_the_cues), 'Relay')"
    first, *_ = run_toy(team)
    folder, *_ = run_toy(team, "-crd", first, "-cp", "improve_steps=TrainingSteps(210)", "-onnx")
    blocks = {name.rpartition("/")[0] for name in state_of(folder)} - {"optimiser"}
    assert blocks == {"state", "middleware", "early", "late", "policy head early", "policy head late"}
    model = keras.saving.load_model(folder / "model.keras")
    assert sum(weight.shape == (2, 16) for weight in model.weights) == 1

    policy, one, none = coach_ext.load_policy(folder), np.ones(1, "f4"), np.zeros(1, "f4")
    assert policy.act({"early": one, "late": none, "state": np.float32([1, 0])}) == {"early": 1, "late": 1}
    assert policy.act({"late": one, "state": np.float32([1, 1])}) == {"late": 2}
    exported = OnnxNetwork((folder / "model.onnx").read_bytes())
    assert exported({"early": one[None], "late": one[None], "state": np.ones((1, 2), "f4")})["action"].tolist() == [
        [2, 2]
    ]
    with pytest.raises(coach_ext.InputError, match="lacks 'state'"):
        policy.act({"late": one})


def test_a_head_sees_no_other_agents_observation_and_an_absent_agent_teaches_nothing():
    agent = toy.agent_of(toy.preset(toy.cloning(toy.add_the_cues), "Relay"))
    batch = agent.data.batch(0)
    before, after = (agent.model.head_outputs(batch | {"early": batch["early"] + shift}) for shift in (0, 1))
    assert [np.array_equal(before[name], after[name]) for name in before] == [False, True]
    state = agent.state()
    agent.model.train(batch | {"acting": np.tile([False, True], (32, 1))})
    moved = {name.rpartition("/")[0] for name, value in agent.state().items() if not np.array_equal(value, state[name])}
    assert moved == {"state", "middleware", "late", "policy head late", "optimiser"}


def test_a_table_exports_without_a_keras_file():
    folder, *_ = run_toy(TABLE, "-onnx")
    cues = {"observation": np.float32([[0, 1], [0.5, 1], [1, 1]])}
    assert OnnxNetwork((folder / "model.onnx").read_bytes())(cues)["action"].tolist() == [0, 1, 2]
    assert not (folder / "model.keras").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "recording"), [("CartPole_BC", "rllib/cartpole_large.json"), ("Dataset_BC", "coach/doom_basic.tar.gz")]
)
def test_cloning_other_peoples_recordings(preset, recording):
    coach("-p", preset, "--dataset", shared(recording), "-cp", "improve_steps=TrainingSteps(300)")
    (folder, result), (converted,) = toy.last_run(), Path("datasets/converted").glob("[!.]*")
    assert result["best_validation_error"] < result["constant_validation_error"]
    assert coach_ext.load_policy(folder).act(coach_ext.open_dataset(converted)[0]) in range(8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in shipped_presets() if not name.startswith(("CARLA", "Driving", "Dataset", "Mario"))]
)
def test_a_shipped_preset_gets_what_it_needs_and_is_held_to_its_threshold(name):
    graph = coach_ext.load_preset(name)
    threshold = graph.preset_validation_params.min_reward_threshold or 0
    graph.preset_validation_params = coach_ext.PresetValidationParameters(
        min_reward_threshold=threshold, test_episodes=1
    )
    agent = graph.agent_params
    for preset in (graph, getattr(agent, "expert", None)):
        if isinstance(preset, coach_ext.BasicRLGraphManager):
            preset.schedule_params = coach_ext.ScheduleParameters(improve_steps=coach_ext.TrainingSteps(2))
            preset.env_params.max_episode_steps = 5
            if preset is not graph:  # So brief a teacher would be refused.
                preset.preset_validation_params = coach_ext.PresetValidationParameters()
    if isinstance(agent, coach_ext.BCAgentParameters):
        agent.demonstration_frames = 20
    if name == "PushT_Flow":  # It has no expert.
        with coach_ext.write_dataset("pushes") as writer:
            writer.add_episode({"observation": np.eye(5, dtype=np.float32), "action": np.ones((5, 2), np.float32)})
        agent.memory.load_memory_from_file_path = "pushes"
    if isinstance(agent, coach_ext.SACAgentParameters):
        agent.algorithm.num_consecutive_training_steps = 1
    if isinstance(agent, coach_ext.MBPOAgentParameters):
        agent.rollouts_per_fit, agent.dynamics.max_epochs = 100, 1
    result = graph.improve()
    assert (result["training_steps"], result["passed"]) == (2, result["test_reward"] >= threshold)
