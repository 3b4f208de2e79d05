"""Simulates LiDAR and radar, with the patterns and the losses that CARLA 0.9 gives them."""

import functools
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coach_ext.core.lidar import Lidar, Radar, RangeSensor
from coach_ext.driving.compiled import kernel
from coach_ext.driving.roads import polylines
from coach_ext.simulator.rendering.rays import Fan, fans_of
from coach_ext.simulator.rendering.renderer import Renderer
from coach_ext.simulator.state import SCRIPTED, Worlds

#: The intensity falls by this share in each metre.
ATTENUATION_PER_M = 0.004
#: A point is lost with this chance at an intensity of 0, and never above this intensity.
_LOSS_AT_NO_INTENSITY = 0.4
SAFE_INTENSITY = 0.8
#: A radar's point belongs to an actor if it is this near to its box, and above the ground.
_ON_BODY_M = 0.2
_ABOVE_GROUND_M = 0.02


class Sweep(NamedTuple):
    """One world, at the moment of a reading."""

    worlds: Worlds
    slot: int
    #: Its scene's.
    seed: int
    renderer: Renderer
    #: A LIGHTING, which drawing needs, though no ray depends on it.
    lighting: np.void

    @property
    def step(self) -> int:
        return int(self.worlds.statuses[self.slot]["step"])

    @property
    def step_s(self) -> float:
        return float(self.worlds.statuses[self.slot]["step_s"])

    def random(self, sensor: RangeSensor) -> np.random.Generator:
        """Return a generator that differs with the scene, the step and the sensor's mounting, and nothing else."""
        mounting = np.array([sensor.forward_m, sensor.right_m, sensor.up_m, sensor.yaw_deg], float)
        return np.random.default_rng([self.seed, self.step, zlib.crc32(mounting.tobytes())])


class _Rays(NamedTuple):
    #: (n, 3) unit vectors along the sensor's axes, and the same along the car's.
    own: np.ndarray
    on_car: np.ndarray
    fans: list[Fan]
    #: One over how far each goes until it meets the ground, or 0 if it never does.
    inverse_ground_distances: np.ndarray


class _Losses(NamedTuple):
    """Which of a LiDAR's rays give no point."""

    range_m: float
    #: The chance for any ray, and the further one for a ray that returns with an intensity of 0.
    dropout: float
    at_no_intensity: float


def _rays_of(own: np.ndarray, axes: np.ndarray, place: Sequence[float]) -> _Rays:
    on_car = own @ axes
    _, _, up_m = place
    return _Rays(own, on_car, fans_of(on_car, *place), (-on_car[:, 2] / up_m).clip(min=0))


def _place_of(sensor: RangeSensor) -> tuple[float, float, float]:
    return float(sensor.forward_m), float(sensor.right_m), float(sensor.up_m)


def _distances_m(rays: _Rays, sweep: Sweep) -> np.ndarray:
    """Return how far each ray goes until it meets a face or the ground. That is infinite if it meets neither."""
    inverse_m = rays.inverse_ground_distances.copy()
    for fan in rays.fans:
        sweep.renderer.cast(fan, sweep.worlds, sweep.slot, sweep.lighting, inverse_m)
    with np.errstate(divide="ignore"):
        return 1 / np.abs(inverse_m)


class _Pattern(NamedTuple):
    """All that decides a LiDAR's rays in one step."""

    place: tuple[float, float, float]
    axes: tuple[float, ...]
    elevations_deg: tuple[float, float, int]
    azimuths_deg: tuple[float, float, int]


@functools.lru_cache(maxsize=8)
def _lidar_rays(pattern: _Pattern) -> _Rays:
    """The rays are in CARLA's order: laser by laser from the highest, and each from left to right."""
    elevations = np.radians(np.linspace(*pattern.elevations_deg))[:, None]
    azimuths = np.radians(np.linspace(*pattern.azimuths_deg, endpoint=False))
    parts = (np.cos(elevations) * np.cos(azimuths), np.cos(elevations) * np.sin(azimuths), np.sin(elevations))
    own = np.stack(np.broadcast_arrays(*parts), axis=-1).reshape(-1, 3)
    return _rays_of(own, np.reshape(pattern.axes, (3, 3)), pattern.place)


