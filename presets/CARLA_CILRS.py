"""CILRS (Codevilla et al., 2019): an ImageNet ResNet-34 on three cameras, for a GPU. Not run to its end."""

import coach_ext as coach
from coach_ext import CameraTypes, Dense

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(20_000),
    steps_between_evaluation_periods=coach.TrainingSteps(2000),
    evaluation_steps=coach.EnvironmentEpisodes(12),
)

head_layers = [Dense(256), Dense(256, dropout_rate=0.5)]
network = coach.NetworkParameters(
    input_embedders_parameters={
        "forward_camera": coach.InputEmbedderParameters(scheme=[coach.ResNet(34, weights="imagenet")]),
        "measurements": coach.InputEmbedderParameters(scheme=[Dense(128), Dense(128)], input_rescaling=12),
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(512)]),
    heads_parameters=[
        coach.RegressionHeadParameters(
            scheme=head_layers,
            num_output_head_copies=4,
            loss="l1",
            loss_weight=0.95,
            action_weights={"steer": 0.5, "throttle": 0.45, "brake": 0.05},
        ),
        coach.SpeedHeadParameters(scheme=head_layers, loss="l1", loss_weight=0.05, speed_scale_mps=12),
    ],
    batch_size=120,
    learning_rate=coach.CosineSchedule(0.0002, 0.000002),
)

agent_params = coach.CILAgentParameters(network_wrappers={"main": network}, augmentation=coach.ImageAugmentation())
agent_params.memory.default_dataset_path = "datasets/carla_cilrs"
agent_params.memory.compression = "jpeg"
agent_params.memory.waiting_frame_weight = 0.2
agent_params.memory.side_camera_share = 0.3
agent_params.input_filter.add_observation_filter(
    "forward_camera", "cropping", coach.ObservationCropFilter(crop_low=(115, 0, 0), crop_high=(510, -1, -1))
)
agent_params.input_filter.add_observation_filter(
    "forward_camera", "rescale", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((88, 200, 3)))
)

env_params = coach.CarlaEnvironmentParameters(
    cameras=[CameraTypes.FRONT, CameraTypes.LEFT, CameraTypes.RIGHT],
    recording=coach.RecordingParameters(frames=60_000, scenery_layouts=32),
    experiment_suite=coach.NoCrash("Town01", tasks=["empty", "regular"]),
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, env_params, schedule_params, coach.VisualizationParameters(dump_mp4=True, tensorboard=True)
)
