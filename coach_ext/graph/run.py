"""One run: its folder, its logs, its evaluations, and what it reports at the end."""

import contextlib
import math
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.core import console
from coach_ext.core.errors import DepartedError
from coach_ext.core.schedules import EnvironmentEpisodes, EnvironmentSteps, RunPhase
from coach_ext.core.signals import EVALUATION_REWARD, STEP, SUCCESS_RATE, Row
from coach_ext.core.video import write_video
from coach_ext.domains.acting import Evaluation, Result
from coach_ext.environments.exploration import exploring
from coach_ext.environments.loop import Actor, play
from coach_ext.graph import run_folder
from coach_ext.graph.checkpoints import Progress
from coach_ext.graph.plan import describe
from coach_ext.graph.provenance import run_parameters
from coach_ext.graph.run_folder import Curve
from coach_ext.graph.tracking import Tracker
from coach_ext.parameters.visualization import VideoCandidate
from coach_ext.policy.saved import SavedPolicy, find_checkpoint, read_policy
from coach_ext.workers.pool import Cluster

#: An evaluation that is counted in steps asks for one slot for each so many.
_TYPICAL_EPISODE_STEPS = 500
#: The status of a run that ends with one of these. With any other error it has "failed".
_STATUS_BY_ERROR: dict[type[BaseException], str] = {KeyboardInterrupt: "interrupted", SystemExit: "stopped"}


class Videos:
    """Writes videos of those of a run's episodes that pass the preset's `video_dump_filters`."""

    def __init__(self, plan: Plan, folder: Path, backend_label: str) -> None:
        visualization = plan.visualization
        self._plan = plan
        self._label = backend_label
        #: The folder of each wanted format, by its suffix. The last is the one that `of_policies` names.
        self._folders: dict[str, Path] = {}
        if visualization.dump_gifs:
            self._folders[".gif"] = folder / "gifs"
        if visualization.dump_mp4:
            self._folders[".mp4"] = folder / "videos"
        self._rules = visualization.video_dump_filters
        #: For each rule, how many episodes have reached it, and the best reward among them.
        self._seen_counts = [0] * len(self._rules)
        self._best_rewards = [-math.inf] * len(self._rules)
        self._episodes = 0
        #: By training step, the latest video of that policy's evaluation.
        self.of_policies: dict[int, Path] = {}

    def best_first(self, results: Iterable[Result]) -> list[Result]:
        """Sort episodes by their reward, and equals by how good a video they make."""
        return sorted(results, key=lambda result: (-result.reward, self._plan.acting_domain.video_rank(result)))

    def offer(self, phase: RunPhase, results: Iterable[Result], step: int) -> None:
        """Write a video of each episode that passes the rules. `step` is the training step of the policy that played.

        Episodes that were played at once have no order, so the best goes first: only it can be a new best.
        """
        for result in self.best_first(results):
            self._episodes += 1
            if self._passes(phase, result.reward):
                self.write(phase, result, step)

    def write(self, phase: RunPhase, result: Result, step: int) -> None:
        """Write an episode in each wanted format, whatever the rules say."""
        stamp = time.strftime("%Y-%m-%d-%H-%M-%S")
        name = f"{stamp}_episode-{self._episodes}_score-{result.reward:.2f}"
        for suffix, folder in self._folders.items():
            path = folder / (name + suffix)
            try:
                write_video(path, *self._plan.acting_domain.video(phase, result, self._label))
            except DepartedError as error:
                console.warn(
                    f"No video is kept of an episode that went otherwise when it was played again ({error}). "
                    "The environment must take all its randomness from reset(seed=...)."
                )
                return
            if phase is RunPhase.TEST:
                self.of_policies[step] = path

    def _passes(self, phase: RunPhase, reward: float) -> bool:
        """Put an episode to the rules in turn. A rule counts only the episodes that those before it let through."""
        for index, rule in enumerate(self._rules):
            self._seen_counts[index] += 1
            candidate = VideoCandidate(phase, reward, self._seen_counts[index], self._best_rewards[index])
            passes = rule.lets_through(candidate)
            self._best_rewards[index] = max(self._best_rewards[index], reward)
            if not passes:
                return False
        return True


