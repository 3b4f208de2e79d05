"""LiDAR and radar, raw and as a preset takes them."""

import math
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import coach_ext
from coach_ext import Camera, InputError, LeaderboardSuite, Lidar, LidarHistogram, OpenDriveMap, Radar
from coach_ext.benchmarks.drivers import stand_ins
from coach_ext.driving import labels
from coach_ext.driving.geometry import distance_to_box
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.sensors.rig import sensor_pipelines
from coach_ext.driving.world import ACTOR, PEDESTRIAN, SCRIPT, VEHICLE, Pose, Scene
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.state import INTENT
from tests.driving.test_leaderboard import route_file
from tests.driving.test_towns import FIRST_SLOT, FULL_BRAKE
from tests.support import coach, refusal, tiny_preset_with, train

START = Pose(150, 133.5, 0)
SHORT = ((100, 133.5, 0), (112, 133.5, 0))
#: The x and y of each from the start, its yaw, half its length and width, and its kind.
BODIES = [(12, 0.5, 0.5, 2.2, 0.9, VEHICLE), (-14, -3, 0, 2, 0.9, VEHICLE), (7, -3, 0, 0.25, 0.25, PEDESTRIAN)]


def simulator_with(sensors, step_s=0.1, speed=0.0):
    """Return a simulator whose car stands among BODIES."""
    simulator = Simulator(baked_town("Town01"), sensor_pipelines(sensors, "test"), 1)
    simulator.reset(0, Scene(START, step_s=step_s))
    for x, y, yaw, half_length, half_width, kind in BODIES:
        actor = np.array([(START.x + x, START.y + y, yaw, half_length, half_width, speed, kind, SCRIPT, 0, 0)], ACTOR)
        simulator.table.add(0, actor, np.zeros(1, INTENT))
    return simulator


def points_of(simulator, sensor, name="it"):
    return sensor.unpadded(simulator.readings(FIRST_SLOT)[name][0])


def on_the_car(sensor, points):
    return points[:, :3] @ sensor.axes + (sensor.forward_m, sensor.right_m, sensor.up_m)


@pytest.mark.parametrize("yaw_deg", [0, 135])
def test_lidar_points_agree_with_the_depth_camera(yaw_deg):
    mount = {"forward_m": 1.3, "up_m": 2.5}
    camera = Camera(kind="depth", pitch_deg=0, yaw_deg=yaw_deg, fov_deg=90, width=2000, height=1600, **mount)
    lidar = Lidar(yaw_deg=yaw_deg, **mount)
    simulator = simulator_with({"it": lidar, "depth": camera})
    ahead, right, up, _ = points_of(simulator, lidar).T
    is_seen = (np.abs(right) < 0.99 * ahead) & (np.abs(up) < 0.79 * ahead)
    rows = (800 - 1000 * up[is_seen] / ahead[is_seen] - 0.5).astype(int)
    columns = (1000 + 1000 * right[is_seen] / ahead[is_seen] - 0.5).astype(int)
    depths_m = simulator.readings(FIRST_SLOT)["depth"][0, ..., 0]
    # A point lies between four pixels, whose depths differ where a surface is seen at a flat angle.
    around_m = np.array([depths_m[rows + down, columns + aside] for down in (0, 1) for aside in (0, 1)])
    misses_m = np.maximum(around_m.min(axis=0) - ahead[is_seen], ahead[is_seen] - around_m.max(axis=0))
    assert len(misses_m) > 5000
    # The rest have met a railing or a leaf that is thinner than the samples of either sensor.
    assert (misses_m < 0.1).mean() > 0.97


@pytest.mark.parametrize("lidar", [Lidar(), Lidar(forward_m=1.3, yaw_deg=-90, pitch_deg=5, roll_deg=4)])
def test_lidar_points_agree_with_the_bodies_boxes(lidar):
    simulator = simulator_with({"it": lidar})
    ahead, right, up = on_the_car(lidar, points_of(simulator, lidar)).T
    assert up.min() == pytest.approx(0, abs=0.01)
    is_over_road = (up > 0.05) & (up < 2) & (right > -5) & (right < 1.9) & (np.abs(ahead) < 25) & (np.abs(ahead) > 2.5)
    places = np.column_stack([START.x + ahead, START.y + right])[is_over_road]
    to_boxes_m = np.array([[distance_to_box(x, y, box) for box in simulator.world(0).others] for x, y in places])
    assert to_boxes_m.min(axis=1).max() < 0.1
    assert (to_boxes_m < 0.1).sum(axis=0).min() > 20
    behind = places[to_boxes_m[:, 1] < 0.1]
    assert behind[:, 0].max() == pytest.approx(START.x - 14 + 2, abs=0.1)


def test_at_20_hz_the_lidar_gives_half_a_turn_in_each_step():
    lidar = Lidar()
    simulator = simulator_with({"it": lidar}, step_s=0.05)
    right_half = points_of(simulator, lidar)
    simulator.step(FIRST_SLOT, FULL_BRAKE)
    left_half = points_of(simulator, lidar)
    assert right_half[:, 1].min() > -1e-3
    assert left_half[:, 1].max() < 1e-3
    assert 13_000 < len(left_half) < 30_016 * 0.56
    distances_m = np.linalg.norm(left_half[:, :3], axis=1)
    elevations_deg = np.degrees(np.arcsin(left_half[:, 2] / distances_m))
    lasers = (10 - elevations_deg) / 40 * 63
    assert lasers == pytest.approx(lasers.round(), abs=0.01)
    assert left_half[:, 3] == pytest.approx(np.exp(-0.004 * distances_m), abs=1e-5)
    assert distances_m.max() <= 85


