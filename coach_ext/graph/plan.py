"""Checks a preset as a whole, and makes its plan. Unless it has parts of the user's own, no TensorFlow is needed."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.agents.registry import agent_class
from coach_ext.core import console
from coach_ext.core.declared import Declared, IneffectiveSetting, is_users, refuse_overridden
from coach_ext.core.driving_spaces import ACTION, COMMAND, COMMAND_SPACE
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.machine import require_memory
from coach_ext.core.schedules import Rounds, TrainingSteps
from coach_ext.core.spaces import Space
from coach_ext.data.manifest import Manifest
from coach_ext.data.opening import open_any
from coach_ext.data.sampling import MASK, Target
from coach_ext.domains.base import Domain
from coach_ext.domains.gym import GymDomain
from coach_ext.domains.offline import OfflineDomain, OfflineDriving
from coach_ext.domains.town import TownDomain
from coach_ext.filters.action import Limits
from coach_ext.filters.pipeline import Pipeline
from coach_ext.graph.dataset_camera import with_dataset_camera
from coach_ext.networks.framework import tf
from coach_ext.networks.layers import explaining
from coach_ext.networks.layout import Layout, lay_out
from coach_ext.networks.network import Network
from coach_ext.networks.parameters import NetworkParameters
from coach_ext.parameters.agent import AgentParameters, ImitationParameters, RoundParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.run_length import run_length, with_lengths
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.tasks import EnvironmentParameters, GymEnvironmentParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.spec import PolicySpec

_DOMAINS: dict[type, Any] = {CarlaEnvironmentParameters: TownDomain, GymEnvironmentParameters: GymDomain}
#: Of each branch, in the trial of a user's parts. No other size is likely to be this, so a wrong broadcast shows.
_TRIAL_ROWS = 13


def make_plan(
    preset: str, agent: AgentParameters, environment: EnvironmentParameters | None, schedule: ScheduleParameters,
    visualization: VisualizationParameters, target: PresetValidationParameters,
) -> Plan:  # fmt: skip
    """The parameters are valid one by one."""
    agent = with_lengths(agent, schedule)
    if isinstance(environment, CarlaEnvironmentParameters) and (named := _named_manifest(agent)):
        agent, environment = with_dataset_camera(agent, environment, named.fields)
    kind, domains = agent_class(agent), [_DOMAINS[base] for base in type(environment).__mro__ if base in _DOMAINS]
    domain: Domain = domains[0](environment, visualization) if domains else _offline_domain(agent, visualization)
    domain.check(agent, schedule, target)
    pipelines, layout = _pipelines(agent, domain), None
    if network := agent.main_network:
        seen = replace(domain.task, observations={name: item.output for name, item in pipelines.items()})
        layout = lay_out(
            network,
            seen,
            _labels(agent, network, domain),
            agent.branching_observation(seen.observations) or domain.command,
        )
    spec = domain.policy_spec(_policy_spec(agent, pipelines, layout, domain.task.actions))
    records = _records(agent, domain)
    without_effect = [
        *_ineffective_settings(agent, schedule, domain, records),
        *domain.ineffective_settings(agent, records),
    ]
    plan = Plan(
        preset, agent, domain, schedule, visualization, target, pipelines, layout, spec, records, without_effect
    )
    kind.check(plan)
    if not agent.algorithm.num_consecutive_playing_steps.num_steps and not kind.plays_itself:
        for name in ("improve_steps", "steps_between_evaluation_periods"):
            if not isinstance(getattr(schedule, name), TrainingSteps | None):
                raise schedule.error(name, "this agent does not play while it trains. Count in TrainingSteps.")
    if network and not isinstance(agent, ImitationParameters):
        _refuse_options_of_cloning(network)
    if network and layout and not kind.plays_itself:
        require_memory(network, "batch_size", network.batch_size * layout.row_bytes)
    if layout and (layout.has_users_parts or any(map(is_users, spec.action_filters)) or agent.action_filters):
        _try_parts(plan)
    return plan


def check_training(plan: Plan) -> None:
    """Refuse what is wrong only if the plan is trained, and not if it is recorded or its policy is evaluated."""
    refuse_overridden(plan.without_effect)
    plan.domain.check_training(plan.agent, plan.schedule, plan.records)


def _records(agent: AgentParameters, domain: Domain) -> bool:
    """Say whether the run learns from a default dataset that is recorded by its own settings."""
    memory = agent.dataset_parameters
    if not memory or memory.load_memory_from_file_path or memory.default_dataset_path is None:
        return False
    with contextlib.suppress(InputError):  # What is wrong with the folder is reported when it is opened.
        return not domain.holds_own_data(Path(memory.default_dataset_path).expanduser())
    return True


def _ineffective_settings(
    agent: AgentParameters, schedule: ScheduleParameters, domain: Domain, records: bool
) -> Iterator[IneffectiveSetting]:
    memory = agent.dataset_parameters
    if not memory:
        return
    no_recording = "this run records no dataset of its own. Leave it out."
    if not records:
        for name in ("demonstration_frames", "demonstration_noise"):
            if name in agent.field_names():
                yield IneffectiveSetting(agent, name, no_recording)
    if not records and not agent.round_parameters:
        yield IneffectiveSetting(memory, "compression", no_recording)
        if "expert" in agent.field_names():
            yield IneffectiveSetting(agent, "expert", no_recording)
    if memory.compression != "jpeg" or not (records or agent.round_parameters):
        yield IneffectiveSetting(memory, "jpeg_quality", "this run stores no JPEG pictures. Leave it out.")
    given = _given_manifest(agent, domain)
    if given and len({episode.split == "validation" for episode in given.episodes}) == 2:
        yield IneffectiveSetting(memory, "validation_share", "the dataset marks its own validation episodes.")
    if agent.round_parameters and run_length(agent, schedule.improve_steps, Rounds) == 0:
        for name in RoundParameters.field_names():
            yield IneffectiveSetting(agent, name, None)


def _refuse_options_of_cloning(network: NetworkParameters) -> None:
    if network.weight_averaging:
        raise network.error("weight_averaging", "only cloning offers it. Leave it out.")
    for embedder in network.input_embedders_parameters.values():
        if embedder.normalised and not network.initial_policy:
            raise embedder.error("normalised", "only cloning measures the statistics. Use input_rescaling.")


def _offline_domain(agent: AgentParameters, visualization: VisualizationParameters) -> Domain:
    """Any agent's policy is a driver if its recording is of a car whose camera is declared."""
    manifest = _named_manifest(agent) or Manifest({}, {})
    is_drive = "camera" in manifest.source and COMMAND in manifest.fields
    is_drive = is_drive and "steer" in manifest.fields.get(ACTION, COMMAND_SPACE).names
    return (OfflineDriving if agent.learns_driving or is_drive else OfflineDomain)(agent, visualization)


