import json
import re

import imageio_ffmpeg
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from coach_ext import TrainingSteps, load_preset, open_dataset
from coach_ext.domains.acting import Evaluation
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.run_folder import CURVE_NAME
from coach_ext.loader.presets import shipped_presets
from coach_ext.networks.learner import Learner
from tests.support import TINY_PRESET, coach, csv_rows, refusal, train

NO_EVALUATION = "evaluation_steps=EnvironmentEpisodes(0);"


def result(run):
    return json.loads((run / "result.json").read_text())


def column(run, name):
    return [(int(row["Training Iter"]), float(row[name])) for row in csv_rows(run / CURVE_NAME) if row[name]]


def same_weights(first, second):
    states = [read_checkpoint(run / "checkpoint" / "last.ckpt").state for run in (first, second)]
    return all(np.array_equal(value, states[1][name]) for name, value in states[0].items())


def test_the_run_folder(run):
    assert re.fullmatch(r"tiny_preset/\d\d_\d\d_\d{4}-\d\d_\d\d", f"{run.parent.name}/{run.name}")
    assert [step for step, _ in column(run, "Loss/Mean")] == [1, 2, 3, 4, 5, 6]
    assert (
        [step for step, _ in column(run, "Evaluation Reward")]
        == [step for step, _ in column(run, "Constant Error")]
        == [3, 6]
    )
    facts = result(run)
    assert (facts["training_steps"], facts["environment_steps"], facts["status"]) == (6, 0, "finished")
    assert facts["best_evaluation_reward"] == pytest.approx(
        max(reward for _, reward in column(run, "Evaluation Reward")), abs=1e-5
    )
    log = (run / "log.txt").read_text()
    assert all(
        text in log for text in ("conv 4 3x3/2", "constant predictor", "built-in simulator, not CARLA", "Video:")
    )
    assert (
        json.loads((run / "worker_0.simple_rl_graph_0.json").read_text())["agent_params"]["class"]
        == "CILAgentParameters"
    )
    assert len(EventAccumulator(str(run / "tensorboard")).Reload().Tensors("Loss/Mean")) == 6


def test_videos_play(run):
    for path in (run / result(run)["video"], next(run.glob("gifs/*.gif"))):
        description, *frames = imageio_ffmpeg.read_frames(str(path))
        assert (description["size"], description["fps"]) == ((480, 304), 10)
        assert len(frames) > 10
        assert np.frombuffer(frames[0], np.uint8).std() > 20


@pytest.mark.slow
def test_the_best_checkpoint_outlives_a_worse_one_and_a_resume(tmp_path, dataset, monkeypatch):
    rewards = {}
    monkeypatch.setattr(
        Evaluation,
        "reward",
        property(lambda self: rewards.setdefault(id(self), (self, 0.9 / (1 + len(rewards))))[1]),
    )
    first, _ = train(tmp_path, dataset, "steps_between_evaluation_periods=TrainingSteps(3)")
    second, _ = train(tmp_path, dataset, "improve_steps=TrainingSteps(7)", "-crd", first)
    steps = [
        read_checkpoint(second / "checkpoint" / name).progress.training_steps for name in ("best.ckpt", "last.ckpt")
    ]
    assert (steps, result(second)["best_evaluation_reward"]) == ([3, 7], 0.9)
    assert not any((second / name).exists() for name in ("videos", "gifs", "tensorboard"))


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, dataset, run, monkeypatch):
    original = Learner.train

    def interrupted(self, batch):
        signals = original(self, batch)
        if self.steps == 2:
            raise KeyboardInterrupt
        return signals

    monkeypatch.setattr(Learner, "train", interrupted)
    stopped, outcome = train(tmp_path, dataset, NO_EVALUATION, status=130)
    assert f"-crd {stopped}" in outcome.output
    assert result(stopped)["status"] == "interrupted"
    resumed, _ = train(tmp_path, dataset, NO_EVALUATION, "-crd", stopped)
    assert same_weights(resumed, run)
    assert result(resumed)["best_evaluation_reward"] is None
    assert column(resumed, "Loss/Mean")[0] == column(run, "Loss/Mean")[0]


