"""Lines of points, in the coordinates of `world`. Towns use these in place of `geometry`, which loads Numba."""

import numpy as np


def distances(line: np.ndarray) -> np.ndarray:
    """Return how far along a line each of its points is. The line's first two columns are x and y."""
    steps = np.diff(line[:, :2], axis=0)
    return np.concatenate([[0], np.cumsum(np.hypot(*steps.T))])


def resample(line: np.ndarray, spacing_m: float) -> np.ndarray:
    """Return a (points, 2) line with evenly spaced points, about `spacing_m` apart. Both of its ends are kept."""
    along_m = distances(line)
    length_m = along_m[-1]
    point_count = max(2, round(length_m / spacing_m) + 1)
    wanted_m = np.linspace(0, length_m, point_count)
    x = np.interp(wanted_m, along_m, line[:, 0])
    y = np.interp(wanted_m, along_m, line[:, 1])
    return np.column_stack([x, y])


def headings(line: np.ndarray) -> np.ndarray:
    """Return the direction of a (points, 2) line at each point. The angles run on beyond ±π, and never jump."""
    steps = np.gradient(line, axis=0)
    return np.unwrap(np.arctan2(steps[:, 1], steps[:, 0]))


def with_headings(line: np.ndarray) -> np.ndarray:
    """Return a (points, 2) line as (points, 3) of x, y and heading."""
    return np.column_stack([line, headings(line)])


def rightward(yaw: np.ndarray | float) -> np.ndarray:
    """Return the unit vectors (..., 2) that point to the right of these headings."""
    parts = [-np.sin(yaw), np.cos(yaw)]
    if isinstance(yaw, float):
        return np.array(parts)  # Stacking single numbers is slow.
    return np.stack(parts, axis=-1)


def ahead_and_right(offsets: np.ndarray, yaw: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each of (n, 2) offsets leads ahead and to the right, for one heading or for one each."""
    x, y = offsets.T
    cos = np.cos(yaw)
    sin = np.sin(yaw)
    return x * cos + y * sin, y * cos - x * sin
