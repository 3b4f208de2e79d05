"""The sensors of `coach serve`, as CARLA's own client decodes them."""

import math
import queue

import numpy as np
import pytest

from tests.served.placing import MKZ, on_street, spawn, tick
from tests.served.serving import STEP_S, with_client

carla = pytest.importorskip("carla")


def reading(world, car, kind, **attributes):
    """One reading of a sensor that is 1 m above the road, and 3 m ahead of the car's middle."""
    sensor = spawn(world, f"sensor.{kind}", carla.Transform(carla.Location(3, 0, 1)), car, **attributes)
    inbox = queue.SimpleQueue()
    sensor.listen(inbox.put)
    frame = world.tick()
    found = inbox.get(timeout=60)
    assert found.frame == frame
    sensor.stop()
    return found


def pixels(image):
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4)[..., 2::-1].astype(int)


@with_client
def test_cameras_lidar_and_radar_agree_on_a_lorry_ahead(client, world):
    car = spawn(world, MKZ, on_street(world))
    lorry = spawn(world, "vehicle.carlamotors.carlacola", on_street(world, 15))
    tick(world, 1)
    gap_m = 15 - 3 - lorry.bounding_box.extent.x
    size = {"image_size_x": 160, "image_size_y": 120}

    assert pixels(reading(world, car, "camera.semantic_segmentation", **size))[58, 80, 0] == carla.CityObjectLabel.Truck
    depth_m = pixels(reading(world, car, "camera.depth", **size))[58, 80] @ [1, 256, 65536] / (2**24 - 1) * 1000
    assert depth_m == pytest.approx(gap_m, abs=0.15)

    scan = reading(world, car, "lidar.ray_cast", range=50, rotation_frequency=1 / STEP_S, points_per_second=400_000)
    x, y, z, _ = np.frombuffer(scan.raw_data, np.float32).reshape(-1, 4).T
    assert np.median(x[(x > 1) & (abs(y) < 0.5) & (abs(z) < 0.3)]) == pytest.approx(gap_m, abs=0.15)
    assert sum(scan.get_point_count(channel) for channel in range(scan.channels)) == len(x)
    echoes = reading(world, car, "other.radar", horizontal_fov=4, vertical_fov=4)
    assert np.median([echo.depth for echo in echoes]) == pytest.approx(gap_m, abs=0.15)


@with_client
def test_a_saloon_is_drawn_in_its_colour(client, world):
    car = spawn(world, MKZ, on_street(world))
    spawn(world, MKZ, on_street(world, 9), color="255,0,0")
    tick(world, 1)
    picture = pixels(reading(world, car, "camera.rgb", image_size_x=160, image_size_y=120))
    red, green, blue = np.median(picture[61:68, 72:88], axis=(0, 1))
    assert red > 1.5 * max(green, blue)


@with_client
def test_gnss_is_the_clients_own_and_the_imu_feels_a_start(client, world):
    car = spawn(world, MKZ, on_street(world))
    car.apply_control(carla.VehicleControl(throttle=1))
    tick(world, 2)
    fix = reading(world, car, "other.gnss")
    expected = world.get_map().transform_to_geolocation(fix.transform.location)
    assert (fix.latitude, fix.longitude) == pytest.approx((expected.latitude, expected.longitude), abs=1e-7)
    imu = reading(world, car, "other.imu")
    assert imu.accelerometer.x > 1
    assert (imu.accelerometer.z, imu.compass) == pytest.approx((9.81, math.pi / 2), abs=0.02)


def hits_on_a_drive(world, start):
    """The types of what a car hits in 6 s, and its speed at the end."""
    car = spawn(world, MKZ, start, role_name="hero")
    hits = []
    sensor = spawn(world, "sensor.other.collision", carla.Transform(), car)
    sensor.listen(lambda event: hits.append(event.other_actor.type_id))
    car.apply_control(carla.VehicleControl(throttle=0.6))
    tick(world, 6)
    speed_mps = car.get_velocity().length()
    sensor.stop()
    car.destroy()
    return set(hits), speed_mps


@with_client
def test_cars_walkers_and_props_are_hit_unless_their_collisions_are_off(client, world):
    for type_id in ("vehicle.audi.a2", "walker.pedestrian.0001", "static.prop.container"):
        other = spawn(world, type_id, on_street(world, 12, up_m=1 if "walker" in type_id else 0.05))
        assert hits_on_a_drive(world, on_street(world))[0] == {type_id}
        other.destroy()
    spawn(world, "vehicle.audi.a2", on_street(world, 12)).set_collisions(False)
    assert not hits_on_a_drive(world, on_street(world))[0]


@with_client
def test_the_scenery_stops_a_car(client, world):
    hits, speed_mps = hits_on_a_drive(world, on_street(world, yaw_deg=90))
    assert {hit.partition(".")[0] for hit in hits} == {"static"}
    assert speed_mps < 1


@with_client
def test_an_open_door_is_in_the_way(client, world):
    parked = spawn(world, MKZ, on_street(world, 12, right_m=2.3))
    assert not hits_on_a_drive(world, on_street(world))[0]
    parked.open_door(carla.VehicleDoor.FL)
    assert hits_on_a_drive(world, on_street(world))[0] == {MKZ}


@with_client
def test_sensors_past_the_limit_are_refused(client, world):
    with pytest.raises(RuntimeError, match="takes up to 64 sensors"):
        for _ in range(65):
            spawn(world, "sensor.other.gnss", carla.Transform())
    assert len(world.get_actors().filter("sensor.*")) == 64
