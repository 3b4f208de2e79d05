"""A teacher for an Atari game (`-lvl breakout`): 5-step DQN. Only Pong has been trained."""

import coach_ext as coach
from coach_ext import EnvironmentSteps

schedule_params = coach.ScheduleParameters(
    heatup_steps=EnvironmentSteps(10_000),
    improve_steps=EnvironmentSteps(10_000_000),
    steps_between_evaluation_periods=EnvironmentSteps(80_000),
    evaluation_steps=coach.EnvironmentEpisodes(8),
    stop_at_reward=17,
)

# The default network is that of Mnih et al. (2015), who report 18.9 on Pong.
agent_params = coach.DQNAgentParameters()
network = agent_params.network_wrappers["main"]
# Without the warm-up, the screen's constant background lets Adam switch off nearly all first filters for good.
network.learning_rate = coach.CosineSchedule(0.00015, 0.00003, 80_000, warm_up_steps=3000)
network.adam_optimizer_beta2 = 0.999
network.optimizer_epsilon = 1e-6  # Rewards are rare, so gradients are small, and the default would swamp them.
agent_params.algorithm.n_step = 5
agent_params.algorithm.num_consecutive_playing_steps = EnvironmentSteps(8)
agent_params.algorithm.num_steps_between_copying_online_weights_to_target = EnvironmentSteps(4000)
agent_params.memory.max_size = 300_000
agent_params.exploration.epsilon_schedule = coach.LinearSchedule(1.0, 0.01, 100_000)
agent_params.exploration.evaluation_epsilon = 0.01

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.AtariEnvironmentParameters("pong", num_envs=8),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=18),
)
