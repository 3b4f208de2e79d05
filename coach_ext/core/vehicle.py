"""What a recording may declare about its vehicle, so that its drive can be followed on the ground."""

import dataclasses
from dataclasses import dataclass
from typing import Self

from coach_ext.core.errors import InputError
from coach_ext.core.settings_text import parse_settings

#: The turning radius of the benchmark's car.
USUAL_TURNING_RADIUS_M = 3.04
EXAMPLE = '--vehicle "fps=20,turning_radius=0.7,speed=1.5"'
#: The lowest and the highest value of each field.
_RANGES = {"fps": (0.1, 1000), "turning_radius": (0.05, 100), "speed": (0.01, 100), "bonnet": (0, 0.9)}


@dataclass(frozen=True)
class Vehicle:
    """What is known of a recording's vehicle. A field that is None is unknown, and in `a | b` what `b` knows wins."""

    fps: float | None = None
    #: In metres, at a steering of 1.
    turning_radius: float | None = None
    #: In m/s, for a recording that has no speeds.
    speed: float | None = None
    #: The share of the forward camera's rows, from the bottom, that show the vehicle itself.
    bonnet: float | None = None

    @classmethod
    def parse(cls, text: object) -> Self:
        """Return the vehicle that a text such as "fps=20,speed=1.5" describes. None and "" declare nothing."""
        if not isinstance(text, str | None):
            raise InputError(f"The vehicle {text!r:.60} is no text. Write it as in {EXAMPLE}.")
        values = parse_settings("vehicle", text or "", {name: name for name in _RANGES}, f"Write it as in {EXAMPLE}.")
        for name, value in values.items():
            low, high = _RANGES[name]
            if not low <= value <= high:
                raise InputError(f"The vehicle's {name} is {value:g}. Give a number from {low:g} to {high:g}.")
        return cls(**values)

    def _known(self) -> dict[str, float]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}

    def __or__(self, other: "Vehicle") -> Self:
        return dataclasses.replace(self, **other._known())

    def __str__(self) -> str:
        return ",".join(f"{name}={value:.6g}" for name, value in self._known().items())


def margin_m(turning_radius_m: float) -> float:
    """Return how far a vehicle may stray from its path: a metre for a car, and less for a model of one."""
    return min(1.0, turning_radius_m / 3)
