"""Judges a route by the Leaderboard's rules."""

import dataclasses
import math
import time
from collections import Counter
from typing import cast

import numpy as np

from coach_ext.benchmarks.episode import Episode, EpisodeResult, Outcome
from coach_ext.benchmarks.leaderboard import scoring
from coach_ext.benchmarks.referee import Referee
from coach_ext.driving.navigator import STOP_ZONE_M, STOPPED_MPS
from coach_ext.driving.roads.lanes import STOP_SIGN
from coach_ext.driving.roads.route import Route
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.driving.world import RED, World

#: In the order of COLLISION_FIELDS.
_COLLISIONS = {"collisions_vehicle": "vehicle", "collisions_pedestrian": "walker", "collisions_layout": "static"}
_SAME_ACTOR_S, _BLOCKED_S, _SCENARIO_S = 5.0, 180.0, 240.0
#: A route is left by being this far from it; or half as far, for this share of its length.
_FARTHEST_M, _MOST_ASTRAY = 30.0, 0.3
#: The official traffic is kept round the car, so its speed is compared with that of the cars this near.
_TRAFFIC_RADIUS_M, _SPEED_SAMPLE_STEPS, _SPEED_PARTS = 100.0, 10, 4


def time_limits_s(town: Town, route: Route, version: str) -> np.ndarray:
    """For each point of a route, the time limit of a car that has got so far."""
    rules = scoring.RULES[version]
    if not rules.share_of_limit:
        return np.full(len(route.points), int(0.8 * route.length_m + rules.first_limit_s))
    speeds = rules.share_of_limit * town.lanes["speed_limit"][town.lane_of_point[route.town_points]]
    return rules.first_limit_s + np.cumsum(np.diff(route.along_m, prepend=0) / speeds)


