"""Lets RLlib record in each of its Parquet layouts, and saves beside the files what the environment was given."""

import os
import sys
from pathlib import Path

import gymnasium
import numpy as np
import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner
from ray.tune import register_env

LAYOUTS = {
    "episodes": {},
    "packed steps": {"output_write_episodes": False},
    "plain steps": {"output_write_episodes": False, "output_compress_columns": []},
}


class Watched(gymnasium.Wrapper):
    def __init__(self, level):
        super().__init__(gymnasium.make(level, max_episode_steps=12))
        self.episodes = []

    def reset(self, **keywords):
        self.latest, info = super().reset(**keywords)
        self.episodes.append([])
        return self.latest, info

    def step(self, action):
        outcome = super().step(action)
        self.episodes[-1].append((self.latest, action, outcome[1]))
        self.latest = outcome[0]
        return outcome


def record(level, settings, folder):
    register_env("watched", lambda config: Watched(level))
    config = PPOConfig().environment("watched", disable_env_checking=True).debugging(seed=0)
    config.env_runners(num_cpus_per_env_runner=2)
    runner = OfflineSingleAgentEnvRunner(config=config.offline_data(output=str(folder / "output"), **settings))
    for _ in range(2):  # The second call goes on with an episode, and writes the first call's steps again.
        runner.sample(num_timesteps=17)
    episodes = runner.env.unwrapped.envs[0].get_wrapper_attr("episodes")
    arrays = dict(
        zip(
            ("observation", "action", "reward"),
            zip(*(step for own in episodes for step in own), strict=True),
            strict=True,
        )
    )
    np.savez(folder / "seen_by_the_environment.npz", lengths=[len(own) for own in episodes if own], **arrays)


if __name__ == "__main__":
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    for level in ("CartPole-v1", "Pendulum-v1"):
        for name, settings in LAYOUTS.items():
            record(level, settings, Path(sys.argv[1], level, name))
