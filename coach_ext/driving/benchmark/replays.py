"""Plays an episode of a stored benchmark again, from its scene and its controls."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from coach_ext.core.driving_spaces import image_space
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Batch
from coach_ext.core.stored import reading, require
from coach_ext.driving import dashboard
from coach_ext.driving.backends.builtin.camera.weather import WEATHERS
from coach_ext.driving.backends.builtin.facts import IDENTITY
from coach_ext.driving.backends.choice import BackendChoice
from coach_ext.driving.benchmark.folder import BenchmarkResult, ScoredEpisode
from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.episode import RED_LIGHT, controls_of
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.town import Town
from coach_ext.filters.pipeline import Pipeline
from coach_ext.policy.spec import stored_pipeline

_SLOTS = np.zeros(1, int)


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


def with_red_light_steps(result: BenchmarkResult, episode: ScoredEpisode, town: Town) -> ScoredEpisode:
    """The first release only counted them, so its episodes are driven again to find when."""
    if not episode.red_lights or "red_light_steps" in episode.details or not can_replay(result):
        return episode
    environment, controls = _begun(result, episode, town, {})
    for control in controls:
        environment.step(_SLOTS, control[None])
    steps = environment.referees[0].infraction_steps[RED_LIGHT]
    return replace(episode, details=episode.details | {"red_light_steps": steps})


def replayed(
    result: BenchmarkResult, episode: ScoredEpisode, first_step: int = 0, end_step: int | None = None
) -> Iterator[np.ndarray]:
    """The dashboard's frames of these steps."""
    if not (town := town_of(result)) or not can_replay(result):
        raise InputError(
            f"{result.path} was driven in another simulator ({result.backend_label}) or on a map that is not here, so "
            "it cannot be played again. Watch its driver live: coach watch POLICY --episode N, with the same options."
        )
    with reading(result.path):
        inputs = {name: stored_pipeline(item, None) for name, item in result.index.get("inputs", {}).items()}
        environment, controls = _begun(result, episode, town, inputs | dashboard.SCREEN)
    for control in controls[:first_step]:
        environment.step(_SLOTS, control[None])
    title, rest = f"Episode {episode.number}, {episode.task}", controls[first_step:end_step]
    return dashboard.frames(environment, _Script(iter(rest)), inputs, title, len(rest))


def _can_render(pipeline: Pipeline) -> bool:
    space, view = pipeline.entry, pipeline.entry.view
    kinds = (image_space(kind, space.shape[0], space.shape[1], view) for kind in ("colour", "depth", "label") if view)
    return bool(
        view and space in kinds and view.up_m > 0 and np.abs(astuple(view)).max() < 1000 and max(space.shape) <= 4096
    )
