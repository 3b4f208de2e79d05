"""A world as a Measurements message, and back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coach_ext.carla.carla08.messages import Measurements
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import (
    ACTOR,
    COLLISION_FIELDS,
    CONTROLS,
    EGO_ID,
    FOOTPRINT,
    GREEN,
    HALF_LENGTH_M,
    HALF_WIDTH_M,
    PEDESTRIAN,
    TRAFFIC,
    VEHICLE,
    Contact,
    World,
    pose_of,
)

_HALF_HEIGHT_M = 0.75
#: By the kind of actor, half its length and width where a message has no bounding box.
_USUAL_HALF_SIZES_M = {VEHICLE: (HALF_LENGTH_M, HALF_WIDTH_M), PEDESTRIAN: (0.25, 0.25)}
_SAME_LIGHT_M = 6.0


def set_transform(transform: Any, x: float, y: float, yaw: float) -> None:
    transform.location.x = x
    transform.location.y = y
    transform.orientation.x = math.cos(yaw)
    transform.orientation.y = math.sin(yaw)
    transform.rotation.yaw = math.degrees(math.remainder(yaw, math.tau))


def _set_body(body: Any, actor: np.void) -> None:
    set_transform(body.transform, *pose_of(actor))
    body.forward_speed = actor["speed"]
    box = body.bounding_box
    box.extent.x = actor["half_length"]
    box.extent.y = actor["half_width"]
    box.extent.z = _HALF_HEIGHT_M
    box.transform.location.z = _HALF_HEIGHT_M
    box.transform.orientation.x = 1


def to_message(town: Town, world: World, impulses: Sequence[float], with_others: bool) -> Any:
    """Return a world's message. `impulses` are the running totals of its contacts, by the kind of actor."""
    message = Measurements()
    player = message.player_measurements
    _set_body(player, world.ego)
    for name, total in zip(COLLISION_FIELDS, impulses, strict=True):
        setattr(player, name, total)
    player.intersection_offroad = world.footprint["offroad"]
    player.intersection_otherlane = world.footprint["other_lane"]
    if not with_others:
        return message
    agents = message.non_player_agents
    for light, state in zip(town.lights, world.lights.tolist(), strict=True):
        agent = agents.add(id=len(agents) + 1)
        set_transform(agent.traffic_light.transform, light["x"], light["y"], light["yaw"] + math.pi / 2)
        agent.traffic_light.state = state
    for other in world.others:
        agent = agents.add(id=len(town.lights) + int(other["id"]))
        _set_body(agent.pedestrian if other["kind"] == PEDESTRIAN else agent.vehicle, other)
    return message


def _actor(body: Any, kind: int, mover: int, number: int) -> tuple[float, ...]:
    """Return the fields of an ACTOR."""
    place = body.transform.location
    usual_length_m, usual_width_m = _USUAL_HALF_SIZES_M[kind]
    half_length_m = body.bounding_box.extent.x or usual_length_m
    half_width_m = body.bounding_box.extent.y or usual_width_m
    yaw = math.radians(body.transform.rotation.yaw)
    return place.x, place.y, yaw, half_length_m, half_width_m, body.forward_speed, kind, mover, number


def _light_states(town: Town, lights: Sequence[Any]) -> np.ndarray:
    """Return the state of each of the town's lights. A message names no lanes, so they are matched by their places."""
    if not lights:
        return np.full(len(town.lights), GREEN)
    x, y = np.transpose([(light.transform.location.x, light.transform.location.y) for light in lights])
    distances_m = np.hypot(town.lights["x"][:, None] - x, town.lights["y"][:, None] - y)
    nearest_states = np.array([light.state for light in lights])[distances_m.argmin(axis=1)]
    return np.where(distances_m.min(axis=1) < _SAME_LIGHT_M, nearest_states, GREEN)


def _nearest_id(ego: np.void, others: np.ndarray, kind: int) -> int:
    """Return the id of the nearest actor of a kind, or one of the scenery if there is none."""
    candidates = others[others["kind"] == kind]
    if not len(candidates):
        return EGO_ID - 1
    return int(candidates["id"][np.hypot(candidates["x"] - ego["x"], candidates["y"] - ego["y"]).argmin()])


class MessageReader:
    """Reads one episode's messages. They give only totals of impulse, so a contact is with the nearest of its kind."""

    def __init__(self, town: Town) -> None:
        self._town = town
        self._impulses = [0.0] * len(COLLISION_FIELDS)

    def world(self, message: Any) -> World:
        player = message.player_measurements
        ego = np.array([_actor(player, VEHICLE, CONTROLS, EGO_ID)], ACTOR)[0]
        rows = []
        lights = []
        for agent in message.non_player_agents:
            if agent.HasField("vehicle"):
                rows.append(_actor(agent.vehicle, VEHICLE, TRAFFIC, agent.id))
            elif agent.HasField("pedestrian"):
                rows.append(_actor(agent.pedestrian, PEDESTRIAN, TRAFFIC, agent.id))
            elif agent.HasField("traffic_light"):
                lights.append(agent.traffic_light)
        others = np.array(rows, ACTOR)
        impulses = [getattr(player, name) for name in COLLISION_FIELDS]
        contacts = [
            Contact(_nearest_id(ego, others, kind), kind, total - self._impulses[kind])
            for kind, total in enumerate(impulses)
            if total > self._impulses[kind]
        ]
        self._impulses = impulses
        footprint = np.array([(player.intersection_offroad, player.intersection_otherlane)], FOOTPRINT)[0]
        return World(ego, others, _light_states(self._town, lights), footprint, contacts)
