"""Spawns and removes the other cars and the walkers."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import carla
import numpy as np

from coach_ext.carla.carla09.ownership import marked
from coach_ext.carla.carla09.walkers import Strides
from coach_ext.carla.remote.connection import Request
from coach_ext.driving.roads.relations import CLEARANCE_M
from coach_ext.driving.world import ACTOR, PEDESTRIAN, TRAFFIC, VEHICLE, Scene

_CAR_SPACING_M, _CLEAR_OF_PLAYER_M = 10.0, 12.0
#: Actors are spawned this far above the road, or they would collide with it.
DROP_M = 0.5
#: CARLA's own example uses 0, which keeps every walker off the road.
_CROSSING_SHARE = 0.2
_SPAWN_ROUNDS = 5
_STEEPEST_SLOPE = 0.1


def body_of(transform: Any, velocity: Any, extent: Any) -> tuple[float, ...]:
    """x, y, yaw, half length, half width and forward speed."""
    yaw = math.radians(transform.rotation.yaw)
    speed = velocity.x * math.cos(yaw) + velocity.y * math.sin(yaw)
    return transform.location.x, transform.location.y, yaw, extent.x, extent.y, speed


def _share_a_level(place: Any, other: Any) -> bool:
    return bool(
        abs(place.z - other.z) < CLEARANCE_M + _STEEPEST_SLOPE * math.hypot(place.x - other.x, place.y - other.y)
    )


class Population:
    def __init__(self, client: Any, world: Any, traffic_manager: Any, request: Request) -> None:
        self._request = request
        self._client, self._world, self._traffic_manager = client, world, traffic_manager
        self._library = world.get_blueprint_library()
        self._bays = [
            point.transform for point in world.get_map().generate_waypoints(_CAR_SPACING_M) if not point.is_junction
        ]
        for bay in self._bays:
            bay.location = carla.Location(bay.location.x, bay.location.y, bay.location.z + DROP_M)
        self._cars: list[int] = []
        self._walkers: list[int] = []
        self._controllers: list[int] = []
        self._extents: dict[int, Any] = {}
        self.strides = Strides()

    def _blueprints(self, pattern: str) -> list[Any]:
        blueprints = sorted(self._library.filter(pattern), key=lambda blueprint: blueprint.id)
        return [marked(blueprint, self._request) for blueprint in blueprints]

    def _spawn(self, commands: Sequence[Any]) -> list[int]:
        """The ids of those that found room."""
        return [response.actor_id for response in self._client.apply_batch_sync(commands, False) if not response.error]

    def spawn(self, scene: Scene) -> None:
        """The world must tick before `set_walking`."""
        random = np.random.default_rng(scene.seed)
        self._traffic_manager.set_random_device_seed(scene.seed % 2**31)
        self._world.set_pedestrians_seed(scene.seed % 2**31)
        self._world.set_pedestrians_cross_factor(_CROSSING_SHARE)
        self._spawn_cars(scene, random)
        people = self._blueprints("walker.pedestrian.*")
        for person in people:
            if person.has_attribute("is_invincible"):
                person.set_attribute("is_invincible", "false")
        for _ in range(_SPAWN_ROUNDS):
            places = [
                self._world.get_random_location_from_navigation() for _ in range(scene.walkers - len(self._walkers))
            ]
            self._walkers += self._spawn(
                [
                    carla.command.SpawnActor(people[random.integers(len(people))], carla.Transform(place))
                    for place in places
                    if place is not None
                ]
            )
        controller = marked(self._library.find("controller.ai.walker"), self._request)
        self._controllers = self._spawn(
            [carla.command.SpawnActor(controller, carla.Transform(), walker) for walker in self._walkers]
        )
        self._paces = random.uniform(1.0, 1.7, len(self._controllers)).tolist()

    def _spawn_cars(self, scene: Scene, random: np.random.Generator) -> None:
        models = [
            model
            for model in self._blueprints("vehicle.*")
            if model.has_attribute("base_type") and model.get_attribute("base_type").as_str() == "car"
        ]
        bays = [self._bays[index] for index in random.permutation(len(self._bays))]
        bays = [
            bay for bay in bays if math.dist((bay.location.x, bay.location.y), scene.start[:2]) > _CLEAR_OF_PLAYER_M
        ]
        autopilot = carla.command.SetAutopilot(carla.command.FutureActor, True, self._traffic_manager.get_port())
        while bays and (missing := scene.cars - len(self._cars)):
            chosen, bays = bays[:missing], bays[missing:]
            self._cars += self._spawn(
                [carla.command.SpawnActor(models[random.integers(len(models))], bay).then(autopilot) for bay in chosen]
            )

    def set_walking(self) -> None:
        for controller, pace in zip(self._world.get_actors(self._controllers), self._paces, strict=False):
            controller.start()
            if (goal := self._world.get_random_location_from_navigation()) is not None:
                controller.go_to_location(goal)
            controller.set_max_speed(pace)
        self._extents = {
            actor.id: actor.bounding_box.extent for actor in self._world.get_actors(self._cars + self._walkers)
        }

    def others(self, snapshot: Any, ego_location: Any) -> np.ndarray:
        """Return those on the ego vehicle's level as an array of ACTOR. Call it once per tick."""
        walkers = set(self._walkers)
        rows = []
        for number, extent in self._extents.items():
            actor = snapshot.find(number)  # The traffic manager removes cars that are stuck.
            if actor is not None and _share_a_level(actor.get_transform().location, ego_location):
                kind = PEDESTRIAN if number in walkers else VEHICLE
                rows.append((*body_of(actor.get_transform(), actor.get_velocity(), extent), kind, TRAFFIC, number))
        others = np.array(rows, ACTOR)
        self.strides.measure(others)
        return others

    def remove(self) -> None:
        for controller in self._world.get_actors(self._controllers):
            with contextlib.suppress(RuntimeError):  # Its walker may be gone.
                controller.stop()
        doomed = self._controllers + self._walkers + self._cars
        self._cars, self._walkers, self._controllers, self._extents = [], [], [], {}
        self._client.apply_batch_sync([carla.command.DestroyActor(number) for number in doomed], False)
