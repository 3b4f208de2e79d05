"""The Leaderboard's route files, rules, scenarios and results file."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import LeaderboardSuite, Longest6, Town05Long
from coach_ext.benchmarks import events
from coach_ext.benchmarks.events import Event
from coach_ext.benchmarks.leaderboard import criteria, route_files
from coach_ext.benchmarks.leaderboard.protocols import LEADERBOARD
from coach_ext.benchmarks.leaderboard.results_file import route_entry, status_of
from coach_ext.benchmarks.leaderboard.results_reading import record_of_entry
from coach_ext.benchmarks.leaderboard.suites import listed_routes
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.roads.lanes import STOP_SIGN
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.driving.weathers import weather_of
from coach_ext.driving.world import Pose, RouteSpec, Scene
from tests.support import Constant, coach, drive, episode_of, refusal, shared, suite_episodes
from tools import bake_suite

#: In Town01: 220 m of straight street, and 115 m across a junction.
STREET, THROUGH = ((100, 133.5, 0), (320, 133.5, 0)), ((334.8, 70, 0), (334.8, 185, 0))


def route_file(*routes, path="routes.xml", town="Town01_Opt", version="2.x"):
    """Each route is (keypoints, the text of its other children)."""
    listed = []
    for number, (keypoints, more) in enumerate(routes):
        tag = "waypoint" if version == "1.0" else "position"
        points = "".join(f'<{tag} x="{x}" y="{y}" z="{z}"/>' for x, y, z in keypoints)
        if version != "1.0":
            points = f"<waypoints>{points}</waypoints>"
        listed.append(f'<route id="{number}" town="{town}">{points}{more}</route>')
    Path(path).write_text(f"<routes>{''.join(listed)}</routes>")
    return path


def scenario(kind, x=110, more=""):
    return f'<scenario name="a" type="{kind}"><trigger_point x="{x}" y="133.5" z="0" yaw="0"/>{more}</scenario>'


def episode(keypoints, rules="2.0", scenarios=(), town="Town01", seed=0, **scene):
    spec = RouteSpec(tuple(keypoints), tuple(scenarios))
    route = staged_route(baked_town(town), spec).route
    return episode_of(
        Scene(route.pose_at(0), seed=seed, route=spec, **scene),
        route.pose_at(math.inf),
        math.inf,
        LEADERBOARD[rules],
        number=seed,
    )


def record(keypoints, driver, town="Town01", **options):
    """The route's entry in the official results file."""
    return entry(drive(baked_town(town), [episode(keypoints, town=town, **options)], driver)[0])


def entry(result):
    return route_entry(result, 0)


def kinds(found):
    return {kind: len(messages) for kind, messages in found["infractions"].items() if messages}


def test_the_scorer_reproduces_a_real_results_file():
    records = json.loads(shared("leaderboard/autopilot_longest6.json").read_text())["_checkpoint"]["records"]
    assert len(records) == 36
    for item in records:
        infractions = item["infractions"] | {"stop_infraction": []}  # That suite sets the stop sign's factor to 1.
        read = record_of_entry(item | {"infractions": infractions}, 0, "Leaderboard 1.0")
        found = replace(read, score=LEADERBOARD["1.0"].score(read), status=None)
        assert (entry(found)["scores"], status_of(found)) == (pytest.approx(item["scores"], abs=1e-6), item["status"])


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("1.0", 0.5 * 0.6**2 * 0.8 * 0.9),
        ("2.0", 0.5 * 0.6**2 * 0.8 * 0.9 * 0.85),
        ("2.1", 0.9 / (1 + 1 + 1.4 + 0.25 + 0.2)),
    ],
)
def test_each_version_has_its_penalties(version, expected):
    happened = [
        Event(events.PEDESTRIAN_COLLISION),
        Event(events.VEHICLE_COLLISION),
        Event(events.VEHICLE_COLLISION),
        Event(criteria.STOP_SIGN_RUN),
        Event(criteria.OUTSIDE_LANES, metres=20, share=0.1),
        Event(criteria.TOO_SLOW, share=0.5),
    ]
    protocol = LEADERBOARD[version]
    watched = [event for event in happened if event.kind in protocol.watched]
    score = protocol.score(EpisodeRecord(protocol.name, "arrived", watched, protocol.watched, completion=1.0))
    assert score.penalty == pytest.approx(expected, abs=1e-6)


