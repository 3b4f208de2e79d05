"""Plays an episode of a stored benchmark back, from its scene and its controls.

The simulator is deterministic, so an episode is rendered large only when its video is wanted.
"""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.events import RED_LIGHT
from coach_ext.benchmarks.filming import ONE_SLOT, title_of, viewer_frames
from coach_ext.benchmarks.own_scenarios import load_stored_types
from coach_ext.benchmarks.protocols import protocol_of
from coach_ext.benchmarks.record import EpisodeRecord, controls_of, place_at
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core.driving_spaces import SEMANTIC_CLASSES, image_space
from coach_ext.core.errors import DepartedError, InputError
from coach_ext.core.lidar import LidarHistogram
from coach_ext.core.predicted_plan import as_predictions
from coach_ext.core.spaces import Batch
from coach_ext.core.stored import reading, require
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.town import BAKED_TOWNS, Town
from coach_ext.driving.viewer import SCREEN
from coach_ext.driving.weathers import WEATHERS
from coach_ext.driving.world import COLLISION_FIELDS
from coach_ext.filters.pipeline import Pipeline
from coach_ext.policy.spec import stored_pipeline
from coach_ext.simulator.facts import IDENTITY

#: Processors round differently, which moves a car by far less than this.
_SAME_PLACE_M = 0.05
_MOST_CAMERAS = 64
_WATCH_LIVE = "Watch its driver live: coach watch POLICY --episode N, with the same options."


@dataclass
class _StoredControls:
    """An actor that repeats what a driver once did."""

    controls: Iterator[np.ndarray]
    #: The PREDICTED_PLAN of each step, or nothing.
    plans: Iterator[np.void]
    predictions: Batch = field(default_factory=dict)

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        plan = next(self.plans, None)
        self.predictions = {} if plan is None else as_predictions(plan)
        return next(self.controls)[None]


def town_of(result: BenchmarkResult) -> Town | None:
    """Return the town of some results, or None if they name none, or one that is not on this machine as it was."""
    if not result.index and result.town not in BAKED_TOWNS:  # Reading a large map takes long, and it has no routes.
        return None
    try:
        town = load_town(result.index["settings"]["suite"]["town"] if result.index else result.town)
    except InputError:
        return None
    if not town.file:  # A baked town keeps its roads when it is baked again. The simulator's version tells the rest.
        return town
    has_changed = result.index and town.digest != result.index["settings"]["map_sha256"]
    return None if has_changed else town


def can_play_back(result: BenchmarkResult) -> bool:
    """Say whether it was driven in this version of the built-in simulator. `played_back` still checks each episode."""
    return bool(result.index) and result.index["settings"]["simulator"] == [IDENTITY.simulator, IDENTITY.version]


def _can_render(pipeline: Pipeline) -> bool:
    space = pipeline.stored
    if space.truth:
        return pipeline.sensor is not None and pipeline.sensor.space == space
    if space.scan:
        return LidarHistogram.of_space(space).space == space
    view = space.view
    if not view or view.up_m <= 0 or np.abs(astuple(view)).max() >= 1000 or max(space.shape) > 4096:
        return False
    return space in [
        image_space(kind, space.shape[0], space.shape[1], view) for kind in ("colour", "depth", *SEMANTIC_CLASSES)
    ]


def _begun(record: EpisodeRecord, town: Town, cameras: dict[str, Pipeline]) -> DrivingEnvironment:
    """Return an environment in whose slot 0 the episode has begun again."""
    assert record.trace is not None and record.setup
    setup = record.setup
    # The simulator's kernels do not check their indices.
    require(setup.scene.weather in range(len(WEATHERS)), "an episode has an unknown weather")
    require(not setup.scene.town and not setup.scene.is_confined, "an episode names a town of its own")
    require(np.isfinite(controls_of(record.trace)).all(), "a control is not a number")
    are_sound = len(cameras) <= _MOST_CAMERAS and all(map(_can_render, cameras.values()))
    require(are_sound, "it has a camera that no car could have")
    environment = BackendChoice().open(town, cameras, 1, Path())
    limit_s = record.time_limit_s or math.inf
    episode = Episode(
        protocol_of(record.protocol), setup.scene, setup.goal, limit_s, command_timing=setup.command_timing
    )
    environment.begin(0, episode)
    return environment


def _first_departure(record: EpisodeRecord, town: Town) -> int | None:
    """Drive the episode again without pictures. Return the first step at which it is another, or None."""
    assert record.trace is not None
    environment = _begun(record, town, {})
    drive = environment.referees[0].drive
    last_step = record.steps - 1
    impulses = np.zeros(len(COLLISION_FIELDS))
    for step, controls in enumerate(controls_of(record.trace)):
        has_ended = bool(environment.step(ONE_SLOT, controls[None]))
        for contact in environment.world(0).contacts:
            impulses[contact.kind] += contact.impulse
        is_elsewhere = math.dist(drive.place, place_at(record.trace, step)) > _SAME_PLACE_M
        has_hit_otherwise = any(
            not math.isclose(impulse, record.trace[name][step], rel_tol=0.05, abs_tol=1)
            for name, impulse in zip(COLLISION_FIELDS, impulses, strict=True)
        )
        if is_elsewhere or has_hit_otherwise or (has_ended and step < last_step):
            return step
    red_lights = [event for event in drive.events if event.kind == RED_LIGHT]
    stored_red_lights = [event for event in record.events if event.kind == RED_LIGHT]
    if len(red_lights) != len(stored_red_lights):
        return min(last_step if event.step is None else event.step for event in red_lights + stored_red_lights)
    return None


def played_back(
    result: BenchmarkResult, record: EpisodeRecord, first_step: int = 0, end_step: int | None = None
) -> Iterator[np.ndarray]:
    """Return the viewer's frames of these steps. Raises DepartedError if they would show another episode."""
    town = town_of(result)
    if not town or not can_play_back(result):
        raise InputError(
            f"{result.path} was driven in another simulator or version ({result.backend_label}), or on a map that is "
            f"not here, so it cannot be played again. {_WATCH_LIVE}"
        )
    load_stored_types(result.index.get("scenario_types", {}))
    with reading(result.path):
        inputs = {name: stored_pipeline(content, None) for name, content in result.index["inputs"].items()}
        inputs = {name: pipeline for name, pipeline in inputs.items() if pipeline.raw.kind == "image"}
        environment = _begun(record, town, inputs | SCREEN)
        departure = _first_departure(record, town)
    if departure is not None:
        raise DepartedError(
            f"Episode {record.number} of {result.path} cannot be shown: played again, it departs from its stored "
            f"trace after {departure * record.step_s:.1f} s, so the simulator has changed since. Its scores stand as "
            f"they are stored. {_WATCH_LIVE}"
        )
    assert record.trace is not None
    controls = controls_of(record.trace)
    for unseen in controls[:first_step]:
        environment.step(ONE_SLOT, unseen[None])
    shown = controls[first_step:end_step]
    plans = () if record.plans is None else record.plans[first_step:end_step]
    title = title_of(record.number, record.listing)
    return viewer_frames(environment, _StoredControls(iter(shown), iter(plans)), inputs, title, len(shown))
