"""Drives one CARLA 0.9 server in synchronous mode. It runs in the child process only."""

import contextlib
import math
from collections.abc import Sequence

import carla

from coach_ext.carla.carla09.bodies import DROP_M, actor_row
from coach_ext.carla.carla09.handshake import reach_server
from coach_ext.carla.carla09.lights import TrafficLights
from coach_ext.carla.carla09.ownership import remove_own_leftovers, require_free
from coach_ext.carla.carla09.population import Population
from coach_ext.carla.carla09.probe import identity_of
from coach_ext.carla.carla09.sensors import Sensors
from coach_ext.carla.carla09.walkers import WalkerHits
from coach_ext.carla.remote.actors import single_actor
from coach_ext.carla.remote.connection import LOADING_FACTOR, Frame, Request, ServerLostError
from coach_ext.carla.remote.ports import free_ports
from coach_ext.core.cars import CARS
from coach_ext.core.errors import InputError
from coach_ext.driving.roads.footprint import footprint_of
from coach_ext.driving.roads.town import Town, baked_town
from coach_ext.driving.weathers import WEATHERS
from coach_ext.driving.world import (
    CONTROLS,
    EGO_ID,
    PEDESTRIAN,
    STEP_SECONDS,
    VEHICLE,
    Controls,
    Identity,
    Pose,
    Scene,
    World,
)

#: In so many ticks the cars drop onto their wheels, and the cameras' exposure settles.
_SETTLING_TICKS = 10
#: A step must fit into its substeps of physics. The default of 10 would sit exactly on the limit for a step of 0.1 s.
_MOST_SUBSTEPS = 12
_LONGEST_SUBSTEP_S = 0.01
#: In a town without spawn points, the trial episode begins so many points along a street.
_TRIAL_START_POINT = 10
#: A server that has hung must not hold up the end of the command.
_LONGEST_CLOSING_CALL_S = 2.0
_PERCENT = 100.0


def _weather(scene: Scene) -> carla.WeatherParameters:
    """Return a scene's weather. A route keeps the weather that it begins with."""
    if not scene.route_weathers:
        return getattr(carla.WeatherParameters, WEATHERS[scene.weather].name)
    first = scene.route_weathers[0]
    return carla.WeatherParameters(
        sun_altitude_angle=first.sun_altitude_deg,
        cloudiness=_PERCENT * first.cloud,
        precipitation=_PERCENT * first.rain,
        precipitation_deposits=_PERCENT * first.puddles,
        fog_density=_PERCENT * first.fog,
    )


def _map_name(path: str) -> str:
    """Return the last part of a map's path, such as "Town01" for "/Game/Carla/Maps/Town01"."""
    return path.rpartition("/")[2]


def _trial_start(town: Town) -> Pose:
    """Return a pose at which a car has room: the first spawn point, or else one on the longest street."""
    if town.spots:
        return town.spots[0]
    is_street = town.lanes["junction"] < 0
    streets = is_street.nonzero()[0]
    longest = int(streets[town.lanes["length"][streets].argmax()])
    return Pose(*town.line(longest)[_TRIAL_START_POINT].tolist())


