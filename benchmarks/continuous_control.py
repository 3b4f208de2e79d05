"""How many environment steps SAC and MBPO need. It keeps finished runs when it is started again.

A score is a saved policy's mean over 20 episodes that neither training nor the choice of that policy has seen.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coach_ext import EnvironmentEpisodes, load_preset
from coach_ext.core.signals import EVALUATION_REWARD
from coach_ext.core.text_tables import read_numbers
from coach_ext.graph.manager import plan_of
from coach_ext.graph.run import evaluate, fresh_seed
from coach_ext.graph.run_folder import CURVE_NAME, RESULT_NAME, TOTAL_STEPS
from coach_ext.policy.saved import read_policy


class Experiment(NamedTuple):
    preset: str
    #: What `-lvl` and `-cp` are given, if anything.
    level: str = ""
    changes: str = ""


class Curve(NamedTuple):
    """A run's evaluations. Both arrays are (evaluations,)."""

    environment_steps: np.ndarray
    rewards: np.ndarray


_SHORT = "improve_steps=EnvironmentSteps(5000); steps_between_evaluation_periods=EnvironmentSteps(500)"
_LONG = "improve_steps=EnvironmentSteps(15000); steps_between_evaluation_periods=EnvironmentSteps(1000)"
_MANY_UPDATES = "agent_params.algorithm.num_consecutive_training_steps=40"
#: The first word of a name is the task, and the rest is the method.
_EXPERIMENTS = {
    "Pendulum MBPO": Experiment("Pendulum_MBPO"),
    "Pendulum SAC": Experiment("Pendulum_SAC"),
    "InvertedPendulum MBPO": Experiment("Mujoco_MBPO", "inverted_pendulum"),
    "HalfCheetah MBPO": Experiment("Mujoco_MBPO", "half_cheetah", _SHORT),
    "HalfCheetah SAC": Experiment("Mujoco_SAC", "half_cheetah", _SHORT),
    "HalfCheetah SAC, 40 updates a step": Experiment("Mujoco_SAC", "half_cheetah", f"{_SHORT}; {_MANY_UPDATES}"),
    "Hopper MBPO": Experiment("Mujoco_MBPO", "hopper", _LONG),
    "Hopper SAC": Experiment("Mujoco_SAC", "hopper", _LONG),
}
_TEST_EPISODES = 20
#: Every other task is trained with one seed.
_PENDULUM_SEEDS = 3
_PENDULUM_GOAL = -200


def finished_run(output: Path, name: str, seed: int) -> Path:
    """Return the finished run of an experiment and a seed in `output`, which is trained first if there is none."""
    run_name = f"{name} {seed}"
    for result_path in output.glob(f"{run_name}/*/{RESULT_NAME}"):
        if json.loads(result_path.read_text())["status"] == "finished":
            return result_path.parent
    experiment = _EXPERIMENTS[name]
    flags = [
        "-p",
        experiment.preset,
        "-cp",
        experiment.changes,
        "--seed",
        str(seed),
        "-ep",
        str(output),
        "-e",
        run_name,
    ]
    if experiment.level:
        flags += ["-lvl", experiment.level]
    # Standard output is kept for the table.
    subprocess.run([sys.executable, "-m", "coach_ext", *flags], check=True, stdout=sys.stderr)
    return finished_run(output, name, seed)


def score(name: str, run: Path, seed: int) -> float:
    """Return the mean reward of a run's saved policy in fresh episodes."""
    experiment = _EXPERIMENTS[name]
    graph = load_preset(experiment.preset)
    if experiment.level:
        graph.choose_level(experiment.level)
    episodes = EnvironmentEpisodes(_TEST_EPISODES)
    return evaluate(plan_of(graph), read_policy(run), episodes, fresh_seed(seed), log_folder=run).reward


def read_curve(run: Path) -> Curve:
    columns = read_numbers(run / CURVE_NAME, [TOTAL_STEPS, EVALUATION_REWARD], blanks=True)
    is_evaluation = ~np.isnan(columns[EVALUATION_REWARD])
    return Curve(columns[TOTAL_STEPS][is_evaluation], columns[EVALUATION_REWARD][is_evaluation])


def _task_of(name: str) -> str:
    return name.partition(" ")[0]


def _method_of(name: str) -> str:
    return name.partition(" ")[2]


def _steps_to_goal_cell(curves: Sequence[Curve]) -> str:
    """Return the steps before Pendulum's goal was first reached: their median, and then each seed's."""
    needed = [min(curve.environment_steps[curve.rewards >= _PENDULUM_GOAL], default=math.inf) for curve in curves]
    by_seed = ", ".join(f"{steps:,.0f}" for steps in needed)
    return f"{statistics.median(needed):,.0f} ({by_seed})"


def table_row(name: str, runs: Sequence[Path], curves: Sequence[Curve]) -> str:
    """Return an experiment's row, given its runs and their curves in the order of the seeds."""
    results = [json.loads((run / RESULT_NAME).read_text()) for run in runs]
    scores = ", ".join(f"{score(name, run, seed):.0f}" for seed, run in enumerate(runs))
    most_steps = max(result["environment_steps"] for result in results)
    steps_to_goal = _steps_to_goal_cell(curves) if _task_of(name) == "Pendulum" else ""
    most_minutes = max(result["seconds"] for result in results) / 60
    return f"| {name} | {scores} | {most_steps:,} | {steps_to_goal} | {most_minutes:.1f} |"


def plot(curves: dict[str, list[Curve]], path: Path) -> None:
    """Save a picture with a panel for each task. `curves` has each seed's curve by the name of the experiment."""
    tasks = list(dict.fromkeys(_task_of(name) for name in curves))
    figure = Figure((4 * len(tasks), 3.2), layout="constrained")
    panels = figure.subplots(1, len(tasks), squeeze=False)[0]
    for axes, task in zip(panels, tasks, strict=True):
        by_method = {_method_of(name): seeds for name, seeds in curves.items() if _task_of(name) == task}
        _draw_task(axes, task, by_method)
    figure.savefig(path, dpi=90)


def _draw_task(axes: Axes, task: str, curves_by_method: dict[str, list[Curve]]) -> None:
    for colour_number, (method, curves) in enumerate(curves_by_method.items()):
        for seed, curve in enumerate(curves):
            label = method if seed == 0 else None  # The legend names each method once.
            axes.plot(curve.environment_steps, curve.rewards, ".-", color=f"C{colour_number}", label=label)
    axes.set(title=task, xlabel="environment steps", ylabel="evaluation reward", xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(_EXPERIMENTS), help=f"some of: {'; '.join(_EXPERIMENTS)}")
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments/continuous_control"))
    arguments = parser.parse_args()
    print("| Run | Score, by seed | Steps played | Steps to an evaluation of -200 | Minutes |\n|---|---|---|---|---|")
    curves = {}
    for name in arguments.runs:
        seeds = _PENDULUM_SEEDS if _task_of(name) == "Pendulum" else 1
        runs = [finished_run(arguments.output, name, seed) for seed in range(seeds)]
        curves[name] = [read_curve(run) for run in runs]
        print(table_row(name, runs, curves[name]), flush=True)
    plot(curves, arguments.output / "curves.png")


if __name__ == "__main__":
    main()
