"""What CARLA's own client finds in `coach serve`: bodies, lights, maps and traffic."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pytest

from coach_ext.carla.remote.ports import free_ports
from coach_ext.driving.backend import LOOPBACK
from tests.driving import maps
from tests.served.placing import MKZ, on_street, spawn, tick
from tests.served.serving import STEP_S, with_client

carla = pytest.importorskip("carla")


@with_client
def test_a_car_drives_brakes_and_reverses(client, world):
    car = spawn(world, MKZ, on_street(world))
    start = car.get_location()
    car.apply_control(carla.VehicleControl(throttle=0.7))
    tick(world, 3)
    assert 4 < car.get_velocity().length() < 12
    assert car.get_control().throttle == pytest.approx(0.7)
    car.apply_control(carla.VehicleControl(brake=1))
    tick(world, 3)
    driven_m = car.get_location().distance(start)
    assert car.get_velocity().length() == 0
    car.apply_control(carla.VehicleControl(throttle=0.7, reverse=True))
    tick(world, 2)
    assert 5 < car.get_location().distance(start) < driven_m - 1


@with_client
def test_teleports_velocities_and_physics(client, world):
    car = spawn(world, MKZ, on_street(world))
    ahead = on_street(world, 20)
    car.set_transform(ahead)
    car.set_target_velocity(ahead.get_forward_vector() * 10)
    tick(world, STEP_S)
    assert car.get_location().distance_2d(ahead.location) == pytest.approx(0.5, abs=0.05)

    car.set_simulate_physics(False)
    car.set_location(ahead.location + carla.Location(z=-100))
    car.apply_control(carla.VehicleControl(throttle=1))
    tick(world, 1)
    assert car.get_location().distance(ahead.location) == pytest.approx(100, abs=0.01)


@with_client
def test_a_new_location_does_not_turn_an_attached_actor(client, world):
    place = on_street(world)
    place.rotation.yaw = 40
    car = spawn(world, MKZ, place)
    blueprint = world.get_blueprint_library().find("sensor.other.imu")
    sensor = world.spawn_actor(blueprint, carla.Transform(), attach_to=car)
    tick(world, STEP_S)
    sensor.set_location(carla.Location(z=2))
    tick(world, STEP_S)
    assert sensor.get_transform().rotation.yaw == pytest.approx(40, abs=0.1)


@with_client
def test_blueprints_have_their_true_sizes_and_a_taken_place_is_refused(client, world):
    extent = spawn(world, MKZ, on_street(world)).bounding_box.extent
    assert (extent.x, extent.y) == pytest.approx((2.446, 0.918), abs=0.01)
    assert spawn(world, "vehicle.carlamotors.firetruck", on_street(world, 20)).bounding_box.extent.x > 4
    assert world.try_spawn_actor(world.get_blueprint_library().find(MKZ), on_street(world, 2)) is None


@with_client
def test_a_batch_spawns_chains_and_reports_each_error(client, world):
    command = carla.command
    blueprint = world.get_blueprint_library().find(MKZ)
    driving = command.ApplyVehicleControl(command.FutureActor, carla.VehicleControl(throttle=0.5))
    batch = [command.SpawnActor(blueprint, on_street(world)).then(driving)] * 2 + [command.DestroyActor(999_999)]
    spawned, blocked, unknown = client.apply_batch_sync(batch, True)
    tick(world, STEP_S)
    assert world.get_actor(spawned.actor_id).get_control().throttle == 0.5
    assert "collision at spawn position" in blocked.error
    assert "999999" in unknown.error


@with_client
def test_lamps_are_kept_and_a_second_client_sees_the_same_world(client, world):
    car = spawn(world, MKZ, on_street(world))
    car.set_light_state(carla.VehicleLightState.Brake)
    world.set_weather(carla.WeatherParameters.HardRainSunset)
    tick(world, STEP_S)
    other = carla.Client(LOOPBACK, client.port).get_world()
    assert other.get_actor(car.id).get_light_state() == carla.VehicleLightState.Brake
    assert other.get_weather() == carla.WeatherParameters.HardRainSunset


@with_client
def test_the_lights_of_a_group_take_turns_and_can_be_frozen(client, world):
    group = world.get_actors().filter("traffic.traffic_light")[0].get_group_traffic_lights()
    green = carla.TrafficLightState.Green
    are_green = []
    for _ in range(45):
        tick(world, 1)
        are_green.append([light.get_state() == green for light in group])
    assert np.sum(are_green, axis=1).max() == 1
    assert np.sum(are_green, axis=0) == pytest.approx([10, 10, 10], abs=1)

    group[0].freeze(True)
    for light in group:
        light.set_state(green)
    tick(world, 20)
    assert {light.get_state() for light in group} == {green}


@with_client
def test_the_traffic_manager_drives_cars_along_their_lanes(client, world):
    port = free_ports(1)
    manager = client.get_trafficmanager(port)
    manager.set_synchronous_mode(True)
    manager.set_random_device_seed(0)
    road_map = world.get_map()
    starts = road_map.get_spawn_points()[::5]
    cars = [spawn(world, MKZ, start) for start in starts]
    for car in cars:
        car.set_autopilot(True, port)
    tick(world, 20)
    places = [car.get_location() for car in cars]
    assert np.median([place.distance(start.location) for place, start in zip(places, starts, strict=True)]) > 15
    assert max(place.distance(road_map.get_waypoint(place).transform.location) for place in places) < 1.5


@with_client
def test_ai_walkers_walk_on_the_pavements(client, world):
    world.set_pedestrians_seed(1)
    starts = [world.get_random_location_from_navigation() for _ in range(8)]
    walkers = [spawn(world, "walker.pedestrian.0001", carla.Transform(start)) for start in starts]
    controllers = [spawn(world, "controller.ai.walker", carla.Transform(), walker) for walker in walkers]
    for controller in controllers:
        controller.start()
        controller.go_to_location(world.get_random_location_from_navigation())
        controller.set_max_speed(1.5)
    tick(world, 10)
    places = [walker.get_location() for walker in walkers]
    assert 8 < np.median([place.distance(start) for place, start in zip(places, starts, strict=True)]) < 16
    assert not any(world.get_map().get_waypoint(place, project_to_road=False) for place in places)


@with_client
def test_a_users_opendrive_text_is_driven_with_its_slope(client, world):
    with tempfile.TemporaryDirectory() as folder:
        text = Path(maps.long_road(Path(folder, "hill.xodr"), 300, slope=0.05)).read_text()
    world = client.generate_opendrive_world(text, reset_settings=False)
    car = spawn(world, MKZ, carla.Transform(carla.Location(20, 1.75, 1.5)))
    car.apply_control(carla.VehicleControl(throttle=0.8))
    tick(world, 5)
    transform = car.get_transform()
    assert transform.location.x > 35
    assert transform.location.z == pytest.approx(0.05 * transform.location.x, abs=0.1)
    assert transform.rotation.pitch == pytest.approx(math.degrees(0.05), abs=0.2)


@with_client
def test_in_real_time_the_world_goes_on_by_itself(client, world):
    world.apply_settings(carla.WorldSettings())
    first = world.wait_for_tick().frame
    assert world.wait_for_tick().frame > first


@with_client
def test_what_the_server_lacks_is_named_even_if_the_client_does_not_wait(client, world):
    car = spawn(world, MKZ, on_street(world))
    with pytest.raises(RuntimeError, match=r"lacks sensor\.camera\.dvs"):
        spawn(world, "sensor.camera.dvs", carla.Transform(), car)
    with pytest.raises(RuntimeError, match="lacks the call start_recorder"):
        client.start_recorder("drive.log")
    with pytest.raises(RuntimeError, match="map not found"):
        client.load_world("Town99")
    car.add_impulse(carla.Vector3D(1000))
    with pytest.raises(RuntimeError, match="lacks the call add_actor_impulse"):
        world.tick()
    world.debug.draw_point(carla.Location())  # It would only change looks.
    world.tick()


@with_client
def test_a_traffic_manager_outlives_loads_and_drives_on_the_new_map(client, world):
    manager = client.get_trafficmanager(client.port + 2)
    manager.set_synchronous_mode(True)
    for town in ("Town01", "Town02", "Town01"):
        world = client.load_world(town, reset_settings=False)
        world.tick()
    start = world.get_map().get_waypoint(carla.Location(100, 133.5)).transform
    car = spawn(world, MKZ, start)
    car.set_autopilot(True, manager.get_port())
    tick(world, 6)
    assert car.get_location().x > 120
    assert car.get_location().y == pytest.approx(133.5, abs=0.5)
