"""Driving as a batch environment: a backend's worlds, each with a navigator and a referee."""

import functools
import zlib
from collections.abc import Mapping
from types import TracebackType
from typing import Self

import cv2
import numpy as np

from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.events import EventKind
from coach_ext.benchmarks.protocol import Protocol
from coach_ext.benchmarks.record import EpisodeRecord, FilmedStep
from coach_ext.benchmarks.referee import Referee
from coach_ext.core.cars import CAR
from coach_ext.core.driving_spaces import (
    ACTION_SPACE,
    ALL_COMMANDS_SPACE,
    COMMAND,
    COMMAND_SPACE,
    MEASUREMENTS,
    TARGET_POINT,
)
from coach_ext.core.errors import RunError
from coach_ext.core.privileged import PrivilegedSensor
from coach_ext.core.spaces import EPISODE_START, Batch
from coach_ext.data.replay_buffer import Experience
from coach_ext.driving.backend import Backend
from coach_ext.driving.experts.sight import fields_of
from coach_ext.driving.navigator import Navigator
from coach_ext.driving.roads.loading import town_of_scene
from coach_ext.driving.roads.town import Town
from coach_ext.driving.sensors.privileged import reader_of
from coach_ext.driving.sensors.state import Instant, StateSensor
from coach_ext.driving.viewer import SCREEN_NAME
from coach_ext.driving.world import World, pose_of
from coach_ext.environments.loop import Step
from coach_ext.filters.pipeline import Pipeline

#: An episode with one of these outcomes was cut short. Any other has terminated.
_TRUNCATIONS = ("timed_out", "stalled")
_FOOTAGE_SCALE = 0.6
_FOOTAGE_QUALITY = 80


@functools.lru_cache(maxsize=16)
def _usual_fields(protocol: Protocol) -> np.ndarray:
    return fields_of([Pipeline(protocol.usual_camera.space, {})])


