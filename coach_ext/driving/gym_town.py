"""The built-in simulator as a Gymnasium environment, registered as `coach_ext/Town-v0`."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import EPISODE_START, Batch
from coach_ext.driving.backends.builtin.backend import Simulator
from coach_ext.driving.backends.builtin.facts import check_traffic
from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.suites import random_episodes
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.environments.loop import Step
from coach_ext.parameters.driving import RecordingParameters

_SLOTS = np.zeros(1, int)
_FASTEST_MPS = 60


class TownEnv(gymnasium.Env[dict[str, Any], np.ndarray]):
    """Drive a random route, with `gymnasium.make("coach_ext/Town-v0")`. The camera is the CoRL2017 dataset's, 88x200.

    An observation has "forward_camera" (RGB, uint8), "measurements" (the forward speed, in m/s) and
    "high_level_command" (0 follow, 1 left, 2 right, 3 straight).

    Each step pays the share of the route that it completed. The last step also takes off what infractions cost, so the
    rewards add up to the episode's reward as `coach` reports it. Arriving or colliding terminates; time truncates.

    Args:
        town: "Town01", "Town02", or the path of an OpenDRIVE file.
        weather: A CARLA 0.8 weather id, from 0 to 14.
        cars: How many other cars are in the town.
        walkers: How many pedestrians are in the town.
        render_mode: "rgb_array" makes `render` return the camera's image.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP_SECONDS)}  # noqa: RUF012

    def __init__(
        self, town: str = "Town01", weather: int = 1, cars: int = 0, walkers: int = 0, render_mode: str | None = None
    ) -> None:
        self._conditions = RecordingParameters(weathers=[weather], max_cars=cars, max_walkers=walkers)
        self._conditions.validate()
        self._town, camera = load_town(town), driving.corl2017_image_space()
        check_traffic(self._town, cars, walkers)
        self._environment = DrivingEnvironment(self._town, Simulator(self._town, {driving.CAMERA: camera}, 1))
        self.render_mode = render_mode
        self.observation_space = spaces.Dict(
            {
                driving.CAMERA: spaces.Box(0, 255, camera.shape, np.uint8),
                driving.MEASUREMENTS: spaces.Box(0, _FASTEST_MPS, (1,), np.float32),
                driving.COMMAND: spaces.Discrete(len(driving.COMMAND_NAMES)),
            }
        )
        self.action_space = spaces.Box(
            np.array(driving.ACTION_SPACE.low, "f4"), np.array(driving.ACTION_SPACE.high, "f4")
        )

    def _observe(self, batch: Batch | None = None) -> dict[str, Any]:
        observation = {name: values[0] for name, values in (batch or self._environment.observe(_SLOTS)).items()}
        del observation[EPISODE_START]
        return observation | {driving.COMMAND: np.int64(observation[driving.COMMAND])}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Begin an episode on a new random route, and return its first observation and an empty `info`.

        Args:
            seed: It seeds the routes and the traffic. None goes on with the present generator.
            options: There are none, so leave it out.
        """
        super().reset(seed=seed)
        if options:
            raise InputError(
                f"The town has no reset options, and got {list(options)}. Pass settings to gymnasium.make."
            )
        conditions = self._conditions
        episode = next(random_episodes(self._town, conditions, int(self.np_random.integers(2**32)), "gymnasium"))
        scene = dataclasses.replace(episode.scene, cars=conditions.max_cars, walkers=conditions.max_walkers)
        self._environment.begin(0, dataclasses.replace(episode, scene=scene, collision_ends=True))
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        """Drive for 0.1 s, and return (observation, reward, terminated, truncated, info).

        The last step's `info` says under "outcome" how the episode ended.

        Args:
            action: Steer (-1 to 1), throttle (0 to 1) and brake (0 to 1).
        """
        finished = self._environment.step(_SLOTS, actions := np.asarray(action, np.float32).reshape(1, 3))
        step = self._environment.experience(Step(_SLOTS, {}, actions, finished))
        terminated, info = bool(step.terminated[0]), {"outcome": finished[0].outcome} if finished else {}
        seen = self._observe(step.next_observations)
        return seen, float(step.rewards[0]), terminated, bool(finished) and not terminated, info

    def render(self) -> Any:
        """Return the camera's present image, or None if there is no `render_mode`."""
        return self._observe()[driving.CAMERA] if self.render_mode else None