def _pipelines(agent: AgentParameters, domain: Domain) -> dict[str, Pipeline]:
    spaces, declared = domain.task.observations, agent.input_filter.observation_filters
    for name, chain in declared.items():
        if name not in spaces:
            raise next(iter(chain.values()), agent.input_filter).error("", unknown_name("observation", name, spaces))
    chains = domain.default_filters(agent) | agent.default_filters() | declared
    pipelines = {name: Pipeline(space, chains.get(name, {})) for name, space in spaces.items()}
    if any(item.stored.view != item.raw.view for item in pipelines.values()) and domain.environment:
        given = _given_manifest(agent, domain)
        # A recording of ours can be made again with the preset's crop. Someone else's has to be taken as it is.
        fields = given.fields if given and "driver" not in given.source else {}
        for name, stored in fields.items():
            if name in pipelines and (moved := pipelines[name].with_crop_of(stored)):
                console.say(
                    f"Note: the crop of {name} moves to the dataset's, which shows other rows of the same camera."
                )
                pipelines[name] = moved
    return pipelines


def _named_manifest(agent: AgentParameters) -> Manifest | None:
    """Of the dataset that --dataset or the preset names, if that is there. What is wrong with it is reported later."""
    with contextlib.suppress(InputError):
        if named := agent.dataset_parameters and agent.dataset_parameters.load_memory_from_file_path:
            return open_any(Path(named).expanduser()).manifest
    return None


def _given_manifest(agent: AgentParameters, domain: Domain) -> Manifest | None:
    """Return the manifest of the dataset that the agent will train on, unless it is absent or the run's to record."""
    memory = agent.dataset_parameters
    if not memory or memory.load_memory_from_file_path:
        return _named_manifest(agent)
    if memory.default_dataset_path is None or _records(agent, domain):
        return None
    return Manifest.read(Path(memory.default_dataset_path).expanduser())


