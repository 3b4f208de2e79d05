"""A CARLA 0.9 server's behaviour, as its documentation and issues describe it, on top of the built-in simulator.

The map and all value types are the real package's. Mistakes that hang or crash a real server or client raise here.
STAND_IN names a JSON file: `map` (an OpenDRIVE file), `journal` (a file of what happened), and optionally `version`,
`faults` (a list of [tick, "crash" | "timeout"], one for each process in turn), `town` (loaded at the start), `actors`
(another client's, each as [id, type, role, parent]), `synchronous`, `quality`, `walkers_ahead_m` (where the first
walkers stand still), `walkers_sensed`, `absent_lights` (how many of the town's it lacks) and `bumps` (further events of
the collision sensor, each as [the hero's age in ticks, a pattern of types, an index among the actors that match]).
"""

import fnmatch
import itertools
import json
import math
import os
import signal
from pathlib import Path

import carla
import numpy as np
from signatures import held_to

from coach_ext.carla.remote.images import encode_image
from coach_ext.core.driving_spaces import image_space
from coach_ext.core.spaces import View
from coach_ext.driving.roads.town import baked_town
from coach_ext.driving.weathers import WEATHERS
from coach_ext.driving.world import PEDESTRIAN, Pose, Scene
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator

CONFIGURATION = json.loads(Path(os.environ["STAND_IN"]).read_text())
JOURNAL = Path(CONFIGURATION["journal"])
SLOT = np.zeros(1, int)
CAMERAS = {
    "sensor.camera.rgb": "colour",
    "sensor.camera.depth": "depth",
    "sensor.camera.semantic_segmentation": "label",
}
NEW_LABELS = (
    "NONE Buildings Fences Terrain Pedestrians Poles RoadLines Roads Sidewalks Vegetation Car Walls TrafficLight"
)
#: The server outlives a client that crashes, and the next client finds it as this file says.
LEFT_BEHIND = JOURNAL.with_name("left_behind.json")
BLUEPRINTS = {
    "vehicle.ford.mustang": {"base_type": "car", "role_name": ""},
    "vehicle.audi.tt": {"base_type": "car", "role_name": ""},
    "vehicle.yamaha.yzf": {"base_type": "motorcycle", "role_name": ""},
    "walker.pedestrian.0001": {"is_invincible": "true", "role_name": ""},
    "controller.ai.walker": {"role_name": ""},
    "sensor.other.collision": {"role_name": ""},
    **{name: {"image_size_x": "800", "image_size_y": "600", "fov": "90", "role_name": ""} for name in CAMERAS},
}


def note(event, **facts):
    with JOURNAL.open("a") as file:
        file.write(json.dumps({"event": event} | facts) + "\n")


@held_to(carla.ActorAttribute)
class Attribute:
    def __init__(self, value):
        self._value = value

    def as_str(self):
        return self._value


@held_to(carla.ActorBlueprint)
class Blueprint:
    id = property(lambda self: self._id)

    def __init__(self, name):
        self._id, self._attributes = name, dict(BLUEPRINTS[name])

    def has_attribute(self, name):
        return name in self._attributes

    def get_attribute(self, name):
        return Attribute(self._attributes[name])

    def set_attribute(self, name, value):
        assert name in self._attributes, name
        self._attributes[name] = value


@held_to(carla.BlueprintLibrary)
class Library:
    def find(self, name):
        return Blueprint(name)

    def filter(self, pattern):
        return [Blueprint(name) for name in fnmatch.filter(BLUEPRINTS, pattern)]


@held_to(carla.command.SpawnActor, constructor=True)
class SpawnActor:
    def __init__(self, blueprint, transform, parent=None):
        self._arguments, self._then = (blueprint, transform, parent), None

    def then(self, command):
        self._then = command
        return self


