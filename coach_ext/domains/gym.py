"""A Gymnasium or PettingZoo task as a domain."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np

from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION, STUDENT_ACTION
from coach_ext.core.errors import DepartedError, InputError
from coach_ext.core.experiment import Experiment
from coach_ext.core.fingerprint import fingerprint
from coach_ext.core.plain import to_json
from coach_ext.core.schedules import RunPhase
from coach_ext.core.spaces import NORMALISED, Batch, Space
from coach_ext.core.video import Shot
from coach_ext.data.transitions import OUTCOME_FIELDS, field_name
from coach_ext.domains.acting import (
    ActingDomain,
    AnyActingDomain,
    Perturbation,
    RecordingEpisodes,
    RecordingJob,
    Recordings,
    Video,
)
from coach_ext.environments.exploration import RandomActor
from coach_ext.environments.keyboard import GymManualControl, ManualControl
from coach_ext.environments.levels import examine, make_level
from coach_ext.environments.loop import ActorSpec
from coach_ext.environments.vector import ScriptedActor, TaskEpisode, TaskResult, VectorEnv, task_episodes
from coach_ext.filters.observation import ObservationFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.parameters.agent import AgentParameters, DemonstrationSettings
from coach_ext.parameters.evolution import EpisodeSummary
from coach_ext.parameters.tasks import GymEnvironmentParameters
from coach_ext.parameters.visualization import VisualizationParameters
from coach_ext.policy.saved import SavedPolicy, read_policy
from coach_ext.policy.spec import PolicySpec

_STEP_LIMIT = 10_000
_MOST_EVALUATION_SLOTS = 16
_MOST_RECORDING_SLOTS = 8
_EPISODES_PER_TASK = 8
#: A short recording is made in fewer copies of the task, so that its episodes are whole.
_FRAMES_PER_RECORDING_SLOT = 2000


class GymDomain(ActingDomain[TaskEpisode, TaskResult, VectorEnv]):
    environment: GymEnvironmentParameters
    level: str
    labels = OUTCOME_FIELDS

    def __init__(self, environment: GymEnvironmentParameters, visualization: VisualizationParameters) -> None:
        self.level, self.task, is_limited, self._code_sha256 = examine(environment)
        if not is_limited:  # Or an evaluation would wait for ever on a policy that goes round in circles.
            console.say(f"Note: {self.level} has no max_episode_steps, so episodes are cut at {_STEP_LIMIT:,} steps.")
            environment = replace(environment, max_episode_steps=_STEP_LIMIT)
        if visualization.films:
            make_level(environment, "rgb_array").close()
        self.environment = environment
        self.visualization = visualization
        self.playing_slots = environment.num_envs
        self.backend_name = "pettingzoo" if self.task.agents else "gymnasium"
        self._open: dict[tuple[str, object], gymnasium.Env] = {}

    def __str__(self) -> str:
        return self.level

    def default_filters(self, agent: AgentParameters) -> dict[str, dict[str, ObservationFilter]]:
        return super().default_filters(agent) | self.environment.default_filters()

    def identify(self, log_folder: Path, data_origin: str) -> str:
        return self.level

    def conditions(self, label: str) -> dict[str, object]:
        left_out = ("class", "level", "levels", "num_envs")
        settings = {name: value for name, value in to_json(self.environment).items() if name not in left_out}
        return {"simulator": label} | settings

    def versions(self) -> dict[str, object]:
        return {"environment_sha256": self._code_sha256}

    def _drawing(self, mode: str, purpose: object) -> gymnasium.Env:
        """Return a copy of the task that draws in this mode.

        It stays open until the run ends, since closing one pygame environment takes the display from the others.
        """
        if (mode, purpose) not in self._open:
            self._open[mode, purpose] = make_level(self.environment, mode)
        return self._open[mode, purpose]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def open(
        self, pipelines: Mapping[str, Pipeline], phase: RunPhase | None, wanted_slots: int, log_folder: Path
    ) -> VectorEnv:
        render = self.visualization.render
        narrates = self.visualization.verbosity == "high"
        if phase is RunPhase.TEST:
            wanted_slots = 1 if render or narrates else min(max(wanted_slots, 1), _MOST_EVALUATION_SLOTS)
        shown = self._drawing("human", phase and phase is RunPhase.TEST) if render else None
        make = functools.partial(make_level, self.environment)
        score = self.environment.episode_score
        return VectorEnv(make, self.task, wanted_slots, shown=shown, narrates=narrates, score=score)

    def random_episodes(self, seed: int, purpose: str) -> Iterator[TaskEpisode]:
        return task_episodes(seed, purpose)

    def shortened(self, episode: TaskEpisode, most_steps: int | None) -> TaskEpisode:
        return episode._replace(most_steps=most_steps)

    def summary(self, result: TaskResult) -> EpisodeSummary:
        return EpisodeSummary(result.reward, result.steps, result.infos)

    def check_compatibility(self, name: str, policy: SavedPolicy, spec: PolicySpec) -> SavedPolicy:
        own = policy.spec
        if not own.task:
            raise InputError(
                f"{name} is a driver, and cannot act in {self.level}. Give a policy that was trained there."
            )
        theirs = {key: pipeline.raw for key, pipeline in own.pipelines.items()} | {"action": own.actions}
        ours = self.task.observations | {"action": self.task.actions}
        if NORMALISED in own.actions.units:
            raise InputError(
                f"{name} gives RLlib's normalised actions. Convert its recording with --action-range, and train again."
            )
        for key, space in theirs.items():
            if key not in ours or _outline(space) != _outline(ours[key]):
                raise InputError(
                    f"{name} cannot act in {self.level}: its {key} is [{space}], and the environment's is "
                    f"[{ours.get(key, 'absent')}]. Choose its own level with -lvl."
                )
        return policy

    def video(self, phase: RunPhase, result: TaskResult, label: str) -> Video:
        environment = self._drawing("rgb_array", "video")
        return Video(_played_back(environment, result), label, float(environment.metadata.get("render_fps") or 30))

    def expert(self, named: object) -> ActorSpec:
        if named is None:
            raise InputError(
                f"This preset has no expert for {self.level}. Name a run folder or a checkpoint: "
                "with --expert for training, with --policy for `coach collect`. Cloning alone can also take --dataset."
            )
        if named == "random":
            return ActorSpec("a random agent", named, lambda copies, random: RandomActor(copies.task.actions, random))
        if callable(named):
            name = f"the function {to_json(named)}"
            return ActorSpec(name, fingerprint(named), lambda copies, _: ScriptedActor(copies, named))
        if isinstance(named, Experiment):
            path = named.trained_run(self.environment, "expert", self.level)
        else:
            path = Path(str(named)).expanduser()
        policy = read_policy(path)
        expert = ActorSpec.of(f"the policy of {path}", self.check_compatibility(str(path), policy, policy.spec))
        own_filters = policy.spec.users_filters
        if own_filters:
            return replace(expert, digest=fingerprint([policy.digest, own_filters]))
        return expert

    def default_job(self, pipelines: dict[str, Pipeline], settings: DemonstrationSettings) -> RecordingJob:
        return RecordingJob(pipelines, settings.frames, 0, 1 - settings.noise)

    def default_recorder(self, path: Path) -> tuple[AnyActingDomain, Path]:
        """Each level has a folder of its own inside `path`."""
        return self, path / field_name(self.level)

    @property
    def recordings(self) -> "_GymRecordings":
        return _GymRecordings(self)

    def manual_control(self, pipelines: dict[str, Pipeline], seed: int, folder: Path) -> ManualControl:
        if self.task.agents:
            raise InputError("One keyboard cannot play a team. Record a policy with `coach collect`.")
        return GymManualControl(self.environment, seed)


class _GymRecordings(Recordings[TaskEpisode, TaskResult, VectorEnv]):
    def __init__(self, domain: GymDomain) -> None:
        self._domain = domain

    def episodes(self, job: RecordingJob, frame_bytes: int) -> RecordingEpisodes[TaskEpisode]:
        assert job.frames
        slots = min(job.frames // _FRAMES_PER_RECORDING_SLOT + 1, _MOST_RECORDING_SLOTS)
        return RecordingEpisodes(task_episodes(job.seed, "recording"), slots, _EPISODES_PER_TASK)

    def source(self, job: RecordingJob, environment: VectorEnv | None) -> dict[str, object]:
        domain = self._domain
        return (
            domain.conditions(domain.level) | domain.versions() | {"seed": job.seed, "expert_share": job.expert_share}
        )

    def perturbation(self, job: RecordingJob, environment: VectorEnv, random: np.random.Generator) -> Perturbation:
        chance = RandomActor(self._domain.task.actions, random)

        def take_turns(labels: Batch, slots: np.ndarray) -> np.ndarray:
            other_actions = labels[STUDENT_ACTION] if job.student else chance.act({}, slots)
            is_others_turn = random.random(len(slots)) >= job.expert_share
            actions = labels[ACTION].copy()
            actions[is_others_turn] = other_actions[is_others_turn]
            return actions

        return take_turns


def _played_back(environment: gymnasium.Env, result: TaskResult) -> Iterator[Shot]:
    """Yield an episode's shots by repeating its seed and actions, so that nothing is rendered in advance."""
    environment.reset(seed=result.episode.seed)
    so_far = TaskResult(result.episode, score=result.score)
    yield Shot(np.asarray(environment.render()), "reward 0", None, {})
    for step, (action, recorded) in enumerate(zip(result.actions, result.rewards, strict=False)):
        _, reward, terminated, truncated, _ = environment.step(action)
        ends_early = (terminated or truncated) and step < len(result.actions) - 1
        if ends_early or not math.isclose(float(reward), recorded, rel_tol=1e-3, abs_tol=1e-6):
            raise DepartedError(f"its reward or its end was another at step {step + 1}")
        so_far.rewards.append(float(reward))
        yield Shot(np.asarray(environment.render()), f"reward {so_far.reward:.4g}", None, {})


def _outline(space: Space) -> tuple[object, ...]:
    """Return what two spaces must share. A policy cloned from a dataset may know other bounds or precisions."""
    return space.kind, space.shape, space.is_discrete, space.names
