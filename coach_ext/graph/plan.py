"""Checks a preset as a whole, and makes its plan. Unless it has parts of the user's own, no TensorFlow is needed."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from coach_ext.agents.base import Plan
from coach_ext.agents.registry import agent_class
from coach_ext.core import console
from coach_ext.core.declared import IneffectiveSetting, is_users, refuse_overridden
from coach_ext.core.driving_spaces import ACTION, CAMERA, COMMAND
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.machine import require_memory
from coach_ext.core.schedules import Rounds, TrainingSteps
from coach_ext.core.spaces import Space
from coach_ext.data.manifest import Manifest
from coach_ext.data.opening import open_any
from coach_ext.domains.base import Domain
from coach_ext.domains.gym import GymDomain
from coach_ext.domains.offline import OfflineDomain, OfflineDriving
from coach_ext.domains.town.domain import TownDomain
from coach_ext.filters.action import ActionFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.graph.dataset_bonnet import reprojects, without_bonnet
from coach_ext.graph.dataset_camera import with_dataset_camera
from coach_ext.graph.dry_run import dry_run
from coach_ext.networks.layout import Layout, lay_out
from coach_ext.networks.parameters import NetworkParameters
from coach_ext.parameters.agent import AgentParameters, ImitationParameters, RoundParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.run_length import run_length, with_lengths
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.tasks import EnvironmentParameters, GymEnvironmentParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.spec import PolicySpec


def make_plan(
    preset: str,
    agent: AgentParameters,
    environment: EnvironmentParameters | None,
    schedule: ScheduleParameters,
    visualization: VisualizationParameters,
    target: PresetValidationParameters,
) -> Plan:
    """Return the plan of parameters that are valid one by one. Raises InputError if they do not fit together."""
    agent = with_lengths(agent, schedule)
    if isinstance(environment, CarlaEnvironmentParameters):
        manifest = _named_manifest(agent)
        if manifest:
            agent, environment = with_dataset_camera(agent, environment, manifest.fields)
    agent_type = agent_class(agent)
    domain = _domain(agent, environment, visualization)
    domain.check(agent, schedule, target)
    pipelines = _pipelines(agent, domain)
    layout = _layout(agent, domain, pipelines)
    spec = domain.policy_spec(_policy_spec(agent, pipelines, layout, domain.task.actions))
    records = _records(agent, domain)
    without_effect = [
        *_ineffective_settings(agent, schedule, domain, records),
        *domain.ineffective_settings(agent, records),
    ]
    plan = Plan(
        preset=preset,
        agent=agent,
        domain=domain,
        schedule=schedule,
        visualization=visualization,
        target=target,
        pipelines=pipelines,
        network_layout=layout,
        spec=spec,
        records=records,
        without_effect=without_effect,
    )

    agent_type.check(plan)
    plays_between_steps = bool(agent.algorithm.num_consecutive_playing_steps.num_steps)
    if not plays_between_steps and not agent_type.plays_itself:
        _require_training_steps(schedule)
    if agent.main_network:
        _check_network(plan, agent.main_network, agent_type.plays_itself)
    return plan


def check_training(plan: Plan) -> None:
    """Refuse what is wrong only if the plan is trained, and not if it is recorded or its policy is evaluated."""
    refuse_overridden(plan.without_effect)
    plan.domain.check_training(plan.agent, plan.schedule, plan.records)


def _require_training_steps(schedule: ScheduleParameters) -> None:
    for name in ("improve_steps", "steps_between_evaluation_periods"):
        if not isinstance(getattr(schedule, name), TrainingSteps | None):
            raise schedule.error(name, "this agent does not play while it trains. Count in TrainingSteps.")


def _check_network(plan: Plan, network: NetworkParameters, plays_itself: bool) -> None:
    """Raise InputError for options that the agent lacks, a batch too large for memory, or user's parts that fail."""
    if not isinstance(plan.agent, ImitationParameters):
        _refuse_options_of_cloning(network)
    if not plays_itself:
        require_memory(network, "batch_size", network.batch_size * plan.layout.row_bytes)
    has_users_filters = any(is_users(action_filter) for action_filter in plan.spec.action_filters)
    if plan.layout.has_users_parts or has_users_filters or plan.agent.action_filters:
        dry_run(plan)


def _refuse_options_of_cloning(network: NetworkParameters) -> None:
    if network.weight_averaging:
        raise network.error("weight_averaging", "only cloning offers it. Leave it out.")
    for embedder in network.input_embedders_parameters.values():
        if embedder.normalised and not network.initial_policy:
            raise embedder.error("normalised", "only cloning measures the statistics. Use input_rescaling.")


