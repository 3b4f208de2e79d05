"""What a run shows of itself."""

import abc
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from coach_ext.core.annotations import PositiveCount
from coach_ext.core.declared import Declared
from coach_ext.core.internal import internal
from coach_ext.core.schedules import RunPhase


@dataclass(frozen=True)
class VideoCandidate:
    """A finished episode as one dump filter sees it.

    Args:
        phase: The phase in which it was played.
        reward: Its total reward.
        number: Its place among the episodes that have reached this filter, from 1.
        best_reward: The highest reward of the earlier episodes that reached this filter.
    """

    phase: RunPhase
    reward: float
    number: int
    best_reward: float


class VideoDumpFilter(Declared, abc.ABC):
    """An episode is saved as video if every filter passes it. A filter sees only what those before it passed."""

    @abc.abstractmethod
    @internal
    def lets_through(self, candidate: VideoCandidate) -> bool:
        """Say whether the episode may be saved as video.

        Args:
            candidate: The finished episode, with its `phase`, `reward`, `number` and the `best_reward` before it.
        """


class SelectedPhaseOnlyDumpFilter(VideoDumpFilter):
    """Lets only the episodes of certain phases be saved as video.

    Args:
        run_phases: A `RunPhase`, or a list of them. `RunPhase.TEST` is evaluation.
    """

    run_phases: RunPhase | Sequence[RunPhase]

    def lets_through(self, candidate: VideoCandidate) -> bool:
        """Say whether the episode was played in one of `run_phases`.

        Args:
            candidate: The finished episode, with its `phase`, `reward`, `number` and the `best_reward` before it.
        """
        phases = [self.run_phases] if isinstance(self.run_phases, RunPhase) else self.run_phases
        return candidate.phase in phases


class MaxDumpFilter(VideoDumpFilter):
    """Lets an episode be saved as video if its reward is a new best among those that reach this filter."""

    def lets_through(self, candidate: VideoCandidate) -> bool:
        """Say whether the episode's reward is a new best.

        Args:
            candidate: The finished episode, with its `phase`, `reward`, `number` and the `best_reward` before it.
        """
        return candidate.reward > candidate.best_reward


class EveryNEpisodesDumpFilter(VideoDumpFilter):
    """Lets every nth episode that reaches this filter be saved as video.

    Args:
        num_episodes_between_dumps: That n. With 10, the 10th episode passes, then the 20th, and so on.
    """

    num_episodes_between_dumps: PositiveCount

    def lets_through(self, candidate: VideoCandidate) -> bool:
        """Say whether the episode's number is a multiple of `num_episodes_between_dumps`.

        Args:
            candidate: The finished episode, with its `phase`, `reward`, `number` and the `best_reward` before it.
        """
        return candidate.number % self.num_episodes_between_dumps == 0


class VisualizationParameters(Declared):
    """What a run shows and saves of itself, beside its curve and its checkpoints.

    Args:
        dump_mp4: Whether episodes are saved as MP4 video, in the run's `videos` folder. `-dm` sets it.
        dump_gifs: Whether episodes are saved as GIFs, in the run's `gifs` folder. `-dg` sets it.
        video_dump_filters: An episode is saved if every filter passes it, and each sees only what those before it
            passed. The default passes an evaluation's episode whose reward is a new best.
        tensorboard: Whether TensorBoard logs are written. `-tb` sets it.
        print_networks_summary: Whether a summary of the network is printed.
        render: Whether one copy of a Gymnasium or PettingZoo environment is shown in its own window. `-r` sets it.
        verbosity: For such a task, "high" prints each step's action and reward, and "low" does not. `-v` sets it.
        wandb: Whether the settings, the curve and the results are logged to Weights & Biases. It needs the `wandb`
            extra. `--wandb` sets it.
    """

    _: KW_ONLY
    dump_mp4: bool = False
    dump_gifs: bool = False
    video_dump_filters: Sequence[VideoDumpFilter] = field(
        default_factory=lambda: [SelectedPhaseOnlyDumpFilter(RunPhase.TEST), MaxDumpFilter()]
    )
    tensorboard: bool = False
    print_networks_summary: bool = False
    render: bool = False
    verbosity: Literal["low", "high"] = "low"
    wandb: bool = False

    @property
    def films(self) -> bool:
        """Whether any episode is saved as video."""
        return self.dump_mp4 or self.dump_gifs
