"""Evolution refines a cloned driver's branches. Without --initial-policy, it first clones one, briefly."""

import dataclasses

import coach_ext as coach

# An under-trained driver: CARLA_CIL_Lite, stopped after 250 steps.
cloning = coach.load_preset(
    "CARLA_CIL_Lite",
    """
    improve_steps=TrainingSteps(250); evaluation_steps=EnvironmentEpisodes(0)
    agent_params.memory.default_dataset_path='datasets/carla_cil_nes'
    env_params.recording.frames=20_000; env_params.recording.scenery_layouts=4; env_params.test_suite=None
    """,
)


def fitness(episode):
    """Metres along the route, less a price for each infraction."""
    drive = episode.info
    collisions = drive["collision_vehicles"] + drive["collision_pedestrians"] + drive["collision_other"]
    strayings = drive["intersection_offroad"] + drive["intersection_otherlane"]
    return drive["progress_m"] - 50 * collisions - 10 * strayings - 5 * drive["red_lights"]


schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(40),
    steps_between_evaluation_periods=coach.TrainingSteps(8),
    evaluation_steps=coach.EnvironmentEpisodes(48),
)

network = dataclasses.replace(
    cloning.agent_params.network_wrappers["main"],
    initial_policy=cloning,
    frozen=["forward_camera", "measurements", "middleware"],  # With none, all of the driver evolves.
    learning_rate=0.006,
    batch_size=coach.NetworkParameters.batch_size,
)

agent_params = coach.NESAgentParameters(
    network_wrappers={"main": network},
    input_filter=cloning.agent_params.input_filter,
    population_size=16,
    sigma=0.03,
    fitness=fitness,
    episodes_per_candidate=3,
    max_episode_steps=600,
)

env_params = coach.CarlaEnvironmentParameters(
    recording=coach.RecordingParameters(max_cars=0, max_walkers=0),  # For the candidates: traffic adds chance.
    experiment_suite=coach.CoRL2017("Town01", tasks=["navigation"]),
)

graph_manager = coach.BasicRLGraphManager(agent_params, env_params, schedule_params)
