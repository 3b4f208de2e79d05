"""Atari games as Mnih et al. (2015) played them."""

from typing import Any

import ale_py
import gymnasium
import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.environments.vector import LESSON
from coach_ext.parameters.tasks import ATARI_ID, AtariEnvironmentParameters

_MOST_FRAMES = 108_000
#: The chance that a frame repeats the action before, in the versions of an id that have it.
_STICKY = {"0": 0.25, "5": 0.25}


def make_atari(level: str, parameters: AtariEnvironmentParameters, keywords: dict[str, Any]) -> gymnasium.Env:
    found = ATARI_ID.fullmatch(level)
    assert found
    if found["game"].endswith("-ram"):
        raise InputError("ids no longer choose the RAM. Name the game alone, and set observation_type='ram'")
    games = {name.replace("_", ""): name for name in ale_py.roms.get_all_rom_ids()}
    game = games.get(parameters.level_key(level))
    if not game:
        raise InputError(unknown_name("game", found["game"], games.values()))
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    settings = {
        "obs_type": parameters.observation_type,
        "repeat_action_probability": _STICKY.get(found["version"], 0.0),
        "max_num_frames_per_episode": _MOST_FRAMES,
    }
    return _Atari(ale_py.AtariEnv(game, frameskip=1, **settings | keywords), parameters)


class _Atari(gymnasium.Wrapper):
    def __init__(self, game: Any, parameters: AtariEnvironmentParameters) -> None:
        super().__init__(game)
        self._parameters, self._lives, meanings = parameters, 0, game.get_action_meanings()
        self._fire = meanings.index("FIRE") if "FIRE" in meanings else None
        self.metadata = game.metadata | {"render_fps": 60 / parameters.frame_skip}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        waiting = [0] * int(self.np_random.integers(self._parameters.random_initialization_steps + 1))
        # Some games wait for FIRE before anything moves.
        for action in waiting + ([] if self._fire is None else [self._fire]):
            observation, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                observation, info = self.env.reset()
        self._lives = info["lives"]
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        parameters, frames, total = self._parameters, [], 0.0
        for _ in range(parameters.frame_skip):
            frame, reward, terminated, truncated, info = self.env.step(action)
            frames.append(frame)
            total += float(reward)
            if terminated or truncated:
                break
        died, self._lives = info["lives"] < self._lives, info["lives"]
        learnt = min(max(total, -1), 1) if parameters.clip_rewards else total
        info[LESSON] = learnt, terminated or (died and parameters.life_loss_terminates)
        observation = np.maximum(*frames[-2:]) if frame.ndim > 1 and len(frames) > 1 else frame
        return observation, total, terminated, truncated, info
