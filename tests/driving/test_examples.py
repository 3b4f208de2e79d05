"""The examples of training in one's own loop, in a reduced form."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

import coach_ext
from tests.support import ROOT

EXAMPLES = ROOT / "examples"
TRAINING = """
import coach_ext, gymnasium, numpy as np, planner_on_objects, transformer_on_waypoints

def error_m(driver, **seen):
    cars = gymnasium.make_vec("coach_ext/Town-v0", 8, town="Town01", protocol="Leaderboard", **seen)
    observations, infos = cars.reset(seed=99)
    return np.abs(np.asarray(driver.act_batch(observations)["path"]) - infos["route_ahead"])[:, :3].mean()

planner_on_objects.CARS = planner_on_objects.BATCH_SIZE = 16
planner = planner_on_objects.train(60, towns=["Town01"])
transformer_on_waypoints.CARS = transformer_on_waypoints.BATCH_SIZE = 8
student = transformer_on_waypoints.train(60, expert=planner, towns=["Town01"])
seen = {"cameras": student.cameras, "target_point": True, "lane_change_commands": True}
untrained = transformer_on_waypoints.Driver(transformer_on_waypoints.Network())
assert error_m(student, **seen) < error_m(untrained, **seen) / 2
suite = coach_ext.DrivingSuite("Hop", "Town01", [coach_ext.DrivingTask("hop", [(36, 40)])], weathers=[1])
coach_ext.benchmark(planner, suite, "planner")
coach_ext.benchmark(student, suite, "student")
"""


def run_python(*arguments):
    """PyTorch and TensorFlow bring rival libraries, and a type of scenario stays defined in its process."""
    paths = os.pathsep.join([str(EXAMPLES), str(ROOT), *sys.path])
    subprocess.run([sys.executable, *arguments], check=True, env=os.environ | {"PYTHONPATH": paths})


def test_the_planner_is_cloned_and_teaches_the_transformer():
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    run_python("-c", TRAINING)
    (planner,) = coach_ext.read_benchmark("planner").episodes
    (student,) = coach_ext.read_benchmark("student").episodes
    assert (planner["privileged"], student["privileged"]) == (True, False)
    assert min(planner["kilometres"], student["kilometres"]) > 0.005


def test_the_scenario_is_passed_by_the_expert_alone_and_its_failures_are_recorded():
    run_python(str(EXAMPLES / "own_scenario.py"))
    for driver, collisions in (("expert", 0), ("blind_expert", 1)):
        episodes = coach_ext.read_benchmark(f"own_scenario/{driver}").episodes
        assert [episode["collision_pedestrians"] for episode in episodes] == [collisions] * 2
    assert len(coach_ext.open_dataset("own_scenario/dataset").episodes) == 10
    assert Path("own_scenario/collision.mp4").stat().st_size


@pytest.mark.parametrize("name", ["own_scenario", "planner_on_objects", "transformer_on_waypoints"])
def test_an_example_is_short(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 150
