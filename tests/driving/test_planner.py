import itertools
import json
import math

import numpy as np
import pytest

from coach_ext import CoRL2017, InputError, NoCrash, Planner
from coach_ext.benchmarks.referee import Referee
from coach_ext.driving.roads.route import plan_route, route_with_turns
from coach_ext.driving.roads.town import CARLA08_TOWNS, baked_town
from coach_ext.driving.world import Pose, Scene
from tests.support import csv_rows, episode_of, shared, suite_episodes


def test_the_planner_agrees_with_the_official_one():
    rows, agreed = csv_rows(shared("towns/Town01_commands.csv")), 0
    for (start, goal), group in itertools.groupby(rows, lambda row: (int(row["start"]), int(row["goal"]))):
        planner = Planner("Town01", start=start, goal=goal)
        for row in group:
            agreed += planner.command(*(float(row[name]) for name in ("x", "y", "yaw_deg"))) == row["command"].replace(
                "goal", "follow"
            )
    assert agreed / len(rows) >= 0.97


def test_routes_and_time_limits_are_the_official_ones():
    found = {
        (suite.name, town, trial.listing.start_spot, trial.listing.goal_spot): trial
        for town in CARLA08_TOWNS
        for suite in (CoRL2017(town), NoCrash(town))
        for trial in suite_episodes(suite, 0)
    }
    for row in csv_rows(shared("towns/routes.csv")):
        episode = found[row["suite"], row["town"], int(row["start"]), int(row["goal"])]
        assert episode.time_limit_s == pytest.approx(float(row["time_limit_s"]), abs=0.002)
        assert plan_route(baked_town(row["town"]), episode.scene.start, episode.goal).turns == row["turns"].split()


def test_a_car_that_misses_its_turn_is_led_to_the_goal():
    town, planner = baked_town("Town02"), Planner("Town02", 19, 6)
    assert plan_route(town, town.spots[19], town.spots[6]).turns != ["right", "straight"]
    # Past the junction at which the route turns off, and then wherever the planner says.
    lane, commands = int(town.lane_of_point[town.nearest_point(town.spots[19])]), []
    first = town.nearest_point(town.spots[19]) - town.lanes["first"][lane]
    for _ in range(40):
        for x, y, yaw in town.line(lane)[first:]:
            command = planner.command(x, y, math.degrees(yaw))
            if math.dist((x, y), town.spots[6][:2]) < 2:
                assert len(commands) > 1
                return
        ways = {("follow", "left", "right", "straight")[town.lanes["turn"][way]]: way for way in town.exits(lane)}
        if "follow" not in ways:
            commands.append(command if commands else next(turn for turn in ways if turn != command))
        lane, first = ways.get("follow") if "follow" in ways else ways[commands[-1]], 0
    pytest.fail(f"never arrived: {commands}")


def test_wrong_places_are_refused():
    with pytest.raises(InputError, match="Did you mean 'Town01'"):
        Planner("town01", 0, 1)
    with pytest.raises(InputError, match="not on a lane"):
        Planner("Town01", (50, 50, 0), 1)
    town = baked_town("Town01")
    with pytest.raises(InputError, match="do not lead"):
        route_with_turns(town, town.spots[36], town.spots[40], ["left"])


@pytest.mark.parametrize(("name", "lights"), [("Town01", 36), ("Town02", 24)])
def test_the_shipped_towns_are_what_the_tool_bakes(name, lights):
    pytest.importorskip("carla")
    from tools.bake_town import bake

    baked = json.loads(bake(name, shared(f"towns/{name}_spots.csv"), shared("towns/routes.csv")))
    town = baked_town(name)
    assert len(town.lights) == lights
    assert baked["route_sets"] == town.to_json()["route_sets"]
    for lane, record in zip(baked["lanes"], town.records, strict=True):
        np.testing.assert_allclose(np.array(lane["points"])[[0, -1]], np.array(record.points)[[0, -1]], atol=0.01)


def test_domain_randomisation_commands_some_turns_late():
    town = baked_town("Town01")

    def notice_m(seed, is_randomised):
        episode = episode_of(
            Scene(Pose(200, 133.5, 0), seed=seed, is_randomised=is_randomised), Pose(334.8, 160, 1.57), 60
        )
        navigator = Referee(town, episode).navigator
        for point in navigator.route.points.tolist():
            navigator.update(*point)
            if navigator.command:
                return navigator.route.crossings[0].enter_m - navigator.along_m

    usual, varied = (np.array([notice_m(seed, is_randomised) for seed in range(60)]) for is_randomised in (False, True))
    assert usual.min() > 20
    assert (varied <= 10).mean() == pytest.approx(0.35, abs=0.12) and varied.min() > 1.4