def evaluate(
    plan: Plan,
    policy: SavedPolicy,
    length: EnvironmentSteps | EnvironmentEpisodes,
    seed: int,
    log_folder: Path,
    label: str = "",
    *,
    explores: bool = True,
) -> Evaluation:
    """Play a policy in environments of its own. The same seed gives the same episodes each time.

    No episode begins once `length` is reached, but those under way are finished. `explores` adds the preset's
    evaluation noise, and `label` is what must stand beside the scores.
    """
    domain = plan.acting_domain
    policy_actor = policy.actor()
    actor: Actor = policy_actor
    if explores:
        actor = exploring(policy_actor, plan.agent, policy.spec.actions, np.random.default_rng(seed), None)
    counts_steps = isinstance(length, EnvironmentSteps)
    steps_played = 0

    def episodes() -> Iterator[object]:
        for episodes_begun, episode in enumerate(domain.evaluation_episodes(seed)):
            done = steps_played if counts_steps else episodes_begun
            if done >= length.num_steps:
                return
            yield episode

    results = []
    wanted_slots = length.num_steps // _TYPICAL_EPISODE_STEPS if counts_steps else length.num_steps
    with domain.open(policy.spec.pipelines, RunPhase.TEST, wanted_slots, log_folder) as environment:
        for step in play(environment, actor, episodes()):
            steps_played += len(step.slots)
            results += domain.finished_in(step, policy_actor)
    results.sort(key=lambda result: result.number)
    return domain.evaluation(label, results)


def fresh_seed(seed: int, purpose: str = "test") -> int:
    """Return the seed of episodes that neither training nor evaluation has played, nor any other purpose."""
    return zlib.crc32(f"{seed}, {purpose}".encode())


@dataclass(frozen=True)
class RunOptions:
    """What a command or a caller decides about a run, beside its preset."""

    experiment_path: Path
    experiment_name: str
    #: None takes the restored checkpoint's seed, or else 0.
    seed: int | None = None
    #: The run folder or checkpoint file to continue.
    restore: Path | None = None
    #: The time between checkpoints, beside those at evaluations. None takes the trainer's default.
    checkpoint_seconds: float | None = None
    #: The command that was typed, without its restore flag, to print with a new one after an interruption.
    command: str | None = None
    #: Whether the best policy is exported to ONNX at the end.
    export: bool = False
    cluster: Cluster | None = None
    #: A folder to run in, in place of a new one under the experiment's name.
    folder: Path | None = None
    #: Whether the replay buffer is saved with the checkpoints.
    saves_replay: bool = True
    #: It is called after each evaluation has been saved.
    watcher: Callable[["Run"], None] | None = None
    #: Whether `restore` is continued even if the preset or its data differ from that run's.
    allows_changes: bool = False
    #: Whether the best policy also plays episodes that had no say in choosing it, by which a sweep ranks its trials.
    scores_afresh: bool = False


