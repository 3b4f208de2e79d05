"""What a run shows of itself."""

import abc
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from coach_ext.core.declared import Declared, PositiveCount
from coach_ext.core.steps import RunPhase


@dataclass(frozen=True)
class VideoCandidate:
    """A finished episode as one dump filter sees it. `number` and `best_reward` cover the episodes that reached it."""

    phase: RunPhase
    reward: float
    number: int
    best_reward: float


class VideoDumpFilter(Declared, abc.ABC):
    """An episode is filmed if every filter passes it. A filter sees only what those before it passed."""

    @abc.abstractmethod
    def passes(self, candidate: VideoCandidate) -> bool: ...


class SelectedPhaseOnlyDumpFilter(VideoDumpFilter):
    run_phases: RunPhase | Sequence[RunPhase]

    def passes(self, candidate: VideoCandidate) -> bool:
        return candidate.phase in ([self.run_phases] if isinstance(self.run_phases, RunPhase) else self.run_phases)


class MaxDumpFilter(VideoDumpFilter):
    """Passes an episode whose reward is a new best."""

    def passes(self, candidate: VideoCandidate) -> bool:
        return candidate.reward > candidate.best_reward


class EveryNEpisodesDumpFilter(VideoDumpFilter):
    num_episodes_between_dumps: PositiveCount

    def passes(self, candidate: VideoCandidate) -> bool:
        return candidate.number % self.num_episodes_between_dumps == 0


class VisualizationParameters(Declared):
    _: KW_ONLY
    dump_mp4: bool = False
    dump_gifs: bool = False
    video_dump_filters: Sequence[VideoDumpFilter] = field(
        default_factory=lambda: [SelectedPhaseOnlyDumpFilter(RunPhase.TEST), MaxDumpFilter()]
    )
    tensorboard: bool = False
    print_networks_summary: bool = False
    #: Outside the town: show one copy of the environment in its own window; print each step's action and reward.
    render: bool = False
    verbosity: Literal["low", "high"] = "low"

    @property
    def films(self) -> bool:
        return self.dump_mp4 or self.dump_gifs
