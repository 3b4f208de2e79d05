"""The fields of a recording that is not of driving: observations, the action, the reward and how an episode ended."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space

OBSERVATION, REWARD, TERMINATED = "observation", "reward", "terminated"
#: An episode whose last frame is not `terminated` was cut short, or its format does not say.
OUTCOME_FIELDS = {
    REWARD: Space("vector", (), "float32", names=(REWARD,)),
    TERMINATED: Space("vector", (), "bool", names=(TERMINATED,)),
}
MOST_CATEGORIES = 2**16


def category(count: int, start: int = 0) -> Space:
    """Where names cannot count from 0, or would be too many, the value is kept as a plain number."""
    if start or not 0 < count <= MOST_CATEGORIES:
        return Space("vector", (), "int64")
    return Space("category", (), "int64", names=tuple(map(str, range(count))))


def array_space(shape: tuple[int, ...], dtype: np.dtype) -> Space:
    """Bytes in rows and columns are a picture. Other numbers keep their type."""
    if dtype.kind not in "biuf":
        raise InputError(f"A dataset holds numbers, and this recording has values of the type {dtype}. Encode them.")
    if dtype == np.uint8 and len(shape) in (2, 3):
        return Space("image", (*shape, 1)[:3], "uint8")
    return Space("vector", shape, dtype.name)


def field_name(key: object) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", str(key))[:80]


def flattened(value: Any, name: str = OBSERVATION) -> dict[str, Any]:
    """The leaves of nested dicts and tuples, or of such Gymnasium spaces, under names that can be file names."""
    if not isinstance(value, Mapping | tuple | gymnasium.spaces.Tuple):
        return {name: value}
    leaves: dict[str, Any] = {}
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        word = field_name(key)
        stands_alone = name == OBSERVATION and isinstance(key, str) and word not in ("", ACTION, *OUTCOME_FIELDS)
        inner = flattened(item, word if stands_alone else f"{name}.{word}")
        if clashes := inner.keys() & leaves.keys():
            raise InputError(f"Two parts of the recording's {name} would both be stored as {min(clashes)}. Rename one.")
        leaves |= inner
    return leaves


def leaf_space(name: str, space: gymnasium.Space) -> Space:
    if isinstance(space, gymnasium.spaces.Discrete):
        found, first = category(int(space.n), int(space.start)), float(space.start)
        return found if found.names else dataclasses.replace(found, low=(first,), high=(first + int(space.n) - 1,))
    if space.shape is None or space.dtype is None or space.dtype.kind not in "biuf":
        raise InputError(
            f"A dataset holds arrays of numbers, and {name} is a {type(space).__name__}. Encode it as such."
        )
    found = array_space(space.shape, space.dtype)
    if isinstance(space, gymnasium.spaces.MultiDiscrete):
        bounds = space.start, space.start + space.nvec - 1
    elif isinstance(space, gymnasium.spaces.MultiBinary):
        bounds = np.zeros(space.shape), np.ones(space.shape)
    elif found.kind == "vector" and isinstance(space, gymnasium.spaces.Box) and space.is_bounded():
        bounds = space.low, space.high
    else:
        return found
    low, high = (tuple(bound.ravel().astype(float).tolist()) for bound in bounds)
    return Space("vector", space.shape, space.dtype.name, low=low, high=high)


def texts_in(observations: Any) -> list[str]:
    """The names of the observations that are text, of a Gymnasium space or a dict of them."""
    leaves = flattened(observations).items()
    return [name for name, leaf in leaves if leaf.dtype is not None and np.dtype(leaf.dtype).kind in "USO"]


def observation_spaces(observations: Any) -> dict[str, Space]:
    """Without those that are text, unless there are no others."""
    leaves, texts = flattened(observations), texts_in(observations)
    return {
        name: leaf_space(name, leaf) for name, leaf in leaves.items() if name not in texts or len(texts) == len(leaves)
    }


def fields_of(observations: gymnasium.Space, actions: gymnasium.Space) -> dict[str, Space]:
    chosen = {name: leaf_space(name, space) for name, space in flattened(actions, ACTION).items()}
    return observation_spaces(observations) | chosen | OUTCOME_FIELDS


def gymnasium_space(space: Space) -> gymnasium.Space:
    if space.kind == "category":
        return gymnasium.spaces.Discrete(len(space.names))
    dtype: Any = np.dtype(space.dtype)
    low: Any
    high: Any
    if space.low:
        low, high = (np.array(bound, dtype).reshape(space.shape) for bound in (space.low, space.high))
    elif dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        low, high = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    return gymnasium.spaces.Box(low, high, space.shape, dtype)
