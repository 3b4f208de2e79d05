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

OBSERVATION = "observation"
REWARD = "reward"
TERMINATED = "terminated"
#: An episode whose last frame is not `terminated` was cut short, or its format does not say.
OUTCOME_FIELDS = {
    REWARD: Space("vector", (), "float32", names=(REWARD,)),
    TERMINATED: Space("vector", (), "bool", names=(TERMINATED,)),
}
MOST_CATEGORIES = 2**16
_LONGEST_FIELD_NAME = 80


def category(count: int, start: int = 0) -> Space:
    """Return the space of `count` choices, the first of which is `start`.

    Where names cannot count from 0, or would be too many, the value is kept as a plain number.
    """
    if start or not 0 < count <= MOST_CATEGORIES:
        return Space("vector", (), "int64")
    return Space("category", (), "int64", names=tuple(map(str, range(count))))


def array_space(shape: tuple[int, ...], dtype: np.dtype) -> Space:
    """Return the space of one frame's array. Bytes in rows and columns are a picture. Other numbers keep their type."""
    if dtype.kind not in "biuf":
        raise InputError(f"A dataset holds numbers, and this recording has values of the type {dtype}. Encode them.")
    if dtype == np.uint8 and len(shape) == 2:
        return Space("image", (*shape, 1), "uint8")
    if dtype == np.uint8 and len(shape) == 3:
        return Space("image", tuple(shape), "uint8")
    return Space("vector", shape, dtype.name)


def field_name(key: object) -> str:
    """Return a key as a name that can be part of a file's name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", str(key))[:_LONGEST_FIELD_NAME]


def flattened(value: object, name: str = OBSERVATION) -> dict[str, Any]:
    """Return the leaves of nested dicts and tuples, or of such Gymnasium spaces, under names that can be file names.

    A leaf's name is its path from `name`, with dots, as in "action.0". A key of an observation needs no such prefix.
    """
    if not isinstance(value, Mapping | tuple | gymnasium.spaces.Tuple):
        return {name: value}
    members = value.items() if isinstance(value, Mapping) else enumerate(value)
    leaves: dict[str, object] = {}
    for key, member in members:
        member_leaves = flattened(member, _member_name(name, key))
        clashes = member_leaves.keys() & leaves.keys()
        if clashes:
            raise InputError(f"Two parts of the recording's {name} would both be stored as {min(clashes)}. Rename one.")
        leaves |= member_leaves
    return leaves


def _member_name(parent: str, key: object) -> str:
    word = field_name(key)
    stands_alone = parent == OBSERVATION and isinstance(key, str) and word not in ("", ACTION, *OUTCOME_FIELDS)
    return word if stands_alone else f"{parent}.{word}"


def leaf_space(name: str, space: gymnasium.Space) -> Space:
    """Return our space for a Gymnasium space that is not nested. `name` is for the message if it holds no numbers."""
    if isinstance(space, gymnasium.spaces.Discrete):
        return _discrete_space(int(space.n), int(space.start))
    if space.shape is None or space.dtype is None or space.dtype.kind not in "biuf":
        raise InputError(
            f"A dataset holds arrays of numbers, and {name} is a {type(space).__name__}. Encode it as such."
        )
    unbounded = array_space(space.shape, space.dtype)
    if isinstance(space, gymnasium.spaces.MultiDiscrete):
        low = space.start
        high = space.start + space.nvec - 1
    elif isinstance(space, gymnasium.spaces.MultiBinary):
        low = np.zeros(space.shape)
        high = np.ones(space.shape)
    elif unbounded.kind == "vector" and isinstance(space, gymnasium.spaces.Box) and space.is_bounded():
        low = space.low
        high = space.high
    else:
        return unbounded
    return Space("vector", space.shape, space.dtype.name, low=flat_bounds(low), high=flat_bounds(high))


def _discrete_space(count: int, start: int) -> Space:
    """Return a category, or a plain number with bounds where the choices cannot be one."""
    space = category(count, start)
    if space.names:
        return space
    first = float(start)
    return dataclasses.replace(space, low=(first,), high=(first + count - 1,))


def flat_bounds(bounds: np.ndarray) -> tuple[float, ...]:
    """Return an array of lower or upper bounds in the form that a `Space` keeps."""
    return tuple(bounds.ravel().astype(float).tolist())


def texts_in(observations: object) -> list[str]:
    """Return the names of the observations that are text, in a Gymnasium space or a dict of them."""
    leaves = flattened(observations)
    return [name for name, leaf in leaves.items() if leaf.dtype is not None and np.dtype(leaf.dtype).kind in "USO"]


def observation_spaces(observations: object) -> dict[str, Space]:
    """Return the space of each observation in a Gymnasium space or a dict of them.

    Those that are text are left out. If there are no others, that raises InputError.
    """
    leaves = flattened(observations)
    texts = texts_in(observations)
    if len(texts) < len(leaves):
        leaves = {name: leaf for name, leaf in leaves.items() if name not in texts}
    return {name: leaf_space(name, leaf) for name, leaf in leaves.items()}


def fields_of(observations: gymnasium.Space, actions: gymnasium.Space) -> dict[str, Space]:
    """Return the fields of a dataset that is recorded in an environment with these spaces."""
    action_fields = {name: leaf_space(name, space) for name, space in flattened(actions, ACTION).items()}
    return observation_spaces(observations) | action_fields | OUTCOME_FIELDS


def gymnasium_space(space: Space) -> gymnasium.Space:
    """Return a Discrete for a category, and else a Box. One without bounds gets those of its type."""
    if space.kind == "category":
        return gymnasium.spaces.Discrete(len(space.names))
    dtype: Any = np.dtype(space.dtype)
    if space.low:
        low = np.array(space.low, dtype).reshape(space.shape)
        high = np.array(space.high, dtype).reshape(space.shape)
        return gymnasium.spaces.Box(low, high, space.shape, dtype)
    if dtype.kind in "iu":
        return gymnasium.spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, space.shape, dtype)
    if dtype.kind == "f":
        return gymnasium.spaces.Box(-np.inf, np.inf, space.shape, dtype)
    return gymnasium.spaces.Box(0, 1, space.shape, dtype)
