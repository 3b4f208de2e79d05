"""Matches a CARLA 0.9 server's traffic lights with a town's, and reads their states."""

import math

import carla
import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import GREEN, RED, YELLOW

#: A server's stop line belongs to a lane if it is this near to the lane's end, and faces within about 45 degrees of it.
_FARTHEST_STOP_LINE_M = 15.0
_LEAST_HEADING_COSINE = 0.7
#: A light in any other state, such as one that is switched off, counts as green.
_STATES = {carla.TrafficLightState.Red: RED, carla.TrafficLightState.Yellow: YELLOW}


def _match_lights(town: Town, server_lights: list[carla.TrafficLight]) -> list[carla.TrafficLight | None]:
    """Return the server's light for each of the town's, or None where it has none.

    Some maps do not say where their lights stand, so lights are matched by the stop lines that they govern.
    """
    # These two lists have an item for each of the server's stop lines.
    governing_lights = []
    poses = []
    for light in server_lights:
        for waypoint in light.get_stop_waypoints():
            transform = waypoint.transform
            governing_lights.append(light)
            poses.append((transform.location.x, transform.location.y, math.radians(transform.rotation.yaw)))

    matched: list[carla.TrafficLight | None] = [None] * len(town.lights)
    if not poses:
        return matched
    stop_x, stop_y, stop_yaw = np.array(poses).T
    lanes_with_lights = town.lanes[town.lanes["light"] >= 0]
    for lane in lanes_with_lights:
        end_x, end_y, end_yaw = town.points[lane["last"]]
        faces_same_way = np.cos(stop_yaw - end_yaw) > _LEAST_HEADING_COSINE
        distances_m = np.where(faces_same_way, np.hypot(stop_x - end_x, stop_y - end_y), np.inf)
        if distances_m.min() < _FARTHEST_STOP_LINE_M:
            matched[lane["light"]] = governing_lights[distances_m.argmin()]
    return matched


class TrafficLights:
    """The traffic lights of a server, in the order of the town's."""

    def __init__(self, town: Town, world: carla.World) -> None:
        """Raises InputError if the server lacks any, since running that light could not be judged."""
        server_lights = list(world.get_actors().filter("traffic.traffic_light"))
        matched = _match_lights(town, server_lights)
        self._lights = [light for light in matched if light is not None]
        if len(self._lights) < len(matched):
            raise InputError(
                f"The server lacks {len(matched) - len(self._lights)} of the {len(matched)} traffic lights of "
                f"{town.name}, so running them could not be judged. Use the map that comes with CARLA, or let "
                "CARLA's own evaluator judge, with --evaluator."
            )

    def states(self) -> np.ndarray:
        """Return the present state of each of the town's lights."""
        return np.array([_STATES.get(light.get_state(), GREEN) for light in self._lights], int)
