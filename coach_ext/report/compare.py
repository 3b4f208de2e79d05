"""The public function that compares experiments."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.files import write_output
from coach_ext.core.paths import PathArgument, as_path, as_paths
from coach_ext.graph.run_folder import SUITE_METRICS
from coach_ext.report.comparison import Comparison, compare_methods
from coach_ext.report.experiments import find_methods
from coach_ext.report.formats import FORMATS, comparison_tables, remarks
from coach_ext.report.sources import refuse_to_replace


def compare(
    experiments: PathArgument | Iterable[PathArgument], *more: PathArgument, output: PathArgument | None = None
) -> Comparison:
    """Compare experiments over their seeds, as `coach compare` does::

        table = pandas.DataFrame(coach_ext.compare(["experiments/baseline", "experiments/mine"], output="table.tex"))

    Args:
        experiments: A folder, or a list of them. Each is an experiment's folder of runs, a run, a benchmark, or a
            folder of benchmarks with one for each seed. The others are measured against the first.
        more: Further folders, for a call without a list.
        output: A file to write too, ending in .csv, .md or .tex. Only an earlier comparison is replaced.

    Returns:
        A list of flat dicts, one for each `experiment`, `suite`, `metric`, `condition` and `task`. Each has the
        `backend_label`; the numbers of `seeds` and `routes`; the `mean`, `std`, `min` and `max` over seeds; and the
        `difference` from the first experiment, its 95% interval from `difference_low` to `difference_high`, and whether
        it is `significant`. What cannot be known is None. Driving metrics run from 0 to 100. The list's `settings`
        are records of the preset fields that differ, and its `notes` say what was left out.
    """
    paths = as_paths(experiments, "experiments") + [as_path(item, "experiments") for item in more]
    if target := None if output is None else as_path(output, "output"):
        if target.suffix.lower() not in FORMATS:
            raise InputError(f"{target} does not end in .csv, .md or .tex. Name such a file with -o.")
        write, signature = FORMATS[target.suffix.lower()]
        refuse_to_replace(target, signature, "comparison")
    if not (comparison := compare_methods(*find_methods(paths))):
        reasons = "".join(f"{note} " for note in comparison.notes)
        raise InputError(f"There is no score to compare. {reasons}Let an evaluated run or a benchmark finish.")
    if target:
        write_output(target, write(comparison))
    return comparison


def print_seeds(results: Sequence[dict[str, Any]]) -> None:
    """The comparison of the runs that `train` returned, and then each one's own scores."""
    print_comparison(compare_methods(*find_methods([Path(item["run_folder"]) for item in results], joins_runs=True)))
    found = [result | (result["test_suite"] or {}) for result in results]
    own = (SUITE_METRICS, ["test_reward"], ["best_evaluation_reward"], ["best_validation_error"])
    names = next(
        (list(group) for group in own if all(item.get(key) is not None for item in found for key in group)), []
    )
    rows = [
        [result["seed"], *(f"{scores[name]:.4g}" for name in names), result["run_folder"]]
        for result, scores in zip(results, found, strict=True)
    ]
    header = ["seed", *(name.replace("_", " ") for name in names), "run folder"]
    console.table(f"Each seed ({results[0]['backend_label']})", header, rows)


def print_comparison(comparison: Comparison) -> None:
    for table in comparison_tables(comparison):
        console.table(*table)
    for text in remarks(comparison) if comparison else ():
        console.say(text)
