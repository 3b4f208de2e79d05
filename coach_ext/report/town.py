"""The report's part on one town: a map of what went wrong, and clips of it."""

import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from coach_ext.benchmarks.dashboard import SIZE
from coach_ext.benchmarks.episode import INFRACTIONS
from coach_ext.benchmarks.folder import BenchmarkResult, ScoredEpisode
from coach_ext.benchmarks.playback import can_replay, replayed, town_of
from coach_ext.core.errors import DepartedError
from coach_ext.core.stored import reading
from coach_ext.core.video import write_frames
from coach_ext.driving.roads.route import plan_route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import COLLISION_FIELDS
from coach_ext.report.figures import png

_STEPS_BEFORE, _STEPS_AFTER = 60, 20
_ENDINGS = {
    "collided_vehicle": "collision: car",
    "collided_pedestrian": "collision: pedestrian",
    "collided_other": "collision: scenery",
}
_MARKS = {
    "timed out": ("o", "#e69f00"),
    "deviated": ("D", "#7b3294"),
    "stalled": ("s", "#cc79a7"),
    "collision: car": ("X", "#d55e00"),
    "collision: pedestrian": ("*", "#000000"),
    "collision: scenery": ("^", "#009e73"),
    "red light": ("P", "#c1121f"),
    "other lane": ("d", "#0072b2"),
    "off road": ("v", "#8c6d31"),
}


def _path(episode: ScoredEpisode, town: Town) -> np.ndarray | None:
    """Where the car drove; or, if that was not kept, where it was meant to."""
    if episode.trace is not None:
        return np.column_stack([episode.trace["pos_x"], episode.trace["pos_y"]])
    spots = [int(episode.summary.get(name, -1)) for name in ("start_point", "end_point")]
    if "record" in episode.details or min(spots) < 0 or max(spots) >= len(town.spots):
        return None
    return plan_route(town, town.spots[spots[0]], town.spots[spots[1]]).points[:, :2]


def town_map(town: Town, episodes: Sequence[ScoredEpisode]) -> bytes | None:
    """Routes over the lanes, with a mark at each incident. None if the log has no routes."""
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
    for kind, incidents in incidents_of(episodes).items():
        x, y = np.transpose([cast(Any, item.episode.trace)[item.step][["pos_x", "pos_y"]].item() for item in incidents])
        (marker, colour), label = _MARKS.get(kind, (".", "#555555")), f"{kind} ({len(incidents)})".replace("$", "")
        axes.scatter(x, y, s=70, marker=marker, color=colour, edgecolors="white", linewidths=0.6, zorder=3, label=label)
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


class Incident(NamedTuple):
    """An infraction, or the end of a failure."""

    kind: str
    episode: ScoredEpisode
    step: int


def incidents_of(episodes: Sequence[ScoredEpisode]) -> dict[str, list[Incident]]:
    """By kind, in words. An episode that a collision ended counts as that collision."""
    found: dict[str, list[Incident]] = {}
    for episode in episodes:
        if (trace := episode.trace) is None:
            continue
        moments = [(INFRACTIONS[name], step) for name, steps in episode.infraction_steps.items() for step in steps]
        has_hit = any(episode.infractions[name] for name in COLLISION_FIELDS)
        if not episode.succeeded and not (has_hit and episode.outcome.startswith("collided")):
            far = np.hypot(trace["pos_x"] - trace["pos_x"][-1], trace["pos_y"] - trace["pos_y"][-1]) > 0.3
            last_move = int(np.flatnonzero(far).max(initial=0))
            moments.append((_ENDINGS.get(episode.outcome, episode.outcome.replace("_", " ")), last_move))
        for kind, step in moments:
            found.setdefault(kind, []).append(Incident(kind, episode, step))
    return dict(sorted(found.items()))


def _clip(result: BenchmarkResult, incident: Incident) -> Clip:
    (kind, episode, step), first = incident, max(incident.step - _STEPS_BEFORE, 0)
    with tempfile.TemporaryDirectory() as folder:
        write_frames(path := Path(folder, "clip.mp4"), replayed(result, episode, first, step + _STEPS_AFTER), SIZE)
        place = f"episode {episode.number}, {episode.task}, route {episode.details['route']}"
        return Clip(f"{kind.capitalize()}: {place}, at {step * episode.step_s:.0f} s", path.read_bytes())


def town_section(result: BenchmarkResult, videos: int) -> dict[str, Any]:
    """The kinds of incident are filmed in turn, and each at least once unless `videos` is 0."""
    with reading(result.path):
        town = town_of(result)
        episodes = result.episodes
        incidents = incidents_of(episodes)
        in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*incidents.values())))
        is_playable = bool(town) and can_replay(result)
        clip_count = max(videos, len(incidents)) if videos and is_playable else 0
        clips, departed = [], set()
        for incident in itertools.islice(in_turn, clip_count):
            try:
                clips.append(_clip(result, incident))
            except DepartedError:
                departed.add(incident.episode.number or 0)
        return {
            "result": result,
            "departed": sorted(departed),
            "map": town and town_map(town, episodes),
            "traced": any(episode.trace is not None for episode in result.episodes),
            "failures": sum(not episode.succeeded for episode in result.episodes),
            "incidents": sum(map(len, incidents.values())),
            "clips": clips if is_playable else None,
        }
