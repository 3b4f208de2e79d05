"""Gives the town the camera that a dataset was recorded with, where the preset has not chosen one."""

import copy
from collections.abc import Mapping

from coach_ext.core import console
from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data.transitions import OBSERVATION
from coach_ext.filters.observation import ObservationCropFilter, ObservationFilter
from coach_ext.filters.pipeline import InputFilter, Pipeline
from coach_ext.parameters.agent import AgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters


def with_dataset_camera(
    agent: AgentParameters, environment: CarlaEnvironmentParameters, stored: Mapping[str, Space]
) -> tuple[AgentParameters, CarlaEnvironmentParameters]:
    """The preset's own parameters, or changed copies. `stored` are the dataset's fields."""
    spaces, chains = environment.camera_spaces, agent.default_filters() | agent.input_filter.observation_filters
    embedders = agent.main_network.input_embedders_parameters if agent.main_network else {}
    found = {name: camera for name in spaces if name in stored and (camera := Camera.of_space(stored[name]))}
    misfits = [
        name
        for name in found
        if {name, OBSERVATION} & embedders.keys()
        and not _can_read(Pipeline(spaces[name], chains.get(name, {})), stored[name])
    ]
    if not misfits:
        return agent, environment
    if isinstance(environment.cameras, dict) or spaces != CarlaEnvironmentParameters().camera_spaces:
        raise environment.error(
            "cameras",
            f"the dataset's {misfits[0]} is from another camera. Write {_declaration(found)}, with any other cameras "
            "that you need, and give crops in the rows and columns of those frames.",
        )
    (environment := copy.deepcopy(environment)).cameras = found
    declared = agent.input_filter.observation_filters
    chain, note = (
        declared.get(CAMERA, {}),
        f"Note: the town takes the dataset's camera, as if by {_declaration(found)}.",
    )
    if stored[CAMERA].shape != spaces[CAMERA].shape and any(map(_is_crop, chain.values())):
        kept = {name: step for name, step in chain.items() if not _is_crop(step)}
        (agent := copy.copy(agent)).input_filter = InputFilter(declared | {CAMERA: kept})
        note += f" The preset's crop is for frames of {spaces[CAMERA]}, so it is left out."
    console.say(note)
    return agent, environment


def _is_crop(step: ObservationFilter) -> bool:
    return isinstance(step, ObservationCropFilter)


def _can_read(pipeline: Pipeline, stored: Space) -> bool:
    try:
        (pipeline.with_crop_of(stored) or pipeline).reader(stored)
    except InputError:
        return False
    return True


def _declaration(cameras: Mapping[str, Camera]) -> str:
    def written(camera: Camera) -> str:
        names = [name for name in camera.field_names() if getattr(camera, name) != getattr(Camera, name)]
        return f"coach.Camera({', '.join(f'{name}={getattr(camera, name)!r}' for name in names)})"

    return f"env_params.cameras = {{{', '.join(f'{name!r}: {written(item)}' for name, item in cameras.items())}}}"
