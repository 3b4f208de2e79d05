"""Watches one episode: when it ends, why, and what it was worth."""

import math
from typing import cast

import numpy as np

from coach_ext.driving.compiled import kernel
from coach_ext.driving.episode import (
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
from coach_ext.driving.geometry import to_local
from coach_ext.driving.roads.planner import Navigator
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import COLLISION_FIELDS, RED, STEP_SECONDS, World

ARRIVAL_RADIUS_M = 2.0
_STANDING_SPEED_MPS = 0.2
_COLLISION_OUTCOMES: tuple[Outcome, ...] = ("collided_vehicle", "collided_pedestrian", "collided_other")
#: NoCrash fails an episode when a total rises by more than this in one step.
_CRASH_RISES = tuple(RULES[name].threshold / 2 for name in COLLISION_FIELDS)
_SIGNALS = [(name, list(TRACE.names or ()).index(name), rule) for name, rule in RULES.items()]


@kernel
def _light_passed(lights: np.ndarray, x: float, y: float, nose_m: float, last_x: float, last_y: float) -> int:
    """Of (lights, 3) poses, the one that the car's nose has just passed, going the light's way, or -1."""
    for index in range(len(lights)):
        light_x, light_y, yaw = lights[index, 0], lights[index, 1], lights[index, 2]
        if abs(light_x - x) + abs(light_y - y) < 16:
            now, right = to_local(x, y, light_x, light_y, yaw)
            before, _ = to_local(last_x, last_y, light_x, light_y, yaw)
            if before < -nose_m <= now and -9 < right < 1:
                return index
    return -1


class Referee:
    def __init__(self, town: Town, episode: Episode) -> None:
        self.episode = episode
        self.navigator = Navigator(town, episode.scene.start, episode.goal)
        self.navigator.update(*episode.scene.start)
        self._lights = np.column_stack([town.lights[name] for name in ("x", "y", "yaw")])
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
        self.navigator.update(x, y, yaw)
        self._least_left_m = min(self._least_left_m, self.navigator.route.length_m - self.navigator.along_m)
        self._standing_s = self._standing_s + STEP_SECONDS if abs(speed) < _STANDING_SPEED_MPS else 0.0
        if (light := _light_passed(self._lights, x, y, nose_m, *self._position)) >= 0:
            self._red_light_steps += [self.steps - 1] * int(world.lights[light] == RED)
            self._green_lights += int(world.lights[light] != RED)
        self._position = (x, y)
        crash = self._crash(totals) if totals != self._totals else None
        if crash:
            self._stuck_on, self._hit_at = crash, self._position
        elif self._stuck_on and math.dist(self._position, self._hit_at) > 5:
            self._stuck_on = None

        if math.dist(self._position, self.episode.goal[:2]) < ARRIVAL_RADIUS_M:
            return self._result("arrived")
        if crash and self.episode.collision_ends:
            return self._result(crash)
        if len(self._rows) * STEP_SECONDS > self.episode.time_limit_s or self._standing_s > self.episode.patience_s:
            return self._result(self._stuck_on or ("stalled" if self._standing_s >= STALL_S else "timed_out"))
        return None

    def _crash(self, totals: list[float]) -> Outcome | None:
        rises, self._totals = np.subtract(totals, self._totals), totals
        crashes = np.flatnonzero(rises > _CRASH_RISES)
        return _COLLISION_OUTCOMES[crashes[0]] if len(crashes) else None

    def _result(self, outcome: Outcome) -> EpisodeResult:
        trace = np.array(self._rows, TRACE)
        completion, red_lights = 1.0 if outcome == "arrived" else self.completion, len(self._red_light_steps)
        reward = completion * reward_factor({name: len(steps) for name, steps in self._log.steps.items()}, red_lights)
        return EpisodeResult(
            self.episode, outcome, reward, red_lights, self._green_lights, trace, self.footage,
            completion=completion, progress_m=completion * self._route_m, red_light_steps=self._red_light_steps,
        )  # fmt: skip
