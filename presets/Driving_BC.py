"""Clones any camera recording: `coach -p Driving_BC --dataset my_tub`. It needs no simulator, speed or commands."""

import coach_ext as coach
from coach_ext import Conv2d, Dense

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(1200),
    steps_between_evaluation_periods=coach.TrainingSteps(100),
    evaluation_steps=coach.EnvironmentEpisodes(0),  # There is no simulator.
)

convolutions = [Conv2d(16, 5, 2), Conv2d(32, 3, 2), Conv2d(48, 3, 2), Conv2d(64, 3, 2)]
network = coach.NetworkParameters(
    input_embedders_parameters={"forward_camera": coach.InputEmbedderParameters(scheme=convolutions, batchnorm=True)},
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(128)], dropout_rate=0.2),
    heads_parameters=[coach.RegressionHeadParameters(scheme=[Dense(64)], loss="huber")],
    batch_size=64,
    learning_rate=coach.CosineSchedule(0.001, 0.00001, warm_up_steps=20),
    optimizer_epsilon=1e-7,
)

agent_params = coach.CILAgentParameters(
    network_wrappers={"main": network},
    augmentation=coach.ImageAugmentation(),
    # Both need the recording's camera and vehicle. Without them, the validation error picks the policy.
    view_augmentation=coach.ViewAugmentation(),  # On a track, where no side is the right one, add mirror_share=0.5.
    replay_validation=True,
)
agent_params.memory.validation_share = 0.2
agent_params.input_filter.add_observation_filter(
    "forward_camera", "rescale", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((64, 128, 3)))
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, None, schedule_params, coach.VisualizationParameters(tensorboard=True)
)