def test_longest6_is_what_the_tool_bakes():
    routes = listed_routes(LeaderboardSuite(shared("leaderboard/longest6_v2.xml"), rules="2.0"))
    assert bake_suite.bake(routes) == (route_files.BAKED_FOLDER / "Longest6.json").read_text()


def test_a_route_of_town05_long_is_what_the_tool_bakes_and_has_the_scenarios_of_junctions():
    public = route_files.read_scenarios(shared("leaderboard/all_towns_traffic_scenarios_public.json"))
    (bare,) = listed_routes(LeaderboardSuite(shared("leaderboard/town05_long.xml"), only_routes=["16"]))
    route = bake_suite.with_random_types(bare, bake_suite.spread(public["Town05"]))
    assert (
        json.loads(bake_suite.bake([route]))
        == json.loads((route_files.BAKED_FOLDER / "Town05Long.json").read_text())[:1]
    )
    assert "SignalJunctionCrossingRoute" in {scenario.type for scenario in route.spec.scenarios}


def test_the_suites_have_their_routes_with_the_official_planners_detours():
    assert [(part.town, len(part.only_routes)) for part in suite_plan(Longest6()).by_town()] == [
        (f"Town0{n}", 6) for n in range(1, 7)
    ]
    assert sum(len(route.spec.scenarios) for route in listed_routes(Longest6())) == 429
    assert [route.id for route in listed_routes(Town05Long())] == list(map(str, range(16, 26)))
    detours = []
    for route in listed_routes(Longest6()):
        direct_m = np.hypot(*np.diff(np.array(route.spec.keypoints)[:, :2], axis=0).T).sum()
        staged = staged_route(baked_town(route.town), route.spec)
        assert staged.route.length_m > 0.99 * direct_m
        if staged.route.length_m > 1.12 * direct_m:
            detours.append(route.id)
        assert not staged.faults
    assert detours == ["20", "23"]


def test_a_car_that_stands_is_blocked():
    found = record(STREET, lambda _: Constant(0, 0, 1))
    assert (kinds(found), found["meta"]["duration_game"]) == ({"vehicle_blocked": 1}, pytest.approx(180, abs=0.11))
    assert (found["status"], found["scores"]["score_composed"]) == ("Failed - Agent got blocked", 0)


class Creeping:
    def __init__(self, environment):
        self.expert = Expert(environment)

    def act(self, observations, slots):
        return self.expert.act(observations, slots) * [1, 0, 0] + [
            0,
            0.3 * (observations["measurements"][0, 0] < 0.3),
            0,
        ]


@pytest.mark.parametrize("rules", ["1.0", "2.1"])
def test_a_slow_car_runs_out_of_time(rules):
    found = record(STREET, Creeping, rules=rules)
    gained_m = found["scores"]["score_route"] / 100 * found["meta"]["route_length"]
    limit_s = int(0.8 * found["meta"]["route_length"] + 5) if rules == "1.0" else 300 + gained_m / (0.1 * 30 / 3.6)
    assert (found["status"], found["meta"]["duration_game"]) == (
        "Failed - Agent timed out",
        pytest.approx(limit_s, abs=0.2),
    )


def test_a_car_that_misses_its_turn_has_deviated_at_30_m():
    (result,) = drive(baked_town("Town01"), [episode(((334.8, 80, 0), (280, 129.5, 0)))], lambda _: Constant(0, 0.5, 0))
    assert (result.outcome, status_of(result)) == ("deviated", "Failed - Agent deviated from the route")
    assert result.trace["pos_y"][-1] == pytest.approx(129.5 + 29, abs=2)


