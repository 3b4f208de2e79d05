"""Bench2Drive's protocol and table, the table by scenario, and a user's own type of scenario."""

import json
from pathlib import Path

import pytest

import coach_ext
from coach_ext import LeaderboardSuite
from coach_ext.benchmarks.leaderboard.route_files import read_routes
from coach_ext.benchmarks.leaderboard.suites import listed_routes
from coach_ext.driving.scenarios.catalogue import check_spec
from coach_ext.driving.scenarios.scenario import OWN_TYPES
from tests.driving.test_leaderboard import STREET, route_file, scenario
from tests.support import TINY_PRESET, coach, refusal, shared

#: In Town01, it turns left at a junction of three roads that has none from the right.
T_JUNCTION = ((120, 59.5, 0), (158, 25, 0))
BREAKDOWN = """
import coach_ext

class Breakdown(coach_ext.Scenario):
    distance: float = 40.0

    def play(self, stage):
        car = stage.add("car", self.ahead(self.distance).pose)
        yield from stage.until_near(car.pose, metres=15)
        yield from stage.wait(5)
"""


@pytest.fixture(autouse=True)
def _forget_own_types():
    yield
    OWN_TYPES.clear()


def with_scenario(kind, more="", x=110):
    return route_file((STREET, f"<scenarios>{scenario(kind, x, more)}</scenarios>"))


def results_file(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def test_the_official_file_is_recognised_and_all_its_scenarios_are_known():
    path = shared("leaderboard/bench2drive220.xml")
    assert {route.rules for route in listed_routes(LeaderboardSuite(path, town="Town01"))} == {"bench2drive"}
    specs = [spec for route in read_routes(path) for spec in route.spec.scenarios]
    for spec in specs:
        check_spec(spec)
    assert (len(specs), len({spec.type for spec in specs})) == (220, 44)


def test_slowness_costs_nothing_under_its_rules():
    path = route_file((STREET, ""))
    Path("slow.py").write_text("class Slow:\n    cameras = []\n    def act(self, seen): return 0, 0.42, 0\n")
    scores = {
        rules: coach_ext.benchmark("slow.py:Slow", LeaderboardSuite(path, rules=rules), rules).episodes[0]
        for rules in ("2.1", "bench2drive")
    }
    assert scores["2.1"]["driving_score"] < 100
    assert (scores["bench2drive"]["driving_score"], scores["bench2drive"]["success"]) == (100, True)


def test_a_red_light_runner_is_staged_at_a_junction_of_three_roads():
    trigger = '<trigger_point x="138" y="59.5" z="0" yaw="0"/>'
    runner = f'<scenarios><scenario name="a" type="OppositeVehicleRunningRedLight">{trigger}</scenario></scenarios>'
    coach_ext.benchmark("expert", route_file((T_JUNCTION, runner)), "out")
    (record,) = results_file()["_checkpoint"]["records"]
    assert record["meta"]["scenarios"]["staged"] == {"OppositeVehicleRunningRedLight": 1}


def test_the_tables_have_the_abilities_and_tie_an_infraction_to_its_scenario():
    path = with_scenario("ParkedObstacleTwoWays", '<distance value="50"/>')
    output = coach("benchmark", "blind_expert", "--suite", path, "--rules", "bench2drive", "-o", "out").output
    for words in ("overtaking", "efficiency", "comfort", "by scenario", "not CARLA"):
        assert words in output
    (row,) = (line for line in output.splitlines() if "ParkedObstacleTwoWays" in line)
    assert "0 of 1" in row
    assert "1 collision: car" in row


def test_a_route_whose_scenario_has_no_place_does_not_count_as_driven():
    (episode,) = coach_ext.benchmark("expert", with_scenario("ControlLoss", x=20), "out").episodes
    assert (episode["outcome"], episode["driving_score"], episode["success"]) == ("not_staged", 0, False)


@pytest.mark.parametrize(
    ("kind", "more", "words"),
    [
        ("ParkedObstacel", "", "Did you mean 'ParkedObstacle'"),
        ("ParkedObstacle", '<distanse value="50"/>', "Did you mean 'distance'"),
        ("ParkedObstacle", '<distance value="-5"/>', "distance"),
        ("ParkedObstacle", '<direction value="up"/>', "direction"),
    ],
)
def test_an_unknown_type_or_parameter_is_refused(kind, more, words):
    assert words in refusal("benchmark", "expert", "--suite", with_scenario(kind, more), "-o", "out")


@pytest.mark.parametrize(("driver", "is_eligible"), [("expert", False), ("pretrained", True)])
def test_only_a_driver_with_official_sensors_is_eligible(driver, is_eligible):
    coach_ext.benchmark(driver, route_file((((100, 133.5, 0), (130, 133.5, 0)), "")), "out")
    assert results_file()["eligible"] is is_eligible


def test_an_own_type_is_named_in_a_route_file_and_played_back():
    Path("mine.py").write_text(BREAKDOWN)
    path = with_scenario("Breakdown", '<distance value="60"/>')
    assert "--scenario-types" in refusal("benchmark", "blind_expert", "--suite", path, "-o", "out")
    suite = LeaderboardSuite(path, cars=0)
    (episode,) = coach_ext.benchmark("blind_expert", suite, "out", scenario_types="mine.py").episodes
    assert episode["collision_vehicles"] > 0
    OWN_TYPES.clear()
    coach("report", "out", "--videos", 1)
    page = Path("report.html").read_text()
    assert "Breakdown" in page
    assert "<video" in page
    OWN_TYPES.clear()
    Path("mine.py").unlink()
    assert "gets no videos" in coach("report", "out", "--videos", 1).errors
    assert "Breakdown" in Path("report.html").read_text()


def test_an_own_type_cannot_take_an_official_name():
    Path("mine.py").write_text(BREAKDOWN.replace("Breakdown", "Accident"))
    arguments = ("--suite", with_scenario("Accident"), "--scenario-types", "mine.py", "-o", "out")
    assert "name of an official type" in refusal("benchmark", "expert", *arguments)


def test_an_own_type_is_drawn_in_a_recording():
    Path("mine.py").write_text(BREAKDOWN.replace("        car =", '        open("played", "w").close()\n        car ='))
    changes = "env_params.recording.scenarios_per_km=50; env_params.recording.scenario_types=['Breakdown']"
    coach("collect", "-p", TINY_PRESET, "-cp", changes, "--scenario-types", "mine.py", "-o", "data")
    assert Path("played").exists()
    assert len(coach_ext.open_dataset("data")) > 0
