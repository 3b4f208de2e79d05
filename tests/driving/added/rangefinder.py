"""A new kind of sensor that needs the scenery, whole: what a user declares, and how the simulator reads it."""

import functools

import numpy as np

from coach_ext.core.sensor import Offset, Sensor
from coach_ext.core.spaces import Space
from coach_ext.simulator.sensors.registry import simulates


class Rangefinder(Sensor):
    """The distance to the middle of the nearest part of the scenery."""

    forward_m: Offset = 0.0

    @property
    def space(self):
        return Space("vector", (1,), "float32", units=("m",))


def _measure(readout, row):
    ego = readout.worlds.actors[readout.slots[row], 0]
    place = complex(ego["x"], ego["y"]) + readout.pipeline.sensor.forward_m * np.exp(1j * ego["yaw"])
    props = readout.settings[row].scenery.props
    readout.readings[row] = np.abs(props["x"] + 1j * props["y"] - place).min()


@simulates(Rangefinder)
def _read(readout):
    return [functools.partial(_measure, readout, row) for row in range(len(readout.slots))]
