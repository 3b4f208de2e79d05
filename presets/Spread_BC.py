"""Clones a team of three that covers three landmarks. Each agent's head sees its own view and one shared encoder."""

import itertools

import numpy as np

import coach_ext as coach
from coach_ext import Dense

STEPS = 50_000
#: What each action pushes towards: nothing, left, right, down, up.
PUSHES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


def cover_the_landmarks(observation):
    """Share the landmarks out so that the way is shortest in all, and steer each agent to stop on its own."""
    agents = [name for name in observation if name != "state"]
    views = np.array([observation[name] for name in agents])
    velocities = views[:, :2]
    offsets = views[:, 4:10].reshape(3, 3, 2)
    distances = np.linalg.norm(offsets, axis=2)
    goals = min(itertools.permutations(range(3)), key=lambda order: distances[range(3), order].sum())
    misses = offsets[range(3), goals] - 0.25 * velocities
    return dict(zip(agents, np.argmax(misses @ PUSHES.T + [0.05, 0, 0, 0, 0], axis=1), strict=True))


schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(STEPS),
    steps_between_evaluation_periods=None,
    evaluation_steps=coach.EnvironmentEpisodes(100),
)

network = coach.NetworkParameters(
    input_embedders_parameters={
        # With the middleware, this is the shared encoder.
        "state": coach.InputEmbedderParameters(scheme=[Dense(256)], input_rescaling=0.5),
        # Each agent gets one of these.
        "observation": coach.InputEmbedderParameters(scheme=[Dense(64)], input_rescaling=0.5),
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(128)]),
    heads_parameters=[coach.PolicyHeadParameters(scheme=[Dense(128)])],
    batch_size=256,
    learning_rate=coach.CosineSchedule(0.002, 0.00002),
)

agent_params = coach.BCAgentParameters(
    network_wrappers={"main": network},
    expert=cover_the_landmarks,
    demonstration_frames=400_000,
    demonstration_noise=0.1,
)
agent_params.memory.default_dataset_path = "datasets/spread_bc"

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.PettingZooEnvironmentParameters("mpe2.simple_spread_v4"),
    schedule_params,
    # 90% of the way from a random team to the expert.
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=-9.5, test_episodes=1000),
)