@held_to(carla.Actor)
class Actor:
    id = property(lambda self: self._id)
    type_id = property(lambda self: self._type)
    attributes = property(lambda self: self._attributes)
    parent = property(lambda self: self._world._actors.get(self._parent))
    bounding_box = property(lambda self: carla.BoundingBox(carla.Location(), carla.Vector3D(*self._extent, 0.7)))

    def __init__(self, world, name, transform, attributes=None, parent=None):
        self._world, self._type, self._transform, self._parent = world, name, transform, parent
        self._id, self._attributes, self._born = next(world._ids), dict(attributes or {}), world._frame
        self._extent = (0.25, 0.25) if name.startswith("walker") else (2.35, 0.95)
        self._active = False

    def get_location(self):
        return self._transform.location

    def destroy(self):
        assert not self._active, f"{self._type} was destroyed before it was stopped"
        return bool(self._world._actors.pop(self._id))


@held_to(carla.Vehicle)
class Vehicle(Actor):
    _control, _in_gear = carla.VehicleControl(), False

    def apply_control(self, control):
        self._control, self._in_gear = control, self._in_gear or (control.manual_gear_shift and control.gear == 1)


@held_to(carla.Sensor)
class Sensor(Actor):
    def listen(self, callback):
        self._callback, self._active = callback, True

    def stop(self):
        self._active = False


@held_to(carla.WalkerAIController)
class Controller(Actor):
    def start(self):
        assert self._world._frame > self._born, "a controller was started before a tick"
        self._active = True

    def stop(self):
        self._active = False

    def go_to_location(self, destination):
        assert self._active

    def set_max_speed(self, speed):
        assert 0 < speed < 3


@held_to(carla.TrafficLight)
class Light(Actor):
    def get_state(self):
        states = (carla.TrafficLightState.Green, carla.TrafficLightState.Yellow, carla.TrafficLightState.Red)
        return states[self._world._simulator.world(0).lights[self._attributes["index"]]]

    def get_stop_waypoints(self):
        town, roads = self._world._town, self._world.get_map()
        lanes = town.lanes[town.lanes["light"] == self._attributes["index"]]
        ends = town.points[np.maximum(lanes["last"] - 2, lanes["first"])]
        return [roads.get_waypoint(carla.Location(x, y, 0)) for x, y, _ in ends.tolist()]


@held_to(carla.ActorList)
class ActorList(list):
    def filter(self, pattern):
        return ActorList(actor for actor in self if fnmatch.fnmatch(actor.type_id, pattern))


@held_to(carla.ActorSnapshot)
class ActorSnapshot:
    def __init__(self, body):
        self._x, self._y, self._yaw, self._speed = (float(body[name]) for name in ("x", "y", "yaw", "speed"))
        if body["kind"] == PEDESTRIAN:
            # Moved without physics, it has no velocity. Nor need it face the way it goes.
            self._speed, self._yaw = 0.0, self._yaw + 0.5

    def get_transform(self):
        return carla.Transform(carla.Location(self._x, self._y, 0), carla.Rotation(yaw=math.degrees(self._yaw)))

    def get_velocity(self):
        return self.get_transform().get_forward_vector() * self._speed


@held_to(carla.WorldSnapshot)
class Snapshot:
    frame = property(lambda self: self._frame)

    def __init__(self, frame, bodies):
        self._frame, self._bodies = frame, bodies

    def find(self, number):
        return ActorSnapshot(self._bodies[number]) if number in self._bodies else None


@held_to(carla.Image)
class Image:
    frame = property(lambda self: self._frame)
    raw_data = property(lambda self: self._pixels())

    def __init__(self, frame, pixels):
        self._frame, self._pixels = frame, pixels


@held_to(carla.CollisionEvent)
class Collision:
    other_actor = property(lambda self: self._other)
    normal_impulse = property(lambda self: carla.Vector3D(0.6 * self._size, 0.8 * self._size, 0))

    def __init__(self, other, size):
        self._other, self._size = other, size


