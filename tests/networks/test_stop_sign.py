"""The label, the head and the rule by which a policy halts at stop signs."""

import math

import numpy as np
import pytest

import coach_ext as coach
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.core.driving_spaces import ACTION_SPACE, LABELS, MEASUREMENT_SPACE
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.loading import load_town
from coach_ext.networks.framework import tf
from coach_ext.networks.heads.stop_sign import StopSignRule
from coach_ext.policy.saved import read_policy
from tests.driving import maps
from tests.support import train

TOWN = LABELS | {"action": ACTION_SPACE, "measurements": MEASUREMENT_SPACE}


def halts_m(signs_m, seen_until_m=-1.0, waits_at_m=math.inf):
    """Return where a car stands under the rule, whose driver would cruise at 7 m/s but for one wait of half a minute.

    A sign is seen from 12 m before it until it is `seen_until_m` ahead.
    """
    state = np.zeros((1, 3), np.float32)
    along_m = 0.0
    speed_mps = 7.0
    waiting_steps = 300
    halts = set()
    for _ in range(600):
        seen_m = [sign_m - along_m for sign_m in signs_m if seen_until_m < sign_m - along_m < 12]
        is_waiting = along_m > waits_at_m and waiting_steps > 0
        waiting_steps -= is_waiting
        given = {
            "action": [[0, 0, 1] if is_waiting else [0, 1, 0]],
            "measurements": [[speed_mps]],
            "stop_sign_probability": [[0.9 if seen_m else 0.1]],
            "predicted_stop_sign_distance": [[min(seen_m, default=5)]],
        }
        action, state = StopSignRule().apply({name: np.float32(rows) for name, rows in given.items()}, state, TOWN)
        _, throttle, brake = action[0].tolist()
        speed_mps = min(max(speed_mps + 0.3 * throttle - 0.7 * brake, 0), 7)
        along_m += 0.1 * speed_mps
        if not speed_mps:
            halts.add(along_m)
    assert along_m > max(signs_m) + 20
    return sorted(halts)


def test_the_car_halts_once_at_each_sign():
    assert halts_m([30, 55]) == pytest.approx([29, 54], abs=1)


def test_it_halts_at_a_sign_that_has_left_the_picture():
    assert halts_m([30], seen_until_m=7) == pytest.approx([29], abs=1)


def test_a_single_sighting_is_not_believed():
    assert halts_m([30], seen_until_m=11.2) == []


def test_a_wait_in_the_queue_before_the_sign_does_not_count():
    assert halts_m([30], waits_at_m=20) == pytest.approx([23.5, 29], abs=1)


def test_it_does_not_halt_again_after_a_long_wait_at_the_sign():
    assert halts_m([30], waits_at_m=27) == pytest.approx([29], abs=1)


def test_the_head_learns_the_distance_only_of_a_near_sign():
    outputs = tf.constant([[math.log(3), 1.0]] * 3)
    distances = {"stop_sign_distance": tf.constant([[3.0], [9.0], [40.0]])}
    head = coach.StopSignHeadParameters()
    assert head.losses(outputs, distances, TOWN).numpy() == pytest.approx([0, 2, 0] - np.log([0.75, 0.75, 0.25]))
    assert head.predict(outputs, TOWN)["predicted_stop_sign_distance"].numpy().tolist() == [[3]] * 3


def test_the_label_counts_down_to_the_sign_even_after_a_halt(tmp_path):
    town = load_town(maps.straight(tmp_path / "map.xodr", signals=[maps.signal(1, maps.STOP_SIGN_TYPE, right_m=5)]))
    navigator = Navigator(town, town.place((2, 1.75, 0)), town.place((200, 1.75, 0)), COMMAND_TIMINGS["Leaderboard"])
    distances_m = {}
    for x, y, yaw in navigator.route.points.tolist():
        navigator.update(x, y, yaw, speed=0)
        distances_m[round(x)] = navigator.stop_sign_distance_m
    sign_x = 2 + navigator.route.crossings[0].enter_m - 3
    found = [distances_m[round(sign_x) + offset] for offset in (-60, -20, 0, 5)]
    assert found == pytest.approx([40, 20, 0, 40], abs=1)


def test_a_policy_keeps_the_rule_and_exports_it_wherever_the_head_is_listed(tmp_path, dataset):
    heads = "agent_params.network_wrappers['main'].heads_parameters"
    run, _ = train(tmp_path / "runs", dataset, f"{heads}=[StopSignHeadParameters(), PathHeadParameters()]", "-onnx")
    assert [type(step) for step in read_policy(run).spec.action_filters] == [coach.PathFollower, StopSignRule]
    frame = coach.open_dataset(dataset)[0] | {"forward_camera": np.full((600, 800, 3), 90, np.uint8)}
    predictions = coach.load_policy(run).predict(frame)
    assert 0 <= predictions["stop_sign_probability"] <= 1
    (exported,) = run.glob("**/*.onnx")
    assert coach.load_policy(exported).act(frame) == pytest.approx(predictions["action"], abs=1e-3)
