"""A camera driver for Bench2Drive and the Leaderboard. It is `pretrained_leaderboard`. Town05 and 13 are left out."""

import coach_ext as coach
from coach_ext import Conv2d, Dense, LocalContrast, Residual

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(22_400),
    steps_between_evaluation_periods=None,
    evaluation_steps=coach.EnvironmentEpisodes(4),  # For the video. The last policy is the one that is tested.
)


def stage(channels: int) -> list[coach.Layer]:
    """It halves the picture, and then has a residual block."""
    block = [Conv2d(channels, 3, 1, padding="same"), Conv2d(channels, 3, 1, padding="same", activation_function="none")]
    return [Conv2d(channels, 3, 2, padding="same"), Residual(block)]


camera = [LocalContrast(), Conv2d(32, 4, 4), *stage(64), *stage(96), Conv2d(32, 1, 1), Dense(256)]
network = coach.NetworkParameters(
    input_embedders_parameters={
        "forward_camera": coach.InputEmbedderParameters(scheme=camera, batchnorm=True),
        # The command alone does not tell a highway's exit from the highway.
        "target_point": coach.InputEmbedderParameters(scheme=[Dense(64), Dense(32)], normalised=True),
        "high_level_command": coach.InputEmbedderParameters(scheme=[Dense(32)]),
        "measurements": coach.InputEmbedderParameters(scheme=[Dense(32)], normalised=True),
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(256), Dense(256)]),
    heads_parameters=[
        coach.PathHeadParameters(
            scheme=[Dense(128)],
            halving_m=4,
            ahead_weight=0.15,
            # The expert cruises at 7.5 m/s, and dashes through a gap in the traffic with all that the engine has.
            speeds_mps=[0, 1.5, 3, 4.5, 6, 7.5, 10, 13, 18],
            speed_weight=0.5,
            follower=coach.PathFollower(most_throttle=1.0),
        ),
        coach.StopSignHeadParameters(loss_weight=1.0),
        coach.AuxiliaryHeadParameters("light_state", loss_weight=0.3),
        coach.AuxiliaryHeadParameters("obstacle_distance", loss="l1", loss_weight=0.2),
    ],
    batch_size=128,
    learning_rate=coach.CosineSchedule(0.004, 0.00004, warm_up_steps=100),
    optimizer_epsilon=1e-6,
    weight_decay=0.05,
)

agent_params = coach.DAggerAgentParameters(
    network_wrappers={"main": network},
    # Little, since the renderer draws the variety. Blur and masks would hide the few pixels of a lamp.
    augmentation=coach.ImageAugmentation(
        probability=0.3, brightness=0.3, contrast=0.3, saturation=0.3, tone=0.08, blur=0, noise=0, masks=0
    ),
    steps_between_rounds=coach.TrainingSteps(2500),
    frames_per_round=56_000,
    error_weight=3,
)
agent_params.memory.default_dataset_path = "datasets/carla_path"
agent_params.memory.compression = "jpeg"
agent_params.memory.validation_share = 0.01
agent_params.memory.num_classes = 6
agent_params.memory.class_weights = {"follow": 4, "straight": 1.4, "change_left": 0.2, "change_right": 0.2}
agent_params.memory.waiting_frame_weight = 0.4
agent_params.memory.cruising_frame_weight = 0.3
agent_params.memory.steering_balance = 0.3
agent_params.input_filter.add_observation_filter(
    "forward_camera", "rescale", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((64, 224, 3)))
)
agent_params.input_filter.add_observation_filter("target_point", "near", coach.ObservationReachFilter(35))

env_params = coach.CarlaEnvironmentParameters(
    # From far back it sees what is beside the car, and from so high its lower edge clears the bonnet.
    cameras={"forward_camera": coach.Camera(fov_deg=110, forward_m=-1.5, up_m=2.5, pitch_deg=0, height=192, width=672)},
    target_point=True,
    lane_change_commands=True,
    recording=coach.RecordingParameters(
        frames=320_000,
        protocol="Leaderboard",
        towns=[
            *("Town12", "Town01", "Town03", "Town04", "Town12", "Town06"),
            *("Town07", "Town12", "Town10HD", "Town15", "Town11"),
        ],
        scenery_layouts=55,
        variety=0.3,
        # Stronger noise carries the car into the next lane, where no picture tells which lane was its own.
        steering_noise_share=0.3,
        steering_noise_peak=0.4,
        pedal_noise_share=0.1,
        straight_on_share=0.1,
        scenarios_per_km=18,
        bubble_share=1,
        any_weather=True,
        max_walkers=0,
        expert="cautious_expert",
    ),
    test_suite=coach.Longest6(),
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, env_params, schedule_params, coach.VisualizationParameters(dump_mp4=True, tensorboard=True)
)
