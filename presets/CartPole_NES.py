"""Evolution strategies on CartPole. With -n 2 or --address, Ray's workers play the candidates."""

import coach_ext as coach

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(100),
    steps_between_evaluation_periods=coach.TrainingSteps(5),
    evaluation_steps=coach.EnvironmentEpisodes(32),
    stop_at_reward=500,
)

network = coach.NetworkParameters(
    input_embedders_parameters={
        "observation": coach.InputEmbedderParameters(scheme=[coach.Dense(16)], activation_function="tanh")
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[]),
    heads_parameters=[coach.PolicyHeadParameters()],
    learning_rate=0.1,
)

agent_params = coach.NESAgentParameters(network_wrappers={"main": network}, population_size=32, sigma=0.3)

graph_manager = coach.BasicRLGraphManager(
    agent_params,
    coach.GymEnvironmentParameters("CartPole-v1"),
    schedule_params,
    preset_validation_params=coach.PresetValidationParameters(min_reward_threshold=475, test_episodes=50),
    search_space="""
    agent_params.sigma = LogUniform(0.03, 1)
    agent_params.population_size = Grid(16, 32)
    agent_params.network_wrappers['main'].learning_rate = agent_params.sigma / 3
    """,
)
