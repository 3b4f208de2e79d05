"""What every run needs to know of its task, even one that has only a dataset. `acting.py` adds an environment."""

import abc
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.declared import IneffectiveSetting
from coach_ext.core.spaces import Space
from coach_ext.data.task import Task
from coach_ext.data.transitions import OBSERVATION
from coach_ext.environments.loop import ActorSpec
from coach_ext.filters.observation import ObservationFilter, ObservationMoveAxisFilter
from coach_ext.networks.parameters import InputEmbedderParameters
from coach_ext.parameters.agent import AgentParameters
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.tasks import EnvironmentParameters
from coach_ext.policy.history import History
from coach_ext.policy.spec import PolicySpec


class Domain(abc.ABC):
    #: The preset's `env_params`.
    environment: EnvironmentParameters | None = None
    #: The observations before any filter, and the actions.
    task: Task
    #: The further fields of its recordings, which heads may learn from.
    labels: Mapping[str, Space] = {}
    #: The observation that picks a branch, unless the agent names another.
    command: str | None = None
    backend_name: str | None = None
    #: A task's full name.
    level: str | None = None

    def default_filters(self, agent: AgentParameters) -> dict[str, dict[str, ObservationFilter]]:
        """Return filters for the observations that the preset gives none. Convolutions get their channels last."""
        chains: dict[str, dict[str, ObservationFilter]] = {}
        for name, embedder in self._unfiltered_pictures(agent).items():
            has_convolutions = embedder.scheme is None or not all(layer.is_light for layer in embedder.scheme)
            if has_convolutions and self.task.observations[name].has_channels_first:
                chains[name] = {"channels last": ObservationMoveAxisFilter(0, -1)}
        return chains

    def _unfiltered_pictures(self, agent: AgentParameters) -> dict[str, InputEmbedderParameters]:
        """Return the embedder of each picture that the network takes, and for which the preset has no filters."""
        declared = agent.main_network.input_embedders_parameters if agent.main_network else {}
        embedders = {}
        for name, space in self.task.observations.items():
            embedder = declared.get(name) or declared.get(OBSERVATION)
            if space.kind == "image" and embedder and name not in agent.input_filter.observation_filters:
                embedders[name] = embedder
        return embedders

    def policy_spec(self, spec: PolicySpec) -> PolicySpec:
        """Add what a policy must know of this domain. Raises InputError if it cannot act here."""
        return replace(spec, task=self.task)

    def check(self, agent: AgentParameters, schedule: ScheduleParameters, target: PresetValidationParameters) -> None:
        """Refuse the options that have no effect here."""

    def ineffective_settings(self, agent: AgentParameters, records: bool) -> Iterator[IneffectiveSetting]:
        """Yield its settings that have no say in a run. `records` says whether the run makes its default dataset."""
        yield from ()

    def check_training(self, agent: AgentParameters, schedule: ScheduleParameters, records: bool) -> None:
        """Raise InputError if a run would learn from, or choose its policy by, what it is then tested on."""

    def with_own_history(self, history: History, agent: AgentParameters, schedule: ScheduleParameters) -> History:
        """Add what a policy meets here while it trains. Raises InputError if it has learnt at another rate."""
        return history

    def versions(self) -> dict[str, object]:
        """Return the versions and digests of what simulates it, as far as they are known before it is opened."""
        return {}

    def is_foreign(self, data_origin: str) -> bool:
        """Say whether pictures from there look so different that scores here say nothing of a policy."""
        return False

    def check_workers(self) -> None:
        """Raise InputError unless Ray's workers can act here."""

    @abc.abstractmethod
    def identify(self, log_folder: Path, data_origin: str) -> str:
        """Return the label that must stand beside every score. Warns if a policy's data comes from elsewhere."""

    def conditions(self, label: str) -> dict[str, object]:
        """Return as plain data what a resumed run must share for its earlier scores and experience to hold."""
        return {"simulator": label}

    def final_test(self, policy: ActorSpec, folder: Path, seed: int) -> list[BenchmarkResult]:
        """Test the best policy when training ends. Returns a result for each town, and none without a test."""
        return []

    def holds_own_data(self, path: Path) -> bool:
        """Say whether the default dataset's path holds data that the user has put there, to be used as it is."""
        return False

    def close(self) -> None:
        """Release what a run has kept open."""
