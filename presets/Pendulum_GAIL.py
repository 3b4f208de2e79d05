"""Adversarial imitation of three episodes. Without --dataset or --expert, it trains Pendulum_SAC and records that."""

import coach_ext as coach
from coach_ext import Dense, EnvironmentSteps

STEPS = 5000

schedule_params = coach.ScheduleParameters(
    heatup_steps=EnvironmentSteps(500),
    improve_steps=EnvironmentSteps(STEPS),
    # Only at the end, so that no reward has a say in which policy is kept.
    steps_between_evaluation_periods=EnvironmentSteps(STEPS),
    evaluation_steps=coach.EnvironmentEpisodes(48),
)

agent_params = coach.GAILAgentParameters(
    critic_units=(128, 128), expert=coach.load_preset("Pendulum_SAC"), demonstration_frames=600
)
agent_params.demonstrations.default_dataset_path = "datasets/pendulum_gail"
agent_params.algorithm.discount = 0.98
agent_params.algorithm.initial_temperature = 0.3
agent_params.algorithm.rate_for_copying_weights_to_target = 0.02
network = agent_params.network_wrappers["main"]
network.input_embedders_parameters["observation"].scheme = [Dense(128)]
network.middleware_parameters.scheme = [Dense(128)]
network.batch_size = 128
network.learning_rate = 0.001

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.GymEnvironmentParameters("Pendulum-v1", num_envs=10),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=-250, test_episodes=100),
)
