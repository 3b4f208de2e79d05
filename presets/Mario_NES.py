"""Evolution strategies on Super Mario Bros, with Python 3.13 and gym-super-mario-bros. Not run to its end."""

from gymnasium import spaces, wrappers

import coach_ext as coach
from coach_ext import Dense


def mario(stage="1-1", render_mode=None):
    """One life in one stage, seen as what has changed in the console's memory. A button is held for 4 frames."""
    try:
        import gym_super_mario_bros
        from gym_super_mario_bros.actions import SIMPLE_MOVEMENT
        from nes_py.wrappers import JoypadSpace
    except ImportError:
        raise coach.InputError(
            "it is not part of coach-ext. On Python 3.13: pip install gym-super-mario-bros"
        ) from None
    game = JoypadSpace(
        gym_super_mario_bros.make(f"SuperMarioBros-{stage}-v0", render_mode=render_mode), SIMPLE_MOVEMENT
    )
    game.reset()
    # Most of the memory never changes, and would drown the rest out.
    memory = game.unwrapped.ram
    space = spaces.Box(-255, 255, (2048,), "float32")
    at_start = memory.astype("float32")
    return wrappers.TransformObservation(wrappers.MaxAndSkipObservation(game), lambda _: memory - at_start, space)


def fitness(episode):
    right, height, score = (
        max(int(episode.info[name]) - int(episode.infos[0][name]), 0) for name in ("x_pos", "y_pos", "score")
    )
    return right**1.9 + height**2.3 + score**1.5 + episode.length**1.1


schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(200),
    steps_between_evaluation_periods=coach.TrainingSteps(2),
    evaluation_steps=coach.EnvironmentEpisodes(1),  # The game has no chance in it.
)

network = coach.NetworkParameters(
    input_embedders_parameters={
        "observation": coach.InputEmbedderParameters(
            scheme=[Dense(16)], activation_function="tanh", input_rescaling=255
        )
    },
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[]),
    heads_parameters=[coach.PolicyHeadParameters()],
    learning_rate=0.01,
)

agent_params = coach.NESAgentParameters(
    network_wrappers={"main": network}, population_size=32, sigma=0.05, fitness=fitness
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, coach.GymEnvironmentParameters(f"{__file__}:mario", max_episode_steps=600), schedule_params
)
