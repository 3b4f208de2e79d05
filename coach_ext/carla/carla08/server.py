"""Serves the built-in simulator as a CARLA 0.8 server. This file runs the episodes, and `listener.py` the ports."""

import asyncio
import functools
import math
import time

import numpy as np

from coach_ext.carla.carla08 import messages
from coach_ext.carla.carla08.autopilot import Autopilot
from coach_ext.carla.carla08.listener import Listener
from coach_ext.carla.carla08.measurements import to_message
from coach_ext.carla.carla08.settings import Settings, post_processing
from coach_ext.carla.remote.images import encode_image
from coach_ext.core.driving_spaces import ACTION_SPACE, CAMERA, camera_space
from coach_ext.core.spaces import Space
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import COLLISION_FIELDS, STEP_SECONDS, Scene
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.facts import IDENTITY

#: An episode's simulator has one slot.
_SLOT = 0
_SLOTS = np.array([_SLOT])
#: A timestamp has 32 bits, and then begins again at 0.
_TIMESTAMP_PERIOD_MS = 2**32
#: An empty message ends the sensors' data of a step.
_END_OF_FRAME = messages.LENGTH.pack(0)
_WARM_UP_STEPS = 200


class ServedEpisode:
    """Implements `listener.Episode` with a world of the built-in simulator."""

    def __init__(self, town: Town, settings: Settings, spawn_point: int) -> None:
        """`spawn_point` is an index into the town's. It also serves as the seed, if the settings have none."""
        self._town = town
        self._settings = settings
        start = town.spots[spawn_point]
        seed = spawn_point if settings.seed is None else settings.seed
        scene = Scene(start, weather=settings.weather, cars=settings.cars, walkers=settings.walkers, seed=seed)
        cameras = {name: Pipeline(space, {}) for name, space in settings.cameras.items()}
        self._simulator = Simulator(town, cameras, slots=1)
        self._simulator.reset(_SLOT, scene)
        self._autopilot = Autopilot(town, start, seed)
        self._steps = 0
        #: By the kind of actor, the total impulse of the contacts with it.
        self._total_impulses = [0.0] * len(COLLISION_FIELDS)
        #: The ego vehicle's, each as x and y.
        self._velocity_mps = np.zeros(2)
        self._acceleration_mps2 = np.zeros(2)

    def frame(self) -> bytes:
        parts = [messages.framed(self._measurements())]
        readings = self._simulator.readings(_SLOTS)
        # The ids are those of the SceneDescription, which also counts the settings' cameras from 1.
        for sensor_id, (name, space) in enumerate(self._settings.cameras.items(), start=1):
            (image,) = readings[name]
            header = self._image_header(sensor_id, space)
            pixels = encode_image(image, space)
            parts += [messages.LENGTH.pack(len(header) + len(pixels)), header, pixels]
        parts.append(_END_OF_FRAME)
        return b"".join(parts)

    def step(self, control: messages.Control) -> None:
        self._simulator.step(_SLOTS, _simulator_controls(control))
        self._steps += 1

        world = self._simulator.world(_SLOT)
        for contact in world.contacts:
            self._total_impulses[contact.kind] += contact.impulse
        yaw = world.ego["yaw"]
        velocity_mps = world.ego["speed"] * np.array([math.cos(yaw), math.sin(yaw)])
        self._acceleration_mps2 = (velocity_mps - self._velocity_mps) / STEP_SECONDS
        self._velocity_mps = velocity_mps

    def _measurements(self) -> messages.Measurements:
        world = self._simulator.world(_SLOT)
        message = to_message(self._town, world, self._total_impulses, with_others=self._settings.send_others)
        message.frame_number = self._steps
        message.game_timestamp = round(self._steps * STEP_SECONDS * 1000) % _TIMESTAMP_PERIOD_MS
        message.platform_timestamp = int(time.monotonic() * 1000) % _TIMESTAMP_PERIOD_MS
        player = message.player_measurements
        player.acceleration.x = self._acceleration_mps2[0]
        player.acceleration.y = self._acceleration_mps2[1]
        steer, throttle, brake = self._autopilot.controls(world)
        player.autopilot_control.steer = steer
        player.autopilot_control.throttle = throttle
        player.autopilot_control.brake = brake
        return message

    def _image_header(self, sensor_id: int, space: Space) -> bytes:
        assert space.view
        height, width, _ = space.shape
        header = messages.ImageHeader(
            sensor_id=sensor_id,
            frame_number=self._steps,
            width=width,
            height=height,
            post_processing=messages.POST_PROCESSINGS.index(post_processing(space)),
            field_of_view_deg=space.view.field_of_view_deg,
        )
        return messages.IMAGE_HEADER.pack(*header)


def _simulator_controls(control: messages.Control) -> np.ndarray:
    """Return a row with the fields of `Controls`. They are within their bounds, whatever a client has sent."""
    action = np.nan_to_num([control.steer, control.throttle, control.brake]).clip(ACTION_SPACE.low, ACTION_SPACE.high)
    return np.array([[*action, control.hand_brake, control.reverse]])


def _compile_kernels(town: Town) -> None:
    """Drive a short episode with tiny cameras, so that the simulator compiles what a client's episodes need."""
    cameras = {name: camera_space(name, height=6, width=8) for name in (CAMERA, "depth")}
    episode = ServedEpisode(town, Settings(cameras, cars=1), spawn_point=0)
    for _ in range(_WARM_UP_STEPS):
        episode.step(messages.Control(throttle=0.5))
        episode.frame()


def serve(town: Town, host: str, port: int) -> None:
    """Serve a town on `port` and the two ports above it, until the process is interrupted."""
    _compile_kernels(town)  # It takes longer than a client waits, so it is done before any can connect.
    listener = Listener(town, IDENTITY.version, new_episode=functools.partial(ServedEpisode, town))
    asyncio.run(listener.listen(host, port))
