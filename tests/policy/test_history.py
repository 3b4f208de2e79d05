"""A policy remembers what it has learnt from, and is tested accordingly."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import (
    DrivingSuite,
    DrivingTask,
    ImageObservationSpace,
    InputError,
    ObservationRescaleToSizeFilter,
    load_policy,
    load_preset,
    open_dataset,
    write_dataset,
)
from coach_ext.data.dataset import Store
from coach_ext.graph.run_folder import result_in
from coach_ext.policy.history import Places
from coach_ext.policy.saved import SHIPPED, read_member, read_policy
from tests import toy_tasks as toy
from tests.data.recordings import long_tub
from tests.driving.test_replay import drive
from tests.support import TINY_PRESET, coach, refusal, tiny_preset_with, train, write_corl_file

NO_EVALUATION = "evaluation_steps=EnvironmentEpisodes(0)"
TWO_STEPS = "improve_steps=TrainingSteps(2)"
STACK = "agent.input_filter.add_observation_filter('forward_camera', 'stack', coach.ObservationStackingFilter(2))"


def conditions(policy, town, weathers, capsys):
    suite = DrivingSuite(
        "Brief", town, [DrivingTask("hop", [(62, 59)])], weathers=weathers, time_limit_speed_mps=999, extra_time_s=0.2
    )
    coach_ext.benchmark(policy, suite, town)
    return capsys.readouterr().out


def test_new_town_and_new_weather_follow_from_the_training(run, capsys):
    assert read_policy(run).spec.history.places == Places(["Town02"], [1])
    seen = conditions(run, "Town02", [1, 3], capsys)
    assert "training (Town02)" in seen
    assert "new weather (Town02)" in seen
    assert "new town" not in seen
    assert "new town (Town01)" in conditions(run, "Town01", [1], capsys)


def test_the_pretrained_driver_knows_the_places_of_its_preset():
    recording = load_preset("CARLA_Transfer").env_params.recording
    expected = Places(sorted(set(recording.towns)), list(recording.weathers))
    assert read_policy(Path("pretrained")).spec.history.places == expected


def test_the_leaderboard_driver_is_small_and_has_learnt_only_in_its_presets_towns():
    file = SHIPPED["pretrained_leaderboard"]
    assert file.stat().st_size <= 8_000_000
    assert json.loads(read_member(file, "origin.json")) == {"command": "coach -p CARLA_Path --seed 0", "seed": 0}
    towns = load_preset("CARLA_Path").env_params.recording.towns
    assert read_policy(Path("pretrained_leaderboard")).spec.history.places.towns == sorted(set(towns))


def test_fine_tuning_keeps_the_places_of_the_first_weights(tmp_path, run):
    coach("collect", "-p", TINY_PRESET, "-o", "other", "-lvl", "Town01", "-cp", "env_params.recording.weathers=[8]")
    tuned, _ = train(tmp_path / "runs", "other", NO_EVALUATION, "--initial-policy", run)
    assert read_policy(tuned).spec.history.places == Places(["Town01", "Town02"], [1, 8])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("env_params.experiment_suite=NoCrash('Town01', weathers=[10, 14])", "only test weathers"),
        ("env_params.experiment_suite=NoCrash('Town02'); env_params.test_suite=CoRL2017('Town02')", "would be chosen"),
        ("env_params.recording.weathers=[1, 14]", "[14] are test weathers"),
    ],
)
def test_a_preset_that_sees_its_test_conditions_is_refused(changes, message):
    assert message in refusal("-p", "CARLA_Quick", "-cp", changes)
    assert list(Path().iterdir()) == []


def test_data_from_another_simulator_is_ranked_by_its_validation_error(tmp_path, run):
    for index in range(4):
        write_corl_file(Path(f"AgentHuman/Seq{'Train' if index else 'Val'}/data_{index}.h5"), 40, index)
    coach("convert", "AgentHuman", "-o", "real")
    result = result_in(train(tmp_path / "runs", "real")[0])
    assert (result["ranking"], result["best_score"]) == ("Validation Error", -result["best_validation_error"])
    assert result_in(run)["ranking"] == "Evaluation Reward"


def test_replay_drives_only_the_frames_that_were_held_out(tmp_path):
    trained, _ = train(tmp_path / "runs", drive(frames=400), TWO_STEPS, preset="Driving_BC")
    held_out, every = coach_ext.replay(trained, "drive"), coach_ext.replay(trained, "drive", all_frames=True)
    assert (held_out["frames"], every["frames"]) == (80, 400)
    assert "trained on 80% of these frames" in " ".join(every["notes"])
    assert coach_ext.replay(trained, drive("another", frames=60, throttle=0.4))["frames"] == 60


def test_the_frames_of_training_are_known_in_a_part_of_the_dataset(tmp_path, dataset):
    shutil.copytree(dataset, "longer")
    coach("collect", "-p", TINY_PRESET, "-o", "longer", "--frames", 800)
    history = read_policy(train(tmp_path / "runs", "longer", NO_EVALUATION)[0]).spec.history
    in_whole = history.unseen_frames(Store(Path("longer")))
    assert 0 < in_whole.mean() < 0.2
    np.testing.assert_array_equal(history.unseen_frames(Store(dataset)), in_whole[:640])


def test_no_training_row_reaches_into_the_held_out_frames():
    graph = load_preset("Driving_BC", f"agent_params.memory.load_memory_from_file_path={drive(frames=400)!r}")
    graph.agent_params.view_augmentation = None
    graph.agent_params.network_wrappers["main"].heads_parameters = [coach_ext.ChunkHeadParameters(chunk_size=6)]
    data = toy.agent_of(graph).data
    trained = np.concatenate(list(data._split()[0].values()))
    assert np.abs(trained[:, None] - np.flatnonzero(data.held_out)).min() == 6


def test_stacks_that_were_learnt_at_another_rate_do_not_drive_in_the_town(tmp_path):
    long_tub(Path("tub"), 200)
    coach("convert", "tub", "-o", "fast", "--camera", "fov=90,up=1.3")
    assert Store(Path("fast")).manifest.source["vehicle"] == "fps=20"
    stacked = Path("stacked.py")
    stacked.write_text(
        "import coach_ext as coach\ngraph_manager = coach.load_preset('Driving_BC')\n"
        f"agent = graph_manager.agent_params\nagent.view_augmentation = None\n{STACK}"
    )
    trained, _ = train(tmp_path / "runs", "fast", TWO_STEPS, preset=stacked)
    assert "at 20 frames a second, and the town has 10" in refusal("benchmark", trained, "-o", "out")
    assert "Call it 20 times a second" in coach("export", trained, "-o", "stacked.onnx").output


def test_stacks_are_not_learnt_from_datasets_of_two_rates(dataset):
    for index in range(3):
        write_corl_file(Path(f"AgentHuman/SeqTrain/data_{index}.h5"), 40, index)
    coach("convert", "AgentHuman", "-o", "slow", "--vehicle", "fps=4")
    words = ("--dataset", dataset, "-cp", "agent_params.memory.mixed_datasets={'slow': 1}")
    assert "Mix only datasets of one rate" in refusal("-p", tiny_preset_with(Path(), STACK), *words)


def test_a_policy_resizes_frames_as_its_dataset_was(tmp_path):
    long_tub(Path("tub"), 100)
    coach("convert", "tub", "-o", "whole")
    coach("convert", "tub", "-o", "squeezed", "--resize", "40x100")
    policy = load_policy(train(tmp_path / "runs", "squeezed", TWO_STEPS, preset="Driving_BC")[0])
    np.testing.assert_array_equal(policy.act(open_dataset("whole")[7]), policy.act(open_dataset("squeezed")[7]))


def test_driving_bc_mirrors_nothing():
    assert load_preset("Driving_BC").agent_params.view_augmentation.mirror_share == 0


def test_an_undeclared_vehicle_is_not_guessed(tmp_path):
    long_tub(Path("tub"), 100)
    coach("convert", "tub", "-o", "data", "--camera", "fov=120,up=0.15", "--vehicle", "speed=1.5")
    trained, outcome = train(tmp_path / "runs", "data", TWO_STEPS, preset="Driving_BC")
    assert "no view is shifted or turned, as the turning radius is unknown" in outcome.output
    assert "turning_radius" in refusal("replay", trained, "data")


def test_a_robots_policy_takes_its_cameras_own_frames(tmp_path):
    whole = np.random.default_rng(0).integers(256, size=(30, 120, 160, 3), dtype=np.uint8)
    shrink = ObservationRescaleToSizeFilter(ImageObservationSpace((36, 48, 3)))
    with write_dataset("shrunk_by_hand") as writer:
        writer.add_episode({"wrist": shrink(whole), "action": np.linspace(0, 1, 30)[:, None]})
    np.savez("whole.npz", wrist_image=whole, action=np.linspace(0, 1, 30)[:, None])
    coach("convert", "whole.npz", "-o", "converted", "--resize", "36x48")
    for dataset in ("shrunk_by_hand", "converted"):
        policy = load_policy(train(tmp_path / dataset.upper(), dataset, TWO_STEPS, preset="Dataset_BC")[0])
        frame = open_dataset(dataset)[7]
        (camera,) = (name for name, value in frame.items() if np.ndim(value) == 3)
        np.testing.assert_array_equal(policy.act(frame | {camera: whole[7]}), policy.act(frame))
        with pytest.raises(InputError, match="Give a whole frame"):
            policy.act(frame | {camera: whole[7, :, :100]})
