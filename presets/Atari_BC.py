"""Clones an Atari player from the screen: a script that plays Pong, or with -lvl, --expert's policy or --dataset."""

import numpy as np

import coach_ext as coach
from coach_ext import Conv2d, Dense

STEPS = 3000
NOTHING = 0
UP = 2
DOWN = 3


def follow_the_ball(screen):
    """Move the green paddle towards the height of the white ball, or to the middle while there is none."""
    court = screen[34:194, :, 0]
    ball = np.nonzero(court == 236)[0]
    paddle = np.nonzero(court[:, 141] == 92)[0]
    gap = (ball.mean() if len(ball) else 80) - (paddle.mean() if len(paddle) else 80)
    return DOWN if gap > 8 else UP if gap < -8 else NOTHING


schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(STEPS),
    steps_between_evaluation_periods=coach.TrainingSteps(STEPS // 2),
    evaluation_steps=coach.EnvironmentEpisodes(4),
)

network = coach.NetworkParameters(
    input_embedders_parameters={
        "observation": coach.InputEmbedderParameters(scheme=[Conv2d(16, 8, 4), Conv2d(32, 4, 2)], batchnorm=True)
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(256)]),
    heads_parameters=[coach.PolicyHeadParameters()],
    batch_size=64,
    learning_rate=coach.CosineSchedule(0.001, 0.00001),
)

agent_params = coach.BCAgentParameters(
    network_wrappers={"main": network}, expert=follow_the_ball, demonstration_frames=40_000, demonstration_noise=0.1
)
agent_params.memory.default_dataset_path = "datasets/atari_bc"
agent_params.memory.compression = "png"

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.AtariEnvironmentParameters("pong"),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=-15),
)
