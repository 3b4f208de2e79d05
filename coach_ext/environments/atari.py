"""Atari games as Mnih et al. (2015) played them."""

from collections.abc import Mapping

import ale_py
import gymnasium
import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.environments.vector import LESSON
from coach_ext.parameters.tasks import ATARI_ID, AtariEnvironmentParameters

_FRAMES_PER_SECOND = 60
#: An episode lasts at most half an hour.
_MOST_FRAMES = 108_000
#: The chance that a frame repeats the action before, by the versions of an id that have sticky actions.
_STICKY_CHANCES = {"0": 0.25, "5": 0.25}
_NO_OP = 0


def make_atari(level: str, parameters: AtariEnvironmentParameters, keywords: Mapping[str, object]) -> gymnasium.Env:
    """Make the game that an id such as "PongNoFrameskip-v4" names. `keywords` override the emulator's settings."""
    parsed_id = ATARI_ID.fullmatch(level)
    assert parsed_id
    if parsed_id["game"].endswith("-ram"):
        raise InputError("ids no longer choose the RAM. Name the game alone, and set observation_type='ram'")
    games = {name.replace("_", ""): name for name in ale_py.roms.get_all_rom_ids()}
    game = games.get(parameters.level_key(level))
    if not game:
        raise InputError(unknown_name("game", parsed_id["game"], games.values()))
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    settings = {
        "obs_type": parameters.observation_type,
        "repeat_action_probability": _STICKY_CHANCES.get(parsed_id["version"], 0.0),
        "max_num_frames_per_episode": _MOST_FRAMES,
        **keywords,
    }
    return _Atari(ale_py.AtariEnv(game, frameskip=1, **settings), parameters)


class _Atari(gymnasium.Wrapper):
    """A game with random starts and skipped frames. Clipped rewards and lost lives count for learning only."""

    def __init__(self, game: ale_py.AtariEnv, parameters: AtariEnvironmentParameters) -> None:
        super().__init__(game)
        self._parameters = parameters
        self._lives = 0
        meanings = game.get_action_meanings()
        self._fire = meanings.index("FIRE") if "FIRE" in meanings else None
        self.metadata = game.metadata | {"render_fps": _FRAMES_PER_SECOND / parameters.frame_skip}

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[np.ndarray, dict[str, object]]:
        """Begin a game, and let a random number of frames pass, so that episodes differ."""
        observation, info = self.env.reset(seed=seed, options=options)
        idle_frames = int(self.np_random.integers(self._parameters.random_initialization_steps + 1))
        opening = [_NO_OP] * idle_frames
        if self._fire is not None:
            opening.append(self._fire)  # Some games wait for FIRE before anything moves.
        for action in opening:
            observation, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                observation, info = self.env.reset()
        self._lives = info["lives"]
        return observation, info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, object]]:
        """Repeat an action for `frame_skip` frames. The reward is the score's, and `info[LESSON]` is the learner's."""
        parameters = self._parameters
        frames = []
        score = 0.0
        for _ in range(parameters.frame_skip):
            frame, reward, terminated, truncated, info = self.env.step(action)
            frames.append(frame)
            score += float(reward)
            if terminated or truncated:
                break

        has_lost_life = info["lives"] < self._lives
        self._lives = info["lives"]
        learners_reward = min(max(score, -1), 1) if parameters.clip_rewards else score
        ends_for_learner = terminated or (has_lost_life and parameters.life_loss_terminates)
        info[LESSON] = (learners_reward, ends_for_learner)

        observation = frames[-1]
        is_picture = observation.ndim > 1
        if is_picture and len(frames) > 1:
            observation = np.maximum(frames[-2], frames[-1])  # Some sprites are drawn in every other frame only.
        return observation, score, terminated, truncated, info
