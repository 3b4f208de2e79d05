"""Recordings in a town: their episodes, their labels, and the noise that disturbs their driver."""

import dataclasses
import itertools
import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from coach_ext.benchmarks import cells
from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.drivers.finding import SCRIPTED, warn_if_foreign
from coach_ext.benchmarks.episode import Episode
from coach_ext.benchmarks.events import RED_LIGHT
from coach_ext.benchmarks.random_episodes import RandomEpisodes
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.core import console
from coach_ext.core.cars import other_car_note
from coach_ext.core.declared import IneffectiveSetting, refuse_overridden
from coach_ext.core.driving_spaces import ACTION, ROUTE_AHEAD, STUDENT_ACTION, TARGET_SPEED
from coach_ext.core.fingerprint import fingerprint_of_code
from coach_ext.core.plain import to_json
from coach_ext.core.spaces import Batch
from coach_ext.domains.acting import (
    HAS_BORROWED_PATH,
    Labeller,
    Perturbation,
    RecordingEpisodes,
    RecordingJob,
    Recordings,
)
from coach_ext.domains.town.disturbance import Disturbance
from coach_ext.driving.roads.loading import load_town
from coach_ext.driving.roads.town import BAKED_TOWNS, Town
from coach_ext.driving.scenarios.catalogue import own_types
from coach_ext.driving.world import STEP_SECONDS, SceneStream
from coach_ext.environments.loop import Actor, ActorSpec
from coach_ext.parameters.driving import CarlaEnvironmentParameters, RecordingParameters
from coach_ext.simulator.facts import IDENTITY

if TYPE_CHECKING:
    from coach_ext.benchmarks.environment import DrivingEnvironment

#: The fields of `RecordingParameters` that need a backend which varies its scenes.
_OF_VARIED_SCENES = (
    "scenery_layouts",
    "crossing_factor",
    "variety",
    "towns",
    "scenarios_per_km",
    "scenario_types",
    "bubble_share",
)
#: What a manifest has as its "expert" if that is none of the scripted drivers.
OTHER_TEACHER = "another driver"
_SHORTEST_EPISODE_STEPS = 10
_LONGEST_EPISODE_STEPS = 400
#: A server takes seconds to begin an episode, and CARLA 0.8's car then stands for 25 steps.
_SHORTEST_SERVER_EPISODE_STEPS = 60
#: A small recording still gets this many episodes, so that it has every command and something to hold out.
_FEWEST_EPISODES = 32
#: Episodes wait in memory until they end.
_BUFFER_BYTES = 512 * 2**20
_MOST_EPISODES_PER_TASK = 8
#: A layout of a large town, or a randomised one, takes seconds to build, and much memory while it is in use.
_FEWEST_EPISODES_PER_LAYOUT = 6
#: A round of DAgger gives a layout up to so many, as long as every town has its turn. The next round has others.
_ROUNDS_EPISODES_PER_LAYOUT = 14


def possible_recording(declared: RecordingParameters, backend: BackendChoice) -> RecordingParameters:
    """Return a preset's recording without what this backend cannot do."""
    if backend.can.varies_scenes:
        return declared
    return replace(declared, **{name: getattr(RecordingParameters, name) for name in _OF_VARIED_SCENES})


def recording_slots(steps: int, frame_bytes: int) -> int:
    """Return how many episodes of this length can wait in memory at once."""
    return _BUFFER_BYTES // (steps * frame_bytes)


def suited_to(job: RecordingJob, episode: Episode) -> Episode:
    """Return an episode at the rate and with the command timing of a job's drivers."""
    scene = replace(episode.scene, step_s=job.step_s or episode.scene.step_s)
    return replace(episode, scene=scene, command_timing=job.command_timing)


