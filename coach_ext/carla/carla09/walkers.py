"""What a 0.9 server does not report of AI walkers, since it moves them without physics: their motion, and hits."""

import cmath
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from coach_ext.driving.car import MASS_KG
from coach_ext.driving.compiled import kernel
from coach_ext.driving.geometry import overlap
from coach_ext.driving.world import PEDESTRIAN, STEP_SECONDS, Contact

#: Below this, a change of place is jitter, and has no direction.
_STANDING_MPS = 0.1
#: A hit is over after this many steps without a sign of it. The sensor's events can come late.
_PARTING_STEPS = 10


class Strides:
    """Gives each walker the speed and heading of its last step."""

    def __init__(self) -> None:
        self._places: dict[int, complex] = {}
        self.step_s = STEP_SECONDS

    def measure(self, others: np.ndarray) -> None:
        """Change the walkers in an array of ACTOR, in place. Call it once per step."""
        previous_places = self._places
        self._places = {}
        for row in np.flatnonzero(others["kind"] == PEDESTRIAN).tolist():
            walker = others[row]
            place = complex(walker["x"], walker["y"])
            self._places[int(walker["id"])] = place
            speed, heading = cmath.polar((place - previous_places.get(int(walker["id"]), place)) / self.step_s)
            walker["speed"] = 0.0
            if speed >= _STANDING_MPS:
                walker["speed"] = speed
                walker["yaw"] = heading


@kernel
def _mark_touched(ego: np.void, others: np.ndarray, is_touched: np.ndarray) -> None:
    for row in range(len(others)):
        is_touched[row] = others[row]["kind"] == PEDESTRIAN and overlap(ego, others[row]) > 0


@dataclass
class _Hit:
    """The impulses of one meeting with a walker."""

    sensed: float = 0.0
    estimated: float = 0.0
    reported: float = 0.0
    quiet_steps: int = 0


class WalkerHits:
    """The ego vehicle's contacts with walkers. A hit has its sensed or its estimated impulse, whichever is more."""

    def __init__(self) -> None:
        self._hits: dict[int, _Hit] = {}

    def _hit_with(self, walker: int) -> _Hit:
        hit = self._hits.setdefault(walker, _Hit())
        hit.quiet_steps = 0
        return hit

    def contacts(self, ego: np.void, others: np.ndarray, sensed: Iterable[Contact]) -> list[Contact]:
        """Return a step's contacts, given the collision sensor's new ones with walkers. Call it once per step."""
        for contact in sensed:
            self._hit_with(contact.actor).sensed += contact.impulse
        is_touched = np.zeros(len(others), bool)
        _mark_touched(ego, others, is_touched)
        for walker in others[is_touched]:
            hit = self._hit_with(int(walker["id"]))
            # A walker without physics may walk through a standing car, of which the server makes no collision.
            if not hit.estimated and abs(ego["speed"]) >= _STANDING_MPS:
                closing = cmath.rect(ego["speed"], ego["yaw"]) - cmath.rect(walker["speed"], walker["yaw"])
                hit.estimated = MASS_KG * abs(closing)
        contacts = []
        for walker_id, hit in list(self._hits.items()):
            impulse = max(hit.sensed, hit.estimated)
            if impulse > hit.reported:
                contacts.append(Contact(walker_id, PEDESTRIAN, impulse - hit.reported))
                hit.reported = impulse
            hit.quiet_steps += 1
            if hit.quiet_steps > _PARTING_STEPS:
                del self._hits[walker_id]
        return contacts
