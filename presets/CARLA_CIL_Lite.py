"""A small driver by the CIL paper's recipe, which is recorded, trained and tested in minutes."""

import coach_ext as coach
from coach_ext import Conv2d, Dense

STEPS = 8000

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(STEPS),
    steps_between_evaluation_periods=coach.TrainingSteps(STEPS // 2),
    evaluation_steps=coach.EnvironmentEpisodes(24),
)

network = coach.NetworkParameters(
    input_embedders_parameters={
        "forward_camera": coach.InputEmbedderParameters(
            scheme=[Conv2d(16, 5, 2), Conv2d(32, 3, 2), Conv2d(48, 3, 2), Conv2d(64, 3, 1), Dense(128)], batchnorm=True
        ),
        "measurements": coach.InputEmbedderParameters(scheme=[Dense(32)], input_rescaling=8),
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(128)]),
    heads_parameters=[
        coach.RegressionHeadParameters(
            scheme=[Dense(64)],
            num_output_head_copies=4,
            loss="huber",
            huber_delta=0.3,
            loss_weight=4,
            action_weights={"steer": 1, "throttle": 0.25, "brake": 0.1},
        ),
        coach.SpeedHeadParameters(scheme=[Dense(64)], loss="l1", loss_weight=0.1, speed_scale_mps=8),
    ],
    batch_size=64,
    learning_rate=coach.CosineSchedule(0.002, 0.00002, warm_up_steps=100),
    optimizer_epsilon=1e-6,
)

agent_params = coach.CILAgentParameters(network_wrappers={"main": network}, augmentation=coach.ImageAugmentation())
agent_params.memory.default_dataset_path = "datasets/carla_cil_lite"
agent_params.memory.compression = "jpeg"
agent_params.memory.waiting_frame_weight = 0.2
agent_params.memory.steering_balance = 0.5
agent_params.input_filter.add_observation_filter(
    "forward_camera", "cropping", coach.ObservationCropFilter(crop_low=(115, 0, 0), crop_high=(510, -1, -1))
)
agent_params.input_filter.add_observation_filter(
    "forward_camera", "rescale", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((44, 100, 3)))
)

env_params = coach.CarlaEnvironmentParameters(
    # The sunset comes twice, as its long shadows hide side streets.
    recording=coach.RecordingParameters(frames=160_000, scenery_layouts=32, weathers=[1, 8, 3, 6, 8]),
    experiment_suite=coach.CoRL2017("Town01", tasks=["navigation", "navigation_dynamic"]),
    test_suite=coach.CoRL2017("Town02", weathers=[4, 14]),
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, env_params, schedule_params, coach.VisualizationParameters(dump_mp4=True, tensorboard=True)
)
