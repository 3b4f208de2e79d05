"""The base of the sensors whose readings follow from the true state of a world."""

import abc
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple

import numpy as np

from coach_ext.core.internal import internal
from coach_ext.core.sensor import Offset, Sensor, Yaw
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import World


class Instant(NamedTuple):
    """A world at the moment of a reading, and how its ego vehicle moved a step before."""

    world: World
    town: Town
    step_s: float
    previous_yaw: float
    previous_speed: float
    #: It differs with the scene, the step and the sensor, and with nothing else.
    noise_seed: tuple[int, ...]

    def random(self) -> np.random.Generator:
        """Return the generator of a reading's noise. Reading twice at one moment gives the same."""
        return np.random.default_rng(self.noise_seed)


class StateSensor(Sensor, abc.ABC):
    """A sensor that needs no scenery.

    Args:
        forward_m: How far it is ahead of the car's centre, in metres.
        right_m: How far it is to the right of the car's centre, in metres.
        up_m: Its height above the road, in metres.
        yaw_deg: How far it is turned to the right, in degrees.
    """

    _: KW_ONLY
    forward_m: Offset = 0.0
    right_m: Offset = 0.0
    up_m: Offset = 0.0
    yaw_deg: Yaw = 0.0

    @internal
    @abc.abstractmethod
    def read(self, instant: Instant) -> Sequence[float] | np.ndarray | str:
        """Return one reading, in the shape of `space`."""
