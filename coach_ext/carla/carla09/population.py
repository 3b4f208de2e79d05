"""Spawns, reports and removes an episode's traffic: the other cars and the walkers."""

import contextlib
import math
from collections.abc import Sequence

import carla
import numpy as np

from coach_ext.carla.carla09.bodies import DROP_M, actor_row
from coach_ext.carla.carla09.ownership import destroy_actors, marked_as_ours
from coach_ext.carla.carla09.walkers import Strides
from coach_ext.carla.remote.actors import actor_table
from coach_ext.carla.remote.connection import Request
from coach_ext.core.errors import InputError
from coach_ext.driving.roads.relations import CLEARANCE_M
from coach_ext.driving.world import PEDESTRIAN, TRAFFIC, VEHICLE, Pose, Scene

#: The cars' spawn points are this far apart along a lane, and none is used that is nearer to the ego vehicle.
_CAR_SPACING_M = 10.0
_CLEAR_OF_EGO_M = 12.0
#: This share of the walkers may cross a road. CARLA's own example uses 0, which keeps every walker off it.
_CROSSING_SHARE = 0.2
_SLOWEST_WALKER_MPS = 1.0
_FASTEST_WALKER_MPS = 1.7
#: A walker's random place may be taken, so those that are still missing are tried again, in so many rounds.
_WALKER_SPAWN_ROUNDS = 30
#: A server is given seeds below this.
_SEED_LIMIT = 2**31
#: No road rises by more than this share of its length.
_STEEPEST_SLOPE = 0.1


def _car_spawn_points(world: carla.World) -> list[carla.Transform]:
    """Return places for cars, a little above all lanes outside the junctions."""
    spawn_points = []
    for waypoint in world.get_map().generate_waypoints(_CAR_SPACING_M):
        if waypoint.is_junction:
            continue
        transform = waypoint.transform
        on_road = transform.location
        transform.location = carla.Location(on_road.x, on_road.y, on_road.z + DROP_M)
        spawn_points.append(transform)
    return spawn_points


def _is_clear_of(ego_start: Pose, spawn_point: carla.Transform) -> bool:
    location = spawn_point.location
    return math.dist((location.x, location.y), (ego_start.x, ego_start.y)) > _CLEAR_OF_EGO_M


def _is_car(vehicle: carla.ActorBlueprint) -> bool:
    return vehicle.has_attribute("base_type") and vehicle.get_attribute("base_type").as_str() == "car"


def _are_on_one_level(first: carla.Location, second: carla.Location) -> bool:
    """Say whether a slope can explain the difference in height of two places, so that it is not an overpass's."""
    distance_m = math.hypot(first.x - second.x, first.y - second.y)
    return abs(first.z - second.z) < CLEARANCE_M + _STEEPEST_SLOPE * distance_m


def _require_all(what: str, spawned_ids: Sequence[int], wanted: int) -> None:
    if len(spawned_ids) < wanted:
        raise InputError(
            f"The server has room for only {len(spawned_ids)} of the episode's {wanted} {what}, and a score with "
            "fewer would be too kind. Ask for less traffic."
        )


