"""A short drive that shows whether a backend's frames, step length and units are what the rest relies on."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.corl2017.protocols import CORL2017
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.record import step_lengths_m
from coach_ext.core.driving_spaces import CAMERA, MEASUREMENTS, camera_space
from coach_ext.core.errors import Finding
from coach_ext.driving.experts.drivers import ForwardDriver
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import STEP_SECONDS, Pose, Scene
from coach_ext.environments.loop import play
from coach_ext.filters.pipeline import Pipeline

#: CARLA 0.8's car stands for the first 25 of these.
_STEPS = 55


def _straight_road(town: Town) -> tuple[Pose, Pose]:
    """Return the ends of a long straight drive. They are numbered spots if the town has any, as CARLA 0.8 needs."""
    official = town.route_sets.get("CoRL2017/straight")
    if official:
        longest = max(official, key=lambda route: route.planner_distance_m)
        return town.spots[longest.start], town.spots[longest.goal]
    starts = town.points[town.lanes["first"]]
    ends = town.points[town.lanes["last"]]
    chords_m = np.hypot(*(ends - starts)[:, :2].T)
    straightness = chords_m / town.lanes["length"]
    lane = np.argmax(chords_m * straightness**100)  # The high power rules out any lane that bends.
    return Pose(*starts[lane].tolist()), Pose(*ends[lane].tolist())


def _check_frames(images: list[np.ndarray]) -> Finding:
    detail = f"{len(images)} of {camera_space()}"
    is_frozen = any(np.array_equal(*pair) for pair in itertools.pairwise(images[-10:]))
    if is_frozen or images[-1].std() <= 5:
        remedy = "Start the server with rendering on (no -nullrhi), and check its graphics driver."
        return Finding("frames", f"{detail}, blank or frozen", remedy)
    return Finding("frames", detail)


def _check_motion(trace: np.ndarray, speeds_mps: list[float]) -> Finding:
    """Compare the distance that the car covered with the one that its speeds imply."""
    distance_m = float(step_lengths_m(trace).sum())
    if distance_m < 1:
        return Finding("motion", "the car did not move", "Restart the server, and connect no other client to it.")
    implied_m = (sum(speeds_mps) + speeds_mps[-1] / 2) * STEP_SECONDS
    detail = f"drove {distance_m:.1f} m; its speeds in m/s over steps of {STEP_SECONDS} s make {implied_m:.1f} m"
    if abs(implied_m / distance_m - 1) < 0.1:
        return Finding("step and units", detail)
    remedy = "Use CARLA 0.8.2 or later, at 10 steps a second: older ones report km/h and centimetres."
    return Finding("step and units", detail, remedy)


def check_backend(backend: BackendChoice, town: Town, log_folder: Path) -> Iterator[Finding]:
    start, goal = _straight_road(town)
    episode = Episode(CORL2017, Scene(start), goal, (_STEPS - 0.5) * STEP_SECONDS)
    with backend.open(town, {CAMERA: Pipeline(camera_space(), {})}, 1, log_folder) as environment:
        yield Finding("simulator", environment.backend.identity.label)
        steps = list(play(environment, ForwardDriver(), [episode]))
    yield _check_frames([step.observations[CAMERA][0] for step in steps])
    trace = steps[-1].finished[0].trace
    assert trace is not None
    # An episode whose server was lost has begun again, so only the last steps are the trace's.
    yield _check_motion(trace, [float(step.observations[MEASUREMENTS][0, 0]) for step in steps[-len(trace) :]])