class Session:
    """A session is our use of one server. Call `load_town` and then `prepare`, before any `reset` or `step`."""

    # `load_town` sets this.
    _world: carla.World
    # `prepare` sets these.
    _map: carla.Map
    _population: Population
    _lights: TrafficLights
    # Each `reset` sets these.
    _ego: carla.Vehicle
    _sensors: Sensors
    _walker_hits: WalkerHits

    def __init__(self, request: Request) -> None:
        """Reach the server, and change nothing on it."""
        self._request = request
        self._town = baked_town(request.town)
        self._client, self._version = reach_server(request)
        self._step_s = STEP_SECONDS
        #: Closing these undoes our changes to the server's settings, and removes the present episode's actors.
        self._settings_cleanup = contextlib.ExitStack()
        self._episode_cleanup = contextlib.ExitStack()

    def load_town(self) -> None:
        """Make the server run our town. Raises InputError if it is in use, or does not have that town."""
        town = self._request.town
        self._client.set_timeout(self._request.timeout_s * LOADING_FACTOR)
        self._world = self._client.get_world()
        require_free(self._world, self._request)
        running = _map_name(self._world.get_map().name).removesuffix("_Opt")
        if running == town:
            return  # Loading crashes servers, above all at Low quality, so it is never done without need.
        available = [_map_name(path) for path in self._client.get_available_maps()]
        if town not in available:
            raise InputError(f"The server has no {town}. Add CARLA's AdditionalMaps package to it.")
        self._world = self._client.load_world(town)

    def prepare(self) -> Identity:
        """Take the server over, see in a trial episode that it delivers a frame, and return its identity."""
        self._settings_cleanup.callback(self._apply_settings, is_synchronous=False)
        self._apply_settings(is_synchronous=True)
        traffic_manager = self._start_traffic_manager()
        self._world.tick()
        self._map = self._world.get_map()
        self._population = Population(self._client, self._world, traffic_manager, self._request)
        remove_own_leftovers(self._client, self._world, self._request)
        self._lights = TrafficLights(self._town, self._world)
        self.reset(Scene(_trial_start(self._town)))
        self._client.set_timeout(self._request.timeout_s)
        return identity_of(self._version, self._world.get_spectator().attributes)

    def reset(self, scene: Scene) -> Frame:
        """Replace the present episode with one that begins from this scene, and return its first frame."""
        self._episode_cleanup.close()
        self._world.tick()  # Until then, what was destroyed still blocks its place.
        if scene.step_s != self._step_s:
            self._step_s = scene.step_s
            self._population.strides.step_s = scene.step_s
            self._apply_settings(is_synchronous=True)
        self._world.set_weather(_weather(scene))
        self._world.reset_all_traffic_lights()
        self._spawn_actors(scene)
        self._settle_and_engage_gear()

        # A walker's speed is measured between two looks, so it needs this one to have any in the first frame.
        self._population.others(self._world.get_snapshot(), self._ego.get_location())
        frame_number = self._world.tick()
        self._sensors.take_contacts()  # These are thrown away, since dropping onto the road is no collision.
        self._walker_hits = WalkerHits()
        return self._read_frame(frame_number)

    def step(self, controls: Sequence[float]) -> Frame:
        """Advance the world by one step under the fields of `Controls`, and return the frame that follows."""
        steer, throttle, brake, hand_brake, reverse = Controls(*controls)
        control = carla.VehicleControl(
            steer=steer, throttle=throttle, brake=brake, hand_brake=bool(hand_brake), reverse=bool(reverse)
        )
        self._ego.apply_control(control)
        frame_number = self._world.tick()
        return self._read_frame(frame_number)

    def close(self) -> None:
        """Leave the server empty and asynchronous. In synchronous mode it would wait for us for ever."""
        self._client.set_timeout(min(self._request.timeout_s, _LONGEST_CLOSING_CALL_S))
        # The settings are restored last, and also if removing the actors fails.
        with contextlib.suppress(RuntimeError), self._settings_cleanup:
            self._episode_cleanup.close()

    def _apply_settings(self, is_synchronous: bool) -> None:
        """Make the server step by `_step_s` on each of our ticks, or else let it run freely."""
        settings = self._world.get_settings()
        settings.synchronous_mode = is_synchronous
        settings.fixed_delta_seconds = self._step_s if is_synchronous else None
        settings.no_rendering_mode = False
        settings.max_substep_delta_time = _LONGEST_SUBSTEP_S
        settings.max_substeps = _MOST_SUBSTEPS
        self._world.apply_settings(settings)

    def _start_traffic_manager(self) -> carla.TrafficManager:
        """Start a synchronous traffic manager on a port of our own, so that it is shared with no other client."""
        traffic_manager = self._client.get_trafficmanager(free_ports(1))
        self._settings_cleanup.callback(traffic_manager.shut_down)
        self._settings_cleanup.callback(traffic_manager.set_synchronous_mode, False)
        traffic_manager.set_synchronous_mode(True)
        return traffic_manager

    def _spawn_actors(self, scene: Scene) -> None:
        """Spawn the ego vehicle, its sensors and the traffic.

        The removal of a group is arranged before its spawning, since that may fail halfway.
        """
        self._ego = self._spawn_ego(scene)
        self._episode_cleanup.callback(self._ego.destroy)

        self._sensors = Sensors(self._world, self._ego, self._request, counts_kerbs=scene.rules.counts_kerbs)
        self._episode_cleanup.callback(self._sensors.remove)
        self._sensors.attach()

        self._episode_cleanup.callback(self._population.remove)
        self._population.spawn(scene)
        self._world.tick()  # Starting a walker's controller before this crashes the client.
        self._population.start()

    def _spawn_ego(self, scene: Scene) -> carla.Vehicle:
        x, y, yaw = scene.start
        # At an overpass, the height of our own lane decides which of the server's roads is meant.
        lane_height_m = self._town.places[self._town.nearest_point(scene.start), 2].item()
        waypoint = self._map.get_waypoint(carla.Location(x, y, lane_height_m))
        location = carla.Location(x, y, waypoint.transform.location.z + DROP_M)
        transform = carla.Transform(location, carla.Rotation(yaw=math.degrees(yaw)))
        blueprint = self._world.get_blueprint_library().find(CARS[scene.rules.car].blueprint)
        blueprint.set_attribute("role_name", "hero")
        ego = self._world.try_spawn_actor(blueprint, transform)
        if ego is None:
            raise ServerLostError(f"the start at ({x:.0f}, {y:.0f}) is blocked")
        return ego

    def _settle_and_engage_gear(self) -> None:
        self._ego.apply_control(carla.VehicleControl(brake=1.0))
        for _ in range(_SETTLING_TICKS):
            self._world.tick()
        # Left to itself, the gearbox takes about two seconds to engage.
        self._ego.apply_control(carla.VehicleControl(brake=1.0, manual_gear_shift=True, gear=1))

    def _read_frame(self, frame_number: int) -> Frame:
        """Return the frame of the last tick, whose number the server has given. Call it once per tick."""
        images = self._sensors.images(frame_number)
        snapshot = self._world.get_snapshot()
        ego_state = snapshot.find(self._ego.id)
        if ego_state is None or snapshot.frame != frame_number:
            raise ServerLostError("another client has changed the world")
        ego = single_actor(actor_row(ego_state, self._ego.bounding_box.extent, VEHICLE, CONTROLS, EGO_ID))
        others = self._population.others(snapshot, ego_state.get_transform().location)

        # The sensor can miss the hit of a walker, so its word on those is only a part of the evidence.
        sensed = self._sensors.take_contacts()
        sensed_with_walkers = [contact for contact in sensed if contact.kind == PEDESTRIAN]
        contacts = [contact for contact in sensed if contact.kind != PEDESTRIAN]
        contacts += self._walker_hits.contacts(ego, others, sensed_with_walkers)

        world = World(ego, others, self._lights.states(), footprint_of(self._town, ego), contacts)
        return Frame(world, images)
