"""Behaviour cloning. Without --dataset or --expert, it trains CartPole_ActorCritic and records that."""

import coach_ext as coach
from coach_ext import Dense

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(4000),
    steps_between_evaluation_periods=coach.TrainingSteps(1000),
    evaluation_steps=coach.EnvironmentEpisodes(32),
)

network = coach.NetworkParameters(
    input_embedders_parameters={"observation": coach.InputEmbedderParameters(scheme=[Dense(64)])},
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(64)]),
    heads_parameters=[coach.PolicyHeadParameters()],
    batch_size=128,
    learning_rate=0.002,
)

agent_params = coach.BCAgentParameters(
    network_wrappers={"main": network},
    expert=coach.load_preset("CartPole_ActorCritic"),
    demonstration_frames=10_000,
    demonstration_noise=0.2,
)
agent_params.memory.default_dataset_path = "datasets/cartpole_bc"

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.GymEnvironmentParameters("CartPole-v1"),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=475, test_episodes=50),
)
