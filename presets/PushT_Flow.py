"""Pushes a T into place by flow matching on chunks of actions. Give --dataset Diffusion Policy's demonstrations."""

import coach_ext as coach
from coach_ext import Dense, LayerNorm, Residual

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(30_000),
    steps_between_evaluation_periods=None,
    evaluation_steps=coach.EnvironmentEpisodes(16),
)

block = Residual([LayerNorm(), Dense(256), Dense(256, activation_function="none")])
head = coach.FlowHeadParameters(
    scheme=[Dense(256, activation_function="none"), block, block, block, LayerNorm()],
    chunk_size=16,
    executed_steps=8,
    # An action is a place for the pusher. These columns are where it is, in the later of the two frames.
    relative_to="observation",
    relative_columns=[8, 9],
)
network = coach.NetworkParameters(
    input_embedders_parameters={"observation": coach.InputEmbedderParameters(scheme=[], normalised=True)},
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[]),
    heads_parameters=[head],
    batch_size=256,
    learning_rate=coach.CosineSchedule(0.002, 0.00001, warm_up_steps=200),
    optimizer_epsilon=1e-8,
    weight_decay=0.05,
)

agent_params = coach.BCAgentParameters(network_wrappers={"main": network})
agent_params.memory.validation_share = 0
# The state is the pusher's x and y, and the block's x, y and angle.
agent_params.input_filter.add_observation_filter(
    "observation", "pose", coach.ObservationPoseFilter([2, 3, 4], [[0, 1]])
)
agent_params.input_filter.add_observation_filter("observation", "stack", coach.ObservationStackingFilter(2))

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.GymEnvironmentParameters("gym_pusht:gym_pusht/PushT-v0", episode_score="highest"),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=0.9, test_episodes=200),
)