def test_the_python_interface_and_the_seed(tmp_path, dataset, run):
    graph = load_preset(TINY_PRESET, NO_EVALUATION)
    graph.agent_params.memory.load_memory_from_file_path = dataset
    facts = graph.improve(experiment_name="mine", seed=5)
    assert (facts["training_steps"], facts["seed"]) == (6, 5)
    assert not same_weights(tmp_path / facts["run_folder"], run)


def test_checkpoints_between_evaluations(tmp_path, dataset, monkeypatch):
    from coach_ext.graph import trainer

    saved, clock = [], iter(range(0, 10**6, 4))
    monkeypatch.setattr(trainer, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(clock))}))
    original = trainer.write_checkpoint

    def watched(path, policy, checkpoint):
        saved.append(checkpoint.progress.training_steps)
        original(path, policy, checkpoint)

    monkeypatch.setattr(trainer, "write_checkpoint", watched)
    train(tmp_path, dataset, NO_EVALUATION + "improve_steps=TrainingSteps(4)", "-s", 10)
    assert saved == [3, 4]


def test_early_stopping(tmp_path, dataset):
    overrides = (
        "steps_between_evaluation_periods=TrainingSteps(1); early_stopping_patience=2;"
        "agent_params.network_wrappers['main'].learning_rate=ConstantSchedule(0);"
        "agent_params.network_wrappers['main'].middleware_parameters.batchnorm=False"
    )
    stopped, outcome = train(tmp_path, dataset, NO_EVALUATION + overrides)
    assert (result(stopped)["training_steps"], result(stopped)["status"]) == (3, "finished")
    assert "Stopping early" in outcome.output


def test_fine_tuning_keeps_frozen_blocks_and_starts_others_anew(tmp_path, dataset, run):
    network = "agent_params.network_wrappers['main']"
    start = f"{NO_EVALUATION} {network}.initial_policy={str(run)!r};"
    tuned, _ = train(tmp_path, dataset, f"{start} {network}.frozen=['forward_camera', 'middleware']")
    before, after = (read_checkpoint(folder / "checkpoint" / "best.ckpt").state for folder in (run, tuned))
    changed = {name.split("/")[0] for name in before if name in after and not np.array_equal(before[name], after[name])}
    assert changed - {"dropout", "optimiser"} == {"measurements", "branch 0", "branch 1", "branch 2", "branch 3"}

    other = f"{start} {network}.middleware_parameters.scheme[0].units=9;"
    assert "Not taken from it: middleware, branch 0" in train(tmp_path, dataset, other)[1].output
    for overrides, message in (
        (f"{other} {network}.frozen=['branches']", "has no 'branch 0' of this shape"),
        (f"{start} {network}.frozen=['midleware']", "Did you mean 'middleware'"),
        (f"{network}.frozen=['middleware']", "would keep its random weights"),
        (f"{network}.initial_policy='nowhere'", "nowhere does not exist"),
    ):
        assert message in refusal("-p", TINY_PRESET, "--dataset", dataset, "-cp", overrides)


def test_another_network_is_not_restored(dataset, run):
    wider = "agent_params.network_wrappers['main'].middleware_parameters.scheme[0].units=9"
    words = ("-p", TINY_PRESET, "--dataset", dataset, "-cp", wider, "-crd", run)
    assert "units was 8 and is now 9" in refusal(*words)
    assert "not this preset's" in refusal(*words, "--allow-changes")


def test_a_loss_that_is_no_number_stops_the_run(tmp_path, dataset):
    failed, outcome = train(tmp_path, dataset, "agent_params.network_wrappers['main'].learning_rate=1e30", status=1)
    assert "Lower the learning rate" in outcome.errors
    assert not (failed / "checkpoint").exists()


def test_heat_up_and_play_count_environment_steps(tmp_path, dataset):
    overrides = (
        "heatup_steps=EnvironmentEpisodes(1); improve_steps=EnvironmentSteps(12);"
        "agent_params.algorithm.num_consecutive_playing_steps=EnvironmentSteps(3)"
    )
    played, _ = train(tmp_path, dataset, NO_EVALUATION + overrides)
    first = csv_rows(played / CURVE_NAME)[0]
    assert (first["In Heatup"], first["Episode #"], first["Training Iter"]) == ("1", "1", "0")
    assert (result(played)["training_steps"], result(played)["environment_steps"]) == (
        4,
        int(first["Episode Length"]) + 12,
    )


