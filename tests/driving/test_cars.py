"""The cars that protocols prescribe, and what follows for those who drive them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import Camera, LeaderboardSuite, PathFollower
from coach_ext.benchmarks.protocols import PROTOCOLS
from coach_ext.core.cars import CARS
from coach_ext.driving import labels
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.world import Controls, Pose, Scene, WorldRules
from coach_ext.policy.saved import SHIPPED, read_policy
from tests.driving import maps
from tests.driving.test_leaderboard import route_file
from tests.driving.test_towns import FIRST_SLOT, picture_from, simulator_at
from tests.support import TINY_PRESET, coach, shared, train
from tools import fit_mkz

ON_A_STRAIGHT = Pose(100, 133.5, 0)
SHORT = ((100, 133.5, 0), (135, 133.5, 0))


def mkz_after(*phases, step_s=0.05):
    """Return the MKZ after it has had each of some controls for its seconds."""
    simulator = simulator_at(baked_town("Town01"), Scene(ON_A_STRAIGHT, step_s=step_s, rules=WorldRules(car="mkz")))
    for controls, seconds in phases:
        for _ in range(round(seconds / step_s)):
            simulator.step(FIRST_SLOT, np.array([controls]))
    return simulator.world(0).ego


@pytest.mark.parametrize("stride", [1, 2], ids=["20 Hz", "10 Hz"])
def test_the_mkz_drives_as_the_real_one_did(stride):
    model = CARS["mkz"].model
    drives = fit_mkz.read_drives(shared("mkz/drives.csv.gz"))
    misses_m = fit_mkz.replay_misses(model, drives, drives.windows(held_out=True), stride)
    assert np.median(np.hypot(*misses_m.T)) < 0.6
    for run in fit_mkz.read_runs(shared("mkz/throttle_runs.csv")).values():
        assert np.abs(fit_mkz.checked_errors(model, run, stride)).max() < 0.1


@pytest.mark.parametrize("step_s", [0.05, 0.1])
def test_the_simulators_mkz_has_the_real_ones_speed_after_8_s(step_s):
    assert mkz_after((Controls(0, 0.7, 0), 8), step_s=step_s)["speed"] == pytest.approx(18.08, rel=0.1)


def test_the_mkz_slips_as_the_real_one_did():
    model = CARS["mkz"].model
    measured = fit_mkz.fit_slip(fit_mkz.read_drives(shared("mkz/drives.csv.gz")))
    assert (model.centre_to_pivot_m, model.slipless_speed_mps) == pytest.approx(measured, rel=0.01)


def test_the_mkz_turns_in_the_step_in_which_it_is_steered_as_in_the_real_logs():
    assert mkz_after((Controls(0, 0.8, 0), 2), (Controls(0.5, 0.8, 0), 0.05))["yaw"] > 0.01


def test_in_reverse_the_car_backs_and_steers_its_tail():
    car = mkz_after((Controls(0.1, 0.6, 0, reverse=1), 3))
    assert car["speed"] < -2
    assert car["x"] < ON_A_STRAIGHT.x - 3
    assert car["yaw"] < 0 < car["y"] - ON_A_STRAIGHT.y


def test_reverse_brakes_a_car_that_rolls_forwards_before_it_backs():
    rolling = (Controls(0, 0.8, 0), 3)
    speeds = [mkz_after(rolling, (Controls(0, 0.8, 0, reverse=1), seconds))["speed"] for seconds in (0, 0.3, 4)]
    assert speeds[0] > speeds[1] > 0 > speeds[2] > -9


def test_the_hand_brake_holds_the_car_against_the_throttle():
    assert mkz_after((Controls(0, 1, 0, hand_brake=1), 2))["x"] == ON_A_STRAIGHT.x


def test_the_protocol_chooses_the_car():
    cars = {name: protocol.world_rules.car for name, protocol in PROTOCOLS.items()}
    assert [name for name, car in cars.items() if car == "mustang"] == ["CoRL2017", "NoCrash"]
    assert set(cars.values()) == {"mustang", "mkz"}


@pytest.mark.parametrize(
    ("camera", "share"),
    [
        (Camera(forward_m=-1.5, up_m=2, pitch_deg=0, fov_deg=110, width=256, height=128), 0.3),
        (Camera(forward_m=1.3, up_m=2.3, pitch_deg=0, fov_deg=100, width=256, height=128), 0.0),
        (Camera(forward_m=0.2, up_m=1.2, pitch_deg=0, fov_deg=90, width=256, height=128), 0.3),
    ],
    ids=["carla_garage's", "over the bonnet", "in the cabin"],
)
def test_a_camera_sees_as_much_of_its_own_car_as_its_mounting_shows(camera, share):
    scene = Scene(ON_A_STRAIGHT, rules=WorldRules(car="mkz"))
    picture = picture_from(simulator_at(baked_town("Town01"), scene, replace(camera, kind="segmentation09").space))
    assert (picture[:, 128, 0] == labels.CAR).mean() == pytest.approx(share, abs=0.04)


def test_the_expert_follows_a_bend_at_90_kmh(tmp_path):
    pytest.importorskip("carla")
    path = maps.long_road(tmp_path / "fast.xodr", 900, [maps.speed_sign("Speed_90", 5)], '<arc curvature="0.004"/>')
    town = load_town(path)
    lane = town.line(int(town.lane_of_point[town.nearest_point(Pose(0, 1.75, 0))]))
    keypoints = [(x, y, 0) for x, y, _ in lane[[20, -20]]]
    suite = LeaderboardSuite(route_file((keypoints, ""), town="fast.xodr"), cars=0)
    assert coach_ext.benchmark("expert", suite, "out").episodes[0]["driving_score"] == 100
    trace = np.load("out/episodes/00000.npz")["trace"]
    speeds_kmh = 36 * np.hypot(np.diff(trace["pos_x"]), np.diff(trace["pos_y"]))
    assert speeds_kmh.max() == pytest.approx(90, abs=2)
    from_middle_m = np.hypot(trace["pos_x"], trace["pos_y"] + 250) - 251.75
    assert np.abs(from_middle_m).max() < 0.8


def test_a_follower_is_tuned_for_the_car_but_for_what_its_user_has_set():
    mkz = CARS["mkz"].tuning
    follower = PathFollower(throttle_gain=0.3).retuned(mkz)
    assert (follower.throttle_gain, follower.idle_throttle) == (0.3, mkz.idle_throttle)


def test_a_path_policy_of_an_earlier_release_suits_either_car():
    spec = read_policy(SHIPPED["pretrained"]).spec
    assert (spec.learnt_car, spec.only_car) == ("mustang", None)
    for name, car in CARS.items():
        assert replace(spec, driven_car=name).chain[0].idle_throttle == car.tuning.idle_throttle


def test_pedals_that_were_learnt_in_one_car_are_scored_in_the_other_with_a_note(run):
    suite = route_file((SHORT, ""), version="1.0")
    words = "has learnt the steering and the pedals of CARLA 0.8's Mustang, and drives the Leaderboard's Lincoln MKZ"
    assert words in " ".join(coach("benchmark", run, "--suite", suite, "-o", "out").text.split())
    coach("report", "out", "-o", "page.html", "--videos", 0)
    assert "has learnt the steering and the pedals" in Path("page.html").read_text()


def test_a_policy_remembers_the_car_of_its_recording(tmp_path):
    leaderboard = "env_params.recording.protocol='Leaderboard'"
    coach("collect", "-p", TINY_PRESET, "-o", "mkz", "--frames", 1200, "-cp", leaderboard)
    assert json.loads(Path("mkz/manifest.json").read_text())["source"]["car"] == "mkz"
    run, outcome = train(tmp_path / "runs", "mkz")
    assert read_policy(run).spec.only_car == "mkz"
    assert "and drives CARLA 0.8's Mustang" in " ".join(outcome.text.split())
