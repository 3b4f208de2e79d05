"""Trains variants of a preset over three seeds, and compares them with `coach compare`.

Finished runs are kept in the output folder, so the same command again goes on where it stopped.
"""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import coach_ext as coach
from coach_ext.graph.manager import plan_of
from coach_ext.graph.provenance import run_parameters, settings_provenance
from coach_ext.graph.run_folder import RESULT_NAME, read_parameters, result_in

SEEDS = (0, 1, 2)


def parser_for(description: str, names: Collection[str], output: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments", output))
    parser.add_argument("--only", nargs="+", choices=names, default=list(names), help="train only these variants")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS, help="train only these seeds")
    return parser


def finished_run(graph: coach.BasicRLGraphManager, folder: Path, name: str, seed: int) -> Path:
    """Train only if the folder has no finished run of this name and seed. One of other settings is refused."""
    wanted = settings_provenance(run_parameters(plan_of(graph)), seed)
    for path in sorted((folder / name).glob(f"*/{RESULT_NAME}")):
        result = result_in(path.parent)
        if result["status"] == "finished" and result["seed"] == seed:
            stored = settings_provenance(read_parameters(path.parent), seed)
            wanted.require(stored, f"{path.parent} holds a run", "Choose another folder with -o.")
            return path.parent
    return Path(graph.improve(experiment_path=folder, experiment_name=name, seed=seed)["run_folder"])


def compared(
    variant: Callable[[str], coach.BasicRLGraphManager], names: Collection[str], arguments: argparse.Namespace
) -> list[dict[str, Any]]:
    """The records of `coach compare` for all variants that the folder holds. The first is the baseline."""
    folder = arguments.output
    for seed in arguments.seeds:
        for name in arguments.only:
            finished_run(variant(name), folder, name, seed)
    return list(coach.compare([folder / name for name in names if (folder / name).exists()], output=folder / "all.csv"))
