"""The built-in simulator as a Gymnasium environment and a vector environment, registered as `coach_ext/Town-v0`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.episode import INFRACTIONS, RED_LIGHT, Episode, EpisodeResult, count_infractions, penalty
from coach_ext.benchmarks.random_episodes import random_episodes
from coach_ext.benchmarks.suites import task_routes, usual_time_limit_s
from coach_ext.core import driving_spaces as driving
from coach_ext.core.annotations import Count, Range
from coach_ext.core.camera import Camera
from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError
from coach_ext.core.origins import declared_at
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.cameras import CORL2017
from coach_ext.driving.cameras import camera_pipelines
from coach_ext.driving.experts.pilots import Expert
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.world import STEP_SECONDS, Scene
from coach_ext.parameters.driving import DrivingTask, Place, RecordingParameters, WeatherId
from coach_ext.simulator.backend import Simulator
from coach_ext.simulator.facts import check_traffic

_FASTEST_MPS, _MOST_CARS = 60, 1024
_METADATA = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP_SECONDS)}
_Info = dict[str, Any]
_NAME = "coach_ext/Town-v0"


class TownOptions(Declared):
    town: str | Path | Sequence[str | Path] = "Town01"
    weather: WeatherId | Sequence[WeatherId] = 1
    cars: Count | Sequence[Count] = 0
    walkers: Count | Sequence[Count] = 0
    render_mode: Literal["rgb_array"] | None = None
    routes: str | Sequence[tuple[Place, Place]] | None = None
    cameras: Sequence[str] | dict[str, Camera | Literal["corl2017"]] | None = None
    collision_ends_episode: bool = True
    scenery_layouts: Annotated[int, Range("from 1 to 4", 1, 4)] = 1

    def choices(self, name: str) -> list[Any]:
        value = getattr(self, name)
        return [value] if isinstance(value, str | Path) or not np.iterable(value) else list(value)

    def check(self) -> None:
        for name in ("town", "weather", "cars", "walkers", "routes"):
            if not self.choices(name):
                raise self.error(name, "it is empty. List at least one.")

    def camera_spaces(self) -> dict[str, Space]:
        """A camera that is only named is small."""
        named = [driving.CAMERA] if self.cameras is None else self.cameras
        cameras = named if isinstance(named, dict) else dict.fromkeys(named, CORL2017)
        return {name: pipeline.stored for name, pipeline in camera_pipelines(cameras, _NAME).items()}


class _Fleet:
    """Cars, each in a world of its own. Car i has slot i of its present town's simulator."""

    def __init__(self, count: int, *arguments: Any, **keywords: Any) -> None:
        with declared_at(_NAME):
            listed: Any = {name: list(value) if isinstance(value, range) else value for name, value in keywords.items()}
            options = TownOptions(*arguments, **listed)
        options.validate()
        self.render_mode = options.render_mode
        if count not in range(1, _MOST_CARS + 1):
            raise InputError(f"num_envs is {count!r}. Use from 1 to {_MOST_CARS:,}.")
        self._options, cameras = options, options.camera_spaces()
        towns = [load_town(name) for name in options.choices("town")]
        for town in towns:
            check_traffic(town, max(options.choices("cars")), max(options.choices("walkers")))
        task = options.routes and DrivingTask("routes", options.routes)
        self._routes = [task_routes(town, task) if task else [] for town in towns]
        self._towns = [DrivingEnvironment(town, Simulator(town, cameras, count)) for town in towns]
        self._experts, self._town_of = list(map(Expert, self._towns)), np.zeros(count, int)
        self.shown = next((name for name, space in cameras.items() if space.is_colour_image), None)
        if options.render_mode and not self.shown:
            raise options.error("render_mode", "there is no colour camera to show. Add one, or use None.")
        highs = {"uint8": 255, "float32": np.inf}
        self.observation_space = spaces.Dict(
            {
                name: spaces.Box(0, highs[item.dtype], item.shape, np.dtype(item.dtype).type)
                for name, item in cameras.items()
            }
            | {
                driving.MEASUREMENTS: spaces.Box(0, _FASTEST_MPS, (1,), np.float32),
                driving.COMMAND: spaces.Discrete(len(driving.COMMAND_NAMES)),
            }
        )
        self.action_space = spaces.Box(*np.array([driving.ACTION_SPACE.low, driving.ACTION_SPACE.high], "f4"))

    def begin(self, car: int, random: np.random.Generator) -> None:
        own, options = np.random.default_rng(seed := int(random.integers(2**32))), self._options
        self._town_of[car] = index = int(own.integers(len(self._towns)))
        if routes := self._routes[index]:
            start, goal, length_m, _ = routes[own.integers(len(routes))]
            episode = Episode(Scene(start, seed=seed), goal, usual_time_limit_s(length_m))
        else:
            episode = next(
                random_episodes(self._towns[index].town, RecordingParameters(), seed, "gymnasium", changes_lanes=False)
            )
        drawn: Any = {name: int(own.choice(options.choices(name))) for name in ("weather", "cars", "walkers")}
        scene = dataclasses.replace(episode.scene, scenery=int(own.integers(options.scenery_layouts)), **drawn)
        self._towns[index].begin(
            car, dataclasses.replace(episode, scene=scene, collision_ends=options.collision_ends_episode)
        )

    def _by_town(self, cars: np.ndarray) -> list[tuple[int, np.ndarray]]:
        return [(index, cars[self._town_of[cars] == index]) for index in sorted(set(self._town_of[cars].tolist()))]

    def _require_begun(self) -> None:
        if any(car not in self._towns[index].referees for car, index in enumerate(self._town_of.tolist())):
            raise gymnasium.error.ResetNeeded("Call reset first, for every car.")

    def _checked(self, actions: Any) -> np.ndarray:
        count, values = len(self._town_of), np.asarray(actions, np.float32)
        if values.shape not in ((count, 3), (3 * count,)) or not np.isfinite(values).all():
            raise InputError(
                f"The actions have the shape {values.shape}, or one is no number. Give 3 for each of {count} cars."
            )
        self._require_begun()
        return values.reshape(count, 3)

    def step(self, cars: np.ndarray, actions: Any) -> tuple[np.ndarray, np.ndarray, dict[int, EpisodeResult]]:
        """Every car's reward and whether it has terminated, and the results by car. Only `cars` move."""
        actions, finished = self._checked(actions), dict[int, EpisodeResult]()
        rewards, terminated = np.zeros(len(actions)), np.zeros(len(actions), bool)
        for index, slots in self._by_town(cars):
            finished |= self._towns[index].step(slots, actions[slots])
            rewards[slots], terminated[slots] = self._towns[index].rewards(slots)
        return rewards, terminated, finished

    def observe(self) -> tuple[Batch, _Info]:
        """Of every car: its observation and its info."""
        self._require_begun()
        groups = self._by_town(cars := np.arange(len(self._town_of)))
        parts = [self._towns[index].observe(slots) | self._experts[index].labels(slots) for index, slots in groups]
        values, order = parts[0], np.argsort(np.concatenate([slots for _, slots in groups]))
        if len(parts) > 1:
            values = {name: np.concatenate([part[name] for part in parts])[order] for name in values}
        seen = {
            name: values.pop(name).astype(space.dtype, copy=False) for name, space in self.observation_space.items()
        }
        logs = [
            self._towns[index].referees[car].infraction_steps
            for car, index in zip(cars.tolist(), self._town_of, strict=True)
        ]
        return seen, values | {
            "infractions": {name: np.array([len(log[name]) for log in logs]) for name in INFRACTIONS}
        }


