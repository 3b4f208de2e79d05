"""Watches one episode: when it ends, why, and what it was worth."""

import math
from typing import cast

import numpy as np

from coach_ext.benchmarks.episode import (
    RED_LIGHT,
    RULES,
    STALL_S,
    TRACE,
    Episode,
    EpisodeResult,
    InfractionLog,
    Outcome,
    reward_factor,
)
from coach_ext.driving.compiled import kernel
from coach_ext.driving.geometry import to_local
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.staging import staged_route
from coach_ext.driving.world import COLLISION_FIELDS, GREEN, RED, World

ARRIVAL_RADIUS_M = 2.0
_STANDING_SPEED_MPS = 0.2
#: A car that stands this near a light's stop line may be waiting in its queue.
_QUEUE_M = 40.0
#: A route that must be kept to is failed by a car that is this far from it.
_DEVIATION_M = 9.0
_COLLISION_OUTCOMES: tuple[Outcome, ...] = ("collided_vehicle", "collided_pedestrian", "collided_other")
#: NoCrash fails an episode when a total rises by more than this in one step.
_CRASH_RISES = tuple(RULES[name].threshold / 2 for name in COLLISION_FIELDS)
_SIGNALS = [(name, list(TRACE.names or ()).index(name), rule) for name, rule in RULES.items()]
_LATE_NOTICE_SHARE = 0.35




@kernel
def _line_crossed(
    lines: np.ndarray, x: float, y: float, yaw: float, tail_m: float, last_x: float, last_y: float
) -> int:
    """Of (lines, 4) poses and half widths, the one that the car's tail has just crossed, going its way, or -1."""
    for index in range(len(lines)):
        line_x, line_y, line_yaw = lines[index, 0], lines[index, 1], lines[index, 2]
        if abs(line_x - x) + abs(line_y - y) < 12 and math.cos(yaw - line_yaw) > 0.3:
            back_x, back_y = line_x + tail_m * math.cos(yaw), line_y + tail_m * math.sin(yaw)
            now, right = to_local(x, y, back_x, back_y, line_yaw)
            if to_local(last_x, last_y, back_x, back_y, line_yaw)[0] < 0 <= now and abs(right) < lines[index, 3]:
                return index
    return -1


