"""The route's target point as an observation."""

import math

import numpy as np
import pytest

import coach_ext
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.loading import load_town
from tests.support import TINY_PRESET, coach, refusal, train

EMBEDDER = "agent_params.network_wrappers['main'].input_embedders_parameters['target_point']"
TAKEN = f"{EMBEDDER}=InputEmbedderParameters(scheme=[], normalised=True)"


def test_it_passes_through_each_junction_to_the_goal():
    town = load_town("Town01")
    navigator, places = Navigator(town, town.place(27), town.place(130), COMMAND_TIMINGS["CoRL2017"]), []
    route = navigator.route
    for x, y, yaw in route.points.tolist():
        navigator.update(x, y, yaw)
        ahead, right = navigator.target_point(x, y, yaw)
        place = x + ahead * math.cos(yaw) - right * math.sin(yaw), y + ahead * math.sin(yaw) + right * math.cos(yaw)
        distances = np.hypot(*(route.points[:, :2] - place).T)
        assert distances.min() < 1e-6
        places.append(route.along_m[distances.argmin()])
    leads = np.array(places) - route.along_m
    assert 7.5 <= leads[route.along_m < route.length_m - 7.5].min() < 8.1
    assert 50 < leads.max() < 58.1
    assert places[-1] == route.length_m
    for crossing in route.crossings:
        assert np.abs(np.subtract(places, crossing.leave_m)).min() == pytest.approx(0)


def test_a_policy_takes_it_in_recording_benchmarks_and_exports(tmp_path):
    changes = f"env_params.target_point=True; {TAKEN}"
    coach("collect", "-p", TINY_PRESET, "-o", "pointed", "-cp", changes)
    run, _ = train(tmp_path / "runs", "pointed", changes, "-onnx")
    frame, policy = coach_ext.open_dataset("pointed")[0], coach_ext.load_policy(run)
    assert 5 < np.hypot(*frame["target_point"]) < 59
    assert not np.allclose(policy.act(frame), policy.act(frame | {"target_point": [5, -30]}))
    suite = coach_ext.load_preset(TINY_PRESET).env_params.experiment_suite
    assert len(coach_ext.benchmark(run, suite, "out").episodes) == 1


def test_it_must_be_switched_on_and_recorded(dataset):
    assert "unknown observation 'target_point'" in refusal("check", TINY_PRESET, "-cp", TAKEN)
    changes = f"env_params.target_point=True; {TAKEN}"
    assert "cannot supply 'target_point'" in refusal("-p", TINY_PRESET, "--dataset", dataset, "-cp", changes)


def test_a_hidden_one_stays_hidden_when_the_view_is_moved():
    batch = {"target_point": np.float32([[0, 0], [10, 0]])}
    shifts_and_turns = np.array([[1.0, 1.0], [0.0, 0.0]])
    coach_ext.ViewAugmentation().correct_labels(batch, {}, 3.0, shifts_and_turns)
    assert batch["target_point"].tolist() == [[0, 0], [10, -1]]


def test_one_that_is_out_of_reach_becomes_zeros():
    assert coach_ext.ObservationReachFilter(35)([[20, -20], [30, -30], [-200, 0]]).tolist() == [
        [20, -20],
        [0, 0],
        [0, 0],
    ]
