"""The cars behind `coach_ext/Town-v0`, each in a world of its own, and the options that describe them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from coach_ext.benchmarks.corl2017.protocols import CORL2017
from coach_ext.benchmarks.corl2017.suites import task_routes, usual_time_limit_s
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.protocols import for_practice
from coach_ext.benchmarks.random_episodes import RandomEpisodes
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.core.annotations import Count, Range
from coach_ext.core.camera import Camera
from coach_ext.core.command_timing import COMMAND_TIMINGS, TimingName
from coach_ext.core.declared import Declared
from coach_ext.core.driving_spaces import ACTION_SPACE, CAMERA, COMMAND, COMMAND_NAMES, MEASUREMENTS
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.core.spaces import Batch
from coach_ext.data.cameras import CORL2017 as SMALL_CAMERA
from coach_ext.driving.experts.drivers import Expert
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.town import Town
from coach_ext.driving.sensors.rig import camera_pipelines
from coach_ext.driving.world import Scene
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.driving import DrivingTask, Place, RecordingParameters, WeatherId
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.facts import check_traffic

NAME = "coach_ext/Town-v0"
Info = dict[str, Any]
_FASTEST_MPS = 60
_MOST_CARS = 1024


class TownOptions(Declared):
    """The arguments of `TownEnv`, which describes them."""

    town: str | Path | Sequence[str | Path] = "Town01"
    weather: WeatherId | Sequence[WeatherId] = 1
    cars: Count | Sequence[Count] = 0
    walkers: Count | Sequence[Count] = 0
    render_mode: Literal["rgb_array"] | None = None
    routes: str | Sequence[tuple[Place, Place]] | None = None
    cameras: Sequence[str] | dict[str, Camera | Literal["corl2017"]] | None = None
    collision_ends_episode: bool = True
    scenery_layouts: Annotated[int, Range("from 1 to 4", 1, 4)] = 1
    command_timing: TimingName = "CoRL2017"

    def choices(self, name: str) -> list[Any]:
        """Return the values of a field from which each episode draws one."""
        value = getattr(self, name)
        return [value] if isinstance(value, str | Path) or not np.iterable(value) else list(value)

    def check(self) -> None:
        for name in ("town", "weather", "cars", "walkers", "routes"):
            if not self.choices(name):
                raise self.error(name, "it is empty. List at least one.")

    def camera_pipelines(self) -> dict[str, Pipeline]:
        """Return the cameras by name. One that is only named gives the small pictures of the CoRL2017 dataset."""
        named = [CAMERA] if self.cameras is None else self.cameras
        cameras = named if isinstance(named, dict) else dict.fromkeys(named, SMALL_CAMERA)
        return camera_pipelines(cameras, NAME)


def town_options(*arguments: Any, **keywords: Any) -> TownOptions:
    """Return the valid options that `gymnasium.make` was given, in which a range stands for a list."""
    for name, value in keywords.items():
        if isinstance(value, range):
            keywords[name] = list(value)
    with declared_at(NAME):
        options = TownOptions(*arguments, **keywords)
    options.validate()
    return options


def _observation_space(cameras: dict[str, Pipeline]) -> spaces.Dict:
    parts: dict[str, spaces.Space] = {}
    for name, pipeline in cameras.items():
        picture = pipeline.stored
        highest = 255 if picture.dtype == "uint8" else np.inf
        parts[name] = spaces.Box(0, highest, picture.shape, np.dtype(picture.dtype).type)
    parts[MEASUREMENTS] = spaces.Box(0, _FASTEST_MPS, (1,), np.float32)
    parts[COMMAND] = spaces.Discrete(len(COMMAND_NAMES))
    return spaces.Dict(parts)


class _Site:
    """One of the towns, with a slot for every car."""

    def __init__(self, town: Town, options: TownOptions, cameras: dict[str, Pipeline], count: int) -> None:
        check_traffic(town, max(options.choices("cars")), max(options.choices("walkers")))
        self.routes = task_routes(town, DrivingTask("routes", options.routes)) if options.routes else []
        self.environment = DrivingEnvironment(town, Simulator(town, cameras, count))
        self.expert = Expert(self.environment)


class Fleet:
    """Car i has slot i in the town of its present episode."""

    def __init__(self, count: int, options: TownOptions) -> None:
        if count not in range(1, _MOST_CARS + 1):
            raise InputError(f"num_envs is {count!r}. Use from 1 to {_MOST_CARS:,}.")
        cameras = options.camera_pipelines()
        self._options = options
        self._protocol = replace(
            for_practice(CORL2017, collision_ends=options.collision_ends_episode),
            command_timing=COMMAND_TIMINGS[options.command_timing],
        )
        self._sites = [_Site(load_town(name), options, cameras, count) for name in options.choices("town")]
        self._site_of_car = np.zeros(count, int)
        self._colour_cameras = [name for name, pipeline in cameras.items() if pipeline.stored.is_colour_image]
        if options.render_mode and not self._colour_cameras:
            raise options.error("render_mode", "there is no colour camera to show. Add one, or use None.")
        self.render_mode = options.render_mode
        self.observation_space = _observation_space(cameras)
        self.action_space = spaces.Box(np.array(ACTION_SPACE.low, np.float32), np.array(ACTION_SPACE.high, np.float32))

    def begin(self, car: int, car_random: np.random.Generator) -> None:
        """Begin an episode, for which only one number is drawn from the car's generator."""
        seed = int(car_random.integers(2**32))
        random = np.random.default_rng(seed)
        self._site_of_car[car] = random.integers(len(self._sites))
        site = self._sites[self._site_of_car[car]]
        if site.routes:
            route = site.routes[random.integers(len(site.routes))]
            episode = Episode(
                self._protocol, Scene(route.start, seed=seed), route.goal, usual_time_limit_s(route.length_m)
            )
        else:
            made_up = RandomEpisodes(self._protocol, RecordingParameters(), changes_lanes=False)
            episode = made_up.episode(site.environment.town, seed, "gymnasium", 0)
        scene = replace(
            episode.scene,
            weather=int(random.choice(self._options.choices("weather"))),
            cars=int(random.choice(self._options.choices("cars"))),
            walkers=int(random.choice(self._options.choices("walkers"))),
            scenery=int(random.integers(self._options.scenery_layouts)),
        )
        site.environment.begin(car, replace(episode, scene=scene))

    def step(self, cars: np.ndarray, actions: object) -> tuple[np.ndarray, np.ndarray, dict[int, EpisodeRecord]]:
        """Move these cars. Returns every car's reward and whether it has terminated, and the new records by car."""
        controls = self._checked(actions)
        self._require_begun()
        rewards = np.zeros(len(controls))
        terminated = np.zeros(len(controls), bool)
        finished: dict[int, EpisodeRecord] = {}
        for site, slots in self._by_site(cars):
            finished |= site.environment.step(slots, controls[slots])
            rewards[slots], terminated[slots] = site.environment.rewards(slots)
        return rewards, terminated, finished

    def observe(self) -> tuple[Batch, Info]:
        """Return the observations and the infos of all cars."""
        self._require_begun()
        groups = self._by_site(np.arange(len(self._site_of_car)))
        parts = [site.environment.observe(slots) | site.expert.labels(slots) for site, slots in groups]
        values = parts[0]
        if len(parts) > 1:
            car_order = np.argsort(np.concatenate([slots for _, slots in groups]))
            values = {name: np.concatenate([part[name] for part in parts])[car_order] for name in values}
        observations = {
            name: values.pop(name).astype(space.dtype, copy=False) for name, space in self.observation_space.items()
        }
        return observations, values | {"infractions": self._infractions()}

    def pictures(self) -> np.ndarray:
        """Return what each car's first colour camera sees."""
        observations, _ = self.observe()
        return observations[self._colour_cameras[0]]

    def _infractions(self) -> dict[str, np.ndarray]:
        """Return by the kind's name how many infractions each car has had in its episode."""
        kinds = [kind for kind in self._protocol.watched if kind.role == "infraction"]
        counts = {kind.name: np.zeros(len(self._site_of_car), int) for kind in kinds}
        for car, site in enumerate(self._site_of_car.tolist()):
            for event in self._sites[site].environment.referees[car].drive.events:
                if event.kind.name in counts:
                    counts[event.kind.name][car] += 1
        return counts

    def _by_site(self, cars: np.ndarray) -> list[tuple[_Site, np.ndarray]]:
        indices = self._site_of_car[cars]
        return [(self._sites[index], cars[indices == index]) for index in sorted(set(indices.tolist()))]

    def _require_begun(self) -> None:
        for car, site in enumerate(self._site_of_car.tolist()):
            if car not in self._sites[site].environment.referees:
                raise gymnasium.error.ResetNeeded("Call reset first, for every car.")

    def _checked(self, actions: object) -> np.ndarray:
        count = len(self._site_of_car)
        values = np.asarray(actions, np.float32)
        if values.shape not in ((count, 3), (3 * count,)) or not np.isfinite(values).all():
            raise InputError(
                f"The actions have the shape {values.shape}, or one is no number. Give 3 for each of {count} cars."
            )
        return values.reshape(count, 3)
