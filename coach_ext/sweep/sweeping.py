"""A sweep from its first check to its ranking."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from coach_ext.agents.registry import agent_class
from coach_ext.core import console
from coach_ext.core.console import Table
from coach_ext.core.errors import InputError
from coach_ext.core.files import output_folder
from coach_ext.graph.manager import BasicRLGraphManager, plan_of
from coach_ext.graph.plan import check_training
from coach_ext.graph.training import find_start
from coach_ext.parameters.visualization import SelectedPhaseOnlyDumpFilter
from coach_ext.report.page import write_page
from coach_ext.sweep.folder import INDEX_NAME, REPORT_NAME, Sweep, Trial, repeats_settings, short_names
from coach_ext.sweep.tuning import Keeping, Scheduling, TrialRun, drop_last_checkpoint, tune_trials
from coach_ext.workers.pool import Cluster

#: The curves of more could not be told apart.
_MOST_IN_REPORT = 8


class Upload:
    def __init__(self, target: str, folder: Path) -> None:
        """The copy is <target>/<experiment>/<time>. Raises InputError if that cannot be made."""
        import pyarrow
        from pyarrow import fs

        self._folder, self._errors = folder.resolve(), (OSError, pyarrow.ArrowException)
        try:
            self._system, root = (
                fs.FileSystem.from_uri(target)
                if "://" in target
                else (fs.LocalFileSystem(), Path(target).expanduser().resolve())
            )
            self._root = PurePosixPath(root, *self._folder.parts[-2:])
            if Path(self._root).is_relative_to(self._folder):
                raise InputError(f"--upload-dir {target} is where the sweep already lies. Choose another folder.")
            self._system.create_dir(str(self._root))
        except self._errors as error:
            raise InputError(f"Cannot write to --upload-dir {target} ({error}). Choose another.") from None

    def send(self, *names: str) -> None:
        """Files or folders of the sweep. A failure does not stop it."""
        from pyarrow import fs

        try:
            for source in filter(Path.exists, (self._folder / name for name in names)):
                for file in filter(Path.is_file, [source, *source.rglob("*")]):
                    target = self._root / file.relative_to(self._folder).as_posix()
                    self._system.create_dir(str(target.parent))
                    fs.copy_files(str(file), str(target), destination_filesystem=self._system)
        except self._errors as error:
            console.warn(f"Could not upload {', '.join(names)} ({error}). `coach sweep --restore` tries again.")


def prepared(
    trials: Sequence[Trial], make_graph: Callable[[str], BasicRLGraphManager], preset: str, keeping: Keeping
) -> list[BasicRLGraphManager]:
    """Each trial's preset. All are checked; then what they share and would race for is recorded or trained."""
    graphs, plans = [], []
    for trial in trials:
        try:
            graphs.append(graph := make_graph(trial.overrides))
            if keeping.video_frequency:  # No episode passes, since `TrialRun` chooses them.
                graph.vis_params.dump_mp4, graph.vis_params.video_dump_filters = True, [SelectedPhaseOnlyDumpFilter([])]
            plans.append(plan_of(graph, preset))
            check_training(plans[-1])
        except InputError as error:
            raise InputError(f"{trial.name} ({trial.overrides or 'the preset as it is'}): {error}") from None
    for plan in plans:
        find_start(plan, None)
        agent_class(plan.agent).find_learning_sources(plan)
    return graphs


def _setting_scores(sweep: Sweep, key: str) -> dict[str, float]:
    """Return the mean of a score over the seeds of each setting, by its overrides, where any seed has that score."""
    scores: dict[str, list[float]] = {}
    for trial in sweep.trials:
        score = sweep.result(trial).get(key)
        if score is not None and trial.status != "failed":
            scores.setdefault(trial.overrides, []).append(score)
    return {overrides: statistics.fmean(own) for overrides, own in scores.items()}


