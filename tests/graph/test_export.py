import json
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from coach_ext import ImageObservationSpace, RunError, load_policy, load_preset
from coach_ext.core.driving_spaces import camera_space
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.world import Scene
from coach_ext.filters.observation import ObservationRescaleToSizeFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.graph.export_check import ExportCheck
from coach_ext.graph.manager import plan_of
from coach_ext.networks.framework import keras
from coach_ext.networks.learner import Learner
from coach_ext.networks.network import Network
from coach_ext.policy.runtime import OnnxNetwork
from coach_ext.policy.saved import SHIPPED, SavedPolicy, read_member, read_policy
from coach_ext.policy.standalone import input_spaces, standalone_model
from coach_ext.policy.tflite import run_tflite
from coach_ext.simulator.backend import Simulator
from tests.data.recordings import tub_v2
from tests.graph.test_training import result
from tests.support import ROOT, TINY_PRESET, coach, refusal, tiny_preset_with, train

TOWN = baked_town("Town02")
RICH_LINES = (
    "graph_manager.env_params.cameras = ['forward_camera', 'depth']",
    "network.input_embedders_parameters['depth'] = coach.InputEmbedderParameters(scheme=[coach.Dense(3)])",
    "network.heads_parameters.append(coach.SpeedHeadParameters(scheme=[], speed_scale_mps=1))",
    "agent.anti_stall = coach.AntiStall(above_predicted_speed_mps=1e-3, below_speed_mps=1, throttle=0.9)",
    "add = agent.input_filter.add_observation_filter",
    "add('depth', 'shrink', coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((6, 8, 1))))",
    "add('depth', 'bytes', coach.ObservationToUInt8Filter(0, 50))",
    "add('measurements', 'keep', coach.ObservationReductionBySubPartsNameFilter(['forward_speed']))",
    "add('measurements', 'stack', coach.ObservationStackingFilter(2))",
    "add('forward_camera', 'stack', coach.ObservationStackingFilter(2))",
)


@pytest.fixture(scope="module")
def frames():
    """Four whole frames of each camera, with speeds and commands."""
    simulator = Simulator(TOWN, {name: Pipeline(camera_space(name), {}) for name in ("forward_camera", "depth")}, 4)
    for slot in range(4):
        simulator.reset(slot, Scene(TOWN.spots[10 * slot], weather=3 * slot, cars=30))
    speeds = np.array([[0], [5], [0.5], [7]], np.float32)
    return simulator.readings(np.arange(4)) | {"measurements": speeds, "high_level_command": np.arange(4)}


@pytest.fixture(scope="module")
def rich_run(tmp_path_factory):
    """With stacks, a second camera, every filter, and the anti-stall rule."""
    folder = tmp_path_factory.mktemp("rich")
    preset = tiny_preset_with(folder, *RICH_LINES)
    coach("collect", "-p", preset, "-o", folder / "data")
    return train(folder / "runs", folder / "data", "improve_steps=TrainingSteps(30)", "-onnx", preset=preset)[0]


@pytest.mark.parametrize("size", [(11, 15), (22, 50), (40, 50)])
def test_the_exported_resizing_is_the_filters_also_where_one_side_grows(size):
    shrink, space = ObservationRescaleToSizeFilter(ImageObservationSpace((*size, 3))), camera_space(height=30, width=40)
    noise = np.random.default_rng(0).integers(256, size=(1, 30, 40, 3), dtype=np.uint8)
    np.testing.assert_allclose(shrink.apply_traceably(noise, space).astype(int), shrink.apply(noise, space), atol=1)


