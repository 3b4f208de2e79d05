"""A driver for the Leaderboard's routes: a path and a speed, learnt in six towns with scenarios. Town05 is left out."""

import coach_ext as coach
from coach_ext import Conv2d, Dense, LocalContrast, Residual

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(26_000),
    steps_between_evaluation_periods=None,
    evaluation_steps=coach.EnvironmentEpisodes(4),  # For the video. The last policy is the one that is tested.
)


def stage(channels: int) -> list[coach.Layer]:
    """It halves the picture, and then has a residual block."""
    block = [Conv2d(channels, 3, 1, padding="same"), Conv2d(channels, 3, 1, padding="same", activation_function="none")]
    return [Conv2d(channels, 3, 2, padding="same"), Residual(block)]


camera = [LocalContrast(), Conv2d(32, 4, 4), *stage(48), *stage(64), Conv2d(32, 1, 1), Dense(192)]
network = coach.NetworkParameters(
    input_embedders_parameters={
        "forward_camera": coach.InputEmbedderParameters(scheme=camera, batchnorm=True),
        # The command alone does not tell a highway's exit from the highway.
        "target_point": coach.InputEmbedderParameters(scheme=[Dense(64), Dense(32)], normalised=True),
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(192)]),
    heads_parameters=[
        coach.PathHeadParameters(
            scheme=[Dense(64)], num_output_head_copies=6, halving_m=4, ahead_weight=0.15, speed_weight=0.8
        ),
        coach.AuxiliaryHeadParameters("light_state", loss_weight=0.3),
        coach.AuxiliaryHeadParameters("obstacle_distance", loss="l1", loss_weight=0.2),
    ],
    batch_size=64,
    learning_rate=coach.CosineSchedule(0.004, 0.00004, warm_up_steps=100),
    optimizer_epsilon=1e-6,
    weight_decay=0.05,
)

agent_params = coach.DAggerAgentParameters(
    network_wrappers={"main": network},
    steps_between_rounds=coach.TrainingSteps(4400),
    frames_per_round=25_600,
    error_weight=5,
)
agent_params.memory.default_dataset_path = "datasets/carla_path"
agent_params.memory.compression = "jpeg"
agent_params.memory.validation_share = 0.02
agent_params.memory.num_classes = 6
agent_params.memory.class_weights = {"follow": 3, "straight": 1.6, "change_left": 0.3, "change_right": 0.3}
agent_params.memory.waiting_frame_weight = 0.5
agent_params.memory.steering_balance = 0.3
agent_params.input_filter.add_observation_filter(
    "forward_camera", "cropping", coach.ObservationCropFilter(crop_low=(40, 0, 0), crop_high=(360, -1, -1))
)
agent_params.input_filter.add_observation_filter(
    "forward_camera", "rescale", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((64, 160, 3)))
)

env_params = coach.CarlaEnvironmentParameters(
    target_point=True,
    lane_change_commands=True,
    recording=coach.RecordingParameters(
        frames=220_000,
        protocol="Leaderboard",
        towns=["Town01", "Town03", "Town04", "Town10HD", "Town06", "Town07", "Town01", "Town03", "Town10HD"],
        scenery_layouts=45,
        # Stronger noise carries the car into the next lane, where no picture tells which lane was its own.
        steering_noise_peak=0.5,
        straight_on_share=0.15,
        scenarios_per_km=8,
        bubble_share=0.5,
        any_weather=True,
        max_cars=150,
        max_walkers=60,
        crossing_factor=12,
        expert="cautious_expert",
    ),
    test_suite=coach.Longest6(),
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, env_params, schedule_params, coach.VisualizationParameters(dump_mp4=True, tensorboard=True)
)