class Population:
    """A population is a server's traffic. For each episode, call `spawn`, let the world tick, and call `start`."""

    def __init__(
        self, client: carla.Client, world: carla.World, traffic_manager: carla.TrafficManager, request: Request
    ) -> None:
        self._client = client
        self._world = world
        self._traffic_manager = traffic_manager
        self._request = request
        self._library = world.get_blueprint_library()
        self._car_spawn_points = _car_spawn_points(world)
        self._car_ids: list[int] = []
        self._walker_ids: list[int] = []
        #: A walker is moved by a controller, which is an actor of its own. Each has a speed to walk at.
        self._controller_ids: list[int] = []
        self._walking_speeds_mps: list[float] = []
        #: By the id of each car and walker, half the size of its bounding box.
        self._extents: dict[int, carla.Vector3D] = {}
        self.strides = Strides()

    def spawn(self, scene: Scene) -> None:
        """Spawn a scene's cars and walkers. Raises InputError unless all of them find room."""
        random = np.random.default_rng(scene.seed)
        server_seed = scene.seed % _SEED_LIMIT
        self._traffic_manager.set_random_device_seed(server_seed)
        self._world.set_pedestrians_seed(server_seed)
        self._world.set_pedestrians_cross_factor(_CROSSING_SHARE)
        self._spawn_cars(scene.cars, scene.start, random)
        _require_all("cars", self._car_ids, scene.cars)
        self._spawn_walkers(scene.walkers, random)
        self._spawn_controllers(random)
        _require_all("pedestrians", self._controller_ids, scene.walkers)

    def start(self) -> None:
        """Set the walkers going, and note every actor's size. The world must have ticked since `spawn`."""
        controllers = self._world.get_actors(self._controller_ids)
        for controller, speed_mps in zip(controllers, self._walking_speeds_mps, strict=False):
            controller.start()
            goal = self._world.get_random_location_from_navigation()
            if goal is not None:
                controller.go_to_location(goal)
            controller.set_max_speed(speed_mps)
        actors = self._world.get_actors(self._car_ids + self._walker_ids)
        self._extents = {actor.id: actor.bounding_box.extent for actor in actors}

    def others(self, snapshot: carla.WorldSnapshot, ego_location: carla.Location) -> np.ndarray:
        """Return the cars and walkers on the ego vehicle's level, as an array of ACTOR. Call it once per tick."""
        walker_ids = set(self._walker_ids)
        rows = []
        for actor_id, extent in self._extents.items():
            state = snapshot.find(actor_id)
            if state is None:
                continue  # The traffic manager removes cars that are stuck.
            if _are_on_one_level(state.get_transform().location, ego_location):
                kind = PEDESTRIAN if actor_id in walker_ids else VEHICLE
                rows.append(actor_row(state, extent, kind, TRAFFIC, actor_id))
        others = actor_table(rows)
        self.strides.measure(others)
        return others

    def remove(self) -> None:
        for controller in self._world.get_actors(self._controller_ids):
            with contextlib.suppress(RuntimeError):  # Its walker may be gone.
                controller.stop()
        actor_ids = self._controller_ids + self._walker_ids + self._car_ids
        self._controller_ids = []
        self._walker_ids = []
        self._car_ids = []
        self._extents = {}
        destroy_actors(self._client, actor_ids)

    def _spawn_cars(self, count: int, ego_start: Pose, random: np.random.Generator) -> None:
        """Try the spawn points in a random order, until there are `count` cars or every point has been tried."""
        models = [vehicle for vehicle in self._blueprints("vehicle.*") if _is_car(vehicle)]
        shuffled = [self._car_spawn_points[index] for index in random.permutation(len(self._car_spawn_points))]
        untried = [spawn_point for spawn_point in shuffled if _is_clear_of(ego_start, spawn_point)]
        start_autopilot = carla.command.SetAutopilot(carla.command.FutureActor, True, self._traffic_manager.get_port())
        while untried and len(self._car_ids) < count:
            missing = count - len(self._car_ids)
            commands = []
            for spawn_point in untried[:missing]:
                model = models[random.integers(len(models))]
                commands.append(carla.command.SpawnActor(model, spawn_point).then(start_autopilot))
            untried = untried[missing:]
            self._car_ids += self._spawn_batch(commands)

    def _spawn_walkers(self, count: int, random: np.random.Generator) -> None:
        models = self._blueprints("walker.pedestrian.*")
        for model in models:
            if model.has_attribute("is_invincible"):
                model.set_attribute("is_invincible", "false")  # An invincible walker reports no collision.
        for _ in range(_WALKER_SPAWN_ROUNDS):
            missing = count - len(self._walker_ids)
            if not missing:
                return
            locations = [self._world.get_random_location_from_navigation() for _ in range(missing)]
            commands = []
            for location in locations:
                if location is not None:
                    model = models[random.integers(len(models))]
                    commands.append(carla.command.SpawnActor(model, carla.Transform(location)))
            self._walker_ids += self._spawn_batch(commands)

    def _spawn_controllers(self, random: np.random.Generator) -> None:
        """Attach a controller to each walker, and draw the speed at which it is to walk."""
        blueprint = marked_as_ours(self._library.find("controller.ai.walker"), self._request)
        commands = [carla.command.SpawnActor(blueprint, carla.Transform(), walker) for walker in self._walker_ids]
        self._controller_ids = self._spawn_batch(commands)
        speeds_mps = random.uniform(_SLOWEST_WALKER_MPS, _FASTEST_WALKER_MPS, len(self._controller_ids))
        self._walking_speeds_mps = speeds_mps.tolist()

    def _blueprints(self, pattern: str) -> list[carla.ActorBlueprint]:
        """Return the matching blueprints, marked as ours. They are sorted, so that a seed always picks the same."""
        blueprints = sorted(self._library.filter(pattern), key=lambda blueprint: blueprint.id)
        return [marked_as_ours(blueprint, self._request) for blueprint in blueprints]

    def _spawn_batch(self, commands: Sequence[carla.command.SpawnActor]) -> list[int]:
        """Run these commands without letting the world tick, and return the ids of the actors that found room."""
        responses = self._client.apply_batch_sync(commands, False)
        return [response.actor_id for response in responses if not response.error]
