"""How many environment steps SAC and MBPO need. It keeps finished runs when it is started again.

A score is a saved policy's mean over 20 episodes that neither training nor the choice of that policy has seen.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from coach_ext import EnvironmentEpisodes, load_preset
from coach_ext.core.text_tables import read_numbers
from coach_ext.graph.manager import plan_of
from coach_ext.graph.run import evaluate, fresh_seed
from coach_ext.graph.run_folder import CURVE_NAME
from coach_ext.policy.saved import read_policy

_SHORT = "improve_steps=EnvironmentSteps(5000); steps_between_evaluation_periods=EnvironmentSteps(500)"
_HOUR = "improve_steps=EnvironmentSteps(15000); steps_between_evaluation_periods=EnvironmentSteps(1000)"
#: A preset, its level and its changes.
_RUNS = {
    "Pendulum MBPO": ("Pendulum_MBPO", "", ""),
    "Pendulum SAC": ("Pendulum_SAC", "", ""),
    "InvertedPendulum MBPO": ("Mujoco_MBPO", "inverted_pendulum", ""),
    "HalfCheetah MBPO": ("Mujoco_MBPO", "half_cheetah", _SHORT),
    "HalfCheetah SAC": ("Mujoco_SAC", "half_cheetah", _SHORT),
    "HalfCheetah SAC, 40 updates a step": (
        "Mujoco_SAC", "half_cheetah", f"{_SHORT}; agent_params.algorithm.num_consecutive_training_steps=40"
    ),
    "Hopper MBPO": ("Mujoco_MBPO", "hopper", _HOUR),
    "Hopper SAC": ("Mujoco_SAC", "hopper", _HOUR),
}  # fmt: skip
_PENDULUM_GOAL = -200


def finished_run(output: Path, name: str, seed: int) -> Path:
    preset, level, changes = _RUNS[name]
    for path in output.glob(f"{name} {seed}/*/result.json"):
        if json.loads(path.read_text())["status"] == "finished":
            return path.parent
    words = ["-p", preset, "-cp", changes, "--seed", str(seed), "-ep", str(output), "-e", f"{name} {seed}"]
    if level:
        words += ["-lvl", level]
    subprocess.run([sys.executable, "-m", "coach_ext", *words], check=True, stdout=sys.stderr)
    return finished_run(output, name, seed)


def score(name: str, run: Path, seed: int) -> float:
    graph = load_preset(_RUNS[name][0])
    if level := _RUNS[name][1]:
        graph.choose_level(level)
    return evaluate(plan_of(graph), read_policy(run), EnvironmentEpisodes(20), fresh_seed(seed), run).reward


def curve(run: Path) -> list[tuple[float, float]]:
    """Each evaluation's environment steps and reward."""
    columns = read_numbers(run / CURVE_NAME, ["Total steps", "Evaluation Reward"], blanks=True)
    return [(steps, reward) for steps, reward in zip(*columns.values(), strict=True) if reward == reward]


def plot(curves: dict[str, list[list[tuple[float, float]]]], path: Path) -> None:
    from matplotlib.figure import Figure

    tasks = list(dict.fromkeys(name.split()[0] for name in curves))
    figure = Figure((4 * len(tasks), 3.2), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        for index, name in enumerate(name for name in curves if name.split()[0] == task):
            for seed, points in enumerate(curves[name]):
                axes.plot(*zip(*points, strict=True), f"C{index}.-", label=None if seed else name.partition(" ")[2])
        axes.set(title=task, xlabel="environment steps", ylabel="evaluation reward", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(_RUNS), help=f"some of: {'; '.join(_RUNS)}")
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments/continuous_control"))
    arguments, curves = parser.parse_args(), {}
    print("| Run | Score, by seed | Steps played | Steps to an evaluation of -200 | Minutes |\n|---|---|---|---|---|")
    for name in arguments.runs:
        runs = [finished_run(arguments.output, name, seed) for seed in range(3 if name.startswith("Pendulum") else 1)]
        results = [json.loads((run / "result.json").read_text()) for run in runs]
        curves[name], needed = list(map(curve, runs)), ""
        if name.startswith("Pendulum"):
            firsts = [
                min((steps for steps, reward in points if reward >= _PENDULUM_GOAL), default=float("inf"))
                for points in curves[name]
            ]
            needed = f"{statistics.median(firsts):,.0f} ({', '.join(f'{steps:,.0f}' for steps in firsts)})"
        scores = ", ".join(f"{score(name, run, seed):.0f}" for seed, run in enumerate(runs))
        steps, seconds = (max(result[key] for result in results) for key in ("environment_steps", "seconds"))
        print(f"| {name} | {scores} | {steps:,} | {needed} | {seconds / 60:.1f} |", flush=True)
    plot(curves, arguments.output / "curves.png")
