"""Checks a preset as a whole, and works out all that follows from it. No dataset and no TensorFlow are needed."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from coach_ext.agents.demonstrations import SIDE_CAMERAS
from coach_ext.core import console
from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.spaces import Space
from coach_ext.core.steps import TrainingSteps
from coach_ext.driving.backends import BackendChoice
from coach_ext.driving.episode import Episode
from coach_ext.driving.opendrive import load_town
from coach_ext.driving.simulator.backend import check_traffic
from coach_ext.driving.suites import check_suite, random_episodes, suite_town
from coach_ext.driving.town import Town
from coach_ext.filters.pedals import PedalFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.networks.layout import Layout, lay_out
from coach_ext.parameters.agent import CILAgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters, DrivingSuite, RecordingParameters
from coach_ext.parameters.schedule import ScheduleParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.contract import Contract


@dataclass(frozen=True)
class Plan:
    agent: CILAgentParameters
    environment: CarlaEnvironmentParameters
    schedule: ScheduleParameters
    visualization: VisualizationParameters
    town: Town
    backend: BackendChoice
    #: For every observation of the environment, whether the network takes it or not.
    pipelines: dict[str, Pipeline]
    layout: Layout
    contract: Contract
    test_suite: DrivingSuite | None

    @property
    def batch_pipelines(self) -> dict[str, Pipeline]:
        """Those of a training batch: the policy's, and the speed, which a speed head learns."""
        speed = {driving.MEASUREMENTS: self.pipelines[driving.MEASUREMENTS]} if self.layout.speed_heads else {}
        return speed | self.contract.pipelines

    @property
    def batch_spaces(self) -> dict[str, Space]:
        observations = {name: pipeline.output for name, pipeline in self.batch_pipelines.items()}
        return observations | {driving.ACTION: self.contract.actions}

    @property
    def recording(self) -> RecordingParameters:
        return self.environment.recording

    @property
    def films(self) -> bool:
        return self.visualization.dump_mp4 or self.visualization.dump_gifs

    @property
    def evaluation_town(self) -> Town:
        return suite_town(self.environment.experiment_suite) if self.environment.experiment_suite else self.town

    def random_episodes(self, seed: int, purpose: str) -> Iterator[Episode]:
        conditions, from_spots = self.environment.recording, self.backend.starts_at_spots_only
        return random_episodes(self.town, conditions, seed, purpose, from_spots=from_spots)


def make_plan(
    agent: CILAgentParameters, environment: CarlaEnvironmentParameters, schedule: ScheduleParameters,
    visualization: VisualizationParameters,
) -> Plan:  # fmt: skip
    """The parameters are valid one by one."""
    pipelines = _pipelines(agent, environment)
    network = agent.network_wrappers["main"]
    layout = lay_out(network, {name: pipeline.output for name, pipeline in pipelines.items()}, driving.ACTION_SPACE)
    _check_classes(agent, pipelines, layout)
    if agent.augmentation and not any(pipelines[name].frame.is_colour_image for name in layout.inputs):
        raise agent.error("augmentation", "the network takes no colour image for it to change. Use None.")
    if not agent.algorithm.num_consecutive_playing_steps.num_steps:
        for name in ("improve_steps", "steps_between_evaluation_periods"):
            if not isinstance(getattr(schedule, name), TrainingSteps):
                raise schedule.error(name, "this agent does not play while it trains. Count in TrainingSteps.")
    if agent.memory.side_camera_share:
        _check_side_cameras(agent, pipelines, layout)
    inputs = {name: pipelines[name] for name in (*layout.inputs, agent.memory.state_key_with_the_class_index)}
    if agent.anti_stall:
        if not layout.speed_heads:
            raise agent.error("anti_stall", "the rule asks a speed head. Add SpeedHeadParameters, or use None.")
        inputs[driving.MEASUREMENTS] = pipelines[driving.MEASUREMENTS]
    contract = Contract(
        inputs, driving.ACTION_SPACE, PedalFilter(environment.allow_braking), anti_stall=agent.anti_stall
    )
    backend = BackendChoice.of(environment)
    town = _checked_town(environment, backend)
    if not environment.allow_braking:
        console.warn("allow_braking is False, so the braking that the policy learns is discarded. Set it to True.")
    plan = Plan(
        agent, environment, schedule, visualization, town, backend, pipelines, layout, contract, environment.test_suite
    )
    if plan.films and backend.name != "builtin" and driving.CAMERA not in inputs:
        raise visualization.error(
            "", f"a server's videos show {driving.CAMERA}, which the network does not take. Switch them off."
        )
    if plan.test_suite and backend.has_one_town and suite_town(plan.test_suite) is not plan.evaluation_town:
        console.say(f"Note: a running 0.8 server has one town, so {plan.test_suite.town} is left to `coach benchmark`.")
        return dataclasses.replace(plan, test_suite=None)
    return plan


