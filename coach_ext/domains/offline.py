"""A dataset alone as a domain. Nothing acts, and the validation error picks the best policy."""

from pathlib import Path

from coach_ext.core.declared import UnsupportedOption, refuse_unsupported
from coach_ext.core.driving_spaces import (
    ACTION,
    ALL_COMMANDS_SPACE,
    COMMAND,
    COMMAND_SPACE,
    STUDENT_ACTION,
    CameraTypes,
)
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data.opening import open_any
from coach_ext.data.task import ACTING, Task
from coach_ext.data.track import HINDSIGHT_LABELS
from coach_ext.data.transitions import OBSERVATION, OUTCOME_FIELDS, category
from coach_ext.domains.base import Domain
from coach_ext.domains.town.observations import town_task
from coach_ext.filters.observation import ImageObservationSpace, ObservationFilter, ObservationRescaleToSizeFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.agent import AgentParameters, CILAgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.spec import PolicySpec

#: A picture with a longer side than the first is shrunk to the second, unless the preset says how to treat it.
_LARGEST_SIDE = 400
_SHRUNK_SIDE = 128


def _is_flat(action: Space) -> bool:
    return bool(action.choice_counts) if action.is_discrete else len(action.shape) == 1


def _takes_four_commands(agent: AgentParameters) -> bool:
    return isinstance(agent, CILAgentParameters) and agent.memory.num_classes == len(COMMAND_SPACE.names)


class OfflineDomain(Domain):
    #: It stands in until the dataset is there, so that the preset can be checked.
    task = Task({OBSERVATION: Space("vector", (4,), "float32")}, category(2))

    def __init__(self, agent: AgentParameters, visualization: VisualizationParameters) -> None:
        if not agent.dataset_parameters:
            raise agent.error("", "it needs an environment, and the preset has none. Add GymEnvironmentParameters.")
        self._datasets = agent.dataset_parameters
        self._visualization = visualization
        named = self._datasets.load_memory_from_file_path
        if not named or not Path(named).expanduser().exists():
            return
        manifest = open_any(Path(named).expanduser()).manifest
        fields = manifest.fields
        self._check_fields(named, fields)
        label_names = (STUDENT_ACTION, *OUTCOME_FIELDS, *manifest.labels)
        self.labels = dict(self.labels) | {name: space for name, space in fields.items() if name in label_names}
        observations = {name: space for name, space in fields.items() if name not in (ACTION, *self.labels)}
        if _takes_four_commands(agent) and observations.get(COMMAND) == ALL_COMMANDS_SPACE:
            observations[COMMAND] = COMMAND_SPACE
        self.task = Task(observations, fields[ACTION])

    def _check_fields(self, named: object, fields: dict[str, Space]) -> None:
        """Raise InputError unless the dataset `named` has an action that can be learnt."""
        if ACTING in fields or ACTION not in fields or not _is_flat(fields[ACTION]):
            raise InputError(
                f"{named} has no single agent's action that is a choice, several choices or a flat vector. "
                "Use a preset with its environment, or another dataset."
            )

    def check(self, agent: AgentParameters, schedule: ScheduleParameters, target: PresetValidationParameters) -> None:
        shown = self._visualization
        datasets = self._datasets
        playing = agent.algorithm.num_consecutive_playing_steps
        refuse_unsupported(
            "this needs an environment, and the preset has none",
            UnsupportedOption(
                schedule, "evaluation_steps", schedule.evaluation_steps.num_steps, "Use EnvironmentEpisodes(0)"
            ),
            UnsupportedOption(schedule, "heatup_steps", schedule.heatup_steps.num_steps),
            UnsupportedOption(agent.algorithm, "num_consecutive_playing_steps", playing.num_steps),
            UnsupportedOption(datasets, "default_dataset_path", datasets.default_dataset_path, "Use --dataset"),
            UnsupportedOption(agent, "", agent.round_parameters, "Use CILAgentParameters or BCAgentParameters"),
            UnsupportedOption(agent, "expert", agent.demonstration_settings.expert),
            UnsupportedOption(target, "min_reward_threshold", target.min_reward_threshold is not None),
            UnsupportedOption(shown, "", shown.films, "Switch the videos off"),
            UnsupportedOption(shown, "", shown.render or shown.verbosity == "high", "Leave -r and -v out"),
        )

    def default_filters(self, agent: AgentParameters) -> dict[str, dict[str, ObservationFilter]]:
        """Also shrink large pictures, for which the default network would need hundreds of millions of weights."""
        chains = super().default_filters(agent)
        for name, embedder in self._unfiltered_pictures(agent).items():
            space = Pipeline(self.task.observations[name], chains.get(name, {})).output
            if embedder.scheme is None and max(space.shape[:2]) > _LARGEST_SIDE:
                height, width, channels = space.at_size((_SHRUNK_SIDE,)).shape
                rescale = ObservationRescaleToSizeFilter(ImageObservationSpace((height, width, channels)))
                chains[name] = chains.get(name, {}) | {"rescale": rescale}
        return chains

    def identify(self, log_folder: Path, data_origin: str) -> str:
        return "held-out frames only"


class OfflineDriving(OfflineDomain):
    """A recording of any vehicle. Its policy takes frames as a driver's does."""

    command = COMMAND
    task = town_task(CarlaEnvironmentParameters(cameras=list(CameraTypes)))
    labels = HINDSIGHT_LABELS

    def _check_fields(self, named: object, fields: dict[str, Space]) -> None:
        if COMMAND not in fields or "steer" not in fields.get(ACTION, COMMAND_SPACE).names:
            found = ", ".join(fields)
            raise InputError(f"{named} is not a recording of driving: it has {found}. Give one, or use Dataset_BC.")

    def policy_spec(self, spec: PolicySpec) -> PolicySpec:
        return spec
