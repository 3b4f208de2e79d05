"""Environments that are not the town."""

import re
from dataclasses import KW_ONLY, field
from typing import Any, Literal

from coach_ext.core.declared import Count, Declared, PositiveCount

ATARI_ID = re.compile(r"(?:ALE/)?(?P<game>.*?)(?:Deterministic|NoFrameskip)?(?:-v(?P<version>[0-9]))?", re.DOTALL)


class GymEnvironmentParameters(Declared):
    #: A Gymnasium id, `module:Class`, `file.py:Class`, or a key of `levels`. `-lvl` sets it.
    level: str | None = None
    _: KW_ONLY
    #: Short names for levels.
    levels: dict[str, str] = field(default_factory=dict)
    #: Keywords for the environment's constructor.
    additional_simulator_parameters: dict[str, Any] = field(default_factory=dict)
    #: Episodes are cut short here, in place of the environment's own limit.
    max_episode_steps: PositiveCount | None = None
    #: How many copies play side by side in training, so that the network acts on a batch.
    num_envs: PositiveCount = 1

    def full_name(self, level: str) -> str:
        return self.levels.get(level.lower(), level)

    def key_of(self, level: str) -> str:
        """The same for all names of one level."""
        return self.full_name(level)


class AtariEnvironmentParameters(GymEnvironmentParameters):
    """A game of ale-py, by its name or any of its old ids. Without filters, the screen is 84x84, grey, stacked by 4."""

    _: KW_ONLY
    observation_type: Literal["rgb", "ram"] = "rgb"
    #: An action is held for this many frames. The screen is the brighter of the last two, as sprites flicker.
    frame_skip: PositiveCount = 4
    #: An episode begins with up to this many frames of doing nothing.
    random_initialization_steps: Count = 30
    #: These two change only what a teacher learns from. Scores are the game's own, over all lives.
    clip_rewards: bool = True
    life_loss_terminates: bool = True

    def key_of(self, level: str) -> str:
        found = ATARI_ID.fullmatch(self.full_name(level))
        assert found
        return found["game"].replace("_", "").lower()


class PettingZooEnvironmentParameters(GymEnvironmentParameters):
    """`level` is a module with `parallel_env`, or `module:function`. The reward is the mean over the agents."""
