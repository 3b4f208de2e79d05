"""The episodes of a recording in a town, and the noise that disturbs their driver."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.random_episodes import random_episode
from coach_ext.core.driving_spaces import ACTION, STUDENT_ACTION
from coach_ext.core.spaces import Batch
from coach_ext.domains.acting import Perturbation, RecordingEpisodes, RecordingJob
from coach_ext.domains.disturbance import Disturbance
from coach_ext.driving.roads.opendrive import load_town
from coach_ext.driving.roads.town import Town
from coach_ext.driving.world import STEP_SECONDS
from coach_ext.parameters.driving import RecordingParameters

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

_SHORTEST_EPISODE_STEPS = 10
_LONGEST_EPISODE_STEPS = 400
#: A server takes seconds to begin an episode, and CARLA 0.8's car then stands for 25 steps.
_SHORTEST_SERVER_EPISODE_STEPS = 60
#: A small recording still gets this many episodes, so that it has every command and something to hold out.
_FEWEST_EPISODES = 32
#: Episodes wait in memory until they end.
_BUFFER_BYTES = 512 * 2**20
_MOST_EPISODES_PER_TASK = 8
#: A layout of a large town, or with the wide variety, takes seconds to build, and much memory while it is in use.
_FEWEST_EPISODES_PER_LAYOUT = 6


def plan_recording(
    town: Town,
    recording: RecordingParameters,
    job: RecordingJob,
    frame_bytes: int,
    route_options: Mapping[str, bool],
    *,
    on_server: bool,
) -> RecordingEpisodes:
    """Return a recording's endless episodes, and how many run at once. `town` serves if it lists no towns."""
    towns = recording.towns
    layouts = max(recording.scenery_layouts, len(towns or ()))
    shortest = _SHORTEST_SERVER_EPISODE_STEPS if on_server else _SHORTEST_EPISODE_STEPS
    steps = min(max(job.frames // _FEWEST_EPISODES, shortest), _LONGEST_EPISODE_STEPS)
    slots = _BUFFER_BYTES // (steps * frame_bytes)
    per_layout = math.ceil(job.frames / steps / layouts)
    first_layout = 0
    if towns or recording.variety:  # So a round of DAgger sees only some of the layouts, and each round others.
        per_layout = max(per_layout, _FEWEST_EPISODES_PER_LAYOUT)
        first_layout = job.seed

    def recorded(number: int) -> Episode:
        layout = (first_layout + number // per_layout) % layouts
        town_name = towns[layout % len(towns)] if towns else ""
        own_town = load_town(town_name) if town_name else town
        episode = random_episode(own_town, recording, job.seed, "recording", number, **route_options)
        is_varied = np.random.default_rng([episode.scene.seed, 4]).random() < recording.variety
        scene = replace(
            episode.scene,
            town=town_name,
            scenery=layout % recording.scenery_layouts,
            crossing_factor=recording.crossing_factor,
            is_varied=is_varied,
        )
        return replace(episode, time_limit_s=(steps - 0.5) * STEP_SECONDS, collision_ends=True, scene=scene)

    episodes = map(recorded, itertools.count())
    # Small enough for every worker to get some, and for a task's frames to wait in memory.
    per_task = max(min(slots // 8, math.ceil(job.frames / steps / 8), _MOST_EPISODES_PER_TASK), 1)
    return RecordingEpisodes(episodes, slots, per_task, steps)


def disturbing(environment: "DrivingEnvironment", noise: RecordingParameters, expert_share: float) -> Perturbation:
    """Return a function from a step's labels to its controls: the expert's or the student's, with noise added."""
    disturbances: dict[int, Disturbance] = {}
    students_turns: dict[int, np.ndarray] = {}

    def disturb(labels: Batch, slots: np.ndarray) -> np.ndarray:
        actions = np.empty_like(labels[ACTION])
        for row, slot in enumerate(slots.tolist()):
            step = environment.referees[slot].steps
            if step == 0:
                random = np.random.default_rng([environment.episode(slot).scene.seed, 1])
                disturbances[slot] = Disturbance(_LONGEST_EPISODE_STEPS, noise, random)
                students_turns[slot] = random.random(_LONGEST_EPISODE_STEPS) >= expert_share
            driver = STUDENT_ACTION if students_turns[slot][step] else ACTION
            actions[row] = disturbances[slot].apply(labels[driver][row], step)
        return actions

    return disturb
