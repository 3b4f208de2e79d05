"""Writes a world as a Measurements message for our server, and reads it back for our client.

The protocol calls the ego vehicle the player. Its non-player agents are the other actors and the traffic lights.
"""

import math
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import Message

from coach_ext.carla.carla08.messages import Measurements
from coach_ext.carla.remote.actors import SCENERY_ID, ActorRow, actor_table, single_actor
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import (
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
    Pose,
    World,
    pose_of,
)

#: Our actors have no height, so every bounding box that we write gets this one.
_HALF_HEIGHT_M = 0.75
#: By the kind of actor, half its length and width where a message has no bounding box.
_USUAL_HALF_SIZES_M = {VEHICLE: (HALF_LENGTH_M, HALF_WIDTH_M), PEDESTRIAN: (0.25, 0.25)}
#: A server's traffic light that stands this near to one of the town's is that light.
_SAME_LIGHT_M = 6.0


def write_transform(transform: Message, pose: Pose) -> None:
    """Write a pose into a Transform, which has the heading both as a unit vector and in degrees."""
    transform.location.x = pose.x
    transform.location.y = pose.y
    transform.orientation.x = math.cos(pose.yaw)
    transform.orientation.y = math.sin(pose.yaw)
    transform.rotation.yaw = math.degrees(math.remainder(pose.yaw, math.tau))


def _write_body(body: Message, actor: np.void) -> None:
    """Write an ACTOR into a Vehicle, a Pedestrian or a PlayerMeasurements."""
    write_transform(body.transform, pose_of(actor))
    body.forward_speed = actor["speed"]
    box = body.bounding_box
    box.extent.x = actor["half_length"]
    box.extent.y = actor["half_width"]
    box.extent.z = _HALF_HEIGHT_M
    box.transform.location.z = _HALF_HEIGHT_M
    box.transform.orientation.x = 1


def _write_non_player_agents(message: Measurements, town: Town, world: World) -> None:
    """Add the traffic lights, whose ids count from 1, and the other actors, whose ids come after those."""
    agents = message.non_player_agents
    for light, state in zip(town.lights, world.lights.tolist(), strict=True):
        agent = agents.add(id=len(agents) + 1)
        # The yaw of our light is the heading of the traffic that obeys it. CARLA's is a quarter turn from that.
        pose = Pose(light["x"], light["y"], light["yaw"] + math.pi / 2)
        write_transform(agent.traffic_light.transform, pose)
        agent.traffic_light.state = state
    for other in world.others:
        agent = agents.add(id=len(town.lights) + int(other["id"]))
        body = agent.pedestrian if other["kind"] == PEDESTRIAN else agent.vehicle
        _write_body(body, other)


def to_message(town: Town, world: World, total_impulses: Sequence[float], with_others: bool) -> Measurements:
    """Return a world's message. `total_impulses` are those of the episode's contacts so far, by the kind of actor."""
    message = Measurements()
    player = message.player_measurements
    _write_body(player, world.ego)
    for name, total in zip(COLLISION_FIELDS, total_impulses, strict=True):
        setattr(player, name, total)
    player.intersection_offroad = world.footprint["offroad"]
    player.intersection_otherlane = world.footprint["other_lane"]
    if with_others:
        _write_non_player_agents(message, town, world)
    return message


def _read_body(body: Message, kind: int, mover: int, actor_id: int) -> ActorRow:
    """Return the actor that a Vehicle, a Pedestrian or a PlayerMeasurements describes."""
    usual_half_length_m, usual_half_width_m = _USUAL_HALF_SIZES_M[kind]
    return ActorRow(
        x=body.transform.location.x,
        y=body.transform.location.y,
        yaw=math.radians(body.transform.rotation.yaw),
        half_length=body.bounding_box.extent.x or usual_half_length_m,
        half_width=body.bounding_box.extent.y or usual_half_width_m,
        speed=body.forward_speed,
        kind=kind,
        mover=mover,
        id=actor_id,
    )


def _read_others(message: Measurements) -> np.ndarray:
    """Return the other vehicles and the pedestrians, as an array of ACTOR."""
    rows = []
    for agent in message.non_player_agents:
        if agent.HasField("vehicle"):
            rows.append(_read_body(agent.vehicle, VEHICLE, TRAFFIC, agent.id))
        elif agent.HasField("pedestrian"):
            rows.append(_read_body(agent.pedestrian, PEDESTRIAN, TRAFFIC, agent.id))
    return actor_table(rows)


def _read_light_states(message: Measurements, town: Town) -> np.ndarray:
    """Return the state of each of the town's lights. One that the message lacks is green.

    A message names no lanes, so its lights are matched with the town's by their places.
    """
    reported = [agent.traffic_light for agent in message.non_player_agents if agent.HasField("traffic_light")]
    if not reported:
        return np.full(len(town.lights), GREEN)
    x = np.array([light.transform.location.x for light in reported])
    y = np.array([light.transform.location.y for light in reported])
    states = np.array([light.state for light in reported])
    # There is a row for each of the town's lights, and a column for each reported one.
    distances_m = np.hypot(town.lights["x"][:, None] - x, town.lights["y"][:, None] - y)
    is_reported = distances_m.min(axis=1) < _SAME_LIGHT_M
    return np.where(is_reported, states[distances_m.argmin(axis=1)], GREEN)


def _nearest_id(ego: np.void, others: np.ndarray, kind: int) -> int:
    """Return the id of the actor of this kind that is nearest to the ego vehicle, or SCENERY_ID if there is none."""
    candidates = others[others["kind"] == kind]
    if not len(candidates):
        return SCENERY_ID
    distances_m = np.hypot(candidates["x"] - ego["x"], candidates["y"] - ego["y"])
    return int(candidates["id"][distances_m.argmin()])


class MessageReader:
    """A reader turns the Measurements of one episode into worlds. It must be given them all, in their order."""

    def __init__(self, town: Town) -> None:
        self._town = town
        #: By the kind of actor, the total impulse that the last message reported.
        self._total_impulses = [0.0] * len(COLLISION_FIELDS)

    def world(self, message: Measurements) -> World:
        player = message.player_measurements
        ego = single_actor(_read_body(player, VEHICLE, CONTROLS, EGO_ID))
        others = _read_others(message)
        shares = (player.intersection_offroad, player.intersection_otherlane)
        return World(
            ego=ego,
            others=others,
            lights=_read_light_states(message, self._town),
            footprint=np.array([shares], FOOTPRINT)[0],
            contacts=self._new_contacts(player, ego, others),
        )

    def _new_contacts(self, player: Message, ego: np.void, others: np.ndarray) -> list[Contact]:
        """Return a contact for each kind of actor whose total impulse has risen since the last message.

        A message does not say which actor was touched, so it is taken to be the nearest of that kind.
        """
        totals = [getattr(player, name) for name in COLLISION_FIELDS]
        contacts = []
        for kind, total in enumerate(totals):
            impulse = total - self._total_impulses[kind]
            if impulse > 0:
                contacts.append(Contact(_nearest_id(ego, others, kind), kind, impulse))
        self._total_impulses = totals
        return contacts
