"""Stored episodes are resumed, compared and played again on the strength of two version numbers.

If a change of yours fails these tests, it changes scores or pictures. Raise the version, and add its values here.
"""

import numpy as np
import pytest

from coach_ext.benchmarks.episode import CRITERIA_VERSION, Episode
from coach_ext.core.driving_spaces import CAMERA, camera_space
from coach_ext.driving.experts.pilots import Expert
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.world import Scene
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.facts import IDENTITY
from tests.support import drive

TOWN = baked_town("Town02")
BUSY = Scene(TOWN.spots[19], weather=6, cars=40, walkers=60, seed=3)
#: By the simulator's version, the car's x and y and the others' mean x and y after 4 s of fixed controls.
PLACES = {"1": [4.644, 187.649, 105.853, 217.17]}
#: By the simulator's version, the mean grey level of each of 3x4 parts of the picture at that time.
GREYS = {"1": [136.9, 137.3, 137.0, 137.3, 95.1, 92.3, 90.5, 93.4, 96.6, 89.1, 81.6, 85.4]}
#: By the versions of the simulator and the criteria, the blind expert's outcome, steps, red lights and reward.
VERDICTS = {("1", "2"): ("timed_out", 601, 0, 0.38)}


def test_the_world_and_its_picture_are_those_of_the_simulators_version():
    simulator, slots = Simulator(TOWN, {CAMERA: camera_space(height=60, width=80)}, 1), np.zeros(1, int)
    simulator.reset(0, BUSY)
    for _ in range(40):
        simulator.step(slots, np.float32([[0.005, 0.7, 0]]))
    world = simulator.world(0)
    places = [world.player["x"], world.player["y"], world.others["x"].mean(), world.others["y"].mean()]
    greys = simulator.images(slots)[CAMERA][0].reshape(3, 20, 4, 20, 3).mean(axis=(1, 3, 4)).ravel()
    assert places == pytest.approx(PLACES[IDENTITY.version], abs=0.005)
    assert greys == pytest.approx(GREYS[IDENTITY.version], abs=0.3)


def test_the_verdict_is_that_of_the_criterias_version():
    episode = Episode(BUSY, TOWN.spots[66], 60)
    (result,) = drive(TOWN, [episode], lambda environment: Expert(environment, "blind_expert"))
    verdict = (result.outcome, result.steps, result.red_lights, round(result.reward, 2))
    assert verdict == VERDICTS[IDENTITY.version, CRITERIA_VERSION]
