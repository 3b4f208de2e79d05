"""Clones a recording of any task, without its environment: `coach -p Dataset_BC --dataset replay_buffer.p`."""

import coach_ext as coach

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(2000),
    steps_between_evaluation_periods=coach.TrainingSteps(100),
    evaluation_steps=coach.EnvironmentEpisodes(0),  # So the best policy is that with the least validation error.
    early_stopping_patience=5,
)

# The default network: DQN's convolutions for a picture, and dense layers for anything else.
agent_params = coach.BCAgentParameters()
agent_params.memory.validation_share = 0.2

graph_manager = coach.BasicRLGraphManager(agent_params, None, schedule_params)