@pytest.mark.parametrize("rules", ["2.0", "bench2drive"])
def test_a_car_that_passes_the_end_beside_the_goal_has_completed_the_route(rules):
    planned = episode(STREET, rules)
    aside = replace(planned, goal=planned.goal._replace(y=planned.goal.y + 12))
    (result,) = drive(baked_town("Town01"), [aside], lambda _: Constant(0, 0.5, 0))
    assert any(event.kind.role == "failure" for event in result.events)
    assert (result.outcome, status_of(result)) == ("arrived", "Completed")
    assert result.score.success == (rules == "2.0")


def test_the_opposing_lane_costs_its_share_of_the_route():
    opposing = episode(STREET)
    opposing = replace(opposing, scene=replace(opposing.scene, start=Pose(100, 129.5, 0)))
    (result,) = drive(baked_town("Town01"), [opposing], lambda _: Constant(0, 0.5, 0))
    assert entry(result)["scores"] == pytest.approx(
        {"score_route": 100, "score_penalty": 0, "score_composed": 0}, abs=5
    )
    assert kinds(record(STREET, Expert)) == {}
    assert record(STREET, Expert)["status"] == "Perfect"


def test_a_stop_sign_is_run_by_a_car_that_does_not_halt():
    town = baked_town("Town10HD")
    lane = next(index for index, item in enumerate(town.lanes) if item["sign"] == STOP_SIGN and item["length"] > 30)
    beyond = town.exits(town.exits(lane)[0])[0]
    keypoints = [(*town.line(lane)[-60, :2], 0), (*town.line(beyond)[20, :2], 0)]

    class Rolling(Expert):
        def act(self, observations, slots):
            return super().act(observations, slots) * [1, 0, 0] + [0, 0.42, 0]

    assert kinds(record(keypoints, Rolling, "Town10HD")) == {"stop_infraction": 1}
    assert kinds(record(keypoints, Expert, "Town10HD")) == {}


def test_a_car_that_is_slower_than_the_traffic_is_penalised_in_each_quarter():
    class Slow(Expert):
        def act(self, observations, slots):
            return np.minimum(super().act(observations, slots), [1, 0.24, 1])

    found = record(STREET, Slow, cars=60)
    assert kinds(found) == {"min_speed_infractions": 4}
    assert 0.7**4 < found["scores"]["score_penalty"] < 0.85**4


def test_a_route_file_is_run_into_the_official_results_file_and_reported():
    weathers = '<weathers><weather route_percentage="0" sun_altitude_angle="-80"/></weathers>'
    hazards = scenario("DynamicObjectCrossing", 160)
    path = route_file((STREET, f"{weathers}<scenarios>{hazards}</scenarios>"), (THROUGH, ""))
    results = coach_ext.benchmark("blind_expert", LeaderboardSuite(path, cars=0), "out")
    assert [(item["task"], item["outcome"], item["driving_score"]) for item in results.episodes] == [
        ("Town01", "arrived", 50),
        ("Town01", "arrived", 100),
    ]
    assert coach_ext.read_benchmark("out").episodes == results.episodes
    content = json.loads(Path("out/results.json").read_text())
    first, whole = content["_checkpoint"]["records"][0], content["_checkpoint"]["global_record"]
    assert (first["route_id"], first["status"], first["num_infractions"]) == ("RouteScenario_0_rep0", "Completed", 1)
    assert first["meta"]["scenarios"]["staged"] == {"DynamicObjectCrossing": 1}
    assert whole["infractions"]["collisions_pedestrian"] == pytest.approx(1 / 0.333, abs=0.02)
    assert (whole["scores_mean"]["score_composed"], content["values"][0], content["labels"][0]) == (
        75,
        "75.000",
        "Avg. driving score",
    )
    assert "not CARLA" in content["backend_label"]
    coach("report", "out", "--videos", 1)
    assert all(
        text in Path("report.html").read_text() for text in ("DynamicObjectCrossing", "75.0", "not CARLA", "<video")
    )
    Path("out/results.json").rename("alone.json")
    assert [
        (item["mean"], item["backend_label"])
        for item in coach_ext.compare("alone.json")
        if item["metric"] == "driving_score"
    ] == [(75, content["backend_label"])]


