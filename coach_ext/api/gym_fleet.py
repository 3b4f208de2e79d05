"""The cars behind `coach_ext/Town-v0`, each in a world of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from coach_ext.api.gym_episodes import episode_source
from coach_ext.api.gym_options import TownOptions
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import find_driver
from coach_ext.benchmarks.drivers.teacher import Teacher
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.core.command_timing import COMMAND_TIMINGS
from coach_ext.core.driving_spaces import ACTION_SPACE, MEASUREMENT_SPACE
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import EPISODE_START, Batch, Space
from coach_ext.domains.town.disturbance import Disturbance
from coach_ext.driving.experts.drivers import EXPERT_ACTION
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.sensors.rig import require_numbers, simulated_sensors, usual_pipelines
from coach_ext.driving.world import SceneStream
from coach_ext.environments.loop import ActorSpec
from coach_ext.simulator.backend import Simulator

Info = dict[str, Any]
#: The expert's action with a recording's noise on it.
_NOISY_ACTION = "noisy_expert_action"
_FASTEST_MPS = 60
_MOST_CARS = 1024


def _gymnasium_space(space: Space) -> spaces.Space:
    if space.kind == "category":
        return spaces.Discrete(len(space.names))
    if space == MEASUREMENT_SPACE:
        return spaces.Box(-_FASTEST_MPS, _FASTEST_MPS, space.shape, np.float32)
    lowest = 0 if space.kind == "image" else -np.inf
    highest = 255 if space.dtype == "uint8" else np.inf
    return spaces.Box(lowest, highest, space.shape, np.dtype(space.dtype).type)


def checked_actions(actions: object, count: int) -> np.ndarray:
    values = np.asarray(actions, np.float32)
    if values.shape not in ((count, 3), (3 * count,)) or not np.isfinite(values).all():
        raise InputError(
            f"The actions have the shape {values.shape}, or one is no number. Give 3 for each of {count} cars."
        )
    return values.reshape(count, 3)


def refuse_options(options: Info | None) -> None:
    if options:
        raise InputError(f"The town has no reset options, and got {list(options)}. Pass settings to gymnasium.make.")


def reset_choices(
    seed: int | Sequence[int | None] | None, options: Info | None, count: int
) -> tuple[Sequence[int | None], np.ndarray]:
    """Return each car's seed, and whether it is to begin an episode, from the arguments of a vector's `reset`."""
    options = dict(options or {})
    chosen = np.asarray(options.pop("reset_mask", np.ones(count)), bool)
    refuse_options(options)
    seeds: Sequence[int | None]
    if seed is None:
        seeds = [None] * count
    elif isinstance(seed, int | np.integer):
        seeds = range(seed, seed + count)
    else:
        seeds = seed
    if not len(seeds) == len(chosen) == count:
        raise InputError(f"There are {count} cars. Give one seed, or a seed and a reset_mask entry for each.")
    return seeds, chosen


def _expert(options: TownOptions) -> ActorSpec | None:
    if options.expert is None:
        return None
    expert = find_driver(options.expert, BackendChoice())
    if expert.step_s:
        raise options.error("expert", "it acts at 20 Hz, and the environment at 10. Record it with `coach collect`.")
    return expert


class Fleet:
    """Car i has slot i of one simulator."""

    def __init__(self, count: int, options: TownOptions) -> None:
        if count not in range(1, _MOST_CARS + 1):
            raise InputError(f"num_envs is {count!r}. Use from 1 to {_MOST_CARS:,}.")
        pipelines = usual_pipelines() | options.pipelines()
        require_numbers(pipelines)
        self._colour_cameras = [name for name, pipeline in pipelines.items() if pipeline.stored.is_colour_image]
        if options.render_mode and not self._colour_cameras:
            raise options.error("render_mode", "there is no colour camera to show. Add one, or use None.")
        self.render_mode = options.render_mode
        self.observation_space = spaces.Dict({name: _gymnasium_space(each.stored) for name, each in pipelines.items()})
        self.action_space = spaces.Box(np.array(ACTION_SPACE.low, np.float32), np.array(ACTION_SPACE.high, np.float32))

        self._cars = np.arange(count)
        self._source = episode_source(options)
        self._timing = COMMAND_TIMINGS[options.command_timing] if options.command_timing else None
        self._noise = options.recording if options.expert is not None else None
        self._disturbances: dict[int, Disturbance] = {}
        expert = _expert(options)
        if expert:
            if count > 1 and expert.most_slots == 1:
                raise options.error("expert", "one object with `act` drives one car. Give its class, or add act_batch.")
            pipelines, expert = expert.beside(pipelines)
            self._timing = self._timing or expert.command_timing
        example = self._source.draw(0)
        town = load_town(example.scene.town)
        self._environment = DrivingEnvironment(town, Simulator(town, simulated_sensors(pipelines), count), pipelines)
        self._teacher = None
        if expert:
            self._teacher = Teacher(self._environment, expert.make(self._environment, np.random.default_rng(0)))
        watched = example.protocol.watched
        #: By kind, how often it has happened to each car in its episode.
        self._counts = {kind: np.zeros(count, int) for kind in watched if kind.role == "infraction"}
        self._counted_events = [0] * count
        self._route_ids = np.full(count, -1)
        self._towns = np.full(count, "", object)
        #: The labels of the present moment, and the cars that have moved on since. A teacher sees each moment once.
        self._labels: Batch = {}
        self._is_unlabelled = np.ones(count, bool)

    def begin(self, car: int, car_random: np.random.Generator) -> None:
        """Begin an episode, for which only one number is drawn from the car's generator."""
        episode = replace(self._source.draw(int(car_random.integers(2**32))), command_timing=self._timing)
        self._environment.begin(car, episode)
        for counts in self._counts.values():
            counts[car] = 0
        self._counted_events[car] = 0
        self._is_unlabelled[car] = True
        self._route_ids[car] = -1 if episode.listing.route is None else episode.listing.route
        self._towns[car] = self._environment.navigator(car).town.name
        if self._noise:
            self._disturbances[car] = Disturbance.of(
                episode, self._noise, SceneStream.DISTURBANCE.of(episode.scene.seed)
            )

    def step(self, cars: np.ndarray, actions: object) -> tuple[np.ndarray, np.ndarray, dict[int, EpisodeRecord]]:
        """Move these cars. Returns every car's reward and whether it has terminated, and the new records by car."""
        controls = checked_actions(actions, len(self._cars))
        self._require_begun()
        rewards = np.zeros(len(controls))
        terminated = np.zeros(len(controls), bool)
        finished = self._environment.step(cars, controls[cars]) if len(cars) else {}
        rewards[cars], terminated[cars] = self._environment.rewards(cars)
        self._is_unlabelled[cars] = True
        return rewards, terminated, finished

    def observe(self) -> tuple[Batch, Info]:
        """Return the observations and the infos of all cars."""
        self._require_begun()
        values = self._environment.observe(self._cars)
        info: Info = {EPISODE_START: values[EPISODE_START], "town": self._towns.copy(), "route": self._route_ids.copy()}
        info |= self._happenings()
        if self._teacher:
            info |= self._present_labels(self._teacher, values)
        observations = {
            name: values[name].astype(space.dtype, copy=False) for name, space in self.observation_space.items()
        }
        return observations, info

    def pictures(self) -> np.ndarray:
        """Return what each car's first colour camera sees."""
        self._require_begun()
        return self._environment.observe(self._cars)[self._colour_cameras[0]]

    def _present_labels(self, teacher: Teacher, observations: Batch) -> Batch:
        cars = np.flatnonzero(self._is_unlabelled)
        if len(cars) == len(self._cars):
            self._labels = teacher.labels(observations, cars)
        elif len(cars):
            rows = {name: values[cars] for name, values in observations.items()}
            for name, values in teacher.labels(rows, cars).items():
                self._labels[name][cars] = values
        self._is_unlabelled[:] = False
        labels = {name: values.copy() for name, values in self._labels.items()}
        if self._noise:
            actions = enumerate(labels[EXPERT_ACTION])
            noisy = [self._disturbances[car].apply(action, self._environment.steps(car)) for car, action in actions]
            labels[_NOISY_ACTION] = np.clip(noisy, ACTION_SPACE.low, ACTION_SPACE.high).astype(np.float32)
        return labels

    def _happenings(self) -> Info:
        """Return each car's scenario, the events since it was last observed, and its infractions so far."""
        scenarios = np.full(len(self._cars), "", object)
        news = np.empty(len(self._cars), object)
        news.fill(())
        for car, referee in self._environment.referees.items():
            drive = referee.drive
            if drive.scenario:
                scenarios[car] = drive.scenario
            if len(drive.events) == self._counted_events[car]:
                continue
            kinds = [event.kind for event in drive.events[self._counted_events[car] :]]
            self._counted_events[car] = len(drive.events)
            news[car] = tuple(kind.name for kind in kinds if kind.role != "note")
            for kind in filter(self._counts.__contains__, kinds):
                self._counts[kind][car] += 1
        infractions = {kind.name: counts.copy() for kind, counts in self._counts.items()}
        return {"scenario": scenarios, "events": news, "infractions": infractions}

    def _require_begun(self) -> None:
        if len(self._environment.referees) < len(self._cars):
            raise gymnasium.error.ResetNeeded("Call reset first, for every car.")
