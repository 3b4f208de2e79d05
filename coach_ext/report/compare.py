"""The public function that compares experiments, and the printing of comparisons in the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.files import write_output
from coach_ext.core.paths import PathArgument, as_path, as_paths
from coach_ext.graph.run_folder import SUITE_METRICS
from coach_ext.report.comparison import Comparison, compare_methods
from coach_ext.report.experiments import find_methods
from coach_ext.report.formats import FORMATS, FileFormat
from coach_ext.report.overwriting import refuse_to_replace
from coach_ext.report.tables import comparison_tables, remarks

#: The scores by which single seeds can be shown, with the most telling first.
_SEED_SCORE_CHOICES = (list(SUITE_METRICS), ["test_reward"], ["best_evaluation_reward"], ["best_validation_error"])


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
    paths = as_paths(experiments, "experiments")
    paths += [as_path(item, "experiments") for item in more]
    if output is None:
        return _comparison_of(paths)
    output_path = as_path(output, "output")
    file_format = _format_of(output_path)
    refuse_to_replace(output_path, file_format.signature, "comparison")
    comparison = _comparison_of(paths)
    write_output(output_path, file_format.to_text(comparison))
    return comparison


def _format_of(output: Path) -> FileFormat:
    suffix = output.suffix.lower()
    if suffix not in FORMATS:
        raise InputError(f"{output} does not end in .csv, .md or .tex. Name such a file with -o.")
    return FORMATS[suffix]


def _comparison_of(paths: Sequence[Path]) -> Comparison:
    """Return the comparison of the experiments in these paths. Raises InputError if none of them has a score."""
    methods, notes = find_methods(paths)
    comparison = compare_methods(methods, notes)
    if not comparison:
        sentences = ["There is no score to compare.", *comparison.notes, "Let an evaluated run or a benchmark finish."]
        raise InputError(" ".join(sentences))
    return comparison


def print_comparison(comparison: Comparison) -> None:
    """Print a comparison's tables and, if it has any score, the remarks on them."""
    for table in comparison_tables(comparison):
        console.table(*table)
    if comparison:
        for remark in remarks(comparison):
            console.say(remark)


def print_seeds(results: Sequence[dict[str, Any]]) -> None:
    """Print the comparison of some runs and then each run's own scores, given the results that `train` returned."""
    run_folders = [Path(result["run_folder"]) for result in results]
    methods, notes = find_methods(run_folders, joins_runs=True)
    print_comparison(compare_methods(methods, notes))

    runs = [result | (result["test_suite"] or {}) for result in results]  # A suite's scores stand beside the others.
    names = _shared_score_names(runs)
    header = ["seed", *(name.replace("_", " ") for name in names), "run folder"]
    rows = []
    for result, scores in zip(results, runs, strict=True):
        figures = [f"{scores[name]:.4g}" for name in names]
        rows.append([result["seed"], *figures, result["run_folder"]])
    console.table(f"Each seed ({results[0]['backend_label']})", header, rows)


def _shared_score_names(runs: Sequence[Mapping[str, object]]) -> list[str]:
    """Return the names of the most telling scores that every run has. There may be none."""
    for names in _SEED_SCORE_CHOICES:
        if all(run.get(name) is not None for run in runs for name in names):
            return names
    return []
