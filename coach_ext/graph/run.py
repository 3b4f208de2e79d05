"""One run: its folder, its logs, its evaluations, and what it reports at the end."""

import contextlib
import dataclasses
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
from coach_ext.core.signals import EVALUATION_REWARD, SUCCESS_RATE, Row
from coach_ext.core.video import write_video
from coach_ext.domains.acting import Evaluation, Result
from coach_ext.environments.exploration import exploring
from coach_ext.environments.loop import play
from coach_ext.graph import run_folder
from coach_ext.graph.checkpoints import Progress
from coach_ext.graph.plan import describe
from coach_ext.graph.provenance import run_parameters
from coach_ext.graph.run_folder import Curve
from coach_ext.graph.tracking import Tracker
from coach_ext.parameters.visualization import VideoCandidate
from coach_ext.policy.saved import SavedPolicy, find_checkpoint, read_policy
from coach_ext.workers.pool import Cluster

_TYPICAL_EPISODE_STEPS = 500
_LAST_KEYS = ("last_evaluation_reward", "last_success_rate", "last_anti_stall")


class Videos:
    def __init__(self, plan: Plan, folder: Path, backend_label: str) -> None:
        visualization = plan.visualization
        self._plan = plan
        self._rules = visualization.video_dump_filters
        self._label = backend_label
        wanted = {("videos", ".mp4"): visualization.dump_mp4, ("gifs", ".gif"): visualization.dump_gifs}
        self._outputs = [(folder / name, suffix) for (name, suffix), on in wanted.items() if on]
        self._seen, self._best = [0] * len(self._rules), [-math.inf] * len(self._rules)
        self._episodes = 0
        #: By training step, the latest video of that policy's evaluation.
        self.of_policies: dict[int, Path] = {}

    def best_first(self, results: Iterable[Result]) -> list[Result]:
        return sorted(results, key=lambda item: (-item.reward, self._plan.acting_domain.video_rank(item)))

    def offer(self, phase: RunPhase, results: Iterable[Result], step: int) -> None:
        """Episodes that were played at once have no order, so the best goes first: only it can be a new best."""
        for result in self.best_first(results):
            self._episodes += 1
            if self._passes(phase, result.reward):
                self.write(phase, result, step)

    def write(self, phase: RunPhase, result: Result, step: int) -> None:
        name = f"{time.strftime('%Y-%m-%d-%H-%M-%S')}_episode-{self._episodes}_score-{result.reward:.2f}"
        for folder, suffix in reversed(self._outputs):
            path = folder / (name + suffix)
            try:
                write_video(path, *self._plan.acting_domain.video(phase, result, self._label))
            except DepartedError as error:
                console.warn(
                    f"No video is kept of an episode that went otherwise when it was played again ({error}). "
                    "The environment must take all its randomness from reset(seed=...)."
                )
                return
            self.of_policies |= {step: path} if phase is RunPhase.TEST else {}

    def _passes(self, phase: RunPhase, reward: float) -> bool:
        for index, rule in enumerate(self._rules):
            self._seen[index] += 1
            passes = rule.lets_through(VideoCandidate(phase, reward, self._seen[index], self._best[index]))
            self._best[index] = max(self._best[index], reward)
            if not passes:
                return False
        return True


def evaluate(
    plan: Plan, policy: SavedPolicy, length: EnvironmentSteps | EnvironmentEpisodes, seed: int, log_folder: Path,
    label: str = "", *, explores: bool = True,
) -> Evaluation:  # fmt: skip
    """The same episodes each time, in environments of its own. `explores` adds the preset's evaluation noise."""
    domain, counts_steps, own = plan.acting_domain, isinstance(length, EnvironmentSteps), policy.actor()
    actor = exploring(own, plan.agent, policy.spec.actions, np.random.default_rng(seed), None) if explores else own
    results, steps = [], 0

    def episodes() -> Iterator[Any]:
        for begun, episode in enumerate(domain.evaluation_episodes(seed)):
            if (steps if counts_steps else begun) >= length.num_steps:
                return
            yield episode

    slots = length.num_steps // (_TYPICAL_EPISODE_STEPS if counts_steps else 1)
    with domain.open(policy.spec.pipelines, RunPhase.TEST, slots, log_folder) as environment:
        for step in play(environment, actor, episodes()):
            steps += len(step.slots)
            results += domain.finished_in(step, own)
    return domain.evaluation(label, sorted(results, key=lambda result: result.number), seed)


def fresh_seed(seed: int, purpose: str = "test") -> int:
    """Return the seed of episodes that neither training nor evaluation has played, nor any other purpose."""
    return zlib.crc32(f"{seed}, {purpose}".encode())


@dataclass(frozen=True)
class RunOptions:
    experiment_path: Path
    experiment_name: str
    #: None is the restored checkpoint's, or else 0.
    seed: int | None = None
    #: A run folder or a checkpoint file.
    restore: Path | None = None
    checkpoint_seconds: float | None = None
    #: The command that was typed, without its restore flag, to print with a new one after an interruption.
    command: str | None = None
    export: bool = False
    cluster: Cluster | None = None
    #: In place of a new one under the experiment's name.
    folder: Path | None = None
    saves_replay: bool = True
    #: Called after each evaluation has been saved.
    watcher: Callable[["Run"], None] | None = None
    #: Whether `restore` is continued even if the preset or its data differ from that run's.
    allows_changes: bool = False
    #: Whether the best policy also plays episodes that had no say in choosing it, by which a sweep ranks its trials.
    scores_afresh: bool = False


