"""Decides what a recording in the town stores if no preset says it."""

from collections.abc import Mapping, Sequence

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import find_driver
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.driving_spaces import CAMERA, TARGET_POINT, TARGET_POINT_SPACE
from coach_ext.core.errors import InputError
from coach_ext.core.stored import reading
from coach_ext.data.cameras import CORL2017
from coach_ext.driving.sensors.rig import require_numbers, sensor_kind, sensor_pipelines, usual_pipelines
from coach_ext.environments.loop import ActorSpec
from coach_ext.filters.pipeline import Pipeline
from coach_ext.policy.spec import stored_pipeline

_OWNER = "`sensors`"


def _of_benchmark(results: Sequence[BenchmarkResult]) -> dict[str, Pipeline]:
    with reading(results[0].path):
        return {name: stored_pipeline(content, None) for name, content in results[0].index["inputs"].items()}


def _named(sensors: object, backend: BackendChoice) -> dict[str, Pipeline]:
    if isinstance(sensors, Mapping):
        return sensor_pipelines(sensors, _OWNER) | {TARGET_POINT: Pipeline(TARGET_POINT_SPACE, {})}
    driver = find_driver(sensors, backend)
    if not driver.pipelines:
        raise InputError(f"{driver.name} declares no sensors that a dataset could store. Name another with --sensors.")
    return driver.pipelines


def chosen_pipelines(
    sensors: object,
    backend: BackendChoice,
    student: ActorSpec | None,
    failed: Sequence[BenchmarkResult],
    teacher: ActorSpec | None,
) -> dict[str, Pipeline]:
    """Return the observations to store: `sensors`, or else those of the first of the three drivers that has any."""
    if sensors is not None:
        chosen = _named(sensors, backend)
    else:
        candidates = [
            student.pipelines if student else {},
            _of_benchmark(failed) if failed else {},
            teacher.pipelines if teacher else {},
            _named({CAMERA: CORL2017}, backend),
        ]
        chosen = next(pipelines for pipelines in candidates if any(map(sensor_kind, pipelines.values())))
    require_numbers(chosen)
    return usual_pipelines() | chosen
