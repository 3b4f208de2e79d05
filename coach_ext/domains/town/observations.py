"""What a car in a town observes, and the filters that its cameras get where a preset gives them none."""

from coach_ext.core.driving_spaces import (
    ACTION_SPACE,
    ALL_COMMANDS_SPACE,
    COMMAND,
    COMMAND_SPACE,
    CROPPED_SIZE,
    MEASUREMENT_SPACE,
    MEASUREMENTS,
    TARGET_POINT,
    TARGET_POINT_SPACE,
    camera_space,
)
from coach_ext.core.spaces import Space
from coach_ext.data.task import Task
from coach_ext.data.transitions import OBSERVATION
from coach_ext.filters.observation import (
    ImageObservationSpace,
    ObservationCropFilter,
    ObservationFilter,
    ObservationRescaleToSizeFilter,
)
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.agent import AgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters


def town_task(environment: CarlaEnvironmentParameters) -> Task:
    commands = ALL_COMMANDS_SPACE if environment.lane_change_commands else COMMAND_SPACE
    observations = environment.camera_spaces | environment.sensor_spaces
    observations |= {MEASUREMENTS: MEASUREMENT_SPACE, COMMAND: commands}
    if environment.target_point:
        observations[TARGET_POINT] = TARGET_POINT_SPACE
    return Task(observations, ACTION_SPACE)


def default_camera_filters(task: Task, agent: AgentParameters) -> dict[str, dict[str, ObservationFilter]]:
    """Return filters for the cameras that the network does not name, since a whole frame is huge.

    A network that names no camera sees each at the CoRL2017 dataset's size. Otherwise, a depth or segmentation picture
    that it does not take is cut and shrunk as the colour picture of the same view is.
    """
    embedders = agent.main_network.input_embedders_parameters if agent.main_network else {}
    cameras = {name: space for name, space in task.observations.items() if space.view}
    unnamed = {name: space for name, space in cameras.items() if name not in embedders}
    has_only_whole_frames = all(space == camera_space(name) for name, space in cameras.items())
    if OBSERVATION in embedders or (embedders and unnamed == cameras and has_only_whole_frames):
        return {name: {"rescale": _rescale(*CROPPED_SIZE, space)} for name, space in unnamed.items()}
    chains = agent.default_filters() | agent.input_filter.observation_filters
    stored_by_view = {}
    for name, space in cameras.items():
        if space.is_colour_image and space.view not in stored_by_view:
            stored_by_view[space.view] = Pipeline(space, chains.get(name, {})).stored
    return {
        name: _filters_to(stored_by_view[space.view], space)
        for name, space in unnamed.items()
        if not space.is_colour_image and space.view in stored_by_view
    }


def _rescale(height: int, width: int, space: Space) -> ObservationFilter:
    return ObservationRescaleToSizeFilter(ImageObservationSpace((height, width, space.shape[2])))


def _filters_to(picture: Space, whole: Space) -> dict[str, ObservationFilter]:
    """Return the filters that give a `whole` frame the view and the size of `picture`."""
    assert whole.view and picture.view
    edges = whole.view.locate(picture.view)
    assert edges
    top, bottom, left, right = edges
    height, width, _ = whole.shape
    crop = ObservationCropFilter(
        (round(top * height), round(left * width), 0), (round(bottom * height), round(right * width), -1)
    )
    return {"crop": crop, "rescale": _rescale(picture.shape[0], picture.shape[1], whole)}
