"""Lights, stop signs and speed signs are where CARLA has them, and act as they do there."""

import itertools
import math

import numpy as np
import pytest

from coach_ext import Camera
from coach_ext.benchmarks.protocols import PROTOCOLS
from coach_ext.driving import labels
from coach_ext.driving.roads.lanes import STOP_SIGN
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.town import BAKED_TOWNS, baked_town
from coach_ext.driving.world import GREEN, RED, YELLOW, Pose, Scene
from tests.driving import maps
from tests.driving.test_towns import FIRST_SLOT, FULL_BRAKE, picture_from, simulator_at
from tests.support import csv_rows, shared


def places_in(file, town):
    return [(float(row["x"]), float(row["y"])) for row in csv_rows(shared(file)) if row["town"] == town.name]


def streets_that_lead_to(place, town):
    """A server names a governed lane by a point on one of its ways through the junction."""
    is_near = np.hypot(*(town.points[:, :2] - place).T) < 0.4
    lanes = np.unique(town.lane_of_point[is_near])
    return set(np.where(town.lanes["junction"][lanes] < 0, lanes, town.lanes["approach"][lanes]).tolist())


@pytest.mark.parametrize("name", BAKED_TOWNS)
def test_every_lane_that_a_real_light_governs_has_one_and_no_other_has(name):
    town = baked_town(name)
    lit = set(np.flatnonzero(town.lanes["light"] >= 0).tolist())
    governed = [streets_that_lead_to(place, town) for place in places_in("towns/light_lane_points.csv", town)]
    assert governed
    assert all(streets & lit for streets in governed)
    # The map of Town10HD has a light over two lanes at (-72, 137), for which the server names no points.
    assert len(lit.difference(*governed)) == (2 if name == "Town10HD" else 0)


@pytest.mark.parametrize("name", BAKED_TOWNS)
def test_every_real_stop_trigger_has_its_sign_and_every_sign_a_trigger(name):
    town = baked_town(name)
    signed = [record for record in town.records if record.sign == STOP_SIGN]
    assert {record.stop_trigger for record in signed} == set(places_in("towns/stop_triggers.csv", town))
    # A few lie inside a wide junction.
    assert all(math.dist(record.stop_trigger, record.points[-1][:2]) < 18 for record in signed)


@pytest.mark.parametrize(("protocol", "seconds"), [("Leaderboard 2.1", (10, 3, 32)), ("CoRL2017", (5, 2.5, 16.5))])
def test_the_lights_of_three_streets_take_turns_with_their_protocols_timing(protocol, seconds):
    town = baked_town("Town01")
    simulator = simulator_at(town, Scene(town.spots[0], rules=PROTOCOLS[protocol].world_rules))
    states = []
    for _ in range(1000):
        simulator.step(FIRST_SLOT, FULL_BRAKE)
        states.append(simulator.world(0).lights[0])
    whole_spans = [(state, len(list(steps)) / 10) for state, steps in itertools.groupby(states)][1:-1]
    assert dict(whole_spans) == pytest.approx(dict(zip((GREEN, YELLOW, RED), seconds, strict=True)), abs=0.11)


@pytest.mark.parametrize(
    ("name", "limits_kmh"),
    [("Town01", {30, 60, 90}), ("Town06", {30, 60, 90}), ("Town07", {30, 40}), ("Town10HD", {30})],
)
def test_a_town_has_the_limits_of_its_signs(name, limits_kmh):
    assert set(np.round(baked_town(name).speed_limits_mps * 3.6).tolist()) == limits_kmh


def test_a_speed_sign_holds_from_where_it_stands_for_the_lanes_that_face_it(tmp_path):
    pytest.importorskip("carla")
    signs = [maps.speed_sign("Speed_60", 100), maps.speed_sign("Speedlimit90Assembly", 200)]
    town = load_town(maps.long_road(tmp_path / "signs.xodr", 300, signs))
    poses = [Pose(98, 1.75, 0), Pose(102, 1.75, 0), Pose(250, 1.75, 0), Pose(150, -1.75, math.pi)]
    assert [round(3.6 * town.speed_limits_mps[town.nearest_point(pose)]) for pose in poses] == [30, 60, 90, 30]

    camera = Camera(kind="segmentation09", width=400, height=300)
    picture = picture_from(simulator_at(town, Scene(Pose(88, 1.75, 0)), camera.space))
    _, columns, _ = np.nonzero(picture == labels.SIGN)
    assert len(columns) > 100
    assert columns.mean() > 200
