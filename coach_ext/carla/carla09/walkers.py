"""Works out the walkers' motion and hits, which a CARLA 0.9 server does not report as it moves them without physics.

Places and velocities are complex numbers here, with x as the real part and y as the imaginary one.
"""

import cmath
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from coach_ext.driving.car import MASS_KG
from coach_ext.driving.compiled import kernel
from coach_ext.driving.geometry import overlap
from coach_ext.driving.world import PEDESTRIAN, STEP_SECONDS, Contact

#: Below this speed, a change of place is jitter, and has no direction.
_STANDING_MPS = 0.1
#: A hit is over after this many steps without a sign of it. The sensor's events can come late.
_PARTING_STEPS = 10


class Strides:
    """It gives each walker the speed and the heading of its last step."""

    def __init__(self) -> None:
        #: The time between two calls of `measure`.
        self.step_s = STEP_SECONDS
        #: By its id, where each walker was at the last call.
        self._places: dict[int, complex] = {}

    def measure(self, others: np.ndarray) -> None:
        """Set the speed and the yaw of the walkers in an array of ACTOR, in place. Call it once per step.

        A walker that stands, or is seen for the first time, gets a speed of 0 and keeps its yaw.
        """
        previous_places = self._places
        self._places = {}
        for row in np.flatnonzero(others["kind"] == PEDESTRIAN).tolist():
            walker = others[row]
            walker_id = int(walker["id"])
            place = complex(walker["x"], walker["y"])
            self._places[walker_id] = place
            stride = place - previous_places.get(walker_id, place)
            speed_mps, heading = cmath.polar(stride / self.step_s)
            if speed_mps >= _STANDING_MPS:
                walker["speed"] = speed_mps
                walker["yaw"] = heading
            else:
                walker["speed"] = 0.0


@kernel
def _mark_touched_walkers(ego: np.void, others: np.ndarray, is_touched: np.ndarray) -> None:
    for row in range(len(others)):
        is_touched[row] = others[row]["kind"] == PEDESTRIAN and overlap(ego, others[row]) > 0


def _touched_walkers(ego: np.void, others: np.ndarray) -> np.ndarray:
    """Return those walkers in an array of ACTOR whose boxes overlap the ego vehicle's."""
    is_touched = np.zeros(len(others), bool)
    _mark_touched_walkers(ego, others, is_touched)
    return others[is_touched]


def _estimated_impulse(ego: np.void, walker: np.void) -> float:
    """Return the ego vehicle's mass times its speed relative to a walker, in kg m/s."""
    ego_velocity = cmath.rect(ego["speed"], ego["yaw"])
    walker_velocity = cmath.rect(walker["speed"], walker["yaw"])
    return MASS_KG * abs(ego_velocity - walker_velocity)


@dataclass
class _Hit:
    """A hit is one meeting with a walker, which may last several steps. Its impulses are in kg m/s."""

    #: The total that the collision sensor has reported.
    sensed_impulse: float = 0.0
    #: What the speeds implied when the moving ego vehicle first overlapped the walker.
    estimated_impulse: float = 0.0
    #: The total that has been handed on in contacts.
    reported_impulse: float = 0.0
    #: The steps since the sensor or an overlap last showed it.
    quiet_steps: int = 0


class WalkerHits:
    """It finds the ego vehicle's contacts with walkers in one episode, from the sensor and from overlapping boxes.

    The contacts of a hit add up to its sensed or its estimated impulse, whichever is more, so that it counts once.
    """

    def __init__(self) -> None:
        #: By the walker's id, the hits that are not over.
        self._hits: dict[int, _Hit] = {}

    def contacts(self, ego: np.void, others: np.ndarray, sensed: Iterable[Contact]) -> list[Contact]:
        """Return a step's contacts, given the collision sensor's new ones with walkers. Call it once per step."""
        for contact in sensed:
            hit = self._begin_or_continue_hit(contact.actor)
            hit.sensed_impulse += contact.impulse
        # A walker without physics may walk through a standing car, of which the server makes no collision.
        is_moving = abs(ego["speed"]) >= _STANDING_MPS
        for walker in _touched_walkers(ego, others):
            hit = self._begin_or_continue_hit(int(walker["id"]))
            if is_moving and not hit.estimated_impulse:
                hit.estimated_impulse = _estimated_impulse(ego, walker)
        contacts = self._report_new_impulses()
        self._forget_quiet_hits()
        return contacts

    def _begin_or_continue_hit(self, walker_id: int) -> _Hit:
        hit = self._hits.setdefault(walker_id, _Hit())
        hit.quiet_steps = 0
        return hit

    def _report_new_impulses(self) -> list[Contact]:
        """Return a contact for each hit whose impulse has grown, with the part that has not been reported yet."""
        contacts = []
        for walker_id, hit in self._hits.items():
            impulse = max(hit.sensed_impulse, hit.estimated_impulse)
            if impulse > hit.reported_impulse:
                contacts.append(Contact(walker_id, PEDESTRIAN, impulse - hit.reported_impulse))
                hit.reported_impulse = impulse
        return contacts

    def _forget_quiet_hits(self) -> None:
        """Count a step for every hit, and forget those that are over."""
        for walker_id, hit in list(self._hits.items()):
            hit.quiet_steps += 1
            if hit.quiet_steps > _PARTING_STEPS:
                del self._hits[walker_id]
