"""Brings what earlier releases stored of a benchmark into today's shape, with the figures that it had.

The numbers here are those by which these episodes were scored. They stay as they are when the protocols change.
"""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from coach_ext.benchmarks.corl2017.logs import failure_events, record_of_row
from coach_ext.benchmarks.corl2017.scoring import share_in_lane
from coach_ext.benchmarks.events import GREEN_LIGHT, RED_LIGHT, Event, EventKind
from coach_ext.benchmarks.leaderboard.results_reading import record_of_entry
from coach_ext.benchmarks.record import ARRIVED, TRACE, EpisodeRecord, Score, Setup, place_at, step_lengths_m
from coach_ext.core.annotations import Count, parse_as
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.core.stored import require
from coach_ext.driving.world import Pose, Scene
from coach_ext.policy.history import UNKNOWN_PLACES

_PENALTIES = {"collision_pedestrians": 0.5, "collision_vehicles": 0.6, "collision_other": 0.65, "red_light": 0.7}
_REWARD_FACTORS = _PENALTIES | {"red_light": 0.9, "intersection_offroad": 0.8, "intersection_otherlane": 0.9}
#: An episode could fail through a contact that was too light to be counted as a collision.
_LIGHT_CONTACT = EventKind("light_contact", "failed by a light contact", "failure")


def upgrade_index(index: dict[str, Any], version: int) -> None:
    """Give an earlier benchmark.json the keys that it lacks."""
    index.setdefault("trained_in", asdict(UNKNOWN_PLACES))
    index.setdefault("towns", [])
    index.setdefault("inputs", {})
    index.setdefault("notes", [])
    for name in ("criteria", "simulator", "quality"):
        index["settings"].setdefault(name, None)


def upgrade_trace(trace: np.ndarray) -> np.ndarray:
    """Return a trace that was stored when no car had a hand brake or a reverse gear, with both. Any other is kept."""
    if trace.dtype.descr != TRACE.descr[:-2]:
        return trace
    whole = np.zeros(trace.shape, TRACE)
    whole[list(TRACE.names or ())[:-2]] = trace
    return whole


def upgrade_episode(facts: dict[str, Any], trace: np.ndarray, index: dict[str, Any]) -> EpisodeRecord:
    """Return the record of an episode that was stored as a row of summary.csv, with further details."""
    details = facts["details"]
    summary: dict[str, float] = parse_as(dict[str, float], facts["summary"], "summary")
    reward = parse_as(float, details["reward"], "reward")
    scene = dict(details["scene"])
    rules = None
    if "route" in scene:
        scene["route"] = dict(scene["route"])
        rules = scene["route"].pop("rules")
    if "record" in details:
        record = _leaderboard_record(details["record"], f"Leaderboard {rules}", summary, trace)
        record.score = replace(record.score, reward=reward)
    else:
        record = _corl2017_record(facts, summary, trace)
        record.protocol = "NoCrash" if index["settings"]["suite"].get("collision_ends_episode") else "CoRL2017"
        record.score = _corl2017_score(record, trace, reward)
        record.completion = (record.score.route_completion or 0.0) / 100
    route = parse_as(int, details["route"], "route")
    record.listing = replace(record.listing, task=parse_as(str, facts["task"], "task"), route=route)
    record.town = index["town"]
    record.anti_stall_steps = parse_as(Count | None, details.get("anti_stall_steps"), "anti_stall_steps")
    timing = COMMAND_TIMINGS["Leaderboard" if rules else "CoRL2017"]
    record.setup = Setup(parse_as(Scene, scene, "scene"), parse_as(Pose, details["goal"], "goal"), timing)
    if not rules:
        record.seconds = round(len(trace) * record.step_s, 3)
    return record


def _corl2017_record(facts: dict[str, Any], summary: dict[str, float], trace: np.ndarray) -> EpisodeRecord:
    record = record_of_row(summary, trace)
    record.outcome = parse_as(str, facts["outcome"], "outcome")
    record.events = [event for event in record.events if event.kind.role != "failure"]
    record.events += failure_events(record.outcome, trace)
    if record.outcome.startswith("collided") and not any(
        event.kind.name.startswith("collision") for event in record.events
    ):
        record.events.append(Event(_LIGHT_CONTACT, len(trace) - 1, place_at(trace, -1)))
    # The first release did not store when a light was run.
    steps = parse_as(list[Count], facts["details"].get("red_light_steps", []), "red_light_steps")
    require(max(steps, default=0) < len(trace), "a red light comes after its end")
    if len(steps) == record.count(RED_LIGHT):
        record.events = [event for event in record.events if event.kind != RED_LIGHT]
        record.events += [Event(RED_LIGHT, step, place_at(trace, step)) for step in steps]
    spots = [
        spot if spot is not None and spot >= 0 else None
        for spot in (record.listing.start_spot, record.listing.goal_spot)
    ]
    record.listing = replace(record.listing, start_spot=spots[0], goal_spot=spots[1])
    return record


def _corl2017_score(record: EpisodeRecord, trace: np.ndarray, reward: float) -> Score:
    """The route completion was not stored, but the reward was that times a factor for each infraction."""
    names = [event.kind.name for event in record.events]
    has_arrived = record.outcome == ARRIVED
    factor = math.prod(_REWARD_FACTORS.get(name, 1.0) for name in names)
    percent = 100.0 if has_arrived else 0.0
    if factor:
        percent = round(min(100 * reward / factor, 100.0), 9)
    penalty = share_in_lane(trace) * math.prod(_PENALTIES.get(name, 1.0) for name in names)
    return Score(has_arrived, percent, penalty, percent * penalty, reward, float(step_lengths_m(trace).sum() / 1000))


def _leaderboard_record(entry: object, protocol: str, summary: dict[str, float], trace: np.ndarray) -> EpisodeRecord:
    """Its events are those of its official entry, and happened at the steps at which the car was nearest to them."""
    record = record_of_entry(entry, 0, protocol)
    row = record_of_row(summary, None)
    record.events = [_with_step(event, trace) for event in record.events]
    record.events += [event for event in row.events if event.kind == GREEN_LIGHT]
    record.watched = [kind for kind in record.watched if kind.name != "yield_emergency_vehicle"]
    record.listing = replace(record.listing, start_spot=row.listing.start_spot, goal_spot=row.listing.goal_spot)
    record.weather = row.weather
    record.time_limit_s = row.time_limit_s
    record.trace = trace
    return record


def _with_step(event: Event, trace: np.ndarray) -> Event:
    if event.kind.role == "failure":
        return replace(event, step=len(trace) - 1, place=place_at(trace, -1))
    if not event.place:
        return event
    distances_m = np.hypot(trace["pos_x"] - event.place[0], trace["pos_y"] - event.place[1])
    return replace(event, step=int(distances_m.argmin()))
