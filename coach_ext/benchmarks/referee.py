"""Follows one episode, shows each step to its protocol's criteria, and makes its record."""

import copy
import dataclasses
import functools
import math
import time
from collections import Counter

import numpy as np

from coach_ext.benchmarks.criterion import Drive
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.events import EventKind
from coach_ext.benchmarks.record import ARRIVED, TRACE, EpisodeRecord, FilmedStep, Setup
from coach_ext.core.command_timing import CommandTiming
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.town import Town
from coach_ext.driving.scenarios.staging import passed_limits_mps, staged_route
from coach_ext.driving.sensors.gnss import localisation_errors_m
from coach_ext.driving.world import COLLISION_FIELDS, Controls, Pose, SceneStream, World

#: Under domain randomisation, this share of the episodes has its turns commanded only 2 to 10 m before the junction.
_LATE_NOTICE_SHARE = 0.35


def _command_timing(episode: Episode) -> CommandTiming:
    timing = episode.command_timing or episode.protocol.command_timing
    timing = dataclasses.replace(timing, plan_gap_m=max(timing.plan_gap_m, episode.protocol.plan_gap_m))
    if episode.scene.is_randomised:
        # CARLA 0.9's planners command a turn only at the junction, so a car may wait for a light under "follow".
        random = SceneStream.COMMAND_TIMING.of(episode.scene.seed)
        if random.random() < _LATE_NOTICE_SHARE:
            return dataclasses.replace(timing, measured_by="route", turn_notice_m=random.uniform(2, 10))
    return timing


class Referee:
    def __init__(self, town: Town, episode: Episode) -> None:
        self.episode = episode
        self.footage: list[FilmedStep] = []
        scene = episode.scene
        self._staged = staged_route(town, scene.route) if scene.route else None
        self.navigator = Navigator(
            town,
            scene.start,
            episode.goal,
            _command_timing(episode),
            route=self._staged.route if self._staged else None,
            is_tail_judged=episode.protocol.is_tail_judged,
            rules=scene.rules,
            limits_mps=passed_limits_mps(town, self._staged.route) if self._staged and scene.has_bubble else None,
        )
        self.navigator.update(*scene.start)
        self.drive = Drive(
            navigator=self.navigator,
            goal=episode.goal,
            time_limit_s=episode.time_limit_s,
            patience_s=episode.patience_s,
            step_s=scene.step_s,
            pose=scene.start,
            previous_pose=scene.start,
            is_staged=not (self._staged and self._staged.faults),
            has_bubble=scene.has_bubble,
        )
        self._criteria = [copy.copy(criterion) for criterion in episode.protocol.criteria]
        for criterion in self._criteria:
            criterion.begin(self.drive)
        #: The length of the first route, by which completion is measured even if the car is given another.
        self._route_m = max(self.navigator.route.length_m, 1.0)
        self._rows: list[tuple[float, ...]] = []
        #: By the kind of actor, the total impulse of the contacts with it.
        self._impulses = [0.0] * len(COLLISION_FIELDS)
        self._began = time.monotonic()
        #: Why the driver has given up, if it has. The next step then ends the episode.
        self.driver_failure: EventKind | None = None

    @functools.cached_property
    def _localisation_errors_m(self) -> np.ndarray:
        scene = self.episode.scene
        return localisation_errors_m(scene.step_s, SceneStream.LOCALISATION.of(scene.seed))

    def target_point(self, pose: Pose) -> tuple[float, float]:
        """Return the target point as the driver of a car at this pose gets it, in metres ahead and to the right."""
        x, y, yaw = pose
        if self.episode.protocol.localises_by_gnss:
            east_m, south_m = self._localisation_errors_m.take(self.drive.steps, axis=0, mode="wrap").tolist()
            x += east_m
            y += south_m
        return self.navigator.target_point(x, y, yaw)

    def observe(self, world: World, controls: list[float]) -> EpisodeRecord | None:
        """Take the world after a step under these controls. Returns the record if the episode is over."""
        drive = self.drive
        x, y, yaw, _, _, speed, *_ = world.ego.item()
        for contact in world.contacts:
            self._impulses[contact.kind] += contact.impulse
        self._rows.append((*self._impulses, *world.footprint.item(), x, y, *Controls(*controls)))
        self.navigator.update(x, y, yaw, speed)
        left_m = self.navigator.route.length_m - self.navigator.along_m

        drive.steps += 1
        drive.previous_pose = drive.pose
        drive.previous_speed = drive.speed
        drive.pose = Pose(x, y, yaw)
        drive.speed = speed
        drive.scenario = world.scenarios.running[-1] if world.scenarios.running else None
        drive.completion = max(drive.completion, 1 - left_m / self._route_m)
        drive.outcome = None  # A caller that steps on past the end has it judged anew.
        if self.driver_failure:
            drive.end(self.driver_failure.name, self.driver_failure)
        for criterion in self._criteria:
            criterion.watch(drive, world)
        return self._record(drive.outcome) if drive.outcome else None

    def _record(self, outcome: str) -> EpisodeRecord:
        drive = self.drive
        episode = self.episode
        if outcome == ARRIVED:
            drive.completion = 1.0
        for criterion in self._criteria:
            criterion.finish(drive)
        record = EpisodeRecord(
            protocol=episode.protocol.name,
            outcome=outcome,
            events=list(drive.events),
            watched=episode.protocol.watched,
            listing=episode.listing,
            number=episode.number,
            town=self.navigator.town.name,
            weather=episode.scene.weather,
            completion=drive.completion,
            route_m=self._route_m,
            seconds=round(drive.seconds, 3),
            time_limit_s=episode.time_limit_s,
            start_to_goal_m=math.dist(episode.scene.start[:2], episode.goal[:2]),
            end_to_goal_m=math.dist(drive.place, episode.goal[:2]),
            setup=Setup(episode.scene, episode.goal, self.navigator.timing),
            trace=np.array(self._rows, TRACE),
            scenarios=self._scenario_counts(),
            wall_seconds=round(time.monotonic() - self._began, 3),
            footage=self.footage,
        )
        record.score = episode.protocol.score(record)
        return record

    def _scenario_counts(self) -> dict[str, dict[str, int]] | None:
        if not self._staged:
            return None
        staged = Counter(type(scenario).__name__ for scenario in self._staged.scenarios)
        unplaced = Counter(missing.type for missing in self._staged.unplaced)
        return {"staged": dict(staged), "unplaced": dict(unplaced)}
