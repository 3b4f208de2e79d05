"""A teacher for CartPole: double DQN with a dueling head."""

import coach_ext as coach
from coach_ext import Dense, EnvironmentSteps

schedule_params = coach.ScheduleParameters(
    heatup_steps=EnvironmentSteps(1000),
    improve_steps=EnvironmentSteps(200_000),
    steps_between_evaluation_periods=EnvironmentSteps(4000),
    evaluation_steps=coach.EnvironmentEpisodes(32),
    stop_at_reward=500,
)

network = coach.NetworkParameters(
    input_embedders_parameters={"observation": coach.InputEmbedderParameters(scheme=[Dense(128)])},
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[]),
    heads_parameters=[coach.DuelingQHeadParameters(scheme=[Dense(128)], loss="l2")],
    batch_size=128,
    learning_rate=0.001,
    clip_gradients=10,
)

agent_params = coach.DQNAgentParameters(network_wrappers={"main": network})
agent_params.algorithm.double_q = True
agent_params.algorithm.num_consecutive_playing_steps = EnvironmentSteps(4)
agent_params.algorithm.num_steps_between_copying_online_weights_to_target = coach.TrainingSteps(100)
agent_params.memory.max_size = 100_000
agent_params.exploration.epsilon_schedule = coach.LinearSchedule(1.0, 0.05, 15_000)

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.GymEnvironmentParameters("CartPole-v1", num_envs=4),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=475, test_episodes=50),
)
