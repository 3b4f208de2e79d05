"""The quick start: a camera driver for traffic, recorded, trained and tested in minutes on a laptop."""

import coach_ext as coach
from coach_ext import Conv2d, Dense, LocalContrast

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(10_000),
    steps_between_evaluation_periods=None,
    evaluation_steps=coach.EnvironmentEpisodes(4),  # For the video. The last policy is the one that is tested.
)

padded = [Conv2d(48, 3, 2, padding="same"), Conv2d(64, 3, 1, padding="same"), Conv2d(64, 3, 2, padding="same")]
# Without the first layer, a wet road at dusk has too little contrast, and turns are missed.
camera = [LocalContrast(), Conv2d(32, 4, 4), *padded, Dense(192)]
network = coach.NetworkParameters(
    # The speed is no input, so a standing car cannot learn to keep standing. Only the path follower reads it.
    input_embedders_parameters={"forward_camera": coach.InputEmbedderParameters(scheme=camera, batchnorm=True)},
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(192)]),
    heads_parameters=[
        coach.PathHeadParameters(
            scheme=[Dense(64)],
            num_output_head_copies=4,
            loss="huber",
            huber_delta=0.3,
            loss_weight=3,
            speed_weight=0.2,
            stop_threshold=0.9,  # In an empty town, nothing would end a stop that the network is not sure of.
        ),
        coach.AuxiliaryHeadParameters("light_state", loss_weight=0.2),
        coach.AuxiliaryHeadParameters("obstacle_distance", loss="l1", loss_weight=0.1),
    ],
    batch_size=64,
    learning_rate=coach.CosineSchedule(0.005, 0.00005, warm_up_steps=100),
    optimizer_epsilon=1e-6,
    weight_decay=0.05,
)

agent_params = coach.DAggerAgentParameters(
    network_wrappers={"main": network},
    # Only colours, and mildly: blur and masks hide the few pixels of a lamp or a distant walker.
    augmentation=coach.ImageAugmentation(
        probability=0.7, brightness=0.4, contrast=0.4, saturation=0.4, tone=0.2, blur=0, noise=0, masks=0
    ),
    steps_between_rounds=coach.TrainingSteps(3400),
    frames_per_round=19_200,
    error_weight=5,
)
agent_params.memory.default_dataset_path = "datasets/carla_quick"
agent_params.memory.compression = "jpeg"
agent_params.memory.jpeg_quality = 80
agent_params.memory.validation_share = 0.03
agent_params.memory.class_weights = {"follow": 2}
agent_params.memory.waiting_frame_weight = 0.2  # A wait repeats one picture, whose houses would be learnt as its cause.
agent_params.memory.steering_balance = 0.3
# From row 40, so that a lamp is in the picture wherever the cautious expert waits for it.
agent_params.input_filter.add_observation_filter(
    "forward_camera", "cropping", coach.ObservationCropFilter(crop_low=(40, 0, 0), crop_high=(360, -1, -1))
)
agent_params.input_filter.add_observation_filter(
    "forward_camera", "rescale", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((48, 128, 3)))
)

env_params = coach.CarlaEnvironmentParameters(
    recording=coach.RecordingParameters(
        frames=112_000, scenery_layouts=64, max_cars=100, max_walkers=250, crossing_factor=12, expert="cautious_expert"
    ),
    experiment_suite=coach.NoCrash("Town01", tasks=["regular", "dense"]),
    test_suite=coach.NoCrash("Town02", weathers=[10, 14]),
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, env_params, schedule_params, coach.VisualizationParameters(dump_mp4=True, tensorboard=True)
)