def _ending(result: EpisodeResult) -> _Info:
    counts = count_infractions(result.trace) | {RED_LIGHT: result.red_lights}
    completion = 100 * result.completion
    return {
        "outcome": result.outcome,
        "route_completion": completion,
        "driving_score": completion * penalty(result.trace, counts),
    }


def _first(batch: _Info) -> _Info:
    return {name: _first(values) if isinstance(values, dict) else values[0] for name, values in batch.items()}


def _with_masks(info: _Info, count: int) -> _Info:
    """Gymnasium gives each key of a vector's info a mask, which says which cars have it."""
    nested = {name: _with_masks(values, count) for name, values in info.items() if isinstance(values, dict)}
    return info | nested | {f"_{name}": np.ones(count, bool) for name in info}


def _refuse_options(options: _Info | None) -> None:
    if options:
        raise InputError(f"The town has no reset options, and got {list(options)}. Pass settings to gymnasium.make.")


class TownEnv(gymnasium.Env[dict[str, Any], np.ndarray]):
    """Drive random routes, with `gymnasium.make("coach_ext/Town-v0")`. docs/guides/own-code.md describes `info`.

    An observation has the cameras, "measurements" (the forward speed, in m/s) and "high_level_command" (0 follow,
    1 left, 2 right, 3 straight).

    Each step pays the share of the route that it completed. The last step also takes off what infractions cost, so the
    rewards add up to the episode's reward as `coach` reports it. Arriving or colliding terminates; time truncates.

    Args:
        town: "Town01" to "Town07", "Town10HD", or the path of an OpenDRIVE file. From a list, each episode draws one,
            as it does for the next three arguments.
        weather: A CARLA 0.8 weather id, from 0 to 14.
        cars: How many other cars are in the town.
        walkers: How many pedestrians are in the town.
        render_mode: "rgb_array" makes `render` return the first colour camera's image.
        routes: As a `DrivingTask` takes them. None makes routes up.
        cameras: A `Camera` for each name, or a list of `CameraTypes`, which are 88x200 and cropped as the CoRL2017
            dataset is. None is ["forward_camera"].
        collision_ends_episode: Whether a collision terminates the episode.
        scenery_layouts: In how many layouts of buildings, trees and colours the roads are shown, up to 4.
    """

    metadata = _METADATA

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._fleet = _Fleet(1, *arguments, **keywords)
        self.observation_space, self.action_space = self._fleet.observation_space, self._fleet.action_space
        self.render_mode = self._fleet.render_mode

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[dict[str, Any], _Info]:
        """Begin an episode, and return its first observation and `info`.

        Args:
            seed: It seeds the routes and the traffic. None goes on with the present generator.
            options: There are none, so leave it out.
        """
        super().reset(seed=seed)
        _refuse_options(options)
        self._fleet.begin(0, self.np_random)
        seen, info = self._fleet.observe()
        return _first(seen), _first(info)

    def step(self, action: np.ndarray) -> tuple[dict[str, Any], float, bool, bool, _Info]:
        """Drive for 0.1 s, and return (observation, reward, terminated, truncated, info).

        Args:
            action: Steer (-1 to 1), throttle (0 to 1) and brake (0 to 1).
        """
        rewards, terminated, finished = self._fleet.step(np.zeros(1, int), action)
        (seen, info), is_end = self._fleet.observe(), bool(terminated[0])
        info = _first(info) | (_ending(finished[0]) if finished else {})
        return _first(seen), float(rewards[0]), is_end, bool(finished) and not is_end, info

    def render(self) -> Any:
        """Return the camera's present image, or None if there is no `render_mode`."""
        return self._fleet.observe()[0][str(self._fleet.shown)][0] if self.render_mode else None


