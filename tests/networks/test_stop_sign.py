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
CRUISING = [0.25, 0.5, 0.0]
BRAKING = [0.25, 0.0, 1.0]


def ruled(steps):
    """Return the actions of a cruising driver under the rule. Each step is its speed and whether it sees a sign."""
    state = np.zeros((1, 1), np.float32)
    actions = []
    for speed_mps, is_at_sign in steps:
        given = {"action": [CRUISING], "measurements": [[speed_mps]], "at_stop_sign": [[0.9 if is_at_sign else 0.1]]}
        values = {name: np.array(rows, np.float32) for name, rows in given.items()}
        action, state = StopSignRule().apply(values, state, TOWN)
        actions.append(action[0].tolist())
    return actions


def test_the_car_brakes_until_it_stands_and_then_drives_past_the_sign():
    steps = [(3, False), (3, True), (0.2, True), (0, True), (1, True), (3, True)]
    assert ruled(steps) == [CRUISING, BRAKING, BRAKING, CRUISING, CRUISING, CRUISING]


def test_a_halt_in_the_queue_before_the_sign_does_not_count():
    assert ruled([(0, False), (2, True)]) == [CRUISING, BRAKING]


def test_it_halts_again_at_the_next_sign_but_not_after_a_long_wait_at_the_same():
    assert ruled([(0, True), *[(5, False)] * 25, (5, True)])[-1] == BRAKING
    assert ruled([(0, True), *[(0, False)] * 300, (1, True)])[-1] == CRUISING


def test_the_head_learns_whether_the_car_is_within_reach_of_the_sign():
    logits = tf.fill((3, 1), math.log(3))
    distances = {"stop_sign_distance": tf.constant([[-1.0], [2.0], [3.0]])}
    losses = coach.StopSignHeadParameters().losses(logits, distances, TOWN)
    assert losses.numpy() == pytest.approx(-np.log([0.75, 0.75, 0.25]))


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
    assert 0 <= predictions["at_stop_sign"] <= 1
    (exported,) = run.glob("**/*.onnx")
    assert coach.load_policy(exported).act(frame) == pytest.approx(predictions["action"], abs=1e-3)