class Referee:
    def __init__(self, town: Town, episode: Episode, stages_scenarios: bool = True) -> None:
        self.episode, staged = episode, episode.scene.route and staged_route(town, episode.scene.route)
        detours = [item.detour for item in staged.hazards if item.detour and stages_scenarios] if staged else []
        self.navigator = Navigator(town, episode.scene.start, episode.goal, staged.route if staged else None, detours)
        if episode.scene.is_varied:
            # CARLA 0.9's planners command a turn only at the junction, so a car may wait for a light under "follow".
            chance, notice_m = np.random.default_rng([episode.scene.seed, 5]).uniform([0, 2], [1, 10]).tolist()
            self.navigator.late_notice_m = notice_m if chance < _LATE_NOTICE_SHARE else None
        self._stop_lanes = town.lanes[(town.lanes["light"] >= 0) | (town.lanes["sign"] > 0)]
        self._stop_lines = np.column_stack([town.points[self._stop_lanes["last"]], self._stop_lanes["width"] / 2 + 0.5])
        self._last_line = (-1, 0.0)
        self.navigator.update(*episode.scene.start)
        self._route_m = max(self.navigator.route.length_m, 1.0)
        self._least_left_m = self._route_m
        self._rows: list[tuple[float, ...]] = []
        self._position = episode.scene.start[:2]
        self._totals = [0.0] * len(COLLISION_FIELDS)
        self._red_light_steps: list[int] = []
        self._green_lights, self._log = 0, InfractionLog()
        self._standing_s = 0.0
        self.footage: list[tuple[bytes, int, float]] = []
        #: What the car hit last, unless it has driven on since.
        self._stuck_on: Outcome | None = None
        self._hit_at = self._position

    @property
    def steps(self) -> int:
        return len(self._rows)

    @property
    def seconds(self) -> float:
        return len(self._rows) * self.episode.scene.step_s

    @property
    def completion(self) -> float:
        return 1 - self._least_left_m / self._route_m

    @property
    def infraction_steps(self) -> dict[str, list[int]]:
        """So far, by kind."""
        return self._log.steps | {RED_LIGHT: self._red_light_steps}

    def _rising(self) -> list[str]:
        rows, last = self._rows, self.steps - 1
        return [
            name
            for name, column, rule in _SIGNALS
            if rows[last][column] - rows[max(last - rule.look_back, 0)][column] > rule.threshold
        ]

    def observe(self, world: World, controls: list[float]) -> EpisodeResult | None:
        """Take the world after a step under these controls. Returns the result if the episode is over."""
        state = cast(tuple[float, ...], world.player.item())
        x, y, yaw, nose_m, _, speed, *totals, offroad, other_lane = state
        self._rows.append((*totals, offroad, other_lane, x, y, *controls))
        if offroad or other_lane or any(totals):
            self._log.add(self.steps - 1, self._rising())
        self.navigator.update(x, y, yaw, speed)
        self._least_left_m = min(self._least_left_m, self.navigator.route.length_m - self.navigator.along_m)
        if abs(speed) >= _STANDING_SPEED_MPS:
            self._standing_s = 0.0
        elif not self._waits_for_green(world):
            self._standing_s += self.episode.scene.step_s
        before, self._position = self._position, (x, y)
        if (line := _line_crossed(self._stop_lines, x, y, yaw, nose_m, *before)) >= 0:
            # As the car turns, its tail can swing back over a line.
            if line != self._last_line[0] or self.seconds > self._last_line[1] + 10:
                self._crossed(self._stop_lanes[line], world)
            self._last_line = line, self.seconds
        rises, self._totals = [now - last for now, last in zip(totals, self._totals, strict=True)], totals
        return self._result(outcome) if (outcome := self._outcome(world, rises)) else None

    def _waits_for_green(self, world: World) -> bool:
        """Say whether the route's next stop line is near, and has a light that is not green."""
        navigator = self.navigator
        along_m = navigator.along_m
        for crossing in navigator.route.crossings:
            if crossing.enter_m - along_m > _QUEUE_M:
                break
            light = navigator.town.lanes["light"][crossing.street]
            if crossing.enter_m > along_m and light >= 0:
                return bool(world.lights[light] != GREEN)
        return False

    def _passed(self, light: int) -> None:
        if light == RED:
            self._red_light_steps.append(self.steps - 1)
        else:
            self._green_lights += 1

    def _crossed(self, lane: np.void, world: World) -> None:
        """The line at the end of this lane, which has a light or a sign."""
        if lane["light"] >= 0:
            self._passed(world.lights[lane["light"]])

    def _outcome(self, world: World, rises: list[float]) -> Outcome | None:
        """None while the episode goes on. `rises` are those of the collision totals, in this step."""
        crashes = zip(_COLLISION_OUTCOMES, rises, _CRASH_RISES, strict=True) if any(rises) else ()
        if crash := next((outcome for outcome, rise, most in crashes if rise > most), None):
            self._stuck_on, self._hit_at = crash, self._position
        elif self._stuck_on and math.dist(self._position, self._hit_at) > 5:
            self._stuck_on = None
        # A route that must be kept to may pass its own goal on the way.
        is_due = not self.episode.scene.route or self.completion > 0.9
        if is_due and math.dist(self._position, self.episode.goal[:2]) < ARRIVAL_RADIUS_M:
            return "arrived"
        if crash and self.episode.collision_ends:
            return crash
        if self.navigator.off_route_m > _DEVIATION_M:
            return "deviated"
        if self.seconds > self.episode.time_limit_s or self._standing_s > self.episode.patience_s:
            return self._stuck_on or ("stalled" if self._standing_s >= STALL_S else "timed_out")
        return None

    def _result(self, outcome: Outcome) -> EpisodeResult:
        trace = np.array(self._rows, TRACE)
        completion, red_lights = 1.0 if outcome == "arrived" else self.completion, len(self._red_light_steps)
        reward = completion * reward_factor({name: len(steps) for name, steps in self._log.steps.items()}, red_lights)
        return EpisodeResult(
            self.episode, outcome, reward, red_lights, self._green_lights, trace, self.footage,
            completion=completion, progress_m=completion * self._route_m, red_light_steps=self._red_light_steps,
        )  # fmt: skip
