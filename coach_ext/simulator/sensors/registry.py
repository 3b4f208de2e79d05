"""The kinds of sensor that the simulator has. A module adds one by decorating its reader with `simulates`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coach_ext.core.camera import Camera
from coach_ext.core.sensor import Sensor
from coach_ext.filters.pipeline import Pipeline

if TYPE_CHECKING:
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
