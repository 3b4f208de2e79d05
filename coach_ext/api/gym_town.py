"""The built-in simulator as a Gymnasium environment and a vector environment, registered as `coach_ext/Town-v0`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from coach_ext.api.gym_fleet import Fleet, Info, refuse_options, reset_choices
from coach_ext.api.gym_options import NAME, town_options
from coach_ext.api.gym_workers import SpreadVectorEnv
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.core.spaces import Batch
from coach_ext.driving.world import STEP_SECONDS

_METADATA = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP_SECONDS)}


def _ending(record: EpisodeRecord) -> Info:
    """Return what the info of an episode's last step has beside the usual."""
    score = record.score
    return {"outcome": record.outcome, "route_completion": score.route_completion, "driving_score": score.driving_score}


def _first(batch: Info) -> Info:
    return {name: _first(values) if isinstance(values, dict) else values[0] for name, values in batch.items()}


def _with_masks(info: Info, count: int) -> Info:
    """Gymnasium gives each key of a vector's info a mask, which says which cars have it."""
    nested = {name: _with_masks(values, count) for name, values in info.items() if isinstance(values, dict)}
    return info | nested | {f"_{name}": np.ones(count, bool) for name in info}


class TownEnv(gymnasium.Env[dict[str, Any], np.ndarray]):
    """Drive in a town, with `gymnasium.make("coach_ext/Town-v0")`, or with many cars through `gymnasium.make_vec`.

    An observation has the sensors' readings, "measurements" (the forward speed, in m/s) and "high_level_command"
    (0 follow, 1 left, 2 right, 3 straight).

    Each step pays the share of the route that it completed. The last step also takes off what infractions cost, so the
    rewards add up to the episode's reward as `coach` reports it. Time truncates an episode, and all else terminates it.

    Args:
        town: One of CARLA's twelve towns, or the path of an OpenDRIVE file. From a list, each episode draws one, as it
            does for the next three arguments. None is Town01, or all towns of the suite or the recording.
        weather: A CARLA 0.8 weather id, from 0 to 14. None is 1, or the recording's.
        cars: How many other cars are in the town. None is 0, or the recording's.
        walkers: The same for pedestrians.
        render_mode: "rgb_array" makes `render` return the first colour camera's image.
        routes: As a `DrivingTask` takes them, or ids of the suite's route file. None makes them up, or takes all.
        cameras: A `Camera` for each name, or a list of `CameraTypes`, which are 88x200 and cropped as the CoRL2017
            dataset is. None is ["forward_camera"], unless there are `sensors`.
        collision_ends_episode: Whether a collision terminates the episode. None is True, or the suite's rule.
        scenery_layouts: In how many layouts of buildings, trees and colours the roads are shown, up to 4.
        command_timing: "CoRL2017" commands a turn within 37 m of a junction's centre, and "Leaderboard" from 25 m
            before the junction along the route. None is the expert's own, or else the protocol's.
        suite: As `benchmark` takes it. Each episode is one of its own, drawn at random, with new traffic.
        recording: A `RecordingParameters`, by which episodes are made up. Its settings may also be given as keywords.
            With scenarios or the bubble, its protocol is the Leaderboard's unless it names one.
        sensors: A sensor of any kind for each name, as a driver declares them.
        target_point: Whether "target_point" is a further observation.
        lane_change_commands: Whether the command may also be 4 or 5, for a change of lane to the left or the right.
        expert: Who gives the labels in `info`: any driver that `benchmark` takes, except a Leaderboard agent. None
            leaves the labels out, which is faster.
    """

    metadata = _METADATA

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._fleet = Fleet(1, town_options(*arguments, **keywords))
        self.observation_space = self._fleet.observation_space
        self.action_space = self._fleet.action_space
        self.render_mode = self._fleet.render_mode

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[dict[str, Any], Info]:
        """Begin an episode, and return its first observation and `info`.

        Args:
            seed: It seeds the routes and the traffic. None goes on with the present generator.
            options: There are none, so leave it out.
        """
        super().reset(seed=seed)
        refuse_options(options)
        self._fleet.begin(0, self.np_random)
        seen, info = self._fleet.observe()
        return _first(seen), _first(info)

    def step(self, action: np.ndarray) -> tuple[dict[str, Any], float, bool, bool, Info]:
        """Drive for 0.1 s, and return (observation, reward, terminated, truncated, info).

        Args:
            action: Steer (-1 to 1), throttle (0 to 1) and brake (0 to 1).
        """
        rewards, terminated, finished = self._fleet.step(np.zeros(1, int), action)
        seen, infos = self._fleet.observe()
        info = _first(infos)
        if finished:
            info |= _ending(finished[0])
        has_terminated = bool(terminated[0])
        is_truncated = bool(finished) and not has_terminated
        return _first(seen), float(rewards[0]), has_terminated, is_truncated, info

    def render(self) -> Any:
        """Return the camera's present image, or None if there is no `render_mode`."""
        return self._fleet.pictures()[0] if self.render_mode else None


