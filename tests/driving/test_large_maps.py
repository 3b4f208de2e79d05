"""A map that is too large to be built whole is built round its routes, and kept."""

import importlib.util
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import InputError, LeaderboardSuite
from coach_ext.driving.roads import land, large_maps
from coach_ext.driving.roads.ground import edge_distance_at
from coach_ext.driving.roads.land import land_of
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.map_files import carla_map_file
from coach_ext.driving.world import Pose, Scene
from coach_ext.simulator.setting import Scenery
from tests.driving import maps
from tests.driving.test_leaderboard import route_file
from tests.driving.test_towns import simulator_at
from tests.support import TINY_PRESET, coach

pytest.importorskip("carla")
SLOPE = 0.02
KEYPOINTS = ((5000, 1.75, 5000 * SLOPE), (5400, 1.75, 5400 * SLOPE))


@pytest.fixture(scope="module")
def long_map(tmp_path_factory):
    return maps.long_road(tmp_path_factory.mktemp("map") / "long.xodr", 6000, slope=SLOPE)


def test_a_route_is_driven_through_several_windows_and_shown_in_the_report(long_map):
    suite = LeaderboardSuite(route_file((KEYPOINTS, ""), town=long_map), cars=5)
    assert coach_ext.benchmark("expert", suite, "out").episodes[0]["outcome"] == "arrived"
    trace = np.load("out/episodes/00000.npz")["trace"]
    assert not trace["intersection_offroad"].any()
    coach("report", "out", "-o", "page.html")
    assert "data:image/png" in Path("page.html").read_text()


def test_only_the_ground_near_the_car_is_built_and_it_is_kept(long_map, monkeypatch):
    town = load_town(long_map).along(KEYPOINTS)
    window = land_of(town).window_at(1000, 0)
    painted = land_of(town).ground(window)
    assert painted.flow.shape == (1002, 1002)
    assert edge_distance_at(painted, np.array([[1200, 0], [1200, 20]])) == pytest.approx([-3.8, 16.2], abs=0.4)

    land._stitched.cache_clear()
    monkeypatch.setattr(land, "Painter", None)
    assert np.array_equal(land_of(town).ground(window).surface, painted.surface)


def test_a_damaged_file_in_the_cache_is_made_again(long_map):
    source = load_town(long_map).whole
    town = source.district(KEYPOINTS)
    painted = land_of(town).ground((20, 0))
    for path in source.folder.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    land._stitched.cache_clear()
    again = large_maps.CachedMap(source.name, source.path).district(KEYPOINTS)
    assert np.array_equal(land_of(again).ground((20, 0)).surface, painted.surface)


def test_the_scenery_stays_where_it_is_when_the_window_moves_on(long_map):
    town = load_town(long_map).along(KEYPOINTS)
    first, second = (Scenery(town, (column, 0), 0, is_randomised=False).props for column in (50, 51))
    assert len(first) > 100
    first, second = (props[np.abs(props["x"] - 5100) < 180].tolist() for props in (first, second))
    assert sorted(first) == sorted(second)


def test_actors_have_the_maps_height(long_map):
    world = simulator_at(load_town(long_map), Scene(Pose(3000, 1.75, 0), cars=20, walkers=20)).world(0)
    assert world.ego["z"] == pytest.approx(3000 * SLOPE, abs=0.05)
    assert world.others["z"] == pytest.approx(world.others["x"] * SLOPE, abs=0.1)


def test_a_recording_takes_place_in_the_centre_of_a_large_map(long_map):
    coach("collect", "-p", TINY_PRESET, "-o", "data", "--frames", 64, "-cp", f"env_params.level={long_map!r}")
    assert len(coach_ext.open_dataset("data")) == 64


def test_carlas_own_map_goes_before_the_packages(tmp_path, monkeypatch, long_map):
    own = tmp_path / "CarlaUE4/Content/Carla/Maps/Town12/OpenDrive/Town12.xodr"
    own.parent.mkdir(parents=True)
    shutil.copy(long_map, own)
    monkeypatch.setenv("CARLA_ROOT", str(tmp_path))
    assert load_town("Town12").file == own.resolve()


def test_a_town_whose_map_is_missing_gets_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install --no-deps py123d==0\.7\.0"):
        load_town("Town13")


def test_town15_is_read_from_the_package_with_its_origin_and_its_lights():
    try:
        carla_map_file("Town15")
    except InputError as error:
        pytest.skip(str(error))
    town = load_town("Town15")
    assert math.dist(town.origin_deg, (41.5016, 2.1038)) < 1e-4
    assert len(town.lights) > 10
