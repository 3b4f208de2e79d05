"""Natural evolution strategies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from coach_ext.core.declared import Positive, PositiveCount
from coach_ext.core.schedules import Schedule
from coach_ext.parameters import network
from coach_ext.parameters.agent import NetworkAgentParameters


@dataclass(frozen=True)
class EpisodeSummary:
    """What a fitness function is given."""

    reward: float
    #: In steps.
    length: int
    #: A task's `info` of each step. A drive has one, with its totals.
    infos: Sequence[Mapping[str, Any]]

    @property
    def info(self) -> Mapping[str, Any]:
        """The last."""
        return self.infos[-1]


class NESAgentParameters(NetworkAgentParameters):
    """Evolution strategies (Salimans et al., 2017). A training step is a generation, at the network's learning rate."""

    head_kinds = (
        network.PolicyHeadParameters,
        network.QHeadParameters,
        network.SACPolicyHeadParameters,
        network.RegressionHeadParameters,
        network.SpeedHeadParameters,
        network.VHeadParameters,
    )

    _: KW_ONLY
    network_wrappers: dict[str, network.NetworkParameters] = field(
        default_factory=lambda: network.task_network(network.PolicyHeadParameters())
    )
    population_size: PositiveCount = 32
    #: The standard deviation of the noise on each weight. A schedule counts generations.
    sigma: Positive | Schedule = 0.1
    #: Whether each noise is tried with both signs.
    mirrored_sampling: bool = True
    fitness_shaping: Literal["ranked", "standardised"] = "ranked"
    #: Of one episode. None is its reward.
    fitness: Callable[[EpisodeSummary], float] | None = None
    #: All candidates of a generation play the same ones.
    episodes_per_candidate: PositiveCount = 1
    #: Cuts the candidates' episodes short, but not those of evaluation.
    max_episode_steps: PositiveCount | None = None

    def check(self) -> None:
        super().check()
        if self.population_size < 2 or (self.mirrored_sampling and self.population_size % 2):
            raise self.error("population_size", "candidates are compared, in pairs if mirrored. Use an even number.")
        if self.algorithm.num_consecutive_playing_steps.num_steps:
            raise self.algorithm.error("num_consecutive_playing_steps", "only the candidates play. Leave it out.")
        main = self.network_wrappers["main"]
        for name in ("batch_size", "mixed_precision"):
            if getattr(main, name) != getattr(network.NetworkParameters, name):
                raise main.error(name, "evolution trains on no batches. Leave it out.")