def _domain(
    agent: AgentParameters, environment: EnvironmentParameters | None, visualization: VisualizationParameters
) -> Domain:
    """Return the domain that goes with a preset's environment, or without one, with its dataset."""
    if isinstance(environment, CarlaEnvironmentParameters):
        return TownDomain(environment, visualization)
    if isinstance(environment, GymEnvironmentParameters):
        return GymDomain(environment, visualization)
    manifest = _named_manifest(agent)
    if agent.learns_driving or (manifest and _is_of_a_car(manifest)):
        return OfflineDriving(agent, visualization)
    return OfflineDomain(agent, visualization)


def _is_of_a_car(manifest: Manifest) -> bool:
    """Say whether a recording is of a car whose camera is declared. Any agent that learns from one is a driver."""
    actions = manifest.fields.get(ACTION)
    steers = actions is not None and "steer" in actions.names
    return steers and COMMAND in manifest.fields and "camera" in manifest.source


def _records(agent: AgentParameters, domain: Domain) -> bool:
    """Say whether the run learns from a default dataset that is recorded by its own settings."""
    memory = agent.dataset_parameters
    if not memory or memory.load_memory_from_file_path or memory.default_dataset_path is None:
        return False
    with contextlib.suppress(InputError):  # What is wrong with the folder is reported when it is opened.
        return not domain.holds_own_data(Path(memory.default_dataset_path).expanduser())
    return True


def _named_manifest(agent: AgentParameters) -> Manifest | None:
    """Return the manifest of the dataset that --dataset or the preset names, if that can be opened."""
    memory = agent.dataset_parameters
    if not memory or not memory.load_memory_from_file_path:
        return None
    try:
        return open_any(Path(memory.load_memory_from_file_path).expanduser()).manifest
    except InputError:  # What is wrong with it is reported when training opens it.
        return None


def _given_manifest(agent: AgentParameters, domain: Domain) -> Manifest | None:
    """Return the manifest of the dataset that the agent will train on, unless it is absent or the run's to record."""
    memory = agent.dataset_parameters
    if not memory or memory.load_memory_from_file_path:
        return _named_manifest(agent)
    if memory.default_dataset_path is None or _records(agent, domain):
        return None
    return Manifest.read(Path(memory.default_dataset_path).expanduser())


def _ineffective_settings(
    agent: AgentParameters, schedule: ScheduleParameters, domain: Domain, records: bool
) -> Iterator[IneffectiveSetting]:
    """Yield the agent's settings for datasets and for DAgger's rounds that have no say in this run."""
    memory = agent.dataset_parameters
    if not memory:
        return
    no_recording = "this run records no dataset of its own. Leave it out."
    if not records:
        for name in ("demonstration_frames", "demonstration_noise"):
            if name in agent.field_names():
                yield IneffectiveSetting(agent, name, no_recording)

    stores_frames = records or bool(agent.round_parameters)
    if not stores_frames:
        yield IneffectiveSetting(memory, "compression", no_recording)
        if "expert" in agent.field_names():
            yield IneffectiveSetting(agent, "expert", no_recording)
    if not stores_frames or memory.compression != "jpeg":
        yield IneffectiveSetting(memory, "jpeg_quality", "this run stores no JPEG pictures. Leave it out.")

    manifest = _given_manifest(agent, domain)
    if manifest and _has_own_split(manifest):
        yield IneffectiveSetting(memory, "validation_share", "the dataset marks its own validation episodes.")

    if agent.round_parameters and run_length(agent, schedule.improve_steps, Rounds) == 0:
        for name in RoundParameters.field_names():
            yield IneffectiveSetting(agent, name, None)


def _has_own_split(manifest: Manifest) -> bool:
    """Say whether a dataset marks some of its episodes for validation, and not all."""
    marks = [episode.split == "validation" for episode in manifest.episodes]
    return any(marks) and not all(marks)


def _pipelines(agent: AgentParameters, domain: Domain) -> dict[str, Pipeline]:
    """Return a pipeline for every observation, with the preset's filters, or else the agent's or the domain's."""
    spaces = domain.task.observations
    declared = agent.input_filter.observation_filters
    for name, chain in declared.items():
        if name not in spaces:
            to_blame = next(iter(chain.values()), agent.input_filter)  # The first filter has the nearer line.
            raise to_blame.error("", unknown_name("observation", name, spaces))
    chains = domain.default_filters(agent) | agent.default_filters() | declared
    pipelines = {name: Pipeline(space, chains.get(name, {})) for name, space in spaces.items()}

    has_crop = any(pipeline.stored.view != pipeline.raw.view for pipeline in pipelines.values())
    if has_crop and domain.environment:
        manifest = _given_manifest(agent, domain)
        # A recording of ours can be made again with the preset's crop. Someone else's has to be taken as it is.
        if manifest and "driver" not in manifest.source:
            pipelines |= _with_dataset_crops(pipelines, manifest)
    if CAMERA in pipelines and reprojects(pipelines[CAMERA]):
        manifest = _given_manifest(agent, domain)
        if manifest:
            pipelines[CAMERA] = without_bonnet(pipelines[CAMERA], manifest)
    return pipelines


