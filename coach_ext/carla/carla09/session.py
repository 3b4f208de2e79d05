"""Drives one CARLA 0.9 server in synchronous mode. Runs in the child process only."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import carla
import numpy as np

from coach_ext.carla.carla09.handshake import reach
from coach_ext.carla.carla09.ownership import remove_own_leftovers, require_free
from coach_ext.carla.carla09.population import DROP_M, Population, body_of
from coach_ext.carla.carla09.sensors import Sensors
from coach_ext.carla.carla09.walkers import WalkerHits
from coach_ext.carla.remote.connection import LOADING_FACTOR, Frame, Request, ServerLostError
from coach_ext.carla.remote.launcher import free_ports
from coach_ext.core.errors import InputError
from coach_ext.driving.roads.footprint import footprint_of
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.weathers import WEATHERS
from coach_ext.driving.world import (
    ACTOR,
    CONTROLS,
    EGO_ID,
    GREEN,
    PEDESTRIAN,
    RED,
    STEP_SECONDS,
    VEHICLE,
    YELLOW,
    Identity,
    Pose,
    Scene,
    World,
)

#: By the car that a protocol prescribes.
_EGO_BLUEPRINTS = {"mustang": "vehicle.ford.mustang"}
#: Ticks in which the cars drop onto their wheels and the cameras' exposure settles.
_SETTLING_TICKS = 10
_FARTHEST_STOP_LINE_M = 15.0
_LIGHT_STATES = {carla.TrafficLightState.Red: RED, carla.TrafficLightState.Yellow: YELLOW}


def _weather(scene: Scene) -> Any:
    """A route keeps the weather that it begins with."""
    if not scene.route_weathers:
        return getattr(carla.WeatherParameters, WEATHERS[scene.weather].name)
    _, altitude_deg, *shares = scene.route_weathers[0]
    names = ("cloudiness", "precipitation", "precipitation_deposits", "fog_density")
    return carla.WeatherParameters(
        sun_altitude_angle=altitude_deg, **{name: 100.0 * share for name, share in zip(names, shares, strict=True)}
    )


class Session:
    def __init__(self, request: Request) -> None:
        self._request, self._town = request, baked_town(request.town)
        self._client, self._version = reach(request)
        self._step_s = STEP_SECONDS
        #: Undo steps, for the whole session and for the present episode.
        self._changes, self._episode = contextlib.ExitStack(), contextlib.ExitStack()

    def load_town(self) -> None:
        """Only if another is loaded, and never twice: loads crash servers, above all at Low quality."""
        self._client.set_timeout(self._request.timeout_s * LOADING_FACTOR)
        self._world = self._client.get_world()
        require_free(self._world, self._request)
        if self._world.get_map().name.rpartition("/")[2].removesuffix("_Opt") != self._request.town:
            maps = [name.rpartition("/")[2] for name in self._client.get_available_maps()]
            if self._request.town not in maps:
                raise InputError(f"The server has no {self._request.town}. Add CARLA's AdditionalMaps package to it.")
            self._world = self._client.load_world(self._request.town)

    def prepare(self) -> Identity:
        """Take the loaded town over, and see one frame."""
        client, request, world = self._client, self._request, self._world
        self._changes.callback(self._set_synchronous, False)
        self._set_synchronous(True)
        traffic_manager = client.get_trafficmanager(free_ports(1))
        self._changes.callback(traffic_manager.shut_down)
        self._changes.callback(traffic_manager.set_synchronous_mode, False)
        traffic_manager.set_synchronous_mode(True)
        world.tick()
        self._map, self._population = world.get_map(), Population(client, world, traffic_manager, request)
        remove_own_leftovers(client, world, request)
        lights = list(world.get_actors().filter("traffic.traffic_light"))
        self._lights = self._matched(lights)
        street = int((self._town.lanes["length"] * (self._town.lanes["junction"] < 0)).argmax())
        self.reset(Scene(self._town.spots[0] if self._town.spots else Pose(*self._town.line(street)[10].tolist())))
        client.set_timeout(request.timeout_s)
        label = f"CARLA {self._version}"
        if None in self._lights:
            label += f", {self._lights.count(None)} of {len(self._lights)} lights not found"
        return Identity("carla09", self._version, label)

    def _matched(self, lights: list[Any]) -> list[Any]:
        """The server's light for each of the town's, or None."""
        town = self._town
        # Some maps do not say where their lights stand, but the server knows which lanes each one stops.
        stops = [(light, point.transform) for light in lights for point in light.get_stop_waypoints()]
        poses = np.array([(stop.location.x, stop.location.y, math.radians(stop.rotation.yaw)) for _, stop in stops])
        found = [None] * len(town.lights)
        for lane in town.lanes[town.lanes["light"] >= 0] if stops else ():
            x, y, yaw = town.points[lane["last"]]
            gaps_m = np.where(np.cos(poses[:, 2] - yaw) > 0.7, np.hypot(poses[:, 0] - x, poses[:, 1] - y), np.inf)
            if gaps_m.min() < _FARTHEST_STOP_LINE_M:
                found[lane["light"]] = stops[gaps_m.argmin()][0]
        return found

    def _set_synchronous(self, on: bool) -> None:
        settings = self._world.get_settings()
        settings.synchronous_mode, settings.fixed_delta_seconds = on, self._step_s if on else None
        # The defaults of 10 substeps of 0.01 s would sit exactly on the limit for this step.
        settings.no_rendering_mode, settings.max_substep_delta_time, settings.max_substeps = False, 0.01, 12
        self._world.apply_settings(settings)

    def reset(self, scene: Scene) -> Frame:
        world = self._world
        self._episode.close()
        world.tick()  # Until then, what was destroyed still blocks its place.
        if scene.step_s != self._step_s:
            self._step_s = self._population.strides.step_s = scene.step_s
            self._set_synchronous(True)
        world.set_weather(_weather(scene))
        world.reset_all_traffic_lights()
        self._player = self._spawn_player(scene)
        self._episode.callback(self._player.destroy)
        self._sensors = Sensors(world, self._player, self._request, counts_kerbs=scene.rules.counts_kerbs)
        self._episode.callback(self._sensors.remove)
        self._sensors.attach()
        self._episode.callback(self._population.remove)
        self._population.spawn(scene)
        world.tick()  # Starting a walker's controller before this crashes the client.
        self._population.set_walking()
        self._player.apply_control(carla.VehicleControl(brake=1.0))
        for _ in range(_SETTLING_TICKS):
            world.tick()
        # Left to itself, the gearbox takes about two seconds to engage.
        self._player.apply_control(carla.VehicleControl(brake=1.0, manual_gear_shift=True, gear=1))
        self._population.others(
            world.get_snapshot(), self._player.get_location()
        )  # So that walkers have a speed in the first frame.
        frame = world.tick()
        self._sensors.contacts()  # Dropping onto the road is no collision.
        self._walker_hits = WalkerHits()
        return self._frame(frame)

    def _spawn_player(self, scene: Scene) -> Any:
        x, y, yaw = scene.start
        level_m = self._town.places[self._town.nearest_point(scene.start), 2].item()
        height = self._map.get_waypoint(carla.Location(x, y, level_m)).transform.location.z + DROP_M
        blueprint = self._world.get_blueprint_library().find(_EGO_BLUEPRINTS[scene.rules.car])
        blueprint.set_attribute("role_name", "hero")
        player = self._world.try_spawn_actor(
            blueprint, carla.Transform(carla.Location(x, y, height), carla.Rotation(yaw=math.degrees(yaw)))
        )
        if player is None:
            raise ServerLostError(f"the start at ({x:.0f}, {y:.0f}) is blocked")
        return player

    def step(self, controls: Sequence[float]) -> Frame:
        self._player.apply_control(carla.VehicleControl(steer=controls[0], throttle=controls[1], brake=controls[2]))
        return self._frame(self._world.tick())

    def _frame(self, number: int) -> Frame:
        images, snapshot = self._sensors.images(number), self._world.get_snapshot()
        own = snapshot.find(self._player.id)
        if own is None or snapshot.frame != number:
            raise ServerLostError("another client has changed the world")
        body = body_of(own.get_transform(), own.get_velocity(), self._player.bounding_box.extent)
        ego = np.array([(*body, VEHICLE, CONTROLS, EGO_ID)], ACTOR)[0]
        others = self._population.others(snapshot, own.get_transform().location)
        sensed = self._sensors.contacts()
        contacts = [contact for contact in sensed if contact.kind != PEDESTRIAN]
        contacts += self._walker_hits.contacts(
            ego, others, (contact for contact in sensed if contact.kind == PEDESTRIAN)
        )
        lights = np.array([_LIGHT_STATES.get(light.get_state(), GREEN) if light else GREEN for light in self._lights])
        return Frame(World(ego, others, lights, footprint_of(self._town, ego), contacts), images)

    def close(self) -> None:
        """Leave the server empty and asynchronous. In synchronous mode it would wait for us for ever."""
        self._client.set_timeout(min(self._request.timeout_s, 2.0))
        with contextlib.suppress(RuntimeError), self._changes:
            self._episode.close()
