"""A driver for real CARLA pictures, learnt in the built-in simulator with domain randomisation. It is `pretrained`."""

import coach_ext as coach
from coach_ext import Conv2d, Dense, LocalContrast, Residual

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(21_000),
    steps_between_evaluation_periods=None,
    evaluation_steps=coach.EnvironmentEpisodes(4),  # For the video. The last policy is the one that is tested.
)


def stage(channels: int) -> list[coach.Layer]:
    """It halves the picture, and then has a residual block."""
    block = [Conv2d(channels, 3, 1, padding="same"), Conv2d(channels, 3, 1, padding="same", activation_function="none")]
    return [Conv2d(channels, 3, 2, padding="same"), Residual(block)]


camera = coach.InputEmbedderParameters(
    scheme=[LocalContrast(), Conv2d(32, 4, 4), *stage(48), *stage(64), Conv2d(32, 1, 1), Dense(192)], batchnorm=True
)
network = coach.NetworkParameters(
    input_embedders_parameters={"forward_camera": camera},
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(192)]),
    heads_parameters=[
        coach.PathHeadParameters(
            scheme=[Dense(64)],
            num_output_head_copies=4,
            halving_m=4,
            ahead_weight=0.15,
            follower=coach.PathFollower(creep_after_s=55),
        ),
        coach.AuxiliaryHeadParameters("light_state", loss_weight=0.2),
        coach.AuxiliaryHeadParameters("obstacle_distance", loss="l1", loss_weight=0.2),
    ],
    batch_size=64,
    learning_rate=coach.CosineSchedule(0.004, 0.00004, warm_up_steps=100),
    optimizer_epsilon=1e-6,
    weight_decay=0.05,
)

agent_params = coach.DAggerAgentParameters(
    network_wrappers={"main": network},
    # Little, since the renderer draws the variety, and keeps shadows on the ground. The noise stands for real textures.
    augmentation=coach.ImageAugmentation(
        probability=0.3, brightness=0.3, contrast=0.3, saturation=0.4, tone=0.08, blur=0, noise=5, masks=0
    ),
    steps_between_rounds=coach.TrainingSteps(5300),
    frames_per_round=22_400,
    error_weight=5,
)
agent_params.memory.default_dataset_path = "datasets/carla_transfer"
agent_params.memory.compression = "jpeg"
agent_params.memory.validation_share = 0.01
agent_params.memory.class_weights = {"follow": 3}
agent_params.memory.waiting_frame_weight = 0.5
agent_params.memory.steering_balance = 0.3
# From the top row, since CARLA's lamps hang higher than the benchmark towns' do here.
agent_params.input_filter.add_observation_filter(
    "forward_camera", "cropping", coach.ObservationCropFilter(crop_low=(0, 0, 0), crop_high=(380, -1, -1))
)
agent_params.input_filter.add_observation_filter(
    "forward_camera", "rescale", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((64, 160, 3)))
)

env_params = coach.CarlaEnvironmentParameters(
    recording=coach.RecordingParameters(
        frames=260_000,
        protocol="Leaderboard",  # Its routes change lanes, and its commands suit junctions of any size.
        variety=0.8,
        # Stronger noise carries the car into the next lane, where no picture tells which lane was its own.
        steering_noise_peak=0.5,
        straight_on_share=0.15,
        towns=["Town01", "Town10HD", "Town01", "Town03", "Town01", "Town10HD", "Town01", "Town07"],
        scenery_layouts=64,
        max_cars=130,
        max_walkers=250,
        crossing_factor=12,
        expert="cautious_expert",
    ),
    experiment_suite=coach.NoCrash("Town01", tasks=["regular", "dense"]),
    test_suite=coach.NoCrash("Town02", weathers=[10, 14]),
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, env_params, schedule_params, coach.VisualizationParameters(dump_mp4=True, tensorboard=True)
)