def _labels(agent: AgentParameters, network: NetworkParameters, domain: Domain) -> dict[str, Space]:
    """The domain's, and the named dataset's fields if a head asks for more."""
    wanted = {target.field for head in network.built_heads() for target in head.targets().values()}
    is_needed = wanted - {ACTION, *domain.labels, *domain.task.observations}
    given = _given_manifest(agent, domain) if is_needed else None
    return (given.fields if given else {}) | dict(domain.labels)


def _policy_spec(
    agent: AgentParameters, pipelines: dict[str, Pipeline], layout: Layout | None, actions: Space
) -> PolicySpec:
    heads = [item.head for item in layout.heads.values() if not item.agent or not item.agent[0]] if layout else []
    filters = [*(step for head in heads for step in head.action_filters()), *agent.action_filters]
    anti_stall, used = getattr(agent, "anti_stall", None), list(layout.acting_inputs if layout else pipelines)
    for step in filter(None, [*filters, anti_stall]):
        for name in set(step.observations()) - pipelines.keys():
            raise step.error("", f"it reads an {unknown_name('observation', name, pipelines)}")
        used += step.observations()
    names = [*layout.inputs, layout.command, *used] if layout else used
    taken = {name: pipelines[name] for name in names if name in pipelines}
    return PolicySpec(
        taken, actions, anti_stall=anti_stall, needs_command=COMMAND in used or COMMAND not in taken,
        action_filters=filters, network_state_size=layout.state_size if layout else 0,
    )  # fmt: skip


def _try_parts(plan: Plan) -> None:
    """Send a made-up batch through the network and the action filters, so that shapes that do not fit are found now."""
    layout, spec, network, batch = plan.layout, plan.spec, Network(plan.layout), {}
    rows = _TRIAL_ROWS * (commands := len(layout.spaces[layout.command].names) if layout.command else 1)
    for target in (*map(Target, spec.pipelines), *layout.targets):
        space, leading = layout.spaces[target.field], (rows, *np.shape(target.steps))
        batch[target.batch_key], batch[target.batch_key + MASK] = (
            np.zeros(leading + space.shape, space.dtype),
            np.ones(leading, "f4"),
        )
    if layout.command:
        batch[layout.command][:] = np.arange(rows) % commands
    tensors = {name: tf.constant(values) for name, values in batch.items()}
    if isinstance(plan.agent, ImitationParameters):
        network.losses(tensors)
    values: dict[str, Any] = {name: batch[name] for name in spec.pipelines} | {
        name: np.asarray(found) for name, found in network.act(tensors).items()
    }
    maker: Declared = next(item.head for item in layout.heads.values() if item.head.acts)
    for step in spec.chain:
        if isinstance(step, Limits) and (shape := np.shape(values.get(ACTION, 0))) != (rows, *spec.actions.shape):
            found = f"an action of the shape {shape[1:]}" if ACTION in values else "no action"
            raise maker.error(
                "",
                f"it gives {found}, and [{spec.actions}] has {spec.actions.shape}. Mend it, or add an action filter.",
            )
        state = np.zeros((rows, step.state_size(spec.spaces)), np.float32)
        with explaining(step if is_users(step) else maker, f"{type(step).__name__} fails on {', '.join(values)}"):
            values[ACTION], after = step.apply(values, state, spec.spaces)
        if np.shape(after) != state.shape:
            raise step.error("", f"its next state is {np.shape(after)}, not {state.shape}. Match `state_size`.")
        maker = step if is_users(step) else maker


def describe(plan: Plan) -> None:
    """Print the filters and the network."""
    rows = []
    for name, pipeline in plan.spec.pipelines.items():
        rows += [
            (name, "", pipeline.raw),
            *(("", step, space) for step, space in zip(pipeline.filters, pipeline.stages[1:], strict=True)),
        ]
    console.table("Observations", ["name", "filter", "space"], rows)
    if layout := plan.network_layout:
        layers = [
            ("" if index else name, stage.layer, "x".join(map(str, stage.shape)), f"{stage.trainable_weights:,}")
            for name, stack in layout.stacks().items()
            for index, stage in enumerate(stack.stages)
        ]
        console.table("Network", ["block", "layer", "output", "weights"], layers)
    console.say(f"{f'{layout.trainable_weights:,} trainable weights. ' if layout else ''}Actions: {plan.spec.actions}.")
