"""Lines of points, in the coordinates of `geometry`. Towns need only these, and so load without Numba."""

import numpy as np


def distances(line: np.ndarray) -> np.ndarray:
    """How far along a line each point is. Its first two columns are x and y."""
    return np.concatenate([[0], np.cumsum(np.hypot(*np.diff(line[:, :2], axis=0).T))])


def resample(line: np.ndarray, spacing_m: float) -> np.ndarray:
    """The same (points, 2) polyline with evenly spaced points, about `spacing_m` apart, and both ends kept."""
    along = distances(line)
    wanted = np.linspace(0, along[-1], max(2, round(along[-1] / spacing_m) + 1))
    return np.column_stack([np.interp(wanted, along, line[:, axis]) for axis in range(2)])


def headings(line: np.ndarray) -> np.ndarray:
    """The direction of a polyline at each point, unwrapped."""
    steps = np.gradient(line, axis=0)
    return np.unwrap(np.arctan2(steps[:, 1], steps[:, 0]))


def rightward(yaw: np.ndarray | float) -> np.ndarray:
    """Unit vectors (..., 2) to the right of headings."""
    parts = [-np.sin(yaw), np.cos(yaw)]
    return np.array(parts) if isinstance(yaw, float) else np.stack(parts, axis=-1)  # Stacking numbers is slow.
