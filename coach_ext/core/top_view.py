"""The grid of a picture from above, in which the car drives upwards."""

import math
from typing import Protocol

from coach_ext.core.errors import InputError


class TopView(Protocol):
    """A sensor whose picture reaches so many metres from the car's centre, and has square cells."""

    ahead_m: float
    behind_m: float
    aside_m: float
    cell_m: float

    def error(self, field: str, message: str) -> InputError: ...


def _sides_m(view: TopView) -> tuple[float, float]:
    return view.ahead_m + view.behind_m, 2 * view.aside_m


def require_whole_cells(view: TopView) -> None:
    for length_m in _sides_m(view):
        cells = length_m / view.cell_m
        if not cells or not math.isclose(cells, round(cells)):
            raise view.error("cell_m", f"the picture's side of {length_m:g} m is no multiple of it. Make it one.")


def grid_shape(view: TopView) -> tuple[int, int]:
    """Return the picture's height and width in cells."""
    length_m, width_m = _sides_m(view)
    return round(length_m / view.cell_m), round(width_m / view.cell_m)
