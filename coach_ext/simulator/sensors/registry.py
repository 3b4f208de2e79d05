"""The kinds of sensor that the simulator has. A module adds one by decorating its reader with `simulates`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coach_ext.core.camera import Camera
from coach_ext.core.lidar import Lidar, LidarHistogram, Radar
from coach_ext.core.sensor import Sensor
from coach_ext.filters.pipeline import Pipeline

if TYPE_CHECKING:
    from coach_ext.simulator.sensors.ranging import Sweep
    from coach_ext.simulator.setting import Setting
    from coach_ext.simulator.state import Worlds


class Readout(NamedTuple):
    """A request for one sensor's readings in several worlds."""

    #: It has the sensor, and the space of the stored observation.
    pipeline: Pipeline
    worlds: "Worlds"
    slots: np.ndarray
    #: The town, scenery and appearance of each of `slots`.
    settings: Sequence["Setting"]
    #: It is to get a row for each of `slots`.
    readings: np.ndarray


#: It returns jobs that fill in the readings. They run at once, on whichever cores are free.
Reader = Callable[[Readout], Iterable[Callable[[], object]]]
READERS: dict[type[Sensor], Reader] = {}


def simulates(kind: type[Sensor]) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS[kind] = reader
        return reader

    return register


def reader_of(kind: type[Sensor] | None) -> Reader:
    """Return the reader of a kind of sensor, or else of its nearest base that has one."""
    assert kind
    return next(READERS[base] for base in kind.__mro__ if base in READERS)


def _one_job_per_world(readout: Readout, read: Callable[["Sweep"], np.ndarray]) -> Iterable[Callable[[], object]]:
    """A reading that has fewer rows than its space is filled up with zeros."""
    from coach_ext.simulator.sensors.ranging import Sweep  # Listing the kinds of sensor should load no kernels.

    def fill(sweep: Sweep, target: np.ndarray) -> None:
        reading = read(sweep)
        target[: len(reading)] = reading
        target[len(reading) :] = 0

    for slot, setting, target in zip(readout.slots.tolist(), readout.settings, readout.readings, strict=True):
        lighting = setting.appearance(readout.worlds.statuses["step"][slot]).lighting
        sweep = Sweep(readout.worlds, slot, setting.seed, setting.scenery.renderer, lighting)
        yield functools.partial(fill, sweep, target)


@simulates(Lidar)
def _scan(readout: Readout) -> Iterable[Callable[[], object]]:
    from coach_ext.simulator.sensors.ranging import lidar_points

    lidar = readout.pipeline.sensor
    assert isinstance(lidar, Lidar)
    return _one_job_per_world(readout, functools.partial(lidar_points, lidar))


@simulates(LidarHistogram)
def _scan_from_above(readout: Readout) -> Iterable[Callable[[], object]]:
    from coach_ext.simulator.sensors.ranging import lidar_points

    lidar = LidarHistogram.of_space(readout.pipeline.raw)
    return _one_job_per_world(readout, lambda sweep: lidar.picture_of(lidar_points(lidar, sweep)[:, :3]))


@simulates(Radar)
def _ping(readout: Readout) -> Iterable[Callable[[], object]]:
    from coach_ext.simulator.sensors.ranging import radar_points

    radar = readout.pipeline.sensor
    assert isinstance(radar, Radar)
    return _one_job_per_world(readout, functools.partial(radar_points, radar))


@simulates(Camera)
def _render(readout: Readout) -> Iterable[Callable[[], object]]:
    """Render the stored observation directly, at its own view and size."""
    rows_by_look: dict[object, list[int]] = {}
    steps = readout.worlds.statuses["step"][readout.slots].tolist()
    looks = [setting.appearance(step) for setting, step in zip(readout.settings, steps, strict=True)]
    for row, setting in enumerate(readout.settings):
        rows_by_look.setdefault((setting.scenery, looks[row], setting.level), []).append(row)
    for rows in rows_by_look.values():
        setting = readout.settings[rows[0]]
        yield from setting.scenery.renderer.jobs(
            readout.readings,
            rows,
            readout.slots,
            readout.worlds,
            readout.pipeline.stored,
            looks[rows[0]],
            setting.ground,
        )
