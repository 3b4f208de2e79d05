"""Fine-tunes `pretrained` on your recording: `coach -p CARLA_FineTune --dataset my_drive --camera "fov=90,up=1.3"`."""

import coach_ext as coach

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(600),
    steps_between_evaluation_periods=coach.TrainingSteps(100),
    evaluation_steps=coach.EnvironmentEpisodes(0),  # Replay of the held-out frames picks the best policy.
)

network = coach.load_preset("CARLA_Transfer").agent_params.network_wrappers["main"]
network.initial_policy = "pretrained"
network.heads_parameters = network.heads_parameters[:1]  # A recording has no labels for the auxiliary heads.
network.learning_rate = coach.CosineSchedule(0.0003, 0.00001, warm_up_steps=20)
network.weight_decay = 0  # It would wear down the branches of commands that the recording lacks.

agent_params = coach.CILAgentParameters(
    network_wrappers={"main": network},
    augmentation=coach.ImageAugmentation(blur=0, noise=0, masks=0),
    view_augmentation=coach.ViewAugmentation(),
    replay_validation=True,
)
agent_params.memory.validation_share = 0.2
# The network keeps the view that it has learnt, and the policy takes the frames of the recording's own camera.
agent_params.input_filter.observation_filters["forward_camera"] = {
    "reprojection": coach.ObservationReprojectionFilter(coach.Camera(height=240, width=320)),
    "cropping": coach.ObservationCropFilter(crop_low=(0, 0, 0), crop_high=(152, -1, -1)),
    "rescale": coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((64, 160, 3))),
}

graph_manager = coach.BasicRLGraphManager(
    agent_params, None, schedule_params, coach.VisualizationParameters(tensorboard=True)
)
