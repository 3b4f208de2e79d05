"""All that follows from a preset that has been checked as a whole. No TensorFlow is needed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from coach_ext.core import console
from coach_ext.core import driving_spaces as driving
from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.spaces import Space
from coach_ext.data.task import ACTING
from coach_ext.filters.observation import ObservationFilter
from coach_ext.filters.pipeline import InputFilter, Pipeline
from coach_ext.graph.setting import Setting
from coach_ext.networks.layout import Layout
from coach_ext.parameters.agent import AgentParameters, NetworkAgentParameters
from coach_ext.parameters.network import NetworkParameters
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.contract import Contract

if TYPE_CHECKING:
    from coach_ext.graph.town_setting import TownSetting


@dataclass(frozen=True)
class Inputs:
    """What an agent sees, and where."""

    #: For every observation, whether the policy takes it or not.
    pipelines: dict[str, Pipeline]
    #: None for an agent without a network.
    network_layout: Layout | None
    contract: Contract
    #: None for a preset without an environment.
    setting: Setting | None


@dataclass(frozen=True)
class Plan(Inputs):
    agent: AgentParameters
    schedule: ScheduleParameters
    visualization: VisualizationParameters
    target: PresetValidationParameters

    @property
    def layout(self) -> Layout:
        assert self.network_layout
        return self.network_layout

    @property
    def network(self) -> NetworkParameters | None:
        return self.agent.network_wrappers["main"] if isinstance(self.agent, NetworkAgentParameters) else None

    @property
    def place(self) -> Setting:
        if not self.setting:
            raise InputError("This preset has no environment to act in. Use one that has, such as CARLA_CIL_Lite.")
        return self.setting

    @property
    def driving(self) -> "TownSetting":
        from coach_ext.graph.town_setting import TownSetting

        assert isinstance(self.place, TownSetting)
        return self.place

    @property
    def batch_pipelines(self) -> dict[str, Pipeline]:
        """Those of a training batch: the policy's; the speed, which a speed head learns; and who of a team acts."""
        layout = self.network_layout
        wanted = {driving.MEASUREMENTS: layout and layout.speed_heads, ACTING: layout and layout.is_team}
        return {name: self.pipelines[name] for name, needed in wanted.items() if needed} | self.contract.pipelines

    @property
    def batch_spaces(self) -> dict[str, Space]:
        observations = {name: pipeline.output for name, pipeline in self.batch_pipelines.items()}
        return observations | {driving.ACTION: self.contract.actions}


def make_pipelines(
    filters: InputFilter, spaces: dict[str, Space], defaults: Mapping[str, dict[str, ObservationFilter]]
) -> dict[str, Pipeline]:
    """`defaults` are the chains of observations for which the preset has none."""
    chains = filters.observation_filters
    for name, chain in chains.items():
        if name not in spaces:
            raise next(iter(chain.values()), filters).error("", unknown_name("observation", name, spaces))
    return {name: Pipeline(space, chains.get(name, defaults.get(name, {}))) for name, space in spaces.items()}


def refuse_wishes(wishes: list[tuple[Declared, str, object, str]], reason: str) -> None:
    """Each wish is an object, its field, whether it is wished, and the remedy."""
    for holder, name, wanted, remedy in wishes:
        if wanted:
            raise holder.error(name, f"{reason}. {remedy}.")


def describe(plan: Plan) -> None:
    """Print the filters and the network."""
    rows = []
    for name, pipeline in plan.contract.pipelines.items():
        rows += [
            (name, "", pipeline.raw),
            *(("", step, space) for step, space in zip(pipeline.filters, pipeline.stages[1:], strict=True)),
        ]
    console.table("Observations", ["name", "filter", "space"], rows)
    if layout := plan.network_layout:
        layers = [
            ("" if index else name, stage, "x".join(map(str, stage.shape)), f"{stage.trainable_weights:,}")
            for name, stack in layout.stacks().items()
            for index, stage in enumerate(stack.stages)
        ]
        console.table("Network", ["block", "layer", "output", "weights"], layers)
    console.say(
        f"{f'{layout.trainable_weights:,} trainable weights. ' if layout else ''}Actions: {plan.contract.actions}."
    )
