"""Running a Leaderboard agent's file, and exporting a policy as one."""

import ast
import json
import math
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import LeaderboardSuite, Longest6
from coach_ext.benchmarks.drivers import stand_ins
from coach_ext.benchmarks.drivers.agent_plan import dense_plans
from coach_ext.benchmarks.leaderboard.protocols import LEADERBOARD
from coach_ext.benchmarks.leaderboard.suites import listed_routes
from coach_ext.core.command_timing import COMMAND_TIMINGS, HOLD_RADIUS_M
from coach_ext.driving import navigator as planner
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.route import route_through
from coach_ext.driving.roads.town import baked_town
from tests.driving.test_leaderboard import route_file
from tests.support import coach, refusal

SHORT = ((100, 133.5, 0), (135, 133.5, 0))
AGENT = """
import json
import carla
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track

def get_entry_point():
    return "Mine"

class Mine(AutonomousAgent):
    def setup(self, path_to_conf_file):
        self.track, self.path, self.seen = Track.SENSORS, path_to_conf_file, []

    def sensors(self):
        return [
            {"type": "sensor.camera.rgb", "id": "Front view", "x": 1.3, "y": 0, "z": 2, "roll": 0, "pitch": 0, "yaw": 0,
             "width": 40, "height": 30, "fov": 90},
            {"type": "sensor.other.gnss", "id": "gps", "x": 0, "y": 0, "z": 0},
            {"type": "sensor.other.imu", "id": "imu"},
            {"type": "sensor.speedometer", "id": "speed"},
        ]

    def run_step(self, input_data, timestamp):
        image = input_data["Front view"][1]
        self.seen.append({"time": timestamp, "shape": image.shape, "sky": image[0, 20].tolist(),
                          "gps": input_data["gps"][1].tolist(), "imu": input_data["imu"][1].tolist(),
                          **input_data["speed"][1], "goal": self._global_plan[-1][0]})
        return carla.VehicleControl(throttle=0.6)

    def destroy(self):
        with open(self.path, "w") as file:
            json.dump(self.seen, file)
"""


def agent(text=AGENT):
    Path("agent.py").write_text(text)
    return "agent.py"


@pytest.mark.parametrize("rules", ["1.0", "2.0"])
def test_an_agent_gets_its_sensors_and_its_plan_20_times_a_second(rules, tmp_path):
    suite, log = LeaderboardSuite(route_file((SHORT, "")), cars=0, rules=rules), tmp_path / "seen.json"
    (episode,) = coach_ext.benchmark(agent(), suite, "out", agent_config=log).episodes
    seen, degrees_per_m = json.loads(log.read_text()), math.degrees(1 / 6_378_137)
    assert (episode["driving_score"], episode["seconds"]) == (100, len(seen) / 20)
    assert np.diff([item["time"] for item in seen]) == pytest.approx(0.05)
    assert sum(item["speed"] for item in seen) / 20 == pytest.approx(
        33.5, abs=1
    )  # A route ends before its last keypoint.
    blue, _, red, alpha = seen[0]["sky"]
    assert (seen[0]["shape"], blue > red, alpha) == ([30, 40, 4], True, 255)
    assert seen[0]["goal"] == pytest.approx(
        {"lat": -133.5 * degrees_per_m, "lon": 133.5 * degrees_per_m, "z": 0}, abs=3e-6
    )
    assert np.std([item["gps"][0] for item in seen]) == pytest.approx(5e-6, rel=0.25)
    assert seen[-1]["imu"][6] == pytest.approx(math.pi / 2, abs=0.01)
    assert sum(item["imu"][0] for item in seen) / 20 == pytest.approx(seen[-1]["speed"])
    assert coach_ext.watch("out", "again.mp4", episode=0).stat().st_size


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("sensor.other.imu", "sensor.camera.dvs", "asks for sensor.camera.dvs (imu)"),
        ('"z": 2', '"z": 120', "over 100 m"),
        ('"fov": 90', '"view": 90', "lacks a number"),
        ('"id": "gps"', '"id": "imu"', "same id"),
    ],
)
def test_a_sensor_that_is_not_offered_is_refused_by_name(before, after, words):
    options = ("--suite", route_file((SHORT, "")), "--agent-config", "seen.json", "-o", "out")
    assert words in refusal("benchmark", agent(AGENT.replace(before, after)), *options)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "method",
    [
        "def __init__(self, path, route_index=None): super().__init__(path)",
        "def set_global_plan(self, *plans): super().set_global_plan(*plans); self.seen.clear()",
    ],
)
def test_an_agent_of_the_first_version_is_set_up_before_it_gets_its_plan(method):
    file = agent(AGENT.replace("    def sensors", f"    {method}\n\n    def sensors"))
    suite = LeaderboardSuite(route_file((SHORT, "")), cars=0, rules="2.0")
    assert coach_ext.benchmark(file, suite, "out", agent_config="seen.json").episodes[0]["driving_score"] == 100


