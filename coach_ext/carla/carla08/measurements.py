"""A world as a Measurements message, and back."""

import math
from typing import Any

import numpy as np

from coach_ext.carla.carla08.messages import Measurements
from coach_ext.carla.remote.connection import match_lights
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import COLLISION_FIELDS, GREEN, HALF_LENGTH_M, HALF_WIDTH_M, OTHER, PLAYER, World

_HALF_HEIGHT_M = 0.75


def set_transform(transform: Any, x: float, y: float, yaw: float) -> None:
    transform.location.x, transform.location.y = x, y
    transform.orientation.x, transform.orientation.y = math.cos(yaw), math.sin(yaw)
    transform.rotation.yaw = math.degrees(math.remainder(yaw, math.tau))


def _set_body(body: Any, x: float, y: float, yaw: float, half_length: float, half_width: float, speed: float) -> None:
    set_transform(body.transform, x, y, yaw)
    body.forward_speed, box = speed, body.bounding_box
    box.extent.x, box.extent.y, box.extent.z = half_length, half_width, _HALF_HEIGHT_M
    box.transform.location.z, box.transform.orientation.x = _HALF_HEIGHT_M, 1


def _body(body: Any, default_extent: tuple[float, float]) -> tuple[float, ...]:
    place, extent = body.transform.location, body.bounding_box.extent
    yaw = math.radians(body.transform.rotation.yaw)
    return place.x, place.y, yaw, extent.x or default_extent[0], extent.y or default_extent[1], body.forward_speed


def to_message(town: Town, world: World, with_others: bool) -> Any:
    message, player = Measurements(), world.player
    own = message.player_measurements
    _set_body(own, *(player[name] for name in ("x", "y", "yaw", "half_length", "half_width", "speed")))
    for name in COLLISION_FIELDS:
        setattr(own, name, player[name])
    own.intersection_offroad, own.intersection_otherlane = player["offroad"], player["other_lane"]
    if with_others:
        agents = message.non_player_agents
        for light, state in zip(town.lights, world.lights.tolist(), strict=True):
            agent = agents.add(id=len(agents) + 1)
            set_transform(agent.traffic_light.transform, light["x"], light["y"], light["yaw"] + math.pi / 2)
            agent.traffic_light.state = state
        for *values, is_walker in world.others.tolist():
            agent = agents.add(id=len(agents) + 1)
            _set_body(agent.pedestrian if is_walker else agent.vehicle, *values)
    return message


def from_message(town: Town, message: Any) -> World:
    own, car_extent = message.player_measurements, (HALF_LENGTH_M, HALF_WIDTH_M)
    totals = (getattr(own, name) for name in COLLISION_FIELDS)
    player = np.array(
        [(*_body(own, car_extent), *totals, own.intersection_offroad, own.intersection_otherlane)], PLAYER
    )
    others, lights = [], []
    for agent in message.non_player_agents:
        if agent.HasField("vehicle"):
            others.append((*_body(agent.vehicle, car_extent), False))
        elif agent.HasField("pedestrian"):
            others.append((*_body(agent.pedestrian, (0.25, 0.25)), True))
        elif agent.HasField("traffic_light"):
            lights.append(agent.traffic_light)
    matches = match_lights(town, [(light.transform.location.x, light.transform.location.y) for light in lights])
    states = np.array([*(light.state for light in lights), GREEN])  # The last is for lights without a match.
    return World(player[0], np.array(others, OTHER), states[matches])
