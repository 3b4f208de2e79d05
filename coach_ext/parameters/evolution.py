"""Natural evolution strategies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from coach_ext.core.annotations import Few, Positive, PositiveCount, Size
from coach_ext.core.schedules import Schedule
from coach_ext.networks.heads.policy import PolicyHeadParameters
from coach_ext.networks.parameters import NetworkParameters, task_network
from coach_ext.parameters.agent import NetworkAgentParameters


@dataclass(frozen=True)
class EpisodeSummary:
    """A finished episode, as a fitness function is given it.

    Args:
        reward: The episode's total reward.
        length: Its length, in steps.
        infos: A task's `info` of each step. A drive has one, with its totals, such as "progress_m" and "completion".
    """

    reward: float
    length: int
    infos: Sequence[Mapping[str, Any]]

    @property
    def info(self) -> Mapping[str, Any]:
        """The last of `infos`."""
        return self.infos[-1]


class NESAgentParameters(NetworkAgentParameters):
    """Evolution strategies (Salimans et al., 2017). A training step is a generation, at the network's learning rate.

    It has the fields of `NetworkAgentParameters`, and these.

    Args:
        network_wrappers: The network, under "main", with any heads. Leave out its `batch_size` and `mixed_precision`.
        population_size: The candidates in a generation: at least 2, and an even number if sampling is mirrored.
        sigma: The standard deviation of the noise on each weight. A schedule counts generations.
        mirrored_sampling: Whether each noise is tried with both signs.
        fitness_shaping: Whether candidates are weighted by their "ranked" or by their "standardised" fitness.
        fitness: A function that scores one episode, which has `reward`, `length`, `infos` and `info`. None is its
            reward. Its mean in evaluation chooses the best policy.
        episodes_per_candidate: How many episodes each candidate plays. All of a generation play the same ones.
        max_episode_steps: It cuts the candidates' episodes short, but not those of evaluation. None cuts none.
    """

    _: KW_ONLY
    network_wrappers: dict[str, NetworkParameters] = field(default_factory=lambda: task_network(PolicyHeadParameters()))
    population_size: Size = 32
    sigma: Positive | Schedule = 0.1
    mirrored_sampling: bool = True
    fitness_shaping: Literal["ranked", "standardised"] = "ranked"
    fitness: Callable[[EpisodeSummary], float] | None = None
    episodes_per_candidate: Few = 1
    max_episode_steps: PositiveCount | None = None

    def check(self) -> None:
        super().check()
        if self.population_size < 2 or (self.mirrored_sampling and self.population_size % 2):
            raise self.error("population_size", "candidates are compared, in pairs if mirrored. Use an even number.")
        if self.algorithm.num_consecutive_playing_steps.num_steps:
            raise self.algorithm.error("num_consecutive_playing_steps", "only the candidates play. Leave it out.")
        main = self.network_wrappers["main"]
        for name in ("batch_size", "mixed_precision"):
            if getattr(main, name) != getattr(NetworkParameters, name):
                raise main.error(name, "evolution trains on no batches. Leave it out.")