def test_each_town_has_a_folder_and_all_share_one_results_file():
    output = coach(
        "benchmark", "forward", "--suite", "Longest6", "--routes", "3,8", "--rules", "1.0", "-o", "out"
    ).output
    assert "Longest6 (built-in simulator, not CARLA)" in output
    checkpoint = json.loads(Path("out/results.json").read_text())["_checkpoint"]
    assert [item["route_id"] for item in checkpoint["records"]] == ["RouteScenario_3", "RouteScenario_8"]
    assert (checkpoint["progress"], "scores" in checkpoint["global_record"]) == ([2, 2], True)
    assert [item["town"] for item in coach_ext.read_benchmark("out").episodes] == ["Town01", "Town02"]
    assert {item["task"] for item in coach_ext.compare("out")} == {"Town01", "Town02", "all tasks"}
    assert 'rules was "1.0" and is now "2.0"' in refusal(
        "benchmark", "forward", "--suite", "Longest6", "--routes", "3,8", "-o", "out"
    )


def test_a_real_results_file_is_reported_and_compared():
    path = shared("leaderboard/autopilot_longest6.json")
    (score,) = (item for item in coach_ext.compare(path) if item["metric"] == "driving_score")
    assert (score["mean"], score["routes"]) == (pytest.approx(74.487, abs=1e-3), 36)
    coach("report", path)
    assert all(text in Path("report.html").read_text() for text in ("74.5", "23 of 36", "simulator not recorded"))


def test_a_file_of_the_first_version_takes_its_scenarios_from_json():
    points = "".join(f'<waypoint x="{x}" y="{y}" z="0" yaw="0"/>' for x, y, _ in STREET)
    Path("old.xml").write_text(
        f'<routes><route id="7" town="Town01"><weather precipitation="80"/>{points}</route></routes>'
    )
    places = {"Scenario1": [(150, 133.5, 0), (200, 133.5, 0), (250, 129.5, 180)], "Scenario3": [(200, 133.4, 0)]}
    listed = [
        {
            "scenario_type": kind,
            "available_event_configurations": [
                {"transform": dict(zip(("x", "y", "yaw"), map(str, p), strict=True))} for p in own
            ],
        }
        for kind, own in places.items()
    ]
    Path("all.json").write_text(json.dumps({"available_scenarios": [{"Town01": listed}]}))
    (planned,) = suite_episodes(suite_plan(LeaderboardSuite("old.xml", scenarios="all.json")).by_town()[0])
    scene = planned.scene
    assert [(item.type, item.trigger.x) for item in scene.route.scenarios] == [
        ("IdleControlLoss", 150),
        ("DynamicObjectCrossing", 200),
    ]
    assert (planned.protocol.name, scene.cars, weather_of(scene)[1:4]) == ("Leaderboard 1.0", 120, (0, 0, 0.8))


def test_the_weather_changes_along_a_route():
    ends = '<weather route_percentage="100" sun_altitude_angle="-15" cloudiness="100"/>'
    ends += '<weather route_percentage="0" sun_altitude_angle="75" cloudiness="0"/>'
    (route,) = route_files.read_routes(route_file((STREET, f"<weathers>{ends}</weathers>")))
    assert [weather_of(Scene(Pose(0, 0, 0), route=route.spec), share)[1:3] for share in (0, 0.5, 1)] == [
        (75, 0),
        (30, 0.5),
        (-30, 1),
    ]


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("Town01_Opt", "Town08", "routes in Town08, which we do not know"),
        ('x="320"', 'x="nan"', "the x of a waypoint of route 0 is nan"),
        ('x="320"', 'x="100"', "keypoints lead nowhere"),
        ("</routes>", "", "routes.xml is damaged"),
        ('value="12"', 'value="far"', "distance is 'far'"),
    ],
)
def test_a_faulty_route_file_is_refused_with_the_cause(before, after, words):
    path = Path(route_file((STREET, scenario("DynamicObjectCrossing", more='<distance value="12"/>'))))
    path.write_text(path.read_text().replace(before, after))
    assert words in refusal("benchmark", "expert", "--suite", path, "-o", "out")


