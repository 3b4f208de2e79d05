"""A preset that trains in a second."""

import coach_ext as coach

network = coach.NetworkParameters(
    input_embedders_parameters={
        "forward_camera": coach.InputEmbedderParameters(
            scheme=[coach.Conv2d(4, 3, 2), coach.Dense(8, dropout_rate=0.1)]
        ),
        "measurements": coach.InputEmbedderParameters(scheme=[coach.Dense(4)]),
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[coach.Dense(8)], batchnorm=True),
    heads_parameters=[coach.RegressionHeadParameters(scheme=[], num_output_head_copies=4)],
    batch_size=8,
    learning_rate=0.01,
)
agent = coach.CILAgentParameters(network_wrappers={"main": network})
agent.input_filter.add_observation_filter(
    "forward_camera", "crop", coach.ObservationCropFilter((115, 0, 0), (510, -1, -1))
)
agent.input_filter.add_observation_filter(
    "forward_camera", "shrink", coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((11, 25, 3)))
)
suite = coach.DrivingSuite(
    "Short", "Town02", [coach.DrivingTask("hop", [(62, 59)])], weathers=[1], time_limit_speed_mps=30, extra_time_s=1
)
graph_manager = coach.BasicRLGraphManager(
    agent,
    coach.CarlaEnvironmentParameters(
        experiment_suite=suite, recording=coach.RecordingParameters(frames=640, weathers=[1])
    ),
    coach.ScheduleParameters(
        improve_steps=coach.TrainingSteps(6),
        steps_between_evaluation_periods=coach.TrainingSteps(100),
        evaluation_steps=coach.EnvironmentEpisodes(1),
    ),
)
