"""The report's part on one town: a map of what went wrong, and clips of it. Both are made from the records' events."""

import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from coach_ext.benchmarks import events
from coach_ext.benchmarks.corl2017.infractions import OFF_ROAD, OTHER_LANE
from coach_ext.benchmarks.events import Event, EventKind
from coach_ext.benchmarks.own_scenarios import load_stored_types
from coach_ext.benchmarks.playback import can_play_back, played_back, town_of
from coach_ext.benchmarks.record import EpisodeRecord, step_lengths_m
from coach_ext.benchmarks.result import BenchmarkResult
from coach_ext.core import console
from coach_ext.core.errors import DepartedError, InputError
from coach_ext.core.stored import reading
from coach_ext.core.video import write_frames
from coach_ext.driving import viewer
from coach_ext.driving.roads.loading import town_of_scene
from coach_ext.driving.roads.route import plan_route
from coach_ext.driving.roads.town import Town
from coach_ext.report.figures import hide_top_and_right_edges, png

#: A clip shows so many steps before its incident, and so many after it.
_STEPS_BEFORE = 60
_STEPS_AFTER = 20
#: A car that stays this near to where its episode ended has stopped for good.
_STANDING_M = 0.3
#: The marker and the colour of each kind of event on the map.
_MARKS = {
    events.TIME_OUT: ("o", "#e69f00"),
    events.DEVIATION: ("D", "#7b3294"),
    events.STALL: ("s", "#cc79a7"),
    events.VEHICLE_COLLISION: ("X", "#d55e00"),
    events.PEDESTRIAN_COLLISION: ("*", "#000000"),
    events.OBJECT_COLLISION: ("^", "#009e73"),
    events.RED_LIGHT: ("P", "#c1121f"),
    OTHER_LANE: ("d", "#0072b2"),
    OFF_ROAD: ("v", "#8c6d31"),
}
_OTHER_MARK = (".", "#555555")


class Incident(NamedTuple):
    """An infraction, or the end of a failure, whose place is known."""

    record: EpisodeRecord
    event: Event


class Clip(NamedTuple):
    caption: str
    mp4: bytes
    #: A PNG of the episode's speed over time.
    speeds: bytes


@dataclass(frozen=True)
class TownSection:
    """What town.html shows."""

    result: BenchmarkResult
    #: A PNG, or None if the town or the routes are unknown.
    map: bytes | None
    is_traced: bool
    failures: int
    incidents: int
    #: None if its episodes cannot be played back at all.
    clips: list[Clip] | None
    #: The numbers of the episodes that turned out otherwise when they were played back.
    departed: list[int]


def incidents_of(records: Sequence[EpisodeRecord]) -> dict[EventKind, list[Incident]]:
    """Return the incidents by their kinds, in the order of the alphabet."""
    found: dict[EventKind, list[Incident]] = {}
    for record in records:
        for event in record.events:
            if event.kind.role != "note" and event.place is not None:
                found.setdefault(event.kind, []).append(Incident(record, event))
    return {kind: found[kind] for kind in sorted(found, key=lambda kind: kind.words)}


def _path(record: EpisodeRecord, town: Town) -> np.ndarray | None:
    """Return (n, 2) of where the car drove or, if that was not kept, of where it was meant to."""
    if record.trace is not None:
        return np.column_stack([record.trace["pos_x"], record.trace["pos_y"]])
    start = record.listing.start_spot
    goal = record.listing.goal_spot
    if start is None or goal is None or record.listing.route_id is not None:
        return None
    if min(start, goal) < 0 or max(start, goal) >= len(town.spots):
        return None
    return plan_route(town, town.spots[start], town.spots[goal]).points[:, :2]


def _draw_paths(axes: Axes, paths: Sequence[np.ndarray], label: str, colour: str) -> None:
    if paths:
        lines = [path[::3] for path in paths]
        axes.add_collection(
            LineCollection(lines, colors=colour, linewidths=0.9, alpha=0.6, label=f"{label} ({len(lines)})")
        )


def _draw_marks(axes: Axes, kind: EventKind, incidents: Sequence[Incident]) -> None:
    x, y = np.array([incident.event.place for incident in incidents]).T
    marker, colour = _MARKS.get(kind, _OTHER_MARK)
    label = f"{kind.words} ({len(incidents)})".replace("$", "")  # Matplotlib would read dollar signs as mathematics.
    axes.scatter(x, y, s=70, marker=marker, color=colour, edgecolors="white", linewidths=0.6, zorder=3, label=label)