class Run:
    def __init__(self, plan: Plan, folder: Path, progress: Progress, data_origin: str, restored: Path | None) -> None:
        self._restored = restored and os.path.relpath(restored.resolve(), folder.resolve())
        self.plan, self.folder, self.progress = plan, folder, progress
        #: What must stand beside every score.
        self.label = plan.domain.identify(folder, data_origin)
        self.curve = Curve(folder, plan.visualization.tensorboard)
        self.videos = Videos(plan, folder, self.label)
        #: The latest, and the best policy's if that was evaluated in this run.
        self.evaluation: Evaluation | None = None
        self.best_evaluation: Evaluation | None = None
        #: The latest evaluation as result.json has it, which may be an earlier run's.
        self.last_evaluation: dict[str, Any] = {}
        #: The signal by which the best policy is chosen. It is empty before the first evaluation.
        self.ranking = ""
        #: What it learns from, for result.json.
        self.sources: dict[str, Any] = {}
        #: What the final tests found, for result.json.
        self.verdict: dict[str, Any] = {}
        #: The content of result.json.
        self.result: dict[str, Any] = {}
        self._started = time.monotonic() - progress.seconds

    @property
    def video(self) -> Path | None:
        """Of the best policy."""
        return self.videos.of_policies.get(self.progress.best_training_steps or 0)

    def log(self, signals: Row, phase: RunPhase = RunPhase.TRAIN) -> None:
        progress = self.progress
        progress.seconds = time.monotonic() - self._started
        counters = (
            progress.episodes,
            progress.training_steps,
            int(phase is RunPhase.HEATUP),
            progress.environment_steps + progress.labelled_steps,
            progress.seconds,
            progress.seconds - progress.evaluation_seconds,
        )
        self.curve.add(dict(zip(Curve.COUNTERS, counters, strict=True)) | signals)

    @contextlib.contextmanager
    def not_training(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.progress.evaluation_seconds += time.monotonic() - began

    def evaluate(self, policy: SavedPolicy, length: EnvironmentSteps | EnvironmentEpisodes) -> Row:
        with self.not_training():
            self.evaluation = found = evaluate(self.plan, policy, length, self.progress.seed, self.folder, self.label)
            self.videos.offer(RunPhase.TEST, found.results, self.progress.training_steps)
        self.last_evaluation = dict(zip(_LAST_KEYS, (found.reward, found.success_rate, found.anti_stall), strict=True))
        success = {} if found.success_rate is None else {SUCCESS_RATE: found.success_rate}
        return {EVALUATION_REWARD: found.reward} | success

    def write_result(self, status: str) -> dict[str, Any]:
        facts = dataclasses.asdict(self.progress)
        kept = [
            "training_steps",
            *(name for name in facts if name.startswith("best_")),
            "constant_validation_error",
            "seed",
            "seconds",
        ]
        self.result = {name: facts[name] for name in kept} | {
            "environment_steps": self.progress.environment_steps + self.progress.labelled_steps,
            "status": status,
            "backend": self.plan.domain.backend_name,
            "backend_label": self.label,
            **dict.fromkeys(_LAST_KEYS) | self.last_evaluation,
            "restored_from": self._restored,
            "process_id": os.getpid(),
            "video": self.video and self.video.relative_to(self.folder).as_posix(),
            "training_seconds": self.progress.seconds - self.progress.evaluation_seconds,
            "ranking": self.ranking or None,
            **self.sources,
            "test_suite": None,
            **self.verdict,
        }
        run_folder.RESULT_FORMAT.write(self.folder / run_folder.RESULT_NAME, self.result)
        return self.result | {"run_folder": str(self.folder)}

    def finish(self) -> dict[str, Any]:
        console.say(f"Run folder: {self.folder}")
        if self.video:
            console.say(f"Video: {self.video}")
        return self.write_result("finished")


@contextlib.contextmanager
def open_run(plan: Plan, options: RunOptions, progress: Progress, data_origin: str) -> Iterator[Run]:
    folder = options.folder or run_folder.create_run_folder(options.experiment_path, options.experiment_name)
    parameters, tracker = run_parameters(plan), None
    run_folder.PARAMETERS_FORMAT.write(folder / run_folder.PARAMETERS_NAME, parameters)
    with (
        console.copied_to(folder / run_folder.LOG_NAME),
        contextlib.closing((run := Run(plan, folder, progress, data_origin, options.restore)).curve),
        run_folder.running(folder),
    ):
        if plan.visualization.print_networks_summary:
            describe(plan)
        run.write_result("running")
        try:
            if plan.visualization.wandb:
                tracker = Tracker(folder, parameters | {"seed": progress.seed, "backend_label": run.label})
                run.curve.listener = tracker.log
            yield run
        except BaseException as error:
            run.write_result({KeyboardInterrupt: "interrupted", SystemExit: "stopped"}.get(type(error), "failed"))
            raise
        finally:
            plan.domain.close()
            if tracker:
                tracker.finish(run.result)


def evaluate_only(plan: Plan, options: RunOptions, least_steps: int) -> dict[str, Any]:
    """Evaluate the restored policy for at least so many steps, or with 0 for the preset's evaluation."""
    assert options.restore
    path = find_checkpoint(options.restore)
    policy = plan.acting_domain.check_compatibility(str(path), read_policy(options.restore), plan.spec)
    length = EnvironmentSteps(least_steps) if least_steps else plan.schedule.evaluation_steps
    if not length.num_steps:
        raise plan.schedule.error("evaluation_steps", "it is 0, so there is nothing to do. Use --evaluate STEPS.")
    with open_run(plan, options, Progress(options.seed or 0), policy.spec.data_origin) as run:
        console.say(f"Evaluating {path}.")
        signals = run.evaluate(policy, length)
        run.log(signals)
        run.progress.best_evaluation_reward = signals[EVALUATION_REWARD]
        assert run.evaluation
        run.evaluation.print_table()
        return run.finish()
