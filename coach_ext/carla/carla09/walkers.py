"""What a 0.9 server does not report of AI walkers, since it moves them without physics: their motion, and hits."""

import cmath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from coach_ext.driving.car import MASS_KG
from coach_ext.driving.compiled import kernel
from coach_ext.driving.geometry import overlap
from coach_ext.driving.world import STEP_SECONDS

#: Below this, a change of place is jitter, and has no direction.
_STANDING_MPS = 0.1
#: A contact is over after this many steps without a sign of it. The sensor's events can come late.
_PARTING_STEPS = 10


class Strides:
    """Gives each walker the speed and heading of its last step."""

    def __init__(self) -> None:
        self._places: dict[int, complex] = {}
        self.step_s = STEP_SECONDS

    def measure(self, numbers: Sequence[int], others: np.ndarray) -> None:
        """Call it once per step. `numbers` are the actors' ids, and `others` is changed in place."""
        before, self._places = self._places, {}
        for row in np.flatnonzero(others["is_walker"]).tolist():
            walker, number = others[row], numbers[row]
            self._places[number] = place = complex(walker["x"], walker["y"])
            speed, heading = cmath.polar((place - before.get(number, place)) / self.step_s)
            walker["speed"], walker["yaw"] = (speed, heading) if speed >= _STANDING_MPS else (0.0, walker["yaw"])


@kernel
def _find_touched(player: np.void, others: np.ndarray, touched: np.ndarray) -> None:
    for row in range(len(others)):
        touched[row] = others[row]["is_walker"] and overlap(player, others[row]) > 0


@dataclass
class _Contact:
    sensed: float = 0.0
    estimated: float = 0.0
    quiet_steps: int = 0


class WalkerHits:
    """The player's total impulse with walkers. A contact counts once: as sensed or as estimated, whichever is more."""

    def __init__(self) -> None:
        self._contacts: dict[int, _Contact] = {}
        self._of_past_contacts = 0.0

    def _contact(self, number: int) -> _Contact:
        contact = self._contacts.setdefault(number, _Contact())
        contact.quiet_steps = 0
        return contact

    def total(
        self, player: np.void, numbers: Sequence[int], others: np.ndarray, sensed: Iterable[tuple[int, float]]
    ) -> float:
        """Call it once per step, with the walker's id and the impulse of each new event of the collision sensor."""
        for number, impulse in sensed:
            self._contact(number).sensed += impulse
        touched = np.zeros(len(others), bool)
        _find_touched(player, others, touched)
        for row in np.flatnonzero(touched).tolist():
            contact, walker = self._contact(numbers[row]), others[row]
            # As in the built-in simulator, a walker who brushes a standing car has not been hit.
            if not contact.estimated and abs(player["speed"]) >= _STANDING_MPS:
                closing = cmath.rect(player["speed"], player["yaw"]) - cmath.rect(walker["speed"], walker["yaw"])
                contact.estimated = MASS_KG * abs(closing)
        total = self._of_past_contacts
        for number, contact in list(self._contacts.items()):
            impulse = max(contact.sensed, contact.estimated)
            total += impulse
            contact.quiet_steps += 1
            if contact.quiet_steps > _PARTING_STEPS:
                self._of_past_contacts += impulse
                del self._contacts[number]
        return total
