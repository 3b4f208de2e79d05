"""A sweep from its first check to its ranking."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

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
from coach_ext.sweep.space import SEED
from coach_ext.sweep.tuning import Keeping, Scheduling, TrialRun, drop_last_checkpoint, tune_trials
from coach_ext.sweep.upload import Upload
from coach_ext.workers.pool import Cluster

#: The curves of more trials could not be told apart.
_MOST_IN_REPORT = 8


def prepared(
    trials: Sequence[Trial], make_graph: Callable[[str], BasicRLGraphManager], preset: str, keeping: Keeping
) -> list[BasicRLGraphManager]:
    """Return each trial's preset, which `make_graph` makes from the trial's overrides.

    All are checked first. Then the datasets and teachers that they share, and would race for, are recorded or trained.
    """
    graphs = []
    plans = []
    for trial in trials:
        try:
            graph = make_graph(trial.overrides)
            if keeping.video_frequency:
                graph.vis_params.dump_mp4 = True
                # No episode passes this rule, since `TrialRun` chooses them.
                graph.vis_params.video_dump_filters = [SelectedPhaseOnlyDumpFilter([])]
            plan = plan_of(graph, preset)
            check_training(plan)
        except InputError as error:
            raise InputError(f"{trial.name} ({trial.overrides or 'the preset as it is'}): {error}") from None
        graphs.append(graph)
        plans.append(plan)
    for plan in plans:
        find_start(plan, None)
        agent_class(plan.agent).find_learning_sources(plan)
    return graphs


def run_sweep(
    sweep: Sweep,
    graphs: Sequence[BasicRLGraphManager],
    preset: str,
    cluster: Cluster,
    scheduling: Scheduling,
    keeping: Keeping,
    upload_target: str | None,
) -> Path | None:
    """Run the trials that are waiting or have failed. `graphs` has the preset of each of the sweep's trials.

    Returns the path of the report, if any trial got far enough for one.
    """
    with output_folder(sweep.folder, INDEX_NAME):
        upload = Upload(upload_target, sweep.folder) if upload_target else None
        for trial in sweep.trials:
            if trial.status == "failed":
                trial.status = "waiting"
                trial.error = None
        sweep.write()
        runs = [
            TrialRun(
                graph=graph,
                preset=preset,
                folder=sweep.folder.resolve() / trial.name,
                seed=trial.seed,
                keeping=keeping,
                extra_cpus=scheduling.extra_cpus,
                has_ended=trial.status != "waiting",
            )
            for trial, graph in zip(sweep.trials, graphs, strict=True)
        ]
        if upload:
            upload.send(*(run.folder.name for run in runs if run.has_ended))
        if not all(run.has_ended for run in runs):
            tune_trials(sweep, runs, cluster, scheduling, on_end=lambda trial: _close(trial, sweep, keeping, upload))
        report = _write_report(sweep)
        if upload:
            upload.send(REPORT_NAME, INDEX_NAME)
    return report


def _close(trial: Trial, sweep: Sweep, keeping: Keeping, upload: Upload | None) -> None:
    """Store, announce and upload a trial that has just ended."""
    sweep.write()
    if not keeping.checkpoint_at_end and trial.status != "failed":
        drop_last_checkpoint(sweep.folder / trial.name)
    score = sweep.result(trial).get("best_score")
    if trial.error:
        outcome = f"{trial.status}: {trial.error}"
    elif score is None:
        outcome = f"{trial.status}."
    else:
        outcome = f"{trial.status}, with a best score of {score:.4g}."
    ended = sum(other.status != "waiting" for other in sweep.trials)
    console.say(f"[{ended}/{len(sweep.trials)}] {trial.name} {outcome}")
    if upload:
        upload.send(trial.name, INDEX_NAME)


def _write_report(sweep: Sweep) -> Path | None:
    """Write a page with the ranking and the best trials, and return its path. Returns None if no trial has begun."""
    begun = [sweep.folder / trial.name for trial in ranked(sweep) if sweep.result(trial)]
    if not begun:
        return None
    path = sweep.folder / REPORT_NAME
    videos_per_town = 0
    write_page(begun[:_MOST_IN_REPORT], path, videos_per_town, ranking(sweep))
    return path


def _setting_means(sweep: Sweep, key: str) -> dict[str, float]:
    """Return the mean of a score over the seeds of each setting, by its overrides, where any seed has that score."""
    scores_by_setting: dict[str, list[float]] = {}
    for trial in sweep.trials:
        score = sweep.result(trial).get(key)
        if score is not None and trial.status != "failed":
            scores_by_setting.setdefault(trial.overrides, []).append(score)
    return {overrides: statistics.fmean(scores) for overrides, scores in scores_by_setting.items()}


class _SortKey(NamedTuple):
    """What places a trial in the ranking, with the weightiest first. The lowest key is the best."""

    has_failed: bool
    lacks_fresh_score: bool
    negated_setting_mean: float
    negated_score: float
    steps_to_best: int


def ranked(sweep: Sweep) -> list[Trial]:
    """Order the trials by their setting's mean score on fresh episodes, and then by their own.

    Those without one follow, by the score that chose their policy. Of equals, the one that needed fewer steps is first.
    """
    means = {key: _setting_means(sweep, key) for key in ("fresh_score", "best_score")}

    def sort_key(trial: Trial) -> _SortKey:
        result = sweep.result(trial)
        is_fresh = "fresh_score" in result
        key = "fresh_score" if is_fresh else "best_score"
        score = result.get(key)
        return _SortKey(
            has_failed=trial.status == "failed" or score is None,
            lacks_fresh_score=not is_fresh,
            negated_setting_mean=-means[key].get(trial.overrides, 0),
            negated_score=-(score or 0),
            steps_to_best=result.get("best_training_steps") or 0,
        )

    return sorted(sweep.trials, key=sort_key)


def ranking(sweep: Sweep) -> Table:
    """Return a table of the trials, the best first, with their scores and their settings."""
    trials = ranked(sweep)
    results = [sweep.result(trial) for trial in trials]
    has_fresh_scores = any("fresh_score" in result for result in results)

    score_columns: dict[str, list[float | None]] = {}
    if repeats_settings(trials):
        means = _setting_means(sweep, "fresh_score" if has_fresh_scores else "best_score")
        score_columns["mean over seeds"] = [means.get(trial.overrides) for trial in trials]
    if has_fresh_scores:
        score_columns["fresh score"] = [result.get("fresh_score") for result in results]
    score_columns["best score"] = [result.get("best_score") for result in results]

    setting_names = short_names([path for path in trials[0].values if path != SEED])
    header = ["", "trial", *score_columns, "status", "steps", "seed", *setting_names.values()]
    rows = []
    for index, (trial, result) in enumerate(zip(trials, results, strict=True)):
        scores = [_score_text(column[index]) for column in score_columns.values()]
        steps = f"{result.get('training_steps', 0):,}"
        values = [trial.values[path] for path in setting_names]
        rows.append([str(index + 1), trial.name, *scores, trial.status, steps, str(trial.seed), *values])

    labels = sorted({result["backend_label"] for result in results if result})
    return Table(f"Trials ({'; '.join(labels) or 'none has begun'})", header, rows)


def _score_text(score: float | None) -> str:
    return "-" if score is None else f"{score:.4g}"