@kernel
def _keep_points(
    directions: np.ndarray, distances_m: np.ndarray, draws: np.ndarray, losses: _Losses, points: np.ndarray
) -> int:
    """Fill the first `points` from the rays that are not lost, and return how many. `draws` are uniform in [0, 1)."""
    count = 0
    for ray, distance_m in enumerate(distances_m):
        intensity = math.exp(-ATTENUATION_PER_M * min(distance_m, losses.range_m))
        faint_loss = losses.at_no_intensity * max(1 - intensity / SAFE_INTENSITY, 0.0)
        # A lost point is overwritten by the next. A branch on chance would be mispredicted half of the time.
        for axis in range(3):
            points[count, axis] = directions[ray, axis] * distance_m
        points[count, 3] = intensity
        count += (draws[ray] < (1 - losses.dropout) * (1 - faint_loss)) & (distance_m <= losses.range_m)
    return count


def lidar_points(lidar: Lidar, sweep: Sweep, loss_at_no_intensity: float = _LOSS_AT_NO_INTENSITY) -> np.ndarray:
    """Return (points, 4) of x, y, z and intensity. The first turn begins straight ahead, and goes to the right."""
    turn_deg = 360 * lidar.rotation_hz * sweep.step_s
    first_deg = round(turn_deg * sweep.step, 6) % 360
    pattern = _Pattern(
        place=_place_of(lidar),
        axes=tuple(lidar.axes.flat),
        elevations_deg=(lidar.upper_fov_deg, lidar.lower_fov_deg, lidar.channels),
        azimuths_deg=(first_deg, first_deg + turn_deg, lidar.rays_per_channel(sweep.step_s)),
    )
    rays = _lidar_rays(pattern)
    losses = _Losses(float(lidar.range_m), float(lidar.dropout), float(loss_at_no_intensity))
    draws = sweep.random(lidar).random(len(rays.own))
    points = np.empty((len(rays.own), 4))
    count = _keep_points(rays.own, _distances_m(rays, sweep), draws, losses, points)
    return points[:count]


def radar_points(radar: Radar, sweep: Sweep) -> np.ndarray:
    """Return (points, 4) of distance, altitude, azimuth and the speed at which each moves away."""
    shares, turns = sweep.random(radar).random((2, radar.ray_count(sweep.step_s)))
    half_width, half_height = np.tan(np.radians([radar.horizontal_fov_deg, radar.vertical_fov_deg]) / 2)
    aside = half_width * shares * np.cos(2 * np.pi * turns)
    up = half_height * shares * np.sin(2 * np.pi * turns)
    own = np.column_stack([np.ones(len(shares)), aside, up])
    own /= np.linalg.norm(own, axis=1, keepdims=True)
    rays = _rays_of(own, radar.axes, _place_of(radar))
    distances_m = _distances_m(rays, sweep)

    is_kept = distances_m <= radar.range_m
    on_car = rays.on_car[is_kept]
    points = _place_of(radar) + on_car * distances_m[is_kept, None]
    away_mps = (_velocities_at(points, sweep) * on_car[:, :2]).sum(axis=1)
    return np.column_stack([distances_m[is_kept], np.arcsin(own[is_kept, 2]), np.arctan(aside[is_kept]), away_mps])


def _velocities_at(points: np.ndarray, sweep: Sweep) -> np.ndarray:
    """Return how fast what is at each of (n, 3) points moves ahead and to the right, as the ego vehicle sees it."""
    actors = sweep.worlds.actors[sweep.slot, : sweep.worlds.statuses[sweep.slot]["ends"][SCRIPTED]]
    ego = actors[0]
    from_ego = np.column_stack([actors["x"] - ego["x"], actors["y"] - ego["y"]])
    centres = np.column_stack(polylines.ahead_and_right(from_ego, ego["yaw"]))
    turns = actors["yaw"] - ego["yaw"]
    velocities = np.zeros((len(points), 2))
    for row in np.flatnonzero(actors["speed"]):
        ahead_m, right_m = polylines.ahead_and_right(points[:, :2] - centres[row], turns[row])
        beyond_m = np.maximum(np.abs(ahead_m) - actors["half_length"][row], np.abs(right_m) - actors["half_width"][row])
        is_on_it = (beyond_m < _ON_BODY_M) & (points[:, 2] > _ABOVE_GROUND_M)
        velocities[is_on_it] = actors["speed"][row] * np.array([np.cos(turns[row]), np.sin(turns[row])])
    return velocities - (ego["speed"], 0.0)
