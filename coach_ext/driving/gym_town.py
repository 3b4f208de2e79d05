"""The built-in simulator as a Gymnasium environment, registered as `coach_ext/Town-v0`."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import EPISODE_START
from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.opendrive import load_town
from coach_ext.driving.simulator.backend import Simulator
from coach_ext.driving.simulator.facts import check_traffic
from coach_ext.driving.suites import random_episodes
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.parameters.driving import RecordingParameters

_SLOTS = np.zeros(1, int)
_FASTEST_MPS = 60


class TownEnv(gymnasium.Env[dict[str, Any], np.ndarray]):
    """Drive a random route. The camera is the CoRL2017 dataset's, 88x200.

    Each step pays the share of the route that it completed. The last step also takes off what infractions cost, so the
    rewards add up to the episode's reward as `coach` reports it. Arriving or colliding terminates; time truncates.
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
        self._paid = 0.0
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

    def _observe(self) -> dict[str, Any]:
        observation = {name: values[0] for name, values in self._environment.observe(_SLOTS).items()}
        del observation[EPISODE_START]
        return observation | {driving.COMMAND: np.int64(observation[driving.COMMAND])}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        if options:
            raise InputError(
                f"The town has no reset options, and got {list(options)}. Pass settings to gymnasium.make."
            )
        conditions = self._conditions
        episode = next(random_episodes(self._town, conditions, int(self.np_random.integers(2**32)), "gymnasium"))
        scene = dataclasses.replace(episode.scene, cars=conditions.max_cars, walkers=conditions.max_walkers)
        self._environment.begin(0, dataclasses.replace(episode, scene=scene, collision_ends=True))
        self._paid = 0.0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        result = self._environment.step(_SLOTS, np.asarray(action, np.float32).reshape(1, 3)).get(0)
        earned = result.reward if result else self._environment.referees[0].completion
        reward, self._paid = earned - self._paid, earned
        truncated = bool(result and result.outcome in ("timed_out", "stalled"))
        info = {"outcome": result.outcome} if result else {}
        return self._observe(), reward, bool(result) and not truncated, truncated, info

    def render(self) -> Any:
        return self._observe()[driving.CAMERA] if self.render_mode else None
