"""A Gymnasium environment under the keyboard."""

from collections.abc import Callable, Collection
from typing import Any

import gymnasium
import numpy as np

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.data import transitions
from coach_ext.environments.keyboard import Played
from coach_ext.environments.levels import level_name, make_level
from coach_ext.parameters.tasks import GymEnvironmentParameters

_ARROWS = {"left": "a", "right": "d", "up": "w", "down": "s"}
#: Other codes are those of the key's character. The arrows have SDL 1's, which older environments still give.
_KEY_CODES = {32: "space", 273: "up", 274: "down", 275: "right", 276: "left"}
#: For each element of a continuous action in turn: the keys of its low and its high end.
_AXIS_KEYS = (("left", "right"), ("down", "up"), ("a", "d"), ("s", "w"), ("q", "e"), ("z", "x"), ("j", "l"), ("k", "i"))
#: For elements that rest at their low end, such as pedals.
_PEDAL_KEYS = ("up", "down", "space")
_Controls = tuple[Callable[[Collection[str], Any], Any], str]


def _own_controls(table: dict[Any, Any]) -> _Controls:
    """From an environment's `get_keys_to_action`, whose keys are letters or their codes."""

    def named(key: str | int) -> str:
        return _KEY_CODES.get(key) or chr(key % 2**16) if isinstance(key, int) else "space" if key == " " else key

    actions = {frozenset(map(named, keys)): action for keys, action in table.items()}
    used = set().union(*actions)

    def choose(keys: Collection[str], last: Any) -> Any:
        held = {*keys, *(_ARROWS[key] for key in keys if key in _ARROWS)} & used
        return actions.get(frozenset(held), actions.get(frozenset(), 0))

    return choose, f"The keys are the environment's own: {', '.join(sorted(used))}."


def _discrete_controls(space: gymnasium.spaces.Discrete) -> _Controls:
    count = int(space.n)
    if count > 10:
        raise InputError(f"The environment has {count} actions and names no keys for them; the digits reach 10.")
    choices = {str(index): index for index in range(count)} | ({"left": 0, "right": count - 1} if count <= 3 else {})

    def choose(keys: Collection[str], last: Any) -> Any:
        idle = {2: 0 if last is None else last - space.start, 3: 1}.get(count, 0)
        return space.start + next((choices[key] for key in sorted(keys) if key in choices), idle)

    arrows = ", or the left and right arrows" * (count <= 3)
    return choose, f"Choose the action with the digits 0 to {count - 1}{arrows}."


def _box_controls(space: gymnasium.spaces.Box) -> _Controls:
    axes, pedals = iter(_AXIS_KEYS), iter(_PEDAL_KEYS)
    pairs = [next(axes, None) if low < 0 else ("", next(pedals, "")) for low in space.low.ravel()]
    names = [key for pair in pairs if pair for key in pair if key]
    if not space.is_bounded() or not all(pair and pair[1] for pair in pairs) or len(set(names)) < len(names):
        raise InputError(f"There are not keys enough for the actions {space}. Record a policy instead.")

    def choose(keys: Collection[str], last: Any) -> Any:
        ways = np.reshape([(pair[1] in keys) - (pair[0] in keys) for pair in pairs if pair], space.shape)
        resting = np.clip(0, space.low, space.high)
        return np.select([ways > 0, ways < 0], [space.high, space.low], resting).astype(space.dtype)

    return (
        choose,
        f"The keys of each action in turn: {', '.join('/'.join(filter(None, pair or ())) for pair in pairs)}.",
    )


def _controls(environment: gymnasium.Env) -> _Controls:
    space = environment.action_space
    if environment.has_wrapper_attr("get_keys_to_action"):
        return _own_controls(environment.get_wrapper_attr("get_keys_to_action")())
    if isinstance(space, gymnasium.spaces.Discrete):
        return _discrete_controls(space)
    if isinstance(space, gymnasium.spaces.Box):
        return _box_controls(space)
    raise InputError(f"A keyboard cannot give the actions {space}. Record a policy instead.")


class GymGame:
    """Implements `Game`."""

    def __init__(self, parameters: GymEnvironmentParameters, seed: int) -> None:
        self._environment = environment = make_level(parameters, "rgb_array")
        name, self._seed = level_name(parameters), seed
        self._choose, self.help = _controls(environment)
        self.fields = transitions.fields_of(environment.observation_space, environment.action_space)
        self.source = {"simulator": name, "driver": "a person", "seed": seed}
        self.frames_per_second = float(environment.metadata.get("render_fps") or 30)
        self.takes_turns = isinstance(environment.observation_space, gymnasium.spaces.Discrete | gymnasium.spaces.Tuple)
        self._observation: Any = None
        self._action: Any = None

    def begin(self, episode_number: int) -> None:
        seed = int(np.random.SeedSequence([self._seed, episode_number]).generate_state(1)[0])
        self._observation, self._action = self._environment.reset(seed=seed)[0], None

    def picture(self) -> np.ndarray:
        return np.asarray(self._environment.render())

    def step(self, keys: Collection[str]) -> Played:
        self._action = self._choose(keys, self._action)
        frame = {name: np.array(value) for name, value in transitions.flattened(self._observation).items()}
        self._observation, reward, terminated, truncated, _ = self._environment.step(self._action)
        outcome = {ACTION: self._action, transitions.REWARD: reward, transitions.TERMINATED: terminated}
        return Played(frame | outcome, terminated or truncated)

    def close(self) -> None:
        self._environment.close()