class TownRecordings(Recordings[Episode, EpisodeRecord, "DrivingEnvironment"]):
    def __init__(
        self,
        environment: CarlaEnvironmentParameters,
        town: Town,
        backend: BackendChoice,
        routes: RandomEpisodes,
        *,
        needs_plan: bool,
    ) -> None:
        """`town` serves if the recording lists no towns. A collision must end the episodes of `routes`.

        With `needs_plan`, a head is to learn the path and the wanted speed, which must then be the teacher's own.
        """
        self._declared = environment.recording
        self._protocol_name = environment.recording_protocol
        self._recording = possible_recording(environment.recording, backend)
        self._town = town
        self._backend = backend
        self._needs_plan = needs_plan
        self._car = routes.protocol.world_rules.car
        self._routes = replace(routes, conditions=self._recording)
        self._routes.check()

    def steps_per_frame(self, job: RecordingJob) -> int:
        return round(STEP_SECONDS / (job.step_s or STEP_SECONDS))

    def episodes(self, job: RecordingJob, frame_bytes: int) -> RecordingEpisodes[Episode]:
        assert job.frames
        self._note_dropped_settings(job)
        recording = self._recording
        shortest = _SHORTEST_SERVER_EPISODE_STEPS if self._backend.can.has_servers else _SHORTEST_EPISODE_STEPS
        steps = min(max(job.frames // _FEWEST_EPISODES, shortest), _LONGEST_EPISODE_STEPS)
        layouts = max(recording.scenery_layouts, len(recording.towns or ()))
        per_layout = math.ceil(job.frames / steps / layouts)
        first_layout = 0
        if recording.towns or recording.variety:  # So a round of DAgger sees only some layouts, and each round others.
            per_layout = max(per_layout, _FEWEST_EPISODES_PER_LAYOUT)
            if job.is_round and recording.towns:
                per_town = job.frames // steps // len(recording.towns)
                per_layout = max(per_layout, min(per_town, _ROUNDS_EPISODES_PER_LAYOUT))
            first_layout = job.seed
        episodes = (
            self._episode(job, number, (first_layout + number // per_layout) % layouts, steps)
            for number in itertools.count()
        )
        slots = recording_slots(2 * steps, frame_bytes)  # As many frames again may wait for earlier episodes to end.
        # A task is small enough for every worker to get some, and for its frames to wait in memory.
        per_task = max(min(slots // 4, math.ceil(job.frames / steps / 8), _MOST_EPISODES_PER_TASK), 1)
        # A user's own type of scenario stays in the user's own process.
        are_independent = not self._backend.can.has_servers and not own_types()
        return RecordingEpisodes(
            episodes, slots, per_task, steps, are_independent=are_independent, per_layout=per_layout
        )

    def _note_dropped_settings(self, job: RecordingJob) -> None:
        for name in _OF_VARIED_SCENES:
            if getattr(self._declared, name) == getattr(self._recording, name):
                continue
            if not job.is_round:  # Beside rounds, it has its effect on the default dataset.
                reason = "only the built-in simulator has it. Leave it out."
                refuse_overridden([IneffectiveSetting(self._declared, name, reason)])
            console.say(f"Note: `{name}` is a setting of the built-in simulator, and has no effect on a server.")

    def _episode(self, job: RecordingJob, number: int, layout: int, steps: int) -> Episode:
        recording = self._recording
        town_name = recording.towns[layout % len(recording.towns)] if recording.towns else ""
        town = load_town(town_name) if town_name else self._town
        episode = self._routes.varied(
            town, town_name, layout % recording.scenery_layouts, job.seed, "recording", number
        )
        return suited_to(job, replace(episode, time_limit_s=(steps - 0.5) * STEP_SECONDS))

    def _noise(self, job: RecordingJob) -> RecordingParameters:
        """Return the recording with the noise that a job gets. A student's own mistakes take the place of noise."""
        return self._recording.without_noise() if job.student else self._recording

    def source(self, job: RecordingJob, environment: "DrivingEnvironment | None") -> dict[str, object]:
        source = dataclasses.asdict(environment.backend.identity if environment else IDENTITY)
        source |= {"town": self._town.name, "seed": job.seed}
        source |= {name: value for name, value in to_json(self._noise(job)).items() if name not in ("class", "frames")}
        if self._declared.expert not in SCRIPTED:
            source["expert"] = OTHER_TEACHER  # Its digest stands under "driver".
        if job.learnt_routes:
            source["suite_routes"] = sorted(job.learnt_routes)
        source["protocol"] = self._protocol_name
        source["car"] = self._car
        drawn = (self._recording.scenario_types or own_types()) if self._recording.scenarios_per_km else ()
        own = {name: fingerprint_of_code(found) for name, found in own_types().items() if name in drawn}
        if own:
            source["own_scenario_types"] = own
        source["command_timing"] = (job.command_timing or self._routes.protocol.command_timing).to_json()
        if self._town.name not in BAKED_TOWNS or self._town is not load_town(self._town.name):
            source["map_sha256"] = self._town.digest  # The simulator's version stands for the maps that come with it.
        if job.student:
            source |= {"pupil": job.student.name, "teacher_share": job.expert_share}
        return source

    def perturbation(
        self, job: RecordingJob, environment: "DrivingEnvironment", random: np.random.Generator
    ) -> Perturbation:
        """The controls are the expert's or the student's, with noise that depends only on the episode."""
        noise = self._noise(job)
        disturbances: dict[int, Disturbance] = {}
        is_students_turn: dict[int, np.ndarray] = {}
        steps_per_frame = self.steps_per_frame(job)

        def disturb(labels: Batch, slots: np.ndarray) -> np.ndarray:
            actions = np.empty_like(labels[ACTION])
            for row, slot in enumerate(slots.tolist()):
                if environment.steps(slot) == 0:
                    episode = environment.episode(slot)
                    episodes_random = SceneStream.DISTURBANCE.of(episode.scene.seed)
                    disturbances[slot] = Disturbance.of(episode, noise, episodes_random)
                    is_students_turn[slot] = episodes_random.random(len(disturbances[slot])) >= job.expert_share
                frame = environment.steps(slot) // steps_per_frame
                driver = STUDENT_ACTION if is_students_turn[slot].take(frame, mode="wrap") else ACTION
                actions[row] = disturbances[slot].apply(labels[driver][row], frame)
            return actions

        return disturb

    def check(self, expert: ActorSpec, environment: "DrivingEnvironment") -> None:
        warn_if_foreign(expert.data_origin, environment.backend.identity)
        other_car = other_car_note(expert.name, expert.car, self._car)
        if other_car:
            console.warn(other_car)

    def labeller(self, environment: "DrivingEnvironment", expert: Actor) -> Labeller:
        from coach_ext.benchmarks.drivers.teacher import Teacher  # It loads kernels.
        from coach_ext.driving.experts.drivers import EXPERT_ACTION

        teacher = Teacher(environment, expert)
        noted: set[str] = set()

        def label(observations: Batch, slots: np.ndarray) -> Batch:
            labels = teacher.labels(observations, slots)
            has_borrowed_path = bool(teacher.borrowed_labels & {ROUTE_AHEAD, TARGET_SPEED})
            labels[HAS_BORROWED_PATH] = np.full(len(slots), has_borrowed_path)
            if self._needs_plan and has_borrowed_path:
                raise self._declared.error(
                    "expert",
                    'the network learns a path, and this teacher gives none. Let it also return "path" and '
                    '"wanted_speed", or use a head that learns the controls.',
                )
            if teacher.borrowed_labels - noted:
                noted.update(teacher.borrowed_labels)
                console.note(
                    f"The teacher does not predict {', '.join(sorted(noted))}, so the scripted expert's are stored."
                )
            labels[ACTION] = labels.pop(EXPERT_ACTION)
            return labels

        return label

    def outcome(self, job: RecordingJob, results: list[EpisodeRecord]) -> str:
        """Most episodes are cut short. The distance shows a driver that is safe only because it stands.

        Under noise, the car runs lights and collides whatever the driver does, so those counts say nothing of it.
        """
        metres = np.mean([record.progress_m for record in results])
        distance = f"On average it got {metres:.0f} m along its route before the episode ended or was cut"
        if self._noise(job) != self._recording.without_noise():
            return f"controls were disturbed on purpose, so that the data shows how to recover. {distance}"
        clean = cells.rate(sum(not record.collided for record in results), len(results))
        red_lights = console.counted(sum(record.count(RED_LIGHT) for record in results), "red light")
        return f"success, as an episode without a collision, was {clean}. {distance}, and it ran {red_lights} in all"