def test_radar_gives_the_speed_at_which_each_point_moves_away():
    radar = Radar(points_per_second=20_000, vertical_fov_deg=5, up_m=0.6)
    simulator = simulator_with({"it": radar}, speed=4.0)
    simulator.world(0).ego["speed"] = 10
    distance_m, altitude, azimuth, away_mps = points_of(simulator, radar).T
    assert np.degrees(np.abs(azimuth)).max() == pytest.approx(15, abs=0.5)
    is_on_car = distance_m < 11.5
    assert is_on_car.sum() > 300
    expected_mps = (np.where(is_on_car, 4 * np.cos(0.5 - azimuth), 0) - 10 * np.cos(azimuth)) * np.cos(altitude)
    assert away_mps == pytest.approx(expected_mps, abs=0.01)


def test_the_later_segmentation_tells_apart_what_that_of_carla08_does_not():
    simulator = simulator_with({"it": Camera(kind="segmentation09"), "old": Camera(kind="segmentation")})
    readings = simulator.readings(FIRST_SLOT)
    carla = pytest.importorskip("carla")
    names = {carla.CityObjectLabel.values[int(label)].name for label in np.unique(readings["it"])}
    assert names >= {"Roads", "Sidewalks", "Buildings", "Sky", "Car", "Pedestrians", "RoadLines", "Poles", "Terrain"}
    assert np.array_equal(labels.TO_CARLA08[readings["it"]], readings["old"])


def test_a_histogram_shows_the_car_ahead_above_the_middle_and_the_walker_to_the_left():
    picture = simulator_with({"it": LidarHistogram(yaw_deg=-90)}).readings(FIRST_SLOT)["it"][0]
    ground, above = np.moveaxis(picture, 2, 0)
    assert picture.shape == (128, 128, 2)
    assert above[64 - 22 : 64 - 18, 62:68].max() == 255
    assert above[64 - 15 : 64 - 13, 57:59].max() == 255
    assert not above[64 - 16 : 64 - 7, 62:66].any()
    assert ground[64 - 16 : 64 - 9, 62:66].mean() > 150


def test_a_histogram_of_no_whole_cells_is_refused():
    with pytest.raises(InputError, match="no multiple"):
        LidarHistogram(cell_m=0.7).validate()


class Sensing:
    sensors: ClassVar = {"lidar": Lidar(), "radar": Radar(), "map": OpenDriveMap()}

    def act(self, observation):
        self.last = observation
        return 0, 0.8, 0


def test_a_driver_gets_its_points_and_the_map_raw():
    driver = Sensing()
    coach_ext.benchmark(driver, LeaderboardSuite(route_file((SHORT, "")), cars=0), "out")
    assert driver.last["lidar"].shape[1] == driver.last["radar"].shape[1] == 4
    assert np.linalg.norm(driver.last["lidar"][:, :3], axis=1).min() > 0.5
    assert 0 < len(driver.last["radar"]) < 150
    assert "<OpenDRIVE>" in driver.last["map"][:200]


def test_a_preset_records_trains_on_and_exports_a_lidar(tmp_path):
    with_lidar = (
        "graph_manager.env_params.lidars = {'lidar': coach.LidarHistogram(cell_m=2, up_m=%s)}",
        "network.input_embedders_parameters['lidar'] = coach.InputEmbedderParameters(scheme=[coach.Conv2d(4, 4, 4)])",
    )
    preset = tiny_preset_with(tmp_path, with_lidar[0] % 2.5, with_lidar[1])
    coach("collect", "-p", preset, "-o", "data")
    frame = coach_ext.open_dataset("data")[0]
    assert frame["lidar"].shape == (32, 32, 2)
    assert frame["lidar"].any()

    run, _ = train(tmp_path / "runs", "data", preset=preset)
    policy = coach_ext.load_policy(run)
    assert not np.allclose(policy.act(frame), policy.act({**frame, "lidar": 255 - frame["lidar"]}))
    coach("export", run, "-o", "driver.onnx")
    coach("export", run, "--to", "leaderboard", "-o", "agent")
    suite = route_file((SHORT, ""), version="1.0")
    for folder, driver in (("a", run), ("b", "agent/agent.py")):
        assert coach_ext.benchmark(driver, suite, folder).episodes[0]["outcome"] != "agent_crashed"
        assert coach_ext.watch(folder, f"{folder}.mp4", episode=0).stat().st_size

    moved = tiny_preset_with(tmp_path, with_lidar[0] % 2.0, with_lidar[1])
    assert "which differs in up_m" in " ".join(refusal("-p", moved, "--dataset", "data").split())
    assert Path("driver.onnx").exists()


def test_the_exported_agent_makes_the_histogram_of_training_from_two_halves():
    stand_ins.install()
    from coach_ext.benchmarks.drivers.agent_export import _lidar_entry
    from coach_ext.benchmarks.drivers.exported_agent import Histogram

    lidar = LidarHistogram(forward_m=1.3, yaw_deg=-90)
    raw = Lidar(forward_m=1.3, yaw_deg=-90)
    points = points_of(simulator_with({"it": raw}), raw)
    earlier, later = np.array_split(points, 2)
    # The earlier half was measured before the car moved on by a metre, and turned by a tenth of a radian.
    ahead, right, up = on_the_car(raw, earlier).T
    places = (ahead + 1j * right) * complex(math.cos(0.1), math.sin(0.1)) + 1
    earlier = (np.column_stack([places.real, places.imag, up]) - (1.3, 0, 2.5)) @ raw.axes.T

    histogram = Histogram(_lidar_entry("it", "lidar", lidar.space))
    histogram.update(later, 0, 0)
    histogram.update(earlier, 0, 0)
    histogram.update(later, 1, 0.1)
    assert (histogram.picture() != lidar.picture_of(points[:, :3])).mean() < 0.001
