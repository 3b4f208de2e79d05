"""The report's part on one town: a map of what went wrong, and clips of it."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from coach_ext.core.errors import InputError
from coach_ext.core.stored import reading, require
from coach_ext.core.video import write_video
from coach_ext.driving.backends.builtin.camera.weather import WEATHERS
from coach_ext.driving.backends.builtin.facts import IDENTITY
from coach_ext.driving.benchmark.folder import BenchmarkResult, ScoredEpisode
from coach_ext.driving.episode import controls_of
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.route import plan_route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.video import replay
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.report.figures import png

_STEPS_BEFORE, _STEPS_AFTER = 120, 20
_MARKS = {
    "timed_out": ("o", "#e69f00"),
    "stalled": ("s", "#cc79a7"),
    "collided_vehicle": ("X", "#d55e00"),
    "collided_pedestrian": ("*", "#000000"),
    "collided_other": ("^", "#009e73"),
}


def _path(episode: ScoredEpisode, town: Town) -> np.ndarray | None:
    """Where the car drove; or, if that was not kept, where it was meant to."""
    if episode.trace is not None:
        return np.column_stack([episode.trace["pos_x"], episode.trace["pos_y"]])
    spots = [int(episode.summary.get(name, -1)) for name in ("start_point", "end_point")]
    if min(spots) < 0 or max(spots) >= len(town.spots):
        return None
    return plan_route(town, town.spots[spots[0]], town.spots[spots[1]]).points[:, :2]


def town_map(town: Town, episodes: Sequence[ScoredEpisode]) -> bytes | None:
    """Routes over the lanes, with a mark where each failure ended. None if the log has no routes."""
    paths = [(episode, path) for episode in episodes if (path := _path(episode, town)) is not None]
    if not paths:
        return None
    figure = Figure((6, 6), layout="constrained")
    axes = figure.subplots()
    axes.add_collection(
        LineCollection([town.line(lane)[:, :2] for lane in range(len(town.lanes))], colors="#dcdcdc", linewidths=5)
    )
    for succeeded, colour, label in ((True, "#56b4e9", "arrived"), (False, "#d55e00", "failed")):
        if lines := [path[::3] for episode, path in paths if episode.succeeded == succeeded]:
            axes.add_collection(
                LineCollection(lines, colors=colour, linewidths=0.9, alpha=0.6, label=f"{label} ({len(lines)})")
            )
    for outcome, (marker, colour) in _MARKS.items():
        if ends := [path[-1] for episode, path in paths if episode.outcome == outcome and episode.trace is not None]:
            label = f"{outcome.replace('_', ' ')} ({len(ends)})"
            axes.scatter(
                [x for x, _ in ends],
                [y for _, y in ends],
                s=70,
                marker=marker,
                color=colour,
                edgecolors="white",
                linewidths=0.6,
                zorder=3,
                label=label,
            )
    axes.autoscale()
    axes.set(aspect=1, xlabel="x (m)", ylabel="y (m)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return png(figure)


@dataclass(frozen=True)
class Clip:
    caption: str
    mp4: bytes


def can_replay(result: BenchmarkResult) -> bool:
    return bool(result.index.get("settings", {}).get("simulator") == [IDENTITY.simulator, IDENTITY.version])


def _varied(episodes: Sequence[ScoredEpisode]) -> Iterator[ScoredEpisode]:
    """The failures, taking each kind in turn."""
    failures = sorted((episode for episode in episodes if not episode.succeeded), key=lambda episode: episode.outcome)
    kinds = [list(group) for _, group in itertools.groupby(failures, lambda episode: episode.outcome)]
    return (episode for turn in itertools.zip_longest(*kinds) for episode in turn if episode)


def failure_clips(result: BenchmarkResult, town: Town, count: int) -> list[Clip]:
    """Each shows the seconds up to the car's last movement."""
    clips = []
    for episode in itertools.islice(_varied(result.episodes), count):
        trace = episode.trace
        assert trace is not None
        # The simulator's kernels do not check their indices.
        require(episode.details["scene"]["weather"] in range(len(WEATHERS)), "an episode has an unknown weather")
        require(np.isfinite(controls_of(trace)).all(), "a control is not a number")
        far = np.flatnonzero(np.hypot(trace["pos_x"] - trace["pos_x"][-1], trace["pos_y"] - trace["pos_y"][-1]) > 0.3)
        last_move = int(far[-1]) if len(far) else 0
        first = max(last_move - _STEPS_BEFORE, 0)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "clip.mp4")
            shots = replay(town, episode.episode(), controls_of(trace)[: last_move + _STEPS_AFTER], first)
            write_video(path, shots, f"{town.name} ({result.backend_label})")
            caption = (
                f"{episode.outcome.replace('_', ' ').capitalize()}: {episode.task}, route {episode.details['route']}, "
                f"{WEATHERS[episode.weather].name}, from {first * STEP_SECONDS:.0f} s"
            )
            clips.append(Clip(caption, path.read_bytes()))
    return clips


def _town_of(result: BenchmarkResult) -> Town | None:
    try:
        town = load_town(result.index["settings"]["suite"]["town"] if result.index else result.town)
    except InputError:
        return None  # A map of the user's own that is not on this machine, or a log that does not say.
    return town if not result.index or town.digest == result.index["settings"]["map_sha256"] else None


def town_section(result: BenchmarkResult, videos: int) -> dict[str, Any]:
    with reading(result.path):
        town = _town_of(result)
        return {
            "result": result,
            "map": town and town_map(town, result.episodes),
            "traced": any(episode.trace is not None for episode in result.episodes),
            "failures": sum(not episode.succeeded for episode in result.episodes),
            "clips": failure_clips(result, town, videos) if town and can_replay(result) else None,
        }
