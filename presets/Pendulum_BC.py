"""Cloning of continuous actions. Without --dataset or --expert, it trains Pendulum_SAC and records that."""

import coach_ext as coach
from coach_ext import Dense

STEPS = 6000

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(STEPS),
    steps_between_evaluation_periods=coach.TrainingSteps(STEPS // 3),
    evaluation_steps=coach.EnvironmentEpisodes(48),
)

network = coach.NetworkParameters(
    input_embedders_parameters={"observation": coach.InputEmbedderParameters(scheme=[Dense(128)])},
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(128)]),
    heads_parameters=[coach.PolicyHeadParameters(loss="huber")],
    batch_size=128,
    learning_rate=coach.CosineSchedule(0.003, 0.00003),
)

agent_params = coach.BCAgentParameters(
    network_wrappers={"main": network},
    expert=coach.load_preset("Pendulum_SAC"),
    demonstration_frames=30_000,
    demonstration_noise=0.3,
)
agent_params.memory.default_dataset_path = "datasets/pendulum_bc"

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.GymEnvironmentParameters("Pendulum-v1"),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=-200, test_episodes=100),
)