class DrivingEnvironment:
    """Observations hold only what a driver has: its sensors' readings, the command and a target point.

    An episode whose server is lost begins again in its slot, with a new referee. It never has a record of its own.
    """

    def __init__(self, town: Town, backend: Backend, pipelines: Mapping[str, Pipeline] | None = None) -> None:
        """`pipelines` are the driver's. They say which sensors it has, and whether it knows changes of lane."""
        pipelines = pipelines or {}
        self.town = town
        self.backend = backend
        self.slots = backend.slots
        self.referees: dict[int, Referee] = {}
        #: Whether records carry pictures, where a video could not be made without them.
        self.keeps_footage = False
        self._sensor_fields = fields_of(pipeline for name, pipeline in pipelines.items() if name != SCREEN_NAME)
        self._gives_target_point = TARGET_POINT in pipelines
        #: By the name of each observation that is a command, whether it has those for changes of lane.
        self._commands = {COMMAND: False}
        self._privileged_sensors: dict[str, PrivilegedSensor] = {}
        self._state_sensors: dict[str, StateSensor] = {}
        for name, pipeline in pipelines.items():
            if isinstance(pipeline.sensor, StateSensor):
                self._state_sensors[name] = pipeline.sensor
            elif isinstance(pipeline.sensor, PrivilegedSensor):
                self._privileged_sensors[name] = pipeline.sensor
            elif pipeline.raw in (COMMAND_SPACE, ALL_COMMANDS_SPACE):
                self._commands[name] = pipeline.raw == ALL_COMMANDS_SPACE
        #: By slot: what its episode has earned so far, the last step's part of that, and whether it has terminated.
        self._earned = [0.0] * self.slots
        self._rewards = np.zeros(self.slots)
        self._terminated = np.zeros(self.slots, bool)

    def world(self, slot: int) -> World:
        return self.backend.world(slot)

    def navigator(self, slot: int) -> Navigator:
        return self.referees[slot].navigator

    def sensor_fields(self, slot: int) -> np.ndarray:
        """Return an array of FIELD with what the driver's sensors cover, or without any its protocol's usual camera."""
        return self._sensor_fields if len(self._sensor_fields) else _usual_fields(self.episode(slot).protocol)

    def episode(self, slot: int) -> Episode:
        return self.referees[slot].episode

    def steps(self, slot: int) -> int:
        """Return how many steps a slot's episode has had."""
        return self.referees[slot].drive.steps

    def begin(self, slot: int, episode: Episode) -> None:
        town = town_of_scene(episode.scene, self.town)
        self.referees[slot] = Referee(town, episode)
        self._earned[slot] = 0.0
        self._rewards[slot] = 0.0
        self.backend.reset(slot, episode.scene)

    def give_up(self, slot: int, failure: EventKind) -> None:
        """Let a slot's episode end with its next step, through a failure of its driver."""
        self.referees[slot].driver_failure = failure

    def observe(self, slots: np.ndarray) -> Batch:
        observations = self.backend.readings(slots)
        listed = slots.tolist()
        referees = [self.referees[slot] for slot in listed]
        observations[MEASUREMENTS] = np.array([self.world(slot).ego["speed"] for slot in listed], np.float32)[:, None]
        for name, sensor in self._state_sensors.items():
            sensor_seed = zlib.crc32(name.encode())
            readings = [sensor.read(self._instant(slot, sensor_seed)) for slot in listed]
            observations[name] = np.array(readings, sensor.space.dtype)
        for name, privileged in self._privileged_sensors.items():
            observations[name] = self._truth(privileged, listed)
        navigators = [referee.navigator for referee in referees]
        for name, has_changes in self._commands.items():
            commands = [each.command_with_changes if has_changes else each.command for each in navigators]
            observations[name] = np.array(commands, np.uint8)
        observations[EPISODE_START] = np.array([referee.drive.steps == 0 for referee in referees])
        observations[CAR] = np.array([referee.episode.scene.rules.car for referee in referees])
        if self._gives_target_point:
            targets = [self._target_point(slot) for slot in listed]
            observations[TARGET_POINT] = np.array(targets, np.float32)
        return observations

    def _target_point(self, slot: int) -> tuple[float, float]:
        return self.referees[slot].target_point(pose_of(self.world(slot).ego))

    def _instant(self, slot: int, sensor_seed: int) -> Instant:
        referee = self.referees[slot]
        drive = referee.drive
        noise_seed = (referee.episode.scene.seed, sensor_seed, drive.steps)
        town = referee.navigator.town
        return Instant(self.world(slot), town, drive.step_s, drive.previous_pose.yaw, drive.previous_speed, noise_seed)

    def _truth(self, sensor: PrivilegedSensor, slots: list[int]) -> np.ndarray:
        space = sensor.space
        read = reader_of(sensor)
        readings = np.zeros((len(slots), *space.shape), space.dtype)
        for slot, reading in zip(slots, readings, strict=True):
            read(sensor, self.world(slot), self.navigator(slot), reading)
        return readings

    def step(self, slots: np.ndarray, actions: np.ndarray) -> dict[int, EpisodeRecord]:
        """A row of `actions` has the fields of `Controls`, or the first three."""
        if not np.isfinite(actions).all():
            raise RunError("The driver gave a control that is not a number. If it is a policy, train it again.")
        controls = actions.astype(np.float32)
        controls[:, :3] = controls[:, :3].clip(ACTION_SPACE.low, ACTION_SPACE.high)
        if self.keeps_footage:
            for slot in slots.tolist():
                self._keep_footage(slot)
        lost = self.backend.step(slots, controls)
        finished = {}
        for slot, slot_controls in zip(slots.tolist(), controls.tolist(), strict=True):
            if slot in lost:
                continue
            referee = self.referees[slot]
            record = referee.observe(self.backend.world(slot), slot_controls)
            earned = record.reward if record else referee.drive.completion
            self._rewards[slot] = earned - self._earned[slot]
            self._earned[slot] = earned
            self._terminated[slot] = record is not None and record.outcome not in _TRUNCATIONS
            if record:
                finished[slot] = record
        for slot in lost:
            self.begin(slot, self.episode(slot))
        return finished

    def rewards(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the last step's rewards in these slots, and whether it terminated their episodes.

        A step pays the share of the route that it completed. The last also takes off what infractions cost.
        """
        return self._rewards[slots], self._terminated[slots]

    def experience(self, step: Step[EpisodeRecord]) -> Experience:
        slots = step.slots
        return Experience(slots, step.observations, step.actions, *self.rewards(slots), self.observe(slots))

    def outcomes(self, slots: np.ndarray) -> Batch:
        return {}

    def _keep_footage(self, slot: int) -> None:
        image = self.backend.footage(slot)
        if image is None:
            return
        small = cv2.resize(image, None, fx=_FOOTAGE_SCALE, fy=_FOOTAGE_SCALE, interpolation=cv2.INTER_AREA)
        _, jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _FOOTAGE_QUALITY])
        speed_mps = float(self.world(slot).ego["speed"])
        self.referees[slot].footage.append(FilmedStep(jpeg.tobytes(), self.navigator(slot).command, speed_mps))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.backend.close()
