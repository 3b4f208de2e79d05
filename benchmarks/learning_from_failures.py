"""Whether fine-tuning on `coach collect --failures` of training routes lowers that kind of failure on other routes.

python benchmarks/learning_from_failures.py routes_training.xml bench2drive220.xml runs/failures

A briefly trained planner of examples/planner_on_objects.py gets stuck behind obstacles. For each seed it is fine-tuned
for equally long on an ordinary recording: alone, with its failures as the expert drives them, and with its failures as
it drives them itself.
"""

import argparse
import copy
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import coach_ext
from coach_ext.benchmarks.leaderboard.route_files import read_routes

sys.path.append(str(Path(__file__).parents[1] / "examples"))
example = importlib.import_module("planner_on_objects")

_OBSTACLES = ("Accident", "ConstructionObstacle", "ParkedObstacle")
_FIELDS = ("objects", "measurements", "route_ahead", "target_speed")
_FIRST_STEPS = 2500
_TUNING_STEPS = 600
_ROWS = 192
_SEEDS = (1, 2, 3)
_ORDINARY = (
    "env_params.recording=RecordingParameters(frames=20_000, protocol='Leaderboard', scenarios_per_km=12, "
    "bubble_share=1, max_walkers=0, steering_noise_share=0, pedal_noise_share=0, straight_on_share=0, "
    "towns=['Town01', 'Town03', 'Town04', 'Town06', 'Town07', 'Town10HD'], scenery_layouts=1)"
)


def obstacle_suite(path: Path) -> coach_ext.LeaderboardSuite:
    routes = [route for route in read_routes(path) if route.spec.scenarios]
    ids = [route.id for route in routes if route.spec.scenarios[0].type.removesuffix("TwoWays") in _OBSTACLES]
    return coach_ext.LeaderboardSuite(path, only_routes=ids, rules="bench2drive")


def fine_tuned(planner: Any, datasets: Sequence[coach_ext.Frames], seed: int) -> Any:
    """Return a copy that has learnt from batches to which each dataset gives equally many rows."""
    network = copy.deepcopy(planner.network)
    random = np.random.default_rng(seed)
    columns = [[frames.column(name) for name in _FIELDS] for frames in datasets]
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.0007, total_steps=_TUNING_STEPS)
    for _ in range(_TUNING_STEPS):
        drawn = [random.integers(len(frames), size=_ROWS // len(datasets)) for frames in datasets]
        parts = [[column[rows] for column in of_dataset] for of_dataset, rows in zip(columns, drawn, strict=True)]
        optimiser.zero_grad()
        example.loss_of(
            network, *(torch.as_tensor(np.concatenate(part)) for part in zip(*parts, strict=True))
        ).backward()
        optimiser.step()
        schedule.step()
    return example.Planner(network)


def row(name: str, results: coach_ext.BenchmarkResults) -> str:
    episodes = results.episodes
    stuck = sum(episode["outcome"] in ("timed_out", "stalled") for episode in episodes)
    collided = sum(episode["collision_vehicles"] + episode["collision_other"] > 0 for episode in episodes)
    score = np.mean([episode["driving_score"] for episode in episodes])
    return f"| {name} | {stuck} of {len(episodes)} | {collided} | {score:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("training_routes", type=Path)
    parser.add_argument("other_routes", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    output = arguments.output
    test = obstacle_suite(arguments.other_routes)

    planner = example.train(_FIRST_STEPS)
    coach_ext.benchmark(planner, obstacle_suite(arguments.training_routes), output / "training")
    rows = [row("before", coach_ext.benchmark(planner, test, output / "before"))]
    for seed in _SEEDS:
        ordinary = coach_ext.collect(output=output / f"ordinary{seed}", sensors=planner, seed=seed, overrides=_ORDINARY)
        failures = coach_ext.collect(output=output / f"failures{seed}", failures=output / "training", seed=seed)
        corrections = coach_ext.collect(
            output=output / f"corrections{seed}", failures=output / "training", policy=planner, seed=seed, frames=30_000
        )
        mixtures = {"ordinary": [ordinary], "failures": [ordinary, failures], "corrections": [ordinary, corrections]}
        for name, datasets in mixtures.items():
            results = coach_ext.benchmark(fine_tuned(planner, datasets, seed), test, output / f"tuned_on_{name}{seed}")
            rows.append(row(f"{name}, seed {seed}", results))
    print("| built-in simulator; privileged | stuck | with a collision | driving score |", *rows, sep="\n")


if __name__ == "__main__":
    main()
