"""Arithmetic on tuples of three, since a kernel may not allocate arrays.

They are points or directions (x, y, up) in metres, or colours. Their items may also be SIMD values.
"""

import numpy as np

from coach_ext.driving.compiled import helper

Vector = tuple[float, float, float]


@helper
def vector_of(values: np.ndarray) -> Vector:
    """Return an array of three as a vector of float64."""
    return np.float64(values[0]), np.float64(values[1]), np.float64(values[2])


@helper
def plus(first: Vector, second: Vector) -> Vector:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@helper
def minus(first: Vector, second: Vector) -> Vector:
    return first[0] - second[0], first[1] - second[1], first[2] - second[2]


@helper
def scaled(vector: Vector, factor: float) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@helper
def plus_scaled(first: Vector, second: Vector, factor: float) -> Vector:
    """Return first + second * factor."""
    return first[0] + second[0] * factor, first[1] + second[1] * factor, first[2] + second[2] * factor


@helper
def dot(first: Vector, second: Vector) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@helper
def cross(first: Vector, second: Vector) -> Vector:
    return (
        first[1] * second[2] - first[2] * second[1],
        first[2] * second[0] - first[0] * second[2],
        first[0] * second[1] - first[1] * second[0],
    )
