"""The CIL agent's training step in Coach 1.0.1, on Python 3.7, on a batch that is already in memory.

It has no batch norm, with which that step fails, and no speed head.
"""

from __future__ import annotations

import contextlib
import json
import sys
import tempfile
import time

import gym
import numpy as np
from rl_coach.agents.cil_agent import CILAgent, CILAgentParameters
from rl_coach.architectures.embedder_parameters import InputEmbedderParameters
from rl_coach.architectures.head_parameters import RegressionHeadParameters
from rl_coach.architectures.layers import Conv2d, Dense
from rl_coach.base_parameters import TaskParameters
from rl_coach.core_types import Batch, Transition
from rl_coach.environments.gym_environment import GymVectorEnvironment
from rl_coach.graph_managers.basic_rl_graph_manager import BasicRLGraphManager
from rl_coach.graph_managers.graph_manager import SimpleSchedule
from rl_coach.memories.non_episodic.experience_replay import ExperienceReplayParameters

JOB = json.loads(sys.argv[1])
IMAGE_SHAPE = tuple(JOB["stacks"]["forward_camera"]["input"])
BRANCHES = 4


class Road(gym.Env):
    """An environment of random observations, from which Coach takes the spaces of a driving task."""

    action_space = gym.spaces.Box(-1, 1, (3,))
    observation_space = gym.spaces.Dict(
        {"camera": gym.spaces.Box(0, 255, IMAGE_SHAPE, np.uint8), "speed": gym.spaces.Box(0, 1, (1,))}
    )

    def reset(self) -> dict[str, object]:
        return dict(self.observation_space.sample(), high_level_command=np.random.randint(BRANCHES))

    def step(self, action: np.ndarray) -> tuple[dict[str, object], float, bool, dict[str, object]]:
        return self.reset(), 0.0, False, {}


def scheme(stack_name: str) -> list[Conv2d | Dense]:
    """Return one of the job's stacks as Coach's layers."""
    layers = []
    for stage in JOB["stacks"][stack_name]["stages"]:
        if "kernel" in stage:
            layers.append(Conv2d(stage["shape"][-1], stage["kernel"], stage["stride"]))
        else:
            layers.append(Dense(stage["shape"][0]))
    return layers


def build_agent(experiment_path: str) -> CILAgent:
    parameters = CILAgentParameters()
    parameters.memory = ExperienceReplayParameters()
    network = parameters.network_wrappers["main"]
    network.input_embedders_parameters = {
        "camera": InputEmbedderParameters(scheme=scheme("forward_camera")),
        "speed": InputEmbedderParameters(scheme=scheme("measurements")),
    }
    network.middleware_parameters.scheme = scheme("middleware")
    network.heads_parameters = [RegressionHeadParameters(num_output_head_copies=BRANCHES)]
    graph = BasicRLGraphManager(parameters, GymVectorEnvironment(level=__file__ + ":Road"), SimpleSchedule())
    graph.create_graph(TaskParameters(experiment_path=experiment_path))
    return graph.get_agent()


def main() -> None:
    # Standard output is kept for the rates.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        agent = build_agent(folder)
        road = Road()
    transitions = [
        Transition(road.reset(), road.action_space.sample(), 0, road.reset(), False) for _ in range(JOB["batch"])
    ]
    for _ in sys.stdin:
        began = time.perf_counter()
        for _ in range(JOB["steps"]):
            agent.learn_from_batch(Batch(transitions))
        samples_per_s = JOB["steps"] * JOB["batch"] / (time.perf_counter() - began)
        print(samples_per_s, flush=True)


if __name__ == "__main__":
    main()
