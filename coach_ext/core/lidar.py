"""The sensors that measure distances along rays: LiDAR, its picture from above, and radar."""

import dataclasses
import math
from dataclasses import KW_ONLY
from typing import Annotated, Self

import numpy as np

from coach_ext.core.annotations import Range, Share
from coach_ext.core.internal import internal
from coach_ext.core.sensor import Height, Offset, Sensor, Yaw
from coach_ext.core.spaces import Space
from coach_ext.core.top_view import grid_shape, require_whole_cells

#: A reading has room for the points of this time, which is the longest step.
_LONGEST_STEP_S = 0.1
#: The simulator draws no actor that is farther away.
_Reach = Annotated[float, Range("from 1 to 100 m", 1, 100)]
_Extent = Annotated[float, Range("from 0 to 100 m", 0, 100)]
_Elevation = Annotated[float, Range("from -90 to 90 degrees", -90, 90)]
_Spread = Annotated[float, Range("from 1 to 170 degrees", 1, 170)]
#: As in TransFuser, a histogram takes points up to this height for the ground, and counts up to so many in a cell.
GROUND_TOP_M = 0.2
FULL_CELL_POINTS = 5


class RangeSensor(Sensor):
    """The base of LiDAR and radar. A reading has a row for each ray that has hit something.

    Args:
        forward_m: How far it is ahead of the car's centre, in metres.
        right_m: How far it is to the right of the car's centre, in metres.
        up_m: Its height above the road, in metres.
        yaw_deg: How far it is turned to the right, in degrees.
        pitch_deg: How far it looks up, in degrees.
        roll_deg: How far it leans to the right, in degrees.
    """

    _: KW_ONLY
    forward_m: Offset = 0.0
    right_m: Offset = 0.0
    up_m: Height = 2.5
    yaw_deg: Yaw = 0.0
    pitch_deg: _Elevation = 0.0
    roll_deg: Yaw = 0.0

    @property
    def axes(self) -> np.ndarray:
        """Its x, y and z axes as rows, each in the car's: ahead, to the right and up."""
        yaw, pitch, roll = np.radians([self.yaw_deg, self.pitch_deg, self.roll_deg])
        ahead = np.array([math.cos(pitch) * math.cos(yaw), math.cos(pitch) * math.sin(yaw), math.sin(pitch)])
        right = np.array([-math.sin(yaw), math.cos(yaw), 0.0])
        up = np.cross(ahead, right)
        return np.array(
            [ahead, math.cos(roll) * right - math.sin(roll) * up, math.sin(roll) * right + math.cos(roll) * up]
        )

    @internal
    def unpadded(self, reading: np.ndarray) -> np.ndarray:
        return reading[reading.any(axis=1)]


class Lidar(RangeSensor):
    """A spinning LiDAR, by default the CARLA Leaderboard's. At 20 Hz it gives half a turn in each step.

    A reading is (points, 4): x ahead, y to the right and z up, in metres along its own axes, and the intensity.
    `act_batch` gets them in a fixed shape, filled up with rows of zeros. It has the fields of `RangeSensor`, and these.

    Args:
        range_m: How far it reaches, in metres.
        channels: How many lasers it has, one above the other.
        upper_fov_deg: How far the highest looks up, in degrees.
        lower_fov_deg: The same for the lowest, which is negative if that looks down.
        points_per_second: How many rays all lasers cast together.
        rotation_hz: How many turns it makes in a second.
        dropout: The share of the rays that are lost at random. Faint ones are lost more often.
    """

    _: KW_ONLY
    range_m: _Reach = 85.0
    channels: Annotated[int, Range("from 1 to 256", 1, 256)] = 64
    upper_fov_deg: _Elevation = 10.0
    lower_fov_deg: _Elevation = -30.0
    points_per_second: Annotated[int, Range("from 10,000 to 10,000,000", 10_000, 10_000_000)] = 600_000
    rotation_hz: Annotated[float, Range("from 1 to 100", 1, 100)] = 10.0
    dropout: Share = 0.45

    def check(self) -> None:
        if self.lower_fov_deg > self.upper_fov_deg:
            raise self.error("lower_fov_deg", f"it is above upper_fov_deg, {self.upper_fov_deg:g}. Swap them.")

    @internal
    def rays_per_channel(self, step_s: float) -> int:
        return max(round(self.points_per_second * step_s / self.channels), 1)

    @property
    def space(self) -> Space:
        return Space("vector", (self.channels * self.rays_per_channel(_LONGEST_STEP_S), 4), "float32")


