"""The sensors that a driver or a Gymnasium environment asks for, as pipelines by the names of their observations."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import (
    ALL_COMMANDS_SPACE,
    COMMAND,
    COMMAND_SPACE,
    CORL2017_ROWS,
    CROPPED_SIZE,
    MEASUREMENT_SPACE,
    MEASUREMENTS,
    TARGET_POINT,
    TARGET_POINT_SPACE,
)
from coach_ext.core.errors import InputError
from coach_ext.core.lidar import LidarHistogram
from coach_ext.core.machine import size_text
from coach_ext.core.origins import declared_at
from coach_ext.core.privileged import PrivilegedSensor
from coach_ext.core.sensor import Sensor
from coach_ext.core.spaces import LARGEST_FRAME_BYTES, Space
from coach_ext.data.cameras import CORL2017
from coach_ext.driving.sensors.state import StateSensor
from coach_ext.filters.observation import ImageObservationSpace, ObservationCropFilter, ObservationRescaleToSizeFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import CarlaEnvironmentParameters, can_name_sensor


def sensor_kind(pipeline: Pipeline) -> type[Sensor] | None:
    """Return the class of the sensor behind an observation, or None if it has none, as the command has not."""
    if pipeline.sensor:
        return type(pipeline.sensor)
    if pipeline.raw.scan:
        return LidarHistogram
    return Camera if pipeline.raw.kind == "image" else None


def is_known_by_space(pipeline: Pipeline) -> bool:
    """Say whether an observation's space says all about its sensor, if it has one."""
    return not pipeline.sensor or pipeline.raw.kind == "image" or bool(pipeline.raw.truth)


def simulated_sensors(pipelines: Mapping[str, Pipeline]) -> dict[str, Pipeline]:
    """Return those observations that a backend has to deliver."""
    return {
        name: pipeline
        for name, pipeline in pipelines.items()
        if sensor_kind(pipeline) and not isinstance(pipeline.sensor, StateSensor | PrivilegedSensor)
    }


def sensor_pipelines(sensors: Mapping[str, object], owner: str) -> dict[str, Pipeline]:
    """Return the pipelines of a driver's `sensors`. Raises InputError, which names `owner`, for a wrong one."""
    pipelines: dict[str, Pipeline] = {}
    for name, sensor in sensors.items():
        if not can_name_sensor(name):
            raise InputError(f"{owner}: {name!r} cannot name a sensor. Use a word of your own, such as 'rear'.")
        if isinstance(sensor, str) and sensor == CORL2017:
            pipelines |= camera_pipelines({name: sensor}, owner)
            continue
        if not isinstance(sensor, Sensor):
            raise InputError(f"{owner}: the sensor {name} is {sensor!r:.60}. Give one such as Camera() or GNSS().")
        sensor.validate()
        pipelines[name] = Pipeline(sensor.space, {}, sensor)
    return pipelines


def camera_pipelines(cameras: object, owner: str) -> dict[str, Pipeline]:
    """Return the pipelines of `cameras`, which is as `env_params.cameras`, but a dict may also hold "corl2017"."""
    small_names = []
    if isinstance(cameras, Mapping):
        small_names = [name for name, camera in cameras.items() if camera == CORL2017]
        cameras = {name: camera for name, camera in cameras.items() if name not in small_names}
    pipelines = {name: Pipeline(space, {}) for name, space in _camera_spaces(cameras, owner).items()}
    for name, space in _camera_spaces(small_names, owner).items():
        crop = ObservationCropFilter((CORL2017_ROWS[0], 0, 0), (CORL2017_ROWS[1], -1, -1))
        rescale = ObservationRescaleToSizeFilter(ImageObservationSpace((*CROPPED_SIZE, space.shape[2])))
        pipelines[name] = Pipeline(space, {"crop": crop, "rescale": rescale})
    return pipelines


def usual_pipelines() -> dict[str, Pipeline]:
    """Return the observations that every driver gets."""
    return {MEASUREMENTS: Pipeline(MEASUREMENT_SPACE, {}), COMMAND: Pipeline(COMMAND_SPACE, {})}


def require_numbers(pipelines: Mapping[str, Pipeline]) -> None:
    """Raise InputError for a sensor whose readings no dataset or Gymnasium space can hold."""
    for name, pipeline in pipelines.items():
        if np.dtype(pipeline.stored.dtype).kind not in "iuf":
            raise InputError(f"The sensor {name} gives text, and only numbers can be kept. Leave it out.")


def rig_pipelines(
    owner: str, cameras: object, sensors: Mapping[str, object], *, target_point: bool, lane_change_commands: bool
) -> dict[str, Pipeline]:
    """Return the observations that `owner` asks for, beside the speed and the usual commands."""
    of_sensors = sensor_pipelines(sensors, owner)
    of_cameras = camera_pipelines(cameras, owner)
    shared_names = of_cameras.keys() & of_sensors.keys()
    if shared_names:
        raise InputError(f"{owner} has {min(shared_names)} among both its cameras and its sensors. Leave one out.")
    pipelines = of_cameras | of_sensors
    require_few_pixels(pipelines, owner)
    if target_point:
        pipelines[TARGET_POINT] = Pipeline(TARGET_POINT_SPACE, {})
    if lane_change_commands:
        pipelines[COMMAND] = Pipeline(ALL_COMMANDS_SPACE, {})
    return pipelines


def _camera_spaces(cameras: object, owner: str) -> dict[str, Space]:
    with declared_at(owner):
        environment = CarlaEnvironmentParameters(cameras=cast(list[str], cameras))
    environment.validate()
    return environment.camera_spaces


def require_few_pixels(pipelines: Mapping[str, Pipeline], name: str) -> None:
    """Raise InputError if the pictures that one car's cameras deliver in a step are past the limit together."""
    size_bytes = sum(pipeline.stored.size_bytes for pipeline in pipelines.values())
    if size_bytes > LARGEST_FRAME_BYTES:
        raise InputError(
            f"{name} has {len(pipelines)} cameras, whose pictures take {size_text(size_bytes)} in each step, and the "
            f"limit is {LARGEST_FRAME_BYTES >> 20} MB. Use fewer cameras, or smaller ones."
        )
