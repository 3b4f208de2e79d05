"""Checks a preset as a whole, and works out all that follows from it. No TensorFlow is needed."""

from dataclasses import dataclass
from pathlib import Path

from coach_ext.agents.demonstrations import SIDE_CAMERAS
from coach_ext.core import console
from coach_ext.core import driving_spaces as driving
from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.spaces import Space
from coach_ext.core.steps import TrainingSteps
from coach_ext.data.convert import open_any
from coach_ext.filters.pedals import PedalFilter, has_pedals
from coach_ext.filters.pipeline import Pipeline
from coach_ext.graph.setting import Setting, make_setting
from coach_ext.networks.layout import Layout, lay_out
from coach_ext.parameters.agent import CILAgentParameters, DAggerAgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.schedule import ScheduleParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.contract import Contract


@dataclass(frozen=True)
class Plan:
    agent: CILAgentParameters
    schedule: ScheduleParameters
    visualization: VisualizationParameters
    #: For every observation, whether the network takes it or not.
    pipelines: dict[str, Pipeline]
    layout: Layout
    contract: Contract
    #: None for a preset without an environment.
    setting: Setting | None

    @property
    def driving(self) -> Setting:
        if not self.setting:
            raise InputError("This preset has no environment to drive in. Use one that has, such as CARLA_CIL_Lite.")
        return self.setting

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
    def films(self) -> bool:
        return self.visualization.dump_mp4 or self.visualization.dump_gifs


def make_plan(
    agent: CILAgentParameters, environment: CarlaEnvironmentParameters | None, schedule: ScheduleParameters,
    visualization: VisualizationParameters,
) -> Plan:  # fmt: skip
    """The parameters are valid one by one."""
    if not environment:
        _check_nothing_drives(agent, schedule, visualization)
    spaces = _environment_spaces(environment) if environment else _dataset_spaces(agent)
    actions = spaces.pop(driving.ACTION)
    pipelines = _pipelines(agent, spaces)
    layout = lay_out(agent.network_wrappers["main"], {name: item.output for name, item in pipelines.items()}, actions)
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
        if not layout.speed_heads or not has_pedals(actions):
            raise agent.error("anti_stall", "the rule asks a speed head, and works both pedals. Add one, or use None.")
        inputs[driving.MEASUREMENTS] = pipelines[driving.MEASUREMENTS]
    pedals = PedalFilter(environment.allow_braking if environment else True)
    contract = Contract(
        inputs,
        actions,
        pedals,
        anti_stall=agent.anti_stall,
        needs_command=len(layout.branches) > 1 or driving.COMMAND in layout.inputs,
    )
    plan = Plan(
        agent, schedule, visualization, pipelines, layout, contract, make_setting(environment) if environment else None
    )
    if plan.films and plan.driving.backend.name != "builtin" and driving.CAMERA not in inputs:
        raise visualization.error(
            "", f"a server's videos show {driving.CAMERA}, which the network does not take. Switch them off."
        )
    return plan


def _environment_spaces(environment: CarlaEnvironmentParameters) -> dict[str, Space]:
    size = (environment.camera_height, environment.camera_width)
    return {str(camera): driving.camera_space(camera, *size) for camera in environment.cameras} | {
        driving.MEASUREMENTS: driving.MEASUREMENT_SPACE,
        driving.COMMAND: driving.COMMAND_SPACE,
        driving.ACTION: driving.ACTION_SPACE,
    }


def _dataset_spaces(agent: CILAgentParameters) -> dict[str, Space]:
    """The named dataset's fields. Until one is there, a car's stand in, so that the preset can be checked."""
    named = agent.memory.load_memory_from_file_path
    if not named or not Path(named).expanduser().exists():
        return _environment_spaces(CarlaEnvironmentParameters(cameras=list(driving.CameraTypes)))
    fields = open_any(Path(named).expanduser()).fields
    if driving.COMMAND not in fields or "steer" not in fields.get(driving.ACTION, driving.COMMAND_SPACE).names:
        raise InputError(f"{named} is not a recording of driving: it has {', '.join(fields)}. Give one that is.")
    return dict(fields)


def _check_nothing_drives(
    agent: CILAgentParameters, schedule: ScheduleParameters, visualization: VisualizationParameters
) -> None:
    wishes: list[tuple[Declared, str, object, str]] = [
        (schedule, "evaluation_steps", schedule.evaluation_steps.num_steps, "Use EnvironmentEpisodes(0)"),
        (schedule, "heatup_steps", schedule.heatup_steps.num_steps, "Leave it out"),
        (
            agent.algorithm,
            "num_consecutive_playing_steps",
            agent.algorithm.num_consecutive_playing_steps.num_steps,
            "Leave it out",
        ),
        (agent.memory, "default_dataset_path", agent.memory.default_dataset_path, "Use load_memory_from_file_path"),
        (agent, "", isinstance(agent, DAggerAgentParameters), "Use CILAgentParameters"),
        (visualization, "", visualization.dump_mp4 or visualization.dump_gifs, "Switch the videos off"),
    ]
    for holder, name, wanted, remedy in wishes:
        if wanted:
            raise holder.error(name, f"this needs an environment, and the preset has none. {remedy}.")


def _pipelines(agent: CILAgentParameters, spaces: dict[str, Space]) -> dict[str, Pipeline]:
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
            raise refuse(f"there is no {name}. Add it to env_params.cameras, if the preset has them, or use 0.")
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
