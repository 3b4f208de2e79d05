"""Keeps the bonnet of a dataset's car from a filter that would take it for the road."""

import math

from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.manifest import Manifest
from coach_ext.filters.observation import ObservationCropFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.filters.reprojection import ObservationReprojectionFilter

_FILTER_NAME = "without bonnet"
#: The share of a row by which rounding may misplace the bonnet's edge.
_ROW_TOLERANCE = 1e-6


def reprojects(pipeline: Pipeline) -> bool:
    return any(isinstance(step, ObservationReprojectionFilter) for step in pipeline.filters.values())


def without_bonnet(pipeline: Pipeline, manifest: Manifest) -> Pipeline:
    """Return the forward camera's pipeline, which `reprojects`, with the dataset's bonnet cropped off before that.

    The crop is saved with the policy, which then meets the same pictures whether a bonnet is in them or not.
    """
    steps = list(pipeline.filters.items())
    index = next(index for index, (_, step) in enumerate(steps) if isinstance(step, ObservationReprojectionFilter))
    pictures = pipeline.stages[index]
    bonnet = Vehicle.parse(manifest.source.get("vehicle")).bonnet
    recorded_view = manifest.fields[CAMERA].view if CAMERA in manifest.fields else None
    if not bonnet or not recorded_view or not pictures.view:
        return pipeline
    edges = recorded_view.locate(pictures.view)
    if not edges:
        return pipeline
    top, bottom, _, _ = edges
    height = pictures.shape[0]
    clear_rows = math.floor(height * (1 - bonnet - top) / (bottom - top) + _ROW_TOLERANCE)
    if not 0 < clear_rows < height:
        return pipeline
    steps.insert(index, (_FILTER_NAME, ObservationCropFilter((0, 0, 0), (clear_rows, -1, -1))))
    return Pipeline(pipeline.raw, dict(steps))