def exported_actions(path, inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(["action"], {item.name: inputs[item.name] for item in session.get_inputs()})[0]


def test_the_file_gives_the_policys_controls_from_whole_frames(run, frames):
    assert "batchx600x800x3" in coach("export", run, "-o", "new folder/driver.onnx").output
    policy = load_policy(run)
    expected = [policy.act({name: values[row] for name, values in frames.items()}) for row in range(4)]
    np.testing.assert_allclose(exported_actions("new folder/driver.onnx", frames), expected, atol=1e-3)
    assert np.ptp(expected, axis=0).max() > 0.05
    model = keras.saving.load_model("new folder/driver.keras")
    assert set(model.input) == {"forward_camera", "measurements", "high_level_command"}


def test_stacks_and_the_anti_stall_rule_are_inside(rich_run, frames):
    policy = load_policy(rich_run)
    expected = [policy.act({name: values[row] for name, values in frames.items()}) for row in range(4)]
    pairs = [[0, 0], [0, 1], [1, 2], [2, 3]]
    stacked = frames | {name: frames[name][pairs] for name in ("forward_camera", "measurements")}
    np.testing.assert_allclose(exported_actions(rich_run / "model.onnx", stacked), expected, atol=1e-3)
    assert [action[1] >= 0.9 for action in expected] == [True, False, True, False]
    policy.reset()
    np.testing.assert_array_equal(policy.act({name: values[0] for name, values in frames.items()}), expected[0])


def test_results_say_how_often_the_anti_stall_rule_fired(rich_run, run, tmp_path):
    assert "of steps, in 1 of 1 episodes" in result(rich_run)["last_anti_stall"]
    assert "anti-stall rule fired" in coach("benchmark", rich_run, "--suite", TINY_PRESET, "-o", "with").output
    (episode,) = json.loads((tmp_path / "with" / "benchmark.json").read_text())["episodes"]
    assert 0 < episode["anti_stall_steps"] < 20
    assert "anti-stall" not in coach("benchmark", run, "--suite", TINY_PRESET, "-o", "without").output
    assert "asks a speed head" in refusal("check", tiny_preset_with(tmp_path, RICH_LINES[3]))


def test_a_graph_that_differs_from_the_keras_model_is_not_written(run, tmp_path, monkeypatch):
    original = ObservationRescaleToSizeFilter.apply_traceably
    monkeypatch.setattr(
        ObservationRescaleToSizeFilter, "apply_traceably", lambda *arguments: original(*arguments)[:, ::-1]
    )
    assert "differs from the network" in coach("export", run, "-o", "wrong.onnx", status=1).errors
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_unasked(run, tmp_path):
    (tmp_path / "mine.keras").write_text("mine")
    assert "--force" in refusal("export", run, "-o", "mine.onnx")
    assert "does not end in .onnx" in refusal("export", run, "-o", "mine.keras")
    assert (tmp_path / "mine.keras").read_text() == "mine"
    coach("export", run, "-o", "mine.onnx", "--force")
    assert (tmp_path / "mine.keras").read_bytes()[:2] == b"PK"


@pytest.mark.parametrize("command", [4, 5, -1, -4, 256, 257])
def test_the_file_fails_on_a_command_that_it_does_not_know(run, frames, command):
    Path("driver.onnx").write_bytes(standalone_model(read_policy(run)))
    with pytest.raises(Exception, match="high_level_command must be from 0 to 3"):
        exported_actions("driver.onnx", frames | {"high_level_command": np.array([0, 1, command, 3])})


def test_the_file_is_a_policy_that_keeps_each_cars_stacks(rich_run, frames):
    policy, exported, order = load_policy(rich_run), load_policy(rich_run / "model.onnx"), np.arange(4)
    for step in range(4):
        seen = {name: np.roll(values, step, axis=0) for name, values in frames.items()} | {
            "episode_start": order == step
        }
        shuffled = {name: values[::-1] for name, values in (seen | {"slot": order}).items()}
        np.testing.assert_allclose(exported.act_batch(shuffled)[::-1], policy.act_batch(seen), atol=2e-3)


def test_tensorflow_lite_gives_the_policys_controls(run, frames):
    coach("export", run, "-o", "driver.tflite")
    inputs = {name: frames[name] for name in ("forward_camera", "measurements", "high_level_command")}
    found = run_tflite(Path("driver.tflite").read_bytes(), inputs)["action"]
    np.testing.assert_allclose(found, load_policy(run).act_batch(inputs), atol=2e-3)


def test_the_shipped_driver_is_small_and_exports_with_its_path_follower(frames):
    assert SHIPPED["pretrained"].stat().st_size <= 4_000_000
    assert json.loads(read_member(SHIPPED["pretrained"], "origin.json"))["command"].startswith(
        "coach -p CARLA_Transfer --seed"
    )
    inputs = {name: frames[name] for name in ("forward_camera", "measurements", "high_level_command")}
    coach("export", "pretrained", "-o", "driver.tflite")
    found = run_tflite(Path("driver.tflite").read_bytes(), inputs | {"policy_state": np.zeros((4, 1), np.float32)})[
        "action"
    ]
    np.testing.assert_allclose(found, load_policy("pretrained").act_batch(inputs), atol=5e-3)


def test_the_donkeycar_part_drives_as_the_policy_does(tmp_path):
    tub_v2(tmp_path / "tub")
    run, _ = train(tmp_path / "runs", "tub", "improve_steps=TrainingSteps(3)", preset="Driving_BC")
    coach("export", run, "-o", "pilot.tflite")
    part = runpy.run_path(str(ROOT / "examples" / "donkeycar_part.py"))["CoachPilot"]("pilot.tflite")
    picture = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
    np.testing.assert_allclose(part.run(picture), load_policy(run).act({"forward_camera": picture}), atol=2e-3)
    assert part.run(None) == (0, 0)


def check_with(policy, spoil):
    """Check an export whose outputs `spoil` may change, given its inputs."""
    exported = OnnxNetwork(standalone_model(policy))

    def spoilt(inputs):
        outputs = exported(inputs)
        spoil(inputs, outputs)
        return outputs

    return ExportCheck(policy.spec, policy.network()).run(spoilt, input_spaces(policy.spec))


def test_the_check_finds_a_wrong_branch_among_six(tmp_path):
    changes = (
        "env_params.lane_change_commands=True; agent_params.memory.num_classes=6; "
        "agent_params.network_wrappers['main'].heads_parameters[0].num_output_head_copies=6"
    )
    plan = plan_of(load_preset(TINY_PRESET, f"{changes}; agent_params.network_wrappers['main'].batch_size=6"))
    learner = Learner(plan.agent.main_network, plan.layout, 0, Network.losses)
    policy = SavedPolicy(plan.spec, learner.export())
    assert check_with(policy, lambda inputs, outputs: None).rows_at_a_threshold == 0

    def steer_off(inputs, outputs):
        outputs["action"][inputs["high_level_command"] == 5, 0] += 0.05

    with pytest.raises(RunError, match="under 'change_right'"):
        check_with(policy, steer_off)


def test_the_check_reaches_the_state_in_which_the_pretrained_driver_creeps():
    policy = read_policy(SHIPPED["pretrained"])

    def never_creep(inputs, outputs):
        outputs["action"][inputs["policy_state"][:, -1] == 550] = 0.123

    with pytest.raises(RunError, match="differs from the network"):
        check_with(policy, never_creep)
