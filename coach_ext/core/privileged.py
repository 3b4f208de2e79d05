"""The sensors that read the true state of the world. No real car has them, so scores with them say "privileged"."""

from dataclasses import KW_ONLY
from typing import Annotated, ClassVar

import numpy as np

from coach_ext.core.annotations import Range
from coach_ext.core.internal import internal
from coach_ext.core.sensor import Sensor
from coach_ext.core.spaces import Space
from coach_ext.core.top_view import grid_shape, require_whole_cells

_Reach = Annotated[float, Range("from 1 to 200 m", 1, 200)]
_Extent = Annotated[float, Range("from 0 to 200 m", 0, 200)]


class PrivilegedSensor(Sensor):
    """Its space holds its fields, so a dataset or a policy that has the space knows the sensor."""

    @property
    def _truth(self) -> tuple[tuple[str, float], ...]:
        return tuple((name, float(getattr(self, name))) for name in self.field_names())


class Objects(PrivilegedSensor):
    """The route and all that is near the car, as a table such as PlanT takes (Renz et al., 2022). It is privileged.

    A reading is (route_points + count, 8), with the columns of `Objects.COLUMNS`: the index in `Objects.KINDS`, the
    metres ahead of the car's centre and to its right, the heading in radians to the right of the car's, the length and
    the width in metres, and the velocity over the ground in m/s, ahead and to the right.

    The first rows are points of the route, as wide as its lane, whose velocity is the speed limit. The route leads
    through whatever blocks it. Then come the route's lights at their stop lines, its stop signs until the car has
    stood at them, and the nearest actors. `act` gets only those, and a batch is filled up with rows of zeros.

    Args:
        count: How many rows there are for lights, signs and actors.
        range_m: How far away those may be, in metres.
        route_points: How many rows the route has.
        route_spacing_m: How far apart its points are, in metres. The first is that far ahead of the car.
    """

    KINDS: ClassVar[tuple[str, ...]] = (
        "none",
        "route",
        "vehicle",
        "pedestrian",
        "object",
        "debris",
        "emergency_vehicle",
        "green_light",
        "yellow_light",
        "red_light",
        "stop_sign",
    )
    COLUMNS: ClassVar[tuple[str, ...]] = (
        "kind",
        "ahead_m",
        "right_m",
        "yaw",
        "length_m",
        "width_m",
        "ahead_mps",
        "right_mps",
    )

    _: KW_ONLY
    count: Annotated[int, Range("from 1 to 1,024", 1, 1024)] = 32
    range_m: _Reach = 64.0
    route_points: Annotated[int, Range("from 0 to 200", 0, 200)] = 20
    route_spacing_m: Annotated[float, Range("from 0.5 to 50 m", 0.5, 50)] = 2.0

    def unused_fields(self) -> dict[str, str]:
        return {} if self.route_points else {"route_spacing_m": "there is no route. Set route_points, or leave it out."}

    @property
    def space(self) -> Space:
        return Space("vector", (self.route_points + self.count, len(self.COLUMNS)), "float32", truth=self._truth)

    @internal
    def unpadded(self, reading: np.ndarray) -> np.ndarray:
        return np.asarray(reading[reading[:, 0] > 0])


class BirdsEyeView(PrivilegedSensor):
    """The map and the actors as a picture from above, in which the car drives upwards. It is privileged.

    A reading is uint8, with the channels of `BirdsEyeView.CHANNELS`. A cell is 255 where its channel's thing is. But
    "speed" has 8 for each m/s of the actor there, and "lights" has 85 for green, 170 for yellow and 255 for red. Lights
    and stop signs are those of `Objects`.

    Args:
        ahead_m: How far the picture reaches ahead of the car's centre, in metres.
        behind_m: How far it reaches behind.
        aside_m: How far it reaches to each side.
        cell_m: The side of a pixel, in metres.
    """

    CHANNELS: ClassVar[tuple[str, ...]] = (
        "road",
        "route",
        "vehicles",
        "pedestrians",
        "objects",
        "speed",
        "lights",
        "stop_signs",
    )

    _: KW_ONLY
    ahead_m: _Extent = 48.0
    behind_m: _Extent = 16.0
    aside_m: _Reach = 32.0
    cell_m: Annotated[float, Range("from 0.1 to 10 m", 0.1, 10)] = 0.5

    def check(self) -> None:
        require_whole_cells(self)

    @property
    def space(self) -> Space:
        return Space("image", (*grid_shape(self), len(self.CHANNELS)), "uint8", names=self.CHANNELS, truth=self._truth)


def privileged_sensor_of(space: Space) -> PrivilegedSensor | None:
    """Return the sensor whose readings have this space, if it is privileged. Raises InputError if it makes none."""
    if not space.truth:
        return None
    kind = BirdsEyeView if space.kind == "image" else Objects
    fields = {name: int(value) if value.is_integer() else value for name, value in space.truth}
    sensor = kind(**fields)  # type: ignore[arg-type]  # They are checked next.
    sensor.validate()
    return sensor
