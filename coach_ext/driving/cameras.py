"""The cameras that a user's driver, or a Gymnasium environment, asks for."""

from collections.abc import Mapping
from typing import Any

from coach_ext.core.driving_spaces import CORL2017_ROWS
from coach_ext.core.errors import InputError
from coach_ext.core.machine import size_text
from coach_ext.core.origins import declared_at
from coach_ext.core.spaces import LARGEST_FRAME_BYTES
from coach_ext.data.cameras import CORL2017
from coach_ext.filters.observation import ImageObservationSpace, ObservationCropFilter, ObservationRescaleToSizeFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import CarlaEnvironmentParameters


def camera_pipelines(cameras: Any, owner: str) -> dict[str, Pipeline]:
    """`cameras` is as `env_params.cameras`, where a dict may also hold "corl2017". Each entry is delivered."""
    small = [name for name, item in cameras.items() if item == CORL2017] if isinstance(cameras, Mapping) else []
    own = {name: item for name, item in cameras.items() if name not in small} if small else cameras
    with declared_at(owner):
        declared = [CarlaEnvironmentParameters(cameras=part) for part in (own, small)]
    for part in declared:
        part.validate()
    pipelines = {name: Pipeline(space, {}) for name, space in declared[0].camera_spaces.items()}
    for name, space in declared[1].camera_spaces.items():
        crop = ObservationCropFilter((CORL2017_ROWS[0], 0, 0), (CORL2017_ROWS[1], -1, -1))
        rescale = ObservationRescaleToSizeFilter(ImageObservationSpace((88, 200, space.shape[2])))
        pipelines[name] = Pipeline(space, {"crop": crop, "rescale": rescale})
    return pipelines


def require_few_pixels(pipelines: Mapping[str, Pipeline], name: str) -> None:
    """Raise InputError if the pictures that one car's cameras deliver in a step are past the limit together."""
    size_bytes = sum(pipeline.stored.size_bytes for pipeline in pipelines.values())
    if size_bytes > LARGEST_FRAME_BYTES:
        raise InputError(
            f"{name} has {len(pipelines)} cameras, whose pictures take {size_text(size_bytes)} in each step, and the "
            f"limit is {LARGEST_FRAME_BYTES >> 20} MB. Use fewer cameras, or smaller ones."
        )
