"""A window in which a person plays, and the recording of what they do."""

import contextlib
import enum
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data import transitions
from coach_ext.data.manifest import Manifest
from coach_ext.data.writer import DatasetWriter, writing_dataset
from coach_ext.environments.levels import level_name, make_level
from coach_ext.parameters.tasks import GymEnvironmentParameters

_WINDOW_WIDTH, _TALLEST_PICTURE, _BAR_HEIGHT = 960, 640, 30
_IDLE_FRAMES_PER_SECOND = 30
_COMMON_HELP = "Enter keeps the episode and begins the next. Backspace discards it. Escape keeps it and ends."
_ARROWS = {"left": "a", "right": "d", "up": "w", "down": "s"}
#: Other codes are those of the key's character. The arrows have SDL 1's, which older environments still give.
_KEY_CODES = {32: "space", 273: "up", 274: "down", 275: "right", 276: "left"}
#: For each element of a continuous action in turn: the keys of its low and its high end.
_AXIS_KEYS = (("left", "right"), ("down", "up"), ("a", "d"), ("s", "w"), ("q", "e"), ("z", "x"), ("j", "l"), ("k", "i"))
#: For elements that rest at their low end, such as pedals.
_PEDAL_KEYS = ("up", "down", "space")
_Controls = tuple[Callable[[Collection[str], Any], Any], str]


class Played(NamedTuple):
    """One step: what the player saw and did, by field."""

    frame: Mapping[str, Any]
    ends_episode: bool


class ManualControl(Protocol):
    """Keys are named as pygame names them: "left", "space", "a", "1"."""

    fields: dict[str, Space]
    #: What the dataset's manifest says of it.
    source: dict[str, Any]
    help: str
    frames_per_second: float
    #: Whether it waits for a key before each step, as a board game does.
    takes_turns: bool

    def begin(self, episode_number: int) -> None: ...

    def picture(self) -> np.ndarray: ...

    def step(self, keys: Collection[str]) -> Played | None:
        """None if the episode was lost with its server."""


class _Ending(enum.Enum):
    KEEP = "return"
    DISCARD = "backspace"
    QUIT = "escape"


class _DiscardedError(Exception):
    """Unwinds the writer's part."""


class Window:
    def __init__(self, title: str, command: str = "--play") -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        import pygame

        self._pygame, self._title = pygame, title
        try:
            pygame.display.init()
            if pygame.display.get_driver() in ("offscreen", "dummy"):
                raise pygame.error("there is no display")
        except pygame.error as error:
            raise InputError(
                f"{command} cannot open a window ({error}). Run it on a desktop, or over `ssh -X`."
            ) from None
        pygame.font.init()
        self._font, self._clock = pygame.font.Font(None, 24), pygame.time.Clock()
        self._screen: Any = None
        self._held: set[str] = set()

    def show(self, picture: np.ndarray, status: str, frames_per_second: float) -> None:
        """Returns when the next frame is due."""
        pygame, (height, width, _) = self._pygame, picture.shape
        scale = min(_WINDOW_WIDTH / width, _TALLEST_PICTURE / height)
        size = (round(width * scale), round(height * scale))
        if not self._screen:
            pygame.display.set_caption(self._title)
            self._screen = pygame.display.set_mode((_WINDOW_WIDTH, size[1] + _BAR_HEIGHT))
        self._screen.fill("black")
        surface = pygame.transform.smoothscale(pygame.surfarray.make_surface(picture.swapaxes(0, 1)), size)
        self._screen.blit(surface, ((_WINDOW_WIDTH - size[0]) // 2, 0))
        self._screen.blit(self._font.render(status, True, "white"), (10, self._screen.get_height() - _BAR_HEIGHT + 7))
        pygame.display.flip()
        self._clock.tick(frames_per_second)

    def keys(self) -> tuple[set[str], set[str]]:
        """Those that are held, and those that went down since the last call. Closing the window counts as Escape."""
        pygame, struck = self._pygame, set()
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                struck.add(_Ending.QUIT.value)
            elif event.type == pygame.KEYDOWN:
                struck.add(pygame.key.name(event.key))
                self._held.add(pygame.key.name(event.key))
            elif event.type == pygame.KEYUP:
                self._held.discard(pygame.key.name(event.key))
        return set(self._held), struck

    def close(self) -> None:
        self._pygame.quit()


def _inputs(window: Window, control: ManualControl, kept_frames: int) -> Iterator[set[str] | _Ending]:
    """The keys of each step of one episode. It waits for a fresh key first, so that no idle start is recorded."""
    steps = 0
    while True:
        waits = not steps or control.takes_turns
        status = f"Recording: {steps:,} frames" if steps else "Press a key to start"
        rate = _IDLE_FRAMES_PER_SECOND if waits else control.frames_per_second
        window.show(
            control.picture(),
            f"{status}. {kept_frames:,} are kept.   Enter: next   Backspace: discard   Esc: end",
            rate,
        )
        held, struck = window.keys()
        yield from (ending for ending in reversed(_Ending) if ending.value in struck)
        if struck or not waits:
            steps += 1
            yield struck if control.takes_turns else held | struck


def _play_episode(window: Window, control: ManualControl, writer: DatasetWriter, name: str) -> _Ending:
    ending, steps = _Ending.KEEP, 0
    with contextlib.suppress(_DiscardedError), writer.part(name):
        writer.begin_episode(name)
        for keys in _inputs(window, control, writer.frames):
            played = None if isinstance(keys, _Ending) else control.step(keys)
            if not played:
                ending = keys if isinstance(keys, _Ending) else _Ending.DISCARD
                break
            writer.append(
                {field: np.reshape(played.frame[field], (1, *space.shape)) for field, space in control.fields.items()}
            )
            steps += 1
            if played.ends_episode:
                break
        if ending is _Ending.DISCARD or not steps:
            raise _DiscardedError
    return ending


def record_play(window: Window, control: ManualControl, folder: Path) -> Manifest:
    """Add episodes to the dataset until the player ends. Ctrl-C loses the one in progress only."""
    console.say(f"{control.help}\n{_COMMON_HELP}")
    with writing_dataset(folder, control.fields, control.source) as writer, contextlib.suppress(KeyboardInterrupt):
        number = max((int(name.rpartition(" ")[2]) + 1 for name in writer.manifest.parts), default=0)
        while True:
            control.begin(number)
            ending = _play_episode(window, control, writer, f"episode {number}")
            writer.commit()
            number += 1
            if ending is _Ending.QUIT:
                break
    return writer.manifest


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

    arrows = ", or the left and right arrows" if count <= 3 else ""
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


class GymManualControl:
    """Implements `ManualControl`."""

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
