"""One episode of the built-in simulator, in the terms of CARLA 0.8's protocol."""

import math
import time
from typing import Any

import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION_SPACE
from coach_ext.driving.carla08 import messages
from coach_ext.driving.carla08.measurements import set_transform, to_message
from coach_ext.driving.carla08.settings import Settings, post_processing
from coach_ext.driving.expert import Pilot
from coach_ext.driving.planner import Navigator
from coach_ext.driving.remote.connection import encode_image
from coach_ext.driving.simulator.backend import Simulator
from coach_ext.driving.simulator.facts import IDENTITY
from coach_ext.driving.town import Town
from coach_ext.driving.world import STEP_SECONDS, Pose, Scene

_SLOTS = np.zeros(1, int)
#: The autopilot takes a new goal this far before its old one, since it must see beyond the next junction.
_NEW_GOAL_WITHIN_M = 45.0


def describe_scene(town: Town, settings: Settings) -> Any:
    scene = messages.SceneDescription(map_name=town.name, builtin_version=IDENTITY.version)
    for spot in town.spots:
        set_transform(scene.player_start_spots.add(), *spot)
    for number, name in enumerate(settings.cameras, 1):
        scene.sensors.add(id=number, type=messages.CAMERA_SENSOR, name=name)
    return scene


class ServedEpisode:
    def __init__(self, town: Town, settings: Settings, spot: int) -> None:
        self._town, self._settings, self._steps = town, settings, 0
        seed = spot if settings.seed is None else settings.seed
        self._simulator = Simulator(town, settings.cameras, 1)
        self._simulator.reset(0, Scene(town.spots[spot], settings.weather, settings.cars, settings.walkers, seed))
        self._random, self._pilot = np.random.default_rng(seed), Pilot(town)
        self._navigator = self._new_route(town.spots[spot])
        self._velocity = self._acceleration = 0j
        self._warned_of_reverse = False

    def _new_route(self, pose: Pose) -> Navigator:
        while True:
            navigator = Navigator(self._town, pose, self._town.spots[int(self._random.integers(len(self._town.spots)))])
            if navigator.route.length_m > 2 * _NEW_GOAL_WITHIN_M:
                return navigator

    def _autopilot(self) -> tuple[float, float, float]:
        world, navigator = self._simulator.world(0), self._navigator
        pose = Pose(*(float(world.player[name]) for name in Pose._fields))
        navigator.update(*pose)
        on_street = self._town.lanes["junction"][self._town.lane_of_point[self._town.nearest_point(pose)]] < 0
        if navigator.route.length_m - navigator.along_m < _NEW_GOAL_WITHIN_M and on_street:
            self._navigator = self._new_route(pose)
        return self._pilot.controls(world, self._navigator)

    def frame(self) -> bytes:
        """All that the stream carries for the present step."""
        message = to_message(self._town, self._simulator.world(0), self._settings.send_others)
        message.frame_number, message.game_timestamp = self._steps, round(self._steps * STEP_SECONDS * 1000) % 2**32
        message.platform_timestamp = int(time.monotonic() * 1000) % 2**32
        own = message.player_measurements
        own.acceleration.x, own.acceleration.y = self._acceleration.real, self._acceleration.imag
        own.autopilot_control.steer, own.autopilot_control.throttle, own.autopilot_control.brake = self._autopilot()
        parts = [messages.framed(message)]
        for number, (name, images) in enumerate(self._simulator.images(_SLOTS).items(), 1):
            space = self._settings.cameras[name]
            assert space.view
            kind, pixels = messages.IMAGE_KINDS.index(post_processing(space)), encode_image(images[0], space)
            header = messages.IMAGE_HEADER.pack(
                number, self._steps, space.shape[1], space.shape[0], kind, space.view.field_of_view_deg
            )
            parts += [messages.LENGTH.pack(len(header) + len(pixels)), header, pixels]
        return b"".join([*parts, messages.LENGTH.pack(0)])

    def step(self, control: Any) -> None:
        if control.reverse and not self._warned_of_reverse:
            console.warn("The client asks for reverse. The built-in car has none, so it gets no throttle meanwhile.")
            self._warned_of_reverse = True
        controls = [
            control.steer,
            0 if control.reverse else control.throttle,
            1 if control.hand_brake else control.brake,
        ]
        self._simulator.step(_SLOTS, np.nan_to_num([controls]).clip(ACTION_SPACE.low, ACTION_SPACE.high))
        self._steps += 1
        player = self._simulator.world(0).player
        velocity = player["speed"] * complex(math.cos(player["yaw"]), math.sin(player["yaw"]))
        self._velocity, self._acceleration = velocity, (velocity - self._velocity) / STEP_SECONDS
