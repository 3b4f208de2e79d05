"""One run: its folder, its logs, and what it reports at the end."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coach_ext.agents.population import mean_fitness
from coach_ext.core import console
from coach_ext.core.driving_spaces import COMMAND_NAMES
from coach_ext.core.plain import to_json
from coach_ext.core.signals import (
    CONSTANT_ERROR,
    EVALUATION_REWARD,
    FITNESS,
    GRADIENT_NORM,
    LEARNING_RATE,
    LOSS,
    SUCCESS_RATE,
    VALIDATION_ERROR,
)
from coach_ext.core.steps import EnvironmentEpisodes, EnvironmentSteps, RunPhase
from coach_ext.graph import run_folder
from coach_ext.graph.checkpoints import Progress
from coach_ext.graph.evaluation import evaluate
from coach_ext.graph.filming import Filming
from coach_ext.graph.plan import Plan, describe
from coach_ext.graph.run_folder import Curve, Row
from coach_ext.graph.setting import Evaluation
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.policy.saved import SavedPolicy, find_checkpoint, read_policy
from coach_ext.workers.cluster import Cluster

_SIGNALS = [
    *(f"{name}/Mean" for name in (LOSS, LEARNING_RATE, GRADIENT_NORM)),
    *("Episode Length", "Training Reward", EVALUATION_REWARD, SUCCESS_RATE, VALIDATION_ERROR, CONSTANT_ERROR),
]
_DRIVING_SIGNALS = [f"{kind} Error/{command}" for command in COMMAND_NAMES for kind in ("Validation", "Constant")]


@dataclass(frozen=True)
class RunOptions:
    #: As the user would give it to -p.
    preset: str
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


class Run:
    def __init__(
        self, plan: Plan, folder: Path, progress: Progress, data_origin: str, own_signals: Sequence[str]
    ) -> None:
        self.plan, self.folder, self.progress = plan, folder, progress
        #: What must stand beside every score.
        self.label = plan.setting.identify(folder, data_origin) if plan.setting else "held-out frames only"
        signals = _SIGNALS + ([] if plan.contract.task else _DRIVING_SIGNALS)
        signals += [f"{name}/Mean" for name in own_signals] + [FITNESS] * isinstance(plan.agent, NESAgentParameters)
        self.curve = Curve(folder, signals, plan.visualization.tensorboard)
        self.filming = Filming(folder, plan.visualization, self.label)
        self.evaluation: Evaluation | None = None
        #: What the test on fresh episodes found, for result.json.
        self.verdict: dict[str, Any] = {}
        self._started = time.monotonic() - progress.seconds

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
            self.filming.offer(self.plan.place, RunPhase.TEST, found.results)
        row = {EVALUATION_REWARD: found.reward}
        if isinstance(agent := self.plan.agent, NESAgentParameters) and agent.fitness:
            row[FITNESS] = mean_fitness(agent, list(map(self.plan.place.summary, found.results)))
        return row | ({} if found.success_rate is None else {SUCCESS_RATE: found.success_rate})

    def write_result(self, status: str) -> dict[str, Any]:
        facts = dataclasses.asdict(self.progress)
        kept = (
            "training_steps",
            "best_score",
            "best_evaluation_reward",
            "best_training_steps",
            "best_validation_error",
            "constant_validation_error",
            "seed",
            "seconds",
        )
        video = self.filming.latest
        result = {name: facts[name] for name in kept} | {
            "environment_steps": self.progress.environment_steps + self.progress.labelled_steps,
            "status": status,
            "backend": self.plan.setting and self.plan.setting.backend_name,
            "backend_label": self.label,
            "last_evaluation_reward": self.evaluation and self.evaluation.reward,
            "last_success_rate": self.evaluation and self.evaluation.success_rate,
            "last_anti_stall": self.evaluation and self.evaluation.anti_stall,
            "video": video and video.relative_to(self.folder).as_posix(),
            "training_seconds": self.progress.seconds - self.progress.evaluation_seconds,
            **self.verdict,
        }
        run_folder.RESULT_FORMAT.write(self.folder / run_folder.RESULT_NAME, result)
        return result | {"run_folder": str(self.folder)}

    def finish(self) -> dict[str, Any]:
        console.say(f"Run folder: {self.folder}")
        if self.filming.latest:
            console.say(f"Video: {self.filming.latest}")
        return self.write_result("finished")


@contextlib.contextmanager
def open_run(
    plan: Plan, options: RunOptions, progress: Progress, data_origin: str, signals: Sequence[str] = ()
) -> Iterator[Run]:
    """`signals` are the agent's own."""
    folder = options.folder or run_folder.create_run_folder(options.experiment_path, options.experiment_name)
    declared = {
        "agent_params": plan.agent,
        "env_params": plan.setting and plan.setting.environment,
        "schedule_params": plan.schedule,
        "vis_params": plan.visualization,
        "preset_validation_params": plan.target,
    }
    run_folder.PARAMETERS_FORMAT.write(
        folder / run_folder.PARAMETERS_NAME, {"preset": options.preset} | to_json(declared)
    )
    with (
        console.copied_to(folder / run_folder.LOG_NAME),
        contextlib.closing((run := Run(plan, folder, progress, data_origin, signals)).curve),
    ):
        if plan.visualization.print_networks_summary:
            describe(plan)
        run.write_result("running")
        try:
            yield run
        except BaseException as error:
            run.write_result({KeyboardInterrupt: "interrupted", SystemExit: "stopped"}.get(type(error), "failed"))
            raise
        finally:
            if plan.setting:
                plan.setting.close()


def evaluate_only(plan: Plan, options: RunOptions, least_steps: int) -> dict[str, Any]:
    """Evaluate the restored policy for at least so many steps, or with 0 for the preset's evaluation."""
    assert options.restore
    path = find_checkpoint(options.restore)
    policy = plan.place.admit(str(path), read_policy(path), plan.contract)
    length = EnvironmentSteps(least_steps) if least_steps else plan.schedule.evaluation_steps
    if not length.num_steps:
        raise plan.schedule.error("evaluation_steps", "it is 0, so there is nothing to do. Use --evaluate STEPS.")
    with open_run(plan, options, Progress(options.seed or 0), policy.contract.data_origin) as run:
        console.say(f"Evaluating {path}.")
        signals = run.evaluate(policy, length)
        run.log(signals)
        run.progress.best_evaluation_reward = signals[EVALUATION_REWARD]
        assert run.evaluation
        run.evaluation.print_table()
        return run.finish()
