"""How CARLA 0.8's benchmarks find infractions: as rises of a signal, each followed by a pause."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from coach_ext.benchmarks.events import OBJECT_COLLISION, PEDESTRIAN_COLLISION, VEHICLE_COLLISION, Event, EventKind
from coach_ext.benchmarks.record import place_at

OFF_ROAD = EventKind("intersection_offroad", "off road")
OTHER_LANE = EventKind("intersection_otherlane", "other lane")


class Rise(NamedTuple):
    """An infraction is a rise above `threshold` within `look_back` steps. The next `pause` steps are not counted."""

    threshold: float
    look_back: int
    pause: int


#: The signal of each kind is the trace's field of its name: a share of the car, or a total impulse in kg m/s.
RISES = {
    OFF_ROAD: Rise(0.3, 10, 20),
    OTHER_LANE: Rise(0.4, 10, 20),
    OBJECT_COLLISION: Rise(400, 10, 20),
    VEHICLE_COLLISION: Rise(400, 10, 30),
    PEDESTRIAN_COLLISION: Rise(300, 5, 100),
}
#: The kinds of a group share their pause, so that one excursion or one crash counts once.
LANE_GROUP = (OFF_ROAD, OTHER_LANE)
_COLLISION_GROUP = (OBJECT_COLLISION, VEHICLE_COLLISION, PEDESTRIAN_COLLISION)


class SharedPause:
    """Decides which rises in a group of signals count."""

    def __init__(self, group: tuple[EventKind, ...]) -> None:
        self._group = group
        self._last_step = -1
        #: In the pause's last step, the official code still looks at the signals after the one that began it.
        self._still_watched: tuple[EventKind, ...] = ()

    def counted(self, step: int, rising: Container[EventKind]) -> EventKind | None:
        """Return the kind that counts in a step. Give the steps in order. Those without a rise may be left out."""
        if step < self._last_step:
            return None
        watched = self._still_watched if step == self._last_step else self._group
        kind = next((kind for kind in watched if kind in rising), None)
        if kind:
            self._last_step = step + RISES[kind].pause
            self._still_watched = self._group[self._group.index(kind) + 1 :]
        return kind


def _rising_steps(signal: np.ndarray, rise: Rise) -> set[int]:
    """Return the steps in which a signal has risen. Before its first step it is taken to have had its first value."""
    earlier = signal[np.maximum(np.arange(len(signal)) - rise.look_back, 0)]
    return set(np.flatnonzero(signal - earlier > rise.threshold).tolist())


def events_in(trace: np.ndarray) -> list[Event]:
    """Return the infractions that the official code finds in a trace, for a log that has no events of its own."""
    rising_steps = {kind: _rising_steps(trace[kind.name], rise) for kind, rise in RISES.items()}
    pauses = [SharedPause(LANE_GROUP), SharedPause(_COLLISION_GROUP)]
    events = []
    for step in sorted(set().union(*rising_steps.values())):
        rising = [kind for kind, steps in rising_steps.items() if step in steps]
        for pause in pauses:
            kind = pause.counted(step, rising)
            if kind:
                events.append(Event(kind, step, place_at(trace, step)))
    return events