def test_options_of_the_other_kind_of_suite_are_refused():
    assert "--town or --routes" in refusal(
        "benchmark", "expert", "--suite", "Longest6", "--tasks", "empty", "-o", "out"
    )
    assert "--routes has no use" in refusal("benchmark", "expert", "--routes", "1", "-o", "out")
    assert "none in Town07" in refusal("benchmark", "expert", "--suite", "Longest6", "--town", "Town07", "-o", "out")
    assert "Did you mean 'Longest6'" in refusal("benchmark", "expert", "--suite", "longest6", "-o", "out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "suite", "least", "most"),
    [("expert", "Longest6", 70, 100), ("expert", "Town05Long", 88, 100), ("blind_expert", "Longest6", 0, 30)],
)
def test_the_suites_tell_a_good_driver_from_a_blind_one(driver, suite, least, most):
    assert (
        least <= np.mean([item["driving_score"] for item in coach_ext.benchmark(driver, suite, "out").episodes]) <= most
    )


def official_file(path, score, length=1000, **more):
    records = [
        {"route_id": f"RouteScenario_{index}", "status": "Completed", "infractions": {}}
        | {"scores": {"score_route": 100, "score_penalty": score / 100, "score_composed": score}}
        | {"meta": {"route_length": length}}
        for index in range(3)
    ]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"_checkpoint": {"records": records}, "suite": "mine", "rules": "2.0"} | more))


@pytest.mark.parametrize(("other", "difference"), [({}, 30), ({"length": 2500}, None), ({"rules": "2.1"}, None)])
def test_scores_compare_only_under_the_same_rules_and_on_the_same_routes(other, difference):
    official_file("a/result.json", 50)
    official_file("b/result.json", 80, **other)
    found = [item for item in coach_ext.compare(["a", "b"]) if item["metric"] == "driving_score"]
    assert [(item["mean"], item["difference"]) for item in found] == [(50, None), (80, difference)]


def test_a_suite_of_the_leaderboard_and_a_camera_can_be_set_by_an_override():
    changes = "env_params.test_suite=Longest6('Town03'); env_params.cameras={'forward_camera': Camera(fov_deg=90)}"
    town = coach_ext.load_preset("CARLA_Quick", changes).env_params
    assert (town.test_suite, town.cameras["forward_camera"].fov_deg) == (coach_ext.Longest6("Town03"), 90)


def test_routes_may_be_chosen_by_a_range_and_by_a_layered_maps_name():
    assert [route.id for route in listed_routes(coach_ext.Longest6(routes=["0-2", 7]))] == ["0", "1", "2", "7"]
    assert {route.town for route in listed_routes(LeaderboardSuite("Longest6", town="Town03_Opt"))} == {"Town03"}


def test_a_results_file_in_the_output_folder_is_not_replaced():
    official_file("out/results.json", 50)
    assert "would be replaced" in refusal("benchmark", "forward", "--suite", "Longest6", "--routes", "3,8", "-o", "out")
    assert coach_ext.compare("out")[0]["routes"] == 3


def test_a_route_on_which_the_car_never_moves_adds_no_rate_per_km():
    Path("parked.py").write_text("class Parked:\n    cameras = []\n    def act(self, seen): return 0, 0, 1\n")
    coach_ext.benchmark("parked.py:Parked", LeaderboardSuite(route_file((STREET, "")), cars=0, rules="1.0"), "out")
    rates = json.loads(Path("out/results.json").read_text())["_checkpoint"]["global_record"]["infractions"]
    assert max(rates.values()) == 0


def test_an_official_result_names_a_route_by_its_id_and_not_by_its_position():
    scores = {"score_route": 100, "score_penalty": 1, "score_composed": 100}
    found = {"route_id": "RouteScenario_24206_rep0", "status": "Completed", "infractions": {}, "scores": scores}
    assert record_of_entry(found, 3, "Bench2Drive").listing.route == 24206
