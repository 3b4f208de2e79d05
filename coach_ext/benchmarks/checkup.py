"""A short drive that shows whether a backend's frames, step length and units are what the rest relies on."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.episode import Episode
from coach_ext.core.driving_spaces import CAMERA, MEASUREMENTS, camera_space
from coach_ext.core.errors import Finding
from coach_ext.driving.experts.pilots import ForwardDriver
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import STEP_SECONDS, Pose, Scene
from coach_ext.environments.loop import play
from coach_ext.filters.pipeline import Pipeline

#: CARLA 0.8's car stands for the first 25 of these.
_STEPS = 55


def _straight_road(town: Town) -> tuple[Pose, Pose]:
    """CARLA 0.8 starts only at its numbered spots. Elsewhere, this is the lane whose ends lie farthest apart."""
    if routes := town.route_sets.get("CoRL2017/straight"):
        route = max(routes, key=lambda route: route.planner_distance_m)
        return town.spots[route.start], town.spots[route.goal]
    starts, ends = (town.points[town.lanes[name], :3] for name in ("first", "last"))
    chords_m = np.hypot(*(ends - starts)[:, :2].T)
    lane = np.argmax(chords_m * (chords_m / town.lanes["length"]) ** 100)
    return Pose(*starts[lane].tolist()), Pose(*ends[lane].tolist())


def check_backend(backend: BackendChoice, town: Town, log_folder: Path) -> Iterator[Finding]:
    start, goal = _straight_road(town)
    episode = Episode(Scene(start), goal, (_STEPS - 0.5) * STEP_SECONDS)
    with backend.open(town, {CAMERA: Pipeline(camera_space(), {})}, 1, log_folder) as environment:
        yield Finding("simulator", environment.backend.identity.label)
        steps = list(play(environment, ForwardDriver(), [episode]))
    images, trace = [step.observations[CAMERA][0] for step in steps[-10:]], steps[-1].finished[0].trace
    alive = images[-1].std() > 5 and not any(np.array_equal(*pair) for pair in itertools.pairwise(images))
    yield Finding(
        "frames",
        f"{len(steps)} of {camera_space()}" + ("" if alive else ", blank or frozen"),
        None if alive else "Start the server with rendering on (no -nullrhi), and check its graphics driver.",
    )
    distance_m = float(np.hypot(np.diff(trace["pos_x"]), np.diff(trace["pos_y"])).sum())
    speeds = [float(step.observations[MEASUREMENTS][0, 0]) for step in steps[-len(trace) :]]
    implied_m = (sum(speeds) + speeds[-1] / 2) * STEP_SECONDS
    if distance_m < 1:
        yield Finding("motion", "the car did not move", "Restart the server, and connect no other client to it.")
    else:
        yield Finding(
            "step and units",
            f"drove {distance_m:.1f} m; its speeds in m/s over steps of {STEP_SECONDS} s make {implied_m:.1f} m",
            None
            if abs(implied_m / distance_m - 1) < 0.1
            else "Use CARLA 0.8.2 or later, at 10 steps a second: older ones report km/h and centimetres.",
        )
