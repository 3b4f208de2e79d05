"""A window in which a person plays, and the recording of what they do."""

import contextlib
import enum
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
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

# The window's layout, in pixels.
_WINDOW_WIDTH = 960
_TALLEST_PICTURE = 640
_BAR_HEIGHT = 30
_FONT_SIZE = 24
_TEXT_LEFT = 10
_TEXT_TOP_IN_BAR = 7

_IDLE_FRAMES_PER_SECOND = 30
#: The rate of an environment that does not state its own.
_USUAL_FRAMES_PER_SECOND = 30
_COMMON_HELP = "Enter keeps the episode and begins the next. Backspace discards it. Escape keeps it and ends."

#: The letters that the arrows also stand for.
_ARROWS = {"left": "a", "right": "d", "up": "w", "down": "s"}
#: Other codes are those of the key's character. The arrows have SDL 1's, which older environments still give.
_KEY_CODES = {32: "space", 273: "up", 274: "down", 275: "right", 276: "left"}
#: For each element of a continuous action in turn: the keys of its low and its high end.
_AXIS_KEYS = (("left", "right"), ("down", "up"), ("a", "d"), ("s", "w"), ("q", "e"), ("z", "x"), ("j", "l"), ("k", "i"))
#: The keys of elements that rest at their low end, such as pedals.
_PEDAL_KEYS = ("up", "down", "space")
_NO_KEY = ""
_DIGIT_KEYS = 10


class Played(NamedTuple):
    """One step: what the player saw and did, by field."""

    frame: Mapping[str, Any]
    ends_episode: bool


class ManualControl(Protocol):
    """An environment that a person plays. Keys are named as pygame names them: "left", "space", "a", "1"."""

    #: The fields of the dataset that is recorded.
    fields: dict[str, Space]
    #: What the dataset's manifest says of its source.
    source: dict[str, Any]
    #: Tells the player which keys to use.
    help: str
    frames_per_second: float
    #: Whether it waits for a key before each step, as a board game does.
    takes_turns: bool

    def begin(self, episode_number: int) -> None:
        """Begin an episode."""

    def picture(self) -> np.ndarray:
        """Return what the player is shown, as RGB of (height, width, 3)."""

    def step(self, keys: Collection[str]) -> Played | None:
        """Take one step with these keys down. Return it, or None if the episode was lost with its server."""

    def close(self) -> None:
        """Release the environment."""


class _Ending(enum.Enum):
    """The ways to end an episode, each with its key. If several are struck at once, the last of them counts."""

    KEEP = "return"
    DISCARD = "backspace"
    QUIT = "escape"


class _DiscardedError(Exception):
    """Leaves a block of `DatasetWriter.part`, so that what was written in it is dropped."""


