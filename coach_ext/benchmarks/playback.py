"""Plays an episode of a stored benchmark again, from its scene and its controls."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from coach_ext.benchmarks import dashboard
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import RED_LIGHT, controls_of
from coach_ext.benchmarks.folder import BenchmarkResult, ScoredEpisode
from coach_ext.core.driving_spaces import image_space
from coach_ext.core.errors import DepartedError, InputError
from coach_ext.core.spaces import Batch
from coach_ext.core.stored import reading, require
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import COLLISION_FIELDS
from coach_ext.filters.pipeline import Pipeline
from coach_ext.policy.spec import stored_pipeline
from coach_ext.simulator.facts import IDENTITY
from coach_ext.simulator.sensors.camera.weather import WEATHERS

_SLOTS = np.zeros(1, int)
#: Processors round differently, which moves a car by far less than this.
_SAME_PLACE_M = 0.05


@dataclass
class _Script:
    controls: Iterator[np.ndarray]

    def act(self, observations: Batch, slots: np.ndarray) -> np.ndarray:
        return next(self.controls)[None]


def town_of(result: BenchmarkResult) -> Town | None:
    try:
        town = load_town(result.index["settings"]["suite"]["town"] if result.index else result.town)
    except InputError:
        return None  # A map of the user's own that is not on this machine, or a log that does not say.
    return town if not result.index or town.digest == result.index["settings"]["map_sha256"] else None


def can_replay(result: BenchmarkResult) -> bool:
    """Say whether it was driven in this version of the built-in simulator. `replayed` still checks each episode."""
    return bool(result.index.get("settings", {}).get("simulator") == [IDENTITY.simulator, IDENTITY.version])


def _begun(
    result: BenchmarkResult, episode: ScoredEpisode, town: Town, cameras: dict[str, Pipeline]
) -> tuple[DrivingEnvironment, np.ndarray]:
    """The episode in slot 0, and its controls."""
    assert episode.trace is not None
    # The simulator's kernels do not check their indices.
    require(episode.details["scene"]["weather"] in range(len(WEATHERS)), "an episode has an unknown weather")
    require(not episode.details["scene"].get("town"), "an episode names a town of its own")
    require(np.isfinite(controls := controls_of(episode.trace)).all(), "a control is not a number")
    require(len(cameras) <= 64 and all(map(_can_render, cameras.values())), "it has a camera that no car could have")
    environment = BackendChoice().open(town, cameras, 1, Path())
    ends = bool(result.index["settings"]["suite"].get("collision_ends_episode"))
    environment.begin(0, replace(episode.episode(), collision_ends=ends))
    return environment, controls


def _first_departure(result: BenchmarkResult, episode: ScoredEpisode, town: Town) -> int | None:
    """Drive the episode again without pictures. Return the first step at which it is another, or None."""
    environment, controls = _begun(result, episode, town, {})
    assert episode.trace is not None
    for step, (control, stored) in enumerate(zip(controls, episode.trace, strict=True)):
        has_ended = bool(environment.step(_SLOTS, control[None]))
        player = environment.backend.world(0).player
        has_moved = math.dist((player["x"], player["y"]), (stored["pos_x"], stored["pos_y"])) > _SAME_PLACE_M
        has_hit_another = any(
            not math.isclose(player[name], stored[name], rel_tol=0.05, abs_tol=1) for name in COLLISION_FIELDS
        )
        if has_moved or has_hit_another or (has_ended and step < len(controls) - 1):
            return step
    red_light_steps = environment.referees[0].infraction_steps[RED_LIGHT]
    if len(red_light_steps) != episode.red_lights:
        return min([*red_light_steps, *episode.infraction_steps.get(RED_LIGHT, ()), len(controls) - 1])
    return None


def replayed(
    result: BenchmarkResult, episode: ScoredEpisode, first_step: int = 0, end_step: int | None = None
) -> Iterator[np.ndarray]:
    """Return the dashboard's frames of these steps. Raises DepartedError if they would show another episode."""
    if not (town := town_of(result)) or not can_replay(result):
        raise InputError(
            f"{result.path} was driven in another simulator ({result.backend_label}) or on a map that is not here, so "
            "it cannot be played again. Watch its driver live: coach watch POLICY --episode N, with the same options."
        )
    with reading(result.path):
        inputs = {name: stored_pipeline(item, None) for name, item in result.index.get("inputs", {}).items()}
        environment, controls = _begun(result, episode, town, inputs | dashboard.SCREEN)
        departure = _first_departure(result, episode, town)
    if departure is not None:
        raise DepartedError(
            f"Episode {episode.number} of {result.path} cannot be shown: played again, it departs from its stored "
            f"trace after {departure * episode.step_s:.1f} s, so the simulator has changed since. Its scores stand as "
            "they are stored. Watch its driver live: coach watch POLICY --episode N, with the same options."
        )
    for control in controls[:first_step]:
        environment.step(_SLOTS, control[None])
    title, rest = f"Episode {episode.number}, {episode.task}", controls[first_step:end_step]
    return dashboard.frames(environment, _Script(iter(rest)), inputs, title, len(rest))


def _can_render(pipeline: Pipeline) -> bool:
    space, view = pipeline.stored, pipeline.stored.view
    kinds = (image_space(kind, space.shape[0], space.shape[1], view) for kind in ("colour", "depth", "label") if view)
    return bool(
        view and space in kinds and view.up_m > 0 and np.abs(astuple(view)).max() < 1000 and max(space.shape) <= 4096
    )
