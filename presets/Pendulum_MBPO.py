"""Pendulum from few real steps: SAC on the rollouts of a learnt model."""

import coach_ext as coach
from coach_ext import Dense, EnvironmentSteps

schedule_params = coach.ScheduleParameters(
    heatup_steps=EnvironmentSteps(250),
    improve_steps=EnvironmentSteps(2250),
    steps_between_evaluation_periods=EnvironmentSteps(250),
    evaluation_steps=coach.EnvironmentEpisodes(48),  # A start alone moves an episode's reward by 300.
)

agent_params = coach.MBPOAgentParameters(
    # An epoch of so few transitions is a few updates, so a fit needs patience.
    dynamics=coach.DynamicsParameters(units=(128, 128), learning_rate=0.002, batch_size=64, patience=20),
    rollouts_per_fit=20_000,
    rollout_length=5,
    retained_fits=2,
    critic_units=(128, 128),
)
agent_params.algorithm.num_consecutive_training_steps = 15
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
    coach.GymEnvironmentParameters("Pendulum-v1", num_envs=10),  # Ten starts show more states than one.
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=-200, test_episodes=100),
)
