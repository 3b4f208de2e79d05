"""What all environments declare, and those that are not the town."""

import abc
import re
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, Literal

from coach_ext.core.annotations import Count, Few, PositiveCount
from coach_ext.core.declared import Declared
from coach_ext.core.internal import internal
from coach_ext.data.transitions import OBSERVATION
from coach_ext.filters.observation import (
    ImageObservationSpace,
    ObservationFilter,
    ObservationRescaleToSizeFilter,
    ObservationRGBToYFilter,
    ObservationStackingFilter,
)

ATARI_ID = re.compile(r"(?:ALE/)?(?P<game>.*?)(?:Deterministic|NoFrameskip)?(?:-v(?P<version>[0-9]))?", re.DOTALL)


class EnvironmentParameters(Declared, abc.ABC):
    """The base of all environments' parameters."""

    @property
    def has_servers(self) -> bool:
        """Whether the environment runs on simulator servers, outside this process."""
        return False

    @internal
    def is_at_level(self, level: str) -> bool:
        """Say whether this key of `level_presets` names the present level."""
        return False

    @abc.abstractmethod
    @internal
    def move_to_level(self, level: str) -> bool:
        """Set the level, as -lvl does. Say whether that is another task, in which the preset's targets do not hold."""


class GymEnvironmentParameters(EnvironmentParameters):
    """A Gymnasium environment, such as `GymEnvironmentParameters("CartPole-v1")`.

    Args:
        level: A Gymnasium id, `module:Id-v0`, `module:Class`, `file.py:Class`, or a key of `levels`. `-lvl` sets it.
        levels: Short names for levels, as {name: level}. Write the names in lower case.
        additional_simulator_parameters: Keywords for the environment's constructor.
        max_episode_steps: Episodes are cut short after this many steps. None is the environment's own limit, or 10,000
            for a Gymnasium environment that declares none.
        num_envs: How many copies play side by side in training, so that the network acts on a batch.
        episode_score: An episode's reward in evaluations and tests: the "sum" of its steps' rewards, or the "highest"
            of them, as PushT's papers report. A teacher still learns from each step's.
    """

    #: Whether its episodes are known to end, so that they need no default limit.
    ends_by_itself: ClassVar[bool] = False

    level: str | None = None
    _: KW_ONLY
    levels: dict[str, str] = field(default_factory=dict)
    additional_simulator_parameters: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: PositiveCount | None = None
    num_envs: Few = 1
    episode_score: Literal["sum", "highest"] = "sum"

    @internal
    def full_level_name(self, level: str) -> str:
        """Return the level that a short name stands for.

        Args:
            level: A key of `levels`, in any case. Any other name is returned as it is.
        """
        return self.levels.get(level.lower(), level)

    @internal
    def level_key(self, level: str) -> str:
        """Return a text that is the same for all names of one level.

        Args:
            level: A level's short or full name.
        """
        return self.full_level_name(level)

    @internal
    def default_filters(self) -> dict[str, dict[str, ObservationFilter]]:
        """Return, by observation, the named filters that it passes through if the preset gives it none."""
        return {}

    def is_at_level(self, level: str) -> bool:
        return isinstance(self.level, str) and self.level_key(level) == self.level_key(self.level)

    def move_to_level(self, level: str) -> bool:
        is_other_task = bool(self.level) and not self.is_at_level(level)
        self.level = level
        return is_other_task


class AtariEnvironmentParameters(GymEnvironmentParameters):
    """A game of ale-py. Without filters, the screen is 84x84, grey, and stacked by 4.

    It has the fields of `GymEnvironmentParameters`, and these. `level` is the game's name or any of its ids, such as
    "breakout", "BreakoutDeterministic-v4" or "ALE/Breakout-v5".

    Args:
        observation_type: "rgb" for the screen, or "ram" for the console's memory.
        frame_skip: An action is held for this many frames. The screen is the brighter of the last two, as sprites
            flicker.
        random_initialization_steps: An episode begins with up to this many frames of doing nothing.
        clip_rewards: Whether a teacher learns from clipped rewards. Scores are still the game's own.
        life_loss_terminates: Whether a teacher learns as if a lost life ended the episode. Scores cover all lives.
    """

    ends_by_itself = True

    _: KW_ONLY
    observation_type: Literal["rgb", "ram"] = "rgb"
    frame_skip: PositiveCount = 4
    random_initialization_steps: Count = 30
    clip_rewards: bool = True
    life_loss_terminates: bool = True

    def default_filters(self) -> dict[str, dict[str, ObservationFilter]]:
        chain = {
            "rescaling": ObservationRescaleToSizeFilter(ImageObservationSpace((84, 84, 3))),
            "to_grayscale": ObservationRGBToYFilter(),
            "stacking": ObservationStackingFilter(4),
        }
        return {OBSERVATION: chain} if self.observation_type == "rgb" else {}

    def level_key(self, level: str) -> str:
        """Return the game's name in lower case, without underscores, prefix or version.

        Args:
            level: A key of `levels`, a game's name, or any of its ids.
        """
        id_parts = ATARI_ID.fullmatch(self.full_level_name(level))
        assert id_parts  # The pattern matches any text.
        return id_parts["game"].replace("_", "").lower()


class PettingZooEnvironmentParameters(GymEnvironmentParameters):
    """A PettingZoo environment, whose agents act as one team. The reward is the mean over the agents.

    It has the fields of `GymEnvironmentParameters`. `level` is a module with `parallel_env`, or `module:function`.
    """

    ends_by_itself = True
