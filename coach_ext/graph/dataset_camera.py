"""Gives the town the camera that a dataset was recorded with, where the preset has not chosen one."""

import copy
from collections.abc import Iterable, Mapping

from coach_ext.core import console
from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space
from coach_ext.data.transitions import OBSERVATION
from coach_ext.filters.observation import ObservationCropFilter
from coach_ext.filters.pipeline import InputFilter, Pipeline
from coach_ext.parameters.agent import AgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters


def with_dataset_camera(
    agent: AgentParameters, environment: CarlaEnvironmentParameters, stored: Mapping[str, Space]
) -> tuple[AgentParameters, CarlaEnvironmentParameters]:
    """Return parameters under which the network can read a dataset whose fields have the spaces `stored`.

    These are the preset's own if they fit, and otherwise copies with the dataset's camera. Raises InputError if the
    preset has chosen cameras that do not fit.
    """
    spaces = environment.camera_spaces
    cameras = _recorded_cameras(spaces, stored)
    misfits = _unreadable(cameras, agent, spaces, stored)
    if not misfits:
        return agent, environment

    has_chosen_cameras = isinstance(environment.cameras, dict) or spaces != CarlaEnvironmentParameters().camera_spaces
    if has_chosen_cameras:
        raise environment.error(
            "cameras",
            f"the dataset's {misfits[0]} is from another camera. Write {_declaration(cameras)}, with any other cameras "
            "that you need, and give crops in the rows and columns of those frames.",
        )

    environment = copy.deepcopy(environment)
    environment.cameras = cameras
    note = f"Note: the town takes the dataset's camera, as if by {_declaration(cameras)}."

    declared = agent.input_filter.observation_filters
    chain = declared.get(CAMERA, {})
    without_crops = {name: step for name, step in chain.items() if not isinstance(step, ObservationCropFilter)}
    has_crop = len(without_crops) < len(chain)
    if stored[CAMERA].shape != spaces[CAMERA].shape and has_crop:
        agent = copy.copy(agent)
        agent.input_filter = InputFilter(declared | {CAMERA: without_crops})
        note += f" The preset's crop is for frames of {spaces[CAMERA]}, so it is left out."
    console.say(note)
    return agent, environment


def _recorded_cameras(names: Iterable[str], stored: Mapping[str, Space]) -> dict[str, Camera]:
    """Return the camera of each of these observations that the dataset has, where it says which camera that was."""
    cameras = {}
    for name in names:
        camera = Camera.of_space(stored[name]) if name in stored else None
        if camera:
            cameras[name] = camera
    return cameras


def _unreadable(
    names: Iterable[str], agent: AgentParameters, spaces: Mapping[str, Space], stored: Mapping[str, Space]
) -> list[str]:
    """List those of these observations that the network takes, but that its filters cannot read from the dataset."""
    chains = agent.default_filters() | agent.input_filter.observation_filters
    embedders = agent.main_network.input_embedders_parameters if agent.main_network else {}
    unreadable = []
    for name in names:
        is_taken = name in embedders or OBSERVATION in embedders
        if is_taken and not _can_read(Pipeline(spaces[name], chains.get(name, {})), stored[name]):
            unreadable.append(name)
    return unreadable


def _can_read(pipeline: Pipeline, stored: Space) -> bool:
    try:
        adapted = pipeline.with_crop_of(stored) or pipeline
        adapted.reader(stored)
    except InputError:
        return False
    return True


def _declaration(cameras: Mapping[str, Camera]) -> str:
    """Return the line of a preset that declares these cameras."""
    entries = ", ".join(f"{name!r}: {_constructor_call(camera)}" for name, camera in cameras.items())
    return f"env_params.cameras = {{{entries}}}"


def _constructor_call(camera: Camera) -> str:
    """Return the code that makes this camera. Fields that have their defaults are left out."""
    changed = [name for name in camera.field_names() if getattr(camera, name) != getattr(Camera, name)]
    keywords = ", ".join(f"{name}={getattr(camera, name)!r}" for name in changed)
    return f"coach.Camera({keywords})"