class Run:
    """A run that is under way. It logs the curve, evaluates policies, and writes result.json. `open_run` makes one."""

    def __init__(self, plan: Plan, folder: Path, progress: Progress, data_origin: str, restored: Path | None) -> None:
        self._restored_from = os.path.relpath(restored.resolve(), folder.resolve()) if restored else None
        self.plan = plan
        self.folder = folder
        self.progress = progress
        #: What must stand beside every score.
        self.label = plan.domain.identify(folder, data_origin)
        self.curve = Curve(folder, plan.visualization.tensorboard)
        self.videos = Videos(plan, folder, self.label)
        #: The latest evaluation of this run.
        self.evaluation: Evaluation | None = None
        #: The best policy's evaluation, if that took place in this run.
        self.best_evaluation: Evaluation | None = None
        #: The latest evaluation as result.json has it, which may be an earlier run's.
        self.last_evaluation: dict[str, Any] = {}
        #: The signal by which the best policy is chosen. It is empty before the first evaluation.
        self.ranking = ""
        #: What the run learns from, for result.json.
        self.sources: dict[str, object] = {}
        #: What the final tests found, for result.json.
        self.verdict: dict[str, object] = {}
        #: The content of result.json, as it was last written.
        self.result: dict[str, object] = {}
        self._started = time.monotonic() - progress.seconds

    @property
    def video(self) -> Path | None:
        """The video of the best policy, if one has been written."""
        return self.videos.of_policies.get(self.progress.best_training_steps or 0)

    def log(self, signals: Row, phase: RunPhase = RunPhase.TRAIN) -> None:
        """Add a row to the curve, with the run's counters before these signals."""
        progress = self.progress
        progress.seconds = time.monotonic() - self._started
        counters = {
            run_folder.EPISODE_NUMBER: progress.episodes,
            STEP: progress.training_steps,
            run_folder.IN_HEATUP: int(phase is RunPhase.HEATUP),
            run_folder.TOTAL_STEPS: progress.environment_steps + progress.labelled_steps,
            run_folder.WALL_CLOCK_TIME: progress.seconds,
            run_folder.TRAINING_TIME: progress.seconds - progress.evaluation_seconds,
        }
        self.curve.add(counters | signals)

    @contextlib.contextmanager
    def not_training(self) -> Iterator[None]:
        """Keep the time that the block takes out of the run's training time."""
        began = time.monotonic()
        yield
        self.progress.evaluation_seconds += time.monotonic() - began

    def evaluate(self, policy: SavedPolicy, length: EnvironmentSteps | EnvironmentEpisodes) -> Row:
        """Evaluate a policy, offer its episodes for videos, and return the signals to log."""
        with self.not_training():
            evaluation = evaluate(self.plan, policy, length, self.progress.seed, self.folder, self.label)
            self.evaluation = evaluation
            self.videos.offer(RunPhase.TEST, evaluation.results, self.progress.training_steps)
        self.last_evaluation = {
            "last_evaluation_reward": evaluation.reward,
            "last_success_rate": evaluation.success_rate,
            "last_anti_stall": evaluation.anti_stall,
        }
        signals = {EVALUATION_REWARD: evaluation.reward}
        if evaluation.success_rate is not None:
            signals[SUCCESS_RATE] = evaluation.success_rate
        return signals

    def write_result(self, status: str) -> None:
        """Write result.json as the run stands."""
        progress = self.progress
        self.result = {
            "training_steps": progress.training_steps,
            "best_score": progress.best_score,
            "best_evaluation_reward": progress.best_evaluation_reward,
            "best_training_steps": progress.best_training_steps,
            "best_validation_error": progress.best_validation_error,
            "constant_validation_error": progress.constant_validation_error,
            "seed": progress.seed,
            "seconds": progress.seconds,
            "environment_steps": progress.environment_steps + progress.labelled_steps,
            "status": status,
            "backend": self.plan.domain.backend_name,
            "backend_label": self.label,
            "last_evaluation_reward": self.last_evaluation.get("last_evaluation_reward"),
            "last_success_rate": self.last_evaluation.get("last_success_rate"),
            "last_anti_stall": self.last_evaluation.get("last_anti_stall"),
            "restored_from": self._restored_from,
            "process_id": os.getpid(),
            "video": self.video.relative_to(self.folder).as_posix() if self.video else None,
            "training_seconds": progress.seconds - progress.evaluation_seconds,
            "ranking": self.ranking or None,
            **self.sources,
            "test_suite": None,  # The verdict replaces it, if there is a suite.
            **self.verdict,
        }
        run_folder.RESULT_FORMAT.write(self.folder / run_folder.RESULT_NAME, self.result)

    def finish(self) -> dict[str, object]:
        """Mark the run as finished. Returns the content of result.json, and the folder under "run_folder"."""
        console.say(f"Run folder: {self.folder}")
        if self.video:
            console.say(f"Video: {self.video}")
        self.write_result("finished")
        return self.result | {"run_folder": str(self.folder)}


@contextlib.contextmanager
def open_run(plan: Plan, options: RunOptions, progress: Progress, data_origin: str) -> Iterator[Run]:
    """Begin a run in its folder. If the block raises, result.json says how the run ended."""
    folder = options.folder or run_folder.create_run_folder(options.experiment_path, options.experiment_name)
    parameters = run_parameters(plan)
    run_folder.PARAMETERS_FORMAT.write(folder / run_folder.PARAMETERS_NAME, parameters)
    with contextlib.ExitStack() as held:
        held.enter_context(console.copied_to(folder / run_folder.LOG_NAME))
        run = Run(plan, folder, progress, data_origin, options.restore)
        held.callback(run.curve.close)
        held.enter_context(run_folder.running(folder))
        if plan.visualization.print_networks_summary:
            describe(plan)
        run.write_result("running")
        tracker = None
        try:
            if plan.visualization.wandb:
                tracker = Tracker(folder, parameters | {"seed": progress.seed, "backend_label": run.label})
                run.curve.listener = tracker.log
            yield run
        except BaseException as error:
            run.write_result(_STATUS_BY_ERROR.get(type(error), "failed"))
            raise
        finally:
            plan.domain.close()
            if tracker:
                tracker.finish(run.result)


def evaluate_only(plan: Plan, options: RunOptions, least_steps: int) -> dict[str, object]:
    """Evaluate the restored policy for at least so many steps, or with 0 for the preset's evaluation."""
    assert options.restore
    path = find_checkpoint(options.restore)
    policy = plan.acting_domain.check_compatibility(str(path), read_policy(options.restore), plan.spec)
    length = EnvironmentSteps(least_steps) if least_steps else plan.schedule.evaluation_steps
    if not length.num_steps:
        raise plan.schedule.error("evaluation_steps", "it is 0, so there is nothing to do. Use --evaluate STEPS.")
    with open_run(plan, options, Progress(seed=options.seed or 0), policy.spec.data_origin) as run:
        console.say(f"Evaluating {path}.")
        signals = run.evaluate(policy, length)
        run.log(signals)
        run.progress.best_evaluation_reward = signals[EVALUATION_REWARD]
        assert run.evaluation
        run.evaluation.print_table()
        return run.finish()