class TownVectorEnv(gymnasium.vector.VectorEnv):
    """Many cars in one simulator, with `gymnasium.make_vec("coach_ext/Town-v0", num_envs=32)`.

    Car i drives as a `TownEnv` with the seed `seed + i` does. The step after an episode's last begins the next one,
    and ignores that car's action.

    Args:
        num_envs: How many cars there are, each in a world of its own.
        keywords: The arguments of `TownEnv`. With `workers`, `make_vec` spreads the cars over so many processes.
    """

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 1, **keywords: Any) -> None:
        self._most_steps = keywords.pop("max_episode_steps", None) or np.inf
        self._fleet = Fleet(num_envs, town_options(**keywords))
        self.num_envs = num_envs
        self.render_mode = self._fleet.render_mode
        self.single_observation_space = self._fleet.observation_space
        self.single_action_space = self._fleet.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._randoms = [seeding.np_random()[0] for _ in range(num_envs)]
        self._has_ended = np.zeros(num_envs, bool)
        self._steps = np.zeros(num_envs, int)

    def _begin(self, chosen: np.ndarray) -> tuple[Batch, Info]:
        """Begin an episode for the cars where `chosen` is true, and return the observations and infos of all."""
        for car in np.flatnonzero(chosen).tolist():
            self._fleet.begin(car, self._randoms[car])
        self._has_ended[chosen] = False
        self._steps[chosen] = 0
        seen, info = self._fleet.observe()
        return seen, _with_masks(info, self.num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Batch, Info]:
        """Begin an episode for every car, and return the observations and infos.

        Args:
            seed: The first car's seed, or a list with one for each car. None goes on with the present generators.
            options: "reset_mask" begins episodes only for the cars where it is true.
        """
        seeds, chosen = reset_choices(seed, options, self.num_envs)
        for car, car_seed in enumerate(seeds):
            if car_seed is not None and chosen[car]:
                self._randoms[car], _ = seeding.np_random(int(car_seed))
        return self._begin(chosen)

    def step(self, actions: np.ndarray) -> tuple[Batch, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Drive for 0.1 s, and return (observations, rewards, terminations, truncations, infos).

        Args:
            actions: (num_envs, 3) of steer (-1 to 1), throttle (0 to 1) and brake (0 to 1).
        """
        rewards, terminated, finished = self._fleet.step(np.flatnonzero(~self._has_ended), actions)
        self._steps += 1
        seen, infos = self._begin(self._has_ended.copy())
        truncated = self._steps >= self._most_steps
        for car, record in finished.items():
            infos = self._add_info(infos, _ending(record), car)
            truncated[car] |= not terminated[car]
        self._has_ended = terminated | truncated
        return seen, rewards, terminated, truncated, infos

    def render(self) -> Any:
        """Return each car's present image, or None if there is no `render_mode`."""
        return tuple(self._fleet.pictures()) if self.render_mode else None


def make_vector(
    num_envs: int = 1, *, workers: int | None = None, disable_env_checker: bool = False, **keywords: Any
) -> gymnasium.vector.VectorEnv:
    """Answer `gymnasium.make_vec`. The render modes that Gymnasium adds by a wrapper need single environments."""
    if workers is not None:
        return SpreadVectorEnv(TownVectorEnv, num_envs, workers, keywords)
    if keywords.get("render_mode") in ("human", "rgb_array_list"):
        return gymnasium.make_vec(NAME, num_envs, "sync", disable_env_checker=disable_env_checker, **keywords)
    return TownVectorEnv(num_envs, **keywords)