# The agent knows only its plan, so under CoRL2017's timing it estimates the centres, and misses any behind its start.
@pytest.mark.parametrize(
    ("timing", "route_id", "command_count", "agreement"), [("Leaderboard", 29, 6, 0.98), ("CoRL2017", 2, 4, 0.97)]
)
def test_the_exported_agent_finds_the_commands_and_target_points_of_training(
    timing, route_id, command_count, agreement
):
    stand_ins.install()
    from coach_ext.benchmarks.drivers.exported_agent import Plan

    (listed,) = listed_routes(Longest6(routes=[route_id]))
    town = baked_town(listed.town)
    route = route_through(town, listed.spec.keypoints)
    settings = {"target_reached_m": planner.TARGET_REACHED_M}
    settings |= {**asdict(COMMAND_TIMINGS[timing]), "command_count": 6, "hold_radius_m": HOLD_RADIUS_M}
    dense = dense_plans(town, route)[1]
    sparse = [dense[index] for index in stand_ins.downsample_route(dense, 50)]
    plan = Plan(sparse, settings)
    places = np.array([(transform.location.x, transform.location.y) for transform, _ in sparse])
    of_runner = replace(COMMAND_TIMINGS[timing], plan_gap_m=LEADERBOARD["1.0"].plan_gap_m)
    navigator = planner.Navigator(town, None, None, of_runner, route)
    commands, misses_m = [], []
    for x, y, yaw in route.points:
        navigator.update(x, y, yaw)
        command, target = plan.follow(complex(x, y), yaw)
        commands.append((command, navigator.command_with_changes))
        misses_m.append(math.dist(target, navigator.target_point(x, y, yaw)))
        assert min(math.dist(target, to_local(*place, x, y, yaw)) for place in places) < 0.01
    assert len(set(commands)) >= command_count
    assert np.mean([own == ours for own, ours in commands]) > agreement
    # The official thinning rounds each gap to the dense plan's metres, which adds up along a street.
    assert np.median(misses_m) < 1.5
    assert np.mean(np.array(misses_m) < 5) > 0.95


@pytest.mark.parametrize("shipped", ["pretrained", "pretrained_leaderboard"])
def test_the_exported_agent_drives_as_its_policy_and_needs_no_coach_ext(shipped):
    coach("export", shipped, "--to", "leaderboard", "-o", "mine")
    assert sorted(path.name for path in Path("mine").iterdir()) == ["agent.py", "policy.json", "policy.onnx"]
    tree = ast.parse(Path("mine/agent.py").read_text(), feature_version=(3, 7))
    imported = {
        getattr(node, "module", None) or node.names[0].name
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {
        "carla",
        "leaderboard",
        "numpy",
        "onnxruntime",
    }
    suite = LeaderboardSuite(route_file((((310, 133.5, 0), (334.8, 160, 0)), "")), cars=0)
    (own,), (exported,) = (
        coach_ext.benchmark(driver, suite, name).episodes for name, driver in (("a", shipped), ("b", "mine/agent.py"))
    )
    assert (exported["outcome"], exported["driving_score"]) == ("arrived", pytest.approx(own["driving_score"], abs=5))
    assert exported["seconds"] == pytest.approx(own["seconds"], abs=1.5)
    assert "exists" in refusal("export", "pretrained", "--to", "leaderboard", "-o", "mine")