class LeaderboardReferee(Referee):
    def __init__(self, town: Town, episode: Episode, stages_scenarios: bool) -> None:
        super().__init__(town, episode, stages_scenarios)
        spec = episode.scene.route
        assert spec
        self._version, self._rules, staged = spec.rules, scoring.RULES[spec.rules], staged_route(town, spec)
        self._infractions: dict[str, list[str]] = {kind: [] for kind in self._rules.kinds}
        self._limits_s, self._began = time_limits_s(town, staged.route, spec.rules), time.monotonic()
        lacking = staged.lacking if stages_scenarios else Counter(item.type for item in spec.scenarios)
        self._scenarios = {
            "staged": Counter(type(hazard).__name__ for hazard in staged.hazards if stages_scenarios),
            "lacking": lacking,
            "unplaced": staged.unplaced if stages_scenarios else Counter(),
        }
        #: The hazards that have not been passed, each with the time at which it was triggered.
        self._hazards = dict.fromkeys(staged.hazards if stages_scenarios else (), math.inf)
        self._index, self._speed = 0, 0.0
        self._outside_m = self._astray_m = self._moved_s = 0.0
        self._stood_at = self._collided_at = (math.inf, math.inf)
        self._collided_s = dict.fromkeys(_COLLISIONS, -math.inf)
        #: For each quarter of the route, the sums of the car's speed and of the traffic's.
        self._speeds = np.zeros((_SPEED_PARTS, 2))

    def _note(self, kind: str, words: str) -> None:
        self._infractions[kind].append(f"{words} at (x={self._position[0]:.3f}, y={self._position[1]:.3f}, z=0.0)")

    def _crossed(self, lane: np.void, world: World) -> None:
        super()._crossed(lane, world)
        if lane["light"] >= 0 and world.lights[lane["light"]] == RED:
            self._note("red_light", f"Agent ran a red light {lane['light']}")
        elif lane["sign"] == STOP_SIGN and math.dist(self._stood_at, self._position) > STOP_ZONE_M + 2:
            self._note("stop_infraction", f"Agent ran a stop with id={lane['first']}")

    def _watch_collisions(self, rises: list[float]) -> None:
        if math.dist(self._collided_at, self._position) > self._rules.same_place_m:
            self._collided_at = (math.inf, math.inf)
        for (kind, actor), rise in zip(_COLLISIONS.items(), rises, strict=True):
            is_new = self._collided_at[0] == math.inf and self.seconds - self._collided_s[kind] > _SAME_ACTOR_S
            if rise > 0 and is_new and abs(self._speed) >= self._rules.least_speed_mps:
                self._note(kind, f"Agent collided against object with type={actor} and id=0")
                self._collided_at, self._collided_s[kind] = self._position, self.seconds

    def _is_outside(self, player: np.void) -> bool:
        """In an opposing lane, or beside the road. A detour on the opposing lane is allowed."""
        navigator, town = self.navigator, self.navigator.town
        if navigator.off_route_m < 1.5 or any(
            item.enter_m < navigator.along_m < item.leave_m for item in navigator.detours
        ):
            return False
        _, point = town.place_tree.query(
            (*self._position, town.places[navigator.route.town_points[navigator.index], 2])
        )
        lane, distance_m = town.lanes[town.lane_of_point[point]], math.dist(town.points[point, :2], self._position)
        is_opposing = lane["junction"] < 0 and math.cos(town.points[point, 2] - player["yaw"]) < -0.5
        return bool(is_opposing or distance_m > lane["width"] / 2 + self._rules.lane_margin_m)

    def _sample(self, world: World) -> None:
        """What changes slowly."""
        cars = world.others[: self.episode.scene.cars]  # The scenarios' actors come last, and do not count.
        speeds = cars["speed"][
            np.hypot(cars["x"] - self._position[0], cars["y"] - self._position[1]) < _TRAFFIC_RADIUS_M
        ]
        if len(speeds):
            self._speeds[min(int(_SPEED_PARTS * self.completion), _SPEED_PARTS - 1)] += abs(self._speed), speeds.mean()
        for hazard, triggered_s in list(self._hazards.items()):
            if is_late := self.seconds - triggered_s > _SCENARIO_S and "scenario_timeouts" in self._infractions:
                self._infractions["scenario_timeouts"].append("Agent timed out a scenario")
            if is_late or self.navigator.along_m > hazard.end_m:
                del self._hazards[hazard]
            elif self.navigator.along_m >= hazard.trigger_m:
                self._hazards[hazard] = min(triggered_s, self.seconds)

    def _outcome(self, world: World, rises: list[float]) -> Outcome | None:
        navigator, route = self.navigator, self.navigator.route
        self._watch_collisions(rises)
        self._speed = float(world.player["speed"])
        if abs(self._speed) < STOPPED_MPS:
            self._stood_at = self._position
        else:
            self._moved_s = self.seconds
        if (gained_m := navigator.along_m - route.along_m.item(self._index)) > 0:
            self._index = navigator.index
            self._outside_m += gained_m * self._is_outside(world.player)
            self._astray_m += gained_m * (navigator.off_route_m > _FARTHEST_M / 2)
        if not self.steps % _SPEED_SAMPLE_STEPS:
            self._sample(world)
        if self.completion > 0.99 and math.dist(self._position, self.episode.goal[:2]) < 10:
            return "arrived"
        if navigator.off_route_m > _FARTHEST_M or self._astray_m > _MOST_ASTRAY * route.length_m:
            self._note(kind := scoring.DEVIATED, "Agent deviated from the route")
        elif self.seconds - self._moved_s > _BLOCKED_S:
            self._note(kind := scoring.BLOCKED, "Agent got blocked")
        elif self.seconds > self._limits_s[self._index]:
            self._infractions[kind := scoring.TIMED_OUT].append("Route timeout.")
        else:
            return None
        return cast(Outcome, scoring.ENDINGS[kind][0])

    def _result(self, outcome: Outcome) -> EpisodeResult:
        result, infractions = super()._result(outcome), self._infractions
        if self._outside_m:
            infractions[scoring.OUTSIDE].append(
                f"Agent went outside its route lanes for about {self._outside_m:.3f} meters "
                f"({min(100 * self._outside_m / result.progress_m, 100):.2f}% of the completed route)"
            )
        parts = _SPEED_PARTS if outcome == "arrived" else int(_SPEED_PARTS * self.completion)
        for own, traffic in self._speeds[:parts] if scoring.SLOW in infractions else ():
            if own < traffic:
                infractions[scoring.SLOW].append(
                    f"Average speed is {100 * own / traffic:.2f}% of the surrounding traffic's one"
                )
        meta = {
            "route_length": round(self.navigator.route.length_m, 3),
            "duration_game": round(self.seconds, 3),
            "duration_system": round(time.monotonic() - self._began, 3),
            "town": self.navigator.town.name,
            "scenarios": self._scenarios,
        }
        record = scoring.route_record(infractions, 100 * result.completion, self._version, meta)
        return dataclasses.replace(result, reward=record["scores"]["score_composed"] / 100, record=record)