@held_to(carla.command.Response)
class Response:
    actor_id = property(lambda self: self._actor.id if self._actor else 0)
    error = property(lambda self: "" if self._actor else "Spawn failed because of collision at spawn position")

    def __init__(self, actor):
        self._actor = actor


@held_to(carla.TrafficManager)
class TrafficManager:
    def __init__(self, port):
        self._port, self._synchronous, self._seed = port, False, 0

    def get_port(self):
        return self._port

    def set_synchronous_mode(self, on):
        self._synchronous = on
        note("traffic manager", synchronous=on, port=self._port)

    def set_random_device_seed(self, seed):
        assert self._synchronous, "a seed has no effect in asynchronous mode"
        self._seed = seed

    def shut_down(self):
        pass


@held_to(carla.World)
class World:
    def __init__(self, client, name, settings):
        self._client, self._town, self._settings = client, baked_town(Path(CONFIGURATION["map"]).stem), settings
        self._map = carla.Map(f"Carla/Maps/{name}", Path(CONFIGURATION["map"]).read_text())
        self._ids, self._frame, self._bodies, self._hero, self._late = itertools.count(1), 1000, {}, None, []
        self._weather, self._crossing, self._navigation = 0, 0, itertools.count()
        self._simulator = Simulator(self._town, {}, 1)
        # In another order than ours, and a little out of place.
        lights = [
            Light(
                self,
                "traffic.traffic_light",
                carla.Transform(carla.Location(light["x"] + 0.4, light["y"], 0)),
                {"index": index},
            )
            for index, light in reversed(list(enumerate(self._town.lights)))
        ]
        self._actors = {light.id: light for light in lights[CONFIGURATION.get("absent_lights", 0) :]}

    def get_settings(self):
        return carla.WorldSettings(
            synchronous_mode=self._settings.synchronous_mode,
            fixed_delta_seconds=self._settings.fixed_delta_seconds or 0,
        )

    def apply_settings(self, settings):
        assert (settings.fixed_delta_seconds or 0) <= settings.max_substep_delta_time * settings.max_substeps
        self._settings = settings
        note("settings", synchronous=settings.synchronous_mode, actors=len(self._actors) - len(self._town.lights))

    def get_map(self):
        return self._map

    def get_blueprint_library(self):
        return Library()

    def get_actors(self, numbers=None):
        return ActorList(actor for actor in self._actors.values() if numbers is None or actor.id in numbers)

    def get_snapshot(self):
        return Snapshot(self._frame, self._bodies)

    def set_weather(self, weather):
        self._weather = next(
            index for index, item in enumerate(WEATHERS) if getattr(carla.WeatherParameters, item.name) == weather
        )

    def reset_all_traffic_lights(self):
        pass

    def set_pedestrians_seed(self, seed):
        assert not self._of("walker.*"), "the seed must be set before walkers are spawned"

    def set_pedestrians_cross_factor(self, share):
        self._crossing = share

    def get_random_location_from_navigation(self):
        return None if next(self._navigation) % 7 == 0 else carla.Location(0, 0, 1)

    def try_spawn_actor(self, blueprint, transform):
        return self._spawn(blueprint, transform, None)

    def spawn_actor(self, blueprint, transform, attach_to=None):
        return self._spawn(blueprint, transform, attach_to.id)

    def _of(self, pattern):
        return self.get_actors().filter(pattern)

    def _spawn(self, blueprint, transform, parent):
        kind = {"vehicle": Vehicle, "sensor": Sensor, "controller": Controller}.get(
            blueprint.id.partition(".")[0], Actor
        )
        assert kind is not Vehicle or (transform.location.z > 0.1 and blueprint._attributes["base_type"] == "car")
        assert blueprint._attributes.get("is_invincible") != "true", "an invincible walker reports no collision"
        assert (parent in self._actors) == (kind in (Sensor, Controller))
        actor = kind(self, blueprint.id, transform, blueprint._attributes, parent)
        self._actors[actor.id] = actor
        return actor

    def tick(self):
        assert self._settings.synchronous_mode and self._settings.fixed_delta_seconds == 0.1
        assert self._client._traffic_manager._synchronous
        self._frame += 1
        self._client._misbehave(self._frame - 1000)
        hero = next((car for car in self._of("vehicle.*") if car._attributes["role_name"] == "hero"), None)
        if isinstance(hero, Vehicle):  # One that an earlier client has left just stands.
            self._advance(hero)
        return self._frame

    def _advance(self, hero):
        cars, walkers = [car for car in self._of("vehicle.*") if car is not hero], self._of("walker.*")
        if hero is not self._hero:
            start = Pose(
                hero._transform.location.x, hero._transform.location.y, math.radians(hero._transform.rotation.yaw)
            )
            seed, self._hero, self._late = self._client._traffic_manager._seed, hero, []
            self._simulator.reset(0, Scene(start, self._weather, len(cars), len(walkers), seed))
            for row, ahead_m in enumerate(CONFIGURATION.get("walkers_ahead_m", [])[: len(walkers)], len(cars)):
                body = self._simulator.world(0).others[row]
                body["x"], body["y"] = start.x + ahead_m * math.cos(start.yaw), start.y + ahead_m * math.sin(start.yaw)
                self._simulator.table.worlds.intents[0, 1 + row]["pace"] = 0  # Row 0 is the ego vehicle.
            note(
                "episode",
                start=start,
                weather=self._weather,
                cars=len(cars),
                walkers=len(walkers),
                seed=seed,
                crossing=self._crossing,
            )
        ego, others, *_ = self._simulator.world(0)
        control = hero._control
        engaged = (hero._in_gear and not control.manual_gear_shift) or self._frame - hero._born > 35
        # A controller switches its walker's collisions off. Nothing hits a box of negative length.
        others["half_length"][len(cars) :] = -100
        self._simulator.step(SLOT, np.array([[control.steer, control.throttle * engaged, control.brake]]))
        others["half_length"][len(cars) :] = 0.25
        for walker in walkers if CONFIGURATION.get("walkers_sensed") else ():
            # A walker who dies gets its collisions back, and may then be sensed, after the car has reached it.
            body = self._bodies.get(walker.id)
            if body is not None and math.dist((body["x"], body["y"]), (ego["x"], ego["y"])) < 1:
                self._of("sensor.other.collision")[0]._callback(Collision(walker, 400))
        self._bodies = {hero.id: ego} | {actor.id: body for actor, body in zip(cars + walkers, others, strict=True)}
        by_simulators_id = dict(zip(others["id"].tolist(), cars + walkers, strict=True))
        for contact in self._simulator.world(0).contacts:
            other = by_simulators_id.get(contact.actor) or Actor(self, "static.pole", carla.Transform())
            for sensor in self._of("sensor.other.collision") * 2:  # A tick can have several events of one contact.
                sensor._callback(Collision(other, contact.impulse / 2))
        for age, pattern, index in CONFIGURATION.get("bumps", []):
            if age == self._frame - hero._born:
                matching = self._of(pattern) or [Actor(self, pattern, carla.Transform())]
                self._of("sensor.other.collision")[0]._callback(Collision(matching[index], 1000))
        for camera in self._of("sensor.camera.*"):
            # A picture of an earlier frame comes first, as from a GPU that lags. Reading it is a mistake.
            camera._callback(Image(self._frame - 1, None))
            camera._callback(Image(self._frame, lambda camera=camera: self._pixels(camera)))

    def _pixels(self, camera):
        height, width, place, turn = (
            int(camera._attributes["image_size_y"]),
            int(camera._attributes["image_size_x"]),
            camera._transform.location,
            camera._transform.rotation,
        )
        view = View.centred(
            height,
            width,
            float(camera._attributes["fov"]),
            forward_m=place.x,
            right_m=place.y,
            up_m=place.z,
            pitch_deg=turn.pitch,
            yaw_deg=turn.yaw,
        )
        space = image_space(CAMERAS[camera.type_id], height, width, view)
        self._simulator._sensors = {"camera": Pipeline(space, {})}
        image = self._simulator.readings(SLOT)["camera"][0]
        if space.names == ("label",):
            image = np.array([int(getattr(carla.CityObjectLabel, name)) for name in NEW_LABELS.split()], np.uint8)[
                image
            ]
        return memoryview(encode_image(image, space))


