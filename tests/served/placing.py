"""Helps a client's checks to put things on a straight street of Town02."""

import pytest

from tests.served.serving import STEP_S

carla = pytest.importorskip("carla")
MKZ = "vehicle.lincoln.mkz_2020"


def on_street(world, ahead_m=0.0, right_m=0.0, up_m=0.1, yaw_deg=0.0):
    """Return a transform that is relative to the start of 100 m of straight lane."""
    start = world.get_map().get_waypoint(carla.Location(40, 109.5)).transform
    location = start.transform(carla.Location(ahead_m, right_m, up_m))
    return carla.Transform(location, carla.Rotation(yaw=start.rotation.yaw + yaw_deg))


def spawn(world, type_id, transform, parent=None, **attributes):
    blueprint = world.get_blueprint_library().find(type_id)
    for name, value in attributes.items():
        blueprint.set_attribute(name, str(value))
    actor = world.spawn_actor(blueprint, transform, parent)
    world.tick()
    return actor


def tick(world, seconds):
    for _ in range(round(seconds / STEP_S)):
        world.tick()
