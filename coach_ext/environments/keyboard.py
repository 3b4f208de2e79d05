"""A window in which a person plays, and the recording of what they do."""

import contextlib
import enum
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data.manifest import Manifest
from coach_ext.data.writer import DatasetWriter, writing_dataset

_WINDOW_WIDTH, _TALLEST_PICTURE, _BAR_HEIGHT = 960, 640, 30
_IDLE_FRAMES_PER_SECOND = 30
_COMMON_HELP = "Enter keeps the episode and begins the next. Backspace discards it. Escape keeps it and ends."


class Played(NamedTuple):
    """One step: what the player saw and did, by field."""

    frame: Mapping[str, Any]
    ends_episode: bool


class Game(Protocol):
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
    def __init__(self, title: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        import pygame

        self._pygame, self._title = pygame, title
        try:
            pygame.display.init()
            if pygame.display.get_driver() in ("offscreen", "dummy"):
                raise pygame.error("there is no display")
        except pygame.error as error:
            raise InputError(f"--play cannot open a window ({error}). Run it on a desktop, or over `ssh -X`.") from None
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


def _inputs(window: Window, game: Game, kept_frames: int) -> Iterator[set[str] | _Ending]:
    """The keys of each step of one episode. It waits for a fresh key first, so that no idle start is recorded."""
    steps = 0
    while True:
        waits = not steps or game.takes_turns
        status = f"Recording: {steps:,} frames" if steps else "Press a key to start"
        rate = _IDLE_FRAMES_PER_SECOND if waits else game.frames_per_second
        window.show(
            game.picture(), f"{status}. {kept_frames:,} are kept.   Enter: next   Backspace: discard   Esc: end", rate
        )
        held, struck = window.keys()
        yield from (ending for ending in reversed(_Ending) if ending.value in struck)
        if struck or not waits:
            steps += 1
            yield struck if game.takes_turns else held | struck


def _play_episode(window: Window, game: Game, writer: DatasetWriter, name: str) -> _Ending:
    ending, steps = _Ending.KEEP, 0
    with contextlib.suppress(_DiscardedError), writer.part(name):
        writer.begin_episode(name)
        for keys in _inputs(window, game, writer.frames):
            played = None if isinstance(keys, _Ending) else game.step(keys)
            if not played:
                ending = keys if isinstance(keys, _Ending) else _Ending.DISCARD
                break
            writer.append(
                {field: np.reshape(played.frame[field], (1, *space.shape)) for field, space in game.fields.items()}
            )
            steps += 1
            if played.ends_episode:
                break
        if ending is _Ending.DISCARD or not steps:
            raise _DiscardedError
    return ending


def record_play(window: Window, game: Game, folder: Path) -> Manifest:
    """Add episodes to the dataset until the player ends. Ctrl-C loses the one in progress only."""
    console.say(f"{game.help}\n{_COMMON_HELP}")
    with writing_dataset(folder, game.fields, game.source) as writer, contextlib.suppress(KeyboardInterrupt):
        number = max((int(name.rpartition(" ")[2]) + 1 for name in writer.manifest.parts), default=0)
        while True:
            game.begin(number)
            ending = _play_episode(window, game, writer, f"episode {number}")
            writer.commit()
            number += 1
            if ending is _Ending.QUIT:
                break
    return writer.manifest
