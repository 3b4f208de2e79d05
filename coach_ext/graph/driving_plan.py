"""Works out and checks what a driving agent sees."""

from pathlib import Path

from coach_ext.core import driving_spaces as driving
from coach_ext.core.driving_spaces import SIDE_CAMERAS
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.spaces import Space
from coach_ext.data.opening import open_any
from coach_ext.filters.pedals import PedalFilter, has_pedals
from coach_ext.filters.pipeline import Pipeline
from coach_ext.graph.plan import Inputs, make_pipelines, refuse_wishes
from coach_ext.graph.town_setting import town_setting
from coach_ext.networks.layout import Layout, lay_out
from coach_ext.parameters.agent import CILAgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.contract import Contract


def driving_inputs(
    driver: CILAgentParameters | NESAgentParameters, environment: CarlaEnvironmentParameters | None,
    visualization: VisualizationParameters,
) -> Inputs:  # fmt: skip
    agent = driver if isinstance(driver, CILAgentParameters) else _as_cloned(driver)
    refuse_wishes(
        [
            (visualization, "render", visualization.render, "Film it with -dm, or drive in it with --play"),
            (
                visualization,
                "verbosity",
                visualization.verbosity == "high",
                "A benchmark's measurements.csv has each step",
            ),
        ],
        "the town does not offer this",
    )
    spaces = _environment_spaces(environment) if environment else _dataset_spaces(agent)
    actions, forward = spaces.pop(driving.ACTION), agent.input_filter.observation_filters.get(driving.CAMERA, {})
    pipelines = make_pipelines(
        agent.input_filter, spaces, dict.fromkeys(SIDE_CAMERAS if agent.memory.side_camera_share else (), forward)
    )
    layout = lay_out(agent.network_wrappers["main"], {name: item.output for name, item in pipelines.items()}, actions)
    _check_classes(agent, pipelines, layout)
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
    setting = town_setting(environment, visualization.films) if environment else None
    if setting and setting.films and setting.backend.name != "builtin" and driving.CAMERA not in inputs:
        raise visualization.error(
            "", f"a server's videos show {driving.CAMERA}, which the network does not take. Switch them off."
        )
    return Inputs(pipelines, layout, contract, setting)


def _as_cloned(agent: NESAgentParameters) -> CILAgentParameters:
    """An evolved driver sees and acts as a cloned one does."""
    cloned = CILAgentParameters(network_wrappers=agent.network_wrappers, input_filter=agent.input_filter)
    cloned.check()
    return cloned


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
        raise InputError(
            f"{named} is not a recording of driving: it has {', '.join(fields)}. Give one that is, or use Dataset_BC."
        )
    return dict(fields)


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
