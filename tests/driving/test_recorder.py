import json

import numpy as np
import pytest

from coach_ext import RecordingParameters, load_policy, open_dataset
from coach_ext.core.cars import CARS
from coach_ext.core.driving_spaces import LABELS
from coach_ext.data.dataset import Store
from coach_ext.data.manifest import Manifest
from coach_ext.data.opening import open_any
from coach_ext.domains.town.disturbance import Disturbance
from coach_ext.simulator.backend import Simulator
from tests.support import TINY_PRESET, coach, refusal


def collect(folder, overrides="", *flags, frames=320):
    coach("collect", "-p", TINY_PRESET, "-o", folder, "--frames", frames, "-cp", overrides, *flags)
    return Store(folder)


def disturbed(**conditions):
    noise = Disturbance(20_000, RecordingParameters(**conditions), CARS["mustang"], np.random.default_rng(0))
    return np.array([noise.apply(np.array([0, 0.5, 0]), step) for step in range(20_000)])


def test_noise_comes_in_pulses_for_a_share_of_the_time():
    steer, throttle, brake = disturbed(
        steering_noise_share=0.3, steering_noise_peak=0.2, pedal_noise_share=0.4, straight_on_share=0
    ).T
    assert ((steer != 0).mean(), (throttle != 0.5).mean()) == pytest.approx((0.3, 0.4), abs=0.04)
    assert (steer.min(), steer.max()) == pytest.approx((-0.2, 0.2), abs=0.01)
    assert np.abs(steer[steer != 0]).mean() == pytest.approx(0.065, abs=0.01)
    assert set(zip(throttle.round(2), brake.round(2), strict=True)) == {(0.5, 0), (0.65, 0), (0, 0.15)}
    assert (disturbed(steering_noise_share=0, pedal_noise_share=0) == [0, 0.5, 0]).all()
    assert (disturbed(steering_noise_share=1, straight_on_share=0.4)[:, 0] == 0).mean() == pytest.approx(0.4, abs=0.04)


def test_the_label_is_the_experts_action_not_the_disturbed_one(tmp_path, monkeypatch):
    sent, original = [], Simulator.step
    monkeypatch.setattr(
        Simulator, "step", lambda self, slots, controls: sent.append(controls) or original(self, slots, controls)
    )
    changes = ("steering_noise_share=1", "steering_noise_peak=0.4", "pedal_noise_share=0", "straight_on_share=0")
    overrides = "; ".join(f"env_params.recording.{change}" for change in changes)
    labels = collect(tmp_path / "out", overrides, frames=1280).column("action")
    applied = np.stack(sent, axis=1).reshape(-1, 3)
    np.testing.assert_allclose(applied[:, 1:], labels[:, 1:])
    assert np.abs(applied[:, 0] - labels[:, 0]).mean() == pytest.approx(0.13, abs=0.02)
    # The expert steers against the push of a moment ago.
    assert np.corrcoef((applied - labels)[:-3, 0], labels[3:, 0])[0, 1] < -0.2


def test_traffic_weather_and_town_follow_the_preset(tmp_path, monkeypatch):
    scenes, original = [], Simulator.reset
    monkeypatch.setattr(
        Simulator, "reset", lambda self, slot, scene: (scenes.append(scene), original(self, slot, scene))
    )
    overrides = (
        "env_params.recording.weathers=[1, 2]; env_params.recording.max_cars=3; env_params.recording.max_walkers=0"
    )
    assert collect(tmp_path / "out", overrides, "-lvl", "town1").manifest.source["town"] == "Town01"
    assert {(scene.weather, scene.walkers) for scene in scenes} == {(1, 0), (2, 0)}
    assert {scene.cars for scene in scenes} == {0, 1, 2, 3}


def test_every_declared_camera_is_recorded(tmp_path):
    overrides = "env_params.cameras=['forward_camera', 'left_camera', 'depth', 'segmentation']"
    assert len(collect(tmp_path / "out", overrides, frames=3)) == 3
    frame = open_dataset("out")[0]
    assert (frame["left_camera"].shape, frame["depth"].dtype) == ((600, 800, 3), "float32")
    fields = Manifest.read(tmp_path / "out").fields
    for name in ("depth", "segmentation"):
        assert (fields[name].shape, fields[name].view) == ((11, 25, 1), fields["forward_camera"].view)
    assert frame["segmentation"][-1, 12] == 7  # The road.


def test_the_labels_describe_the_frames_own_moment(dataset):
    store = open_any(dataset)
    pose, speeds, executed = (store.column(name) for name in ("pose", "measurements", "executed_action"))
    follows = np.ones(len(store), bool)
    follows[np.cumsum([0, *(item.frames for item in store.manifest.episodes[:-1])])] = False
    moved = np.hypot(*np.diff(pose[:, :2], axis=0).T)
    np.testing.assert_allclose(moved[follows[1:]], 0.05 * (speeds[1:] + speeds[:-1])[follows[1:], 0], atol=0.01)
    assert 0.05 < (executed != store.column("action")).any(axis=1).mean() < 1
    assert np.hypot(*np.diff(store.column("route_ahead"), axis=1).T) == pytest.approx(2, abs=0.3)
    assert (store.column("target_speed").min(), store.column("target_speed").max()) == (0, 7.5)


@pytest.mark.parametrize("share", [0, 0.5])
def test_collect_prints_the_experts_success_unless_noise_decides_that(share):
    shares = f"steering_noise_share={share}", "pedal_noise_share=0", "straight_on_share=0"
    changes = "; ".join(f"env_params.recording.{item}" for item in shares)
    output = coach("collect", "-p", TINY_PRESET, "--frames", 20, "-o", "out", "-cp", changes).output
    assert ("success, as an episode without a collision, was 100% [34-100] 2/2" in output) == (not share)
    assert ("red light" in output) == (not share)
    assert ("disturbed on purpose" in output) == bool(share)


def test_a_recording_without_labels_is_not_extended_with_them(tmp_path):
    collect(tmp_path / "out", frames=20)
    manifest = Manifest.read(tmp_path / "out")
    manifest.fields = {name: space for name, space in manifest.fields.items() if name not in LABELS}
    manifest.write(tmp_path / "out")
    assert "fields.pose" in refusal("collect", "-p", TINY_PRESET, "-o", "out", "--frames", 30)


def test_a_recording_is_extended_but_not_mixed(tmp_path):
    first = collect(tmp_path / "out").column("action")
    longer = collect(tmp_path / "out", frames=333)
    assert json.loads(coach("inspect", "out", "--json").output)["frames"] == 333
    np.testing.assert_array_equal(longer.column("action")[:320], first)
    assert len({episode.source for episode in longer.manifest.episodes}) == len(longer.manifest.episodes)
    assert "(seed was 0 and is now 1)" in refusal("collect", "-p", TINY_PRESET, "-o", "out", "--seed", 1)


def test_a_policy_can_be_recorded(tmp_path, run):
    collect(tmp_path / "out", "", "--expert", run, frames=20)
    frame = open_dataset("out")[7]
    np.testing.assert_allclose(load_policy(run).act(frame), frame["action"], atol=1e-6)


def test_scenery_layouts_change_the_pictures_and_not_the_driving(tmp_path):
    one, two = (collect(tmp_path / str(count), f"env_params.recording.scenery_layouts={count}") for count in (1, 2))
    np.testing.assert_array_equal(one.column("action"), two.column("action"))
    same = [
        np.array_equal(*(store.take("forward_camera", np.array([index])) for store in (one, two)))
        for index in range(0, 320, 10)
    ]
    assert same == [True] * 16 + [False] * 16