def test_evaluate_needs_no_dataset_and_trains_nothing(tmp_path, run):
    assert "success [95% interval]" in coach("-p", TINY_PRESET, "--evaluate", "-crd", run, "-e", "again").output
    (again,) = tmp_path.glob("experiments/again/*")
    assert (result(again)["training_steps"], result(again)["best_evaluation_reward"]) == (
        0,
        result(run)["best_evaluation_reward"],
    )
    assert "-crd" in refusal("-p", TINY_PRESET, "--evaluate")


def test_an_absent_dataset_that_was_named_is_an_error(tmp_path):
    errors = refusal("-p", "CARLA_CIL_Lite", "--dataset", "my data")
    assert "coach convert RECORDING -o 'my data'" in errors
    assert "coach collect -p CARLA_CIL_Lite -o 'my data'" in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_shipped_refinement_clones_a_driver_first():
    graph = load_preset(
        "CARLA_CIL_NES",
        "improve_steps=TrainingSteps(1); evaluation_steps=EnvironmentEpisodes(0); agent_params.population_size=2;"
        "agent_params.episodes_per_candidate=1; agent_params.max_episode_steps=5",
    )
    cloning = graph.agent_params.network_wrappers["main"].initial_policy
    cloning.schedule_params.improve_steps = TrainingSteps(1)
    cloning.agent_params.memory.validation_share = 0
    cloning.env_params.recording.frames, cloning.env_params.recording.scenery_layouts = 320, 1
    assert graph.improve()["training_steps"] == 1
    assert len(open_dataset("datasets/carla_cil_nes")) == 320


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("CARLA_Quick", "CARLA_CIL_Lite")))
        for name in shipped_presets()
        if re.match("CARLA_(?!CIL_NES|FineTune)", name)
    ],
)
def test_a_shipped_preset_records_its_default_dataset_trains_and_films(tmp_path, name):
    graph, frames = load_preset(name), 3200 if name == "CARLA_Path" else 320  # Changes of lane are rare.
    short = [
        "improve_steps=TrainingSteps(1)",
        "evaluation_steps=EnvironmentEpisodes(1)",
        f"env_params.recording.frames={frames}",
    ]
    short.append("agent_params.network_wrappers['main'].batch_size=8")
    short += ["env_params.recording.scenery_layouts=1", "agent_params.memory.validation_share=0"]
    if name == "CARLA_CILRS":  # Neither a download nor minutes.
        layer = "agent_params.network_wrappers['main'].input_embedders_parameters['forward_camera'].scheme[0]"
        short += [f"{layer}.weights=None", f"{layer}.depth=18"]
    if graph.env_params.recording.towns:
        short.append("env_params.recording.towns=['Town01', 'Town07']")
    if name == "CARLA_Path":  # Its own test takes minutes.
        short += ["env_params.experiment_suite=NoCrash('Town01')", "env_params.test_suite=NoCrash('Town02')"]
        short += ["agent_params.memory.class_weights={}", "agent_params.network_wrappers['main'].batch_size=12"]
        short.append("env_params.recording.towns=['Town10HD', 'Town06']")
    for suite in ("experiment_suite", "test_suite") if graph.env_params.test_suite else ("experiment_suite",):
        short += [f"env_params.{suite}.time_limit_speed_mps=1e6", f"env_params.{suite}.extra_time_s=0.5"]
    output = coach("-p", name, "-cp", ";".join(short)).output
    assert f"expert records {frames:,} frames in the built-in simulator" in output
    assert len(open_dataset(graph.agent_params.memory.default_dataset_path)) == frames
    assert "success [95% interval]" in output
    assert (tmp_path / output.splitlines()[-1].removeprefix("Video: ")).is_file()
    assert bool(list(tmp_path.glob("experiments/*/*/benchmark/summary.csv"))) == bool(graph.env_params.test_suite)