class TownVectorEnv(gymnasium.vector.VectorEnv):
    """Many cars in one simulator, with `gymnasium.make_vec("coach_ext/Town-v0", num_envs=32)`.

    Car i drives as a `TownEnv` with the seed `seed + i` does. The step after an episode's last begins the next one,
    and ignores that car's action.

    Args:
        num_envs: How many cars there are, each in a world of its own.
        keywords: The arguments of `TownEnv`.
    """

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 1, **keywords: Any) -> None:
        self._most_steps = keywords.pop("max_episode_steps", None) or np.inf
        self._fleet = _Fleet(num_envs, **keywords)
        self.num_envs, self.render_mode = num_envs, self._fleet.render_mode
        self.single_observation_space, self.single_action_space = (
            self._fleet.observation_space,
            self._fleet.action_space,
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._randoms = [seeding.np_random()[0] for _ in range(num_envs)]
        self._has_ended, self._steps = np.zeros(num_envs, bool), np.zeros(num_envs, int)

    def _begin(self, chosen: np.ndarray) -> tuple[Batch, _Info]:
        for car in np.flatnonzero(chosen).tolist():
            self._fleet.begin(car, self._randoms[car])
        self._has_ended[chosen], self._steps[chosen] = False, 0
        seen, info = self._fleet.observe()
        return seen, _with_masks(info, self.num_envs)

    def reset(self, *, seed: Any = None, options: _Info | None = None) -> tuple[Batch, _Info]:
        """Begin an episode for every car, and return the observations and infos.

        Args:
            seed: The first car's seed, or a list with one for each car. None goes on with the present generators.
            options: "reset_mask" begins episodes only for the cars where it is true.
        """
        chosen = np.asarray((options := dict(options or {})).pop("reset_mask", np.ones(self.num_envs)), bool)
        _refuse_options(options)
        seeds: Any = (
            seed if np.iterable(seed) else [None if seed is None else int(seed) + car for car in range(self.num_envs)]
        )
        if not len(seeds) == len(chosen) == self.num_envs:
            raise InputError(
                f"There are {self.num_envs} cars. Give one seed, or a seed and a reset_mask entry for each."
            )
        for car, own in enumerate(seeds):
            if own is not None and chosen[car]:
                self._randoms[car] = seeding.np_random(int(own))[0]
        return self._begin(chosen)

    def step(self, actions: np.ndarray) -> tuple[Batch, np.ndarray, np.ndarray, np.ndarray, _Info]:
        """Drive for 0.1 s, and return (observations, rewards, terminations, truncations, infos).

        Args:
            actions: (num_envs, 3) of steer (-1 to 1), throttle (0 to 1) and brake (0 to 1).
        """
        rewards, terminated, finished = self._fleet.step(np.flatnonzero(~self._has_ended), actions)
        self._steps += 1
        seen, infos = self._begin(self._has_ended.copy())
        for car, result in finished.items():
            infos = self._add_info(infos, _ending(result), car)
        truncated = np.isin(np.arange(self.num_envs), list(finished)) & ~terminated | (self._steps >= self._most_steps)
        self._has_ended = terminated | truncated
        return seen, rewards, terminated, truncated, infos

    def render(self) -> Any:
        """Return each car's present image, or None if there is no `render_mode`."""
        return tuple(self._fleet.observe()[0][str(self._fleet.shown)]) if self.render_mode else None


def make_vector(num_envs: int = 1, *, disable_env_checker: bool = False, **keywords: Any) -> gymnasium.vector.VectorEnv:
    """For `gymnasium.make_vec`. The ways of rendering that Gymnasium adds by a wrapper need single environments."""
    if keywords.get("render_mode") in ("human", "rgb_array_list"):
        return gymnasium.make_vec(_NAME, num_envs, "sync", disable_env_checker=disable_env_checker, **keywords)
    return TownVectorEnv(num_envs, **keywords)
