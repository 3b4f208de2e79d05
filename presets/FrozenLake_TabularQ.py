"""Q-learning in a table, on the slippery lake. In its 100 steps, the best possible policy crosses 74% of the time."""

import coach_ext as coach
from coach_ext import EnvironmentSteps

STEPS = 400_000

schedule_params = coach.ScheduleParameters(
    improve_steps=EnvironmentSteps(STEPS),
    steps_between_evaluation_periods=EnvironmentSteps(STEPS // 4),
    evaluation_steps=coach.EnvironmentEpisodes(1000),
)

agent_params = coach.TabularQAgentParameters(learning_rate=coach.LinearSchedule(0.2, 0.005))
agent_params.exploration.epsilon_schedule = coach.LinearSchedule(1.0, 0.2, STEPS // 2)

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.GymEnvironmentParameters("FrozenLake-v1", num_envs=16),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=0.7, test_episodes=2000),
)