def _pipelines(agent: CILAgentParameters, environment: CarlaEnvironmentParameters) -> dict[str, Pipeline]:
    size = (environment.camera_height, environment.camera_width)
    spaces = {str(camera): driving.camera_space(camera, *size) for camera in environment.cameras}
    spaces |= {driving.MEASUREMENTS: driving.MEASUREMENT_SPACE, driving.COMMAND: driving.COMMAND_SPACE}
    chains = agent.input_filter.observation_filters
    for name, chain in chains.items():
        if name not in spaces:
            raise next(iter(chain.values()), agent.input_filter).error("", unknown_name("observation", name, spaces))
    if agent.memory.side_camera_share:
        chains = dict.fromkeys(SIDE_CAMERAS, chains.get(driving.CAMERA, {})) | chains
    return {name: Pipeline(space, chains.get(name, {})) for name, space in spaces.items()}


def _check_side_cameras(agent: CILAgentParameters, pipelines: dict[str, Pipeline], layout: Layout) -> None:
    def refuse(reason: str) -> InputError:
        return agent.memory.error("side_camera_share", reason)

    if [name for name, space in layout.inputs.items() if space.kind == "image"] != [driving.CAMERA]:
        raise refuse(f"side cameras stand in for {driving.CAMERA}, which must be the network's only image. Use 0.")
    forward = pipelines[driving.CAMERA]
    for name in SIDE_CAMERAS:
        if name not in pipelines:
            raise refuse(f"there is no {name}. Add it to env_params.cameras, or use 0.")
        if (pipelines[name].frame.shape, pipelines[name].lags) != (forward.frame.shape, forward.lags):
            raise refuse(f"the filters of {name} give {pipelines[name].output}, not {forward.output}. Remove them.")


def _check_classes(agent: CILAgentParameters, pipelines: dict[str, Pipeline], layout: Layout) -> None:
    memory, network = agent.memory, agent.network_wrappers["main"]
    categories = {
        name: pipeline.output.names for name, pipeline in pipelines.items() if pipeline.output.kind == "category"
    }
    key = memory.state_key_with_the_class_index
    if key not in categories:
        raise memory.error("state_key_with_the_class_index", unknown_name("category", key, categories))
    count = len(categories[key])
    if memory.num_classes != count:
        raise memory.error("num_classes", f"{key} has {count} classes ({', '.join(categories[key])}). Use {count}.")
    if excess := network.batch_size % count:
        nearest = [size for size in (network.batch_size - excess, network.batch_size - excess + count) if size]
        raise network.error(
            "batch_size",
            f"{network.batch_size} does not divide among {count} classes. Use {' or '.join(map(str, nearest))}.",
        )
    if len(layout.branches) not in (1, count):
        raise network.error(
            "heads_parameters",
            f"there are {len(layout.branches)} regression heads. Declare {count}, one per command, or 1 for them all.",
        )


def _checked_town(environment: CarlaEnvironmentParameters, backend: BackendChoice) -> Town:
    for suite in filter(None, (environment.experiment_suite, environment.test_suite)):
        check_suite(suite, backend)
    default = environment.experiment_suite.town if environment.experiment_suite else "Town01"
    try:
        town = load_town(environment.level or default)
        backend.check(town, [])
    except InputError as error:
        raise environment.error("level", str(error)) from None
    try:
        check_traffic(town, environment.recording.max_cars, environment.recording.max_walkers)
    except InputError as error:
        raise environment.recording.error("max_cars", str(error)) from None
    return town


def describe(plan: Plan) -> None:
    """Print the filters and the network."""
    rows = []
    for name, pipeline in plan.contract.pipelines.items():
        rows += [
            (name, "", pipeline.raw),
            *(("", step, space) for step, space in zip(pipeline.filters, pipeline.stages[1:], strict=True)),
        ]
    console.table("Observations", ["name", "filter", "space"], rows)
    layers = [
        ("" if index else name, stage, "x".join(map(str, stage.shape)), f"{stage.trainable_weights:,}")
        for name, stack in plan.layout.stacks().items()
        for index, stage in enumerate(stack.stages)
    ]
    console.table("Network", ["block", "layer", "output", "weights"], layers)
    console.say(f"{plan.layout.trainable_weights:,} trainable weights. Actions: {plan.contract.actions}.")
