"""A teacher for CartPole: advantage actor-critic, on 16 steps of each of 8 copies."""

import coach_ext as coach
from coach_ext import Dense, EnvironmentSteps

schedule_params = coach.ScheduleParameters(
    improve_steps=EnvironmentSteps(1_000_000),
    steps_between_evaluation_periods=EnvironmentSteps(20_000),
    evaluation_steps=coach.EnvironmentEpisodes(32),
    stop_at_reward=500,
)

# The heads share no layer, since the critic's errors would drown the actor's.
network = coach.NetworkParameters(
    input_embedders_parameters={"observation": coach.InputEmbedderParameters(scheme=[])},
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[]),
    heads_parameters=[
        coach.PolicyHeadParameters(scheme=[Dense(64), Dense(64)], activation_function="tanh"),
        coach.VHeadParameters(scheme=[Dense(64), Dense(64)], loss_weight=0.5),
    ],
    learning_rate=0.002,
)

agent_params = coach.ActorCriticAgentParameters(network_wrappers={"main": network})
agent_params.algorithm.num_consecutive_playing_steps = EnvironmentSteps(128)
agent_params.algorithm.beta_entropy = 0.01

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.GymEnvironmentParameters("CartPole-v1", num_envs=8),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=475, test_episodes=50),
)
