"""Stored episodes are resumed, compared and played back on the strength of two version numbers.

If a change of yours fails these tests, it changes scores or pictures. Raise the version, and put its values here.
"""

from dataclasses import replace

import numpy as np
import pytest

from coach_ext.benchmarks.protocol import CRITERIA_VERSION
from coach_ext.core.driving_spaces import CAMERA, camera_space
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.world import Scene
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.facts import IDENTITY
from tests.support import drive, episode_of

TOWN = baked_town("Town02")
BUSY = Scene(TOWN.spots[19], weather=6, cars=40, walkers=60, seed=3)
#: By the simulator's version, the car's x and y and the others' mean x and y after 4 s of fixed controls.
PLACES = {"6": [4.65, 187.649, 105.965, 217.148]}
#: By the simulator's version, the mean grey level of each of 3x4 parts of the picture at that time.
GREYS = {"6": [137.1, 137.5, 136.1, 137.5, 95.2, 92.3, 89.8, 93.8, 96.7, 89.2, 81.5, 85.4]}
#: By the versions of the simulator and the criteria, the blind expert's driving score, and its events with their steps.
VERDICTS = {("6", "5"): (23.7, [("green_light", 104), ("green_light", 478), ("collision_vehicles", 563)])}


def test_the_world_and_its_picture_are_those_of_the_simulators_version():
    simulator = Simulator(TOWN, {CAMERA: Pipeline(camera_space(height=60, width=80), {})}, 1)
    slots = np.zeros(1, int)
    simulator.reset(0, BUSY)
    for _ in range(40):
        simulator.step(slots, np.float32([[0.005, 0.7, 0]]))
    world = simulator.world(0)
    places = [world.ego["x"], world.ego["y"], world.others["x"].mean(), world.others["y"].mean()]
    greys = simulator.readings(slots)[CAMERA][0].reshape(3, 20, 4, 20, 3).mean(axis=(1, 3, 4)).ravel()
    assert places == pytest.approx(PLACES[IDENTITY.version], abs=0.005)
    assert greys == pytest.approx(GREYS[IDENTITY.version], abs=0.3)


def test_the_verdict_is_that_of_the_criterias_version():
    episode = episode_of(replace(BUSY, seed=9), TOWN.spots[66], 60)
    (result,) = drive(TOWN, [episode], lambda environment: Expert(environment, "blind_expert"))
    verdict = (round(result.score.driving_score, 1), [(event.kind.name, event.step) for event in result.events])
    assert verdict == VERDICTS[IDENTITY.version, CRITERIA_VERSION]
