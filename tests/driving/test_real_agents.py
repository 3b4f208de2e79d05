"""What published agents do beyond the Leaderboard's own template, and where the exported agent is to run."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext import LeaderboardSuite
from coach_ext.benchmarks.drivers import stand_ins
from coach_ext.driving.sensors.gnss import latitude_longitude
from tests.driving.test_leaderboard import route_file
from tests.driving.test_leaderboard_agents import agent
from tests.support import coach, refusal

ROUTES = [(((x, 133.5, 0), (x + length_m, 133.5, 0)), "") for x, length_m in ((100, 30), (140, 20), (180, 10))]
TEMPLATE = """
import json
import os
import carla
from leaderboard.autoagents.autonomous_agent import AutonomousAgent
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

def get_entry_point():
    return "Mine"

def log(**facts):
    with open("log.jsonl", "a") as file:
        print(json.dumps(facts), file=file)

class Base(AutonomousAgent):
    def run_step(self, data, time):
        return carla.VehicleControl(throttle=0.6)

class Mine(Base):
"""


def benchmark_with(body, routes=ROUTES[:1], **options):
    """Return the episodes of an agent that has this body of a class, and what it has logged."""
    suite = LeaderboardSuite(route_file(*routes), cars=0)
    episodes = coach_ext.benchmark(agent(TEMPLATE + body), suite, "out", **options).episodes
    log = Path("log.jsonl")
    return episodes, [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def test_an_agent_is_set_up_once_for_each_route_with_that_routes_plan():
    body = """
    def setup(self, path):
        log(start=round(self._global_plan_world_coord[0][0].location.x))
    """
    _, log = benchmark_with(body, ROUTES)
    assert sorted(entry["start"] for entry in log) == [100, 140, 180]


@pytest.mark.parametrize(
    ("method", "status"),
    [
        ("run_step(self, data, time)", "Failed - Agent crashed"),
        ("setup(self, path)", "Failed - Agent couldn't be set up"),
    ],
)
@pytest.mark.parametrize("failing", [0, 1])
def test_an_agent_that_raises_fails_that_route_alone(method, status, failing, capsys):
    body = f"""
    def {method}:
        if round(self._global_plan_world_coord[0][0].location.x) == {100 + 40 * failing}:
            raise KeyError("my own fault")
        return carla.VehicleControl(throttle=0.6)
    """
    episodes, _ = benchmark_with(body, ROUTES)
    assert [round(episode["driving_score"]) for episode in episodes] == [0 if n == failing else 100 for n in range(3)]
    assert json.loads(Path("out/results.json").read_text())["_checkpoint"]["records"][failing]["status"] == status
    assert "my own fault" in capsys.readouterr().err


def test_an_agent_that_cannot_be_set_up_at_all_is_refused_with_its_own_error():
    body = """
    def setup(self, path):
        open("weights.pth")
    """
    assert "weights.pth" in refusal("benchmark", agent(TEMPLATE + body), "--suite", route_file(*ROUTES), "-o", "out")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (
            "from agents.navigation.basic_agent import BasicAgent\n" + TEMPLATE + "    pass",
            "agents.navigation.basic_agent",
        ),
        (TEMPLATE + "    def setup(self, path): CarlaDataProvider.get_map()", "CarlaDataProvider.get_map"),
        (TEMPLATE + "    def setup(self, path): list(CarlaDataProvider.get_world().get_actors())", "other actors"),
    ],
)
def test_an_agent_that_needs_carlas_world_is_sent_to_the_official_evaluator(text, wanted):
    message = " ".join(refusal("benchmark", agent(text), "--suite", route_file(ROUTES[0]), "-o", "out").split())
    assert wanted in message
    assert "coach benchmark agent.py --suite ROUTES.xml --evaluator" in message


def test_bench2drives_agents_can_log_their_motion():
    body = """
    def run_step(self, data, time):
        log(**self.get_metric_info())
        return super().run_step(data, time)
    """
    _, log = benchmark_with(body)
    x = np.array([entry["location"][0] for entry in log])
    speeds = np.cumsum([entry["acceleration"][0] for entry in log]) / 20
    assert x[-1] - x[0] == pytest.approx(speeds.sum() / 20, abs=0.5)
    assert log[-1]["forward_vector"] == pytest.approx([1, 0, 0], abs=0.01)


def test_an_agent_gets_every_kind_of_sensor_in_carlas_encoding():
    body = """
    def sensors(self):
        down = dict(x=0, y=0, z=50, pitch=-90, width=64, height=64, fov=20)
        return [
            dict(type="sensor.camera.rgb", id="above", **down),
            dict(type="sensor.camera.depth", id="depth", **down),
            dict(type="sensor.camera.semantic_segmentation", id="labels", **down),
            dict(type="sensor.lidar.ray_cast", id="lidar", x=0, y=0, z=2.5),
            dict(type="sensor.other.radar", id="radar", x=2.5, y=0, z=1, horizontal_fov=30, vertical_fov=30),
            dict(type="sensor.opendrive_map", id="map", reading_frequency=1),
        ]

    def run_step(self, data, time):
        middle = {name: data[name][1][32, 32].tolist() for name in ("above", "depth", "labels")}
        log(**middle, lidar=data["lidar"][1].shape, radar=data["radar"][1].shape, map=data["map"][1]["opendrive"][:99])
        return super().run_step(data, time)
    """
    _, (first, *_) = benchmark_with(body, ROUTES[2:])
    blue, green, red, _ = first["depth"]
    assert 1000 * (red + 256 * green + 256**2 * blue) / (256**3 - 1) == pytest.approx(50 - 1.49, abs=0.01)
    assert first["labels"][2] == 14  # It is the agent's own car.
    assert first["lidar"][1] == first["radar"][1] == 4
    assert 10_000 < first["lidar"][0] < 20_000
    assert "<OpenDRIVE>" in first["map"]


def test_an_agent_can_reverse_and_its_episode_plays_back():
    body = """
    def run_step(self, data, time):
        log(x=self.hero_actor.get_location().x)
        return carla.VehicleControl(throttle=0.7, reverse=time < 2, hand_brake=2 <= time < 3)
    """
    (episode,), log = benchmark_with(body, ROUTES[2:])
    assert min(entry["x"] for entry in log) < 178
    assert episode["outcome"] == "arrived"
    assert coach_ext.watch("out", "again.mp4", episode=0).stat().st_size


@pytest.fixture
def exported():
    stand_ins.install()
    from coach_ext.benchmarks.drivers import exported_agent

    return exported_agent


@pytest.mark.parametrize("origin_deg", [(0, 0), (49, 8), (41.09, -81.59)])
@pytest.mark.parametrize("start", [(90, 0.3), (-4000, 6000)], ids=["on the x axis", "far out"])
@pytest.mark.parametrize("version", ["0.9.15", "0.9.16"])
def test_the_exported_agent_finds_its_place_with_the_gnss_of_either_version(exported, origin_deg, start, version):
    carla = pytest.importorskip("carla")
    projection = "+proj=tmerc +lat_0={} +lon_0={} +k=1 +x_0=0 +y_0=0 +datum=WGS84 +units=m".format(*origin_deg)
    header = f"<header><geoReference>{projection}</geoReference></header>"
    road_map = carla.Map("empty", f"<OpenDRIVE>{header}</OpenDRIVE>")

    def fix_at(x, y):
        if version == "0.9.15":
            return latitude_longitude(x, y, origin_deg)
        fix = road_map.transform_to_geolocation(carla.Location(x, y))
        return fix.latitude, fix.longitude

    places = start + np.arange(200)[:, None] * [0.3, 0.4]
    yaw = math.atan2(0.4, 0.3)
    world_plan = [(carla.Transform(carla.Location(x, y), carla.Rotation(yaw=math.degrees(yaw))), 4) for x, y in places]
    gps_plan = [(dict(zip(("lat", "lon"), latitude_longitude(x, y, origin_deg), strict=True)), 4) for x, y in places]
    locator = exported.Locator(gps_plan, world_plan)
    noise_deg = np.random.default_rng(0).normal(0, 5e-6, (len(places), 2))
    misses_m = []
    for (x, y), noise in zip(places[1:], noise_deg, strict=False):
        locator.update(*(fix_at(x, y) + noise), compass=yaw + math.pi / 2, speed=10)
        misses_m.append(abs(locator.place - complex(x, y)))
    assert max(misses_m[20:]) < 0.6


def test_the_exported_agent_enters_the_evaluators_track_and_takes_carla_garages_arguments(monkeypatch):
    coach("export", "pretrained", "--to", "leaderboard", "-o", "mine")
    stand_ins.install()
    module = {"__file__": str(Path("mine/agent.py").resolve()), "__name__": "agent"}
    exec(Path("mine/agent.py").read_text(), module)
    monkeypatch.setattr(sys, "argv", ["leaderboard_evaluator.py", "--routes=all.xml", "--track=SENSORS_QUALIFIER"])
    instance = module["CoachAgent"]("127.0.0.1", 2000, 0)
    instance.setup("", "route_0_date", "a traffic manager")
    assert instance.track.value == "SENSORS_QUALIFIER"
    instance.destroy({"scores": 100})
