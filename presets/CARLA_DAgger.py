"""A driver for traffic that regresses the controls: it drives, the expert corrects it, and it trains on."""

import coach_ext as coach
from coach_ext import Conv2d, Dense

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(15_000),
    # Only at the end: 24 episodes are too few to tell a late policy from an earlier and worse one.
    steps_between_evaluation_periods=None,
    evaluation_steps=coach.EnvironmentEpisodes(24),
)

convolutions = [Conv2d(16, 4, 2), Conv2d(32, 3, 2), Conv2d(48, 3, 2), Conv2d(64, 3, 2), Conv2d(64, 3, 1)]
network = coach.NetworkParameters(
    input_embedders_parameters={
        "forward_camera": coach.InputEmbedderParameters(scheme=[*convolutions, Dense(192)], batchnorm=True),
        "measurements": coach.InputEmbedderParameters(scheme=[Dense(32)], input_rescaling=8),
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(192)]),
    heads_parameters=[
        coach.RegressionHeadParameters(
            scheme=[Dense(64)],
            num_output_head_copies=4,
            loss="huber",
            huber_delta=0.2,
            loss_weight=5,
            action_weights={"steer": 1, "throttle": 0.5, "brake": 0.4},
        ),
    ],
    batch_size=64,
    learning_rate=coach.CosineSchedule(0.002, 0.00002, warm_up_steps=100),
    optimizer_epsilon=1e-6,
)

agent_params = coach.DAggerAgentParameters(
    network_wrappers={"main": network},
    # Mild, since a traffic light is three pixels wide and means what its colour says.
    augmentation=coach.ImageAugmentation(saturation=0.4, tone=0.1, blur=0.5, masks=2, mask_size=0.12),
    steps_between_rounds=coach.TrainingSteps(1700),
    frames_per_round=25_600,
    error_weight=5,
)
agent_params.memory.default_dataset_path = "datasets/carla_dagger"
agent_params.memory.compression = "jpeg"
agent_params.memory.jpeg_quality = 80
agent_params.memory.waiting_frame_weight = 0.5
agent_params.memory.steering_balance = 0.3
# Less of the bonnet's view than the papers keep, and so more pixels for the lights.
agent_params.input_filter.add_observation_filter(
    "forward_camera", "cropping", coach.ObservationCropFilter(crop_low=(105, 0, 0), crop_high=(385, -1, -1))
)
agent_params.input_filter.add_observation_filter(
    "forward_camera", "rescale", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((64, 192, 3)))
)

env_params = coach.CarlaEnvironmentParameters(
    recording=coach.RecordingParameters(
        frames=128_000, scenery_layouts=32, weathers=[1, 8, 3, 6, 8], max_cars=110, max_walkers=300
    ),
    experiment_suite=coach.NoCrash("Town01", tasks=["regular", "dense"]),
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, env_params, schedule_params, coach.VisualizationParameters(dump_mp4=True, tensorboard=True)
)
