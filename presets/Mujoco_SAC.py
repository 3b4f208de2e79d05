"""Soft actor-critic on MuJoCo (`-lvl hopper`). It takes hours, and has not been run to its end."""

import coach_ext as coach
from coach_ext import EnvironmentSteps

LEVELS = {
    "half_cheetah": "HalfCheetah-v5",
    "hopper": "Hopper-v5",
    "walker2d": "Walker2d-v5",
    "ant": "Ant-v5",
    "inverted_pendulum": "InvertedPendulum-v5",
}

schedule_params = coach.ScheduleParameters(
    heatup_steps=EnvironmentSteps(5000),
    improve_steps=EnvironmentSteps(1_000_000),
    steps_between_evaluation_periods=EnvironmentSteps(5000),
    evaluation_steps=coach.EnvironmentEpisodes(5),
)

agent_params = coach.SACAgentParameters()
agent_params.network_wrappers["main"].batch_size = 128  # Half the paper's, for a processor.

graph_manager = coach.BasicRLGraphManager(
    agent_params, coach.GymEnvironmentParameters("half_cheetah", levels=LEVELS), schedule_params
)
