"""A new criterion and a new kind of sensor are each one module. Those in `added/` need no other change."""

import math
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import coach_ext
from coach_ext import GNSS, IMU, DrivingSuite, DrivingTask, InputError, Speedometer
from coach_ext.benchmarks.backends import BACKENDS, BackendChoice
from coach_ext.benchmarks.corl2017 import suites
from coach_ext.benchmarks.folder import read_benchmark
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.sensors.gnss import latitude_longitude
from coach_ext.driving.sensors.rig import sensor_pipelines
from coach_ext.driving.world import Scene
from coach_ext.parameters.driving import Backend
from coach_ext.report.town import incidents_of
from coach_ext.simulator.setting import Setting
from tests.driving.added.rangefinder import Rangefinder
from tests.driving.added.speeding import SPEEDING, Speeding
from tests.support import coach

TOWN = baked_town("Town02")
SUITE = DrivingSuite("Straight", "Town02", [DrivingTask("one", [(66, 57)])], weathers=[1])


def test_a_new_criterion_is_stored_counted_marked_and_filmed(monkeypatch):
    protocol = replace(suites.CORL2017, criteria=(Speeding(limit_mps=5), *suites.CORL2017.criteria))
    with monkeypatch.context() as patch:  # Whoever reads the result need not have the criterion.
        patch.setattr(suites, "CORL2017", protocol)
        (row,) = coach_ext.benchmark("forward", SUITE, "out").episodes
    assert row["speeding"] == 1
    assert coach_ext.read_benchmark("out").episodes == [row]
    ((record, event),) = incidents_of(read_benchmark(Path("out")).episodes)[SPEEDING]
    steps_m = np.hypot(np.diff(record.trace["pos_x"]), np.diff(record.trace["pos_y"]))
    assert steps_m[event.step - 1] == pytest.approx(0.5, abs=0.03)
    coach("report", "out")
    page = Path("report.html").read_text()
    assert "<th>too fast</th>" in page
    assert "Too fast: episode 0" in page


def readings_of(sensors, controls):
    """What a driver with these sensors sees in each step, and the record of its drive."""
    seen = []

    class Driver:
        def act(self, observation):
            seen.append(observation)
            return controls

    Driver.sensors = sensors
    coach_ext.benchmark(Driver, SUITE, "out")
    (record,) = read_benchmark(Path("out")).episodes
    return {name: np.array([step[name] for step in seen]) for name in seen[0]}, record


def test_a_new_kind_of_sensor_reaches_a_driver():
    readings, record = readings_of({"range": Rangefinder()}, (0, 0.6, 0))
    assert set(readings) == {"range", "measurements", "high_level_command"}
    props = Setting(TOWN, Scene(TOWN.spots[66])).scenery.props
    before = record.trace[:-1, None]
    nearest_m = np.hypot(props["x"] - before["pos_x"], props["y"] - before["pos_y"]).min(axis=1)
    np.testing.assert_allclose(readings["range"][1:, 0], nearest_m, atol=1e-4)
    assert np.ptp(nearest_m) > 1


def test_a_backend_that_lacks_a_kind_of_sensor_says_so_before_it_connects():
    with pytest.raises(InputError, match="The carla08 backend has no Rangefinder, which range is"):
        BackendChoice("carla08").open(TOWN, sensor_pipelines({"range": Rangefinder()}, "Driver"), 1, Path())


def test_gnss_imu_and_speedometer_agree_with_the_trace():
    readings, record = readings_of({"gps": GNSS(), "imu": IMU(), "speed": Speedometer()}, (0.004, 0.6, 0))
    places = np.column_stack([record.trace["pos_x"], record.trace["pos_y"]])[:-1]
    errors_deg = readings["gps"][1:, :2] - [latitude_longitude(x, y, (0, 0)) for x, y in places]
    assert errors_deg.std() == pytest.approx(5e-6, rel=0.25)
    np.testing.assert_array_equal(readings["speed"], readings["measurements"])
    assert 0.1 * readings["imu"][:, 0].sum() == pytest.approx(readings["speed"][-1, 0], abs=1e-3)
    compass = np.unwrap(readings["imu"][:, 6])
    assert compass[0] == pytest.approx(1.5 * math.pi, abs=0.01)  # It starts towards the west.
    assert 0.1 * readings["imu"][:, 5].sum() == pytest.approx(compass[-1] - compass[0])
    assert compass[-1] > compass[0] + 0.01


@pytest.mark.parametrize("sensors", [{"gps": GNSS}, [GNSS()], GNSS(), {"gps": GNSS(), "camera": "corl2071"}])
def test_sensors_that_are_declared_wrongly_are_not_ignored(sensors):
    with pytest.raises(InputError, match=r"GNSS\(\)"):
        readings_of(sensors, (0, 0, 0))


def test_presets_can_name_every_backend_of_the_registry():
    assert get_args(Backend) == tuple(BACKENDS)
    for name, kind in BACKENDS.items():
        assert coach_ext.CarlaEnvironmentParameters(backend=name).has_servers == kind.capabilities.has_servers
