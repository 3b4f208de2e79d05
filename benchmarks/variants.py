"""Trains variants of a preset over three seeds, and compares them with `coach compare`.

Finished runs are kept in the output folder, so the same command again goes on where it stopped.
"""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path

import coach_ext as coach
from coach_ext.graph.manager import plan_of
from coach_ext.graph.provenance import run_parameters, settings_provenance
from coach_ext.graph.run_folder import RESULT_NAME, read_parameters, result_in
from coach_ext.report.comparison import Comparison

SEEDS = (0, 1, 2)


def parser_for(description: str, names: Collection[str], output: str) -> argparse.ArgumentParser:
    """Return a parser of the flags that `compared` needs. By default, runs go to experiments/<output>."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments", output))
    parser.add_argument("--only", nargs="+", choices=names, default=list(names), help="train only these variants")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS, help="train only these seeds")
    return parser


def finished_run(graph: coach.BasicRLGraphManager, folder: Path, name: str, seed: int) -> Path:
    """Return the finished run of this name and seed in `folder`, which is trained first if there is none.

    Raises:
        InputError: If there is such a run, but with other settings than those of `graph`.
    """
    wanted_settings = settings_provenance(run_parameters(plan_of(graph)), seed)
    for result_path in sorted((folder / name).glob(f"*/{RESULT_NAME}")):
        run = result_path.parent
        result = result_in(run)
        if result["status"] == "finished" and result["seed"] == seed:
            stored_settings = settings_provenance(read_parameters(run), seed)
            wanted_settings.require(stored_settings, f"{run} holds a run", "Choose another folder with -o.")
            return run
    result = graph.improve(experiment_path=folder, experiment_name=name, seed=seed)
    return Path(result["run_folder"])


def compared(
    variant: Callable[[str], coach.BasicRLGraphManager], names: Collection[str], arguments: argparse.Namespace
) -> Comparison:
    """Train the variants that the flags ask for, and return the comparison of all that the output folder holds.

    `variant` makes the preset of a name. The first of `names` in the folder is the baseline. The comparison is also
    written to all.csv.
    """
    folder = arguments.output
    for seed in arguments.seeds:
        for name in arguments.only:
            finished_run(variant(name), folder, name, seed)
    experiments = [folder / name for name in names if (folder / name).exists()]
    return coach.compare(experiments, output=folder / "all.csv")
