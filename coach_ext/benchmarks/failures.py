"""Turns the failures of a stored benchmark into short episodes that lead up to them."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.events import Event
from coach_ext.benchmarks.protocols import protocol_of
from coach_ext.benchmarks.record import EpisodeRecord, place_at
from coach_ext.core.errors import InputError
from coach_ext.driving.navigator import follow
from coach_ext.driving.roads.loading import town_of_scene
from coach_ext.driving.roads.route import Route, plan_route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.staging import StagedRoute, staged_route, trigger_along_m
from coach_ext.driving.world import RouteSpec, RouteWeather

#: An episode begins this far before its failure, or before the trigger of the scenario that it happened in.
_BEFORE_M = 50.0
_AFTER_M = 60.0
#: A scenario that was triggered longer ago than this is not the one of a failure.
_LONGEST_SCENARIO_M = 300.0
_KEYPOINT_SPACING_M = 5.0
#: A cut episode gets the time for its length at this speed, and for a light or a scenario.
_SLOW_MPS = 3.0
_WAITING_S = 60.0


def _failures(record: EpisodeRecord) -> list[Event]:
    """Return what has cost an episode its success or a part of its score, as far as it has a moment."""
    if record.score.success and (record.score.driving_score or 0) >= 100:
        return []
    # What has only a degree, as slowness has, belongs to a whole route.
    faults = [event for event in record.events if event.kind.role != "note" and event.share is None]
    return [event for event in faults if event.step is not None]


def _progress_m(route: Route, record: EpisodeRecord, step: int) -> float:
    """Return how far along its route an episode had got by a step. The route may pass one place twice."""
    assert record.trace is not None
    index = 0
    for earlier in range(min(step + 1, record.steps)):
        index, _ = follow(route.points, index, *place_at(record.trace, earlier), route.points.item(index, 2))
    return route.along_m.item(index)


def _clear_of_manoeuvres(route: Route, from_m: float, to_m: float) -> tuple[float, float]:
    """Return a stretch that is widened until neither of its ends is at a junction or in a change of lane."""
    margin_m = 2 * _KEYPOINT_SPACING_M
    for manoeuvre in reversed(route.manoeuvres):
        if manoeuvre.enter_m - margin_m < from_m < manoeuvre.leave_m + margin_m:
            from_m = manoeuvre.enter_m - margin_m
    for manoeuvre in route.manoeuvres:
        if manoeuvre.enter_m - margin_m < to_m < manoeuvre.leave_m + margin_m:
            to_m = manoeuvre.leave_m + margin_m
    return max(from_m, 0.0), min(to_m, route.length_m)


def _keypoints(town: Town, route: Route, from_m: float, to_m: float) -> tuple[tuple[float, float, float], ...]:
    """In a junction or a change of lane, a keypoint could be taken for one on another lane, so there are none."""
    between_m = np.arange(from_m + _KEYPOINT_SPACING_M, to_m - 1, _KEYPOINT_SPACING_M).tolist()
    free_m = [m for m in between_m if not any(item.enter_m - 1 < m < item.leave_m + 1 for item in route.manoeuvres)]
    points = route.town_points[[route.index_at(along_m) for along_m in (from_m, *free_m, to_m)]]
    return tuple((x, y, height) for x, y, height in town.places[points].tolist())


def _weather_at(weathers: tuple[RouteWeather, ...], share: float) -> tuple[RouteWeather, ...]:
    if not weathers:
        return ()
    shares, *columns = zip(*weathers, strict=True)
    return (RouteWeather(0.0, *(float(np.interp(share, shares, column)) for column in columns)),)


def _stretch_m(staged: StagedRoute, event: Event, at_m: float) -> tuple[float, float]:
    triggers_m = [
        scenario.trigger_m
        for scenario in staged.scenarios
        if type(scenario).__name__ == event.scenario and 0 <= at_m + 5 - scenario.trigger_m < _LONGEST_SCENARIO_M
    ]
    first_m = min(at_m, max(triggers_m, default=at_m))
    return _clear_of_manoeuvres(staged.route, first_m - _BEFORE_M, at_m + _AFTER_M)


def _cut_route(whole: Episode, usual: Town, from_m: float, to_m: float) -> Episode:
    """Return a part of an episode that keeps to a route, or all of it if that part would lose a scenario."""
    spec = whole.scene.route
    assert spec
    town = town_of_scene(whole.scene, usual)
    staged = staged_route(town, spec)
    route = staged.route
    if to_m - from_m > route.length_m - _BEFORE_M:
        return whole
    triggers_m = {item: trigger_along_m(route, item.trigger, reach_m=4.5, reach_deg=35) for item in spec.scenarios}
    scenarios = tuple(
        item for item, at_m in triggers_m.items() if at_m is not None and from_m <= at_m < to_m - _AFTER_M
    )
    weathers = _weather_at(spec.weathers, (to_m - _AFTER_M) / route.length_m)
    part = RouteSpec(_keypoints(town, route, from_m, to_m), scenarios, weathers)
    try:
        cut = staged_route(usual.along(part.keypoints), part)
    except InputError:
        return whole
    has_its_length = math.isclose(cut.route.length_m, to_m - from_m, abs_tol=_KEYPOINT_SPACING_M)
    if not has_its_length or len(cut.unplaced) > len([item for item in staged.unplaced if item.is_skipped_officially]):
        return whole
    scene = replace(whole.scene, start=cut.start, route=part)
    limit_s = min(whole.time_limit_s, _WAITING_S + cut.route.length_m / _SLOW_MPS)
    return replace(whole, scene=scene, goal=cut.route.pose_at(cut.route.length_m), time_limit_s=limit_s)


def _cut_way(whole: Episode, route: Route, from_m: float, to_m: float) -> Episode:
    """Return a part of an episode that only has a goal."""
    scene = replace(whole.scene, start=route.pose_at(from_m))
    limit_s = min(whole.time_limit_s, _WAITING_S + (to_m - from_m) / _SLOW_MPS)
    return replace(whole, scene=scene, goal=route.pose_at(to_m), time_limit_s=limit_s)


def whole_episode(record: EpisodeRecord) -> Episode:
    setup = record.setup
    assert setup and record.time_limit_s
    return Episode(protocol_of(record.protocol), setup.scene, setup.goal, record.time_limit_s, listing=record.listing)


def episodes_round_failures(record: EpisodeRecord, town: Town, *, may_cut: bool) -> Iterator[Episode]:
    """Yield an episode for each place at which a record has failed. Without `may_cut` it is the whole route, once."""
    failures = _failures(record)
    if not failures:
        return
    whole = whole_episode(record)
    if not may_cut:
        yield whole
        return
    spec = whole.scene.route
    if spec:
        staged = staged_route(town_of_scene(whole.scene, town), spec)
    else:
        staged = StagedRoute(plan_route(town, whole.scene.start, whole.goal), [], [])
    covered_m = -math.inf
    for event in sorted(failures, key=lambda event: event.step or 0):
        at_m = _progress_m(staged.route, record, event.step or 0)
        if at_m < covered_m:
            continue
        from_m, to_m = _stretch_m(staged, event, at_m)
        episode = _cut_route(whole, town, from_m, to_m) if spec else _cut_way(whole, staged.route, from_m, to_m)
        yield episode
        covered_m = math.inf if episode is whole else at_m + _AFTER_M / 2
