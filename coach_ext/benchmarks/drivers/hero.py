"""The ego vehicle as Bench2Drive shows it to an agent, which logs its motion for the figures of comfort."""

import importlib
import math
from typing import Any, ClassVar

import numpy as np


class Hero:
    """It has those methods of `carla.Vehicle` that tell where a car is and how it moves."""

    attributes: ClassVar[dict[str, str]] = {"role_name": "hero"}

    def __init__(self, x: float, y: float, z: float, yaw: float) -> None:
        self._carla = importlib.import_module("carla")
        self._place = (x, y, z)
        self._yaw = yaw
        self._velocity = np.zeros(3)
        self._acceleration = np.zeros(3)
        self._yaw_rate = 0.0

    def follow(self, ego: np.void, step_s: float) -> None:
        """Take the ACTOR's state, a step after the last one."""
        yaw = float(ego["yaw"])
        velocity = ego["speed"] * np.array([math.cos(yaw), math.sin(yaw), 0.0])
        self._acceleration = (velocity - self._velocity) / step_s
        self._yaw_rate = math.remainder(yaw - self._yaw, math.tau) / step_s
        self._place = (float(ego["x"]), float(ego["y"]), float(ego["z"]))
        self._yaw = yaw
        self._velocity = velocity

    def get_location(self) -> Any:
        return self._carla.Location(*self._place)

    def get_transform(self) -> Any:
        yaw_deg = math.degrees(math.remainder(self._yaw, math.tau))
        return self._carla.Transform(self.get_location(), self._carla.Rotation(yaw=yaw_deg))

    def get_velocity(self) -> Any:
        return self._carla.Vector3D(*self._velocity.tolist())

    def get_acceleration(self) -> Any:
        return self._carla.Vector3D(*self._acceleration.tolist())

    def get_angular_velocity(self) -> Any:
        """CARLA gives it in degrees a second."""
        return self._carla.Vector3D(0.0, 0.0, math.degrees(self._yaw_rate))
