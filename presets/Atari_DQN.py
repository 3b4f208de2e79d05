"""A teacher for an Atari game (`-lvl breakout`; by default Pong): DQN on the screen. Meant for a GPU, and for hours."""

import coach_ext as coach
from coach_ext import EnvironmentSteps

schedule_params = coach.ScheduleParameters(
    heatup_steps=EnvironmentSteps(20_000),
    improve_steps=EnvironmentSteps(10_000_000),
    steps_between_evaluation_periods=EnvironmentSteps(250_000),
    evaluation_steps=coach.EnvironmentEpisodes(10),
    stop_at_reward=20,
)

# The default network is that of Mnih et al. (2015), who report 18.9 on Pong.
agent_params = coach.DQNAgentParameters()
agent_params.network_wrappers["main"].learning_rate = 0.0001
agent_params.algorithm.double_q = True
agent_params.algorithm.num_steps_between_copying_online_weights_to_target = EnvironmentSteps(4000)
agent_params.memory.max_size = 300_000
agent_params.exploration.epsilon_schedule = coach.LinearSchedule(1.0, 0.01, 500_000)
agent_params.exploration.evaluation_epsilon = 0.01

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.AtariEnvironmentParameters("pong", num_envs=4),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=18),
)
