"""MBPO (Janner et al., 2019) on MuJoCo (`-lvl hopper`). Only inverted_pendulum has been run to its end."""

import numpy as np

import coach_ext as coach
from coach_ext import EnvironmentSteps

LEVELS = {
    "half_cheetah": "HalfCheetah-v5",
    "hopper": "Hopper-v5",
    "walker2d": "Walker2d-v5",
    "ant": "Ant-v5",
    "inverted_pendulum": "InvertedPendulum-v5",
}


# When each task ends an episode. The first number is the height, or the cart's place, and the second is an angle.
def hopper_falls(state):
    return (state[:, 0] <= 0.7) | (np.abs(state[:, 1]) >= 0.2) | (np.abs(state[:, 1:]) >= 100).any(axis=1)


def walker_falls(state):
    return (state[:, 0] <= 0.8) | (state[:, 0] >= 2) | (np.abs(state[:, 1]) >= 1)


def ant_falls(state):
    return (state[:, 0] < 0.2) | (state[:, 0] > 1)


def pole_falls(state):
    return np.abs(state[:, 1]) > 0.2


def preset(level, steps, updates, *, rollout_length=1, terminates=None, heat_up=5000, enough=None, **keywords):
    agent = coach.MBPOAgentParameters(rollout_length=rollout_length, terminates=terminates)
    agent.algorithm.num_consecutive_training_steps = updates
    agent.network_wrappers["main"].batch_size = 128  # Half the paper's, for a processor.
    schedule = coach.ScheduleParameters(
        heatup_steps=EnvironmentSteps(heat_up),
        improve_steps=EnvironmentSteps(steps - heat_up),
        steps_between_evaluation_periods=EnvironmentSteps(min(heat_up, 1000)),
        evaluation_steps=coach.EnvironmentEpisodes(20 if enough else 5),
        stop_at_reward=enough,
    )
    environment = coach.GymEnvironmentParameters(level, levels=LEVELS, additional_simulator_parameters=keywords)
    target = coach.PresetValidationParameters(min_reward_threshold=enough)
    return coach.BasicRLGraphManager(agent, environment, schedule, preset_validation_params=target)


# A small task gets small networks. Without more entropy, its policy balances while the cart drifts off the rail.
pendulum = preset("inverted_pendulum", 10_000, 10, terminates=pole_falls, heat_up=500, enough=1000)
agent = pendulum.agent_params
network = agent.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [coach.Dense(128)]
network.middleware_parameters.scheme = [coach.Dense(128)]
network.learning_rate = 0.001
agent.critic_units = (128, 128)
agent.dynamics.units = (128, 128)
agent.algorithm.target_entropy = -0.05
agent.algorithm.rate_for_copying_weights_to_target = 0.01

graph_manager = preset("half_cheetah", 400_000, 40)
graph_manager.level_presets = {
    "hopper": preset(
        "hopper", 125_000, 20, rollout_length=coach.LinearSchedule(1, 15, 100_000), terminates=hopper_falls
    ),
    "walker2d": preset("walker2d", 300_000, 10, terminates=walker_falls),
    # Without its 78 contact forces, which a model cannot learn.
    "ant": preset("ant", 300_000, 10, terminates=ant_falls, include_cfrc_ext_in_observation=False),
    "inverted_pendulum": pendulum,
}
