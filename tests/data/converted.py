"""Reads what a test has converted into the folder `out`, and follows the command that a refusal prints."""

import shlex
from pathlib import Path

import numpy as np

from coach_ext.data.dataset import Store
from tests.support import coach, refusal


def stored() -> Store:
    return Store(Path("out"))


def column(name: str) -> np.ndarray:
    return np.asarray(stored().column(name))


def lengths() -> list[int]:
    return [episode.frames for episode in stored().manifest.episodes]


def terminal_frames() -> list[int]:
    return np.flatnonzero(column("terminated")).tolist()


def follow_advice(source: object) -> str:
    """Require that a conversion is refused, run the command that it prints, and return that command's last word."""
    command = refusal("convert", source, "-o", "out").splitlines()[-1]
    words = shlex.split(command)
    coach(*words[1:])
    return words[-1]