class LidarHistogram(Lidar):
    """A LiDAR's points as a picture from above, in which the car drives upwards. This is how a preset takes them.

    One channel counts the points on the ground in each cell, and the other those above it. Five or more give 255.
    It has the fields of `Lidar`, and these.

    Args:
        ahead_m: How far the picture reaches ahead of the car's centre, in metres.
        behind_m: How far it reaches behind.
        aside_m: How far it reaches to each side.
        cell_m: The side of a pixel, in metres.
    """

    _: KW_ONLY
    ahead_m: _Extent = 32.0
    behind_m: _Extent = 32.0
    aside_m: _Reach = 32.0
    cell_m: Annotated[float, Range("from 0.05 to 10 m", 0.05, 10)] = 0.5

    def check(self) -> None:
        super().check()
        require_whole_cells(self)

    @property
    def space(self) -> Space:
        shape = (*grid_shape(self), 2)
        scan = tuple((name, float(getattr(self, name))) for name in LidarHistogram.field_names())
        return Space("image", shape, "uint8", names=("ground", "above"), scan=scan)

    @internal
    def unpadded(self, reading: np.ndarray) -> np.ndarray:
        return reading

    @classmethod
    @internal
    def of(cls, lidar: Lidar) -> Self:
        """Return the histogram of a LiDAR, which has the default extent unless it is a histogram already."""
        return lidar if isinstance(lidar, cls) else cls(**dataclasses.asdict(lidar))

    @classmethod
    @internal
    def of_space(cls, space: Space) -> Self:
        """Return the sensor whose pictures have this space. Raises InputError if its fields make none."""
        fields = {name: int(value) if value.is_integer() else value for name, value in space.scan}
        sensor = cls(**fields)  # type: ignore[arg-type]  # They are checked next.
        sensor.validate()
        return sensor

    @internal
    def picture_of(self, points: np.ndarray) -> np.ndarray:
        """Return the histogram of (n, 3) points along the sensor's own axes."""
        ahead_m, right_m, up_m = self.axes.T @ points.T + [[self.forward_m], [self.right_m], [self.up_m]]
        height, width, channels = self.space.shape
        rows = np.floor((self.ahead_m - ahead_m) / self.cell_m).astype(int)
        columns = np.floor((self.aside_m + right_m) / self.cell_m).astype(int)
        is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        cells = (rows * width + columns) * channels + (up_m > GROUND_TOP_M)
        counts = np.bincount(cells[is_inside], minlength=height * width * channels).reshape(height, width, channels)
        return (counts.clip(max=FULL_CELL_POINTS) * (255 // FULL_CELL_POINTS)).astype(np.uint8)


class Radar(RangeSensor):
    """A radar, by default the CARLA Leaderboard's. It casts rays at random into a cone.

    A reading is (points, 4): the distance in metres, the altitude and the azimuth in radians, and the speed in m/s at
    which the point moves away. `act_batch` gets them filled up with rows of zeros. It has the fields of `RangeSensor`,
    and these.

    Args:
        forward_m: How far it is ahead of the car's centre, in metres.
        up_m: Its height above the road, in metres.
        horizontal_fov_deg: The cone's width, in degrees.
        vertical_fov_deg: Its height, in degrees.
        range_m: How far it reaches, in metres.
        points_per_second: How many rays it casts.
    """

    _: KW_ONLY
    forward_m: Offset = 2.5
    up_m: Height = 1.0
    horizontal_fov_deg: _Spread = 30.0
    vertical_fov_deg: Annotated[float, Range("from 0 to 170 degrees", 0, 170)] = 30.0
    range_m: _Reach = 100.0
    points_per_second: Annotated[int, Range("from 100 to 1,000,000", 100, 1_000_000)] = 1500

    @internal
    def ray_count(self, step_s: float) -> int:
        return round(self.points_per_second * step_s)

    @property
    def space(self) -> Space:
        return Space("vector", (self.ray_count(_LONGEST_STEP_S), 4), "float32")
