"""Commands on a running cluster of two nodes."""

import itertools
import socket
import time
from pathlib import Path

import numpy as np
import pytest

from coach_ext import open_dataset
from coach_ext.graph.run_folder import CURVE_NAME
from coach_ext.workers.pool import Cluster, connected
from tests import toy_tasks as toy
from tests.support import TINY_PRESET, coach, csv_rows, last_state, refusal, tiny_preset_with, train

pytestmark = pytest.mark.slow


def test_an_address_that_is_wrong_or_silent_is_refused():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        words = ("collect", "-p", "CartPole_NES", "--policy", "random", "-o", "x", "--address")
        assert "No Ray cluster answers" in refusal(*words, f"127.0.0.1:{deaf.getsockname()[1]}")
    assert "HOST:PORT" in refusal(*words, "nonsense")


@pytest.fixture(scope="module")
def address(two_nodes):
    """One connection serves all these commands, so that its workers start once."""
    with connected(Cluster(two_nodes.address)):
        yield "--address", two_nodes.address


def test_a_benchmark_has_the_same_outcomes_and_traces(address, run):
    task = "coach.DrivingTask('hop', [(62, 59), (38, 34)], cars=5)"
    suite = tiny_preset_with(Path(), f"suite.tasks, suite.weathers = [{task}], list(range(1, 15))")
    coach("benchmark", run, "--suite", suite, "-o", "here")
    coach("benchmark", run, "--suite", suite, "-o", "there", *address)
    assert len(csv_rows(Path("here/summary.csv"))) == 28
    for name in ("summary.csv", "measurements.csv"):
        assert Path("here", name).read_bytes() == Path("there", name).read_bytes()


def test_a_recording_of_the_town_has_the_same_frames(address, dataset):
    coach("collect", "-p", TINY_PRESET, "-o", "there", *address)
    here, there = (
        sorted(b"".join(np.asarray(value).tobytes() for value in frame.values()) for frame in open_dataset(folder))
        for folder in (dataset, "there")
    )
    assert here == there


def test_a_task_is_recorded_to_its_length_and_extended(address):
    words = ("collect", "-p", toy.preset_file("preset(cloning())"), "-o", "there", *address, "--frames")
    coach(*words, 100)
    assert "203 frames in 41 episodes" in coach(*words, 203).output
    assert all(frame["action"] == toy.repeat_the_cue(frame["observation"]) for frame in open_dataset("there"))


def losses(run):
    return [float(row["Loss/Mean"]) for row in csv_rows(run / CURVE_NAME) if row["Loss/Mean"]]


def test_two_training_workers_match_one_process_at_the_same_batch(address, dataset, tmp_path):
    plain = tiny_preset_with(
        Path(),
        "network.middleware_parameters.batchnorm = False",
        "network.input_embedders_parameters['forward_camera'].scheme[1].dropout_rate = 0.0",
    )
    changes = "improve_steps=TrainingSteps(20); evaluation_steps=EnvironmentEpisodes(0)"
    alone, _ = train(tmp_path / "runs", dataset, changes, preset=plain)
    together, _ = train(tmp_path / "runs", dataset, changes, *address, "-n", 2, preset=plain)
    assert len(losses(alone)) == 20
    np.testing.assert_allclose(losses(together), losses(alone), rtol=1e-3)


def test_workers_send_back_batch_norms_statistics(address, dataset, tmp_path):
    together, _ = train(tmp_path / "runs", dataset, "evaluation_steps=EnvironmentEpisodes(0)", *address, "-n", 2)
    assert np.abs(last_state(together)["middleware/3"]).max() > 0.01  # The moving mean, which starts at 0.


def test_evolution_ends_with_the_same_weights_when_a_node_is_lost_and_a_larger_one_joins(
    address, two_nodes, monkeypatch
):
    import ray

    graph, wait, calls = toy.preset(toy.evolution(), steps=5), ray.wait, itertools.count()
    alone = graph.improve()

    def wait_and_disturb(*arguments, **keywords):
        if next(calls) == 10:  # In the second generation, with tasks under way.
            print(file=two_nodes.stdin, flush=True)
            while ray.cluster_resources().get("CPU") != 3:
                time.sleep(0.1)
        return wait(*arguments, **keywords)

    monkeypatch.setattr(ray, "wait", wait_and_disturb)
    np.testing.assert_equal(last_state(graph.improve(address=address[1])), last_state(alone))
    assert sorted(node["Alive"] for node in ray.nodes()) == [False, True, True]