def _with_dataset_crops(pipelines: dict[str, Pipeline], manifest: Manifest) -> dict[str, Pipeline]:
    """Return a replacement for each pipeline whose crop must move to the one that the dataset was stored with."""
    replacements = {}
    for name, stored in manifest.fields.items():
        moved = pipelines[name].with_crop_of(stored) if name in pipelines else None
        if moved:
            console.say(f"Note: the crop of {name} moves to the dataset's, which shows other rows of the same camera.")
            replacements[name] = moved
    return replacements


def _layout(agent: AgentParameters, domain: Domain, pipelines: dict[str, Pipeline]) -> Layout | None:
    """Lay the agent's network out on the filtered observations. Returns None for an agent without a network."""
    network = agent.main_network
    if not network:
        return None
    filtered_spaces = {name: pipeline.output for name, pipeline in pipelines.items()}
    task = replace(domain.task, observations=filtered_spaces)
    labels = _labels(agent, network, domain)
    command = agent.branching_observation(task.observations) or domain.command
    return lay_out(network, task, labels, command)


def _labels(agent: AgentParameters, network: NetworkParameters, domain: Domain) -> dict[str, Space]:
    """Return the fields that heads may learn from: the domain's labels, and the dataset's if a head asks for more."""
    wanted = {target.field for head in network.built_heads() for target in head.targets().values()}
    missing = wanted - {ACTION, *domain.labels, *domain.task.observations}
    manifest = _given_manifest(agent, domain) if missing else None
    dataset_fields = manifest.fields if manifest else {}
    return dataset_fields | dict(domain.labels)


def _policy_spec(
    agent: AgentParameters, pipelines: dict[str, Pipeline], layout: Layout | None, actions: Space
) -> PolicySpec:
    """Return what a policy needs beside its weights: the pipelines of what it reads, and its action filters."""
    head_filters = _filters_of_heads(layout) if layout else []
    action_filters = [*head_filters, *agent.action_filters]
    anti_stall = getattr(agent, "anti_stall", None)
    readers = [*action_filters, anti_stall] if anti_stall else action_filters

    read_in_acting = list(layout.acting_inputs if layout else pipelines)
    for reader in readers:
        for name in reader.observations():
            if name not in pipelines:
                raise reader.error("", f"it reads an {unknown_name('observation', name, pipelines)}")
            read_in_acting.append(name)

    names = [*layout.inputs, layout.command, *read_in_acting] if layout else read_in_acting
    taken = {name: pipelines[name] for name in names if name in pipelines}
    return PolicySpec(
        pipelines=taken,
        actions=actions,
        anti_stall=anti_stall,
        needs_command=COMMAND in read_in_acting or COMMAND not in taken,
        action_filters=action_filters,
        network_state_size=layout.state_size if layout else 0,
    )


def _filters_of_heads(layout: Layout) -> list[ActionFilter]:
    """List the action filters that the heads bring. In a team, only the first agent's heads count.

    Those of an auxiliary head come last, since they change an action that the others have made.
    """
    filters: list[ActionFilter] = []
    for built in sorted(layout.heads.values(), key=lambda built: not built.head.acts):
        agent_index = built.agent.position if built.agent else 0
        if agent_index == 0:
            filters += built.head.action_filters()
    return filters


def describe(plan: Plan) -> None:
    """Print the filters, the network and the actions."""
    rows = []
    for name, pipeline in plan.spec.pipelines.items():
        rows.append((name, "", pipeline.raw))
        for filter_name, space in zip(pipeline.filters, pipeline.stages[1:], strict=True):
            rows.append(("", filter_name, space))
    console.table("Observations", ["name", "filter", "space"], rows)

    summary = f"Actions: {plan.spec.actions}."
    if plan.network_layout:
        _print_layers(plan.network_layout)
        summary = f"{plan.network_layout.trainable_weights:,} trainable weights. {summary}"
    console.say(summary)


def _print_layers(layout: Layout) -> None:
    rows = []
    for block, stack in layout.stacks().items():
        sharers = [name for name, owner in layout.owners.items() if owner == block]
        for index, stage in enumerate(stack.stages):
            heading = ", ".join([block, *sharers]) if index == 0 else ""
            shape = "x".join(str(size) for size in stage.shape)
            rows.append((heading, stage.layer, shape, f"{stage.trainable_weights:,}"))
    console.table("Network", ["block", "layer", "output", "weights"], rows)
