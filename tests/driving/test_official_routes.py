"""Routes are those of CARLA's own planner. The lengths here are its. `benchmarks/official_routes.py` checks more."""

import json
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import Longest6
from coach_ext.benchmarks.leaderboard.route_files import read_routes
from coach_ext.benchmarks.leaderboard.suites import listed_routes
from coach_ext.core.driving_spaces import CHANGE_RIGHT
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.route import route_through
from coach_ext.driving.roads.town import baked_town
from tests.driving import maps
from tests.driving.test_leaderboard import route_file
from tests.driving.test_towns import drive_routes, is_clean
from tests.support import coach, refusal

START = (200, 59.5, 0)


def length_of(folder):
    return json.loads(Path(folder, "results.json").read_text())["_checkpoint"]["records"][0]["meta"]["route_length"]


@pytest.mark.parametrize(("route_id", "official_m"), [(18, 2314), (20, 2901), (23, 3162)])
def test_a_keypoint_where_ways_merge_takes_the_official_way_round_the_block(route_id, official_m):
    (listed,) = listed_routes(Longest6(routes=[route_id]))
    assert route_through(baked_town("Town04"), listed.spec.keypoints).length_m == pytest.approx(official_m, rel=0.01)


@pytest.mark.parametrize(
    ("goal", "official_m", "note"),
    [((240, 59.5, 0), 38.5, ""), ((240, 68, 0), 125, "9 m from any lane"), ((260, 82, 0), 125, "23 m from any lane")],
)
def test_a_route_ends_before_its_goal_or_runs_on_past_one_beside_the_road(goal, official_m, note):
    text = coach("benchmark", "expert", "--suite", route_file(((START, goal), "")), "-o", "out").text
    assert length_of("out") == pytest.approx(official_m, abs=0.7)
    assert ("from any lane" in text) == bool(note)
    assert note in " ".join(text.split())


def test_a_change_of_lane_is_short_on_the_route_and_gentle_on_the_path():
    town = baked_town("Town06")
    lane = next(
        index
        for index, record in enumerate(town.records)
        if record.sections[0].right and town.lanes["length"][index] > 200
    )
    begin = town.point_at(lane, 60)
    goal = town.neighbours[begin + 160, 1]
    route = route_through(town, tuple(map(tuple, town.places[[begin - 100, begin, goal]].tolist())))
    (change,) = route.changes
    assert change.turn == CHANGE_RIGHT
    assert (change.enter_m, change.leave_m) == pytest.approx((50, 55), abs=0.6)
    path = route.path
    assert np.abs(path[:, 2] - route.points[:, 2]).max() < 0.25
    assert polylines.distances(path)[-1] == pytest.approx(route.length_m, abs=0.5)


def test_waypoints_may_be_nested_and_ids_may_recur():
    waypoints = '<waypoint x="200" y="59.5" z="0"/><waypoint x="240" y="59.5" z="0"/>'
    route = f'<route id="0" town="Town01"><weather cloudiness="20">{waypoints}</weather></route>'
    Path("routes.xml").write_text(f"<routes>{route * 3}</routes>")
    assert [route.id for route in read_routes("routes.xml")] == ["0", "0.2", "0.3"]
    assert len(coach_ext.benchmark("expert", "routes.xml", "out").episodes) == 3


def test_a_placeholder_for_the_town_is_replaced_by_the_chosen_one():
    suite = route_file(((START, (240, 59.5, 0)), ""), town="unnamed")
    assert "Say with --town where they lie" in refusal("benchmark", "expert", "--suite", suite, "-o", "out")
    assert coach_ext.benchmark("expert", suite, "out", town="Town01").episodes[0]["success"]


def test_an_empty_file_of_scenarios_gives_none():
    Path("none.json").write_text('{"available_scenarios": [{}]}')
    suite = route_file(((START, (240, 59.5, 0)), ""), version="1.0")
    text = coach("benchmark", "expert", "--suite", suite, "--scenarios", "none.json", "-o", "out").text
    assert "none.json has no scenarios for Town01" in text


@pytest.mark.parametrize(
    ("shape", "same"),
    [
        ('<spiral curvStart="0.002" curvEnd="0.002"/>', '<arc curvature="0.002"/>'),
        ('<spiral curvStart="0" curvEnd="0"/>', "<line/>"),
        ('<arc curvature="0"/>', "<line/>"),
    ],
)
def test_a_shape_that_is_really_a_simpler_one_gives_the_same_road(tmp_path, shape, same):
    pytest.importorskip("carla")
    first, second = (
        load_town(maps.long_road(tmp_path / name, 120, shape=text))
        for name, text in (("a.xodr", shape), ("b.xodr", same))
    )
    assert first.points == pytest.approx(second.points)


def test_nothing_stands_where_a_car_overshoots_a_dead_end(tmp_path):
    pytest.importorskip("carla")
    # The scenery depends on the map's name.
    for name in "abcd":
        path = maps.long_road(tmp_path / f"{name}.xodr", 80)
        routes = [((start_m, 1.75, 0), (79.9, 1.75, 0)) for start_m in (10, 15, 20)]
        assert all(map(is_clean, drive_routes(path, routes)))
