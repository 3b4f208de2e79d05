"""Evolution strategies on an Atari game's memory (`-lvl pong`), for a cluster. It has not been run to its end."""

import coach_ext as coach
from coach_ext import Dense

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(500),
    steps_between_evaluation_periods=coach.TrainingSteps(10),
    evaluation_steps=coach.EnvironmentEpisodes(10),
)

network = coach.NetworkParameters(
    input_embedders_parameters={
        "observation": coach.InputEmbedderParameters(
            scheme=[Dense(64)], activation_function="tanh", input_rescaling=255
        )
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[Dense(32)], activation_function="tanh"),
    heads_parameters=[coach.PolicyHeadParameters()],
    learning_rate=0.01,
)

agent_params = coach.NESAgentParameters(
    network_wrappers={"main": network}, population_size=128, sigma=0.05, max_episode_steps=2000
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, coach.AtariEnvironmentParameters("frostbite", observation_type="ram"), schedule_params
)
