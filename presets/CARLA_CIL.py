"""Conditional imitation learning with the network of Codevilla et al. (2018)."""

import coach_ext as coach
from coach_ext import Conv2d, Dense

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(11_000),
    steps_between_evaluation_periods=None,
    evaluation_steps=coach.EnvironmentEpisodes(24),
)

convolutions = [(32, 5, 2), (32, 3, 1), (64, 3, 2), (64, 3, 1), (128, 3, 2), (128, 3, 1), (256, 3, 1), (256, 3, 1)]
image_layers = [Conv2d(*sizes, batchnorm=True) for sizes in convolutions]
image_layers += [Dense(512), Dense(512)]
head_layers = [Dense(256), Dense(256)]

network = coach.NetworkParameters(
    input_embedders_parameters={
        "forward_camera": coach.InputEmbedderParameters(scheme=image_layers),
        "measurements": coach.InputEmbedderParameters(scheme=[Dense(128), Dense(128)], input_rescaling=8),
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(512)]),
    heads_parameters=[
        coach.RegressionHeadParameters(
            scheme=head_layers,
            num_output_head_copies=4,  # follow, left, right, straight
            loss="huber",
            huber_delta=0.2,
            loss_weight=5,
            action_weights={"steer": 1, "throttle": 0.25, "brake": 0.1},
        ),
        coach.SpeedHeadParameters(scheme=head_layers, loss="l1", loss_weight=0.1, speed_scale_mps=8),
    ],
    # For an hour on a laptop, in which a frame is seen twice. The paper has batches of 120 and dropout of 0.3 to 0.5 on
    # the dense layers, for days on a GPU.
    batch_size=16,
    learning_rate=coach.CosineSchedule(0.00025, 0.000005, warm_up_steps=100),
    optimizer_epsilon=1e-6,
)

agent_params = coach.CILAgentParameters(network_wrappers={"main": network}, augmentation=coach.ImageAugmentation())
# datasets/convert_carla.py puts the CoRL2017 dataset here. Without it, the built-in simulator is recorded.
agent_params.memory.default_dataset_path = "datasets/carla_cil"
agent_params.memory.compression = "jpeg"
agent_params.memory.waiting_frame_weight = 0.2
agent_params.memory.steering_balance = 0.5
agent_params.input_filter.add_observation_filter(
    "forward_camera", "cropping", coach.ObservationCropFilter(crop_low=(115, 0, 0), crop_high=(510, -1, -1))
)
agent_params.input_filter.add_observation_filter(
    "forward_camera", "rescale", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((88, 200, 3)))
)

env_params = coach.CarlaEnvironmentParameters(
    recording=coach.RecordingParameters(frames=100_000, scenery_layouts=32, weathers=[1, 8, 3, 6, 8]),
    experiment_suite=coach.CoRL2017("Town01", tasks=["navigation"]),
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, env_params, schedule_params, coach.VisualizationParameters(dump_mp4=True, tensorboard=True)
)