def ranked(sweep: Sweep) -> list[Trial]:
    """Order the trials by their setting's mean score on fresh episodes, and then by their own.

    Those without one follow, by the score that chose their policy. Of equals, the one that needed fewer steps is first.
    """
    fresh_means = _setting_scores(sweep, "fresh_score")
    best_means = _setting_scores(sweep, "best_score")

    def rank(trial: Trial) -> tuple[bool, bool, float, float, int]:
        result = sweep.result(trial)
        is_fresh = "fresh_score" in result
        score = result["fresh_score"] if is_fresh else result.get("best_score")
        mean = (fresh_means if is_fresh else best_means).get(trial.overrides, 0)
        has_failed = trial.status == "failed" or score is None
        return has_failed, not is_fresh, -mean, -(score or 0), result.get("best_training_steps") or 0

    return sorted(sweep.trials, key=rank)


def ranking(sweep: Sweep) -> Table:
    trials = ranked(sweep)
    results = [sweep.result(trial) for trial in trials]
    columns = {"best score": [result.get("best_score") for result in results]}
    key = "fresh_score" if any("fresh_score" in result for result in results) else "best_score"
    if key == "fresh_score":
        columns = {"fresh score": [result.get(key) for result in results]} | columns
    if repeats_settings(trials):
        means = _setting_scores(sweep, key)
        columns = {"mean over seeds": [means.get(trial.overrides) for trial in trials]} | columns
    names = short_names([path for path in trials[0].values if path != "seed"])
    rows = []
    for index, (trial, result) in enumerate(zip(trials, results, strict=True)):
        scores = ["-" if column[index] is None else f"{column[index]:.4g}" for column in columns.values()]
        steps = f"{result.get('training_steps', 0):,}"
        values = [trial.values[path] for path in names]
        rows.append([str(index + 1), trial.name, *scores, trial.status, steps, str(trial.seed), *values])
    labels = sorted({result["backend_label"] for result in results if result})
    header = ["", "trial", *columns, "status", "steps", "seed", *names.values()]
    return Table(f"Trials ({'; '.join(labels) or 'none has begun'})", header, rows)


def run_sweep(
    sweep: Sweep, graphs: Sequence[BasicRLGraphManager], preset: str, cluster: Cluster, scheduling: Scheduling,
    keeping: Keeping, upload_target: str | None,
) -> Path | None:  # fmt: skip
    """Trials that have failed are tried again. Returns the report, if any trial got far enough for one."""

    def on_end(trial: Trial) -> None:
        sweep.write()
        if not keeping.checkpoint_at_end and trial.status != "failed":
            drop_last_checkpoint(sweep.folder / trial.name)
        score, done = sweep.result(trial).get("best_score"), sum(item.status != "waiting" for item in sweep.trials)
        outcome = (
            f": {trial.error}" if trial.error else "." if score is None else f", with a best score of {score:.4g}."
        )
        console.say(f"[{done}/{len(sweep.trials)}] {trial.name} {trial.status}{outcome}")
        if upload:
            upload.send(trial.name, INDEX_NAME)

    with output_folder(sweep.folder, INDEX_NAME):
        upload = Upload(upload_target, sweep.folder) if upload_target else None
        for trial in sweep.trials:
            if trial.status == "failed":
                trial.status, trial.error = "waiting", None
        sweep.write()
        runs = [
            TrialRun(
                graph, preset, sweep.folder.resolve() / trial.name, trial.seed, keeping, scheduling.extra_cpus,
                trial.status != "waiting",
            )
            for trial, graph in zip(sweep.trials, graphs, strict=True)
        ]  # fmt: skip
        if upload:
            upload.send(*(run.folder.name for run in runs if run.has_ended))
        if not all(run.has_ended for run in runs):
            tune_trials(sweep, runs, cluster, scheduling, on_end)
        begun = [sweep.folder / trial.name for trial in ranked(sweep) if sweep.result(trial)]
        if begun:
            write_page(begun[:_MOST_IN_REPORT], sweep.folder / REPORT_NAME, 0, ranking(sweep))
        if upload:
            upload.send(REPORT_NAME, INDEX_NAME)
    return sweep.folder / REPORT_NAME if begun else None