def town_map(town: Town, records: Sequence[EpisodeRecord]) -> bytes | None:
    """Return a PNG of the routes over the lanes, with a mark at each incident, or None if no route is known."""
    arrived: list[np.ndarray] = []
    failed: list[np.ndarray] = []
    for record in records:
        path = _path(record, town)
        if path is not None:
            (arrived if record.score.success else failed).append(path)
    if not arrived and not failed:
        return None
    figure = Figure((6, 6), layout="constrained")
    axes = figure.subplots()
    # On a large map, each route has a district of its own.
    districts = dict.fromkeys(town_of_scene(record.setup.scene, town) if record.setup else town for record in records)
    lanes = [np.array(record.points) for district in districts for record in district.records]
    extent_m = np.ptp(np.concatenate(lanes), axis=0).max()
    axes.add_collection(LineCollection(lanes, colors="#dcdcdc", linewidths=np.clip(2500 / extent_m, 1, 5)))
    _draw_paths(axes, arrived, "arrived", "#56b4e9")
    _draw_paths(axes, failed, "failed", "#d55e00")
    for kind, incidents in incidents_of(records).items():
        _draw_marks(axes, kind, incidents)
    axes.autoscale()
    axes.set(aspect=1, xlabel="x (m)", ylabel="y (m)")
    axes.invert_yaxis()
    hide_top_and_right_edges(axes)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return png(figure)


def filmed_step(incident: Incident) -> int:
    """Return the step round which an incident is filmed. For a failure it is the car's last move, which says why."""
    trace = incident.record.trace
    if incident.event.kind.role != "failure" or trace is None:
        return incident.event.step or 0
    from_end_m = np.hypot(trace["pos_x"] - trace["pos_x"][-1], trace["pos_y"] - trace["pos_y"][-1])
    return int(np.flatnonzero(from_end_m > _STANDING_M).max(initial=0))


def speed_plot(record: EpisodeRecord, filmed: range) -> bytes:
    """Return a PNG of an episode's speed, with any that its driver wanted, its events, and the `filmed` steps."""
    assert record.trace is not None
    seconds = record.step_s * np.arange(1, record.steps + 1)
    figure = Figure((5, 1.8), layout="constrained")
    axes = figure.subplots()
    axes.axvspan(filmed.start * record.step_s, min(filmed.stop, record.steps) * record.step_s, color="#eeeeee")
    if record.plans is not None and np.isfinite(record.plans["speed"]).any():
        wanted_kmh = 3.6 * record.plans["speed"].astype(float)
        axes.plot(seconds, wanted_kmh, color="#e69f00", linewidth=0.8, label="predicted")
    axes.plot(seconds[1:], 3.6 * step_lengths_m(record.trace) / record.step_s, color="#0072b2", label="driven")
    for kind, incidents in incidents_of([record]).items():
        moments_s = [record.step_s * (incident.event.step or 0) for incident in incidents]
        marker, colour = _MARKS.get(kind, _OTHER_MARK)
        label = kind.words.replace("$", "")
        axes.plot(moments_s, [0] * len(moments_s), marker, color=colour, clip_on=False, label=label)
    axes.set(xlabel="seconds", ylabel="km/h", xlim=(0, None), ylim=(0, None))
    hide_top_and_right_edges(axes)
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return png(figure)


def _clip(result: BenchmarkResult, incident: Incident) -> Clip:
    record = incident.record
    step = filmed_step(incident)
    filmed = range(max(step - _STEPS_BEFORE, 0), step + _STEPS_AFTER)
    frames = played_back(result, record, filmed.start, filmed.stop)
    episode = f"episode {record.number}, {record.listing.task}, route {record.listing.route_name}"
    caption = f"{incident.event.kind.words.capitalize()}: {episode}, at {step * record.step_s:.0f} s"
    if incident.event.scenario:
        caption += f", in {incident.event.scenario}"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.mp4")
        write_frames(path, frames, viewer.SIZE)
        return Clip(caption, path.read_bytes(), speed_plot(record, filmed))


def _to_film(incidents: dict[EventKind, list[Incident]], videos: int) -> list[Incident]:
    """Return an incident of each kind in turn. Every kind gets one, unless `videos` is 0."""
    if not videos:
        return []
    rounds = itertools.zip_longest(*incidents.values())
    in_turn = [incident for one_of_each in rounds for incident in one_of_each if incident]
    return in_turn[: max(videos, len(incidents))]


def _knows_scenario_types(result: BenchmarkResult) -> bool:
    """Load the user's own types of scenario, or warn that the videos are left out."""
    try:
        load_stored_types(result.index.get("scenario_types", {}))
    except InputError as error:
        console.warn(f"{result.path} gets no videos. {error}")
        return False
    return True


def town_section(result: BenchmarkResult, videos: int) -> TownSection:
    records = result.episodes
    with reading(result.path):
        town = town_of(result)
        incidents = incidents_of(records)
        is_playable = town is not None and can_play_back(result)
        clips = []
        departed = set()
        to_film = _to_film(incidents, videos if is_playable else 0)
        if to_film and not _knows_scenario_types(result):
            to_film = []
        for incident in to_film:
            try:
                clips.append(_clip(result, incident))
            except DepartedError:
                departed.add(incident.record.number)
        return TownSection(
            result,
            map=town_map(town, records) if town else None,
            is_traced=any(record.trace is not None for record in records),
            failures=sum(not record.score.success for record in records),
            incidents=sum(len(of_kind) for of_kind in incidents.values()),
            clips=clips if is_playable else None,
            departed=sorted(departed),
        )