@held_to(carla.Client, constructor=True)
class Client:
    def __init__(self, host, port):
        earlier = JOURNAL.read_text().count('"connect"') if JOURNAL.exists() else 0
        self._fault = next(iter(CONFIGURATION.get("faults", [])[earlier:]), (None, None))
        self._timeout, self._spawns = 5, itertools.count()
        note("connect", host=host, port=port, pid=os.getpid())
        left = json.loads(LEFT_BEHIND.read_text()) if LEFT_BEHIND.exists() else {}
        LEFT_BEHIND.unlink(missing_ok=True)
        state = CONFIGURATION | left
        settings = carla.WorldSettings(synchronous_mode=state.get("synchronous", False))
        self._world = World(self, state.get("town", "Town10HD_Opt"), settings)
        for number, kind, role, parent in state.get("actors", []):
            actor = Actor(self._world, kind, carla.Transform(), {"role_name": role}, parent and parent + 10**6)
            actor._id = number + 10**6
            self._world._actors[actor.id] = actor

    def _misbehave(self, tick):
        if tick == self._fault[0] and self._fault[1] == "crash":
            spawned = [actor for actor in self._world._actors.values() if not isinstance(actor, Light)]
            actors = [(actor.id, actor.type_id, actor.attributes["role_name"], actor._parent) for actor in spawned]
            town = self._world.get_map().name.rpartition("/")[2]
            LEFT_BEHIND.write_text(json.dumps({"actors": actors, "synchronous": True, "town": town}))
            os.kill(os.getpid(), signal.SIGKILL)
        if tick == self._fault[0]:
            raise RuntimeError("time-out of 20000ms while waiting for the simulator")

    def set_timeout(self, seconds):
        self._timeout = seconds

    def get_client_version(self):
        return "0.9.16"

    def get_server_version(self):
        return CONFIGURATION.get("version", "0.9.16")

    def get_world(self):
        return self._world

    def get_available_maps(self):
        return [f"/Game/Carla/Maps/{name}" for name in CONFIGURATION.get("maps", ["Town01", "Town02", "Town07"])]

    def load_world(self, name):
        note("load", town=name)
        if CONFIGURATION.get("quality") == "Low":
            raise RuntimeError("time-out of 120000ms while waiting for the simulator")
        assert self._timeout >= 60, "loading a map takes longer than this"
        print("The real library prints, too.", flush=True)
        self._world = World(self, name, carla.WorldSettings())
        return self._world

    def get_trafficmanager(self, port=8000):
        self._traffic_manager = TrafficManager(port)
        return self._traffic_manager

    def apply_batch_sync(self, commands, do_tick=False):
        assert not do_tick
        return [self._apply(command) for command in commands]

    def _apply(self, command):
        if isinstance(command, carla.command.DestroyActor):
            actor = self._world._actors[command.actor_id]
            actor.destroy()
            return Response(actor)
        blueprint = command._arguments[0]
        if blueprint.id.startswith("vehicle"):
            assert (command._then.enabled, command._then.tm_port) == (True, self._traffic_manager._port)
        collides = not blueprint.id.startswith("controller") and next(self._spawns) % 5 == 4
        return Response(None if collides else self._world._spawn(*command._arguments))


def install():
    carla.Client, carla.command.SpawnActor = Client, SpawnActor