class Window:
    """A window that shows pictures over a status bar, and reads the keyboard. `command` is named in messages."""

    def __init__(self, title: str, command: str = "--play") -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        import pygame

        self._pygame = pygame
        self._title = title
        try:
            pygame.display.init()
            if pygame.display.get_driver() in ("offscreen", "dummy"):
                raise pygame.error("there is no display")
        except pygame.error as error:
            raise InputError(
                f"{command} cannot open a window ({error}). Run it on a desktop, or over `ssh -X`."
            ) from None
        pygame.font.init()
        self._font = pygame.font.Font(None, _FONT_SIZE)
        self._clock = pygame.time.Clock()
        #: It is opened for the first picture, which decides its height.
        self._screen: pygame.Surface | None = None
        self._held: set[str] = set()

    def show(self, picture: np.ndarray, status: str, frames_per_second: float) -> None:
        """Show an RGB picture and a line of text, and return when the next frame is due."""
        pygame = self._pygame
        height, width, _ = picture.shape
        scale = min(_WINDOW_WIDTH / width, _TALLEST_PICTURE / height)
        shown_width = round(width * scale)
        shown_height = round(height * scale)
        if not self._screen:
            pygame.display.set_caption(self._title)
            self._screen = pygame.display.set_mode((_WINDOW_WIDTH, shown_height + _BAR_HEIGHT))
        self._screen.fill("black")

        surface = pygame.surfarray.make_surface(picture.swapaxes(0, 1))  # pygame's arrays have x first.
        surface = pygame.transform.smoothscale(surface, (shown_width, shown_height))
        self._screen.blit(surface, ((_WINDOW_WIDTH - shown_width) // 2, 0))

        text = self._font.render(status, True, "white")
        bar_top = self._screen.get_height() - _BAR_HEIGHT
        self._screen.blit(text, (_TEXT_LEFT, bar_top + _TEXT_TOP_IN_BAR))
        pygame.display.flip()
        self._clock.tick(frames_per_second)

    def keys(self) -> tuple[set[str], set[str]]:
        """Return the keys that are held, and those that went down since the last call.

        Closing the window counts as Escape.
        """
        pygame = self._pygame
        struck = set()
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
    """Show one episode, and yield the keys of each of its steps, or the ending that the player asks for.

    It waits for a fresh key first, so that no idle start is recorded.
    """
    steps = 0
    while True:
        waits_for_key = not steps or control.takes_turns
        progress = f"Recording: {steps:,} frames" if steps else "Press a key to start"
        status = f"{progress}. {kept_frames:,} are kept.   Enter: next   Backspace: discard   Esc: end"
        rate = _IDLE_FRAMES_PER_SECOND if waits_for_key else control.frames_per_second
        window.show(control.picture(), status, rate)
        held, struck = window.keys()
        for ending in reversed(_Ending):
            if ending.value in struck:
                yield ending
        if struck or not waits_for_key:
            steps += 1
            yield struck if control.takes_turns else held | struck


def _play_episode(window: Window, control: ManualControl, writer: DatasetWriter, name: str) -> _Ending:
    """Record one episode, and return how it ended. One that is discarded, lost or empty leaves nothing behind."""
    ending = _Ending.KEEP
    steps = 0
    with contextlib.suppress(_DiscardedError), writer.part(name):
        writer.begin_episode(name)
        for keys_or_ending in _inputs(window, control, writer.frames):
            if isinstance(keys_or_ending, _Ending):
                ending = keys_or_ending
                break
            played = control.step(keys_or_ending)
            if played is None:
                ending = _Ending.DISCARD
                break
            batch_of_one = {
                field: np.reshape(played.frame[field], (1, *space.shape)) for field, space in control.fields.items()
            }
            writer.append(batch_of_one)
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
        recorded_numbers = [int(name.rpartition(" ")[2]) for name in writer.manifest.parts]
        number = max(recorded_numbers, default=-1) + 1
        while True:
            control.begin(number)
            ending = _play_episode(window, control, writer, f"episode {number}")
            writer.commit()
            number += 1
            if ending is _Ending.QUIT:
                break
    return writer.manifest


class _Controls(NamedTuple):
    """How the keyboard gives an environment's actions."""

    #: Gives the action for the keys that are down and the action before, which is None at an episode's start.
    choose: Callable[[Collection[str], Any], object]
    help: str


def _key_name(key: str | int) -> str:
    """Return pygame's name for a key that an environment gives as a character or as its code."""
    if isinstance(key, int):
        return _KEY_CODES.get(key) or chr(key % 2**16)
    return "space" if key == " " else key


def _declared_controls(table: Mapping[Iterable[str | int], object]) -> _Controls:
    """Return the controls of an environment's `get_keys_to_action`, which has an action for each set of keys."""
    actions = {frozenset(map(_key_name, keys)): action for keys, action in table.items()}
    idle_action = actions.get(frozenset(), 0)
    used_keys = set().union(*actions)

    def choose(keys: Collection[str], last: object) -> object:
        letters_of_arrows = [_ARROWS[key] for key in keys if key in _ARROWS]
        held = {*keys, *letters_of_arrows} & used_keys
        return actions.get(frozenset(held), idle_action)

    return _Controls(choose, f"The keys are the environment's own: {', '.join(sorted(used_keys))}.")


def _discrete_controls(space: gymnasium.spaces.Discrete) -> _Controls:
    """Return controls with a digit for each action. Up to three actions also answer to the left and right arrows."""
    count = int(space.n)
    if count > _DIGIT_KEYS:
        raise InputError(f"The environment has {count} actions and names no keys for them; the digits reach 10.")
    choices = {str(index): index for index in range(count)}
    has_arrows = count <= 3
    if has_arrows:
        choices |= {"left": 0, "right": count - 1}

    def choose(keys: Collection[str], last: int | None) -> object:
        for key in sorted(keys):
            if key in choices:
                return space.start + choices[key]
        # Without a key, one of two actions goes on, and of three the middle one is taken.
        if count == 2 and last is not None:
            return last
        return space.start + (1 if count == 3 else 0)

    arrows = ", or the left and right arrows" if has_arrows else ""
    return _Controls(choose, f"Choose the action with the digits 0 to {count - 1}{arrows}.")


def _key_pairs(space: gymnasium.spaces.Box) -> list[tuple[str, str]]:
    """Return the keys of each element's low and high end. A pedal has only the second, and keys may run out."""
    axis_keys = iter(_AXIS_KEYS)
    pedal_keys = iter(_PEDAL_KEYS)
    pairs = []
    for low in space.low.ravel():
        if low < 0:
            pairs.append(next(axis_keys, (_NO_KEY, _NO_KEY)))
        else:
            pairs.append((_NO_KEY, next(pedal_keys, _NO_KEY)))
    return pairs


def _box_controls(space: gymnasium.spaces.Box) -> _Controls:
    """Return controls in which a key puts an element at one of its bounds. Otherwise it rests as near 0 as it can."""
    pairs = _key_pairs(space)
    used_keys = [key for pair in pairs for key in pair if key != _NO_KEY]
    has_run_out = any(high_key == _NO_KEY for _, high_key in pairs)
    uses_key_twice = len(set(used_keys)) < len(used_keys)
    if not space.is_bounded() or has_run_out or uses_key_twice:
        raise InputError(f"There are not keys enough for the actions {space}. Record a policy instead.")

    def choose(keys: Collection[str], last: object) -> np.ndarray:
        signs = [int(high_key in keys) - int(low_key in keys) for low_key, high_key in pairs]
        directions = np.reshape(signs, space.shape)
        resting = np.clip(0, space.low, space.high)
        return np.select([directions > 0, directions < 0], [space.high, space.low], resting).astype(space.dtype)

    labels = [high_key if low_key == _NO_KEY else f"{low_key}/{high_key}" for low_key, high_key in pairs]
    return _Controls(choose, f"The keys of each action in turn: {', '.join(labels)}.")


def _controls(environment: gymnasium.Env) -> _Controls:
    space = environment.action_space
    if environment.has_wrapper_attr("get_keys_to_action"):
        return _declared_controls(environment.get_wrapper_attr("get_keys_to_action")())
    if isinstance(space, gymnasium.spaces.Discrete):
        return _discrete_controls(space)
    if isinstance(space, gymnasium.spaces.Box):
        return _box_controls(space)
    raise InputError(f"A keyboard cannot give the actions {space}. Record a policy instead.")


class GymManualControl:
    """Implements `ManualControl` for a Gymnasium environment."""

    def __init__(self, parameters: GymEnvironmentParameters, seed: int) -> None:
        environment = make_level(parameters, "rgb_array")
        self._environment = environment
        self._seed = seed
        self._choose, self.help = _controls(environment)
        self.fields = transitions.fields_of(environment.observation_space, environment.action_space)
        self.source = {"simulator": level_name(parameters), "driver": "a person", "seed": seed}
        self.frames_per_second = float(environment.metadata.get("render_fps") or _USUAL_FRAMES_PER_SECOND)
        self.takes_turns = isinstance(environment.observation_space, gymnasium.spaces.Discrete | gymnasium.spaces.Tuple)
        self._observation: object = None
        self._action: object = None

    def begin(self, episode_number: int) -> None:
        seed = int(np.random.SeedSequence([self._seed, episode_number]).generate_state(1)[0])
        self._observation = self._environment.reset(seed=seed)[0]
        self._action = None

    def picture(self) -> np.ndarray:
        return np.asarray(self._environment.render())

    def step(self, keys: Collection[str]) -> Played:
        self._action = self._choose(keys, self._action)
        # These are copies, since the step may change the observation's arrays in place.
        seen = {name: np.array(value) for name, value in transitions.flattened(self._observation).items()}
        self._observation, reward, terminated, truncated, _ = self._environment.step(self._action)
        outcome = {ACTION: self._action, transitions.REWARD: reward, transitions.TERMINATED: terminated}
        return Played(seen | outcome, ends_episode=terminated or truncated)

    def close(self) -> None:
        self._environment.close()
